//! What the command prints, and how it exits.

use std::io::Read;

use serde_json::json;

use crate::rows::*;
use crate::shell::{Ran, Shell};

fn furnished() -> Shell {
    let shell = Shell::new();
    Rows { values: vec![2.0, 0.0, 0.0, 3.0, -1.0, 0.0], dim: 2 }.save(shell.path("e.npy"));
    shell.run("build -i e.npy --metric cosine").ok();
    shell
}

#[test]
fn every_format_gives_the_same_cosine_distances() -> Outcome {
    let shell = furnished();
    let search = |flags: &str| shell.run(&format!("search e.ecp --vector 1,0 {flags}")).ok();
    assert_eq!(
        search("--format jsonl").json(),
        [json!({"query": 0, "ids": [0, 1, 2], "distances": [0.0, 1.0, 2.0], "expected_recall": 1.0})]
    );
    let csv = "query,rank,id,distance\n0,1,0,0\n0,2,1,1\n0,3,2,2\n";
    assert_eq!(search("--format csv").out, csv);
    assert!(search("").out.split_whitespace().eq(csv.split_terminator([',', '\n'])));
    for name in ["hits.csv", "hits.npz", "hits.parquet"] {
        assert_eq!(search(&format!("-k 4 --output {name}")).out, "");
    }
    assert_eq!(shell.read("hits.csv"), csv);
    let padded = ecp_core::EmbeddingsSource::open(shell.path("hits.npz"), "distances")?.read_vecs(0, 1)?;
    assert_eq!(padded.as_slice(), Some(&[0.0, 1.0, 2.0, f32::INFINITY][..]));
    assert_eq!(ecp_core::Column::open(&[shell.path("hits.parquet")], "id")?.read_ids()?, [0, 1, 2]);
    Ok(())
}

