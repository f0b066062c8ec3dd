"""No commit to a bucket is lost, whatever other writers, pauses and failed requests do."""

import itertools
import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from bucket_server import signature_headers
from bucket_support import ROWS, Gate, edit_lease, ids_of, lease_of, puts, run, small_index, start, strays, until

import ecp


def adding(bucket, id, *flags):
    np.savez(f"{id}.npz", vectors=ROWS[:1] + id, id=[id])
    return start("add", bucket.url("x.ecp"), "--input", f"{id}.npz", "--ids", "id", *flags)


@pytest.mark.parametrize("flags", [["--wait", 150], []])
def test_racing_writers_land_or_fail_cleanly(bucket, flags):
    small_index(bucket)
    bucket.delay = 0.01
    racers = {id: adding(bucket, id, *flags) for id in range(100, 106)}
    errors = {id: racer.communicate()[1] for id, racer in racers.items()}
    landed = [id for id, racer in racers.items() if racer.returncode == 0]
    assert all("locked by another writer" in errors[id] for id in racers if id not in landed)
    assert len(landed) >= (6 if flags else 1)
    assert ids_of(bucket.url("x.ecp")) == [*range(60), *landed]
    assert ecp.verify(bucket.url("x.ecp"))["generation"] == 1 + len(landed)


def test_a_slow_writer_keeps_its_lease_and_its_units(bucket):
    url = small_index(bucket).url
    with ecp.open(url, storage_options={"lease": 15}).writer() as writer:
        writer.add(ROWS[:1], ids=[100])
        first = lease_of(bucket)["holder"]["until"]
        until(lambda: lease_of(bucket)["holder"]["until"] > first)
        assert "locked" in run("compact", url, "--storage-option", "grace_period=0", code=1).stderr
        with pytest.raises(ecp.LockedError, match="this thread"):
            ecp.open(url).delete([1], timeout=100)
    assert ecp.verify(url)["rows"] == 61


def test_a_dead_writer_elsewhere_holds_the_index_until_its_lease_ends_and_is_then_cleared(bucket):
    index, gate = small_index(bucket), Gate(bucket, puts("x.ecp/zarr.json"), "drop")
    with adding(bucket, 100) as dying:
        gate.wait()
        dying.kill()
    gate.open()
    edit_lease(bucket, host=1)
    with pytest.raises(ecp.LockedError):
        index.delete([1])
    edit_lease(bucket, until=0)
    assert strays(bucket) and index.delete([1]) == 1 and not strays(bucket)


@pytest.mark.parametrize("rival_commits", [True, False])
@pytest.mark.parametrize("job", ["add", "build", "copy"])
@pytest.mark.parametrize("point", ["vectors/zarr.json", "vectors/c.0.0", "x.ecp/zarr.json"])
def test_a_writer_that_outlives_its_lease_harms_no_commit(bucket, monkeypatch, job, point, rival_commits):
    """Its request arrives after another writer has taken the lease, swept, and perhaps committed."""
    monkeypatch.setenv("ECP_GRACE_PERIOD", "0")
    monkeypatch.setenv("ECP_LEASE", "1000")
    monkeypatch.setenv("ECP_TIMEOUT", "1000")
    url = bucket.url("x.ecp")
    np.save("late.npy", ROWS[:20])
    if job == "add":
        small_index(bucket)
    elif job == "copy":
        ecp.build("late.npy", "late.ecp")
    gate = Gate(bucket, puts(point))
    others = {"build": ["build", "--input", "late.npy", "--output", url], "copy": ["copy", "late.ecp", url]}
    with adding(bucket, 100) if job == "add" else start(*others[job]) as late:
        gate.wait()
        edit_lease(bucket, until=0)
        if job == "add":
            with ecp.open(url).writer() as rival:
                rival.add(ROWS[:1] - 9, ids=[200])
                rival.commit() if rival_commits else rival.close()
        elif rival_commits:
            ecp.build(ROWS[20:50], url)
        else:
            with pytest.raises(ValueError, match="NaN"):
                ecp.build(ROWS * np.nan, url)
        gate.open()
        error = late.communicate()[1]
    assert late.returncode == 0 or "another writer" in error, error
    assert not (rival_commits and late.returncode == 0)
    if job == "add":
        assert ids_of(url) == [*range(60), *[100] * (late.returncode == 0), *[200] * rival_commits]
    elif rival_commits or late.returncode == 0:
        assert ids_of(url) == list(range(30 if rival_commits else 20))
    else:
        small_index(bucket)
    ecp.verify(url)


