//! Sums up what a search has seen, as the inputs of the forecast.
//!
//! The inputs have no unit, so that one forecast serves every index. Differences of keys are measured in *sigmas*: twice
//! the spread of a leaf times its distance, which is how far the keys of a leaf's rows can stray from its typical one.
//!
//! Invariant: `weights.rs` was fitted to exactly these inputs. After any change here, run `benches/fit_stopping.py`.

use foldhash::HashMap;

use super::goal::Goal;
use crate::kernel::split_key;
use crate::metric::Metric;
use crate::model::{Model, Probe, Probed};
use crate::quant::Query;

/// The numbers that a forecast is made from.
pub const INPUTS: usize = SIZE_INPUTS + LEAF_INPUTS + HIT_INPUTS;
/// The first describe the sizes of the index and of the request. The rest describe the query.
pub(super) const SIZE_INPUTS: usize = 9;
const LEAF_INPUTS: usize = 12;
const HIT_INPUTS: usize = 9;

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
/// Up to this many hits are each compared with every sighting, in vector registers, which is quicker than hashing them.
const FEW_HITS: usize = 12;
/// The most room for hits that a new query inherits. One large search must not slow the clearing of every later one.
const HIT_ROOM: usize = 256;

/// A code that a scan let through.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) row: u32,
    /// Its leaf's place in the probe.
    pub(crate) turn: u32,
    pub(crate) bound: f32,
}

impl Sighting {
    /// Drops those whose bound is above `highest`, with no branch to mispredict.
    #[inline]
    pub(crate) fn keep_up_to(all: &mut Vec<Self>, highest: f32) {
        let mut kept = 0;
        for place in 0..all.len() {
            let sighting = all[place];
            all[kept] = sighting;
            kept += usize::from(sighting.bound <= highest);
        }
        all.truncate(kept);
    }
}

/// What the leaves so far gave.
pub(crate) struct SoFar<'a> {
    pub(crate) query: &'a Query,
    pub(crate) frontier: &'a Frontier,
    /// The answer, as sort keys of distance and row, in no order.
    pub(crate) hits: &'a [u64],
    /// No farther row can enter it.
    pub(crate) limit: f32,
    pub(crate) sightings: &'a [Sighting],
}

