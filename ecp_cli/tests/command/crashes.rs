//! Signals, locks, and readers beside writers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ecp_core::{Index, IndexWriter, OpenOptions, SearchOptions};
use rustix::process::{Pid, Signal, kill_process};

use crate::rows::*;
use crate::shell::{Ran, Shell};

/// Each id's first value. A row's other values are a permutation of one list, so its distance from 0 gives that.
type Contents = BTreeMap<u64, u32>;

fn contents(index: &Index) -> Contents {
    let hits = index.search(&[0.0; 8], &SearchOptions::top(usize::MAX)).unwrap();
    let found =
        Contents::from_iter(numbers(&hits).into_iter().zip(hits.distances().iter().map(|d| (d - 140.0).sqrt() as u32)));
    assert_eq!((found.len(), hits.len()), (index.len(), index.len()));
    let near = index.search(&[0.0; 8], &SearchOptions::top(10).effort(2)).unwrap();
    assert!(numbers(&near).iter().zip(near.distances()).all(|(id, d)| found[id].pow(2) + 140 == *d as u32));
    found
}

/// Saves rows that [`contents`] reads back, as `e.npy` and `ids.txt`.
fn save_batch(shell: &Shell, ids: std::ops::Range<u64>, version: u32) -> Contents {
    let (mut rng, mut values) = (fastrand::Rng::with_seed(version.into()), Vec::new());
    for _ in ids.clone() {
        let mut rest = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
        rng.shuffle(&mut rest);
        values.extend([version as f32].into_iter().chain(rest));
    }
    Rows { values, dim: 8 }.save(shell.path("e.npy"));
    shell.write("ids.txt", ids.clone().map(|id| format!("{id}\n")).collect::<String>());
    ids.map(|id| (id, version)).collect()
}

const REBUILD: &str = "build -i e.npy --ids-file ids.txt --force";

/// Runs `write` while this process reads the index in a loop. Every read must be of contents that `write` has allowed.
fn beside_a_reader(shell: &Shell, write: impl FnOnce(Contents, &dyn Fn(&Contents)) + Send) {
    let first = save_batch(shell, 0..2000, 0);
    shell.run(REBUILD).ok();
    let (allowed, path, mut reads) = (Mutex::new(BTreeSet::from([first.clone()])), shell.path("e.ecp"), 0);
    let mut index = Index::open(&path).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(first, &|next| _ = allowed.lock().unwrap().insert(next.clone())));
        while !writer.is_finished() {
            let newer = match reads % 8 {
                0 => Index::open(&path),
                4 => Index::open_with(&path, &OpenOptions::new().memory(16 << 20)),
                _ => index.refresh(),
            };
            let older = std::mem::replace(&mut index, newer.unwrap());
            assert!(older.generation() <= index.generation());
            for found in [contents(&older), contents(&index)] {
                assert!(allowed.lock().unwrap().contains(&found));
            }
            reads += 1;
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    println!("the reader checked {reads} times");
    assert!(reads > 0);
}

#[test]
fn a_reader_sees_only_whole_indexes_through_twenty_rebuilds() {
    let shell = Shell::new();
    beside_a_reader(&shell, |_, allow| {
        for version in 1..=20 {
            allow(&save_batch(&shell, 0..1000 + 100 * u64::from(version), version));
            shell.run(REBUILD).ok();
        }
    });
    assert_eq!(shell.index("e.ecp").generation(), 21);
}

#[test]
fn two_hundred_kills_each_leave_the_old_index_or_the_new() {
    let (shell, mut rng) = (Shell::new(), fastrand::Rng::with_seed(1));
    beside_a_reader(&shell, |mut old, allow| {
        // For each command, the longest wait before the kill. It settles a little above the time that the command takes.
        let (mut waits, mut kills, mut committed, mut version) = ([0.03; 5], 0, 0, 0);
        shell.run("copy e.ecp backup.ecp").ok();
        let backup = old.clone();
        while kills < 200 {
            let (kind, first) = (rng.usize(..5), rng.u64(..3000));
            version += 1;
            let batch = save_batch(&shell, first..first + [300, 200, 1, 1, 2000][kind], version);
            let (args, new) = match kind {
                0 => {
                    ("add e.ecp -i e.npy --ids-file ids.txt --replace", old.clone().into_iter().chain(batch).collect())
                }
                1 => (
                    "delete e.ecp --ids-file ids.txt",
                    old.clone().into_iter().filter(|row| !batch.contains_key(&row.0)).collect(),
                ),
                2 => ("compact e.ecp --retrain", old.clone()),
                3 => ("copy backup.ecp e.ecp --force", backup.clone()),
                _ => (REBUILD, batch),
            };
            allow(&new);
            let (generation, mut child) = (shell.index("e.ecp").generation(), shell.start(args));
            std::thread::sleep(Duration::from_secs_f64(waits[kind] * rng.f64()));
            child.kill().unwrap();
            let (ran, index) = (Ran::wait(child), shell.index("e.ecp"));
            let (killed, moved) = (ran.code.is_none(), index.generation() > generation);
            assert!(killed || ran.code == Some(0), "{}", ran.err);
            old = if moved || !killed { new } else { old };
            assert!(contents(&index) == old, "after {args}");
            (kills, committed) = (kills + u32::from(killed), committed + u32::from(killed && moved));
            waits[kind] *= if killed { 1.06 } else { 0.85 };
        }
        println!("{kills} kills in {version} commands; {committed} came after the commit");
        allow(&save_batch(&shell, 0..100, version + 1));
        shell.run(REBUILD).ok();
    });
    assert_eq!(strays(&shell.path("e.ecp")), [""; 0]);
}

