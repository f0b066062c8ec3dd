//! Measures the rows in a searcher's pool exactly, for as long as their bounds could enter the answer.

use super::searcher::{Searcher, Tools};
use crate::error::Result;
use crate::kernel::{Kernels, STREAMS, Streams, sort_key, split_key};
use crate::stopping::Goal;
use crate::store::Snapshot;

/// Each round reads the whole pool, so it takes at least one bound in this many.
const MOST_ROUNDS: usize = 64;
/// Rows are prefetched this far ahead: enough to hide the wait for memory, and little to waste if the rerank ends.
const AHEAD_BYTES: usize = 6144;
const MOST_AHEAD: usize = 24;

impl Searcher {
    /// Reranks, likeliest first, until no bound in the pool could enter the answer.
    pub(super) fn rerank(&mut self, goal: &Goal<'_>) -> Result<()> {
        let mut count = goal.k.saturating_add(goal.k);
        while self.has_due() {
            self.rerank_best(goal, count.max(self.pool.count() / MOST_ROUNDS))?;
            count = count.saturating_add(count / 2);
        }
        Ok(())
    }

    /// Whether a bound in the pool could enter the answer.
    #[inline]
    pub(super) fn has_due(&self) -> bool {
        self.pool.count() > 0 && self.floor <= self.query.key_of(self.best.limit) + self.slack
    }

    pub(super) fn rerank_best(&mut self, goal: &Goal<'_>, count: usize) -> Result<()> {
        let (kernels, limit, Tools { taken, due, .. }) = (Kernels::best(), self.pool_limit(), &mut *self.tools);
        self.floor = kernels.cutoff(&mut self.pool, count.min(usize::MAX / 2));
        kernels.take_up_to(&mut self.pool, self.floor, limit, taken);
        if goal.has_few_gaps() {
            taken.retain_from(0, |row| goal.admits(row));
        }
        due.clear();
        due.extend(taken.keys().iter().zip(taken.rows()).map(|(bound, row)| sort_key(*bound, *row)));
        due.sort_unstable();
        due.retain(|key| self.settled.insert(*key as u32));
        self.rerank_due(goal.snapshot)?;
        self.slack = self.stopping.margin.slack(&self.query, self.best.keys(), self.best.limit);
        self.sightings.keep_up_to(self.pool_limit());
        Ok(())
    }

    /// Offers the rows that are due at their exact distances, until their bounds pass the limit.
    pub(super) fn rerank_due(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (kernels, manifest, count) = (Kernels::best(), &snapshot.manifest, self.tools.due.len());
        if self.cold {
            if self.scout.is_some() {
                return self.guess_due(snapshot);
            }
            for (file, offset, len) in self.tools.due.iter().map(|key| snapshot.locate_row(*key as u32)) {
                file.request(offset, len);
            }
        }
        let (row_bytes, mut streams) = (manifest.row_format().bytes(), Streams::default());
        let ahead = (AHEAD_BYTES / row_bytes).clamp(STREAMS, MOST_AHEAD);
        let mut load = |key: Option<&u64>| {
            let row = key.map(|key| snapshot.locate_row(*key as u32));
            streams.load(row.map_or(&[], |(file, offset, len)| file.peek(offset, len)), row_bytes);
        };
        (0..ahead).for_each(|place| load(self.tools.due.get(place)));
        for place in 0..count {
            let (bound, row) = split_key(self.tools.due[place]);
            if bound > self.pool_limit() {
                // A row's other code may yet give a lower bound.
                self.tools.due[place..].iter().for_each(|key| _ = self.settled.remove(&(*key as u32)));
                break;
            }
            load(self.tools.due.get(place + ahead).filter(|key| split_key(**key).0 <= self.pool_limit()));
            let (file, offset, len) = snapshot.locate_row(row);
            let bytes = file.read(offset, len, &mut self.tools.buffer)?;
            let distance = manifest.row_format().distance(kernels, manifest.metric, &self.query, bytes);
            self.best.offer(snapshot, distance, row)?;
            self.beam.offer(distance, row);
            self.stats.rows_reranked += 1;
        }
        Ok(())
    }
}