/// What a probe shows of the leaves that it has taken, and of the next few.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Frontier {
    pub(crate) leaves: usize,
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

    /// Catches up with `probe`, which has taken at least one leaf.
    pub(crate) fn advance(&mut self, model: &Model, probe: &Probe) {
        let (taken, upcoming) = (probe.taken(), probe.upcoming());
        let Some(first) = taken.first() else { return };
        if self.leaves == 0 {
            self.variance = model.space.variance();
        }
        let spread_of = |leaf: &Probed| model.spread_of(leaf).powi(2);
        for leaf in &taken[self.leaves..] {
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
#[derive(Default)]
pub(crate) struct Evidence {
    /// The place of each hit's row in `found`.
    places: HashMap<u32, u32>,
    /// For each hit: the first turn in which it was sighted, and its sightings.
    found: Vec<(f32, u32)>,
}

impl Evidence {
    pub(crate) fn inputs(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>) -> [f32; INPUTS] {
        let Frontier { spread, square, first, ranks, .. } = *so_far.frontier;
        let (scanned, leaves) = (so_far.frontier.leaves as f32, model.leaves() as f32);
        let (limit, variance) = (so_far.query.likely_key_of(so_far.limit), so_far.frontier.variance);
        let per_key = STEPS_PER_SIGMA / (2.0 * spread.sqrt() * square.sqrt());
        let steps = |keys: f32| log2(1.0 + (keys * per_key).abs()).copysign(keys);
        let telling = so_far.hits.len() >= TELLING_HITS.min(goal.k);
        let sizes: [f32; SIZE_INPUTS] = [
            log2(scanned),
            log2(leaves),
            log_share(1.0 - scanned / leaves),
            log2(if telling { so_far.hits.len() as f32 } else { 1.0 }),
            log2(goal.eligible() as f32 / goal.snapshot.manifest.stored_rows() as f32),
            log2(goal.snapshot.manifest.stored_rows() as f32 / leaves),
            log2(model.space.dim as f32),
            f32::from(model.space.metric == Metric::Ip),
            log2(spread / variance),
        ];
        let of_leaves: [f32; LEAF_INPUTS] = [
            log2(square / spread),
            log_share(so_far.query.reach / variance),
            log_share(so_far.frontier.spread_ahead / spread),
            log_share(first[0] / square),
            log_share(first[1] / spread),
            steps(first[2] - limit),
            steps(so_far.frontier.typical_keys / scanned - limit),
            steps(ranks[3] + spread - limit),
            steps(ranks[3] - ranks[0]),
            steps(ranks[3] - ranks[1]),
            steps(ranks[4] - ranks[2]),
            steps(so_far.frontier.error),
        ];
        let mut inputs = [0.0; INPUTS];
        inputs[..SIZE_INPUTS].copy_from_slice(&sizes);
        inputs[SIZE_INPUTS..][..LEAF_INPUTS].copy_from_slice(&of_leaves);
        if telling {
            inputs[SIZE_INPUTS + LEAF_INPUTS..].copy_from_slice(&self.of_hits(so_far, steps));
        }
        inputs
    }

    /// Fills `found` from the sightings whose bound is at most `highest`.
    fn find(&mut self, hits: &[u64], sightings: &[Sighting], highest: f32) {
        self.found.clear();
        if hits.len() <= FEW_HITS {
            let (mut rows, mut turns, mut times) = ([u32::MAX; FEW_HITS], [f32::MAX; FEW_HITS], [0; FEW_HITS]);
            rows.iter_mut().zip(hits).for_each(|(row, hit)| *row = split_key(*hit).1);
            for sighting in sightings {
                let (turn, counts) = if sighting.bound <= highest { (sighting.turn as f32, 1) } else { (f32::MAX, 0) };
                for lane in 0..FEW_HITS {
                    let is_it = rows[lane] == sighting.row;
                    let seen = if is_it { turn } else { f32::MAX };
                    turns[lane] = if seen < turns[lane] { seen } else { turns[lane] };
                    times[lane] += if is_it { counts } else { 0 };
                }
            }
            return self.found.extend(turns.into_iter().zip(times).take(hits.len()));
        }
        self.places.clear();
        self.places.shrink_to(HIT_ROOM.max(hits.len()));
        self.places.extend(hits.iter().map(|hit| split_key(*hit).1).zip(0..));
        self.found.resize(hits.len(), (f32::MAX, 0));
        for sighting in sightings.iter().filter(|sighting| sighting.bound <= highest) {
            if let Some(place) = self.places.get(&sighting.row) {
                let (turn, times) = &mut self.found[*place as usize];
                (*turn, *times) = (turn.min(sighting.turn as f32), *times + 1);
            }
        }
    }

    /// How far inside the limit the hits lie, and how late in the scan they were found.
    fn of_hits(&mut self, so_far: &SoFar<'_>, steps: impl Fn(f32) -> f32) -> [f32; HIT_INPUTS] {
        let (limit, count) = (so_far.query.likely_key_of(so_far.limit), so_far.hits.len() as f32);
        let highest = so_far.query.key_of(so_far.limit);
        let candidates = so_far.sightings.iter().filter(|sighting| sighting.bound <= highest).count();
        self.find(so_far.hits, so_far.sightings, highest);
        let (mut sighted, mut twice, mut latest, [mut squares, mut roots, mut logs]) = (0.0f32, 0.0, 0.0f32, [0.0; 3]);
        let per_turn = 1.0 / so_far.frontier.leaves as f32;
        for (turn, times) in self.found.iter().filter(|(_, times)| *times > 0) {
            let lateness = (turn + 0.5) * per_turn;
            (sighted, twice, latest) = (sighted + 1.0, twice + f32::from(*times > 1), latest.max(lateness));
            [squares, roots, logs] = [squares + lateness * lateness, roots + lateness.sqrt(), logs + log2(lateness)];
        }
        let nearest = so_far.hits.iter().min().map_or(limit, |hit| so_far.query.likely_key_of(split_key(*hit).0));
        let each = 1.0 / sighted.max(1.0);
        [
            1.0,
            steps(mean_lead(so_far.query, so_far.hits, so_far.limit)),
            steps(limit - nearest),
            log2(1.0 + candidates as f32 / count),
            log_share(squares * each),
            roots * each,
            logs * each,
            log_share(latest),
            twice * each,
        ]
    }
}

/// How far the keys of `hits` lie under that of the `limit`, on average.
#[inline]
pub(super) fn mean_lead(query: &Query, hits: &[u64], limit: f32) -> f32 {
    let leads: f32 = hits.iter().map(|hit| limit - split_key(*hit).0).sum();
    query.keys_apart(leads / hits.len().max(1) as f32)
}

fn log_share(share: f32) -> f32 {
    log2(share + LEAST_SHARE)
}

/// The base-2 logarithm of a positive number, to within 0.01. It is quick, and gives the same bits on every system.
#[inline]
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

    #[test]
    fn few_hits_are_found_among_the_sightings_as_many_are() {
        let mut rng = fastrand::Rng::with_seed(1);
        let sightings: Vec<_> =
            (0..200).map(|_| Sighting { row: rng.u32(..50), turn: rng.u32(..30), bound: rng.f32() }).collect();
        let (hits, mut few, mut many): (Vec<u64>, _, _) = ((0..40).collect(), Evidence::default(), Evidence::default());
        few.find(&hits[..FEW_HITS], &sightings, 0.5);
        many.find(&hits, &sightings, 0.5);
        assert_eq!(few.found, many.found[..FEW_HITS]);
        assert!(few.found.iter().any(|(_, times)| *times > 1));
    }
}
