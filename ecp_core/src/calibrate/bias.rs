//! Compares the built-in forecast with what trials really missed, and reads the usual efforts from them.

use std::ops::Range;

use crate::metric::Metric;
use crate::search::Look;
use crate::stopping::{Forecast, aim_for};
use crate::store::UsualEffort;

/// Searches stop where about this much is missed, so only such looks are compared.
const DECISIVE: Range<f32> = 0.015..0.15;
/// Added to what was missed and to what was forecast, so that a few looks move the bias little.
const PRIOR_MISSES: f32 = 0.3;
/// Which looks are decisive depends on the bias, so it is found this many times, each from the last.
const ROUNDS: usize = 3;
/// Other queries may be harder than the trials, so a forecast is never made more hopeful than by this.
const LEAST_BIAS: f32 = -1.0;
/// Counts of bits often tie, and a row that ties with a missed one is as good. That holds for any query.
const LEAST_HAMMING_BIAS: f32 = -1.6;
/// The true biases of most sets spread about 0 by this much.
const USUAL_BIAS: f32 = 0.25;
/// A bias is raised by this share of its uncertainty, since a needless leaf costs less than a missed target.
const CAUTION: f32 = 0.5;
/// The targets whose efforts are recorded.
const COMMON_RECALLS: [f64; 4] = [0.8, 0.9, 0.95, 0.99];

/// One trial: its `k`, and at each look its leaves, the forecast, and the share that was really missed.
pub(super) struct Outcome {
    pub(super) k: usize,
    looks: Vec<(f32, Forecast, f32)>,
}

impl Outcome {
    pub(super) fn new(k: usize, looks: &[Look]) -> Self {
        Self { k, looks: looks.iter().map(|look| (look.leaves as f32, look.forecast, look.missed)).collect() }
    }

    /// The leaves at which the log odds of a miss fall to `aim`, of `all` in the index.
    fn leaves_to(&self, aim: f32, all: f32) -> f32 {
        let point = |(leaves, forecast, _): &(f32, Forecast, f32)| (*leaves, forecast.odds[0] - aim);
        let Some(last) = self.looks.iter().map(point).take_while(|(_, above)| *above > 0.0).enumerate().last() else {
            return self.looks.first().map_or(1.0, |look| look.0);
        };
        let (place, (leaves, above)) = last;
        // A trace ends at a look that it does not keep, but the last forecast tells of that one too.
        let (more, below) = self.looks.get(place + 1).map_or((2.0 * leaves, self.looks[place].1.odds[1] - aim), point);
        (leaves * (more / leaves).powf((above / (above - below).max(f32::EPSILON)).min(2.0))).min(all)
    }
}

/// What to add to the forecast's log odds for it to fit the `outcomes`, and the standard error of that.
pub(super) fn measure_bias(outcomes: &[Outcome], metric: Metric) -> (f32, f32) {
    let least = if metric == Metric::Hamming { LEAST_HAMMING_BIAS } else { LEAST_BIAS };
    let (mut bias, mut error) = (0.0, 0.0);
    for _ in 0..ROUNDS {
        let totals = |outcome: &Outcome| {
            let pairs = outcome.looks.iter().map(|(_, forecast, missed)| (forecast.missed(bias), *missed));
            let decisive = pairs.filter(|(forecast, _)| DECISIVE.contains(forecast));
            decisive.fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1))
        };
        let totals: Vec<(f32, f32)> = outcomes.iter().map(totals).collect();
        let forecast = PRIOR_MISSES + totals.iter().map(|(forecast, _)| forecast).sum::<f32>();
        let missed = PRIOR_MISSES + totals.iter().map(|(_, missed)| missed).sum::<f32>();
        error = totals.iter().map(|each| (each.1 - each.0 * missed / forecast).powi(2)).sum::<f32>().sqrt() / missed;
        bias = (bias + (missed / forecast).ln()).max(least);
    }
    (bias, error)
}

/// A `bias` that was measured with an `error`, drawn towards 0 as far as chance could explain it, and then raised.
pub(super) fn cautious(bias: f32, error: f32) -> f32 {
    let spread = USUAL_BIAS.max(bias.abs()).powi(2);
    let trust = spread / (spread + error * error);
    trust * bias + CAUTION * error * trust.sqrt()
}

/// The mean leaves of the `outcomes` at common targets, under `bias`, in an index of `leaves`.
pub(super) fn usual_efforts(outcomes: &[&Outcome], bias: f32, leaves: usize) -> Vec<UsualEffort> {
    let usual = |recall: f64| {
        let aim = aim_for(recall as f32)[1] - bias;
        let total: f32 = outcomes.iter().map(|outcome| outcome.leaves_to(aim, leaves as f32)).sum();
        UsualEffort { recall, effort: (total / outcomes.len().max(1) as f32).max(1.0) }
    };
    COMMON_RECALLS.map(usual).to_vec()
}
