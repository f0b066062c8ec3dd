"""Each format's official library reads what ecp writes."""

import csv
import hashlib
import json
import resource
import signal
from pathlib import Path
from typing import Any

import gguf
import h5py
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import xarray
from formats_support import ecp, gguf_writer, info, load, need_torch, sample

FORMATS = ["npy", "npz", "safetensors", "gguf", "zarr", "h5", "parquet"]
NOTE = '=007, "é"\n{}'


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8", "int8"])
@pytest.mark.parametrize("extension", FORMATS)
def test_convert_keeps_values_dtype_and_metadata(tmp_path: Path, extension: str, dtype: str) -> None:
    rows, output = sample(20_011, 67, dtype), tmp_path / f"out.{extension}"
    safetensors.numpy.save_file({"text/vecs": rows}, tmp_path / "in.safetensors")
    meta = [] if extension.startswith("np") else ["--meta", f"note={NOTE}"]
    ecp("convert", "--input", tmp_path / "in.safetensors", "--output", output, *meta)
    arrays, metadata = load(output)
    if dtype == "bfloat16" and extension not in ("safetensors", "gguf"):
        rows = rows.astype("f4")
    if (dtype, extension) == ("uint8", "gguf"):
        rows = rows.astype("f2")
    np.testing.assert_array_equal(arrays["" if extension == "npy" else "text/vecs"], rows, strict=True)
    assert metadata.get("note") == (NOTE if meta else None)


@pytest.mark.parametrize(("store", "dtype"), [("f16", "float16"), ("bf16", "bfloat16")])
def test_store_rounds_to_nearest(tmp_path: Path, store: str, dtype: str) -> None:
    np.save(tmp_path / "in.npy", sample(100, 9))
    ecp("convert", "--input", tmp_path / "in.npy", "--output", tmp_path / "out.safetensors", "--store", store)
    (found,) = load(tmp_path / "out.safetensors")[0].values()
    np.testing.assert_array_equal(found, sample(100, 9).astype(dtype), strict=True)


@pytest.mark.parametrize("extension", FORMATS)
def test_a_full_disk_leaves_the_old_output_and_nothing_else(tmp_path: Path, extension: str) -> None:
    def small_files() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    output = tmp_path / f"out.{extension}"
    np.save(tmp_path / "in.npy", sample(3, 2))
    ecp("convert", "--input", tmp_path / "in.npy", "--output", output)
    np.save(tmp_path / "in.npy", sample(9000, 64))
    assert (
        output.name
        in ecp("convert", "--input", tmp_path / "in.npy", "--output", output, code=1, before=small_files).stderr
    )
    assert [array.shape for array in load(output)[0].values()] == [(3, 2)]
    assert len(list(tmp_path.iterdir())) == 2


def gguf_contents(path: Path) -> tuple[dict[str, Any], list[Any]]:
    reader = gguf.GGUFReader(path)
    fields = {key: (field.types, [part.tobytes() for part in field.parts]) for key, field in reader.fields.items()}
    return fields, [(t.name, t.tensor_type, list(t.shape), hashlib.sha256(t.data).hexdigest()) for t in reader.tensors]


def test_gguf_to_gguf_keeps_every_key_type_and_tensor(tmp_path: Path) -> None:
    source, copy = tmp_path / "in.gguf", tmp_path / "out.gguf"
    with gguf_writer(source) as writer:
        writer.add_custom_alignment(256)
        writer.add_name("old")
        writer.add_token_list([b"\xff", "é".encode(), b""])
        for kind in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"):
            getattr(writer, f"add_{kind}")(f"custom.{kind}", 7)
        writer.add_bool("custom.flag", True)
        writer.add_array("custom.nested", [[1, 2], [3]])
        writer.add_tensor("cube", sample(6, 5, "f2").reshape(2, 3, 5))
        for kind in (gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.IQ2_XXS):
            writer.add_tensor(kind.name, sample(3, gguf.GGML_QUANT_SIZES[kind][1], "u1"), raw_dtype=kind)
    ecp("convert", "--input", source, "--all", "--output", copy)
    assert gguf_contents(copy) == gguf_contents(source)

    ecp("convert", "--input", source, "--all", "--output", copy, "--meta", f"general.name={'n' * 300}")
    (before, tensors), (after, copied) = gguf_contents(source), gguf_contents(copy)
    assert copied == tensors
    assert [key for key in before if before[key] != after[key]] == ["general.name"]
    assert gguf.GGUFReader(copy).fields["general.name"].contents() == "n" * 300


