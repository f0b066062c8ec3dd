//! Exact distances between a float query and rows in their stored type.

use super::simd::{LANES, Simd};
use super::{Kernels, dispatch};
use crate::dtype::EmbeddingDtype;
use crate::metric::Metric;

/// A stored type, as the way to read sixteen of its values.
pub(super) trait Stored {
    const BYTES: usize;

    /// `bytes` must be `BYTES` long.
    fn read<S: Simd>(s: S, bytes: &[u8]) -> S::V;

    /// Reads fewer than sixteen values, and zeros for the rest.
    #[inline(always)]
    fn read_tail<S: Simd>(s: S, bytes: &[u8]) -> S::V {
        let mut padded = [0; 64];
        padded[..bytes.len()].copy_from_slice(bytes);
        Self::read(s, &padded[..Self::BYTES])
    }
}

macro_rules! stored {
    ($($name:ident, $bytes:literal, $read:ident;)+) => {$(
        pub(super) struct $name;

        impl Stored for $name {
            const BYTES: usize = $bytes;

            #[inline(always)]
            fn read<S: Simd>(s: S, bytes: &[u8]) -> S::V {
                s.$read(&bytes.as_chunks::<$bytes>().0[0])
            }
        }
    )+};
}
stored! { F32, 64, load; F16, 32, widen_f16; Bf16, 32, widen_bf16; U8, 16, widen_u8; I8, 16, widen_i8; }

/// Evaluates `$body` with `$t` naming the [`Stored`] type of `$dtype`.
macro_rules! with_stored {
    ($dtype:expr, $t:ident => $body:expr) => {{
        use $crate::kernel::distance as types;
        match $dtype {
            EmbeddingDtype::F32 => with_stored!(@ $t = types::F32, $body),
            EmbeddingDtype::F16 => with_stored!(@ $t = types::F16, $body),
            EmbeddingDtype::Bf16 => with_stored!(@ $t = types::Bf16, $body),
            EmbeddingDtype::UInt8 => with_stored!(@ $t = types::U8, $body),
            EmbeddingDtype::Int8 => with_stored!(@ $t = types::I8, $body),
        }
    }};
    (@ $t:ident = $type:ty, $body:expr) => {{
        type $t = $type;
        $body
    }};
}
pub(super) use with_stored;

/// Adds one vector's terms to `sums`: the squared difference, or else the product and (for cosine) the row's square.
#[inline(always)]
fn accumulate<S: Simd>(s: S, metric: Metric, query: &[f32; LANES], row: S::V, sums: &mut [S::V; 2]) {
    let query = s.load(query);
    if metric == Metric::L2 {
        let difference = s.sub(query, row);
        sums[0] = s.mul_add(difference, difference, sums[0]);
    } else {
        sums[0] = s.mul_add(query, row, sums[0]);
    }
    if metric == Metric::Cosine {
        sums[1] = s.mul_add(row, row, sums[1]);
    }
}

#[inline(always)]
fn sums<S: Simd, T: Stored>(s: S, metric: Metric, query: &[f32], row: &[u8]) -> [f32; 2] {
    let query = query.as_chunks::<LANES>().0;
    let (mut even, mut odd) = ([s.splat(0.0); 2], [s.splat(0.0); 2]);
    let pairs = row.chunks_exact(2 * T::BYTES);
    let (mut rest, mut next) = (pairs.remainder(), 2 * pairs.len());
    for (query, row) in query.as_chunks::<2>().0.iter().zip(pairs) {
        accumulate(s, metric, &query[0], T::read(s, &row[..T::BYTES]), &mut even);
        accumulate(s, metric, &query[1], T::read(s, &row[T::BYTES..]), &mut odd);
    }
    if rest.len() >= T::BYTES {
        accumulate(s, metric, &query[next], T::read(s, &rest[..T::BYTES]), &mut even);
        (rest, next) = (&rest[T::BYTES..], next + 1);
    }
    if !rest.is_empty() {
        accumulate(s, metric, &query[next], T::read_tail(s, rest), &mut odd);
    }
    [s.sum(s.add(even[0], odd[0])), s.sum(s.add(even[1], odd[1]))]
}

#[inline(always)]
fn distance<S: Simd, T: Stored>(s: S, metric: Metric, query: &[f32], query_square: f32, row: &[u8]) -> f32 {
    match metric {
        Metric::L2 | Metric::Hamming => sums::<S, T>(s, Metric::L2, query, row)[0],
        Metric::Ip => 0.0 - sums::<S, T>(s, Metric::Ip, query, row)[0],
        Metric::Cosine => {
            let [dot, square] = sums::<S, T>(s, Metric::Cosine, query, row);
            // In f64 the root of a square is exact, so that a row is at distance 0 from itself.
            let norms = (f64::from(square) * f64::from(query_square)).sqrt();
            if norms > 0.0 { (1.0 - f64::from(dot) / norms).clamp(0.0, 2.0) as f32 } else { 1.0 }
        }
    }
}

impl Kernels {
    /// The distance from `query`, padded with zeros to whole vectors, to a stored row.
    ///
    /// `query_square` is the query's [`Kernels::square`]; only cosine uses it.
    pub fn distance(self, metric: Metric, dtype: EmbeddingDtype, query: &[f32], query_square: f32, row: &[u8]) -> f32 {
        assert!(query.len().is_multiple_of(LANES) && query.len() * dtype.size() >= row.len(), "the query is too short");
        dispatch!(self, s => with_stored!(dtype, T => distance::<_, T>(s, metric, query, query_square, row)))
    }

    /// The dot product of whole vectors of floats and as many signed bytes.
    #[inline]
    pub fn dot_i8(self, floats: &[f32], bytes: &[u8]) -> f32 {
        dispatch!(self, s => sums::<_, I8>(s, Metric::Ip, floats, bytes)[0])
    }

    /// The dot product of words and as many signed bytes, which must fit an i32.
    #[inline]
    pub fn dot_words(self, words: &[i16], bytes: &[u8]) -> i32 {
        dispatch!(self, _s => {
            words.iter().zip(bytes).map(|(word, byte)| i32::from(*word) * i32::from(*byte as i8)).fold(0, i32::wrapping_add)
        })
    }

    /// The squared length of any number of floats.
    pub fn square(self, values: &[f32]) -> f32 {
        let (whole, tail) = values.split_at(values.len() - values.len() % LANES);
        let sum = dispatch!(self, s => sums::<_, F32>(s, Metric::Ip, whole, bytemuck::cast_slice(whole))[0]);
        tail.iter().fold(sum, |sum, value| sum + value * value)
    }
}
