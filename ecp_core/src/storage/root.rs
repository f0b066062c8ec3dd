//! An open folder, with errors that name the file.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::{Lock, Object, StagedFile, Storage};
use super::fetch::Fetcher;
use super::local::Local;
use crate::budget::{Reservation, format_size};
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::flags::{BUILD, TEMP_DIR, WAIT};
use crate::progress::Resources;

/// The mean pause between tries for a lock. A blocking wait could be neither timed nor cancelled.
const LOCK_PAUSE: Duration = Duration::from_millis(5);
/// The same for a lease, where each try is a request.
const LEASE_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn not_an_index(name: &Path) -> EcpError {
    invalid!("{}: this is not an ecp index; make one with {BUILD}", name.display())
}

pub(super) fn no_such_index(name: &Path) -> EcpError {
    EcpError::NotFound(format!("{}: no such index; make one with {BUILD}", name.display()))
}

/// A name for something that is still being written, which no other process or machine will choose.
pub(crate) fn staging_name() -> String {
    // A forked child inherits the generator's state, so the process's number is part of the name.
    format!("tmp-{}-{:016x}", std::process::id(), fastrand::u64(..))
}

pub(crate) fn is_staging_name(name: &str) -> bool {
    let parts = name.strip_prefix("tmp-").and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(process, random)| {
        process.parse::<u32>().is_ok() && random.len() == 16 && u64::from_str_radix(random, 16).is_ok()
    })
}

/// The folder of an index, held by its identity. See [`Storage`] for what each call promises.
#[derive(Clone)]
pub(crate) struct Root(Arc<dyn Storage>, Option<Arc<Fetcher>>);

impl Root {
    pub(super) fn new(storage: Arc<dyn Storage>) -> Self {
        Self(storage, None)
    }

    /// What the arrays of a remote index are read through.
    #[inline]
    pub(crate) fn fetcher(&self) -> Option<&Arc<Fetcher>> {
        self.1.as_ref()
    }

    pub(crate) fn with_fetcher(&self, fetcher: Option<Arc<Fetcher>>) -> Self {
        Self(self.0.clone(), fetcher)
    }

    /// A local folder for scratch files.
    pub(super) fn temporary(folder: &Path) -> Result<Self> {
        let local =
            Local::open(folder, folder).doing(&format!("open a spill folder (choose one with {TEMP_DIR})"), folder)?;
        Ok(Self::new(Arc::new(local)))
    }

    /// Where a job on this index keeps its scratch files.
    pub(crate) fn scratch(&self, resources: &Resources) -> Result<Self> {
        resources.spill_dir().map_or_else(|| Ok(self.clone()), Self::temporary)
    }

    pub(super) fn storage(&self) -> &dyn Storage {
        &*self.0
    }

    /// What messages call the folder. It may lead to another by now.
    pub(crate) fn name(&self) -> &Path {
        self.0.name()
    }

