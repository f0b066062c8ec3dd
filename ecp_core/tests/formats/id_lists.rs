//! Lists of ids, as people save them.

use ecp_core::{Column, Id, Result};

use crate::files::{Folder, npy, refusal};

fn ids(name: &str, bytes: impl AsRef<[u8]>, column: &str) -> Result<Vec<Id>> {
    Column::open(&[Folder::new().put(name, bytes)], column)?.read_ids()
}

#[test]
fn every_way_of_saving_three_numbers_gives_them() -> Result<()> {
    for (name, text) in [
        ("a.txt", "4\n0\n19"),
        ("a.txt", "\u{feff}4\r\n0\r\n19\r\n\r\n \r\n"),
        ("a.txt", "4\r0\r19\r"),
        ("a.txt", "\n 4\n0 \n19\t\n"),
        ("a.txt", "\"4\"\n\"0\"\n\"19\"\n"),
        ("a.txt", "4;\n0;\n19;\n"),
        ("list", "doc_id\n4\n0\n19\n"),
        ("a.csv", "4\n0\n19\n"),
        ("a.csv", "passage\n4\n0\n19\n"),
        ("a.csv", "docId\n4.0\n0.0\n19.0\n"),
        ("a.txt", "4.000000000000000000e+00\n0.000000000000000000e+00\n1.900000000000000000e+01\n"),
        ("a.csv", "Monthly report, March\n\nid\n4\n0\n19\n"),
        ("a.txt", "List of ids\ndoc_id\n4\n0\n19\n"),
        ("a.csv", ",ID\n0,4\n1,0\n2,19\n"),
        ("a.csv", "sep=;\r\nname;id\r\na,b;4\r\n\"c;d\";0\r\ne;19\r\n;\r\n"),
        ("a.csv", "Export of March,\n\nname, id\na, 4\nb, 0\nc, 19\n"),
        ("a.tsv", "id\ttitle\n4\ta, b\n0\t5\" disk\n19\t\n"),
    ] {
        let units = || [0xfeff].into_iter().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes().to_vec(), little, units().flat_map(u16::to_be_bytes).collect()] {
            assert_eq!(ids(name, bytes, "")?, [4, 0, 19], "{text:?}");
        }
    }
    Ok(())
}

#[test]
fn text_ids_stay_as_they_are_written() -> Result<()> {
    for lines in
        [&["7", "007"][..], &["Smith, John", "Doe, Jane"], &["\"", "a,b", "c;d", "GGUF"], &["PAR1", "1.0", "𝄞"]]
    {
        assert_eq!(ids("a.txt", lines.join("\n"), "")?, lines);
    }
    for lines in [["a", "\u{a0}", "\u{3000}", "b\u{a0}"], ["the", "id", "of", "NA"], ["1e5", "2", "3", "4"]] {
        assert_eq!(ids("a.txt", lines.join("\n"), "")?, lines);
    }
    assert_eq!(ids("a.csv", "id\n1.0\nNA\n", "id:text")?, ["1.0", "NA"]);
    assert_eq!(ids("a.npy", npy("<U2", "2,", b"\xe9\0\0\0\0\0\0\0a\0\0\0b\0\0\0"), "")?, ["é", "ab"]);
    assert_eq!(ids("a.npy", npy("|S2", "2, 1", b"\xc3\xa9a\0"), "")?, ["é", "a"]);
    assert_eq!(ids("a.txt", "a b \n  \nc\t\n", "")?, ["a b", "c"]);
    assert_eq!(ids("a.csv", "n, id\n1, a\n \n2, b\n", "")?, ["a", "b"]);
    assert_eq!(ids("a.csv", "n,id\n1, a\n2,b \n", "")?, [" a", "b "]);
    assert!(ids("none.txt", "", "")?.is_empty());
    Ok(())
}

#[test]
fn a_doubtful_list_is_an_error_that_says_why() {
    let endless = format!("id,x\n1,\"{}", "a\n".repeat(1 << 20));
    for (name, bytes, column, words) in [
        ("a.csv", &b"doc,lang\n1,en\n"[..], "", "\"doc\", \"lang\""),
        ("a.txt", b"1\ten\n2\tde\n", "", "several columns"),
        ("a.txt", b"1,2,3\n", "", "several columns"),
        ("a.csv", b"id,lang\n1,en\n", "tenant", "no column named \"tenant\""),
        ("a.txt", b"1\n2\n", "lang", "named \"lang\""),
        ("a.csv", b"id,lang\n1,en\n2,de,ch\n", "", "line 3 has 3 cells"),
        ("a.csv", b"id,lang\n1,\"en\n2,de\n", "", "never closed"),
        ("a.csv", b"id,lang\n1,en\n2", "", "line 3 has 1 cells"),
        ("a.csv", endless.as_bytes(), "", "limit of 1 MiB"),
        ("a.csv", b"id,lang\n1,en\n,de\n", "", "row 1 is empty"),
        ("a.txt", b"a\ncaf\xe9\n", "", "line 2 is not UTF-8"),
        ("a.txt", b"a\0\n\0b\0", "", "save it as UTF-8"),
        ("a.txt", b"\xff\xfea\0\n\0\0\xd8", "", "line 2 is not UTF-8"),
        ("a.csv", b"id,a\xf1o\n1,2\n", "a\u{f1}o", "save the file as UTF-8"),
        ("a.csv", b"id,x,x\n1,2,3\n", "x", "2 columns are named"),
        ("a.csv", b"id\n1\n1.23457E+17\n", "", "lost digits"),
        ("a.csv", b"id\n1\nNA\n", "", "id:text"),
        ("a.npy", &npy("<f4", "1,", &16_777_216f32.to_le_bytes()), "", "lost digits"),
        ("a.npy", &npy("|i1", "1,", &[0xff]), "", "row 0 is -1"),
    ] {
        let message = refusal(ids(name, bytes, column));
        assert!(message.contains(words) && message.contains(name), "{message}");
    }
}
