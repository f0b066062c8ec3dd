//! A fast random rotation, which spreads a row's length evenly over its values so that signs describe it well.

use crate::kernel::Kernels;

/// Rounds of random signs and a Hadamard transform, on the first and last power-of-two spans in turn.
#[derive(Clone)]
pub(crate) struct Rotation {
    span: usize,
    /// For each round: `span` signs, scaled so that the round keeps lengths.
    factors: Vec<f32>,
}

impl Rotation {
    /// Rounds, and values in each. Spans that overlap only in part need a third round to mix fully.
    pub(super) fn shape(width: usize) -> (usize, usize) {
        (if width.is_power_of_two() { 2 } else { 3 }, 1 << width.ilog2())
    }

    pub(super) fn random(width: usize, rng: &mut fastrand::Rng) -> Self {
        let (rounds, span) = Self::shape(width);
        let size = (span as f32).sqrt().recip();
        Self::new(width, (0..rounds * span).map(|_| if rng.bool() { size } else { -size }).collect())
    }

    /// The one that rows of `dim` values, 16 or more, are rounded under. This is part of the format.
    pub(crate) fn fixed(dim: usize) -> Self {
        let (rounds, span) = Self::shape(dim);
        let size = (span as f32).sqrt().recip();
        let factor = |place: u64| if xxhash_rust::xxh3::xxh3_64(&place.to_le_bytes()) & 1 == 0 { size } else { -size };
        Self::new(dim, (0..(rounds * span) as u64).map(factor).collect())
    }

    pub(super) fn new(width: usize, factors: Vec<f32>) -> Self {
        Self { span: Self::shape(width).1, factors }
    }

    pub(super) fn factors(&self) -> &[f32] {
        &self.factors
    }

    fn span_of<'a>(&self, round: usize, values: &'a mut [f32]) -> &'a mut [f32] {
        let start = if round == 1 { values.len() - self.span } else { 0 };
        &mut values[start..][..self.span]
    }

    pub(crate) fn apply(&self, kernels: Kernels, values: &mut [f32]) {
        for (round, factors) in self.factors.chunks_exact(self.span).enumerate() {
            if round == 2 {
                kernels.mix_halves(values);
            }
            kernels.hadamard(self.span_of(round, values), factors);
        }
    }

    pub(crate) fn undo(&self, kernels: Kernels, values: &mut [f32]) {
        let ones = vec![1.0; self.span];
        for (round, factors) in self.factors.chunks_exact(self.span).enumerate().rev() {
            let span = self.span_of(round, values);
            kernels.hadamard(span, &ones);
            span.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            if round == 2 {
                kernels.mix_halves(values);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_keeps_lengths_spreads_a_spike_and_can_be_undone() {
        let kernels = Kernels::best();
        for width in [128, 160, 384, 480, 800, 1024] {
            let rotation = Rotation::random(width, &mut fastrand::Rng::with_seed(1));
            for spike in [0, width / 2, width - 1] {
                let mut values = vec![0.0; width];
                values[spike] = 1.0;
                rotation.apply(kernels, &mut values);
                assert!((kernels.square(&values) - 1.0).abs() < 1e-5);
                assert!(values.iter().all(|value| value.abs() < 6.0 / (width as f32).sqrt()), "{width} {spike}");
                rotation.undo(kernels, &mut values);
                assert!((values[spike] - 1.0).abs() < 1e-5);
            }
        }
    }
}
