//! Kernels that turn a row into the forms that clustering and coding use. All lengths are whole vectors.

use super::distance::{Stored, with_stored};
use super::simd::{LANES, LEAST_SIZE, ROUND_TO_BYTE, Simd};
use super::{Kernels, dispatch};
use crate::dtype::EmbeddingDtype;

type Lanes = [f32; LANES];

#[inline(always)]
fn vectors(values: &[f32]) -> &[Lanes] {
    values.as_chunks().0
}

#[inline(always)]
fn vectors_mut(values: &mut [f32]) -> &mut [Lanes] {
    values.as_chunks_mut().0
}

/// The sign bit in each lane whose number has `bit` set.
pub(super) const fn signs_where(bit: usize) -> Lanes {
    let mut signs = [0.0; LANES];
    let mut lane = 0;
    while lane < LANES {
        signs[lane] = if lane & bit == 0 { 0.0 } else { -0.0 };
        lane += 1;
    }
    signs
}

/// A centroid as the tree holds it: its parent's position, plus a multiple of signed bytes.
#[derive(Debug, Clone, Copy)]
pub struct Centroid<'a> {
    /// Where the parent is.
    pub parent: &'a [f32],
    /// The offset from there, as signed bytes.
    pub offset: &'a [u8],
    /// The length of one unit of `offset`.
    pub step: f32,
}

/// The sums that a row's code needs, for its residual `r` from centroid `c`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CodeSums {
    /// The squared length of `r`.
    pub square: f32,
    /// The dot product of `r` and its code: with one bit a value, the sum of its magnitudes.
    pub magnitude: f32,
    /// The dot product of `c` and the code of `r`.
    pub signed_centroid: f32,
}

#[inline(always)]
fn widen<S: Simd, T: Stored>(s: S, row: &[u8], out: &mut [Lanes]) -> f32 {
    let whole = row.chunks_exact(T::BYTES);
    let (tail, (front, back)) = (whole.remainder(), out.split_at_mut(whole.len()));
    let mut square = s.splat(0.0);
    for (out, bytes) in front.iter_mut().zip(whole) {
        let value = T::read(s, bytes);
        (*out, square) = (s.store(value), s.mul_add(value, value, square));
    }
    back.fill([0.0; LANES]);
    if !tail.is_empty() {
        let value = T::read_tail(s, tail);
        (back[0], square) = (s.store(value), s.mul_add(value, value, square));
    }
    s.sum(square)
}

#[inline(always)]
fn lane_butterfly<S: Simd, const N: usize>(s: S, a: S::V) -> S::V {
    s.add(s.swap::<N>(a), s.xor(a, s.load(&const { signs_where(N) })))
}

#[inline(always)]
fn butterflies<S: Simd>(s: S, low: &mut [Lanes], high: &mut [Lanes], factor: f32) {
    for (low, high) in low.iter_mut().zip(high) {
        let (a, b) = (s.mul(s.load(low), s.splat(factor)), s.mul(s.load(high), s.splat(factor)));
        (*low, *high) = (s.store(s.add(a, b)), s.store(s.sub(a, b)));
    }
}

#[inline(always)]
fn hadamard<S: Simd>(s: S, values: &mut [Lanes], factors: &[Lanes]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        let a = lane_butterfly::<S, 1>(s, s.mul(s.load(value), s.load(factor)));
        *value = s.store(lane_butterfly::<S, 8>(s, lane_butterfly::<S, 4>(s, lane_butterfly::<S, 2>(s, a))));
    }
    let mut stride = 1;
    while 4 * stride <= values.len() {
        for group in values.chunks_exact_mut(4 * stride) {
            let (front, back) = group.split_at_mut(2 * stride);
            let ((a, b), (c, d)) = (front.split_at_mut(stride), back.split_at_mut(stride));
            for (((a, b), c), d) in a.iter_mut().zip(b).zip(c).zip(d) {
                let (p, q) = (s.add(s.load(a), s.load(b)), s.sub(s.load(a), s.load(b)));
                let (r, t) = (s.add(s.load(c), s.load(d)), s.sub(s.load(c), s.load(d)));
                (*a, *b) = (s.store(s.add(p, r)), s.store(s.add(q, t)));
                (*c, *d) = (s.store(s.sub(p, r)), s.store(s.sub(q, t)));
            }
        }
        stride *= 4;
    }
    if stride < values.len() {
        let (low, high) = values.split_at_mut(stride);
        butterflies(s, low, high, 1.0);
    }
}

/// A row's unit is up to this much longer than it need be. Rows that point the same way would otherwise all round alike,
/// and their centroid would keep that error, along a pattern of their own values that misleads their codes.
const MOST_JITTER: f32 = 0.125;

