"""The rows and the queries that the stopping rule's forecast is fitted to: real rows, and many kinds of made ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from common import Set

HELD_OUT = 2000
USUAL_KS = "1,10,100,10"


@dataclass
class Rows:
    """Rows to index, more like them, and other queries that suit them."""

    stored: np.ndarray
    held_out: np.ndarray
    metric: str
    others: dict[str, np.ndarray] = field(default_factory=dict)
    leaf_size: int | None = None
    # Whether to ask for many deep answers too.
    deep: bool = False
    # How many of the last rows are added after the build, so that the tree has not seen their like.
    late: int = 0


@dataclass
class Asked:
    """Queries of one kind, and how they are searched."""

    kind: str
    queries: np.ndarray
    ks: str = USUAL_KS
    hidden: int = 0
    radius: bool = False
    where: str | None = None


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, "f4")


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def split(rows: np.ndarray, metric: str, **more) -> Rows:
    return Rows(rows[:-HELD_OUT], rows[-HELD_OUT:], metric, **more)


def mixture(seed: int, count: int | None = None) -> Rows:
    """Clusters of any number, width and spectrum; sometimes bent, shifted, of many lengths, copied or crowded."""
    rng = np.random.default_rng(seed)
    count = (count or int(log_uniform(rng, 2000, 120_000))) + HELD_OUT
    dim = int(rng.choice([2, 3, 8, 16, 32, 32, 48, 64, 64, 128, 256] if count < 200_000 else [16, 32, 64]))
    clusters = 1 if rng.random() < 0.2 else int(log_uniform(rng, 8, count / 10))
    shares = np.arange(1.0, clusters + 1) ** -rng.choice([0, 0, 1])
    of = rng.choice(clusters, count, p=shares / shares.sum())
    widths = log_uniform(rng, 0.15 if dim > 3 else 0.001, 1.5) * np.exp(rng.choice([0, 0, 0.5]) * normal(rng, clusters))
    spectrum = np.arange(1, dim + 1, dtype="f4") ** -float(rng.choice([0, 0, 0.3, 0.6, 1]))
    rows = (normal(rng, clusters, dim)[of] * (clusters > 1) + widths[of, None] * normal(rng, count, dim)) * spectrum
    if rng.random() < 0.2:
        few = max(2, dim // 4)
        rows = np.tanh(rows[:, :few] @ normal(rng, few, dim) / few**0.5) + 0.05 * normal(rng, count, dim)
    if rng.random() < 0.2:
        crowd = rng.random(count) < rng.uniform(0.3, 0.9)
        centre = rows[0] * rng.uniform(0, 1)
        rows[crowd] = centre + log_uniform(rng, 0.001, 0.2) * rows.std(0) * normal(rng, crowd.sum(), dim)
    rows += rng.choice([0, 0, 0.7]) * rows.std() * normal(rng, dim)
    rows *= np.exp(rng.choice([0, 0, 0, 0.2, 0.6]) * normal(rng, count, 1))
    made = split(rows.astype("f4"), str(rng.choice(["l2", "l2", "cosine", "ip"] if dim > 3 else ["l2"])))
    if rng.random() < 0.2:
        times = int(rng.choice([2, 4, 10]))
        made.stored = copied(made.stored[: len(made.stored) // times], times, rng.choice([0, 0.03, 0.15]), rng)
    if rng.random() < 0.15:
        made.leaf_size = int(rng.choice([20, 400]))
    return made


def lengthened(seed: int) -> Rows:
    """A mixture under the inner product, in which a few rows are much longer than the rest."""
    rng, made = np.random.default_rng(seed), plain(seed) if seed % 2 else mixture(seed)
    long = rng.integers(len(made.stored), size=int(log_uniform(rng, 5, 400)))
    made.stored[long] *= log_uniform(rng, 1.5, 12)
    return Rows(made.stored, made.held_out, "ip")


def plain(seed: int) -> Rows:
    """Rows with no structure at all, which is the hardest case for a tree."""
    rng = np.random.default_rng(seed)
    rows = normal(rng, int(log_uniform(rng, 5000, 100_000)) + HELD_OUT, int(rng.choice([16, 24, 32, 64, 128])))
    return split(rows, ["l2", "cosine", "ip"][seed % 3])


def islands(seed: int) -> Rows:
    """Clusters that lie well apart, so that a deep answer has its own cluster whole, and a few rows of many others."""
    rng = np.random.default_rng(seed)
    count, dim = int(log_uniform(rng, 15_000, 60_000)) + HELD_OUT, int(rng.choice([24, 32, 48, 64, 128]))
    centres = normal(rng, int(count / log_uniform(rng, 8, 400)), dim)
    rows = rng.choice(centres, count) + log_uniform(rng, 0.25, 0.9) * normal(rng, count, dim)
    return split(rows, ["l2", "cosine", "ip"][seed % 3], deep=True)


def copied(rows: np.ndarray, times: int, noise: float, rng: np.random.Generator) -> np.ndarray:
    """Each row several times, in random order, with noise of this share of the rows' spread."""
    copies = rng.permutation(np.repeat(rows, times, axis=0))
    return (copies + noise * rows.std(0) * normal(rng, *copies.shape)).astype("f4")


