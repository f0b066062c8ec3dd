//! Fails each change to the disk in turn, and cuts the power before each. `--nocapture` shows the counts.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ecp_core::internals::{Location, Op, copy_index, create_index, open_writer, sync_index, write_index};
use ecp_core::{
    Column, CopyOptions, EcpError, EmbeddingsSource, Hits, Index, IndexBuilder, IndexWriter, Input, Resources,
    SearchOptions, SyncOptions, Update,
};

use crate::disk::{Disk, Image, restore};
use crate::rows::*;
use crate::scratch::Scratch;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Job {
    Build,
    /// A build that finds a leaf too large, and cuts it.
    Cut,
    Force,
    Create,
    Add,
    Delete,
    Update,
    /// One that finds a changed file, a new one and a vanished one.
    Sync,
    Compact,
    Optimize,
    /// A compaction of an optimized index, which links its rows again.
    CompactLinked,
    /// A delete after which the commit compacts.
    Upkeep,
    Copy,
    /// A forced copy of an index that has diverged, and so has other units of the same names.
    Restore,
    InPlace(InPlaceJob),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum InPlaceJob {
    Build,
    /// A relink, and a compaction of the rows that it finds.
    Relink,
    Copy,
}

/// All that a reader can see, whether or not upkeep was done. It is `None` if there is no index.
type State = Option<(Hits, Option<String>)>;

struct Trial {
    job: Job,
    scratch: Scratch,
    /// The folder that holds the index's.
    volume: PathBuf,
    path: PathBuf,
}

impl Trial {
    fn new(job: Job) -> Outcome<Self> {
        let scratch = Scratch::in_memory();
        let volume = scratch.root().join("volume");
        std::fs::create_dir(&volume)?;
        // Only an input in files can be resumed, which gives a crash more to leave behind.
        let scale = |row: usize| if job == Job::Cut { 1.6f32.powi(-(row as i32)) } else { 1.0 };
        Rows::noise(1, 40, 4).map(|row, _, value| value * scale(row)).save(scratch.root().join("rows.npy"));
        std::fs::write(scratch.root().join("ids.txt"), (20..60).map(|id| format!("d{id}\n")).collect::<String>())?;
        let trial = Self { job, path: volume.join("index.ecp"), volume, scratch };
        let other = trial.scratch.root().join("other.ecp");
        for (path, gone, wanted) in [
            (
                &trial.path,
                "d1",
                !matches!(job, Job::Build | Job::Cut | Job::Create | Job::Copy | Job::Sync | Job::InPlace(_)),
            ),
            (&other, "d2", matches!(job, Job::Copy | Job::Restore)),
        ] {
            if !wanted {
                continue;
            }
            let (rows, ids) = (Rows::noise(2, 30, 4), (0..30).map(|id| format!("d{id}")).collect::<Vec<_>>());
            let source = rows.source();
            Self::builder().write(Input::from(&source).ids(ids).attribute("n", vec![1i64; 30]), path)?;
            let mut writer = IndexWriter::open(path)?;
            writer.delete([gone])?;
            if job == Job::CompactLinked {
                writer.optimize()?;
            }
            writer.commit()?;
        }
        if job == Job::Sync {
            let shards = trial.scratch.root().join("shards");
            let save = |number, seed| Rows::noise(seed, 10, 4).save(shards.join(format!("e_{number}.npy")));
            std::fs::create_dir(&shards)?;
            (0..3).for_each(|number| save(number, number));
            Self::builder().write(&EmbeddingsSource::open(&shards, "")?, &trial.path)?;
            std::fs::remove_file(shards.join("e_0.npy"))?;
            (2..4).for_each(|number| save(number, 10 + number));
        }
        if let Job::InPlace(job @ (InPlaceJob::Relink | InPlaceJob::Copy)) = job {
            let first = trial.scratch.root().join("first.npy");
            std::fs::copy(trial.scratch.root().join("rows.npy"), &first)?;
            let path = if job == InPlaceJob::Copy { &other } else { &trial.path };
            Self::builder().in_place(true).write(&EmbeddingsSource::open(first, "")?, path)?;
        }
        Ok(trial)
    }

    fn builder() -> IndexBuilder {
        IndexBuilder::new().leaf_size(8).threads(1).force(true)
    }

    fn run(&self, location: &Location) -> ecp_core::Result<()> {
        let source = EmbeddingsSource::open(self.scratch.root().join("rows.npy"), "")?;
        let input = Input::from(&source).ids(Column::open(&[self.scratch.root().join("ids.txt")], "")?);
        if matches!(self.job, Job::Build | Job::Force) {
            return write_index(&Self::builder(), &input, location).map(drop);
        }
        if self.job == Job::InPlace(InPlaceJob::Build) {
            return write_index(&Self::builder().in_place(true), &input, location).map(drop);
        }
        if self.job == Job::Cut {
            return write_index(&Self::builder().leaf_size(3).levels(1), &input, location).map(drop);
        }
        if self.job == Job::Create {
            return create_index(location, 4, &Self::builder()).map(drop);
        }
        if matches!(self.job, Job::Copy | Job::Restore | Job::InPlace(InPlaceJob::Copy)) {
            let other = Location::watched(&self.scratch.root().join("other.ecp"), |op| panic!("a copy tried {op:?}"))?;
            return copy_index(&other, location, &CopyOptions::new().force(self.job == Job::Restore)).map(drop);
        }
        if self.job == Job::Sync {
            let options = SyncOptions::new().builder(Self::builder().force(false)).delete(true).auto_compact(false);
            return sync_index(&self.scratch.root().join("shards"), location, &options).map(drop);
        }
        let writer = open_writer(location)?.resources(Resources::new().threads(1));
        let mut writer = writer.auto_compact(self.job == Job::Upkeep);
        match self.job {
            Job::Add => writer.upsert(input).map(drop),
            Job::Delete => writer.delete(["d2", "d3"]).map(drop),
            Job::Upkeep => writer.delete((2..12).map(|id| format!("d{id}"))).map(drop),
            // The first two are merged, and the third is folded into the table.
            Job::Update => {
                let update = |ids: std::ops::Range<i64>| Update::new().ids(ids.map(|id| format!("d{id}")));
                writer.update(&update(2..3).set("m", 2))?;
                writer.update(&update(3..4).set("m", 3))?;
                writer.drop_attribute("n")?;
                writer.update(&update(4..30).set("note", "long ".repeat(9))).map(drop)
            }
            Job::InPlace(_) => {
                writer.relink(&[self.scratch.root().join("rows.npy")], "")?;
                writer.delete([3u64])?;
                writer.compact()
            }
            Job::Optimize => writer.optimize(),
            _ => writer.retrain(),
        }?;
        writer.set_tag("new");
        writer.commit().map(drop)
    }

    fn state(&self) -> State {
        if let Err(EcpError::NotFound(_) | EcpError::InvalidInput(_)) = Index::open(&self.path) {
            return None;
        }
        let index = verified(&self.path);
        let names = index.attributes().iter().map(|attribute| &attribute.name);
        let hits = index.search(&[0.5; 4], &SearchOptions::top(1000).fields(names)).unwrap();
        Some((hits, index.tag().map(String::from)))
    }

    /// Runs the job, failing the changes whose numbers `fails` picks. Returns whether it succeeded, the number of
    /// changes, what a power cut could leave at its end and, if `throughout`, what one could leave before any change.
    fn watch(&self, fails: std::ops::Range<usize>, throughout: bool) -> (bool, usize, [Image; 5], BTreeSet<Image>) {
        let rng = fastrand::Rng::with_seed(fails.start as u64);
        let shared = Arc::new(Mutex::new((Disk::of(&self.volume), 0, rng, BTreeSet::new())));
        let watched = shared.clone();
        let location = Location::watched(&self.path, move |op| {
            let (disk, count, rng, images) = &mut *watched.lock().unwrap();
            if throughout {
                images.extend(disk.images(rng));
            }
            *count += 1;
            if fails.contains(&(*count - 1)) {
                return Err(ErrorKind::StorageFull.into());
            }
            disk.apply(op);
            Ok(())
        });
        let result =
            self.run(&location.unwrap()).inspect_err(|error| assert_mentions(error, &[self.volume.to_str().unwrap()]));
        let (disk, count, rng, images) = &mut *shared.lock().unwrap();
        (result.is_ok(), *count, disk.images(rng), std::mem::take(images))
    }

    /// The index is the old or the new one; the job can be run again; and the next writer clears up.
    fn recover(&self, old: &State, new: &State) -> Outcome {
        let found = self.state();
        assert!(found == *old || found == *new, "{found:?}");
        if found == *old {
            self.run(&Location::watched(&self.path, |_| Ok(()))?)?;
            assert_eq!(self.state(), *new);
        }
        drop(IndexWriter::open(&self.path)?);
        assert_eq!(strays(&self.path), [""; 0]);
        Ok(())
    }
}

fn survives(job: Job) -> Outcome {
    let trial = Trial::new(job)?;
    let [start, ..] = Disk::of(&trial.volume).images(&mut fastrand::Rng::with_seed(0));
    let old = trial.state();
    let (succeeded, changes, _, images) = trial.watch(0..0, true);
    let new = trial.state();
    assert!(succeeded && new.is_some() && new != old);
    let compacted = || verified(&trial.path).info().unwrap().health.deleted_rows == 0;
    let is_fresh = matches!(job, Job::Build | Job::Cut | Job::Force | Job::Create | Job::InPlace(_));
    assert_eq!(compacted(), is_fresh || matches!(job, Job::Compact | Job::CompactLinked | Job::Upkeep));
    assert_eq!(verified(&trial.path).info()?.linked_rows > 0, matches!(job, Job::Optimize | Job::CompactLinked));
    assert!(job != Job::Cut || trial.path.join("segment-1-b2").exists(), "no leaf was cut");
    let mut skipped = 0;
    for image in &images {
        restore(image, &trial.volume)?;
        trial.recover(&old, &new)?;
    }

    // A failure comes once, or else lasts, so that clearing up fails too. The last round has none.
    for fails in (0..=changes).flat_map(|first| [first..first + 1, first..usize::MAX]) {
        restore(&start, &trial.volume)?;
        let (succeeded, _, images, _) = trial.watch(fails.clone(), false);
        assert!(!succeeded || trial.state() == new, "{fails:?}");
        skipped += usize::from(job == Job::Upkeep && succeeded && !compacted());
        trial.recover(&old, &new)?;
        for image in BTreeSet::from(images) {
            restore(&image, &trial.volume)?;
            let found = trial.state();
            assert!(found == new || (!succeeded && found == old), "a power cut after failing {fails:?}: {found:?}");
        }
    }
    // Over a third of the changes are the compaction's, and the commit goes on without it.
    assert!(job != Job::Upkeep || 3 * skipped > changes, "{skipped} of {changes}");
    println!("{job:?}: {changes} changes, each failed in two ways; {} distinct power cuts", images.len());
    Ok(())
}

#[test]
fn a_build_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Build)
}

