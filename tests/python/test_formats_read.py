"""ecp reads what each format's official library writes."""

import argparse
import resource
import shutil
import struct
from pathlib import Path
from typing import Any

import gguf
import h5py
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import zarr
from formats_support import assert_same, ecp, gguf_writer, info, lists, need_torch, read, refusal, sample

DTYPES = ["f4", "f2", "f8", "u1", "i1"]
# Several of the batches in which ecp reads, and no multiple of any chunk used here.
ROWS, DIM = 20_011, 67


def few_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))


def refusal_in_little_memory(path: Path) -> str:
    command = ["convert", "--all", "--input", path, "--output", path.with_suffix(".npz")]
    return ecp(*command, code=2, before=lambda: resource.setrlimit(resource.RLIMIT_DATA, (100 << 20, 100 << 20))).stderr


@pytest.mark.parametrize("dtype", [*DTYPES, ">f2", ">f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpy(tmp_path: Path, dtype: str, order: Any, save: Any) -> None:
    rows = np.asarray(sample(ROWS, DIM, dtype), order=order)
    with (tmp_path / "e").open("wb") as file:
        save(file, rows)
    assert_same(read(tmp_path / "e"), rows)


@pytest.mark.parametrize("dtype", [*DTYPES, ">f2", ">f8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (3000, DIM)},
        {"chunks": (ROWS, 5)},
        {"chunks": (300, DIM), "compression": "lzf"},
        {"chunks": (300, DIM), "compression": "lzf", "shuffle": True},
        {"chunks": (9000, 16), "compression": "gzip", "compression_opts": 1, "fletcher32": True},
    ],
    ids=str,
)
def test_hdf5(tmp_path: Path, dtype: str, options: dict[str, Any]) -> None:
    rows = sample(ROWS, DIM, dtype).round(1).astype(dtype)
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_dataset("a/v", data=rows, **options)
        file["latest"] = h5py.SoftLink("/a/v")
    assert_same(read(tmp_path / "e.h5"), rows)


def test_hdf5_that_a_writer_still_holds_open(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["v"] = sample(9, 4)
        file.flush()
        assert_same(read(tmp_path / "e.h5"), sample(9, 4))


def test_an_unknown_hdf5_filter_is_named(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        vecs = file.create_dataset("v", (9, 4), "f4", chunks=(9, 4), compression=32123, allow_unknown_filter=True)
        vecs.id.write_direct_chunk((0, 0), b"packed")
    assert "filter 32123" in refusal(tmp_path / "e.h5")


def test_a_virtual_dataset_is_never_read_as_zeros_for_want_of_open_files(tmp_path: Path) -> None:
    rows, layout = sample(200, 4), h5py.VirtualLayout((200, 4), "f4")
    for part in range(100):
        with h5py.File(tmp_path / f"{part}.h5", "w") as file:
            file["v"] = rows[2 * part : 2 * part + 2]
        layout[2 * part : 2 * part + 2] = h5py.VirtualSource(f"{part}.h5", "v", (2, 4))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert_same(read(tmp_path / "all.h5"), rows)
    refused = ecp("convert", "--input", tmp_path / "all.h5", "--output", tmp_path / "e.npy", code=2, before=few_files)
    assert "ulimit" in refused.stderr


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (3000, DIM)},
        {"chunks": (3000, DIM), "compressors": None},
        {"chunks": (ROWS + 5, 20), "compressors": None, "serializer": zarr.codecs.BytesCodec(endian="big")},
        {"chunks": (1000, 20), "shards": (16_000, 40)},
        {"chunks": (1000, DIM), "shards": (4000, DIM), "compressors": None},
        {"chunks": (7000, 30), "zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
    ],
    ids=lambda options: " ".join(options),
)
def test_zarr_in_a_folder_and_in_a_deflated_zip(tmp_path: Path, dtype: str, options: dict[str, Any]) -> None:
    rows = sample(ROWS, DIM, dtype)
    zarr.create_array(tmp_path / "e.zarr", name="a/v", data=rows, **options)
    assert_same(read(tmp_path / "e.zarr"), rows)
    if dtype == "i1":
        assert_same(read(Path(shutil.make_archive(str(tmp_path / "e"), "zip", tmp_path, "e.zarr"))), rows)


@pytest.mark.parametrize("compressors", ["auto", None])
def test_a_cut_zarr_chunk_is_refused(tmp_path: Path, compressors: Any) -> None:
    rows, path = sample(1000, 16), tmp_path / "e.zarr"
    zarr.create_array(path, data=rows, chunks=(100, 16), compressors=compressors)
    (path / "c/4/0").write_bytes((path / "c/4/0").read_bytes()[:-9])
    assert "c/4/0" in refusal(path)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("name", ["blosc", "bz2", "gzip", "lz4", "zlib", "zstd"])
def test_a_zarr_chunk_is_read_up_to_its_size_and_no_further(tmp_path: Path, name: str, zarr_format: int) -> None:
    rows, path, codec = sample(1000, 16), tmp_path / "e.zarr", numcodecs.get_codec({"id": name})
    named = codec if zarr_format == 2 else {"name": f"numcodecs.{name}", "configuration": {}}
    zarr.create_array(path, data=rows, chunks=(100, 16), zarr_format=zarr_format, compressors=named)
    assert_same(read(path), rows)
    key = "4.0" if zarr_format == 2 else "c/4/0"
    (path / key).write_bytes(codec.encode(bytes(150 << 20)))
    assert f"the chunk {key} does not decode" in refusal_in_little_memory(path)


def test_zarr_chunks_that_grow_under_each_of_two_compressors(tmp_path: Path) -> None:
    rows = np.random.default_rng(0).integers(0, 256, (3000, 50), "u1")
    twice = [zarr.codecs.GzipCodec(level=0), zarr.codecs.ZstdCodec()]
    for height in (1, 3000):
        zarr.create_array(tmp_path / f"{height}.zarr", data=rows[: 3 * height], chunks=(height, 50), compressors=twice)
        assert_same(read(tmp_path / f"{height}.zarr"), rows[: 3 * height])


def test_an_unknown_zarr_codec_is_named(tmp_path: Path) -> None:
    zarr.create_array(tmp_path / "e.zarr", data=sample(9, 4), zarr_format=2, compressors=numcodecs.LZMA())
    assert "lzma" in refusal(tmp_path / "e.zarr")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "row_group_size": 7000},
        {"compression": "none", "use_dictionary": False, "data_page_size": 5000, "write_batch_size": 100},
        {"compression": "lz4", "use_dictionary": False, "column_encoding": {"v.list.element": "BYTE_STREAM_SPLIT"}},
        {"compression": "gzip", "compression_level": 1, "use_compliant_nested_type": False, "write_page_index": True},
        {"compression": "brotli", "compression_level": 1, "data_page_version": "2.0"},
    ],
    ids=lambda options: " ".join(options),
)
def test_parquet(tmp_path: Path, dtype: str, options: dict[str, Any]) -> None:
    rows = sample(ROWS, DIM, dtype)
    others = {"tokens": [[1, 2]] * ROWS, "tags": [["a"]] * ROWS}
    pq.write_table(pa.table({**others, "v": lists(rows)}), tmp_path / "e.parquet", **options)
    assert_same(read(tmp_path / "e.parquet"), rows)


