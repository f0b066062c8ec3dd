//! `--memory` caps the peak of the whole process, and changes no result.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::rows::*;
use crate::shell::{Ran, Shell};

#[track_caller]
fn within(shell: &Shell, args: &str, mib: u32) -> Ran {
    let (ran, peak) = shell.measure(&format!("{args} --memory {mib}MiB"));
    println!("{args}: {peak:.1} of {mib} MiB");
    let ran = ran.ok();
    assert!(peak > 0.0 && peak <= f64::from(mib), "`ecp {args}` peaked at {peak:.1} MiB under a cap of {mib}");
    ran
}

/// The cap that a command names when it refuses 1 MiB.
#[track_caller]
fn least_cap(shell: &Shell, args: &str) -> u32 {
    let refusal = shell.run(&format!("{args} --memory 1MiB"));
    assert_eq!(refusal.code, Some(2), "{}", refusal.err);
    refusal.err.split_once("--memory ").and_then(|(_, cap)| cap.split_once("MiB")).unwrap().0.parse().unwrap()
}

#[test]
fn the_least_cap_holds_spills_beside_the_output_and_gives_the_same_index() {
    let shell = Shell::new();
    Rows::blobs(1, 150_000, 128, 300).save(shell.path("e.npy"));
    shell.run("build -i e.npy -o free.ecp").ok();
    let build = "build -i e.npy --threads 16";
    let cap = least_cap(&shell, build);
    assert!(!shell.path("e.ecp").exists() && cap < 70, "the rows take 73 MiB, and the cap is {cap}");

    // This shows that the cap forces a spill, and the next that the system's folder takes none of it.
    shell.run(&format!("{build} --memory {cap}MiB --temp-dir absent")).fails(1, &["absent", "--temp-dir"]);
    shell.script(&format!("mkdir spill; TMPDIR=absent ecp {build} --memory {cap}MiB -o beside.ecp")).ok();
    within(&shell, &format!("{build} --temp-dir spill"), cap);
    within(&shell, &format!("{build} -o more.ecp"), 2 * cap);
    for name in ["e.ecp", "beside.ecp", "more.ecp"] {
        assert_same_files(shell.index(name).path(), &shell.path("free.ecp"));
    }
    assert_eq!(names(&shell.path("")), ["beside.ecp", "e.ecp", "e.npy", "free.ecp", "more.ecp", "spill"]);

    let file = std::fs::File::options().write(true).open(shell.path("e.npy")).unwrap();
    file.write_all_at(&f32::NAN.to_le_bytes(), 128 + 149_000 * 512).unwrap();
    shell.run(&format!("{build} --memory {cap}MiB --temp-dir spill -o bad.ecp")).fails(2, &["row 149000"]);
    assert!(names(&shell.path("spill")).is_empty() && !shell.path("bad.ecp").exists());
}

/// Runs in order, each on what the earlier left. A new command needs a line here.
const EVERY_COMMAND: &[&str] = &[
    "build -i e.npy --ids-file ids.csv --attrs n",
    "search e.ecp --queries q.npy --output capped.csv",
    "search e.ecp --queries q.npy --exact --where n>2 --output exact.npz",
    "search e.ecp --self --effort 1 -k 3 --output graph.parquet",
    "search e.ecp --id doc-7 --exclude some.txt --cursor page.json",
    "eval e.ecp --queries q.npy --effort 4",
    "eval e.ecp --queries q.npy --effort 4 --calibrate",
    "info e.ecp",
    "get e.ecp --id doc-7",
    "warm e.ecp --all",
    "verify e.ecp",
    "copy e.ecp copy.ecp",
    "export e.ecp --output out.parquet",
    "export e.ecp --what assignments --output leaves.zarr",
    "export e.ecp --what tree --output tree.parquet",
    "export e.ecp --where n>2 --output some.parquet",
    "search e.ecp --queries q.npy --group-by n --per-group 2 --output groups.csv",
    "dedup e.ecp --radius 1 --output same.parquet --dropped same.txt",
    "dedup e.ecp --radius 1 --where n>2 --output same.csv",
    "count e.ecp --where n>2",
    "list e.ecp --fields * --only some.txt --output rows.parquet",
    "convert -i out.parquet --all --output out.zarr",
    "convert -i e.npy --store f16 --output half.h5",
    "delete e.ecp --ids-file some.txt --dry-run",
    "delete e.ecp --where n=3",
    "add e.ecp -i e.npy --ids-file ids.csv --attrs n --replace",
    "update e.ecp --ids-file some.txt --set n=4",
    "compact e.ecp",
    "optimize copy.ecp",
    "search copy.ecp --queries q.npy --output linked.csv",
    "compact copy.ecp --retrain",
    "build -i e.npy -o clusters.ecp --leaves 20",
    "build -i e.npy -o in_place.ecp --in-place",
    "search in_place.ecp --queries q.npy --output in_place.csv",
    "relink in_place.ecp -i e.npy",
    "copy in_place.ecp whole.ecp",
    "sync synced.ecp -i q.npy",
    "sync synced.ecp -i e.npy --delete",
    "stage plan -i e.npy -o staged.ecp --parts 1",
    "stage train staged.ecp --step sample --part 0",
    "stage train staged.ecp --step route --part 0",
    "stage train staged.ecp --step branch --part 0",
    "stage encode staged.ecp --part 0",
    "stage commit staged.ecp",
    "create empty.ecp --dim 128",
];
/// These read no data, so any cap that holds the program is enough.
const WITHOUT_DATA: &[&str] = &["completions bash"];
const PROGRAM_MIB: u32 = 16;

