"""An exact number of clusters, and browsing the tree, against NumPy."""

import pickle
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from package_support import clustered

import ecp
from ecp import Filter


def clusters_of(index, folder):
    index.export(folder / "centroids.npy", what="centroids", force=True)
    index.export(folder / "assignments.npz", what="assignments", force=True)
    return np.load(folder / "centroids.npy"), dict(np.load(folder / "assignments.npz"))


def squares(rows, centroids):
    return np.square(rows[:, None].astype("f8") - centroids).sum(axis=2)


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


@pytest.mark.parametrize("count", [1, 2, 37, 300])
def test_there_are_exactly_as_many_clusters_as_were_asked_for(build, tmp_path, count):
    rows = noise(0, 900, 12)
    index = build(rows, leaves=count)
    centroids, assigned = clusters_of(index, tmp_path)
    assert index.info()["leaves"] == len(centroids) == len(np.unique(assigned["leaf"])) == count
    to_all = squares(rows, centroids)
    np.testing.assert_allclose(assigned["distance"], to_all[np.arange(900), assigned["leaf"]], rtol=1e-4, atol=1e-6)
    assert assigned["distance"].mean() <= 1.001 * to_all.min(axis=1).mean()


@pytest.mark.parametrize("width", [1e-1, 1e-3])
def test_each_of_many_separate_groups_gets_one_centroid(build, tmp_path, width):
    groups = np.arange(1200) % 60
    _, assigned = clusters_of(build(5 * noise(1, 60, 8)[groups] + width * noise(2, 1200, 8), leaves=60), tmp_path)
    assert len(set(zip(groups, assigned["leaf"], strict=True))) == len(set(assigned["leaf"])) == 60


def test_few_distinct_rows_are_a_cluster_each(build, tmp_path):
    # The sample is likely to miss some of the single rows, and two of them are close.
    rows = np.zeros((70_000, 2), "f4")
    rows[5000::10_000] = [[1, 0], [0, 2], [3, 3], [-4, 0], [9, 9], [9, 9.01], [0, -7]]
    centroids, assigned = clusters_of(build(rows, leaves=20), tmp_path)
    assert len(centroids) == len(set(assigned["leaf"])) == 8
    np.testing.assert_allclose(centroids[assigned["leaf"]], rows, atol=1e-4)


def test_clusters_depend_on_neither_threads_nor_stages_and_outlast_retraining(build, tmp_path):
    rows = clustered(1500, 8)
    np.save(tmp_path / "rows.npy", rows)
    index = build(rows, leaves=11, threads=1)
    expected, _ = clusters_of(index, tmp_path)
    np.testing.assert_array_equal(clusters_of(build(rows, leaves=11, threads=3), tmp_path)[0], expected)
    stages = ["plan --input rows.npy --output staged.ecp --parts 1 --leaves 11"]
    for stage in [*stages, "encode staged.ecp --part 0", "commit staged.ecp"]:
        subprocess.run([sys.executable, "-m", "ecp", "stage", *stage.split()], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(clusters_of(ecp.open(tmp_path / "staged.ecp"), tmp_path)[0], expected)
    index.add(rows + 1)
    index.compact(retrain=True)
    assert index.info()["leaves"] == 11


@pytest.mark.parametrize("other", [{"leaf_size": 5}, {"leaders": "random"}, {"centroids": noise(3, 2, 4)}])
def test_leaves_are_chosen_in_only_one_way(build, other):
    with pytest.raises(ValueError, match=f"leaves= and {next(iter(other))}="):
        build(noise(4, 50, 4), leaves=3, **other)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("shape", [{"leaf_size": 12, "levels": 3}, {"leaves": 30, "levels": 2}])
def test_the_tree_agrees_with_the_assignments_and_with_its_filters(build, tmp_path, metric, shape):
    rows = clustered(700, 8)
    index = build(rows[:600], ids=[f"r{row}" for row in range(600)], metric=metric, **shape)
    index.add(rows[600:] * 3, ids=[f"r{row}" for row in range(600, 700)], auto_compact=False)
    index.delete([f"r{row}" for row in range(0, 700, 7)], auto_compact=False)
    nodes, (centroids, assigned) = index.tree(), clusters_of(index, tmp_path)
    ids, vectors = assigned["ids"], index.get(assigned["ids"].tolist()).vectors
    own = centroids[assigned["leaf"]]
    cosines = (vectors * own).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(own, axis=1)
    expected = 1 - cosines if metric == "cosine" else np.square(vectors - own).sum(axis=1)
    np.testing.assert_allclose(assigned["distance"], expected, rtol=1e-4, atol=1e-5)

    below = [set() for _ in nodes]
    for node in reversed(nodes):
        mine, members = assigned["leaf"] == node["leaf"], below[node["node"]]
        members |= set(ids[mine])
        if mine.any():
            assert node["central_id"] == ids[mine][assigned["distance"][mine].argmin()]
        if node["parent"] is not None:
            below[node["parent"]] |= members
            assert node["level"] == nodes[node["parent"]]["level"] + 1
        under = pickle.loads(pickle.dumps(Filter.under(node["node"])))
        assert node["rows"] == len(members) == index.count(where=under)
        assert node["central_id"] in (members or {None})
        assert {id for batch in index.scan(where=under) for id in batch.ids} == members
        assert set(index.search(rows[1], k=700, where=under).ids) == members
    assert (nodes[0]["parent"], nodes[0]["rows"]) == (None, 600)

    index.export(tmp_path / "tree.parquet", what="tree")
    assert pq.read_table(tmp_path / "tree.parquet").to_pylist() == nodes
    with pytest.raises(ValueError, match=f"no node {len(nodes)}"):
        index.count(where=Filter.under(len(nodes)))


def test_the_central_row_of_a_branch_is_the_nearest_to_its_centre(build):
    rows = noise(5, 400, 3)
    assert build(rows).tree()[0]["central_id"] == squares(rows, rows.mean(axis=0)).argmin()


def test_the_command_counts_the_rows_under_a_node(build):
    index = build(clustered(500, 8), leaf_size=50)
    command = [sys.executable, "-m", "ecp", "count", index.path, "--under", "2"]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) == index.tree()[2]["rows"]


def test_the_rows_under_a_node_can_be_deleted(build):
    index = build(clustered(500, 8), leaf_size=50)
    before = index.tree()
    assert index.delete(where=Filter.under(2), auto_compact=False) == before[2]["rows"] > 0
    assert index.tree()[1:] == [before[1], before[2] | {"rows": 0, "central_id": None}, *before[3:]]


def test_a_node_of_a_tree_that_a_commit_has_replaced_is_refused(build):
    index = build(clustered(500, 8), leaf_size=50)
    old = Filter.under(index.tree()[2]["node"])
    index.add(noise(6, 600, 8))
    with pytest.raises(ValueError, match="ask for the tree again"):
        index.delete(where=old)
    root, *others = index.tree()
    assert index.count(where=Filter.under(root["node"])) == len(index) == 1100
    assert others[0]["parent"] == root["node"]
    assert [index.count(where=Filter.under(node["node"])) for node in others] == [node["rows"] for node in others]