def test_parquet_lists_inside_a_struct(tmp_path: Path) -> None:
    rows = sample(100, 8)
    pq.write_table(pa.table({"doc": pa.StructArray.from_arrays([lists(rows)], ["emb"])}), tmp_path / "e.parquet")
    assert_same(read(tmp_path / "e.parquet", "--dataset", "doc.emb"), rows)


def save_texts(path: Path, texts: list[str | None], encoding: str | None, **options: Any) -> None:
    coding = {"use_dictionary": False, "column_encoding": {"id": encoding}} if encoding else {}
    pq.write_table(pa.table({"id": texts}), path, write_statistics=False, **coding, **options)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"])
def test_parquet_text_in_every_encoding(tmp_path: Path, encoding: str | None, version: str) -> None:
    for count in (1, 2, 33, 129, 130, 5000):
        texts = [None if n % 700 > 500 else f"doc {n // 7}" + "x" * (n * n % 300) for n in range(count)]
        pages = {"data_page_version": version, "data_page_size": 1, "write_batch_size": 190}
        save_texts(tmp_path / "e.parquet", texts, encoding, **pages)
        ecp("convert", "--all", "--input", tmp_path / "e.parquet", "--output", tmp_path / "e.npz")
        assert np.load(tmp_path / "e.npz")["id"].tolist() == [text or "" for text in texts]


@pytest.mark.parametrize("count", [b"\xfe\xff\xff\xff\x07", b"\xfe\xff\xff\xff\x87\x00"], ids=["short", "padded"])
@pytest.mark.parametrize(
    ("encoding", "compression", "before_count"),
    [
        (None, "none", b"\x4c\x15"),
        ("PLAIN", "snappy", b"PAR1\x15\x00\x15"),
        ("DELTA_LENGTH_BYTE_ARRAY", "none", b"\x80\x01\x04"),
        ("DELTA_BYTE_ARRAY", "none", b"\x80\x01\x04"),
    ],
)
def test_a_parquet_page_that_claims_a_billion_is_refused_in_little_memory(
    tmp_path: Path, encoding: str | None, compression: str, before_count: bytes, count: bytes
) -> None:
    path = tmp_path / "e.parquet"
    pages = {"data_page_version": "1.0", "data_page_size": 1, "write_batch_size": 1}
    save_texts(path, ["abc", "de", "fghi"], encoding, compression=compression, **pages)
    start, rest = path.read_bytes().rsplit(before_count, 1)
    path.write_bytes(start + before_count + count + rest[1:])
    assert "e.parquet: the file is damaged" in refusal_in_little_memory(path)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["gzip", "brotli"])
