"""The grammar of conditions, and how values of each type compare."""

import datetime as dt
import json
import operator
import random
import re
import sqlite3
from fractions import Fraction

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from package_support import python

from ecp import Filter

OPERATORS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
OPERATORS[">="] = operator.ge


@pytest.fixture
def table(build):
    return lambda **attrs: build(np.zeros((len(next(iter(attrs.values()))), 2), "f4"), attrs=attrs)


def passing(index, where):
    ids = sorted(index.search([0, 0], len(index), where=where).ids.tolist())
    assert index.count(where) == len(ids)
    return ids


def command(*args, code=0):
    return python("from ecp.__main__ import main; raise SystemExit(main())", *args, code=code)


def test_random_conditions_pass_the_rows_that_sqlite_selects(table):
    rng, words = random.Random(1), ["en", "de", "OR", "a, b", "it's", "", "é=1", "english"]
    choices = {"n": range(-3, 4), "x": [-1.5, 0.0, 0.25, 2.0], "s": words}
    columns = {name: [rng.choice([*values, None]) for _ in range(300)] for name, values in choices.items()}
    index, sql = table(**columns), sqlite3.connect(":memory:")
    sql.execute("create table t (id, n, x, s)")
    sql.executemany("insert into t values (?, ?, ?, ?)", zip(range(300), *columns.values(), strict=True))

    def value(name):
        return "'" + rng.choice(words).replace("'", "''") + "'" if name == "s" else str(rng.randint(-8, 8) / 4)

    def condition(depth):
        name, kind = rng.choice("nxs"), rng.randrange(8 if depth else 3)
        if kind == 0:
            return name + rng.choice([*OPERATORS, " <> ", "=="]) + value(name)
        if kind == 1:
            return f"{name} {rng.choice(['in', 'NOT in'])} ({', '.join(value(name) for _ in range(rng.randint(1, 3)))})"
        if kind == 2:
            return f"{name} is {rng.choice(['', 'not '])}null"
        if kind < 5:
            return ["not {}", "({})"][kind - 3].format(condition(depth - 1))
        return f"{condition(depth - 1)} {rng.choice(['and', 'or', 'AND', 'Or'])} {condition(depth - 1)}"

    for text in (condition(5) for _ in range(500)):
        assert passing(index, text) == [id for (id,) in sql.execute(f"select id from t where {text}")], text
    sql.close()


def test_ordinary_values_need_no_quotes(table):
    values = ["O'Neil", "r&b", "OR", "Alice in Wonderland", "Up (2009)", "[deleted]", "And then", "not now", "Hi!"]
    values += ["It starts with us", "Tom & Jerry", "a|b", "Sandor Orr", "日本 語", '5" disk', "null", "-1"]
    index = table(s=values, n=list(range(len(values))))
    for row, value in enumerate(values):
        for form in ("s={}", " s == {} ", "(s={})", "s={} and n>=0", "n<0 or(s in ({}, x))", "not s<>x,{}"):
            assert passing(index, form.format(value)) == [row], form.format(value)


def test_names_may_hold_spaces_brackets_and_keywords(table):
    names = ["price in euros", "size (cm)", "not", "or", "notes", "contains nuts", "dc:title"]
    index = table(**{name: [1, 2] for name in [*names, "a<b", "this and that"]})
    for name in [*names, '"a<b"', "'this and that'"]:
        assert passing(index, f"{name}>1") == passing(index, f"{name}>0 and not {name} = 1") == [1], name


@pytest.mark.parametrize(
    ("text", "place", "form", "value"),
    [
        ("s=rock and roll", 12, 's="rock and roll"', "rock and roll"),
        ("(s=this or that) and n>0", 12, 's="this or that"', "this or that"),
        ("s=a and b and c and n>0", 9, 's="a and b and c"', "a and b and c"),
        ("s=Smith, John", 8, 's="Smith, John"', "Smith, John"),
        ("s=/p?id=7", 8, 's="/p?id=7"', "/p?id=7"),
        ("s=:)", 4, 's=":)"', ":)"),
        ("s=é (b", 5, 's="é (b"', "é (b"),
        ("s='Tis", 3, 's="\'Tis"', "'Tis"),
        ('s=5" or so', 9, 's="5"" or so"', '5" or so'),
    ],
)
def test_an_ambiguous_value_is_refused_with_its_place_and_a_form_that_works(text, place, form, value, table):
    with pytest.raises(ValueError, match=f"at character {place}: .* write {re.escape(form)}$"):
        Filter(text)
    assert passing(table(s=["x", value]), form) == [1]


