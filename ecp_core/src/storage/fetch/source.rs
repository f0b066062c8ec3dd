//! A file on a server, and which of its bytes a read must fetch in order to be checked.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::storage::backend::Object;
use crate::storage::checksums::{BlockSums, Checksums};

/// Ranges are fetched and kept in whole pages.
pub(super) const PAGE: u64 = 4096;
/// A file this short arrives as soon as a page of it would, so it is fetched whole.
const SHORT_FILE: u64 = 128 << 10;
/// Checksums that are too many to fetch at once are fetched this many bytes at a time.
const SUMS_PAGE: u64 = 16 << 10;
/// Two ranges become one request if this many bytes at most lie between them,
const GAPS: [u64; 2] = [16 << 10, 64 << 10];
/// which within those limits is one part in this many of the file, so that a query fetches little of a small index.
const GAP_SHARE: u64 = 1024;

pub(super) struct Source {
    /// The same in every process, and different for a file of the same name with other contents.
    pub(super) id: u128,
    pub(super) len: u64,
    pub(super) file: Box<dyn Object>,
    pub(super) checksums: Checksums,
    /// Whether all the checksums have been asked for.
    pub(super) has_sums: AtomicBool,
    /// The round trips that reads have waited for, outside a sequence and with no scout ahead of them.
    pub(super) misses: AtomicU64,
}

impl Source {
    /// The least that can be fetched and checked.
    pub(super) fn unit(&self) -> u64 {
        self.checksums.block_bytes().max(PAGE)
    }

    /// What is fetched for `bytes`.
    pub(super) fn widen(&self, bytes: &Range<u64>) -> Range<u64> {
        if self.len <= SHORT_FILE { 0..self.len } else { self.align(bytes, self.unit()) }
    }

    fn align(&self, bytes: &Range<u64>, step: u64) -> Range<u64> {
        bytes.start - bytes.start % step..bytes.end.next_multiple_of(step).min(self.len)
    }

    /// The blocks that hold some of `bytes`.
    pub(super) fn blocks(&self, bytes: &Range<u64>) -> Range<u64> {
        let covered = self.checksums.covered();
        self.checksums.blocks(bytes.start.min(covered)..bytes.end.min(covered))
    }

    /// Where the file has the checksums of `bytes`, if it has them.
    pub(super) fn sums_of(&self, bytes: &Range<u64>) -> Option<Range<u64>> {
        let (BlockSums::Within { offset, .. }, blocks) = (&self.checksums.sums, self.blocks(bytes)) else {
            return None;
        };
        (!blocks.is_empty()).then(|| offset + 4 * blocks.start..offset + 4 * blocks.end)
    }

    /// The checksums to fetch along with `bytes`. The first time that is all of them, if they are no more than `most`.
    pub(super) fn sums_to_fetch(&self, bytes: &Range<u64>, most: u64) -> Option<Range<u64>> {
        let (own, all) = (self.sums_of(bytes)?, self.sums_of(&(0..self.len))?);
        let whole = all.end - all.start <= most && !self.has_sums.swap(true, Ordering::Relaxed);
        Some(self.widen(&self.align(if whole { &all } else { &own }, SUMS_PAGE)))
    }

    pub(super) fn gap(&self) -> u64 {
        (self.len / GAP_SHARE).clamp(GAPS[0], GAPS[1])
    }
}