/// A number from 0 to 1 that looks random, and follows from `value`.
#[inline(always)]
fn fraction_of(value: f32) -> f32 {
    /// 2^32 over the golden ratio, which carries a change in any bit to the highest ones.
    const MIXER: u32 = 0x9E37_79B9;
    value.to_bits().wrapping_mul(MIXER) as f32 / u32::MAX as f32
}

/// Writes `row - centre` as 7-bit values around 64, at most `longest` units long before rounding.
/// Returns the length of a unit, and the squared length.
#[inline(always)]
pub(super) fn quantise<S: Simd>(s: S, row: &[f32], centre: &[f32], longest: f32, out: &mut [u8]) -> (f32, f32) {
    let (row, centre) = (vectors(row).as_chunks::<2>().0, vectors(centre).as_chunks::<2>().0);
    let (mut lowest, mut square) = ([s.splat(0.0); 2], [s.splat(0.0); 2]);
    for (row, centre) in row.iter().zip(centre) {
        for half in 0..2 {
            let residual = s.sub(s.load(&row[half]), s.load(&centre[half]));
            lowest[half] = s.min(s.negate(s.abs(residual)), lowest[half]);
            square[half] = s.mul_add(residual, residual, square[half]);
        }
    }
    let largest = (-s.store(s.least(s.min(lowest[0], lowest[1])))[0]).max(LEAST_SIZE);
    let square = s.sum(s.add(square[0], square[1]));
    let unit = (largest / 63.0).max(square.sqrt() / longest) * (1.0 + MOST_JITTER * fraction_of(square));
    let (scale, round) = (s.splat(unit.recip()), s.splat(ROUND_TO_BYTE));
    for ((row, centre), out) in row.as_flattened().iter().zip(centre.as_flattened()).zip(out.as_chunks_mut().0) {
        *out = s.low_bytes(s.mul_add(s.sub(s.load(row), s.load(centre)), scale, round));
    }
    (unit, square)
}

impl Centroid<'_> {
    #[inline(always)]
    fn parts(&self) -> impl Iterator<Item = (&Lanes, &[u8; 16])> {
        vectors(self.parent).iter().zip(self.offset.as_chunks().0)
    }
}

impl Kernels {
    /// Decodes a stored row into `out`, padding with zeros, and returns its squared length.
    pub fn widen(self, dtype: EmbeddingDtype, row: &[u8], out: &mut [f32]) -> f32 {
        dispatch!(self, s => with_stored!(dtype, T => widen::<_, T>(s, row, vectors_mut(out))))
    }

    /// Replaces each value by `value * factor - origin`.
    pub fn scale_and_shift(self, values: &mut [f32], factor: f32, origin: &[f32]) {
        dispatch!(self, s => for (value, origin) in vectors_mut(values).iter_mut().zip(vectors(origin)) {
            *value = s.store(s.sub(s.mul(s.load(value), s.splat(factor)), s.load(origin)));
        })
    }

    /// Multiplies by `factors`, then applies the unscaled Walsh-Hadamard transform. The length is a power of two.
    pub fn hadamard(self, values: &mut [f32], factors: &[f32]) {
        dispatch!(self, s => hadamard(s, vectors_mut(values), vectors(factors)))
    }

    /// Replaces the two halves by their sum and difference, keeping the length. It is its own inverse.
    pub fn mix_halves(self, values: &mut [f32]) {
        let (low, high) = values.split_at_mut(values.len() / 2);
        dispatch!(self, s => butterflies(s, vectors_mut(low), vectors_mut(high), std::f32::consts::FRAC_1_SQRT_2))
    }

    /// Adds `weight` times a row of 7-bit values, less their offset of 64, to `sums`.
    pub fn add_quantised(self, sums: &mut [f32], row: &[u8], weight: f32) {
        dispatch!(self, s => for (sum, bytes) in vectors_mut(sums).iter_mut().zip(row.as_chunks().0) {
            *sum = s.store(s.mul_add(s.sub(s.widen_u8(bytes), s.splat(64.0)), s.splat(weight), s.load(sum)));
        })
    }

    /// Writes the residual `row - centroid`, and its signs as one bit each, set where it is not negative.
    pub fn code(self, row: &[f32], centroid: Centroid<'_>, residual: &mut [f32], code: &mut [u8]) -> CodeSums {
        dispatch!(self, s => {
            let (zero, step) = (s.splat(0.0), s.splat(centroid.step));
            let (mut square, mut magnitude, mut signed) = (zero, zero, zero);
            let outputs = vectors_mut(residual).iter_mut().zip(code.as_chunks_mut().0);
            for ((row, (parent, offset)), (residual, code)) in vectors(row).iter().zip(centroid.parts()).zip(outputs) {
                let centre = s.mul_add(s.widen_i8(offset), step, s.load(parent));
                // Adding zero turns -0 into 0, so that the sign bit and the comparison agree.
                let difference = s.add(s.sub(s.load(row), centre), zero);
                (*residual, *code) = (s.store(difference), s.at_most(zero, difference).to_le_bytes());
                square = s.mul_add(difference, difference, square);
                magnitude = s.add(magnitude, s.abs(difference));
                signed = s.add(signed, s.xor(centre, s.sign_bits(difference)));
            }
            CodeSums { square: s.sum(square), magnitude: s.sum(magnitude), signed_centroid: s.sum(signed) }
        })
    }

