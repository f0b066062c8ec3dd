//! Hands tables to pyarrow, polars and DuckDB, through Arrow's PyCapsule interface.

use ecp_core::ArrowStream;
use ecp_core::arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::OrRaise;

/// What `__arrow_c_stream__` returns. The interface lets it ignore a requested schema.
pub(crate) fn capsule(
    py: Python<'_>,
    stream: impl FnOnce() -> ecp_core::Result<ArrowStream> + Send,
) -> PyResult<Bound<'_, PyCapsule>> {
    let stream = FFI_ArrowArrayStream::new(Box::new(py.detach(stream).or_raise()?));
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}
