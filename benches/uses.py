#!/usr/bin/env python3
"""Measures the recall that a target delivers, and the leaves that it takes, for many uses of an index.

It prints a JSON line for each use, k and target. `fewest` is the lowest mean of leaves at which `--effort` reaches the
target, which is known only in hindsight.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import Set, show
from made_sets import normal, unit

import ecp

QUERIES = 1000
CALIBRATING = 300
FEEDBACK_ROUNDS = 5


@dataclass
class Use:
    name: str
    index: ecp.Index
    queries: np.ndarray
    # The nearest rows that each query excludes.
    seen: int = 0


class Exam:
    """A use, with the distances of its true neighbours."""

    def __init__(self, use: Use, deepest: int) -> None:
        truth = use.index.search(use.queries, k=use.seen + deepest, exact=True)
        self.use, self.distances = use, truth.distances[:, use.seen :]
        self.seen = [ecp.Filter.exclude(ids[: use.seen]) for ids in truth.ids] if use.seen else []

    def sit(self, k: int, **depth: float) -> tuple[float, float, float]:
        """The recall, the mean of leaves, and the expected recall. An exact pass counts as every leaf."""
        index, queries = self.use.index, self.use.queries
        answers = [
            index.search(query, k=k, where=seen, **depth)
            for query, seen in zip(queries, self.seen or [None] * len(queries), strict=True)
        ]
        last = self.distances[:, [k - 1]]
        found = np.array([hits.distances for hits in answers]) <= last + 1e-6 * abs(last)
        leaves = index.info()["leaves"]
        scanned = [leaves if hits.expected_recall == 1 else hits.stats["leaves"] for hits in answers]
        return float(found.mean()), float(np.mean(scanned)), float(np.mean([hits.expected_recall for hits in answers]))

    def fewest(self, k: int, target: float, near: float) -> float:
        effort, tried = max(1, round(near)), {}
        while effort not in tried:
            tried[effort] = self.sit(k, effort=effort)
            effort = max(1, int(effort / 1.5)) if tried[effort][0] >= target else round(effort * 1.5)
            if min(each[0] for each in tried.values()) < target <= max(each[0] for each in tried.values()):
                break
        recalls, leaves, _ = np.array(sorted(tried.values())).T
        return float(np.exp(np.interp(target, recalls, np.log(leaves))))


def feedback(index: ecp.Index, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The weights of a ridge classifier, after rounds in which a user marks the hits that are most like `wanted`."""
    weights, marked = wanted + normal(np.random.default_rng(len(rows)), len(wanted)) / len(wanted) ** 0.5, set()
    for _ in range(FEEDBACK_ROUNDS):
        marked.update(index.search(weights, k=20).ids.tolist())
        shown = rows[sorted(marked)]
        likeness = shown @ wanted
        labels = np.where(likeness > np.median(likeness), 1.0, -1.0)
        weights = (np.linalg.solve(shown @ shown.T + np.eye(len(shown)), labels) @ shown).astype("f4")
    return weights


def text_uses(data: Path, build: Callable[..., ecp.Index]) -> Iterator[Use]:
    rng, gloss, words = np.random.default_rng(7), Set(data / "gloss.h5"), Set(data / "words.h5").queries
    index = build(gloss.rows, "cosine")
    means = rng.choice(gloss.rows, (QUERIES, 4)).mean(axis=1)
    yield Use("held-out glosses", index, gloss.queries)
    yield Use("keywords", index, words)
    yield Use("classifier", index, np.array([feedback(index, gloss.rows, query) for query in gloss.queries[:400]]))
    yield Use("mean of four", index, means)
    yield Use("nearest excluded", index, gloss.queries, seen=100)
    for name, queries in [("keywords", words), ("mean of four", means)]:
        with index.writer() as writer:
            writer.calibrate(queries[:CALIBRATING])
        index.refresh()
        yield Use(f"{name}, calibrated", index, queries[CALIBRATING:])
        yield Use(f"glosses, calibrated on {name}", index, gloss.queries)
    copies = np.repeat(rng.permutation(gloss.rows)[:40_000], 4, axis=0)
    index = build(rng.permutation(copies + 0.15 * unit(normal(rng, *copies.shape))), "cosine")
    yield Use("near-copies", index, gloss.queries)
    yield Use("keywords, near-copies", index, words)
    yield Use("sentences against tokens", build(Set(data / "tokens.h5").rows[:300_000], "cosine"), gloss.queries)


def made_uses(build: Callable[..., ecp.Index]) -> Iterator[Use]:
    rng, count = np.random.default_rng(7), 50_000
    rows = np.where(rng.random((count + QUERIES, 1)) < 0.8, 0.01, 10).astype("f4") * normal(rng, count + QUERIES, 32)
    yield Use("tight blob", build(rows[:count], "l2"), rows[count:])
    places = rng.uniform([-60, -180], [60, 180], (20, 2))[rng.integers(20, size=4 * count + QUERIES)]
    places = (places + 0.05 * normal(rng, *places.shape)).astype("f4")
    yield Use("cities", build(places[QUERIES:], "l2"), places[:QUERIES])

    def clusters(width: float) -> np.ndarray:
        return rng.choice(normal(rng, 400, 64), count + QUERIES) + width * normal(rng, count + QUERIES, 64)

    index, rows = build(clusters(0.3)[:count], "l2"), clusters(0.7)
    index.add(rows[:count], ids=np.arange(count), replace=True)
    yield Use("every row replaced", index, rows[count:])
    index, rows = build(clusters(0.5)[:count], "l2"), clusters(0.5)
    index.add(rows[: count // 5])
    yield Use("new subjects, added later", index, rows[count:])
    for times in (3, 10):
        index = build(normal(rng, count, 64), "ip")
        index.add(times * normal(rng, 50, 64))
        yield Use(f"rows {times} times as long", index, normal(rng, QUERIES, 64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of datasets.py")
    parser.add_argument("uses", nargs="+", help="text, made, or the name of a set, for its own queries")
    parser.add_argument("-k", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--targets", type=float, nargs="+", default=[0.9, 0.95, 0.99])
    parser.add_argument("--fewest-at", type=float, nargs="*", default=[0.9, 0.95], help="targets that get `fewest`")
    parser.add_argument("--optimize", action="store_true", help="optimize each index after it is built")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def build(rows: np.ndarray, metric: str) -> ecp.Index:
            index = ecp.build(rows, Path(folder) / "index", metric=metric, force=True)
            if args.optimize:
                index.optimize()
            return index

        def uses_of(name: str) -> Iterator[Use]:
            if name in ("text", "made"):
                yield from text_uses(args.data, build) if name == "text" else made_uses(build)
            else:
                each = Set(args.data / f"{name}.h5")
                yield Use(name, build(each.rows, each.metric), each.queries)

        for use in (use for name in args.uses for use in uses_of(name)):
            exam = Exam(use, max(args.k))
            for k, target in ((k, target) for k in args.k for target in args.targets):
                recall, leaves, expected = exam.sit(k, recall=target)
                fewest = exam.fewest(k, target, leaves) if target in args.fewest_at else None
                show(use=use.name, k=k, target=target, recall=recall, expected=expected, leaves=leaves, fewest=fewest)


if __name__ == "__main__":
    main()
