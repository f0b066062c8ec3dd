//! Reads counts, sizes and names from arguments.

use std::str::FromStr;

use ecp_core::{EcpError, parse_size};
use pyo3::prelude::*;

use crate::error::{OrRaise, type_error, value_error};

/// An integer that is not negative, given as the argument `name`.
pub(crate) fn count_of(name: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
    value.extract().map_err(|_| match value.hasattr("__index__") {
        Ok(true) => value_error!("{name} is {value}; give an integer from 0 to {}", usize::MAX),
        _ => type_error(&format!("{name} must be an integer"), value),
    })
}

/// Bytes, from a number of them or from text such as `"512MiB"`.
pub(crate) fn size_of(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    parse_size(value.str()?.to_str()?).or_raise()
}

/// One of the library's names, such as that of a metric, given as the argument `name`.
pub(crate) fn named<T: FromStr<Err = EcpError>>(name: &str, value: &Bound<'_, PyAny>) -> PyResult<T> {
    value.extract::<&str>().map_err(|_| type_error(&format!("{name} must be text"), value))?.parse().or_raise()
}
