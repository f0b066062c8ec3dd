//! The threads, memory, folders and callbacks that a long job is given.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::stage::Progress;
use crate::budget::Pool;
use crate::error::{EcpError, Result};
use crate::host::own_memory;

/// The threads, memory and callbacks of a long job. None of them changes its result.
#[derive(Clone, Default)]
pub struct Resources {
    threads: Option<usize>,
    memory: Option<u64>,
    reserved: u64,
    /// Set once the clones are to draw on one pool.
    pool: Option<Pool>,
    temp_dir: Option<PathBuf>,
    cache: Option<PathBuf>,
    cache_size: Option<u64>,
    timeout: Duration,
    pub(super) progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    cancel: Option<Cancel>,
    storage_options: Option<Arc<BTreeMap<String, String>>>,
}

type Cancel = Arc<dyn Fn() -> bool + Send + Sync>;

thread_local! {
    /// The cancel callback of the job that this thread works for, if that job has said so.
    static CANCEL: RefCell<Option<Cancel>> = const { RefCell::new(None) };
}

impl Resources {
    /// Every core, and half of the available memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses at most this many threads. Zero means one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = (threads > 0).then_some(threads);
        self
    }

    /// Caps the resident memory that the job adds to the process, in bytes.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Self {
        (self.memory, self.pool) = (Some(bytes), None);
        self
    }

    /// Counts `bytes` that the caller uses against the cap, so that the cap can cover a whole process.
    #[must_use]
    pub fn reserve(mut self, bytes: u64) -> Self {
        (self.reserved, self.pool) = (bytes, None);
        self
    }

    /// Counts the process as it is now against the cap, and the code that it has yet to load.
    #[must_use]
    pub fn reserve_process(self) -> Self {
        self.reserve(own_memory())
    }

    /// Makes the cap one for every job that is given a clone of the result, and every index that is opened
    /// [within](crate::OpenOptions::within) it. Otherwise each has a cap of its own. Set the cap first.
    #[must_use]
    pub fn shared(mut self) -> Self {
        self.pool = Some(self.pool());
        self
    }

    /// Spills to this folder, instead of beside the output.
    #[must_use]
    pub fn temp_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.temp_dir = Some(folder.into());
        self
    }

    /// Keeps what is read from an index at a URL in this folder, which any number of processes may share. Work on such
    /// an index also spills there, unless there is a [`temp_dir`](Self::temp_dir).
    #[must_use]
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(folder.into());
        self
    }

    /// Keeps the [`cache`](Self::cache) within this many bytes. The default is 10 GiB.
    #[must_use]
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.cache_size = Some(bytes);
        self
    }

    /// Waits this long for another writer to release the index. The default is to fail at once with [`EcpError::Locked`].
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how `s3://` and `https://` URLs are reached, with options such as `endpoint_url`, `region`, `access_key_id` and
    /// `secret_access_key`. Those that are not given come from the AWS variables and profile.
    #[must_use]
    pub fn storage_options(
        mut self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        for (name, value) in options {
            Arc::make_mut(self.storage_options.get_or_insert_default()).insert(name.into(), value.into());
        }
        self
    }

    /// Calls `report` as work is done, from any of the job's threads.
    #[must_use]
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }

    /// Polls `stop` from the job's threads, and ends the job with [`EcpError::Cancelled`] once it returns true.
    #[must_use]
    pub fn cancel_when(mut self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.cancel = Some(Arc::new(stop));
        self
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    /// The shared pool, or else a new one.
    pub(crate) fn pool(&self) -> Pool {
        self.pool.clone().unwrap_or_else(|| Pool::new(self.memory, self.reserved))
    }

    /// The same, if the caller set a cap.
    pub(crate) fn capped_pool(&self) -> Option<Pool> {
        self.memory.map(|_| self.pool())
    }

    pub(crate) fn memory_cap(&self) -> Option<u64> {
        self.memory
    }

    pub(crate) fn cache_dir(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    pub(crate) fn cache_bytes(&self) -> u64 {
        /// Room for a few million rows, and little of a server's disk.
        const USUAL_CACHE_BYTES: u64 = 10 << 30;
        self.cache_size.unwrap_or(USUAL_CACHE_BYTES)
    }

    /// The folder that the caller chose for spills, if any.
    pub(crate) fn spill_dir(&self) -> Option<&Path> {
        self.temp_dir.as_deref()
    }

    /// Where work on a remote index or output spills.
    pub(crate) fn remote_spill_dir(&self) -> &Path {
        // A cache folder is made on first use. If that fails, so does the spill, and names the folder.
        let cache = || self.cache_dir().inspect(|folder| _ = std::fs::create_dir_all(folder));
        self.spill_dir().or_else(cache).unwrap_or(Path::new("."))
    }

    #[cfg(feature = "remote")]
    pub(crate) fn given_storage_options(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.storage_options.as_deref().unwrap_or(&NONE)
    }

    /// Runs `work`, in which the cancel callback also ends waits for files that were opened with other resources.
    #[doc(hidden)]
    pub fn cancelling<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Cancel>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CANCEL.set(self.0.take());
            }
        }
        let _restore = self.cancel.clone().map(|cancel| Restore(CANCEL.replace(Some(cancel))));
        work()
    }

    /// Resources with only the callback that [`Self::cancelling`] gave this thread, to pass on to its workers.
    pub(crate) fn of_this_thread() -> Self {
        Self { cancel: CANCEL.try_with(|cancel| cancel.borrow().clone()).ok().flatten(), ..Self::default() }
    }

    /// Fails if a wait for the network should end.
    #[cfg(feature = "remote")]
    pub(crate) fn check_wait(&self) -> Result<()> {
        Some(&Self::of_this_thread()).filter(|job| job.cancel.is_some()).unwrap_or(self).check_cancelled()
    }

    pub(crate) fn lock_timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(|stop| stop()) { Err(EcpError::Cancelled) } else { Ok(()) }
    }

    /// The same resources, for work that is too brief to be reported as a stage.
    pub(crate) fn quiet(&self) -> Self {
        Self { progress: None, ..self.clone() }
    }
}

// They are never changed through a shared reference, so a panic in a callback leaves nothing half changed.
impl std::panic::UnwindSafe for Resources {}
impl std::panic::RefUnwindSafe for Resources {}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources")
            .field("threads", &self.threads)
            .field("memory", &self.memory)
            .field("temp_dir", &self.temp_dir)
            .finish_non_exhaustive()
    }
}
