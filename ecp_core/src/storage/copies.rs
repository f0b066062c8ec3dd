//! Opens a file on a server, and makes and finds its whole copy on a local disk.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::backend::Object;
use super::checksums::Checksums;
use super::fetch::{CacheFolder, Fetched, Fetcher, ROUND_TRIP_BYTES};
use super::read::{Access, ReadFile, Remote};
use super::root::Root;
use super::spill::Spill;
use crate::budget::Pool;
use crate::error::{IoContext, Result};
use crate::progress::Resources;

/// Bytes that are copied or checked at once.
const WINDOW: u64 = 256 << 10;
/// The wait between looks at a copy that another process is making.
const COPY_PAUSE: Duration = Duration::from_millis(50);
/// The checks of a file take memory by its length, which only a reply confirms. A longer one is asked for a byte first.
const LONGEST_UNCONFIRMED: u64 = 1 << 36;

/// The rows that a step of a search usually reads together.
const READS_PER_WAVE: u64 = 16;

/// A copy with no name, and its length. It was checked as it was written.
struct Spilled(Spill, u64);

impl Object for Spilled {
    fn len(&self) -> u64 {
        self.1
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, out).map_err(io::Error::other)
    }

    fn into_kept(self: Box<Self>) -> Box<dyn Object> {
        self
    }
}

/// Passes each window of `len` bytes to `visit`, with its offset and a buffer of its size.
fn each_window(len: u64, mut visit: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; WINDOW.min(len) as usize];
    (0..len)
        .step_by(WINDOW as usize)
        .try_for_each(|start| visit(start, &mut buffer[..WINDOW.min(len - start) as usize]))
}

impl Root {
    /// A name alone would not do, since an index can be removed and another built in its place.
    fn id_of(&self, key: &str, digest: u32) -> u128 {
        xxh3_128(format!("{digest:08x} {}", self.name_of(key).display()).as_bytes())
    }

    /// As [`Self::read`], for a file that should have this checksum. A server is asked for it only once.
    pub(crate) fn read_known(&self, key: &str, crc32: u32) -> Result<Option<Vec<u8>>> {
        let Some(fetcher) = self.fetcher() else { return self.read(key) };
        fetcher.small_file(self.id_of(key, crc32), |bytes| crc32fast::hash(bytes) == crc32, || self.read(key))
    }

    /// The same index, for a job that reads much of it once, within the cap of `resources`.
    pub(crate) fn for_job(&self, resources: &Resources) -> Self {
        let fetcher = |own: &Arc<Fetcher>| Arc::new(Fetcher::for_job(resources, own.folder.clone()));
        self.with_fetcher(self.fetcher().map(fetcher))
    }

    /// The same index, for searches that keep what they fetch in memory from `pool`, and in the cache of `resources`.
    pub(crate) fn for_searches(&self, pool: Option<&Pool>, resources: &Resources) -> Result<Self> {
        let fetcher = |_| Fetcher::for_searches(pool, resources).map(Arc::new);
        Ok(self.with_fetcher(self.fetcher().map(fetcher).transpose()?))
    }

    /// The memory that fetching may take, and that a job has to count against its cap.
    pub(crate) fn fetching_bytes(&self) -> usize {
        self.fetcher().map_or(0, |fetcher| fetcher.unreserved_bytes())
    }

    fn cache_folder(&self) -> Option<&CacheFolder> {
        self.fetcher()?.folder.as_ref()
    }
}

impl Fetcher {
    /// Whether there is a cache folder. If it could not hold `files` of the index in `root`, that is refused.
    pub(crate) fn may_copy(&self, root: &Root, files: &[ReadFile]) -> Result<bool> {
        let Some(folder) = &self.folder else { return Ok(false) };
        // Copies that are there already must not make room for the others.
        files.iter().filter_map(ReadFile::remote).for_each(|remote| _ = folder.touch_copy(remote.fetched.id()));
        let bytes = files
            .iter()
            .filter(|file| file.remote().is_some())
            .map(|file| file.file_len + file.checksums.listed_bytes());
        folder.require(bytes.sum(), root.name()).map(|()| true)
    }
}

