"""An index remembers what made it, and each command that writes can say what it did to a program."""

import json
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from package_support import clustered

import ecp
import ecp.distributed

ROWS = clustered(40, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("e.npy", ROWS)


def command(line, code=0):
    ran = subprocess.run([sys.executable, "-m", "ecp", *line.split()], capture_output=True, text=True, check=False)
    assert ran.returncode == code, ran.stderr
    return ran


@pytest.mark.parametrize("extension", ["safetensors", "gguf", "zarr", "h5", "parquet"])
def test_a_file_of_another_model_is_refused_as_rows_and_as_queries(extension):
    ours, theirs = f"e_0.{extension}", f"e_1.{extension}"
    ecp.build(ROWS, "a.ecp", meta={"model": "a"}).export(ours)
    ecp.build(ROWS + 1, "b.ecp", meta={"model": "b"}).export(theirs)
    index = ecp.build(ours, "i.ecp")
    assert index.info()["meta"] == {"model": "a"}
    for call in [
        lambda: ecp.build([ours, theirs], "j.ecp"),
        lambda: ecp.build(["a.ecp", "b.ecp"], "j.ecp"),
        lambda: ecp.build(theirs, "j.ecp", meta={"model": "a"}),
        lambda: ecp.sync(theirs, "i.ecp", dry_run=True),
        lambda: ecp.sync(ours, "i.ecp", meta={"model": "b"}),
        lambda: ecp.distributed.build([ours, theirs], "j.ecp"),
        lambda: ecp.distributed.search("i.ecp", "hits", queries=theirs),
        lambda: index.add(theirs),
        lambda: index.search(ecp.open("b.ecp")),
        lambda: index.evaluate(theirs),
    ]:
        with pytest.raises(ValueError, match=r'names the model "b", but .*"a"'):
            call()
    assert index.search(ecp.open("a.ecp"), 1).ids.ravel().tolist() == index.search(ROWS, 1).ids.ravel().tolist()


def test_meta_is_carried_by_copies_exports_conversions_and_rebuilds():
    rows = pa.table({"emb": ROWS.tolist()}, metadata={"model": "a"})
    index = ecp.build(rows, "i.ecp", meta={"owner": "x=y"})
    command("add i.ecp -i e.npy --meta night=2")
    with index.writer() as writer:
        writer.set_meta("night", "3")
    meta = {"model": "a", "night": "3", "owner": "x=y"}
    index.copy("copy.ecp")
    assert ecp.build("copy.ecp", "again.ecp").info()["meta"] == meta
    assert "model=a, night=3, owner=x=y" in command("info i.ecp").stdout
    index.export("out.safetensors")
    assert json.loads(command("info out.safetensors --format json").stdout)["metadata"].items() >= meta.items()
    index.export("out.npz")
    command("convert -i out.safetensors -o out.h5")
    command("create other.ecp --dim 4 --meta model=b")
    for line in ["add other.ecp -i out.h5", "search other.ecp --queries out.h5 --cursor page"]:
        assert "names the model" in command(line, 2).stderr


def test_every_command_that_writes_prints_one_object_under_format_json():
    for line, facts in {
        "build -i e.npy": {"index": "e.ecp", "rows": 40, "dim": 4},
        "create c.ecp --dim 4": {"rows": 0},
        "add c.ecp -i e.npy": {"added": 40, "first_id": 0},
        "sync c.ecp -i e.npy": {"committed": False, "unchanged_files": 1},
        "delete e.ecp --id 1 2 --dry-run": {"deleted": 2, "dry_run": True},
        "delete e.ecp --id 1 2": {"deleted": 2, "rows": 38},
        "update e.ecp --id 3 --set n=1": {"updated": 1},
        "update e.ecp --drop n": {"dropped": ["n"]},
        "compact e.ecp": {"rows": 38},
        "copy e.ecp copy.ecp": {"rows": 38},
        "export e.ecp -o out.parquet": {"files": ["out.parquet"], "rows": 38},
        "convert -i e.npy -o out.npy": {"format": "npy", "rows": 40},
        "search e.ecp --queries e.npy -k 2 -o hits.csv": {"queries": 40, "rows": 80},
        "list e.ecp -o rows.jsonl": {"rows": 38},
        "dedup e.ecp --radius 0 --dropped ids.txt": {"rows": 38, "dropped": 0},
        "stage plan -i e.npy -o s.ecp": {"plan": "s.ecp", "parts": 1},
        "stage train s.ecp": {"step": None},
        "stage encode s.ecp --part 0": {"part": 0},
        "stage merge s.ecp": {"part": None},
        "stage commit s.ecp": {"rows": 40},
    }.items():
        ran = command(f"{line} --format json --quiet")
        summary = json.loads(ran.stdout)
        assert summary.items() >= facts.items() and line.startswith(summary["command"]) and not ran.stderr
    assert "jsonl" in command("list e.ecp --format json", 2).stderr


def test_progress_lines_carry_the_time_and_the_step_s_number():
    ran = command("build -i e.npy")
    steps = re.findall(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ step (\d+) (\w+): ", ran.stderr, re.MULTILINE)
    numbers = [int(number) for number, _ in dict.fromkeys(steps)]
    assert steps[0] == ("1", "sample") and numbers == list(range(1, len(numbers) + 1)) and len(numbers) > 2
    assert not ran.stdout
