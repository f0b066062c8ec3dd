//! Whether scanning is cheaper than comparing a query with every eligible row.
//!
//! Costs are rough. They are in bytes of memory traffic, with allowances for the work that is not.

use super::goal::Goal;

/// A scan may still have to give way to an exact pass, so it must promise to cost under half of one.
const MOST_OF_EXACT: f64 = 0.45;
/// The allowance for finding a row and offering it to the answer.
const ROW_OVERHEAD: usize = 128;
/// The allowance for estimating and ranking a leaf, and for starting on its list.
const LEAF_OVERHEAD: usize = 1024;
/// A probe has this many leaves' worth of work to do on the way down, however few it takes.
const PROBE_OVERHEAD_LEAVES: usize = 40;
/// Under a filter a code costs less if masks skip it, and more if it must be checked. The choice must not depend on
/// whether there are masks, so this lies between.
const FILTERED_CODE_COST: f64 = 0.7;
/// Bounds are loose, so a search reranks a few rows for each that it returns, and some before it has a limit.
const RERANKS_PER_HIT: f64 = 4.0;
const RERANKS_BEFORE_LIMIT: f64 = 20.0;

/// For `effort` leaves, and an answer that reaches `rank`.
pub(super) fn scan_pays(goal: &Goal<'_>, effort: usize, rank: usize) -> bool {
    let (snapshot, dim) = (goal.snapshot, goal.snapshot.manifest.dim);
    let share = effort as f64 / snapshot.leaves() as f64;
    let all_codes = snapshot.segments.iter().map(|codes| codes.len()).sum::<u64>() as f64;
    let codes = share * all_codes * if goal.selection.is_some() { FILTERED_CODE_COST } else { 1.0 };
    let probe = (effort + PROBE_OVERHEAD_LEAVES).min(snapshot.leaves()) as f64 * (2 * dim + LEAF_OVERHEAD) as f64;
    let row = (snapshot.manifest.row_format().bytes().max(dim * 2) + ROW_OVERHEAD) as f64;
    let reranks = RERANKS_PER_HIT * rank as f64 + RERANKS_BEFORE_LIMIT;
    codes + probe + reranks * row < MOST_OF_EXACT * (goal.eligible() as f64 * row)
}
