//! The backend for x86-64 CPUs with AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::prefetch::{Line, Run, prefetch_runs};
use super::simd::{LANES, LINES_PER_SUM, Simd, TILE_ROWS, intrinsics};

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

/// [`Simd::lookup`] for `N` blocks.
#[inline(always)]
fn look_up<const N: usize>(_proof: Avx2, codes: [&[Line]; N], low: &[Line], high: &[Line], ahead: &[Run]) -> [V; N] {
    // SAFETY: an `Avx2` exists only once AVX2 has been detected, and memory is reached through safe references alone.
    unsafe {
        let (nibble, zero, second_bytes) = (_mm256_set1_epi8(15), _mm256_setzero_si256(), _mm256_set1_epi16(0x100));
        let (codes, high) = (codes.map(|codes| &codes[..low.len()]), &high[..low.len()]);
        let (mut totals, mut start) = ([[zero; 2]; N], 0);
        while start < low.len() {
            let (mut mixed, mut odd) = ([zero; N], [zero; N]);
            for line in start..low.len().min(start + LINES_PER_SUM) {
                prefetch_runs(ahead, line);
                let [low, high]: [[__m256i; 2]; 2] = [cast(low[line]), cast(high[line])];
                for half in 0..2 {
                    for block in 0..N {
                        let code = cast::<_, [__m256i; 2]>(codes[block][line])[half];
                        let upper = _mm256_and_si256(_mm256_srli_epi16::<4>(code), nibble);
                        let lower = _mm256_shuffle_epi8(low[half], _mm256_and_si256(code, nibble));
                        let pair = _mm256_add_epi8(lower, _mm256_shuffle_epi8(high[half], upper));
                        mixed[block] = _mm256_add_epi16(mixed[block], pair);
                        // A shift would do, but would wait for the same ports as the shuffles.
                        odd[block] = _mm256_add_epi16(odd[block], _mm256_maddubs_epi16(pair, second_bytes));
                    }
                }
            }

            for block in 0..N {
                let words: [__m128i; 2] = cast(rows_in_order(mixed[block], odd[block]));
                totals[block] = both!(_mm256_add_epi32, totals[block], both!(_mm256_cvtepu16_epi32, words));
            }
            start += LINES_PER_SUM;
        }
        let mut floats = [[_mm256_setzero_ps(); 2]; N];
        for (floats, total) in floats.iter_mut().zip(totals) {
            *floats = both!(_mm256_cvtepi32_ps, total);
        }
        floats
    }
}

/// For each mask of eight lanes: the lanes that it selects, in order, a byte each.
static SELECTED: [i64; 256] = {
    let (mut table, mut mask) = ([0; 256], 1usize);
    while mask < 256 {
        table[mask] = table[mask & (mask - 1)] << 8 | mask.trailing_zeros() as i64;
        mask += 1;
    }
    table
};

impl Simd for Avx2 {
    type V = V;

    #[inline(always)]
    fn lookup(self, codes: &[Line], low: &[Line], high: &[Line], ahead: &[Run]) -> V {
        look_up(self, [codes], low, high, ahead)[0]
    }

    #[inline(always)]
    fn lookup_two(self, codes: [&[Line]; 2], low: &[Line], high: &[Line], ahead: &[Run]) -> [V; 2] {
        look_up(self, codes, low, high, ahead)
    }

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

        fn compress(mask: u16, a: V, out: &mut [u32; LANES]) {
            let masks = mask.to_le_bytes();
            let front = |values: __m256, mask: u8| -> [u32; 8] {
                cast(_mm256_permutevar8x32_ps(values, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(SELECTED[usize::from(mask)]))))
            };
            out[..8].copy_from_slice(&front(a[0], masks[0]));
            out[masks[0].count_ones() as usize..][..8].copy_from_slice(&front(a[1], masks[1]));
        }

        fn short_products(rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], near: &[[i32; LANES]], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
            let (steps, ones) = (rows[0].len(), [_mm256_set1_epi16(1); 2]);
            let rows = [rows[0], &rows[1][..steps], &rows[2][..steps], &rows[3][..steps]];
            for ((panel, near), out) in panels.chunks_exact(steps).zip(near).zip(out) {
                let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
                for (step, line) in panel.iter().enumerate() {
                    let columns: [__m256i; 2] = cast(*line);
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        let pairs = both!(_mm256_maddubs_epi16, [_mm256_set1_epi32(cast(row[step])); 2], columns);
                        *sum = both!(_mm256_add_epi16, sum, pairs);
                    }
                }
                let near: [__m256i; 2] = cast(*near);
                for (out, sum) in out.iter_mut().zip(sums) {
                    let wrapped = both!(_mm256_sub_epi32, both!(_mm256_madd_epi16, sum, ones), near);
                    let apart = both!(_mm256_srai_epi32::<16>, both!(_mm256_slli_epi32::<16>, wrapped));
                    *out = cast(both!(_mm256_add_epi32, near, apart));
                }
            }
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
