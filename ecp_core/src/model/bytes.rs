//! The large arrays of a tree, which are held after training and mapped once stored.

use std::ops::Range;
use std::sync::OnceLock;

use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::ReadFile;

/// A probe's inner loops cannot stop for an error, and survive any bytes. So damage that they meet is noted here, and
/// whoever uses their result asks [`Self::require_sound`] first.
pub(crate) enum TreeBytes {
    Held(AlignedBytes),
    /// With the first range that failed its check.
    Mapped(Box<ReadFile>, OnceLock<Range<usize>>),
}

impl TreeBytes {
    /// Keeps a mapped file, and reads any other whole.
    pub(crate) fn stored(file: ReadFile) -> Result<Self> {
        if !file.peek(0, file.len() as usize).is_empty() {
            return Ok(Self::Mapped(Box::new(file), OnceLock::new()));
        }
        let mut bytes = AlignedBytes::zeroed(file.len() as usize);
        file.read_into(0, &mut bytes).map(|()| Self::Held(bytes))
    }

    /// Every byte, unchecked: use them only to prefetch.
    #[inline]
    pub(super) fn peek(&self) -> &[u8] {
        match self {
            Self::Held(bytes) => bytes,
            Self::Mapped(file, _) => file.peek(0, file.len() as usize),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.peek().len()
    }

    #[inline]
    pub(crate) fn get(&self, range: Range<usize>) -> &[u8] {
        if let Self::Mapped(file, damaged) = self
            && file.check(range.start as u64, range.len()).is_err()
        {
            damaged.get_or_init(|| range.clone());
        }
        &self.peek()[range]
    }

    /// Fails if [`Self::get`] has returned damaged bytes.
    #[inline]
    pub(super) fn require_sound(&self) -> Result<()> {
        let Self::Mapped(file, damaged) = self else { return Ok(()) };
        damaged.get().map_or(Ok(()), |range| {
            let cause = || file.corrupt("its bytes have changed while it was open");
            Err(file.check(range.start as u64, range.len()).err().unwrap_or_else(cause))
        })
    }
}