    /// Adds a second bit for each value to the code that gave `sums`, unless `second` is empty. It counts half as much
    /// as the first, and is set where a value is above the middle of its sign's range.
    #[inline]
    pub fn refine(self, residual: &[f32], centroid: Centroid<'_>, sums: CodeSums, second: &mut [u8]) -> CodeSums {
        if second.is_empty() {
            return sums;
        }
        dispatch!(self, s => {
            // Four even levels fit normal values best when they are one standard deviation apart.
            let (zero, middle) = (s.splat(0.0), s.splat((sums.square / residual.len() as f32).sqrt()));
            let (step, mut along, mut signed) = (s.splat(centroid.step), zero, zero);
            let inputs = vectors(residual).iter().zip(centroid.parts());
            for ((value, (parent, offset)), code) in inputs.zip(second.as_chunks_mut().0) {
                let (value, centre) = (s.load(value), s.mul_add(s.widen_i8(offset), step, s.load(parent)));
                let rest = s.sub(value, s.xor(middle, s.sign_bits(value)));
                *code = s.at_most(zero, rest).to_le_bytes();
                along = s.add(along, s.xor(value, s.sign_bits(rest)));
                signed = s.add(signed, s.xor(centre, s.sign_bits(rest)));
            }
            CodeSums {
                square: sums.square,
                magnitude: sums.magnitude + 0.5 * s.sum(along),
                signed_centroid: sums.signed_centroid + 0.5 * s.sum(signed),
            }
        })
    }

    /// The squared length of `row - centroid`, and its dot product with `direction`.
    pub fn residual_along(self, row: &[f32], centroid: Centroid<'_>, direction: &[f32]) -> (f32, f32) {
        dispatch!(self, s => {
            let (step, mut square, mut sum) = (s.splat(centroid.step), s.splat(0.0), s.splat(0.0));
            for ((row, (parent, offset)), direction) in vectors(row).iter().zip(centroid.parts()).zip(vectors(direction)) {
                let centre = s.mul_add(s.widen_i8(offset), step, s.load(parent));
                let residual = s.sub(s.load(row), centre);
                (square, sum) = (s.mul_add(residual, residual, square), s.mul_add(residual, s.load(direction), sum));
            }
            (s.sum(square), s.sum(sum))
        })
    }

    /// Writes `values` as words whose [`Self::dot_words`] with any bytes fits an i32, and returns the length of a unit.
    pub fn quantise_words(self, values: &[f32], out: &mut [i16]) -> f32 {
        /// A word fits an i16, and 128 times the sum of their sizes an i32, with room for rounding.
        const LARGEST_WORD: f32 = 32_000.0;
        const LARGEST_SUM: f32 = 16e6;
        dispatch!(self, s => {
            let (mut lowest, mut total) = (s.splat(0.0), s.splat(0.0));
            for value in vectors(values) {
                let size = s.abs(s.load(value));
                (lowest, total) = (s.min(s.negate(size), lowest), s.add(total, size));
            }
            let unit = (-s.store(s.least(lowest))[0] / LARGEST_WORD).max(s.sum(total) / LARGEST_SUM).max(LEAST_SIZE);
            let scale = unit.recip();
            for (out, value) in out.iter_mut().zip(values) {
                *out = (value * scale + (ROUND_TO_BYTE - 64.0)).to_bits() as i16;
            }
            unit
        })
    }

    /// Writes `values` as signed bytes, and returns the length of one unit.
    pub fn quantise_signed(self, values: &[f32], out: &mut [u8]) -> f32 {
        dispatch!(self, s => {
            let mut lowest = s.splat(0.0);
            for value in vectors(values) {
                lowest = s.min(s.negate(s.abs(s.load(value))), lowest);
            }
            let largest = (-s.store(s.least(lowest))[0]).max(LEAST_SIZE);
            let (scale, round) = (s.splat(127.0 / largest), s.splat(ROUND_TO_BYTE - 64.0));
            for (value, out) in vectors(values).iter().zip(out.as_chunks_mut().0) {
                *out = s.low_bytes(s.mul_add(s.load(value), scale, round));
            }
            largest / 127.0
        })
    }
}
