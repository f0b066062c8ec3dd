"""What says which rows a delete or an update changes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from package_support import clustered

import ecp

ROWS = clustered(120, 4)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_refused_as_ids_and_its_column_is_taken(build, table):
    index, given = build(ROWS[:3], ids=["a", "b", "id"]), table({"id": ["a", "b"]})
    for call in (index.delete, index.get, ecp.Filter.exclude, lambda ids: index.update(ids, attrs={"n": 1})):
        with pytest.raises(TypeError):
            call(given)
    assert index.delete(given["id"]) == 2


@pytest.mark.parametrize("ids", [[1, 2, 3], ["a", "b", "c"]])
def test_a_condition_is_refused_as_an_id(build, ids):
    index = build(ROWS[:3], ids=ids, attrs={"n": [1, 1, 2]})
    for call in (index.delete, lambda ids: index.update(ids, attrs={"n": 5})):
        with pytest.raises(ValueError, match="where='n=1'"):
            call("n=1")
        assert (call(["n=1"]), call("99")) == (0, 0)
    assert index.count("n=1") == 2


def test_integer_ids_refuse_a_word_and_a_frame_whose_columns_are_numbered(build):
    index = build(ROWS[:4])
    with pytest.raises(ValueError, match="integers"):
        index.delete("ids.txt")
    with pytest.raises(TypeError, match="one column"):
        index.delete(pd.DataFrame([[3]]))
    assert (index.delete("2"), index.delete("2"), len(index)) == (1, 0, 3)


def test_the_rows_under_a_node_can_be_updated_and_deleted(build):
    index = build(ROWS[:100], leaf_size=16, attrs={"n": np.zeros(100, int)})
    index.add(ROWS[100:])
    under = ecp.Filter.under(index.tree()[-1]["node"])
    ids = set(index.search(ROWS[0], k=120, where=under, exact=True).ids)
    assert 0 < index.update(where=under, attrs={"n": 1}) == len(ids) < 120
    assert set(index.search(ROWS[0], k=120, where="n=1", exact=True).ids) == ids
    assert (index.delete(where=under), index.count("n=1"), len(index)) == (len(ids), 0, 120 - len(ids))
