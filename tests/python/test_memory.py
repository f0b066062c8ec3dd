"""The memory cap, for shapes of input that only other libraries write."""

import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats_support import ECP

import ecp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc and in Linux's units")

# A child's peak starts at its parent's size, so a bare interpreter starts the command.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024)
"""


def run_within(folder, line, mib):
    """Returns the exit code and the messages of a command, which must stay under the cap."""
    command = [sys.executable, "-S", "-c", MEASURE, ECP, *line.split(), "-q", "--memory", f"{mib}MiB"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    code, peak = done.stdout.split()[-2:]
    assert float(peak) <= mib, f"`ecp {line}` peaked at {peak} MiB under a cap of {mib}"
    return int(code), done.stderr


def run_under_named_cap(folder, line, mib):
    """Runs a command that is refused under `mib` again, under the cap that it names."""
    code, message = run_within(folder, line, mib)
    named = re.search(r"--memory (\d+)MiB", message)
    assert code == 2 and named, message
    return run_within(folder, line, int(named[1]))


def save(path, rows, **columns):
    vectors = np.random.default_rng(rows).standard_normal(rows * 4, dtype="f4")
    pq.write_table(pa.table({"embedding": pa.FixedSizeListArray.from_arrays(vectors, 4), **columns}), path)


def test_one_huge_value_among_small_ones_is_refused_within_the_cap(tmp_path):
    save(tmp_path / "e.parquet", 1000, text=["x" * (60 << 20) if row == 500 else "x" for row in range(1000)])
    code, message = run_under_named_cap(tmp_path, "build -i e.parquet --attrs text", 48)
    assert code == 2 and "a text value" in message


def test_large_pages_of_text_count_against_the_cap(tmp_path):
    save(tmp_path / "e.parquet", 2000, text=[f"{row:07} " * 5000 for row in range(2000)])
    assert run_under_named_cap(tmp_path, "build -i e.parquet --attrs text", 48) == (0, "")
    assert run_under_named_cap(tmp_path, "convert -i e.parquet --all -o e.zarr", 48) == (0, "")


def test_the_columns_of_many_shards_are_refused_before_they_are_opened(tmp_path):
    # Each column of each file keeps its path, so long ones stand in for thousands more files.
    folder = "/".join(["long" * 60] * 3)
    (tmp_path / folder).mkdir(parents=True)
    for shard in range(300):
        vectors = np.random.default_rng(shard).standard_normal((2, 4), dtype="f4")
        np.savez(tmp_path / f"{folder}/{shard}.npz", embedding=vectors, **{f"a{n}": [n, shard] for n in range(40)})
    assert run_under_named_cap(tmp_path, f"build -i {folder} --attrs * -o e.ecp", 32) == (0, "")


def test_the_ids_and_attributes_of_batches_wait_on_disk(tmp_path):
    script = """
import ecp, numpy as np
def resident():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) >> 10
def batches():
    for batch in range(100):
        rows = range(100 * batch, 100 * batch + 100)
        texts = [f"x{row:06} " * 1000 for row in rows]
        yield np.random.default_rng(batch).random((100, 4), "f4"), [f"d{row}" for row in rows], {"text": texts}
    print(resident() - before)
before = resident()
ecp.build(batches(), "e.ecp")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert int(done.stdout) < 20, "the texts take 76 MiB"
    hits = ecp.open(tmp_path / "e.ecp").search(np.zeros(4), k=10_000, exact=True, fields=["text"])
    assert list(hits.fields["text"]) == [f"x{int(id[1:]):06} " * 1000 for id in hits.ids] and len(hits.ids) == 10_000


def test_the_ids_that_a_cursor_has_returned_count_against_the_cap(tmp_path):
    ids = [f"{row:03}" + "x" * 900 for row in range(300)]
    ecp.build(np.random.default_rng(0).random((300, 4), "f4"), tmp_path / "e.ecp", ids=ids)
    cursor = ecp.open(tmp_path / "e.ecp").cursor(np.zeros(4), k=10)
    cursor.exclude([f"{row:05}" + "y" * 900 for row in range(25_000)] + ids[10:])
    (tmp_path / "page.json").write_bytes(cursor.save())
    assert run_under_named_cap(tmp_path, "search e.ecp --cursor page.json -o page.parquet", 36) == (0, "")
    assert sorted(pq.read_table(tmp_path / "page.parquet")["id"].to_pylist()) == ids[:10]


def test_a_staged_build_finds_its_input_where_each_machine_has_it(tmp_path):
    def stage(folder, line):
        return subprocess.run([ECP, "stage", *line.split()], cwd=folder, capture_output=True, text=True)

    rows, here, there = np.random.default_rng(0).random((200, 4), "f4"), tmp_path / "here", tmp_path / "there"
    (here / "disk").mkdir(parents=True)
    np.save(here / "disk/first.npy", rows)
    (here / "e.npy").symlink_to("disk/first.npy")
    assert stage(here, "plan -i e.npy -o e.ecp --parts 1").returncode == 0

    (here / "disk/first.npy").rename(here / "second.npy")
    (here / "e.npy").unlink()
    (here / "e.npy").symlink_to("second.npy")
    assert stage(here, "train e.ecp --step sample --part 0").returncode == 0

    here.rename(there)
    for line in ["train e.ecp --step route --part 0", "train e.ecp --step branch --part 0", "encode e.ecp --part 0"]:
        assert (done := stage(there, line)).returncode == 0, done.stderr
    assert stage(there, "commit e.ecp").returncode == 0
    assert ecp.open(there / "e.ecp").search(rows[7], k=1).ids[0] == 7


@pytest.mark.parametrize("flags", ["--store q4", "--metric hamming"])
def test_rounding_and_packing_stay_within_the_cap(flags, tmp_path):
    np.save(tmp_path / "e.npy", np.random.default_rng(0).integers(256, size=(20_000, 256), dtype="u1"))
    assert run_under_named_cap(tmp_path, f"build -i e.npy {flags}", 20)[0] == 0
    ecp.open(tmp_path / "e.ecp").delete(range(100))
    assert run_under_named_cap(tmp_path, "compact e.ecp --retrain", 20)[0] == 0
