"""What the tests of file formats share: running the ecp binary, and reading its outputs with the official libraries."""

import importlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import h5py
import ml_dtypes  # noqa: F401  (gives NumPy the bfloat16 that safetensors asks for)
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors
import zarr

REPO = Path(__file__).resolve().parents[2]
ECP = Path(os.environ.get("ECP_BIN", REPO / "target/release/ecp")).resolve()
Arrays = dict[str, np.ndarray]


def ecp(*args: object, code: int = 0, before: Callable[[], None] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs the binary and checks its exit code. `before` runs in the child, to set limits."""
    command = [str(ECP), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, preexec_fn=before)
    assert result.returncode == code, result.stderr
    return result


def info(path: Path) -> Any:
    return json.loads(ecp("info", path, "--format", "json").stdout)


def read(path: Path, *args: object) -> np.ndarray:
    """The rows that ecp reads from `path`."""
    output = path.parent / ".read.npy"
    ecp("convert", "--input", path, *args, "--output", output)
    return np.load(output)


def refusal(path: Path, *args: object) -> str:
    """The message with which ecp refuses `path`. Nothing may be left behind."""
    before = set(path.parent.iterdir())
    message = ecp("convert", "--input", path, *args, "--output", path.parent / "refused.npy", code=2).stderr
    assert set(path.parent.iterdir()) == before
    return message


def assert_same(found: np.ndarray, expected: np.ndarray) -> None:
    """Checks values and dtype, allowing only the changes that reading makes: byte order, and f64 and bf16 to f32."""
    dtype = "f4" if expected.dtype.name in ("float64", "bfloat16") else expected.dtype.newbyteorder("<")
    np.testing.assert_array_equal(found, expected.astype(dtype), strict=True)


def sample(rows: int, dim: int, dtype: Any = "f4", seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).standard_normal((rows, dim))
    return (values * 40).astype("i8").astype(dtype) if np.dtype(dtype).kind in "iu" else values.astype(dtype)


def lists(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def need_torch() -> Any:
    return importlib.import_module("torch") if os.environ.get("ECP_REQUIRE_TORCH") else pytest.importorskip("torch")


@contextmanager
def gguf_writer(path: Path) -> Iterator[gguf.GGUFWriter]:
    writer = gguf.GGUFWriter(path, "bert")
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the metadata of an output, as its format's official library reads them."""
    match path.suffix:
        case ".npy":
            beside = {file.suffixes[-2][1:]: np.load(file) for file in path.parent.glob(f"{path.stem}.*.npy")}
            return {"": np.load(path), **beside}, {}
        case ".npz":
            return dict(np.load(path)), {}
        case ".safetensors":
            with safetensors.safe_open(path, "np") as file:
                names = file.keys()
                return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
        case ".gguf":
            reader = gguf.GGUFReader(path)
            arrays = {
                t.name: t.data.view("bfloat16") if t.tensor_type.name == "BF16" else t.data for t in reader.tensors
            }
            return arrays, {key: field.contents() for key, field in reader.fields.items()}
        case ".zarr":
            group = zarr.open_group(path, mode="r")
            nodes = group.members(max_depth=None)
            return {name: np.asarray(a[...]) for name, a in nodes if isinstance(a, zarr.Array)}, dict(group.attrs)
        case ".parquet":
            table = pq.read_table(path)
            columns = {name: table[name].to_numpy() for name in table.column_names}
            arrays = {name: np.stack(a) if pa.types.is_list(table[name].type) else a for name, a in columns.items()}
            return arrays, {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
        case _:
            with h5py.File(path) as file:
                names: list[str] = []
                file.visit(names.append)
                datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
                arrays = {name: d.asstr()[...] if d.dtype == object else d[...] for name, d in datasets.items()}
                return arrays, dict(file.attrs)


def indexed(path: Path, *args: object) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """The vectors and the other columns of an index built from `path`."""
    index, output = path.parent / "indexed.ecp", path.parent / "indexed.parquet"
    ecp("build", "--input", path, *args, "--output", index, "--force")
    ecp("export", index, "--output", output, "--force")
    columns = pq.read_table(output).to_pydict()
    return np.array(columns.pop("vectors"), "f4"), columns


def build_refusal(path: Path, *args: object) -> str:
    return ecp("build", "--input", path, *args, "--output", path.parent / "refused.ecp", code=2).stderr
