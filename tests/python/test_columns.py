"""Ids and attributes keep their values and types, from text files, Parquet, exports and Python."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from package_support import clustered

ROWS = clustered(3, 4)
VECTORS = pa.FixedSizeListArray.from_arrays(pa.array(ROWS.ravel()), 4)
LONG = 2**60 + 1
DAYS = [dt.datetime(1969, 12, 31, tzinfo=dt.UTC), None, dt.datetime(2024, 2, 29, tzinfo=dt.UTC)]


def stored(index, name="x", ids=(0, 1, 2)):
    """The type and the values of an attribute."""
    types = {column["name"]: column["type"] for column in index.info()["attributes"]}
    return types[name], index.get(list(ids)).attrs[name]


def parquet(path, columns, **options):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"v": VECTORS, **columns}), path, **options)
    return path


@pytest.fixture
def csv(tmp_path):
    """Saves three cells as the column x."""

    def save(cells, first_id=0):
        path = tmp_path / "meta.csv"
        path.write_text("id;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells, first_id)))
        return path

    return save


@pytest.mark.parametrize(
    ("cells", "spec", "expected"),
    [
        *((["9", word, "200"], "x", ("int", [9, None, 200])) for word in ("NA", "n/a", "NULL", "#N/A", "\\N", "-")),
        ([LONG, "nan", LONG + 1], "x", ("int", [LONG, None, LONG + 1])),
        (["1.5", "None", "-inf"], "x", ("float", [1.5, None, -np.inf])),
        (["TRUE", "NA", "false"], "x", ("bool", [True, None, False])),
        (["1969-12-31", "NaT", "2024-02-29 01:00+01:00"], "x", ("time", DAYS)),
        (["DE", "NA", ""], "x", ("text", ["DE", "NA", None])),
        (["$9", "1 250,5", "3"], "x", ("text", ["$9", "1 250,5", "3"])),
        (["1.10", "NA", LONG], "x:text", ("text", ["1.10", "NA", str(LONG)])),
        (["007", "+7", "7.0"], "x:int", ("int", [7, 7, 7])),
        (["1", "2", "NA"], "x:float", ("float", [1.0, 2.0, None])),
        (["yes", "0", ""], "x:bool", ("bool", [True, False, None])),
        (["01/02/2024", "", "31.01.2024"], "x:text", ("text", ["01/02/2024", None, "31.01.2024"])),
    ],
)
def test_text_is_read_as_the_values_that_it_spells(cells, spec, expected, build, csv):
    assert stored(build(ROWS, ids_file=csv(cells), attrs=[spec])) == expected


@pytest.mark.parametrize(
    ("cells", "spec", "message"),
    [
        ([LONG, "0.5", "1"], "x", "row 0 .* x:text"),
        ([1, 2**63, 2], "x", "row 1 .* x:text"),
        (["01/02/2024", "NA", "1/31/2024 9:30"], "x", "2024-01-31, or ask for x:text"),
        (["5 Jan 2024", "January 31, 2024", "7-Feb-24"], "x", "2024-01-31, or ask for x:text"),
        (["1", "$9", "2"], "x:float", r"row 1 is \"\$9\""),
        (["1", "2.5", "2"], "x:int", "row 1 is 2.5"),
    ],
)
def test_text_that_would_be_misread_is_refused(cells, spec, message, build, csv):
    with pytest.raises(ValueError, match=message):
        build(ROWS, ids_file=csv(cells), attrs=[spec])


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ([1, 2, 3], ["4.0", "NA", "6.0"], ("int", [4, None, 6])),
        ([1, 2, 3], ["NA", "NA", "NA"], ("int", [None] * 3)),
        (["a", "b", "c"], ["2024-01-01", "", "2024-01-02"], ("text", ["2024-01-01", None, "2024-01-02"])),
    ],
)
def test_later_rows_take_the_type_of_the_attribute(first, later, expected, build, csv):
    index = build(ROWS, ids_file=csv(first), attrs=["x"])
    index.add(ROWS, ids_file=csv(later, first_id=3), attrs=["x"])
    assert stored(index, ids=[3, 4, 5]) == expected


def test_a_star_takes_every_other_column(build, tmp_path):
    path = parquet(tmp_path / "a.parquet", {"id": [7, 8, 9], "zip": [1, 2, 3], "dc:text": [4, 5, 6], "t": [["a"]] * 3})
    assert build(path, ids="id", attrs=["zip:text", "*"]).get(7).attrs == {"zip": "1", "dc:text": 4, "t": ["a"]}
    assert build(path, attrs=["dc:text"]).get(0).attrs == {"dc:text": 4}
    (tmp_path / "a.csv").write_text("Report,,\n\n,year,lang\n0,1990,en\n1,1991,de\n2,1992,fr\n")
    assert build(ROWS, ids_file=tmp_path / "a.csv", attrs="*").get(1).attrs == {"year": 1991, "lang": "de"}


def test_columns_that_share_files_each_get_their_own_values(build, tmp_path):
    names = [f"a{place}" for place in range(40)]
    for shard in range(2):
        # The second shard has its columns in the other order.
        columns = [(name, [100 * place + 3 * shard + row for row in range(3)]) for place, name in enumerate(names)]
        parquet(tmp_path / f"shards/p_{shard}.parquet", dict(columns[::-1] if shard else columns))
    for path, rows in [(tmp_path / "shards/p_0.parquet", 3), (tmp_path / "shards", 6)]:
        attrs = build(path, attrs="*").get(list(range(rows))).attrs
        assert attrs == {name: [100 * place + row for row in range(rows)] for place, name in enumerate(names)}


def test_parquet_times_are_the_same_instants_in_every_unit(build, tmp_path):
    types = [pa.date32(), pa.date64(), *(pa.timestamp(unit) for unit in ("s", "ms", "us", "ns"))]
    types.append(pa.timestamp("us", "Asia/Tokyo"))
    times = pa.array(DAYS, pa.timestamp("us"))
    for number, kind in enumerate(types):
        parquet(tmp_path / f"shards/p_{number}.parquet", {"x": times.cast(kind)})
    assert stored(build(tmp_path / "shards", attrs=["x"]), ids=range(21)) == ("time", DAYS * 7)
    days = tmp_path / "shards/p_0.parquet"
    index = build(days, attrs=["x:int"])
    assert stored(index) == ("int", [-1, None, 19782])
    with pytest.raises(ValueError, match="x:int"):
        index.add(days, ids=[3, 4, 5], attrs=["x"])
    late = [*DAYS[:2], dt.datetime(9999, 12, 31, 23, 59, tzinfo=dt.UTC)]
    path = parquet(tmp_path / "int96.parquet", {"x": late}, use_deprecated_int96_timestamps=True)
    assert stored(build(path, attrs=["x"])) == ("time", late)


def test_integers_beside_floats_in_another_shard_keep_their_digits(build, tmp_path):
    parquet(tmp_path / "shards/p_0.parquet", {"x": [1, LONG, 3]})
    parquet(tmp_path / "shards/p_1.parquet", {"x": [1.0, None, np.nan]})
    with pytest.raises(ValueError, match="x:text"):
        build(tmp_path / "shards", attrs=["x"])
    index = build(tmp_path / "shards", attrs=["x:int"])
    assert stored(index, ids=range(6)) == ("int", [1, LONG, 3, 1, None, None])


def test_wide_decimals_are_rounded_once_and_lose_no_integer(build, tmp_path):
    prices = [Decimal(text) for text in ("19.99", "1234.57", "-0.07")]
    columns = {"x": pa.array(prices, pa.decimal128(38, 18)), "n": pa.array([LONG, 1, None], pa.decimal128(38, 9))}
    path = parquet(tmp_path / "a.parquet", columns)
    assert build(path, attrs=["x", "n:int"]).get([0, 1, 2]).attrs == {
        "x": [19.99, 1234.57, -0.07],
        "n": [LONG, 1, None],
    }
    with pytest.raises(ValueError, match="n:text"):
        build(path, attrs=["n"])


def test_a_plain_list_beside_a_file_of_attributes_gives_the_ids(build, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    np.save(tmp_path / "x.npy", [5, 6, 7])
    index = build(ROWS, ids_file=[tmp_path / "names.txt", tmp_path / "x.npy"], attrs=["x"])
    assert stored(index, ids="cab") == ("int", [7, 5, 6])


def test_pandas_keeps_columns_in_the_footer_and_in_the_names_of_folders(build, tmp_path):
    frame = pd.DataFrame({"v": list(ROWS)}, index=pd.RangeIndex(30, 21, -4, name="id"))
    frame.to_parquet(tmp_path / "a.parquet")
    np.testing.assert_array_equal(build(tmp_path / "a.parquet", ids="id").get([30, 26, 22]).vectors, ROWS)
    columns = {"lang": ["pt/br é", None, "de"], "year": [2024, 2023, 2024]}
    table = pa.table({"v": VECTORS, "id": [0, 1, 2], **columns})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=list(columns))
    assert build(tmp_path / "set", ids="id", attrs="*").get([0, 1, 2]).attrs == columns


@pytest.mark.parametrize("damaged", [ROWS[1].tobytes(), b"second"], ids=["vectors", "attribute"])
def test_a_parquet_page_that_fails_its_checksum_is_refused(damaged, build, tmp_path):
    path = parquet(tmp_path / "a.parquet", {"x": ["a", "second", "z"]}, write_page_checksum=True, compression="none")
    assert stored(build(path, attrs=["x"])) == ("text", ["a", "second", "z"])
    path.write_bytes(path.read_bytes().replace(damaged, bytes([damaged[0] ^ 1]) + damaged[1:], 1))
    with pytest.raises(ValueError, match=r"a\.parquet.*checksum"):
        build(path, attrs=["x"])


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "gguf", "zarr", "h5", "parquet"])
def test_nulls_survive_an_export(extension, build, tmp_path):
    attrs = {"year": [0, None, 7], "score": [None, 0.0, 1.5], "seen": [False, True, None], "title": ["", None, "é"]}
    (tmp_path / "out").mkdir()
    build(ROWS, attrs=attrs).export(tmp_path / f"out/a.{extension}")
    for names in (list(attrs), "*"):
        assert build(tmp_path / "out", ids="ids", attrs=names).get([0, 1, 2]).attrs == attrs


def test_a_user_s_own_booleans_hide_no_values(build, tmp_path):
    np.savez(tmp_path / "a.npz", v=ROWS, email=["a@b", "c", ""], email_valid=[True, False, False])
    attrs = build(tmp_path / "a.npz", attrs="*").get([0, 1, 2]).attrs
    assert attrs == {"email": ["a@b", "c", ""], "email_valid": [True, False, False]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.ma.masked_equal([1, 2, 3], 2), ("int", [1, None, 3])),
        (np.ma.masked_equal(np.array([1, 2, 3], "f4"), 2), ("float", [1.0, None, 3.0])),
        ([LONG, np.nan, "N/A"], ("int", [LONG, None, None])),
        (pd.Series([np.nan, "en", "NA"]), ("text", [None, "en", "NA"])),
        (pd.Series(["en", None, "de"], dtype="category"), ("text", ["en", None, "de"])),
        (pd.Series([LONG, None, 1], dtype="Int64"), ("int", [LONG, None, 1])),
        (DAYS, ("time", DAYS)),
        (np.array(["1969-12-31", "NaT", "2024-02-29"], "M8[D]"), ("time", DAYS)),
        (pd.Series(DAYS).dt.tz_convert("Asia/Tokyo"), ("time", DAYS)),
        (pa.array(DAYS, pa.timestamp("ns")), ("time", DAYS)),
    ],
)
def test_python_s_missing_values_are_null_whole_and_in_batches(values, expected, build):
    assert stored(build(ROWS, attrs={"x": values})) == expected
    batches = [(ROWS[rows], None, {"x": values[rows]}) for rows in (slice(0, 2), slice(2, 3))]
    assert stored(build(batches)) == expected


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_narrow_floats_equal_the_numbers_that_they_were_made_from(dtype, build, tmp_path):
    values = np.array([0.3, 0.1, 0.2], dtype)
    for index in (
        build(parquet(tmp_path / "a.parquet", {"x": values}), attrs=["x"]),
        build(ROWS, attrs={"x": values}),
        build([(ROWS[row : row + 1], None, {"x": values[row : row + 1]}) for row in range(3)]),
    ):
        assert index.search(ROWS[0], where="x=0.1").ids.tolist() == [1]
