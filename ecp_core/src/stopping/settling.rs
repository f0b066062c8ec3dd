//! A stopping rule that needs no calibration: widen the search until the answer has stopped changing.
//!
//! The share of the neighbours that lie beyond the nearest `n` leaves falls at least about as `1 / n`. So if the leaves
//! from `n` to `f n` added few rows, those beyond hold at most `1 / (f - 1)` times as many.

use crate::search::best::Best;

#[derive(Default)]
pub(crate) struct Settling {
    /// The answer at the last look, nearest first.
    before: Vec<(f32, u32)>,
    /// The leaves that had been scanned when it last changed much, or 0 if it is not being watched.
    changed_at: usize,
    /// The rank up to which an answer has settled. Later pages are watched again once they reach twice as far.
    settled_rank: usize,
}

impl Settling {
    /// A gap between one cluster and the next can leave a few leaves barren.
    const LEAST_LEAVES: usize = 8;

    /// Looks at the answer after `leaves` leaves. Returns how many to reach next, unless it has settled.
    ///
    /// If a curve has `guided` the effort so far, less evidence is asked for.
    pub(crate) fn next_effort(
        &mut self,
        best: &Best,
        leaves: usize,
        rank: usize,
        recall: f32,
        guided: bool,
    ) -> Option<usize> {
        if rank < 2 * self.settled_rank {
            return None;
        }
        let kept = self.before.partition_point(|(distance, _)| *distance <= best.limit);
        let (added, may_miss) = (best.count().saturating_sub(kept), 1.0 - recall);
        if self.changed_at == 0 || added as f32 > 0.25 * may_miss * best.count() as f32 {
            self.changed_at = leaves.max(Self::LEAST_LEAVES);
        }
        // The fewer rows that may be missed, the longer it takes to see that they are not there.
        let quiet = (1.0 + 1.5 / (may_miss * rank as f32)).clamp(1.5, if guided { 2.0 } else { 8.0 });
        let enough = (quiet * self.changed_at as f32) as usize;
        if leaves >= enough {
            *self = Self { settled_rank: rank, ..Self::default() };
            return None;
        }
        self.before = best.sorted();
        Some(enough.min(leaves * 3 / 2 + 1))
    }
}
