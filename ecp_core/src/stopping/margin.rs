//! How far below its estimate a row's key is taken to lie, which sets how many rows are reranked and how many are lost.
//!
//! A neighbour at the limit is lost if its estimate errs by more than the margin. One that leads the limit by some errors
//! is safer. So the closer the hits lie together, the wider the margin must be.

use std::f32::consts::LN_2;

use super::evidence::{Frontier, log2, mean_lead};
use crate::quant::{Query, code_error};

/// Reranking may lose this share of what a search may miss. It is cheaper than scanning, so it gets the small share.
const RERANK_SHARE: f32 = 0.2;
/// Searches that scan every leaf show that it loses less than it may: for ten hits, at most this part on any set measured.
const LOST_PART: f32 = 0.4;
/// Between 1 and 3.5 standard deviations, the normal tail beyond `z` is about `exp(-TAIL_SLOPE (z - TAIL_START))`.
const TAIL_SLOPE: f32 = 2.5;
const TAIL_START: f32 = 0.47;
/// Hits that lead the limit by `n` errors on average lose about `1 / (1 + SAFETY_PER_LEAD n)` of that tail.
const SAFETY_PER_LEAD: f32 = 2.3;
/// Scans allow for hits that lead by this many errors, which few exceed. Closer ones get slack on the limit besides.
const SCANNED_LEAD: f32 = 3.0;
/// A lower margin would save few reranks, and leave no allowance for the error of a code.
const LEAST_SIGMAS: f32 = 0.5;
/// A code's scale is about this many times its residual's length, over the root of the width: 2 / sqrt(2 / pi).
const SCALE_PER_LENGTH: f32 = 2.5;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Margin {
    /// The standard errors by which a code's bound lies below its estimate.
    pub(crate) bound_sigmas: f32,
    /// The standard error of a typical code's estimate.
    error: f32,
}

impl Margin {
    /// For a search that may miss this share of the neighbours.
    pub(crate) fn new(may_miss: f32) -> Self {
        let sigmas = TAIL_START - LN_2 * log2(RERANK_SHARE * may_miss) / TAIL_SLOPE - sigmas_saved(SCANNED_LEAD);
        Self { bound_sigmas: sigmas.max(LEAST_SIGMAS), error: 0.0 }
    }

    /// The margin for strays. Their codes err far more than the slack allows for, so they get all of it at once.
    pub(crate) fn stray_sigmas(self) -> f32 {
        self.bound_sigmas + sigmas_saved(SCANNED_LEAD)
    }

    /// Takes the error of codes in the leaves at the `frontier`.
    pub(crate) fn follow(&mut self, frontier: &Frontier, query: &Query) {
        let scale = SCALE_PER_LENGTH * (frontier.spread / query.position.floats().len() as f32).sqrt();
        self.error = (scale * code_error(frontier.square, &query.lut)).min(f32::MAX);
    }

    /// How far above the key of the `limit` a bound may be, and its row still be reranked.
    #[inline]
    pub(crate) fn slack(self, query: &Query, hits: &[u64], limit: f32) -> f32 {
        let lead = mean_lead(query, hits, limit) / self.error;
        if lead < SCANNED_LEAD { (sigmas_saved(SCANNED_LEAD) - sigmas_saved(lead)) * self.error } else { 0.0 }
    }
}

/// The share of the neighbours that reranking is expected to lose, in a search that may miss this share.
pub(super) fn lost_by_rerank(may_miss: f32) -> f32 {
    LOST_PART * RERANK_SHARE * may_miss
}

#[inline]
fn sigmas_saved(lead: f32) -> f32 {
    LN_2 * log2(1.0 + SAFETY_PER_LEAD * lead) / TAIL_SLOPE
}
