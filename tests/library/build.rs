//! Builds on awkward rows, and with each option.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ecp_core::half::f16;
use ecp_core::*;

use crate::rows::*;
use crate::scratch::Scratch;

fn top(k: usize) -> SearchOptions {
    SearchOptions::top(k)
}

/// The rows that an export writes.
fn exported(index: &Index, what: Export) -> Outcome<Rows> {
    let path = index.path().with_extension("safetensors");
    index.export(what, &path, &WriteOptions::new().force(true))?;
    let source = EmbeddingsSource::open(&path, "")?;
    Ok(Rows { values: source.read_vecs(0, source.shape()?.0)?.into_iter().collect(), dim: index.dim() })
}

/// The leaf of each row.
fn assignments(index: &Index) -> Outcome<Vec<Id>> {
    let path = index.path().with_extension("npz");
    index.export(Export::Assignments, &path, &WriteOptions::new())?;
    Ok(Column::open(&[path], "leaf")?.read_ids()?)
}

/// Also checks that `info` gives the real largest leaf.
fn assert_only_copies_fill_four_times_the_target(index: &Index, rows: &Rows) -> Outcome {
    let (mut leaves, sizes) = (BTreeMap::<_, Vec<_>>::new(), index.info()?.leaf_size);
    for (row, leaf) in rows.iter().zip(assignments(index)?) {
        leaves.entry(leaf.to_string()).or_default().push(row);
    }
    for rows in leaves.values().filter(|rows| rows.len() > 4 * sizes.target) {
        assert!(rows.iter().all(|row| *row == rows[0]), "a leaf has {} rows, for {}", rows.len(), sizes.target);
    }
    assert_eq!(leaves.values().map(Vec::len).max(), Some(sizes.max as usize));
    assert_eq!(sizes.histogram.iter().map(|bar| bar.leaves as usize).sum::<usize>(), leaves.len());
    Ok(())
}

/// Nine rows in ten are copies of row 1.
fn mostly_copies() -> Rows {
    Rows::noise(1, 20_000, 64).pick((0..20_000).map(|row| if row % 10 == 0 { row } else { 1 }))
}

/// Rows and queries, of which four in five lie in a blob a thousandth as wide as the rest.
fn tight_blob() -> (Rows, Rows) {
    Rows::noise(3, 50_100, 32).map(|row, _, value| if row % 5 == 0 { value } else { 3.0 + 1e-3 * value }).hold_out(100)
}

/// Their lengths span four powers of ten.
fn rows_of_many_lengths() -> Rows {
    Rows::noise(5, 20_000, 64).map(|row, _, value| value * (10f32.powf((row % 101) as f32 / 25.0 - 2.0) / 8.0))
}

#[test]
fn copies_of_one_row_get_a_leaf_to_themselves() -> Outcome {
    // Rows of zeros lie in the midst of the others, many of which are nearer to them than to any other centroid.
    let zeros = Rows::noise(1, 8000, 64).map(|row, _, value| if row % 3 == 0 { value } else { 0.0 });
    for rows in [mostly_copies(), zeros] {
        assert_only_copies_fill_four_times_the_target(&Scratch::new().index(Metric::L2, &rows), &rows)?;
    }
    Ok(())
}

#[test]
fn a_tight_blob_is_split_into_leaves_of_bounded_size() -> Outcome {
    let rows = tight_blob().0;
    // A tree that may not deepen has its leaves cut after filing.
    for builder in [IndexBuilder::new(), IndexBuilder::new().leaf_size(500), IndexBuilder::new().levels(1)] {
        assert_only_copies_fill_four_times_the_target(&Scratch::new().build(&builder, &rows.source()), &rows)?;
    }
    Ok(())
}

#[test]
fn rows_of_many_lengths_are_split_into_leaves_of_bounded_size() -> Outcome {
    let rows = rows_of_many_lengths();
    assert_only_copies_fill_four_times_the_target(&Scratch::new().index(Metric::Ip, &rows), &rows)
}

#[test]
fn a_few_leaves_hold_the_neighbours_at_every_scale() {
    // Points of a plane round 10 cities, each half as wide as the last.
    let (scratch, cities) = (Scratch::new(), Rows::noise(17, 10, 2));
    let place =
        |row: usize, column: usize, value: f32| cities.row(row % 10)[column] + value / (64 << (row % 10)) as f32;
    let (rows, queries) = Rows::noise(18, 30_200, 2).map(place).hold_out(200);
    let (index, truth) = (scratch.index(Metric::L2, &rows), rows.truth(Metric::L2, &queries, 10));
    let found = recall(&index, &queries, &truth, &top(10).effort(6));
    assert!(found >= 0.98, "{found}");
}

