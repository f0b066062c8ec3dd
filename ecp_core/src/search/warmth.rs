//! Learns from the speed of searches whether an index is in memory.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use super::hits::SearchStats;
use crate::filter::Selection;
use crate::store::Snapshot;

/// The most searches that stay on guard after slow ones, so that one lucky search does not end it.
const COLD_SEARCHES: u32 = 8;
/// No device serves a read in two microseconds, or a byte in a nanosecond.
const FETCH_NANOS: u64 = 2_000;
/// The allowance for the work of a search that fetches nothing, such as its probe.
const FIXED_NANOS: u64 = 100_000;

/// How many more searches will assume that their bytes are on the device.
pub(crate) struct Warmth(AtomicU32);

impl Warmth {
    pub(crate) fn cold() -> Self {
        Self(AtomicU32::new(COLD_SEARCHES))
    }

    /// Carries on from the commit before, which has most of the same files.
    pub(crate) fn take_over(&self, earlier: &Self) {
        self.0.store(earlier.0.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Whether searches should ask for each step's bytes together. That makes a cold search many times faster, and a
    /// warm one slower.
    pub(crate) fn is_cold(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    /// Takes note of the work done since `start`.
    pub(super) fn learn(&self, snapshot: &Snapshot, start: Instant, work: SearchStats) {
        let SearchStats { leaves, rows_scanned, rows_reranked, .. } = work;
        let bytes = rows_scanned * snapshot.layout.code_bytes() as u64
            + rows_reranked * snapshot.manifest.row_format().bytes() as u64;
        let fetches = if leaves == 0 { rows_reranked.min(Selection::ALWAYS_EXACT) } else { leaves + rows_reranked };
        let slow = start.elapsed().as_nanos() > u128::from(FIXED_NANOS + FETCH_NANOS * fetches + bytes);
        let cold_for = self.0.load(Ordering::Relaxed);
        // One pause puts only the next search on guard.
        if slow || cold_for > 0 {
            self.0.store(if slow { (cold_for + 1).min(COLD_SEARCHES) } else { cold_for - 1 }, Ordering::Relaxed);
        }
    }
}
