//! Follows one search far past where it would stop, noting what it saw on the way and what it had then missed.

use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::split_key;
use crate::model::Model;
use crate::stopping::{Forecast, Goal, Margin, leaf_gap};

/// A trace ends only once it has scanned this many times the leaves that hold its answer, in case the forecast is wrong.
const DEPTH_MARGIN: usize = 3;

/// How to trace a search.
#[derive(Debug, Clone, Copy)]
pub struct Tracing {
    /// The target whose margin it reranks by.
    pub recall: f32,
    /// The leaves grow by this factor from one look to the next.
    pub growth: f32,
    /// It ends once the forecast of what is missed falls below this.
    pub unseen: f32,
}

/// One look at an answer.
#[derive(Debug, Clone)]
pub struct Look {
    /// The leaves scanned by then.
    pub leaves: usize,
    /// What the forecast was made from.
    #[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "only the fitting of the forecast reads them"))]
    pub inputs: Vec<f32>,
    pub(crate) forecast: Forecast,
    /// The share of the neighbours that later leaves gave, or are forecast to hold.
    pub missed: f32,
}

impl Searcher {
    /// Traces the query that was started.
    pub(crate) fn trace(&mut self, goal: &Goal<'_>, model: &Model, tracing: Tracing) -> Result<Vec<Look>> {
        self.stopping.gap.get_or_insert_with(|| leaf_gap(&mut self.tools.probe, model, &self.query));
        self.stopping.margin = Margin::new(1.0 - tracing.recall);
        self.best.begin(goal);
        let (mut leaves, mut looks) = (1, Vec::new());
        let unseen = loop {
            goal.resources.check_cancelled()?;
            self.reach(goal, model, leaves)?;
            if leaves >= model.leaves() {
                break 0.0;
            }
            if self.best.is_full() || goal.radius.is_finite() {
                let (inputs, forecast) = self.look(|_, so_far, evidence| {
                    (evidence.all_inputs(goal, model, so_far), evidence.forecast(goal, model, so_far, 0.0))
                });
                let unseen = forecast.missed(0.0);
                if unseen < tracing.unseen && leaves >= DEPTH_MARGIN * self.leaves_needed() {
                    break unseen;
                }
                looks.push((Look { leaves, inputs, forecast, missed: 0.0 }, self.best.keys().to_vec()));
            }
            leaves = ((leaves as f32 * tracing.growth) as usize).max(leaves + 1).min(model.leaves());
        };
        let nearest = self.best.keys();
        let Some(last) = nearest.iter().max().map(|hit| split_key(*hit).0) else { return Ok(Vec::new()) };
        let look = |(look, hits): (Look, Vec<u64>)| {
            let found = hits.iter().filter(|hit| split_key(**hit).0 <= last).count();
            Look { missed: 1.0 - (1.0 - unseen) * found as f32 / nearest.len() as f32, ..look }
        };
        Ok(looks.into_iter().map(look).collect())
    }

    /// For each code of a hit that the scan let through: its row, and its leaf's place in the probe. They are sorted.
    pub(crate) fn turns_of_hits(&self) -> Vec<(u32, usize)> {
        let mut rows: Vec<u32> = self.best.keys().iter().map(|hit| split_key(*hit).1).collect();
        rows.sort_unstable();
        let of_hits = self.sightings.iter().filter(|(_, row, _)| rows.binary_search(row).is_ok());
        let mut turns: Vec<_> = of_hits.map(|(_, row, turn)| (row, turn as usize)).collect();
        turns.sort_unstable();
        turns
    }

    /// How many of the first leaves hold the answer.
    pub(crate) fn leaves_needed(&self) -> usize {
        self.turns_of_hits().chunk_by(|a, b| a.0 == b.0).map(|codes| codes[0].1 + 1).max().unwrap_or(0)
    }
}
