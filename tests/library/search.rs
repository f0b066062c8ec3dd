//! Distances, ties, and the ways of asking.

use ecp_core::{Filter, Index, IndexBuilder, IndexWriter, Metric, OpenOptions, SearchOptions, Warm};

use crate::rows::*;
use crate::scratch::Scratch;

#[test]
fn zero_vectors_are_at_cosine_distance_one_from_everything() -> Outcome {
    let rows = Rows::noise(1, 1000, 16).map(|row, _, value| if row % 200 == 3 { 0.0 } else { value });
    let scratch = Scratch::new();
    let index = scratch.index(Metric::Cosine, &rows);
    for options in [SearchOptions::top(1000), SearchOptions::top(1000).effort(1)] {
        assert_exact(&index.search(rows.row(0), &options)?, &rows.nearest(Metric::Cosine, rows.row(0), 1000, |_| true));
    }
    for query in Rows::noise(2, 50, 16).iter() {
        assert!(index.search(query, &SearchOptions::top(10).effort(2))?.distances().iter().all(|found| *found < 1.0));
    }
    let hits = index.search(&[0.0; 16], &SearchOptions::top(5))?;
    assert_eq!((numbers(&hits), hits.distances()), (vec![0, 1, 2, 3, 4], &[1.0; 5][..]));
    Ok(())
}

#[test]
fn a_large_offset_changes_no_l2_answer() -> Outcome {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(3));
    let plain = Rows::from_fn(5200, 32, |_, _| f32::from(rng.u8(..=100)));
    let [(near, near_recall), (far, far_recall)] = [0.0, 1e6].map(|offset| {
        let (rows, queries) = plain.map(|_, _, value| value + offset).hold_out(200);
        let (index, truth) = (scratch.index(Metric::L2, &rows), rows.truth(Metric::L2, &queries, 10));
        let all = index.search_batch(&queries.values, &SearchOptions::top(10).exact()).unwrap();
        all.iter().zip(&truth).for_each(|(hits, truth)| assert_exact(hits, truth));
        let at = |options: SearchOptions| recall(&index, &queries, &truth, &options);
        (all, [at(SearchOptions::top(10)), at(SearchOptions::top(10).effort(8))])
    });
    assert!(near == far);
    assert!(near_recall.iter().zip(far_recall).all(|(a, b)| (a - b).abs() <= 0.02), "{near_recall:?} {far_recall:?}");
    Ok(())
}

#[test]
fn ties_come_in_the_order_of_insertion() -> Outcome {
    // Every fifth row is a unit vector along an axis, one way or the other.
    let rows = Rows::from_fn(1000, 100, |row, column| match (row % 5, column == row / 10) {
        (0, true) => 1.0 - (row % 10) as f32 * 0.4,
        (0, false) => 0.0,
        _ => 1.0 + (row * column % 7) as f32,
    });
    let (scratch, ids) = (Scratch::new(), (0..1000u64).rev().collect::<Vec<_>>());
    let index = scratch.build(&IndexBuilder::new().leaf_size(16), ecp_core::Input::from(&rows.source()).ids(ids));
    let first = |k: u64| (0..k).map(|tie| 999 - 5 * tie).collect::<Vec<_>>();
    for k in [5, 6, 50] {
        let options = SearchOptions::top(k as usize).exact();
        assert_eq!(numbers(&index.search(&[0.0; 100], &options)?), first(k));
        assert!(index.search_batch(&[0.0; 3200], &options)?.iter().all(|hits| numbers(hits) == first(k)));
        assert_eq!(numbers(&index.cursor(&[0.0; 100], &options)?.next_page(k as usize)?), first(k));
    }
    Ok(())
}

