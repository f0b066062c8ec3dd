"""What the tests of the Python package share."""

import importlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

REPO = Path(__file__).resolve().parents[2]


def clustered(rows, dim, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((30, dim), dtype="f4") * 2
    return centres[rng.integers(30, size=rows)] + rng.standard_normal((rows, dim), dtype="f4")


def nearest(rows, queries, k):
    """The true neighbours by squared Euclidean distance."""
    distances = ((np.asarray(queries, "f8")[:, None] - rows) ** 2).sum(axis=2)
    return np.argsort(distances, axis=1, kind="stable")[:, :k]


def assert_same_hits(found, expected):
    np.testing.assert_array_equal(found.ids, expected.ids, strict=True)
    np.testing.assert_array_equal(found.distances, expected.distances, strict=True)


def assert_same_index(found, expected, queries):
    """At so low an effort, the hits agree only if the trees and the codes do."""
    assert (len(found), found.dtype) == (len(expected), expected.dtype)
    for options in ({"effort": 1}, {"recall": 0.9}):
        assert_same_hits(found.search(queries, **options), expected.search(queries, **options))


def python(script, *args, launcher=(), code=0, cwd=None):
    """Runs a script in a new interpreter, and checks its exit code."""
    command = [*launcher, sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, cwd=cwd)
    assert result.returncode == code, result.stderr
    return result


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def real_torch():
    return importlib.import_module("torch") if os.environ.get("ECP_REQUIRE_TORCH") else pytest.importorskip("torch")
