"""What the tests of buckets share."""

import json
import subprocess
import threading
import time

import numpy as np
from formats_support import ECP
from package_support import clustered

import ecp

ROWS = clustered(60, 4)


def run(*args, code=0):
    result = subprocess.run([ECP, *map(str, args)], capture_output=True, text=True, timeout=200, check=False)
    assert result.returncode == code, result.stderr
    return result


def start(*args):
    return subprocess.Popen([ECP, *map(str, args)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def small_index(bucket, key="x.ecp", **options):
    """The rows have the ids 0 to 59."""
    return ecp.build(ROWS, bucket.url(key), attrs={"n": np.arange(60)}, **options)


def ids_of(path, **options):
    return sorted(id for batch in ecp.open(path, **options).scan() for id in batch.ids.tolist())


def strays(bucket, key="x.ecp"):
    """The names under an index that its manifest does not account for."""
    manifest = bucket.get(f"{key}/zarr.json").decode()
    names = {name.removeprefix(f"{key}/").split("/")[0] for name in bucket.keys(f"{key}/")}
    return sorted(name for name in names - {"zarr.json", ".ecp-lock", ".ecp-sync.json"} if f'"{name}"' not in manifest)


def lease_of(bucket, key="x.ecp"):
    return json.loads(bucket.get(f"{key}/.ecp-lock"))


def edit_lease(bucket, key="x.ecp", **holder):
    lease = lease_of(bucket, key)
    bucket.put(f"{key}/.ecp-lock", json.dumps(lease | {"holder": lease["holder"] | holder}).encode())


def until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Gate:
    """A fault that holds the first request which `picks` chooses, until it is opened, and then treats it as `then`."""

    def __init__(self, bucket, picks, then=None):
        self._picks, self._then, self._first = picks, then, threading.Lock()
        self.request, self._reached, self._opened = None, threading.Event(), threading.Event()
        bucket.fault = self

    def __call__(self, request):
        if self._picks(request) and self._first.acquire(blocking=False):
            self.request = request
            self._reached.set()
            self._opened.wait(200)
            return self._then

    def wait(self):
        assert self._reached.wait(100)

    def open(self):
        self._opened.set()


def puts(ending):
    return lambda request: request.method == "PUT" and request.key.endswith(ending)
