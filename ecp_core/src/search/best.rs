//! The nearest rows that a search has found so far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::hits::SearchStats;
use crate::kernel::{sort_key, split_key};

/// (distance, row) pairs, nearest first, and the work that they took.
pub(crate) type Answer = (Vec<(f32, u32)>, SearchStats);

/// The nearest rows so far, as keys that sort by distance and then by row.
#[derive(Default)]
pub(crate) struct Best {
    k: usize,
    /// No farther row can enter.
    pub(crate) limit: f32,
    heap: BinaryHeap<u64>,
    /// For a cursor: the rows within the radius that did not fit, for later pages.
    pub(crate) spare: Option<BinaryHeap<Reverse<u64>>>,
    pub(crate) radius: f32,
}

impl Best {
    pub(crate) fn reset(&mut self, k: usize, radius: f32) {
        (self.k, self.radius, self.limit) = (k, radius, radius);
        self.heap.clear();
    }

    pub(crate) fn count(&self) -> usize {
        self.heap.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.heap.len() >= self.k
    }

    #[inline]
    pub(crate) fn offer(&mut self, distance: f32, row: u32) {
        if distance <= self.limit || (self.spare.is_some() && distance <= self.radius) {
            self.insert(sort_key(distance, row));
        }
    }

    pub(crate) fn insert(&mut self, mut key: u64) {
        if self.is_full() {
            if let Some(mut worst) = self.heap.peek_mut().filter(|worst| key < **worst) {
                std::mem::swap(&mut key, &mut *worst);
            }
            if let Some(spare) = &mut self.spare {
                spare.push(Reverse(key));
            }
        } else {
            self.heap.push(key);
        }
        if let Some(worst) = self.heap.peek().filter(|_| self.is_full()) {
            self.limit = split_key(*worst).0;
        }
    }

    /// (distance, row) pairs, nearest first.
    pub(crate) fn sorted(&self) -> Vec<(f32, u32)> {
        let mut keys = self.heap.as_slice().to_vec();
        keys.sort_unstable();
        keys.into_iter().map(split_key).collect()
    }
}
