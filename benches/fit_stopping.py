#!/usr/bin/env python3
"""Fits one of the stopping rule's forecasts, and writes its weights into ecp_core/src/stopping.

It traces searches on the sets of made_sets.py, and fits a network to the share of the neighbours that each had missed.
Build the tracer first, with `cargo build --release --example trace`. Traces that are in the work folder are kept, so
empty it when the forecast's inputs change, and use another for the kind `linked`.
"""

import argparse
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import run_ecp
from made_sets import Asked, Rows, asked, late_recipes, recipes

ROOT = Path(__file__).resolve().parent.parent
# The columns of a trace that come before the inputs.
QUERY, K, LEAVES, MISSED, INPUTS = range(5)
HIDDEN = 64
# The outputs are for these doublings of the leaves. The first decides when to stop, so it counts most in the loss.
DOUBLINGS, OUTPUT_SHARES = [0, 1, 2], np.array([2, 0.6, 0.4], "f4")
# There are few real sets beside the many made ones, so each of their looks counts as this many.
REAL_WEIGHT = 5
# These kinds of query are what users mostly ask. The looks of the others, which fill the gaps, count for this share.
OTHER_WEIGHT = 0.4
USUAL_KINDS = {
    "deep",
    "deep-hidden",
    "held-out",
    "keywords",
    "sentences",
    "classifiers",
    "profiles",
    "hidden100",
    "mean4",
}
# The range of an input leaves out this share of the looks at each end.
OUTSIDE = 1e-4
# An input may be constant in one kind of search.
LEAST_DEVIATION = 0.1
# This share of the optimized sets get some of their rows afterwards, and those have no links.
PARTLY_LINKED = 0.3
# For each kind of forecast: its file, and the search that it is for.
KINDS = {
    "usual": ("weights", "of the usual kind"),
    "late": ("late_weights", "that finds rows newer than the tree"),
    "linked": ("linked_weights", "that follows links"),
}
STEPS, BATCH, RATE, DECAY = 50_000, 1024, 0.01, 0.02


def build(rows: Rows, folder: Path, linked: bool) -> Path:
    """Indexes the rows, with the attributes that conditions are on."""
    rng, count, index = np.random.default_rng(0), len(rows.stored), folder / "index"
    direction = rows.stored[0].astype("f4") - rows.stored[count // 2]
    side = (rows.stored @ direction).argsort().argsort() / count
    columns = {"rows": rows.stored, "chance": rng.random(count), "side": side}
    rng, late = np.random.default_rng(count), np.arange(count) >= count - rows.late
    if linked and not rows.late and rng.random() < PARTLY_LINKED:
        late = columns[rng.choice(["chance", "side"])] < rng.choice([0.03, 0.1, 0.3, 0.5])

    def given(wanted: np.ndarray) -> list[object]:
        np.savez(folder / "rows.npz", **{name: column[wanted] for name, column in columns.items()})
        return ["--input", folder / "rows.npz", "--dataset", "rows", "--attrs", "chance,side", "--threads", 1]

    leaves = ["--leaf-size", rows.leaf_size] if rows.leaf_size else []
    run_ecp("build", *given(~late), "--output", index, "--force", "--metric", rows.metric, *leaves)
    if linked:
        run_ecp("optimize", index, "--threads", 1)
    if late.any():
        run_ecp("add", index, *given(late), "--no-compact")
    if linked and rows.late and rng.random() < 0.5:
        run_ecp("optimize", index, "--threads", 1)
    return index


def following_links(each: Asked, most_k: int) -> Asked | None:
    """The like of these searches that follows links, if there is one."""
    if each.radius or each.where not in (None, "chance<0.9"):
        return None
    return replace(each, ks=",".join(str(min(int(k), most_k)) for k in each.ks.split(",")))


def trace(data: Path, work: Path, tracer: Path, linked_k: int, name: str) -> None:
    """With a `linked_k`, the index is optimized, and no search is for more."""
    if (work / name).exists():
        return
    rows, folder = (recipes(data) | late_recipes(data))[name](), work / f"{name}.partial"
    folder.mkdir(parents=True, exist_ok=True)
    index = build(rows, folder, linked_k > 0)
    # A trace scans every leaf, so large sets get fewer.
    count = (100 if name.startswith("real") else 32) // (2 if len(rows.stored) > 500_000 else 1)
    for each in filter(None, (following_links(one, linked_k) if linked_k else one for one in asked(rows, count))):
        np.save(folder / "queries.npy", each.queries[: 4 * count if len(rows.stored) > 500_000 else None].astype("f4"))
        how = [each.ks, str(each.hidden), "radius" if each.radius else "top", *filter(None, [each.where])]
        subprocess.run([tracer, index, folder / "queries.npy", folder / f"{each.kind}.f32", *how], check=True)
    shutil.rmtree(index)
    (folder / "rows.npz").unlink()
    folder.rename(work / name)


def targets(looks: np.ndarray) -> np.ndarray:
    """What each look had missed, and what its search had missed after each of the doublings."""
    place = 100 * looks[:, QUERY].astype("f8") + np.log2(looks[:, LEAVES])
    last = np.searchsorted(place, 100 * looks[:, QUERY].astype("f8") + 99) - 1
    later = [np.interp(place + more, place, looks[:, MISSED]) * (place + more <= place[last]) for more in DOUBLINGS]
    return np.stack(later, axis=1).astype("f4")


def weight_of(file: Path) -> float:
    return (REAL_WEIGHT if file.parent.name.startswith("real") else 1) * (
        1 if file.stem in USUAL_KINDS else OTHER_WEIGHT
    )


def sigmoid(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(odds, -30, 30)))