#[test]
fn hostile_ids_and_names_stay_text() -> Outcome {
    let (shell, name) = (Shell::new(), "=n\u{1b}[2J\"<b>&: #x");
    let ids = ["a,b", "say \"hi\"", "two\nlines", "=1+1", "\u{1b}]0;title\u{7}", "\u{9b}2J\u{202e}", "-x", "null"];
    Rows::from_fn(ids.len(), 1, |row, _| row as f32).save(shell.path("e.npy"));
    let mut table = csv::Writer::from_path(shell.path("meta.csv"))?;
    table.write_record(["id", name])?;
    ids.iter().try_for_each(|id| table.write_record([id, id]))?;
    table.flush()?;
    let index = format!("{name}\n.ecp");
    let run = |args: &str, more: &[&str]| Ran::from(shell.command(args).args(more).output().unwrap());
    let harmless = |ran: Ran| {
        let acted_on = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
        assert!(!ran.out.contains(acted_on) && !ran.err.contains(acted_on), "{ran:?}");
        ran
    };
    harmless(run("build -i e.npy --ids-file meta.csv", &["--attrs", name, "-o", &index])).ok();
    let search = |format: &str| run("search --vector 0 --format", &[format, &index, "--fields", name]).ok();

    assert_eq!(harmless(search("table")).out.lines().count(), 1 + ids.len());
    let line = harmless(search("jsonl")).json().remove(0);
    assert_eq!([&line["ids"], &line["fields"][name]], [&json!(ids); 2]);
    let text = search("csv").out;
    let records = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records();
    let guarded = |text: &str| if text.starts_with(['=', '-']) { format!("'{text}") } else { text.to_owned() };
    let cells = records.map(|record| record.unwrap()[4].to_owned());
    assert!(cells.eq([name].into_iter().chain(ids).map(guarded)), "{text}");

    for id in ids {
        assert_eq!(harmless(run("get", &[&index, &format!("--id={id}")])).json()[0]["id"], id);
        assert_eq!(harmless(run("search", &[&index, "--id", &format!("{id}!")])).code, Some(2));
    }
    harmless(run("delete --id null --tag", &[ids[2], &index])).ok();
    harmless(run("info", &[&index])).ok();
    assert_eq!(harmless(run("info --format json", &[&index])).json()[0]["attributes"][0]["name"], name);
    let yaml = harmless(run("info --format yaml", &[&index])).ok().out;
    assert_mentions(yaml, &[&format!("name: {}\n", json!(name)), "tag: \"two\\nlines\"\n"]);
    harmless(run("eval --effort 1 --plot plot.svg", &[&index])).ok();
    assert!(!shell.read("plot.svg").contains("<b>") && !shell.read("plot.svg").contains('\u{1b}'));
    assert_eq!(harmless(run("verify", &[&format!("no {index}")])).err.lines().count(), 1);
    Ok(())
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() -> Outcome {
    let shell = Shell::new();
    Rows::noise(1, 5000, 4).save(shell.path("e.npy"));
    shell.run("build -i e.npy").ok();
    for args in ["search e.ecp --self", "info e.ecp", "get e.ecp --id 1", "verify e.ecp", "completions bash", "--help"]
    {
        let (_, closed) = std::io::pipe()?;
        let ran = Ran::from(shell.command(&format!("-q {args}")).stdout(closed).output()?).ok();
        assert_eq!(ran.err, "", "{args}");
    }
    let mut child = shell.start("search e.ecp --self -q --format csv");
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(Ran::wait(child).ok().err, "");

    let (_, closed) = std::io::pipe()?;
    assert!(shell.command("build -i e.npy --force").stderr(closed).status()?.success());
    Ok(())
}

#[test]
fn a_log_gets_plain_lines_and_quiet_gets_none() {
    let shell = furnished();
    let ran = shell.run("build -i e.npy --force").ok();
    assert!(ran.out.is_empty() && !ran.err.contains(['\r', '\u{1b}']), "{ran:?}");
    assert_mentions(ran.err, &["encode: 3 of 3 rows", "built e.ecp: 3 rows"]);
    assert_eq!(shell.run("build -i e.npy --force --quiet").ok().err, "");
    assert_eq!(shell.run("--version").ok().out, format!("ecp {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn one_of_anything_is_singular() {
    let shell = Shell::new();
    Rows { values: vec![2.0], dim: 1 }.save(shell.path("e.npy"));
    for (args, piece) in [
        ("create empty.ecp --dim 1", "rows of 1 value,"),
        ("add empty.ecp -i e.npy", "added 1 row,"),
        ("build -i e.npy", "built e.ecp: 1 row of 1 f32 value, l2, 1 leaf"),
        ("sync e.ecp -i e.npy", "1 file unchanged"),
        ("verify e.ecp", " 1 row, "),
        ("copy e.ecp copy.ecp", "of 1 row,"),
        ("list e.ecp -o rows.csv", "wrote 1 row to"),
        ("export e.ecp -o rows.npy", "rows.npy: 1 row,"),
        ("dedup e.ecp --radius 0.1", "1 row in 1 group,"),
        ("update e.ecp --id 0 --set n=2", "updated 1 row;"),
        ("delete e.ecp --id 7 --dry-run", "1 of 1 id was repeated or not in the index"),
        ("delete e.ecp --id 0", "deleted 1 row;"),
    ] {
        let ran = shell.run(args).ok();
        let said = ran.out + &ran.err;
        assert!(said.contains(piece) && !said.contains(" 1 rows"), "ecp {args}: {said}");
    }
}

#[test]
fn mistakes_exit_with_2_and_faults_with_1() {
    let shell = furnished();
    Rows::noise(0, 0, 2).save(shell.path("empty.npy"));
    for (args, pieces) in [
        ("build -i absent.npy", &["absent.npy"][..]),
        ("build -i empty.npy", &["empty.npy", "0 rows"]),
        ("build -i e.npy", &["e.ecp", "--force"]),
        ("build -i e.npy -o x.ecp --memory lots", &["512MiB"]),
        ("build -i e.npy -o x.ecp --levels 99", &["99 levels"]),
        ("search absent.ecp --id 1", &["absent.ecp", "ecp build"]),
        ("search e.npy --id 1", &["e.npy", "ecp build"]),
        ("search e.ecp", &["--queries"]),
        ("search e.ecp --vector 1,2,3", &["3 dimensions"]),
        ("search e.ecp --vector 1,nan", &["NaN"]),
        ("search e.ecp --vector 1,x --format csv", &["\"x\""]),
        ("search e.ecp --id 9", &["\"9\""]),
        ("search e.ecp --id 1 --recall 95", &["0.95"]),
        ("search e.ecp --id 1 --exact --effort 2", &["--exact"]),
        ("search e.ecp --id 1 -o hits.xyz", &[".parquet"]),
        ("search e.ecp --id 1 --where n=1", &["--attrs"]),
        ("delete e.ecp", &["--id"]),
        ("stage commit e.ecp", &["no build is planned"]),
    ] {
        shell.run(args).fails(2, pieces);
    }
    assert_eq!(names(&shell.path("")), ["e.ecp", "e.npy", "empty.npy"]);

    shell.run("search e.ecp --id 1 -o e.npy/hits.csv").fails(2, &["hits.csv", "folder does not exist"]);
    shell.write("e.ecp/part-1-b0/vectors/c.0.0", "short");
    for args in ["verify e.ecp", "search e.ecp --id 1", "info e.ecp", "compact e.ecp"] {
        shell.run(args).fails(1, &["part-1-b0/vectors/c.0.0", "truncated"]);
    }
    let current = format!("\"format_version\":{}", ecp_core::FORMAT_VERSION);
    shell.write("e.ecp/zarr.json", shell.read("e.ecp/zarr.json").replace(&current, "\"format_version\":9"));
    shell.run("info e.ecp").fails(2, &["version 9", "upgrade"]);
    shell.run("build -i e.npy --force").ok();
    assert_eq!((shell.index("e.ecp").len(), strays(&shell.path("e.ecp"))), (3, Vec::new()));
}

#[test]
fn eval_reports_rising_recall_and_stores_a_calibration() {
    let (shell, (rows, queries)) = (Shell::new(), Rows::blobs(2, 5100, 16, 20).hold_out(100));
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    shell.run("build -i e.npy").ok();
    let report = shell.run("eval e.ecp --queries q.npy --effort 1,1000 --calibrate --format json").json().remove(0);
    let (index, truth) = (shell.index("e.ecp"), rows.truth(ecp_core::Metric::L2, &queries, 10));
    let expected = recall(&index, &queries, &truth, &ecp_core::SearchOptions::top(10).effort(1));
    assert_eq!([&report["points"][0]["recall"], &report["points"][1]["recall"]], [expected, 1.0]);
    assert_mentions(shell.run("info e.ecp").ok().out, &["on 100 stored queries"]);
}
