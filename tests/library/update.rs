//! Adding, replacing, deleting and compacting, beside readers.

use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::time::Duration;

use ecp_core::{EcpError, Index, IndexBuilder, IndexWriter, Input, Metric, OpenOptions, Resources, SearchOptions};

use crate::rows::*;
use crate::scratch::Scratch;

/// Makes one commit, and opens it afresh.
fn after<T>(index: &Index, change: impl FnOnce(&mut IndexWriter) -> ecp_core::Result<T>) -> Outcome<Index> {
    let mut writer = IndexWriter::open(index.path())?;
    change(&mut writer)?;
    writer.commit()?;
    assert_eq!(strays(index.path()), [""; 0]);
    Ok(verified(index.path()))
}

#[test]
fn deleted_rows_never_come_back() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(1, 5000, 32, 10));
    let (index, query) = (scratch.index(Metric::L2, &rows), rows.row(0));
    let gone: Vec<u64> = rows.nearest(Metric::L2, query, 500, |_| true).into_iter().map(|(_, row)| row).collect();
    let reopened = after(&index, |writer| writer.delete(gone[..100].to_vec()))?;
    assert!(numbers(&reopened.search(query, &SearchOptions::top(10))?).iter().all(|id| !gone[..100].contains(id)));
    let reopened = after(&index, |writer| writer.delete(gone.clone()))?;
    for reader in [index.refresh()?, reopened] {
        for options in [SearchOptions::top(10), SearchOptions::top(10).effort(1)] {
            let ids = numbers(&reader.search(query, &options)?);
            assert!(ids.len() == 10 && ids.iter().all(|id| !gone.contains(id)), "{ids:?}");
        }
    }
    for emptied in [after(&index, |writer| writer.delete(0..5000u64))?, after(&index, IndexWriter::compact)?] {
        for options in [SearchOptions::top(10), SearchOptions::top(10).effort(1), SearchOptions::top(10).exact()] {
            assert!(emptied.is_empty() && emptied.search(query, &options)?.is_empty());
        }
    }
    let refilled = after(&index, |writer| writer.add(&rows.pick(0..1).source()))?;
    assert_eq!(refilled.search(query, &SearchOptions::top(10))?.ids(), [5000], "ids carry on from the highest used");
    Ok(())
}

/// Recall@10 when `budget` rows are scanned, between the two nearest efforts.
fn recall_at_budget(index: &Index, queries: &Rows, truth: &[Vec<(f64, u64)>], budget: f64) -> Outcome<f64> {
    let mut below = (0.0, 0.0);
    for effort in 1.. {
        let options = SearchOptions::top(10).effort(effort);
        let all = index.search_batch(&queries.values, &options)?;
        let scanned = all.iter().map(|hits| hits.stats().rows_scanned).sum::<u64>() as f64 / all.len() as f64;
        let found = recall(index, queries, truth, &options);
        if scanned >= budget {
            return Ok(below.1 + (found - below.1) * (budget - below.0) / (scanned - below.0));
        }
        below = (scanned, found);
    }
    unreachable!("a full scan passes any budget")
}

#[test]
fn rows_unlike_the_first_are_found_as_well_as_in_a_fresh_build() -> Outcome {
    let (scratch, first) = (Scratch::new(), Rows::blobs(2, 5000, 32, 10));
    let (more, queries) = Rows::blobs(3, 45_300, 32, 90).map(|_, _, value| 10.0 * value).hold_out(300);
    let all = Rows { values: [&first.values[..], &more.values].concat(), dim: 32 };
    let grown = after(&scratch.index(Metric::L2, &first), |writer| writer.add(&more.source()))?;
    let truth = all.truth(Metric::L2, &queries, 10);
    let fresh = recall_at_budget(&scratch.index(Metric::L2, &all), &queries, &truth, 800.0)?;
    let grown = recall_at_budget(&grown, &queries, &truth, 800.0)?;
    assert!(grown >= fresh - 0.03, "{grown} against {fresh}");
    Ok(())
}

fn grow_from_one_row(count: usize) -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(4, count + 200, 32, 200).hold_out(200));
    let (path, mut done) = (scratch.fresh(), 0);
    let mut writer = IndexWriter::create(&path, 32, &IndexBuilder::new())?;
    while done < count {
        let end = count.min(done + 1 + done / 3);
        writer.add(&rows.pick(done..end).source())?;
        writer.commit()?;
        done = end;
    }
    let truth = rows.truth(Metric::L2, &queries, 10);
    assert_eq!(shortfall(&verified(path), (&queries, &truth), |_| SearchOptions::top(10), [0.95, 0.01, 3.0]), None);
    Ok(())
}

#[test]
fn an_index_grown_from_one_row_meets_its_target() -> Outcome {
    grow_from_one_row(25_000)
}

