"""Arrow IPC files and streams, the folders of `datasets`, and Hive's folders, against the libraries that write them."""

import datetime as dt
import decimal
import os
import subprocess
import uuid

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from formats_support import ECP, assert_same, info, read, refusal, sample
from formats_support import ecp as command
from pyarrow import feather

import ecp

os.environ["HF_HUB_OFFLINE"] = "1"
ROWS = sample(90, 6)
IDS = [f"a document called {row}" for row in range(90)]
LANGS = [["en", "de", None][row % 3] for row in range(90)]


def lists(rows, kind=None):
    fixed = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    return fixed.cast(kind(fixed.type.value_type)) if kind else fixed


def table():
    return pa.table({"id": IDS, "emb": lists(ROWS), "lang": LANGS})


def save(path, data, new=pa.ipc.new_file, rows=None, **options):
    with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(data, max_chunksize=rows)
    return path


def assert_holds_the_table(index):
    rows = index.get(IDS)
    assert_same(rows.vectors, ROWS)
    assert (len(index), rows.attrs) == (len(IDS), {"lang": LANGS})


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_vectors_of_each_type_and_layout_are_read(new, compression, tmp_path):
    for dtype, kind in [("f4", None), ("f2", pa.list_), ("f8", pa.large_list), ("u1", pa.list_), ("i1", None)]:
        rows = sample(90, 6, dtype)
        data = pa.table(
            {"text": pa.array(IDS, pa.string_view()), "in": pa.table({"v": lists(rows, kind)}).to_struct_array()}
        )
        assert_same(read(save(tmp_path / "x", data, new, 37, compression=compression), "--dataset", "in.v"), rows)


def test_a_large_compressed_batch_is_read_in_pieces_under_a_cap_smaller_than_it(tmp_path):
    rows = np.repeat(np.arange(20_000, dtype="f4")[:, None], 1024, axis=1)
    path = save(tmp_path / "x.arrow", pa.table({"emb": lists(rows, pa.list_)}), compression="zstd")
    assert_same(read(path, "--memory", "64MiB"), rows)


def typed_columns(count):
    """Each column, with the values that an index gives back for it."""
    start, rows = dt.datetime(2024, 1, 31, tzinfo=dt.UTC), range(count)
    texts = ["é" * (row * 7 % 19) + str(row % 50) for row in rows]
    days = [start + dt.timedelta(days=row) for row in rows]
    plain = {
        "bool": (pa.bool_(), [row % 3 == 0 for row in rows]),
        "i16": (pa.int16(), [-row for row in rows]),
        "f32": (pa.float32(), [row / 4 for row in rows]),
        "text": (pa.string(), texts),
        "large": (pa.large_string(), texts),
        "view": (pa.string_view(), texts),
        "category": (pa.dictionary(pa.int16(), pa.string()), texts),
        "time": (pa.timestamp("ms", "UTC"), days),
        "tags": (pa.list_(pa.string()), [texts[row : row + row % 3] for row in rows]),
        "pages": (pa.large_list(pa.int32()), [list(range(row % 4)) for row in rows]),
    }
    columns = {name: (kind, values, values) for name, (kind, values) in plain.items()}
    columns["day"] = (pa.date32(), [day.date() for day in days], days)
    columns["price"] = (pa.decimal128(9, 2), [decimal.Decimal(-row) / 4 for row in rows], [-row / 4 for row in rows])
    columns["uuid"] = (pa.uuid(), [uuid.UUID(int=row).bytes for row in rows], [str(uuid.UUID(int=row)) for row in rows])
    holed = lambda values: [None if row % 7 == 3 else value for row, value in enumerate(values)]  # noqa: E731
    return {name: (pa.array(holed(given), kind), holed(read)) for name, (kind, given, read) in columns.items()}


@pytest.mark.parametrize("place", ["memory", "stream", None, "lz4", "zstd"])
def test_columns_of_each_type_are_attributes(place, build, tmp_path):
    # One batch is longer than what is decoded at once, and the first begins within its buffers.
    columns = typed_columns(4300)
    arrays = {name: array for name, (array, _) in columns.items()}
    data = pa.table({**arrays, "emb": lists(sample(4300, 2))}).slice(5)
    data = pa.Table.from_batches(data.to_batches(4201))
    given = {"memory": data, "stream": data.to_reader()}.get(place) or save(tmp_path / "x", data, compression=place)
    found = build(given, attrs="*", leaders="random").get(range(4295)).attrs
    assert found == {name: values[5:] for name, (_, values) in columns.items()}


@pytest.mark.parametrize("deltas", [False, True])
def test_a_dictionary_may_change_between_batches(deltas, build, tmp_path):
    words = [["a"], ["a", "b"], ["c", "a"]]
    batches = [pa.record_batch({"emb": lists(ROWS[: len(w)]), "word": pa.array(w).dictionary_encode()}) for w in words]
    path = save(tmp_path / "x", pa.Table.from_batches(batches), pa.ipc.new_stream, emit_dictionary_deltas=deltas)
    assert build(path, attrs="word").get(range(5)).attrs["word"] == list("aabca")


def test_the_files_of_pandas_and_polars_are_built_from_and_added_to(build, tmp_path):
    table().slice(0, 50).to_pandas().to_feather(tmp_path / "a.feather")
    pl.from_arrow(table().slice(50)).reverse().write_ipc(tmp_path / "b.arrow", compression="zstd")
    index = build(tmp_path / "a.feather", ids="id", attrs="*")
    index.add(tmp_path / "b.arrow")
    assert_holds_the_table(index)


