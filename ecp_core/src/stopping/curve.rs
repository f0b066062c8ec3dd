//! Recall as measured against effort, and the effort that a target needs.

use serde::{Deserialize, Serialize};

use super::unit::Unit;
use crate::model::LeafGaps;

/// One measured setting of a search.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct CurvePoint {
    /// Leaves scanned, on average.
    pub(crate) effort: f32,
    /// How many standard errors below its estimate a row's distance is allowed to be. It sets the rerank depth.
    pub(crate) bound_sigmas: f32,
    pub(crate) recall: f32,
}

pub(crate) use CurvePoint as Rung;

/// The points for one `k`, in order of effort. Recall does not fall along them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Curve {
    pub(crate) k: usize,
    pub(crate) points: Vec<CurvePoint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// Live rows when it was measured.
    pub(crate) rows: u64,
    /// The caller's queries, if they were used in place of stored rows.
    pub(crate) queries: Option<Unit>,
    /// How much more than usual a leaf's squared spread counts against it.
    pub(crate) spread_weight: f32,
    /// What the curves' efforts are shared among queries by.
    pub(crate) leaf_gap: LeafGaps,
    /// In order of `k`.
    pub(crate) curves: Vec<Curve>,
}

impl CurvePoint {
    /// The setting of an index that has no calibration.
    const CAREFUL: Self = Self { effort: f32::MAX, bound_sigmas: 4.0, recall: 1.0 };

    /// The leaves that a query scans, if its share of the average `effort` is `share`.
    pub(crate) fn leaves(effort: f32, share: f32) -> usize {
        ((effort * share).round() as usize).max(1)
    }

    /// Minus the logarithm of the share missed, which grows about linearly with the logarithm of effort.
    fn nines(recall: f32) -> f32 {
        -(1.0 - recall).max(1e-6).ln()
    }

    /// The point a fraction `share` of the way to `next`, or beyond it.
    fn towards(self, next: Self, share: f32) -> Self {
        let blend = |from: f32, to: f32| from + (to - from) * share;
        Self {
            effort: blend(self.effort.ln(), next.effort.ln()).exp(),
            bound_sigmas: blend(self.bound_sigmas, next.bound_sigmas)
                .clamp(self.bound_sigmas.min(next.bound_sigmas), Self::CAREFUL.bound_sigmas),
            recall: 1.0 - (-blend(Self::nines(self.recall), Self::nines(next.recall))).exp(),
        }
    }
}

impl Curve {
    /// The point at which `measure` reaches `target`.
    fn find(&self, target: f32, measure: impl Fn(CurvePoint) -> f32) -> CurvePoint {
        let Some(&last) = self.points.last() else { return CurvePoint::CAREFUL };
        // Past what could be measured, take each doubling of effort to halve what is missed. Real curves do better.
        let beyond = CurvePoint {
            effort: 2.0 * last.effort,
            bound_sigmas: last.bound_sigmas + 0.4,
            recall: 0.5 + 0.5 * last.recall,
        };
        let (below, above) = match self.points.iter().position(|point| measure(*point) >= target) {
            Some(0) => return self.points[0],
            Some(place) => (self.points[place - 1], self.points[place]),
            None => (last, beyond),
        };
        below.towards(above, (target - measure(below)) / (measure(above) - measure(below)).max(1e-6))
    }
}

impl Calibration {
    /// Interpolates between the curves on either side of `k`, or carries on from the last two.
    fn at(&self, k: usize, on_curve: impl Fn(&Curve) -> CurvePoint) -> CurvePoint {
        let above = self.curves.iter().position(|curve| curve.k >= k).unwrap_or(self.curves.len().saturating_sub(1));
        let Some(high) = self.curves.get(above) else { return CurvePoint::CAREFUL };
        if above == 0 || high.k == k {
            return on_curve(high);
        }
        let low = &self.curves[above - 1];
        let share = (k as f32 / low.k as f32).ln() / (high.k as f32 / low.k as f32).ln();
        let (from, to) = (on_curve(low), on_curve(high));
        if share <= 1.0 {
            return from.towards(to, share);
        }
        // Effort grows faster with k as k outgrows a leaf, but never faster than k itself.
        let power = ((to.effort / from.effort).ln() / (high.k as f32 / low.k as f32).ln() + 0.15).clamp(0.3, 1.0);
        CurvePoint { effort: to.effort * (k as f32 / high.k as f32).powf(power), ..to }
    }

    /// The setting that reaches `recall` among the `k` nearest.
    pub(crate) fn for_recall(&self, k: usize, recall: f32) -> CurvePoint {
        self.at(k, |curve| curve.find(CurvePoint::nines(recall), |point| CurvePoint::nines(point.recall)))
    }

    /// The bound sigmas that suits scanning `effort` leaves for the `k` nearest.
    pub(crate) fn sigmas_for(&self, k: usize, effort: usize) -> f32 {
        self.at(k, |curve| curve.find((effort as f32).ln(), |point| point.effort.ln())).bound_sigmas
    }
}
