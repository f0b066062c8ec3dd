//! Keeps recent small reads, for a reader that maps nothing.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::error::Result;

/// A file's serial number, an offset and a length.
type Extent = (u64, u64, usize);

#[derive(Clone)]
struct BySize;

impl Weighter<Extent, Arc<[u8]>> for BySize {
    fn weight(&self, _: &Extent, bytes: &Arc<[u8]>) -> u64 {
        /// What the cache and the allocator spend on an entry besides its bytes.
        const BOOKKEEPING: u64 = 256;
        bytes.len() as u64 + BOOKKEEPING
    }
}

/// Recent reads, up to a number of bytes.
pub(crate) struct ReadCache(Cache<Extent, Arc<[u8]>, BySize>);

impl ReadCache {
    /// Longer reads are scans, which would only push out what searches reuse.
    const LONGEST: usize = 128 << 10;
    /// About the size of a row or of a list. The cache sizes its tables from the entries that it expects.
    const USUAL_ENTRY: usize = 4096;
    /// Tables for more entries than this are allocated only when they are needed.
    const MOST_EXPECTED: usize = 1 << 16;

    pub(crate) fn new(bytes: usize) -> Self {
        Self(Cache::with_weighter((bytes / Self::USUAL_ENTRY).clamp(1, Self::MOST_EXPECTED), bytes as u64, BySize))
    }

    /// Fills `out` from the cache, or else by `read`.
    ///
    /// It never waits for a lock: in a forked child, the thread that held one is gone.
    pub(super) fn fill(
        &self,
        (file, offset): (u64, u64),
        out: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let extent = (file, offset, out.len());
        if out.len() > Self::LONGEST {
            read(out)?;
        } else if let Ok(Some(bytes)) = self.0.try_get(&extent) {
            out.copy_from_slice(&bytes);
        } else {
            read(out)?;
            let _ = self.0.try_insert(extent, Arc::from(&*out));
        }
        Ok(())
    }
}
