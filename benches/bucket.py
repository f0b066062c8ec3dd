#!/usr/bin/env python3
"""Builds and searches in a bucket, beside Lance at the same recall, on a loopback server that delays each request.

`first` is opening and one query. `cold` is one query on an open index that has fetched nothing else. `codes` follows
`warm`, or Lance's `prewarm_index`, so that only rows are fetched. `warm` follows `warm --all`. `local` is a folder.
Round trips are the longest chain of requests in turn, to which a server that falls behind in a wave adds.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import lance
import numpy as np
import pyarrow as pa
from common import Set, best_of, percentiles_ms, show, timed

import ecp

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from bucket_server import KEY, REGION, SECRET, Bucket, is_ambient, serve
from round_trips import round_trips

K, FIRST_QUERIES, TRIAL_QUERIES, SPEED_ROUNDS = 10, 5, 4, 30
# Lance's guide suggests a few thousand rows for each partition.
ROWS_PER_PARTITION = 4096
REFINE_FACTORS = (3, 6, 12)

Search = Callable[[np.ndarray], np.ndarray]


class Bench:
    def __init__(self, bucket: Bucket, path: Path, rows: int | None, queries: int, delay: float) -> None:
        self.bucket, self.delay, self.name, data = bucket, delay, path.stem, Set(path)
        with h5py.File(path) as file:
            self.rows = file["train"][:rows]
        self.metric, self.queries = data.metric, data.queries[:queries]
        self.options = {"access_key_id": KEY, "secret_access_key": SECRET, "region": REGION}
        self.lance_options = self.options | {"endpoint": bucket.endpoint, "allow_http": "true"}
        self.options["endpoint_url"] = bucket.endpoint
        self.truth: list[set[int]] = []

    def delayed(self, work: Callable[[], object]) -> tuple[float, list[Any]]:
        """The seconds that `work` takes with the delay on, and its requests."""
        self.bucket.delay, start = self.delay, time.monotonic()
        self.bucket.requests.clear()
        seconds = timed(work)
        # Requests that were sent ahead and never read count too.
        while any(not request.ended for request in self.bucket.requests) and time.monotonic() < start + seconds + 1:
            time.sleep(0.005)
        self.bucket.delay = 0
        return seconds, [request for request in self.bucket.requests if request.began >= start]

    def recall(self, search: Search) -> float:
        found = [len(true & set(search(query).tolist())) for query, true in zip(self.queries, self.truth, strict=True)]
        return float(np.mean(found)) / K

    def measure(self, system: str, case: str, prepare: Callable[[], Search], count: int | None = None) -> None:
        """Times one query at a time, each with the search that `prepare` returns."""
        runs = [self.delayed(partial(prepare(), query)) for query in self.queries[:count]]
        figures = percentiles_ms(seconds for seconds, _ in runs)
        counts = {"round_trips": round_trips, "requests": len, "kib": lambda log: sum(one.size for one in log) / 1024}
        for name, measure in counts.items():
            figures[name], figures[f"p99_{name}"] = np.percentile([measure(log) for _, log in runs], [50, 99])
        show(set=self.name, system=system, case=case, queries=len(runs), **figures)

    def run_ecp(self, folder: Path) -> float:
        """Returns the recall of its default search."""
        url, remote = self.bucket.url(f"{self.name}.ecp"), {"storage_options": self.options}
        options = {"metric": self.metric, "temp_dir": folder, "progress": False}
        seconds, log = self.delayed(lambda: ecp.build(self.rows, url, **options, **remote))
        cached = ecp.open(url, cache=folder / "cache", **remote)
        local = ecp.build(self.rows, folder / "local.ecp", **options)
        self.truth = [set(ids) for ids in local.search(self.queries, K, exact=True).ids.tolist()]

        def search(index: ecp.Index) -> Search:
            return lambda query: index.search(query, K).ids

        recall, mib = self.recall(search(local)), sum(request.method == "PUT" and len(request.body) for request in log)
        show(set=self.name, system="ecp", rows=len(local), build_seconds=seconds, mib=mib / 2**20, recall=recall)
        del log
        self.measure("ecp", "first", lambda: lambda query: search(ecp.open(url, **remote))(query), FIRST_QUERIES)
        self.measure("ecp", "cold", lambda: search(ecp.open(url, **remote)))
        seconds, log = self.delayed(partial(ecp.open(url, **remote).search, self.queries, K))
        show(set=self.name, system="ecp", case="batch", seconds=seconds, requests=len(log))
        cached.warm()
        self.measure("ecp", "codes", lambda: search(cached))
        show(set=self.name, system="ecp", warm_all_seconds=self.delayed(partial(cached.warm, all=True))[0])
        warm = ecp.open(url, cache=folder / "cache", **remote)
        for case, index in (("warm", warm), ("local", local)):
            assert self.recall(search(index)) == recall
            self.measure("ecp", case, partial(search, index))
        passes = [lambda index=index: list(map(search(index), self.queries)) for index in (warm, local)]
        warm_seconds, local_seconds = best_of(SPEED_ROUNDS, *passes)
        show(set=self.name, system="ecp", warm_share_of_local_speed=local_seconds / warm_seconds)
        return recall

    def lance_search(self, data: Any, nprobes: int, refine: int | None, k: int = K) -> Search:
        nearest = {"column": "v", "k": k, "nprobes": nprobes, "refine_factor": refine}
        scan = partial(data.to_table, columns=["_distance"], with_row_id=True)
        return lambda query: scan(nearest=nearest | {"q": query})["_rowid"].to_numpy()

    def least_nprobes(self, data: Any, refine: int, recall: float, most: int) -> int | None:
        """Within a fifth, the fewest partitions that reach `recall`."""
        low, high = 0, 1
        while self.recall(self.lance_search(data, high, refine)) < recall:
            if high >= most:
                return None
            low, high = high, min(most, 3 * high)
        while high - low > max(1, high // 5):
            middle = (low + high) // 2
            reached = self.recall(self.lance_search(data, middle, refine)) >= recall
            low, high = (low, middle) if reached else (middle, high)
        return high

    def run_lance(self, folder: Path, recall: float) -> None:
        key, partitions = f"{self.name}.lance", max(1, len(self.rows) // ROWS_PER_PARTITION)
        url, metric = self.bucket.url(key), {"ip": "dot"}.get(self.metric, self.metric)
        table = pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(self.rows.ravel()), self.rows.shape[1])})

        def build() -> None:
            # In one file, a row's id is its number, and needs no request of its own.
            data = lance.write_dataset(table, url, max_rows_per_file=len(table), storage_options=self.lance_options)
            data.create_index("v", "IVF_RQ", "index", metric, num_partitions=partitions, sample_rate=64)

        def open_cold() -> Any:
            data = lance.dataset(url, storage_options=self.lance_options)
            # Lance opens its index and its data file on first use. This loads one partition, far from the queries.
            self.lance_search(data, 1, 1, k=1)(-self.queries.mean(axis=0))
            return data

        seconds = self.delayed(build)[0]
        for name in self.bucket.keys(key):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.bucket.get(name))
        local = lance.dataset(folder / key)

        def trial(setting: tuple[int, int]) -> float:
            searches = ((self.lance_search(open_cold(), *setting), query) for query in self.queries[:TRIAL_QUERIES])
            return sum(self.delayed(partial(search, query))[0] for search, query in searches)

        reaching = [(self.least_nprobes(local, refine, recall, partitions), refine) for refine in REFINE_FACTORS]
        settings = [(nprobes, refine) for nprobes, refine in reaching if nprobes] or [(partitions, REFINE_FACTORS[-1])]
        nprobes, refine = min(settings, key=trial)
        search = partial(self.lance_search, nprobes=nprobes, refine=refine)
        figures = {"partitions": partitions, "nprobes": nprobes, "refine_factor": refine}
        show(set=self.name, system="lance", build_seconds=seconds, recall=self.recall(search(local)), **figures)
        reopen = partial(lance.dataset, url, storage_options=self.lance_options)
        self.measure("lance", "first", lambda: lambda query: search(reopen())(query), FIRST_QUERIES)
        self.measure("lance", "cold", lambda: search(open_cold()))
        warm = open_cold()
        warm.prewarm_index("index")
        self.measure("lance", "codes", lambda: search(warm))
        self.measure("lance", "local", lambda: search(local))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path, help="files from datasets.py, such as tokens.h5 and words.h5")
    parser.add_argument("--rows", type=int, help="use only this many rows of each set")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--no-lance", action="store_true")
    args = parser.parse_args()
    for name in [name for name in os.environ if is_ambient(name)]:
        del os.environ[name]
    with serve() as bucket:
        os.environ.update(bucket.env)
        for path in args.sets:
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(bucket, path, args.rows, args.queries, args.delay_ms / 1000)
                recall = bench.run_ecp(Path(folder))
                if not args.no_lance:
                    bench.run_lance(Path(folder), recall)


if __name__ == "__main__":
    main()
