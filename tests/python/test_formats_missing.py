"""What a file lacks, or holds twice, or holds damaged never passes for its rows."""

import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest
import safetensors.numpy
import zarr
from formats_support import assert_same, build_refusal, ecp, gguf_writer, indexed, need_torch, read, refusal, sample

ROWS = sample(100, 6)
IDS = [f"dök{row}" for row in range(100)]


def check_absent(path: Path, values: np.ndarray, absent: list[int], *args: object) -> None:
    """A build refuses or skips exactly the rows `absent`, and a conversion gives the `values` that the writer reads."""
    assert f"row {absent[0]} is not in the file" in build_refusal(path, *args)
    vectors, columns = indexed(path, "--skip-invalid", *args)
    assert columns["ids"] == [row for row in range(len(values)) if row not in absent]
    assert_same(vectors, np.delete(values, absent, axis=0))
    assert_same(read(path, *args), values)


def write_with_gaps(array: Any) -> list[int]:
    """Leaves out two bands of ten rows, and half of a third. One written row looks like an absent one."""
    array[:20], array[40:50, :3], array[50:] = ROWS[:20], ROWS[40:50, :3], ROWS[50:]
    array[55] = array[25]
    return list(range(20, 40))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compressors": None, "fill_value": 2},
        {"zarr_format": 2},
        {"shards": (20, 6)},
        {"shards": {"shape": (100, 6), "index_location": "start"}},
        {"shards": (50, 3), "compressors": None},
    ],
    ids=str,
)
def test_absent_zarr_chunks(tmp_path: Path, options: dict[str, Any]) -> None:
    array = zarr.create_array(tmp_path / "e.zarr", shape=ROWS.shape, dtype="f4", chunks=(10, 3), **options)
    absent = write_with_gaps(array)
    check_absent(tmp_path / "e.zarr", np.asarray(array[:]), absent)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "fillvalue": 2}, {"maxshape": (None, 6)}], ids=str)
def test_unwritten_hdf5_chunks(tmp_path: Path, libver: str, options: dict[str, Any]) -> None:
    with h5py.File(tmp_path / "e.h5", "w", libver=libver) as file:
        absent = write_with_gaps(file.create_dataset("v", ROWS.shape, "f4", chunks=(10, 3), **options))
        values = file["v"][:]
    check_absent(tmp_path / "e.h5", values, absent)


