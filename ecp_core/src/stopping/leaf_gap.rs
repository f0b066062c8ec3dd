//! How far a query's nearest leaf stands out from the next few. Where it does, the neighbours are in few leaves.
//!
//! It is known before any leaf is scanned. So it says when to take the first look at the answer, and it shares a given
//! effort among queries, which reaches the same recall with a fifth to a half less work than equal shares do.

use crate::model::{Model, Probe};
use crate::quant::Query;
use crate::store::LeafGaps;

/// Gaps are held between these, so that leaves which tie, or a query on a centroid, cannot swamp the mean.
const LEAST_GAP: f32 = 1e-3;
const MOST_GAP: f32 = 1e3;
/// Gaps that vary less than this tell no queries apart.
const LEAST_DEVIATION: f32 = 1e-3;
/// How much the logarithm of a query's share falls for each deviation of its gap.
const SLOPE: f32 = 0.6;
/// Lowers all logarithms, so that the shares themselves average about 1.
const OFFSET: f32 = 0.12;
/// The gap is only a hint, so shares stay between about a fifth and two and a half.
const LEAST_LOG_SHARE: f32 = -1.5;
const MOST_LOG_SHARE: f32 = 0.95;

/// The gap, as a share of the squared distance. It takes the glance of a probe that has just started.
pub(crate) fn leaf_gap(probe: &mut Probe, model: &Model, query: &Query) -> f32 {
    let gap = probe.glance(model, query).map(|[first, last]| (last.rank - first.rank) / last.square);
    gap.filter(|gap| !gap.is_nan()).map_or(1.0, |gap| gap.clamp(LEAST_GAP, MOST_GAP))
}

impl LeafGaps {
    /// How the logarithms of these gaps are spread.
    pub(crate) fn of(gaps: &[f32]) -> Self {
        let count = gaps.len().max(1) as f32;
        let mean = gaps.iter().map(|gap| gap.ln()).sum::<f32>() / count;
        Self { mean, deviation: (gaps.iter().map(|gap| (gap.ln() - mean).powi(2)).sum::<f32>() / count).sqrt() }
    }

    /// The leaves that a query with this gap should scan, as a multiple of the average.
    pub(super) fn share_of_effort(self, gap: f32) -> f32 {
        if self.deviation > LEAST_DEVIATION {
            (SLOPE * (self.mean - gap.ln()) / self.deviation - OFFSET).clamp(LEAST_LOG_SHARE, MOST_LOG_SHARE).exp()
        } else {
            1.0
        }
    }
}
