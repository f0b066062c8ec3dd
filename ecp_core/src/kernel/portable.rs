//! The backend for any CPU, and the twin that the others are tested against.

use std::array::from_fn;

use super::prefetch::{Line, Run, prefetch_runs};
use super::simd::{LANES, Simd, TILE_ROWS};

#[derive(Debug, Clone, Copy)]
pub(super) struct Portable;

type V = [f32; LANES];

#[inline(always)]
fn zip(a: V, b: V, op: impl Fn(f32, f32) -> f32) -> V {
    from_fn(|i| op(a[i], b[i]))
}

#[inline(always)]
fn halves(bytes: &[u8; 32]) -> [u32; LANES] {
    bytemuck::cast::<_, [u16; LANES]>(*bytes).map(u32::from)
}

impl Simd for Portable {
    type V = V;

    #[inline(always)]
    fn splat(self, value: f32) -> V {
        [value; LANES]
    }

    #[inline(always)]
    fn add(self, a: V, b: V) -> V {
        zip(a, b, |a, b| a + b)
    }

    #[inline(always)]
    fn sub(self, a: V, b: V) -> V {
        zip(a, b, |a, b| a - b)
    }

    #[inline(always)]
    fn mul(self, a: V, b: V) -> V {
        zip(a, b, |a, b| a * b)
    }

    #[inline(always)]
    fn min(self, a: V, b: V) -> V {
        zip(a, b, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn and(self, a: V, b: V) -> V {
        zip(a, b, |a, b| f32::from_bits(a.to_bits() & b.to_bits()))
    }

    #[inline(always)]
    fn xor(self, a: V, b: V) -> V {
        zip(a, b, |a, b| f32::from_bits(a.to_bits() ^ b.to_bits()))
    }

    #[inline(always)]
    fn at_most(self, a: V, b: V) -> u16 {
        (0..LANES).fold(0, |mask, i| mask | u16::from(a[i] <= b[i]) << i)
    }

    #[inline(always)]
    fn above(self, a: V, floor: V) -> V {
        zip(a, floor, |a, floor| if a > floor { a } else { f32::INFINITY })
    }

    #[inline(always)]
    fn swap<const N: usize>(self, a: V) -> V {
        from_fn(|i| a[i ^ N])
    }

    #[inline(always)]
    fn widen_f16(self, bytes: &[u8; 32]) -> V {
        // Without branches, so that it vectorises: the product moves the exponent's bias from 15 to 127.
        const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
        halves(bytes).map(|half| {
            let finite = (f32::from_bits((half & 0x7FFF) << 13) * REBIAS).to_bits();
            let special = if half & 0x7C00 == 0x7C00 { 0x7F80_0000 } else { 0 };
            f32::from_bits(finite | special | (half & 0x8000) << 16)
        })
    }

    #[inline(always)]
    fn widen_bf16(self, bytes: &[u8; 32]) -> V {
        halves(bytes).map(|half| f32::from_bits(half << 16))
    }

    #[inline(always)]
    fn widen_u8(self, bytes: &[u8; 16]) -> V {
        bytes.map(f32::from)
    }

    #[inline(always)]
    fn widen_i8(self, bytes: &[u8; 16]) -> V {
        bytes.map(|byte| f32::from(byte as i8))
    }

    #[inline(always)]
    fn widen_i32(self, values: &[i32; LANES]) -> V {
        values.map(|value| value as f32)
    }

    #[inline(always)]
    fn low_bytes(self, a: V) -> [u8; 16] {
        a.map(|lane| lane.to_bits() as u8)
    }

    fn lookup(self, codes: &[Line], low: &[Line], high: &[Line], ahead: &[Run]) -> V {
        (0..codes.len()).for_each(|line| prefetch_runs(ahead, line));
        let groups = |lines| <[Line]>::as_flattened(lines).as_chunks::<16>().0;
        let mut sums = [0; LANES];
        for ((codes, low), high) in groups(codes).iter().zip(groups(low)).zip(groups(high)) {
            for (sum, code) in sums.iter_mut().zip(codes) {
                *sum += i32::from(low[usize::from(code & 15)]) + i32::from(high[usize::from(code >> 4)]);
            }
        }
        self.widen_i32(&sums)
    }

    fn products(self, rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
        for (panel, out) in panels.chunks_exact(rows[0].len()).zip(out) {
            for (row, out) in rows.iter().zip(out) {
                // Two products of 7 and 8 bits fit an i16, which most CPUs multiply eight at a time.
                let mut sums = [0; 4 * LANES];
                for (lines, quads) in panel.as_chunks::<2>().0.iter().zip(row.as_chunks::<2>().0) {
                    let quads = quads.map(|quad| quad.map(i16::from));
                    for (i, sum) in sums.iter_mut().enumerate() {
                        let product = |step: usize| i16::from(lines[step][i] as i8) * quads[step][i % 4];
                        *sum += i32::from(product(0) + product(1));
                    }
                }
                *out = from_fn(|column| sums[4 * column..][..4].iter().sum());
            }
        }
    }
}
