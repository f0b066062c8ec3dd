"""Changing an index, and checking it."""

import numpy as np
import pytest
from package_support import clustered

import ecp

ROWS = clustered(400, 64)


def test_each_change_commits_and_other_readers_see_it_when_they_refresh(build):
    index = build(ROWS[:300])
    other = ecp.open(index.path)
    assert index.add(ROWS[300:])["first_id"] == 300
    assert index.delete([0, 1, 9999]) == 2
    assert (len(index), index.search(ROWS[350]).ids[0], 0 in index) == (398, 350, False)
    assert (len(other), other.refresh(), len(other), other.refresh()) == (300, True, 398, False)


def test_an_empty_index_grows_replaces_and_deletes_by_condition(tmp_path):
    index = ecp.create(tmp_path / "new.ecp", 64, metric="cosine")
    assert len(index.search(ROWS[0])) == 0
    index.add(iter([(ROWS[:3], ["a", "b", "c"], {"tenant": [1, 2, 2]})]))
    with pytest.raises(ValueError, match="replace=True"):
        index.add(ROWS[9], ids=["a"])
    assert index.add(ROWS[9], ids=["a"], attrs={"tenant": [3]}, replace=True)["replaced"] == 1
    assert index.delete(where="tenant=2") == 2
    np.testing.assert_array_equal(index.get("a").vectors, ROWS[9])
    with pytest.raises(ValueError, match="which rows"):
        index.delete(where=[])
    assert (index.delete("a"), len(index)) == (1, 0)


def test_a_with_block_is_one_commit_under_one_lock(build):
    index = build(ROWS[:300])
    with index.writer() as writer:
        writer.add(ROWS[300:])
        writer.delete(range(10))
        assert len(ecp.open(index.path)) == 300
        with pytest.raises(ecp.LockedError):
            index.delete(50)
    assert (len(index), index.generation) == (390, 2)
    with pytest.raises(ValueError, match="closed"):
        writer.delete(50)


def test_a_block_that_raises_discards_only_what_it_had_not_committed(build):
    index = build(ROWS)
    with pytest.raises(ValueError, match="dimensions"), index.writer() as writer:
        writer.delete(1)
        writer.commit(tag="offset 17")
        writer.delete(2)
        writer.add(ROWS[:, :3])
    index = ecp.open(index.path)
    assert (1 in index, 2 in index, index.tag, index.delete(2)) == (False, True, "offset 17", 1)


def test_compact_reclaims_space_and_calibrate_keeps_its_queries(build):
    index = build(ROWS)
    index.delete(range(100), auto_compact=False)
    before = index.info()["bytes"]
    index.compact(retrain=True)
    assert index.info()["bytes"] < before
    with index.writer() as writer:
        writer.calibrate(clustered(50, 64, seed=1))
    assert index.info()["calibration"]["stored_queries"] == 50
    assert index.search(ROWS[200]).ids[0] == 200


def test_verify_names_a_damaged_file(build):
    path = build(ROWS).path
    assert ecp.verify(path)["rows"] == 400
    victim = max((file for file in path.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)
    damaged = bytearray(victim.read_bytes())
    damaged[100] ^= 1
    victim.write_bytes(damaged)
    with pytest.raises(ecp.CorruptError, match=victim.relative_to(path).parts[0]) as raised:
        ecp.verify(path)
    assert isinstance(raised.value, OSError)


def test_a_refresh_that_fails_after_a_commit_says_that_the_commit_stands(build, monkeypatch):
    def fail(_):
        raise OSError("too many open files")

    index = build(ROWS)
    monkeypatch.setattr(ecp.Index, "refresh", fail)
    with pytest.raises(OSError, match="Generation 2 is committed"):
        index.delete(0)
    assert len(ecp.open(index.path)) == 399


def test_refresh_reports_a_move_to_another_index_of_the_same_generation(build, tmp_path):
    old, new, link = build(ROWS[:10]), build(ROWS[:20]), tmp_path / "current"
    link.symlink_to(old.path)
    index = ecp.open(link)
    link.unlink()
    link.symlink_to(new.path)
    assert (index.refresh(), len(index), index.generation, index.refresh()) == (True, 20, old.generation, False)