#[test]
#[ignore = "slow: a million rows"]
fn an_index_grown_from_one_row_to_a_million_meets_its_target() -> Outcome {
    grow_from_one_row(1_000_000)
}

#[test]
fn a_replaced_row_appears_once_with_its_newest_vector() -> Outcome {
    let (scratch, mut rows) = (Scratch::new(), Rows::noise(5, 1000, 8));
    let index = scratch.index(Metric::L2, &rows);
    let check = |index: Index, rows: &Rows| {
        let truth = rows.nearest(Metric::L2, rows.row(42), 2000, |_| true);
        assert_eq!((index.len(), &index.get(42).unwrap().unwrap().vector[..]), (1000, rows.row(42)));
        assert_exact(&index.search(rows.row(42), &SearchOptions::top(2000)).unwrap(), &truth);
        assert_eq!(index.search(rows.row(42), &SearchOptions::top(1).effort(1)).unwrap().ids(), [42]);
    };
    for distant in [50.0, -70.0, 900.0] {
        rows.values[42 * 8..][..8].fill(distant);
        let row = rows.pick([42]);
        let refused = after(&index, |writer| writer.add(Input::from(&row.source()).ids(vec![42u64])));
        assert_mentions(refused.unwrap_err(), &["\"42\"", "--replace"]);
        check(after(&index, |writer| writer.upsert(Input::from(&row.source()).ids(vec![42u64])))?, &rows);
    }
    assert_eq!(index.refresh()?.info()?.health.deleted_rows, 3);
    check(after(&index, IndexWriter::compact)?, &rows);
    assert_eq!(index.refresh()?.info()?.health.deleted_rows, 0);
    Ok(())
}

#[test]
fn an_added_copy_scores_the_same_as_its_original() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(6, 4000, 40));
    for metric in METRICS {
        let index = after(&scratch.index(metric, &rows), |writer| writer.add(&rows.pick([77]).source()))?;
        let hits =
            index.search(&rows.pick([77]).map(|_, _, value| value + 0.01).values, &SearchOptions::top(2).effort(8))?;
        assert_eq!((numbers(&hits), hits.distances()[0]), (vec![77, 4000], hits.distances()[1]), "{metric}");
    }
    Ok(())
}

#[test]
fn many_small_commits_leave_few_files_unless_merging_is_off() -> Outcome {
    let (scratch, rows) = (Scratch::in_memory(), Rows::noise(7, 3000, 8));
    for (merge, commits) in [(true, 200), (false, 40)] {
        let index = scratch.index(Metric::L2, &rows);
        let mut writer = IndexWriter::open(index.path())?.auto_merge(merge);
        for commit in 0..commits {
            writer.add(Input::from(&rows.pick(0..10).source()).attribute("commit", vec![commit as i64; 10]))?;
            writer.delete([commit])?;
            writer.commit()?;
        }
        let (info, entries) = (verified(index.path()).info()?, names(index.path()).len());
        assert_eq!(info.rows, 3000 + 9 * commits);
        assert!(if merge { entries <= 30 && info.segments <= 4 } else { info.segments == 41 }, "{entries} {info:?}");
        writer.compact()?;
        writer.commit()?;
        let info = verified(index.path()).info()?;
        assert_eq!((info.rows, info.segments, info.parts), (3000 + 9 * commits, 1, 1));
    }
    Ok(())
}

#[test]
fn one_writer_holds_the_lock_and_its_uncommitted_changes_are_its_own() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(8, 100, 4));
    let index = after(&scratch.index(Metric::L2, &rows), |writer| {
        writer.set_tag("offset 7");
        Ok(())
    })?;
    let before = files(index.path());
    let mut writer = IndexWriter::open(index.path())?;
    writer.add(&rows.source())?;
    writer.set_tag("offset 8");
    assert!(matches!(IndexWriter::open(index.path()), Err(EcpError::Locked(_))));
    assert!(matches!(IndexBuilder::new().force(true).write(&rows.source(), index.path()), Err(EcpError::Locked(_))));
    assert_eq!((writer.len(), index.refresh()?.len()), (200, 100));
    drop(writer);
    assert!(files(index.path()) == before);
    let later = after(&index, |writer| writer.delete([1u64]))?;
    assert_eq!((later.tag(), later.generation()), (Some("offset 7"), index.generation() + 1));
    Ok(())
}

