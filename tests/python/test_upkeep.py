"""What a commit does by itself to keep an index small, quick and well fitted."""

import json

import numpy as np
from package_support import clustered, nearest

import ecp

ROWS = clustered(800, 32)


def manifest(index):
    return json.loads((index.path / "zarr.json").read_text())["attributes"]["ecp"]


def size(index):
    return sum(file.stat().st_size for file in index.path.rglob("*") if file.is_file())


def test_steady_churn_keeps_the_size_bounded_and_rewrites_the_index_seldom(build):
    rows, rng = ROWS.copy(), np.random.default_rng(0)
    index = build(rows, ids=np.arange(800), attrs={"n": np.arange(800)})
    compacted, first_parts = size(index), set()
    for commit in range(40):
        ids = rng.choice(800, 20, replace=False)
        rows[ids] = clustered(20, 32, seed=commit)
        index.add(rows[ids], ids=ids, replace=True)
        # A compaction needs room for one more copy than this.
        assert size(index) < 1.5 * compacted
        first_parts.add(manifest(index)["parts"][0]["unit"]["name"])
    assert len(first_parts) == 5
    hits = index.search(rows[:20], exact=True, fields="n")
    np.testing.assert_array_equal(hits.ids, nearest(rows, rows[:20], 10))
    np.testing.assert_array_equal(hits.fields["n"], hits.ids)
    assert ecp.verify(index.path)["rows"] == 800


def test_new_contents_get_a_new_tree_unless_that_is_turned_off(build):
    index = build(ROWS)
    tree, ids = manifest(index)["model"]["unit"], np.arange(800)
    index.add(-ROWS, ids=ids, replace=True, auto_compact=False)
    assert (manifest(index)["model"]["unit"], index.info()["health"]["deleted_rows"]) == (tree, 800)
    assert manifest(index)["upkeep"]["fitted_at"] == 3 * 800
    index.add(-ROWS[0], ids=[0], replace=True)
    assert manifest(index)["model"]["unit"] != tree
    assert index.info()["health"]["deleted_rows"] == 0


def test_deleting_drops_codes_then_rows_and_keeps_a_tree_whose_leaves_have_rows(build):
    index = build(ROWS[:300])
    with index.writer(auto_retrain=False) as writer:
        writer.add(ROWS[300:])
    tree, seen = manifest(index)["model"]["unit"], []
    for end in (10, 50, 200, 790):
        before = manifest(index)["segments"]
        index.delete(range(end))
        seen.append((manifest(index)["segments"] != before, index.info()["health"]["deleted_rows"]))
        assert (manifest(index)["model"]["unit"], ecp.verify(index.path)["rows"]) == (tree, 800 - end)
    assert seen == [(False, 10), (True, 50), (True, 0), (True, 0)]
    assert manifest(index)["calibration"]["rows"] == 10


def test_the_first_rows_of_an_empty_index_are_fitted(build, tmp_path):
    emptied = build(ROWS[:100])
    emptied.delete(range(100))
    for index in (emptied, ecp.create(tmp_path / "new.ecp", 32)):
        index.add(ROWS)
        assert manifest(index)["calibration"]["rows"] == 800


def test_upkeep_that_lacks_memory_is_left_to_a_later_commit(build, caplog):
    index = build(ROWS)
    for mebibytes in range(1, 100):
        try:
            index.delete(range(400), memory=mebibytes << 20)
            break
        except ValueError:
            assert len(index) == 800
    assert (len(index), index.info()["health"]["deleted_rows"]) == (400, 400)
    assert "skipped compacting" in caplog.text
    assert "memory=" in caplog.text
    index.delete(400)
    assert index.info()["health"]["deleted_rows"] == 0


def test_many_far_longer_rows_get_a_new_tree_before_half_of_the_rows_are_new(build):
    rows = clustered(9300, 4)
    index = build(rows[:5000], metric="ip")
    tree = manifest(index)["model"]["unit"]
    index.add(rows[5000:8000] * 1000)
    assert manifest(index)["model"]["unit"] == tree
    index.add(rows[8000:] * 1000)
    assert manifest(index)["model"]["unit"] != tree
    assert not index.info()["health"]["retrain_due"]
