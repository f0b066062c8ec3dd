"""Searching an index in a bucket: the local answers, in few round trips, and through a cache folder."""

import json
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from bucket_server import SECRET
from package_support import REPO, assert_same_hits, clustered, python
from round_trips import round_trips

import ecp

ROWS, DIM = 12_000, 96
VECTORS = "part-1-b0/vectors/c.0.0"
QUERIES = clustered(ROWS + 40, DIM)[ROWS:]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """An index with stored ids, attributes, deleted rows and updated ones."""
    numbers = np.arange(ROWS)
    attrs = {"doc": numbers // 5, "text": [None if row % 9 == 0 else f"row {row} " * 4 for row in numbers]}
    index = ecp.build(clustered(ROWS, DIM), tmp_path_factory.mktemp("local") / "x.ecp", ids=numbers * 7, attrs=attrs)
    index.delete(numbers[::50] * 7)
    index.update(numbers[1::50] * 7, attrs={"text": "changed"})
    return index


@pytest.fixture
def url(bucket, local):
    bucket.upload(local.path, "x.ecp")
    return bucket.url("x.ecp")


def requests_of(bucket, work):
    bucket.requests.clear()
    work()
    return list(bucket.requests)


def cached_files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def size_of(folder):
    return sum(path.stat().st_size for path in cached_files(folder))


def assert_same_answers(index, local, queries=QUERIES[:6], **options):
    found, expected = index.search(queries, **options), local.search(queries, **options)
    assert_same_hits(found, expected)
    assert repr(found.fields) == repr(expected.fields)


@pytest.mark.parametrize(
    "options",
    [
        {"fields": "*"},
        {"k": 200, "recall": 0.99},
        {"effort": 3},
        {"exact": True},
        {"where": "doc < 1200"},
        {"where": "doc in (3, 700, 2000)", "fields": "text"},
        {"exclude": [7, 14, 21]},
        {"group_by": "doc", "per_group": 2, "k": 3},
        {"group_by": "text", "k": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_answers_are_the_local_ones(url, local, options, memory):
    assert_same_answers(ecp.open(url, memory=memory), local, QUERIES[0], **options)
    assert_same_answers(ecp.open(url, memory=memory), local, **options)


def test_pages_a_radius_and_stored_queries_are_the_local_ones(url, local):
    radius = float(local.search(QUERIES[0], 30).distances[-1])
    assert_same_answers(ecp.open(url), local, QUERIES[0], radius=radius)
    assert_same_hits(ecp.open(url).search_by_id(21), local.search_by_id(21))
    cursors = [index.cursor(QUERIES[0]) for index in (ecp.open(url), local)]
    for _ in range(3):
        assert_same_hits(*(cursor.next_page(15) for cursor in cursors))


def test_a_cold_query_waits_for_few_round_trips(bucket, url):
    # The delay is long, so that every request of a wave has begun before the first one ends.
    bucket.delay, waits = 0.4, []
    for query in QUERIES[:3]:
        bucket.requests.clear()
        index = ecp.open(url)
        assert round_trips(bucket.requests) == 2
        log = requests_of(bucket, lambda: index.search(query))  # noqa: B023
        assert len(log) < 100
        waits.append(round_trips(log))
    assert np.median(waits) <= 4
    assert max(waits) <= 6


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """An index whose lookup, ids and postings are too long to be fetched whole, and that has had several commits."""

    def columns(rows):
        return {"ids": [f"id-{row}" for row in rows], "attrs": {"doc": [row // 4 for row in rows]}}

    vectors = np.random.default_rng(0).normal(size=(60_300, 8)).astype("f4")
    index = ecp.build(vectors[:60_000], tmp_path_factory.mktemp("long") / "x.ecp", **columns(range(60_000)))
    for start in range(60_000, 60_300, 100):
        index.add(vectors[start : start + 100], **columns(range(start, start + 100)))
        index.update([f"id-{start // 100}"], attrs={"doc": start})
    index.delete(["id-1"])
    return index


SCATTERED = [f"id-{row}" for row in range(7, 60_300, 2003)]
POINT = np.ones(8, "f4")


@pytest.mark.parametrize(
    ("work", "most"),
    [
        pytest.param(lambda index: index.get(SCATTERED), 5, id="get"),
        pytest.param(lambda index: index.search(POINT, only=[*SCATTERED, "id-1", "none"]), 6, id="only"),
        pytest.param(lambda index: index.search(POINT, where="doc in (5, 900, 4000, 7000, 9999, 14000)"), 8, id="in"),
        pytest.param(lambda index: index.search(POINT, group_by="doc", per_group=3), 12, id="groups"),
    ],
)
def test_lookups_share_their_round_trips(bucket, long, work, most):
    bucket.upload(long.path, "long.ecp")
    bucket.delay = 0.5
    bucket.requests.clear()
    index = ecp.open(bucket.url("long.ecp"))
    assert round_trips(bucket.requests) == 2
    bucket.requests.clear()
    assert pickle.dumps(work(index)) == pickle.dumps(work(long))
    assert round_trips(bucket.requests) <= most


def test_a_later_page_waits_for_few_round_trips(bucket, url, local):
    cursors = [index.cursor(QUERIES[0]) for index in (ecp.open(url), local)]
    assert_same_hits(*(cursor.next_page(2) for cursor in cursors))
    bucket.delay = 0.5
    assert round_trips(requests_of(bucket, lambda: assert_same_hits(*(one.next_page(200) for one in cursors)))) <= 5


def test_a_cache_is_private_and_names_no_key_or_url(bucket, url, tmp_path):
    for cache in (tmp_path / "new", tmp_path / "old"):
        (tmp_path / "old/ecp-blocks").mkdir(0o755, parents=True, exist_ok=True)
        index = ecp.open(url, cache=cache)
        index.search(QUERIES[0])
        index.warm()
        assert (cache / "ecp-blocks").stat().st_mode & 0o777 == 0o700
        held = b"".join(path.name.encode() + path.read_bytes() for path in cached_files(cache))
        assert held
        assert not any(text.encode() in held for text in (SECRET, url, bucket.endpoint))


def test_a_batch_shares_its_fetches(bucket, url, local):
    index = ecp.open(url)
    log = requests_of(bucket, lambda: assert_same_answers(index, local, QUERIES))
    ranges = [(request.key, request.headers["range"]) for request in log]
    assert len(set(ranges)) == len(ranges) < 10 * len(QUERIES)
    assert sum(request.size for request in log) < size_of(local.path)
    assert not requests_of(bucket, lambda: assert_same_answers(index, local, QUERIES))


def test_whole_passes_read_ahead(bucket, url, local, tmp_path):
    passes = [
        lambda: ecp.open(url).search(QUERIES[0], exact=True),
        lambda: ecp.open(url).export(tmp_path / "rows.npy"),
        lambda: ecp.open(url).compact(),
    ]
    for work in passes:
        log = [request for request in requests_of(bucket, work) if request.key.endswith(VECTORS) and request.size]
        assert 0 < len(log) < 40
        assert sum(request.size for request in log) < 1.1 * (local.path / VECTORS).stat().st_size


def test_jobs_of_many_searches_download_first(bucket, build, tmp_path):
    local = build(clustered(2000, 1024))
    bucket.upload(local.path, "wide.ecp")
    for cache in (None, tmp_path / "cache"):
        index = ecp.open(bucket.url("wide.ecp"), memory="44MiB", cache=cache)
        bucket.requests.clear()
        assert_same_hits(index.search_self(1, effort=1)[1], local.search_self(1, effort=1)[1])
        assert len(bucket.requests) < 100


def test_a_cache_serves_the_next_process(bucket, url, local, tmp_path):
    assert_same_answers(ecp.open(url, cache=tmp_path / "cache"), local, fields="*")
    again = pickle.loads(pickle.dumps(ecp.open(url, cache=tmp_path / "cache")))
    assert not requests_of(bucket, lambda: assert_same_answers(again, local, fields="*"))
    log = requests_of(bucket, lambda: ecp.open(url, cache=tmp_path / "cache"))
    assert [request.key for request in log] == ["x.ecp/zarr.json"]


@pytest.mark.parametrize("memory", [None, "48MiB"])
def test_a_warm_index_makes_no_request_even_once_its_cache_is_emptied(bucket, url, local, tmp_path, memory):
    warmed = ecp.open(url, cache=tmp_path / "cache", memory=memory)
    warmed.warm(all=True)
    assert size_of(tmp_path / "cache") < size_of(local.path)
    assert not requests_of(bucket, lambda: warmed.warm(all=True))
    later = ecp.open(url, cache=tmp_path / "cache", memory=memory)
    for path in cached_files(tmp_path / "cache"):
        path.unlink()
    bucket.requests.clear()
    for index in (warmed, later):
        assert_same_answers(index, local, fields="*", where="doc > 5")
        assert_same_answers(index, local, exact=True)
    assert not bucket.requests


def test_warming_with_no_room_is_refused(bucket, url, local, build, tmp_path):
    with pytest.raises(ValueError, match=r'too small .* use cache_size="\d+MiB" or more') as refusal:
        ecp.open(url, cache=tmp_path / "cache", cache_size="1MiB").warm(all=True)
    enough = str(refusal.value).split('"')[-2]
    ecp.open(url, cache=tmp_path / "cache", cache_size=enough).warm(all=True)
    bucket.upload(build(clustered(4000, 1024)).path, "wide.ecp")
    with pytest.raises(ValueError, match="too much to keep in memory; name a folder for them with cache="):
        ecp.open(bucket.url("wide.ecp"), memory="48MiB").warm(all=True)
    index = ecp.open(url)
    index.warm(all=True)
    assert not requests_of(bucket, lambda: assert_same_answers(index, local, fields="*"))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("harm", ["flip", "cut", "zero"])
def test_a_damaged_cache_is_fetched_again(bucket, url, local, tmp_path, warm, harm):
    def search():
        assert_same_answers(ecp.open(url, cache=tmp_path / "cache"), local, fields="*")

    search()
    if warm:
        ecp.open(url, cache=tmp_path / "cache").warm(all=True)
    for path in cached_files(tmp_path / "cache"):
        content = np.fromfile(path, "u1")
        content[::9001] ^= 1
        {"flip": content, "cut": content[: len(content) // 2], "zero": content * 0}[harm].tofile(path)
    assert len(requests_of(bucket, search)) > 1
    assert len(requests_of(bucket, search)) == 1


def test_damage_in_the_bucket_is_an_error_and_is_not_remembered(bucket, url, local, tmp_path):
    sound, index = bucket.get(f"x.ecp/{VECTORS}"), ecp.open(url, cache=tmp_path / "cache")
    for damaged, message in ((bytes(len(sound)), "do not match their checksum"), (sound[:-1], "truncated")):
        bucket.put(f"x.ecp/{VECTORS}", damaged)
        with pytest.raises(ecp.CorruptError, match=f"{VECTORS}: .*{message}"):
            index.search(QUERIES[0])
    bucket.put(f"x.ecp/{VECTORS}", sound)
    assert_same_answers(index, local, QUERIES[0])


def test_a_cache_tells_an_index_from_the_one_that_it_replaced(bucket, build, tmp_path):
    for seed in (1, 2):
        local = build(clustered(500, 8, seed))
        bucket.upload(local.path, "y.ecp")
        index = ecp.open(bucket.url("y.ecp"), cache=tmp_path / "cache")
        assert_same_answers(index, local, clustered(3, 8))
        index.warm(all=True)


def test_processes_share_a_small_cache_and_may_be_killed(url, local, tmp_path):
    cache = tmp_path / "cache"
    (cache / "ecp-blocks").mkdir(parents=True)
    (cache / "ecp-blocks/notes.txt").write_text("mine")
    np.save(tmp_path / "q.npy", QUERIES)
    script = """if True:
        import sys, ecp, numpy as np
        for query in np.load("q.npy")[int(sys.argv[2])::4]:
            hits = ecp.open(sys.argv[1], cache="cache", cache_size="600KiB").search(query)
            print(hits.ids.tolist(), flush=True)
    """
    runs = [subprocess.Popen([sys.executable, "-c", script, url, str(n)], stdout=subprocess.PIPE) for n in range(3)]
    runs[0].stdout.readline()
    runs[0].kill()
    outputs = [run.communicate()[0] for run in runs]
    for number in (1, 2):
        assert list(map(json.loads, outputs[number].splitlines())) == local.search(QUERIES[number::4]).ids.tolist()
    assert 100 << 10 < size_of(cache) <= (600 << 10) + len("mine")
    assert (cache / "ecp-blocks/notes.txt").read_text() == "mine"


def test_a_killed_warm_leaves_nothing_that_lasts(bucket, url, local, tmp_path):
    reached, killed = threading.Event(), threading.Event()

    def stall(request):
        if request.key.endswith(VECTORS) and int(request.headers["range"].split("-")[1]) > 1 << 21:
            reached.set()
            killed.wait()

    bucket.fault, command = stall, [sys.executable, "-m", "ecp", "warm", url, "--all", "--cache", "cache"]
    with subprocess.Popen(command) as run:
        assert reached.wait(120)
        run.kill()
    killed.set()
    assert_same_answers(ecp.open(url, cache="cache"), local)
    with subprocess.Popen(command) as first, subprocess.Popen(command) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert not list(tmp_path.rglob("*.part"))
    assert len(requests_of(bucket, lambda: assert_same_answers(ecp.open(url, cache="cache"), local))) == 1
    refused = subprocess.run(command[:-2], capture_output=True, text=True, check=False)
    assert (refused.returncode, "--cache DIR" in refused.stderr) == (2, True)


def test_a_forked_child_searches_what_its_parent_opened(url, local, tmp_path):
    np.save(tmp_path / "q.npy", QUERIES)
    script = """
        import os, sys, ecp, numpy as np
        index, queries = ecp.open(sys.argv[1], cache="cache"), np.load("q.npy")
        index.search(queries[0])
        if os.fork():
            sys.exit(os.wait()[1])
        print(index.search(queries[:3]).ids.tolist())
    """
    assert json.loads(python(script, url, cwd=tmp_path).stdout) == local.search(QUERIES[:3]).ids.tolist()


def test_an_index_of_version_1_is_searched_and_warmed(bucket, tmp_path):
    local = ecp.open(REPO / "tests/fixtures/v1/l2.ecp")
    bucket.upload(local.path, "old.ecp")
    index, queries = ecp.open(bucket.http_url("old.ecp"), cache=tmp_path / "cache"), clustered(3, local.dim)
    assert_same_answers(index, local, queries, fields="*")
    index.warm(all=True)
    bucket.requests.clear()
    assert_same_answers(ecp.open(bucket.http_url("old.ecp"), cache=os.fspath(tmp_path / "cache")), local, queries)
    assert len(bucket.requests) == 1
