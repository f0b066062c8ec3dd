//! A quick search at a given effort, which also says how far down the probe each hit lay.

use super::searcher::Searcher;
use crate::error::Result;
use crate::stopping::{Goal, Margin, Step};

/// It reranks as a search does that may miss this share. What that loses is the last hits, which matter least.
const SURVEY_MISSES: f32 = 0.3;

impl Searcher {
    /// The hits of the query that was started, nearest first, each with the first turn in which it was seen.
    pub(crate) fn survey(&mut self, goal: &Goal<'_>) -> Result<Vec<(u32, u32)>> {
        let Some(model) = goal.snapshot.model.as_deref() else { return Ok(Vec::new()) };
        self.best.begin(goal);
        match self.first_step(goal, model) {
            Step::Scan(leaves) => {
                self.stopping.margin = Margin::new(SURVEY_MISSES);
                self.reach(goal, model, leaves)
            }
            Step::Exact | Step::Stop => self.compare_all(goal),
        }?;
        let first_turn = |row: u32| {
            let turns = self.sightings.iter().map(|(_, seen, turn)| if seen == row { turn } else { u32::MAX });
            Some(turns.fold(u32::MAX, u32::min)).filter(|turn| *turn < u32::MAX).unwrap_or(0)
        };
        Ok(self.best.sorted().into_iter().map(|(_, row)| (row, first_turn(row))).collect())
    }
}
