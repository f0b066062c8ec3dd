"""An index that stores no rows answers as one that does, and notices what is done to its files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from package_support import REPO, assert_same_hits, assert_same_index, clustered, python

import ecp

ROWS, QUERIES = np.split(clustered(320, 16), [300])


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/shards").mkdir(parents=True)
    for number, shard in enumerate(np.split(ROWS, 3)):
        np.save(f"data/shards/e_{number}.npy", shard)


@pytest.fixture
def index():
    return ecp.build("data/shards", "data/e.ecp", in_place=True, leaf_size=20)


def command(*args, code=0, **options):
    ran = subprocess.run([sys.executable, "-m", "ecp", *args], capture_output=True, text=True, check=False, **options)
    assert ran.returncode == code, ran.stderr
    return ran


def stored_rows(path):
    return sum(file.stat().st_size for file in Path(path).glob("part-*/vectors/c.0.0")) // ROWS[0].nbytes


def assert_holds(path, ids=range(300), rows=ROWS):
    assert ecp.verify(path)["rows"] == len(ids)
    np.testing.assert_array_equal(ecp.open(path).get(list(ids)).vectors, rows[list(ids)])


def change_row(path, row):
    np.load(path, mmap_mode="r+")[row, 3] += 1


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_it_answers_as_an_index_that_stores_its_rows(metric, build):
    both = [build("data/shards", metric=metric, leaf_size=20, in_place=in_place) for in_place in (True, False)]
    before = [(path.stat().st_mtime_ns, path.read_bytes()) for path in Path("data/shards").iterdir()]
    changes = [
        lambda index: None,
        lambda index: index.delete(range(0, 300, 9)),
        lambda index: index.add(QUERIES[:5], ids=[1, 2, 500, 501, 502], replace=True),
        lambda index: index.add(QUERIES[5:10], ids=range(600, 605)),
        lambda index: index.compact(),
        lambda index: index.delete(range(100, 200)),
        lambda index: index.compact(retrain=True),
    ]
    for change in changes:
        for index in both:
            change(index)
        assert_same_index(ecp.open(both[0].path, memory="64MiB"), both[1], QUERIES)
        assert_same_hits(*(index.search(QUERIES, exact=True) for index in both))
        assert_same_hits(*(index.search(QUERIES[0], exact=True) for index in both))
        assert stored_rows(both[0].path) <= 10
        assert both[0].info()["health"] == both[1].info()["health"]
    np.testing.assert_array_equal(*(index.dedup({"l2": 12, "ip": -90, "cosine": 0.1}[metric]).group for index in both))
    for index, name in zip(both, "ab", strict=True):
        index.export(f"{name}.npz")
    np.testing.assert_array_equal(np.load("a.npz")["vectors"], np.load("b.npz")["vectors"])
    assert_same_index(build(both[0].path), build(both[1].path), QUERIES)
    assert [Path(path).name for path in both[0].info()["in_place"]] == ["e_0.npy", "e_2.npy"]
    assert before == [(path.stat().st_mtime_ns, path.read_bytes()) for path in Path("data/shards").iterdir()]


def test_once_its_first_rows_are_gone_it_needs_no_files(index):
    index.add(QUERIES)
    index.delete(range(300))
    index.compact()
    shutil.rmtree("data/shards")
    assert_holds(index.path, range(300, 320), np.vstack([ROWS, QUERIES]))
    assert index.info()["in_place"] == []


@pytest.mark.parametrize("memory", [None, "64MiB"])
@pytest.mark.parametrize("harm", [lambda path: change_row(path, 50), lambda path: os.truncate(path, 2000)])
def test_a_change_under_an_open_reader_is_an_error_until_it_is_undone(index, harm, memory):
    reader, path = ecp.open(index.path, memory=memory), "data/shards/e_1.npy"
    hits = reader.search(ROWS[150])
    harm(path)
    uses = [
        lambda: reader.search(ROWS[150]),
        lambda: reader.search(QUERIES, exact=True),
        lambda: reader.get([150]),
        lambda: reader.export("out.npy"),
        lambda: index.compact(retrain=True),
        lambda: index.copy("copy.ecp"),
        lambda: ecp.verify(index.path),
    ]
    for use in uses:
        with pytest.raises(ecp.CorruptError, match=r"e_1\.npy: .*relink"):
            use()
    np.save("whole.npy", ROWS[100:200])
    os.replace("whole.npy", path)
    assert_same_hits(reader.search(ROWS[150]), hits)


@pytest.mark.parametrize("replacement", [lambda path: None, os.mkfifo, os.mkdir])
def test_the_rows_of_a_lost_file_can_be_deleted(index, replacement):
    os.remove("data/shards/e_1.npy")
    replacement("data/shards/e_1.npy")
    change_row("data/shards/e_2.npy", 5)
    with pytest.raises(ecp.CorruptError, match=r"e_1\.npy: the file is missing.*\n.*e_2\.npy: it has changed"):
        ecp.verify(index.path)
    index.delete([*range(100, 200), 205], auto_compact=False)
    kept = [*range(100), *range(200, 205), *range(206, 300)]
    assert set(index.search(ROWS[0], k=300, exact=True).ids) == set(kept)
    index.copy("copy.ecp")
    for path in (index.path, "copy.ecp"):
        assert_holds(path, kept)


def test_it_moves_with_its_files_or_alone(index):
    os.rename("data", "moved")
    assert_holds("moved/e.ecp")
    os.rename("moved", "data")
    shutil.copytree("data/shards", "other/shards")
    os.rename("data/e.ecp", "other/e.ecp")
    # These have the same names, but are not its files.
    np.save("other/shards/e_0.npy", ROWS[:100] + 1)
    assert_holds("other/e.ecp")


def test_relink_follows_files_that_were_renamed_joined_split_or_converted(index):
    index.delete(range(0, 300, 10))
    index.compact()
    kept = [id for id in range(300) if id % 10]
    os.rename("data/shards/e_1.npy", "alone.npy")
    command("relink", "data/e.ecp", "--input", "alone.npy")
    assert_holds(index.path, kept)
    os.rename("alone.npy", "data/shards/e_7.npy")
    os.rename("data/shards", "shards")
    index.relink("shards")
    assert_holds(index.path, kept)
    shutil.rmtree("shards")
    with h5py.File("one.h5", "w") as file:
        file.create_dataset("rows", data=np.vstack([ROWS, QUERIES]).astype("f8"), chunks=(32, 8))
    index.relink("one.h5", dataset="rows")
    assert_holds(index.path, kept)
    os.remove("one.h5")
    for name, rows in zip("ab", np.split(ROWS, [130]), strict=True):
        np.save(f"{name}.npy", rows)
    index.relink(["a.npy", "b.npy"])
    assert_holds(index.path, kept)
    assert (stored_rows(index.path), len(list(index.path.glob("source-*")))) == (0, 1)


def test_relink_refuses_other_rows_and_changes_nothing(index, build):
    os.rename("data/shards", "shards")
    change_row("shards/e_2.npy", 50)
    for files, lacking in [("shards", "e_2"), (["shards/e_0.npy"], "e_1")]:
        with pytest.raises(ValueError, match=f"lacks rows .*{lacking}.npy"):
            index.relink(files)
    assert ecp.open(index.path).info()["generation"] == 1
    with pytest.raises(ValueError, match="nothing to relink"):
        build(ROWS).relink("shards")


def test_a_copy_holds_its_rows_and_is_brought_up_to_date_without_them(index):
    assert index.copy("backup.ecp")["copied_bytes"] > ROWS.nbytes
    assert index.copy("backup.ecp")["copied_bytes"] == 0
    index.delete([7])
    assert 0 < index.copy("backup.ecp")["copied_bytes"] < 1000
    index.compact()
    index.copy("backup.ecp")
    shutil.rmtree("data/shards")
    ecp.open("backup.ecp").copy(index.path, force=True)
    for path in ("backup.ecp", index.path):
        assert_holds(path, [id for id in range(300) if id != 7])
        assert ecp.open(path).info()["in_place"] == []


def test_it_reaches_a_bucket_only_as_a_copy(index, bucket):
    with pytest.raises(ValueError, match="local folder"):
        ecp.build("data/shards", bucket.url("built.ecp"), in_place=True)
    index.copy(bucket.url("copy.ecp"))
    assert_holds(bucket.url("copy.ecp"))
    bucket.upload(index.path, "raw.ecp")
    with pytest.raises(Exception, match=r"in-place index.*ecp copy"):
        ecp.open(bucket.url("raw.ecp"))


def test_sync_follows_moves_and_stores_what_is_new_or_changed():
    def sync(**options):
        return ecp.sync("data/shards", "e.ecp", in_place=True, **options).sync_summary

    assert sync()["built"] and not sync()["committed"]
    os.rename("data/shards/e_0.npy", "data/shards/e_00.npy")
    assert (sync()["added"], stored_rows("e.ecp")) == (0, 0)
    assert_holds("e.ecp")
    change_row("data/shards/e_1.npy", 50)
    np.save("data/shards/e_3.npy", QUERIES)
    assert (sync()["added"], stored_rows("e.ecp")) == (120, 120)
    os.remove("data/shards/e_2.npy")
    with pytest.raises(ValueError, match=r"e_2\.npy.*delete=True"):
        sync()
    assert sync(delete=True)["rows"] == ecp.verify("e.ecp")["rows"] == 220
    assert not ecp.open("e.ecp").search(np.load("data/shards/e_1.npy"), k=1, exact=True).distances.any()


def test_the_advised_command_replaces_no_earlier_source():
    np.savez_compressed("packed.npz", ROWS)
    np.save("plain-rows.npy", QUERIES)
    with pytest.raises(ValueError, match=r"--output plain-rows-2\.npy"):
        ecp.build("packed.npz", "e.ecp", in_place=True)


def test_a_dry_run_knows_the_files_that_have_moved(index):
    os.rename("data/shards", "moved")
    change_row("moved/e_2.npy", 50)
    dry = ecp.sync("moved", "data/e.ecp", delete=True, dry_run=True)
    done = ecp.sync("moved", "data/e.ecp", delete=True).sync_summary
    assert (dry["unchanged_files"], dry["added"], dry["deleted"]) == (2, 100, 100)
    for key in "new_files", "changed_files", "removed_files", "missing_files", "rows":
        assert dry[key] == done[key]


def test_a_staged_build_gives_the_same_index(index):
    command("stage", "plan", "-i", "data/shards", "-o", "staged.ecp", "--parts", "3", "--in-place", "--leaf-size", "20")
    for step in ("sample", "route", "branch"):
        command("stage", "train", "staged.ecp", "--step", step)
    for stage in ("encode", "merge", "commit"):
        command("stage", stage, "staged.ecp")
    staged = ecp.open("staged.ecp")
    assert_same_index(staged, index, QUERIES)
    staged.delete(range(90, 210))
    staged.compact()
    assert_holds("staged.ecp", [*range(90), *range(210, 300)])
    assert stored_rows("staged.ecp") == 0


def test_no_output_replaces_its_files(index):
    os.symlink("data/shards/e_0.npy", "link.csv")
    for args in [
        "export data/e.ecp --output data/shards/e_0.npy",
        "convert --input data/e.ecp --output data/shards/e_0.npy",
        "search data/e.ecp --id 1 --output link.csv",
        "list data/e.ecp --output link.csv",
        "dedup data/e.ecp --radius 1 --dropped data/shards/e_0.npy",
        "dedup data/e.ecp --radius 1 --output link.csv",
        "eval data/e.ecp --plot link.csv",
    ]:
        assert "never replaced" in command(*args.split(), "--force", code=2).stderr
    assert_holds(index.path)


def test_what_cannot_be_in_place_is_refused(index, build):
    whole = build(ROWS)
    for make, words in [
        (lambda: build(ROWS, in_place=True), "in a file"),
        (lambda: build(whole.path, in_place=True), "ecp convert"),
        (lambda: build("data/shards", in_place=True, store="f16"), "stores no rows"),
        (lambda: build("data/shards", in_place=True, store="q8"), "stores no rows"),
        (lambda: build("data/shards", in_place=True, metric="hamming"), "packed bits"),
        (lambda: ecp.create("empty.ecp", 4, in_place=True), "no files"),
        (lambda: ecp.sync("data/shards", whole.path, in_place=True), "built without"),
        (lambda: ecp.build(next(whole.path.glob("part-*/vectors")), whole.path, in_place=True, force=True), "index"),
    ]:
        with pytest.raises(ValueError, match=words):
            make()
    with open("data/shards/e_0.npy", "rb") as rows:
        assert "local file" in command("build", "-i", "-", "-o", "piped.ecp", "--in-place", stdin=rows, code=2).stderr
    assert_holds(whole.path)


def test_more_shards_than_descriptors():
    for number, shard in enumerate(np.split(ROWS, 150)):
        np.save(f"e_{number}.npy", shard)
    script = """
        import resource, ecp
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        index = ecp.build("e_*.npy", "e.ecp", in_place=True)
        assert len(index.search([0] * 16, k=300).ids) == ecp.verify("e.ecp")["rows"] == index.copy("copy.ecp")["rows"]
    """
    python(script)
    assert_holds("e.ecp")


def test_the_stored_index_of_this_feature_still_opens():
    path = REPO / "tests/fixtures/v2/in_place/index.ecp"
    with h5py.File(path.with_name("rows.h5")) as file:
        rows = file["rows"][:].astype("f4")
    assert_holds(path, range(1, 200, 2), rows)
    np.testing.assert_array_equal(ecp.open(path).search(rows[1::2], k=1).ids[:, 0], range(1, 200, 2))
