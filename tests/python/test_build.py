"""Building from files and batches, with ids and attributes."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from package_support import assert_same_index, clustered

import ecp

ROWS = clustered(600, 12)
NAMES = [f"doc-{row}" for row in range(600)]
YEARS = [2000 + row % 25 for row in range(600)]
LISTS = pa.FixedSizeListArray.from_arrays(pa.array(ROWS.ravel()), 12)


def test_files_batches_and_lazy_arrays_give_the_index_that_the_array_does(build, tmp_path):
    expected = build(ROWS)
    np.save(tmp_path / "e_2.npy", ROWS[:250])
    np.save(tmp_path / "e_10.npy", ROWS[250:])
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["vecs"], file["other"] = ROWS, ROWS[:5]
    assert_same_index(build(tmp_path / "rows.h5", dataset="vecs"), expected, ROWS)
    with h5py.File(tmp_path / "rows.h5") as file:
        for vectors in (
            str(tmp_path / "e_*.npy"),
            [tmp_path / "e_2.npy", tmp_path / "e_10.npy"],
            (ROWS[start : start + 77] for start in range(0, 700, 77)),
            [ROWS[:1], ROWS[1:]],
            iter(ROWS),
            file["vecs"],
            pa.chunked_array([LISTS[:100], LISTS[100:]]),
            pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
            LISTS.to_numpy(zero_copy_only=False),
            iter([[ROWS[:300]], [ROWS[300:]]]),
        ):
            assert_same_index(build(vectors), expected, ROWS)


def test_batches_may_reuse_their_buffers_and_carry_ids_and_attributes(build, tmp_path):
    def batches():
        buffer = np.empty((100, 12), "f4")
        for start in range(0, 600, 100):
            buffer[:] = ROWS[start : start + 100]
            yield buffer, NAMES[start : start + 100], {"year": YEARS[start : start + 100]}

    rows = build(batches()).get(NAMES)
    np.testing.assert_array_equal(rows.vectors, ROWS)
    assert rows.attrs == {"year": YEARS}
    assert [path.name for path in tmp_path.iterdir()] == ["0.ecp"]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no batches"),
        ([ROWS, ROWS[:, :5]], "from row 600 has 5 dimensions"),
        ([(ROWS[:2], ["a"]), (ROWS[:2], ["b", "c", "d"])], "2 rows, but 1 id$"),
        ([(ROWS[:1], ["a"]), ROWS[:1]], "from row 1 lacks or adds"),
        ([(ROWS[:1], None, {"a": [1]}), (ROWS[:1], None, {"b": [1]})], "from row 1 lacks or adds"),
    ],
)
def test_batches_that_disagree_are_refused(batches, message, build):
    with pytest.raises(ValueError, match=message):
        build(iter(batches))


def test_an_iterator_s_error_comes_through_and_leaves_nothing(build, tmp_path):
    with pytest.raises(ZeroDivisionError):
        build(ROWS * (1 / scale) for scale in (1, 0))
    assert not list(tmp_path.iterdir())


def test_a_mistake_in_the_options_costs_no_batches(tmp_path):
    path, batches = tmp_path / "a.ecp", iter([ROWS[:9]])
    ecp.build(ROWS, path)
    with pytest.raises(ValueError, match="force=True"):
        ecp.build(batches, path)
    with pytest.raises(ValueError, match="l2, ip, cosine"):
        ecp.build(batches, path, force=True, metric="euclid")
    with pytest.raises(TypeError, match="unknown option 'metrics'"):
        ecp.build(batches, path, force=True, metrics="l2")
    assert len(ecp.build(batches, path, force=True)) == 9


@pytest.mark.parametrize("convert", [list, np.array, pa.array, lambda values: pa.chunked_array([values])])
@pytest.mark.parametrize("ids", [NAMES, [2**62 + 3 * row for row in range(600)]], ids=["text", "numbers"])
def test_ids_and_attributes_come_from_lists_numpy_and_arrow(convert, ids, build):
    attrs = {"year": YEARS, "name": NAMES, "odd": [year % 2 == 1 for year in YEARS], "x": [y / 8 for y in YEARS]}
    index = build(ROWS, ids=convert(ids), attrs={name: convert(values) for name, values in attrs.items()})
    assert index.search(ROWS, k=1, exact=True).ids[:, 0].tolist() == ids
    assert index.get(convert(ids)).attrs == attrs
    assert [column["type"] for column in index.info()["attributes"]] == ["int", "text", "bool", "float"]


def test_nulls_and_the_largest_id_survive(build):
    table = pa.table({"year": [2020, None], "lang": [None, "é"]})
    index = build(ROWS[:2], ids=np.array([2**64 - 1, 0], "u8"), attrs=table)
    assert index.get([2**64 - 1, 0]).attrs == table.to_pydict()


def test_ids_and_attributes_may_name_columns_of_files(build, tmp_path):
    path = tmp_path / "docs.parquet"
    pq.write_table(pa.table({"id": NAMES, "year": YEARS, "vector": LISTS}), path)
    for index in (build(path, ids="id", attrs=["year"]), build(ROWS, ids_file=path, attrs=["year"])):
        assert index.get(NAMES).attrs == {"year": YEARS}
    assert "doc-5" in build(ROWS, ids_file=path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ids": [1, 2]}, ValueError, "2 values, but .* 3 rows"),
        ({"ids": [1, 2, -3]}, ValueError, "-3"),
        ({"ids": np.array([1, 2, -3])}, ValueError, "-3"),
        ({"ids": [1.0, 2.0, 3.0]}, TypeError, "an integer, text or a UUID, not float"),
        ({"ids": [1, 2, 1]}, ValueError, 'on_duplicate="first" or on_duplicate="last"'),
        ({"ids": "id"}, ValueError, "no file or table was given"),
        ({"attrs": {"a": [1, "x", 2]}}, ValueError, "row 1"),
        ({"attrs": {"a": [{"x": 1}] * 3}}, TypeError, "not dict"),
        ({"attrs": {"a": np.zeros(3, "m8[ns]")}}, ValueError, "cannot be stored"),
        ({"attrs": {"a": [2**53 + 1, 0.5, 1]}}, ValueError, "row 0 .* digits would be lost"),
        ({"attrs": {"a": {0: "x", 1: "y", 2: "z"}}}, TypeError, "a dict would give its keys"),
        ({"attrs": ["a"]}, ValueError, "no file or table was given"),
        ({"ids": {"a", "b", "c"}}, TypeError, "a set has no order"),
        ({"ids": np.ma.masked_equal([1, 2, 3], 2)}, TypeError, "not NoneType"),
        ({"dataset": "vecs"}, ValueError, "neither was given"),
        ({"memory": "1MiB"}, ValueError, r'use memory="\d+MiB" or more'),
        ({"memory": "lots"}, ValueError, "not a size"),
        ({"threads": -1}, ValueError, "threads is -1"),
        ({"leaders": "random", "centroids": ROWS[:2]}, ValueError, "leaders= and centroids= each say"),
        ({"metric": 2}, TypeError, "metric must be text"),
        ({"force": "no"}, TypeError, "force must be a bool"),
        ({"leaf_size": 1.5}, TypeError, "leaf_size must be an integer"),
    ],
)
def test_a_wrong_option_is_named(options, error, message, build):
    with pytest.raises(error, match=message):
        build(ROWS[:3], **options)


def test_messages_name_keywords_and_leave_users_text_alone(build, tmp_path):
    text = "a --force --memory 1G"
    with pytest.raises(ValueError, match=f'the id "{text}" is repeated.* on_duplicate="first"'):
        build(ROWS[:2], ids=[text, text])
    ecp.build(ROWS[:2], tmp_path / text)
    with pytest.raises(ValueError, match=f"{text}: an index exists .* pass force=True .* another path"):
        ecp.build(ROWS[:2], tmp_path / text)


def test_invalid_rows_fail_or_are_skipped_with_a_warning(build, caplog):
    rows = ROWS.copy()
    rows[17, 3] = np.nan
    with pytest.raises(ValueError, match=r"row 17 .*skip_invalid=True"):
        build(rows)
    index = build(rows, skip_invalid=True)
    assert (len(index), 17 in index, 18 in index) == (599, False, True)
    assert "skipped 1 invalid row" in caplog.text


def test_index_options_reach_the_index(build):
    info = build(ROWS, metric="cosine", store="bf16", leaf_size=10, levels=2, leaders="random", seed=5).info()
    assert [info[key] for key in ("metric", "dtype", "levels", "leaders", "seed")] == ["cosine", "bf16", 2, "random", 5]
    assert info["leaf_size"]["target"] == 10
    assert build(ROWS, centroids=ROWS[:7]).info()["leaves"] == 7


def test_missing_files_raise_what_python_s_own_calls_do(build, tmp_path):
    for call in (build, ecp.open, ecp.verify):
        with pytest.raises(FileNotFoundError, match="absent"):
            call(tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        build(iter([ROWS]), temp_dir=tmp_path / "file")