#[test]
fn a_writer_waits_until_the_lock_is_free_or_it_is_cancelled() -> Outcome {
    let scratch = Scratch::new();
    let index = scratch.index(Metric::L2, &Rows::noise(8, 100, 4));
    let patient = Resources::new().timeout(Duration::MAX);
    let own = IndexWriter::open(index.path())?;
    assert_mentions(IndexWriter::open_with(index.path(), patient.clone()).unwrap_err(), &["this thread"]);
    drop(own);
    let first = std::thread::scope(|scope| scope.spawn(|| IndexWriter::open(index.path())).join().unwrap())?;
    assert!(matches!(
        IndexWriter::open_with(index.path(), patient.clone().cancel_when(|| true)),
        Err(EcpError::Cancelled)
    ));
    // The callback runs between tries, so the first writer commits only once the second is waiting.
    let first = Mutex::new(Some(first));
    let finish_first = move || {
        let commit = |mut first: IndexWriter| first.delete([0u64]).and_then(|_| first.commit()).is_err();
        first.lock().unwrap().take().is_some_and(commit)
    };
    assert_eq!(IndexWriter::open_with(index.path(), patient.cancel_when(finish_first))?.len(), 99);
    Ok(())
}

#[test]
fn a_refused_add_changes_nothing_and_the_writer_carries_on() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(9, 100, 4));
    let index = scratch.build(&IndexBuilder::new(), Input::from(&rows.source()).attribute("n", vec![1i64; 100]));
    let (two, bad) = (rows.pick(0..2), rows.pick(0..2).map(|row, _, value| value / (1 - row) as f32));
    let index = after(&index, |writer| {
        let source = two.source();
        assert_mentions(writer.add(&Rows::noise(0, 2, 5).source()).unwrap_err(), &["5 dimensions"]);
        assert_mentions(writer.add(&bad.source()).unwrap_err(), &["row 1 "]);
        assert_mentions(writer.add(Input::from(&source).ids(vec!["a", "b"])).unwrap_err(), &["numbers"]);
        assert_mentions(writer.add(Input::from(&source).ids(vec![500u64])).unwrap_err(), &["1 value,", "2 rows"]);
        assert_mentions(writer.add(Input::from(&source).attribute("n", vec![0.5, 1.0])).unwrap_err(), &["type int"]);
        assert_eq!(writer.add(&source)?.first_id, Some(100));
        let summary = writer.upsert(Input::from(&bad.source()).ids(vec![5u64, 6]).skip_invalid(true))?;
        assert_eq!((summary.replaced, summary.skipped), (1, 1));
        Ok(())
    })?;
    assert_eq!((index.len(), &index.get(6)?.unwrap().vector[..]), (102, rows.row(6)));
    Ok(())
}

#[test]
fn an_invalid_row_never_takes_the_place_of_a_valid_one_with_its_id() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(10, 3, 4));
    let index = scratch.index(Metric::L2, &rows);
    let batch = rows.pick(0..2).map(|row, _, value| if row == 1 { f32::NAN } else { value });
    let index =
        after(&index, |writer| writer.upsert(Input::from(&batch.source()).ids(vec![2u64, 2]).skip_invalid(true)))?;
    assert!(index.get(2)?.is_some_and(|row| row.vector.iter().all(|value| value.is_finite())));
    Ok(())
}

#[test]
fn a_reader_keeps_its_commit_after_the_files_are_gone() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(11, 3000, 16, 10));
    let mapped = scratch.index(Metric::L2, &rows);
    let capped = Index::open_with(mapped.path(), &OpenOptions::new().memory(16 << 20))?;
    IndexBuilder::new().force(true).write(&Rows::noise(12, 10, 5).source(), mapped.path())?;
    for reader in [&mapped, &capped] {
        let truth = rows.nearest(Metric::L2, rows.row(3), 10, |_| true);
        assert_exact(&reader.search(rows.row(3), &SearchOptions::top(10).exact())?, &truth);
        assert_eq!(reader.search(rows.row(3), &SearchOptions::top(1).effort(2))?.ids(), [3]);
        assert_eq!((reader.refresh()?.len(), reader.refresh()?.dim()), (10, 5));
    }
    Ok(())
}

#[test]
fn a_moved_and_read_only_index_answers_the_same() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(13, 3000, 16, 10));
    let (index, moved) = (scratch.index(Metric::L2, &rows), scratch.root().join("another name"));
    let expected = index.search_batch(&rows.values[..1600], &SearchOptions::top(10))?;
    std::fs::rename(index.path(), &moved)?;
    let before = files(&moved);
    for file in before.keys() {
        std::fs::set_permissions(moved.join(file), PermissionsExt::from_mode(0o444))?;
    }
    std::fs::set_permissions(&moved, PermissionsExt::from_mode(0o555))?;
    // Permissions do not bind a superuser, so the storage refuses every change too.
    let frozen = ecp_core::internals::Location::watched(&moved, |op| panic!("a reader tried {op:?}"))?;
    verified(&moved);
    assert!(
        ecp_core::internals::open_index(&frozen)?.search_batch(&rows.values[..1600], &SearchOptions::top(10))?
            == expected
    );
    assert!(files(&moved) == before);
    Ok(std::fs::set_permissions(&moved, PermissionsExt::from_mode(0o755))?)
}
