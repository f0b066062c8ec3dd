//! The stopping rule, as a search sees it: what to do first, and what to do next.

use super::goal::Goal;
use super::leaf_gap::leaf_gap;
use super::plan::{Evidence, Step};
use super::settling::Settling;
use crate::metric::Metric;
use crate::model::{Model, Probe, Probed};
use crate::quant::Query;

/// The leaves whose rows show how a filter treats the neighbourhood of the query. Later ones are less its own.
const CENSUS_LEAVES: usize = 2;
/// A filter shuns a query if it passes under this share of the rows expected there, so that the shortfall matters,
const SHUNNED_SHARE: f64 = 0.6;
/// and if it falls short by this many standard deviations, so that it is not chance.
const SHUNNED_SIGMAS: f64 = 3.0;
/// A step adds at least one part in this many to the leaves. Each reads all the probe's estimates, so they are kept few.
const LEAST_GROWTH: usize = 4;

/// What the leaves so far gave.
pub(crate) struct SoFar<'a> {
    pub(crate) query: &'a Query,
    /// Those that were scanned, in order.
    pub(crate) leaves: &'a [Probed],
    /// The answer, as sort keys of distance and row, in no order.
    pub(crate) hits: &'a [u64],
    /// No farther row can enter it.
    pub(crate) limit: f32,
}

/// One query's rule. The default is that of a new query; the pages of a cursor share one.
#[derive(Default)]
pub(crate) struct Stopping {
    share: Option<f32>,
    seen: Evidence,
    settling: Settling,
    /// Of the rows of the first leaves that the scan let through: how many there were, and how many were eligible.
    census: (usize, usize),
}

impl Stopping {
    /// How to begin an answer, when earlier pages have `scanned` leaves. Those may be enough.
    pub(crate) fn first_step(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        query: &Query,
        probe: &mut Probe,
        scanned: usize,
    ) -> Step {
        // Under these metrics every row is as near as any other to a query of zeros.
        let aimless = query.square == 0.0 && model.space.metric != Metric::L2;
        if aimless || (goal.selection.is_some() && goal.is_exact()) {
            return Step::Exact;
        }
        let calibration = &goal.snapshot.manifest.calibration;
        let share = self.share.get_or_insert_with(|| calibration.share_of_effort(leaf_gap(probe, model, query)));
        self.seen = goal.at_first(*share);
        self.seen.rank = self.seen.rank.saturating_add(goal.earlier);
        let step = goal.step(self.seen);
        beyond(step, scanned).unwrap_or(step)
    }

    /// What the answer still needs, if anything.
    pub(crate) fn next_step(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>) -> Option<Step> {
        let (before, scanned, found) = (self.seen, so_far.leaves.len(), so_far.hits.len());
        if goal.radius.is_finite() {
            self.seen.rank = before.rank.max(goal.earlier + found);
        }
        if goal.has_gaps() || goal.radius.is_finite() || goal.grouping.is_some() {
            let limit = so_far.query.key_of(so_far.limit);
            self.seen.shunned = self.is_shunned(goal, model, so_far.leaves);
            self.seen.nearer_leaves = so_far.leaves.iter().filter(|leaf| model.typical_key(leaf) < limit).count();
        }
        if found < goal.k && goal.radius == f32::INFINITY {
            self.seen.least_effort = 2 * scanned;
            if scanned >= model.leaves() || self.seen.least_effort == before.least_effort {
                return Some(Step::Exact);
            }
        }
        let further = |seen: Evidence| beyond(goal.step(seen), scanned);
        Some(self.seen).filter(|seen| *seen != before).and_then(further).or_else(|| {
            let ((recall, guided), rank) = (goal.uncharted(self.seen)?, self.seen.rank);
            self.seen.least_effort =
                self.settling.next_effort(so_far.hits, so_far.limit, scanned, rank, recall, guided)?;
            further(self.seen)
        })
    }

    /// Notes that `passed` of the `met` rows which a scan without masks let through, in leaf `turn`, were eligible.
    #[inline]
    pub(crate) fn count_eligible(&mut self, turn: u32, met: usize, passed: usize) {
        if (turn as usize) < CENSUS_LEAVES {
            self.census = (self.census.0 + met, self.census.1 + passed);
        }
    }

    /// Whether too few of the rows of the first leaves are eligible for it to be chance.
    fn is_shunned(&self, goal: &Goal<'_>, model: &Model, leaves: &[Probed]) -> bool {
        let (snapshot, (mut met, mut passed)) = (goal.snapshot, self.census);
        if let Some(masks) = goal.masks() {
            for place in leaves.iter().take(CENSUS_LEAVES).flat_map(|leaf| snapshot.places_of(model.leaf_of(leaf))) {
                met += snapshot.lists()[place].list.codes as usize;
                passed += masks.of(place).iter().map(|mask| mask.count_ones() as usize).sum::<usize>();
            }
        }
        let expected = met as f64 * goal.eligible() as f64 / snapshot.manifest.stored_rows() as f64;
        (passed as f64) < (SHUNNED_SHARE * expected).min(expected - SHUNNED_SIGMAS * expected.sqrt())
    }
}

/// The step, made long enough to be worth taking, unless the `scanned` leaves already cover it.
fn beyond(step: Step, scanned: usize) -> Option<Step> {
    let Step::Scan { effort, bound_sigmas } = step else { return Some(step) };
    (effort > scanned).then(|| Step::Scan { effort: effort.max(scanned + scanned / LEAST_GROWTH), bound_sigmas })
}
