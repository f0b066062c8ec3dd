//! What one query is to find. Filters, a radius and paging all reach the steps of a search through it.

use std::ops::Range;

use crate::filter::{Masks, Selection};
use crate::kernel::split_key;
use crate::progress::Resources;
use crate::store::{Calibration, Correction, Snapshot};

/// A longer answer takes in whole leaves, and its time goes to reranking, so links gain nothing.
pub const MOST_LINKED_K: usize = 64;
/// A row's links cost about half of what a leaf does. This many rows for each leaf give the most recall for the time.
const FOLLOWED_PER_LEAF: usize = 2;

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
    /// Whether the answer is a page of a cursor.
    pub(crate) is_page: bool,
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
            is_page: false,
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

    /// The rows that may have codes, which include those deleted since the last purge.
    pub(super) fn coded_rows(&self) -> u64 {
        let manifest = &self.snapshot.manifest;
        manifest.stored_rows().saturating_sub(manifest.upkeep.purged_rows).max(self.snapshot.live_rows)
    }

    /// Whether some rows are not eligible, but so few that a scan lets their codes through like any others. Only the
    /// few that come up for a rerank are then checked, and they show where near rows lie, as hits do.
    #[inline]
    pub(crate) fn has_few_gaps(&self) -> bool {
        self.has_gaps() && Selection::are_few(self.coded_rows() - self.eligible(), self.snapshot.live_rows)
    }

    /// Whether the search follows links. They lead from near rows to near rows, so they serve only a search for the
    /// nearest among nearly all.
    #[inline]
    pub(crate) fn follows_links(&self) -> bool {
        self.snapshot.links.rows() > 0
            && self.k <= MOST_LINKED_K
            && self.radius == f32::INFINITY
            && self.grouping.is_none()
            && !self.is_page
            && (!self.has_gaps() || self.has_few_gaps())
    }

    /// The nearest rows whose links are followed once so many `leaves` are scanned.
    #[inline]
    pub(crate) fn beam_width(&self, leaves: usize) -> usize {
        if self.follows_links() { FOLLOWED_PER_LEAF * leaves } else { 0 }
    }

    /// The share of the `hits` that came after the tree was trained.
    #[inline]
    pub(super) fn unseen_share(&self, hits: &[u64]) -> f32 {
        let manifest = &self.snapshot.manifest;
        let first = manifest.stored_rows().saturating_sub(manifest.unseen_rows());
        hits.iter().filter(|hit| u64::from(split_key(**hit).1) >= first).count() as f32 / hits.len().max(1) as f32
    }

    /// The index's correction of the forecast that this search uses.
    #[inline]
    pub(super) fn correction(&self) -> &'a Correction {
        self.calibration.linked.as_ref().filter(|_| self.follows_links()).unwrap_or(&self.calibration.plain)
    }

    /// Whether some rows that have codes cannot be returned.
    #[inline]
    pub(crate) fn has_gaps(&self) -> bool {
        self.selection.is_some() || !self.snapshot.dead.is_empty()
    }
}