/// Runs a command under the cap that it names.
#[track_caller]
fn within_least(shell: &Shell, args: &str) -> Ran {
    let args = format!("{args} --threads 8");
    within(shell, &args, least_cap(shell, &args))
}

#[test]
fn every_command_works_within_the_cap_that_it_names() {
    let (shell, (rows, queries)) = (Shell::installed(), Rows::blobs(2, 100_200, 128, 300).hold_out(200));
    for command in shell.commands() {
        let is_run = EVERY_COMMAND.iter().chain(WITHOUT_DATA).any(|args| args.split(' ').next() == Some(&*command));
        assert!(is_run, "add `ecp {command}` to EVERY_COMMAND");
    }
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    shell.write("ids.csv", lines("id,n", 100_000, |row| format!("doc-{row},{}", row % 9)));
    shell.write("some.txt", lines("id", 50_000, |row| format!("doc-{}", 2 * row)));
    for args in EVERY_COMMAND {
        within_least(&shell, args);
        if args.contains("capped.csv") {
            assert_eq!(shell.run("search e.ecp --queries q.npy --format csv").ok().out, shell.read("capped.csv"));
        }
    }
    for args in WITHOUT_DATA {
        let (ran, peak) = shell.measure(args);
        assert!(ran.code == Some(0) && peak <= f64::from(PROGRAM_MIB), "`ecp {args}` peaked at {peak:.1} MiB");
    }
    assert_eq!([shell.index("e.ecp").len(), shell.index("staged.ecp").len()], [100_000; 2]);
}

fn lines(header: &str, count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).fold(format!("{header}\n"), |text, row| text + &line(row) + "\n")
}

/// The command gives the same text under a small cap as with none.
#[track_caller]
fn same_within(shell: &Shell, args: &str, mib: u32) {
    shell.run(&format!("{args} --output free.csv --force")).ok();
    within(shell, &format!("{args} --output capped.csv --force --threads 8"), mib);
    assert!(shell.read("free.csv") == shell.read("capped.csv"), "the cap changed the result of `ecp {args}`");
}

#[test]
fn long_fields_and_long_lists_of_ids_fit_a_small_cap() {
    let (shell, (rows, queries)) = (Shell::new(), Rows::blobs(5, 9000, 16, 30).hold_out(1000));
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    shell.write("ids.csv", lines("id,text", 8000, |row| format!("doc-{row},{}", format!("x{row:06} ").repeat(500))));
    shell.write("gone.txt", lines("id", 1_500_000, |row| format!("doc-{}", row + 7000)));
    shell.run("build -i e.npy --ids-file ids.csv --attrs text").ok();
    same_within(&shell, "search e.ecp --queries q.npy --fields text", 32);
    same_within(&shell, "search e.ecp --id doc-1 --exclude gone.txt", 32);
    shell.run("search e.ecp --id doc-1 -k 8000 --fields text --memory 32MiB").fails(2, &["8000 hits", "--memory"]);
    for format in ["table", "jsonl", "csv"] {
        within_least(
            &shell,
            &format!("search e.ecp --id doc-1 -k 8000 --fields text --format {format} -o all.{format}"),
        );
    }
    let delete = "delete e.ecp --ids-file gone.txt";
    let (ran, peak) = shell.measure(&format!("{delete} --memory {}MiB", least_cap(&shell, delete)));
    assert!(ran.code == Some(0) && peak <= 32.0, "`ecp {delete}` peaked at {peak:.1} MiB: {}", ran.err);
    assert_eq!(shell.index("e.ecp").len(), 7000);
}

