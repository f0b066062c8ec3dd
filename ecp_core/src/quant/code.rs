//! The arithmetic of codes.
//!
//! For a row `x` filed under centroid `c`, let `r = x - c` and `b = sign(r)`. Then `r.(q - c)` is close to
//! `b.(q - c) |r|^2 / b.r`. Folding the terms in `c` into the row's factors leaves
//! `|q - x|^2 = |q - c|^2 + bias - scale * b.q`, so one table of `q` serves every leaf.
//! A code with second bits adds half of their signs to `b`, and nothing else changes.

use crate::kernel::{Centroid, CodeSums, Kernels, Lut};

/// With two bits a value, a share 0.119 lies across `r`, of a `b` whose values have a mean square of 0.885.
const TWO_BIT_ACROSS: f32 = 0.105;

/// The rounding of a larger square would be more than the error that is allowed to its code.
const LARGEST_CANCELLED: f32 = 1e9;

/// The two floats stored beside a row's code.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Factors {
    bias: f32,
    scale: f32,
}

impl Factors {
    const UNKNOWN: Self = Self { bias: f32::MIN, scale: 0.0 };

    pub(crate) fn new(sums: CodeSums, lift: f32) -> Self {
        let scale = if sums.magnitude > 0.0 { 2.0 * sums.square / sums.magnitude } else { 0.0 };
        let bias = sums.square + scale * sums.signed_centroid + lift;
        // A row too far from the model to be estimated must still be found, so it is always reranked.
        if bias.is_finite() && scale.is_finite() { Self { bias, scale } } else { Self::UNKNOWN }
    }

    /// For a stray, whose lift cancels nearly all of its square.
    pub(crate) fn of_stray(sums: CodeSums, lift: f32) -> Self {
        if sums.square <= LARGEST_CANCELLED { Self::new(sums, lift) } else { Self::UNKNOWN }
    }

    /// The words of a block's slot. The scale's lowest bit marks a row's second code.
    pub(crate) fn words(self, row: u32, second: bool) -> [u32; 3] {
        [self.bias.to_bits(), self.scale.to_bits() & !1 | u32::from(second), row]
    }

    pub(crate) fn is_second(scale_word: u32) -> bool {
        scale_word & 1 == 1
    }

    /// About the squared length of the residual that a code stands for, as rotated values are nearly normal.
    pub(crate) fn square(scale_word: u32, width: usize) -> f32 {
        f32::from_bits(scale_word & !1).powi(2) * width as f32 / std::f32::consts::TAU
    }
}

/// Writes the whole code of `position` under `centroid`, and its residual.
#[inline]
pub(crate) fn code_against(
    kernels: Kernels,
    position: &[f32],
    centroid: Centroid<'_>,
    residual: &mut [f32],
    code: &mut [u8],
) -> CodeSums {
    let sums = kernels.code(position, centroid, residual, code);
    kernels.refine(residual, centroid, sums, &mut code[position.len() / 8..])
}

/// The standard error of `b.q`, for a query at squared distance `square` from the centroid.
///
/// A share `1 - 2/pi` of `b` lies across `r`, and meets `q - c` at random. The rounding of the table counts double,
/// since it is the same for rows with like codes, and so can lose all of a tight cluster at once.
#[inline]
pub(crate) fn code_error(square: f32, lut: &Lut) -> f32 {
    (across(lut) * square.max(0.0) + 4.0 * lut.variance()).sqrt()
}

/// The squared distance from a centroid under which the rounding of the table errs more than the codes there do.
pub(super) fn blur(lut: &Lut) -> f32 {
    lut.variance() / across(lut)
}

#[inline]
fn across(lut: &Lut) -> f32 {
    if lut.has_two_bits() { TWO_BIT_ACROSS } else { 1.0 - std::f32::consts::FRAC_2_PI }
}
