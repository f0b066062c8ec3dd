"""Searches, filters, cursors, and the other calls that only read."""

import pickle

import numpy as np
import pytest
from package_support import assert_same_hits, clustered, nearest

import ecp
from ecp import Filter

ROWS, QUERIES = np.split(clustered(4100, 24), [4000])
YEARS = 2000 + np.arange(4000) % 25
LANGS = np.array(["en", "de", "a, b", None])[np.arange(4000) % 4]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "rows.ecp"
    return ecp.build(ROWS, path, attrs={"year": YEARS, "lang": LANGS}, leaf_size=32)


def test_exact_search_finds_the_true_neighbours_at_their_distances(index):
    hits = index.search(QUERIES, 7, exact=True)
    np.testing.assert_array_equal(hits.ids, nearest(ROWS, QUERIES, 7).astype("u8"), strict=True)
    np.testing.assert_allclose(hits.distances, ((ROWS[hits.ids] - QUERIES[:, None]) ** 2).sum(axis=2), rtol=1e-5)
    assert (hits.distances.dtype, hits.counts.tolist(), len(hits)) == (np.float32, [7] * 100, 100)


def test_recall_and_effort_set_how_hard_to_look(index):
    def recall(**options):
        found = index.search(QUERIES, **options).ids
        return (found[:, :, None] == nearest(ROWS, QUERIES, 10)[:, None]).sum() / found.size

    assert recall(effort=1) < 0.85 < recall() <= recall(recall=0.999)
    assert index.search(QUERIES, effort=6).stats["leaves"] / len(QUERIES) == pytest.approx(6, rel=0.2)


def test_one_query_answers_as_its_row_of_a_batch_does_on_any_threads(index):
    batch = index.search(QUERIES, threads=1)
    assert_same_hits(index.search(QUERIES, threads=3), batch)
    one = index.search(QUERIES[5], recall=None, where=None)
    assert (one.ids.shape, one.counts, one.ids.tolist()) == ((10,), 10, batch.ids[5].tolist())


def test_short_rows_are_padded_in_a_batch_only(index, build):
    hits = index.search(QUERIES[:2], 3, only=[9], fields="year")
    assert hits.ids.tolist() == [[9, 2**64 - 1, 2**64 - 1]] * 2
    assert np.isinf(hits.distances[:, 1:]).all()
    assert (hits.counts.tolist(), hits.fields["year"].tolist()) == ([1, 1], [[2009, None, None]] * 2)
    assert index.search(QUERIES[0], 3, only=[9]).ids.tolist() == [9]
    assert build(ROWS[:1], ids=["a"]).search(QUERIES[:1], 2).ids.tolist() == [["a", None]]


def test_empty_and_huge_requests_have_the_shapes_that_fit(index):
    assert index.search(QUERIES[:0]).ids.shape == (0, 10)
    assert index.search(QUERIES, 0).ids.shape == (100, 0)
    assert index.search(QUERIES[:2], 10**15).ids.shape == (2, 4000)


def test_a_radius_returns_every_row_within_it(index):
    distances = ((ROWS - QUERIES[0]) ** 2).sum(axis=1)
    radius = np.sort(distances)[29:31].mean()
    assert set(index.search(QUERIES[0], radius=radius, exact=True).ids) == set(np.flatnonzero(distances < radius))


@pytest.mark.parametrize(
    ("options", "passing"),
    [
        ({"only": np.arange(0, 4000, 7)}, np.arange(4000) % 7 == 0),
        ({"only": []}, np.zeros(4000, bool)),
        ({"exclude": set(range(3000))}, np.arange(4000) >= 3000),
        ({"where": "year>=2020", "only": range(2000)}, (YEARS >= 2020) & (np.arange(4000) < 2000)),
        ({"where": ["lang=en,de", Filter("year<2003")]}, (np.arange(4000) % 4 < 2) & (YEARS < 2003)),
        ({"where": Filter.eq("lang", "a, b") | Filter.is_null("lang")}, np.arange(4000) % 4 >= 2),
        ({"where": Filter.gt("year", 2003) & Filter.le("year", np.int64(2005))}, np.isin(YEARS, [2004, 2005])),
        ({"where": Filter.lt("year", 2001) | Filter.ge("year", 2024)}, np.isin(YEARS, [2000, 2024])),
        ({"where": ~Filter.one_of("year", range(2002, 2025)) & Filter.ne("year", 2000)}, YEARS == 2001),
        ({"where": Filter.only([1, 2, 3]) & Filter.exclude(2)}, np.isin(np.arange(4000), [1, 3])),
    ],
)
def test_filters_leave_exactly_the_rows_that_pass(options, passing, index):
    assert sorted(index.search(QUERIES[0], 4000, **options).ids) == np.flatnonzero(passing).tolist()