#[test]
fn large_answers_fit_the_cap_or_are_refused_within_it() {
    let (shell, (rows, queries)) = (Shell::new(), Rows::blobs(6, 400_012, 4, 30).hold_out(12));
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    shell.run("build -i e.npy").ok();
    for args in ["-k 400000 -o all.npz", "--radius 1e30 -o all.npz", "-k 100000 --effort 100000 -o some.npz"] {
        let args = format!("search e.ecp --queries q.npy {args}");
        let (ran, peak) = shell.measure(&format!("{args} --memory 32MiB"));
        assert!(ran.code == Some(2) && peak <= 32.0, "`ecp {args}` peaked at {peak:.1} MiB: {}", ran.err);
        within_least(&shell, &args);
    }
    // Of these answers, some are too large for a thread's share of the cap, and none for the whole.
    let (index, nearest) = (shell.index("e.ecp"), ecp_core::SearchOptions::top(12_000).exact());
    let last = |query: &[f32]| index.search(query, &nearest).unwrap().distances()[11_999];
    let radius = queries.values.chunks(4).map(last).fold(f32::INFINITY, f32::min);
    same_within(&shell, &format!("search e.ecp --queries q.npy --radius {radius}"), 48);
    within_least(&shell, "eval e.ecp --queries q.npy -k 50000 --effort 2");
}

#[test]
fn wide_rows_are_built_measured_and_calibrated_within_the_caps_that_are_named() {
    let shell = Shell::new();
    Rows::blobs(7, 300, 16_384, 5).save(shell.path("e.npy"));
    shell.write("ids.txt", lines("id", 300, |row| (300 + row).to_string()));
    for args in [
        "build -i e.npy",
        "eval e.ecp --effort 1",
        "eval e.ecp --queries e.npy --effort 1 --calibrate",
        "add e.ecp -i e.npy --ids-file ids.txt",
    ] {
        within_least(&shell, args);
    }
}

#[test]
#[ignore = "slow: a million rows"]
fn a_million_rows_build_within_128_mib_on_16_threads() -> Outcome {
    let shell = Shell::new();
    Rows::blobs(3, 1_000_000, 128, 2000).save(shell.path("e.npy"));
    shell.run("build -i e.npy -o free.ecp").ok();
    let build = "build -i e.npy --threads 16";
    for cap in [128, least_cap(&shell, build)] {
        within(&shell, build, cap);
        assert_same_files(shell.index("e.ecp").path(), &shell.path("free.ecp"));
        std::fs::remove_dir_all(shell.path("e.ecp"))?;
    }
    Ok(())
}

#[test]
#[ignore = "slow: writes 5 GB"]
fn a_killed_build_of_over_four_billion_values_resumes_and_finds_its_last_rows() -> Outcome {
    const ROWS: u64 = 4_200_000;
    let (shell, mut last) = (Shell::new(), vec![0; 1000 * 1024]);
    fastrand::Rng::with_seed(4).fill(&mut last);
    let mut file = std::fs::File::create(shell.path("e.npy"))?;
    file.write_all(&npy_header("|u1", &format!("{ROWS}, 1024")))?;
    file.write_all_at(&last, 128 + (ROWS - 1000) * 1024)?;

    let mut first = shell.start("build -i e.npy -q");
    shell.await_file(&mut first, "e.ecp/part-1-b1");
    first.kill()?;
    assert_eq!(Ran::wait(first).code, None);
    assert_mentions(within(&shell, "build -i e.npy", 1024).err, &["resumed"]);

    let queries: Vec<f32> = last.into_iter().map(f32::from).collect();
    let all = shell.index("e.ecp").search_batch(&queries, &ecp_core::SearchOptions::top(1))?;
    assert!(all.iter().flat_map(numbers).eq(ROWS - 1000..ROWS));
    Ok(())
}
