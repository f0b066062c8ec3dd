"""ecp reads the values that a file's own writer reads back, and not merely those that are stored."""

import collections
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import ml_dtypes
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import tables
import xarray
import zarr
from formats_support import assert_same, build_refusal, indexed, info, need_torch, read, refusal, sample

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = sample(40, 6)
IDS = [f"dök{row}" for row in range(40)]
TIMES = pd.date_range("2021-03-04 05:06:07", periods=40, freq="37h").where(np.arange(40) != 3)
Batch = collections.namedtuple("Batch", "vectors names")


def plain(values: Any) -> list[Any]:
    """The values as an exported index gives them."""

    def one(value: Any) -> Any:
        if isinstance(value, pd.Timestamp):
            return (value.tz_convert(UTC) if value.tz else value.tz_localize(UTC)).to_pydatetime()
        return None if pd.isna(value) else value.decode() if isinstance(value, bytes) else value

    return [one(value) for value in pd.Series(values).tolist()]


def save_xarray(folder: Path, kind: str, data: xarray.Dataset, encoding: dict[str, Any]) -> tuple[Path, xarray.Dataset]:
    """The file, and what xarray reads back from it."""
    if kind == "netcdf":
        data.to_netcdf(folder / "e.nc", encoding=encoding)
        return folder / "e.nc", xarray.load_dataset(folder / "e.nc")
    data.to_zarr(folder / "e.zarr", encoding=encoding, zarr_format=int(kind[-1]))
    return folder / "e.zarr", xarray.load_dataset(folder / "e.zarr", engine="zarr")


@pytest.mark.parametrize("kind", ["netcdf", "zarr2", "zarr3"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i1", "scale_factor": 0.04, "add_offset": 0.5, "_FillValue": -128},
        {"dtype": "i2", "scale_factor": 0.001, "missing_value": -32768, "_FillValue": -32768},
        {"dtype": "i1", "scale_factor": 0.04, "add_offset": -5.0, "_Unsigned": "true", "_FillValue": -1},
        {"_FillValue": -999.9},
        {"missing_value": 1e20, "_FillValue": None},
    ],
    ids=str,
)
def test_packed_and_masked_vectors(tmp_path: Path, kind: str, encoding: dict[str, Any]) -> None:
    rows = ROWS.copy()
    rows[7, 2] = np.nan
    data = xarray.Dataset({"v": (("doc", "axis"), rows)})
    data["v"].encoding = encoding
    path, expected = save_xarray(tmp_path, kind, data, {})
    np.testing.assert_allclose(read(path), expected["v"], atol=1e-6)
    assert "row 7" in build_refusal(path)
    np.testing.assert_allclose(
        indexed(path, "--skip-invalid")[0], np.delete(expected["v"].values, 7, axis=0), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["netcdf", "zarr2", "zarr3"])