def test_compressed_parquet_pages_that_hold_only_nulls(tmp_path: Path, compression: str, version: str) -> None:
    texts = [None if 200 < n < 900 else f"doc {n}" for n in range(1000)]
    pages = {"data_page_version": version, "data_page_size": 1, "write_batch_size": 190}
    save_texts(tmp_path / "e.parquet", texts, None, compression=compression, **pages)
    ecp("convert", "--all", "--input", tmp_path / "e.parquet", "--output", tmp_path / "e.npz")
    assert np.load(tmp_path / "e.npz")["id"].tolist() == [text or "" for text in texts]


@pytest.mark.parametrize("compression", ["gzip", "brotli"])
def test_a_parquet_page_that_is_far_larger_than_it_claims_is_refused_in_little_memory(
    tmp_path: Path, compression: str
) -> None:
    path, before_size = tmp_path / "e.parquet", b"PAR1\x15\x00\x15"
    one_page = {"data_page_version": "1.0", "data_page_size": 1 << 30, "compression_level": 1}
    save_texts(path, ["a" * (1 << 19)] * 300, "PLAIN", compression=compression, **one_page)
    # The five bytes of the page's size now say 8.
    path.write_bytes(before_size + b"\x90\x80\x80\x80\x00" + path.read_bytes().removeprefix(before_size)[5:])
    assert "e.parquet: the file is damaged (a page of the column" in refusal_in_little_memory(path)


def as_old_lz4(blob: bytes) -> bytes:
    """Changes the codec that the footer names, just after the path of the column `id`, to the LZ4 of older writers."""
    start, rest = blob.rsplit(b"\x18\x02id\x15", 1)
    return start + b"\x18\x02id\x15\x0a" + rest[1:]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_pages_in_the_lz4_of_older_writers(tmp_path: Path, version: str) -> None:
    path, texts = tmp_path / "e.parquet", [None if 200 < n < 900 else f"doc {n}" for n in range(1000)]
    save_texts(path, texts, None, compression="lz4", data_page_version=version, data_page_size=1, write_batch_size=190)
    path.write_bytes(as_old_lz4(path.read_bytes()))
    assert pq.read_table(path)["id"].to_pylist() == texts
    ecp("convert", "--all", "--input", path, "--output", tmp_path / "e.npz")
    assert np.load(tmp_path / "e.npz")["id"].tolist() == [text or "" for text in texts]


def test_an_lz4_frame_that_is_far_larger_than_its_parquet_page_is_refused_in_little_memory(tmp_path: Path) -> None:
    path, text = tmp_path / "e.parquet", "a" * (1 << 20)
    save_texts(path, [text], "PLAIN", compression="none", data_page_version="1.0")
    blob, frame = path.read_bytes(), pa.compress(bytes(150 << 20), "lz4", asbytes=True)
    # The page holds six bytes of levels and four of length before the text.
    start = blob.index(text.encode()) - 10
    path.write_bytes(as_old_lz4(blob[:start] + frame + blob[start + len(frame) :]))
    assert "e.parquet: the file is damaged (a page of the column" in refusal_in_little_memory(path)


def test_a_page_on_which_the_parquet_crate_panics_gets_only_an_error(tmp_path: Path) -> None:
    path = tmp_path / "e.parquet"
    save_texts(path, ["abc"], "PLAIN", data_page_version="2.0")
    # The page now says that it is of version 1.
    path.write_bytes(path.read_bytes().replace(b"PAR1\x15\x06", b"PAR1\x15\x00"))
    lines = ecp("convert", "--all", "--input", path, "--output", tmp_path / "e.npz", code=2).stderr.splitlines()
    assert len(lines) == 1 and "e.parquet: the file is damaged" in lines[0]


def test_safetensors_whose_data_starts_at_an_odd_byte(tmp_path: Path) -> None:
    rows = sample(10, 8)
    blob = safetensors.numpy.save({"v": rows})
    end = 8 + int.from_bytes(blob[:8], "little")
    (tmp_path / "e.safetensors").write_bytes(struct.pack("<Q", end - 7) + blob[8:end] + b" " + blob[end:])
    assert_same(read(tmp_path / "e.safetensors"), rows)