#[test]
fn long_rows_are_found_whether_trained_on_or_added() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(19, 12_100, 32, 60).hold_out(100));
    for (count, factor) in [(1, 1e3), (5, 1e7), (50, 3.0), (50, 10.0), (600, 4.0)] {
        let rows = rows.map(|row, _, value| if row < 12_000 - count { value } else { factor * value });
        let grown = scratch.index(Metric::Ip, &rows.pick(0..12_000 - count));
        let mut writer = IndexWriter::open(grown.path())?;
        writer.add(&rows.pick(12_000 - count..12_000).source())?;
        writer.commit()?;
        let given = IndexBuilder::new().metric(Metric::Ip).centroids(&rows.pick(0..120).source())?;
        for index in [verified(grown.path()), scratch.index(Metric::Ip, &rows), scratch.build(&given, &rows.source())] {
            let found = recall(&index, &queries, &rows.truth(Metric::Ip, &queries, 10), &top(10).effort(12));
            assert!(found >= 0.95, "{count} rows, {factor} times as long: {found}");
        }
    }
    Ok(())
}

#[test]
fn copies_of_one_row_do_not_hide_the_other_rows() -> Outcome {
    let (scratch, rows) = (Scratch::new(), mostly_copies());
    let index = scratch.index(Metric::L2, &rows);
    let all = numbers(&index.search(rows.row(1), &top(30_000))?);
    assert_eq!((all.len(), BTreeSet::from_iter(all).len()), (20_000, 20_000));
    for row in (0..20_000).step_by(10) {
        assert_eq!(index.search(rows.row(row), &top(10))?.ids()[0], row as u64);
    }
    Ok(())
}

#[test]
fn identical_rows_report_the_real_number_of_leaves() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(2, 1, 16).pick([0; 5000]));
    let index = scratch.build(&IndexBuilder::new().leaf_size(5000 / 300), &rows.source());
    assert_eq!(index.info()?.leaves, 1);
    let hits = index.search(rows.row(0), &top(10))?;
    assert_eq!((numbers(&hits), hits.distances()), ((0..10).collect(), &[0.0; 10][..]));
    Ok(())
}

#[test]
fn a_tight_blob_is_searched_to_the_target() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), tight_blob());
    let index = scratch.build(&IndexBuilder::new().leaf_size(500), &rows.source());
    let sizes = index.info()?.leaf_size;
    assert!(0 < sizes.min && sizes.min <= sizes.median && sizes.median <= sizes.max, "{sizes:?}");
    let truth = rows.truth(Metric::L2, &queries, 10);
    assert_eq!(shortfall(&index, (&queries, &truth), |_| top(10), [0.95, 0.02, 3.0]), None);
    Ok(())
}

#[test]
fn the_order_of_the_rows_does_not_change_recall() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(4, 50_400, 32, 50).hold_out(400));
    let truth = rows.truth(Metric::L2, &queries, 10);
    let dealt: Vec<usize> = (0..rows.len()).collect();
    let (mut sorted, mut shuffled) = (dealt.clone(), dealt.clone());
    sorted.sort_by_key(|row| row % 50);
    fastrand::Rng::with_seed(4).shuffle(&mut shuffled);
    let [shuffled, sorted, dealt] = [shuffled, sorted, dealt].map(|order| {
        let (ids, rows) = (order.iter().map(|row| *row as u64).collect::<Vec<_>>(), rows.pick(order));
        recall(&scratch.build(&IndexBuilder::new(), Input::from(&rows.source()).ids(ids)), &queries, &truth, &top(10))
    });
    assert!((sorted - shuffled).abs() <= 0.02 && (dealt - shuffled).abs() <= 0.02, "{shuffled} {sorted} {dealt}");
    Ok(())
}

#[test]
fn inner_products_use_the_original_norms() -> Outcome {
    let (scratch, rows, queries) = (Scratch::new(), rows_of_many_lengths(), Rows::noise(6, 100, 64));
    let (index, truth) = (scratch.index(Metric::Ip, &rows), rows.truth(Metric::Ip, &queries, 10));
    for (query, truth) in queries.iter().zip(&truth) {
        assert_exact(&index.search(query, &top(10).effort(usize::MAX))?, truth);
    }
    let got = delivered(&index, &queries, &truth, |_| top(10));
    assert!(got.recall >= 0.94 && got.scanned < rows.len() as f64 / 10.0, "{got:?}");
    Ok(())
}

