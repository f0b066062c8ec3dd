"""JSON lines, CSV and word vectors, as the programs that people use write them."""

import base64
import csv
import gzip
import io
import json
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from formats_support import ECP, assert_same, build_refusal, indexed, info, read, refusal, sample
from formats_support import ecp as run

import ecp

ROWS = sample(12, 6)
IDS = [f"doc {number}" for number in range(len(ROWS))]
WORDS = ["the", ",", '"', "...", "#", "café", "1990", "nan", "a\u00a0b", "{", "[1]", "007"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def put(name: str, content: str | bytes) -> Path:
    path, data = Path(name).absolute(), content.encode() if isinstance(content, str) else content
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


def lines(records: Any) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def table(*rows: Any, delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def spaced(row: np.ndarray) -> str:
    return " ".join(map(str, row))


def encoded(row: np.ndarray) -> str:
    return base64.b64encode(row.tobytes()).decode()


def items(rows: np.ndarray, spell: Callable[[np.ndarray], object] = np.ndarray.tolist) -> list[dict[str, object]]:
    return [{"object": "embedding", "index": at, "embedding": spell(row)} for at, row in enumerate(rows)]


JSONL = lines({"id": id, "v": row.tolist()} for id, row in zip(IDS, ROWS, strict=True))
CSV = table(["id", "v"], *zip(IDS, ROWS.tolist(), strict=True))
WIDE = table(["id", *(f"e_{at}" for at in range(6))], *([id, *row] for id, row in zip(IDS, ROWS, strict=True)))
GLOVE = "".join(f"{word} {spaced(row)}\n" for word, row in zip(WORDS, ROWS, strict=True))

# Each makes a record of three rows, and has the name of its vectors.
RESPONSES: dict[str, tuple[Callable[[np.ndarray], object], str]] = {
    "openai": (lambda rows: {"data": items(rows), "model": "m", "usage": {"total_tokens": 8}}, "data.embedding"),
    "openai base64": (lambda rows: {"data": items(rows, encoded)}, "data[].embedding"),
    "openai batch": (
        lambda rows: {"custom_id": "a", "response": {"body": {"data": items(rows)}}, "error": None},
        "response.body.data.embedding",
    ),
    "request and response": (lambda rows: [{"input": ["a"]}, {"data": items(rows)}], "1.data.embedding"),
    "cohere": (lambda rows: {"embeddings": {"float": rows.tolist()}, "texts": ["a", "b", "c"]}, "embeddings.float"),
    "list of base64": (lambda rows: {"embeddings": [encoded(row) for row in rows]}, "embeddings"),
    "vertex": (
        lambda rows: {"predictions": [{"embeddings": {"values": row.tolist()}} for row in rows]},
        "predictions.embeddings.values",
    ),
    "bare": (np.ndarray.tolist, ""),
    "records": (items, "embedding"),
}


@pytest.mark.parametrize("shape", RESPONSES)
def test_each_vector_of_a_response_is_a_row(shape: str) -> None:
    record, name = RESPONSES[shape]
    path = put("out.jsonl", lines(record(rows) for rows in np.split(ROWS, 4)))
    assert_same(read(path), ROWS)
    assert_same(read(path, "--dataset", name), ROWS)
    assert info(path)["arrays"][0]["shape"] == [12, 6]
    assert_same(read(put("response.json", json.dumps(record(ROWS[:3]), indent=2))), ROWS[:3])


def test_fields_go_to_the_vectors_that_they_are_about() -> None:
    halves = list(enumerate(np.split(ROWS, 2)))
    path = put("a.jsonl", lines({"data": items(rows), "batch": number} for number, rows in halves))
    _, columns = indexed(path, "--attrs", "batch,data.index")
    assert (columns["batch"], columns["data.index"]) == ([0] * 6 + [1] * 6, [*range(6)] * 2)
    assert_same(read(path, "--dataset", "data[1].embedding"), ROWS[[1, 7]])
    path = put("b.jsonl", lines({"embeddings": rows.tolist(), "texts": IDS[6 * n :][:6]} for n, rows in halves))
    assert indexed(path, "--ids", "texts")[1]["ids"] == IDS


def test_json_values_keep_their_types() -> None:
    first = {"n": 1, "x": 1, "zip": "007", "ok": True, "at": "2024-01-31T00:00:00Z", "tags": ["a"], "m": {"k": [1, 2]}}
    second = {"n": float("nan"), "x": 0.5, "zip": "12", "tags": [], "m": None, "late": "é\n", "scores": [0.5]}
    path = put("a.jsonl", lines([{"id": 2**64 - 1, "v": [1.0, 2.0], **first}, {"id": 0, "v": [3, 4], **second}]))
    found = ecp.build(path, "a.ecp", dataset="v", ids="id", attrs="*").get([2**64 - 1, 0])
    assert found.attrs == {
        "n": [1, None],
        "x": [1.0, 0.5],
        "zip": ["007", "12"],
        "ok": [True, None],
        "at": [datetime(2024, 1, 31, tzinfo=UTC), None],
        "tags": [["a"], []],
        "m.k": [[1, 2], None],
        "late": [None, "é\n"],
    }
    assert '"scores", "v"' in refusal(path)


CELLS: dict[str, Callable[[np.ndarray], object]] = {
    "python": lambda row: row.tolist(),
    "tuple": lambda row: tuple(row.tolist()),
    "numpy scalars": list,
    "numpy": lambda row: np.array2string(row, max_line_width=30, floatmode="unique"),
    "numpy repr": lambda row: np.array_repr(row[None], precision=12),
    "torch": lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    "postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
    "polars": lambda row: "shape: (6,)\nSeries: '' [f32]\n[\n" + "".join(f"\t{value}\n" for value in row) + "]",
    "spaces": spaced,
    "semicolons": lambda row: ";".join(map(str, row)),
    "base64": encoded,
}


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("style", CELLS)
def test_a_vector_in_one_cell(style: str, delimiter: str) -> None:
    rows = [[id, CELLS[style](row), 'a "b",\nc'] for id, row in zip(IDS, ROWS, strict=True)]
    assert_same(read(put("a.csv", table(["id", "v", "text"], *rows, delimiter=delimiter))), ROWS)
    assert_same(read(put("b.csv", table(*rows, delimiter=delimiter))), ROWS)
    assert_same(read(put("c.csv", table(["v"], *(row[1:2] for row in rows), delimiter=delimiter))), ROWS)


def duck(options: str) -> Callable[[str], object]:
    frame = pd.DataFrame({"id": IDS, "v": ROWS.tolist()})
    return lambda path: duckdb.connect().register("t", frame).execute(f"copy t to '{path}' ({options})")


WRITERS: dict[str, Callable[[str], object]] = {
    "savetxt": lambda path: np.savetxt(path, ROWS),
    "savetxt with notes": lambda path: np.savetxt(path, ROWS, delimiter=",", header="made by me", footer="end"),
    "savetxt with tabs": lambda path: np.savetxt(path, ROWS, delimiter="\t"),
    "pandas": lambda path: pd.DataFrame(ROWS).to_csv(path),
    "pandas, no index": lambda path: pd.DataFrame(ROWS).to_csv(path, index=False),
    "pandas, no header": lambda path: pd.DataFrame(ROWS).to_csv(path, header=False),
    "pandas, German": lambda path: pd.DataFrame(ROWS, index=IDS).to_csv(path, sep=";", decimal=","),
    "pandas, spaces": lambda path: (
        pd.DataFrame(ROWS, index=IDS).add_prefix("V").to_csv(path, sep=" ", index_label=False)
    ),
    "pandas, names": lambda path: pd.DataFrame(ROWS, columns=list("uvwxyz")).assign(doc_id=range(12)).to_csv(path),
    "pandas, shuffled": lambda path: pd.DataFrame(ROWS).add_prefix("e").assign(year=2024).iloc[:, ::-1].to_csv(path),
    "pandas json": lambda path: pd.DataFrame({"v": [*map(encoded, ROWS)]}).to_json(path, orient="records", lines=True),
    "polars": lambda path: pl.DataFrame(ROWS).write_csv(path),
    "polars json": lambda path: pl.DataFrame({"v": ROWS}).write_ndjson(path),
    "duckdb": duck("format csv"),
    "duckdb json": duck("format json"),
    "duckdb json array": duck("format json, array true"),
    "lists": lambda path: put(path, lines(ROWS.tolist())),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_what_libraries_write_is_known_by_its_content(writer: str) -> None:
    WRITERS[writer]("data")
    assert_same(read(Path("data")), ROWS)


def test_csv_columns_are_typed_as_in_a_file_of_ids() -> None:
    path = put(
        "a.csv", table(["ID", "zip", "n", "x", "y"], ["1.0", "01", "NA", 0.5, 1.5], ["2", "1.50", "3", 2.5, 3.5])
    )
    assert "name the first and the last" in refusal(path)
    vectors, columns = indexed(path, "--dataset", "x..y", "--ids", "id", "--attrs", "zip:text,*")
    assert (vectors.tolist(), columns) == (
        [[0.5, 1.5], [2.5, 3.5]],
        {"ids": [1, 2], "zip": ["01", "1.50"], "n": [None, 3]},
    )


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,2,3\n4,5,9\n", [[1, 2, 3], [4, 5, 9]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n7,4,5\n", [[7, 4, 5]]),
        ("id,1,2\n3,4,5\n", [[4, 5]]),
        ("a 0 1\nb 1 0\n", [[0, 1], [1, 0]]),
        ("7,0.5;1.5;2.5\n8,3.5;4.5;5.5\n", [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]),
        ("0,5;1,5\n2,5;3,5\n", [[0.5, 1.5], [2.5, 3.5]]),
    ],
)
def test_small_tables_that_could_be_read_in_two_ways(text: str, rows: list[list[float]]) -> None:
    assert read(put("data", text)).tolist() == rows