def safetensors_contents(*paths: Path) -> dict[str, Any]:
    tensors = [tensor for path in paths for tensor in safetensors.deserialize(path.read_bytes())]
    return {name: (t["dtype"], t["shape"], hashlib.sha256(t["data"]).hexdigest()) for name, t in tensors}


def test_safetensors_to_safetensors_keeps_every_key_type_and_tensor(tmp_path: Path) -> None:
    shards = {
        "a.safetensors": {"odd": sample(1, 3, "u1"), "step": np.array(7), "fp8": sample(2, 3, "float8_e4m3fn")},
        "b.safetensors": {"cube": sample(6, 5, "bfloat16").reshape(2, 3, 5), "none": sample(0, 4), "f": sample(2, 2)},
    }
    for name, arrays in shards.items():
        safetensors.numpy.save_file(arrays, tmp_path / name, {"note": NOTE})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {key: name for name, arrays in shards.items() for key in arrays}}))
    copy = tmp_path / "copy.safetensors"
    for source, files in ((tmp_path / "a.safetensors", ["a.safetensors"]), (index, list(shards))):
        ecp("convert", "--input", source, "--all", "--output", copy, "--meta", "by=me")
        assert safetensors_contents(copy) == safetensors_contents(*(tmp_path / name for name in files))
        with safetensors.safe_open(copy, "np") as file:
            assert file.metadata() == {"note": NOTE, "by": "me"}


@pytest.mark.parametrize("extension", ["npz", "zarr", "h5"])
def test_all_carries_arrays_of_every_rank_and_type(tmp_path: Path, extension: str) -> None:
    arrays = {
        "a/b/vecs": sample(9, 4, "f8"),
        "a/cube": sample(6, 5, "i2").reshape(2, 3, 5),
        "step": np.array(7),
        "none": sample(0, 4),
        "mask": np.array([True, False]),
    }
    texts = [f"é{row}" for row in range(5000)]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update(arrays | {"texts": texts, "bytes": np.char.encode(texts)})
    ecp("convert", "--input", tmp_path / "in.h5", "--all", "--output", tmp_path / f"out.{extension}")
    found, _ = load(tmp_path / f"out.{extension}")
    assert found.pop("texts").tolist() == found.pop("bytes").tolist() == texts
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_all_refuses_rather_than_drop_an_array(tmp_path: Path) -> None:
    np.savez(tmp_path / "in.npz", vecs=sample(3, 2), waves=np.ones(3, "c8"))
    refused = ecp("convert", "--input", tmp_path / "in.npz", "--all", "--output", tmp_path / "out.h5", code=2)
    assert "waves" in refused.stderr


def test_a_torch_state_dict_becomes_safetensors(tmp_path: Path) -> None:
    torch = need_torch()
    state = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 4), torch.nn.BatchNorm2d(3)).state_dict()
    torch.save(state, tmp_path / "in.pt")
    ecp("convert", "--input", tmp_path / "in.pt", "--all", "--output", tmp_path / "out.safetensors")
    found, _ = load(tmp_path / "out.safetensors")
    assert found.keys() == state.keys()
    for name, tensor in state.items():
        np.testing.assert_array_equal(found[name], tensor.numpy(), strict=True)


COLUMNS = {
    "far": np.array(["9999-12-31T23:59:59.999999", "NaT", "0001-01-01"], "M8[us]"),
    "fine": np.array(["1969-12-31T23:59:59.999999999", "2024-01-05", "NaT"], "M8[ns]"),
    "single": np.array([0.1, np.inf, -np.inf], "f4"),
    "half": np.array([0.1, 2, 3], "f2"),
}
ISO = ["1969-12-31T23:59:59.999999999Z", "2024-01-05T00:00:00Z", None]


@pytest.fixture
def typed(tmp_path: Path) -> Path:
    np.savez(tmp_path / "in.npz", v=np.arange(6, dtype="f4").reshape(3, 2), **COLUMNS)
    ecp("build", "--input", tmp_path / "in.npz", "--attrs", ",".join(COLUMNS), "--output", tmp_path / "e.ecp")
    return tmp_path / "e.ecp"


@pytest.mark.parametrize("extension", FORMATS)
def test_an_export_keeps_times_and_the_precision_of_floats(typed: Path, extension: str) -> None:
    output = typed.with_name(f"out.{extension}")
    ecp("export", typed, "--output", output)
    arrays, metadata = load(output)
    expected = dict(COLUMNS)
    if extension == "h5":
        with h5py.File(output) as file:
            for name, unit in (("far", "microseconds"), ("fine", "nanoseconds")):
                assert file[name].attrs["units"] == f"{unit} since 1970-01-01 00:00:00"
                expected[name] = COLUMNS[name].view("i8")
    if extension in ("gguf", "safetensors"):
        text = "".join(metadata["fine"]) if extension == "gguf" else bytes(arrays["fine.utf8"]).decode()
        assert text == "".join(filter(None, ISO))
        del expected["far"], expected["fine"]
    for name, values in expected.items():
        np.testing.assert_array_equal(arrays[name], values, strict=True)


