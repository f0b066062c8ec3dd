//! What searches have learned of the leaves that hold crowds of identical rows, which no training can split.

use std::sync::OnceLock;

use roaring::RoaringBitmap;

use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout};

/// A leaf may hold a crowd if it has the codes of this many ordinary leaves,
const CROWDED_LEAVES: usize = 8;
/// and this many, since fewer are soon reranked.
const LEAST_CODES: usize = 2048;
/// Its other codes are copied, so they may be one in this many at most,
const OTHERS_SHARE: usize = 4;
/// and no more than this.
const MOST_OTHERS: usize = 1 << 14;

/// The codes of a leaf, with one for each crowd.
pub(crate) struct Crowds {
    /// The rows of each crowd, dead ones too. They are equal byte for byte.
    pub(crate) rows: Vec<RoaringBitmap>,
    /// Blocks with the code of each crowd, and its place in `rows` for a row number.
    pub(crate) heads: AlignedBytes,
    /// Blocks with the codes of all the other rows.
    pub(crate) others: AlignedBytes,
}

/// A leaf that is large enough to hold a crowd.
pub(crate) struct LargeLeaf {
    pub(crate) leaf: u32,
    pub(crate) codes: usize,
    /// Set by the first search that reaches it.
    pub(crate) crowds: OnceLock<Option<Crowds>>,
}

impl LargeLeaf {
    pub(super) fn new(leaf: u32, codes: usize, leaf_size: usize) -> Option<Self> {
        let is_large = codes >= LEAST_CODES.max(leaf_size.saturating_mul(CROWDED_LEAVES));
        is_large.then(|| Self { leaf, codes, crowds: OnceLock::new() })
    }

    pub(crate) fn most_others(&self) -> usize {
        (self.codes / OTHERS_SHARE).min(MOST_OTHERS)
    }

    /// The most memory that its crowds take.
    pub(super) fn bytes(&self, layout: BlockLayout) -> usize {
        size_of::<u32>() * self.codes + self.most_others().div_ceil(BLOCK_ROWS) * layout.bytes()
    }
}
