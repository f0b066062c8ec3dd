//! Sorts more pairs of integers than fit in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::error::Result;
use crate::storage::Spill;

type Pair = [u64; 2];

/// Pairs of one run that a merge reads at once. At 256 KiB, the cost of a read is already spread.
const MOST_READ_AHEAD: usize = 1 << 14;

pub(super) struct Sorter<'a> {
    make_spill: &'a dyn Fn() -> Result<Spill>,
    capacity: usize,
    pairs: Vec<Pair>,
    /// Sorted runs of `capacity` pairs, and the pairs in them.
    spill: Option<(Spill, usize)>,
}

impl<'a> Sorter<'a> {
    /// Expects `count` pairs, and holds at most `bytes` of them.
    pub(super) fn new(make_spill: &'a dyn Fn() -> Result<Spill>, count: usize, bytes: usize) -> Self {
        let capacity = (bytes / size_of::<Pair>()).max(2);
        Self { make_spill, capacity, pairs: Vec::with_capacity(capacity.min(count)), spill: None }
    }

    pub(super) fn push(&mut self, pair: Pair) -> Result<()> {
        if self.pairs.len() == self.capacity {
            self.spill_run()?;
        }
        if self.pairs.len() == self.pairs.capacity() {
            // More pairs have come than were expected, and doubling could pass the limit.
            self.pairs.reserve_exact(self.pairs.len().clamp(1, self.capacity - self.pairs.len()));
        }
        self.pairs.push(pair);
        Ok(())
    }

    fn sort(&mut self) {
        self.pairs.sort_unstable_by_key(|[high, low]| u128::from(*high) << 64 | u128::from(*low));
    }

    fn spill_run(&mut self) -> Result<()> {
        self.sort();
        let (spill, written) = self.spill.take().map_or_else(|| (self.make_spill)().map(|spill| (spill, 0)), Ok)?;
        spill.write_at((written * size_of::<Pair>()) as u64, bytemuck::cast_slice(&self.pairs))?;
        self.spill = Some((spill, written + self.pairs.len()));
        self.pairs.clear();
        Ok(())
    }

    pub(super) fn for_each(mut self, mut visit: impl FnMut(Pair) -> Result<()>) -> Result<()> {
        if self.spill.is_some() {
            self.spill_run()?;
        }
        let Some((spill, count)) = self.spill.take() else {
            self.sort();
            return self.pairs.into_iter().try_for_each(visit);
        };
        drop(self.pairs);
        // For each run: what is still on disk, and what has been read, last first.
        let run = |start: usize| (start..count.min(start + self.capacity), Vec::new());
        let mut runs: Vec<(Range<usize>, Vec<Pair>)> = (0..count).step_by(self.capacity).map(run).collect();
        let window = (self.capacity / runs.len()).clamp(1, MOST_READ_AHEAD);
        let next = |(unread, held): &mut (Range<usize>, Vec<Pair>)| -> Result<Option<Pair>> {
            if held.is_empty() {
                held.resize(window.min(unread.len()), [0; 2]);
                spill.read_at((unread.start * size_of::<Pair>()) as u64, bytemuck::cast_slice_mut(held))?;
                unread.start += held.len();
                held.reverse();
            }
            Ok(held.pop())
        };
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            heads.extend(next(run)?.map(|pair| Reverse((pair, number))));
        }
        while let Some(Reverse((pair, number))) = heads.pop() {
            visit(pair)?;
            heads.extend(next(&mut runs[number])?.map(|pair| Reverse((pair, number))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_come_out_sorted_however_little_memory_there_is() -> Result<()> {
        let (spill, mut rng) = (|| Spill::in_folder(&std::env::temp_dir()), fastrand::Rng::with_seed(1));
        for (count, bytes) in [(0, 64), (4, 64), (5, 64), (1000, 160), (1000, 1 << 20)] {
            let mut pairs: Vec<Pair> = (0..count).map(|row| [rng.u64(..50), row]).collect();
            let (mut sorter, mut sorted) = (Sorter::new(&spill, pairs.len(), bytes), Vec::new());
            pairs.iter().try_for_each(|pair| sorter.push(*pair))?;
            sorter.for_each(|pair| {
                sorted.push(pair);
                Ok(())
            })?;
            pairs.sort_unstable();
            assert_eq!(sorted, pairs);
        }
        Ok(())
    }
}
