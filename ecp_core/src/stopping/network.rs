//! Forecasts the share of a query's neighbours that a search has yet to find, now and after more leaves.
//!
//! It is a network with one hidden layer, fitted once to many sets and kinds of query. docs/recall.md has the method.

use super::evidence::SIZE_INPUTS;

const HIDDEN: usize = 64;
/// Added to the log odds for each standard deviation by which a query's inputs lie outside those that the network was
/// fitted to. So a query that it knows nothing about goes on until an exact pass is cheaper.
const DOUBT: f32 = 1.0;
/// The farther ahead a forecast looks, the rougher it is, so this share of a long way is gone before looking again.
const LONG_WAY_SHARE: f32 = 0.85;
/// An output is summed in this many parts, which fill a vector register.
const SUMS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast {
    /// The log odds that a neighbour is missed: now, with twice the leaves, and with four times.
    pub(crate) odds: [f32; 3],
    /// How much of the first was added only to allow for the worst.
    doubt: f32,
}

/// The weights for `N` inputs.
pub(super) struct Network<const N: usize> {
    /// The least and the most that were seen of each input, its mean, and one over its standard deviation.
    pub(super) scales: [[f32; N]; 4],
    /// What each standardised input adds to each hidden unit, and what each starts from.
    pub(super) hidden_weights: [[f32; HIDDEN]; N],
    pub(super) hidden_biases: [f32; HIDDEN],
    /// What each output takes from each active unit, and what each starts from.
    pub(super) output_weights: [[f32; HIDDEN]; 3],
    pub(super) output_biases: [f32; 3],
}

pub(super) fn log_odds(share: f32) -> f32 {
    (share / (1.0 - share)).ln()
}

impl<const N: usize> Network<N> {
    #[inline(always)]
    pub(super) fn forecast(&self, inputs: &[f32; N], bias: f32) -> Forecast {
        let [least, most, mean, per_deviation] = &self.scales;
        let (mut standard, mut beyond) = ([0.0; N], [0.0; N]);
        for (place, input) in inputs.iter().enumerate() {
            let known = if *input > least[place] { *input } else { least[place] };
            let known = if known < most[place] { known } else { most[place] };
            standard[place] = (known - mean[place]) * per_deviation[place];
            beyond[place] = (input - known).abs() * per_deviation[place];
        }
        let mut hidden = self.hidden_biases;
        for (input, weights) in standard.iter().zip(&self.hidden_weights) {
            for unit in 0..HIDDEN {
                hidden[unit] += input * weights[unit];
            }
        }
        // A larger index or request than any that was fitted behaves much as the largest did. An input that has
        // overflowed to NaN is as far outside as any.
        let doubt = DOUBT * beyond[SIZE_INPUTS..].iter().sum::<f32>().min(f32::MAX.ln());
        let mut outputs = self.output_biases;
        for (output, weights) in outputs.iter_mut().zip(&self.output_weights) {
            let mut sums = [0.0; SUMS];
            for (units, weights) in hidden.as_chunks::<SUMS>().0.iter().zip(weights.as_chunks::<SUMS>().0) {
                for lane in 0..SUMS {
                    sums[lane] += if units[lane] > 0.0 { units[lane] } else { 0.0 } * weights[lane];
                }
            }
            *output += sums.iter().sum::<f32>() + bias;
        }
        Forecast { odds: outputs, doubt: 0.0 }.doubted(doubt)
    }
}

impl Forecast {
    /// The most doublings of the leaves that it looks ahead.
    const DOUBLINGS: f32 = 2.0;

    /// The share of the neighbours that is missed now, if the log odds are higher by `more`.
    pub(crate) fn missed(self, more: f32) -> f32 {
        1.0 / (1.0 + (-self.odds[0] - more).exp())
    }

    /// The share to report. A doubt may be wholly right or wholly needless, so this lies halfway between the two.
    pub(super) fn likely_missed(self) -> f32 {
        self.missed(0.0).midpoint(self.missed(-self.doubt))
    }

    /// The same with a `doubt` added to its log odds.
    #[inline(always)]
    pub(super) fn doubted(self, doubt: f32) -> Self {
        Self { odds: self.odds.map(|odds| odds + doubt), doubt: self.doubt + doubt }
    }

    /// The higher odds of the two, at each distance ahead. What `other` adds counts as doubt.
    #[inline(always)]
    pub(super) fn worse(self, other: Self) -> Self {
        let odds: [f32; 3] = std::array::from_fn(|ahead| self.odds[ahead].max(other.odds[ahead]));
        Self { odds, doubt: self.doubt + odds[0] - self.odds[0] }
    }

    /// How many times to double the leaves, for the log odds to fall to `aim`, which is lower than they are now.
    pub(super) fn doublings_to(self, aim: f32) -> f32 {
        let [now, twice, four_times] = self.odds.map(|odds| odds - aim);
        let crossing = |from: f32, to: f32| from / (from - to).max(f32::EPSILON);
        let doublings =
            if twice < 0.0 { crossing(now, twice) } else { 1.0 + LONG_WAY_SHARE * crossing(twice, four_times) };
        doublings.min(Self::DOUBLINGS)
    }
}
