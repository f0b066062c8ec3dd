//! Runs library calls without the GIL, while the calling thread hears Ctrl-C and reports progress.
//!
//! Python handles signals only on its main thread, and callbacks are easiest to write for the thread that made the
//! call. So the library's threads never call them: they leave news in a [`Watch`], which the caller polls.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use ecp_core::{Progress, Resources};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{OrRaise, unknown_option};
use crate::values::{count_of, size_of};

/// Often enough that Ctrl-C seems to act at once, and seldom enough that other threads keep the GIL.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// That of a main thread on Linux, where the `ecp` command runs the same work.
const STACK_BYTES: usize = 8 << 20;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The threads, memory, spill folder and progress callback of a call.
#[pyclass(frozen, module = "ecp._native")]
#[derive(Default)]
pub(crate) struct JobOptions {
    resources: Resources,
    one_thread: bool,
    report: Option<Py<PyAny>>,
}

fn timeout_of(value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    match value.extract().map_err(|_| crate::error::type_error("timeout must be a number of seconds", value))? {
        seconds if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        seconds => Err(crate::error::value_error!("timeout is {seconds}; give a number of seconds, 0 or more")),
    }
}

/// No value is shown in an error, since it may be a secret.
fn storage_options_of(value: &Bound<'_, PyAny>) -> PyResult<Vec<(String, String)>> {
    let wrong = |_| crate::error::type_error("storage_options must be a dict whose keys are text", value);
    let pairs = value.call_method0("items").and_then(|items| items.try_iter()?.map(|pair| pair?.extract()).collect());
    let pairs: Vec<(String, Bound<'_, PyAny>)> = pairs.map_err(wrong)?;
    let given = pairs.into_iter().filter(|(_, value)| !value.is_none());
    given.map(|(name, value)| Ok((name, value.str()?.extract()?))).collect()
}

#[pymethods]
impl JobOptions {
    #[new]
    #[pyo3(signature = (**resources))]
    pub(crate) fn new(resources: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        crate::logging::forward();
        let mut given = resources.into_iter().flatten().filter(|(_, value)| !value.is_none());
        given.try_fold(Self::default(), |job, (name, value)| job.with(name.extract()?, &value))
    }
}

struct Watch {
    caller: ThreadId,
    report: Option<Py<PyAny>>,
    stopped: AtomicBool,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    /// What is yet to be reported: the latest figure of each stage.
    progress: Vec<Progress>,
    /// What a signal handler or the callback raised.
    raised: Option<PyErr>,
    polled: Option<Instant>,
}

impl Watch {
    fn note(&self, progress: Progress) {
        let queue = &mut lock(&self.news).progress;
        match queue.last_mut() {
            Some(last) if last.stage == progress.stage && progress.done > 0 => last.done = last.done.max(progress.done),
            _ => queue.push(progress),
        }
    }

    fn deliver(&self, py: Python<'_>) -> PyResult<()> {
        let Some(report) = &self.report else { return Ok(()) };
        let queue = std::mem::take(&mut lock(&self.news).progress);
        queue.iter().try_for_each(|step| report.call1(py, (step.stage.name(), step.done, step.total)).map(drop))
    }

    fn poll(&self) {
        if !self.stopped.load(Ordering::Relaxed)
            && let Err(error) = Python::attach(|py| py.check_signals().and_then(|()| self.deliver(py)))
        {
            lock(&self.news).raised = Some(error);
            self.stopped.store(true, Ordering::Relaxed);
        }
    }

    /// The library's cancel callback. When the work runs on the caller's own thread, this is its chance to poll.
    fn should_stop(&self) -> bool {
        if thread::current().id() == self.caller {
            let now = Instant::now();
            if now - *lock(&self.news).polled.get_or_insert(now) >= POLL_EVERY {
                self.poll();
                lock(&self.news).polled = Some(Instant::now());
            }
        }
        self.stopped.load(Ordering::Relaxed)
    }

    /// Runs `work` on a new thread, and polls until it ends.
    fn supervise<T: Send>(&self, work: impl FnOnce() -> T + Send) -> PyResult<T> {
        thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let worker =
                thread::Builder::new().name("ecp".into()).stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    let _running = running;
                    work()
                })?;
            while ended.recv_timeout(POLL_EVERY) == Err(RecvTimeoutError::Timeout) {
                self.poll();
            }
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

impl JobOptions {
    /// Sets the resource `name`.
    pub(crate) fn with(mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        match name {
            "threads" => {
                let threads = count_of(name, value)?;
                (self.resources, self.one_thread) = (self.resources.threads(threads), threads == 1);
            }
            "memory" => self.resources = self.resources.memory(size_of(value)?),
            "temp_dir" => self.resources = self.resources.temp_dir(value.extract::<PathBuf>()?),
            "cache" => {
                // A URL stays one, so that it is refused.
                let folder = value.extract::<PathBuf>()?;
                let is_url = folder.to_string_lossy().contains("://");
                self.resources = self.resources.cache(if is_url { folder } else { std::path::absolute(folder)? });
            }
            "cache_size" => self.resources = self.resources.cache_size(size_of(value)?),
            "timeout" => self.resources = self.resources.timeout(timeout_of(value)?),
            "storage_options" => self.resources = self.resources.storage_options(storage_options_of(value)?),
            "progress" => {
                self.report = value.py().import("ecp._progress")?.call_method1("reporter", (value,))?.extract()?;
            }
            _ => return Err(unknown_option(name)),
        }
        Ok(self)
    }

    /// For what outlives the call. Ctrl-C ends its waits for the network, if they are on the main thread.
    pub(crate) fn lasting(&self) -> Resources {
        // A worker must not ask for the GIL, which the thread that waits for it may hold.
        thread_local!(static IS_PYTHONS: Cell<bool> = const { Cell::new(false) });
        IS_PYTHONS.set(true);
        let interrupted = || IS_PYTHONS.get() && Python::try_attach(|py| py.check_signals().is_err()) == Some(true);
        self.resources.clone().cancel_when(interrupted)
    }

    /// Runs `work`, which may start threads of its own.
    pub(crate) fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Resources) -> ecp_core::Result<T> + Send,
    ) -> PyResult<T> {
        ecp_core::OutputFile::fill_closed_streams();
        let work = |resources: Resources| resources.clone().opening(None, || work(resources));
        self.watch(py, true, |watch, resources| watch.supervise(|| resources.clone().cancelling(|| work(resources))))
    }

    /// Runs a search of `queries` queries. One that needs no other thread is spared the cost of starting any.
    pub(crate) fn search<T: Send>(
        &self,
        py: Python<'_>,
        queries: usize,
        work: impl FnOnce(Resources) -> ecp_core::Result<T> + Send,
    ) -> PyResult<T> {
        if queries > 1 && !self.one_thread {
            return self.watch(py, false, |watch, resources| {
                watch.supervise(|| resources.clone().cancelling(|| work(resources)))
            });
        }
        if queries == 1 && self.report.is_none() {
            return Self::search_one(py, work);
        }
        self.watch(py, false, |_, resources| Ok(work(resources.threads(1))))
    }

    /// Runs one query on this thread, with no [`Watch`] to set up.
    fn search_one<T: Send>(py: Python<'_>, work: impl FnOnce(Resources) -> ecp_core::Result<T> + Send) -> PyResult<T> {
        thread_local! {
            static POLLED: Cell<Option<Instant>> = const { Cell::new(None) };
            static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
            static RESOURCES: Resources = Resources::new().threads(1).cancel_when(interrupted);
        }
        fn interrupted() -> bool {
            let now = Instant::now();
            if POLLED.get().is_some_and(|polled| now - polled < POLL_EVERY) {
                return false;
            }
            let due = POLLED.replace(Some(now)).is_some();
            due && Python::attach(|py| py.check_signals()).map_err(|error| RAISED.set(Some(error))).is_err()
        }
        POLLED.set(None);
        let result = py.detach(|| work(RESOURCES.with(Resources::clone)));
        result.or_raise().map_err(|error| RAISED.take().unwrap_or(error))
    }

    fn watch<T: Send>(
        &self,
        py: Python<'_>,
        commits: bool,
        run: impl FnOnce(&Watch, Resources) -> PyResult<ecp_core::Result<T>> + Send,
    ) -> PyResult<T> {
        let report = self.report.as_ref().map(|report| report.clone_ref(py));
        let (caller, stopped) = (thread::current().id(), AtomicBool::new(false));
        let watch = Arc::new(Watch { caller, report, stopped, news: Mutex::default() });
        // A writer keeps its resources after the call, and must not keep the callback alive through them.
        let (asked, told) = (Arc::downgrade(&watch), Arc::downgrade(&watch));
        let mut resources =
            self.resources.clone().cancel_when(move || asked.upgrade().is_some_and(|watch| watch.should_stop()));
        if self.report.is_some() {
            resources = resources.on_progress(move |step| told.upgrade().iter().for_each(|watch| watch.note(step)));
        }
        let result = py.detach(|| run(&watch, resources))?;
        let raised = lock(&watch.news).raised.take();
        match raised.map_or_else(|| watch.deliver(py), Err) {
            // The work may have committed, so a callback that raised too late to stop it must not say otherwise.
            Err(error) if result.is_ok() && commits && error.is_instance_of::<PyException>(py) => {
                error.write_unraisable(py, None)
            }
            other => other?,
        }
        result.or_raise()
    }
}
