"""Inputs and outputs at URLs, against the same files on a local disk."""

import json
import os

import bucket_support
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from package_support import assert_same_index, clustered
from pyarrow import feather

import ecp

ROWS = clustered(300, 16)
SIGNATURE = "signature-of-test=c2VjcmV0"


def run(*args, code=0):
    done = bucket_support.run(*args, code=code)
    return done.stdout + done.stderr


def table(rows, first=0, **more):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    numbers = range(first, first + len(rows))
    return pa.table({"id": [f"d{n}" for n in numbers], "v": vectors, "year": [2000 + n % 9 for n in numbers], **more})


def save_h5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=ROWS, chunks=(64, 16), compression="gzip")


def save_fvecs(path):
    np.hstack([np.full((len(ROWS), 1), 16, "i4"), ROWS.view("i4")]).tofile(path)


def save_zarr(path, **options):
    zarr.create_array(path, shape=ROWS.shape, dtype="f4", chunks=(25, 8), **options)[:] = ROWS


def converted(path):
    np.save(path.parent / "_plain.npy", ROWS)
    run("convert", "--input", path.parent / "_plain.npy", "--output", path)


SAVERS = {
    "e.npy": lambda path: np.save(path, ROWS),
    "columns.npy": lambda path: np.save(path, np.asfortranarray(ROWS)),
    "e.npz": lambda path: np.savez(path, v=ROWS),
    "deflated.npz": lambda path: np.savez_compressed(path, v=ROWS),
    "e.parquet": lambda path: pq.write_table(table(ROWS), path, row_group_size=70),
    "e.feather": lambda path: feather.write_feather(table(ROWS), path, chunksize=70),
    "e.h5": save_h5,
    "e.fvecs": save_fvecs,
    "e.safetensors": converted,
    "e.gguf": converted,
    "e.jsonl": lambda path: path.write_text("".join(json.dumps({"v": row}) + "\n" for row in ROWS.tolist())),
    "v3.zarr": save_zarr,
    "v2.zarr": lambda path: save_zarr(path, zarr_format=2),
    "sharded.zarr": lambda path: save_zarr(path, shards=(100, 16)),
}


