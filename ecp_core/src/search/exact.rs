//! Compares queries with every eligible row.

use std::ops::Range;

use super::best::{Answer, Best};
use super::hits::SearchStats;
use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::{AlignedBytes, Kernels, LANES, Panels, QuantRows, Rounding, Screen, sort_key};
use crate::quant::Query;
use crate::stopping::Goal;
use crate::store::Snapshot;

/// What is asked of a device at once: enough to keep it reading in sequence. Cancelling is checked as often.
const REQUEST: u64 = 4 << 20;
/// A window of rows stays in the second-level cache while every query of a batch meets it,
const WINDOW_BYTES: usize = 256 << 10;
/// and is short, since the limits of a batch tighten only between windows.
const WINDOW_ROWS: usize = 256;
/// A filter's rows are fetched this many at a time, which bounds their list and the wait for a cancel.
const SELECTED_AT_ONCE: usize = 4096;
/// The rounded queries of a batch are to stay in cache,
const BATCH_BYTES: usize = 512 << 10;
/// and beyond this many, preparing the rows is already repaid.
const MOST_QUERIES: usize = 1024;
/// The screen's limits are widened by this share, for the rounding of its own f32 sums.
const LIMIT_ERROR: f32 = 1e-5;

/// Passes the stored rows to `visit` in order, a window at a time, with their numbers.
fn each_window(
    goal: &Goal<'_>,
    cold: bool,
    buffer: &mut AlignedBytes,
    mut visit: impl FnMut(Range<u32>, &[u8]) -> Result<()>,
) -> Result<()> {
    let row_bytes = goal.snapshot.manifest.row_format().bytes();
    let window = (WINDOW_BYTES / row_bytes).clamp(1, WINDOW_ROWS) as u64;
    for (rows, file) in &goal.snapshot.parts {
        let mut requested = 0;
        for first in rows.clone().step_by(window as usize) {
            let (end, offset) = (rows.end.min(first + window), (first - rows.start) * row_bytes as u64);
            if offset + REQUEST / 2 >= requested {
                goal.resources.check_cancelled()?;
                if cold {
                    file.request(requested, REQUEST as usize);
                }
                requested += REQUEST;
            }
            visit(first as u32..end as u32, file.read(offset, (end - first) as usize * row_bytes, buffer)?)?;
        }
    }
    Ok(())
}

fn distance(snapshot: &Snapshot, query: &Query, row: &[u8]) -> f32 {
    snapshot.manifest.row_format().distance(Kernels::best(), snapshot.manifest.metric, query, row)
}

impl Searcher {
    /// Offers every eligible row that is not settled yet.
    pub(super) fn compare_all(&mut self, goal: &Goal<'_>) -> Result<()> {
        self.exhausted = true;
        self.stats.expect_missed(0.0);
        self.query.check_length()?;
        self.pool.clear();
        let (snapshot, reranked) = (goal.snapshot, self.stats.rows_reranked);
        if let Some(selection) = goal.selection {
            let selected = selection.rows(snapshot);
            let mut rows = selected.iter();
            while rows.len() > 0 {
                goal.resources.check_cancelled()?;
                self.tools.due.clear();
                let due = rows
                    .by_ref()
                    .take(SELECTED_AT_ONCE)
                    .filter(|row| !goal.skip.contains(row) && !self.settled.contains(row));
                self.tools.due.extend(due.map(|row| sort_key(f32::NEG_INFINITY, row)));
                self.rerank_due(snapshot)?;
            }
        } else {
            each_window(goal, self.cold, &mut self.tools.buffer, |rows, bytes| {
                for (row, bytes) in rows.zip(bytes.chunks_exact(snapshot.manifest.row_format().bytes())) {
                    if !goal.skip.contains(&row) && !self.settled.contains(&row) && !snapshot.dead.contains(row) {
                        self.best.offer(snapshot, distance(snapshot, &self.query, bytes), row)?;
                        self.stats.rows_reranked += 1;
                    }
                }
                Ok(())
            })?;
        }
        self.stats.rows_scanned += self.stats.rows_reranked - reranked;
        Ok(())
    }
}

/// Exact search for many queries in one pass over the rows.
///
/// Rows and queries are rounded to bytes and multiplied as integers, which is several times faster than floats. The
/// rounding error has a strict bound, and any pair that could matter within it is measured again exactly.
#[derive(Default)]
pub(super) struct ExactBatch {
    queries: Vec<ExactQuery>,
}

/// The screen's sums could overflow for a position with a larger square, so all its pairs are measured.
const LARGEST_SCREENED: f32 = 1e30;
/// The most relative error of a position's squared length, summed in f32.
const SQUARE_ERROR: f32 = 1e-4;

/// A row's lift, less the error of adding it to its position's square: for a long row under the inner product, the two
/// nearly cancel. A row that is too far out to be screened is moved to the centre, with a lift that passes any limit.
fn least_lift(kernels: Kernels, position: &mut [f32], lift: f32) -> f32 {
    let square = kernels.square(position);
    if square + lift.abs() < LARGEST_SCREENED {
        return lift - SQUARE_ERROR * square;
    }
    position.fill(0.0);
    f32::NEG_INFINITY
}

struct ExactQuery {
    query: Query,
    skip: Range<u32>,
    best: Best,
    stats: SearchStats,
}

