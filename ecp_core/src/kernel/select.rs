//! Picks the smallest keys by counting, which unlike a partial sort has no branches to mispredict.

use super::scan::Found;
use super::simd::{LANES, Simd};
use super::{Kernels, dispatch};

/// Pads the keys to whole vectors with NaN, which passes no comparison, and returns those vectors.
#[inline(always)]
fn padded(found: &mut Found) -> &[[f32; LANES]] {
    found.reserve(0);
    found.keys[found.len..][..LANES].fill(f32::NAN);
    &found.keys.as_chunks().0[..found.len.div_ceil(LANES)]
}

#[inline(always)]
fn cutoff<S: Simd>(s: S, found: &mut Found, wanted: usize) -> f32 {
    /// As many halvings as an f32 has bits of precision.
    const TRIES: usize = 24;
    /// One more entry for this many wanted is let through, which saves most of the halvings.
    const WANTED_PER_SPARE: usize = 8;
    let (total, most) = (found.len, wanted + wanted / WANTED_PER_SPARE);
    if total <= most {
        return f32::MAX;
    }
    let (mut lowest, mut highest) = (s.splat(found.keys[total - 1]), s.splat(-found.keys[total - 1]));
    let (whole, tail) = found.keys().as_chunks::<LANES>();
    for keys in whole {
        (lowest, highest) = (s.min(s.load(keys), lowest), s.min(s.negate(s.load(keys)), highest));
    }
    let (mut low, mut high) = (s.store(s.least(lowest))[0], -s.store(s.least(highest))[0]);
    for key in tail {
        (low, high) = (low.min(*key), high.max(*key));
    }
    let vectors = padded(found);
    for _ in 0..TRIES {
        let middle = 0.5 * low + 0.5 * high;
        let mut count = 0;
        for keys in vectors {
            count += s.at_most(s.load(keys), s.splat(middle)).count_ones() as usize;
        }
        if (wanted..=most).contains(&count) {
            return middle;
        }
        (low, high) = if count < wanted { (middle, high) } else { (low, middle) };
    }
    high
}

impl Kernels {
    /// A key that at least `wanted` entries are at or under: at most an eighth more, unless keys are nearly equal.
    pub fn cutoff(self, found: &mut Found, wanted: usize) -> f32 {
        dispatch!(self, s => cutoff(s, found, wanted))
    }

    /// Appends the places at which `values` holds `wanted`.
    pub fn find_equal<T: Copy + Eq>(self, values: &[T], wanted: T, places: &mut Vec<usize>) {
        /// The bits of a mask.
        const RUN: usize = 32;
        dispatch!(self, _s => {
            let (runs, tail) = values.as_chunks::<RUN>();
            for (run, values) in runs.iter().enumerate() {
                let mut mask = (0..RUN).fold(0u32, |mask, i| mask | u32::from(values[i] == wanted) << i);
                while mask != 0 {
                    places.push(run * RUN + mask.trailing_zeros() as usize);
                    mask &= mask - 1;
                }
            }
            places.extend((0..tail.len()).filter(|i| tail[*i] == wanted).map(|i| runs.len() * RUN + i));
        })
    }

    /// Keeps the entries at or under `limit`, and of `tags` the one that goes with each.
    pub fn keep_up_to(self, found: &mut Found, tags: &mut Vec<u32>, limit: f32) {
        let vectors = padded(found).len();
        tags.resize(vectors * LANES, 0);
        found.clear();
        dispatch!(self, s => for vector in 0..vectors {
            let keys = s.load(&found.keys.as_chunks::<LANES>().0[vector]);
            let rows = s.load(&found.rows.as_chunks::<LANES>().0[vector]);
            let (keep, their_tags) = (s.at_most(keys, s.splat(limit)), s.load(&tags.as_chunks::<LANES>().0[vector]));
            s.compress(keep, their_tags, &mut tags[found.len..].as_chunks_mut().0[0]);
            found.append(s, keep, keys, rows);
        });
        tags.truncate(found.len);
    }

    /// Moves the entries at or under `cutoff` to `taken`, and keeps of the rest those at or under `limit`.
    pub fn take_up_to(self, found: &mut Found, cutoff: f32, limit: f32, taken: &mut Found) {
        let vectors = padded(found).len();
        taken.clear();
        taken.reserve(found.len);
        found.clear();
        dispatch!(self, s => for vector in 0..vectors {
            let keys = s.load(&found.keys.as_chunks::<LANES>().0[vector]);
            let rows = s.load(&found.rows.as_chunks::<LANES>().0[vector]);
            let (take, alive) = (s.at_most(keys, s.splat(cutoff)), s.at_most(keys, s.splat(limit)));
            taken.append(s, take & alive, keys, rows);
            found.append(s, alive & !take, keys, rows);
        })
    }
}

/// Packs a key and a number into an integer that sorts by the key, then by the number.
#[inline]
pub fn sort_key(key: f32, number: u32) -> u64 {
    let bits = key.to_bits();
    u64::from(bits ^ ((bits as i32 >> 31) as u32 | 1 << 31)) << 32 | u64::from(number)
}

/// The key and the number that [`sort_key`] packed.
#[inline]
pub fn split_key(packed: u64) -> (f32, u32) {
    let bits = (packed >> 32) as u32;
    (f32::from_bits(bits ^ ((!bits as i32 >> 31) as u32 | 1 << 31)), packed as u32)
}