def relevance(inputs: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """Less weight for looks that a rough, linear forecast puts far from where searches stop."""
    terms = np.c_[inputs, np.ones(len(inputs), "f4")]
    some, weights = terms[::16].astype("f8"), np.zeros(terms.shape[1])
    for _ in range(8):
        p = sigmoid(some @ weights)
        weights += np.linalg.solve((some.T * (p * (1 - p))) @ some + np.eye(len(weights)), some.T @ (missed[::16] - p))
    p = sigmoid(terms @ weights.astype("f4"))
    return np.clip(p / 0.01, 0.2, 1) * np.clip(0.2 / p, 0.25, 1)


def fit(inputs: np.ndarray, missed: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The weights and biases of both layers, by Adam on the cross entropy."""
    rng = np.random.default_rng(0)
    shapes = [(inputs.shape[1], HIDDEN), (HIDDEN,), (HIDDEN, len(DOUBLINGS)), (len(DOUBLINGS),)]
    net = [rng.uniform(-0.18, 0.18, shape).astype("f4") for shape in shapes]
    means, squares = [np.zeros_like(part) for part in net], [np.zeros_like(part) for part in net]
    drawn = rng.permutation(np.repeat(np.arange(len(inputs)), rng.poisson(weights / weights.mean() * 2)))
    for step in range(STEPS):
        batch = drawn[step * BATCH % (len(drawn) - BATCH) :][:BATCH]
        x = inputs[batch]
        hidden = np.maximum(x @ net[0] + net[1], 0)
        errors = (sigmoid(hidden @ net[2] + net[3]) - missed[batch]) * OUTPUT_SHARES / BATCH
        back = errors @ net[2].T * (hidden > 0)
        rate = RATE * min(1, (step + 1) / 500) * (1 - step / STEPS) ** 2
        slopes = [x.T @ back, back.sum(0), hidden.T @ errors, errors.sum(0)]
        for part, mean, square, slope in zip(net, means, squares, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            part -= rate * (mean / (np.sqrt(square) + 1e-8) + DECAY * part)
    return net


def rust(values: np.ndarray) -> str:
    if values.ndim > 1:
        return "[\n" + "".join(f"    {rust(row)},\n" for row in values) + "]"
    numbers = [f"{value:.3f}" for value in values]
    return "[" + ",\n     ".join(", ".join(numbers[start : start + 12]) for start in range(0, len(numbers), 12)) + "]"


def write(scales: np.ndarray, net: list[np.ndarray], kind: str) -> None:
    (file, search), size = KINDS[kind], "LINKED_INPUTS" if kind == "linked" else "INPUTS"
    fields = ["scales", "hidden_weights", "hidden_biases", "output_weights", "output_biases"]
    text = f"//! The weights of the forecast of a search {search}. "
    text += "`benches/fit_stopping.py` writes this file.\n"
    text += f"#![allow(clippy::approx_constant)]\n\nuse super::evidence::{size};\nuse super::network::Network;\n\n"
    text += f"#[rustfmt::skip]\npub(super) static NETWORK: Network<{size}> = Network {{\n"
    for field, values in zip(fields, [scales.T, net[0], net[1], net[2].T, net[3]], strict=True):
        text += f"{field}: {rust(values)},\n"
    (ROOT / f"ecp_core/src/stopping/{file}.rs").write_text(text + "};\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder in which datasets.py has made fashion, xlmr, text and words")
    parser.add_argument("work", type=Path, help="a folder for the traces")
    parser.add_argument("--tracer", type=Path, default=ROOT / "target/release/examples/trace")
    parser.add_argument("--kind", choices=KINDS, default="usual")
    args = parser.parse_args()
    linked = args.kind == "linked"
    plain_inputs, linked_inputs, linked_k = map(int, subprocess.check_output([args.tracer]).split())
    names = [*recipes(args.data), *(late_recipes(args.data) if args.kind != "usual" else [])]
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(trace, args.data, args.work, args.tracer, linked_k * linked), names))

    width = INPUTS + (linked_inputs if linked else plain_inputs)
    files = [file for name in names for file in sorted((args.work / name).glob("*.f32"))]
    traces = {file: np.fromfile(file, "f4").reshape(-1, width) for file in files if file.stat().st_size}
    inputs = np.concatenate([looks[:, INPUTS:] for looks in traces.values()])
    missed = np.concatenate([targets(looks) for looks in traces.values()])
    weights = np.concatenate([np.full(len(looks), weight_of(file)) for file, looks in traces.items()])
    least, most = np.quantile(inputs[::4], [OUTSIDE, 1 - OUTSIDE], axis=0).astype("f4")
    inputs = np.clip(inputs, least, most)
    deviations = np.maximum(inputs.std(0, "f8"), LEAST_DEVIATION)
    scales = np.stack([least, most, inputs.mean(0, "f8"), 1 / deviations], axis=1).round(3).astype("f4")
    inputs = (inputs - scales[:, 2]) * scales[:, 3]
    write(scales, fit(inputs, missed, weights * relevance(inputs, missed[:, 0])), args.kind)
    print(
        f"fitted to {len(inputs):,} looks of {sum(len(set(looks[:, QUERY])) for looks in traces.values()):,} searches"
    )


if __name__ == "__main__":
    main()
