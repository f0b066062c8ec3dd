"""An add continues the index as it was built."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ecp

FIXTURES = Path(__file__).parents[1] / "fixtures"


def vectors(count, seed=0, dim=4):
    return np.random.default_rng(seed).standard_normal((count, dim)).astype("f4")


def table(path, dim=4, **columns):
    rows = vectors(len(next(iter(columns.values()))), len(path.name), dim)
    pq.write_table(pa.table({"emb": list(rows), **columns}), path)
    return path


def attributes(index, id):
    return index.get(id).attrs


def test_ids_and_attributes_come_from_the_columns_of_the_build(tmp_path):
    first = table(tmp_path / "a.parquet", sku=[100, 200], id=[1, 2], language=["en", "de"], zip=[1234, 99])
    index = ecp.build(first, tmp_path / "i.ecp", ids="sku", attrs={"lang": "language", "zip": "zip:text"})
    index.add(table(tmp_path / "more.parquet", sku=[900, 201], id=[3, 4], language=["fr", None], zip=[5, 6]))
    assert [attributes(index, id) for id in (900, 201)] == [{"lang": "fr", "zip": "5"}, {"lang": None, "zip": "6"}]
    index.add(table(tmp_path / "bare.parquet", sku=[7]))
    assert attributes(index, 7) == {"lang": None, "zip": None}
    with pytest.raises(ValueError, match="exists already"):
        index.add(tmp_path / "more.parquet")
    assert len(index) == 5


def test_an_ids_file_brings_its_columns_unnamed(tmp_path):
    (tmp_path / "a.csv").write_text("sku,lang,other\n5,en,x\n6,de,y\n")
    (tmp_path / "b.csv").write_text("other,lang,sku\nz,fr,9\n")
    index = ecp.build(vectors(2), tmp_path / "i.ecp", ids_file=tmp_path / "a.csv", ids="sku", attrs=["lang"])
    index.add(vectors(1, 1), ids_file=tmp_path / "b.csv")
    assert attributes(index, 9) == {"lang": "fr"}


def test_the_column_of_an_attribute_is_not_taken_for_the_ids(tmp_path):
    (tmp_path / "a.csv").write_text("year\n2020\n2020\n")
    (tmp_path / "b.csv").write_text("year\n2022\n2023\n")
    (tmp_path / "c.csv").write_text("doc_id,year\n70,2024\n")
    index = ecp.build(vectors(2), tmp_path / "i.ecp", ids_file=tmp_path / "a.csv", attrs=["year"])
    index.add(vectors(2, 1), ids_file=tmp_path / "b.csv")
    index.add(vectors(1, 2), ids_file=tmp_path / "c.csv")
    assert [attributes(index, id)["year"] for id in (2, 3, 70)] == [2022, 2023, 2024]


def test_a_column_of_ids_that_an_add_names_is_remembered(tmp_path):
    index = ecp.build(vectors(2), tmp_path / "i.ecp")
    index.add(table(tmp_path / "a.parquet", doc=[10]), ids="doc")
    with pytest.raises(ValueError, match="exists already"):
        index.add(tmp_path / "a.parquet")
    assert index.add(table(tmp_path / "more.parquet", doc=[20]))["first_id"] is None
    assert index.add(vectors(1, 1))["first_id"] == 21


@pytest.mark.parametrize("other", ["part_2.parquet", "late.parquet"])
def test_an_attribute_is_null_in_the_shards_that_lack_it(tmp_path, other):
    index = ecp.build(table(tmp_path / "a.parquet", id=[1], year=[2020]), tmp_path / "i.ecp", ids="id", attrs=["year"])
    shards = [table(tmp_path / "part_1.parquet", id=[2, 3]), table(tmp_path / other, id=[4], year=[2024])]
    with pytest.raises(ValueError, match=r"part_1\.parquet.*call of their own"):
        index.add(shards, replace=True)
    index.add(shards)
    assert [attributes(index, id)["year"] for id in (1, 2, 3, 4)] == [2020, None, None, 2024]


def test_a_note_beside_the_new_rows_need_not_be_utf8(tmp_path):
    index = ecp.build(table(tmp_path / "a.parquet", id=[1], year=[2020]), tmp_path / "i.ecp", ids="id", attrs=["year"])
    (tmp_path / "new").mkdir()
    table(tmp_path / "new/b.parquet", id=[2], year=[2021])
    (tmp_path / "new/notes.txt").write_text("café\n", encoding="cp1252")
    index.add(tmp_path / "new")
    assert attributes(index, 2) == {"year": 2021}


def test_ids_are_never_made_up_among_the_users_own(tmp_path):
    index = ecp.build(table(tmp_path / "a.parquet", sku=[100, 200]), tmp_path / "i.ecp", ids="sku")
    for rows in [vectors(1), table(tmp_path / "b.parquet", id=[5])]:
        with pytest.raises(ValueError, match="your own ids"):
            index.add(rows)
    index.add(vectors(1), ids=False)
    assert len(index) == 3 and index.get(201)


def test_a_replaced_row_keeps_the_attributes_that_are_not_given(tmp_path):
    attrs = {"tenant": ["a", "b", None], "n": [1, 2, 3]}
    index = ecp.build(vectors(3), tmp_path / "i.ecp", ids=["x", "y", "z"], attrs=attrs)
    index.add(vectors(3, 1), ids=["y", "new", "x"], attrs={"n": [None, 7, 8]}, replace=True)
    assert [list(attributes(index, id).values()) for id in ("x", "y", "z", "new")] == [
        ["a", 8],
        ["b", None],
        [None, 3],
        [None, 7],
    ]


def test_replacing_needs_ids(tmp_path):
    index = ecp.build(vectors(3), tmp_path / "i.ecp")
    with pytest.raises(ValueError, match="can replace none"):
        index.add(vectors(3), replace=True)
    assert len(index) == 3


def test_a_file_is_not_numbered_twice_while_its_rows_are_there(tmp_path):
    (tmp_path / "shards").mkdir()
    np.save(tmp_path / "shards/e_0.npy", vectors(3))
    index = ecp.build(tmp_path / "shards", tmp_path / "i.ecp")
    np.save(tmp_path / "shards/e_1.npy", vectors(3, 1))
    with pytest.raises(ValueError, match=r"e_0\.npy.*already"):
        index.add(tmp_path / "shards")
    index.add(tmp_path / "shards/e_1.npy")
    index.delete([3])
    index.compact()
    with pytest.raises(ValueError, match=r"copy\.npy.*e_1\.npy"):
        index.add(Path(shutil.copy(tmp_path / "shards/e_1.npy", tmp_path / "copy.npy")))
    index.delete([4, 5])
    index.add(tmp_path / "copy.npy")
    np.save(tmp_path / "copy.npy", vectors(3, 2))
    index.add(tmp_path / "copy.npy")
    assert len(index) == 9


def test_a_large_file_is_held_only_if_every_row_is(tmp_path):
    rows = vectors(40_000, dim=32)
    np.save(tmp_path / "e.npy", rows)
    index = ecp.build(tmp_path / "e.npy", tmp_path / "i.ecp", store="f16")
    with pytest.raises(ValueError, match="already"):
        index.add(tmp_path / "e.npy")
    rows[31_234, 5] += 1
    np.save(tmp_path / "e.npy", rows)
    assert index.add(tmp_path / "e.npy")["added"] == 40_000


def test_the_stored_ids_of_version_1_are_the_users(tmp_path):
    index = ecp.open(shutil.copytree(FIXTURES / "v1/ip.ecp", tmp_path / "ip.ecp"))
    with pytest.raises(ValueError, match="your own ids"):
        index.add(vectors(1, dim=12))
    index.add(table(tmp_path / "a.parquet", 12, ids=[77]))
    assert index.get(77)
    numbered = ecp.open(shutil.copytree(FIXTURES / "v1/l2.ecp", tmp_path / "l2.ecp"))
    np.savez(tmp_path / "b.npz", emb=np.ones((1, 200), "u1"), id=[5])
    numbered.add(tmp_path / "b.npz")
    assert numbered.get(790)


def test_the_metric_is_the_one_that_the_file_names(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["train"], file.attrs["distance"] = vectors(5), "angular"
    assert ecp.build(tmp_path / "x.h5", tmp_path / "a.ecp").metric == "cosine"
    assert ecp.build(tmp_path / "x.h5", tmp_path / "b.ecp", metric="l2").metric == "l2"


@pytest.mark.parametrize("replaced", [0, 7])
def test_a_held_file_is_known_after_it_has_grown_or_a_row_was_replaced(tmp_path, replaced):
    rows = vectors(50)
    np.save(tmp_path / "e.npy", rows[:30])
    index = ecp.build(tmp_path / "e.npy", tmp_path / "i.ecp")
    index.add(vectors(1, 1), ids=[replaced], replace=True)
    with pytest.raises(ValueError, match="these rows already"):
        index.add(tmp_path / "e.npy")
    np.save(tmp_path / "e.npy", rows)
    with pytest.raises(ValueError, match="its first 30 rows already"):
        index.add(tmp_path / "e.npy")
    assert index.add(rows[30:])["first_id"] == 30


def test_attributes_beside_the_vectors_are_found_when_ids_come_from_elsewhere(tmp_path):
    for name, first in [("a", 0), ("b", 10)]:
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "emb.npy", vectors(2, first))
        np.save(tmp_path / name / "ids.npy", [first, first + 1])
        np.save(tmp_path / name / "year.npy", [2000 + first, 2001 + first])
    index = ecp.build(tmp_path / "a", tmp_path / "i.ecp", ids="ids", attrs=["year"])
    index.add(tmp_path / "b", ids_file=tmp_path / "b/ids.npy")
    assert attributes(index, 11) == {"year": 2011}
