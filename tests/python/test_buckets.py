"""An index in a bucket or on a web server behaves as a local one does."""

import json
import os
import pickle
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from bucket_support import ROWS, Gate, ids_of, puts, run, small_index, start, strays, until
from package_support import REPO, assert_same_hits, assert_same_index, clustered, code_blocks, python

import ecp


def test_every_command_says_of_a_url_what_it_says_of_a_folder(bucket, tmp_path):
    Path("shards").mkdir()
    np.save("shards/a.npy", ROWS)
    np.save("more.npy", ROWS[:3] + 1)
    steps = [
        "build --input shards --output {}",
        "sync {} --input shards",
        "add {} --input more.npy",
        "update {} --id 2 --set n=7",
        "delete {} --id 1",
        "search {} --queries more.npy -k 3 --fields n",
        "compact {}",
        "count {} --where n=7",
        "list {} --limit 3",
        "get {} --id 2",
        "dedup {} --radius 0.5",
        "verify {}",
        "warm {} --all --cache cache",
        "export {} --output out.npz --force",
        "create {} --dim 3 --force",
        "count {}",
    ]
    for step in steps:
        local, remote = (
            run(*(word.format(index) for word in step.split())).stdout for index in ("x.ecp", bucket.url("é x.ecp"))
        )
        assert remote == local, step
    assert json.loads(run("info", bucket.url("é x.ecp"), "--format", "json").stdout)["dim"] == 3
    assert not list(tmp_path.glob(".ecp-*")) and not Path("s3:").exists()


def test_a_build_leaves_the_files_of_a_local_one(bucket):
    index, local = small_index(bucket), ecp.build(ROWS, "x.ecp", attrs={"n": np.arange(60)})
    assert (index.url, local.url) == (bucket.url("x.ecp"), None)
    files = {str(path): path.read_bytes() for path in Path("x.ecp").rglob("*") if path.is_file()}
    assert bucket.keys() == sorted(files)
    assert all(bucket.get(key) == content for key, content in files.items() if not key.endswith("lock"))
    assert_same_index(pickle.loads(pickle.dumps(index)), local, ROWS[:3])


def test_an_uploaded_index_of_version_1_is_read_and_upgraded(bucket):
    shutil.copytree(REPO / "tests/fixtures/v1/l2.ecp", "old.ecp")
    bucket.upload("old.ecp", "old.ecp")
    bucket.put("old.ecp/notes/", b"")
    local, remote = ecp.open("old.ecp"), ecp.open(bucket.url("old.ecp/"))
    queries = clustered(2, local.dim)
    assert_same_hits(ecp.open(bucket.http_url("old.ecp")).search(queries, effort=2), local.search(queries, effort=2))
    for index in (local, remote):
        index.delete(index.search(queries[0], k=1, effort=2).ids, auto_compact=False)
    assert_same_hits(remote.search(queries, effort=2), local.search(queries, effort=2))
    assert ecp.verify(remote.url)["rows"] == len(local)


def test_a_web_server_is_only_read_and_must_serve_ranges(bucket):
    small_index(bucket)
    index = ecp.open(bucket.http_url("x.ecp") + "?token=hidden")
    assert index.search(ROWS[5], k=1).ids == [5] and index.copy("pulled.ecp")["rows"] == 60
    assert bucket.requests[-1].query == {"token": "hidden"}
    assert b"hidden" not in pickle.dumps(index) + repr(index).encode() + Path("pulled.ecp/zarr.json").read_bytes()
    with pytest.raises(ValueError, match="can only be read"):
        index.delete([1])
    with pytest.raises(FileNotFoundError, match="no such index"):
        ecp.open(bucket.http_url("absent.ecp"))
    # A short file would be fetched whole.
    ecp.build(ROWS, bucket.url("long.ecp"), attrs={"text": [f"{row:02}" * 5000 for row in range(60)]})
    bucket.fault = lambda request: request.headers.pop("range", None) and None
    with pytest.raises(OSError, match="does not answer requests for ranges") as refusal:
        ecp.open(bucket.http_url("long.ecp") + "?token=hidden").get(30)
    assert "hidden" not in str(refusal.value)


def test_copies_move_only_what_differs(bucket):
    local, url = ecp.build(ROWS, "x.ecp"), bucket.url("x.ecp")
    assert local.copy(url)["copied_bytes"] == ecp.open(url).copy("back.ecp")["copied_bytes"] > 0
    local.delete([3])
    bucket.requests.clear()
    assert 0 < local.copy(url)["copied_bytes"] == ecp.open(url).copy("back.ecp")["copied_bytes"] < 100
    assert not [request.key for request in bucket.requests if re.search(r"part-.*/c\.", request.key)]
    assert ids_of("back.ecp") == ids_of(url) == ids_of("x.ecp")
    assert ecp.open(url).copy(bucket.url("y.ecp"))["rows"] == 59
    ecp.open(url).delete([4])
    with pytest.raises(ValueError, match="not an earlier copy"):
        local.copy(url)


@pytest.mark.parametrize("fault", ["is missing", "is truncated", "checksum"])
def test_damage_is_named_and_a_forced_copy_mends_it(bucket, fault):
    local, url, key = ecp.build(ROWS, "x.ecp"), bucket.url("x.ecp"), "x.ecp/part-1-b0/vectors/c.0.0"
    local.copy(url)
    content = bucket.get(key)
    bucket.delete(key)
    if fault != "is missing":
        bucket.put(key, content[:-9] if fault == "is truncated" else bytes(4) + content[4:])
    for use in (lambda: ecp.verify(url), lambda: ecp.open(url).search(ROWS[0])):
        with pytest.raises(ecp.CorruptError, match=f"{key}.*{fault}"):
            use()
    local.copy(url, force=True)
    assert ecp.verify(url)["rows"] == 60


