//! Vectors as callers give them: as an array, as a table, or by the paths of files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ecp_core::EmbeddingsSource;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyList, PyTuple};

use crate::array::{BorrowedArray, is_path, read_table};
use crate::error::value_error;
use crate::job::JobOptions;

pub(crate) enum GivenVectors {
    Array(BorrowedArray),
    /// With the paths that they were found by, which for a table are none.
    Opened(Box<EmbeddingsSource<'static>>, Vec<PathBuf>),
}

/// The paths, if `object` is a path or a list of them. They are text, since `pathlib` would drop a slash of a URL.
#[pyfunction]
pub(crate) fn paths_of(object: &Bound<'_, PyAny>) -> PyResult<Option<Vec<OsString>>> {
    Ok(given_paths(object)?.map(|paths| paths.into_iter().map(PathBuf::into_os_string).collect()))
}

fn given_paths(object: &Bound<'_, PyAny>) -> PyResult<Option<Vec<PathBuf>>> {
    let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    if is_list && object.get_item(0).is_ok_and(|first| is_path(&first)) {
        return object.extract().map(Some);
    }
    is_path(object).then(|| Ok(vec![object.extract()?])).transpose()
}

impl GivenVectors {
    /// Files are reached with the resources of `job`, and those of text are parsed into a scratch file in `folder`.
    /// `dim` is that of the index that the vectors are for, if it exists.
    pub(crate) fn open(
        object: &Bound<'_, PyAny>,
        dataset: Option<&str>,
        dim: Option<usize>,
        job: &JobOptions,
        folder: Option<&Path>,
    ) -> PyResult<Self> {
        let Some(paths) = given_paths(object)? else { return Self::of_object(object, dataset) };
        crate::logging::forward();
        let open = || EmbeddingsSource::open_for(&paths, dataset.unwrap_or_default(), dim);
        Ok(Self::Opened(Box::new(job.run(object.py(), |resources| resources.opening(folder, open))?), paths))
    }

    /// An array, an open index, or a table, whose batches are all kept in memory.
    pub(crate) fn of_object(object: &Bound<'_, PyAny>, dataset: Option<&str>) -> PyResult<Self> {
        if let Some(array) = dataset.map_or_else(|| BorrowedArray::plain(object), |_| Ok(None))? {
            return Ok(Self::Array(array));
        }
        let tables = object.py().import("ecp._tables")?;
        let (files, table) = (
            tables.call_method1("files_of", (object,))?.get_item(0)?,
            tables.call_method1("table_of", (object, dataset))?,
        );
        match dataset {
            _ if !files.is(object) => {
                let job =
                    tables.call_method1("job_to_open", (object, [("progress", false)].into_py_dict(object.py())?))?;
                Self::open(&files, dataset, None, job.cast::<JobOptions>()?.get(), None)
            }
            _ if !table.is_none() => Self::of_table(&table.getattr("pieces")?, dataset, None),
            None => BorrowedArray::converted(object).map(Self::Array),
            Some(_) => {
                Err(value_error!("dataset= names an array in a file or a table, but neither was given; drop it"))
            }
        }
    }

    /// As [`read_table`].
    pub(crate) fn of_table(pieces: &Bound<'_, PyAny>, dataset: Option<&str>, folder: Option<&Path>) -> PyResult<Self> {
        Ok(Self::Opened(Box::new(read_table(pieces, dataset.unwrap_or_default(), folder)?), Vec::new()))
    }

    pub(crate) fn read<T>(
        &self,
        work: impl for<'a> FnOnce(&'a EmbeddingsSource<'a>) -> ecp_core::Result<T>,
    ) -> ecp_core::Result<T> {
        match self {
            Self::Array(array) => work(&array.source()?),
            Self::Opened(source, _) => work(source),
        }
    }
}
