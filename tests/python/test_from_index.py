"""Another index as the input, whether ecp's or FAISS's, and a vector that was saved alone."""

import datetime as dt
import json
import shutil

import faiss
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats_support import ecp as command
from formats_support import read
from package_support import clustered

import ecp

ROWS = clustered(300, 8)
IDS = [str(row) for row in range(300)]
ATTRS = {
    "score": np.linspace(0, 1, 300, dtype="f4"),
    "tags": [["a", "b"][: row % 3] for row in range(300)],
    "when": [dt.datetime(2024, 1, 1 + row % 28, tzinfo=dt.UTC) if row % 5 else None for row in range(300)],
    "vectors": [row % 2 == 0 for row in range(300)],
}


def assert_same_rows(found, expected):
    np.testing.assert_array_equal(found.vectors, expected.vectors)
    assert (found.ids.tolist(), found.attrs) == (expected.ids.tolist(), expected.attrs)


def test_a_rebuild_keeps_the_live_rows_with_their_ids_attributes_and_metric(build):
    old = build(ROWS, ids=IDS, attrs=ATTRS, metric="cosine", store="f16")
    old.delete(IDS[::7])
    old.add(ROWS[:1] * 2, ids=["5"], replace=True)
    live, new = [id for id in IDS if id in old], build(old, leaf_size=20)
    assert (len(new), new.metric, new.dtype) == (len(live), "cosine", "f16")
    assert_same_rows(new.get(live), old.get(live))
    assert new.count(f"score={ATTRS['score'][1]}") == 1
    assert list(build(old.path, attrs=["tags"]).get("1").attrs) == ["tags"]
    assert build(old, attrs={"more": range(len(live))}).get("1").attrs == {**old.get("1").attrs, "more": 0}
    assert_same_rows(ecp.build(old, old.path, force=True, metric="l2").get(live), new.get(live))


def test_indexes_merge_in_a_build_or_an_add(build, tmp_path):
    first = build(ROWS[:100], ids=IDS[:100], attrs={"a": range(100)})
    second = build(ROWS[100:], ids=range(100, 300), attrs={"b": IDS[100:]})
    command("build", "--input", tmp_path / "*.ecp", "--output", tmp_path / "merged")
    first.add(second)
    for rows in (ecp.open(tmp_path / "merged").get(IDS), first.get(IDS)):
        np.testing.assert_array_equal(rows.vectors, ROWS)
        assert rows.attrs == {"a": [*range(100), *[None] * 200], "b": [None] * 100 + IDS[100:]}
    with pytest.raises(ValueError, match="names the metric ip"):
        build([first.path, build(ROWS[:1], ids=["x"], metric="ip").path])
    with pytest.raises(ValueError, match="read twice"):
        build([first.path, first.path])


def test_row_numbers_are_kept_and_stay_the_index_s_own(build):
    first, second = build(ROWS[:100]), build(ROWS[100:])
    with pytest.raises(ValueError, match=r"ids=False.* repeated"):
        build([first.path, second.path])
    np.testing.assert_array_equal(build([first.path, second.path], ids=False).get(range(300)).vectors, ROWS)
    first.delete([0, 1])
    rebuilt = build(first)
    assert rebuilt.add(ROWS[100:])["first_id"] == 100
    np.testing.assert_array_equal(rebuilt.get(range(2, 300)).vectors, ROWS[2:])


def test_an_add_to_a_rebuilt_index_finds_the_columns_of_the_first_build(build, tmp_path):
    for name, rows in (("a", slice(100)), ("b", slice(100, 300))):
        pq.write_table(pa.table({"key": range(300)[rows], "emb": list(ROWS[rows]), "n": IDS[rows]}), tmp_path / name)
    index = build(build(tmp_path / "a", ids="key", attrs=["n"]))
    index.add(tmp_path / "b")
    assert index.get(range(300)).attrs == {"n": IDS}


