//! Rows of 8, 6, 4 or 1 bits a value: rounding them, and measuring them where they lie.
//!
//! Values go in blocks of four *planes*, a vector each. The last block may be short, and then so is each of its planes,
//! which keeps a row tight at any dimension. Floats that meet such a row are [spread](Packing::spread) to whole blocks.

use super::simd::{LANES, LEAST_SIZE, Simd};
use super::{Kernels, dispatch};

const PLANES: usize = 4;
const BLOCK: usize = PLANES * LANES;
/// A float of this size has no fraction, and the low bits of its mantissa count up from it.
const WHOLE: f32 = 8_388_608.0;

type Block = [[f32; LANES]; PLANES];

/// Rows of `dim` values, each one of `2^bits` evenly spaced *levels* about zero.
///
/// A short plane is read and written as a whole vector, so packed bytes must be followed by [`Self::OVERRUN`] others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packing {
    /// 8, 6 or 4.
    pub(crate) bits: usize,
    pub(crate) dim: usize,
}

impl Packing {
    pub(crate) const OVERRUN: usize = LANES;

    pub(crate) fn bytes(self) -> usize {
        self.dim.div_ceil(PLANES) * self.bits / 2
    }

    /// Floats in a spread row.
    #[inline]
    pub(crate) fn width(self) -> usize {
        self.dim.next_multiple_of(BLOCK)
    }

    /// The highest level, in steps.
    #[inline(always)]
    pub(crate) fn top(self) -> f32 {
        ((1 << self.bits) - 1) as f32 / 2.0
    }

    /// Values in each plane of the short block.
    #[inline(always)]
    fn stride(self) -> usize {
        (self.dim % BLOCK).div_ceil(PLANES)
    }

    /// The values of a plane of the short block: where they start in a row, where in a spread row, and how many.
    #[inline(always)]
    fn short_plane(self, plane: usize) -> (usize, usize, usize) {
        let first = self.dim - self.dim % BLOCK;
        let start = (first + plane * self.stride()).min(self.dim);
        (start, first + plane * LANES, self.stride().min(self.dim - start))
    }

    /// Moves the first `dim` of [`Self::width`] values to their planes, with zeros between.
    pub(crate) fn spread(self, values: &mut [f32]) {
        for (from, to, len) in (0..PLANES).rev().filter(|_| self.stride() > 0).map(|plane| self.short_plane(plane)) {
            values.copy_within(from..from + len, to);
            values[to + len..to + LANES].fill(0.0);
        }
    }

    /// The inverse of [`Self::spread`].
    pub(crate) fn gather(self, values: &mut [f32]) {
        for (to, from, len) in (0..PLANES).filter(|_| self.stride() > 0).map(|plane| self.short_plane(plane)) {
            values.copy_within(from..from + len, to);
        }
    }
}

#[inline(always)]
fn blocks(values: &[f32]) -> &[Block] {
    values.as_chunks().0.as_chunks().0
}

/// The bits of small whole numbers that `mask` selects.
#[inline(always)]
fn masked<S: Simd>(s: S, numbers: S::V, mask: u32) -> S::V {
    s.sub(s.and(s.add(numbers, s.splat(WHOLE)), s.splat(f32::from_bits(WHOLE.to_bits() | mask))), s.splat(WHOLE))
}

/// The numbers of a block whose planes of bytes are `stride` apart.
///
/// At 4 bits, two planes of bytes hold the first two in their low halves and the others in their high halves. At 6 bits,
/// three hold a plane each, and two bits of the fourth above it, lowest first.
#[inline(always)]
fn read<S: Simd, const BITS: usize>(s: S, bytes: &[u8], stride: usize) -> [S::V; PLANES] {
    let (mut numbers, mut high) = ([s.splat(0.0); PLANES], [s.splat(0.0); PLANES]);
    for plane in 0..BITS / 2 {
        let whole = s.widen_u8(&bytes[plane * stride..][..LANES].as_chunks().0[0]);
        numbers[plane] = if BITS == 8 { whole } else { masked(s, whole, (1 << BITS) - 1) };
        high[plane] = s.sub(whole, numbers[plane]);
    }
    let sixteenth = s.splat(1.0 / 16.0);
    if BITS == 6 {
        let upper = s.mul_add(high[1], sixteenth, s.mul(high[2], s.splat(1.0 / 4.0)));
        numbers[3] = s.mul_add(high[0], s.splat(1.0 / 64.0), upper);
    } else if BITS == 4 {
        (numbers[2], numbers[3]) = (s.mul(high[0], sixteenth), s.mul(high[1], sixteenth));
    }
    numbers
}

/// The inverse of [`read`]. Each plane overwrites what the one before it wrote past its end.
#[inline(always)]
fn write<S: Simd, const BITS: usize>(s: S, numbers: [S::V; PLANES], bytes: &mut [u8], stride: usize) {
    for plane in 0..BITS / 2 {
        let high = match BITS {
            8 => s.splat(0.0),
            6 => s.mul(masked(s, numbers[3], 3 << (2 * plane)), s.splat((64 >> (2 * plane)) as f32)),
            _ => s.mul(numbers[2 + plane % 2], s.splat(16.0)),
        };
        let whole = s.add(s.add(numbers[plane], high), s.splat(WHOLE));
        bytes[plane * stride..][..LANES].copy_from_slice(&s.low_bytes(whole));
    }
}