#[test]
fn wide_rows_find_themselves() -> Outcome {
    let scratch = Scratch::new();
    for dim in [1024, 1536, 4096] {
        // Rows of one sign, and along one axis, push the sums of the code scan to their extremes.
        let rows = Rows::noise(4, 2000, dim).map(|row, column, value| match row {
            0 => 3.0,
            1 => -3.0,
            2 => 100.0 * f32::from(column == 0),
            _ => value,
        });
        let index = scratch.index(Metric::L2, &rows);
        for (row, hits) in (0..).zip(index.search_batch(&rows.values, &SearchOptions::top(1).effort(4))?) {
            assert_eq!((numbers(&hits), hits.distances()), (vec![row], &[0.0][..]), "{dim} dimensions");
        }
    }
    Ok(())
}

#[test]
fn an_exact_batch_equals_one_query_at_a_time_and_brute_force() -> Outcome {
    let scratch = Scratch::new();
    for (metric, dim) in METRICS.into_iter().flat_map(|metric| [(metric, 3), (metric, 70)]) {
        let scale = |row: usize| if row.is_multiple_of(97) { 0.0 } else { [0.05, 1.0, 4.0][row % 3] };
        let (rows, queries) = Rows::blobs(5, 3100, dim, 9).map(|row, _, value| value * scale(row)).hold_out(100);
        let index = scratch.index(metric, &rows);
        let mut writer = IndexWriter::open(index.path())?;
        writer.delete((0..3000u64).step_by(7))?;
        writer.commit()?;
        let (index, options) = (index.refresh()?, SearchOptions::top(20).exact().filter(Filter::exclude(0..100u64)));
        for (query, hits) in queries.iter().zip(index.search_batch(&queries.values, &options)?) {
            assert_eq!(hits, index.search(query, &options)?, "{metric}, {dim} dimensions");
            assert_exact(&hits, &rows.nearest(metric, query, 20, |row| row >= 100 && row % 7 != 0));
        }
    }
    Ok(())
}

#[test]
fn threads_batches_and_a_memory_cap_give_the_same_answers() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(6, 30_300, 96, 100).hold_out(300));
    let (index, options) = (scratch.index(Metric::Cosine, &rows), SearchOptions::top(10));
    let singly = |index: &Index| queries.iter().map(|query| index.search(query, &options).unwrap()).collect::<Vec<_>>();
    let (expected, capped) = (singly(&index), Index::open_with(index.path(), &OpenOptions::new().memory(8 << 20))?);
    assert!(expected.iter().map(|hits| hits.stats()).all(|stats| stats.leaves > 0 && stats.rows_scanned < 30_000));
    for reader in [&index, &capped] {
        reader.warm(Warm::All)?;
        assert!(reader.search_batch(&queries.values, &options.clone().threads(3))? == expected);
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| assert!(singly(reader) == expected))));
    }
    assert_mentions(Index::open_with(index.path(), &OpenOptions::new().memory(1000)).unwrap_err(), &["MiB or more"]);
    Ok(())
}

#[test]
fn a_batch_that_is_reordered_answers_each_query_in_its_place() -> Outcome {
    // Queries are grouped only where the codes are too many for the CPU's cache.
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(7, 281_500, 192, 60).hold_out(1500));
    let index = scratch.index(Metric::L2, &rows);
    let mut writer = IndexWriter::open(index.path())?;
    writer.delete((0..280_000u64).step_by(50))?;
    writer.commit()?;
    let (index, top) = (index.refresh()?, SearchOptions::top(5).threads(1));
    let even = index.prepare(&ecp_core::Filter::only((0..30_000).step_by(2)))?;
    // Few leaves are scanned a query at a time, and many by more than one group.
    for options in [top.clone().effort(2), top.clone().effort(30), top.clone(), top.filter(even)] {
        let singly = queries.iter().map(|query| index.search(query, &options)).collect::<Result<Vec<_>, _>>()?;
        assert!(index.search_batch(&queries.values, &options)? == singly);
    }
    let spoiled = queries.map(|row, _, value| if row % 700 == 699 { f32::NAN } else { value });
    assert_mentions(index.search_batch(&spoiled.values, &SearchOptions::top(5)).unwrap_err(), &["row 699"]);
    Ok(())
}

