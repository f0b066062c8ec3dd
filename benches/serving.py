#!/usr/bin/env python3
"""Measures an index as a service uses it, and prints JSON lines.

- `threads`: a batch on two threads over one, a self-search against a batch, and exact search against FAISS.
- `memory`: opening, and the latency of single queries when the index is warm, cold and capped.
"""

import argparse
import json
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import Set, as_f32, best_of, evict, percentiles_ms, run_ecp, show, timed

import ecp


def threads(data: Set, path: Path) -> None:
    import faiss

    index, own = ecp.open(path), data.rows[:: len(data.rows) // 20_000].astype("f4")
    one, two = best_of(5, *(partial(index.search, own, threads=count) for count in (1, 2)))
    search = partial(run_ecp, "search", path, "--output", path.with_name("hits.parquet"))
    batch, self = best_of(1, partial(search, "--queries", data.path, "--dataset", "train"), partial(search, "--self"))
    faiss.omp_set_num_threads(1)
    flat = faiss.IndexFlat(index.dim, faiss.METRIC_L2 if data.metric == "l2" else faiss.METRIC_INNER_PRODUCT)
    flat.add(as_f32(data.read("train"), data.metric))
    exact = best_of(1, lambda: index.search(data.queries, exact=True, threads=1), lambda: flat.search(data.queries, 10))
    show(
        set=data.path.stem,
        two_threads=one / two,
        batch_qps=len(index) / batch,
        self_qps=len(index) / self,
        exact_qps=len(data.queries) / exact[0],
        faiss_flat_qps=len(data.queries) / exact[1],
    )


def device_bytes() -> int:
    return int(re.findall(r"\nread_bytes: (\d+)", Path("/proc/self/io").read_text())[0])


def memory(data: Set, path: Path) -> None:
    def latency(index: ecp.Index) -> dict[str, float]:
        passes = [[timed(partial(index.search, query)) for query in data.queries] for _ in range(3)]
        return percentiles_ms(min(passes, key=sum))

    cold, read = [], []
    for query in data.queries[:200]:
        evict(path)
        index, before = ecp.open(path), device_bytes()
        cold.append(timed(partial(index.search, query)))
        read.append(device_bytes() - before)
        del index
    ecp.open(path).warm(all=True)
    search = ["search", path, "--queries", data.path, "--dataset", "test", "--format", "jsonl"]
    mapped, capped = run_ecp(*search), run_ecp(*search, "--memory", "64MiB")
    show(
        set=data.path.stem,
        open=percentiles_ms(timed(partial(ecp.open, path)) for _ in range(100)),
        warm=latency(ecp.open(path)),
        cold={**percentiles_ms(cold), "mean_mb": np.mean(read) / 1e6},
        capped={**latency(ecp.open(path, memory="64MiB")), "command_peak_mib": capped.peak_mib},
        same_answers=list(map(json.loads, mapped.output.splitlines()))
        == list(map(json.loads, capped.output.splitlines())),
    )


def main() -> None:
    parts = {part.__name__: part for part in (threads, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    for data in map(Set, args.sets):
        with tempfile.TemporaryDirectory(dir=data.path.parent) as folder:
            data.build(path := Path(folder, "index.ecp"))
            for part in args.only:
                parts[part](data, path)


if __name__ == "__main__":
    main()