#[test]
fn every_copy_beside_a_writer_that_compacts_is_one_whole_commit() {
    let shell = Shell::new();
    let mut now = save_batch(&shell, 0..500, 0);
    shell.run(REBUILD).ok();
    let allowed = Mutex::new(BTreeSet::from([now.clone()]));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for version in 1..=30 {
                let first = u64::from(version) * 70 % 420;
                now.extend(save_batch(&shell, first..first + 70, version));
                allowed.lock().unwrap().insert(now.clone());
                shell.run("add e.ecp -i e.npy --ids-file ids.txt --replace").ok();
            }
        });
        while !writer.is_finished() {
            shell.run("copy e.ecp backup.ecp").ok();
            let found = contents(&shell.index("backup.ecp"));
            assert!(allowed.lock().unwrap().contains(&found));
        }
    });
    shell.run("copy e.ecp backup.ecp").ok();
    assert!(contents(&shell.index("backup.ecp")) == now);
    assert_eq!(strays(&shell.path("backup.ecp")), [""; 0]);
}

#[test]
fn a_build_killed_in_any_stage_ends_the_same_when_run_again() -> Outcome {
    let shell = Shell::new();
    Rows::blobs(2, 200_000, 16, 300).save(shell.path("e.npy"));
    shell.run("build -i e.npy -o unbroken.ecp").ok();
    // A log has a line for the end of each stage.
    for ended in ["", "sample:", "train:", "encode:", "calibrate:"] {
        let mut child = shell.start("build -i e.npy");
        shell.await_file(&mut child, "e.ecp/.ecp-lock");
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(ended.is_empty() || log.any(|line| line.unwrap().contains(ended)));
        child.kill()?;
        child.wait()?;
        if !shell.path("e.ecp/zarr.json").exists() {
            shell.run("info e.ecp").fails(2, &["not finished"]);
            shell.run("build -i e.npy").ok();
        }
        drop(IndexWriter::open(shell.path("e.ecp"))?);
        assert_same_files(shell.index("e.ecp").path(), &shell.path("unbroken.ecp"));
        std::fs::remove_dir_all(shell.path("e.ecp"))?;
    }
    Ok(())
}

#[test]
fn an_interrupted_command_changes_nothing_and_dies_by_the_signal() -> Outcome {
    // Tests that run in the background ignore SIGINT, and so would their children, unless they have a handler.
    signal_hook::flag::register_conditional_default(Signal::INT.as_raw(), Arc::new(AtomicBool::new(true)))?;
    let shell = Shell::new();
    Rows::noise(3, 200_000, 32).save(shell.path("e.npy"));
    Rows::noise(4, 200_000, 32).save(shell.path("more.npy"));
    shell.run("build -i e.npy").ok();
    let before = files(&shell.path(""));
    for signal in [Signal::INT, Signal::TERM] {
        for args in
            ["build -i e.npy --force", "build -i e.npy -o new.ecp", "add e.ecp -i more.npy", "compact e.ecp --retrain"]
        {
            let mut child = shell.start(args);
            let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
            log.next();
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_mentions(log.last().unwrap().unwrap(), &["interrupted"]);
            assert_eq!(child.wait()?.signal(), Some(signal.as_raw()));
            assert!(files(&shell.path("")) == before && !shell.path("new.ecp").exists(), "{args}");
        }
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_that_the_parent_ignores_stays_ignored() {
    let shell = Shell::new();
    Rows::noise(3, 200_000, 32).save(shell.path("e.npy"));
    let script = "trap '' INT
        ecp build -i e.npy &
        while [ ! -e e.ecp ] && kill -0 $!; do sleep 0.001; done
        kill -INT $!
        wait $!";
    shell.script(script).ok();
    assert_eq!(shell.index("e.ecp").len(), 200_000);
}

#[test]
fn a_second_writer_is_refused_at_once_and_readers_are_not() -> Outcome {
    let shell = Shell::new();
    save_batch(&shell, 0..50, 1);
    shell.run(REBUILD).ok();
    let writer = IndexWriter::open(shell.path("e.ecp"))?;
    for args in [REBUILD, "add e.ecp -i e.npy", "delete e.ecp --id 1", "compact e.ecp"] {
        shell.run(args).fails(1, &["e.ecp", "locked", "--wait"]);
        shell.run(&format!("{args} --wait 0.02")).fails(1, &["e.ecp", "locked"]);
    }
    shell.script("ecp search e.ecp --id 1; ecp verify e.ecp").ok();
    drop(writer);
    shell.run("delete e.ecp --id 1 --tag offset-9").ok();
    assert_eq!(shell.run("info e.ecp --format json").json()[0]["tag"], "offset-9");
    Ok(())
}

#[test]
fn twenty_writers_that_wait_all_land() -> Outcome {
    let shell = Shell::new();
    save_batch(&shell, 0..50, 1);
    shell.run(REBUILD).ok();
    let writer = IndexWriter::open(shell.path("e.ecp"))?;
    let children: Vec<_> = (0..20).map(|id| shell.start(&format!("delete e.ecp --id {id} --wait 600"))).collect();
    drop(writer);
    children.into_iter().for_each(|child| _ = Ran::wait(child).ok());
    let index = shell.index("e.ecp");
    assert_eq!((index.generation(), Vec::from_iter(contents(&index).into_keys())), (21, Vec::from_iter(20..50)));
    Ok(())
}