def test_what_is_not_in_the_grammar_is_refused():
    wrong = ["", "s", "=a", "n=>5", "n=<5", "s!==a", "s===a", "s=!a", "n> =5", "n<1,2", "n>", "s!=a, b", "s!=a,", "()"]
    wrong += ["s!= and s starts with a", "s!=a,or s contains a", "!(n>5)", "~(n>5)"]
    wrong += ["s!=a && n>5", "s!='a' && n>5", "s!=a || n>5", "s!=a & n>5", "s!=a n>5", "s!=a; n is null", "1<n<5"]
    wrong += ["s!=a & s starts with b", "s!=a n in (1)", "s!=a and", "s!=a or or n=1", "and s=a", "not", "s!='a"]
    wrong += ["(s=a", "s=a)", "s in (a", "s in (a]", "s in (a or b)", "s not in a", "s!=(a,b)", "s!=['a']", "s='a'b"]
    wrong += ["s is null x", "s is a", "s like a%", "n between 1 and 5", "s starts with", "(s=a) (s=b)"]
    for text in wrong:
        with pytest.raises(ValueError, match="at character"):
            Filter(text)


def test_not_follows_sql_and_the_tilde_is_the_complement(table):
    index = table(s=["ab", "b", None, "Ab"])
    assert passing(index, "s starts with a") == passing(index, Filter.starts_with("s", "a")) == [0]
    assert passing(index, "not s starts with a") == passing(index, "s NOT starts  with a") == [1, 3]
    assert passing(index, ~Filter("s starts with a")) == [1, 2, 3]
    assert (passing(index, "s in ()"), passing(index, "s not in ['b',]"), index.count()) == ([], [0, 3], 4)


@pytest.mark.parametrize(
    "number", ["$100", "-$5.50", "100 €", "£1e3", "50%", "1_000", "1'250.25", "1 000", "1.000.000"]
)
def test_text_is_ordered_against_a_decorated_number_only_in_quotes(table, number):
    prices = ["$9", "$200", "9,5", "1,250.25", "7%"]
    index = table(price=prices)
    for sign in ("<", "<=", ">", ">="):
        with pytest.raises(ValueError, match="quote the number"):
            index.count(where=f"price{sign}{number}")
    assert passing(index, f'price>"{number}"') == [row for row, price in enumerate(prices) if price > number]
    assert passing(index, f"price={number}") == []


@pytest.mark.parametrize("word", ["$", "%a", "1.2.3", "1.100.3", "2024-01-05", "10 Downing", "12_34"])
def test_text_is_ordered_against_a_bare_word_that_is_no_number(table, word):
    texts = ["#", "$9", "1.10", "2025-01-01", "z"]
    assert passing(table(s=texts), f"s>{word}") == [row for row, text in enumerate(texts) if text > word]


def test_a_test_that_does_not_fit_the_type_is_refused(table):
    index = table(s=["9", "10"], n=[1, 2], t=[dt.date(2015, 1, 1)] * 2)
    assert (passing(index, 's>"10"'), passing(index, "s=10"), passing(index, "s<inf")) == ([0], [1], [0, 1])
    for where, cause in [
        ("s>10", 'quote the number as "10"'),
        ("not s<=-1.5e3", "quote the number"),
        ("t<2020", "write a time like"),
        ("t<'20200101'", "write a time like"),
        (Filter.lt("t", 2020), "write a time like"),
        (Filter.lt("n", dt.date(2020, 1, 1)), "not a value of that type"),
        ("n!=nan", "is null"),
        (Filter.ne("n", float("nan")), "is null"),
        ("s contains 9", "only lists"),
        ("n starts with 1", "only text"),
    ]:
        with pytest.raises(ValueError, match=cause):
            index.count(where)


def test_integers_and_floats_compare_exactly(table):
    ints = [-(2**63), -3, -2, 0, 2, 3, 2**53, 2**53 + 1, 2**63 - 1]
    floats = [float(value) for value in ints]
    index = table(n=ints, x=floats)
    texts = ["2.5", "-2.5", "-2.0", ".25e1", "300e-2", "-0.0", "9007199254740993.0", "9007199254740992.5", "1e300"]
    texts += ["9.223372036854775807e18", str(2**63), str(-(2**63) - 1), "-1e-9", "+2."]
    for (symbol, test), typed in zip(OPERATORS.items(), ["eq", "ne", "lt", "le", "gt", "ge"], strict=True):
        for text in texts:
            expected = [row for row, value in enumerate(ints) if test(value, Fraction(text))]
            assert passing(index, f"n{symbol}{text}") == expected, (symbol, text)
        for name, stored, operands in (("n", ints, [*floats, 2.5, -np.inf]), ("x", floats, ints)):
            for operand in operands:
                expected = [row for row, value in enumerate(stored) if test(value, operand)]
                assert passing(index, getattr(Filter, typed)(name, operand)) == expected, (name, symbol, operand)


