//! Recall targets and what they cost, on queries that the index has not seen.

use ecp_core::{Filter, Index, IndexWriter, Metric, SearchOptions};

use crate::rows::*;
use crate::scratch::Scratch;

/// How far short of a target queries may fall, and their leaves as a multiple of the fewest that reach it.
const LIKE_THE_ROWS: [f64; 2] = [0.01, 1.5];
const UNLIKE: [f64; 2] = [0.02, 3.0];
const MEANS: [f64; 2] = [0.03, 5.0];

/// What is wrong with the recall at each usual `k` and target, and with the work at the defaults. Each query is denied
/// its `seen` nearest rows.
fn faults(index: &Index, rows: &Rows, queries: &Rows, seen: usize, bounds: [f64; 2]) -> Vec<String> {
    faults_where(index, rows, queries, seen, bounds, |k, target| (k, target) == (10, 0.95))
}

/// The same, with the work bounded for each `k` and target that `is_bounded`.
fn faults_where(
    index: &Index,
    rows: &Rows,
    queries: &Rows,
    seen: usize,
    [slack, waste]: [f64; 2],
    is_bounded: fn(usize, f64) -> bool,
) -> Vec<String> {
    let mut truth = rows.truth(index.metric(), queries, seen + 100);
    let seen: Vec<Vec<u64>> = truth.iter_mut().map(|truth| truth.drain(..seen).map(|(_, row)| row).collect()).collect();
    let mut faults = Vec::new();
    for k in [1, 10, 100] {
        let options = |number: usize| match &seen[number][..] {
            [] => SearchOptions::top(k),
            seen => SearchOptions::top(k).filter(Filter::exclude(seen.iter().copied())),
        };
        for (target, slack) in [(0.9, slack), (0.95, slack), (0.99, 0.015)] {
            let waste = if is_bounded(k, target) { waste } else { f64::INFINITY };
            faults.extend(shortfall(index, (queries, &truth), options, [target, slack, waste]));
        }
    }
    faults.into_iter().map(|fault| format!("{} {fault}", index.metric())).collect()
}

/// Each row is the sum of four words, two of them of its topic. Also returns a thousand of the words.
fn passages(count: usize) -> (Rows, Rows) {
    let (words, mut rng) = (Rows::blobs(11, 6000, 64, 200), fastrand::Rng::with_seed(12));
    let mut passage = || {
        let topic = rng.usize(..200);
        [topic + 200 * rng.usize(..30), topic + 200 * rng.usize(..30), rng.usize(..6000), rng.usize(..6000)]
    };
    let chosen: Vec<[usize; 4]> = (0..count).map(|_| passage()).collect();
    let rows = Rows::from_fn(count, 64, |row, column| chosen[row].iter().map(|word| words.row(*word)[column]).sum());
    (rows, words.pick(0..1000))
}

#[test]
fn queries_like_the_rows_meet_every_target_cheaply() {
    let (scratch, (rows, queries)) = (Scratch::new(), passages(31_000).0.hold_out(1000));
    let faults =
        METRICS.map(|metric| faults(&scratch.index(metric, &rows), &rows, &queries, 0, LIKE_THE_ROWS)).concat();
    assert!(faults.is_empty(), "{faults:#?}");
}

fn optimized(index: Index) -> Outcome<Index> {
    let mut writer = IndexWriter::open(index.path())?;
    writer.optimize()?;
    writer.commit()?;
    Ok(verified(index.path()))
}

#[test]
fn an_optimized_index_meets_every_target_for_every_kind_of_query() -> Outcome {
    let (scratch, (rows, words)) = (Scratch::new(), passages(31_000));
    let (rows, queries) = rows.hold_out(1000);
    let means = Rows::from_fn(1000, 64, |row, column| (0..4).map(|part| rows.row(4 * row + part)[column]).sum());
    let mut found = Vec::new();
    for metric in METRICS {
        let index = optimized(scratch.index(metric, &rows))?;
        found.extend(faults(&index, &rows, &queries, 0, LIKE_THE_ROWS));
        if metric == Metric::Cosine {
            let uses = [(&words, 0, UNLIKE), (&means, 0, MEANS), (&queries, 100, [UNLIKE[0], MEANS[1]])];
            found.extend(uses.map(|(queries, seen, bounds)| faults(&index, &rows, queries, seen, bounds)).concat());
        }
    }
    assert!(found.is_empty(), "{found:#?}");
    Ok(())
}

