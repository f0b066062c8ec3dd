//! Sums up what a search has seen, as the inputs of the forecast.
//!
//! The inputs have no unit, so that one forecast serves every index. Differences of keys are measured in *sigmas*: twice
//! the spread of a leaf times its distance, which is how far the keys of a leaf's rows can stray from its typical one.
//!
//! Invariant: the weights were fitted to exactly these inputs. After any change here, run `benches/fit_stopping.py`.

use super::goal::Goal;
use super::sightings::{Candidates, Finder, Sightings};
use super::trail::Trail;
use crate::kernel::split_key;
use crate::metric::Metric;
use crate::model::{Model, Probe, Probed};
use crate::quant::Query;

/// The numbers that a forecast is made from.
pub const INPUTS: usize = SIZE_INPUTS + LEAF_INPUTS + HIT_INPUTS;
/// The first describe the sizes of the index and of the request. The rest describe the query.
pub(super) const SIZE_INPUTS: usize = 9;
const LEAF_INPUTS: usize = 12;
const HIT_INPUTS: usize = 14;
/// A search that follows links has those inputs, and then some that describe its trail.
pub const LINKED_INPUTS: usize = INPUTS + TRAIL_INPUTS;
const TRAIL_INPUTS: usize = 9;
/// The last of those are shares of rows that have no links.
const UNLINKED_INPUTS: usize = 2;

/// Within a radius, fewer hits than this may be all that there is, and so say nothing of what is missing. The forecast is
/// then for one row that lies at the radius.
const TELLING_HITS: usize = 4;
/// The leaves ahead that are summed up: one for this many that were scanned, which the probe has measured anyway.
const SCANNED_PER_AHEAD: usize = 4;
/// Differences of keys are told apart down to one part in this many of a sigma, and on a logarithmic scale above that.
const STEPS_PER_SIGMA: f32 = 32.0;
/// Shares are told apart down to this one.
const LEAST_SHARE: f32 = 0.01;
/// Leaves of identical rows have no spread, so its square counts as at least this share of their squared distance.
const LEAST_SPREAD: f32 = 1e-6;
/// A leaf is tight if its squared spread is under this share of the mean of those before it.
const TIGHT_SHARE: f32 = 0.01;
/// Counts are told apart down to this one, which stands for none.
const LEAST_COUNT: f32 = 0.25;

/// What the leaves so far gave.
pub(crate) struct SoFar<'a> {
    pub(crate) query: &'a Query,
    pub(crate) frontier: &'a Frontier,
    /// The answer, as sort keys of distance and row, in no order.
    pub(crate) hits: &'a [u64],
    /// No farther row can enter it.
    pub(crate) limit: f32,
    pub(crate) sightings: &'a Sightings,
    pub(crate) trail: &'a Trail,
}

/// What a probe shows of the leaves that it has taken, and of the next few.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Frontier {
    pub(crate) leaves: usize,
    /// How many of them are far tighter than those before.
    tight: usize,
    /// Over those leaves: the sums of their squared spreads and of their typical keys.
    spreads: f32,
    typical_keys: f32,
    /// The mean squared spread of the leaves taken and ahead, and of those ahead alone.
    pub(super) spread: f32,
    spread_ahead: f32,
    /// The squared distance, squared spread and typical key of the first leaf.
    first: [f32; 3],
    /// The squared distance of the next.
    pub(super) square: f32,
    /// The ranks of the first leaf, of those a quarter and half of the way, of the next, and of the last ahead.
    ranks: [f32; 5],
    /// The error of the estimates by which the probe chose them.
    error: f32,
    /// That of all rows.
    variance: f32,
}

impl Frontier {
    /// How many times as far as the mean of all rows the first leaf lies from `query`, in squared distance.
    pub(super) fn centrality(&self, query: &Query) -> f32 {
        self.first[0] / query.reach.max(f32::MIN_POSITIVE)
    }

    /// The squared distance of a typical row of the next leaf.
    pub(crate) fn row_square(&self) -> f32 {
        self.square + self.spread
    }

    /// The leaves taken, as a multiple of those that are not tight.
    pub(super) fn dilution(&self) -> f32 {
        self.leaves as f32 / (self.leaves - self.tight).max(1) as f32
    }