#[test]
fn a_radius_returns_the_rows_within_it() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(7, 20_050, 32, 80).hold_out(50));
    for metric in METRICS {
        let (index, mut found, mut sought, mut scanned) = (scratch.index(metric, &rows), 0, 0, 0);
        for (number, (query, truth)) in queries.iter().zip(rows.truth(metric, &queries, 160)).enumerate() {
            let within = 1 + 3 * number;
            let radius = ((truth[within - 1].0 + truth[within].0) / 2.0) as f32;
            let options = SearchOptions::default().radius(radius);
            assert_exact(&index.search(query, &options.clone().exact())?, &truth[..within]);
            assert_eq!(index.search(query, &SearchOptions::top(4).radius(radius).exact())?.len(), within.min(4));
            let hits = index.search(query, &options)?;
            assert!(hits.distances().iter().all(|distance| *distance <= radius));
            (found, sought, scanned) = (found + hits.len(), sought + within, scanned + hits.stats().rows_scanned);
        }
        assert!(found as f64 >= 0.94 * sought as f64, "{metric}: {found} of {sought}");
        assert!(scanned as usize / queries.len() < rows.len() / 10, "{metric}: {scanned} codes");
    }
    Ok(())
}

#[test]
fn searching_with_stored_rows_leaves_each_out_of_its_own_answer() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(8, 1500, 12, 10).pick((0..1500).chain([40])));
    let index = scratch.index(Metric::L2, &rows);
    let (mut next, options) = (0, SearchOptions::top(3).exact());
    for part in 0..3 {
        index.search_self_part(part, 3, &options, |id, hits| {
            assert_eq!((&id, &hits), (&(next as u64).into(), &index.search_by_id(&id, &options)?));
            assert_exact(&hits, &rows.nearest(Metric::L2, rows.row(next), 3, |row| row != next));
            next += 1;
            Ok(())
        })?;
    }
    assert_eq!(next, 1501);
    let mut twins = Vec::new();
    index.search_self(&SearchOptions::default().radius(1e-6), |id, hits| {
        twins.extend(numbers(&hits).into_iter().map(|twin| (id.as_u64().unwrap(), twin)));
        Ok(())
    })?;
    assert_eq!(twins, [(40, 1500), (1500, 40)]);
    Ok(())
}

#[test]
fn odd_requests_get_a_clear_error_or_the_natural_answer() -> Outcome {
    let (scratch, top) = (Scratch::new(), SearchOptions::top);
    let index = scratch.index(Metric::L2, &Rows::noise(9, 3000, 4));
    assert_mentions(index.search(&[1.0; 5], &top(1)).unwrap_err(), &["5 dimensions", "has 4"]);
    assert_mentions(index.search(&[f32::NAN; 4], &top(1)).unwrap_err(), &["NaN"]);
    assert_mentions(index.search_batch(&[[0.0; 4], [f32::INFINITY; 4]].concat(), &top(1)).unwrap_err(), &["row 1"]);
    assert_mentions(index.search_by_id(3000, &top(1)).unwrap_err(), &["3000"]);
    for options in [top(1).recall(0.0), top(1).recall(1.5), top(1).recall(f64::NAN), top(1).effort(0)] {
        assert!(matches!(index.search(&[1.0; 4], &options), Err(ecp_core::EcpError::InvalidInput(_))));
    }
    for (k, hits) in [(0, 0), (3001, 3000), (usize::MAX, 3000)] {
        for options in [top(k), top(k).effort(1), top(k).exact()] {
            assert!(index.search_batch(&[1.0; 80], &options)?.iter().all(|found| found.len() == hits));
        }
    }
    assert!(index.search_batch(&[], &top(1))?.is_empty());
    Ok(())
}
