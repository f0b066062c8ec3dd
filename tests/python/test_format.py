"""docs/format.md is enough to read an index, and tests/fixtures holds an index with each thing that it describes."""

import json
import re
import shutil
import struct
import subprocess
import sys
import zlib
from functools import cache

import numpy as np
import pytest
from format_reader import Reader, span
from package_support import REPO
from xxhash import xxh3_64_intdigest as xxh3

import ecp

FIXTURES, SOURCE = REPO / "tests/fixtures", REPO / "ecp_core/src"
VERSION = int(re.search(r"FORMAT_VERSION: u32 = (\d+)", (SOURCE / "store/manifest.rs").read_text())[1])
CURRENT = FIXTURES / f"v{VERSION}"


def indexes(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("**/*.ecp"))


read = cache(Reader)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The current version's fixtures, as this build writes them."""
    folder = tmp_path_factory.mktemp("fresh")
    subprocess.run([sys.executable, FIXTURES / "make.py", folder], check=True, timeout=300)
    return folder


@pytest.fixture(params=[*indexes(FIXTURES), *(f"fresh/{name}" for name in indexes(CURRENT))])
def reader(request):
    folder, name = request.param.split("/", 1)
    return read((request.getfixturevalue("fresh") if folder == "fresh" else FIXTURES / folder) / name)


def live_rows(reader):
    """Their ids, their vectors as ecp returns them, and their attributes."""
    ids, vectors, live = reader.ids(), reader.vectors()[reader.live], reader.live
    if reader.manifest["metric"] == "hamming":
        vectors = np.packbits(vectors > 0, axis=1) - (128.0 if reader.manifest["dtype"] == "i8" else 0)
    attrs = {name: [values[row] for row in live] for name, values in reader.attributes().items()}
    return [ids[row] for row in live], vectors, attrs


def assert_close(found, expected, share):
    """Each row is within this share of its length."""
    assert np.shape(found) == np.shape(expected)
    assert (np.linalg.norm(found - expected, axis=-1) <= share * np.linalg.norm(expected, axis=-1)).all()


def test_the_reader_finds_the_rows_and_the_metadata_that_ecp_does(reader):
    index, manifest = ecp.open(reader.path), reader.manifest
    ids, vectors, attrs = live_rows(reader)
    assert ecp.verify(reader.path)["rows"] == len(set(ids)) == len(ids)
    assert [id for batch in index.scan() for id in batch.ids.tolist()] == ids
    found = index.get(ids)
    assert found.attrs == attrs
    assert_close(found.vectors, vectors, 1e-5 if "rounding" in manifest else 0)
    info = index.info()
    for field in ("format_version", "generation", "tag", "metric", "dim", "dtype"):
        assert info[field] == manifest[field]
    assert info["id_kind"] == (manifest["id_kind"] or "u64")
    assert info["meta"] == manifest.get("meta", {})
    assert [each["type"] for each in info["attributes"]] == [each["type"] for each in manifest["attributes"]]
    files = [file for file in reader.files() if file["first_row"] not in manifest.get("retired_files", [])]
    assert info["sources"] == [{key: file[key] for key in ("path", "first_row", "rows")} for file in files]


@pytest.mark.parametrize(
    "name", [name for name in indexes(FIXTURES) if (FIXTURES / name).with_suffix(".jsonl").exists()]
)
def test_a_stored_index_holds_the_rows_that_were_recorded_beside_it(name):
    reader = read(FIXTURES / name)
    rows = [json.loads(line) for line in reader.path.with_suffix(".jsonl").read_text().splitlines()]
    ids, vectors, attrs = live_rows(reader)
    assert ids == [row["id"] for row in rows]
    assert attrs == {name: [row["attributes"][name] for row in rows] for name in rows[0]["attributes"]}
    assert_close(vectors, [row["vector"] for row in rows], 0.05 if "rounding" in reader.manifest else 0)


@pytest.mark.parametrize("name", indexes(CURRENT))
def test_a_stored_index_holds_the_rows_that_its_recipe_gives_today(name, fresh):
    (ids, vectors, attrs), today = live_rows(read(CURRENT / name)), live_rows(read(fresh / name))
    assert (ids, attrs) == (today[0], today[2])
    assert_close(vectors, today[1], 0.2 if "rounding" in read(CURRENT / name).manifest else 0)


def test_each_recipe_has_been_stored(fresh):
    assert indexes(fresh) == indexes(CURRENT), "run tests/fixtures/make.py"
    assert {read(CURRENT / name).manifest["format_version"] for name in indexes(CURRENT)} == {VERSION}


