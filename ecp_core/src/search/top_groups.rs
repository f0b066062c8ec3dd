//! The nearest groups that a search has found so far, each with its nearest rows.
//!
//! Invariant: a row is dropped only if it lies beyond the best row of the k-th group, or if its own group has enough
//! nearer ones. So up to that row, each group's rows are as complete as the search.

use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::value::Cell;

/// What two values of one attribute share if they are equal. In 128 bits, hashes of text do not collide.
pub(super) type Label = Option<i128>;

pub(super) fn label_of(cell: Cell<'_>) -> Label {
    match cell {
        Cell::Bool(value) => Some(value.into()),
        Cell::Int(value) => Some(value),
        // Adding zero turns -0 into 0.
        Cell::Float(value) if !value.is_nan() => Some((value + 0.0).to_bits().into()),
        Cell::Text(text) => Some(xxhash_rust::xxh3::xxh3_128(text.as_bytes()).cast_signed()),
        Cell::Time(time) => Some(time.unix_nanos()),
        _ => None,
    }
}

#[derive(Clone)]
struct Group {
    label: Label,
    /// Where its best row is among the heads.
    place: usize,
    /// Its other rows.
    rest: BinaryHeap<u64>,
}

/// Rows are keys that sort by distance and then by row.
#[derive(Clone)]
pub(super) struct TopGroups {
    per_group: usize,
    k: usize,
    /// Each group's best row. Once there are `k`, they are a heap with the farthest first.
    pub(super) heads: Vec<u64>,
    /// For each head, where its group is in `groups`.
    owners: Vec<usize>,
    groups: Vec<Group>,
    by_label: HashMap<Label, usize>,
}

impl TopGroups {
    pub(super) fn new(k: usize, per_group: usize) -> Self {
        let (heads, owners, groups, by_label) = Default::default();
        Self { per_group, k, heads, owners, groups, by_label }
    }

    /// The best row of the k-th group, if there are that many.
    pub(super) fn last_head(&self) -> Option<u64> {
        self.heads.first().copied().filter(|_| self.heads.len() >= self.k)
    }

    /// Takes a row that is nearer than the [last head](Self::last_head).
    pub(super) fn insert(&mut self, label: Label, key: u64) {
        let last = self.last_head();
        if let Some(group) = self.by_label.get(&label).map(|owner| &mut self.groups[*owner]) {
            let (place, head) = (group.place, self.heads[group.place]);
            if group.rest.len() + 1 < self.per_group {
                group.rest.push(key.max(head));
            } else if let Some(mut worst) = group.rest.peek_mut().filter(|worst| key < **worst) {
                *worst = key.max(head);
            }
            if key < head {
                self.heads[place] = key;
                if last.is_some() {
                    self.sift_down(place);
                }
            }
        } else if last.is_some() {
            let group = &mut self.groups[self.owners[0]];
            self.by_label.remove(&std::mem::replace(&mut group.label, label));
            self.by_label.insert(label, self.owners[0]);
            group.rest.clear();
            self.heads[0] = key;
            self.sift_down(0);
        } else {
            let place = self.heads.len();
            self.by_label.insert(label, place);
            self.groups.push(Group { label, place, rest: BinaryHeap::new() });
            self.heads.push(key);
            self.owners.push(place);
            if self.heads.len() == self.k {
                (0..self.k / 2).rev().for_each(|place| self.sift_down(place));
            }
        }
    }

    fn sift_down(&mut self, mut place: usize) {
        loop {
            let children = 2 * place + 1..self.heads.len().min(2 * place + 3);
            let farther = children.max_by_key(|child| self.heads[*child]);
            let Some(child) = farther.filter(|child| self.heads[*child] > self.heads[place]) else { return };
            self.heads.swap(place, child);
            self.owners.swap(place, child);
            self.groups[self.owners[place]].place = place;
            self.groups[self.owners[child]].place = child;
            place = child;
        }
    }

    /// The groups in order of their best rows, each with its rows in order, as far as the best row of the k-th.
    pub(super) fn sorted(&self) -> Vec<u64> {
        let (mut order, last): (Vec<&Group>, _) = (self.groups.iter().collect(), self.last_head());
        order.sort_unstable_by_key(|group| self.heads[group.place]);
        let mut keys = Vec::with_capacity(order.len());
        for group in order {
            let start = keys.len();
            keys.push(self.heads[group.place]);
            keys.extend(group.rest.iter().filter(|key| last.is_none_or(|last| **key < last)));
            keys[start..].sort_unstable();
        }
        keys
    }
}