def test_a_sweep_that_arrives_late_harms_no_commit(bucket, monkeypatch):
    monkeypatch.setenv("ECP_TIMEOUT", "1000")
    rows = ROWS.copy()
    rows[-1] = np.nan
    np.savez("bad.npz", vectors=rows, id=np.arange(60) * 2)
    gate = Gate(bucket, lambda request: request.method == "DELETE" and request.key.endswith("c.0"))
    with start("build", "--input", "bad.npz", "--ids", "id", "--output", bucket.url("x.ecp")) as failing:
        gate.wait()
        failing.send_signal(signal.SIGSTOP)
        edit_lease(bucket, until=0)
        ecp.build(ROWS, bucket.url("x.ecp"), ids=np.arange(60) * 2)
        gate.open()
        failing.send_signal(signal.SIGCONT)
    assert ecp.verify(bucket.url("x.ecp"))["rows"] == 60


def test_a_failed_build_leaves_nothing(bucket):
    with pytest.raises(ValueError, match="NaN"):
        ecp.build(ROWS * np.nan, bucket.url("x.ecp"), ids=np.arange(60) * 2)
    assert any(request.key.endswith("c.0") for request in bucket.requests) and not bucket.keys()


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
@pytest.mark.parametrize("answer", ["ignored", 501])
def test_a_store_without_conditions_is_refused_for_writing(bucket, header, answer):
    index, keys = small_index(bucket), bucket.keys()

    def unconditional(request):
        if request.method == "PUT" and header in request.headers and answer == "ignored":
            # The signature covers the header, so the request is signed again without it.
            request.headers = signed(request)
        return answer if request.method == "PUT" and header in request.headers else None

    def signed(request):
        path = f"/test/{bucket.prefix}/{request.key}"
        return signature_headers("PUT", request.headers["host"], path) | {"content-length": str(len(request.body))}

    bucket.fault = unconditional
    for write in (lambda: index.delete([1]), lambda: small_index(bucket, "y.ecp")):
        with pytest.raises(ValueError, match="ignores or refuses conditional puts"):
            write()
    assert bucket.keys("x.ecp") == keys and len(ecp.open(index.url)) == 60


def test_a_reader_keeps_its_commit_for_the_grace_period_and_then_needs_a_refresh(bucket):
    writer = small_index(bucket)
    early, late = ecp.open(writer.url), ecp.open(writer.url)
    writer.delete([0])
    writer.compact()
    writer.delete([1])
    assert early.search(ROWS[0], k=1).ids == [0] and "part-1-b0" in strays(bucket)
    lease = lease_of(bucket)
    for checkpoint in lease["checkpoints"]:
        checkpoint["time"] -= 3602
    bucket.put("x.ecp/.ecp-lock", json.dumps(lease).encode())
    writer.writer().close()
    assert not strays(bucket)
    with pytest.raises(FileNotFoundError, match="grace period is over; refresh"):
        late.search(ROWS[0])
    assert late.refresh() and late.search(ROWS[2], k=1).ids == [2]


def test_many_commits_cost_no_more_each(bucket):
    index, counts = small_index(bucket), []
    with index.writer() as writer:
        for number in range(40):
            bucket.requests.clear()
            writer.commit(tag=str(number))
            counts.append(sum("list-type" in request.query for request in bucket.requests))
    assert counts[-1] == 0 and len(lease_of(bucket)["checkpoints"]) == 2


@pytest.mark.parametrize("fault", [500, 503, 429, "cut", "lose", "drop", "silence"])
def test_a_passing_fault_is_retried_and_a_lasting_one_is_reported(bucket, fault):
    # A busy machine may add timeouts of its own.
    hurry = {"timeout": 1, "retries": 40} if fault == "silence" else {}
    index = ecp.open(small_index(bucket).url, storage_options=hurry)
    seen, calm = set(), threading.Event()

    def broken(request):
        return calm.wait(100) and "drop" if fault == "silence" else fault

    def once(request):
        kind = (request.method, request.key if request.key.count("/") < 2 else "unit")
        if fault == "silence":
            kind = (request.method, request.key == "x.ecp/zarr.json")
        is_first = kind not in seen
        seen.add(kind)
        return broken(request) if is_first else None

    bucket.fault = once
    assert index.add(ROWS[:1], ids=[100])["added"] == 1
    assert ecp.verify(index.url)["generation"] == 2
    bucket.fault = broken
    cause = {"silence": "timed out"}.get(fault, "connection broke" if isinstance(fault, str) else fault)
    with pytest.raises(OSError, match=f"{index.url}/zarr.json: cannot read: .*{cause}.*tried [23] times"):
        ecp.open(index.url, storage_options=hurry | {"retries": 2})
    calm.set()


