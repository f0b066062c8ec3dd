//! An open folder, with errors that name the file.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::{Lock, Object, StagedFile, Storage};
use super::local::Local;
use crate::budget::format_size;
use crate::error::{EcpError, IoContext, Result};
use crate::flags::{TEMP_DIR, WAIT};
use crate::progress::Resources;

/// The mean pause between tries for a lock. A blocking wait could be neither timed nor cancelled.
const LOCK_PAUSE: Duration = Duration::from_millis(5);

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
pub(crate) struct Root(Arc<dyn Storage>);

impl Root {
    pub(super) fn new(storage: Arc<dyn Storage>) -> Self {
        Self(storage)
    }

    /// A local folder for scratch files.
    pub(super) fn temporary(folder: &Path) -> Result<Self> {
        let local =
            Local::open(folder, folder).doing(&format!("open a spill folder (choose one with {TEMP_DIR})"), folder)?;
        Ok(Self(Arc::new(local)))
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

    /// `None` if nothing is there.
    pub(super) fn open(&self, key: &str) -> Result<Option<Box<dyn Object>>> {
        match self.0.open(key) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            other => self.report("open", key, other).map(Some),
        }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        !matches!(self.open(key), Ok(None))
    }

    /// The whole of a small file, or `None` if it is not there.
    pub(crate) fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.open(key)?.map(|file| self.report("read", key, file.read_all())).transpose()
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
            std::thread::sleep(left.min(LOCK_PAUSE.mul_f32(2.0 * fastrand::f32())));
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
