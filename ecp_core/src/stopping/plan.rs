//! Decides how many leaves a query scans, or that comparing it with every eligible row is cheaper.

use std::ops::Range;

use crate::filter::{Masks, Selection};
use crate::index::options::Depth;
use crate::progress::Resources;
use crate::store::{Rung as CurvePoint, Snapshot};

/// What one query is to find.
#[derive(Clone)]
pub(crate) struct Goal<'a> {
    pub(crate) snapshot: &'a Snapshot,
    /// `usize::MAX` for a radius with no limit.
    pub(crate) k: usize,
    pub(crate) radius: f32,
    pub(crate) depth: Depth,
    pub(crate) selection: Option<&'a Selection>,
    /// Rows left out of this query's answer.
    pub(crate) skip: Range<u32>,
    pub(crate) resources: &'a Resources,
}

/// The next thing for a search to do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Reach this many leaves in all, with this bound sigmas.
    Scan {
        effort: usize,
        bound_sigmas: f32,
    },
    Exact,
}

/// What a search has learned so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Seen {
    /// The rank that the answer reaches, among eligible rows.
    pub(crate) rank: usize,
    /// Leaves whose typical row is nearer than the answer's last. Under a filter, these were passed over.
    pub(crate) nearer_leaves: usize,
    /// The query's share of the average effort.
    pub(crate) share: f32,
    /// Whether the filter passes far fewer of the rows near the query than of all.
    pub(crate) shunned: bool,
    /// The fewest leaves to reach.
    pub(crate) least_effort: usize,
}

impl<'a> Goal<'a> {
    /// The curves reach the 100 nearest, and are trusted a little further.
    pub(crate) const CHARTED_RANK: usize = 150;

    /// The `k` nearest of all live rows.
    pub(crate) fn top(snapshot: &'a Snapshot, k: usize, depth: Depth, resources: &'a Resources) -> Self {
        Self { snapshot, k, radius: f32::INFINITY, depth, selection: None, skip: 0..0, resources }
    }

    fn eligible(&self) -> u64 {
        self.selection.map_or(self.snapshot.live_rows, |selection| selection.count)
    }

