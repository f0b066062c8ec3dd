//! A segment holds blocks of codes sorted by leaf, and a table of its lists. Only leaves with codes appear in it.

use bytemuck::{Pod, Zeroable};

use super::crowds::LargeLeaf;
use crate::kernel::BLOCK_ROWS;

/// A run of blocks under one leaf. A leaf with more codes than a list may hold has several in a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct List {
    pub(crate) leaf: u32,
    pub(crate) first_block: u32,
    pub(crate) codes: u32,
    /// How many of the codes are their row's first.
    pub(crate) rows: u32,
}

impl List {
    /// A list holds the codes of this many ordinary leaves, so that few leaves need two.
    const LEAVES: usize = 4;
    /// It is read in one piece, so this bounds a reader's buffer.
    const MOST_CODES: usize = 1 << 14;

    /// The most codes in a list.
    pub(crate) fn capacity(leaf_size: usize) -> u32 {
        let most = leaf_size.saturating_mul(Self::LEAVES).min(Self::MOST_CODES);
        (if most < BLOCK_ROWS { most } else { most - most % BLOCK_ROWS }) as u32
    }

    #[inline]
    pub(crate) fn blocks(&self) -> usize {
        (self.codes as usize).div_ceil(BLOCK_ROWS)
    }
}

/// A list, and the segment that holds it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ListRef {
    pub(crate) list: List,
    pub(crate) segment: u32,
}

/// The lists of every segment, by leaf, so that a search need not know how many segments there are.
#[derive(Default)]
pub(super) struct Directory {
    starts: Vec<u32>,
    pub(super) lists: Vec<ListRef>,
    /// In order of leaf.
    pub(super) large: Vec<LargeLeaf>,
}

impl Directory {
    /// Every list's leaf must be below `leaves`.
    pub(super) fn new(leaves: usize, leaf_size: usize, mut lists: Vec<ListRef>) -> Self {
        lists.sort_by_key(|entry| entry.list.leaf);
        let mut starts = vec![0; leaves + 1];
        lists.iter().for_each(|entry| starts[entry.list.leaf as usize + 1] += 1);
        for leaf in 0..leaves {
            starts[leaf + 1] += starts[leaf];
        }
        let codes = |own: &[ListRef]| own.iter().map(|entry| entry.list.codes as usize).sum();
        let by_leaf = lists.chunk_by(|a, b| a.list.leaf == b.list.leaf);
        let large = by_leaf.filter_map(|own| LargeLeaf::new(own[0].list.leaf, codes(own), leaf_size)).collect();
        Self { starts, lists, large }
    }

    /// Where a leaf's lists are in `lists`.
    #[inline]
    pub(super) fn places(&self, leaf: u32) -> std::ops::Range<usize> {
        self.starts[leaf as usize] as usize..self.starts[leaf as usize + 1] as usize
    }
}