def test_base64_of_other_values_than_f32_is_refused() -> None:
    path = put("a.jsonl", lines({"v": encoded(row)} for row in sample(3, 64, "f8")))
    assert "base64 of f32" in refusal(path, "--dataset", "v")


def test_lists_in_cells_are_attributes_when_asked_for() -> None:
    path = put("a.csv", table(["v", "tags", "pages"], [[0.5, 1.5], ["a", "b"], [1, 2]], [[2.5, 3.5], [], [3, 4]]))
    found = ecp.build(path, "a.ecp", attrs=["tags:text[]", "pages:int[]"]).get([0, 1])
    assert found.attrs == {"tags": [["a", "b"], []], "pages": [[1, 2], [3, 4]]}


def test_a_column_of_labels_is_not_taken_for_a_dimension() -> None:
    path = put("a.csv", table(*([*row, at % 3] for at, row in enumerate(ROWS))))
    assert "--dataset column0..column5" in refusal(path)
    assert_same(read(path, "--dataset", "column0..column5"), ROWS)


def binary(end: bytes) -> bytes:
    return b"12 6\n" + b"".join(
        f"{word} ".encode() + row.tobytes() + end for word, row in zip(WORDS, ROWS, strict=True)
    )


WORD_FILES: dict[str, str | bytes] = {
    "glove.txt": GLOVE,
    "glove.txt.gz": GLOVE,
    "tabs.tsv": GLOVE.replace(" ", "\t"),
    "fasttext.vec": "12 6\n" + GLOVE.replace("\n", " \n"),
    "gensim.bin": binary(b""),
    "word2vec.bin.gz": binary(b"\n"),
}


