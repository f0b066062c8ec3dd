//! Forecasts the share of a query's neighbours that a search has yet to find, now and after more leaves.
//!
//! It is a network with one hidden layer, fitted once to many sets and kinds of query. docs/recall.md has the method.

use super::evidence::{INPUTS, SIZE_INPUTS};
use super::weights::{HIDDEN, HIDDEN_BIASES, HIDDEN_WEIGHTS, OUTPUT_BIASES, OUTPUT_WEIGHTS, SCALES};

/// Added to the log odds for each standard deviation by which a query's inputs lie outside those that the network was
/// fitted to. So a query that it knows nothing about goes on until an exact pass is cheaper.
const DOUBT: f32 = 1.0;
/// The farther ahead a forecast looks, the rougher it is, so this share of a long way is gone before looking again.
const LONG_WAY_SHARE: f32 = 0.85;

/// The log odds that a neighbour is missed: now, with twice the leaves, and with four times.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Forecast(pub(crate) [f32; 3]);

pub(super) fn log_odds(share: f32) -> f32 {
    (share / (1.0 - share)).ln()
}

impl Forecast {
    /// The most doublings of the leaves that it looks ahead.
    pub(super) const DOUBLINGS: f32 = 2.0;

    pub(crate) fn new(inputs: &[f32; INPUTS], bias: f32) -> Self {
        let (mut hidden, mut outside) = (HIDDEN_BIASES, 0.0);
        for (place, (input, weights)) in inputs.iter().zip(&HIDDEN_WEIGHTS).enumerate() {
            let [least, most, mean, per_deviation] = SCALES[place];
            let known = input.max(least).min(most);
            // A larger index or request than any that was fitted behaves much as the largest did.
            if place >= SIZE_INPUTS {
                outside += (input - known).abs() * per_deviation;
            }
            let standard = (known - mean) * per_deviation;
            hidden.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += standard * weight);
        }
        // An input that has overflowed to NaN is as far outside as any.
        let mut outputs = OUTPUT_BIASES.map(|own| own + bias + DOUBT * outside.min(f32::MAX.ln()));
        for unit in 0..HIDDEN {
            let active = hidden[unit].max(0.0);
            outputs.iter_mut().zip(OUTPUT_WEIGHTS[unit]).for_each(|(sum, weight)| *sum += active * weight);
        }
        Self([outputs[0], outputs[1], outputs[2]])
    }

    /// The share of the neighbours that is missed now, if the log odds are higher by `more`.
    pub(crate) fn missed(self, more: f32) -> f32 {
        1.0 / (1.0 + (-self.0[0] - more).exp())
    }

    /// How many times to double the leaves, for the log odds to fall to `aim`, which is lower than they are now.
    pub(super) fn doublings_to(self, aim: f32) -> f32 {
        let [now, twice, four_times] = self.0.map(|odds| odds - aim);
        let crossing = |from: f32, to: f32| from / (from - to).max(f32::EPSILON);
        let doublings =
            if twice < 0.0 { crossing(now, twice) } else { 1.0 + LONG_WAY_SHARE * crossing(twice, four_times) };
        doublings.min(Self::DOUBLINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_that_were_never_seen_raise_the_forecast_of_what_is_missed() {
        for place in SIZE_INPUTS..INPUTS {
            let [least, most, _, per_deviation] = SCALES[place];
            for strange in [least - 30.0 / per_deviation, most + 30.0 / per_deviation, f32::NAN] {
                let mut inputs = SCALES.map(|[_, _, mean, _]| mean);
                inputs[place] = strange;
                assert!(Forecast::new(&inputs, 0.0).missed(0.0) > 0.9, "input {place} at {strange}");
            }
        }
    }
}
