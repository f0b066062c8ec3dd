//! The nearest rows that a search has found so far in each of some known groups.

use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::top_groups::Label;

/// Rows are keys that sort by distance and then by row.
#[derive(Clone)]
pub(super) struct Members {
    per_group: usize,
    /// The rows of all the groups, in no order.
    pub(super) keys: Vec<u64>,
    /// The farthest of them.
    farthest: u64,
    /// Each group's rows, with their places in `keys`.
    groups: HashMap<Label, BinaryHeap<(u64, usize)>>,
}

impl Members {
    pub(super) fn new(labels: impl Iterator<Item = Label>, per_group: usize) -> Self {
        let groups = labels.map(|label| (label, BinaryHeap::new())).collect();
        Self { per_group, keys: Vec::new(), farthest: 0, groups }
    }

    /// The farthest row, once every group has enough.
    pub(super) fn last(&self) -> Option<u64> {
        (self.keys.len() >= self.groups.len().saturating_mul(self.per_group)).then_some(self.farthest)
    }

    pub(super) fn insert(&mut self, label: Label, key: u64) {
        let Some(group) = self.groups.get_mut(&label) else { return };
        if group.len() < self.per_group {
            group.push((key, self.keys.len()));
            self.keys.push(key);
            self.farthest = self.farthest.max(key);
            return;
        }
        let Some(mut worst) = group.peek_mut().filter(|worst| key < worst.0) else { return };
        self.keys[worst.1] = key;
        let replaced = std::mem::replace(&mut worst.0, key);
        drop(worst);
        if replaced == self.farthest {
            self.farthest = self.groups.values().filter_map(|group| Some(group.peek()?.0)).max().unwrap_or(key);
        }
    }

    /// The groups in the order of their labels, each with its rows in order.
    pub(super) fn sorted(&self) -> Vec<u64> {
        let rows = self.groups.iter().flat_map(|(label, group)| group.iter().map(|(key, _)| (*label, *key)));
        let mut rows: Vec<(Label, u64)> = rows.collect();
        rows.sort_unstable();
        rows.into_iter().map(|(_, key)| key).collect()
    }
}