@pytest.mark.parametrize("name", WORD_FILES)
def test_words_become_the_ids(name: str) -> None:
    path = put(name, WORD_FILES[name])
    vectors, columns = indexed(path)
    assert_same(vectors, ROWS)
    assert columns == {"ids": WORDS}
    assert indexed(path, "--no-ids")[1] == {"ids": [*range(12)]}


def test_words_may_hold_spaces_but_a_line_may_not_have_more_numbers() -> None:
    index = ecp.build(put("a.txt", GLOVE), "a.ecp")
    index.add(put("b.txt", f"x {spaced(ROWS[0])}\ny {spaced(ROWS[0])}\n. . . {spaced(ROWS[1])}\n"))
    assert_same(index.get([". . ."]).vectors, ROWS[1:2])
    assert "(line 13) has 7 values, not 6" in refusal(put("c.txt", f"{GLOVE}z 1 {spaced(ROWS[0])}\n"))


def test_a_file_that_is_cut_short_is_refused() -> None:
    assert "promises 13 words" in refusal(put("a.vec", "13 6\n" + GLOVE))
    assert "(record 12) is cut short" in refusal(put("a.bin", binary(b"")[:-3]))
    assert "cut short" in refusal(put("a.jsonl", gzip.compress(JSONL.encode())[:-20]))


