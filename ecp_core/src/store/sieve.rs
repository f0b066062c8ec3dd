//! Builds and subtracts the small, scattered sets of rows that a filter on one value finds.
//!
//! A search among them takes tens of microseconds, and so would each of these steps if Roaring did it in its general way.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use roaring::RoaringBitmap;

/// Roaring holds the rows that share their high 16 bits as a sorted array, while there are at most this many.
const MOST_IN_ARRAY: usize = 4096;
/// What begins a set with no runs in Roaring's portable format.
const COOKIE: u32 = 12346;
/// A set with under one row in this many is subtracted quickly as it is.
const SPARSE: u64 = 512;
/// Testing a row against a bit, and keeping it, takes as long as passing this many of an array.
const TEST_COST: u64 = 8;
/// Fewer rows than this meet few of a set's arrays.
const LEAST_ROWS: u64 = 32;
/// The bits take about as long to make as this many subtractions without them.
const USES_BEFORE_BITS: u32 = 4;

/// The set of `rows`, or `None` if they are not in order. Roaring reads a set several times as fast as it appends to one.
pub(super) fn from_sorted(rows: &[u32]) -> Option<RoaringBitmap> {
    let arrays: Vec<&[u32]> = rows.chunk_by(|a, b| a >> 16 == b >> 16).collect();
    if arrays.iter().any(|array| array.len() > MOST_IN_ARRAY) || !arrays.is_sorted_by(|a, b| a[0] < b[0]) {
        return RoaringBitmap::from_sorted_iter(rows.iter().copied()).ok();
    }
    let mut words = Vec::with_capacity(4 + 4 * arrays.len() + rows.len());
    words.extend(bytemuck::cast::<_, [u16; 4]>([COOKIE, arrays.len() as u32]));
    words.extend(arrays.iter().flat_map(|array| [(array[0] >> 16) as u16, array.len() as u16 - 1]));
    // The offsets of the arrays, which a reader of the whole set skips.
    words.resize(words.len() + 2 * arrays.len(), 0);
    words.extend(rows.iter().map(|row| *row as u16));
    RoaringBitmap::deserialize_from(bytemuck::cast_slice::<_, u8>(&words)).ok()
}

#[inline]
fn is_in(bits: &[u64], at: u32) -> bool {
    bits.get(at as usize / 64).is_some_and(|word| word >> (at % 64) & 1 == 1)
}

/// Takes one set, always the same, from others. Once that has been slow a few times, it keeps a bit for each row.
#[derive(Default)]
pub(super) struct Sieve {
    uses: AtomicU32,
    /// From the set's first row on. Only one thread ever sets it, so none waits, not even in a forked child.
    bits: OnceLock<Vec<u64>>,
}

impl Sieve {
    /// The memory of the bits, which is 0 for a set that never gets any.
    pub(super) fn bytes_for(set: &RoaringBitmap) -> usize {
        let span = set.max().zip(set.min()).map_or(0, |(last, first)| u64::from(last - first) + 1);
        let in_arrays = u64::from(set.statistics().n_values_array_containers);
        if in_arrays * SPARSE >= span && 2 * in_arrays >= set.len() { span.div_ceil(64) as usize * 8 } else { 0 }
    }

    pub(super) fn subtract(&self, set: &RoaringBitmap, rows: &mut RoaringBitmap) {
        let (count, first) = (rows.len(), set.min().unwrap_or(0));
        let bits = (count >= LEAST_ROWS && count * TEST_COST < set.len()).then(|| self.bits(set, first)).flatten();
        let others = bits.and_then(|bits| {
            let mut kept = Vec::with_capacity(count as usize);
            rows.iter().filter(|row| !is_in(bits, row.wrapping_sub(first))).for_each(|row| kept.push(row));
            from_sorted(&kept)
        });
        match others {
            Some(others) => *rows = others,
            None => *rows -= set,
        }
    }

    #[inline]
    pub(super) fn contains(&self, set: &RoaringBitmap, row: u32) -> bool {
        let Some(first) = set.min() else { return false };
        match self.bits.get().map(Vec::as_slice).or_else(|| self.bits(set, first)) {
            Some(bits) => is_in(bits, row.wrapping_sub(first)),
            None => set.contains(row),
        }
    }

    fn bits(&self, set: &RoaringBitmap, first: u32) -> Option<&[u64]> {
        let unmade = self.uses.load(Ordering::Relaxed) <= USES_BEFORE_BITS;
        if unmade && self.uses.fetch_add(1, Ordering::Relaxed) == USES_BEFORE_BITS {
            let mut bits = vec![0; Self::bytes_for(set) / 8];
            if !bits.is_empty() {
                set.iter().map(|row| row - first).for_each(|at| bits[at as usize / 64] |= 1 << (at % 64));
                let _ = self.bits.set(bits);
            }
        }
        self.bits.get().map(Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_built_and_subtracted_as_roaring_does_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = |count, from| (0..count).map(|_| rng.u32(from..200_000)).collect::<RoaringBitmap>();
        let (set, sieve) = (random(5000, 70_000), Sieve::default());
        for count in [0, 1, 300, 300, 300, 300, 300, 300, 30_000] {
            let mut rows = random(count, 0);
            assert_eq!(from_sorted(&Vec::from_iter(&rows)).as_ref(), Some(&rows));
            let expected = &rows - &set;
            sieve.subtract(&set, &mut rows);
            assert_eq!(rows, expected);
        }
        assert!(sieve.bits.get().is_some());
        assert!((0..210_000).all(|row| sieve.contains(&set, row) == set.contains(row)));
        assert_eq!([[2, 1], [1, 1], [1 << 16, 1]].map(|rows| from_sorted(&rows)), [None, None, None]);
    }
}
