//! Ids and attributes, from files as people save them.

use serde_json::{Value, json};

use crate::rows::*;
use crate::shell::Shell;

/// With `e.npy`: three rows, in order of distance from the origin.
fn furnished() -> Shell {
    let shell = Shell::new();
    Rows { values: vec![1.0, 2.0, 3.0], dim: 1 }.save(shell.path("e.npy"));
    shell
}

fn found(shell: &Shell, flags: &str) -> Value {
    shell.run(&format!("search e.ecp --vector 0 --format jsonl {flags}")).json().remove(0)
}

#[test]
fn id_files_are_read_as_people_save_them() {
    let shell = furnished();
    let numbers = [npy_header("<i8", "3,"), [5i64, 0, 9].map(i64::to_le_bytes).concat()].concat();
    let cases: [(&str, &[u8], Value); 8] = [
        ("ids.npy", &numbers, json!([5, 0, 9])),
        ("ids.txt", b"5\n0\n18446744073709551615", json!([5, 0, u64::MAX])),
        ("ids.txt", b"\xEF\xBB\xBF5\r\n0\r\n9\r\n\r\n", json!([5, 0, 9])),
        ("ids.txt", b"5\n007\n7\n", json!(["5", "007", "7"])),
        ("ids.txt", b"5\n-1\n18446744073709551616\n", json!(["5", "-1", "18446744073709551616"])),
        ("ids.txt", b"a, b\nc;d\ne f\n", json!(["a, b", "c;d", "e f"])),
        ("ids.csv --ids key", b"\xEF\xBB\xBFkey;price\r\n007;1,5\r\n\"a;b\";2\r\n8;3\r\n", json!(["007", "a;b", "8"])),
        ("ids.csv", b"id\n3\n2\n1\n", json!([3, 2, 1])),
    ];
    for (flags, bytes, expected) in cases {
        shell.write(&flags[..7], bytes);
        shell.run(&format!("build -i e.npy --force --ids-file {flags}")).ok();
        assert_eq!(found(&shell, "")["ids"], expected);
    }
}

#[test]
fn wrong_counts_and_repeats_are_named_and_build_nothing() {
    let shell = furnished();
    shell.script("cp e.npy emb_0.npy; cp e.npy emb_1.npy; seq 1 2 > meta_0.txt; seq 3 6 > meta_1.txt").ok();
    shell.run("build -i emb_*.npy --ids-file meta_*.txt -o e.ecp").fails(2, &["meta_0.txt", "emb_0.npy", "2 values"]);
    shell.write("ids.txt", "x\ny\nx\n");
    shell.run("build -i e.npy --ids-file ids.txt").fails(2, &["ids.txt", "\"x\"", "--on-duplicate"]);
    assert!(!shell.path("e.ecp").exists());
    for (rule, expected) in [("first", ["x", "y"]), ("last", ["y", "x"])] {
        shell.run(&format!("build -i e.npy --ids-file ids.txt --force --on-duplicate {rule}")).ok();
        assert_eq!(found(&shell, "")["ids"], json!(expected));
    }
    shell.run("add e.ecp -i e.npy").fails(2, &["text ids", "--ids"]);
}

#[test]
fn attributes_filter_return_and_delete_rows() {
    let shell = furnished();
    shell.write("meta.csv", "id,year,score,open,lang\na,2020,0.5,true,en\nb,,1.5,false,de\nc,2024,,,\n");
    shell.write("some.txt", "c\nb\nabsent\n");
    shell.write("none.txt", "");
    shell.run("build -i e.npy --ids-file meta.csv --attrs year,score,open,lang").ok();
    let fields = json!({"year": [2020, null, 2024], "score": [0.5, 1.5, null], "open": [true, false, null]});
    assert_eq!(found(&shell, "--fields year,score,open")["fields"], fields);
    for (flags, expected) in [
        ("--where year>=2020 --where score<1", &["a"][..]),
        ("--where lang=de,en --exclude some.txt", &["a"]),
        ("--where year!=2020", &["c"]),
        ("--only some.txt", &["b", "c"]),
        ("--only some.txt --radius 4", &["b"]),
        ("--only none.txt", &[]),
        ("--exclude none.txt -k 1", &["a"]),
    ] {
        assert_eq!(found(&shell, flags)["ids"], json!(expected), "{flags}");
    }
    shell.run("search e.ecp --id a --where year=soon").fails(2, &["\"soon\"", "\"lang\" (text)"]);
    shell.run("search e.ecp --id a --fields yaer").fails(2, &["\"yaer\"", "\"year\" (int)"]);
    let row =
        json!({"id": "b", "attributes": {"year": null, "score": 1.5, "open": false, "lang": "de"}, "vector": [2.0]});
    assert_eq!(shell.run("get e.ecp --id b").json(), [row]);
    shell.run("delete e.ecp --where open=false").ok();
    assert_eq!(found(&shell, "")["ids"], json!(["a", "c"]));
    shell.run("get e.ecp --id b").fails(2, &["\"b\""]);
}

