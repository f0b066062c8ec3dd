"""A job on URLs works within the first cap that its refusal names."""

import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bucket_support import ROWS, run
from package_support import clustered
from test_memory import run_within

import ecp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are read in Linux's units")

# They run in order, each on what the earlier left. `@` stands for the bucket.
JOBS = """
build -i @e.parquet --ids id -o @x.ecp
add @x.ecp -i q.npy --ids-file ids.txt
delete @x.ecp --id 2
compact @x.ecp
eval @x.ecp --queries q.npy --effort 2
copy @x.ecp x.ecp
copy x.ecp @y.ecp
search x.ecp --queries q.npy -o @hits.csv
list x.ecp -o @ids.csv
export x.ecp --what tree -o @tree.parquet
export @x.ecp -o @rows.npz
convert -i @e.parquet -o @e.npy
stage plan -i q.npy -o @staged.ecp --parts 1
stage train @staged.ecp
stage encode @staged.ecp --part 0
stage commit @staged.ecp
"""


def named_cap(line):
    return int(re.search(r"--memory (\d+)MiB", run(*line.split(), "--memory", "1MiB", code=2).stderr)[1])


def test_each_job_holds_the_cap_that_it_names(bucket, tmp_path):
    rows = clustered(2000, 256)
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 256)
    pq.write_table(pa.table({"id": np.arange(2000) + 2, "v": vectors}), "e.parquet", 50, use_dictionary=False)
    bucket.put("e.parquet", (tmp_path / "e.parquet").read_bytes())
    np.save("q.npy", rows[:20] + 1)
    np.savetxt("ids.txt", np.arange(9000, 9020), "%d")
    for job in JOBS.strip().splitlines():
        line = job.replace("@", bucket.url("")) + " --threads 4"
        code, message = run_within(tmp_path, line, named_cap(line))
        assert code == 0, (job, message)


def test_a_large_cap_that_is_named_leaves_room_for_its_share_of_fetching(bucket):
    pq.write_table(pa.table({"v": list(ROWS[:3]), "text": ["x" * (110 << 20), "y", "z"]}), "e.parquet")
    line = f"build -i e.parquet --attrs text -o {bucket.url('x.ecp')}"
    cap = named_cap(line)
    assert cap > 128
    assert "memory cap" not in run(*line.split(), "--memory", f"{cap}MiB", code=2).stderr


def test_a_cap_bounds_the_sockets(bucket):
    ecp.build(clustered(2000, 256), bucket.url("x.ecp"))
    index = ecp.open(bucket.url("x.ecp"), memory="48MiB")
    bucket.requests.clear()
    bucket.delay = 0.05
    index.search(clustered(2000, 256)[::50], effort=2)
    ended = [request for request in bucket.requests if request.ended]
    assert 1 < max(sum(other.began <= one.began < other.ended for other in ended) for one in ended) <= 12