/// Runs `$body` with the `$levels` of each `$block` of a packed row. They are zero where a spread row has no value.
///
/// It is no function of a closure, which might not be compiled for the backend's instruction set.
macro_rules! each_block {
    ($s:ident, $bits:ident, $dim:expr, $bytes:expr, |$block:ident, $levels:ident| $body:expr) => {{
        const ONES_THEN_ZEROS: [[u32; LANES]; 2] = [[u32::MAX; LANES], [0; LANES]];
        let (packing, size) = (Packing { bits: $bits, dim: $dim }, $bits * BLOCK / 8);
        let (whole, top) = (packing.dim / BLOCK, $s.splat(packing.top()));
        for ($block, bytes) in $bytes[..whole * size].chunks_exact(size).enumerate() {
            let mut $levels = read::<S, $bits>($s, bytes, LANES);
            for level in &mut $levels {
                *level = $s.sub(*level, top);
            }
            $body;
        }
        if packing.stride() > 0 {
            let ($block, mut $levels) = (whole, read::<S, $bits>($s, &$bytes[whole * size..], packing.stride()));
            for (plane, level) in $levels.iter_mut().enumerate() {
                let used = &ONES_THEN_ZEROS.as_flattened()[LANES - packing.short_plane(plane).2..];
                *level = $s.and($s.sub(*level, top), $s.load(&used.as_chunks::<LANES>().0[0]));
            }
            $body;
        }
    }};
}

#[inline(always)]
fn round<S: Simd, const BITS: usize>(s: S, dim: usize, values: &[f32], reach: f32, out: &mut [u8]) -> f32 {
    let (packing, mut lowest, mut square) = (Packing { bits: BITS, dim }, s.splat(0.0), s.splat(0.0));
    for value in values.as_chunks::<LANES>().0 {
        lowest = s.min(s.negate(s.abs(s.load(value))), lowest);
    }
    // In units of the largest value, no square overflows or underflows.
    let largest = (-s.store(s.least(lowest))[0]).max(LEAST_SIZE);
    for value in values.as_chunks::<LANES>().0 {
        let value = s.mul(s.load(value), s.splat(largest.recip()));
        square = s.mul_add(value, value, square);
    }
    let (square, top) = (s.sum(square), s.splat(packing.top()));
    let outer = (reach * (square / dim as f32).sqrt()).clamp(f32::EPSILON, 1.0);
    let scale = s.splat((packing.top() / outer / largest).min(f32::MAX));
    for (block, values) in blocks(values).iter().enumerate() {
        let mut numbers = [top; PLANES];
        for (number, value) in numbers.iter_mut().zip(values) {
            let level = s.negate(s.min(s.negate(s.min(s.mul(s.load(value), scale), top)), top));
            *number = s.sub(s.add(s.add(level, top), s.splat(WHOLE)), s.splat(WHOLE));
        }
        let stride = if block < dim / BLOCK { LANES } else { packing.stride() };
        write::<S, BITS>(s, numbers, &mut out[block * BITS * BLOCK / 8..], stride);
    }
    let mut rounded = s.splat(0.0);
    each_block!(s, BITS, dim, out, |_block, levels| for level in levels {
        rounded = s.mul_add(level, level, rounded);
    });
    largest * (square / s.sum(rounded)).sqrt()
}

#[inline(always)]
fn unpack<S: Simd, const BITS: usize>(s: S, dim: usize, row: PackedRow<'_>, out: &mut [f32]) {
    let (origin, step) = (blocks(row.origin), s.splat(row.step));
    let out: &mut [Block] = out.as_chunks_mut().0.as_chunks_mut().0;
    each_block!(s, BITS, dim, row.bytes, |block, levels| for (plane, level) in levels.into_iter().enumerate() {
        out[block][plane] = s.store(s.mul_add(level, step, s.load(&origin[block][plane])));
    });
}

#[inline(always)]
fn dot<S: Simd, const BITS: usize>(s: S, dim: usize, query: &[f32], bytes: &[u8]) -> f32 {
    let (query, mut sums) = (blocks(query), [s.splat(0.0); 2]);
    each_block!(s, BITS, dim, bytes, |block, levels| for (plane, level) in levels.into_iter().enumerate() {
        sums[plane % 2] = s.mul_add(level, s.load(&query[block][plane]), sums[plane % 2]);
    });
    s.sum(s.add(sums[0], sums[1]))
}

