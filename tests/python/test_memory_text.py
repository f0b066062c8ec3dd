"""Text of variable length in zarr and HDF5 stays within the memory cap."""

import sys

import h5py
import numpy as np
import pytest
import zarr
from test_memory import run_under_named_cap, run_within

import ecp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peaks are read in Linux's units")

ROWS = np.random.default_rng(0).standard_normal((1000, 4), dtype="f4")
TEXTS = np.array([f"{row:07} " * 5000 for row in range(len(ROWS))], dtype=object)


def assert_has_the_texts(path):
    assert list(ecp.open(path).get([0, 500, 999]).attrs["text"]) == list(TEXTS[[0, 500, 999]])


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (1000,)},
        {"chunks": (1000,), "compressors": None},
        {"chunks": (1000,), "compressors": zarr.codecs.GzipCodec(level=1)},
        {"chunks": (1000,), "compressors": zarr.codecs.BloscCodec()},
        {"chunks": (500,), "shards": (1000,)},
    ],
    ids=["zstd", "plain", "gzip", "blosc", "sharded"],
)
def test_a_zarr_chunk_of_text_counts_against_the_cap(tmp_path, layout):
    group = zarr.open_group(tmp_path / "e.zarr", mode="w")
    group.create_array("v", data=ROWS)
    group.create_array("text", shape=TEXTS.shape, dtype=str, **layout)[:] = TEXTS
    assert run_under_named_cap(tmp_path, "build -i e.zarr --attrs text -o x.ecp", 64) == (0, "")
    assert_has_the_texts(tmp_path / "x.ecp")


@pytest.mark.parametrize("layout", [{}, {"chunks": (1000,), "compression": "gzip"}], ids=["contiguous", "gzip"])
def test_long_hdf5_texts_are_read_a_few_at_a_time(tmp_path, layout):
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["v"] = ROWS
        file.create_dataset("text", data=TEXTS, dtype=h5py.string_dtype(), **layout)
    assert run_within(tmp_path, "build -i e.h5 --attrs text -o x.ecp", 64) == (0, "")
    assert_has_the_texts(tmp_path / "x.ecp")