SAVED: dict[str, Callable[[str], bytes]] = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "returns": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n") + " \n").encode(),
    "no last end": lambda text: text.rstrip().encode(),
    "gzip members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_text_as_editors_save_it(way: str) -> None:
    for text in (JSONL, CSV, WIDE, GLOVE):
        assert_same(read(put("data", SAVED[way](text))), ROWS)


def test_a_table_as_spreadsheets_save_it() -> None:
    assert_same(read(put("a.csv", "sep=,\nMy vectors,,,,,,\n,,,,,,\n" + WIDE + ",,,,,,\n" * 3)), ROWS)
    assert_same(read(put("b.csv", CSV.replace(',"', ', "').replace("\n", ",\n"))), ROWS)


BAD_LINES = [
    (JSONL, '{"id": "x", "v": [0.5, 0.', "is not JSON"),
    (JSONL, '{"id": "x", "v": [0.5, ..., 0.5]}', 'cut short with "..."'),
    (JSONL, '{"id": "x", "v": null, "error": {"code": 429}}', "has no vector"),
    (JSONL, '{"id": "x", "v": [1, 2, 3, 4, 5, NaN]}', "NaN"),
    (JSONL, '{"id": "x", "v": [1, 2, 3, 4, 5, 1e60]}', "1e60"),
    (JSONL, '{"id": "x", "v": [0.5, 0.5]}', "has 2 values, not 6"),
    (CSV, 'x,"[0.5, 0.', "quote"),
    (CSV, "x,[0.5 0.5 ... 0.5]", 'cut short with "..."'),
    (CSV, "x,", "has no vector"),
    (WIDE, "x,1,2,3,4,5", "has 6 cells, not 7"),
    (WIDE, "x,1,2,,4,5,6", "missing"),
    (WIDE, "x,1,2,three,4,5,6", '"three"'),
]


@pytest.mark.parametrize("row", [0, 5])
@pytest.mark.parametrize(("text", "line", "cause"), BAD_LINES, ids=[line for _, line, _ in BAD_LINES])
def test_a_bad_line_is_named_or_skipped(text: str, line: str, cause: str, row: int) -> None:
    all_lines, at = text.splitlines(), row + (text is not JSONL)
    path = put("data", "\n".join([*all_lines[:at], line, *all_lines[at + 1 :]]))
    message = build_refusal(path, "--ids", "id")
    assert all(part in message for part in (str(path), f"line {at + 1})", cause)), message
    vectors, columns = indexed(path, "--ids", "id", "--skip-invalid")
    assert_same(vectors, np.delete(ROWS, row, axis=0))
    assert columns["ids"] == IDS[:row] + IDS[row + 1 :]