#[inline(always)]
fn gap<S: Simd, const BITS: usize>(s: S, dim: usize, query: &[f32], row: PackedRow<'_>, factor: f32) -> f32 {
    let (query, origin, mut sums) = (blocks(query), blocks(row.origin), [s.splat(0.0); 2]);
    let (step, factor) = (s.splat(row.step * factor), s.splat(factor));
    each_block!(s, BITS, dim, row.bytes, |block, levels| for (plane, level) in levels.into_iter().enumerate() {
        let offset = s.sub(s.load(&query[block][plane]), s.mul(s.load(&origin[block][plane]), factor));
        let difference = s.sub(offset, s.mul(level, step));
        sums[plane % 2] = s.mul_add(difference, difference, sums[plane % 2]);
    });
    s.sum(s.add(sums[0], sums[1]))
}

/// The point `origin + step * levels`.
#[derive(Clone, Copy)]
pub(crate) struct PackedRow<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) origin: &'a [f32],
    pub(crate) step: f32,
}

/// Calls a kernel of this file for the backend, and for the bits and the dimension of a [`Packing`].
macro_rules! packed {
    ($kernels:expr, $packing:expr, $kernel:ident($($argument:expr),+)) => {
        match $packing.bits {
            8 => dispatch!($kernels, s => $kernel::<_, 8>(s, $packing.dim, $($argument),+)),
            6 => dispatch!($kernels, s => $kernel::<_, 6>(s, $packing.dim, $($argument),+)),
            _ => dispatch!($kernels, s => $kernel::<_, 4>(s, $packing.dim, $($argument),+)),
        }
    };
}

impl Kernels {
    /// Packs spread `values`, with the top level at the largest of them, but at most `reach` times their root mean square.
    /// Returns the step that gives the levels the length of the values.
    pub(crate) fn round(self, packing: Packing, values: &[f32], reach: f32, out: &mut [u8]) -> f32 {
        packed!(self, packing, round(values, reach, out))
    }

    /// Writes the point, spread.
    pub(crate) fn unpack(self, packing: Packing, row: PackedRow<'_>, out: &mut [f32]) {
        packed!(self, packing, unpack(row, out))
    }

    /// The dot product of a spread query and the levels in `bytes`.
    #[inline]
    pub(crate) fn dot_levels(self, packing: Packing, query: &[f32], bytes: &[u8]) -> f32 {
        packed!(self, packing, dot(query, bytes))
    }

    /// The squared distance of a spread query from `factor` times the point.
    #[inline]
    pub(crate) fn packed_gap(self, packing: Packing, query: &[f32], row: PackedRow<'_>, factor: f32) -> f32 {
        packed!(self, packing, gap(query, row, factor))
    }

    /// The bits in which two rows of one length differ.
    #[inline]
    pub(crate) fn hamming(self, a: &[u8], b: &[u8]) -> u32 {
        let ((a_words, a_rest), (b_words, b_rest), mut count) = (a.as_chunks(), b.as_chunks(), 0);
        dispatch!(self, _s => {
            for (a, b) in a_words.iter().zip(b_words) {
                count += (u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b)).count_ones();
            }
            for (a, b) in a_rest.iter().zip(b_rest) {
                count += (a ^ b).count_ones();
            }
        });
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_backend_rounds_and_measures_as_the_portable_one_does_and_as_plain_sums_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (bits, dim) in [8, 6, 4].into_iter().flat_map(|bits| (1..=130).map(move |dim| (bits, dim))) {
            let packing = Packing { bits, dim };
            let [values, origin, query] = [(); 3].map(|()| {
                let mut values: Vec<f32> = (0..packing.width()).map(|_| 2.0 * rng.f32() - 1.0).collect();
                let before = values[..dim].to_vec();
                packing.spread(&mut values);
                let mut after = values.clone();
                packing.gather(&mut after);
                assert_eq!(after[..dim], before);
                values
            });
            let run = |kernels: Kernels| {
                let (mut bytes, mut point) = (vec![0; packing.bytes() + Packing::OVERRUN], vec![0.0; values.len()]);
                let step = kernels.round(packing, &values, 100.0, &mut bytes);
                bytes[packing.bytes()..].fill(0xA5);
                let row = PackedRow { bytes: &bytes, origin: &origin, step };
                kernels.unpack(packing, row, &mut point);
                let sums = [kernels.dot_levels(packing, &query, &bytes), kernels.packed_gap(packing, &query, row, 2.0)];
                let differing = kernels.hamming(&bytes, &vec![0xFF; bytes.len()]);
                (step, point, sums, differing, bytes)
            };
            let portable = run(Kernels::available()[0]);
            for kernels in Kernels::available() {
                assert_eq!(run(kernels), portable, "{} at {packing:?}", kernels.name());
            }
            let (step, point, [dot, gap], differing, bytes) = portable;
            let sum = |term: &dyn Fn(usize) -> f32| (0..point.len()).map(term).sum::<f32>();
            assert!(sum(&|i| (point[i] - origin[i] - values[i]).powi(2)) <= dim as f32 * (step / 2.0).powi(2));
            assert!((dot * step - sum(&|i| query[i] * (point[i] - origin[i]))).abs() < 1e-4, "{packing:?}");
            assert!((gap - sum(&|i| (query[i] - 2.0 * point[i]).powi(2))).abs() < 1e-3, "{packing:?}");
            assert_eq!(differing, bytes.iter().map(|byte| byte.count_zeros()).sum::<u32>());
        }
    }
}
