//! The search loop: probe, scan, rerank, stop.

use super::searcher::Searcher;
use crate::error::Result;
use crate::model::Model;
use crate::stopping::{Goal, SoFar, Step};

impl Searcher {
    /// Searches for the query that was started. Returns (distance, row) pairs, nearest first.
    pub(super) fn run(&mut self, goal: &Goal<'_>) -> Result<Vec<(f32, u32)>> {
        self.best.begin(goal);
        self.fill(goal)?;
        Ok(self.best.sorted())
    }

    /// Improves the answer until the goal is met.
    pub(super) fn fill(&mut self, goal: &Goal<'_>) -> Result<()> {
        let Some(model) = goal.snapshot.model.as_deref().filter(|_| goal.k > 0 && !self.exhausted) else {
            return Ok(());
        };
        let mut next = Some(self.first_step(goal, model));
        while let Some(step) = next {
            let Step::Scan { effort, bound_sigmas } = step else { return self.compare_all(goal) };
            if effort > self.leaves.len() {
                self.probe(goal, model, effort, bound_sigmas);
                self.scan(goal)?;
            }
            self.rerank(goal)?;
            next = self.next_step(goal, model);
        }
        Ok(())
    }

    /// For calibration: the `k` nearest, with the effort left to the caller, who may call it again with more.
    pub(crate) fn deepen(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        effort: usize,
        sigmas: f32,
    ) -> Result<Vec<(f32, u32)>> {
        if self.leaves.is_empty() {
            self.best.begin(goal);
        }
        self.probe(goal, model, effort, sigmas);
        self.scan(goal)?;
        self.rerank(goal)?;
        Ok(self.best.sorted())
    }

    pub(super) fn first_step(&mut self, goal: &Goal<'_>, model: &Model) -> Step {
        self.stopping.first_step(goal, model, &self.query, &mut self.tools.probe, self.leaves.len())
    }

    pub(super) fn next_step(&mut self, goal: &Goal<'_>, model: &Model) -> Option<Step> {
        if goal.is_crowded(self.settled.len()) && !self.best.is_full() {
            return Some(Step::Exact);
        }
        let so_far = SoFar { query: &self.query, leaves: &self.leaves, hits: self.best.keys(), limit: self.best.limit };
        self.stopping.next_step(goal, model, &so_far)
    }
}
