#!/usr/bin/env python3
"""Makes sets of other shapes from the tokens set, beside it.

| set       | made by                                                                       |
|-----------|-------------------------------------------------------------------------------|
| d96       | a random orthogonal projection of 300,000 rows                                |
| d1536     | joining 4 successive rows, which mostly come from one sentence, 60,000 times  |
| d3072     | joining 8 successive rows, 40,000 times                                       |
| synthetic | mixing and perturbing rows: npy shards of a million f16 rows, and two of queries |
"""

import argparse
from pathlib import Path

import numpy as np
from common import Set
from datasets import QUERIES, save

SHARD = 1_000_000


def projected(tokens: Set, dim: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((tokens.rows.shape[1], dim)))[0].astype("f4")
    return tokens.rows[:count].astype("f4") @ basis, tokens.read("test").astype("f4") @ basis


def joined(tokens: Set, dim: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = tokens.rows.reshape(-1, dim)
    return rows[:count].astype("f4"), rows[count + 10 :: 10][:QUERIES].astype("f4")


def mixed(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each is a row, plus up to half of another, plus noise of a tenth of the values' spread."""
    noise = 0.1 * rows[:1000].astype("f4").std() * rng.standard_normal((8192, rows.shape[1]), "f4")
    out = np.empty((count, rows.shape[1]), "f2")
    for block in np.array_split(out, count // 1000 + 1):
        first, second = rows[rng.integers(len(rows), size=(2, len(block)))].astype("f4")
        block[:] = first + 0.5 * rng.random((len(block), 1), "f4") * second + noise[rng.integers(8192, size=len(block))]
    return out


def synthetic(tokens: Set, millions: int) -> None:
    folder = tokens.path.with_name("synthetic")
    folder.mkdir(exist_ok=True)
    # A query made as the rows are has many near copies among them. One made from a held-out row has none.
    np.save(folder / "queries.npy", mixed(tokens.rows, 500, np.random.default_rng(1 << 32)))
    np.save(folder / "unlike.npy", mixed(tokens.read("test"), 500, np.random.default_rng(1 << 32)))
    for shard in range(millions):
        np.save(folder / f"rows_{shard}.npy", mixed(tokens.rows, SHARD, np.random.default_rng(shard)))


def main() -> None:
    shapes = {"d96": (projected, 96, 300_000), "d1536": (joined, 1536, 60_000), "d3072": (joined, 3072, 40_000)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("sets", nargs="+", choices=[*shapes, "synthetic"])
    parser.add_argument("--millions", type=int, default=20, help="of synthetic rows")
    args = parser.parse_args()
    tokens = Set(args.tokens)
    for name in args.sets:
        if name == "synthetic":
            synthetic(tokens, args.millions)
        else:
            make, dim, count = shapes[name]
            save(tokens.path.with_name(f"{name}.h5"), *make(tokens, dim, count), "cosine")


if __name__ == "__main__":
    main()
