//! Builds an index, whole or a stage at a time.

use std::path::PathBuf;

use ecp_core::{BuildSummary, IndexBuilder, IndexWriter, counted};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{OrRaise, type_error, unknown_option};
use crate::input::OwnedInput;
use crate::job::JobOptions;
use crate::source::GivenVectors;
use crate::values::{count_of, named};

/// The options of a new index.
#[pyclass(frozen, module = "ecp._native")]
pub(crate) struct Builder(pub(crate) IndexBuilder);

pub(crate) fn report(summary: BuildSummary) {
    let (rows, duplicates) = (counted(summary.rows, "row"), counted(summary.duplicates, "duplicate"));
    log::info!("built an index of {rows}, with {duplicates} dropped");
}

#[pymethods]
impl Builder {
    /// `job` opens any file of centroids.
    #[new]
    #[pyo3(signature = (job, **options))]
    fn new(job: &JobOptions, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mut builder = IndexBuilder::new();
        for (name, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            builder = match name.extract()? {
                "metric" => builder.metric(named("metric", &value)?),
                "store" => builder.store(named::<ecp_core::Store>("store", &value)?),
                "leaf_size" => builder.leaf_size(count_of("leaf_size", &value)?),
                "leaves" => builder.leaves(count_of("leaves", &value)?),
                "levels" => builder.levels(count_of("levels", &value)?),
                "leaders" => builder.leaders(named("leaders", &value)?),
                "seed" => builder.seed(count_of("seed", &value)? as u64),
                "force" => builder.force(value.extract().map_err(|_| type_error("force must be a bool", &value))?),
                "in_place" => {
                    builder.in_place(value.extract().map_err(|_| type_error("in_place must be a bool", &value))?)
                }
                "meta" => {
                    let pairs = value
                        .call_method0("items")
                        .and_then(|items| items.try_iter()?.map(|pair| pair?.extract()).collect());
                    let pairs: Vec<(String, String)> =
                        pairs.map_err(|_| type_error("meta must be a dict of text to text", &value))?;
                    pairs.into_iter().fold(builder, |builder, (key, value)| builder.meta(key, value))
                }
                "centroids" => {
                    let rows = GivenVectors::open(&value, None, None, job, None)?;
                    value.py().detach(|| rows.read(|rows| builder.centroids(rows))).or_raise()?
                }
                name => return Err(unknown_option(name)),
            };
        }
        Ok(Self(builder))
    }

    /// Fails as a build at `path` would, for a wrong option or for what is there.
    fn check(&self, py: Python<'_>, job: &JobOptions, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.clone().resources(job.lasting()).check(path)).or_raise()
    }

    /// Builds an index of `input`.
    fn write(&self, py: Python<'_>, job: &JobOptions, input: &OwnedInput, path: PathBuf) -> PyResult<()> {
        job.run(py, |resources| input.read(|input| self.0.clone().resources(resources).write(input, path))).map(report)
    }

    /// Commits an index with no rows.
    fn create(&self, job: &JobOptions, path: PathBuf, dim: &Bound<'_, PyAny>, attrs: Vec<String>) -> PyResult<()> {
        let (py, dim) = (dim.py(), count_of("dim", dim)?);
        job.run(py, |resources| {
            IndexWriter::create_with(path, dim, &self.0.clone().resources(resources), &attrs).map(drop)
        })
    }

    /// Plans a build in stages, and returns the number of tasks in each and the plan's id.
    fn plan(
        &self,
        py: Python<'_>,
        job: &JobOptions,
        input: &OwnedInput,
        path: PathBuf,
        parts: usize,
    ) -> PyResult<(usize, u64)> {
        job.run(py, |resources| {
            input
                .read(|input| self.0.clone().resources(resources).plan(input, path, parts))
                .map(|plan| (plan.parts(), plan.id()))
        })
    }
}
