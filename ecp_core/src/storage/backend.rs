//! What a back end must offer.

use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

/// The files of one index. The empty key is the index's own folder.
///
/// New files are staged on a local disk, and appear under their own names only through [`Self::publish`] and
/// [`Self::swap`]. Nothing is durable until [`Self::sync`] has returned for the file and the folders that lead to it.
pub(crate) trait Storage: Send + Sync {
    /// What messages call the index.
    fn name(&self) -> &Path;

    /// The names at the top, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    fn open(&self, key: &str) -> io::Result<Box<dyn Object>>;

    /// The key is a path because this also makes the index's own folder, whose name may be any bytes.
    fn stage_folder(&self, key: &Path) -> io::Result<()>;

    /// Fails if the file exists.
    fn stage_file(&self, key: &str) -> io::Result<Box<dyn StagedFile>>;

    fn sync(&self, key: &str) -> io::Result<()>;

    /// Gives a staged folder its name, whole. Fails if the name is that of a folder which holds anything.
    fn publish(&self, staged: &str, name: &str) -> io::Result<()>;

    /// Puts a staged file in the place of `key` in one step, if `key` still holds `expected`. Returns whether it did.
    fn swap(&self, staged: &str, key: &str, expected: Option<&[u8]>) -> io::Result<bool>;

    /// Removes the files at or under `key` whose names are `ours`, and the folders that this leaves empty.
    fn remove(&self, key: &str, ours: fn(&str) -> bool) -> io::Result<()>;

    /// Takes the right to write, or returns `None` if another holds it. A holder's death must free it.
    fn lock(&self, key: &str) -> io::Result<Option<Box<dyn Lock>>>;

    /// Whether the lock is held by the calling thread, which would wait for it in vain.
    fn is_locked_by_this_thread(&self, key: &str) -> bool;

    /// A local file for scratch bytes, which has the name `key` for a moment at most.
    fn spill(&self, key: &str) -> io::Result<File>;

    /// The room for staged files, if that is known.
    fn free_bytes(&self) -> Option<u64>;
}

/// A file that no one will write again.
pub(crate) trait Object: Send + Sync {
    fn len(&self) -> u64;

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Starts to fetch a range, and does not wait. A search asks for every range of a step before it reads the first.
    fn request(&self, _range: Range<u64>) {}

    /// Says that reads will jump about, so that fetching more than they ask for is waste.
    fn expect_jumps(&self) {}

    /// The same file, in a form that can be kept open beside any number of others.
    fn into_kept(self: Box<Self>) -> Box<dyn Object>;

    /// The whole file as memory, if the back end can offer that safely.
    fn map(&self) -> io::Result<Option<Mmap>> {
        Ok(None)
    }

    fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.len() as usize)?;
        bytes.resize(self.len() as usize, 0);
        self.read_at(0, &mut bytes).map(|()| bytes)
    }
}

/// A file being written, by any number of threads.
pub(crate) trait StagedFile: Send + Sync {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}

/// The right to write, until it is dropped.
pub(crate) trait Lock: Debug + Send + Sync {
    /// Whether this is the process that took the lock, and not a forked child of it.
    fn is_ours(&self) -> bool;

    /// Makes the calling thread its holder, in place of the one that took it.
    fn adopt(&mut self);
}
