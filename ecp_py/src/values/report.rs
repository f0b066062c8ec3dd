//! Hands the library's reports to Python.

use pyo3::prelude::*;

use crate::error::value_error;

/// A report as the dict that the command's JSON would load as.
pub(crate) fn to_dict<'py>(py: Python<'py>, report: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_string(report).map_err(|error| value_error!("the report cannot be written: {error}"))?;
    py.import("json")?.call_method1("loads", (json,))
}