#[test]
fn nan_and_infinity_are_named_or_skipped() -> Outcome {
    let (scratch, mut rows) = (Scratch::new(), Rows::noise(7, 2000, 16));
    (rows.values[7 * 16 + 3], rows.values[900 * 16]) = (f32::NAN, f32::INFINITY);
    let (path, source) = (scratch.fresh(), rows.source());
    assert_mentions(IndexBuilder::new().write(&source, &path).unwrap_err(), &["row 7 ", "NaN", "--skip-invalid"]);
    assert!(!path.exists());

    let summary = IndexBuilder::new().write(Input::from(&source).skip_invalid(true), &path)?;
    let index = verified(&path);
    assert_eq!((summary.rows, summary.skipped, index.get(7)?, index.get(900)?), (1998, 2, None, None));
    assert!(exported(&index, Export::Centroids)?.values.iter().all(|value| value.is_finite()));
    let queries = rows.pick([6, 8, 901, 1999, 0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13, 14]);
    for (query, hits) in queries.iter().zip(index.search_batch(&queries.values, &top(2000).exact())?) {
        assert_exact(&hits, &rows.nearest(Metric::L2, query, 2000, |row| row != 7 && row != 900));
    }
    Ok(())
}

#[test]
fn rows_that_are_all_invalid_leave_no_index() {
    let scratch = Scratch::new();
    for count in [1, 3000] {
        let rows = Rows::from_fn(count, 8, |_, _| f32::NAN);
        let error = IndexBuilder::new().write(Input::from(&rows.source()).skip_invalid(true), scratch.fresh());
        assert_mentions(error.unwrap_err(), &["invalid"]);
        assert!(names(scratch.root()).is_empty());
    }
}

#[test]
fn large_f16_values_search_as_well_as_f32() -> Outcome {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(8));
    let (rows, queries) =
        Rows::from_fn(4296, 32, |_, _| f16::from_f32(500.0 + 59_500.0 * rng.f32()).to_f32()).hold_out(200);
    let halves: Vec<f16> = rows.values.iter().map(|value| f16::from_f32(*value)).collect();
    let (builder, truth) = (IndexBuilder::new().leaf_size(512), rows.truth(Metric::L2, &queries, 10));
    let narrow = scratch.build(&builder, &EmbeddingsSource::from_slice(&halves, 32)?);
    assert_eq!(narrow.dtype(), EmbeddingDtype::F16);
    assert!(exported(&narrow, Export::Centroids)?.values.iter().all(|value| value.is_finite()));
    assert_exact(&narrow.search(queries.row(0), &top(10).exact())?, &truth[0]);
    let [narrow, wide] = [narrow, scratch.build(&builder, &rows.source())]
        .map(|index| recall(&index, &queries, &truth, &top(10).effort(4)));
    assert!((narrow - wide).abs() <= 0.01, "{narrow} {wide}");
    Ok(())
}

#[test]
fn threads_do_not_change_a_byte_and_the_seed_does() {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(9, 20_000, 32, 40));
    let build = |seed, threads| scratch.build(&IndexBuilder::new().seed(seed).threads(threads), &rows.source());
    let first = build(7, 1);
    for threads in [1, 2, 2, 8, 8] {
        assert_same_files(first.path(), build(7, threads).path());
    }
    assert!(files(first.path()) != files(build(8, 2).path()));
}

#[test]
fn a_few_rows_all_come_back_and_none_is_an_error() -> Outcome {
    let scratch = Scratch::new();
    for (metric, count) in METRICS.into_iter().flat_map(|metric| [1, 2, 50].map(|count| (metric, count))) {
        let rows = Rows::noise(10, count, 12);
        let index = scratch.build(&IndexBuilder::new().metric(metric).leaf_size(1), &rows.source());
        for options in [top(100), top(100).effort(1)] {
            assert_exact(&index.search(&[0.5; 12], &options)?, &rows.nearest(metric, &[0.5; 12], 100, |_| true));
        }
    }
    assert_mentions(
        IndexBuilder::new().write(&Rows::noise(0, 0, 12).source(), scratch.fresh()).unwrap_err(),
        &["0 rows"],
    );
    Ok(())
}

#[test]
fn trees_of_any_depth_and_random_leaders_meet_the_target() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(11, 12_200, 24, 60).hold_out(200));
    let truth = rows.truth(Metric::L2, &queries, 10);
    for (levels, leaders) in [(1, Leaders::Kmeans), (3, Leaders::Kmeans), (4, Leaders::Kmeans), (3, Leaders::Random)] {
        let index = scratch.build(&IndexBuilder::new().leaf_size(32).levels(levels).leaders(leaders), &rows.source());
        let (info, found) = (index.info()?, recall(&index, &queries, &truth, &top(10)));
        assert_eq!((info.levels, info.leaders), (levels, leaders));
        assert!(found >= 0.93, "{levels} levels of {leaders}: {found}");
    }
    Ok(())
}

