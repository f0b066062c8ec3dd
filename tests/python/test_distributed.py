"""Builds and searches on a real Dask scheduler with two worker processes, and on other executors."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client
from package_support import assert_same_index, clustered, code_blocks, python

import ecp
from ecp._processes import Processes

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


def test_the_dask_example_in_the_docs_runs(cluster):
    (cluster.folder / "shards").mkdir()
    np.save(cluster.folder / "shards/e_0.npy", ROWS[[*range(1000), 7]])
    (script,) = code_blocks("distributed.md", "python")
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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the worker's peak memory from /proc")
def test_tasks_fit_the_limit_of_their_worker(tmp_path):
    limit, file = 400_000_000, tmp_path / "scheduler.json"
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "f4", (110_000, 1024))
    for part in np.split(rows, 11):
        part[:] = clustered(len(part), 1024)
    np.save(tmp_path / "queries.npy", rows[:2])
    options = ["--scheduler-file", file, "--nthreads", 2, "--no-nanny", "--memory-limit", limit]
    with (
        dask("scheduler", "--port", 0, "--scheduler-file", file, folder=tmp_path),
        dask("worker", *options, "--local-directory", "worker", folder=tmp_path) as worker,
        Client(scheduler_file=str(file), timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, timeout=120)
        index = ecp.distributed.build(tmp_path / "rows.npy", tmp_path / "i.ecp", client=client, parts=2, leaf_size=2000)
        options = {"queries": tmp_path / "queries.npy", "client": client, "parts": 2, "exact": True}
        files = ecp.distributed.search(index.path, tmp_path / "hits", 1, **options)
        status = Path(f"/proc/{worker.pid}/status").read_text()
    assert pq.read_table(files)["distance"].to_pylist() == [0, 0]
    # Dask pauses a worker at this share of its limit.
    assert int(status.split("VmHWM:")[1].split()[0]) * 1024 < 0.8 * limit < rows.nbytes


def test_with_no_client_a_script_needs_no_guard_and_no_dask(shards, local, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit('the current folder was imported')")
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/job.py").write_text(
        f"""if True:
        import sys, ecp
        print("started")
        ecp.distributed.build({str(shards)!r}, "spread.ecp", parts=2, **{OPTIONS})
        print(len(ecp.distributed.search("spread.ecp", "hits", 1, effort=1, parts=2)), "distributed" in sys.modules)
        """
    )
    printed = subprocess.run([sys.executable, "scripts/job.py"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert printed == b"started\n2 False\n"
    assert_built(ecp.open(tmp_path / "spread.ecp"), local)
    assert pq.read_table(tmp_path / "hits").num_rows == len(ROWS)


def own_sockets():
    return psutil.Process().net_connections("all")


def test_local_workers_have_no_socket_and_outlive_each_other():
    before = own_sockets()
    with Processes(2) as pool:
        assert isinstance(pool.submit(os._exit, 9).exception(), ChildProcessError)
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
        assert pool.submit(eval, "__import__('psutil').Process().net_connections('all')").result() == []
        assert len(own_sockets()) <= len(before)


class Interfering(ThreadPoolExecutor):
    """Runs one task at a time, and calls `act` once `after` of them have ended."""

    def __init__(self, after, act):
        super().__init__(1)
        self.left, self.act = after, act

    def submit(self, task, part):
        future = super().submit(task, part)
        future.exception()
        self.left -= 1
        if self.left == 0:
            self.act()
        return future


@pytest.mark.parametrize("after", [1, 10])
def test_a_build_never_carries_on_with_another_plan(shards, tmp_path, after):
    path = tmp_path / "spread.ecp"

    def replan():
        script = "from ecp.__main__ import main; exit(main())"
        python(script, "stage", "plan", "--input", shards / "e_0.npy", "--output", path, "--parts", 2, "--force")

    with Interfering(after, replan) as executor, pytest.raises(ValueError, match="another build"):
        ecp.distributed.build(shards, path, client=executor, parts=2, **OPTIONS)
    with pytest.raises(FileNotFoundError):
        ecp.open(path)


def test_a_search_replaces_only_earlier_hits_and_only_if_it_succeeds(tmp_path, monkeypatch):
    (tmp_path / "run[1]").mkdir()
    monkeypatch.chdir(tmp_path / "run[1]")
    np.save("q.npy", ROWS[:9])
    index, folder = ecp.build(ROWS[:50], "i.ecp", attrs={"n": range(50)}), tmp_path / "deep/hits"

    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    def search(client=None, queries="q.n*", **options):
        with client or ThreadPoolExecutor(1) as client:
            return ecp.distributed.search("i.ecp", folder, queries=queries, client=client, **{"parts": 2} | options)

    with pytest.raises(ValueError, match="attribute"):
        search(where="absent=1")
    assert not folder.parent.exists()
    search(parts=3)[0].chmod(0o600)
    files = search(fields="n")
    assert (sorted(folder.iterdir()), files[0].stat().st_mode & 0o777) == (files, 0o600)

    before = contents()
    with pytest.raises(ValueError, match="force=True"):
        search()
    with pytest.raises(ValueError, match="changed during"):
        search(Interfering(1, lambda: index.delete([1])), fields="n")
    assert contents() == before

    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        search(fields="n")
    search(format="csv", force=True)
    assert sorted(contents()) == ["notes.txt", "part-00000.csv", "part-00001.csv"]

    index.export(folder / "part-00007.parquet")
    with pytest.raises(ValueError, match="also the input"):
        search(queries=folder / "*.parquet", force=True)


@pytest.mark.parametrize("replaced", ["q.npy", "i.ecp"])
def test_a_search_notices_that_its_queries_or_its_index_were_replaced(tmp_path, replaced):
    for folder, rows in ((tmp_path, ROWS[:50]), (tmp_path / "new", ROWS[50:100])):
        ecp.build(rows, folder / "i.ecp")
        np.save(folder / "q.npy", rows)
    os.utime(tmp_path / "q.npy", (0, 0))

    def replace():
        (tmp_path / replaced).rename(tmp_path / "old")
        (tmp_path / "new" / replaced).rename(tmp_path / replaced)

    with Interfering(1, replace) as executor, pytest.raises(ValueError, match=f"{replaced} changed during"):
        ecp.distributed.search(tmp_path / "i.ecp", tmp_path / "hits", queries=tmp_path / "q.npy", client=executor)
    assert not (tmp_path / "hits").exists()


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