#[test]
fn rows_that_were_added_after_optimizing_get_their_target() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), passages(31_000).0.hold_out(1000));
    let (early, late) = rows.clone().hold_out(9000);
    let index = optimized(scratch.index(Metric::L2, &early))?;
    let mut writer = IndexWriter::open(index.path())?;
    writer.add(&late.source())?;
    writer.commit()?;
    let index = index.refresh()?;
    assert_eq!(index.info()?.linked_rows, 21_000);
    assert_eq!(faults(&index, &rows, &queries, 0, UNLIKE), [""; 0]);
    Ok(())
}

#[test]
#[ignore = "slow: optimizes 600,000 rows"]
fn rows_added_to_a_large_index_do_not_make_searches_hopeful() -> Outcome {
    let (scratch, (rows, queries)) = (Scratch::new(), Rows::blobs(4, 741_000, 32, 200).hold_out(1000));
    let ((early, late), truth) = (rows.clone().hold_out(140_000), rows.truth(Metric::L2, &queries, 10));
    for index in [scratch.index(Metric::L2, &early), optimized(scratch.index(Metric::L2, &early))?] {
        let mut writer = IndexWriter::open(index.path())?;
        writer.add(&late.source())?;
        writer.commit()?;
        for target in [0.9, 0.95] {
            let bounds = [target, LIKE_THE_ROWS[0], UNLIKE[1]];
            assert_eq!(shortfall(&index.refresh()?, (&queries, &truth), |_| SearchOptions::top(10), bounds), None);
        }
    }
    Ok(())
}

#[test]
fn rows_on_subjects_that_the_tree_has_never_seen_get_their_target() -> Outcome {
    let scratch = Scratch::new();
    for (metric, dim, count, subjects) in
        [(Metric::L2, 48, 6000, 30), (Metric::Cosine, 128, 1000, 5), (Metric::Ip, 64, 2000, 10)]
    {
        let (mut rows, (new, queries)) =
            (Rows::blobs(1, 20_000, dim, 30), Rows::blobs(2, count + 500, dim, subjects).hold_out(500));
        let index = scratch.index(metric, &rows);
        let mut writer = IndexWriter::open(index.path())?;
        writer.add(&new.source())?;
        writer.commit()?;
        rows.values.extend(&new.values);
        assert_eq!(faults(&index.refresh()?, &rows, &queries, 0, UNLIKE), [""; 0]);
        // Thousands of them get a new tree. Fewer stay as easy to find when a commit makes their codes again.
        assert_eq!(index.refresh()?.info()?.health.growth == 1.0, count > 5000);
        writer.delete(0..6000u64)?;
        writer.commit()?;
        let (index, truth) = (index.refresh()?, rows.truth(metric, &queries, 10));
        assert_eq!(index.info()?.health.deleted_rows, 0);
        assert!(recall(&index, &queries, &truth, &SearchOptions::top(10)) > 0.93, "{metric}");
    }
    Ok(())
}

