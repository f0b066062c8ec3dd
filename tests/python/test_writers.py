"""Several writers of one index: threads that queue, processes that wait, and forks."""

import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from package_support import clustered, python

import ecp

ROWS = clustered(200, 8)


def test_threads_queue_for_one_index_and_wait_for_others_with_a_timeout(build):
    index = build(ROWS[:100])
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda row: index.add(ROWS[row], ids=[row]), range(100, 120)))
        list(pool.map(lambda row: ecp.open(index.path).delete(row, timeout=600), range(20)))
    assert (index.refresh(), index.generation) == (True, 41)
    assert sorted(index.search(ROWS[0], k=200).ids) == list(range(20, 120))


def test_an_open_writer_refuses_its_own_thread_and_whoever_does_not_wait(build):
    index = build(ROWS)
    with ThreadPoolExecutor(2) as pool:
        with index.writer() as writer:
            waiting = pool.submit(index.delete, [0, 1], timeout=float("inf"))
            for same in (index, ecp.open(index.path)):
                with pytest.raises(ecp.LockedError, match="this thread"):
                    same.delete(0, timeout=float("inf"))
            for timeout in (None, 0, 0.02):
                with pytest.raises(ecp.LockedError, match="timeout="):
                    pool.submit(index.delete, 0, timeout=timeout).result()
            writer.delete(0)
        assert waiting.result() == 1


def test_a_build_a_copy_and_a_sync_refuse_the_thread_that_holds_the_lock(build, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    index, other = ecp.sync(tmp_path / "rows.npy", tmp_path / "synced.ecp"), build(ROWS[:10])
    with index.writer():
        for job in (
            lambda: ecp.build(ROWS, index.path, force=True, timeout=600),
            lambda: other.copy(index.path, force=True, timeout=600),
            lambda: ecp.sync(tmp_path / "rows.npy", index.path, timeout=600),
        ):
            with pytest.raises(ecp.LockedError, match="this thread"):
                job()
        assert index.copy(tmp_path / "backup.ecp")["rows"] == 200


def test_a_timeout_bounds_the_wait_in_the_queue_too(build):
    index, inside, leave = build(ROWS[:100]), threading.Event(), threading.Event()

    def batches():
        inside.set()
        leave.wait()
        yield ROWS[100:]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(index.add, batches())
        inside.wait()
        try:
            with pytest.raises(ecp.LockedError, match="other threads"):
                index.delete(0, timeout=0.01)
        finally:
            leave.set()
        assert index.delete(150) == 1


@pytest.mark.parametrize(("timeout", "error"), [(-1, ValueError), (float("nan"), ValueError), ("5", TypeError)])
def test_a_timeout_is_a_number_of_seconds(build, timeout, error):
    with pytest.raises(error, match="seconds"):
        build(ROWS).delete(0, timeout=timeout)


@pytest.mark.parametrize("call", ["index.delete(0, timeout=600)", "ecp.build([[1.0]], path, force=True, timeout=600)"])
def test_ctrl_c_ends_a_wait(build, call):
    script = f"""
        import signal, sys, ecp, numpy
        path = sys.argv[1]
        index = ecp.open(path)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            {call}
        except KeyboardInterrupt:
            sys.exit(7)
    """
    path = build(ROWS).path
    with (path / ".ecp-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python(script, path, code=7)


def test_a_forked_child_neither_frees_its_parent_s_lock_nor_keeps_it_after_its_death(build):
    script = """
        import os, sys, threading, ecp
        index, inside = ecp.open(sys.argv[1]), threading.Event()

        def batches():
            inside.set()
            threading.Event().wait()
            yield

        threading.Thread(target=index.add, args=[batches()], daemon=True).start()
        inside.wait()
        heard, told = os.pipe()
        if os.fork():
            os.read(heard, 1)
            os._exit(0)
        try:
            index.delete(0)
        except ecp.LockedError:
            print("refused")
        finally:
            os.write(told, b".")
        print(index.delete(0, timeout=60))
    """
    assert python(script, build(ROWS).path).stdout.split() == ["refused", "1"]


def test_what_one_writer_hands_to_the_next_is_dropped_when_others_have_changed_the_index(build):
    index = build(ROWS[:100])
    for row in range(3):
        index.add(ROWS[100 + row], ids=[row], replace=True)
    with index.writer() as discarded:
        discarded.delete(range(10))
        discarded.close()
    assert index.delete(5) == 1
    ecp.build(ROWS[100:] * 9, index.path, force=True).delete(7)
    assert (index.delete([5, 7]), index.add(ROWS[0])["first_id"]) == (1, 100)
    assert (ecp.verify(index.path)["rows"], index.search(ROWS[0], effort=1).ids[0]) == (99, 100)