def test_hdf5_storage_that_was_never_written(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_dataset("blank", ROWS.shape, "f4")
        file.create_dataset("marked", ROWS.shape, "f4", fillvalue=-1)[:30] = ROWS[:30]
        file["zeros_first"] = np.vstack([np.zeros((99, 6), "f4"), ROWS[:1]])
        file.create_dataset("n", (100,), "i4", chunks=(10,), fillvalue=7)[:10] = 1
    assert "row 0 is not in the file" in build_refusal(tmp_path / "e.h5", "--dataset", "blank")
    assert_same(indexed(tmp_path / "e.h5", "--dataset", "marked", "--skip-invalid")[0], ROWS[:30])
    _, columns = indexed(tmp_path / "e.h5", "--dataset", "zeros_first", "--attrs", "n")
    assert columns["n"] == [1] * 10 + [7] * 90


def test_the_end_that_an_hdf5_writer_never_reached(tmp_path: Path) -> None:
    rows, path = sample(4000, 64), tmp_path / "e.h5"
    rows[100:] = 0
    with h5py.File(path, "w") as file:
        file.create_dataset("v", rows.shape, "f4")[:100] = rows[:100]
        file["n"] = np.arange(4000)
    with path.open("rb") as raw:
        if raw.seek(0, os.SEEK_HOLE) == path.stat().st_size:
            pytest.skip("this file system has no holes")
    check_absent(path, rows, list(range(100, 4000)))
    with h5py.File(tmp_path / "zeros.h5", "w") as file:
        file["v"] = rows[:110]
    assert_same(indexed(tmp_path / "zeros.h5")[0], rows[:110])


@pytest.mark.parametrize("options", [{}, {"chunks": (7,), "compression": "gzip"}], ids=str)
@pytest.mark.parametrize(("dtype", "userblock"), [("f4", 0), ("f8", 512)])
def test_hdf5_lists_of_one_length(tmp_path: Path, options: dict[str, Any], dtype: str, userblock: int) -> None:
    rows, path = sample(100, 300), tmp_path / "e.h5"
    with h5py.File(path, "w", userblock_size=userblock) as file:
        lists = file.create_dataset("v", (100,), h5py.vlen_dtype(dtype), **options)
        sound = file.create_dataset("sound", (100,), h5py.vlen_dtype(dtype))
        for number, row in enumerate(rows.astype(dtype)):
            lists[number], sound[number] = row, row[: number + 2]
    assert_same(read(path), rows)
    with h5py.File(path, "a") as file:
        file["v"][80] = rows[80, :5].astype(dtype)
    assert "row 80 has length 5, not 300" in build_refusal(path)
    assert_same(indexed(path, "--skip-invalid")[0], np.delete(rows, 80, axis=0))


def test_rows_that_a_virtual_dataset_gets_from_nowhere(tmp_path: Path) -> None:
    layout = h5py.VirtualLayout(ROWS.shape, "f4")
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file.create_dataset("half", (40, 6), "f4", chunks=(10, 6))[:30] = ROWS[:30]
        file["rest"], file["one"] = ROWS[60:], ROWS[50]
    layout[:40] = h5py.VirtualSource("part.h5", "half", (40, 6))
    layout[50] = h5py.VirtualSource("part.h5", "one", (6,))
    layout[60::2] = h5py.VirtualSource("part.h5", "rest", (40, 6))[20:]
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    with h5py.File(tmp_path / "e.h5") as file:
        values = file["v"][:]
    check_absent(tmp_path / "e.h5", values, [*range(30, 50), *range(51, 60), *range(61, 100, 2)])


def join(folder: Path, prefix: str = "", text: Any = None) -> Path:
    """Deals ROWS and IDS out to two files, and joins them in a third, which names them with `prefix`."""
    text = text or h5py.string_dtype()
    layouts = {"v": h5py.VirtualLayout(ROWS.shape, "f4"), "id": h5py.VirtualLayout((100,), text)}
    folder.mkdir(exist_ok=True)
    for part in range(2):
        with h5py.File(folder / f"{part}.h5", "w") as file:
            file["v"], file["id"] = ROWS[part::2], np.array([name.encode() for name in IDS[part::2]], text)
            for name, layout in layouts.items():
                layout[part::2] = h5py.VirtualSource(f"{prefix}{part}.h5", name, file[name].shape)
    with h5py.File(folder / "all.h5", "w") as file:
        file["other"] = ["other text"] * 100
        for name, layout in layouts.items():
            file.create_virtual_dataset(name, layout)
    return folder / "all.h5"


@pytest.mark.parametrize("text", [None, "S8", h5py.string_dtype("ascii")], ids=["utf8", "fixed", "bytes"])
def test_virtual_text_behind_links(tmp_path: Path, text: Any) -> None:
    join(tmp_path / "sub", text=text)
    with h5py.File(tmp_path / "top.h5", "w") as file:
        file["all"] = h5py.ExternalLink("sub/all.h5", "/")
        file["v"], file["id"] = h5py.SoftLink("/all/v"), h5py.ExternalLink("sub/all.h5", "id")
    for path in [tmp_path / "sub/all.h5", tmp_path / "top.h5"]:
        vectors, columns = indexed(path, "--dataset", "v", "--ids", "id")
        assert_same(vectors, ROWS)
        assert columns["ids"] == IDS


def test_virtual_sources_named_from_another_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path = join(tmp_path / "data", prefix="data/")
    assert "HDF5_VDS_PREFIX" in refusal(path)
    monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path))
    assert_same(read(path), ROWS)
    monkeypatch.delenv("HDF5_VDS_PREFIX")
    monkeypatch.chdir(tmp_path)
    assert_same(read(path), ROWS)
    with h5py.File(tmp_path / "data/1.h5", "a") as file:
        del file["v"]
    assert "1.h5" in refusal(path)


