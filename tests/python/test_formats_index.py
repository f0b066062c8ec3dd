"""Files on their way into an index and out again: the shared cases, ids and attributes, and exports."""

import decimal
import json
import os
import uuid
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import zarr
from formats_support import REPO, build_refusal, ecp, info, lists, load, need_torch, sample

SHARED = Path(os.environ.get("ECP_FORMAT_CASES", REPO.parent / "shared/formats"))
CASES = json.loads((SHARED / "cases.json").read_text()) if (SHARED / "cases.json").exists() else []
# These leave out a chunk of zeros. A conversion gives the zeros, and a build refuses the rows.
UNWRITTEN = ("unwritten.h5", "v2_zero_chunk.zarr", "v3_zero_chunk.zarr", "v3_sharded_start.zarr")
VECS = sample(100, 8)
COLUMNS: dict[str, np.ndarray] = {
    "id": np.array([f"é{row:03}" for row in range(100)]),
    "year": np.arange(100, dtype=">i2") - 50,
    "score": np.arange(100, dtype="f2") / 4,
    "seen": np.arange(100) % 3 == 0,
}


def build(tmp_path: Path, *args: object, code: int = 0) -> str:
    stderr = ecp("build", *args, "--output", tmp_path / "e.ecp", code=code).stderr
    assert (tmp_path / "e.ecp").exists() == (code == 0)
    return stderr


def exported(tmp_path: Path) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """The vectors of the index, and its other columns."""
    ecp("export", tmp_path / "e.ecp", "--output", tmp_path / "out.parquet")
    columns = pq.read_table(tmp_path / "out.parquet").to_pydict()
    (matrix,) = (name for name, values in columns.items() if isinstance(values[0], list))
    return np.array(columns.pop(matrix), "f4"), columns


@pytest.mark.skipif(not CASES, reason="../shared/formats is not beside this checkout")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['file']} {case['dataset']}")
def test_shared_case_through_convert_and_build(tmp_path: Path, case: dict[str, Any]) -> None:
    source = ["--input", f"{SHARED}/{case['file']}", *(["--dataset", case["dataset"]] if case["dataset"] else [])]
    code = 0 if case["expect"] == "same" else 2
    unwritten = case["file"].endswith(UNWRITTEN)
    messages = [
        ecp("convert", *source, "--output", tmp_path / "e.npy", code=code).stderr,
        build(tmp_path, *source, code=2 if unwritten else code),
    ]
    if code:
        assert all(any(word in message.lower() for word in case["words"]) for message in messages), messages
        assert not list(tmp_path.iterdir())
        return
    expected = np.load(SHARED / case["expected"])
    np.testing.assert_array_equal(np.load(tmp_path / "e.npy").astype("f4"), expected)
    if unwritten:
        assert "is not in the file" in messages[1]
        return
    np.testing.assert_array_equal(exported(tmp_path)[0], expected)
    assert info(tmp_path / "e.ecp")["dtype"] == (
        case["dtype"] if case["dtype"] in ("f16", "bf16", "u8", "i8") else "f32"
    )


