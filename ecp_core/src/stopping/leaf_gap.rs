//! Shares the effort among queries, by how far each one's nearest leaf stands out from the next few.
//!
//! Where it does, the neighbours are in few leaves. So giving such queries fewer leaves and others more reaches the
//! same recall with a fifth to a half less work.

use crate::model::{Model, Probe};
use crate::quant::Query;
use crate::store::Calibration;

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

/// The logarithm of how far the nearest leaf stands out. It takes the glance of a probe that has just started.
pub(crate) fn leaf_gap(probe: &mut Probe, model: &Model, query: &Query) -> f32 {
    let gap = probe.glance(model, query).map(|[first, last]| (last.rank - first.rank) / last.square);
    gap.filter(|gap| !gap.is_nan()).map_or(0.0, |gap| gap.clamp(LEAST_GAP, MOST_GAP).ln())
}

/// The leaves that a query scans, if its share of the average `effort` is `share`.
pub(crate) fn leaves_for(effort: f32, share: f32) -> usize {
    ((effort * share).round() as usize).max(1)
}

impl Calibration {
    /// Records how the gaps of typical queries are spread.
    pub(crate) fn fit_leaf_gaps(&mut self, gaps: &[f32]) {
        let count = gaps.len().max(1) as f32;
        let mean = gaps.iter().sum::<f32>() / count;
        self.leaf_gap.mean = mean;
        self.leaf_gap.deviation = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f32>() / count).sqrt();
    }

    /// The leaves that a query with this gap should scan, as a multiple of the average.
    pub(crate) fn share_of_effort(&self, gap: f32) -> f32 {
        let usual = self.leaf_gap;
        if usual.deviation > LEAST_DEVIATION {
            (SLOPE * (usual.mean - gap) / usual.deviation - OFFSET).clamp(LEAST_LOG_SHARE, MOST_LOG_SHARE).exp()
        } else {
            1.0
        }
    }
}
