"""An in-place index reads the rows that each format's own library wrote, or refuses with a command that helps."""

import re
import shlex
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import safetensors.numpy
import zarr
from package_support import clustered, real_torch

import ecp

ROWS = clustered(150, 12)


def hdf5(rows=ROWS, name="rows", others=0, file=None, **options):
    def write(path):
        with h5py.File(path, "w", **file or {}) as out:
            for number in range(others):
                out[f"a/other{number}"] = 1
            dataset = out.create_dataset(name, data=rows, **options)
            # These spill the dataset's header into further blocks.
            dataset.attrs.update({f"note{number}": "x" * 99 for number in range(6)})

    return write


def early_hdf5(path):
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    hdf5(file={"libver": "latest"}, chunks=(16, 5), dcpl=options)(path)


def virtual_hdf5(path):
    layout = h5py.VirtualLayout(ROWS.shape, "f4")
    for start in (0, 75):
        hdf5(np.vstack([ROWS[:3], ROWS[start : start + 75]]), chunks=(8, 12))(path.with_name(f"{start}.h5"))
        layout[start : start + 75] = h5py.VirtualSource(path.with_name(f"{start}.h5"), "rows", (78, 12))[3:]
    with h5py.File(path, "w") as out:
        out.create_virtual_dataset("rows", layout)


def linked_hdf5(path):
    hdf5(name="deep/down")(path.with_name("other.h5"))
    with h5py.File(path, "w") as out:
        out["rows"] = h5py.ExternalLink("other.h5", "deep/down")


def records_hdf5(path):
    records = np.zeros(len(ROWS), [("n", "i2"), ("rows", ">f4", 12), ("x", "f8")])
    records["rows"] = ROWS
    hdf5(records, "table", chunks=(16,))(path)


def zarr_array(rows=ROWS, **options):
    return lambda path: zarr.create_array(path, name="rows", data=rows, **{"compressors": None, **options})


def zipped_zarr(path):
    zarr_array(chunks=(32, 5))(folder := path.with_name("folder"))
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))


def arrow(write, kind, **options):
    column = pa.array(list(ROWS), kind)
    return lambda path: write(pa.table({"n": range(len(ROWS)), "rows": column}), path, **options)


def torch_view(path):
    torch = real_torch()
    torch.save({"rows": torch.from_numpy(np.hstack([ROWS[:, :3], ROWS]))[:, 3:]}, path)


LATEST = {"libver": "latest"}
HOLED = np.where(np.arange(12) < 6, 0, ROWS).astype("f4")
READABLE = {
    "plain.npy": lambda path: np.save(path, ROWS),
    "big_endian.npy": lambda path: np.save(path, ROWS.astype(">f4")),
    "doubles.npy": lambda path: np.save(path, ROWS.astype(">f8")),
    "stored.npz": lambda path: np.savez(path, first=np.arange(7), rows=ROWS),
    "e.safetensors": lambda path: safetensors.numpy.save_file({"a": np.arange(7), "rows": ROWS}, path),
    "view.pt": torch_view,
    "e.fvecs": lambda path: np.hstack([np.full((150, 1), 12, "i4").view("f4"), ROWS]).tofile(path),
    "e.fbin": lambda path: path.write_bytes(np.array(ROWS.shape, "i4").tobytes() + ROWS.tobytes()),
    "contiguous.h5": hdf5(others=300, name="a/rows"),
    "user_block.h5": hdf5(ROWS.astype(">f8"), file={"userblock_size": 1024}, chunks=(7, 12)),
    "old_tree.h5": hdf5(chunks=(1, 5)),
    "dense_group.h5": hdf5(file=LATEST, others=300, name="a/rows"),
    "single_chunk.h5": hdf5(file=LATEST, chunks=ROWS.shape),
    "implicit.h5": early_hdf5,
    "fixed_array.h5": hdf5(file=LATEST, chunks=(16, 5), maxshape=(400, 30)),
    "paged_fixed_array.h5": hdf5(file=LATEST, chunks=(1, 2), maxshape=(400, 30)),
    "extensible.h5": hdf5(file=LATEST, chunks=(1, 2), maxshape=(None, 12)),
    "extensible_sideways.h5": hdf5(file=LATEST, chunks=(4, 5), maxshape=(200, None)),
    # Its slots lie so far apart that they reach the data blocks that have pages.
    "paged_extensible.h5": hdf5(file=LATEST, chunks=(1, 6), maxshape=(None, 12_000)),
    "new_tree.h5": hdf5(file=LATEST, chunks=(1, 5), maxshape=(None, None)),
    "virtual.h5": virtual_hdf5,
    "linked.h5": linked_hdf5,
    "records.h5": records_hdf5,
    "v3.zarr": zarr_array(chunks=(32, 5)),
    "v2.zarr": zarr_array(ROWS.astype(">f4"), chunks=(32, 12), zarr_format=2),
    "sharded.zarr": zarr_array(chunks=(16, 4), shards=(64, 8)),
    "zarr.zip": zipped_zarr,
    "fixed.arrow": arrow(
        pa.feather.write_feather, pa.list_(pa.float32(), 12), compression="uncompressed", chunksize=40
    ),
    "lists.arrow": arrow(pa.feather.write_feather, pa.list_(pa.float32()), compression="uncompressed"),
}
REFUSED = {
    "fortran.npy": (lambda path: np.save(path, np.asfortranarray(ROWS)), "column by column"),
    "deflated.npz": (lambda path: np.savez_compressed(path, rows=ROWS), "compressed"),
    "gzip it's.h5": (hdf5(compression="gzip"), "compressed"),
    "columns.h5": (hdf5(chunks=(150, 1)), "column by column"),
    "zstd.zarr": (zarr_array(compressors="auto"), "compressed"),
    "lz4.arrow": (arrow(pa.feather.write_feather, pa.list_(pa.float32()), compression="lz4"), "compressed"),
    "e.parquet": (arrow(pa.parquet.write_table, pa.list_(pa.float32())), "format"),
    "e.csv": (lambda path: np.savetxt(path, ROWS, delimiter=","), "format"),
}


