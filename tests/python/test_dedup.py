"""Near-duplicates and crowds of identical rows, against brute force."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from package_support import REPO, assert_same_hits, clustered, code_blocks, python

import ecp


def command(*args, cwd, code=0):
    run = subprocess.run([sys.executable, "-m", "ecp", *args], capture_output=True, text=True, check=False, cwd=cwd)
    assert run.returncode == code, run.stderr
    return run


def distances(rows, row, metric="l2"):
    rows, row = rows.astype("f8"), row.astype("f8")
    if metric == "l2":
        return ((rows - row) ** 2).sum(axis=-1)
    products = (rows * row).sum(axis=-1)
    return -products if metric == "ip" else 1 - products / np.linalg.norm(rows, axis=-1) / np.linalg.norm(row, axis=-1)


def greedy(rows, radius, metric="l2"):
    """The place of each row's kept row."""
    group, kept = np.arange(len(rows)), np.ones(len(rows), bool)
    for row in range(len(rows)):
        if kept[row]:
            near = row + 1 + np.flatnonzero(distances(rows[row + 1 :], rows[row], metric) <= radius)
            near = near[kept[near]]
            group[near], kept[near] = row, False
    return group


def planted(count, dim=24, noise=0.02):
    """Rows of length 1, of which a fifth are noisy copies."""
    rng, rows = np.random.default_rng(1), clustered(count, dim)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    copies = rng.permutation(count)[: count // 5]
    rows[copies] = rows[rng.integers(count, size=len(copies))] + rng.normal(0, noise / dim**0.5, (len(copies), dim))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.01), ("cosine", 0.005), ("ip", -0.995)])
def test_groups_are_those_of_brute_force(build, metric, radius):
    rows = planted(5000)
    index, truth = build(rows, metric=metric), greedy(rows, radius, metric)
    assert index.dedup(radius, recall=1).group.tolist() == truth.tolist()
    found = index.dedup(radius)
    assert (found.group != truth).sum() <= 0.02 * (truth != np.arange(5000)).sum()
    assert found.keep.tolist() == (found.group == found.ids).tolist()
    assert found.keep[found.group].all()


@pytest.mark.parametrize("recall", [0.9, 0.99])
def test_a_wide_radius_meets_the_recall_whatever_the_resources(build, recall):
    rows, radius = np.random.default_rng(0).standard_normal((8000, 16), dtype="f4"), 6.0
    index = build(rows, leaf_size=20)
    found = index.dedup(radius, recall=recall, threads=1)
    assert (distances(rows, rows[found.group]) <= radius + 1e-4).all()
    assert (found.group <= found.ids).all()
    assert found.keep[found.group].all()
    # Two close rows are both kept only if their pair was missed.
    kept = rows[found.keep]
    missed = sum((distances(kept[:row], kept[row]) <= radius).sum() for row in range(len(kept)))
    assert missed <= (1 - recall) * (missed + len(found.dropped))
    capped = ecp.open(index.path, memory="32MiB").dedup(radius, recall=recall, threads=3)
    assert capped.group.tolist() == found.group.tolist()


@pytest.mark.parametrize("count", [30, 3000])
def test_a_chain_keeps_a_row_for_each_stretch(build, count):
    rows = np.outer(np.arange(count), [1, 0, 0, 0]).astype("f4")
    assert build(rows).dedup(4.5, recall=0.9999).group.tolist() == [row - row % 3 for row in range(count)]


def test_only_live_rows_that_pass_take_part(build):
    rows, ids = planted(6000), np.arange(6000)
    index = build(rows[:5000], attrs={"n": ids[:5000] % 4})
    index.add(rows[5000:], attrs={"n": ids[5000:] % 4})
    index.delete(ids[::7])
    chosen = ids[(ids % 7 != 0) & (ids % 4 != 0)]
    found, truth = index.dedup(0.01, where="n>0"), chosen[greedy(rows[chosen], 0.01)]
    assert found.ids.tolist() == chosen.tolist()
    assert (found.group != truth).sum() <= 0.02 * (truth != chosen).sum()
    assert pa.table(index.dedup(0.01, where="n>9")).num_rows == 0


def test_the_summary_and_the_table(build, tmp_path):
    found = build(np.float32([[0], [5], [0], [9], [5], [5]]), ids=list("abcdef")).dedup(0)
    largest = [{"group": "b", "rows": 3}, {"group": "a", "rows": 2}]
    assert found.summary == {"rows": 6, "groups": 3, "duplicate_groups": 2, "dropped": 3, "largest": largest}
    keep = [True, True, False, True, False, False]
    assert pa.table(found).to_pydict() == {"id": list("abcdef"), "group": list("abadbb"), "keep": keep}
    assert found.dropped.tolist() == list("cef")
    assert len(ecp.create(tmp_path / "empty.ecp", dim=3).dedup(1)) == 0


def test_a_whole_table_is_not_taken_for_its_ids(build):
    index = build(np.float32([[0], [0], [5]]), ids=["id", "group", "keep"])
    table = pa.table(index.dedup(0))
    for whole in [table, table.to_pandas()]:
        with pytest.raises(TypeError, match="one column"):
            index.delete(whole)
    assert index.delete(table.to_pandas().query("not keep")["id"]) == 1


@pytest.mark.parametrize(
    ("metric", "options", "words"),
    [
        ("l2", {"radius": -1}, "below 0"),
        ("l2", {"radius": float("nan")}, "finite"),
        ("ip", {"radius": 0.05}, "minus the inner product"),
        ("cosine", {"radius": 0.1, "recall": 0}, "out of range"),
    ],
)
def test_senseless_options_are_refused(build, metric, options, words):
    with pytest.raises(ValueError, match=words):
        build(clustered(10, 4), metric=metric).dedup(**options)


