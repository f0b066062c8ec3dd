"""Rows that are rounded to 8, 6 or 4 bits a value."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import xxhash
import zarr
from format_reader import hadamard
from formats_support import ECP
from package_support import REPO, assert_same_hits, assert_same_index, clustered

import ecp

# The most that rounding may move a row, as a share of its distance from the mean.
ERRORS = {"q8": 0.012, "q6": 0.045, "q4": 0.16}
METRICS = ["l2", "ip", "cosine"]


def distances(metric, rows, queries):
    rows, queries = np.asarray(rows, "f8"), np.asarray(queries, "f8")
    dots, squares = queries @ rows.T, [(each**2).sum(axis=1) for each in (queries, rows)]
    if metric == "cosine":
        return 1 - dots / np.maximum(np.sqrt(np.outer(*squares)), 1e-300)
    return -dots if metric == "ip" else squares[0][:, None] + squares[1] - 2 * dots


def recall(hits, metric, rows, queries):
    true = distances(metric, rows, queries)
    return (np.take_along_axis(true, hits.ids.astype(int), 1) <= np.sort(true)[:, [9]]).mean()


def decoded(index):
    return np.concatenate([batch.vectors for batch in index.scan()])


def error(found, rows):
    return np.linalg.norm(found - rows) / np.linalg.norm(rows - rows.mean(axis=0))


def command(*args, cwd):
    return subprocess.run([ECP, *map(str, args)], cwd=cwd, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("store", "dim"), [("q8", 5), ("q8", 64), ("q6", 100), ("q6", 31), ("q4", 130)])
def test_an_index_is_that_of_its_decoded_rows(store, dim, metric, build, tmp_path):
    rows, queries = np.split(clustered(620, dim) + 3, [600])
    index = build(rows, store=store, metric=metric, attrs={"odd": np.arange(600) % 2})
    found = index.get(range(600)).vectors
    assert (index.store, index.dtype) == (store, "f32") and error(found, rows) < ERRORS[store]
    index.export(tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["vectors"], found, strict=True)
    np.testing.assert_array_equal(decoded(index), found, strict=True)
    true, exact = distances(metric, found, queries), index.search(queries, exact=True)
    np.testing.assert_allclose(exact.distances, np.sort(true)[:, :10], rtol=1e-4, atol=2e-6)
    np.testing.assert_array_equal(index.search(queries[0], exact=True).ids, exact.ids[0])
    assert recall(index.search(queries), metric, found, queries) > 0.9
    odd = index.search(queries[0], where="odd=1")
    np.testing.assert_allclose(odd.distances, np.sort(true[0, 1::2])[:10], rtol=1e-4, atol=2e-6)
    assert sorted(np.concatenate([page.ids for page in index.cursor(queries[0], 250)])) == list(range(600))
    assert ecp.verify(index.path)["rows"] == 600 == sum(node["rows"] for node in index.tree() if node["level"] == 1)


@pytest.mark.parametrize("metric", METRICS)
def test_zero_and_invalid_rows_are_what_they_are_in_any_store(metric, build):
    rows = clustered(300, 24) + 5
    rows[7], rows[9, 3], rows[11] = 0, np.nan, 1e19
    with pytest.raises(ValueError, match="row 9 holds NaN in column 3"):
        build(rows, store="q4", metric=metric)
    index = build(rows, store="q4", metric=metric, skip_invalid=True)
    assert len(index) == 298 and not index.get(7).vectors.any()
    wanted = {"l2": rows[0] @ rows[0], "ip": 0, "cosine": 1}[metric]
    assert index.search(rows[0], only=[7]).distances[0] == pytest.approx(wanted)
    index.compact(retrain=True)
    assert ecp.verify(index.path)["rows"] == 298


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_equal_rows_are_at_distance_zero(metric, build):
    rows = clustered(300, 48) + 2
    index = build(np.vstack([rows, rows[:40]]), store="q4", metric=metric)
    np.testing.assert_array_equal(np.flatnonzero(~index.dedup(radius=0).keep), np.arange(300, 340))


def test_nothing_rounds_a_row_twice(build, tmp_path):
    rows = clustered(900, 40)
    rows[600:] += 50
    index = build(rows[:400], ids=range(400), store="q4", metric="l2")
    for start in range(400, 900, 100):
        index.add(rows[start : start + 100], ids=range(start, start + 100))
    before = decoded(index)
    assert error(before[600:], rows[600:]) < ERRORS["q4"], "rows far from the first are rounded as finely"
    index.delete(range(100))
    index.compact(retrain=True)
    index.copy(tmp_path / "copy.ecp")
    other = build(rows[:200] - 30, ids=range(1000, 1200), store="q4")
    for made in index, ecp.open(tmp_path / "copy.ecp"), build(index), build(index, metric="cosine", leaf_size=30):
        assert made.store == "q4"
        np.testing.assert_array_equal(decoded(made), before[100:])
    both = np.vstack([decoded(other), before[100:]])
    np.testing.assert_array_equal(decoded(build([other.path, index.path])), both)
    assert build(index, store="q8").info()["recall_ceiling"] < index.info()["recall_ceiling"] + 0.02
    other.add(index)
    np.testing.assert_array_equal(decoded(other), both)


def test_an_index_that_grows_a_row_at_a_time_finds_its_centre(tmp_path):
    rows, index = clustered(40, 32) + 100, ecp.create(tmp_path / "i.ecp", 32, store="q6")
    assert index.search(rows[0]).ids.size == 0
    for row in rows:
        index.add(row[None])
    assert error(decoded(index), rows) < 1.5 * ERRORS["q6"]


@pytest.mark.parametrize(("spread", "slack"), [(1, 0.03), (0.2, 0.08), (0.01, 0.15)])
def test_the_ceiling_is_the_recall_of_an_exact_search(spread, slack, build):
    rng = np.random.default_rng(1)
    points = rng.standard_normal((12, 48))[np.arange(1400) % 12] + spread * rng.standard_normal((1400, 48))
    rows, queries = np.split(points.astype("f4"), [1200])
    index = build(rows, store="q4")
    info, hits = index.info(), index.search(queries)
    assert recall(index.search(queries, exact=True), "l2", rows, queries) == pytest.approx(
        info["recall_ceiling"], abs=slack
    )
    assert recall(hits, "l2", rows, queries) == pytest.approx(hits.expected_recall.mean(), abs=slack)
    assert info["recall_ceiling"] - 0.03 < info["default_recall"] <= info["recall_ceiling"]


def test_copies_tie_and_cost_no_recall(build):
    assert build(np.repeat(clustered(20, 32), 30, axis=0), store="q4").info()["recall_ceiling"] == 1


def test_the_command_says_what_the_ceiling_is_and_refuses_a_target_above_it(tmp_path):
    rows = clustered(700, 32)
    np.savez(tmp_path / "q.npz", test=rows[:20], truth=np.argsort(distances("l2", rows, rows[:20]))[:, :10])
    np.save(tmp_path / "rows.npy", rows)
    built = command("build", "-i", "rows.npy", "--store", "q4", "--format", "json", cwd=tmp_path)
    ceiling, queries = json.loads(built.stdout)["recall_ceiling"], ("--queries", "q.npz", "--dataset", "test")
    for text in built.stderr, command("info", "rows.ecp", cwd=tmp_path).stdout:
        assert f"recall ceiling {ceiling}, default target 0." in text
    assert command("search", "rows.ecp", *queries, "--recall", ceiling, cwd=tmp_path).returncode == 0
    for target, store in (round(ceiling + 0.01, 3), "q6"), (1, "f32"):
        refused = command("search", "rows.ecp", *queries, "--recall", target, cwd=tmp_path)
        assert (
            refused.returncode == 2
            and f"above the {ceiling}" in refused.stderr
            and f"--store {store}" in refused.stderr
        )
    assert "decoded q4 rows" in command("search", "rows.ecp", *queries, "--exact", cwd=tmp_path).stderr
    for more in [], ["--truth", "truth"], ["--calibrate"]:
        done = command("eval", "rows.ecp", *queries, "--recall", 0.99, "--format", "json", *more, cwd=tmp_path)
        report = json.loads(done.stdout)
        assert report["against"] == "decoded rows" and report["points"][0]["recall"] > 0.97


@pytest.mark.parametrize("options", [{"store": "q6", "metric": "cosine"}, {"metric": "hamming"}])
def test_files_are_known_again_and_stages_build_the_same_index(options, build, tmp_path):
    rows = clustered(600, 64) + 1
    rows = np.packbits(rows > 1, axis=1) if options["metric"] == "hamming" else rows.astype("f2")
    (tmp_path / "shards").mkdir()
    for number, shard in enumerate(np.split(rows, 3)):
        np.save(tmp_path / f"shards/e_{number}.npy", shard)
    local = build(tmp_path / "shards", **options)
    staged = ecp.distributed.build(tmp_path / "shards", tmp_path / "staged.ecp", parts=2, **options)
    assert_same_index(staged, local, rows[:30])
    with pytest.raises(ValueError, match="holds these rows already"):
        local.add(tmp_path / "shards/e_1.npy")
    # One file is written again as it was, and the other changes by less than rounding would show.
    np.save(tmp_path / "shards/e_0.npy", rows[:200])
    rows.view("u1")[450, 0] ^= 1
    np.save(tmp_path / "shards/e_2.npy", rows[400:])
    synced = command("sync", local.path, "-i", "shards", "--format", "json", cwd=tmp_path)
    assert [name[-7:] for name in json.loads(synced.stdout)["changed_files"]] == ["e_2.npy"]


def decode_with_numpy(path):
    """The stored rows, as docs/format.md describes them."""
    group = zarr.open_group(path, mode="r")
    manifest = group.attrs["ecp"]
    bits, dim, origins = (manifest["rounding"][key] for key in ("bits", "dim", "origins"))
    stored = np.concatenate([group[part["unit"]["name"]]["vectors"][:] for part in manifest["parts"]])
    numbers = []
    for first in range(0, dim, 64):
        length = -(-min(64, dim - first) // 4)
        planes = np.split(stored[:, first * bits // 8 :][:, : length * bits // 2], bits // 2, axis=1)
        high = [plane >> bits for plane in planes] if bits < 8 else []
        numbers += [plane & (2**bits - 1) for plane in planes]
        numbers += [high[0] + 4 * high[1] + 16 * high[2]] if bits == 6 else high
    words = stored[:, -16:].copy().view("<u4")
    step, factor = ((words[:, [word]] & 0xFFFFFF00).view("<f4") for word in (0, 1))
    points = np.array([[0] * dim, *origins])[words[:, 0] & 0xFF] + step * (
        np.hstack(numbers)[:, :dim] - (2**bits - 1) / 2
    )
    span, half = 2 ** int(np.log2(dim)), dim // 32 * 16
    for turn in reversed(range(2 if span == dim else 3)):
        places = range(turn * span, (turn + 1) * span)
        signs = [1 - 2 * (xxhash.xxh3_64_intdigest(place.to_bytes(8, "little")) % 2) for place in places]
        values = points[:, -span:] if turn == 1 else points[:, :span]
        values[:] = values @ hadamard(span) * signs / span**0.5
        if turn == 2:
            a, b = points[:, :half], points[:, dim // 2 :][:, :half]
            a[:], b[:] = (a + b) / 2**0.5, (a - b) / 2**0.5
    return points * factor


@pytest.mark.parametrize(("store", "dim"), [("q8", 32), ("q6", 70), ("q4", 101)])
def test_the_format_is_as_documented(store, dim, build):
    index = build(clustered(100, dim) + 2, store=store, metric="cosine")
    np.testing.assert_allclose(decode_with_numpy(index.path), decoded(index), atol=1e-4)


@pytest.mark.parametrize(("name", "tolerance"), [("q6", 3), ("hamming", 0)])
def test_a_stored_index_still_means_what_it_did(name, tolerance, tmp_path):
    stored = REPO / f"tests/fixtures/v2/{name}.ecp"
    lines = [json.loads(line) for line in stored.with_suffix(".jsonl").read_text().splitlines()]
    rows, index = np.array([line["vector"] for line in lines]), ecp.open(shutil.copytree(stored, tmp_path / "i.ecp"))
    np.testing.assert_allclose(index.get([line["id"] for line in lines]).vectors, rows, atol=tolerance, rtol=0)
    before = index.search(rows[:50].tolist(), 1, effort=3)
    assert before.ids[:, 0].tolist() == [line["id"] for line in lines[:50]]
    index.compact(retrain=True)
    assert_same_hits(index.search(rows[:50].tolist(), 1, exact=True), before)
