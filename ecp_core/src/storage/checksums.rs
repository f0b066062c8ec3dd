//! The checksums of a file's blocks, and which blocks this process has found to match.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Where the CRC-32 of each block is.
#[derive(Clone)]
pub(crate) enum BlockSums {
    /// In the file itself, from `offset` on, each XORed with `key`. The key ties them to what names the file, so that
    /// another sound file of the same length does not pass for it.
    Within {
        offset: u64,
        key: u32,
    },
    Listed(Arc<[u32]>),
}

/// Clones share what has been checked.
#[derive(Clone)]
pub(crate) struct Checksums {
    /// The base-2 logarithm of the bytes in a block.
    shift: u32,
    /// The bytes under checksums. The last block may be short.
    covered: u64,
    pub(super) sums: BlockSums,
    /// A bit for each block. Nothing else is published through it, so its order among threads does not matter.
    checked: Arc<[AtomicU64]>,
}

impl Checksums {
    /// `block_bytes` must be a power of two, and `covered` within a file that exists.
    pub(crate) fn new(block_bytes: u64, covered: u64, sums: BlockSums) -> Self {
        let checked = (0..covered / block_bytes / 64 + 1).map(|_| AtomicU64::new(0)).collect();
        Self { shift: block_bytes.ilog2(), covered, sums, checked }
    }

    /// The same checksums, for other bytes of the same file: nothing counts as checked.
    pub(super) fn afresh(&self) -> Self {
        Self::new(self.block_bytes(), self.covered, self.sums.clone())
    }

    pub(super) fn block_bytes(&self) -> u64 {
        1 << self.shift
    }

    /// At most the length of the file that lists the checksums, if another file does.
    pub(super) fn listed_bytes(&self) -> u64 {
        /// The digits of a checksum with a comma, and the rest of an array's metadata.
        const SIZES: [u64; 2] = [11, 2048];
        if let BlockSums::Listed(sums) = &self.sums { SIZES[0] * sums.len() as u64 + SIZES[1] } else { 0 }
    }

    pub(super) fn covered(&self) -> u64 {
        self.covered
    }

    pub(super) fn resident_bytes(&self) -> usize {
        size_of_val(&*self.checked) + if let BlockSums::Listed(sums) = &self.sums { size_of_val(&**sums) } else { 0 }
    }

    /// The blocks that hold some of `bytes`.
    #[inline]
    pub(super) fn blocks(&self, bytes: Range<u64>) -> Range<u64> {
        let first = bytes.start >> self.shift;
        first..if bytes.is_empty() { first } else { ((bytes.end - 1) >> self.shift) + 1 }
    }

    /// The bytes of `blocks`.
    pub(super) fn extent(&self, blocks: Range<u64>) -> Range<u64> {
        blocks.start << self.shift..self.covered.min(blocks.end << self.shift)
    }

    #[inline]
    pub(super) fn are_checked(&self, blocks: Range<u64>) -> bool {
        let mut block = blocks.start;
        while block < blocks.end {
            let word = self.checked[(block / 64) as usize].load(Ordering::Relaxed);
            match (word >> (block % 64)).trailing_ones() {
                0 => return false,
                run => block += u64::from(run),
            }
        }
        true
    }

    pub(super) fn mark_all(&self) {
        self.checked.iter().for_each(|word| word.store(u64::MAX, Ordering::Relaxed));
    }

    pub(super) fn mark(&self, block: u64) {
        self.checked[(block / 64) as usize].fetch_or(1 << (block % 64), Ordering::Relaxed);
    }
}