JOBS = {
    "build": lambda url: ecp.build("rows.npy", url, ids=np.arange(12) * 2, force=True),
    "force": lambda url: ecp.build("rows.npy", url, force=True),
    "create": lambda url: ecp.create(url, 4),
    "add": lambda url: ecp.open(url).add(ROWS[:1], ids=[100]),
    "update": lambda url: ecp.open(url).update([2], attrs={"n": 5}),
    "compact": lambda url: ecp.open(url).compact(),
    "sync": lambda url: ecp.sync("rows.npy", url, delete=True),
    "copy": lambda url: ecp.open("other.ecp").copy(url, force=True),
}


def state(bucket, key):
    """All that a reader can see, from a checked copy."""
    ecp.open(bucket.url(key)).copy(f"pulled-{key}")
    ecp.verify(f"pulled-{key}")
    return contents(ecp.open(f"pulled-{key}"))


def contents(index):
    rows = index.get([id for batch in index.scan() for id in batch.ids])
    return list(rows.ids), rows.vectors.tolist(), repr(rows.attrs), index.info()["health"]["deleted_rows"]


@pytest.mark.parametrize("job", JOBS)
def test_failing_each_change_leaves_the_old_index_or_the_new(bucket, monkeypatch, job):
    """Each request that writes is refused, or has its reply lost, or begins an outage. The commit meets all three."""
    monkeypatch.setenv("ECP_RETRIES", "0")
    # A renewal of the lease would shift the count of changes.
    monkeypatch.setenv("ECP_LEASE", "1000")
    monkeypatch.setenv("ECP_GRACE_PERIOD", "0")
    np.save("rows.npy", ROWS[:12])
    np.save("first.npy", ROWS[12:24])
    ecp.build("rows.npy", "other.ecp")
    ecp.build("first.npy", "start.ecp").delete([1], auto_compact=False)
    names, faults_by_key, is_new = itertools.count(), {}, job in ("build", "create")

    def fault_of(request):
        key = re.search(r"\d+\.ecp", request.query.get("prefix") or request.key)
        return faults_by_key.get(key and key[0], lambda _: None)(request)

    def attempt(first, fault):
        key, changes, down = f"{next(names)}.ecp", itertools.count(), threading.Event()
        if not is_new:
            bucket.upload("start.ecp", key)
        before = bucket.etags(f"{key}/")
        before.pop(f"{key}/.ecp-lock", None)

        def failing(request):
            if request.method != "GET" and next(changes) == first:
                down.set() if fault == "outage" else None
                return "lose" if fault == "lose" else 500
            return 503 if down.is_set() else None

        faults_by_key[key] = failing
        try:
            succeeded = JOBS[job](bucket.url(key)) is not False
        except OSError as error:
            assert bucket.url(key) in str(error)
            succeeded = False
        del faults_by_key[key]
        after = bucket.etags(f"{key}/")
        is_old = after.get(f"{key}/zarr.json") == before.get(f"{key}/zarr.json")
        assert not is_old or (not succeeded and before.items() <= after.items()), (first, fault)
        return key, is_old, next(changes)

    def check(case):
        key, is_old, _ = attempt(*case)
        if is_old:
            JOBS[job](bucket.url(key))
        if strays(bucket, key):
            with ecp.open(bucket.url(key)).writer() as writer:
                writer.commit(tag="tidy")
        *rows, dead = state(bucket, key)
        # A sync commits without a compaction that fails.
        assert rows == list(new[:-1]) and (dead == new[-1] or job == "sync") and not strays(bucket, key), case

    bucket.fault = fault_of
    key, is_old, changes = attempt(-1, None)
    writes = [request.key for request in bucket.requests if request.method != "GET"]
    new, faults = state(bucket, key), ["refuse", "lose", "outage"]
    assert not is_old and new != contents(ecp.open("start.ecp"))
    at_commit = [(writes.index(f"{key}/zarr.json"), fault) for fault in faults]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, sorted({*at_commit, *zip(range(changes), itertools.cycle(faults))})))
    assert not list(Path().glob(".ecp-*"))
