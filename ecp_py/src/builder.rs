//! Builds an index, whole or a stage at a time.

use std::path::PathBuf;

use ecp_core::{BuildSummary, IndexBuilder, IndexWriter};
use pyo3::prelude::*;

use crate::error::{OrRaise, value_error};
use crate::input::Input;
use crate::job::Job;
use crate::source::Source;
use crate::values::{count_of, named};

/// The options of a new index.
#[pyclass(frozen, module = "ecp._native")]
pub(crate) struct Builder(IndexBuilder);

pub(crate) fn warn_of_skipped(rows: u64) {
    if rows > 0 {
        log::warn!("skipped {rows} invalid rows");
    }
}

pub(crate) fn report(summary: BuildSummary) {
    warn_of_skipped(summary.skipped);
    log::info!("built an index of {} rows, with {} duplicates dropped", summary.rows, summary.duplicates);
}

#[pymethods]
impl Builder {
    #[new]
    #[pyo3(signature = (*, metric=None, store=None, leaf_size=None, levels=None, leaders=None, centroids=None, seed=None, force=false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        metric: Option<&str>,
        store: Option<&str>,
        leaf_size: Option<&Bound<'_, PyAny>>,
        levels: Option<&Bound<'_, PyAny>>,
        leaders: Option<&str>,
        centroids: Option<&Bound<'_, PyAny>>,
        seed: Option<&Bound<'_, PyAny>>,
        force: bool,
    ) -> PyResult<Self> {
        let count = |name, value: Option<&Bound<'_, PyAny>>| value.map(|value| count_of(name, value)).transpose();
        let mut builder = IndexBuilder::new().force(force).seed(count("seed", seed)?.unwrap_or(0) as u64);
        builder = named(metric)?.into_iter().fold(builder, IndexBuilder::metric);
        builder = named(store)?.into_iter().fold(builder, IndexBuilder::store);
        builder = named(leaders)?.into_iter().fold(builder, IndexBuilder::leaders);
        builder = count("leaf_size", leaf_size)?.into_iter().fold(builder, IndexBuilder::leaf_size);
        builder = count("levels", levels)?.into_iter().fold(builder, IndexBuilder::levels);
        let Some(centroids) = centroids else { return Ok(Self(builder)) };
        if leaders.is_some() {
            return Err(value_error!("leaders and centroids each say where the leaves come from; give only one"));
        }
        let source = Source::open(centroids, None)?;
        centroids.py().detach(|| source.read(|source| builder.centroids(source))).map(Self).or_raise()
    }

    /// Fails as a build at `path` would, for a wrong option or for what is there.
    fn check(&self, path: PathBuf) -> PyResult<()> {
        self.0.check(path).or_raise()
    }

    /// Builds an index of `input`.
    fn write(&self, py: Python<'_>, job: &Job, input: &Input, path: PathBuf) -> PyResult<()> {
        job.run(py, |resources| input.read(|input| self.0.clone().resources(resources).write(input, path))).map(report)
    }

    /// Commits an index with no rows.
    fn create(&self, path: PathBuf, dim: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, dim) = (dim.py(), count_of("dim", dim)?);
        py.detach(|| IndexWriter::create(path, dim, &self.0).map(drop)).or_raise()
    }

    /// Plans a build in stages, and returns the number of tasks in each and the plan's id.
    fn plan(&self, py: Python<'_>, job: &Job, input: &Input, path: PathBuf, parts: usize) -> PyResult<(usize, u64)> {
        job.run(py, |resources| {
            input
                .read(|input| self.0.clone().resources(resources).plan(input, path, parts))
                .map(|plan| (plan.parts(), plan.id()))
        })
    }
}
