"""Several files as one input: every row is read once and keeps its id, or the job is refused."""

import gzip
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import zarr
from formats_support import ecp as run
from formats_support import sample

import ecp

ROWS = sample(60, 8)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def put(name: str, content: Any) -> str:
    """Saves bytes, a dict of Parquet columns, or an array in the format of the extension."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        elif name.endswith(".parquet"):
            pq.write_table(pa.table(content if isinstance(content, dict) else {"emb": list(content)}), file)
        else:
            np.save(file, content)
    return name


def part(number: int) -> np.ndarray:
    return ROWS[5 * number : 5 * number + 5]


def assert_reads(expected: np.ndarray, *args: str) -> None:
    run("convert", "--input", *args, "--output", "_read.npy")
    np.testing.assert_array_equal(np.load("_read.npy"), expected)


def refusal(*args: str) -> str:
    message = run("build", "--input", *args, "--output", "refused.ecp", code=2).stderr
    assert not Path("refused.ecp").exists()
    return message


def test_a_shells_order_becomes_natural_and_any_other_is_kept() -> None:
    names = [put(f"e_{number}.npy", part(number)) for number in range(12)]
    assert_reads(ROWS, *sorted(names))
    assert_reads(ROWS, *sorted(names, key=lambda name: name.replace("_", "").replace(".", "")))
    assert_reads(np.vstack([part(number) for number in (2, 0, 11)]), "e_2.npy", "e_0.npy", "e_11.npy")
    assert_reads(np.vstack([ROWS[50:], ROWS[:10]]), "e_1?.npy", "e_[01].npy")
    assert_reads(ROWS[:10], put("a.npy", part(0)), put("B.npy", part(1)))


@pytest.mark.parametrize(("numbers", "paired"), [((0, 1, 2), True), ((1, 2, 3), True), ((0, 2, 3), False)])
def test_paired_series_need_the_same_gaps(numbers: tuple[int, ...], paired: bool) -> None:
    for shard, number in enumerate(numbers):
        put(f"v2/emb_{shard}.npy", part(shard))
        put(f"meta/m_{number:03}.parquet", {"id": [f"{shard}/{row}" for row in range(5)], "n": range(5)})
    if paired:
        index = ecp.build("v2", "e.ecp", ids_file="meta")
        assert index.search(part(2)[3], k=1).ids.tolist() == ["2/3"]
    else:
        assert "different gaps" in refusal("v2", "--ids-file", "meta")
        assert "different gaps" in refusal("v2", "--ids-file", "meta", "--ids", "id", "--attrs", "n")


@pytest.mark.parametrize(
    ("shards", "lists", "cause"),
    [
        (["en", "fr", "it"], ["de_ids", "en_ids", "fr_ids"], "do not line up"),
        (["Train", "test", "val"], ["test", "train", "val"], "different orders"),
        (["e_0_a1b2", "e_1_9fc", "e_2_7d1e3"], ["i_0", "i_2", "i_3"], "different gaps"),
        (["e_0_1701", "e_1_1750", "e_2_1790"], ["i_0_1702", "i_1_1753", "i_2_1791"], None),
        (["e_0_5", "e_5_10", "e_10_15"], ["i_0", "i_1", "i_2"], None),
    ],
)
def test_names_show_whether_files_pair(shards: list[str], lists: list[str], cause: str | None) -> None:
    for number, (shard, ids) in enumerate(zip(shards, lists, strict=True)):
        put(f"v/{shard}.npy", part(number)), put(f"i/{ids}.npy", np.arange(5) + 100 * number)
    if cause:
        assert cause in refusal("v", "--ids-file", "i")
    else:
        assert ecp.build("v", "e.ecp", ids_file="i").search(part(2)[3], k=1).ids.tolist() == [203]


@pytest.mark.parametrize("name", ["all", "joined", "e_1 (1)", "e_1 copy", "e_1 - Copy", "e_1-Copy1"])
def test_a_file_that_repeats_the_shards_is_refused(name: str) -> None:
    put("s/e_0.npy", part(0)), put("s/e_1.npy", part(1))
    rows = part(1) if name.startswith("e_1") else ROWS[:10]
    put(f"s/{name}.npy", rows)
    assert f"{name}.npy: holds the rows of" in refusal("s")
    put(f"s/{name}.npy", -rows)
    assert len(ecp.build("s", "e.ecp")) == 10 + len(rows)


def test_a_notebooks_other_work_is_passed_over() -> None:
    put("s/e_0.npy", part(0)), put("s/e_1.npy", part(1)), put("s/mean.npy", ROWS.mean(axis=0))
    put("s/venv/pyvenv.cfg", b""), put("s/venv/lib/hook.pth", b"import hook"), put("s/venv/lib/data.npy", part(2))
    put("s/checkpoint-500/model.safetensors", safetensors.numpy.save({"dense.weight": part(2), "cls": part(3)}))
    assert_reads(ROWS[:10], "s")
    put("t/books_mean.npy", part(0)), put("t/films_mean.npy", part(1)[0])
    assert "films_mean.npy" in refusal("t")


def test_paired_files_need_the_same_order() -> None:
    for number, name in enumerate(["train", "test"]):
        put(f"{name}.npy", part(number))
        put(f"ids/{name}_ids.npy", np.arange(5) + 100 * number)
    assert "different orders" in refusal("train.npy", "test.npy", "--ids-file", "ids")
    index = ecp.build(["train.npy", "test.npy"], "e.ecp", ids_file=["ids/train_ids.npy", "ids/test_ids.npy"])
    assert index.search(part(1)[2], k=1).ids.tolist() == [102]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("films.npy", part(2)[:, None]),
        ("films.npy", part(2).astype("i8")),
        ("films.npy", part(2).ravel()),
        ("films.npy", part(2)[0]),
        ("films.npy", np.array([part(2)[0], part(2)[1, :3]], object)),
        ("films.npy.gz", gzip.compress(b"rows")),
        ("films.h5.gz", gzip.compress(b"rows")),
        ("e_2.npy.gz", gzip.compress(b"rows")),
        ("e_2.zst", b"\x28\xb5\x2f\xfd\0"),
        ("e_1.npy.bak", part(1)),
        ("more/e_2.npy", part(2)),
        ("more/deeper/films.parquet", part(2)),
        ("more/e_2.npy.gz", gzip.compress(b"rows")),
        ("e_2.zarr/c/0/0", b"\0"),
    ],
)
def test_a_file_that_could_be_a_shard_is_never_left_out(name: str, content: Any) -> None:
    put("s/e_0.npy", part(0)), put("s/e_1.npy", part(1)), put(f"s/{name}", content)
    assert name.removesuffix("/c/0/0") in refusal("s")
    assert_reads(ROWS[:10], "s/e_?.npy")


def test_what_is_no_shard_is_passed_over() -> None:
    for number in range(2):
        put(f"s/{number}.npy", part(number))
        put(f"s/score_{number}.npy", np.ones(5))
        put(f"s/{number}.tar", b"\0images")
        put(f"s/metadata/metadata_{number}.parquet", {"id": range(5), "score": [0.5] * 5})
    put("s/extra.npy", part(2))
    put("s/0.npy.gz", gzip.compress(b"copy")), put("s/ids.npy.gz", gzip.compress(b"ids")), put("s/7.npy.md5", b"abc")
    put("s/ids_9.npy", np.array([])), put("s/ids_8.npy", np.arange(8)), put("s/README.md", b"Rows.")
    put("s/_temporary/3.npy", part(3)), put("s/.cache/3.npy", part(3))
    for _ in range(2):
        assert len(ecp.build("s", "s/e.ecp", force=True)) == 15
    for glob in ("s", "s/*", "s/**", "s/**/*", "**/*.npy"):
        Path("_read.npy").unlink(missing_ok=True)
        assert_reads(ROWS[:15], glob)
    assert_reads(part(3), "s/_temp*/*.npy")


def test_a_shells_star_may_bring_a_jobs_leftovers_and_an_index() -> None:
    put("s/e_0.npy", part(0)), put("s/_temporary/e_1.npy", part(1)), put("s/_SUCCESS", b"")
    ecp.build("s", "s/e.ecp")
    assert_reads(part(0), *sorted(map(str, Path("s").iterdir())))


def test_the_dataset_leaves_out_other_series() -> None:
    for number in range(2):
        put(f"s/img_emb_{number}.npy", part(number))
        put(f"s/text/text_emb_{number}.npy", part(number + 2))
    assert_reads(ROWS[:10], "s", "--dataset", "img_emb")


def test_a_glob_matches_names_in_any_encoding() -> None:
    for number, name in enumerate([b"de", b"fran\xe7ais", b"it"]):
        put(os.fsdecode(b"caf\xe9 [1]/%s.npy" % name), part(number))
    assert_reads(ROWS[:15], os.fsdecode(b"caf\xe9 [1]/*.npy"))
    assert_reads(ROWS[:15], "caf*/*.npy")


@pytest.mark.parametrize("first", [0, 1])
def test_a_counted_series_must_be_whole(first: int) -> None:
    names = [put(f"s/train-{first + number:05}-of-00003.parquet", part(number)) for number in range(3)]
    assert_reads(ROWS[:15], "s")
    assert_reads(ROWS[:10], f"s/train-0000[{first}{first + 1}]-*")
    os.remove(names[1])
    assert names[1] in refusal("s")
    assert names[1] in refusal("s/train-*")
    assert_reads(np.vstack([part(0), part(2)]), names[0], names[2])
    put(names[1].replace("s/", "t/"), part(1))
    assert_reads(np.vstack([part(0), part(2), part(1)]), "s", "t")


def test_no_file_is_read_twice() -> None:
    put("s/e_0.npy", part(0))
    os.symlink("s/e_0.npy", "soft.npy"), os.link("s/e_0.npy", "hard.npy")
    for again in ("s/e_0.npy", "s", "s/*", "s/../s/e_0.npy", "soft.npy", "hard.npy"):
        assert "twice" in refusal("s/e_0.npy", again)
    with h5py.File("rows.h5", "w") as file:
        file["v"] = part(0)
    with h5py.File("view.h5", "w") as file:
        layout = h5py.VirtualLayout((5, 8), "f4")
        layout[:] = h5py.VirtualSource("rows.h5", "v", (5, 8))
        file.create_virtual_dataset("v", layout)
    assert "twice" in refusal("*.h5")


@pytest.mark.parametrize("columns", [{}, {"emb": pa.nulls(0), "id": pa.nulls(0)}])
def test_an_empty_shard_needs_no_types(columns: dict[str, Any]) -> None:
    names = [
        put(f"s/p-{number}.parquet", {"emb": list(part(number // 2)), "id": np.arange(5) + 10 * number})
        for number in range(3)
    ]
    put(names[1], columns)
    for number, (given, dataset) in enumerate([("s", None), ("s", "emb"), (names, None)]):
        index = ecp.build(given, f"{number}.ecp", dataset=dataset, ids="id")
        assert (len(index), index.search(part(1)[1], k=1).ids.tolist()) == (10, [21])


def delta_commit(version: int, *actions: Any) -> None:
    put(f"t/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)).encode())


def test_a_delta_table_is_read_only_while_its_files_are_current() -> None:
    first, second = put("t/k=a b/p-0.parquet", part(0)), put("t/k=c/p-1.parquet", part(1))
    delta_commit(0, {"protocol": {"minReaderVersion": 1}}, {"add": {"path": "k=a%20b/p-0.parquet"}})
    assert "p-1.parquet: is not one of the current files" in refusal("t")
    delta_commit(1, {"add": {"path": "k=c/p-1.parquet"}})
    assert_reads(ROWS[:10], "t")
    delta_commit(2, {"add": {"path": "k=c/p-1.parquet", "deletionVector": {}}}, {"remove": {"path": "k=c/p-1.parquet"}})
    assert "_delta_log removes" in refusal("t")
    delta_commit(2, {"remove": {"path": "k=c/p-1.parquet"}})
    for given in (["t"], ["t/*/*.parquet"], ["t/k=c"], [first, second]):
        assert "_delta_log removes" in refusal(*given)
    assert_reads(part(0), first)

    shutil.rmtree("t/_delta_log")
    put(f"t/_delta_log/{2:020}.checkpoint.parquet", {"add": [None, {"path": "k=a%20b/p-0.parquet"}]})
    assert "p-1.parquet" in refusal("t")
    os.remove(second)
    assert_reads(part(0), "t")


@pytest.mark.parametrize(("operation", "current"), [("append", 2), ("append", 1), ("delete", 2), ("overwrite", 2)])
def test_an_iceberg_table_is_read_only_if_it_was_only_appended_to(operation: str, current: int) -> None:
    put("t/data/k=a/0.parquet", part(0)), put("t/data/k=b/1.parquet", part(1))
    snapshots = [
        {"snapshot-id": 1, "summary": {"operation": "append"}},
        {"snapshot-id": 2, "parent-snapshot-id": 1, "summary": {"operation": operation}},
    ]
    put("t/metadata/v9.metadata.json", json.dumps({"current-snapshot-id": 1, "snapshots": snapshots[:1]}).encode())
    put("t/metadata/v10.metadata.json", json.dumps({"current-snapshot-id": current, "snapshots": snapshots}).encode())
    for given in ("t", "t/data", "t/**/*.parquet"):
        if (operation, current) == ("append", 2):
            assert_reads(ROWS[:10], given)
        else:
            assert "Iceberg" in refusal(given)


def overwrite_keeping_times() -> None:
    times = os.stat("e.npy")
    np.save("e.npy", -ROWS)
    os.utime("e.npy", ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("e.npy", overwrite_keeping_times),
        ("e.npy", lambda: os.replace(put("new.npy", -ROWS), "e.npy")),
        ("e.npy", lambda: put("e.npy", ROWS[:3])),
        ("e.zarr", lambda: zarr.open_array("e.zarr").set_basic_selection(slice(0, 10), -ROWS[:10])),
    ],
)
@pytest.mark.parametrize("job", ["build", "add"])
def test_an_input_that_changes_commits_nothing(job: str, name: str, change: Callable[[], object]) -> None:
    put("e.npy", ROWS)
    zarr.create_array("e.zarr", data=ROWS, chunks=(10, 8))
    index = ecp.build(part(0), "e.ecp")

    def ids() -> Iterator[int]:
        """They are read after the vectors' file is opened."""
        change()
        yield from range(100, 160)

    with pytest.raises(ValueError, match="changed while it was being read"):
        ecp.build(name, "e.ecp", ids=ids(), force=True) if job == "build" else index.add(name, ids=ids())
    assert len(ecp.open("e.ecp")) == 5


def test_rows_that_were_never_written_are_invalid_in_any_shard() -> None:
    zarr.create_array("s/e_0.zarr", data=ROWS[:20], chunks=(10, 8))
    zarr.create_array("s/e_1.zarr", shape=(20, 8), chunks=(10, 8), dtype="f4", fill_value=np.nan)[:10] = ROWS[20:30]
    assert "e_1.zarr) is not in the file" in refusal("s")
    index = ecp.build("s", "e.ecp", skip_invalid=True)
    assert len(index) == 30
    with pytest.raises(ValueError, match="row 10 is not in the file"):
        index.add("s/e_1.zarr", ids=range(100, 120))
    assert_reads(np.vstack([ROWS[:30], np.full((10, 8), np.nan)]), "s")


def test_a_conversion_refuses_rows_that_vanish_in_f16() -> None:
    put("e.npy", ROWS * np.float32(1e-9))
    assert "too small" in run("convert", "--input", "e.npy", "--store", "f16", "--output", "h.npy", code=2).stderr