def test_a_prepared_filter_answers_as_its_condition_does(index):
    prepared = index.prepare("year=2007")
    hits = index.search(QUERIES, where=prepared, fields=["year"], exact=True)
    assert_same_hits(hits, index.search(QUERIES, where="year=2007", exact=True))
    assert (hits.fields["year"] == 2007).all()
    with pytest.raises(TypeError, match="combine filters with &"):
        bool(prepared)


@pytest.mark.parametrize(
    ("queries", "options", "error", "message"),
    [
        (QUERIES[0, :5], {}, ValueError, "5 .*24"),
        (QUERIES[:2, :12].copy(), {}, ValueError, "12 .*24"),
        (QUERIES * np.nan, {}, ValueError, "query row 0"),
        (QUERIES, {"k": -1}, ValueError, "k is -1"),
        (QUERIES, {"recall": 95}, ValueError, "at most 1"),
        (QUERIES, {"recall": "high"}, TypeError, "recall must be a number"),
        (QUERIES, {"recall": 0.9, "effort": 3}, ValueError, "only one"),
        (QUERIES, {"nprobe": 3}, TypeError, 'unknown search option "nprobe"'),
        (QUERIES, {"where": "colour=red"}, ValueError, "colour"),
        (QUERIES, {"where": {"year": 2000}}, TypeError, "where must be"),
        (QUERIES, {"only": YEARS > 2010}, TypeError, "not bool"),
        ("some text", {}, TypeError, "not str"),
    ],
)
def test_a_wrong_search_is_named(queries, options, error, message, index):
    with pytest.raises(error, match=message):
        index.search(queries, **options)


def test_stored_rows_are_left_out_of_their_own_answers(index):
    ids, hits = index.search_self(3, exact=True)
    assert ids.tolist() == list(range(4000))
    np.testing.assert_array_equal(hits.ids[:50], nearest(ROWS, ROWS[:50], 4)[:, 1:])
    assert index.search_by_id(7, 3, exact=True).ids.tolist() == hits.ids[7].tolist()
    with pytest.raises(KeyError, match="4000"):
        index.search_by_id(4000)


def test_a_cursor_gives_each_row_once_even_across_a_save(index):
    cursor = index.cursor(QUERIES[0], 25, where="year=2000")
    cursor.exclude([0, 25])
    first = cursor.next_page(8)
    resumed = index.resume(cursor.save(), 100, where="year=2000")
    for rest, sizes in ((cursor, [25] * 6), (resumed, [100, 50])):
        pages = [page.ids for page in rest]
        assert ([len(page) for page in pages], rest.is_done) == (sizes, True)
        assert sorted(np.concatenate([first.ids, *pages])) == list(range(50, 4000, 25))


def test_get_returns_rows_in_the_order_asked(index):
    rows = index.get([7, 2, 7])
    np.testing.assert_array_equal(rows.vectors, ROWS[[7, 2, 7]], strict=True)
    assert (rows.ids.tolist(), rows.attrs["lang"]) == ([7, 2, 7], [None, "a, b", None])
    row = index.get(np.uint64(1))
    assert (row.ids, row.vectors.shape, row.attrs) == (1, (24,), {"year": 2001, "lang": "de"})
    with pytest.raises(KeyError, match="9999"):
        index.get([1, 9999])


def test_a_capped_index_and_its_hits_survive_pickling(index, monkeypatch):
    monkeypatch.chdir(index.path.parent)
    saved = pickle.dumps(ecp.open("rows.ecp", memory="32MiB"))
    monkeypatch.chdir("/")
    copy = pickle.loads(saved)
    copy.warm(all=True)
    assert len(saved) < 500
    assert_same_hits(pickle.loads(pickle.dumps(copy.search(QUERIES))), index.search(QUERIES))


def test_evaluate_measures_recall(index, tmp_path):
    np.savez(tmp_path / "exam.npz", test=QUERIES, neighbors=nearest(ROWS, QUERIES, 5))
    computed = index.evaluate(QUERIES, 5, efforts=[1, 4000])["points"]
    given = index.evaluate(tmp_path / "exam.npz", 5, dataset="test", truth="neighbors", efforts=[1, 4000])["points"]
    assert [point["recall"] for point in given] == [point["recall"] for point in computed]
    assert computed[0]["recall"] < computed[1]["recall"] == 1


def test_export_writes_the_rows(index, tmp_path):
    assert index.export(tmp_path / "rows.npy", store="f16")["rows"] == 4000
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), ROWS.astype("f2"), strict=True)
