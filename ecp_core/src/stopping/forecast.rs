//! Makes a search's forecast, with the network that was fitted to its kind.
//!
//! One network for all kinds would make the usual search, which follows no links and finds only rows like those that the
//! tree was trained on, scan more than it needs.

use super::evidence::{Evidence, SoFar, as_if_all_linked};
use super::goal::Goal;
use super::network::Forecast;
use super::{late_weights, linked_weights, weights};
use crate::model::Model;

impl Evidence {
    /// `bias` is added to its log odds.
    #[inline(always)]
    pub(crate) fn forecast(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>, bias: f32) -> Forecast {
        // The index's correction may have been measured before any row was added, so it holds for the usual forecast alone.
        // That for newer rows errs in other ways, and may only add doubt.
        if goal.follows_links() {
            let inputs = self.linked_inputs(goal, model, so_far);
            let usual = linked_weights::NETWORK.forecast(&as_if_all_linked(inputs), bias);
            let has_unlinked = goal.snapshot.links.rows() < goal.snapshot.manifest.stored_rows();
            if has_unlinked { usual.worse(linked_weights::NETWORK.forecast(&inputs, bias)) } else { usual }
        } else {
            let inputs = self.inputs(goal, model, so_far);
            let usual = weights::NETWORK.forecast(&inputs, bias);
            let has_late = goal.unseen_share(so_far.hits) > 0.0;
            if has_late { usual.worse(late_weights::NETWORK.forecast(&inputs, bias)) } else { usual }
        }
    }

    /// What that forecast is made from.
    pub(crate) fn all_inputs(&mut self, goal: &Goal<'_>, model: &Model, so_far: &SoFar<'_>) -> Vec<f32> {
        if goal.follows_links() {
            self.linked_inputs(goal, model, so_far).into()
        } else {
            self.inputs(goal, model, so_far).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::evidence::SIZE_INPUTS;
    use super::super::network::Network;
    use super::*;

    #[test]
    fn inputs_that_were_never_seen_raise_the_forecast_of_what_is_missed() {
        fn check<const N: usize>(network: &Network<N>) {
            for place in SIZE_INPUTS..N {
                let [least, most, _, per_deviation] = network.scales.map(|scale| scale[place]);
                for strange in [least - 30.0 / per_deviation, most + 30.0 / per_deviation, f32::NAN] {
                    let mut inputs = network.scales[2];
                    inputs[place] = strange;
                    assert!(network.forecast(&inputs, 0.0).missed(0.0) > 0.9, "input {place} of {N} at {strange}");
                }
            }
        }
        check(&weights::NETWORK);
        check(&late_weights::NETWORK);
        check(&linked_weights::NETWORK);
    }
}
