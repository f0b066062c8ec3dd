//! Turns the library's errors into Python's exceptions.

use std::io;

use ecp_core::EcpError;
use pyo3::create_exception;
use pyo3::exceptions::{PyFileNotFoundError, PyKeyboardInterrupt, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;

create_exception!(ecp, CorruptError, PyOSError, "An index is damaged.");
create_exception!(ecp, LockedError, PyOSError, "Another writer holds the index.");

/// Formats a `ValueError`.
macro_rules! value_error {
    ($($message:tt)*) => { pyo3::exceptions::PyValueError::new_err(format!($($message)*)) };
}
pub(crate) use value_error;

/// A `TypeError` that says what was `wanted`, and names the type that came instead.
pub(crate) fn type_error(wanted: &str, found: &Bound<'_, PyAny>) -> PyErr {
    let name = found.get_type().name().map_or_else(|_| "that".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{wanted}, not {name}"))
}

/// For a keyword that `_types.py` declares, but that nothing here applies.
pub(crate) fn unknown_option(name: &str) -> PyErr {
    PyTypeError::new_err(format!("unknown option {name:?}"))
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, EcpError> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let message = error.to_string();
            match error {
                EcpError::NotFound(_) => PyFileNotFoundError::new_err(message),
                EcpError::InvalidInput(_) | EcpError::Unsupported(_) => PyValueError::new_err(message),
                EcpError::Corrupt(_) => CorruptError::new_err(message),
                EcpError::Locked(_) => LockedError::new_err(message),
                EcpError::Cancelled => PyKeyboardInterrupt::new_err(()),
                // Given an errno, `OSError` picks its own subclass, such as `PermissionError`.
                EcpError::Store { source, .. } => match source.downcast_ref().and_then(io::Error::raw_os_error) {
                    Some(errno) => PyOSError::new_err((errno, message)),
                    None => PyOSError::new_err(message),
                },
                _ => PyOSError::new_err(message),
            }
        })
    }
}
