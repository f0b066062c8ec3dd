//! What `ecp.distributed` asks of the library.

use std::path::PathBuf;

use ecp_core::{EcpError, HitsWriter, IdKind, Index, OpenOptions, Plan, RemoteFolder, SearchOptions, WriteOptions};
use pyo3::prelude::*;

use crate::builder::report;
use crate::error::OrRaise;
use crate::job::JobOptions;
use crate::source::GivenVectors;

/// Runs one task of the plan `id` at `path`: a step of training, `encode`, `merge` or `commit`.
#[pyfunction]
pub(crate) fn run_task(
    py: Python<'_>,
    job: &JobOptions,
    path: PathBuf,
    id: u64,
    stage: &str,
    part: usize,
) -> PyResult<()> {
    job.run(py, |resources| {
        let plan = Plan::open(&path)?;
        if plan.id() != id {
            return Err(EcpError::InvalidInput(format!(
                "{}: another build has been planned here since this one began; give each build its own folder",
                path.display()
            )));
        }
        match stage {
            "encode" => plan.encode(part, &resources),
            "merge" => plan.merge(part, &resources),
            "commit" => plan.commit(&resources).map(report),
            step => plan.train(step.parse()?, part, &resources),
        }
    })
}

/// A hash that changes when the files of `vectors` do.
#[pyfunction]
pub(crate) fn fingerprint(
    job: &JobOptions,
    vectors: &Bound<'_, PyAny>,
    dataset: Option<&str>,
) -> PyResult<Option<u64>> {
    let (py, vectors) = (vectors.py(), GivenVectors::open(vectors, dataset, None, job, None)?);
    py.detach(|| vectors.read(|vectors| Ok(vectors.fingerprint()))).or_raise()
}

/// The names in a folder of a bucket.
#[pyfunction]
pub(crate) fn remote_names(py: Python<'_>, job: &JobOptions, folder: PathBuf) -> PyResult<Vec<String>> {
    job.run(py, |resources| RemoteFolder(&folder, &resources).names())
}

/// Replaces the files `earlier` of a folder in a bucket by the files `names` of its subfolder `draft`.
#[pyfunction]
pub(crate) fn publish_remote(
    py: Python<'_>,
    job: &JobOptions,
    folder: PathBuf,
    draft: &str,
    names: Vec<String>,
    earlier: Vec<String>,
) -> PyResult<()> {
    job.run(py, |resources| RemoteFolder(&folder, &resources).publish(draft, &names, &earlier))
}

/// Removes the files in a folder of a bucket.
#[pyfunction]
pub(crate) fn clear_remote(py: Python<'_>, job: &JobOptions, folder: PathBuf) -> PyResult<()> {
    job.run(py, |resources| RemoteFolder(&folder, &resources).clear())
}

/// Fails unless hits with `fields` may replace each of `paths`. Nothing is changed.
#[pyfunction]
pub(crate) fn check_hits_files(
    job: &Bound<'_, JobOptions>,
    paths: Vec<PathBuf>,
    index: PathBuf,
    queries: Option<&Bound<'_, PyAny>>,
    dataset: Option<&str>,
    fields: Vec<String>,
    force: bool,
) -> PyResult<()> {
    let queries = queries.map(|queries| GivenVectors::open(queries, dataset, None, job.get(), None)).transpose()?;
    job.get().run(job.py(), |resources| {
        let index = Index::open_with(index, &OpenOptions::new().resources(resources.clone()))?;
        let options = SearchOptions::default().fields(&fields).resources(resources);
        let mut write = WriteOptions::new().force(force);
        if let Some(queries) = queries {
            write = queries.read(|queries| index.check_queries(queries).map(|()| write.source(queries)))?;
        }
        let check = |path| HitsWriter::to_file_with(path, None, IdKind::U64, &index, &options, &write).map(drop);
        paths.iter().try_for_each(check)
    })
}
