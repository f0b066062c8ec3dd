"""Rust, Python and the command offer the same options, apart from the differences that are listed here."""

import ast
import re
import subprocess
import sys

import numpy as np
import pytest
from package_support import REPO, assert_same_index, clustered

import ecp
from ecp import _types


def command(*args, cwd=None):
    run = [sys.executable, "-m", "ecp", *args]
    return subprocess.run(run, capture_output=True, text=True, check=True, cwd=cwd).stdout


def flags(name, heading):
    """The long flags under a heading of a command's help, spelt as keywords, each with its own text."""
    section = command(name, "-h").split(f"\n{heading}:\n")[1].split("\n\n")[0]
    pieces = re.split(r"^ {2,6}(?:-\w, )?--([a-z-]+)", section, flags=re.MULTILINE)[1:]
    return {flag.replace("-", "_"): text for flag, text in zip(pieces[::2], pieces[1::2], strict=True)}


def setters(name):
    """The public methods of a Rust type that take it and return it."""
    source = "".join(path.read_text() for path in (REPO / "ecp_core/src").rglob("*.rs"))
    blocks = "".join(re.findall(rf"^impl(?:<'a>)? {name}(?:<'.>)? {{$.*?^}}", source, re.DOTALL | re.MULTILINE))
    return set(re.findall(r"pub fn (\w+)\(\s*(?:mut )?self\b[^{]*-> (?:Self|Result<Self>) {", blocks))


def search_keywords():
    stub = ast.parse((REPO / "ecp_py/python/ecp/_native.pyi").read_text())
    (options,) = (node for node in stub.body if getattr(node, "name", "") == "SearchOptions")
    return {field.target.id for field in options.body}


# For each group, where each interface declares it.
GROUPS = {
    "index": ("IndexBuilder", _types.IndexOptions.__annotations__, ("build", "Index")),
    "input": ("Input", _types.InputOptions.__annotations__, ("build", "Input")),
    "search": ("SearchOptions", search_keywords(), ("search", "Options")),
    "resources": ("Resources", _types.Resources.__annotations__, ("build", "Resources and logging")),
}

# The options that not all three have: their group, the interfaces that have them, their names, and the reason.
DIFFERENCES = [
    ("index", "cli", "output", "an argument of the call elsewhere"),
    ("index", "rust", "resources threads memory temp_dir on_progress cancel_when", "shorthands for the resources"),
    ("input", "cli", "input", "an argument of the call elsewhere"),
    ("input", "cli python", "dataset", "in Rust, an argument of EmbeddingsSource::open"),
    ("input", "cli python", "attrs", "Rust has a method for values, and one for names"),
    ("input", "rust", "attribute columns", "the two halves of attrs"),
    ("input", "rust", "own_columns", "ids and attrs with no ids_file"),
    ("input", "rust", "within", "the front ends apply their memory cap to the columns themselves"),
    ("input", "rust", "numbered", "--no-ids, and ids=False"),
    ("input", "cli", "no_ids", "Input::numbered, and ids=False"),
    ("search", "cli", "k queries dataset vector id self cursor", "arguments and methods elsewhere"),
    ("search", "cli", "format output force help", "only the command writes hits as it finds them"),
    ("search", "cli python", "only exclude where", "Rust has a Filter for each"),
    ("search", "cli python", "query_ids", "Rust has QueryIds, for the sink of search_source"),
    ("search", "cli", "under", "Filter.under elsewhere"),
    ("search", "rust", "filter", "only, exclude and where"),
    ("search", "python rust", "threads", "the command has it among the resources"),
    ("search", "rust", "resources", "Python takes the two that a search uses: threads and progress"),
    ("search", "python", "progress", "among the resources elsewhere"),
    ("resources", "rust", "on_progress", "progress=, and --quiet"),
    ("resources", "python", "progress", "Resources::on_progress, and --quiet"),
    ("resources", "cli", "quiet verbose", "programs have a logger of their own"),
    ("resources", "cli", "wait", "timeout elsewhere"),
    ("resources", "python rust", "timeout", "--wait"),
    ("resources", "cli", "storage_option", "one flag for each of the storage_options"),
    ("resources", "python rust", "storage_options", "--storage-option"),
    ("resources", "rust", "cancel_when", "the front ends stop at Ctrl-C"),
    ("resources", "rust", "reserve reserve_process", "the command counts its process, and Python what a call adds"),
    ("resources", "rust", "shared", "a command has one cap already, and Python gives each call its own"),
]


@pytest.mark.parametrize("group", GROUPS)
def test_an_option_is_in_every_interface_unless_there_is_a_reason(group):
    rust, python, help_section = GROUPS[group]
    offered = {"cli": flags(*help_section), "python": python, "rust": setters(rust)}
    names = set().union(*offered.values())
    having = {name: " ".join(face for face in offered if name in offered[face]) for name in names}
    excused = {name: faces for where, faces, listed, _ in DIFFERENCES if where == group for name in listed.split()}
    assert {name: faces for name, faces in having.items() if faces != "cli python rust"} == excused
    assert len(names) > len(excused)


@pytest.mark.parametrize("name", ["metric", "store", "leaders", "on_duplicate"])
def test_python_s_types_list_the_command_s_choices(name):
    choices = re.findall(r"'(\w+)'", repr(_types.BuildOptions.__annotations__[name]))
    text = (flags("build", "Index") | flags("build", "Input"))[name]
    assert f"[possible values: {', '.join(choices)}]" in " ".join(text.split())


def test_searches_take_the_keywords_that_their_type_declares(build):
    index = build(clustered(10, 4))
    with pytest.raises(TypeError) as refusal:
        index.search([0] * 4, absent=None)
    assert set(str(refusal.value).split("use one of: ")[1].split(", ")) == search_keywords()


def test_each_keyword_builds_what_its_flag_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = clustered(600, 8)
    np.savez("rows.npz", rows=np.vstack([rows, rows[:1] * np.nan]), other=rows)
    np.save("centroids.npy", rows[:7])
    (tmp_path / "ids.csv").write_text("key,n\n" + "".join(f"k{row % 590},{row}\n" for row in range(601)))
    shared = {"dataset": "rows", "ids_file": "ids.csv", "ids": "key", "attrs": "n", "on_duplicate": "first"}
    shared |= {"skip_invalid": True, "force": True, "threads": 2, "memory": "256MiB", "temp_dir": "."}
    shapes = [
        {"metric": "ip", "store": "f16", "leaf_size": 9, "levels": 2, "leaders": "random", "seed": 4},
        {"centroids": "centroids.npy", "in_place": True},
        {"leaves": 5},
    ]
    assert {
        "progress",
        "timeout",
        "storage_options",
        "cache",
        "cache_size",
        "meta",
        *shared,
        *shapes[0],
        *shapes[1],
        *shapes[2],
    } == set(_types.BuildOptions.__annotations__)
    for shape in shapes:
        given = [
            f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in (shared | shape).items()
        ]
        command("build", "--input", "rows.npz", "--output", "flags.ecp", *given)
        index, expected = ecp.build("rows.npz", "keywords.ecp", **shared, **shape), ecp.open("flags.ecp")
        assert_same_index(index, expected, rows[:50])
        for fact in ("attributes", "leaf_size", "leaves", "levels", "leaders", "seed"):
            assert index.info()[fact] == expected.info()[fact]
