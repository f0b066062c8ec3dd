//! The backend for Arm CPUs with NEON and its dot product instructions.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::prefetch::{Line, Run, prefetch_runs};
use super::simd::{LANES, LINES_PER_SUM, Simd, TILE_ROWS, intrinsics};

#[derive(Debug, Clone, Copy)]
pub(super) struct Neon(());

type V = [float32x4_t; 4];

impl Neon {
    pub(super) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[inline]
    pub(super) fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon,dotprod")]
        fn call<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` exists only once `detect` has found the dot product, which implies NEON.
        unsafe { call(work) }
    }
}

/// Applies an operation to the four quarters of its operands.
macro_rules! each {
    ($op:expr, $($operand:expr),+) => {
        [$op($($operand[0]),+), $op($($operand[1]),+), $op($($operand[2]),+), $op($($operand[3]),+)]
    };
}

/// Adds to each lane of `sum` the dot product of its four bytes in `a` and `b`. Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn dot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the function's target features include the instruction, which touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Widens four halves. Stable Rust has no intrinsic for it.
#[inline]
fn from_halves(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: FCVTL is part of AArch64, and touches only these registers.
    unsafe {
        std::arch::asm!(
            "fcvtl {0:v}.4s, {1:v}.4h",
            lateout(vreg) floats, in(vreg) halves,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    floats
}

#[inline(always)]
fn bits(a: V) -> [uint32x4_t; 4] {
    cast(a)
}

impl Simd for Neon {
    type V = V;

    intrinsics! {
        fn splat(value: f32) -> V { [vdupq_n_f32(value); 4] }
        fn add(a: V, b: V) -> V { each!(vaddq_f32, a, b) }
        fn sub(a: V, b: V) -> V { each!(vsubq_f32, a, b) }
        fn mul(a: V, b: V) -> V { each!(vmulq_f32, a, b) }
        fn min(a: V, b: V) -> V { each!(vminq_f32, a, b) }
        fn and(a: V, b: V) -> V { cast(each!(vandq_u32, bits(a), bits(b))) }
        fn xor(a: V, b: V) -> V { cast(each!(veorq_u32, bits(a), bits(b))) }

        fn at_most(a: V, b: V) -> u16 {
            const WEIGHTS: [u32; LANES] = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
            let passing = each!(vcleq_f32, a, b);
            let set = each!(vandq_u32, passing, cast::<_, [uint32x4_t; 4]>(WEIGHTS));
            vaddvq_u32(vorrq_u32(vorrq_u32(set[0], set[1]), vorrq_u32(set[2], set[3]))) as u16
        }

        fn above(a: V, floor: V) -> V {
            let keep = each!(vcgtq_f32, a, floor);
            each!(vbslq_f32, keep, a, [vdupq_n_f32(f32::INFINITY); 4])
        }

        fn swap<const N>(a: V) -> V {
            match N {
                1 => each!(vrev64q_f32, a),
                2 => each!(vextq_f32::<2>, a, a),
                4 => [a[1], a[0], a[3], a[2]],
                _ => [a[2], a[3], a[0], a[1]],
            }
        }

        fn widen_bf16(bytes: &[u8; 32]) -> V { cast(each!(vshll_n_u16::<16>, cast::<_, [uint16x4_t; 4]>(*bytes))) }

        fn widen_u8(bytes: &[u8; 16]) -> V {
            let words: [uint16x4_t; 4] = cast([vmovl_u8(vget_low_u8(cast(*bytes))), vmovl_high_u8(cast(*bytes))]);
            let wide = each!(vmovl_u16, words);
            each!(vcvtq_f32_u32, wide)
        }

        fn widen_i8(bytes: &[u8; 16]) -> V {
            let words: [int16x4_t; 4] = cast([vmovl_s8(vget_low_s8(cast(*bytes))), vmovl_high_s8(cast(*bytes))]);
            let wide = each!(vmovl_s16, words);
            each!(vcvtq_f32_s32, wide)
        }

        fn widen_i32(values: &[i32; LANES]) -> V { each!(vcvtq_f32_s32, cast::<_, [int32x4_t; 4]>(*values)) }

        fn low_bytes(a: V) -> [u8; 16] {
            let words: [uint16x8_t; 2] = cast(each!(vmovn_u32, bits(a)));
            cast([vmovn_u16(words[0]), vmovn_u16(words[1])])
        }

        fn lookup(codes: &[Line], low: &[Line], high: &[Line], ahead: &[Run]) -> V {
            let (low, high) = (&low[..codes.len()], &high[..codes.len()]);
            let mut totals = [vdupq_n_u32(0); 4];
            for start in (0..codes.len()).step_by(LINES_PER_SUM) {
                let mut sums = [vdupq_n_u16(0); 2];
                for line in start..codes.len().min(start + LINES_PER_SUM) {
                    prefetch_runs(ahead, line);
                    let [codes, low, high]: [[uint8x16_t; 4]; 3] = [cast(codes[line]), cast(low[line]), cast(high[line])];
                    for byte in 0..4 {
                        let lower = vqtbl1q_u8(low[byte], vandq_u8(codes[byte], vdupq_n_u8(15)));
                        let pair = vaddq_u8(lower, vqtbl1q_u8(high[byte], vshrq_n_u8::<4>(codes[byte])));
                        sums = [vaddw_u8(sums[0], vget_low_u8(pair)), vaddw_high_u8(sums[1], pair)];
                    }
                }
                totals = each!(vaddw_u16, totals, cast::<_, [uint16x4_t; 4]>(sums));
            }
            each!(vcvtq_f32_u32, totals)
        }

        fn products(rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
            let steps = rows[0].len();
            let rows = [rows[0], &rows[1][..steps], &rows[2][..steps], &rows[3][..steps]];
            for (panel, out) in panels.chunks_exact(steps).zip(out) {
                let mut sums = [[vdupq_n_s32(0); 4]; TILE_ROWS];
                for (step, line) in panel.iter().enumerate() {
                    let columns: [int8x16_t; 4] = cast(*line);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        // Seven-bit values read the same as signed bytes.
                        let quad = [vreinterpretq_s8_u32(vdupq_n_u32(cast(row[step]))); 4];
                        *sum = each!(dot, sum, quad, columns);
                    }
                }
                *out = cast(sums);
            }
        }
    }

    #[inline(always)]
    fn widen_f16(self, bytes: &[u8; 32]) -> V {
        cast::<_, [uint16x4_t; 4]>(*bytes).map(from_halves)
    }
}
