//! What one query is to find. Filters, a radius and paging all reach the steps of a search through it.

use std::ops::Range;

use crate::filter::{Masks, Selection};
use crate::progress::Resources;
use crate::store::{Calibration, Snapshot};

/// How hard to look.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Recall(f32),
    Effort(usize),
    Exact,
}

/// Rows that share a value of an attribute are a group, and the answer is the `k` nearest groups.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grouping {
    pub(crate) attribute: usize,
    pub(crate) per_group: usize,
}

#[derive(Clone)]
pub(crate) struct Goal<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) calibration: &'a Calibration,
    /// `usize::MAX` for a radius with no limit.
    pub(crate) k: usize,
    pub(crate) radius: f32,
    pub(crate) depth: Depth,
    pub(crate) selection: Option<&'a Selection>,
    pub(crate) grouping: Option<Grouping>,
    /// Rows left out of this query's answer.
    pub(crate) skip: Range<u32>,
    pub(crate) resources: &'a Resources,
}

impl<'a> Goal<'a> {
    /// The `k` nearest of all live rows.
    pub(crate) fn top(snapshot: &'a Snapshot, k: usize, depth: Depth, resources: &'a Resources) -> Self {
        Self {
            snapshot,
            k,
            radius: f32::INFINITY,
            calibration: &snapshot.manifest.calibration,
            depth,
            selection: None,
            grouping: None,
            skip: 0..0,
            resources,
        }
    }

    /// The rows that the answer may have.
    pub(crate) fn most_hits(&self) -> usize {
        self.k.saturating_mul(self.grouping.map_or(1, |grouping| grouping.per_group))
    }

    /// The live rows that pass the filter.
    pub(crate) fn eligible(&self) -> u64 {
        self.selection.map_or(self.snapshot.live_rows, |selection| selection.count)
    }

    #[inline]
    pub(crate) fn masks(&self) -> Option<&'a Masks> {
        self.selection?.masks.as_ref()
    }

    /// The slots to scan in each block of the list at `place`. Empty means all, and `None` that the list has none.
    #[inline]
    pub(crate) fn slots_of(&self, place: usize) -> Option<&'a [u16]> {
        self.masks().map_or(Some(&[]), |masks| Some(masks.of(place)).filter(|slots| !slots.is_empty()))
    }

    /// Whether a stored row is alive and passes the filter.
    #[inline]
    pub(crate) fn admits(&self, row: u32) -> bool {
        self.selection.map_or_else(|| !self.snapshot.is_dead(row), |selection| selection.contains(self.snapshot, row))
    }

    /// Whether some rows that have codes cannot be returned.
    #[inline]
    pub(crate) fn has_gaps(&self) -> bool {
        self.selection.is_some() || !self.snapshot.dead.is_empty()
    }
}
