"""Packed bits and booleans, compared by the bits that differ."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from package_support import assert_same_hits, clustered
from test_stores import command, decoded

import ecp

BITS, QUERIES = np.split(clustered(730, 72) > 0, [700])
TRUE = (QUERIES[:, None] != BITS).sum(axis=2)


def packed(bits):
    return np.packbits(bits, axis=-1)


def signed(bits):
    return (packed(bits).astype("i2") - 128).astype("i1")


FORMS = {
    "u8": packed,
    "i8": signed,
    "bool": lambda bits: bits,
    "signs": lambda bits: np.where(bits, 1, -1).astype("f4"),
    "numbers": lambda bits: signed(bits).tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_and_queries_of_any_form_give_bit_counts(form, build):
    index = build(FORMS[form](BITS[:600]), metric="hamming")
    index.add(packed(BITS[600:650]))
    index.add(BITS[650:])
    exact = index.search(packed(QUERIES), exact=True)
    assert (index.dim, index.metric) == (72, "hamming")
    np.testing.assert_array_equal(exact.ids, np.argsort(TRUE, kind="stable")[:, :10])
    np.testing.assert_array_equal(exact.distances, np.sort(TRUE)[:, :10])
    hits = index.search(packed(QUERIES))
    assert (hits.distances <= exact.distances[:, [9]]).mean() > 0.93
    for other in FORMS.values():
        assert_same_hits(index.search(other(QUERIES)), hits)
        np.testing.assert_array_equal(index.search(other(QUERIES[0])).ids, hits.ids[0])
    wanted = (signed if form in ("i8", "numbers") else packed)(BITS)
    np.testing.assert_array_equal(index.get(range(700)).vectors, wanted, strict=True)


def test_signed_bytes_that_are_all_positive_are_still_signed(build):
    index, query = build(packed(BITS), metric="hamming"), np.ones(72, bool)
    wanted = np.sort((~BITS).sum(axis=1))[:10]
    np.testing.assert_array_equal(index.search(signed(query), exact=True).distances, wanted)
    np.testing.assert_array_equal(next(index.cursor(signed(query), exact=True)).distances, wanted)


def test_bits_survive_every_change_and_every_way_out(build, tmp_path):
    bits, index = BITS[:, :61], ecp.create(tmp_path / "i.ecp", 61, metric="hamming")
    index.add(bits[:400])
    index.add(packed(np.vstack([bits[400:], bits[100:110]])))
    index.delete(range(50))
    index.compact(retrain=True)
    rows = packed(np.vstack([bits[50:], bits[100:110]]))
    index.export(tmp_path / "out.npz")
    for found in decoded(index), np.load(tmp_path / "out.npz")["vectors"], decoded(build(index)):
        np.testing.assert_array_equal(found, rows, strict=True)
    assert build(index).dim == 61
    assert set(range(700, 710)) <= set(index.dedup(radius=0).ids[~index.dedup(radius=0).keep])
    within = index.search(bits[60], radius=12, exact=True)
    assert len(within.ids) == (np.unpackbits(rows ^ packed(bits[60]), axis=1).sum(axis=1) <= 12).sum()
    assert index.search_by_id(100, 1).ids[0] == 700 and index.tree()[0]["rows"] == 660
    assert index.evaluate(packed(QUERIES[:, :61]), recalls=[0.95])["points"][0]["recall"] > 0.93
    with pytest.raises(ValueError, match="bits set beyond the 61"):
        index.add(np.full((1, 8), 255, "u1"))


def test_what_is_not_bits_is_refused(build):
    with pytest.raises(ValueError, match=r"row 0 holds .* no byte of packed bits.*packbits"):
        build(clustered(50, 8), metric="hamming")
    with pytest.raises(ValueError, match="stored as packed bits"):
        build(BITS, metric="hamming", store="q8")
    index = build(BITS[:50], metric="hamming")
    for query, message in (np.full(72, 0.5), "no bit"), ([300] * 9, "no byte"), (np.zeros((2, 5), "u1"), "72 bits"):
        with pytest.raises(ValueError, match=message):
            index.search(query)


def test_the_command_reads_booleans_and_the_metric_from_files(tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.attrs["distance"], file["train"], file["test"] = "hamming", BITS, QUERIES
    np.save(tmp_path / "one.npy", signed(QUERIES[0]))
    assert "700 rows of 72 bits, hamming" in command("build", "-i", "set.h5", "-d", "train", cwd=tmp_path).stderr
    vector = ",".join(map(str, packed(QUERIES[0])))
    for query in ["--queries", "set.h5", "-d", "test"], ["--queries", "one.npy"], ["--vector", vector]:
        done = command("search", "set.ecp", *query, "--exact", "--format", "jsonl", cwd=tmp_path)
        assert json.loads(done.stdout.splitlines()[0])["distances"] == np.sort(TRUE[0])[:10].tolist()


def test_booleans_are_never_taken_for_bytes_or_numbers(build):
    assert build(np.zeros((3, 72), bool), metric="hamming").dim == 72
    floats = clustered(50, 9)
    for index, message in (build(BITS[:50], metric="hamming"), "9 booleans"), (build(floats), "only under metric"):
        for call in index.search, index.add:
            for rows in BITS[0, :9], BITS[:2, :9]:
                with pytest.raises(ValueError, match=message):
                    call(rows)
    with pytest.raises(ValueError, match="both 0 and -1"):
        build(np.sign(floats.round()), metric="hamming")


@pytest.mark.parametrize(("stored", "given"), [(packed, signed), (signed, packed)])
def test_short_rows_of_plain_numbers_are_signed_as_those_beside_them(stored, given, build):
    bits = BITS[:200, :16]
    index = build(stored(bits[:100]), metric="hamming")
    index.add(given(bits[100:]).astype("f4"))
    np.testing.assert_array_equal(decoded(index), stored(bits))
    assert not index.search(given(bits).tolist(), k=1, exact=True).distances.any()


@pytest.mark.parametrize("form", ["u8", "bool"])
def test_a_file_may_hold_one_row(form, build, tmp_path):
    index = build(BITS[:50], metric="hamming")
    np.save(tmp_path / "one.npy", FORMS[form](QUERIES[0]))
    index.add(tmp_path / "one.npy")
    done = command("search", index.path, "--queries", "one.npy", "-k", 1, "--format", "jsonl", cwd=tmp_path)
    assert json.loads(done.stdout)["ids"] == [50]


def test_a_mask_beside_the_vectors_is_passed_over(build, tmp_path):
    rows, folder = clustered(60, 72), tmp_path / "shards"
    folder.mkdir()
    for name, array in {"e_0": rows[:30], "e_1": rows[30:], "attention": BITS[:60]}.items():
        np.save(folder / name, array)
    np.savez(tmp_path / "both.npz", mask=BITS[:60], embeddings=rows)
    for source in folder, tmp_path / "both.npz":
        np.testing.assert_array_equal(decoded(build(source)), rows)
    np.testing.assert_array_equal(decoded(build(folder, dataset="attention", metric="hamming")), packed(BITS[:60]))
    np.savez(tmp_path / "one.npz", mask=BITS[:1], embedding=rows[7])
    assert build(rows[:7]).add(tmp_path / "one.npz")["added"] == 1
    np.savez(tmp_path / "tokens.npz", mask=BITS[:60, :9], embeddings=rows.reshape(60, 9, 8))
    with pytest.raises(ValueError, match="needs a 2-D array"):
        build(tmp_path / "tokens.npz")
    np.save(folder / "e_2", BITS[:30])
    with pytest.raises(ValueError, match=r"e_2\.npy: holds booleans"):
        build(folder)


@pytest.mark.parametrize("kind", [pa.list_(pa.bool_()), pa.list_(pa.bool_(), 61)])
def test_lists_of_booleans_in_tables_are_bits(kind, build, tmp_path):
    bits, flags = BITS[:203, :61], [[True] * (row % 2) for row in range(203)]
    table = pa.table({"bits": pa.array(bits.tolist(), kind), "score": np.arange(203.0), "flags": flags}).slice(3)
    for version in "1.0", "2.0":
        pages = {"data_page_version": version, "data_page_size": 64, "write_batch_size": 7, "row_group_size": 90}
        pq.write_table(table, tmp_path / f"v{version[0]}.parquet", **pages)
    pyarrow.feather.write_feather(table, tmp_path / "t.arrow", chunksize=70)
    for source in table, *(tmp_path / name for name in ("v1.parquet", "v2.parquet", "t.arrow")):
        index = build(source, metric="hamming", attrs=["*"])
        assert index.dim == 61
        np.testing.assert_array_equal(decoded(index), packed(bits[3:]))


@pytest.mark.parametrize("form", [packed, signed])
def test_centroids_may_be_packed(form, build):
    given = [build(BITS[:200], metric="hamming", centroids=rows) for rows in (form(BITS[:6]), BITS[:6].astype("f4"))]
    assert given[0].tree() == given[1].tree()
    assert_same_hits(*(index.search(QUERIES, effort=1) for index in given))
