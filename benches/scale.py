#!/usr/bin/env python3
"""Measures builds of the synthetic rows of derived.py, under a 1 GiB cap with 64 open files, and prints JSON lines.

- `sizes`: a local build at each size, beside a plain copy of its input, then a search under the same cap.
- `workers`: the time of each stage, with one and with two workers of one thread.
"""

import argparse
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from common import evict, run_ecp, show, timed

ROUNDS = ["train --step sample", "train --step route", "train --step branch", "encode", "merge"]

capped = partial(run_ecp, open_files=64)
CAP = ["--memory", "1GiB"]


def copy(shards: list[Path], folder: Path) -> None:
    for shard in shards:
        shutil.copy(shard, folder)
    os.sync()


def sizes(shards: list[Path], folder: Path) -> None:
    index, queries = folder / "index.ecp", shards[0].with_name("queries.npy")
    copy_s = timed(partial(copy, shards, folder))
    for shard in shards:
        (folder / shard.name).unlink()
    build = capped("build", "--input", *shards, "--metric", "cosine", "--output", index, *CAP)
    info = json.loads(capped("info", index, "--format", "json").output)
    search = capped("search", index, "--queries", queries, "--format", "jsonl", *CAP)
    measure = partial(capped, "eval", index, "--recall", "0.95", "--format", "json", *CAP, "--queries")
    point, unlike = (json.loads(measure(path).output)["points"][0] for path in (queries, queries.with_stem("unlike")))
    evict(index)
    show(
        millions=len(shards),
        copy_s=copy_s,
        build_s=build.seconds,
        cpu_s=build.cpu_seconds,
        peak_mib=build.peak_mib,
        search_peak_mib=search.peak_mib,
        **{key: info[key] for key in ("leaves", "levels", "bytes")},
        **{key: point[key] for key in ("recall", "effort", "p50_ms")},
        unlike_recall=unlike["recall"],
    )


def workers(shards: list[Path], folder: Path) -> None:
    for count in (1, 2):
        index, limits = folder / "index.ecp", [*CAP, "--threads", 1]
        plan = capped(
            "stage", "plan", "--input", *shards, "--metric", "cosine", "--output", index, "--parts", 4, *limits
        )
        parts, seconds = range(json.loads(plan.output)["parts"]), {"plan": plan.seconds}
        with ThreadPoolExecutor(count) as pool:
            for name in ROUNDS:
                task = partial(capped, "stage", *name.split(), index, *limits, "--part")
                seconds[name] = timed(lambda task=task, parts=parts: list(pool.map(task, parts)))
        seconds["commit"] = capped("stage", "commit", index, *limits).seconds
        show(millions=len(shards), workers=count, total_s=sum(seconds.values()), **seconds)
        shutil.rmtree(index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("synthetic", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1, 10, 20], metavar="MILLIONS")
    parser.add_argument("--workers", type=int, nargs="*", default=[10], metavar="MILLIONS")
    args = parser.parse_args()
    for part, counts in ((sizes, args.sizes), (workers, args.workers)):
        for millions in counts:
            with tempfile.TemporaryDirectory(dir=args.synthetic.parent) as folder:
                part([args.synthetic / f"rows_{shard}.npy" for shard in range(millions)], Path(folder))


if __name__ == "__main__":
    main()