#[test]
fn an_export_builds_the_same_rows_again() {
    let shell = furnished();
    shell.write("meta.csv", "id,year\n007,1\n8,\n9,3\n");
    let script = "ecp build -i e.npy --ids-file meta.csv --attrs year; ecp delete e.ecp --id 9
        ecp export e.ecp -o out.parquet; ecp build -i out.parquet --ids ids --attrs year";
    shell.script(script).ok();
    assert_eq!(shell.run("get out.ecp --id 007 8").json(), shell.run("get e.ecp --id 007 8").json());
    assert_eq!(shell.index("out.ecp").len(), 2);
}

#[test]
fn a_cursor_file_pages_across_processes_and_commits() {
    let shell = furnished();
    shell.run("build -i e.npy").ok();
    assert_eq!(found(&shell, "-k 2 --cursor page.json")["ids"], json!([0, 1]));
    shell
        .script(
            "ecp delete e.ecp --id 0; seq 3 5 > ids.txt; ecp add e.ecp -i e.npy --ids-file ids.txt; ecp compact e.ecp",
        )
        .ok();
    for expected in [&[3, 4, 2][..], &[5], &[]] {
        assert_eq!(shell.run("search e.ecp --cursor page.json -k 3 --format jsonl").json()[0]["ids"], json!(expected));
    }
    shell.run("search e.ecp --cursor page.json --vector 9").fails(2, &["page.json", "another query"]);
    shell.run("search e.ecp --cursor e.npy --vector 9").fails(2, &["e.npy", "not a saved cursor"]);
}

#[test]
fn the_count_of_rows_settles_a_first_line_that_looks_like_a_header() {
    let shell = furnished();
    for (list, expected) in [("apple-id\nb\nc\n", ["apple-id", "b", "c"]), ("doc_id\na\nb\nc\n", ["a", "b", "c"])] {
        shell.write("ids.txt", list);
        shell.run("build -i e.npy --force --ids-file ids.txt").ok();
        assert_eq!(found(&shell, "")["ids"], json!(expected));
    }
    for list in ["id\na\nb\n", "doc_id\n1\n2\n", "name\na\nb\nc\n"] {
        shell.write("ids.txt", list);
        shell.run("build -i e.npy --force --ids-file ids.txt").fails(2, &["ids.txt", "3 rows"]);
    }
}

#[test]
fn ids_beside_attributes_are_taken_or_asked_for() {
    let shell = furnished();
    let build = |table: &str, flags: &str| {
        shell.write("meta.csv", table);
        shell.run(&format!("build -i e.npy --force --ids-file meta.csv --attrs lang {flags}"))
    };
    for (table, flags, expected) in [
        ("doc_id,lang\n2,en\n0,de\n1,fr\n", "", [2, 0, 1]),
        ("year,lang\n5,en\n5,de\n6,fr\n", "", [0, 1, 2]),
        ("lang\nen\nde\nfr\n", "", [0, 1, 2]),
        ("id,lang\n2,en\n0,de\n1,fr\n", "--no-ids", [0, 1, 2]),
    ] {
        build(table, flags).ok();
        assert_eq!(found(&shell, "")["ids"], json!(expected), "{table}");
    }
    build("sku,lang\nb,en\na,de\nc,fr\n", "").fails(2, &["\"sku\"", "--ids", "--no-ids"]);
    build("user_id,lang\n1,en\n1,de\n2,fr\n", "").fails(2, &["\"user_id\"", "--ids"]);
}

#[test]
fn a_list_of_ids_reaches_its_rows_or_is_refused() {
    let shell = furnished();
    let build = |ids: &str| {
        shell.write("ids.txt", ids);
        shell.run("build -i e.npy --force --ids-file ids.txt").ok();
    };
    let left = |list: &str| {
        shell.write("list.txt", list);
        found(&shell, "--exclude list.txt")["ids"].clone()
    };
    let refused = |list: &str, words: &str| {
        shell.write("list.txt", list);
        shell.run("delete e.ecp --ids-file list.txt").fails(2, &["list.txt", words]);
    };
    build("7\n101\n100000\n");
    assert_eq!(left("id\n101.0\n1e+05\n"), json!([7]));
    refused("7\ndoc-1\n", "ids are numbers");
    build("apple-id\nb\nc\n");
    assert_eq!(left("id\napple-id\nb\n"), json!(["c"]));
    assert_eq!(left("doc_id\nb\n"), json!(["apple-id", "c"]));
    refused("apple-id\nb\n", "looks like a header");
    refused("0\n1\n", "only numbers");
    build("5\n-1\n=x\n");
    assert_eq!(left("5.0\n"), json!(["-1", "=x"]));
    shell.run("search e.ecp --id 5 --output hits.csv").ok();
    assert_eq!(found(&shell, "--exclude hits.csv")["ids"], json!(["5"]));
}