@pytest.mark.parametrize(
    "narrow",
    [
        lambda values: np.array(values, "f4"),
        lambda values: np.array(values, ">f2"),
        lambda values: list(np.array(values, "f4")),
        lambda values: np.array(values, ml_dtypes.bfloat16),
        lambda values: np.ma.array(values, "f4", mask=np.isnan(values)),
        lambda values: pa.chunked_array([values], pa.float32()),
        lambda values: pa.array(values, pa.float32()).dictionary_encode(),
        lambda values: np.array(list(np.array(values, "f4")), object),
    ],
)
def test_an_operand_is_rounded_to_the_precision_of_each_float(narrow, table):
    index = table(s=narrow([0.1, 0.7, 4.3, 0.0, np.inf, np.nan]))
    index.add(np.zeros(2, "f4"), attrs={"s": [0.1]})
    assert [passing(index, where) for where in ("s=0.1", Filter.eq("s", 0.1), "s in (0.1, 9)")] == [[0, 6]] * 3
    assert [passing(index, where) for where in ("s>=0.7", "s>4.3", "s<1e-60", "s>1e60")] == [[1, 2, 4], [4], [3], [4]]


def test_nan_is_null_and_infinity_is_a_number(table):
    index = table(s=[1.0, np.nan, np.inf, None, -np.inf])
    assert (passing(index, "s is null"), passing(index, "s!=1"), passing(index, "s=1e999")) == ([1, 3], [2, 4], [2])
    printed = command("get", index.path, "--id", *range(5)).stdout.splitlines()
    expected = [1.0, None, np.inf, None, -np.inf]
    assert [json.loads(line)["attributes"]["s"] for line in printed] == index.get(range(5)).attrs["s"] == expected


TIMES = [dt.datetime(1969, 12, 31, 23, 59, 59, 500000), dt.datetime(2024, 1, 5), None, dt.datetime(2024, 1, 5, 12, 30)]
IN_UTC = [time and time.replace(tzinfo=dt.UTC) for time in TIMES]


@pytest.mark.parametrize(
    "column",
    [
        TIMES,
        [time and time.astimezone(dt.timezone(dt.timedelta(seconds=3208))) for time in IN_UTC],
        np.array(TIMES, "M8[ns]"),
        np.ma.array(np.array([time or TIMES[0] for time in TIMES], "M8[ms]"), mask=[0, 0, 1, 0]),
        list(np.array(TIMES, "M8[ns]")),
        pa.array(IN_UTC, pa.timestamp("us", "Asia/Tokyo")),
    ],
)
def test_times_are_stored_compared_and_returned_as_instants(column, table):
    index = table(t=column)
    assert index.get(range(4)).attrs["t"] == index.search([0, 0], fields="t").fields["t"].tolist() == IN_UTC
    for day in ("2024-01-05", dt.date(2024, 1, 5), TIMES[1], IN_UTC[1], np.datetime64("2024-01-05", "ns")):
        assert (passing(index, Filter.ge("t", day)), passing(index, Filter.one_of("t", day))) == ([1, 3], [1])
    assert passing(index, Filter.lt("t", np.datetime64("2024"))) == [0]
    assert passing(index, "t=2024-01-05 13:30+01:00 or t<1970-01-01T00:00:00Z") == [0, 3]


def test_times_keep_their_nanoseconds_and_their_far_years(table):
    far = np.datetime64("12000-01-01")
    index = table(t=[np.datetime64("2024-01-05T00:00:00.000000001"), far])
    assert (passing(index, "t>2024-01-05"), index.get(1).attrs["t"]) == ([0, 1], far)
    assert '"t":"2024-01-05T00:00:00.000000001Z"' in command("get", index.path, "--id", 0).stdout
    with pytest.raises(ValueError, match="durations"):
        Filter.eq("t", np.timedelta64(5, "ns"))


def test_a_dry_run_counts_what_a_delete_removes_even_beside_a_writer(table):
    index = table(lang=["en", "de", "de"], n=[9, 1, 9])
    delete = ["delete", index.path, "--where", "lang!=en and n>5"]
    with index.writer():
        assert command(*delete, "--dry-run").stdout == "1\n"
        assert command("delete", index.path, "--id", 0, 1, 7, "--dry-run").stdout == "2\n"
    command("delete", index.path, "--where", "lang!=en && n>5", code=2)
    assert not index.refresh()
    command(*delete)
    assert index.refresh() and passing(index, None) == [0, 1]