    #[inline]
    pub(crate) fn masks(&self) -> Option<&'a Masks> {
        self.selection?.masks.as_ref()
    }

    /// Whether a stored row is alive and passes the filter.
    #[inline]
    pub(crate) fn admits(&self, row: u32) -> bool {
        self.selection.map_or_else(|| !self.snapshot.dead.contains(row), |selection| selection.rows.contains(row))
    }

    /// Whether the search is exact whatever the query.
    pub(crate) fn is_exact(&self) -> bool {
        self.step(Seen { rank: self.first_rank(), share: 0.5, ..Seen::default() }) == Step::Exact
    }

    /// The leaves that a typical query scans, or 0 if it is searched exactly.
    pub(crate) fn usual_effort(&self) -> usize {
        match self.step(Seen { rank: self.first_rank(), share: 1.0, ..Seen::default() }) {
            Step::Scan { effort, .. } => effort,
            Step::Exact => 0,
        }
    }

    /// Whether some rows that have codes cannot be returned.
    pub(crate) fn has_gaps(&self) -> bool {
        self.selection.is_some() || !self.snapshot.dead.is_empty()
    }

    /// The rank to plan for before anything is found. With a radius, that is unknown.
    pub(crate) fn first_rank(&self) -> usize {
        if self.radius.is_finite() { self.k.min(10) } else { self.k }
    }

    pub(crate) fn step(&self, seen: Seen) -> Step {
        let (calibration, leaves) = (&self.snapshot.manifest.calibration, self.snapshot.leaves());
        let recall = match self.depth {
            Depth::Exact => return Step::Exact,
            Depth::Effort(effort) if effort.max(seen.least_effort) >= leaves => return Step::Exact,
            Depth::Effort(effort) => {
                return Step::Scan {
                    effort: CurvePoint::leaves(effort as f32, seen.share).max(seen.least_effort).min(leaves),
                    bound_sigmas: calibration.sigmas_for(seen.rank, effort),
                };
            }
            Depth::Recall(_) if self.eligible() <= Selection::ALWAYS_EXACT => return Step::Exact,
            Depth::Recall(recall) => recall,
        };
        let (reach, passed_over) = self.reach(seen);
        let reach = reach.max(passed_over).round().max(1.0);
        let point = calibration.for_recall(reach as usize, recall);
        // The first few leaves say less about an answer that lies well beyond them.
        let share = if seen.nearer_leaves > 0 {
            seen.share.max(1.0)
        } else if reach > 100.0 {
            seen.share.sqrt()
        } else {
            seen.share
        };
        let effort =
            CurvePoint::leaves(point.effort, share).max(seen.least_effort).max(4 * seen.nearer_leaves).clamp(1, leaves);
        let bound_sigmas = if reach > seen.rank as f64 {
            point.bound_sigmas.max(calibration.for_recall(seen.rank, recall).bound_sigmas) + 0.3
        } else {
            point.bound_sigmas
        };
        // A scan may still have to give way to an exact pass, so it must promise to cost under half of one.
        if self.scan_cost(effort, seen) < 0.45 * self.exact_cost() {
            Step::Scan { effort, bound_sigmas }
        } else {
            Step::Exact
        }
    }

    /// The recall to reach by watching the answer settle, if the curve says little about this one: it lies beyond the
    /// ranks that were measured, or a filter has put it farther out than one that passes rows at random would.
    /// In the first case alone the curve is still a guide, which the flag says.
    pub(crate) fn uncharted(&self, seen: Seen) -> Option<(f32, bool)> {
        let Depth::Recall(recall) = self.depth else { return None };
        let (reach, passed_over) = self.reach(seen);
        let far = seen.shunned || passed_over > 4.0 * reach;
        (far || reach > Self::CHARTED_RANK as f64).then_some((recall, !far))
    }

    /// Whether it is too few to be chance that `passed` of `met` rows were eligible.
    pub(crate) fn shuns(&self, met: usize, passed: usize) -> bool {
        let expected = met as f64 * self.eligible() as f64 / self.snapshot.manifest.stored_rows() as f64;
        (passed as f64) < (0.6 * expected).min(expected - 3.0 * expected.sqrt())
    }

    /// The rank among all rows that the answer reaches, if the eligible ones are a random share p: their k nearest lie
    /// as far out as the k/p nearest of all. Then about the rows passed over, which are more if they are far away.
    fn reach(&self, seen: Seen) -> (f64, f64) {
        let live = self.snapshot.live_rows as f64;
        let sparsity = live.max(self.snapshot.manifest.calibration.rows as f64) / self.eligible() as f64;
        (seen.rank as f64 * sparsity, seen.nearer_leaves as f64 * live / self.snapshot.leaves() as f64)
    }

    /// Costs are in bytes of memory traffic, with allowances for the work that is not.
    fn row_cost(&self) -> f64 {
        (self.snapshot.manifest.row_format().bytes().max(self.snapshot.manifest.dim * 2) + 128) as f64
    }

    fn exact_cost(&self) -> f64 {
        self.eligible() as f64 * self.row_cost()
    }

    fn scan_cost(&self, effort: usize, seen: Seen) -> f64 {
        let (snapshot, share) = (self.snapshot, effort as f64 / self.snapshot.leaves() as f64);
        let all_codes = snapshot.segments.iter().map(|codes| codes.len()).sum::<u64>() as f64;
        let codes = match self.selection.map(|selection| &selection.masks) {
            None => share * all_codes,
            // Blocks with an eligible row are spread over all leaves, and cost more for being apart, unless they bunch.
            Some(Some(masks)) => {
                let reached = if seen.shunned { 1.0 } else { (3.0 * share).min(1.0) };
                (share * all_codes).min(reached * (masks.blocks * snapshot.layout.bytes()) as f64)
            }
            // Each code that looks near is checked against the filter.
            Some(None) => 2.0 * share * all_codes,
        };
        let probe = (effort + 40).min(snapshot.leaves()) as f64 * (2 * snapshot.manifest.dim + 1024) as f64;
        codes + probe + (4.0 * seen.rank as f64 + 20.0) * self.row_cost()
    }
}