@pytest.mark.parametrize(
    "name",
    [
        *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
        *("IQ4_NL", "IQ4_XS", "TQ1_0", "TQ2_0", "MXFP4"),
    ],
)
def test_gguf_blocks_of_random_bytes_decode_as_the_gguf_package_decodes_them(tmp_path: Path, name: str) -> None:
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (1500, 768 // values * size), "u1")
    with gguf_writer(tmp_path / "e.gguf") as writer:
        writer.add_tensor("token_embd.weight", blocks, raw_dtype=kind)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert np.isfinite(expected).mean() > 0.9
    assert_same(read(tmp_path / "e.gguf"), expected)


def test_a_gguf_tensor_of_unknown_type_stops_only_itself(tmp_path: Path) -> None:
    rows, path = sample(10, 32, "f2"), tmp_path / "e.gguf"
    with gguf_writer(path) as writer:
        writer.add_tensor("table", rows)
        writer.add_tensor("future", sample(3, 32))
    blob = bytearray(path.read_bytes())
    struct.pack_into("<I", blob, blob.index(b"future") + len("future") + 4 + 16, 200)
    path.write_bytes(blob)
    assert_same(read(path), rows)
    message = refusal(path, "--dataset", "future")
    assert "future" in message
    assert "type 200" in message


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_views(tmp_path: Path, zipped: bool, protocol: int) -> None:
    torch = need_torch()
    base = torch.tensor(sample(ROWS, 2 * DIM))
    views = {
        "transposed": base.T,
        "rows": base[10:60],
        "alternate": base[:, ::2],
        "sparse_rows": base[5::100, 3:],
        "columns": base.T.contiguous().T[7:, 1::3],
        "far_apart": base.T[::50, ::1000],
        "repeated": base[3].expand(40, -1),
        "one": base[4:5, 9:10],
        "halves": base.bfloat16()[1:, 1:],
    }
    extras = {"args": argparse.Namespace(seen={1}), "history": np.ones(3), "texts": [str(i) for i in range(70_000)]}
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save({**extras, "views": views}, tmp_path / "e.pt", **options)
    for name, view in views.items():
        assert_same(read(tmp_path / "e.pt", "--dataset", f"views.{name}"), view.float().numpy())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_torch_module_has_the_names_of_its_state_dict(tmp_path: Path, zipped: bool) -> None:
    torch = need_torch()
    model = torch.nn.Sequential(torch.nn.Embedding(30, 8), torch.nn.BatchNorm1d(8))
    torch.save(model, tmp_path / "e.pt", _use_new_zipfile_serialization=zipped)
    assert_same(read(tmp_path / "e.pt", "--dataset", "0.weight"), model[0].weight.detach().numpy())
    assert {array["name"] for array in info(tmp_path / "e.pt")["arrays"]} >= set(model.state_dict())


def test_a_negated_torch_view_is_not_misread(tmp_path: Path) -> None:
    torch = need_torch()
    torch.save(torch.ones(4, 3, dtype=torch.complex64).conj().imag, tmp_path / "e.pt")
    assert "negated" in refusal(tmp_path / "e.pt")


def test_500_shards_need_few_open_files(tmp_path: Path) -> None:
    rows = sample(5000, 8)
    (tmp_path / "in").mkdir()
    for part, shard in enumerate(np.split(rows, 500)):
        with h5py.File(tmp_path / f"in/e_{part}.h5", "w") as file:
            file["v"] = shard
    ecp("convert", "--input", tmp_path / "in", "--output", tmp_path / "e.npy", "--threads", 8, before=few_files)
    assert_same(np.load(tmp_path / "e.npy"), rows)


def test_info_lists_shapes_chunks_compression_and_metadata(tmp_path: Path) -> None:
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.attrs.update({"distance": "angular", "sizes": [1, 2], "scale": np.float16(0.5), "done": True})
        file.create_dataset("a/v", (50, 12), "f2", chunks=(7, 12), shuffle=True, compression="gzip").attrs["n"] = 3
    array = {"name": "a/v", "shape": [50, 12], "dtype": "f16", "chunks": [7, 12], "compression": "shuffle, gzip"}
    assert info(tmp_path / "e.h5") == {
        "format": "hdf5",
        "metadata": {"distance": "angular", "sizes": [1, 2], "scale": 0.5, "done": True},
        "arrays": [array | {"metadata": {"n": 3}}],
    }
    pq.write_table(pa.table({"v": lists(sample(50, 12, "f2"))}), tmp_path / "e.parquet", row_group_size=7)
    assert info(tmp_path / "e.parquet")["arrays"] == [array | {"name": "v", "compression": "snappy", "metadata": {}}]
