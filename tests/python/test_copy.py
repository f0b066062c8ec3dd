"""Backing an index up, and restoring it."""

import shutil

import numpy as np
import pytest
from package_support import REPO, assert_same_index, clustered

import ecp

ROWS = clustered(300, 8)


def files(folder):
    found = (file for file in folder.rglob("*") if file.is_file() and file.name != ".ecp-lock")
    return {file.relative_to(folder): file.read_bytes() for file in found}


def damage(folder, pattern="part-1-b0/vectors/c.0.0"):
    (victim,) = folder.glob(pattern)
    victim.write_bytes(bytes([victim.read_bytes()[0] ^ 1]) + victim.read_bytes()[1:])


def test_a_backup_is_brought_up_to_date_with_only_what_it_lacks(build, tmp_path):
    index, backup = build(ROWS[:290], ids=[f"d{row}" for row in range(290)], attrs={"n": range(290)}), tmp_path / "a/b"
    first = index.copy(backup)
    assert (first["copied_bytes"], first["rows"], ecp.open(backup).info()) == (first["bytes"], 290, index.info())
    assert index.copy(backup) == first | {"copied_bytes": 0}
    for row in (290, 291, 292):
        index.add(ROWS[row], ids=["d7"], replace=True)
        later = index.copy(backup)
        assert 0 < later["copied_bytes"] < first["bytes"] / 4
        assert (ecp.open(backup).info(), files(backup).keys()) == (index.info(), files(index.path).keys())
    assert_same_index(ecp.open(backup), index, ROWS[:20])


def test_metadata_that_looks_like_a_unit_is_copied_as_it_is(build, tmp_path):
    meta = {"name": "part-1-b0", "arrays": "2"}
    build(ROWS, meta=meta).copy(tmp_path / "copy")
    assert ecp.open(tmp_path / "copy").info()["meta"] == meta


def test_a_restore_is_one_commit_even_where_units_of_one_name_differ(build, tmp_path):
    index = build(ROWS[:280])
    index.copy(tmp_path / "other")
    other = ecp.open(tmp_path / "other")
    index.add(ROWS[280:290])
    other.add(ROWS[290:])
    assert files(index.path).keys() == files(other.path).keys()
    with pytest.raises(ValueError, match="force=True"):
        other.copy(index.path)
    restored = other.copy(index.path, force=True)
    assert restored["copied_bytes"] < restored["bytes"] / 2
    np.testing.assert_array_equal(index.get(285).vectors, ROWS[285])
    assert (index.refresh(), index.generation, ecp.verify(index.path)["rows"]) == (True, 3, 290)
    assert_same_index(index, other, ROWS[280:])
    index.delete(0)
    assert index.copy(other.path)["rows"] == 289


def test_commits_that_the_source_does_not_follow_from_are_kept_without_force(build, tmp_path):
    index = build(ROWS)
    index.delete(0)
    index.copy(tmp_path / "shared")
    shared, by_hand = ecp.open(tmp_path / "shared"), ecp.open(shutil.copytree(index.path, tmp_path / "by_hand"))
    shared.copy(tmp_path / "pulled")
    pulled = ecp.open(tmp_path / "pulled")
    for changed, row in [(pulled, 1), (by_hand, 2), (index, 3), (index, 4)]:
        changed.delete(row)
    pulled.copy(shared.path)
    for source, dest in [(index, shared), (index, by_hand), (shared, index), (build(ROWS[:9]), index)]:
        before = files(dest.path)
        with pytest.raises(ValueError, match="not an earlier copy"):
            source.copy(dest.path)
        assert files(dest.path) == before
    with pytest.raises(ValueError, match="never replaced"):
        index.copy(tmp_path, force=True)


@pytest.mark.parametrize("victim", ["part-1-b0/vectors/c.0.0", "model-*/links/zarr.json", "zarr.json"])
def test_damage_is_never_copied_and_a_restore_mends_it(build, tmp_path, victim):
    index, backup = build(ROWS), tmp_path / "backup"
    whole = index.copy(backup)["bytes"]
    damage(index.path, victim)
    with pytest.raises(ecp.CorruptError, match=index.path.name):
        index.copy(tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert ecp.open(backup).copy(index.path, force=True)["copied_bytes"] < whole
    assert (ecp.verify(index.path)["rows"], index.refresh()) == (300, True)
    assert_same_index(index, ecp.open(backup), ROWS[:20])


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_an_index_of_the_first_release_is_copied_as_it_is_and_can_be_restored(build, tmp_path, metric):
    old, newer = ecp.open(REPO / f"tests/fixtures/v1/{metric}.ecp"), build(ROWS)
    old.copy(tmp_path / "copy")
    assert files(tmp_path / "copy") == files(old.path)
    old.copy(newer.path, force=True)
    assert (newer.refresh(), ecp.verify(newer.path)["rows"]) == (True, len(old))
    assert_same_index(newer, old, clustered(20, old.dim))