    /// What messages call a file.
    pub(crate) fn name_of(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.name().to_owned() } else { self.name().join(key) }
    }

    pub(crate) fn corrupt(&self, key: &str, cause: impl Display) -> EcpError {
        EcpError::corrupt(&self.name_of(key), cause)
    }

    fn report<T>(&self, action: &str, key: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| EcpError::io(action, &self.name_of(key), error))
    }

    /// The names at the top, sorted.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let mut names = self.report("list", "", self.0.list())?;
        names.sort();
        Ok(names)
    }

    fn if_there<T>(&self, action: &str, key: &str, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            other => self.report(action, key, other).map(Some),
        }
    }

    /// Opens a file that should be `len` bytes long, or returns `None` if nothing is there. A remote file is not asked
    /// for until it is read.
    pub(super) fn open_sized(&self, key: &str, len: u64) -> Result<Option<Box<dyn Object>>> {
        self.if_there("open", key, self.0.open_sized(key, len))
    }

    /// Whether a file or a folder is there. The empty key asks whether a bucket has anything under the URL.
    pub(crate) fn finds(&self, key: &str) -> Result<bool> {
        Ok(self.if_there("open", key, self.0.has(key))? == Some(true))
    }

    /// The same, but what cannot be looked at counts as there.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.finds(key).unwrap_or(true)
    }

    /// The whole of a small file, or `None` if it is not there.
    pub(crate) fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.if_there("read", key, self.0.read(key))
    }

    /// Whether the index is in a bucket or on a web server.
    pub(crate) fn is_remote(&self) -> bool {
        self.0.is_remote()
    }

    /// Tells the cap of `resources`, which must be shared, that fetching from a remote index takes a share of it.
    pub(crate) fn share_cap(&self, resources: &Resources) {
        if self.is_remote() {
            resources.pool().allow_for_fetching();
        }
    }

    /// The same, and counts that share. It is for a job that holds no snapshot, since a snapshot's size includes it.
    pub(crate) fn hold_fetching(&self, resources: &Resources) -> Reservation {
        self.share_cap(resources);
        resources.pool().hold(self.fetching_bytes())
    }

    /// Makes a remote index stage its files where `resources` say.
    pub(crate) fn spill_as(&self, resources: &Resources) {
        self.0.spill_as(resources);
    }

    /// The error for a place that has no manifest.
    pub(crate) fn no_index(&self) -> EcpError {
        if self.is_remote() && !self.has("") { no_such_index(self.name()) } else { not_an_index(self.name()) }
    }

    pub(crate) fn stage_folder(&self, key: impl AsRef<Path>) -> Result<()> {
        self.0.stage_folder(key.as_ref()).doing("create", &self.name().join(key))
    }

    pub(crate) fn stage_file(&self, key: &str) -> Result<NewFile> {
        Ok(NewFile { file: self.report("create", key, self.0.stage_file(key))?, name: self.name_of(key) })
    }

    /// Stages a file that holds `bytes`.
    pub(crate) fn write(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.stage_file(key)?.write_at(0, bytes)
    }

    pub(crate) fn sync(&self, key: &str) -> Result<()> {
        self.report("sync", key, self.0.sync(key))
    }

    pub(crate) fn publish(&self, staged: &str, name: &str) -> Result<()> {
        self.report("put in place", name, self.0.publish(staged, name))
    }

    pub(crate) fn swap(&self, staged: &str, key: &str, expected: Option<&[u8]>) -> Result<()> {
        if self.report("put in place", key, self.0.swap(staged, key, expected))? {
            return Ok(());
        }
        Err(EcpError::Locked(format!(
            "{}: another program replaced this file while the index was locked, so nothing was committed; run the command again",
            self.name_of(key).display()
        )))
    }

    pub(crate) fn remove(&self, key: &str, ours: fn(&str) -> bool) -> Result<()> {
        self.report("remove", key, self.0.remove(key, ours))
    }

    /// Takes the lock, and waits for it for as long as `resources` allow.
    pub(crate) fn lock(&self, key: &str, resources: &Resources) -> Result<Box<dyn Lock>> {
        let start = Instant::now();
        loop {
            if let Some(lock) = self.report("lock", key, self.0.lock(key))? {
                return Ok(lock);
            }
            let left = resources.lock_timeout().saturating_sub(start.elapsed());
            if left.is_zero() {
                return Err(EcpError::Locked(format!(
                    "{self}: the index is locked by another writer; try again when it has finished, or allow it the time with {WAIT}"
                )));
            }
            if self.0.is_locked_by_this_thread(key) {
                return Err(EcpError::Locked(format!(
                    "{self}: the index is locked by a writer that this thread has open; use that writer, or drop it"
                )));
            }
            // Pauses differ, so that no waiter keeps step with a busy writer and misses every gap.
            let pause = if self.is_remote() { LEASE_PAUSE } else { LOCK_PAUSE };
            std::thread::sleep(left.min(pause.mul_f32(2.0 * fastrand::f32())));
            resources.check_cancelled()?;
        }
    }

    /// Refuses a long write that the disk has no room for.
    pub(crate) fn require_space(&self, bytes: u64) -> Result<()> {
        let Some(free) = self.0.free_bytes().filter(|free| *free < bytes) else { return Ok(()) };
        let cause = format!("it needs {} and the disk has {} free; make room", format_size(bytes), format_size(free));
        self.report("write the index", "", Err(io::Error::new(ErrorKind::StorageFull, cause)))
    }
}

// A handle has no state of its own for a panic to leave half changed.
impl std::panic::UnwindSafe for Root {}
impl std::panic::RefUnwindSafe for Root {}

impl Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().display().fmt(f)
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.name(), f)
    }
}

/// A file being written, by any number of threads.
pub(crate) struct NewFile {
    file: Box<dyn StagedFile>,
    name: PathBuf,
}

impl NewFile {
    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).doing("write", &self.name)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().doing("sync", &self.name)
    }
}
