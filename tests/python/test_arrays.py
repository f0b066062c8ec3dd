"""Arrays of every kind and layout are read where they lie, and wrong ones are refused by name."""

import array
import ctypes
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from package_support import assert_same_hits, assert_same_index, clustered, python, real_torch

import ecp

ROWS = clustered(500, 20)


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, values, device=1):
        self.values, self.device_type = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return (self.device_type, 0)


class UnversionedProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


def spread(rows):
    wide = np.zeros((2 * len(rows), 3 * rows.shape[1]), rows.dtype)
    wide[::2, 1::3] = rows
    return wide[::2, 1::3]


LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": spread,
    "read-only": lambda rows: np.frombuffer(rows.tobytes(), "f4").reshape(rows.shape),
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda rows: rows.astype(">f4"),
    "unaligned": lambda rows: np.frombuffer(b"\0" + rows.tobytes(), "f4", offset=1).reshape(rows.shape),
    "float64": lambda rows: rows.astype("f8"),
    "memoryview": memoryview,
    "ctypes": lambda rows: (ctypes.c_float * rows.shape[1] * len(rows)).from_buffer_copy(rows),
    "lists": np.ndarray.tolist,
    "list of rows": list,
    "dlpack": lambda rows: Producer(spread(rows)),
    "unversioned dlpack": lambda rows: UnversionedProducer(np.asfortranarray(rows)),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return ecp.build(ROWS, tmp_path_factory.mktemp("plain") / "plain.ecp")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_builds_and_searches_as_a_contiguous_copy_does(layout, build, plain):
    index = build(layout(ROWS))
    np.testing.assert_array_equal(index.get(range(500)).vectors, ROWS)
    assert_same_index(index, plain, ROWS)
    for queries in (ROWS, ROWS[:1]):
        assert_same_hits(plain.search(layout(queries)), plain.search(queries))


def test_one_query_may_be_any_vector(plain):
    query = ROWS[7]
    for same in (spread(ROWS)[7], query.astype(">f8"), query.tolist(), array.array("f", query), Producer(query)):
        assert_same_hits(plain.search(same), plain.search(query))


def test_a_memmap_is_read(build, plain, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    assert_same_index(build(np.load(tmp_path / "rows.npy", mmap_mode="r")), plain, ROWS)


@pytest.mark.parametrize(
    ("dtype", "stored"), [("f2", "f16"), (">f2", "f16"), (ml_dtypes.bfloat16, "bf16"), ("u1", "u8"), ("i1", "i8")]
)
def test_rows_keep_their_type(dtype, stored, build):
    rows = (ROWS * 10).astype("i4").astype(dtype)
    index = build(np.asfortranarray(rows))
    assert index.dtype == stored
    np.testing.assert_array_equal(index.get(range(500)).vectors, rows.astype("f4"))
    assert_same_hits(index.search(rows[3]), index.search(rows[3].astype("f4")))


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.zeros((4, 20), "i8"), "holds int64.*convert"),
        (np.zeros((4, 20), "c8"), "holds complex64"),
        (np.zeros((4, 20), bool), "holds bool"),
        (np.zeros((4, 20), object), "holds object"),
        (np.zeros((4, 20), "M8[s]"), "holds datetime64"),
        (Producer(np.zeros((4, 20), "i4")), "holds int32"),
        (np.zeros((2, 4, 20), "f4"), r"3 dimensions, with shape \[2, 4, 20\]"),
        (Producer(np.zeros((2, 4, 20), "f4")), "3 dimensions"),
        (np.zeros((), "f4"), "0 dimensions"),
        (np.zeros((4, 0), "f4"), "at least one dimension"),
        (Producer(ROWS, device=2), r"GPU; move it to the CPU first"),
        (as_strided(ROWS, (5, 20), (2**62, 4)), "more memory than can be addressed"),
    ],
)
def test_a_wrong_array_is_refused_by_name(vectors, message, build, plain):
    for call in (build, plain.search):
        with pytest.raises(ValueError, match=message):
            call(vectors)


def test_more_rows_than_an_index_holds_are_refused(build):
    with pytest.raises(ValueError, match="rows"):
        build(np.broadcast_to(ROWS[0], (2**40, 20)))


def test_masked_values_are_not_read_as_numbers(build, plain):
    masked = np.ma.masked_greater(ROWS, 3)
    for vectors in (masked, [masked[:20], masked[20:]], list(masked), iter(masked), [(masked, range(500))]):
        with pytest.raises(ValueError, match="masked"):
            build(vectors)
    with pytest.raises(ValueError, match="masked"):
        plain.search(masked)
    assert_same_hits(plain.search(np.ma.array(ROWS[:3])), plain.search(ROWS[:3]))


@pytest.mark.parametrize("vectors", [None, 7, {"a": 1}, b"bytes"])
def test_what_is_no_array_is_a_type_error(vectors, build):
    with pytest.raises(TypeError, match="vectors must be an array"):
        build(vectors)


def test_a_borrowed_array_is_given_back(plain):
    query = ROWS[0].copy()
    before = sys.getrefcount(query)
    for lent in (query, Producer(query), UnversionedProducer(query)):
        plain.search(lent)
    del lent
    assert sys.getrefcount(query) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_array_is_not_copied(tmp_path):
    script = """
        import re, sys, ecp, numpy as np
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        values = np.random.default_rng(0).random(100_512, dtype="f4")
        rows = np.lib.stride_tricks.as_strided(values, (100_000, 512), (4, 4))
        before = peak()
        ecp.build(rows, sys.argv[1], memory="64MiB")
        print((peak() - before) / rows.nbytes)
    """
    assert float(python(script, tmp_path / "large.ecp").stdout) < 0.5


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64", "uint8", "int8"])
def test_torch_tensors_of_every_type_are_read(dtype, build):
    torch = real_torch()
    tensor = torch.from_numpy(np.abs(ROWS) * 10).to(getattr(torch, dtype)).T.contiguous().T[5:]
    index = build(tensor)
    np.testing.assert_array_equal(index.get(range(495)).vectors, tensor.float().numpy())
    assert_same_hits(index.search(tensor[:9]), index.search(tensor[:9].float().numpy()))


def test_a_torch_model_s_output_is_read_as_it_is(build, plain):
    torch = real_torch()
    output = torch.nn.Parameter(torch.from_numpy(ROWS)) * 1
    assert output.requires_grad
    assert_same_index(build(output, ids=torch.arange(500)), plain, ROWS)
    assert_same_index(build(iter(output.split(64))), plain, ROWS)
    assert_same_hits(plain.search(output[3]), plain.search(ROWS[3]))
    negated = torch.complex(output, -output).conj().imag
    assert negated.is_neg()
    assert_same_hits(plain.search(negated), plain.search(ROWS))


def test_a_torch_tensor_off_the_cpu_or_of_integers_is_refused(build):
    torch = real_torch()
    with pytest.raises(ValueError, match=r"device meta; move it to the CPU first"):
        build(torch.empty(4, 20, device="meta"))
    with pytest.raises(ValueError, match="holds int64"):
        build(torch.zeros(4, 20, dtype=torch.int64))