def test_skipped_lines_take_no_ids_and_replace_no_rows() -> None:
    index = ecp.build(put("a.jsonl", 'oops\n{"id": 0, "v": [1.0, 2.0]}\n'), "a.ecp", ids="id", skip_invalid=True)
    index.add(put("b.jsonl", '{"id": 1, "v": [3.0, 4.0]}\noops\noops\n'), skip_invalid=True)
    index.add([[5.0, 6.0]], ids=False)
    assert (len(index), index.get([0, 1, 2]).vectors.tolist()) == (3, [[1, 2], [3, 4], [5, 6]])
    run("verify", "a.ecp")
    assert "(line 3) is empty" in build_refusal(put("c.jsonl", '{"id": 1, "v": [1.0]}\n\n{"v": [2.0]}'), "--ids", "id")


def test_vectors_that_were_printed_with_an_ellipsis_are_refused() -> None:
    pd.DataFrame({"id": [1, 2], "v": list(sample(2, 1536))}).to_csv("a.csv", index=False)
    assert 'line 2 has a vector that was cut short with "..."' in refusal(Path("a.csv"))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv", "a.bin"])
def test_many_chunks_keep_their_order_and_their_line_numbers(name: str) -> None:
    rows = sample(1500, 96)
    rows[1400, 5] = np.nan
    content: str | bytes = lines({"v": row} for row in rows.tolist())
    if name == "a.csv":
        content = table(["v"], *([spaced(row[:48]) + "\n" + spaced(row[48:])] for row in rows))
    elif name == "a.bin":
        content = b"1500 96\n" + b"".join(b"w " + row.tobytes() for row in rows)
    place = {"a.jsonl.gz": "line 1401", "a.csv": "line 2802", "a.bin": "record 1401"}[name]
    assert f"row 1400 ({place})" in refusal(put(name, content), "--threads", 3)


def test_a_folder_of_text_shards() -> None:
    for name, part in {"e_1.jsonl": slice(5), "e_2.jsonl": slice(0), "e_10.jsonl.gz": slice(5, 12)}.items():
        put(f"d/{name}", "".join(JSONL.splitlines(keepends=True)[part]))
    put("d/config.json", '{"mean": [0.5, 0.5]}')
    put("d/README.txt", "Our vectors")
    vectors, columns = indexed(Path("d"), "--ids", "id")
    assert_same(vectors, ROWS)
    assert columns["ids"] == IDS
    put("d/e_3.jsonl", "Internal server error")
    assert "e_3.jsonl" in refusal(Path("d"))


def test_text_beside_arrays_holds_only_columns() -> None:
    put("d/meta.csv", table(["id", "x1", "x2"], *([at + 100, 0.5, 1.5] for at in range(12))))
    meta = put("d/more.jsonl", lines({"key": id, "box": [0.5, 1.5]} for id in IDS))
    np.save("d/e_0.npy", ROWS)
    vectors, columns = indexed(Path("d"), "--ids", "id", "--attrs", "x2")
    assert_same(vectors, ROWS)
    assert columns == {"ids": [*range(100, 112)], "x2": [1.5] * 12}
    assert indexed(Path("d"), "--ids-file", meta, "--ids", "key")[1] == {"ids": IDS}


