//! Vectors as callers give them: in memory, or by the paths of files.

use std::path::PathBuf;

use ecp_core::EmbeddingsSource;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::array::BorrowedArray;
use crate::error::value_error;
use crate::job::JobOptions;

pub(crate) enum GivenVectors {
    Array(BorrowedArray),
    /// With the paths that they were found by.
    Files(Box<EmbeddingsSource<'static>>, Vec<PathBuf>),
}

/// The paths, if `object` is a path or a list of them.
#[pyfunction]
pub(crate) fn paths_of(object: &Bound<'_, PyAny>) -> PyResult<Option<Vec<PathBuf>>> {
    let is_path = |object: &Bound<'_, PyAny>| {
        object.is_instance_of::<PyString>() || object.hasattr(intern!(object.py(), "__fspath__")).unwrap_or(false)
    };
    let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    if is_list && object.get_item(0).is_ok_and(|first| is_path(&first)) {
        return object.extract().map(Some);
    }
    is_path(object).then(|| Ok(vec![object.extract()?])).transpose()
}

impl GivenVectors {
    pub(crate) fn open(object: &Bound<'_, PyAny>, dataset: Option<&str>) -> PyResult<Self> {
        match (paths_of(object)?, dataset) {
            (Some(paths), _) => {
                crate::logging::forward();
                let open = |_| EmbeddingsSource::open_many(&paths, dataset.unwrap_or_default());
                Ok(Self::Files(Box::new(JobOptions::default().run(object.py(), open)?), paths))
            }
            (None, None) => BorrowedArray::borrow(object).map(Self::Array),
            (None, Some(_)) => Err(value_error!("dataset= names an array in a file, but no path was given; drop it")),
        }
    }

    pub(crate) fn read<T>(
        &self,
        work: impl for<'a> FnOnce(&'a EmbeddingsSource<'a>) -> ecp_core::Result<T>,
    ) -> ecp_core::Result<T> {
        match self {
            Self::Array(array) => work(&array.source()?),
            Self::Files(files, _) => work(files),
        }
    }
}