@pytest.mark.parametrize("name", indexes(FIXTURES))
def test_a_stored_index_can_be_compacted_and_retrained(name, tmp_path):
    folder, _, rest = name.rpartition("/")
    # Rows that are read in place lie beside the index.
    others = [other.name for other in (FIXTURES / folder).glob("*.ecp") if other.name != rest]
    path = shutil.copytree(FIXTURES / folder, tmp_path / "x", ignore=shutil.ignore_patterns(*others)) / rest
    ecp.open(path).compact(retrain=True)
    (ids, vectors, attrs), after = live_rows(read(FIXTURES / name)), live_rows(Reader(path))
    assert (ids, attrs) == (after[0], after[2])
    # The reader decodes rounded rows by a product in f64, whose last digits depend on how many rows a segment has.
    np.testing.assert_allclose(vectors, after[1], rtol=1e-10)


def squares(rows):
    return (rows**2).sum(axis=-1)


def check_codes(codes, positions, centres, lifts):
    """The codes are those of `positions` against `centres`."""
    residuals = positions - centres
    error = 1e-5 * np.sqrt(squares(positions) + squares(centres) + 1)[:, None]
    signs = np.sign(codes.b)
    assert (signs * residuals >= -error).all()
    beyond = residuals - signs * np.sqrt(squares(residuals) / residuals.shape[1])[:, None]
    assert ((codes.b - signs) * beyond >= -error).all()
    magnitudes = (codes.b * residuals).sum(axis=1)
    scales = 2 * squares(residuals) / np.where(magnitudes, magnitudes, 1)
    assert (abs(codes.scale - scales) <= 1e-4 * scales + error[:, 0]).all()
    terms = np.array([squares(residuals), codes.scale * (codes.b * centres).sum(axis=1), lifts])
    assert (abs(codes.bias - terms.sum(axis=0)) <= 1e-4 * abs(terms).sum(axis=0) + error[:, 0]).all()


def test_the_tree_and_each_row_s_leaf_are_those_of_ecp(reader, tmp_path):
    if not reader.stored:
        assert (reader.manifest["model"], reader.manifest["segments"]) == (None, [])
        return
    (space, tree), index = reader.model(), ecp.open(reader.path)
    leaves = np.full(reader.stored, -1)
    for leaf, codes in reader.lists(space.width):
        rows = codes.row[~codes.second]
        assert (leaves[rows] == -1).all()
        leaves[rows] = leaf
    index.export(tmp_path / "leaves.npz", what="assignments")
    assert (leaves[reader.live] >= 0).all()
    np.testing.assert_array_equal(tree.labels[leaves[reader.live]], np.load(tmp_path / "leaves.npz")["leaf"])
    listed = index.tree()
    assert [node["parent"] for node in listed] == [None, *(listed[parent]["node"] for parent in tree.parents[1:])]

    nodes, metric = tree.codes.row, reader.manifest["metric"]
    assert sorted(nodes) == list(range(1, len(tree.positions)))
    positions, parents = tree.positions[nodes], tree.positions[tree.parents[nodes]]
    np.testing.assert_allclose(tree.anchor[nodes], squares(positions) - squares(parents), atol=1e-3, rtol=1e-4)
    zero = space.place(np.zeros((1, 1)))
    np.testing.assert_allclose(tree.lift[nodes], -squares(positions - zero) * (metric == "ip"), atol=1e-3, rtol=1e-4)
    weights = -0.1 if metric == "ip" else np.where((nodes < tree.branches) & (metric != "cosine"), 0, 0.35)
    check_codes(tree.codes, positions, parents, tree.lift[nodes] + weights * tree.spread[nodes] ** 2)


