//! Recall targets, on queries that the index has not seen.

use ecp_core::{IndexWriter, Metric, SearchOptions};

use crate::rows::*;
use crate::scratch::Scratch;

#[test]
fn every_target_is_met_for_every_k() {
    let (scratch, mut misses) = (Scratch::new(), Vec::new());
    let (rows, queries) = Rows::blobs(1, 30_400, 48, 300).hold_out(400);
    for metric in METRICS {
        let (index, truth) = (scratch.index(metric, &rows), rows.truth(metric, &queries, 300));
        for (k, slack) in [(1, 0.04), (10, 0.015), (30, 0.015), (100, 0.015), (300, 0.015)] {
            for target in [0.8, 0.9, 0.95, 0.99] {
                let found = recall(&index, &queries, &truth, &SearchOptions::top(k).recall(target));
                misses.extend((found < target - slack).then(|| format!("{metric} k={k}: {found:.3} for {target}")));
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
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
    assert!(found > 0.85 && leaves / 300 < 100, "{found} from {} leaves", leaves / 300);
}

#[test]
fn a_curve_fitted_to_stored_queries_survives_retraining() -> Outcome {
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
        assert!(found >= 0.875, "{found} with {} rows", rows.len());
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