def test_long_chains_work_and_deep_nests_are_refused_on_a_small_stack(table):
    script = """
        import sys, threading, ecp, pytest
        from concurrent.futures import ThreadPoolExecutor
        from ecp import Filter

        def work():
            index = ecp.open(sys.argv[1])
            left = right = nest = twice = Filter.eq("n", 0)
            for n in range(2, 100_000):
                left, right = left | Filter.eq("n", n), Filter.exclude(n) & ~~right
                nest, twice = ~(nest | left), twice | twice
            assert (index.count(left), index.count(right), len(repr(left)) > 10**6) == (2, 1, True)
            index.resume(index.cursor([0, 0], where=left).save(), where=left)
            assert index.count(" or ".join(["n=1"] * 100_000)) == index.count("not " * 100_000 + "n=1") == 1
            deepest = "".join(["n>0 and (", "n<0 or ("] * 128) + "n=1" + ")" * 256
            assert len(index.cursor([0, 0], where=deepest).next_page()) == 1 and repr(Filter(deepest))
            for where in (nest, twice, ~Filter(deepest), "(" * 100_000):
                with pytest.raises(ValueError, match="256 levels"):
                    index.count(where)

        threading.stack_size(512 << 10)
        ThreadPoolExecutor().submit(work).result()
    """
    python(script, table(n=[0, 1, 2]).path)


def test_a_child_forked_while_a_prepared_filter_is_in_use_can_use_it(table):
    script = """
        import os, signal, sys, threading, ecp

        first = ecp.open(sys.argv[1])
        prepared, others, stop = first.prepare("n>=5"), [ecp.open(first.path) for _ in range(2)], threading.Event()

        def churn():
            while not stop.is_set():
                [index.count(prepared) for index in others]

        thread = threading.Thread(target=churn)
        thread.start()
        codes = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(others[0].count(prepared) != len(first) - 5)
            codes.append(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        assert not any(codes), codes
    """
    python(script, table(n=np.arange(20_000)).path)


def test_a_cursor_resumes_only_under_its_own_filter(table):
    index = table(tenant=["a", "b"] * 10, n=list(range(20)))
    made = {"where": ["tenant=a", "n in (2, 4, 6, 8, 10)"], "only": range(12), "exclude": [2]}
    cursor = index.cursor([0, 0], 1, **made)
    first, saved = cursor.next_page().ids.tolist(), cursor.save()
    same = index.prepare(Filter.one_of("n", [10, 8, 6, 4, 2]) & Filter.eq("tenant", "a"))
    rest = index.resume(saved, where=same, only=[str(id) for id in range(11, -1, -1)], exclude=[8, 2]).next_page()
    assert (first, rest.ids.tolist()) == ([4], [6, 10])
    for change in ({"where": None}, {"where": "tenant=b"}, {"only": None}, {"only": range(13)}, {"exclude": None}):
        with pytest.raises(ValueError, match="start a new cursor"):
            index.resume(saved, **made | change)
    with pytest.raises(ValueError, match="no filter"):
        index.resume(index.cursor([0, 0]).save(), where="tenant=a")


@pytest.mark.parametrize("count", [2, 5_000])
def test_a_cursor_refuses_an_exclusion_that_has_lost_ids(table, count):
    index = table(n=list(range(10)))
    earlier = [0, 1, *range(100, 98 + count)]
    saved = index.cursor([0, 0], 1, exclude=earlier).save()
    assert len(saved) < 3_200
    grown = [2, *range(10_000, 20_000), *earlier]
    assert index.resume(saved, 2, exclude=grown).next_page().ids.tolist() == [3, 4]
    for other in (range(10_000, 10_000 + count), grown[:-count], earlier[1:]):
        with pytest.raises(ValueError, match="exclude them again"):
            index.resume(saved, exclude=other)


def test_a_cursor_file_is_refused_without_its_filter_and_keeps_its_place(table, tmp_path):
    page = ["search", table(tenant=["a", "b"] * 3).path, "-k", 1, "--format", "jsonl", "--cursor", tmp_path / "p.json"]
    command(*page, "--vector", "0,0", "--where", "tenant=a")
    assert "made under a filter" in command(*page, code=2).stderr
    assert json.loads(command(*page, "--where", "tenant = 'a'").stdout)["ids"] == [2]
