//! Cursors, live and saved.

use std::collections::BTreeSet;

use ecp_core::{Cursor, Filter, Index, IndexWriter, Input, Metric, SearchOptions};

use crate::rows::*;
use crate::scratch::Scratch;

/// The ids of all remaining pages, sorted.
fn drain(cursor: &mut Cursor, size: usize) -> Outcome<Vec<u64>> {
    let mut ids = Vec::new();
    while !cursor.is_done() {
        let page = cursor.next_page(size)?;
        assert!(page.distances().is_sorted() && (page.len() == size || cursor.is_done()));
        ids.extend(numbers(&page));
    }
    assert!(cursor.next_page(size)?.is_empty());
    ids.sort_unstable();
    Ok(ids)
}

#[test]
fn pages_return_every_eligible_row_once() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(1, 10_000, 48, 30));
    let (index, thirds) = (scratch.index(Metric::L2, &rows), || (0..10_000u64).step_by(3));
    for options in [SearchOptions::default(), SearchOptions::default().effort(2), SearchOptions::default().exact()] {
        assert_eq!(drain(&mut index.cursor(&[0.1; 48], &options)?, 7)?, (0..10_000).collect::<Vec<_>>());
        for filter in [Filter::only(thirds()), index.prepare(&Filter::only(thirds()))?] {
            let mut cursor = index.cursor(rows.row(5), &options.clone().filter(filter))?;
            assert_eq!(drain(&mut cursor, 7)?, thirds().collect::<Vec<_>>());
        }
    }
    Ok(())
}

#[test]
fn early_pages_meet_the_target_without_redoing_work() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(2, 20_100, 48, 200).hold_out(100));
    let (index, mut found, mut paged, mut afresh) = (scratch.index(Metric::L2, &rows), 0, 0, 0);
    for (query, truth) in queries.iter().zip(rows.truth(Metric::L2, &queries, 50)) {
        let mut cursor = index.cursor(query, &SearchOptions::default())?;
        for pages in 1..=5 {
            let page = cursor.next_page(10)?;
            found += truth.iter().filter(|(_, row)| numbers(&page).contains(row)).count();
            paged += page.stats().rows_scanned;
            afresh += index.search(query, &SearchOptions::top(10 * pages))?.stats().rows_scanned;
        }
    }
    assert!(found >= 4650 && 2 * paged < afresh, "found {found} of 5000, scanning {paged} against {afresh}");
    Ok(())
}

#[test]
fn exclusions_between_pages_combine_with_a_filter_and_a_radius() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(3, 6000, 16, 12));
    let index = scratch.index(Metric::L2, &rows);
    let truth = rows.nearest(Metric::L2, rows.row(0), 201, |row| row % 2 == 0 && row != 0);
    let even = Filter::predicate(|id| id.as_u64().is_some_and(|id| id % 2 == 0));
    let options = SearchOptions::default().exact().filter(even).radius(((truth[199].0 + truth[200].0) / 2.0) as f32);
    let mut cursor = index.cursor_by_id(0, &options)?;
    assert_exact(&cursor.next_page(10)?, &truth[..10]);
    cursor.exclude(truth[10..50].iter().map(|(_, row)| *row))?;
    let rest: Vec<u64> = BTreeSet::from_iter(truth[50..200].iter().map(|(_, row)| *row)).into_iter().collect();
    assert_eq!(drain(&mut index.resume(&cursor.save(), &options)?, 9)?, rest);
    assert_eq!(drain(&mut cursor, 9)?, rest);
    Ok(())
}

#[test]
fn a_live_cursor_keeps_its_commit_and_a_saved_one_moves_to_the_newest() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(4, 4000, 16, 12));
    let (index, options) = (scratch.index(Metric::Cosine, &rows), SearchOptions::default());
    let mut live = index.cursor(rows.row(9), &options)?;
    let (first, saved) = (numbers(&live.next_page(20)?), live.save());

    let mut writer = IndexWriter::open(index.path())?;
    writer.delete(0..1000u64)?;
    writer.upsert(Input::from(&rows.pick([9, 9]).source()).ids(vec![first[0], 7000]))?;
    writer.retrain()?;
    writer.commit()?;

    let unseen = |id: &u64| !first.contains(id);
    let rest = std::thread::spawn(move || drain(&mut live, 100).unwrap()).join().unwrap();
    assert_eq!(rest, (0..4000).filter(unseen).collect::<Vec<_>>());
    let mut resumed = verified(index.path()).resume(&saved, &options)?;
    assert_eq!(drain(&mut resumed, 100)?, (1000..4000).chain([7000]).filter(unseen).collect::<Vec<_>>());
    assert_mentions(index.resume(&saved[..saved.len() - 1], &options).unwrap_err(), &["damaged"]);
    Ok(())
}

#[test]
fn a_cursor_of_version_one_resumes_and_is_bound_from_then_on() -> Outcome {
    let index = Index::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/cosine.ecp"))?;
    let saved = serde_json::json!({"ecp_cursor": 1, "query": vec![1.0; 70], "spent": ["doc ö0", "doc ö2"]});
    let options = SearchOptions::default().filter("n<-6".parse()?);
    let mut cursor = index.resume(saved.to_string().as_bytes(), &options)?;
    assert_eq!(cursor.next_page(10)?.ids(), ["doc ö1"]);
    assert!(index.resume(&cursor.save(), &options)?.next_page(10)?.is_empty());
    assert_mentions(index.resume(&cursor.save(), &SearchOptions::default()).unwrap_err(), &["made under a filter"]);
    Ok(())
}