def test_what_is_not_ours_is_neither_replaced_nor_swept(bucket, monkeypatch):
    monkeypatch.setenv("ECP_GRACE_PERIOD", "0")
    bucket.put("photos/cat.jpg", b"cat")
    for key in ("photos", "photos/cat.jpg"):
        with pytest.raises(ValueError, match="never replaced"):
            small_index(bucket, key, force=True)
    index = small_index(bucket)
    theirs = ["x.ecp/README", "x.ecp/part-1-b0/notes.txt", "x.ecp/part-old/zarr.json", "x.ecp2/part-1-b0/zarr.json"]
    # They fill the first page of a listing.
    theirs += [f"x.ecp/a log/{number} é" for number in range(1010)]
    for key in theirs:
        bucket.put(key, b"theirs")
    index.delete([1])
    index.compact()
    assert set(theirs) < set(bucket.keys())
    assert bucket.keys("x.ecp/part-1-b0") == ["x.ecp/part-1-b0/notes.txt"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("gs://bucket/x", "only s3:// and https://"),
        (Path("s3://test/x"), "two slashes"),
        ("s3://", "names no bucket"),
        ("s3://id:hid/den@test/x", "names no bucket"),
        ("s3://test/a/../x", "a key cannot"),
    ],
)
def test_a_bad_url_is_refused_with_no_request(bucket, url, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        ecp.build(ROWS, url)
    assert "hid" not in str(refusal.value) and not bucket.requests and not os.listdir()


@pytest.mark.parametrize("option", ["cache", "temp_dir"])
def test_a_url_is_no_folder_for_local_work(bucket, option):
    with pytest.raises(ValueError, match="must be on a local disk"):
        small_index(bucket, **{option: bucket.url("work")})
    assert not bucket.requests and not os.listdir()


def test_work_spills_to_the_chosen_folder_and_a_killed_job_s_is_cleared(bucket, tmp_path):
    np.save("rows.npy", ROWS)
    Path("spill").mkdir()
    build = ["build", "--input", "rows.npy", "--output", bucket.url("x.ecp"), "--temp-dir", "spill"]
    gate = Gate(bucket, puts("x.ecp/zarr.json"), "drop")
    with start(*build) as killed:
        gate.wait()
        killed.kill()
    gate.open()
    assert [path.parent.name for path in tmp_path.rglob(".ecp-*")] == ["spill"]
    assert "resuming, with 60 rows" in run(*build).stderr
    small_index(bucket, "y.ecp", temp_dir="spill")
    assert not os.listdir("spill") and not strays(bucket)


def test_a_large_file_goes_in_parts_and_none_is_left_behind(bucket, monkeypatch):
    monkeypatch.setenv("ECP_GRACE_PERIOD", "0")
    ecp.build(ROWS[:20], "x.ecp", attrs={"text": [f"{row}" * 900_000 for row in range(20)]})
    for number in (signal.SIGINT, signal.SIGKILL):
        gate = Gate(bucket, lambda request: request.query.get("partNumber") == "2", "drop")
        with start("copy", "x.ecp", bucket.url("x.ecp")) as copying:
            gate.wait()
            copying.send_signal(number)
            assert copying.wait(60) == -number
        gate.open()
        assert len(bucket.unfinished_uploads()) == (number == signal.SIGKILL)
    gate = Gate(bucket, lambda request: request.method == "POST" and "uploadId" in request.query, "lose")
    gate.open()
    run("copy", "x.ecp", bucket.url("x.ecp"))
    assert gate.request and ecp.verify(bucket.url("x.ecp"))["rows"] == 20
    assert not bucket.unfinished_uploads() and not strays(bucket)


def test_ctrl_c_ends_a_wait_for_the_network(bucket):
    small_index(bucket)
    script = """
        import ecp, os, signal, sys, threading, numpy as np
        index = ecp.open(sys.argv[1], storage_options={"timeout": 1000})
        for call, given in [(index.search, [0] * 4), (index.search, np.eye(4)), (index.get, 1), (index.delete, 1)]:
            try:
                threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
                call(given)
                sys.exit("the call ended")
            except KeyboardInterrupt:
                pass
    """
    ended = []
    bucket.fault = lambda request: (
        until(lambda: ended) if "vectors/c." in request.key or request.method == "PUT" else None
    )
    try:
        python(script, bucket.url("x.ecp"))
    finally:
        ended.append(True)


def test_a_forked_child_works_and_leaves_its_parent_s_writer_alone(bucket):
    small_index(bucket)
    script = """
        import ecp, os, sys
        index = ecp.open(sys.argv[1])
        with index.writer() as writer:
            writer.delete([1])
            if not os.fork():
                del writer
                assert index.get(2).ids == 2 and not index.refresh()
                ecp.create(sys.argv[2], 4).add(index.get([2, 3]).vectors)
                os._exit(0)
            assert os.wait()[1] == 0
        assert len(index) == 59
    """
    python(script, bucket.url("x.ecp"), bucket.url("child.ecp"))
    assert [ecp.verify(bucket.url(key))["rows"] for key in ("x.ecp", "child.ecp")] == [59, 2]


def test_the_guide_runs_from_top_to_bottom(bucket):
    script = "\n".join(code_blocks("buckets.md", "python")[:1]).replace("s3://my-bucket/", bucket.url(""))
    python(script)
    assert ecp.verify(bucket.url("docs.ecp"))["generation"] == 2