def bags(seed: int) -> Rows:
    """Each row is the sum of a few words, mostly of one topic, as a passage is. Its other queries are single words."""
    rng = np.random.default_rng(seed)
    count, dim = int(log_uniform(rng, 10_000, 120_000)) + HELD_OUT, int(rng.choice([48, 64, 128, 256]))
    topics = int(rng.choice([30, 200, 1000]))
    each = max(2, int(count * rng.uniform(0.1, 0.5)) // topics)
    words = rng.uniform(0.4, 1.2) * normal(rng, topics, 1, dim) + normal(rng, topics, each, dim)
    words *= np.arange(1, dim + 1, dtype="f4") ** -float(rng.choice([0, 0.3, 0.5]))
    topic, length = rng.integers(topics, size=count), rng.integers(2, rng.choice([5, 9, 13]), size=count)
    rows, faithful = np.zeros((count, dim), "f4"), rng.uniform(0.3, 0.8)
    for place in range(length.max()):
        drawn = np.where(rng.random(count) < faithful, topic, rng.integers(topics, size=count))
        rows += words[drawn, (each * rng.random(count) ** 2).astype(int)] * (place < length)[:, None]
    single = unit(rng.choice(words.reshape(-1, dim), 500))
    return split(unit(rows), str(rng.choice(["cosine", "cosine", "l2", "ip"])), others={"keywords": single}, deep=True)


def arrivals(seed: int) -> Rows:
    """Another made set, and then clusters on subjects that are new to it. The rows held out are of those."""
    rng, made = np.random.default_rng(seed), [mixture, islands, bags][seed % 3](seed)
    old = made.stored[:40_000]
    count, dim = int(log_uniform(rng, 100, 0.7 * len(old))), old.shape[1]
    centres = rng.uniform(0.5, 1.3) * normal(rng, int(log_uniform(rng, 1, count / 10)), dim)
    width = log_uniform(rng, 0.15, 1) * np.exp(rng.choice([0, 0.7]) * normal(rng, dim))
    new = old.mean(0) + old.std(0) * (
        rng.choice(centres, count + HELD_OUT) + width * normal(rng, count + HELD_OUT, dim)
    )
    return split(np.concatenate([old, new.astype("f4")]), made.metric, late=count)


def with_late_regions(make: Callable[[], Rows], regions: int) -> Rows:
    """The same rows, but those of a quarter of so many regions come late. The rows held out are of those."""
    rng, made = np.random.default_rng(regions), make()
    rows = unit(made.stored.astype("f4") - made.stored.mean(0, "f4"))
    centres = rng.choice(rows, regions)
    for _ in range(5):
        region = (rows @ centres.T).argmax(1)
        centres = unit(np.eye(regions, dtype="f4")[region].T @ rows)
    late = rng.permutation(made.stored[region % 4 == 0])
    return split(np.concatenate([made.stored[region % 4 > 0], late]), made.metric, late=len(late) - HELD_OUT)


def classifiers(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The weights of ridge classifiers, each of which tells some of a neighbourhood's rows from the others."""
    wanted, weights = rng.choice(rows, count), []
    around = unit(wanted) + rng.uniform(0, 1.5, (count, 1)).astype("f4") * unit(rng.choice(rows, count))
    for target, scores in zip(wanted, around @ rows[:40_000].T, strict=True):
        shown = rows[np.argpartition(-scores, 200)[:200][: rng.integers(20, 200)]]
        labels = np.sign(shown @ target - np.quantile(shown @ target, rng.uniform(0.4, 0.7)))
        weights.append(np.linalg.solve(shown @ shown.T + np.eye(len(shown)), labels) @ shown)
    return unit(np.array(weights))


def real(folder: Path, name: str, count: int, metric: str, dim: int = 0, times: int = 1, leaf_size: int = 0) -> Rows:
    """Rows of a set of datasets.py, perhaps as their `dim` leading components. Its own queries are not used."""
    rng, rows = np.random.default_rng(count), Set(folder / f"{name}.h5").rows
    others = {}
    if name == "tokens":
        # Tokens of one sentence lie side by side, so the rows held out come from the sentences at the end.
        rows = np.concatenate([rows[: min(count, len(rows) - 20 * HELD_OUT)], rows[-20 * HELD_OUT :: 20]])
        others["sentences"] = rng.choice(Set(folder / "gloss.h5").rows, 500)
    else:
        rows = rng.permutation(rows)[: count + HELD_OUT]
    if name == "gloss":
        others["tokens"] = rng.choice(Set(folder / "tokens.h5").rows, 400)
        others["classifiers"] = classifiers(rows[:-HELD_OUT], 600, rng)
        others["profiles"] = np.array([rng.choice(rows[:-HELD_OUT], rng.integers(3, 7)).mean(0) for _ in range(600)])
    if name in ("gloss", "tokens"):
        others["keywords"] = rng.permutation(np.load(folder / "keywords.npy"))[: 1500 if name == "gloss" else 400]
    if dim:
        basis = np.linalg.eigh(np.cov(rows[:: len(rows) // 10_000].astype("f4").T))[1][:, -dim:].astype("f4")
        rows = np.concatenate([block.astype("f4") @ basis for block in np.array_split(rows, 20)])
        others = {kind: queries.astype("f4") @ basis for kind, queries in others.items()}
    made = split(rows, metric, others=others, leaf_size=leaf_size or None)
    if times > 1:
        made.stored = copied(made.stored, times, 0.15, rng)
    return made


def recipes(folder: Path) -> dict[str, Callable[[], Rows]]:
    """Names that start with `real` are of real rows."""
    settings = [
        ("gloss", 120_000, "cosine"),
        ("gloss", 10_000, "cosine"),
        ("gloss", 40_000, "cosine", 0, 4),
        ("gloss", 110_000, "l2", 96),
        ("gloss", 20_000, "cosine", 192, 8),
        ("gloss", 60_000, "cosine", 256, 2),
        ("tokens", 300_000, "cosine"),
        ("tokens", 200_000, "ip", 128),
        ("tokens", 1_000_000, "cosine", 96),
        ("tokens", 600_000, "l2", 64, 1, 30),
        ("fashion", 60_000, "l2"),
        ("xlmr", 150_000, "ip"),
        ("xlmr", 140_000, "cosine", 100),
    ]
    return (
        {f"real{place}": partial(real, folder, *setting) for place, setting in enumerate(settings)}
        | {f"mixture{seed}": partial(mixture, seed) for seed in range(110)}
        | {f"large{seed}": partial(mixture, seed, 700_000) for seed in range(200, 203)}
        | {f"plain{seed}": partial(plain, seed) for seed in range(12)}
        | {f"lengthened{seed}": partial(lengthened, seed) for seed in range(300, 320)}
        | {f"islands{seed}": partial(islands, seed) for seed in range(30)}
        | {f"bags{seed}": partial(bags, seed) for seed in range(14)}
    )


def late_recipes(folder: Path) -> dict[str, Callable[[], Rows]]:
    """Sets that gain rows in new regions after their build."""
    late = [(("gloss", 60_000, "cosine"), 24), (("fashion", 40_000, "l2"), 8), (("tokens", 80_000, "cosine"), 100)]
    made = {f"arrivals{seed}": partial(arrivals, seed) for seed in range(400, 448)}
    return made | {f"real-late{n}": partial(with_late_regions, partial(real, folder, *each), n) for each, n in late}


def asked(rows: Rows, count: int) -> Iterator[Asked]:
    """About `count` queries of each kind. The conditions are on `chance`, which is random, and `side`, which is not."""
    rng = np.random.default_rng(1)

    def stored(count: int = count) -> np.ndarray:
        return rng.choice(rows.stored, count).astype("f4")

    def fresh(count: int = count) -> np.ndarray:
        return rng.choice(rows.held_out, count).astype("f4")

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1))

    sample = stored(4000)
    mean, dim = sample.mean(0), sample.shape[1]

    def noise() -> np.ndarray:
        return sample.std(0) * normal(rng, count, dim)

    def as_long_as(offsets: np.ndarray, others: np.ndarray) -> np.ndarray:
        return mean + unit(offsets) * np.linalg.norm(others - mean, axis=1, keepdims=True)

    yield Asked("held-out", rows.held_out[: 8 * count], "1,10,100,1,10,3,30,10,100,500")
    yield from (Asked(kind, queries) for kind, queries in rows.others.items())
    yield from (Asked(f"hidden{n}", fresh(count * share // 2), hidden=n) for n, share in [(20, 1), (100, 3), (500, 1)])
    yield from (
        Asked(f"mean{n}", sum(stored(count // 2 if n != 4 else count) for _ in range(n)) / n) for n in (2, 4, 10)
    )
    yield Asked("mean-of-others", sum(fresh(count // 2) for _ in range(3)) / 3)
    yield Asked("noisy", fresh() + between(0.3, 1.5) * noise())
    yield Asked("difference", fresh(count // 2) - stored(count // 2) + mean * (rows.metric == "l2"))
    yield Asked("shifted", mean + between(0.3, 1.5) * (fresh() - mean) + 0.7 * noise()[0])
    yield Asked("twin", stored() + np.exp(between(-5, 0)) * noise(), "1,1,3,10")
    yield Asked("twin-radius", stored() + np.exp(between(-5, 0)) * noise(), "1", radius=True)
    yield Asked("radius", fresh(), "1,1,3,10,100", radius=True)
    yield Asked("side", fresh(), where="side>0.8")
    for share in (0.9, 0.1, 0.01):
        if share * len(rows.stored) > 500:
            yield Asked(f"chance{round(100 * share)}", fresh(count // 2), where=f"chance<{share}")
    if dim >= 16:
        variances, axes = np.linalg.eigh(np.cov(sample.T))
        queries = fresh()
        whitened = ((queries - mean) @ axes * (variances + 0.1 * variances.mean()) ** -between(0.3, 1)) @ axes.T
        yield Asked("whitened", as_long_as(whitened, queries))
        queries = fresh()
        near = sample[np.argsort((sample**2).sum(1) - 2 * queries @ sample.T)[:, :5]].mean(1)
        yield Asked("residual", as_long_as(queries - mean - between(0.5, 1) * (near - mean), queries))
        yield Asked("masked", np.where(rng.random((count, dim)) < between(0.3, 0.8), mean, fresh()))
    yield Asked("central", mean + np.exp(between(-5, -0.7)) * (fresh() - mean + noise()))
    yield Asked("far", mean + np.exp(between(0.5, 4)) * (fresh() - mean + between(0, 2) * noise()))
    if rows.deep:
        yield Asked("deep", fresh(8 * count), "30,100,300,1000")
        yield Asked("deep-hidden", fresh(8 * count), "1,10,100,300", hidden=100)
