//! Holds the lock on an index, and changes it.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, TryLockError};

use ecp_core::{CopyOptions, Filter, IndexWriter, WriterCache};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::error::{OrRaise, value_error};
use crate::filter::filter_of;
use crate::input::OwnedInput;
use crate::job::{JobOptions, lock};
use crate::source::GivenVectors;
use crate::update::{Assignment, update_of};
use crate::values::{ids_of, to_dict};

/// What one writer of an index leaves to the next.
#[pyclass(frozen, module = "ecp._native")]
pub(crate) struct Handover(Mutex<WriterCache>);

/// The library's writer, until it is closed.
#[pyclass(frozen, module = "ecp._native")]
pub(crate) struct HeldWriter {
    writer: Mutex<Option<IndexWriter>>,
    process: u32,
}

impl HeldWriter {
    fn held(&self) -> PyResult<MutexGuard<'_, Option<IndexWriter>>> {
        if self.process != std::process::id() {
            return Err(PyRuntimeError::new_err("the writer belongs to the process that this one was forked from"));
        }
        self.writer.try_lock().or_else(|error| match error {
            TryLockError::WouldBlock => Err(PyRuntimeError::new_err("the writer is in use; call it from one thread")),
            // A panic may have left a change half made, so the writer is closed, which releases its lock.
            TryLockError::Poisoned(poisoned) => {
                let mut slot = poisoned.into_inner();
                *slot = None;
                Ok(slot)
            }
        })
    }

    fn change<T: Send>(
        &self,
        job: &Bound<'_, JobOptions>,
        work: impl FnOnce(&mut IndexWriter) -> ecp_core::Result<T> + Send,
    ) -> PyResult<T> {
        let slot = &mut *self.held()?;
        let writer = slot.take().ok_or_else(|| value_error!("the writer is closed; open another with Index.writer"))?;
        job.get().run(job.py(), |resources| work(slot.insert(writer.resources(resources))))
    }
}

#[pymethods]
impl HeldWriter {
    #[new]
    fn new(
        py: Python<'_>,
        job: &JobOptions,
        path: PathBuf,
        auto_merge: bool,
        auto_retrain: bool,
        auto_compact: bool,
        handover: Option<&Handover>,
    ) -> PyResult<Self> {
        // The caller waits for the lock, so that it can leave its place in the queue meanwhile.
        let resources = job.lasting().timeout(Default::default());
        let open =
            || IndexWriter::open_cached(path, resources, handover.map(|handover| lock(&handover.0)).as_deref_mut());
        let writer = py.detach(open).or_raise()?;
        let writer = writer.auto_merge(auto_merge).auto_retrain(auto_retrain).auto_compact(auto_compact);
        Ok(Self { writer: Mutex::new(Some(writer)), process: std::process::id() })
    }

    fn add<'py>(&self, job: &Bound<'py, JobOptions>, input: &OwnedInput, replace: bool) -> PyResult<Bound<'py, PyAny>> {
        let summary = self
            .change(job, |writer| input.read(|input| if replace { writer.upsert(input) } else { writer.add(input) }))?;
        to_dict(job.py(), &summary)
    }

    fn delete(
        &self,
        job: &Bound<'_, JobOptions>,
        ids: Option<&Bound<'_, PyAny>>,
        conditions: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<u64> {
        let filters =
            [ids.map(ids_of).transpose()?.map(Filter::only), conditions.map(filter_of).transpose()?.flatten()];
        let filter = filters.into_iter().flatten().reduce(Filter::and);
        let filter = filter.ok_or_else(|| value_error!("nothing says which rows to delete; give ids or where="))?;
        self.change(job, |writer| writer.delete_where(&filter))
    }

    fn update(
        &self,
        job: &Bound<'_, JobOptions>,
        ids: Option<&Bound<'_, PyAny>>,
        conditions: Option<&Bound<'_, PyAny>>,
        assignments: Vec<Assignment<'_>>,
    ) -> PyResult<u64> {
        let update = update_of(ids, conditions, assignments)?;
        self.change(job, |writer| writer.update(&update))
    }

    fn drop_attribute(&self, job: &Bound<'_, JobOptions>, name: &str) -> PyResult<()> {
        self.change(job, |writer| writer.drop_attribute(name))
    }

    fn set_meta(&self, job: &Bound<'_, JobOptions>, key: &str, value: &str) -> PyResult<()> {
        self.change(job, |writer| writer.set_meta(key, value))
    }

    /// The name and the type of each attribute, counting what is uncommitted.
    fn attributes(&self) -> PyResult<Vec<(String, Option<&'static str>)>> {
        let writer = self.held()?;
        let attributes = writer.iter().flat_map(IndexWriter::attributes);
        Ok(attributes.map(|attribute| (attribute.name.clone(), attribute.kind.map(Into::into))).collect())
    }

    fn compact(&self, job: &Bound<'_, JobOptions>, retrain: bool) -> PyResult<()> {
        self.change(job, if retrain { IndexWriter::retrain } else { IndexWriter::compact })
    }

    fn optimize(&self, job: &Bound<'_, JobOptions>) -> PyResult<()> {
        self.change(job, IndexWriter::optimize)
    }

    fn relink(&self, job: &Bound<'_, JobOptions>, files: Vec<PathBuf>, dataset: &str) -> PyResult<()> {
        self.change(job, |writer| writer.relink(&files, dataset))
    }

    fn calibrate(
        &self,
        job: &Bound<'_, JobOptions>,
        queries: &Bound<'_, PyAny>,
        dataset: Option<&str>,
    ) -> PyResult<()> {
        let queries = GivenVectors::open(queries, dataset, None, job.get(), None)?;
        self.change(job, |writer| queries.read(|queries| writer.calibrate(queries)))
    }

    fn commit(&self, job: &Bound<'_, JobOptions>, tag: Option<String>) -> PyResult<u64> {
        self.change(job, |writer| {
            tag.into_iter().for_each(|tag| writer.set_tag(tag));
            writer.commit()
        })
    }

    /// Discards what is uncommitted, and releases the lock.
    fn close(&self, py: Python<'_>) -> PyResult<Option<Handover>> {
        let writer = self.held()?.take();
        Ok(py.detach(|| writer?.into_cache().ok()).map(|cache| Handover(Mutex::new(cache))))
    }
}

/// Copies the newest commit of the index at `path` to `dest`.
#[pyfunction]
pub(crate) fn copy<'py>(
    job: &Bound<'py, JobOptions>,
    path: PathBuf,
    dest: PathBuf,
    force: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let copy = |resources| ecp_core::copy(path, dest, &CopyOptions::new().force(force).resources(resources));
    to_dict(job.py(), &job.get().run(job.py(), copy)?)
}

/// For a forked child: closes its share of its parent's locks.
#[pyfunction]
pub(crate) fn leave_locks_to_parent() {
    ecp_core::leave_locks_to_parent();
}

impl Drop for HeldWriter {
    fn drop(&mut self) {
        // Dropping a writer removes its uncommitted files, which in a forked child are still the parent's.
        if self.process != std::process::id() {
            std::mem::forget(lock(&self.writer).take());
        }
    }
}
