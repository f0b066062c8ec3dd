//! The backend for x86-64 CPUs with AVX-512 and VNNI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::avx2::rows_in_order;
use super::prefetch::{Line, Run, prefetch_runs};
use super::simd::{LANES, LINES_PER_SUM, Simd, TILE_ROWS, intrinsics};

#[derive(Debug, Clone, Copy)]
pub(super) struct Avx512(());

type V = __m512;

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let present = super::avx2::Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    #[inline]
    pub(super) fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi1,popcnt")]
        fn call<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` exists only once `detect` has found these features.
        unsafe { call(work) }
    }
}

/// [`Simd::products`] for `P` panels, all of whose sums stay in registers.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn tile<const P: usize>(rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
    let steps = rows[0].len();
    let rows = [rows[0], &rows[1][..steps], &rows[2][..steps], &rows[3][..steps]];
    let panels: [&[Line]; P] = std::array::from_fn(|panel| &panels[panel * steps..][..steps]);
    let mut sums = [[_mm512_setzero_si512(); TILE_ROWS]; P];
    for step in 0..steps {
        let quads = rows.map(|row| _mm512_set1_epi32(cast(row[step])));
        for (sums, panel) in sums.iter_mut().zip(panels) {
            for (sum, quad) in sums.iter_mut().zip(quads) {
                *sum = _mm512_dpbusd_epi32(*sum, quad, cast(panel[step]));
            }
        }
    }
    for (out, sums) in out.iter_mut().zip(sums) {
        *out = cast(sums);
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn fold_words(a: __m512i) -> __m256i {
    _mm256_add_epi16(_mm512_castsi512_si256(a), _mm512_extracti64x4_epi64::<1>(a))
}

impl Simd for Avx512 {
    type V = V;

    intrinsics! {
        fn splat(value: f32) -> V { _mm512_set1_ps(value) }
        fn add(a: V, b: V) -> V { _mm512_add_ps(a, b) }
        fn sub(a: V, b: V) -> V { _mm512_sub_ps(a, b) }
        fn mul(a: V, b: V) -> V { _mm512_mul_ps(a, b) }
        fn min(a: V, b: V) -> V { _mm512_min_ps(a, b) }
        fn and(a: V, b: V) -> V { _mm512_and_ps(a, b) }
        fn xor(a: V, b: V) -> V { _mm512_xor_ps(a, b) }
        fn at_most(a: V, b: V) -> u16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b) }

        fn above(a: V, floor: V) -> V {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, floor), _mm512_set1_ps(f32::INFINITY), a)
        }

        fn swap<const N>(a: V) -> V {
            match N {
                1 => _mm512_permute_ps::<0b1011_0001>(a),
                2 => _mm512_permute_ps::<0b0100_1110>(a),
                4 => _mm512_shuffle_f32x4::<0b1011_0001>(a, a),
                _ => _mm512_shuffle_f32x4::<0b0100_1110>(a, a),
            }
        }

        fn widen_f16(bytes: &[u8; 32]) -> V { _mm512_cvtph_ps(cast(*bytes)) }
        fn widen_bf16(bytes: &[u8; 32]) -> V { cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(*bytes)))) }
        fn widen_u8(bytes: &[u8; 16]) -> V { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(cast(*bytes))) }
        fn widen_i8(bytes: &[u8; 16]) -> V { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(cast(*bytes))) }
        fn widen_i32(values: &[i32; LANES]) -> V { _mm512_cvtepi32_ps(cast(*values)) }
        fn low_bytes(a: V) -> [u8; 16] { cast(_mm512_cvtepi32_epi8(cast(a))) }
        fn compress(mask: u16, a: V, out: &mut [u32; LANES]) { *out = cast(_mm512_mask_compress_ps(a, mask, a)) }

        fn lookup(codes: &[Line], low: &[Line], high: &[Line], ahead: &[Run]) -> V {
            let (nibble, zero) = (_mm512_set1_epi8(15), _mm512_setzero_si512());
            let (low, high) = (&low[..codes.len()], &high[..codes.len()]);
            let mut total = zero;
            let mut start = 0;
            while start < codes.len() {
                let end = codes.len().min(start + LINES_PER_SUM);
                let (mut mixed, mut odd) = (zero, zero);
                for line in start..end {
                    prefetch_runs(ahead, line);
                    let code: __m512i = cast(codes[line]);
                    let upper = _mm512_and_si512(_mm512_srli_epi16::<4>(code), nibble);
                    let lower = _mm512_shuffle_epi8(cast(low[line]), _mm512_and_si512(code, nibble));
                    let pair = _mm512_add_epi8(lower, _mm512_shuffle_epi8(cast(high[line]), upper));
                    mixed = _mm512_add_epi16(mixed, pair);
                    odd = _mm512_add_epi16(odd, _mm512_srli_epi16::<8>(pair));
                }
                let sums = rows_in_order(fold_words(mixed), fold_words(odd));
                total = _mm512_add_epi32(total, _mm512_cvtepu16_epi32(sums));
                start = end;
            }
            _mm512_cvtepi32_ps(total)
        }

        fn products(rows: [&[[u8; 4]]; TILE_ROWS], panels: &[Line], out: &mut [[[i32; LANES]; TILE_ROWS]]) {
            let (mut panels, mut out) = (panels, out);
            while !out.is_empty() {
                // One panel alone has too few independent sums to hide the multiplier's latency.
                let count = if out.len() == 5 || out.len() == 6 { 3 } else { out.len().min(4) };
                match count {
                    1 => tile::<1>(rows, panels, out),
                    2 => tile::<2>(rows, panels, out),
                    3 => tile::<3>(rows, panels, out),
                    _ => tile::<4>(rows, panels, out),
                }
                (panels, out) = (&panels[count * rows[0].len()..], &mut out[count..]);
            }
        }
    }
}
