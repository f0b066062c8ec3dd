//! Runs a search on what has arrived from a server, to learn what it will read next.
//!
//! A scout takes the steps of the real search. It guesses the distance of a row that is not here from the row's code, and
//! carries on; at a list that is not here it stops. Its answer is never returned, so its guesses cost only time.

use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::{AlignedBytes, Kernels, split_key};
use crate::model::Model;
use crate::quant::code_error;
use crate::stopping::{Depth, Goal, Step};
use crate::storage::Wave;
use crate::store::Snapshot;

/// A row is guessed to lie this many errors beyond its estimate. The lowest estimates are mostly too low, and a limit that
/// is too tight would leave rows for a further wave.
const DOUBT_SIGMAS: f32 = 0.5;
/// The first wave has this multiple of the leaves that the rule first asks for, since it usually goes on to ask for more,
const FIRST_GROWTH: usize = 5;
/// and a later wave this multiple.
const LATER_GROWTH: f32 = 1.5;
/// A grouped search cannot guess a row's group, so it stops once it lacks this many rows for each hit.
const LACKING_PER_HIT: usize = 16;

impl Searcher {
    /// Scouts for the answer that was begun, and adds to the wave of `self.scout`. Returns whether it came to the end.
    pub(super) fn scout(&mut self, goal: &Goal<'_>, model: &Model) -> Result<bool> {
        let may_lack = goal.most_hits().saturating_mul(LACKING_PER_HIT);
        self.scout.get_or_insert_default().grouped = self.best.grouped_by().map(|attribute| (attribute, may_lack));
        let mut step = self.first_step(goal, model);
        while let Step::Scan(leaves) = step {
            let scanned = self.frontier.leaves;
            if leaves > scanned {
                self.probe(goal, model, leaves);
                if !self.want_visits(goal)? {
                    let ahead =
                        if scanned == 0 { FIRST_GROWTH * leaves } else { (LATER_GROWTH * leaves as f32) as usize };
                    self.want_leaves(goal, model, if matches!(goal.depth, Depth::Effort(_)) { leaves } else { ahead });
                    return Ok(false);
                }
                self.scan(goal)?;
            }
            self.settle(goal)?;
            if self.scout.as_ref().is_some_and(|scout| scout.has_given_up()) {
                return Ok(false);
            }
            step = self.next_step(goal, model);
        }
        Ok(step == Step::Stop)
    }

    /// Whether the lists that the probe planned are all here. If so, it notes the errors of their codes.
    fn want_visits(&mut self, goal: &Goal<'_>) -> Result<bool> {
        let (snapshot, scout, mut buffer) =
            (goal.snapshot, self.scout.get_or_insert_default(), AlignedBytes::default());
        let absent = self.visits.iter().filter(|visit| !want_list(snapshot, visit.place as usize, &mut scout.wave));
        if absent.count() > 0 {
            return Ok(false);
        }
        for visit in &self.visits {
            let (error, entry) = (code_error(visit.square, &self.query.lut), &snapshot.lists()[visit.place as usize]);
            let slots = snapshot.slots(entry, &mut buffer)?;
            scout.errors.extend(slots.map(|(row, scale)| (row, error * f32::from_bits(scale))));
        }
        Ok(true)
    }

    /// Wants the lists of the leaves after those probed, up to `leaves` in all.
    fn want_leaves(&mut self, goal: &Goal<'_>, model: &Model, leaves: usize) {
        let wave = &mut self.scout.get_or_insert_default().wave;
        self.tools.probe.take(model, &self.query, leaves);
        for leaf in self.tools.probe.taken().iter().skip(self.frontier.leaves) {
            let places = goal.snapshot.places_of(model.leaf_of(leaf)).filter(|place| goal.slots_of(*place).is_some());
            places.for_each(|place| _ = want_list(goal.snapshot, place, wave));
        }
    }

    /// Takes the place of reranking the rows that are due, with a guess for each that is not here.
    #[cold]
    pub(super) fn guess_due(&mut self, snapshot: &Snapshot) -> Result<()> {
        for place in 0..self.tools.due.len() {
            let ((bound, row), limit) = (split_key(self.tools.due[place]), self.pool_limit());
            let scout = self.scout.get_or_insert_default();
            if bound > limit || scout.has_given_up() {
                self.tools.due[place..].iter().for_each(|key| _ = self.settled.remove(&(*key as u32)));
                break;
            }
            let is_here = snapshot.want_row(row, &mut scout.wave);
            let distance = if is_here {
                let ((file, offset, len), manifest) = (snapshot.locate_row(row), &snapshot.manifest);
                let bytes = file.read(offset, len, &mut self.tools.buffer)?;
                manifest.row_format().distance(Kernels::best(), manifest.metric, &self.query, bytes)
            } else {
                let error = scout.errors.get(&row).copied().unwrap_or(0.0);
                self.query.distance_of(bound + (self.stopping.margin.bound_sigmas + DOUBT_SIGMAS) * error)
            };
            if let Some((attribute, may_lack)) = &mut scout.grouped
                && (!is_here || distance <= self.best.horizon())
                && !snapshot.table_of(row).want(Some(*attribute), row, &mut scout.wave)?
            {
                *may_lack -= 1;
                continue;
            }
            self.best.offer(snapshot, distance, row)?;
            self.beam.offer(distance, row);
        }
        Ok(())
    }
}

fn want_list(snapshot: &Snapshot, place: usize, wave: &mut Wave) -> bool {
    let (file, offset, len) = snapshot.locate_list(&snapshot.lists()[place]);
    file.want(offset, len, wave)
}
