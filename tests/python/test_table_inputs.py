"""The tables, tensors and loaders of other libraries, as rows and as queries."""

import importlib
import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from package_support import assert_same_hits, clustered, real_torch

os.environ["HF_HUB_OFFLINE"] = "1"
ROWS = clustered(120, 6)
IDS = [str(1000 + row) for row in range(120)]
YEARS = [None if row % 9 == 0 else 2000 + row for row in range(120)]
LISTS = pa.FixedSizeListArray.from_arrays(pa.array(ROWS.ravel()), 6)
TABLE = pa.table({"id": IDS, "emb": LISTS, "year": YEARS})


class OnlyArray:
    def __init__(self, table):
        self.__arrow_c_array__ = table.combine_chunks().to_batches()[0].__arrow_c_array__


def dataset(table):
    return importlib.import_module("datasets").Dataset(table)


def saved(table, folder):
    dataset(table).save_to_disk(folder / "saved", num_shards=2)
    return importlib.import_module("datasets").load_from_disk(folder / "saved")


def frame(table):
    return table.to_pandas().astype({"year": "Int64"})


KINDS = {
    "pyarrow": lambda table, _: pa.Table.from_batches(table.to_batches(25)),
    "record batch": lambda table, _: OnlyArray(table),
    "reader": lambda table, _: table.to_reader(25),
    "pyarrow dataset": lambda table, _: ds.dataset(table),
    "pandas": lambda table, _: frame(table),
    "pandas with an index": lambda table, _: frame(table).set_index("id"),
    "pandas of Arrow types": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, _: pl.from_arrow(table),
    "lazy polars": lambda table, _: pl.from_arrow(table).lazy(),
    "duckdb": lambda table, _: duckdb.from_arrow(table),
    "lance": lambda table, folder: pytest.importorskip("lance").write_dataset(table, folder / "lance"),
    "datasets": lambda table, _: dataset(table),
    "saved datasets": saved,
    "reordered datasets": lambda table, _: dataset(table[::-1]).select(range(len(table) - 1, -1, -1)),
    "iterable datasets": lambda table, _: dataset(table).to_iterable_dataset(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_built_from_added_and_searched_with(kind, build, tmp_path_factory):
    def given(table):
        return KINDS[kind](table, tmp_path_factory.mktemp("table"))

    index = build(given(TABLE[:70]), dataset="emb", ids="id", attrs="*")
    index.add(given(TABLE[70:]))
    rows = index.get(IDS)
    np.testing.assert_array_equal(rows.vectors, ROWS)
    assert (rows.ids.tolist(), rows.attrs) == (IDS, {"year": YEARS})
    assert_same_hits(index.search(given(TABLE[3:9])), index.search(ROWS[3:9]))


def test_a_saved_dataset_is_read_from_its_files_only_if_it_is_unchanged(build, tmp_path):
    whole = saved(TABLE.append_column("other", LISTS[::-1]), tmp_path)
    assert len(build(whole, dataset="emb").info()["sources"]) == 2
    swapped = whole.remove_columns("emb").rename_column("other", "emb")
    for changed, rows in [
        (whole.select(range(5, 70)), ROWS[5:70]),
        (whole.sort("id", True), ROWS[::-1]),
        (swapped, ROWS[::-1]),
    ]:
        np.testing.assert_array_equal(build(changed, dataset="emb").get(range(len(rows))).vectors, rows)


def test_a_column_of_the_queries_names_them(build):
    hits = pa.table(build(TABLE, ids="id").search(TABLE[:3], k=1, query_ids="id"))
    assert hits["query"].to_pylist() == hits["id"].to_pylist() == IDS[:3]


def test_a_column_alone_holds_rows_or_queries(build):
    tensors, index = pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS), build(ROWS)
    columns = [tensors, pa.chunked_array([tensors[:7], tensors[7:]]), LISTS, frame(TABLE)["emb"]]
    for column in [*columns, pl.from_arrow(TABLE)["emb"], dataset(TABLE)["emb"]]:
        np.testing.assert_array_equal(build(column).get(range(120)).vectors, ROWS)
        assert_same_hits(index.search(column), index.search(ROWS))
    with pytest.raises(ValueError, match="120 x 2 x 3"):
        build(pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(120, 2, 3)))


def test_a_table_of_plain_numbers_is_still_a_matrix_and_a_column_of_them_one_query(build):
    for matrix in (pd.DataFrame(ROWS), pl.DataFrame(ROWS), pa.table(pd.DataFrame(ROWS))):
        index = build(matrix)
        np.testing.assert_array_equal(index.get(range(120)).vectors, ROWS)
    for query in (pd.Series(ROWS[5]), pl.Series(ROWS[5]), pa.array(ROWS[5]), pa.chunked_array([ROWS[5]])):
        assert_same_hits(index.search(query), index.search(ROWS[5]))


