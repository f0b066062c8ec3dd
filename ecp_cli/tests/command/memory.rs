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

#[test]
fn every_command_works_within_the_cap_that_it_names() {
    let (shell, (rows, queries)) = (Shell::new(), Rows::blobs(2, 100_200, 128, 300).hold_out(200));
    rows.save(shell.path("e.npy"));
    queries.save(shell.path("q.npy"));
    shell.write(
        "ids.csv",
        (0..100_000).fold("id,n\n".to_owned(), |text, row| text + &format!("doc-{row},{}\n", row % 9)),
    );
    for args in [
        "build -i e.npy --ids-file ids.csv --attrs n",
        "search e.ecp --queries q.npy --output capped.csv",
        "search e.ecp --queries q.npy --exact --where n>2 --output exact.npz",
        "search e.ecp --self --effort 1 -k 3 --output graph.parquet",
        "eval e.ecp --queries q.npy --effort 4",
        "verify e.ecp",
        "export e.ecp --output out.parquet",
        "export e.ecp --where n>2 --output some.parquet",
        "search e.ecp --queries q.npy --group-by n --per-group 2 --output groups.csv",
        "count e.ecp --where n>2",
        "list e.ecp --fields * --output rows.parquet",
        "delete e.ecp --where n=3",
        "add e.ecp -i e.npy --ids-file ids.csv --attrs n --replace",
        "compact e.ecp",
    ] {
        let args = format!("{args} --threads 8");
        within(&shell, &args, least_cap(&shell, &args));
        if args.contains("capped.csv") {
            assert_eq!(shell.run("search e.ecp --queries q.npy --format csv").ok().out, shell.read("capped.csv"));
        }
    }
    assert_eq!(shell.index("e.ecp").len(), 100_000);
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