#[test]
fn a_build_that_cuts_a_leaf_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Cut)
}

#[test]
fn a_forced_build_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Force)
}

#[test]
fn creating_an_empty_index_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Create)
}

#[test]
fn an_add_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Add)
}

#[test]
fn a_delete_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Delete)
}

#[test]
fn an_update_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Update)
}

#[test]
fn a_sync_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Sync)
}

#[test]
fn a_compaction_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Compact)
}

#[test]
fn optimizing_and_linking_again_survive_any_failure_or_power_cut() -> Outcome {
    survives(Job::Optimize).and_then(|()| survives(Job::CompactLinked))
}

#[test]
fn a_commit_survives_any_failure_or_power_cut_in_its_upkeep() -> Outcome {
    survives(Job::Upkeep)
}

#[test]
fn a_copy_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Copy)
}

#[test]
fn a_restore_survives_any_failure_or_power_cut() -> Outcome {
    survives(Job::Restore)
}

#[test]
fn an_in_place_index_survives_any_failure_or_power_cut() -> Outcome {
    [InPlaceJob::Build, InPlaceJob::Relink, InPlaceJob::Copy]
        .into_iter()
        .try_for_each(|job| survives(Job::InPlace(job)))
}

#[test]
fn upkeep_that_fails_is_not_repeated_by_every_small_commit() -> Outcome {
    let (scratch, rows) = (Scratch::in_memory(), Rows::noise(5, 2000, 16));
    let (index, refused) = (scratch.index(ecp_core::Metric::L2, &rows), Arc::new(AtomicUsize::new(0)));
    let count = refused.clone();
    let mut writer = open_writer(&Location::watched(index.path(), move |op| match op {
        Op::Write(_, 50_000..) if count.fetch_add(1, Ordering::Relaxed) == 0 => Err(ErrorKind::QuotaExceeded.into()),
        _ => Ok(()),
    })?)?;
    for (ids, dead) in [(0..500u64, 500), (500..510, 510), (510..520, 520), (520..560, 0)] {
        writer.delete(ids)?;
        writer.commit()?;
        assert_eq!(index.refresh()?.info()?.health.deleted_rows, dead);
    }
    assert_eq!(verified(index.path()).len(), 1440);
    Ok(())
}

