"""Optimized indexes: the same promises as any other, from fewer leaves."""

import json
import shutil

import numpy as np
import pytest
from package_support import REPO, assert_same_hits, clustered
from round_trips import round_trips

import ecp

COUNT, DIM = 40_000, 48
ROWS, QUERIES = np.split(clustered(COUNT + 400, DIM), [COUNT])


def files_of(index):
    return {path.relative_to(index.path): path.read_bytes() for path in index.path.rglob("*") if path.is_file()}


def units_of(index, kind):
    return sorted(index.path.glob(f"{kind}-*"))


def recall_of(index, queries=QUERIES, **options):
    """A hit that ties with the last true neighbour counts."""
    depth = {name: options.pop(name) for name in ("effort", "recall") if name in options}
    last = index.search(queries, exact=True, **options).distances[:, -1:]
    return (index.search(queries, **options, **depth).distances <= last).mean()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return ecp.build(ROWS, tmp_path_factory.mktemp("plain") / "x.ecp", attrs={"doc": np.arange(COUNT) // 4})


@pytest.fixture
def twin(plain, tmp_path):
    """Makes a copy of `plain`, file for file."""
    return lambda name="twin": ecp.open(shutil.copytree(plain.path, tmp_path / name))


@pytest.fixture(scope="module")
def optimized(plain, tmp_path_factory):
    index = ecp.open(shutil.copytree(plain.path, tmp_path_factory.mktemp("optimized") / "x.ecp"))
    index.optimize()
    return index


def test_one_commit_links_every_row_and_a_second_has_nothing_to_do(plain, optimized):
    assert (plain.info()["linked_rows"], optimized.info()["linked_rows"]) == (0, COUNT)
    optimized.optimize()
    assert optimized.generation == plain.generation + 1
    assert ecp.verify(optimized.path)["rows"] == COUNT
    assert units_of(optimized, "neighbours") == []


def test_a_target_takes_fewer_leaves(plain, optimized):
    assert recall_of(optimized) >= 0.94
    assert optimized.search(QUERIES).stats["leaves"] < 0.75 * plain.search(QUERIES).stats["leaves"]
    assert recall_of(optimized, effort=4) > recall_of(plain, effort=4) + 0.1


@pytest.mark.parametrize("options", [{}, {"effort": 30}, {"k": 1}, {"k": 60, "exclude": range(50)}], ids=str)
def test_answers_do_not_depend_on_batching_threads_or_memory(optimized, options):
    batch = optimized.search(QUERIES, threads=2, **options)
    assert_same_hits(ecp.open(optimized.path, memory="32MiB").search(QUERIES, threads=1, **options), batch)
    assert [optimized.search(query, **options).ids.tolist() for query in QUERIES] == batch.ids.tolist()


@pytest.mark.parametrize("options", [{"where": "doc < 5000"}, {"k": 300}, {"group_by": "doc"}, {"radius": 70.0}])
def test_searches_that_links_do_not_serve_are_as_they_were(plain, optimized, options):
    assert_same_hits(optimized.search(QUERIES[:50], **options), plain.search(QUERIES[:50], **options))


def test_pages_are_as_they_were(plain, optimized):
    cursors = [index.cursor(QUERIES[0]) for index in (optimized, plain)]
    for _ in range(3):
        assert_same_hits(*(cursor.next_page(10) for cursor in cursors))


def test_links_never_lead_to_a_row_that_is_left_out(twin):
    index = twin()
    index.optimize()
    gone = np.unique(index.search(QUERIES[:100], k=3).ids)
    index.delete(gone)
    hits = index.search(QUERIES, where="doc >= 800")
    assert not np.isin(hits.ids, gone).any() and hits.ids.min() >= 3200
    assert recall_of(index, where="doc >= 800") >= 0.93
    kept = np.setdiff1d(np.arange(100), gone).tolist()
    assert all(row not in index.search_by_id(row).ids for row in kept)


def test_rows_that_come_later_are_found_and_linked_by_the_next_run(twin):
    index, later = twin(), clustered(3400, DIM, seed=1)
    index.optimize()
    index.add(later[:3000])
    assert index.info()["linked_rows"] == COUNT
    assert min(recall_of(index), recall_of(index, later[3000:])) >= 0.93
    index.optimize()
    assert index.info()["linked_rows"] == COUNT + 3000


@pytest.mark.parametrize("how", ["compact", "retrain", "upkeep"])
def test_an_index_stays_optimized_when_its_rows_or_its_tree_are_rewritten(build, how):
    index = build(ROWS[:8000])
    index.optimize()
    index.add(ROWS[8000:9000])
    index.delete(range({"compact": 500, "retrain": 0, "upkeep": 3000}[how]))
    if how != "upkeep":
        index.compact(retrain=how == "retrain")
    info = index.info()
    assert (info["linked_rows"], info["health"]["deleted_rows"]) == (ecp.verify(index.path)["rows"], 0)
    assert recall_of(index) >= 0.94


@pytest.mark.parametrize("owed", ["compaction", "retraining"])
def test_rows_are_linked_once_though_the_commit_owes_a_rewrite(build, owed):
    index = build(ROWS[:2000])
    with index.writer() as writer:
        if owed == "compaction":
            writer.delete(range(1000))
        else:
            writer.add(ROWS[2000:5000])
        writer.optimize()
        made = units_of(index, "links")
    assert units_of(index, "links") == made
    info = index.info()
    assert (info["linked_rows"], info["health"]["deleted_rows"]) == (len(index), 0)
    assert info["health"]["growth"] == {"compaction": 0.5, "retraining": 1}[owed]


def test_the_files_do_not_depend_on_threads_or_memory(optimized, twin):
    index = twin()
    with pytest.raises(ValueError, match=r'too small to .* memory="\d+MiB"') as refusal:
        index.optimize(memory="4MiB")
    index.optimize(memory=str(refusal.value).split('"')[-2], threads=1)
    assert files_of(index) == files_of(optimized)


def interrupt(index):
    """Stops an optimization once it has stored a unit."""

    def stop(*_):
        if units_of(index, "neighbours"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        index.optimize(progress=stop, threads=1)
    assert not index.refresh()
    return units_of(index, "neighbours")[0] / "neighbours/c.0.0"


def test_an_interrupted_run_is_carried_on_from(optimized, twin):
    index, seen = twin(), set()
    done = interrupt(index)
    state = done.stat().st_mtime_ns
    index.optimize(progress=lambda *_: seen.update(path.stat().st_mtime_ns for path in [done] if path.exists()))
    assert seen == {state}
    assert files_of(index) == files_of(optimized)


def test_what_an_interrupted_run_left_is_not_trusted_if_damaged_and_goes_with_any_commit(optimized, twin):
    index = twin()
    done = interrupt(index)
    done.write_bytes(b"\xff" * 64 + done.read_bytes()[64:])
    index.optimize()
    assert_same_hits(index.search(QUERIES), optimized.search(QUERIES))

    index = twin("changed")
    interrupt(index)
    index.delete([1])
    assert units_of(index, "neighbours") == units_of(index, "links") == []


def test_a_leftover_whose_receipt_is_impossible_is_made_again(optimized, twin):
    index = twin()
    receipt = interrupt(index).parent.with_name("zarr.json")
    assert '"block_bytes":4096' in receipt.read_text()
    receipt.write_text(receipt.read_text().replace('"block_bytes":4096', '"block_bytes":0'))
    index.optimize()
    assert_same_hits(index.search(QUERIES), optimized.search(QUERIES))


def test_damaged_links_are_an_error_that_names_the_file_until_retraining_mends_them(optimized, tmp_path):
    index = ecp.open(shutil.copytree(optimized.path, tmp_path / "x.ecp"))
    path = units_of(index, "links")[0] / "links/c.0.0"
    path.write_bytes(bytes(path.stat().st_size))
    for work in (lambda: ecp.verify(index.path), lambda: ecp.open(index.path).search(QUERIES[0])):
        with pytest.raises(ecp.CorruptError, match=r"links/c\.0\.0"):
            work()
    index.compact(retrain=True)
    assert index.info()["linked_rows"] == ecp.verify(index.path)["rows"] == COUNT


@pytest.mark.parametrize(
    "options",
    [{"metric": "ip"}, {"metric": "cosine", "store": "q6"}, {"metric": "hamming"}, {"in_place": True}],
    ids=str,
)
def test_every_kind_of_index_gains(tmp_path, options):
    rows, queries = (part > 0 if options.get("metric") == "hamming" else part for part in (ROWS[:20_000], QUERIES))
    np.save(tmp_path / "rows.npy", rows)
    index = ecp.build(tmp_path / "rows.npy", tmp_path / "x.ecp", **options)
    before = recall_of(index, queries, effort=2)
    index.optimize()
    index.copy(tmp_path / "copy.ecp")
    assert 1 - recall_of(index, queries, effort=2) < 0.8 * (1 - before)
    assert recall_of(index, queries) >= 0.94
    assert_same_hits(ecp.open(tmp_path / "copy.ecp").search(queries), index.search(queries))


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize(
    "rows",
    [ROWS[:1], ROWS[:17], np.ones((9000, DIM)), ROWS[:9000] * (np.arange(9000) % 3 == 0)[:, None], ROWS[:9000, :1]],
    ids=["one", "few", "identical", "zeros", "line"],
)
def test_odd_rows_can_be_optimized(build, rows, metric):
    index = build(rows, metric=metric)
    index.optimize()
    assert index.info()["linked_rows"] == ecp.verify(index.path)["rows"] == len(rows)
    assert recall_of(index, QUERIES[:100, : rows.shape[1]], k=min(10, len(rows))) >= 0.93


def test_an_empty_index_has_nothing_to_link(tmp_path):
    index = ecp.create(tmp_path / "x.ecp", DIM)
    index.optimize()
    index.add(ROWS[:100])
    index.optimize()
    index.delete(range(100))
    index.add(ROWS[:100])
    assert (index.info()["linked_rows"], ecp.verify(index.path)["rows"]) == (0, 100)


def test_an_index_of_the_first_release_can_be_optimized(tmp_path):
    index = ecp.open(shutil.copytree(REPO / "tests/fixtures/v1/cosine.ecp", tmp_path / "x.ecp"))
    index.optimize()
    assert index.info()["linked_rows"] == ecp.verify(index.path)["rows"]
    assert recall_of(index, next(index.scan()).vectors[:100] + 3) >= 0.94


def test_stored_links_still_mean_what_they_did():
    stored = REPO / "tests/fixtures/v2/optimized.ecp"
    index, lines = ecp.open(stored), stored.with_suffix(".jsonl").read_text().splitlines()
    queries = np.array([json.loads(line)["vector"] for line in lines[:200]], "f4") + 2
    assert 0 < index.info()["linked_rows"] < ecp.verify(stored)["rows"] == len(lines)
    # A cursor follows no links.
    pages = np.array([index.cursor(query, effort=1).next_page(10).distances for query in queries])
    hits = index.search(queries, effort=1)
    truth = index.search(queries, exact=True).distances[:, -1:]
    assert (hits.distances > truth).mean() < 0.6 * (pages > truth).mean()
    assert hits.stats["rows_reranked"] < 30 * len(queries)


def test_a_bucket_gives_the_local_answers_in_a_few_more_round_trips(bucket, plain, optimized):
    bucket.upload(plain.path, "x.ecp")
    ecp.open(bucket.url("x.ecp")).optimize()
    assert_same_hits(ecp.open(bucket.url("x.ecp")).search(QUERIES[:20]), optimized.search(QUERIES[:20]))
    bucket.delay, waits = 0.2, []
    for query in QUERIES[:3]:
        index = ecp.open(bucket.url("x.ecp"))
        bucket.requests.clear()
        assert_same_hits(index.search(query), optimized.search(query))
        waits.append(round_trips(bucket.requests))
    assert np.median(waits) <= 10


def test_a_warm_index_fetches_no_links(bucket, optimized, tmp_path):
    bucket.upload(optimized.path, "x.ecp")
    index = ecp.open(bucket.url("x.ecp"), cache=tmp_path / "cache")
    index.warm()
    bucket.requests.clear()
    assert_same_hits(index.search(QUERIES[0]), optimized.search(QUERIES[0]))
    assert {request.key.split("/")[-2] for request in bucket.requests} == {"vectors"}