#[test]
fn low_targets_and_deep_answers_are_met_too() {
    let (scratch, mut misses) = (Scratch::new(), Vec::new());
    let (rows, queries) = Rows::blobs(1, 30_400, 48, 300).hold_out(400);
    for metric in METRICS {
        let (index, truth) = (scratch.index(metric, &rows), rows.truth(metric, &queries, 1500));
        for (k, target) in [(10, 0.5), (10, 0.8), (30, 0.8), (30, 0.95), (300, 0.8), (300, 0.95), (1500, 0.95)] {
            misses.extend(shortfall(
                &index,
                (&queries, &truth),
                |_| SearchOptions::top(k),
                [target, 0.015, if k > 10 { 3.0 } else { f64::INFINITY }],
            ));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

fn assert_other_uses_are_met(excluding: [f64; 2], is_bounded: fn(usize, f64) -> bool) {
    let (scratch, (rows, words)) = (Scratch::new(), passages(31_000));
    let (rows, queries) = rows.hold_out(1000);
    let index = scratch.index(Metric::Cosine, &rows);
    let means = Rows::from_fn(1000, 64, |row, column| (0..4).map(|part| rows.row(4 * row + part)[column]).sum());
    let uses = [(&queries, 0, LIKE_THE_ROWS), (&words, 0, UNLIKE), (&means, 0, MEANS), (&queries, 100, excluding)];
    let faults = uses.map(|(queries, seen, bounds)| faults_where(&index, &rows, queries, seen, bounds, is_bounded));
    assert!(faults.iter().all(Vec::is_empty), "{faults:#?}");
}

#[test]
fn keywords_means_and_queries_that_exclude_their_nearest_meet_the_target() {
    assert_other_uses_are_met([UNLIKE[0], MEANS[1]], |k, target| (k, target) == (10, 0.95));
}

#[test]
#[ignore = "searches that exclude their nearest rows, and some at k of 1 and 100, scan more than they should"]
fn known_fault_the_work_is_bounded_at_every_k() {
    assert_other_uses_are_met(UNLIKE, |_, target| target < 0.99);
}

#[test]
#[ignore = "means of rows expect less than they find"]
fn known_fault_means_expect_what_they_find() {
    let (scratch, rows) = (Scratch::new(), passages(30_000).0);
    let means = Rows::from_fn(1000, 64, |row, column| (0..4).map(|part| rows.row(4 * row + part)[column]).sum());
    let (index, truth) = (scratch.index(Metric::Cosine, &rows), rows.truth(Metric::Cosine, &means, 10));
    let got = delivered(&index, &means, &truth, |_| SearchOptions::top(10));
    assert!((got.expected - got.recall).abs() <= 0.03, "{got:?}");
}

#[test]
fn rows_that_differ_in_one_value_are_told_apart() {
    let (scratch, shared) = (Scratch::new(), Rows::noise(21, 1, 531));
    let value = |row: usize, column| if column == 530 { 0.5 + row as f32 / 16.0 } else { shared.row(0)[column] };
    for count in [525, 600, 3000] {
        let rows = Rows::from_fn(count, 531, value);
        let (index, queries) = (scratch.index(Metric::Ip, &rows), rows.pick((0..count).step_by(count / 40)));
        let found = recall(&index, &queries, &rows.truth(Metric::Ip, &queries, 10), &SearchOptions::top(10));
        assert!(found >= 0.95, "{found} with {count} rows");
    }
}

#[test]
fn near_copies_among_the_rows_do_not_lower_the_recall() {
    let (scratch, (originals, words)) = (Scratch::new(), passages(9000));
    let (originals, queries) = originals.hold_out(1000);
    let rows = Rows::noise(13, 32_000, 64).map(|row, column, noise| originals.row(row % 8000)[column] + 0.2 * noise);
    let index = scratch.index(Metric::Cosine, &rows);
    let faults = [faults(&index, &rows, &queries, 0, UNLIKE), faults(&index, &rows, &words, 0, [MEANS[0], UNLIKE[1]])];
    assert!(faults.iter().all(Vec::is_empty), "{faults:#?}");
}

#[test]
fn a_query_amid_the_rows_or_far_from_them_looks_further() {
    let (scratch, rows) = (Scratch::new(), Rows::blobs(14, 30_000, 48, 300));
    let index = scratch.index(Metric::L2, &rows);
    // Still shorter queries would all have the same neighbours, and so be a sample of one.
    for length in [0.2, 5.0, 1000.0] {
        let queries = Rows::noise(15, 300, 48).map(|_, _, value| length * value);
        let got = delivered(&index, &queries, &rows.truth(Metric::L2, &queries, 10), |_| SearchOptions::top(10));
        assert!(got.recall >= 0.93 && got.expected <= got.recall + 0.03, "{length}: {got:?}");
    }
}

#[test]
fn an_effort_is_the_mean_of_the_leaves_and_says_what_it_delivers() {
    let (scratch, (rows, queries)) = (Scratch::new(), passages(30_500).0.hold_out(500));
    let (index, truth) = (scratch.index(Metric::Cosine, &rows), rows.truth(Metric::Cosine, &queries, 10));
    for effort in [10, 30, 90] {
        let got = delivered(&index, &queries, &truth, |_| SearchOptions::top(10).effort(effort));
        assert!((got.leaves / effort as f64 - 1.0).abs() < 0.15, "{effort}: {got:?}");
        assert!((got.expected - got.recall).abs() <= 0.03, "{effort}: {got:?}");
    }
    assert_eq!(index.search(queries.row(0), &SearchOptions::top(10).exact()).unwrap().expected_recall(), 1.0);
}

#[test]
fn calibrating_on_hard_queries_meets_their_target_and_leaves_others_cheap() -> Outcome {
    let (scratch, (rows, words)) = (Scratch::new(), passages(30_500));
    let ((rows, ordinary), (words, fitting)) = (rows.hold_out(500), words.hold_out(300));
    let (index, truth) = (scratch.index(Metric::Cosine, &rows), rows.truth(Metric::Cosine, &ordinary, 10));
    let before = delivered(&index, &ordinary, &truth, |_| SearchOptions::top(10));
    let mut writer = IndexWriter::open(index.path())?;
    writer.calibrate(&fitting.source())?;
    writer.commit()?;
    let index = index.refresh()?;
    let after = delivered(&index, &ordinary, &truth, |_| SearchOptions::top(10));
    assert!(after.recall >= 0.94 && after.leaves < 1.5 * before.leaves, "{before:?} became {after:?}");
    let truth = rows.truth(Metric::Cosine, &words, 10);
    assert_eq!(shortfall(&index, (&words, &truth), |_| SearchOptions::top(10), [0.95, 0.01, 1.5]), None);
    Ok(())
}

#[test]
fn neighbours_in_wide_leaves_are_reached_before_a_crowd_of_tight_ones() {
    // Half the rows are short and crowd about the origin. The rest are long, and come in loose families of twenty.
    let (count, families) = (40_300, Rows::noise(4, 1000, 64));
    let (rows, queries) = Rows::noise(5, count, 64)
        .map(|row, column, value| match row {
            ..20_000 => 0.05 * value,
            _ => families.row(row % 1000)[column] + 0.7 * value,
        })
        .hold_out(300);
    let (scratch, options) = (Scratch::new(), SearchOptions::top(10).recall(0.9));
    let index = scratch.index(Metric::L2, &rows);
    let found = recall(&index, &queries, &rows.truth(Metric::L2, &queries, 10), &options);
    let leaves: u64 = queries.iter().map(|query| index.search(query, &options).unwrap().stats().leaves).sum();
    assert!(found > 0.89 && leaves / 300 < 100, "{found} from {} leaves", leaves / 300);
}

#[test]
fn a_dense_region_on_the_way_does_not_end_the_search() {
    let widths = |row: usize, _, value: f32| if row.is_multiple_of(5) { 10.0 * value } else { 0.01 * value };
    let (scratch, rows) = (Scratch::new(), Rows::noise(22, 50_000, 32).map(widths));
    let (index, queries) = (scratch.index(Metric::L2, &rows), Rows::noise(23, 500, 32).map(|_, _, value| 10.0 * value));
    let truth = rows.truth(Metric::L2, &queries, 10);
    for (k, target, least) in [(1, 0.95, 0.93), (1, 0.99, 0.975), (10, 0.95, 0.93), (10, 0.99, 0.975)] {
        let found = recall(&index, &queries, &truth, &SearchOptions::top(k).recall(target));
        assert!(found >= least, "{found} for {target} at k={k}");
    }
}

#[test]
fn stored_queries_still_count_after_retraining() -> Outcome {
    let (scratch, (rows, more)) = (Scratch::new(), Rows::blobs(2, 42_000, 48, 200).hold_out(22_000));
    let (fitting, queries) = Rows::noise(3, 800, 48).hold_out(300);
    let index = scratch.index(Metric::Cosine, &rows);
    assert_eq!(index.info()?.calibration.source, "rows");
    let check = |rows: &Rows| {
        let index = verified(index.path());
        let calibration = index.info().unwrap().calibration;
        assert_eq!((calibration.source, calibration.stored_queries), ("queries", 500));
        let truth = rows.truth(Metric::Cosine, &queries, 10);
        let found = recall(&index, &queries, &truth, &SearchOptions::top(10).recall(0.9));
        assert!(found >= 0.89, "{found} with {} rows", rows.len());
    };
    let mut writer = IndexWriter::open(index.path())?;
    writer.calibrate(&fitting.source())?;
    writer.commit()?;
    check(&rows);
    writer.add(&more.source())?;
    writer.commit()?;
    assert_eq!(index.refresh()?.info()?.health.growth, 1.0, "doubling the rows retrains");
    check(&Rows { values: [rows.values, more.values].concat(), dim: 48 });
    Ok(())
}
