//! Follows the links of an optimized index from the nearest rows so far, to rows whose leaves were not scanned.
//!
//! A row's links are a block of codes, so following them is one more scan into the pool. Rounds of reranking and of
//! following take turns, each with several rows, so that their bytes are loaded side by side.

use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::{BLOCK_ROWS, Kernels, ScanParams, prefetch};
use crate::metric::Metric;
use crate::quant::code_error;
use crate::stopping::Goal;

/// A round reranks as many rows as the answer has, and at least this many, since each round has a fixed cost.
const LEAST_ROUND: usize = 12;
/// Links get this share of a leaf's margin. A neighbour is mostly linked from several rows, and each gives it a chance.
const MARGIN_SHARE: f32 = 0.4;

impl Searcher {
    /// Reranks and follows links, until no bound could enter the answer and no row of the beam is waiting.
    pub(super) fn walk(&mut self, goal: &Goal<'_>) -> Result<()> {
        loop {
            if self.has_due() {
                self.rerank_best(goal, goal.k.max(LEAST_ROUND))?;
            }
            if !self.follow(goal)? && !self.has_due() {
                return Ok(());
            }
        }
    }

    /// Scans the links of the beam's waiting rows into the pool. Returns whether any row was waiting.
    fn follow(&mut self, goal: &Goal<'_>) -> Result<bool> {
        let (kernels, snapshot, before) = (Kernels::best(), goal.snapshot, self.pool.count());
        let (limit, tools) = (self.pool_limit(), &mut *self.tools);
        self.beam.take_waiting(&mut tools.taken);
        if tools.taken.count() == 0 {
            return Ok(false);
        }
        for (file, offset, len) in tools.taken.rows().iter().filter_map(|row| snapshot.links.locate(*row)) {
            if !self.cold {
                prefetch(file.peek(offset, len));
            } else if self.scout.is_none() {
                file.request(offset, len);
            }
        }
        for (distance, row) in tools.taken.keys().iter().zip(tools.taken.rows()) {
            self.trail.followed += 1;
            let Some((file, offset, len)) = snapshot.links.locate(*row) else {
                self.trail.unlinked += 1;
                continue;
            };
            if self.scout.as_mut().is_some_and(|scout| !file.want(offset, len, &mut scout.wave)) {
                continue;
            }
            let (base, block) = (self.query.likely_key_of(*distance), file.read(offset, len, &mut tools.buffer)?);
            // Under the inner product a key is not a squared distance, so that of a typical row stands in.
            let square = if snapshot.manifest.metric == Metric::Ip { self.frontier.row_square() } else { base };
            let error = code_error(square, &self.query.lut);
            if let Some(scout) = &mut self.scout {
                let [_, scales, rows] = snapshot.layout.words(block);
                let errors = scales.map(|scale| MARGIN_SHARE * error * f32::from_bits(scale));
                rows.into_iter().zip(errors).for_each(|(row, error)| _ = scout.errors.entry(row).or_insert(error));
            }
            let margin = MARGIN_SHARE * self.stopping.margin.bound_sigmas * error;
            let params = ScanParams { base, margin, limit, masks: &[] };
            kernels.scan(&self.query.lut, block, &params, &mut self.pool);
            self.stats.rows_scanned += BLOCK_ROWS as u64;
        }
        self.trail.sightings.add(&self.pool, before, 0);
        self.pool.retain_from(before, |row| !self.settled.contains(&row) && !goal.skip.contains(&row));
        self.trail.fresh += (self.pool.count() - before) as u32;
        self.floor = self.pool.keys()[before..].iter().fold(self.floor, |floor, bound| floor.min(*bound));
        Ok(true)
    }
}