def assert_reads_in_place(index, rows, ids=None):
    """Rows come back one by one and in a scan, and none is stored."""
    ids = np.arange(len(rows)) if ids is None else ids
    np.testing.assert_array_equal(index.get(ids).vectors, rows[ids])
    assert ecp.verify(index.path)["rows"] == len(ids)
    assert not list(index.path.glob("part-*/vectors"))


@pytest.mark.parametrize("name", READABLE)
def test_rows_are_read_where_they_lie(name, tmp_path, build):
    READABLE[name](tmp_path / name)
    assert_reads_in_place(build(tmp_path / name, in_place=True), ROWS)


@pytest.mark.parametrize("name", REFUSED)
def test_other_files_are_refused_with_a_command_that_mends_them(name, tmp_path, build):
    write, reason = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{reason}") as refusal:
        build(tmp_path / name, in_place=True)
    assert not list(tmp_path.glob("*.ecp"))
    command = shlex.split(re.search("`(ecp convert .*)`", str(refusal.value))[1])
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True)
    assert_reads_in_place(build(tmp_path / command[-1], in_place=True), ROWS)


@pytest.mark.parametrize("types", [["f2", "f2"], ["u1", "u1"], ["i1", "i1"], ["f2", ">f8", "u1", "f4"]])
def test_shards_of_any_types_are_read_as_a_build_reads_them(types, tmp_path, build):
    shards = [abs(ROWS[number::4] * 9).astype(dtype) for number, dtype in enumerate(types)]
    for number, shard in enumerate([shards[0][:0], *shards]):
        np.save(tmp_path / f"e_{number}.npy", shard)
    assert_reads_in_place(build(tmp_path / "e_*.npy", in_place=True), np.vstack(shards).astype("f4"))


def test_chunks_that_were_left_out_are_zeros_or_else_refused(tmp_path, build):
    zarr_array(HOLED, chunks=(32, 6))(tmp_path / "zeros.zarr")
    assert_reads_in_place(build(tmp_path / "zeros.zarr", in_place=True), HOLED)
    rows = ROWS.copy()
    rows[64:96, 6:] = 7
    zarr_array(rows, chunks=(32, 6), fill_value=7)(tmp_path / "sevens.zarr")
    with pytest.raises(ValueError, match="ecp convert"):
        build(tmp_path / "sevens.zarr", in_place=True)


@pytest.mark.parametrize("file", [{}, LATEST])
def test_invalid_and_unwritten_rows_can_be_skipped(file, tmp_path, build):
    with h5py.File(tmp_path / "e.h5", "w", **file) as out:
        dataset = out.create_dataset("rows", ROWS.shape, "f4", chunks=(10, 12), fillvalue=3)
        dataset[10:140], dataset[50] = ROWS[10:140], np.nan
    index, kept = build(tmp_path / "e.h5", in_place=True, skip_invalid=True), np.r_[10:50, 51:140]
    assert_reads_in_place(index, ROWS, kept)
    assert set(index.search(ROWS[0], k=200, exact=True).ids) == set(kept)
    index.compact(retrain=True)
    assert_reads_in_place(index, ROWS, kept)


def test_null_lists_can_be_skipped(tmp_path, build):
    column = pa.array([None if number % 50 == 7 else row for number, row in enumerate(ROWS)], pa.list_(pa.float32()))
    pa.feather.write_feather(pa.table({"rows": column}), tmp_path / "e.arrow", compression="uncompressed")
    index = build(tmp_path / "e.arrow", in_place=True, skip_invalid=True)
    assert_reads_in_place(index, ROWS, np.flatnonzero(np.arange(150) % 50 != 7))
