//! The search loop: probe, scan, rerank, stop.

use super::searcher::Searcher;
use crate::error::Result;
use crate::model::Model;
use crate::stopping::{Evidence, Goal, SoFar, Step, Stopping, leaf_gap};

impl Searcher {
    /// Searches for the query that was started. Returns (distance, row) pairs, nearest first.
    pub(crate) fn run(&mut self, goal: &Goal<'_>) -> Result<Vec<(f32, u32)>> {
        self.best.begin(goal);
        self.fill(goal)?;
        Ok(self.best.sorted())
    }

    /// Improves the answer until the goal is met.
    pub(super) fn fill(&mut self, goal: &Goal<'_>) -> Result<()> {
        let Some(model) = goal.snapshot.model.as_deref().filter(|_| goal.k > 0 && !self.exhausted) else {
            return Ok(());
        };
        let mut step = self.first_step(goal, model);
        while let Step::Scan(leaves) = step {
            self.reach(goal, model, leaves)?;
            step = self.next_step(goal, model);
        }
        if step == Step::Exact { self.compare_all(goal) } else { Ok(()) }
    }

    /// Makes the answer that of the first `leaves` leaves.
    pub(super) fn reach(&mut self, goal: &Goal<'_>, model: &Model, leaves: usize) -> Result<()> {
        if leaves > self.frontier.leaves {
            self.probe(goal, model, leaves);
            self.scan(goal)?;
        }
        self.settle(goal)
    }

    /// Takes into the answer what the leaves so far give, and what the links from there do.
    pub(super) fn settle(&mut self, goal: &Goal<'_>) -> Result<()> {
        if self.beam.width > 0 { self.walk(goal) } else { self.rerank(goal) }
    }

    pub(super) fn first_step(&mut self, goal: &Goal<'_>, model: &Model) -> Step {
        let gap = || leaf_gap(&mut self.tools.probe, model, &self.query);
        let step = self.stopping.first_step(goal, model, &self.query, gap, self.frontier.leaves);
        // A later page may rerank without probing.
        self.stopping.margin.follow(&self.frontier, &self.query);
        step
    }

    pub(super) fn next_step(&mut self, goal: &Goal<'_>, model: &Model) -> Step {
        if goal.is_crowded(self.settled.len()) && !self.best.is_full() {
            return Step::Exact;
        }
        let step = self.look(|stopping, so_far, evidence| stopping.next_step(goal, model, so_far, evidence));
        self.stats.expect_missed(self.stopping.missed);
        step
    }

    /// Shows `judge` what the leaves so far gave.
    #[inline]
    pub(super) fn look<T>(&mut self, judge: impl FnOnce(&mut Stopping, &SoFar<'_>, &mut Evidence) -> T) -> T {
        let (query, frontier, sightings) = (&self.query, &self.frontier, &self.sightings);
        let so_far =
            SoFar { query, frontier, hits: self.best.keys(), limit: self.best.limit, sightings, trail: &self.trail };
        judge(&mut self.stopping, &so_far, &mut self.tools.evidence)
    }
}