#[test]
fn a_writer_whose_commit_failed_refuses_to_go_on() -> Outcome {
    let trial = Trial::new(Job::Delete)?;
    let failing = Arc::new(AtomicBool::new(false));
    let fails = failing.clone();
    let mut writer = open_writer(&Location::watched(&trial.path, move |op| match op {
        Op::Sync(_) if fails.load(Ordering::Relaxed) => Err(ErrorKind::Other.into()),
        _ => Ok(()),
    })?)?;
    writer.delete(["d2"])?;
    failing.store(true, Ordering::Relaxed);
    assert_mentions(writer.commit().unwrap_err(), &["cannot sync"]);
    failing.store(false, Ordering::Relaxed);
    assert_mentions(writer.commit().unwrap_err(), &["open the writer again"]);
    assert_eq!(verified(&trial.path).len(), 29);
    Ok(())
}

/// Builds on a disk that takes `room` bytes. Returns the bytes that were offered to it too.
fn build_within(room: usize, rows: &Rows, path: &Path) -> (ecp_core::Result<()>, usize) {
    let written = Arc::new(AtomicUsize::new(0));
    let counter = written.clone();
    let location = Location::watched(path, move |op| match op {
        Op::Write(_, bytes) if counter.fetch_add(bytes, Ordering::Relaxed) + bytes > room => {
            Err(ErrorKind::StorageFull.into())
        }
        _ => Ok(()),
    });
    let result = write_index(&IndexBuilder::new().force(true), &Input::from(&rows.source()), &location.unwrap());
    (result.map(drop), written.load(Ordering::Relaxed))
}

#[test]
fn a_disk_that_fills_during_a_build_leaves_the_earlier_index() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(3, 40_000, 128, 50));
    let (result, needed) = build_within(usize::MAX, &rows, &scratch.fresh());
    result?;
    let earlier = scratch.index(ecp_core::Metric::L2, &rows.pick(0..100));
    let before = files(earlier.path());
    for percent in [10, 50, 99] {
        let error = build_within(needed * percent / 100, &rows, earlier.path()).0.unwrap_err();
        assert_mentions(error, &[earlier.path().to_str().unwrap(), "cannot write"]);
        assert!(files(earlier.path()) == before);
    }
    Ok(())
}
