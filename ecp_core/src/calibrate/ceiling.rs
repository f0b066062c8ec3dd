//! Measures the share of the true neighbours that rounding the stored rows has cost, which no search can win back.
//!
//! Each row's error was measured against the original as it was rounded, and is stored with it. So the loss can be found
//! among all the rows, however they arrived: a few play queries, and their neighbours' distances are moved by such errors.

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::parallel;
use crate::progress::Resources;
use crate::search::Searcher;
use crate::stopping::{Depth, Goal, USUAL_K};
use crate::store::{Blur, Calibration, Rounding, Snapshot};

/// They give a loss of 0.05 to about 0.003.
const QUERIES: u64 = 192;
/// The errors that are drawn for each.
const DRAWS: u32 = 32;
/// The neighbours that are sought, in turn, until the last is this many deviations beyond the usual `k`.
const NEIGHBOURS: [usize; 3] = [24, 96, 384];
const OUT_OF_REACH: f32 = 2.0;
/// What counts is how close together the neighbours lie, which missing a few hardly changes.
const RECALL: f32 = 0.85;
/// In a cluster as tight as the errors, those make most of the distances, which then look easier to tell apart than they
/// are. Errors are magnified to make up for that, as if no less than this share of a distance were real.
const LEAST_REAL_SHARE: f32 = 1.0 / 16.0;

/// 0 unless the rows are rounded. `calibration` is the rest of the fit.
pub(crate) fn rounding_loss(
    snapshot: &Snapshot,
    calibration: &Calibration,
    threads: usize,
    resources: &Resources,
) -> Result<f32> {
    let Some(rounding) = snapshot.manifest.row_format().rounding() else { return Ok(0.0) };
    let (live, count, mut rng) = (snapshot.live(), QUERIES.min(snapshot.live_rows), fastrand::Rng::with_seed(0));
    let edge = |stretch: u64| stretch * snapshot.live_rows / count;
    let rows: Vec<u32> = (0..count).filter_map(|at| live.select(rng.u64(edge(at)..edge(at + 1)) as u32)).collect();
    let losses = parallel::map_with(threads, rows.len(), Searcher::default, |searcher, task| {
        resources.check_cancelled()?;
        let top = Goal::top(snapshot, USUAL_K, Depth::Recall(RECALL), resources);
        let goal = Goal { calibration, skip: rows[task]..rows[task] + 1, ..top };
        neighbours(searcher, goal, rounding).map(|hits| share_lost(&hits))
    })?;
    // Any loss at all is to show in three places.
    Ok((losses.iter().sum::<f32>() / losses.len().max(1) as f32 * 1e3).ceil() / 1e3)
}

/// The distances of the rows that may be among the nearest to the one that `goal` skips, in order, with their errors.
fn neighbours(searcher: &mut Searcher, mut goal: Goal<'_>, rounding: &Rounding) -> Result<Vec<(f32, Blur)>> {
    let (snapshot, mut hits) = (goal.snapshot, Vec::new());
    let (query, mut bytes) = (snapshot.vector(goal.skip.start)?, vec![0; snapshot.manifest.row_format().bytes()]);
    for k in NEIGHBOURS {
        goal.k = k;
        hits.clear();
        searcher.start_weighted(snapshot, &query, goal.calibration.spread_weight)?;
        for (distance, row) in searcher.run(&goal)? {
            snapshot.read_rows(row.into(), &mut bytes)?;
            let blur = rounding.blur(snapshot.manifest.metric, &searcher.query, &bytes);
            // The query was rounded too.
            let real = (1.0 - 2.0 * blur.share).max(LEAST_REAL_SHARE);
            hits.push((distance, Blur { deviation: blur.deviation / real.sqrt(), ..blur }));
        }
        let is_near = |((last, blur), (kth, own)): (&(f32, Blur), &(f32, Blur))| {
            last - kth < OUT_OF_REACH * (blur.deviation + own.deviation) && blur.hash != own.hash
        };
        if !hits.get(k - 1).zip(hits.get(USUAL_K - 1)).is_some_and(is_near) {
            break;
        }
    }
    Ok(hits)
}

/// The share of the first `hits` that others overtake once errors are added. Rows that were equal still tie.
fn share_lost(hits: &[(f32, Blur)]) -> f32 {
    if hits.len() <= USUAL_K {
        return 0.0;
    }
    let lost = |draw: u32| {
        let moved = |(distance, blur): &(f32, Blur)| {
            f64::from(*distance) + f64::from(blur.deviation * normal(xxh3_64(bytemuck::bytes_of(&[blur.hash, draw]))))
        };
        let mut distances: Vec<f64> = hits.iter().map(moved).collect();
        let first = distances[..USUAL_K].to_vec();
        let last = *distances.select_nth_unstable_by(USUAL_K - 1, f64::total_cmp).1;
        first.iter().filter(|distance| **distance > last).count()
    };
    (0..DRAWS).map(lost).sum::<usize>() as f32 / (DRAWS as usize * USUAL_K) as f32
}

/// Nearly a standard normal value: the sum of eight even bytes, whose mean is 1020 and whose deviation is 209.
fn normal(random: u64) -> f32 {
    (random.to_le_bytes().into_iter().map(f32::from).sum::<f32>() - 1020.0) / 209.0
}