@pytest.mark.parametrize("extension", ["npy", "safetensors", "pt"])
def test_a_file_with_half_its_data_builds_nothing(tmp_path: Path, extension: str) -> None:
    path, rows = tmp_path / f"half.{extension}", sample(100, 16)
    if extension == "pt":
        need_torch().save(need_torch().tensor(rows), path)
    elif extension == "npy":
        np.save(path, rows)
    else:
        safetensors.numpy.save_file({"v": rows}, path)
    path.write_bytes(path.read_bytes()[: -rows.nbytes // 2])
    assert f"{path.name}: the file is cut short" in build(tmp_path, "--input", path, code=2)


@pytest.mark.parametrize("fault", [None, [1.0] * 7 + [None], [1.0] * 7], ids=["null", "null value", "short"])
def test_a_bad_parquet_row_is_named_or_skipped(tmp_path: Path, fault: list[float | None] | None) -> None:
    rows = VECS.tolist()
    rows[3] = fault
    pq.write_table(pa.table({"v": pa.array(rows, pa.list_(pa.float32()))}), tmp_path / "e.parquet")
    assert "row 3 " in build(tmp_path, "--input", tmp_path / "e.parquet", code=2)
    build(tmp_path, "--input", tmp_path / "e.parquet", "--skip-invalid")
    vectors, columns = exported(tmp_path)
    assert list(columns.values()) == [[0, 1, 2, *range(4, 100)]]
    np.testing.assert_array_equal(vectors, np.delete(VECS, 3, axis=0))


def test_an_empty_shard_keeps_its_place(tmp_path: Path) -> None:
    rows = sample(110, 4)
    for part, shard in enumerate(np.split(rows, [10, 20, 30, 40, 50, 50, 60, 70, 80, 90, 100])):
        np.save(tmp_path / f"e_{part}.npy", shard)
    build(tmp_path, "--input", tmp_path / "e_*.npy")
    np.testing.assert_array_equal(exported(tmp_path)[0], rows)
    record = {"path": str(tmp_path / "e_10.npy"), "first_row": 90, "rows": 10}
    assert json.dumps(record)[1:-1] in json.dumps(info(tmp_path / "e.ecp"))


@pytest.mark.parametrize("kind", ["npz", "h5", "zarr2", "zarr3", "parquet", "pt"])
def test_ids_and_attributes_come_from_beside_the_vectors(tmp_path: Path, kind: str) -> None:
    path, plain = tmp_path / f"in.{kind}", {name: column.tolist() for name, column in COLUMNS.items()}
    if kind == "npz":
        np.savez_compressed(path, v=VECS, allow_pickle=False, **COLUMNS)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.update(COLUMNS | {"v": VECS, "id": plain["id"]})
    elif kind == "parquet":
        pq.write_table(pa.table(plain | {"v": lists(VECS)}), path, row_group_size=30)
    elif kind == "pt":
        torch = need_torch()
        torch.save(plain | {"v": torch.tensor(VECS), "seen": torch.tensor(COLUMNS["seen"])}, path)
    else:
        group = zarr.open_group(path, mode="w", zarr_format=2 if kind == "zarr2" else 3)
        for name, array in (COLUMNS | {"v": VECS}).items():
            dtype = str if name == "id" and kind == "zarr3" else array.dtype
            group.create_array(name, shape=array.shape, dtype=dtype, chunks=(30, *array.shape[1:]))[:] = array
    build(tmp_path, "--input", path, "--ids", "id", "--attrs", "year,score,seen")
    assert list(exported(tmp_path)[1].values()) == list(plain.values())


def test_parquet_logical_types_become_plain_values(tmp_path: Path) -> None:
    key = uuid.UUID(int=1 << 100)
    columns = {
        "id": pa.array([2**64 - 1, 0], pa.uint64()),
        "key": pa.array([key.bytes, None], pa.uuid()),
        "price": pa.array([decimal.Decimal("-1.25"), None]),
        "at": pa.array([1_700_000_000_000, None], pa.timestamp("ms")),
        "lang": pa.array(["en", None]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns | {"v": lists(VECS[:2])}), tmp_path / "in.parquet")
    build(tmp_path, "--input", tmp_path / "in.parquet", "--ids", "id", "--attrs", "key,price,at:int,lang")
    expected = [[2**64 - 1, 0], [str(key), None], [-1.25, None], [1_700_000_000_000, None], ["en", None]]
    assert list(exported(tmp_path)[1].values()) == expected


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "gguf", "zarr", "h5"])
def test_an_export_holds_the_attributes_and_marks_their_nulls(tmp_path: Path, extension: str) -> None:
    columns: dict[str, list[Any]] = {
        "year": [None, -4],
        "score": [0.5, 2.0],
        "seen": [True, False],
        "title": ["007", "é"],
    }
    pq.write_table(pa.table(columns | {"v": lists(VECS[:2])}), tmp_path / "in.parquet")
    build(tmp_path, "--input", tmp_path / "in.parquet", "--attrs", ",".join(columns))
    ecp("export", tmp_path / "e.ecp", "--output", tmp_path / f"out.{extension}")
    arrays, metadata = load(tmp_path / f"out.{extension}")
    (vectors,) = (array for array in arrays.values() if array.ndim == 2)
    np.testing.assert_array_equal(vectors, VECS[:2], strict=True)
    found = metadata | {name: array.tolist() for name, array in arrays.items()}
    if extension == "safetensors":
        ends, text = found["title.offsets"], bytes(found["title.utf8"])
        found["title"] = [text[ends[row] : ends[row + 1]].decode() for row in range(2)]
    expected = columns | {"year": [0, -4], "year_valid": [False, True]}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(("size", "words"), [(2**20 + 1, "a text value"), (2**24, "the average text value")])
def test_parquet_text_over_the_limit_is_refused(tmp_path: Path, size: int, words: str) -> None:
    pq.write_table(pa.table({"v": lists(VECS[:3]), "t": ["a", "b" * size, "c"]}), tmp_path / "in.parquet")
    message = build_refusal(tmp_path / "in.parquet", "--attrs", "t")
    assert words in message
    assert "the limit is 1" in message
