//! The nearest rows that a search has found so far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use roaring::RoaringBitmap;

use super::grouped::{Grouped, Sought};
use super::hits::SearchStats;
use super::top_groups::TopGroups;
use crate::error::Result;
use crate::kernel::{sort_key, split_key};
use crate::stopping::Goal;
use crate::store::Snapshot;

/// (distance, row) pairs, nearest first, and the work that they took.
pub(super) type Answer = (Vec<(f32, u32)>, SearchStats);

/// The nearest rows so far, as keys that sort by distance and then by row.
///
/// In a grouped search each group stands in it by its nearest row, so `k`, the limit and the keys are those of groups.
#[derive(Clone, Default)]
pub(super) struct Best {
    k: usize,
    /// No farther row can enter.
    pub(super) limit: f32,
    heap: BinaryHeap<u64>,
    /// For a cursor: the rows within the radius that did not fit, for later pages.
    spare: Option<BinaryHeap<Reverse<u64>>>,
    radius: f32,
    /// In a grouped search, it takes the place of the heap.
    groups: Option<Box<Grouped>>,
}

impl Best {
    /// Begins an answer.
    pub(super) fn begin(&mut self, goal: &Goal<'_>) {
        self.reset(goal.k, goal.radius);
        let grouping = goal.grouping.filter(|_| goal.k > 0);
        self.groups =
            grouping.map(|by| Grouped::new(by.attribute, Sought::Groups(TopGroups::new(goal.k, by.per_group))));
    }

    /// Begins an answer that takes its rows as `groups` say.
    pub(super) fn begin_with(&mut self, goal: &Goal<'_>, groups: Box<Grouped>) {
        self.reset(goal.k, goal.radius);
        self.groups = Some(groups);
    }

    fn reset(&mut self, k: usize, radius: f32) {
        (self.k, self.radius, self.limit) = (k, radius, radius);
        self.heap.clear();
    }

    /// From now on, keeps the rows that do not fit.
    pub(super) fn start_paging(&mut self) {
        self.spare = Some(BinaryHeap::new());
    }

    pub(super) fn is_paged(&self) -> bool {
        self.spare.is_some()
    }

    /// The attribute whose value decides what becomes of a row, if one does.
    pub(super) fn grouped_by(&self) -> Option<usize> {
        self.groups.as_ref().map(|groups| groups.attribute)
    }

    /// Whether no row beyond the `k` nearest can be of use.
    pub(super) fn takes_only_nearest(&self) -> bool {
        !self.is_paged() && self.groups.is_none()
    }

    /// Begins a page with the nearest spare rows that are not `spent`.
    pub(super) fn turn_page(&mut self, k: usize, radius: f32, spent: &RoaringBitmap) {
        self.reset(k, radius);
        while !self.is_full()
            && let Some(Reverse(key)) = self.spare.as_mut().and_then(BinaryHeap::pop)
        {
            if !spent.contains(split_key(key).1) {
                self.insert(key);
            }
        }
    }

    /// No farther row is of use, to this page or a later one.
    #[inline]
    pub(super) fn horizon(&self) -> f32 {
        if self.is_paged() { self.radius } else { self.limit }
    }

    /// In no order.
    pub(super) fn keys(&self) -> &[u64] {
        self.groups.as_ref().map_or(self.heap.as_slice(), |groups| groups.keys())
    }

    pub(super) fn is_full(&self) -> bool {
        self.keys().len() >= self.k
    }

    /// It fails only if the row's group cannot be read.
    #[inline]
    pub(super) fn offer(&mut self, snapshot: &Snapshot, distance: f32, row: u32) -> Result<()> {
        if distance <= self.horizon() {
            let key = sort_key(distance, row);
            match &mut self.groups {
                None => self.insert(key),
                Some(groups) => self.limit = groups.insert(snapshot, key)?.unwrap_or(self.radius),
            }
        }
        Ok(())
    }

    fn insert(&mut self, mut key: u64) {
        if self.heap.len() >= self.k {
            if let Some(mut worst) = self.heap.peek_mut().filter(|worst| key < **worst) {
                std::mem::swap(&mut key, &mut *worst);
            }
            if let Some(spare) = &mut self.spare {
                spare.push(Reverse(key));
            }
        } else {
            self.heap.push(key);
        }
        if let Some(worst) = self.heap.peek().filter(|_| self.heap.len() >= self.k) {
            self.limit = split_key(*worst).0;
        }
    }

    /// (distance, row) pairs, nearest first; or group by group.
    pub(super) fn sorted(&self) -> Vec<(f32, u32)> {
        if let Some(groups) = &self.groups {
            return groups.sorted().into_iter().map(split_key).collect();
        }
        let mut keys = self.keys().to_vec();
        keys.sort_unstable();
        keys.into_iter().map(split_key).collect()
    }
}
