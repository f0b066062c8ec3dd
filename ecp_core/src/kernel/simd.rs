//! What a backend supplies.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use super::prefetch::{Line, Run};

/// Floats in one vector.
pub const LANES: usize = 16;
/// Rows that [`Simd::products`] multiplies at once.
pub(super) const TILE_ROWS: usize = 4;
/// Adding this to a small float leaves the nearest integer, plus 64, in the low byte of its bits.
pub(super) const ROUND_TO_BYTE: f32 = 12_582_912.0 + 64.0;
/// The least size that values are rounded against, so that a vector of zeros still has a unit to divide by.
pub(super) const LEAST_SIZE: f32 = 1e-30;
/// Lines of codes whose table entries, at most 127 each, are sure to sum within 16 bits.
pub(super) const LINES_PER_SUM: usize = 64;

/// Sixteen-lane float operations, and the integer loops that differ by instruction set.
pub(super) trait Simd: Copy {
    type V: Pod;

    fn splat(self, value: f32) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    /// The lesser of each pair. Neither may be NaN.
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(self, a: Self::V, b: Self::V) -> Self::V;
    /// Bit `i` is set where `a[i] <= b[i]`.
    fn at_most(self, a: Self::V, b: Self::V) -> u16;
    /// `a`, with infinity wherever it is not above `floor`.
    fn above(self, a: Self::V, floor: Self::V) -> Self::V;
    /// Exchanges each lane `i` with lane `i ^ N`, for an `N` of 1, 2, 4 or 8.
    fn swap<const N: usize>(self, a: Self::V) -> Self::V;

    fn widen_f16(self, bytes: &[u8; 32]) -> Self::V;
    fn widen_bf16(self, bytes: &[u8; 32]) -> Self::V;
    fn widen_u8(self, bytes: &[u8; 16]) -> Self::V;
    fn widen_i8(self, bytes: &[u8; 16]) -> Self::V;
    fn widen_i32(self, values: &[i32; LANES]) -> Self::V;
    /// The lowest byte of each lane's bits.
    fn low_bytes(self, a: Self::V) -> [u8; 16];

    /// For a block of codes: each row's sum of the table entries that its nibbles select.
    ///
    /// Byte `16 * j + i` of `codes` belongs to row `i`, and indexes entries `16 * j..` of `low` and `high`. For each line
    /// of codes, it prefetches one of each run `ahead`.
    fn lookup(self, codes: &[Line], low: &[Line], high: &[Line], ahead: &[Run]) -> Self::V;

    /// [`Self::lookup`] for two blocks, which lets a backend load each table once for both.
    #[inline(always)]
    fn lookup_two(self, codes: [&[Line]; 2], low: &[Line], high: &[Line], ahead: &[Run]) -> [Self::V; 2] {
        let (first, second) = ahead.split_at(ahead.len() / 2);
        [self.lookup(codes[0], low, high, first), self.lookup(codes[1], low, high, second)]
    }

    /// Multiplies four rows of 7-bit values by each panel of sixteen signed columns, into `out[panel][row]`.
    ///
    /// A panel has a line for every four dimensions, holding those four bytes of each column in turn.
    fn products(self, rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]);

    /// [`Self::products`], if each is known to be within an i16 of its column's entry in `near`. That lets a backend
    /// with no dot product instruction add in 16 bits and let the sums wrap.
    #[inline(always)]
    fn short_products(
        self,
        rows: [&[[u8; 4]]; TILE_ROWS],
        panels: &[Line],
        _near: &[[i32; LANES]],
        out: &mut [[[i32; LANES]; TILE_ROWS]],
    ) {
        self.products(rows, panels, out);
    }

    /// Moves the lanes that `mask` selects to the front of `out`. The rest of `out` is unspecified.
    #[inline(always)]
    fn compress(self, mut mask: u16, a: Self::V, out: &mut [u32; LANES]) {
        let lanes: [u32; LANES] = bytemuck::cast(a);
        let mut filled = 0;
        while mask != 0 {
            out[filled % LANES] = lanes[mask.trailing_zeros() as usize % LANES];
            (mask, filled) = (mask & (mask - 1), filled + 1);
        }
    }

    #[inline(always)]
    fn load<T: Pod>(self, lanes: &T) -> Self::V {
        bytemuck::cast(*lanes)
    }

    #[inline(always)]
    fn store(self, a: Self::V) -> [f32; LANES] {
        bytemuck::cast(a)
    }

    #[inline(always)]
    fn mul_add(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn sign_bits(self, a: Self::V) -> Self::V {
        self.and(a, self.splat(-0.0))
    }

    #[inline(always)]
    fn abs(self, a: Self::V) -> Self::V {
        self.and(a, self.splat(f32::from_bits(0x7FFF_FFFF)))
    }

    #[inline(always)]
    fn negate(self, a: Self::V) -> Self::V {
        self.xor(a, self.splat(-0.0))
    }

    #[inline(always)]
    fn sum(self, a: Self::V) -> f32 {
        let a = self.add(a, self.swap::<8>(a));
        let a = self.add(a, self.swap::<4>(a));
        let a = self.add(a, self.swap::<2>(a));
        self.store(self.add(a, self.swap::<1>(a)))[0]
    }

    /// The least lane, in every lane.
    #[inline(always)]
    fn least(self, a: Self::V) -> Self::V {
        let a = self.min(a, self.swap::<8>(a));
        let a = self.min(a, self.swap::<4>(a));
        let a = self.min(a, self.swap::<2>(a));
        self.min(a, self.swap::<1>(a))
    }
}

/// Defines trait methods whose bodies call the intrinsics of the backend that `self` proves present.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident $(<const $n:ident>)? ($($arg:ident: $type:ty),*) $(-> $out:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name $(<const $n: usize>)? (self, $($arg: $type),*) $(-> $out)? {
            // SAFETY: `self` exists only once its instruction set has been detected. The bodies work on values, and
            // reach memory through safe references alone.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use intrinsics;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct AlignedLine(Line);

/// Bytes that start on a cache line, so that no vector load straddles two.
#[derive(Clone, Default)]
pub struct AlignedBytes {
    lines: Vec<AlignedLine>,
    len: usize,
}

impl AlignedBytes {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut bytes = Self::default();
        bytes.resize(len);
        bytes
    }

    /// Changes the length, keeping the allocation. Bytes that come into view are unspecified.
    pub fn resize(&mut self, len: usize) {
        let lines = len.div_ceil(64);
        if lines > self.lines.len() {
            self.lines.reserve_exact(lines - self.lines.len());
            self.lines.resize(lines, AlignedLine::zeroed());
        }
        self.len = len;
    }

    /// The bytes as floats. The length must be a multiple of four.
    pub fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self)
    }

    /// The bytes as floats. The length must be a multiple of four.
    pub fn floats_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

impl AsRef<[u8]> for AlignedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
