//! Reads the effort that a target needs from the measured curves, between their points and beyond them.

use crate::store::{Calibration, Curve, CurvePoint};

/// The setting of an index that has no calibration: every leaf, and bounds that almost never fail.
const CAREFUL: CurvePoint = CurvePoint { effort: f32::MAX, bound_sigmas: 4.0, recall: 1.0 };
/// Keeps logarithms and quotients finite, where nothing is missed or two points tie.
const TINY: f32 = 1e-6;
/// Past the last point, each doubling of effort adds this to the bound sigmas, so that reranking too misses less.
const SIGMAS_PER_DOUBLING: f32 = 0.4;
/// Past the last curve, effort grows as a power of `k`. It is this much higher than between the last two, since effort
/// grows faster as `k` outgrows a leaf.
const EXTRA_POWER: f32 = 0.15;
/// Two curves may happen to need the same effort, but a far larger `k` always needs more.
const LEAST_POWER: f32 = 0.3;

impl CurvePoint {
    /// Minus the logarithm of the share missed, which grows about linearly with the logarithm of effort.
    fn nines(recall: f32) -> f32 {
        -(1.0 - recall).max(TINY).ln()
    }

    /// The point a fraction `share` of the way to `next`, or beyond it.
    fn towards(self, next: Self, share: f32) -> Self {
        let blend = |from: f32, to: f32| from + (to - from) * share;
        Self {
            effort: blend(self.effort.ln(), next.effort.ln()).exp(),
            bound_sigmas: blend(self.bound_sigmas, next.bound_sigmas)
                .clamp(self.bound_sigmas.min(next.bound_sigmas), CAREFUL.bound_sigmas),
            recall: 1.0 - (-blend(Self::nines(self.recall), Self::nines(next.recall))).exp(),
        }
    }
}

impl Curve {
    /// The point at which `measure` reaches `target`.
    fn find(&self, target: f32, measure: impl Fn(CurvePoint) -> f32) -> CurvePoint {
        let Some(&last) = self.points.last() else { return CAREFUL };
        // Past what could be measured, take each doubling of effort to halve what is missed. Real curves do better.
        let beyond = CurvePoint {
            effort: 2.0 * last.effort,
            bound_sigmas: last.bound_sigmas + SIGMAS_PER_DOUBLING,
            recall: 0.5 + 0.5 * last.recall,
        };
        let (below, above) = match self.points.iter().position(|point| measure(*point) >= target) {
            Some(0) => return self.points[0],
            Some(place) => (self.points[place - 1], self.points[place]),
            None => (last, beyond),
        };
        below.towards(above, (target - measure(below)) / (measure(above) - measure(below)).max(TINY))
    }
}

impl Calibration {
    /// Interpolates between the curves on either side of `k`, or carries on from the last two.
    fn at(&self, k: usize, on_curve: impl Fn(&Curve) -> CurvePoint) -> CurvePoint {
        let above = self.curves.iter().position(|curve| curve.k >= k).unwrap_or(self.curves.len().saturating_sub(1));
        let Some(high) = self.curves.get(above) else { return CAREFUL };
        if above == 0 || high.k == k {
            return on_curve(high);
        }
        let low = &self.curves[above - 1];
        let share = (k as f32 / low.k as f32).ln() / (high.k as f32 / low.k as f32).ln();
        let (from, to) = (on_curve(low), on_curve(high));
        if share <= 1.0 {
            return from.towards(to, share);
        }
        // Effort never grows faster than k itself.
        let power = ((to.effort / from.effort).ln() / (high.k as f32 / low.k as f32).ln() + EXTRA_POWER)
            .clamp(LEAST_POWER, 1.0);
        CurvePoint { effort: to.effort * (k as f32 / high.k as f32).powf(power), ..to }
    }

    /// The setting that reaches `recall` among the `k` nearest.
    pub(crate) fn for_recall(&self, k: usize, recall: f32) -> CurvePoint {
        self.at(k, |curve| curve.find(CurvePoint::nines(recall), |point| CurvePoint::nines(point.recall)))
    }

    /// The recall among the `k` nearest after `leaves` leaves. An exact search scans none.
    pub(crate) fn recall_at(&self, k: usize, leaves: usize) -> f32 {
        let point = |curve: &Curve| curve.find((leaves as f32).ln(), |point| point.effort.ln());
        if leaves == 0 { 1.0 } else { self.at(k, point).recall }
    }

    /// The bound sigmas that suit scanning `effort` leaves for the `k` nearest.
    pub(super) fn sigmas_for(&self, k: usize, effort: usize) -> f32 {
        self.at(k, |curve| curve.find((effort as f32).ln(), |point| point.effort.ln())).bound_sigmas
    }
}