impl ExactBatch {
    /// Queries worth putting in one batch.
    pub(super) fn capacity(dim: usize) -> usize {
        (BATCH_BYTES / dim).clamp(LANES, MOST_QUERIES)
    }

    /// Takes the query that `searcher` has started.
    pub(super) fn push(&mut self, searcher: &mut Searcher, goal: &Goal<'_>) {
        let mut best = Best::default();
        best.begin(goal);
        let (query, skip) = (std::mem::take(&mut searcher.query), goal.skip.clone());
        self.queries.push(ExactQuery { query, skip, best, stats: SearchStats::default() });
    }

    /// The answer to each query, in order.
    pub(super) fn run(mut self, goal: &Goal<'_>) -> Result<Vec<Answer>> {
        let snapshot = goal.snapshot;
        self.queries.iter().try_for_each(|pending| pending.query.check_length())?;
        if let Some(model) = &snapshot.model {
            let (space, row_bytes) = (&model.space, snapshot.manifest.row_format().bytes());
            let (panels, mut screens, slacks) = self.pack(space.kernels, space.width());
            let (mut position, centre) = (AlignedBytes::zeroed(4 * space.width()), vec![0.0; space.width()]);
            let (mut rounded, mut lifts, mut kept, mut pairs) =
                (QuantRows::new(Rounding::Fine), Vec::new(), Vec::new(), Vec::new());
            let mut scanned = 0;
            each_window(goal, true, &mut AlignedBytes::default(), |rows, bytes| {
                let row_at = |row: u32| &bytes[(row - rows.start) as usize * row_bytes..][..row_bytes];
                kept.clear();
                kept.extend(rows.clone().filter(|row| goal.admits(*row)));
                rounded.reset(space.width(), kept.len());
                lifts.clear();
                for row in &kept {
                    let lift = snapshot.manifest.row_format().place(space, row_at(*row), position.floats_mut());
                    lifts.push(least_lift(space.kernels, position.floats_mut(), lift.unwrap_or(0.0)));
                    rounded.push(space.kernels, position.floats(), &centre);
                }
                for (place, (pending, slack)) in self.queries.iter().zip(&slacks).enumerate() {
                    // No key tells rows apart for a query of zeros under cosine or the inner product.
                    let limit =
                        if pending.query.square == 0.0 { f32::MAX } else { pending.query.key_of(pending.best.limit) };
                    // A limit that has overflowed to NaN becomes infinite, and lets every row through.
                    screens[place / LANES].limit[place % LANES] =
                        (limit + LIMIT_ERROR * limit.abs() + slack).min(f32::INFINITY);
                }
                space.kernels.screen(&rounded, &lifts, &panels, &screens, &mut pairs);
                for (place, query) in pairs.drain(..) {
                    let (row, pending) = (kept[place as usize], self.queries.get_mut(query as usize));
                    if let Some(pending) = pending.filter(|pending| !pending.skip.contains(&row)) {
                        pending.best.offer(snapshot, distance(snapshot, &pending.query, row_at(row)), row)?;
                        pending.stats.rows_reranked += 1;
                    }
                }
                scanned += kept.len() as u64;
                Ok(())
            })?;
            self.queries.iter_mut().for_each(|pending| pending.stats.rows_scanned = scanned);
        }
        Ok(self.queries.into_iter().map(|pending| (pending.best.sorted(), pending.stats)).collect())
    }

    /// Rounds the queries. Returns them packed, their screens, and what rounding adds to each one's squared length.
    fn pack(&self, kernels: Kernels, width: usize) -> (Panels, Vec<Screen>, Vec<f32>) {
        let closed = Screen { limit: [f32::NEG_INFINITY; LANES], per_unit: [0.0; LANES], per_length: [0.0; LANES] };
        let mut screens = vec![closed; self.queries.len().div_ceil(LANES)];
        let (mut bytes, mut units, mut slacks) = (vec![0; self.queries.len() * width], Vec::new(), Vec::new());
        for (place, (pending, bytes)) in self.queries.iter().zip(bytes.chunks_exact_mut(width)).enumerate() {
            if !(0.0..LARGEST_SCREENED).contains(&pending.query.reach) {
                slacks.push(f32::INFINITY);
                units.push(0.0);
                continue;
            }
            let position = pending.query.position.floats();
            let unit = kernels.quantise_signed(position, bytes);
            let (mut square, mut error) = (0.0, 0.0);
            for (value, byte) in position.iter().zip(&*bytes) {
                let rounded = f32::from(*byte as i8) * unit;
                (square, error) = (square + rounded * rounded, error + (rounded - value) * (rounded - value));
            }
            // For rounding errors e and f: |(x + e).(q + f) - x.q| <= |e||q + f| + |x||f|, and |e| <= unit sqrt(width) / 2.
            let screen = &mut screens[place / LANES];
            screen.per_unit[place % LANES] = (width as f32 * square).sqrt();
            screen.per_length[place % LANES] = 2.0 * f32::sqrt(error);
            slacks.push(square * (1.0 + SQUARE_ERROR) - pending.query.reach);
            units.push(unit);
        }
        let mut panels = Panels::new(Rounding::Fine);
        panels.pack(width, bytes.chunks_exact(width).zip(units));
        (panels, screens, slacks)
    }
}
