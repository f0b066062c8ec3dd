"""An output replaces only an earlier one of its kind, and a command that fails has changed nothing."""

import json
import os
import stat
import subprocess
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import zarr
from formats_support import ECP, ecp, gguf_writer, info, lists, load, sample

FORMATS = ["npy", "npz", "safetensors", "gguf", "zarr", "h5", "parquet"]
ROWS = sample(40, 4)
SEARCH = ["search", "i.ecp", "--id", 0]


@pytest.fixture(autouse=True)
def index(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    columns = {"v": lists(ROWS), "year": [None, *range(39)]}
    pq.write_table(pa.table(columns), "in.parquet")
    np.save("q.npy", ROWS[:3])
    ecp("build", "--input", "in.parquet", "--attrs", "year", "--output", "i.ecp")


def everything() -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


def refused(*args: object, saying: str, code: int = 2) -> None:
    before = everything()
    assert saying in ecp(*args, code=code).stderr
    assert everything() == before


def save(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes `arrays` with the format's official library."""
    match path.suffix:
        case ".npy":
            np.save(path, [*arrays.values()][-1])
        case ".npz":
            np.savez(path, **arrays)
        case ".safetensors":
            safetensors.numpy.save_file(arrays, path)
        case ".gguf":
            with gguf_writer(path) as writer:
                for name, array in arrays.items():
                    writer.add_tensor(name, array)
        case ".zarr":
            group = zarr.open_group(path, mode="w")
            for name, array in arrays.items():
                group.create_array(name, data=array)
        case ".parquet":
            pq.write_table(pa.table({name: lists(a) if a.ndim == 2 else a for name, a in arrays.items()}), path)
        case _:
            with h5py.File(path, "w") as file:
                file.update(arrays)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize("command", ["export i.ecp", "convert --input q.npy", "convert --input q.npy --all"])
def test_other_arrays_need_force_and_the_same_output_does_not(command: str, extension: str) -> None:
    output = Path(f"out.{extension}")
    args = [*command.split(), "--output", output]
    save(output, {"vectors": ROWS, "embeddings": ROWS, "labels": np.arange(40)})
    refused(*args, saying="--force")
    ecp(*args, "--force")
    ecp(*args)
    ecp(*args, "--store", "f16")
    arrays, _ = load(output)
    assert "labels" not in arrays
    assert [array.dtype for array in arrays.values() if array.ndim == 2] == ["f2"]


@pytest.mark.parametrize("extension", FORMATS)
def test_one_part_of_an_index_does_not_replace_another(extension: str) -> None:
    export = ["export", "i.ecp", "--output", f"out.{extension}"]
    for _ in range(2):
        ecp(*export, "--what", "assignments")
    refused(*export, saying="--force")
    refused(*export, "--what", "centroids", saying="--force")


@pytest.mark.parametrize("extension", FORMATS)
def test_an_export_drops_the_marks_of_nulls_that_have_gone(extension: str) -> None:
    output = Path(f"out.{extension}")
    ecp("export", "i.ecp", "--output", output)
    ecp("delete", "i.ecp", "--id", 0)
    ecp("export", "i.ecp", "--output", output)
    arrays, metadata = load(output)
    assert arrays["year"].tolist() == list(range(39))
    assert "year_valid" not in arrays | metadata


def test_files_beside_an_npy_output_are_replaced_only_with_it() -> None:
    export = ["export", "i.ecp", "--output", "out.npy"]
    for name in ("out.ids.npy", "out.year.npy", "out.year_valid.npy"):
        np.save(name, np.arange(40))
        refused(*export, saying=name)
        os.remove(name)
    np.save("out.npy", ROWS)
    refused(*export, saying="without out.ids.npy")
    np.save("out.ids.npy", np.arange(40))
    refused(*export, saying="out.ids.npy")
    ecp(*export, "--force")
    np.save("out.year.npy", np.arange(7))
    refused(*export, saying="out.year.npy")
    assert not list(Path().glob(".ecp-*"))


@pytest.mark.parametrize(("what", "main"), [("assignments", "leaf"), ("tree", "parent")])
def test_a_table_as_npy_files_has_every_column(what: str, main: str) -> None:
    for name in ["out.npz", "out.npy", "out.npy"]:
        ecp("export", "i.ecp", "--what", what, "--output", name)
    for name, column in np.load("out.npz").items():
        np.testing.assert_array_equal(np.load("out.npy" if name == main else f"out.{name}.npy"), column, strict=True)


@pytest.mark.parametrize("extension", ["npy", "npz", "parquet"])
def test_assignments_replace_those_that_have_no_distances(extension: str) -> None:
    columns = {"ids": np.arange(40, dtype="u8"), "leaf": np.zeros(40, "i8")}
    np.save("out.npy", columns["leaf"])
    np.save("out.ids.npy", columns["ids"])
    np.savez("out.npz", ids=columns["ids"], leaf=columns["leaf"])
    pq.write_table(pa.table(columns), "out.parquet")
    ecp("export", "i.ecp", "--what", "assignments", "--output", f"out.{extension}")
    distances = np.load("out.distance.npy") if extension == "npy" else load(Path(f"out.{extension}"))[0]["distance"]
    assert len(distances) == 40


def test_centroids_do_not_replace_the_rows_that_they_came_from() -> None:
    ecp("build", "--input", "q.npy")
    refused("export", "q.ecp", "--what", "centroids", "--output", "q.npy", saying="built from")


def test_a_matrix_without_ids_does_not_part_an_export_from_its_ids() -> None:
    ecp("export", "i.ecp", "--output", "out.npy")
    refused("export", "i.ecp", "--what", "centroids", "--output", "out.npy", saying="out.ids.npy")
    refused("convert", "--input", "q.npy", "--output", "out.npy", saying="out.ids.npy")
    ecp("convert", "--input", "q.npy", "--output", "out.npy", "--force")
    assert np.array_equal(np.load("out.npy"), ROWS[:3])


def test_a_damaged_plan_or_receipt_is_never_committed() -> None:
    plan = ["stage", "plan", "--input", "in.parquet", "--attrs", "year", "--output", "i.ecp", "--force"]
    stages = [plan, *(["stage", stage, "i.ecp"] for stage in ("train", "encode", "merge"))]
    for stage in stages:
        ecp(*stage)
    path = Path("i.ecp/.ecp-plan.json")
    sound = path.read_text()
    for damage in [('"year"', '"xear"'), ('"first_id":0', '"first_id":1'), ('"slots":', '"slots":1')]:
        path.write_text(sound.replace(*damage))
        refused("stage", "commit", "i.ecp", saying="the plan is damaged")
    for stage in stages:
        ecp(*stage)
    receipt = max(Path("i.ecp").glob("part-*/zarr.json"))
    receipt.write_text(receipt.read_text().replace('"block_bytes":4096', '"block_bytes":5096'))
    ecp("stage", "commit", "i.ecp", code=2)
    ecp("verify", "i.ecp")
    path.unlink()
    for stage in [*stages, ["stage", "commit", "i.ecp"]]:
        ecp(*stage)
    assert json.loads(ecp("get", "i.ecp", "--id", 1).stdout)["attributes"] == {"year": 0}


def test_a_store_keeps_the_files_and_indexes_in_it() -> None:
    export = ["export", "i.ecp", "--output", "out.zarr"]
    ecp(*export)
    Path("out.zarr/ids/notes.txt").write_text("mine")
    refused(*export, saying="ids/notes.txt")
    ecp("build", "--input", "q.npy", "--output", "out.zarr/ids/inner.ecp")
    refused(*export, "--force", saying="inner.ecp")


@pytest.mark.parametrize("name", ["hits.csv", "hits.jsonl", "hits.parquet", "hits.txt"])
def test_hits_replace_earlier_hits_with_no_other_fields(name: str) -> None:
    search = [*SEARCH, "--output", name, *(["--format", "table"] if name == "hits.txt" else [])]
    Path(name).write_text('{"query":"mine"}\n')
    refused(*search, saying="--force")
    ecp(*search, "--force")
    for _ in range(2):
        ecp(*search, "--fields", "year")
    refused(*search, saying="year")


def test_hits_and_plots_keep_off_other_kinds_of_file() -> None:
    ecp("export", "i.ecp", "--output", "rows.npz")
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    plot = ["eval", "i.ecp", "--effort", 1, "--plot", "logo.svg"]
    refused(*SEARCH, "--output", "rows.npz", saying="--force")
    refused(*SEARCH, "--output", "in.parquet", saying="--force")
    refused(*SEARCH, "--cursor", "logo.svg", "--force", saying="cursor")
    refused(*plot, saying="--force")
    for args in ([*SEARCH, "--output", "rows.npz"], plot):
        ecp(*args, "--force")
        ecp(*args)
    assert list(np.load("rows.npz")) == ["ids", "distances", "counts"]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_replaced(link: Any) -> None:
    Path("ids.csv").write_text("1\n2\n")
    for source, command in [
        ("in.parquet", "search i.ecp --queries in.parquet --output"),
        ("in.parquet", "search i.ecp --queries in.* --output"),
        ("in.parquet", "eval i.ecp --queries in.parquet --plot"),
        ("in.parquet", "convert --input in.parquet --output"),
        ("q.npy", "convert --input q.npy --all --output"),
        ("ids.csv", "search i.ecp --id 0 --only ids.csv --output"),
        ("ids.csv", "search i.ecp --id 0 --exclude id*.csv --output"),
    ]:
        output = f"other-{source}" if link else source
        if link and not os.path.exists(output):
            link(source, output)
        refused(*command.split(), output, "--force", saying="also the input")


def test_hits_and_their_cursor_need_a_file_each() -> None:
    refused(*SEARCH, "--cursor", "page.jsonl", "--output", "./page.jsonl", saying="also the input")


def test_no_file_of_an_index_is_replaced() -> None:
    ecp("build", "--input", "q.npy")
    os.symlink("q.ecp/zarr.json", "link.csv")
    os.symlink("q.ecp", "link.zarr")
    files = [path for path in Path("q.ecp").rglob("*") if path.is_file()]
    for path in [*files, "link.csv", "i.ecp/zarr.json"]:
        refused(*SEARCH, "--format", "csv", "--output", path, "--force", saying="index")
    refused(*SEARCH, "--cursor", "i.ecp/.ecp-lock", saying="index")
    refused("eval", "i.ecp", "--plot", "i.ecp/zarr.json", "--force", saying="index")
    refused("export", "i.ecp", "--output", "link.zarr", "--force", saying="index")
    for path in ("i.ecp/hits.csv", "i.ecp/../hits.csv"):
        ecp(*SEARCH, "--output", path)
        assert Path(path).read_text().startswith("query,")


@pytest.mark.parametrize(
    "command",
    [
        *(f"export i.ecp --output out.{extension}" for extension in FORMATS),
        "search i.ecp --id 0 --cursor out.json --output out.csv",
        "eval i.ecp --effort 1 --plot out.svg",
    ],
)
def test_a_rewritten_file_keeps_its_mode(command: str) -> None:
    ecp(*command.split())
    paths = [*Path().glob("out.*"), *Path().glob("out.zarr/**/*")]
    modes = {path: 0o710 if path.is_dir() else 0o460 for path in paths}
    for path, mode in modes.items():
        path.chmod(mode)
    ecp(*command.split())
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in paths} == modes


def test_an_output_goes_through_a_link_and_into_a_pipe() -> None:
    os.symlink("real.csv", "link.csv")
    ecp(*SEARCH, "--output", "link.csv")
    assert Path("real.csv").read_text() == ecp(*SEARCH, "--format", "csv", "--output", "/dev/stdout").stdout


CALIBRATE = ["eval", "i.ecp", "--queries", "q.npy", "--calibrate", "--effort", "1"]


def test_a_calibration_is_committed_only_if_all_else_succeeds() -> None:
    refused(*CALIBRATE, "--plot", "absent/plot.svg", saying="folder does not exist")
    refused(*CALIBRATE, "--truth", "absent", saying="q.npy")
    refused(*CALIBRATE, "--recall", 7, saying="7")
    np.save("q.npy", sample(200_000, 4))
    refused(*CALIBRATE, "--memory", "64MiB", saying="--memory")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
def test_a_full_stdout_changes_nothing_but_a_closed_pipe_is_no_failure() -> None:
    before = everything()
    for args in ([*CALIBRATE, "--plot", "plot.svg"], [*SEARCH, "--cursor", "page.json"]):
        with open("/dev/full", "w") as full:
            assert subprocess.run([ECP, *map(str, args)], stdout=full, check=False).returncode == 1
        assert everything() == before
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        subprocess.run([ECP, *CALIBRATE], stdout=closed, check=True)
    assert info(Path("i.ecp"))["calibration"]["stored_queries"] == 3


def true_distances(rows: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    rows, queries = rows.astype("f8"), queries.astype("f8")
    if metric == "l2":
        return ((queries[:, None] - rows) ** 2).sum(axis=2)
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    return -(queries @ rows.T) / (lengths if metric == "cosine" else 1)


@pytest.mark.parametrize("store", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_a_truth_may_be_beaten_only_by_rounding(metric: str, store: str) -> None:
    # Each row has near copies, whose order rounding changes.
    rows, queries = np.repeat(sample(100, 24), 20, axis=0) + sample(2000, 24, seed=1) / 1000, sample(50, 24, seed=2)
    order = np.argsort(true_distances(rows, queries, metric), axis=1)
    np.save("rows.npy", rows)
    np.savez("exam.npz", q=queries, right=order[:, :10], wrong=order[:, 60:70], random=order[:, 5::200])
    ecp("build", "--input", "rows.npy", "--metric", metric, "--store", store)
    exam = ["eval", "rows.ecp", "--queries", "exam.npz", "--dataset", "q", "--effort", 1000, "--format", "json"]
    assert json.loads(ecp(*exam, "--truth", "right").stdout)["points"][0]["recall"] > 0.99
    for truth in ("wrong", "random"):
        refused(*exam, "--truth", truth, saying="not the true neighbours")


def test_a_truth_that_is_wrong_for_some_queries_does_not_raise_recall() -> None:
    rows, queries = sample(2000, 16), sample(50, 16, seed=1)
    order = np.argsort(true_distances(rows, queries, "l2"), axis=1)
    np.save("rows.npy", rows)
    np.savez("exam.npz", q=queries, right=order[:, :10], part=np.vstack([order[:30, :10], order[30:, -10:]]))
    ecp("build", "--input", "rows.npy")
    exam = ["eval", "rows.ecp", "--queries", "exam.npz", "--dataset", "q", "--effort", 1, "--format", "json"]
    right, part = (json.loads(ecp(*exam, "--truth", name).stdout)["points"][0]["recall"] for name in ("right", "part"))
    assert right < 0.8
    assert part == pytest.approx(right, abs=0.02)