    /// Catches up with `probe`, which has taken at least one leaf.
    pub(crate) fn advance(&mut self, model: &Model, probe: &Probe) {
        let (taken, upcoming) = (probe.taken(), probe.upcoming());
        let Some(first) = taken.first() else { return };
        if self.leaves == 0 {
            self.variance = model.space.variance();
        }
        let spread_of = |leaf: &Probed| model.spread_of(leaf).powi(2);
        for (before, leaf) in taken.iter().enumerate().skip(self.leaves) {
            self.tight += usize::from(before > 0 && spread_of(leaf) * (before as f32) < TIGHT_SHARE * self.spreads);
            self.spreads += spread_of(leaf);
            self.typical_keys += model.typical_key(leaf);
        }
        let count = taken.len();
        let ahead = match upcoming {
            [] => &taken[count - 1..],
            _ => &upcoming[..upcoming.len().min(count / SCANNED_PER_AHEAD + 2)],
        };
        let spreads_ahead: f32 = ahead.iter().map(spread_of).sum();
        (self.leaves, self.square, self.error) = (count, ahead[0].square.max(f32::MIN_POSITIVE), probe.error());
        self.spread = ((self.spreads + spreads_ahead) / (count + ahead.len()) as f32).max(LEAST_SPREAD * self.square);
        self.spread_ahead = spreads_ahead / ahead.len() as f32;
        self.first = [first.square.max(0.0), spread_of(first), model.typical_key(first)];
        self.ranks =
            [first, &taken[count / 4], &taken[count / 2], &ahead[0], &ahead[ahead.len() - 1]].map(|leaf| leaf.rank);
    }
}

/// Buffers that serve one query after another.
#[derive(Clone, Default)]
pub(crate) struct Evidence {
    in_leaves: Finder,
    in_links: Finder,
}

impl Evidence {
    /// Logarithms are taken an array at a time, so that a caller compiled for wide vectors takes them together.
    #[inline(always)]
    pub(super) fn inputs(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>) -> [f32; INPUTS] {
        let Frontier { spread, square, first, ranks, variance, .. } = *so_far.frontier;
        let (scanned, leaves) = (so_far.frontier.leaves as f32, model.leaves() as f32);
        let (limit, stored) = (so_far.query.likely_key_of(so_far.limit), goal.coded_rows() as f32);
        let per_key = STEPS_PER_SIGMA / (2.0 * spread.sqrt() * square.sqrt());
        let telling = so_far.hits.len() >= TELLING_HITS.min(goal.k);
        let sizes: [f32; SIZE_INPUTS] = [
            scanned,
            leaves,
            LEAST_SHARE + 1.0 - scanned / leaves,
            if telling { so_far.hits.len() as f32 } else { 1.0 },
            goal.eligible() as f32 / stored,
            stored / leaves,
            model.space.dim as f32,
            if model.space.metric == Metric::Ip { 2.0 } else { 1.0 },
            spread / variance,
        ];
        let ratios = [
            square / spread,
            LEAST_SHARE + so_far.query.reach / variance,
            LEAST_SHARE + so_far.frontier.spread_ahead / spread,
            LEAST_SHARE + first[0] / square,
            LEAST_SHARE + first[1] / spread,
        ];
        let differences = [
            first[2] - limit,
            so_far.frontier.typical_keys / scanned - limit,
            ranks[3] + spread - limit,
            ranks[3] - ranks[0],
            ranks[3] - ranks[1],
            ranks[4] - ranks[2],
            so_far.frontier.error,
        ];
        let mut inputs = [1.0; INPUTS];
        let (of_sizes, of_query) = inputs.split_at_mut(SIZE_INPUTS);
        let (of_leaves, of_hits) = of_query.split_at_mut(LEAF_INPUTS);
        of_sizes.copy_from_slice(&sizes);
        of_leaves[..ratios.len()].copy_from_slice(&ratios);
        for (input, keys) in of_leaves[ratios.len()..].iter_mut().zip(differences) {
            *input = (1.0 + (keys * per_key).abs()).copysign(keys);
        }
        if telling {
            of_hits.copy_from_slice(&self.of_hits(goal, so_far, per_key));
        }
        // A negative difference gets the negative of its size's logarithm.
        for input in &mut inputs {
            *input = log2(*input) * 1f32.copysign(*input);
        }
        inputs
    }

    /// Those inputs, and how the hits that the leaves gave overlap with those that the links did.
    #[inline(always)]
    pub(super) fn linked_inputs(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>) -> [f32; LINKED_INPUTS] {
        let mut inputs = [0.0; LINKED_INPUTS];
        inputs[..INPUTS].copy_from_slice(&self.inputs(goal, model, so_far));
        let (SoFar { query, hits, limit, trail, .. }, snapshot) = (so_far, goal.snapshot);
        let (highest, each) = (query.key_of(*limit), 1.0 / hits.len().max(1) as f32);
        let (mut by_leaves_alone, mut by_links_alone, mut by_one_link, mut links) = (0.0, 0.0, 0.0, 0.0);
        for ((_, in_links), (_, in_leaves)) in
            self.in_links.find(hits, &trail.sightings, highest).iter().zip(self.in_leaves.found())
        {
            by_leaves_alone += f32::from(*in_links == 0);
            by_links_alone += f32::from(*in_leaves == 0);
            by_one_link += f32::from(*in_leaves == 0 && *in_links <= 1);
            links += log2(1.0 + *in_links as f32);
        }
        let (candidates, followed) =
            (Candidates::among(&trail.sightings, highest, 0, |_| true).all, trail.followed.max(1) as f32);
        let of_trail: [f32; TRAIL_INPUTS] = [
            LEAST_SHARE + by_leaves_alone * each,
            LEAST_SHARE + by_links_alone * each,
            LEAST_SHARE + by_one_link * each,
            1.0 + links * each,
            1.0 + candidates as f32 * each,
            followed * each,
            LEAST_SHARE + trail.fresh as f32 / followed,
            LEAST_SHARE + trail.unlinked as f32 / followed,
            LEAST_SHARE + 1.0 - snapshot.links.rows() as f32 / snapshot.manifest.stored_rows() as f32,
        ];
        inputs[INPUTS..].copy_from_slice(&of_trail.map(log2));
        inputs
    }