#[test]
fn given_centroids_are_the_leaves_and_come_back_unchanged() -> Outcome {
    let (scratch, centroids) = (Scratch::new(), Rows::noise(12, 300, 24));
    let rows = Rows::noise(13, 6000, 24).map(|row, column, value| centroids.row(row % 300)[column] + 0.02 * value);
    let index = scratch.build(&IndexBuilder::new().centroids(&centroids.source())?, &rows.source());
    assert_eq!(exported(&index, Export::Centroids)?.values, centroids.values);
    let leaves = assignments(&index)?;
    let agreeing = (0..).zip(&leaves).filter(|(row, leaf)| **leaf == row % 300).count();
    assert!(agreeing >= 5940, "{agreeing} of 6000 rows are under their own centroid");
    let error = IndexBuilder::new().centroids(&Rows::noise(0, 3, 5).source())?.write(&rows.source(), scratch.fresh());
    assert_mentions(error.unwrap_err(), &["5 dimensions", "24"]);
    Ok(())
}

#[test]
fn distances_are_exact_for_the_stored_type() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(14, 1500, 20));
    let halves = rows.map(|_, _, value| f16::from_f32(value).to_f32());
    let brains = rows.map(|_, _, value| half::bf16::from_f32(value).to_f32());
    for (dtype, stored) in [(EmbeddingDtype::F16, halves), (EmbeddingDtype::Bf16, brains)] {
        let index = scratch.build(&IndexBuilder::new().store(dtype), &rows.source());
        assert_eq!(exported(&index, Export::Vectors)?.values, stored.values);
        let truth = stored.nearest(Metric::L2, &[0.3; 20], 10, |_| true);
        assert_exact(&index.search(&[0.3; 20], &top(10).exact())?, &truth);
    }
    let huge = rows.map(|row, _, value| if row == 5 { 1e6 } else { value });
    let error = IndexBuilder::new().store(EmbeddingDtype::F16).write(&huge.source(), scratch.fresh());
    assert_mentions(error.unwrap_err(), &["row 5 ", "f16"]);
    Ok(())
}

#[test]
fn only_an_index_is_ever_replaced_and_only_by_force() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::noise(15, 100, 4));
    let (index, force) = (scratch.index(Metric::L2, &rows), IndexBuilder::new().force(true));
    assert_mentions(IndexBuilder::new().write(&rows.source(), index.path()).unwrap_err(), &["--force"]);
    assert_eq!(force.build(&rows.pick(0..7).source(), index.path())?.len(), 7);
    assert_eq!(strays(index.path()), [""; 0]);

    for name in ["notes.txt", "zarr.json"] {
        let folder = scratch.fresh();
        std::fs::create_dir(&folder)?;
        std::fs::write(folder.join(name), r#"{"zarr_format":3,"node_type":"group"}"#)?;
        let before = files(&folder);
        for path in [folder.join(name), folder.clone()] {
            assert_mentions(force.write(&rows.source(), path).unwrap_err(), &["not an ecp index"]);
        }
        assert_eq!(files(&folder), before);
    }
    Ok(())
}

#[test]
fn a_build_cancelled_in_any_stage_leaves_nothing() -> Outcome {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(16, 5000, 16, 20));
    let (source, seen) = (rows.source(), Arc::new(Mutex::new(Vec::new())));
    let input = Input::from(&source).ids((0..5000u64).rev().collect::<Vec<_>>());
    let log = seen.clone();
    let builder = IndexBuilder::new().on_progress(move |progress| log.lock().unwrap().push(progress));
    let finished = scratch.build(&builder, &input);
    for stage in [Stage::Ids, Stage::Sample, Stage::Train, Stage::Encode, Stage::Calibrate] {
        assert!(seen.lock().unwrap().iter().any(|seen| seen.stage == stage && seen.done == seen.total), "{stage}");
        let reached = Arc::new(AtomicBool::new(false));
        let flag = reached.clone();
        let builder = IndexBuilder::new()
            .on_progress(move |progress| _ = flag.fetch_or(progress.stage == stage, Ordering::Relaxed))
            .cancel_when(move || reached.load(Ordering::Relaxed));
        let (path, before) = (scratch.fresh(), files(finished.path()));
        assert!(matches!(builder.write(&input, &path), Err(EcpError::Cancelled)) && !path.exists(), "{stage}");
        assert!(matches!(builder.force(true).write(&input, finished.path()), Err(EcpError::Cancelled)));
        assert!(files(finished.path()) == before);
    }
    Ok(())
}
