//! A stopping rule that needs no calibration: widen the search until the answer has stopped changing.
//!
//! The share of the neighbours that lie beyond the nearest `n` leaves falls at least about as `1 / n`. So if the leaves
//! from `n` to `f n` added few rows, those beyond hold at most `1 / (f - 1)` times as many.

use crate::kernel::split_key;

/// A gap between one cluster and the next can leave a few leaves barren.
const LEAST_LEAVES: usize = 8;
/// An answer has changed much if it gained this share of the rows that it may miss. Leaves beyond hold several times that.
const MUCH: f32 = 0.25;
/// The leaves must grow, with no such change, by this much over the rows that may be missed: the fewer those are, the
/// longer it takes to see that they are not there.
const QUIET_ROWS: f32 = 1.5;
/// The least factor by which they must grow, since a shorter run shows nothing,
const LEAST_QUIET: f32 = 1.5;
/// and the most, which bounds the cost of a high target. Less evidence is asked for if a curve has guided the effort.
const MOST_QUIET: f32 = 8.0;
const MOST_QUIET_GUIDED: f32 = 2.0;

#[derive(Default)]
pub(super) struct Settling {
    /// The answer at the last look.
    before: Vec<u64>,
    /// The leaves that had been scanned when it last changed much, or 0 if it is not being watched.
    changed_at: usize,
    /// The rank up to which an answer has settled. Later pages are watched again once they reach twice as far.
    settled_rank: usize,
}

impl Settling {
    /// Looks at the answer after `leaves` leaves. Returns how many to reach next, unless it has settled.
    pub(super) fn next_effort(
        &mut self,
        hits: &[u64],
        limit: f32,
        leaves: usize,
        rank: usize,
        recall: f32,
        guided: bool,
    ) -> Option<usize> {
        if rank < 2 * self.settled_rank {
            return None;
        }
        let kept = self.before.iter().filter(|hit| split_key(**hit).0 <= limit).count();
        let (added, may_miss) = (hits.len().saturating_sub(kept), 1.0 - recall);
        if self.changed_at == 0 || added as f32 > MUCH * may_miss * hits.len() as f32 {
            self.changed_at = leaves.max(LEAST_LEAVES);
        }
        let most = if guided { MOST_QUIET_GUIDED } else { MOST_QUIET };
        let quiet = (1.0 + QUIET_ROWS / (may_miss * rank as f32)).clamp(LEAST_QUIET, most);
        let enough = (quiet * self.changed_at as f32) as usize;
        if leaves >= enough {
            *self = Self { settled_rank: rank, ..Self::default() };
            return None;
        }
        hits.clone_into(&mut self.before);
        // Looking again after half as many more finds a change before the whole quiet run is spent.
        Some(enough.min(leaves * 3 / 2 + 1))
    }
}
