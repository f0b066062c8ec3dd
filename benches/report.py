#!/usr/bin/env python3
"""Turns the JSON lines of measure.py into Markdown tables, and into a plot of recall against speed."""

import argparse
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from common import qps_at

GRAPH = "symqg"
OURS = ("ecp", "ecp-optimized")
FIGURES = [("batch", 0.9), ("batch", 0.95), ("batch", 0.99), ("single", 0.9), ("single", 0.95), ("k100", 0.95)]
HEADINGS = ["0.90", "0.95", "0.99", "0.90, singly", "0.95, singly", "0.95, k=100"]

Result = dict[str, Any]
Results = dict[str, dict[str, Result]]  # By set, then by system.


def speed(result: Result, mode: str, recall: float) -> float:
    return max((qps_at(curve, recall) for curve in result["curves"].get(mode, [])), default=0)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def figures(results: Results) -> str:
    def row(result: Result) -> list[str]:
        sizes = [f"{result[key]:,.0f}" if result[key] else "" for key in ("build_peak_mib", "disk_mib")]
        speeds = [f"{qps:,.0f}" if (qps := speed(result, *figure)) else "" for figure in FIGURES]
        return [result["set"], result["system"], f"{result['build_s']:.2f}", *sizes, *speeds]

    header = ["set", "system", "build s", "peak MiB", "disk MiB", *HEADINGS]
    return table(header, (row(result) for systems in results.values() for result in systems.values()))


def leads(systems: dict[str, Result], system: str) -> dict[str, float]:
    """ecp against the best peer at each figure. Above 1, it is ahead."""
    ours, peers = systems[system], {name: r for name, r in systems.items() if name not in (*OURS, "copy")}
    keys = {"build, against the fastest peer": "build_s", "build memory, against the leanest": "build_peak_mib"}
    found = {name: min(peer[key] for peer in peers.values()) / ours[key] for name, key in keys.items()}
    if GRAPH in peers:
        found[f"build, against {GRAPH}"] = peers[GRAPH]["build_s"] / ours["build_s"]
    for kind, names in {"the best cluster index": peers.keys() - {GRAPH}, GRAPH: peers.keys() & {GRAPH}}.items():
        for figure, heading in zip(FIGURES, HEADINGS, strict=True):
            if best := max((speed(peers[name], *figure) for name in names), default=0):
                found[f"search at {heading}, against {kind}"] = speed(ours, *figure) / best
    return found


def ratios(results: Results, system: str) -> str:
    columns = [leads(systems, system) for systems in results.values()]

    def row(name: str) -> list[str]:
        known = [column[name] for column in columns if name in column]
        cells = [f"{column[name]:.2f}" if name in column else "" for column in columns]
        return [name, *cells, f"{statistics.geometric_mean(known) if all(known) else 0:.2f}"]

    names = dict.fromkeys(name for column in columns for name in column)
    return table([f"the lead of {system}", *results, "geometric mean"], map(row, names))


def plot(results: Results, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ecp", "font.family": "sans-serif"})
    figure, grid = plt.subplots(len(results) // 3 + 1, 3, figsize=(11, 9), layout="constrained", squeeze=False)
    names = list(dict.fromkeys(name for systems in results.values() for name in systems if name != "copy"))
    lines = {}
    recalls = [0.8 + 0.005 * step for step in range(39)]
    for axes, (title, systems) in zip(grid.flat, results.items(), strict=False):
        for name in filter(systems.__contains__, names):
            speeds = [speed(systems[name], "batch", recall) or None for recall in recalls]
            (lines[name],) = axes.semilogy(recalls, speeds, f"C{names.index(name)}", lw=3 if name in OURS else 1.3)
        axes.set(title=title, xlabel="recall@10", ylabel="queries a second, one thread")
        axes.grid(which="both", alpha=0.25)
    for axes in grid.flat[len(results) :]:
        axes.axis("off")
    grid.flat[-1].legend(lines.values(), lines, loc="center", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    results: Results = {}
    for result in map(json.loads, args.lines.read_text().splitlines()):
        results.setdefault(result["set"], {})[result["system"]] = result
    measured = [system for system in OURS if all(system in systems for systems in results.values())]
    print(*(ratios(results, system) for system in measured), figures(results), sep="\n")
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
