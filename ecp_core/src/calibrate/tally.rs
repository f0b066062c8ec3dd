//! Counts the true neighbours that each setting would find, and turns the counts into curves.

use super::deep::{Trace, Truth};
use crate::quant::Query;
use crate::store::{Curve, CurvePoint};

/// The curves to fit. That of two neighbours also serves one, whose own would rest on too few to be trusted.
pub(super) const KS: [usize; 3] = [2, 10, 100];
/// Bound sigmas are counted in bins of this width, from 0 to those of the deep search. A bin changes the reranks little.
const SIGMA_STEP: f32 = 0.1;
const BINS: usize = 33;
/// Lower bins would save few reranks, and leave no allowance for the error of a code.
const LEAST_BIN: usize = 5;
/// Reranking may multiply what the leaves miss by this much. It is cheaper than scanning, so it gets the small share.
const RERANK_LOSS: f32 = 1.2;
/// What the deep search itself misses, about.
const UNSEEN: f32 = 0.001;
/// Nearer to 1 than a few times that, a measurement means little.
const MOST_RECALL: f32 = 1.0 - 4.0 * UNSEEN;
/// A curve claims less than was measured, for sampling noise, and for stored rows being a little easier than real
/// queries. The margin is this share of what was missed,
const MARGIN_SHARE: f32 = 0.27;
/// up to a ceiling that rises slowly with it, since a low target needs no more.
const MARGIN_CEILING: f32 = 0.012;
const CEILING_SLOPE: f32 = 0.04;
/// At ranks other than 10, recall rises so slowly with effort that the whole margin would cost half as much again.
const OTHER_RANKS_MARGIN: f32 = 0.4;

/// For each of [`KS`]: the true neighbours sought, and for each effort those found, by the fewest bound sigmas that do.
pub(super) struct Tally {
    sought: [u64; KS.len()],
    found: Vec<[[u32; BINS]; KS.len()]>,
    /// Bytes of memory traffic, about.
    pub(super) work: u64,
}

impl Tally {
    pub(super) fn new(efforts: usize) -> Self {
        Self { sought: [0; KS.len()], found: vec![[[0; BINS]; KS.len()]; efforts], work: 0 }
    }

    /// Counts a query whose `k` nearest are found at any effort.
    pub(super) fn find_all(&mut self, k: usize) {
        for (place, count) in KS.into_iter().enumerate().filter(|(_, count)| *count <= k) {
            self.sought[place] += count as u64;
            self.found.iter_mut().for_each(|found| found[place][0] += count as u32);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.work += other.work;
        self.sought.iter_mut().zip(other.sought).for_each(|(sum, more)| *sum += more);
        let counts = self.found.as_flattened_mut().as_flattened_mut().iter_mut();
        counts.zip(other.found.as_flattened().as_flattened()).for_each(|(sum, more)| *sum += more);
    }

    /// Counts a query for the `k` nearest, which scans as many leaves at each effort as `scanned` says.
    pub(super) fn count(&mut self, query: &Query, k: usize, truth: &Truth, scanned: &[usize]) {
        let counts = KS.iter().map(|wanted| truth.nearest.len().min(*wanted)).enumerate();
        for (place, count) in counts.filter(|(place, count)| KS[*place] <= k && *count > 0) {
            let limit = query.key_of(truth.nearest[count - 1].0);
            let bin =
                |code: &Trace| (((code.estimate - limit) / code.error / SIGMA_STEP).ceil() as usize).min(BINS - 1);
            self.sought[place] += count as u64;
            for codes in truth.traces.chunk_by(|a, b| a.rank == b.rank).take_while(|codes| codes[0].rank < count) {
                for (leaves, found) in scanned.iter().zip(&mut self.found) {
                    if let Some(bin) = codes.iter().take_while(|code| code.place < *leaves).map(bin).min() {
                        found[place][bin] += 1;
                    }
                }
            }
        }
    }

    pub(super) fn curves(&self, efforts: &[f32]) -> Vec<Curve> {
        (0..KS.len()).filter(|place| self.sought[*place] > 0).map(|place| self.curve(place, efforts)).collect()
    }

    /// At each effort, takes the fewest bound sigmas at which reranking loses only a small share of what the leaves lose.
    fn curve(&self, place: usize, efforts: &[f32]) -> Curve {
        let (sought, mut points) = (self.sought[place] as f32, Vec::<CurvePoint>::new());
        for (effort, found) in efforts.iter().zip(&self.found) {
            let missed_at = |bin: usize| 1.0 - found[place][..=bin].iter().sum::<u32>() as f32 / sought;
            let allowed = missed_at(BINS - 1) * RERANK_LOSS + UNSEEN;
            let bin = (LEAST_BIN..BINS).find(|bin| missed_at(*bin) <= allowed).unwrap_or(BINS - 1);
            let before = points.last().copied().unwrap_or_default();
            let bound_sigmas = (bin as f32 * SIGMA_STEP).max(before.bound_sigmas);
            let missed = missed_at((bound_sigmas / SIGMA_STEP).round() as usize);
            let margin = (MARGIN_SHARE * missed).min(MARGIN_CEILING + CEILING_SLOPE * missed)
                * if KS[place] == 10 { 1.0 } else { OTHER_RANKS_MARGIN };
            let recall = (1.0 - missed - margin - UNSEEN).max(before.recall);
            points.push(CurvePoint { effort: *effort, bound_sigmas, recall });
            if recall >= MOST_RECALL {
                break;
            }
        }
        Curve { k: KS[place], points }
    }
}