def test_an_index_is_converted_and_searched_with(build):
    index, queries = build(ROWS), build(ROWS[10:15])
    np.testing.assert_array_equal(read(queries.path), ROWS[10:15])
    lines = command("search", index.path, "--queries", queries.path, "-k", 1, "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["ids"] for line in lines] == [[10], [11], [12], [13], [14]]
    assert index.search(queries, k=1).ids.ravel().tolist() == [10, 11, 12, 13, 14]


def test_an_index_among_files_is_passed_over_only_if_it_was_made_of_them(build, tmp_path):
    np.save(tmp_path / "a.npy", ROWS[:100])
    assert len(build([build(tmp_path / "a.npy").path, tmp_path / "a.npy"])) == 100
    with pytest.raises(ValueError, match="is an index"):
        build([build(ROWS[100:]).path, tmp_path / "a.npy"])


def test_a_vector_alone_is_one_row_for_an_index_of_its_dimension(build, tmp_path):
    index, folder = build(ROWS[:100]), tmp_path / "rows"
    folder.mkdir()
    for row in range(100, 106):
        np.save(folder / f"v_{row}.npy", ROWS[row])
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file["v"] = ROWS[7].astype("f8")
    hits = command("search", index.path, "--queries", tmp_path / "v.h5", "-k", 1, "--format", "jsonl").stdout
    assert json.loads(hits)["ids"] == [7]
    command("add", index.path, "--input", shutil.move(folder / "v_100.npy", tmp_path))
    assert index.add(folder)["added"] == 5
    np.testing.assert_array_equal(index.get(range(106)).vectors, ROWS[:106])
    np.save(tmp_path / "flat.npy", ROWS[:2].ravel())
    for refused in (lambda: build(tmp_path / "v_100.npy"), lambda: index.add(tmp_path / "flat.npy")):
        with pytest.raises(ValueError, match="is 1-D"):
            refused()


def test_a_mean_beside_shards_is_no_row(build, tmp_path):
    (tmp_path / "new").mkdir()
    np.save(tmp_path / "new/e_0.npy", ROWS[100:])
    np.save(tmp_path / "new/mean.npy", ROWS.mean(axis=0))
    assert build(ROWS[:100]).add(tmp_path / "new")["added"] == 200


def faiss_index(factory, metric=faiss.METRIC_L2, ids=None):
    index = faiss.index_factory(8, factory, metric)
    index.train(ROWS)
    index.add(ROWS) if ids is None else index.add_with_ids(ROWS, ids)
    return index


@pytest.mark.parametrize(
    "factory", ["Flat", "HNSW8", "IVF4,SQ8,RFlat", "IDMap,Flat", "IDMap2,HNSW8", "IVF4,Flat", "IDMap,IVF4,Flat"]
)
def test_faiss_s_vectors_ids_and_metric_are_kept(factory, tmp_path):
    ids = np.arange(300)[::-1] * 2**40 if factory.startswith(("IDMap", "IVF4,Flat")) else None
    theirs = faiss_index(factory, faiss.METRIC_INNER_PRODUCT, ids)
    faiss.write_index(theirs, str(tmp_path / "x.faiss"))
    for given in (theirs, tmp_path / "x.faiss"):
        index = ecp.from_faiss(given, tmp_path / "i", force=True)
        assert (len(index), index.metric) == (300, "ip")
        np.testing.assert_array_equal(index.get(range(300) if ids is None else ids).vectors, ROWS)
    assert faiss.serialize_index(theirs).tobytes() == (tmp_path / "x.faiss").read_bytes()


@pytest.mark.parametrize("factory", ["SQ8", "PQ4x4", "IVF4,SQ8", "IVF4,PQ4x4fs", "HNSW8,SQ8", "PCA4,Flat"])
def test_lossy_codes_are_taken_only_when_asked_for(factory, tmp_path):
    theirs = faiss_index(factory)
    with pytest.raises(ValueError, match="lossy=True"):
        ecp.from_faiss(theirs, tmp_path / "i")
    index = ecp.from_faiss(theirs, tmp_path / "i", lossy=True)
    np.testing.assert_allclose(index.get(range(300)).vectors, theirs.reconstruct_n(0, 300), atol=1e-5)


def test_an_index_that_normalises_and_rotates_ranks_by_the_cosine(tmp_path):
    theirs = faiss_index("L2norm,RR8,Flat", faiss.METRIC_INNER_PRODUCT)
    index = ecp.from_faiss(theirs, tmp_path / "i")
    assert index.metric == "cosine"
    np.testing.assert_array_equal(index.search(ROWS[:20], k=3, exact=True).ids, theirs.search(ROWS[:20], 3)[1])


def test_other_faiss_indexes_are_empty_or_refused(tmp_path):
    assert ecp.from_faiss(faiss.IndexFlatIP(8), tmp_path / "empty").metric == "ip"
    with pytest.raises(ValueError, match="metric="):
        ecp.from_faiss(faiss_index("Flat", faiss.METRIC_L1), tmp_path / "i")
    with pytest.raises(TypeError, match="IndexBinaryFlat"):
        ecp.from_faiss(faiss.IndexBinaryFlat(8), tmp_path / "i")
    (tmp_path / "x").write_text("not an index")
    with pytest.raises(ValueError, match="FAISS cannot read it"):
        ecp.from_faiss(tmp_path / "x", tmp_path / "i")