def piped(text: str | bytes, *args: str) -> str:
    data = text.encode() if isinstance(text, str) else text
    done = subprocess.run([ECP, *args], input=data, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_rows_and_queries_come_on_stdin() -> None:
    all_lines = JSONL.splitlines(keepends=True)
    piped("".join(all_lines[:8]), "build", "--input", "-", "--ids", "id", "--output", "a.ecp")
    piped(gzip.compress("".join(all_lines[8:]).encode()), "add", "a.ecp", "--input", "-")
    hits = piped(CSV, "search", "a.ecp", "--queries", "-", "-k", "1", "--exact", "--format", "csv")
    assert [hit["id"] for hit in csv.DictReader(io.StringIO(hits))] == IDS
    piped(GLOVE, "convert", "--input", "-", "--output", "a.npy")
    assert_same(np.load("a.npy"), ROWS)
    assert json.loads(piped(JSONL, "info", "-", "--format", "json"))["format"] == "jsonl"
    assert sorted(path.name for path in Path().iterdir()) == ["a.ecp", "a.npy"]


def test_a_scratch_file_that_cannot_be_made_leaves_no_index() -> None:
    put("file", "")
    done = subprocess.run(
        [ECP, "build", "--input", put("a.jsonl", JSONL), "--temp-dir", "file/x"], capture_output=True, check=False
    )
    assert done.returncode in (1, 2)
    assert b"file/x" in done.stderr
    assert not Path("a.ecp").exists()


@pytest.mark.parametrize("source", ["a.jsonl", "a.csv", "a.feather", "shards", "hive", "a.ecp"])
def test_a_conversion_keeps_the_other_columns(source):
    ids = [f"{number:02}" + "x" * 3000 for number in range(len(ROWS))]
    frame = pd.DataFrame({"id": ids, "embedding": ROWS.tolist(), "year": [2020] * 6 + [2021] * 6})
    frame["lang"] = ["en", None] * 6
    put("a.jsonl", frame.to_json(orient="records", lines=True))
    put("shards/0.csv", frame[:5].to_csv(index=False))
    put("shards/1.csv", frame[5:].to_csv(index=False))
    frame.to_csv("a.csv", index=False)
    frame.to_feather("a.feather")
    frame.to_parquet("hive", partition_cols=["year"])
    if source == "a.ecp":
        ecp.build("a.feather", source, ids="id", attrs="*")
    for output in ["out.parquet", "out.npz"]:
        run("convert", "--input", source, "--output", output)
    written = pl.read_parquet("out.parquet")
    for name in ["id", "year"]:
        assert written[name].to_list() == np.load("out.npz")[name].tolist() == frame[name].tolist()
    assert written["lang"].to_list() == ["en", None] * 6
    assert "holds only the vectors; to keep id" in run("convert", "--input", source, "--output", "out.npy").stderr


def test_parquet_to_parquet_keeps_the_other_columns():
    frame = pl.DataFrame({"id": [f"doc-{row}" for row in range(len(ROWS))], "v": ROWS.astype("f4").tolist()})
    frame = frame.with_columns(year=pl.Series([2020, None] * 6))
    put("shards/notes.txt", "made on a Monday\n")
    frame[:5].write_parquet("shards/0.parquet")
    frame[5:].write_parquet("shards/1.parquet")
    run("convert", "--input", "shards", "--output", "out.parquet")
    assert pl.read_parquet("out.parquet").drop("v").to_dict(as_series=False) == frame.drop("v").to_dict(as_series=False)
    for output in ["out.npy", "out.npz"]:
        message = run("convert", "--input", "shards", "--output", output).stderr
        assert "holds only the vectors; to keep id, year too, write .parquet" in message
    assert np.load("out.npz").files == ["v"]


def test_a_conversion_keeps_words_and_unsigned_ids():
    text = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, ROWS, strict=True))
    run("convert", "--input", put("glove.txt", text), "--output", "words.parquet")
    assert pl.read_parquet("words.parquet")["word"].to_list() == WORDS
    run("convert", "--input", put("a.jsonl", f'{{"id": {2**64 - 1}, "v": [0.5, 1.5]}}\n'), "--output", "ids.parquet")
    assert pl.read_parquet("ids.parquet")["id"].to_list() == [2**64 - 1]
    run("convert", "--input", put("bare.csv", "x,y\n0.5,1.5\n2.5,3.5\n"), "--output", "bare.npz")
    assert len(np.load("bare.npz").files) == 1


def test_a_total_is_refused_but_not_a_word_that_looks_like_one():
    frame = pd.DataFrame(ROWS, index=pd.Index(IDS, name="id")).add_prefix("e")
    frame.loc["Total"] = ROWS[0]
    assert len(read(put("word.csv", frame.to_csv()))) == len(ROWS) + 1
    frame.loc["Total"] = ROWS.sum(axis=0)
    assert "line 14 is a total" in refusal(put("sheet.csv", frame.to_csv()))
