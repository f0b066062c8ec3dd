"""Staged and distributed builds from bucket to bucket, by tasks that share no folder."""

import io
import os
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bucket_server import SECRET
from formats_support import ECP
from package_support import assert_same_index, clustered, python
from test_distributed import Cluster

import ecp

ROWS = clustered(900, 16)
OPTIONS = {"ids": "id", "leaf_size": 30, "seed": 3}


@pytest.fixture
def local(bucket, tmp_path):
    """The index of the shards that it puts in the bucket."""
    (tmp_path / "shards").mkdir()
    for number, rows in enumerate(np.split(np.arange(len(ROWS)), 3)):
        pq.write_table(pa.table({"id": rows * 7, "v": list(ROWS[rows])}), tmp_path / f"shards/p_{number}.parquet")
    bucket.upload(tmp_path / "shards", "in")
    return ecp.build(tmp_path / "shards", tmp_path / "local.ecp", **OPTIONS)


def without_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


def test_stages_that_each_have_their_own_folder_build_the_local_index(bucket, local, tmp_path_factory):
    def stage(*args, code=0):
        folder = tmp_path_factory.mktemp("machine")
        command = [ECP, "stage", *map(str, args)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert (done.returncode, os.listdir(folder)) == (code, []), done.stderr
        return done.stderr

    url = bucket.url("x.ecp")
    stage("plan", "-i", bucket.url("in"), "-o", url, "--ids", "id", "--leaf-size", 30, "--seed", 3, "--parts", 3)
    for name in (["train", "--step", "sample"], ["train", "--step", "route"], ["train", "--step", "branch"]):
        stage(*name, url)
    assert "part 0 is missing" in stage("commit", url, code=2)
    for name in ("encode", "merge"):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda part, name=name: stage(name, url, "--part", part), [0, 0, 1, 2]))
    stage("commit", url)
    assert_same_index(ecp.open(url), local, ROWS[:20])
    assert ecp.verify(url)["rows"] == len(ROWS)

    stage("plan", "-i", bucket.url("in"), "-o", bucket.url("y.ecp"), "--parts", 2)
    bucket.put("in/p_1.parquet", bucket.get("in/p_2.parquet"))
    assert "has changed since" in stage("train", bucket.url("y.ecp"), code=2)


def test_dask_workers_build_and_search_in_buckets_and_a_killed_build_resumes(bucket, local, tmp_path_factory):
    script = """
        import os, signal, sys, distributed, ecp
        def die(stage, done, total):
            if stage == "encode" and done >= 2:
                os.kill(os.getpid(), signal.SIGKILL)
        client = distributed.Client(scheduler_file=sys.argv[1])
        ecp.distributed.build(*sys.argv[2:], client=client, parts=3, progress=die, ids="id", leaf_size=30, seed=3)
    """
    url = bucket.url("x.ecp")
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("dask"))
        python(script, cluster.file, bucket.url("in"), url, code=-signal.SIGKILL)
        finished = [key for key in bucket.keys("x.ecp/part-") if key.count("/") == 2]
        bucket.requests.clear()
        index = ecp.distributed.build(bucket.url("in"), url, client=cluster.client, parts=3, **OPTIONS)
        assert len(finished) >= 2
        assert not [request for request in bucket.requests if request.method == "PUT" and request.key in finished]
        assert_same_index(index, local, ROWS[:20])
        for parts in (3, 2):
            queries = bucket.url("in/p_0.parquet")
            options = {"queries": queries, "query_ids": "id", "client": cluster.client, "parts": parts, "effort": 2}
            urls = ecp.distributed.search(url, bucket.url("hits"), 2, **options)
    assert urls == [bucket.url(key) for key in bucket.keys("hits")] and len(urls) == 2
    hits = pa.concat_tables(pq.read_table(io.BytesIO(bucket.get(key))) for key in bucket.keys("hits"))
    np.testing.assert_array_equal(hits["id"], local.search(ROWS[:300], 2, effort=2).ids.ravel())


def test_no_task_or_plan_holds_a_key(bucket, local, monkeypatch):
    sent = []

    class Recording(ThreadPoolExecutor):
        def submit(self, *task):
            sent.append(pickle.dumps(task))
            return super().submit(*task)

    without_keys(monkeypatch)
    url, given = bucket.url("x.ecp"), {"parts": 2, "storage_options": bucket.options}
    with Recording(2) as client:
        index = ecp.distributed.build(bucket.url("in"), url, client=client, **given, **OPTIONS)
        ecp.distributed.search(url, bucket.url("hits"), 1, client=client, effort=1, **given)
        with pytest.raises(ValueError, match="signed") as refusal:
            ecp.distributed.build(bucket.http_url("in/p_0.parquet") + "?proof=1234", url, client=client)
    assert_same_index(index, local, ROWS[:20])
    assert sent and "1234" not in str(refusal.value)
    assert not [data for data in sent + [request.body for request in bucket.requests] if SECRET.encode() in data]


def test_local_processes_get_the_keys_of_the_call(bucket, local, monkeypatch):
    without_keys(monkeypatch)
    index = ecp.distributed.build(
        bucket.url("in"), bucket.url("x.ecp"), parts=2, storage_options=bucket.options, **OPTIONS
    )
    assert_same_index(index, local, ROWS[:20])
