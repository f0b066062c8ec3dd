"""An index is a zarr group, which zarr-python reads with no ecp code."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import zarr
from package_support import clustered

SLOTS = 16
NO_ROW = 2**32 - 1


def read_ids(group, table):
    count = table["rows"]["end"] - table["rows"]["start"]
    if table["first_id"] is not None:
        return list(range(table["first_id"], table["first_id"] + count))
    unit = group[table["unit"]["name"]]
    values = unit["ids"][:].tolist()
    if "ids_text" not in unit:
        return values
    text = unit["ids_text"][:].tobytes()
    return [text[start:end].decode() for start, end in zip([0, *values], values, strict=False)]


def read_leaves(group, segments, count):
    leaves = np.full(count, -1)
    for unit in (group[segment["unit"]["name"]] for segment in segments):
        for leaf, first, codes, _ in unit["lists"][:].tolist():
            # A block ends with a bias, a scale and a row for each slot. An odd scale marks a row's second code.
            words = unit["codes"][first : first + -(-codes // SLOTS)][:, -12 * SLOTS :].copy().view("<u4")
            scales, rows = words[:, SLOTS : 2 * SLOTS], words[:, 2 * SLOTS :]
            leaves[rows[(rows != NO_ROW) & (scales % 2 == 0)]] = leaf
    return leaves


def read_index(path):
    """The vectors, the ids and the leaves of the live rows."""
    group = zarr.open_group(path, mode="r")
    manifest = group.attrs["ecp"]
    vectors = np.concatenate([group[part["unit"]["name"]]["vectors"][:] for part in manifest["parts"]])
    ids = np.array([id for table in manifest["tables"] for id in read_ids(group, table)], object)
    live = np.ones(len(vectors), bool)
    for unit in manifest["deleted"]:
        live[group[unit["name"]]["rows"][:]] = False
    return vectors[live], ids[live].tolist(), read_leaves(group, manifest["segments"], len(vectors))[live]


@pytest.mark.parametrize(
    "ids",
    [list(range(1100)), list(range(5000, 600, -4)), [f"é{row}" for row in range(1100)]],
    ids=["rows", "u64", "text"],
)
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_zarr_python_reads_the_vectors_ids_and_leaves(ids, dtype, build, tmp_path):
    rows = clustered(1100, 40).astype(dtype)
    index = build(rows[:1000], ids=ids[:1000] if ids[0] else None)
    index.add(rows[1000:], ids=ids[1000:] if ids[0] else None)
    index.delete(ids[:7])
    index.export(tmp_path / "leaves.npz", what="assignments")

    vectors, found_ids, leaves = read_index(index.path)
    np.testing.assert_array_equal(vectors, rows[7:], strict=True)
    assert found_ids == ids[7:]
    np.testing.assert_array_equal(leaves, np.load(tmp_path / "leaves.npz")["leaf"])
    assert len(set(leaves)) == index.info()["leaves"] > 1


def hadamard(size):
    return np.ones((1, 1)) if size == 1 else np.kron([[1, 1], [1, -1]], hadamard(size // 2))


def positions(model, rows, metric):
    """The rows in the model's space, and their lifts."""
    width = model["offsets"].shape[1]
    span = 1 << (width.bit_length() - 1)
    (scale, _), origin, factors = np.split(model["space"][:].astype("f8"), [2, 2 + width])
    x = np.pad(rows.astype("f8"), [(0, 0), (0, width - rows.shape[1])])
    lengths = np.linalg.norm(x, axis=1)
    x = scale * (x / lengths[:, None] if metric == "cosine" else x) - origin
    for turn, signs in enumerate(factors.reshape(-1, span)):
        if turn == 2:
            a, b = np.hsplit(x, 2)
            x = np.hstack([a + b, a - b]) / np.sqrt(2)
        part = x[:, -span:] if turn == 1 else x[:, :span]
        part[:] = (part * signs) @ hadamard(span)
    return x, -((scale * lengths) ** 2) * (metric == "ip")


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_the_codes_of_the_stored_indexes_are_as_the_format_page_says(metric):
    path = Path(__file__).parents[1] / f"fixtures/v1/{metric}.ecp"
    group = zarr.open_group(path, mode="r")
    manifest = group.attrs["ecp"]
    text = (path / "zarr.json").read_bytes()
    assert zlib.crc32(text.split(b'"ecp":', 1)[1][:-2]) == group.attrs["ecp_crc32"]
    model = group[manifest["model"]["unit"]["name"]]
    links, nodes = model["links"][:].tolist(), model["offsets"][:] * model["factors"][:, :1].astype("f8")
    for branch, (first, count) in enumerate(links):
        nodes[first : first + count] += nodes[branch]
    stored = np.concatenate([group[part["unit"]["name"]]["vectors"][:] for part in manifest["parts"]])
    (x, lifts), checked = positions(model, stored, metric), 0
    for unit in (group[segment["unit"]["name"]] for segment in manifest["segments"]):
        blocks = unit["codes"][:]
        for leaf, first, codes, _ in unit["lists"][:].tolist():
            for slot in range(codes):
                block, centroid = blocks[first + slot // SLOTS], nodes[len(links) + leaf]
                bits = np.unpackbits(block[slot % SLOTS : -12 * SLOTS : SLOTS], bitorder="little")
                signs, *second = (2.0 * bits - 1).reshape(2 if len(centroid) <= 192 else 1, len(centroid))
                words = block[-12 * SLOTS :].view("<u4")[slot % SLOTS :: SLOTS].copy()
                (bias, scale), residual = words[:2].view("<f4"), x[words[2]] - centroid
                assert (signs * residual > -1e-5).all()
                assert all((more * (residual - signs * np.mean(residual**2) ** 0.5) > -1e-5).all() for more in second)
                b = signs + sum(second) / 2
                assert scale == pytest.approx(2 * (residual @ residual) / max(b @ residual, 1e-30), abs=1e-4)
                assert bias == pytest.approx(residual @ residual + scale * b @ centroid + lifts[words[2]], abs=1e-4)
                checked += 1
    assert checked >= len(stored)