def test_codes_and_links_estimate_the_distances_that_ecp_gives(reader):
    if not reader.stored:
        assert len(ecp.open(reader.path).search(np.ones(reader.manifest["dim"])).ids) == 0
        return
    (space, tree), vectors, metric = reader.model(), reader.vectors(), reader.manifest["metric"]
    positions, lifts, ids = space.place(vectors), space.lifts(vectors), reader.ids()
    query = vectors[reader.live[len(reader.live) // 3]].astype("f4")
    q = space.place_query(query)
    keys = squares(positions - q) + lifts

    hits = ecp.open(reader.path).search(query > 0 if metric == "hamming" else query, len(reader.live), exact=True)
    distances = dict(zip(hits.ids.tolist(), hits.distances.tolist(), strict=True))
    distances = np.array([distances[ids[row]] for row in reader.live])
    slope, intercept = np.polyfit(distances, keys[reader.live], 1)
    assert slope > 0
    np.testing.assert_allclose(slope * distances + intercept, keys[reader.live], atol=1e-4 * np.ptp(keys[reader.live]))

    coded = []
    for leaf, codes in reader.lists(space.width):
        assert leaf < tree.leaves or codes.second.all()
        centre = tree.positions[tree.branches + leaf if leaf < tree.leaves else 0]
        coded.append((codes, np.tile(centre, (len(codes.row), 1)), 0))
    if "links" in reader.manifest:
        codes = reader.links(space.width)
        assert set(codes.block) >= set(reader.live[reader.live < reader.manifest["links"][-1]["rows"]["end"]])
        coded.append((codes, positions[codes.block], lifts[codes.block]))
    errors = []
    for codes, centres, own_lifts in coded:
        check_codes(codes, positions[codes.row], centres, lifts[codes.row] - own_lifts)
        estimates = codes.estimates(q, squares(q - centres) + own_lifts)
        # The most that a row's place within its leaf can add to its key, or take from it.
        reach = 2 * np.sqrt(squares(positions[codes.row] - centres) * squares(q - centres))
        errors.append((estimates - keys[codes.row]) / (reach + 1e-3))
    # One bit a value leaves a standard error of sqrt(pi / 2 - 1) over the root of the width, and two leave less.
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 1 / np.sqrt(space.width)


def test_the_record_of_a_synced_file_has_the_documented_digests():
    reader = read(FIXTURES / "v2/synced.ecp")
    ids, years = reader.ids(), reader.attributes()["year"]
    assert len(reader.files()) == 4
    for file in reader.files():
        columns = {0: [ids[row].encode() for row in span(file["stored"])]}
        columns[xxh3(b"year")] = [struct.pack("<d", years[row]) for row in span(file["stored"])]
        digests = {key: sum(map(xxh3, values, range(len(values)))) % 2**64 for key, values in columns.items()}
        assert dict(file["columns"]) == digests


def test_a_compacted_file_and_a_copy_have_the_documented_hashes():
    reader = read(FIXTURES / "v2/in_place/index.ecp")
    rows, (file,) = reader.source_rows(), reader.files()
    assert file["vectors"] == [xxh3(rows[0].tobytes()), xxh3(rows.tobytes())]
    original, copy = read(FIXTURES / "v2/tiles/index.ecp"), read(FIXTURES / "v2/tiles/copy.ecp")
    fingerprint = xxh3((original.path / "zarr.json").read_bytes())
    assert copy.manifest["lineage"]["copy_of"] == {
        "generation": original.manifest["generation"],
        "fingerprint": fingerprint,
    }


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("file", ["zarr.json", "part-2-w2/vectors/c.0.0"])
def test_the_reader_and_ecp_both_notice_damage(version, file, tmp_path):
    path = shutil.copytree(FIXTURES / version / "ip.ecp", tmp_path / "x.ecp")
    data = bytearray((path / file).read_bytes())
    data[data.index(b"rows_read") if file == "zarr.json" else 5000] ^= 1
    (path / file).write_bytes(data)
    with pytest.raises(AssertionError, match="damaged"):
        Reader(path).vectors()
    with pytest.raises(ecp.CorruptError):
        ecp.verify(path)


def test_an_unknown_field_is_ignored_and_a_commit_drops_it(tmp_path):
    path = shutil.copytree(FIXTURES / "v2/uneven.ecp", tmp_path / "x.ecp")
    manifest = {**Reader(path).manifest, "later": 1}
    manifest["parts"][0]["later"] = manifest["calibration"]["later"] = 1
    attributes = {"ecp_crc32": zlib.crc32(json.dumps(manifest, separators=(",", ":")).encode()), "ecp": manifest}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / "zarr.json").write_text(json.dumps(group, separators=(",", ":")))
    (path / "notes.txt").write_text("mine")
    assert ecp.verify(path)["rows"] == len(Reader(path).live)
    assert ecp.open(path).delete([0]) == 1
    assert "later" not in (path / "zarr.json").read_text()
    assert (path / "notes.txt").read_text() == "mine"


def names_in(value):
    """The keys within JSON, with N for the number of an attribute."""
    if isinstance(value, list):
        return set().union(*map(names_in, value))
    if not isinstance(value, dict):
        return set()
    own = {re.sub(r"^attr\d+", "attrN", key) for key in value}
    return own | names_in([member for key, member in value.items() if key != "meta"])


def stored_names(folder):
    """The names of all fields and arrays in the indexes there."""
    names = set()
    for reader in (read(folder / name) for name in indexes(folder)):
        source = reader.unit(reader.manifest.get("source"))
        names |= names_in([reader.manifest, reader.files(), source and json.loads(source["files"].tobytes())])
    return names


def source_names():
    """The fields that the store's types are saved with, and the names of its arrays."""
    text = "".join(path.read_text() for path in [*SOURCE.glob("store/**/*.rs"), SOURCE / "formats/array/tiles.rs"])
    names = set()
    for body in re.findall(
        r"Serialize, Deserialize\)\]\n(?:#(?!.*into =).*\n)*(?:pub\S* )?struct \w+ \{\n((?:    .*\n)*)", text
    ):
        for notes, name in re.findall(r"((?:    #.*\n)*)    (?:pub\S* )?(\w+): ", body):
            renamed = re.search(r'rename = "(\w+)"', notes)
            names |= set() if "flatten" in notes else {renamed[1] if renamed else name}
    arrays = re.findall(r'const \w+: &str = "(\w+)"', (SOURCE / "store/layout.rs").read_text().split("mod arrays")[1])
    assert {"format_version", "type", "big_endian", "labels"} <= {*names, *arrays}
    # An optimization keeps its neighbours only until it commits.
    return {*names, *arrays} - {"neighbours"}


def test_each_stored_name_is_on_the_page_and_in_a_fixture(fresh):
    page = (REPO / "docs/format.md").read_text()
    documented = {name for code in re.findall(r"`([^`\n]+)`", page) for name in re.findall(r"\w+", code)}
    in_tables = set(re.findall(r"`(attrN\w*)`", page))
    written = source_names() | stored_names(fresh)
    assert written - documented == set()
    assert (written | in_tables) - stored_names(CURRENT) == set()


def choices(tmp_path, **option):
    """The values that ecp takes for an option, which it lists when it refuses another."""
    with pytest.raises(ValueError, match="use one of: ") as refusal:
        ecp.create(tmp_path / "x.ecp", 8, **option)
    return set(str(refusal.value).split("use one of: ")[1].split(", "))


def test_each_feature_metric_store_and_type_has_a_fixture(tmp_path):
    manifests = [read(CURRENT / name).manifest for name in indexes(CURRENT)]
    text = "".join(path.read_text() for path in SOURCE.glob("store/**/*.rs"))
    features = {name for each in manifests for name in each["reader_features"] + each["writer_features"]}
    assert features == set(re.findall(r'_FEATURE: &str = "(\w+)"', text))
    assert {each["metric"] for each in manifests} == choices(tmp_path, metric="?")
    stores = {f"q{each['rounding']['bits']}" if "rounding" in each else each["dtype"] for each in manifests}
    assert stores == choices(tmp_path, store="?")
    assert {each["options"]["leaders"] for each in manifests} == choices(tmp_path, leaders="?")
    types = {attribute["type"] for each in manifests for attribute in each["attributes"]}
    assert types == {None, *choices(tmp_path, attrs={"a": "?"})}
    assert {each["id_kind"] for each in manifests} == {None, "u64", "text"}


def leaves_of_lists(reader):
    return [leaf for leaf, _ in reader.lists(reader.model()[0].width)]


def arrays_of(entries):
    return [array for entry in entries if entry["unit"] for array in entry["unit"]["arrays"].values()]


def has_uneven_depth(tree):
    depths = [0]
    for parent in tree.parents[1:]:
        depths.append(depths[parent] + 1)
    return len(set(depths[tree.branches :])) > 1


# What has no name of its own in a manifest.
SHAPES = {
    "strays": lambda reader: reader.model()[1].leaves in leaves_of_lists(reader),
    "a bound for strays": lambda reader: reader.model()[0].bound is not None,
    "leaves at different depths": lambda reader: has_uneven_depth(reader.model()[1]),
    "a leaf with several lists in a segment": lambda reader: (np.diff(leaves_of_lists(reader)) == 0).sum() > 5,
    "segments of the same rows": lambda reader: (
        [each["rows"]["start"] for each in reader.manifest["segments"]][1:2] == [0]
    ),
    "codes of one bit a value": lambda reader: reader.manifest["dim"] > 192,
    "calibration queries": lambda reader: reader.manifest["calibration"]["queries"],
    "skipped rows": lambda reader: any("rows" in part["unit"]["arrays"] for part in reader.manifest["parts"]),
    "origins of rounded rows": lambda reader: reader.manifest.get("rounding", {}).get("origins"),
    "rounded rows that are not rotated": lambda reader: reader.manifest.get("rounding", {}).get("dim", 16) < 16,
    "spare bits": lambda reader: reader.manifest["metric"] == "hamming" and reader.manifest["dim"] % 8,
    "several updates": lambda reader: any(len(table.get("updates", [])) > 1 for table in reader.manifest["tables"]),
    "an unwritten tile": lambda reader: 2**64 - 1 in reader.unit(reader.manifest.get("source")).get("offsets", []),
    "an array of several chunks": lambda reader: any(
        each["rows"] > 2**20 for each in arrays_of(reader.manifest["tables"])
    ),
    "an array of version 1": lambda reader: any(
        "block_bytes" not in each for each in arrays_of(reader.manifest["parts"])
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_fixture_has(shape):
    readers = (read(CURRENT / name) for name in indexes(CURRENT))
    assert any(SHAPES[shape](reader) for reader in readers if reader.stored)
