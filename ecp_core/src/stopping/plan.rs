//! Turns what a search has seen into the leaves to scan, or decides that an exact pass is cheaper.

use super::cost::scan_pays;
use super::goal::{Depth, Goal};
use super::leaf_gap::leaves_for;
use crate::filter::Selection;

/// The rank that the deepest curve measures.
const MEASURED_RANK: f64 = 100.0;
/// With a radius the rank is unknown at first, so a search starts as one for the default `k` does.
const FIRST_RADIUS_RANK: usize = 10;
/// The share of the effort that an easy query gets. If an exact pass is cheaper even for it, no probe is started.
const EASY_SHARE: f32 = 0.5;
/// Neighbours also lie in leaves whose typical row is farther than they are, so this many times the nearer are scanned.
const LEAVES_PER_NEARER: usize = 4;
/// Added to the bound sigmas where rows are passed over, since the curves were measured with none.
const SPARSE_SIGMAS: f32 = 0.3;
/// Passing over this many times the rows that a random filter would is taken not to be chance.
const FAR_REACH: f64 = 4.0;

/// The next thing for a search to do.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    /// Reach `effort` leaves in all.
    Scan {
        effort: usize,
        bound_sigmas: f32,
    },
    Exact,
}

/// What a search has learned so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Evidence {
    /// The rank that the answer reaches, among eligible rows.
    pub(super) rank: usize,
    /// Leaves whose typical row is nearer than the answer's last. Under a filter, these were passed over.
    pub(super) nearer_leaves: usize,
    /// The query's share of the average effort.
    pub(super) share: f32,
    /// Whether the filter passes far fewer of the rows near the query than of all.
    pub(super) shunned: bool,
    /// The fewest leaves to reach.
    pub(super) least_effort: usize,
}

impl Goal<'_> {
    /// The curves are trusted a little further than they were measured.
    pub(crate) const CHARTED_RANK: usize = 150;

    /// What is known before anything is found.
    pub(super) fn at_first(&self, share: f32) -> Evidence {
        let rank = if self.radius.is_finite() { self.k.min(FIRST_RADIUS_RANK) } else { self.k };
        Evidence { rank, share, ..Evidence::default() }
    }

    /// Whether the search is exact whatever the query.
    pub(super) fn is_exact(&self) -> bool {
        self.step(self.at_first(EASY_SHARE)) == Step::Exact
    }

    /// The leaves that a typical query scans, or 0 if it is searched exactly.
    pub(crate) fn usual_effort(&self) -> usize {
        match self.step(self.at_first(1.0)) {
            Step::Scan { effort, .. } => effort,
            Step::Exact => 0,
        }
    }

    pub(super) fn step(&self, seen: Evidence) -> Step {
        let (calibration, leaves) = (&self.snapshot.manifest.calibration, self.snapshot.leaves());
        let recall = match self.depth {
            Depth::Exact => return Step::Exact,
            Depth::Effort(effort) if effort.max(seen.least_effort) >= leaves => return Step::Exact,
            Depth::Effort(effort) => {
                return Step::Scan {
                    effort: leaves_for(effort as f32, seen.share).max(seen.least_effort).min(leaves),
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
        } else if reach > MEASURED_RANK {
            seen.share.sqrt()
        } else {
            seen.share
        };
        let least = seen.least_effort.max(LEAVES_PER_NEARER * seen.nearer_leaves);
        let effort = leaves_for(point.effort, share).max(least).clamp(1, leaves);
        let bound_sigmas = if reach > seen.rank as f64 {
            point.bound_sigmas.max(calibration.for_recall(seen.rank, recall).bound_sigmas) + SPARSE_SIGMAS
        } else {
            point.bound_sigmas
        };
        if scan_pays(self, effort, seen.rank, seen.shunned) { Step::Scan { effort, bound_sigmas } } else { Step::Exact }
    }

    /// The recall to reach by watching the answer settle, if the curve says little about this one: it lies beyond the
    /// ranks that were measured, or a filter has put it farther out than one that passes rows at random would.
    /// In the first case alone the curve is still a guide, which the flag says.
    pub(super) fn uncharted(&self, seen: Evidence) -> Option<(f32, bool)> {
        let Depth::Recall(recall) = self.depth else { return None };
        let (reach, passed_over) = self.reach(seen);
        let far = seen.shunned || passed_over > FAR_REACH * reach;
        (far || reach > Self::CHARTED_RANK as f64).then_some((recall, !far))
    }

    /// The rank among all rows that the answer reaches, if the eligible ones are a random share p: their k nearest lie
    /// as far out as the k/p nearest of all. Then about the rows passed over, which are more if they are far away.
    fn reach(&self, seen: Evidence) -> (f64, f64) {
        let live = self.snapshot.live_rows as f64;
        let sparsity = live.max(self.snapshot.manifest.calibration.rows as f64) / self.eligible() as f64;
        (seen.rank as f64 * sparsity, seen.nearer_leaves as f64 * live / self.snapshot.leaves() as f64)
    }
}