@pytest.fixture(autouse=True)
def here(bucket, tmp_path, monkeypatch):
    """The current folder, in which nothing may be left."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    yield
    assert os.listdir(tmp_path / "here") == []


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def npy(rows, folder):
    np.save(folder / "_bytes.npy", rows)
    return (folder / "_bytes.npy").read_bytes()


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_is_read_from_a_bucket_and_a_web_server(bucket, files, tmp_path, name):
    SAVERS[name](files / name)
    bucket.upload(files, "in")
    for url in (bucket.url(f"in/{name}"), bucket.http_url(f"in/{name}")):
        run("convert", "--input", url, "--output", tmp_path / "out.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), ROWS)
        assert "300 x 16" in run("info", url)
    assert not list(tmp_path.glob(".ecp-*"))


def shards(files):
    for number, first in zip((1, 2, 10), (0, 100, 200), strict=True):
        (files / f"lang=é {number % 2}").mkdir(exist_ok=True)
        pq.write_table(table(ROWS[first : first + 100], first), files / f"lang=é {number % 2}" / f"p_{number}.parquet")
    (files / "README.md").write_text("Shards.")
    (files / "_SUCCESS").touch()


@pytest.mark.parametrize("suffix", ["", "/", "/**/*.parquet", "/lang=*/p_?.parquet"])
def test_prefixes_and_globs_give_the_index_that_folders_do(bucket, files, tmp_path, suffix):
    shards(files)
    bucket.upload(files, "in")
    options = {"ids": "id", "attrs": "*"}
    local = ecp.build(f"{files}{suffix}", tmp_path / "local.ecp", **options)
    index = ecp.build(bucket.url("in") + suffix, tmp_path / "remote.ecp", **options)
    assert_same_index(index, local, ROWS[:9])
    assert index.get(["d5", "d150"]).attrs == local.get(["d5", "d150"]).attrs
    paths = [file["path"].replace(str(files), bucket.url("in")) for file in local.info()["sources"]]
    assert [file["path"] for file in index.info()["sources"]] == paths


@pytest.mark.parametrize(
    "names, refusal",
    [
        (["e_0.npy", "more/e_1.npy"], "lies in a subfolder"),
        (["e-0-of-3.npy", "e-2-of-3.npy"], "is missing from a series"),
        (["e_0.npy", "e_0 (1).npy"], "read twice"),
        (["notes.md"], "no file of a known format"),
    ],
)
def test_a_prefix_is_refused_as_a_folder_is(bucket, files, tmp_path, names, refusal):
    for name in names:
        bucket.put(f"in/{name}", npy(ROWS, files) if name.endswith("npy") else b"notes")
    assert refusal in run("build", "--input", bucket.url("in"), "--output", tmp_path / "x.ecp", code=2)


def test_ids_queries_and_lists_come_from_urls(bucket, files, tmp_path, monkeypatch):
    ids = [f"d{row}" for row in range(len(ROWS))]
    bucket.put("ids.txt", "\n".join(ids).encode())
    bucket.put("more.txt", b"id\na\nb\nc\nd\ne\n")
    bucket.put("some.txt", b"d7\nd8\n")
    bucket.put("q.npy", npy(ROWS[:5], files))
    path = tmp_path / "x.ecp"
    with monkeypatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.delenv(name)
        index = ecp.build(ROWS, path, ids_file=bucket.url("ids.txt"), storage_options=bucket.options)
        assert index.evaluate(bucket.url("q.npy"), efforts=[1])["queries"] == 5
        index.add(bucket.url("q.npy"), ids_file=bucket.url("more.txt"), attrs={"again": "id"})
        index.export(bucket.url("out.npz"))
    assert bucket.get("out.npz").startswith(b"PK")
    found = run(
        "search", path, "--queries", bucket.url("q.npy"), "--only", bucket.http_url("some.txt"), "--format", "jsonl"
    )
    assert [set(json.loads(line)["ids"]) for line in found.splitlines()] == [{"d7", "d8"}] * 5
    run("delete", path, "--ids-file", bucket.url("some.txt"))
    assert len(ecp.open(path)) == len(ROWS) + 5 - 2


def test_parquet_fetches_no_other_column(bucket, files, tmp_path):
    junk = [np.random.default_rng(row).bytes(20_000) for row in range(len(ROWS))]
    pq.write_table(table(ROWS, page=junk), files / "e.parquet", row_group_size=100)
    bucket.upload(files, "in")
    bucket.requests.clear()
    ecp.build(bucket.url("in/e.parquet"), tmp_path / "x.ecp", ids="id", attrs=["year"])
    assert 0 < sum(request.size for request in bucket.requests) < (files / "e.parquet").stat().st_size / 30


@pytest.mark.parametrize("gone", [False, True])
def test_an_input_that_changes_fails_the_build(bucket, files, tmp_path, gone):
    for number in range(2):
        bucket.put(f"in/e_{number}.npy", npy(ROWS + number, files))
    changed = npy(ROWS[::-1], files)

    def change(request):
        if "e_1.npy" in request.key and len([seen for seen in bucket.requests if "e_1.npy" in seen.key]) == 1:
            bucket.delete("in/e_1.npy") if gone else bucket.put("in/e_1.npy", changed)

    bucket.requests.clear()
    bucket.fault = change
    assert "e_1.npy: changed" in run("build", "--input", bucket.url("in"), "--output", tmp_path / "x.ecp", code=2)
    assert not (tmp_path / "x.ecp" / "zarr.json").exists()


def test_sync_follows_a_prefix(bucket, files, tmp_path):
    shards(files)
    bucket.upload(files, "in")

    def sync():
        return ecp.sync(bucket.url("in"), tmp_path / "x.ecp", ids="id", delete=True).sync_summary

    assert sync()["added"] == 300
    bucket.requests.clear()
    assert not sync()["committed"]
    assert not [request for request in bucket.requests if ".parquet" in request.key]
    pq.write_table(table(ROWS[:50] + 1), files / "lang=é 1" / "p_1.parquet")
    bucket.put("in/lang=é 1/p_1.parquet", (files / "lang=é 1" / "p_1.parquet").read_bytes())
    bucket.delete("in/lang=é 0/p_2.parquet")
    summary = sync()
    assert (len(summary["changed_files"]), len(summary["removed_files"]), summary["rows"]) == (1, 1, 150)


def test_the_query_of_a_url_is_sent_but_never_shown_or_stored(bucket, files, tmp_path):
    pq.write_table(table(ROWS), files / "e.parquet")
    bucket.upload(files, "in")
    url, path = bucket.http_url("in/e.parquet") + "?" + SIGNATURE, tmp_path / "x.ecp"
    bucket.requests.clear()
    shown = run("-vv", "build", "--input", url, "--ids", "id", "--attrs", "*", "--output", path)
    assert all(SIGNATURE.split("=")[0] in request.query for request in bucket.requests)
    shown += run("info", path) + run("info", url) + run("add", path, "--input", url, code=2)
    shown += run("sync", path, "--input", url, "--ids", "id")
    shown += run("build", "--input", url, "--ids-file", url, "--ids", "lacking", "--output", tmp_path / "y.ecp", code=2)
    shown += run("convert", "--input", url.replace("e.parquet", "lacking.npy"), "--output", tmp_path / "y.npy", code=2)
    shown += run("convert", "--input", url, "--output", url, code=2)
    refusal = run("stage", "plan", "--input", url, "--output", tmp_path / "z.ecp", code=2)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.ecp/**/*") if file.is_file())
    assert "signed" in refusal and SIGNATURE not in shown + refusal and SIGNATURE.encode() not in stored


@pytest.mark.parametrize("name", ["out.npy", "out.npz", "out.parquet", "out.h5", "out.safetensors", "out.zarr"])
def test_an_export_is_the_local_one_and_replaces_its_own_kind(bucket, files, tmp_path, name):
    index = ecp.build(ROWS, tmp_path / "x.ecp", attrs={"year": np.arange(len(ROWS))})
    index.export(bucket.url(f"o/{name}"))
    index.export(bucket.url(f"o/{name}"), where="year < 100")
    index.export(files / name, where="year < 100")
    local = {f"o/{file.relative_to(files)}": file.read_bytes() for file in files.rglob("*") if file.is_file()}
    assert {key: bucket.get(key) for key in bucket.keys("o")} == local


def test_an_output_replaces_only_what_a_local_one_would(bucket, files, tmp_path):
    path = tmp_path / "x.ecp"
    ecp.build(ROWS, path)
    bucket.upload(path, "x.ecp")
    bucket.put("in/q.npy", npy(ROWS[:3], files))
    bucket.put("notes.csv", b"my,notes\n")
    search = ["search", path, "--queries", bucket.url("in/q.npy"), "--output"]
    assert "--force" in run(*search, bucket.url("notes.csv"), code=2)
    assert bucket.get("notes.csv") == b"my,notes\n"
    run(*search, bucket.url("notes.csv"), "--force")
    run(*search, bucket.url("notes.csv"), "-k", 1)
    assert len(bucket.get("notes.csv").splitlines()) == 4
    convert = ["convert", "--force", "--input", bucket.url("in/*.npy"), "--output"]
    assert "is also the input" in run(*convert, bucket.url("in/q.npy"), code=2)
    assert "files of the index" in run(*convert, bucket.url("x.ecp/part/e.npy"), code=2)
    assert "cannot be written" in run(*convert, bucket.http_url("e.npy"), code=2)
    assert "no such bucket" in run(*convert, "s3://no-such-bucket/e.npy", code=1)


@pytest.mark.parametrize("name, last", [("out.zarr", "vectors/zarr.json"), ("out.npy", "out.npy")])
def test_a_failed_upload_leaves_the_earlier_output(bucket, tmp_path, name, last):
    index = ecp.build(ROWS, tmp_path / "x.ecp")
    index.export(bucket.url(f"o/{name}"))
    before, refused = {key: bucket.get(key) for key in bucket.keys("o")}, []

    def refuse_once(request):
        if request.method == "PUT" and request.key.endswith(last) and not refused:
            refused.append(request)
            return 403

    bucket.fault = refuse_once
    with pytest.raises(OSError, match=last):
        index.export(bucket.url(f"o/{name}"), only=[1, 2, 3])
    assert {key: bucket.get(key) for key in bucket.keys("o")} == before


def test_a_failed_listing_is_not_taken_for_an_absent_log(bucket, files, tmp_path):
    pq.write_table(table(ROWS), files / "e.parquet")
    bucket.upload(files, "in")
    bucket.fault = lambda request: 400 if "_delta_log" in request.query.get("prefix", "") else None
    assert "_delta_log" in run("build", "--input", bucket.url("in/e.parquet"), "--output", tmp_path / "x.ecp", code=1)
