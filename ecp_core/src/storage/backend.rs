//! What a back end must offer.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::progress::Resources;

/// The metadata of a zarr node. That of the root is the manifest.
pub(crate) const METADATA: &str = "zarr.json";
/// The data files of arrays of one and of two axes.
pub(crate) const SHARD_FILES: [&str; 2] = ["c.0", "c.0.0"];

/// The files of one index. The empty key is the index's own folder.
///
/// New files are staged on a local disk, and appear under their own names only through [`Self::publish`] and
/// [`Self::swap`]. Nothing is durable until [`Self::sync`] has returned for the file and the folders that lead to it.
pub(crate) trait Storage: Send + Sync {
    /// What messages call the index.
    fn name(&self) -> &Path;

    /// Whether each call is a request over a network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Takes the local folder for staged files from `resources`, if it needs one and they name one.
    fn spill_as(&self, _resources: &Resources) {}

    /// The names at the top, in any order.
    fn list(&self) -> io::Result<Vec<String>>;

    fn open(&self, key: &str) -> io::Result<Box<dyn Object>>;

    /// Opens a file that should be `len` bytes long. A back end may leave it to the first read to find out.
    fn open_sized(&self, key: &str, _len: u64) -> io::Result<Box<dyn Object>> {
        self.open(key)
    }

    /// The whole of a small file.
    fn read(&self, key: &str) -> io::Result<Vec<u8>> {
        self.open(key)?.read_all()
    }

    /// Whether a file or a folder is there. `NotFound` also means that none is.
    fn has(&self, key: &str) -> io::Result<bool> {
        self.open(key).map(|_| true)
    }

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

/// Waits for the bytes of a request that is under way. Dropping it abandons the request.
pub(crate) type Pending = Box<dyn FnOnce() -> io::Result<Vec<u8>> + Send>;

/// A file that no one will write again.
pub(crate) trait Object: Send + Sync {
    fn len(&self) -> u64;

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Starts to fetch a range, and does not wait. A search asks for every range of a step before it reads the first.
    fn request(&self, _range: Range<u64>) {}

    /// Whether each read is a request over a network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Sends the request for a range, and does not wait for its reply.
    fn start(&self, range: Range<u64>) -> Pending {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = self.read_at(range.start, &mut bytes);
        Box::new(|| read.map(|()| bytes))
    }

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

    /// Its terms, if it can end while its holder lives.
    fn lease(&self) -> Option<&dyn Lease> {
        None
    }
}

/// What the writers of an index in a bucket pass on to one another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// The latest generation of which uncommitted units have been deleted.
    pub(crate) spent: u64,
    /// Some of the commits of the last grace period, oldest first, and always the newest.
    pub(crate) checkpoints: Vec<Checkpoint>,
}

/// A commit, after which no new reader can need an earlier unit that it does not name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// In seconds since 1970.
    pub(crate) time: i64,
    pub(crate) generation: u64,
    pub(crate) live: BTreeSet<String>,
    /// The generation of a build that was under way, and may yet commit its units.
    pub(crate) planned: Option<u64>,
}

/// A lock that passes to another writer if its holder is silent for long.
pub(crate) trait Lease {
    fn ledger(&self) -> Ledger;

    /// Stores the ledger, and fails unless the lease has been held without a break.
    fn record(&self, ledger: Ledger) -> io::Result<()>;

    /// The store's time, in seconds since 1970.
    fn now(&self) -> io::Result<i64>;

    /// How long readers keep a commit that has been replaced.
    fn grace_period(&self) -> Duration;

    /// Where the numbers of this writer's units start, so that no other writer's have their names.
    fn first_serial(&self) -> usize;

    /// The units that this writer has uploaded, and sent no manifest for.
    fn uploaded(&self) -> BTreeSet<String>;

    /// Whether a read has failed since the last commit, so that a file may have been taken for absent.
    fn is_misinformed(&self) -> bool;
}
