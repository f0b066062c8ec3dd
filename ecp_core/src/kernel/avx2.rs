//! The backend for x86-64 CPUs with AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::simd::{LANES, LINES_PER_SUM, Line, Simd, TILE_ROWS, intrinsics};

#[derive(Debug, Clone, Copy)]
pub(super) struct Avx2(());

type V = [__m256; 2];

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self(()))
    }

    #[inline]
    pub(super) fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,f16c,bmi1,popcnt")]
        fn call<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` exists only once `detect` has found these features.
        unsafe { call(work) }
    }
}

/// Applies an operation to both halves of its operands.
macro_rules! both {
    ($op:expr, $($operand:expr),+) => { [$op($($operand[0]),+), $op($($operand[1]),+)] };
}

/// Turns the 16-bit sums of [`Simd::lookup`] into sixteen 32-bit ones, in row order.
///
/// `mixed` has added whole byte pairs, so it holds the even rows' sums plus 256 times those in `odd`.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn rows_in_order(mixed: __m256i, odd: __m256i) -> __m256i {
    let folded =
        _mm256_add_epi16(_mm256_permute2x128_si256::<0x20>(mixed, odd), _mm256_permute2x128_si256::<0x31>(mixed, odd));
    let odd = _mm256_extracti128_si256::<1>(folded);
    let even = _mm_sub_epi16(_mm256_castsi256_si128(folded), _mm_slli_epi16::<8>(odd));
    _mm256_set_m128i(_mm_unpackhi_epi16(even, odd), _mm_unpacklo_epi16(even, odd))
}

impl Simd for Avx2 {
    type V = V;

    intrinsics! {
        fn splat(value: f32) -> V { [_mm256_set1_ps(value); 2] }
        fn add(a: V, b: V) -> V { both!(_mm256_add_ps, a, b) }
        fn sub(a: V, b: V) -> V { both!(_mm256_sub_ps, a, b) }
        fn mul(a: V, b: V) -> V { both!(_mm256_mul_ps, a, b) }
        fn min(a: V, b: V) -> V { both!(_mm256_min_ps, a, b) }
        fn and(a: V, b: V) -> V { both!(_mm256_and_ps, a, b) }
        fn xor(a: V, b: V) -> V { both!(_mm256_xor_ps, a, b) }

        fn at_most(a: V, b: V) -> u16 {
            let passing = both!(_mm256_cmp_ps::<_CMP_LE_OQ>, a, b);
            (_mm256_movemask_ps(passing[0]) | _mm256_movemask_ps(passing[1]) << 8) as u16
        }

        fn above(a: V, floor: V) -> V {
            let (keep, infinity) = (both!(_mm256_cmp_ps::<_CMP_GT_OQ>, a, floor), [_mm256_set1_ps(f32::INFINITY); 2]);
            both!(_mm256_blendv_ps, infinity, a, keep)
        }

        fn swap<const N>(a: V) -> V {
            match N {
                1 => both!(_mm256_permute_ps::<0b1011_0001>, a),
                2 => both!(_mm256_permute_ps::<0b0100_1110>, a),
                4 => both!(_mm256_permute2f128_ps::<1>, a, a),
                _ => [a[1], a[0]],
            }
        }

        fn widen_f16(bytes: &[u8; 32]) -> V {
            let halves: [__m128i; 2] = cast(*bytes);
            both!(_mm256_cvtph_ps, halves)
        }

        fn widen_bf16(bytes: &[u8; 32]) -> V {
            let halves: [__m128i; 2] = cast(*bytes);
            let wide = both!(_mm256_cvtepu16_epi32, halves);
            cast(both!(_mm256_slli_epi32::<16>, wide))
        }

        fn widen_u8(bytes: &[u8; 16]) -> V {
            let halves = both!(_mm_cvtsi64_si128, cast::<_, [i64; 2]>(*bytes));
            let wide = both!(_mm256_cvtepu8_epi32, halves);
            both!(_mm256_cvtepi32_ps, wide)
        }

        fn widen_i8(bytes: &[u8; 16]) -> V {
            let halves = both!(_mm_cvtsi64_si128, cast::<_, [i64; 2]>(*bytes));
            let wide = both!(_mm256_cvtepi8_epi32, halves);
            both!(_mm256_cvtepi32_ps, wide)
        }

        fn widen_i32(values: &[i32; LANES]) -> V { both!(_mm256_cvtepi32_ps, cast::<_, [__m256i; 2]>(*values)) }

        fn low_bytes(a: V) -> [u8; 16] {
            let low = both!(_mm256_and_si256, cast::<_, [__m256i; 2]>(a), [_mm256_set1_epi32(255); 2]);
            let words = _mm256_permute4x64_epi64::<0b1101_1000>(_mm256_packus_epi32(low[0], low[1]));
            cast(_mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words)))
        }

        fn lookup(codes: &[Line], low: &[Line], high: &[Line]) -> V {
            let (nibble, zero) = (_mm256_set1_epi8(15), _mm256_setzero_si256());
            let (low, high) = (&low[..codes.len()], &high[..codes.len()]);
            let mut totals = [zero; 2];
            let mut start = 0;
            while start < codes.len() {
                let end = codes.len().min(start + LINES_PER_SUM);
                let (mut mixed, mut odd) = (zero, zero);
                for line in start..end {
                    let [codes, low, high]: [[__m256i; 2]; 3] = [cast(codes[line]), cast(low[line]), cast(high[line])];
                    for half in 0..2 {
                        let upper = _mm256_and_si256(_mm256_srli_epi16::<4>(codes[half]), nibble);
                        let lower = _mm256_shuffle_epi8(low[half], _mm256_and_si256(codes[half], nibble));
                        let pair = _mm256_add_epi8(lower, _mm256_shuffle_epi8(high[half], upper));
                        mixed = _mm256_add_epi16(mixed, pair);
                        odd = _mm256_add_epi16(odd, _mm256_srli_epi16::<8>(pair));
                    }
                }
                let sums: [__m128i; 2] = cast(rows_in_order(mixed, odd));
                totals = both!(_mm256_add_epi32, totals, both!(_mm256_cvtepu16_epi32, sums));
                start = end;
            }
            both!(_mm256_cvtepi32_ps, totals)
        }

        fn products(rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
            let (steps, ones) = (rows[0].len(), [_mm256_set1_epi16(1); 2]);
            let rows = [rows[0], &rows[1][..steps], &rows[2][..steps], &rows[3][..steps]];
            for (panel, out) in panels.chunks_exact(steps).zip(out) {
                let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
                for (step, line) in panel.iter().enumerate() {
                    let columns: [__m256i; 2] = cast(*line);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        let pairs = both!(_mm256_maddubs_epi16, [_mm256_set1_epi32(cast(row[step])); 2], columns);
                        *sum = both!(_mm256_add_epi32, sum, both!(_mm256_madd_epi16, pairs, ones));
                    }
                }
                *out = cast(sums);
            }
        }
    }
}
