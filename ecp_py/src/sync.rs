//! Makes an index match its files.

use std::path::PathBuf;

use ecp_core::{OnDuplicate, SyncOptions};
use pyo3::prelude::*;

use crate::builder::Builder;
use crate::error::OrRaise;
use crate::job::JobOptions;
use crate::values::to_dict;

/// The keywords of `ecp.sync` that are neither resources nor options of the index.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct SyncKeywords {
    dataset: String,
    ids: Option<String>,
    attrs: Vec<String>,
    ids_file: Vec<PathBuf>,
    numbered: bool,
    skip_invalid: bool,
    on_duplicate: Option<String>,
    delete: bool,
    dry_run: bool,
    auto_compact: bool,
    tag: Option<String>,
}

/// Syncs the index at `path` with `files`, and returns the summary.
#[pyfunction]
pub(crate) fn sync<'py>(
    job: &Bound<'py, JobOptions>,
    builder: &Builder,
    files: Vec<PathBuf>,
    path: PathBuf,
    given: SyncKeywords,
) -> PyResult<Bound<'py, PyAny>> {
    let rule = given.on_duplicate.map(|rule| rule.parse::<OnDuplicate>()).transpose().or_raise()?;
    let options = SyncOptions::new().dataset(given.dataset).attrs(&given.attrs).ids_file(&given.ids_file);
    let options = options.numbered(given.numbered).skip_invalid(given.skip_invalid);
    let options = options.delete(given.delete).dry_run(given.dry_run).auto_compact(given.auto_compact);
    let options = given.ids.into_iter().fold(options, SyncOptions::ids);
    let options =
        given.tag.into_iter().fold(rule.into_iter().fold(options, SyncOptions::on_duplicate), SyncOptions::tag);
    let sync = |resources| ecp_core::sync(&files, path, &options.builder(builder.0.clone().resources(resources)));
    to_dict(job.py(), &job.get().run(job.py(), sync)?)
}