impl ReadFile {
    /// As [`Self::open`], for a file that may be on a server. `digest` is of its contents.
    ///
    /// A remote file is not asked for until it is read, and then the length in each reply is checked.
    pub(crate) fn open_anywhere(
        root: &Root,
        (key, digest): (String, u32),
        lens: (u64, u64),
        access: &Access,
        checksums: impl FnOnce() -> Result<Checksums>,
    ) -> Result<Self> {
        let remote = root.fetcher().and_then(|fetcher| Some((fetcher.clone(), root.open_sized(&key, lens.1).ok()??)));
        let Some((fetcher, file)) = remote.filter(|(_, file)| file.is_remote()) else {
            return Self::open(root, key, lens, access, checksums);
        };
        if lens.1 > LONGEST_UNCONFIRMED {
            file.read_at(0, &mut [0]).doing("read", &root.name_of(&key))?;
        }
        let checksums = checksums()?;
        let fetched = Fetched::new(fetcher, file, (root.id_of(&key, digest), lens.1), checksums.clone());
        let remote = Remote { fetched, access: access.clone(), copy: OnceLock::new(), copy_failed: false.into() };
        let file = Self::of_remote(root, key, lens, checksums, Arc::new(remote));
        file.take_up_copy();
        Ok(file)
    }

    /// The copy in the cache folder, if it is there and of the right length.
    fn open_copy(&self, access: &Access) -> Option<Self> {
        let (id, folder) = (self.remote()?.fetched.id(), self.root.cache_folder()?);
        let root = folder.touch_copy(id).then(|| Root::temporary(folder.path()).ok())??;
        let lens = (self.len(), self.file_len);
        Self::open(&root, CacheFolder::name_of(id), lens, access, || Ok(self.checksums.afresh())).ok()
    }

    /// Reads from the copy from now on, if there is one.
    fn take_up_copy(&self) {
        if let Some(remote) = self.remote().filter(|remote| remote.copy.get().is_none())
            && let Some(copy) = self.open_copy(&remote.access)
        {
            let _ = remote.copy.set(copy);
        }
    }

    /// About the bytes that could be fetched in sequence in the time of one wave of scattered reads.
    pub(crate) fn bytes_per_wait(&self) -> u64 {
        ROUND_TRIP_BYTES.max(READS_PER_WAVE * self.checksums.block_bytes())
    }

    /// Puts the whole of a remote file into `spill`, and reads from there from now on.
    pub(crate) fn spill_copy(&self, spill: Spill) -> Result<()> {
        let Some(remote) = self.remote().filter(|remote| remote.copy.get().is_none()) else { return Ok(()) };
        let fetched = remote.fetched.unkept();
        each_window(self.len(), |start, window| {
            fetched.read(start, window, true).map_err(|fault| self.explain(fault))?;
            spill.write_at(start, window)
        })?;
        let _ = remote.copy.set(Self::of_object(&self.root, Box::new(Spilled(spill, self.len()))));
        Ok(())
    }

    /// Reads every byte, and so checks it.
    pub(crate) fn read_through(&self) -> Result<()> {
        each_window(self.len(), |start, window| self.read_into(start, window))
    }

    /// Puts the whole of a remote file into the cache folder, unless it is there and sound, and reads from it from now on.
    pub(crate) fn keep_copy(&self) -> Result<()> {
        let Some((remote, folder)) = self.remote().zip(self.root.cache_folder()) else { return Ok(()) };
        let (fetched, action) = (remote.fetched.unkept(), "write to the cache");
        while self.open_copy(&Access::Direct).is_none_or(|copy| copy.read_through().is_err()) {
            let Some(copy) = folder.begin_copy(fetched.id(), self.file_len).doing(action, folder.path())? else {
                std::thread::sleep(COPY_PAUSE);
                Resources::of_this_thread().check_cancelled()?;
                continue;
            };
            each_window(self.file_len, |start, window| {
                fetched.read(start, window, true).map_err(|fault| self.explain(fault))?;
                copy.file.write_all_at(window, start).doing(action, folder.path())
            })?;
            folder.finish_copy(copy).doing(action, folder.path())?;
            break;
        }
        self.take_up_copy();
        Ok(())
    }
}