def test_names_choose_rename_and_retype_columns(build):
    table = TABLE.append_column("other", LISTS[::-1])
    with pytest.raises(ValueError, match="dataset="):
        build(table)
    with pytest.raises(OSError, match=r'"nope".* it holds .*"year"'):
        build(table, dataset="emb", ids="nope")
    index = build(table, dataset="other", ids="id:int", attrs={"when": "year:text", "mine": range(120)})
    assert index.get(1001).attrs == {"when": "2001", "mine": 1}
    assert index.search(table[:1], k=1, dataset="emb").ids.tolist() == [[1119]]


def test_a_frame_is_read_in_parts_whatever_its_other_columns_hold(build, caplog):
    rows, late = clustered(1100, 2), [None] * 1050 + ["x"] * 50
    columns = {"emb": list(rows), "late": pd.Series(late, dtype=object), "mixed": [1] * 1099 + ["a"]}
    columns |= {"objects": [object()] * 1100, "kind": pd.Categorical(late)}
    found = build(pd.DataFrame(columns), attrs="*", leaders="random").get(range(1100))
    np.testing.assert_array_equal(found.vectors, rows)
    assert found.attrs == {"late": late, "kind": late}
    assert '"mixed"' in caplog.text and '"objects"' in caplog.text


def test_batches_may_be_tables(build):
    for batches in (TABLE.to_batches(50), (frame(TABLE[start : start + 60]) for start in (0, 60))):
        assert build(batches, ids="id", attrs=["year"]).get(IDS).attrs == {"year": YEARS}
    np.testing.assert_array_equal(build(TABLE.to_batches(50)).get(range(120)).vectors, ROWS)
    with pytest.raises(ValueError, match="from row 120 has the columns"):
        build([TABLE, TABLE.drop_columns("year")], ids="id")


def test_a_stream_that_fails_leaves_nothing(build, tmp_path):
    def batches():
        yield from TABLE.to_batches(50)
        raise ZeroDivisionError("no more")

    with pytest.raises(ValueError, match="no more"):
        build(pa.RecordBatchReader.from_batches(TABLE.schema, batches()))
    with pytest.raises(ZeroDivisionError):
        build(batches(), ids="id")
    assert not list(tmp_path.iterdir())


def test_an_empty_table_adds_nothing(build):
    index = build(TABLE, ids="id")
    for empty in (TABLE[:0], TABLE[:0].to_reader()):
        assert index.add(empty)["added"] == 0
    with pytest.raises(ValueError, match="has no rows"):
        build(frame(TABLE)[:0])


def test_a_dataset_with_splits_or_a_transform_is_refused(build):
    with pytest.raises(TypeError, match="splits train, test"):
        build(dataset(TABLE).train_test_split(0.5))
    with pytest.raises(ValueError, match=r"map\(\)"):
        build(dataset(TABLE).with_transform(lambda batch: batch))


def test_an_object_with_only_an_array_interface_is_read(build):
    class Described:
        __array_interface__ = ROWS.__array_interface__

    index = build(Described())
    np.testing.assert_array_equal(index.get(range(120)).vectors, ROWS)
    assert_same_hits(index.search(Described()), index.search(ROWS))


def test_jax_s_bf16_is_stored_as_it_is(build):
    rows = pytest.importorskip("jax.numpy").asarray(ROWS, dtype="bfloat16")
    index, widened = build(rows), np.asarray(rows, "f4")
    assert index.dtype == "bf16"
    np.testing.assert_array_equal(index.get(range(120)).vectors, widened)
    assert_same_hits(index.search(rows[3]), index.search(widened[3]))


def test_a_data_loader_gives_tuples_or_dicts(build):
    torch = real_torch()
    loader = torch.utils.data.DataLoader
    pairs = torch.utils.data.TensorDataset(torch.tensor(ROWS), torch.arange(120) + 5)
    np.testing.assert_array_equal(build(loader(pairs, batch_size=50)).get(range(5, 125)).vectors, ROWS)
    records = loader([{"emb": ROWS[row], "id": IDS[row], "n": row} for row in range(120)], batch_size=50)
    rows = build(records, dataset="emb", ids="id", attrs="*").get(IDS)
    np.testing.assert_array_equal(rows.vectors, ROWS)
    assert rows.attrs == {"n": list(range(120))}
    for lists, options in [
        (ROWS.tolist(), {}),
        (list(zip(ROWS.tolist(), range(120), strict=True)), {}),
        (dataset(TABLE.select(["emb"])), {"dataset": "emb"}),
    ]:
        np.testing.assert_array_equal(build(loader(lists, batch_size=6), **options).get(range(120)).vectors, ROWS)
    with pytest.raises(TypeError, match="dataset="):
        build(records)
