//! What a long job may use, and how it reports progress and learns that it should stop.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::budget::Pool;
use crate::error::{EcpError, Result};
use crate::host::own_memory;
use crate::names::named_enum;

/// A step of a long job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// Storing and checking ids and attributes. Counts values.
    Ids,
    /// Reading the training sample. Counts rows.
    Sample,
    /// Clustering the sample. Counts leaves.
    Train,
    /// Storing rows and filing them under leaves. Counts rows.
    Encode,
    /// Sorting codes by leaf. Counts codes.
    Merge,
    /// Measuring recall against effort. Counts queries.
    Calibrate,
    /// Answering queries. Counts queries.
    Search,
    /// Copying rows to another file. Counts rows.
    Copy,
    /// Reading checksums. Counts bytes.
    Verify,
    /// Reading files that a sync cannot otherwise tell from those that are stored. Counts rows.
    Compare,
    /// Parsing a large text file. Counts bytes.
    Parse,
    /// Copying an index's files to another folder. Counts bytes.
    Transfer,
}

named_enum!(Stage, "stage");

/// How far a stage has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The stage that is running.
    pub stage: Stage,
    /// Units finished.
    pub done: u64,
    /// Units in the stage.
    pub total: u64,
}

/// The threads, memory and callbacks of a long job. None of them changes its result.
#[derive(Clone, Default)]
pub struct Resources {
    threads: Option<usize>,
    memory: Option<u64>,
    reserved: u64,
    /// Set once the clones are to draw on one pool.
    pool: Option<Pool>,
    temp_dir: Option<PathBuf>,
    timeout: Duration,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    cancel: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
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

    /// Waits this long for another writer to release the index. The default is to fail at once with [`EcpError::Locked`].
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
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

    /// The folder that the caller chose for spills, if any.
    pub(crate) fn spill_dir(&self) -> Option<&Path> {
        self.temp_dir.as_deref()
    }

    pub(crate) fn lock_timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(|stop| stop()) { Err(EcpError::Cancelled) } else { Ok(()) }
    }

    /// Announces a stage of `total` units.
    pub(crate) fn begin(&self, stage: Stage, total: u64) -> Meter<'_> {
        let meter = Meter { resources: self, stage, total, done: AtomicU64::new(0) };
        meter.report(0);
        meter
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources")
            .field("threads", &self.threads)
            .field("memory", &self.memory)
            .field("temp_dir", &self.temp_dir)
            .finish_non_exhaustive()
    }
}

/// Counts the work of one stage, across threads.
pub(crate) struct Meter<'a> {
    resources: &'a Resources,
    stage: Stage,
    total: u64,
    done: AtomicU64,
}

impl Meter<'_> {
    /// Reports `units` more as done, and fails if the job was cancelled.
    pub(crate) fn advance(&self, units: u64) -> Result<()> {
        if units > 0 {
            self.report(self.done.fetch_add(units, Ordering::Relaxed) + units);
        }
        self.resources.check_cancelled()
    }

    fn report(&self, done: u64) {
        if let Some(report) = &self.resources.progress {
            report(Progress { stage: self.stage, done: done.min(self.total), total: self.total });
        }
    }
}