def test_columns_of_xarray(tmp_path: Path, kind: str) -> None:
    gaps = np.where(np.arange(40) % 7, np.arange(40.0), np.nan)
    columns = {
        "packed": (gaps / 4, {"dtype": "i2", "scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -99}),
        "count": (gaps, {"dtype": "i4", "_FillValue": -1}),
        "marked": (gaps.astype("f4"), {"_FillValue": -9.9}),
        "time": (TIMES, {}),
        "days": (TIMES.floor("D"), {"units": "days since 1900-1-1", "dtype": "i4", "_FillValue": -1}),
        "hours": (TIMES.floor("h"), {"units": "days since 2021-01-01T06:00:00+02:00", "dtype": "f8"}),
        "keep": (gaps > 9, {}),
        "bytes": (np.array([name.encode() for name in IDS]), {}),
        "objects": (np.array(IDS, object), {}),
    }
    variables = {name: ("id", values) for name, (values, _) in columns.items()}
    data = xarray.Dataset({"v": (("id", "axis"), ROWS), **variables}, coords={"id": IDS})
    path, _ = save_xarray(tmp_path, kind, data, {name: encoding for name, (_, encoding) in columns.items()})
    vectors, found = indexed(path, "--ids", "id", "--attrs", ",".join(columns))
    assert_same(vectors, ROWS)
    assert found == {"ids": IDS} | {name: plain(values) for name, (values, _) in columns.items()}
    assert "axis" not in {array["name"] for array in info(path)["arrays"]}


def test_the_calendar_of_times_counts(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["v"] = ROWS[:1]
        for calendar in ["standard", "proleptic_gregorian", "360_day"]:
            file[calendar] = [730_121]
            file[calendar].attrs.update(units="days since 1-1-1 00:00:0.0", calendar=calendar)
    _, found = indexed(tmp_path / "e.h5", "--attrs", "standard,proleptic_gregorian")
    assert found["standard"] == [datetime(2000, 1, 1, tzinfo=UTC)]
    assert found["proleptic_gregorian"] == [datetime(2000, 1, 3, tzinfo=UTC)]
    assert indexed(tmp_path / "e.h5", "--attrs", "standard:int")[1]["standard"] == [730_121]
    assert "calendar" in build_refusal(tmp_path / "e.h5", "--attrs", "360_day")


@pytest.mark.parametrize("options", [{}, {"chunks": (5, 3000), "compression": "gzip"}], ids=str)
def test_matlab_stores_columns(tmp_path: Path, options: dict[str, Any]) -> None:
    rows, numbers = sample(20_011, 13), np.arange(20_011)
    variables = {"X": (rows, "single"), "n": (numbers[None] / 2, "double"), "m": (numbers[:, None], "int64")}
    variables["keep"] = ((numbers[None] % 2).astype("u1"), "logical")
    with h5py.File(tmp_path / "e.mat", "w", userblock_size=512) as file:
        for name, (values, kind) in variables.items():
            variable = file.create_dataset(name, data=values.T, **(options if name == "X" else {}))
            variable.attrs["MATLAB_class"] = np.bytes_(kind)
    vectors, found = indexed(tmp_path / "e.mat", "--attrs", "n,m,keep")
    assert_same(vectors, rows)
    assert (found["n"], found["m"], found["keep"]) == (list(numbers / 2), list(numbers), list(numbers % 2 == 1))


@pytest.mark.parametrize("writer", ["h5py", "tables"])
def test_the_fields_of_hdf5_records(tmp_path: Path, writer: str) -> None:
    records = np.zeros(40, [("id", "S7"), ("keep", "?"), ("v", "f4", 6), ("n", ">i2" if writer == "h5py" else "i2")])
    records["id"], records["keep"], records["v"] = [name.encode() for name in IDS], ROWS[:, 0] > 0, ROWS
    records["n"] = range(40)
    if writer == "h5py":
        with h5py.File(tmp_path / "e.h5", "w") as file:
            file["t"], file["flag"] = records, records["keep"]
    else:
        with tables.open_file(tmp_path / "e.h5", "w") as file:
            file.create_table("/", "t", records, filters=tables.Filters(5, "blosc")).cols.n.create_index()
            file.create_array("/", "flag", records["keep"])
    vectors, found = indexed(tmp_path / "e.h5", "--ids", "t/id", "--attrs", "t.keep,t.n,flag")
    assert_same(vectors, ROWS)
    assert list(found.values()) == [IDS, list(records["keep"]), list(range(40)), list(records["keep"])]


@pytest.mark.parametrize(
    "options", [{}, {"format": "table"}, {"format": "table", "data_columns": ["id", "at"]}], ids=str
)
def test_the_columns_of_pandas(tmp_path: Path, options: dict[str, Any]) -> None:
    columns = {"id": IDS, "lang": ["en", None] * 20, "n": range(40), "m": range(40, 80), "keep": ROWS[:, 0] > 0}
    frame = pd.DataFrame({**columns, "at": TIMES, "zoned": TIMES.tz_localize("Asia/Tokyo")})
    pd.concat([frame, pd.DataFrame(ROWS).add_prefix("x")], axis=1).to_hdf(tmp_path / "e.h5", key="f", **options)
    names = ",".join(f"f.{name}" for name in frame.columns[1:])
    vectors, found = indexed(tmp_path / "e.h5", "--ids", "f/id", "--attrs", names)
    assert_same(vectors, ROWS)
    assert list(found.values()) == [plain(frame[name]) for name in frame]


@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize("version", [2, 3])
def test_the_types_of_zarr(tmp_path: Path, version: Any, compressors: Any) -> None:
    group = zarr.open_group(tmp_path / "e.zarr", mode="w", zarr_format=version, attributes={"top": float("inf")})
    notes = {"missing_value": float("nan"), "note": 'a "NaN" \\', "low": -float("inf")}
    group.create_array("v", data=ROWS, attributes=notes)
    group.create_array("empty", data=np.zeros(0))
    encoded = [name.encode() for name in IDS]
    columns = {"bytes": np.array(encoded), "wide": np.array(IDS, ">U6"), "at": TIMES.values, "keep": ROWS[:, 0] > 0}
    for name, values in columns.items():
        group.create_array(name, data=values, chunks=(7,), compressors=compressors, fill_value=None)
    group.create_array("any", shape=40, dtype=zarr.dtype.VariableLengthBytes())[:] = np.array(encoded, object)
    group.create_array("blank", shape=40, dtype="S3", fill_value=b"no")
    vectors, found = indexed(tmp_path / "e.zarr", "--ids", "any", "--attrs", ",".join([*columns, "blank"]))
    assert_same(vectors, ROWS)
    assert found == {"ids": IDS, "blank": ["no"] * 40} | {name: plain(values) for name, values in columns.items()}


def test_bfloat16_in_zarr_v2(tmp_path: Path) -> None:
    rows, path = ROWS.astype(ml_dtypes.bfloat16), tmp_path / "e.zarr"
    zarr.create_array(path, data=rows.view("u2"), zarr_format=2, chunks=(10, 6))
    header = json.loads((path / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps(header | {"dtype": "bfloat16", "fill_value": 1.5}))
    (path / "3.0").unlink()
    rows[30:] = 1.5
    assert_same(read(path), rows)


@pytest.mark.parametrize(
    "codec",
    [numcodecs.BitRound(7), numcodecs.Quantize(2, "<f4"), numcodecs.FixedScaleOffset(1, 100, "<f4", "<i2")],
    ids=str,
)
def test_zarr_filters_that_round(tmp_path: Path, codec: Any) -> None:
    array = zarr.create_array(tmp_path / "e.zarr", data=ROWS, zarr_format=2, filters=[codec])
    np.testing.assert_allclose(read(tmp_path / "e.zarr"), np.asarray(array[:]), atol=1e-6)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays_in_a_torch_file(tmp_path: Path, zipped: bool, protocol: int) -> None:
    torch, rows, path = need_torch(), sample(9001, 33), tmp_path / "e.pt"
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    matrices = {"c": rows, "fortran": np.asfortranarray(rows), "big": rows.astype(">f8"), "strided": rows[::2, 1:]}
    torch.save({**matrices, "centroids": torch.zeros(5, 33)}, path, **options)
    for name, matrix in matrices.items():
        assert_same(read(path, "--dataset", name), matrix)
    assert "--dataset" in refusal(path)
    columns = {"objects": np.array(IDS, object), "at": TIMES.values, "numbers": list(np.arange(40))}
    torch.save({"v": ROWS, "id": list(np.array(IDS)), **columns}, path, **options)
    vectors, found = indexed(path, "--ids", "id", "--attrs", ",".join(columns))
    assert_same(vectors, ROWS)
    assert found == {"ids": IDS} | {name: plain(values) for name, values in columns.items()}


def test_tensors_in_any_kind_of_sequence(tmp_path: Path) -> None:
    torch, path = need_torch(), tmp_path / "e.pt"
    rows = torch.tensor(ROWS)
    torch.save(Batch(rows, IDS), path)
    assert indexed(path, "--ids", "1")[1] == {"ids": IDS}
    for holder, expected in [(collections.deque([rows]), rows), (rows.sort(), rows.sort().values)]:
        torch.save({"held": holder, "size": rows.shape, "seen": {1, 2}}, path)
        assert_same(read(path), expected.numpy())
        assert all(array["name"].startswith("held.") for array in info(path)["arrays"])


@pytest.mark.parametrize("value", [pd.DataFrame(ROWS), np.ma.masked_less(ROWS, 0)], ids=["frame", "masked"])
def test_arrays_inside_other_objects_are_not_taken_for_them(tmp_path: Path, value: Any) -> None:
    need_torch().save({"v": value}, tmp_path / "e.pt")
    assert "object of" in refusal(tmp_path / "e.pt")


def test_a_small_tensor_is_not_taken_for_vectors_that_are_not_read(tmp_path: Path) -> None:
    torch, path = need_torch(), tmp_path / "e.pt"
    rows = torch.tensor(ROWS)
    quantised = torch.quantize_per_tensor(rows, 0.1, 0, torch.qint8)
    for vectors in [ROWS.tolist(), list(rows), list(ROWS), rows.to_sparse(), quantised, np.ma.masked_less(ROWS, 0)]:
        torch.save({"v": vectors, "centroids": rows[:5]}, path)
        assert "--dataset" in refusal(path)
        assert "not a dense tensor" in refusal(path, "--dataset", "v")
    torch.save({"v": rows, "mean and spread": (rows.mean(0), rows.std(0))}, path)
    assert_same(read(path), ROWS)


@pytest.mark.parametrize("name", ["lz4", "zstd", "gzip", "zlib", "bz2", "blosc"])
def test_the_compressors_of_numcodecs(tmp_path: Path, name: str) -> None:
    rows, wrapped = sample(9001, 33), {"name": f"numcodecs.{name}", "configuration": {}}
    zarr.create_array(tmp_path / "e3.zarr", data=rows, chunks=(4000, 20), compressors=[wrapped])
    assert_same(read(tmp_path / "e3.zarr"), rows)
    group, numbers = zarr.open_group(tmp_path / "e2.zarr", mode="w", zarr_format=2), sample(40, 1, "i2")[:, 0]
    group.create_array("v", data=ROWS, compressors=numcodecs.get_codec({"id": name}))
    group.create_array("n", data=numbers, chunks=(9,), filters=[numcodecs.Delta("<i2")])
    vectors, found = indexed(tmp_path / "e2.zarr", "--attrs", "n")
    assert_same(vectors, ROWS)
    assert found["n"] == list(numbers)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_netcdf_masks_with_its_default_fill_value(tmp_path: Path, dtype: str) -> None:
    values = np.ma.masked_equal(np.arange(20) % 3, 0)
    with netCDF4.Dataset(tmp_path / "e.nc", "w") as file:
        file.createDimension("row", 20), file.createDimension("dim", 4)
        file.createVariable("v", "f4", ("row", "dim"))[:] = sample(20, 4)
        file.createVariable("score", dtype, ("row",))[:] = values
    assert indexed(tmp_path / "e.nc", "--attrs", "score")[1]["score"] == values.tolist()