@pytest.mark.parametrize("ids", [None, list("abcdef"), ["a", "b", "doc_id", "d", ' x,"y"', "=1;2"]])
def test_every_list_of_dropped_ids_deletes_them_and_the_table_is_refused(tmp_path, ids):
    index = ecp.build(np.float32([[0], [5], [0], [9], [5], [5]]), tmp_path / "i.ecp", ids=ids)
    expected = pa.table(index.dedup(0))
    for kind in ["txt", "csv", "parquet", "jsonl"] + ["npy"] * (ids is None):
        for _ in range(2):
            run = command("dedup", "i.ecp", "--radius", "0", "--dropped", f"d.{kind}", cwd=tmp_path)
        assert run.stdout == ""
        assert "3 groups, 2 with duplicates: 3 rows to drop" in run.stderr
        left = command("list", "i.ecp", "--exclude", f"d.{kind}", "--format", "jsonl", cwd=tmp_path).stdout
        assert [json.loads(line)["id"] for line in left.splitlines()] == [(ids or range(6))[row] for row in (0, 1, 3)]
    for kind in ["csv", "parquet", "jsonl"]:
        command("dedup", "i.ecp", "--radius", "0", "--output", f"all.{kind}", cwd=tmp_path)
        assert "--dropped" in command("delete", "i.ecp", "--ids-file", f"all.{kind}", cwd=tmp_path, code=2).stderr
    assert pq.read_table(tmp_path / "all.parquet").to_pydict() == expected.to_pydict()
    facts = command("dedup", "i.ecp", "--radius", "0", "--dropped", "d.txt", "--format", "json", cwd=tmp_path).stdout
    assert json.loads(facts).items() >= index.dedup(0).summary.items()
    printed = command("dedup", "i.ecp", "--radius", "0", "--format", "csv", cwd=tmp_path).stdout
    assert [row["keep"] == "true" for row in csv.DictReader(io.StringIO(printed))] == expected["keep"].to_pylist()
    command("delete", "i.ecp", "--ids-file", "d.txt", cwd=tmp_path)
    assert len(ecp.open(index.path)) == 3


def test_no_duplicates_give_lists_that_delete_nothing_and_other_files_are_safe(tmp_path):
    ecp.build(np.float32([[0], [5]]), tmp_path / "i.ecp")
    for kind in ["txt", "csv", "parquet", "jsonl", "npy"]:
        command("dedup", "i.ecp", "--radius", "1", "--dropped", f"d.{kind}", "--output", "all.csv", cwd=tmp_path)
        assert command("delete", "i.ecp", "--ids-file", f"d.{kind}", "--dry-run", cwd=tmp_path).stdout == "0\n"
    command("delete", "i.ecp", "--ids-file", "all.csv", cwd=tmp_path, code=2)
    (tmp_path / "notes.txt").write_text("my notes\n")
    for outputs in (["--dropped", "notes.txt"], ["--dropped", "all.csv"], ["--dropped", "./x.csv", "-o", "x.csv"]):
        command("dedup", "i.ecp", "--radius", "1", *outputs, cwd=tmp_path, code=2)
    assert (tmp_path / "notes.txt").read_text() == "my notes\n"


@pytest.fixture
def crowded(build):
    """An index in which two rows in three are the same, some of them added later and some deleted."""
    rows, ids = clustered(15_000, 16), np.arange(15_000)
    rows[ids % 3 > 0] = rows[1]
    # These have the crowd's code, but are not of it.
    rows[[9000, 12_000], 0], rows[[9000, 12_000], 1:] = np.nextafter(rows[1, 0], np.float32(99)), rows[1, 1:]
    index = build(rows[:14_000], attrs={"n": ids[:14_000]})
    index.add(rows[14_000:], attrs={"n": ids[14_000:]})
    index.delete([1, 4])
    return index, rows


def test_a_crowd_is_one_group(crowded):
    found = crowded[0].dedup(0)
    assert found.summary["largest"] == [{"group": 2, "rows": 9998}, {"group": 9000, "rows": 2}]


@pytest.mark.parametrize("options", [{}, {"where": "n>3000"}, {"where": "n<5 or n>9000"}, {"exclude": [2, 7]}])
def test_a_search_takes_the_first_rows_of_a_crowd_and_reranks_few(crowded, options):
    index, rows = crowded
    queries = np.repeat([rows[1], rows[9000], rows[1] + 0.01], 40, axis=0)
    for asked in (queries, queries[0]):
        hits = index.search(asked, effort=8, **options)
        assert_same_hits(hits, index.search(asked, exact=True, **options))
        assert hits.stats["rows_reranked"] < 500 * hits.counts.size


def test_a_radius_pages_and_stored_queries_reach_all_of_a_crowd(crowded):
    index, rows = crowded
    members = [row for row in range(15_000) if row % 3 and row not in (1, 4)]
    assert index.search(rows[1], radius=0).ids.tolist() == members
    assert index.search_by_id(5, k=3).ids.tolist() == [2, 7, 8]
    cursor = index.cursor(rows[1], k=50)
    assert np.concatenate([cursor.next_page().ids for _ in range(3)]).tolist() == members[:150]


def test_the_guide_runs(tmp_path):
    (tmp_path / "samples").symlink_to(REPO / "samples")
    script = "\n".join(['ecp() { "$PYTHON" -m ecp "$@"; }', *code_blocks("curation.md", "sh")])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env={**os.environ, "PYTHON": sys.executable}, check=True)
    python(
        "\n".join([*code_blocks("curation.md", "python"), "assert found.dropped.size and len(matches)"]), cwd=tmp_path
    )
