//! A writer touches only the index that it locked, and only the files that ecp made.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ecp_core::{EcpError, IndexBuilder, IndexWriter, Metric, Resources, verify};

use crate::rows::*;
use crate::scratch::Scratch;

#[test]
fn a_writer_stays_with_its_folder_when_another_index_takes_the_name() -> Outcome {
    for by_link in [true, false] {
        let scratch = Scratch::in_memory();
        let [old, new] = [200, 300].map(|rows| scratch.index(Metric::L2, &Rows::noise(1, rows, 8)).path().to_owned());
        let (current, moved, before) = (scratch.fresh(), scratch.fresh(), files(&new));
        std::os::unix::fs::symlink(&old, &current)?;
        let mut writer = IndexWriter::open(if by_link { &current } else { &old })?;
        writer.add(&Rows::noise(2, 50, 8).source())?;
        let (ours, theirs) = if by_link {
            fs::remove_file(&current)?;
            std::os::unix::fs::symlink(&new, &current)?;
            (old, new)
        } else {
            fs::rename(&old, &moved)?;
            fs::rename(&new, &old)?;
            (moved, old)
        };
        writer.delete([3u64])?;
        writer.retrain()?;
        writer.commit()?;
        drop(writer);
        assert!(files(&theirs) == before);
        assert_eq!((verified(&ours).len(), strays(&ours).len()), (249, 0));
    }
    Ok(())
}

#[test]
fn a_build_returns_its_own_index_when_another_takes_the_name() -> Outcome {
    let scratch = Scratch::in_memory();
    let (other, path, moved) =
        (scratch.index(Metric::L2, &Rows::noise(1, 30, 8)).path().to_owned(), scratch.fresh(), scratch.fresh());
    let (before, swap) = (files(&other), Mutex::new(Some([(path.clone(), moved.clone()), (other, path.clone())])));
    let builder = IndexBuilder::new().on_progress(move |_| {
        swap.lock().unwrap().take().into_iter().flatten().for_each(|(from, to)| fs::rename(from, to).unwrap());
    });
    assert_eq!(builder.build(&Rows::noise(2, 500, 8).source(), &path)?.len(), 500);
    assert!(files(&path) == before && verified(&moved).len() == 500);
    Ok(())
}

#[test]
fn an_index_copied_over_a_locked_one_is_neither_committed_over_nor_swept() -> Outcome {
    let scratch = Scratch::in_memory();
    let [ours, other] = [200, 300].map(|rows| scratch.index(Metric::L2, &Rows::noise(1, rows, 8)).path().to_owned());
    IndexBuilder::new().force(true).write(&Rows::noise(3, 400, 8).source(), &other)?;
    let mut writer = IndexWriter::open(&ours)?;
    writer.delete([3u64])?;
    for (name, bytes) in files(&other) {
        fs::create_dir_all(ours.join(&name).parent().ok_or("no folder")?)?;
        fs::write(ours.join(name), bytes)?;
    }
    writer.delete([4u64])?;
    assert!(matches!(writer.commit(), Err(EcpError::Locked(_))));
    drop(writer);
    assert_eq!(verified(&ours).len(), 400);
    Ok(())
}

#[test]
fn a_sweep_leaves_every_file_that_ecp_did_not_make() -> Outcome {
    let (scratch, rows) = (Scratch::in_memory(), Rows::noise(1, 200, 8));
    let path = scratch.index(Metric::L2, &rows).path().to_owned();
    let mine = [
        "tmp-notes.txt",
        "tmp-file",
        "tmp-backup/zarr.json",
        "report-2024-w12/zarr.json",
        "model-2024-w12/weights.bin",
        "table-7-b1",
        "part-1-b0/vectors/notes.txt",
        "../outside/zarr.json",
    ];
    for name in mine {
        fs::create_dir_all(path.join(name).parent().ok_or("no folder")?)?;
        fs::write(path.join(name), "mine")?;
    }
    std::os::unix::fs::symlink("../outside", path.join("part-9-w9"))?;
    IndexBuilder::new().force(true).write(&rows.source(), &path)?;
    let mut writer = IndexWriter::open(&path)?;
    writer.delete([3u64])?;
    writer.commit()?;
    mine.iter().for_each(|name| assert_eq!(fs::read(path.join(name)).ok(), Some(b"mine".to_vec()), "{name}"));
    assert!(path.join("part-9-w9").exists() && !path.join("part-1-b0/vectors/c.0.0").exists());
    Ok(())
}

#[test]
fn verify_checks_the_commit_that_it_began_with() -> Outcome {
    let (scratch, rows) = (Scratch::in_memory(), Rows::noise(1, 200, 8));
    let path = scratch.index(Metric::L2, &rows).path().to_owned();
    let (replaced, target) = (Arc::new(AtomicBool::new(false)), path.clone());
    let done = replaced.clone();
    let resources = Resources::new().threads(1).on_progress(move |_| {
        if !done.swap(true, Ordering::Relaxed) {
            IndexBuilder::new().force(true).write(&rows.pick(0..50).source(), &target).unwrap();
        }
    });
    let checked = verify(&path, &resources)?;
    assert_eq!((checked.generation, checked.rows, replaced.load(Ordering::Relaxed)), (1, 200, true));
    Ok(())
}
