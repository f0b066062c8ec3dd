"""An index is a zarr group, which zarr-python reads with no ecp code."""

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