def test_info_shows_the_columns_and_the_schema_s_metadata(tmp_path):
    feather.write_feather(table().replace_schema_metadata({"model": "tiny", "metric": "dot"}), tmp_path / "x.feather")
    found = info(tmp_path / "x.feather")
    assert (found["format"], found["metadata"]["model"]) == ("arrow", "tiny")
    assert [found["arrays"][1][key] for key in ("name", "shape", "dtype", "compression")] == [
        "emb",
        [90, 6],
        "f32",
        "lz4",
    ]
    assert ecp.build(tmp_path / "x.feather", tmp_path / "i").metric == "ip"


def test_a_stream_comes_on_standard_input(tmp_path):
    stream = save(tmp_path / "x", table(), pa.ipc.new_stream, 40).read_bytes()
    flags = ["--input", "-", "--ids", "id", "--attrs", "*", "--output", tmp_path / "i"]
    subprocess.run([ECP, "build", *flags], input=stream, check=True, timeout=120)
    assert_holds_the_table(ecp.open(tmp_path / "i"))


def test_rows_that_are_no_vectors_are_named_or_skipped(build, tmp_path):
    rows = [[1.0, 2.0], None, [3.0, 4.0], [], [5.0], [6.0, None], [7.0, 8.0]]
    path = save(tmp_path / "x.arrow", pa.table({"emb": rows}), rows=3)
    assert "row 1 is null" in refusal(path)
    index = build(path, skip_invalid=True)
    assert (len(index), index.get([0, 2, 6]).vectors.tolist()) == (3, [rows[0], rows[2], rows[6]])


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_file_that_is_cut_short_or_saved_to_twice_is_refused(new, tmp_path):
    path = save(tmp_path / "x.arrow", table(), new, 40)
    whole = path.read_bytes()
    for content, message in [(whole[:-8], "cut short"), (whole[:900], "cut short"), (whole * 2, "several")]:
        path.write_bytes(content)
        assert message in refusal(path)


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_damaged_file_gives_an_error_or_some_rows_and_no_crash(compression, tmp_path):
    data = pa.table({"emb": lists(ROWS[:9], pa.list_), **{name: pair[0] for name, pair in typed_columns(9).items()}})
    path = save(tmp_path / "x.arrow", data, pa.ipc.new_stream, compression=compression)
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            assert len(ecp.build(path, tmp_path / "i", attrs="*", force=True)) <= 9
        except ValueError as error:
            refused += 1
            assert "x.arrow" in str(error) or "attribute" in str(error)
    assert refused


def test_a_saved_dataset_is_read_without_the_caches_beside_it(build, tmp_path):
    import datasets

    datasets.Dataset(table()).save_to_disk(tmp_path / "set", num_shards=3)
    datasets.load_from_disk(tmp_path / "set").map(lambda row: {"lang": "other"})
    assert list((tmp_path / "set").glob("cache-*.arrow"))
    assert_holds_the_table(build(tmp_path / "set", ids="id", attrs="*"))
    assert info(tmp_path / "set")["arrays"][1]["shape"] == [90, 6]
    (tmp_path / "set/data-00001-of-00003.arrow").unlink()
    assert "data-00001-of-00003.arrow" in refusal(tmp_path / "set")


@pytest.mark.parametrize("writer", ["parquet", "feather", "polars", "duckdb"])
def test_the_keys_of_hive_s_folders_are_attributes(writer, build, tmp_path):
    years, titles = [2020 + row % 2 for row in range(90)], [["a/b c", "x=y"][row // 45] for row in range(90)]
    data, keys = table().append_column("year", [years]).append_column("title", [titles]), ["lang", "year", "title"]
    if writer == "polars":
        pl.from_arrow(data).write_parquet(tmp_path / "set", partition_by=keys)
    elif writer == "duckdb":
        import duckdb

        duckdb.from_arrow(data).write_parquet(str(tmp_path / "set"), partition_by=keys)
    else:
        ds.write_dataset(data, tmp_path / "set", format=writer, partitioning=keys, partitioning_flavor="hive")
    rows = build(tmp_path / "set", ids="id", attrs="*").get(IDS)
    assert_same(rows.vectors, ROWS)
    assert rows.attrs == {"lang": LANGS, "year": years, "title": titles}
    listed = {array["name"]: (array["shape"], array["dtype"]) for array in info(tmp_path / "set")["arrays"]}
    assert (listed["emb"], listed["year"], listed["lang"]) == (([90, 6], "f32"), ([90], "i64"), ([90], "string"))


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_all_attributes_leaves_out_and_names_what_none_can_hold(write, tmp_path):
    data = table().append_column("image", [[b"\xff\xd8"] * 90]).append_column("box", [[[[1.0]]] * 90])
    write(data.append_column("other", lists(ROWS)), tmp_path / "x")
    flags = ["--dataset", "emb", "--ids", "id", "--attrs", "*", "--output", tmp_path / "i"]
    message = command("build", "--input", tmp_path / "x", *flags).stderr
    assert all(f'"{name}"' in message for name in ("image", "box", "other")) and '"lang"' not in message
    assert_holds_the_table(ecp.open(tmp_path / "i"))