    /// How far inside the limit the hits lie, and how late in the scan they and the rows near them were found.
    #[inline(always)]
    fn of_hits(&mut self, goal: &Goal<'_>, so_far: &SoFar<'_>, per_key: f32) -> [f32; HIT_INPUTS] {
        let SoFar { query, hits, limit, sightings, .. } = *so_far;
        let (highest, count, per_turn) = (query.key_of(limit), hits.len() as f32, 1.0 / so_far.frontier.leaves as f32);
        let leaves = so_far.frontier.leaves as u32;
        let candidates = Candidates::among(sightings, highest, leaves, |_| true);
        let passed_over = if goal.has_few_gaps() {
            Candidates::among(sightings, highest, leaves, |row| !goal.admits(row))
        } else {
            Candidates::default()
        };
        let (mut sighted, mut twice, mut turns_met) = (0.0f32, 0.0, 0u64);
        let (mut latest, mut squares, mut logs, mut nearest) = (0.0f32, 0.0, 0.0, (u64::MAX, 0.0));
        for (hit, (turn, times)) in hits.iter().zip(self.in_leaves.find(hits, sightings, highest)) {
            let lateness = if *times > 0 { (*turn as f32 + 0.5) * per_turn } else { 0.0 };
            nearest = if *hit < nearest.0 { (*hit, lateness) } else { nearest };
            if *times > 0 {
                (sighted, twice, latest) = (sighted + 1.0, twice + f32::from(*times > 1), latest.max(lateness));
                (squares, logs) = (squares + lateness * lateness, logs + log2(lateness));
                turns_met |= 1 << (turn % u64::BITS);
            }
        }
        let (each, candidate_count) = (1.0 / sighted.max(1.0), candidates.all.max(1) as f32);
        [
            2.0,
            1.0 + mean_lead(query, hits, limit) * per_key,
            1.0 + query.keys_apart(limit - split_key(nearest.0).0).max(0.0) * per_key,
            LEAST_SHARE + squares * each,
            1.0 - logs * each,
            LEAST_SHARE + latest,
            LEAST_SHARE + nearest.1,
            1.0 + twice * each,
            turns_met.count_ones().max(1) as f32,
            1.0 + (candidates.all - passed_over.all) as f32 / count,
            LEAST_SHARE + (LEAST_COUNT + candidates.late as f32) / candidate_count,
            LEAST_SHARE + (candidates.turns as f32 / candidate_count + 0.5) * per_turn,
            1.0 + passed_over.all as f32 / count,
            1.0 + passed_over.late as f32,
        ]
    }
}

/// The `inputs` of the same search in an index whose rows all have links.
#[inline(always)]
pub(super) fn as_if_all_linked(mut inputs: [f32; LINKED_INPUTS]) -> [f32; LINKED_INPUTS] {
    inputs[LINKED_INPUTS - UNLINKED_INPUTS..].fill(log2(LEAST_SHARE));
    inputs
}

/// How far the keys of `hits` lie under that of the `limit`, on average.
#[inline]
pub(super) fn mean_lead(query: &Query, hits: &[u64], limit: f32) -> f32 {
    let leads: f32 = hits.iter().map(|hit| limit - split_key(*hit).0).sum();
    query.keys_apart(leads / hits.len().max(1) as f32)
}

/// The base-2 logarithm of a number's size, to within 0.01. It is quick, and gives the same bits on every system.
#[inline(always)]
pub(super) fn log2(value: f32) -> f32 {
    /// The parabola through the logarithms of 1 and 2 that strays least from those between has this curvature.
    const BEND: f32 = 0.3466;
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    let bits = value.to_bits() & i32::MAX as u32;
    let fraction = (bits % (1 << FRACTION_BITS)) as f32 / (1 << FRACTION_BITS) as f32;
    ((bits >> FRACTION_BITS) as i32 - (f32::MAX_EXP - 1)) as f32 + fraction + BEND * fraction * (1.0 - fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_logarithm_is_close_to_the_true_one() {
        for value in (-3000..3000).map(|power| 1.01f32.powi(power)) {
            assert!((log2(value) - value.log2()).abs() < 0.01, "{value}");
        }
    }
}
