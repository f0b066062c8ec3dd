//! Reads the rows that pass a filter, a batch at a time.

use std::sync::{Mutex, MutexGuard};

use ecp_core::{EmbeddingDtype, IdKind, Index, Metric};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyList};

use crate::error::OrRaise;
use crate::hits::id_array;
use crate::stream::capsule;
use crate::values::value_to_python;

/// The shape and the type in which an index hands its rows to numpy.
#[derive(Clone, Copy)]
pub(crate) struct RowForm {
    len: usize,
    /// The type of packed bits.
    bytes: Option<EmbeddingDtype>,
}

impl RowForm {
    pub(crate) fn of(index: &Index) -> Self {
        Self { len: index.row_len(), bytes: (index.metric() == Metric::Hamming).then(|| index.dtype()) }
    }

    pub(crate) fn matrix(self, py: Python<'_>, values: Vec<f32>) -> PyResult<Bound<'_, PyAny>> {
        let shape = [values.len() / self.len, self.len];
        let matrix = PyArray1::from_vec(py, values).reshape(shape)?.into_any();
        match self.bytes {
            Some(EmbeddingDtype::Int8) => matrix.call_method1("astype", ("int8",)),
            Some(_) => matrix.call_method1("astype", ("uint8",)),
            None => Ok(matrix),
        }
    }
}

/// Yields rows in the order of insertion, as `RowBatch`es. It keeps the commit that it was made on.
///
/// pyarrow, polars and DuckDB take it as a table of `id` and the fields, which leaves the scan where it was.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct Scan {
    scan: Mutex<ecp_core::Scan>,
    kind: IdKind,
    form: RowForm,
}

impl Scan {
    pub(crate) fn new(scan: ecp_core::Scan, index: &Index) -> Self {
        Self { scan: Mutex::new(scan), kind: index.id_kind(), form: RowForm::of(index) }
    }

    fn held(&self) -> PyResult<MutexGuard<'_, ecp_core::Scan>> {
        self.scan.try_lock().map_err(|_| PyRuntimeError::new_err("the scan is in use; give each thread its own"))
    }
}

#[pymethods]
impl Scan {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<RowBatch>> {
        py.check_signals()?;
        let scan = &mut *self.held()?;
        let Some(batch) = py.detach(|| scan.next().transpose()).or_raise()? else { return Ok(None) };
        let attrs = PyDict::new(py);
        for (attribute, values) in scan.fields().zip(batch.fields()) {
            let values = values.iter().map(|value| value_to_python(py, value)).collect::<PyResult<Vec<_>>>()?;
            attrs.set_item(&attribute.name, PyList::new(py, values)?)?;
        }
        Ok(Some(RowBatch { ids: id_array(py, batch.ids(), self.kind)?, attrs: attrs.unbind(), batch, form: self.form }))
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (scan, _) = (self.held()?.clone(), requested_schema);
        capsule(py, || scan.into_arrow())
    }
}

/// Rows that a scan yields together. pyarrow, polars and DuckDB take it as a table of `id` and the fields.
#[pyclass(frozen, module = "ecp")]
pub(crate) struct RowBatch {
    /// The ids: uint64, or objects for text ids.
    #[pyo3(get)]
    ids: Py<PyAny>,
    /// For each attribute that `fields=` named, a list of its values.
    #[pyo3(get)]
    attrs: Py<PyDict>,
    batch: ecp_core::RowBatch,
    form: RowForm,
}

#[pymethods]
impl RowBatch {
    /// The vectors as a matrix of float32, or of packed bits. They are read each time that they are asked for.
    #[getter]
    fn vectors<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let values = py.detach(|| self.batch.vectors()).or_raise()?;
        self.form.matrix(py, values)
    }

    fn __len__(&self) -> usize {
        self.batch.ids().len()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("RowBatch(ids={}, attrs={})", self.ids.bind(py).repr()?, self.attrs.bind(py).keys().repr()?))
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        capsule(py, || self.batch.scan().into_arrow())
    }
}
