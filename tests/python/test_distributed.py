"""Builds and searches on a real Dask scheduler with two worker processes, and on other executors."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client
from package_support import assert_same_index, clustered, code_blocks, python

import ecp

ROWS = clustered(24_000, 64)
OPTIONS = {"metric": "cosine", "leaf_size": 512, "seed": 3}
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(*args, folder):
    process = subprocess.Popen([sys.executable, "-m", "dask", *map(str, args), *LOOPBACK], cwd=folder)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Cluster:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.file = stack, folder, folder / "scheduler.json"
        stack.enter_context(dask("scheduler", "--port", 0, "--scheduler-file", self.file, folder=folder))
        self.workers = {name: self.start_worker(name) for name in ("first", "second")}
        self.client = stack.enter_context(Client(scheduler_file=str(self.file), timeout=120, set_as_default=False))

    def start_worker(self, name):
        options = ["--scheduler-file", self.file, "--name", name, "--nthreads", 1, "--no-nanny"]
        return self.stack.enter_context(dask("worker", *options, "--local-directory", name, folder=self.folder))

    def address(self, name):
        return next(key for key, worker in self.client.scheduler_info()["workers"].items() if worker["name"] == name)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("dask"))


@pytest.fixture
def cluster(started):
    for name, worker in started.workers.items():
        if worker.poll() is not None:
            started.workers[name] = started.start_worker(name)
    started.client.wait_for_workers(2, timeout=120)
    return started


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number, shard in enumerate(np.split(ROWS, 3)):
        np.save(folder / f"e_{number}.npy", shard)
    return folder


@pytest.fixture(scope="module")
def local(shards, tmp_path_factory):
    return ecp.build(shards, tmp_path_factory.mktemp("local") / "local.ecp", **OPTIONS)


def assert_built(index, local):
    assert_same_index(index, local, ROWS[:300])
    assert ecp.verify(index.path)["rows"] == len(ROWS)


def test_a_cluster_builds_the_local_index_from_relative_paths(cluster, shards, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shards").symlink_to(shards)
    steps = []
    index = ecp.distributed.build(
        "shards/*.npy", "spread.ecp", client=cluster.client, progress=lambda *step: steps.append(step), **OPTIONS
    )
    assert_built(index, local)
    rounds = [stage for stage, done, total in steps if done == total == 4]
    assert rounds == ["sample", "route", "branch", "encode", "merge"]


def test_a_batch_search_is_spread_over_files(cluster, local, tmp_path):
    files = ecp.distributed.search(local.path, tmp_path / "self", 2, client=cluster.client, parts=3, effort=1)
    table, (ids, hits) = pq.read_table(files), local.search_self(2, effort=1)
    assert len(files) == 3
    np.testing.assert_array_equal(table["query"], ids.repeat(2))
    np.testing.assert_array_equal(table["id"], hits.ids.ravel())

    np.save(tmp_path / "queries.npy", ROWS[:50])
    options = {"queries": tmp_path / "queries.npy", "client": cluster.client, "format": "jsonl"}
    files = ecp.distributed.search(local.path, tmp_path / "given", **options)
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert [(line["query"], line["ids"]) for line in lines] == list(enumerate(local.search(ROWS[:50]).ids.tolist()))
    with pytest.raises(ValueError, match="not empty"):
        ecp.distributed.search(local.path, tmp_path / "given", **options)


def test_the_dask_example_in_the_docs_runs(cluster):
    (cluster.folder / "shards").mkdir()
    np.save(cluster.folder / "shards/e_0.npy", ROWS[[*range(1000), 7]])
    (script,) = code_blocks("cluster.md", "python")
    python(script.replace("/shared", str(cluster.folder)))
    pairs = pq.read_table(cluster.folder / "duplicates", columns=["query", "id"])
    assert pairs.to_pydict() == {"query": [7, 1000], "id": [1000, 7]}


def test_a_killed_driver_is_run_again_and_keeps_the_finished_parts(cluster, shards, local, tmp_path):
    script = """
        import json, os, signal, sys, distributed, ecp
        def die(stage, done, total):
            if stage == "encode" and done >= 2:
                os.kill(os.getpid(), signal.SIGKILL)
        client = distributed.Client(scheduler_file=sys.argv[1])
        ecp.distributed.build(*sys.argv[2:4], client=client, parts=8, progress=die, **json.loads(sys.argv[4]))
    """
    path = tmp_path / "spread.ecp"
    python(script, cluster.file, shards, path, json.dumps(OPTIONS), code=-signal.SIGKILL)
    with pytest.raises(FileNotFoundError):
        ecp.open(path)
    finished = {file: file.stat().st_mtime_ns for file in path.glob("part-*/vectors/zarr.json")}
    assert len(finished) >= 2

    assert_built(ecp.distributed.build(shards, path, client=cluster.client, parts=8, **OPTIONS), local)
    assert {file: file.stat().st_mtime_ns for file in finished} == finished


def test_a_worker_killed_in_mid_part_changes_nothing(cluster, shards, local, tmp_path):
    # The kernel kills the worker once it has written half of a part's vectors.
    fuse = f"""if True:
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({ROWS.nbytes // 16},) * 2)
    """
    victim, path, alive = cluster.workers["first"], tmp_path / "spread.ecp", []

    def light_fuse(stage, done, total):
        if (stage, done) == ("branch", total):
            cluster.client.run(exec, fuse, {}, workers=[cluster.address("first")])
            alive.append(victim.poll() is None)

    index = ecp.distributed.build(shards, path, client=cluster.client, parts=8, progress=light_fuse, **OPTIONS)
    assert (alive, victim.wait(30)) == ([True], -signal.SIGXFSZ)
    assert_built(index, local)


def test_with_no_client_a_local_cluster_is_started(shards, local, tmp_path):
    assert_built(ecp.distributed.build(shards, tmp_path / "spread.ecp", parts=2, **OPTIONS), local)


class Flaky(ThreadPoolExecutor):
    """Fails each task the first time that it is submitted."""

    def __init__(self):
        super().__init__(2)
        self.seen = set()

    def submit(self, task, part):
        if (task, part) in self.seen:
            return super().submit(task, part)
        self.seen.add((task, part))
        return super().submit(open, "/")


def test_any_executor_fits_and_failed_tasks_are_retried(shards, local, tmp_path):
    path = tmp_path / "spread.ecp"
    with Flaky() as executor, pytest.raises(IsADirectoryError):
        ecp.distributed.build(shards, path, client=executor, parts=3, retries=0, **OPTIONS)
    with Flaky() as executor:
        assert_built(ecp.distributed.build(shards, path, client=executor, parts=3, retries=1, **OPTIONS), local)


def test_vectors_in_memory_are_never_sent_to_workers(tmp_path):
    with pytest.raises(TypeError, match="shared folder"):
        ecp.distributed.build(ROWS, tmp_path / "spread.ecp")
