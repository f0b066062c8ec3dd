//! The result of `Index.dedup`.

use std::sync::OnceLock;

use ecp_core::{DuplicateRow, Id, IdKind, counted};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::OrRaise;
use crate::hits::{cached, id_array};
use crate::stream::capsule;
use crate::values::to_dict;

/// Each row's group, in the order of insertion. Its arrays are made when they are first asked for.
///
/// pyarrow, polars and DuckDB take it as a table of `id`, `group` and `keep`.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Duplicates {
    found: ecp_core::Duplicates,
    kind: IdKind,
    ids: OnceLock<Py<PyAny>>,
    group: OnceLock<Py<PyAny>>,
    keep: OnceLock<Py<PyArray1<bool>>>,
}

impl Duplicates {
    pub(crate) fn new(found: ecp_core::Duplicates, kind: IdKind) -> Self {
        let (ids, group, keep) = Default::default();
        Self { found, kind, ids, group, keep }
    }

    fn column<T: Send>(&self, py: Python<'_>, cell: fn(DuplicateRow) -> T) -> PyResult<Vec<T>> {
        py.detach(|| self.found.rows().map(|row| row.map(cell)).collect::<ecp_core::Result<_>>()).or_raise()
    }
}

#[pymethods]
impl Duplicates {
    /// The id of each row: uint64, or objects for text ids.
    #[getter]
    fn ids(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        cached(&self.ids, || id_array(py, &self.column(py, |row| row.id)?, self.kind))
    }

    /// For each row, the id of the row that its group keeps.
    #[getter]
    fn group(&self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
        cached(&self.group, || id_array(py, &self.column(py, |row| row.group)?, self.kind))
    }

    /// For each row, whether it is kept.
    #[getter]
    fn keep(&self, py: Python<'_>) -> PyResult<&Py<PyArray1<bool>>> {
        cached(&self.keep, || Ok(PyArray1::from_vec(py, self.column(py, |row| row.keep)?).unbind()))
    }

    /// The ids that are not kept, for `delete` and `exclude=`.
    #[getter]
    fn dropped(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        id_array(py, &py.detach(|| self.found.dropped().collect::<ecp_core::Result<Vec<Id>>>()).or_raise()?, self.kind)
    }

    /// The counts of `rows`, `groups`, `duplicate_groups` and rows `dropped`, and the `largest` groups.
    #[getter]
    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_dict(py, self.found.summary())
    }

    fn __len__(&self) -> usize {
        self.found.summary().rows as usize
    }

    fn __repr__(&self) -> String {
        let summary = self.found.summary();
        let (rows, groups) = (counted(summary.rows, "row"), counted(summary.groups, "group"));
        format!("<ecp.Duplicates: {rows} in {groups}, {} to drop>", summary.dropped)
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        capsule(py, || self.found.to_arrow())
    }
}