@pytest.mark.parametrize("extension", FORMATS)
def test_an_export_builds_the_same_index_again(typed: Path, extension: str) -> None:
    folder, copy = typed.with_name("export"), typed.with_name("copy.ecp")
    folder.mkdir()
    ecp("export", typed, "--output", folder / f"out.{extension}")
    as_text = ("far", "fine") if extension in ("gguf", "safetensors") else ()
    attrs = ",".join(f"{name}:time" if name in as_text else name for name in COLUMNS)
    ecp("build", "--input", folder, "--ids", "ids", "--attrs", attrs, "--output", copy)
    if extension != "npy":
        ecp("convert", "--input", folder / f"out.{extension}", "--all", "--output", typed.with_name("all.npz"))
    assert info(copy)["attributes"] == info(typed)["attributes"]
    assert ecp("get", copy, "--id", 0, 1, 2).stdout == ecp("get", typed, "--id", 0, 1, 2).stdout


def test_floats_that_outgrow_their_first_type_are_written_whole(typed: Path) -> None:
    more, output = typed.with_name("more.npz"), typed.with_name("out.npz")
    np.savez(more, v=sample(3, 2), **COLUMNS | {"single": np.array([0.1, 0.2, 0.3])})
    ecp("add", typed, "--input", more, "--attrs", ",".join(COLUMNS))
    ecp("export", typed, "--output", output)
    stored = [json.loads(line)["attributes"]["single"] for line in ecp("get", typed, "--id", 3, 4).stdout.splitlines()]
    assert np.load(output)["single"][3:5].tolist() == stored


def test_times_that_no_timestamp_holds_are_refused(typed: Path) -> None:
    more = typed.with_name("more.npz")
    np.savez(more, v=sample(3, 2), **COLUMNS | {"far": COLUMNS["fine"]})
    ecp("add", typed, "--input", more, "--attrs", ",".join(COLUMNS))
    assert "9999-12-31" in ecp("export", typed, "--output", typed.with_name("out.parquet"), code=2).stderr
    ecp("export", typed, "--output", typed.with_name("out.safetensors"))


def test_hits_carry_times_and_infinities(typed: Path) -> None:
    search = ["search", typed, "--vector", "0,0", "--fields", "far,fine,single"]
    line = ecp(*search, "--format", "jsonl").stdout
    assert "1e999,-1e999]" in line
    assert json.loads(line)["fields"]["fine"] == ISO
    assert [row["fine"] or None for row in csv.DictReader(ecp(*search, "--format", "csv").stdout.splitlines())] == ISO
    ecp(*search, "--output", typed.with_name("hits.parquet"))
    arrays, _ = load(typed.with_name("hits.parquet"))
    for name in ("far", "fine"):
        np.testing.assert_array_equal(arrays[name], COLUMNS[name], strict=True)


def test_zarr_outputs_open_in_xarray(typed: Path) -> None:
    ecp("export", typed, "--output", typed.with_name("out.zarr"))
    found = xarray.open_zarr(typed.with_name("out.zarr"), consolidated=False)
    assert (found["vectors"].dims, found["ids"].dims) == (("row", "dim"), ("row",))
    np.testing.assert_array_equal(found["fine"], COLUMNS["fine"])

    arrays = {"a": sample(4, 4), "dim": sample(4, 2), "row": np.arange(3), "step": np.array(7), "at": COLUMNS["fine"]}
    np.savez(typed.with_name("all.npz"), **arrays)
    ecp("convert", "--input", typed.with_name("all.npz"), "--all", "--output", typed.with_name("all.zarr"))
    found = xarray.open_zarr(typed.with_name("all.zarr"), consolidated=False)
    for name, array in arrays.items():
        np.testing.assert_array_equal(found.data_vars[name], array)


def test_a_zarr_chunk_of_zeros_is_stored(tmp_path: Path) -> None:
    np.save(tmp_path / "in.npy", np.zeros((5, 3), "f4"))
    ecp("convert", "--input", tmp_path / "in.npy", "--output", tmp_path / "out.zarr")
    assert (tmp_path / "out.zarr/embeddings/c/0/0").read_bytes() == bytes(5 * 3 * 4)
    assert info(tmp_path / "out.zarr")["arrays"][0]["metadata"] == {}
