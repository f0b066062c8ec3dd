//! The answer of a grouped search, which reads the group of each row that could enter it.

use super::members::Members;
use super::top_groups::{TopGroups, label_of};
use crate::error::Result;
use crate::kernel::{AlignedBytes, split_key};
use crate::stopping::Goal;
use crate::store::Snapshot;

/// A search that is still short of groups may go through this many rows, which is more than most documents have,
const LEAST_PASSED_ROWS: u64 = 1 << 16;
/// or one eligible row in this many. An exact pass, which remembers no rows, then costs little more.
const PASSED_SHARE: u64 = 64;
/// What a row that was gone through takes as a candidate, as sighted and as settled, allowing for a last step that doubles them.
const PASSED_ROW_BYTES: usize = 72;

impl Goal<'_> {
    fn most_passed(&self) -> usize {
        (self.eligible() / PASSED_SHARE).max(LEAST_PASSED_ROWS).min(self.eligible()) as usize
    }

    /// Whether a grouped search that has gone through these `rows`, and lacks groups, should turn to an exact pass.
    #[inline]
    pub(super) fn is_crowded(&self, rows: usize) -> bool {
        self.grouping.is_some() && rows > self.most_passed()
    }

    /// The memory for the rows that a grouped search goes through, besides those of its answer.
    #[inline]
    pub(super) fn passed_bytes(&self) -> usize {
        self.grouping.map_or(0, |_| self.most_passed() * PASSED_ROW_BYTES)
    }
}

/// What the search is for.
#[derive(Clone)]
pub(super) enum Sought {
    Groups(TopGroups),
    Members(Members),
}

#[derive(Clone)]
pub(super) struct Grouped {
    pub(super) attribute: usize,
    pub(super) sought: Sought,
    buffer: AlignedBytes,
}

impl Grouped {
    pub(super) fn new(attribute: usize, sought: Sought) -> Box<Self> {
        Box::new(Self { attribute, sought, buffer: AlignedBytes::default() })
    }

    /// The rows that the recall is about, in no order.
    pub(super) fn keys(&self) -> &[u64] {
        match &self.sought {
            Sought::Groups(groups) => &groups.heads,
            Sought::Members(members) => &members.keys,
        }
    }

    /// The farthest of them, once there are enough.
    fn last(&self) -> Option<u64> {
        match &self.sought {
            Sought::Groups(groups) => groups.last_head(),
            Sought::Members(members) => members.last(),
        }
    }

    /// Returns the distance beyond which no row can enter now, if there is one.
    #[inline(never)]
    pub(super) fn insert(&mut self, snapshot: &Snapshot, key: u64) -> Result<Option<f32>> {
        if self.last().is_none_or(|last| key < last) {
            let row = split_key(key).1;
            let label = label_of(snapshot.table_of(row).cell(self.attribute, row, &mut self.buffer)?);
            match &mut self.sought {
                Sought::Groups(groups) => groups.insert(label, key),
                Sought::Members(members) => members.insert(label, key),
            }
        }
        Ok(self.last().map(|last| split_key(last).0))
    }

    /// Group by group, each with its rows in order.
    pub(super) fn sorted(&self) -> Vec<u64> {
        match &self.sought {
            Sought::Groups(groups) => groups.sorted(),
            Sought::Members(members) => members.sorted(),
        }
    }
}