def test_a_gap_in_a_numbered_series_of_virtual_sources(tmp_path: Path) -> None:
    for part in range(4):
        with h5py.File(tmp_path / f"{part}.h5", "w") as file:
            file["v"] = ROWS[25 * part : 25 * part + 25]
    space, plan = h5py.h5s.create_simple((0, 6), (h5py.h5s.UNLIMITED, 6)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (25, 1), (25, 6))
    plan.set_virtual(space, b"%b.h5", b"v", h5py.h5s.create_simple((25, 6)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"v", h5py.h5t.NATIVE_FLOAT, space, dcpl=plan).close()
    assert_same(indexed(tmp_path / "all.h5")[0], ROWS)
    (tmp_path / "2.h5").unlink()
    assert "2.h5" in refusal(tmp_path / "all.h5")


def test_a_short_file_of_external_values(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_dataset("v", data=ROWS, external=str(tmp_path / "v.raw"))
    assert_same(read(tmp_path / "e.h5"), ROWS)
    (tmp_path / "v.raw").write_bytes(ROWS[:50].tobytes())
    assert "v.raw" in refusal(tmp_path / "e.h5")


def save_torch(file: Any, rows: np.ndarray, **options: Any) -> None:
    torch = need_torch()
    torch.save(torch.tensor(rows), file, **options)


SAVES: dict[str, Callable[[Any, np.ndarray], object]] = {
    "npy": np.save,
    "npy and bare rows": lambda file, rows: file.write(rows.tobytes()) if file.tell() else np.save(file, rows),
    "npz": np.savez,
    "npz and npy": lambda file, rows: (np.save if file.tell() else np.savez)(file, rows),
    "deflated npz": np.savez_compressed,
    "torch": save_torch,
    "old torch": lambda file, rows: save_torch(file, rows, _use_new_zipfile_serialization=False),
    "safetensors": lambda file, rows: file.write(safetensors.numpy.save({"v": rows})),
}


@pytest.mark.parametrize("first", [50, 70])
@pytest.mark.parametrize("name", SAVES)
def test_two_saves_into_one_file(tmp_path: Path, name: str, first: int) -> None:
    with (tmp_path / "e").open("wb") as file:
        SAVES[name](file, ROWS[:first])
        file.flush()
        assert_same(read(tmp_path / "e"), ROWS[:first])
        SAVES[name](file, ROWS[first:])
    assert "one after another" in refusal(tmp_path / "e")


def test_files_that_were_joined_end_to_end(tmp_path: Path) -> None:
    np.savez(tmp_path / "e.npz", ROWS)
    with gguf_writer(tmp_path / "e.gguf") as writer:
        writer.add_tensor("v", ROWS[:99])
    for path in [tmp_path / "e.npz", tmp_path / "e.gguf"]:
        path.write_bytes(path.read_bytes() * 2)
        assert "one after another" in refusal(path)


def save_zarr_zip(path: Path, rows: np.ndarray, **options: Any) -> None:
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=rows, compressors=None, **options)


def save_view(path: Path, rows: np.ndarray) -> None:
    torch = need_torch()
    torch.save(torch.tensor(rows)[:-5, :-1], path)


@pytest.mark.parametrize("count", [100, 30_000])
@pytest.mark.parametrize(
    "save",
    [
        lambda path, rows: np.savez(path, v=rows),
        lambda path, rows: np.savez(path, v=np.asfortranarray(rows)),
        lambda path, rows: save_torch(str(path), rows),
        save_view,
        lambda path, rows: save_zarr_zip(path, rows, chunks=(len(rows) + 9, 64)),
        lambda path, rows: save_zarr_zip(path, rows, chunks=(10, 64), shards=(len(rows), 64)),
    ],
    ids=["npz", "fortran", "torch", "view", "zarr", "shard"],
)
def test_a_stored_zip_member_that_fails_its_checksum(tmp_path: Path, save: Any, count: int) -> None:
    rows, path = sample(count, 64), tmp_path / "e.npz"
    save(path, rows)
    assert_same(read(path)[:90, :60], rows[:90, :60])
    path.write_bytes(path.read_bytes().replace(rows[40, 7].tobytes(), (-rows[40, 7]).tobytes()))
    assert "checksum" in refusal(path)
    assert "checksum" in build_refusal(path, "--skip-invalid")
    ecp("info", path)


def test_damaged_ids_in_a_zip(tmp_path: Path) -> None:
    np.savez(tmp_path / "e.npz", v=ROWS, id=[f"doc{row}".encode() for row in range(100)])
    need_torch().save({"v": ROWS, "id": [f"doc{row}" for row in range(100)]}, tmp_path / "e.pt")
    for path in [tmp_path / "e.npz", tmp_path / "e.pt"]:
        path.write_bytes(path.read_bytes().replace(b"doc42", b"dog42"))
        assert zipfile.ZipFile(io.BytesIO(path.read_bytes())).testzip()
        assert "checksum" in build_refusal(path, "--ids", "id")


def test_torch_that_was_told_to_write_no_checksums(tmp_path: Path) -> None:
    torch = need_torch()
    torch.serialization.set_crc32_options(False)
    try:
        save_torch(tmp_path / "e.pt", ROWS)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(read(tmp_path / "e.pt"), ROWS)
