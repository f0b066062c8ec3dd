//! Turns the library's errors into Python's exceptions.

use std::io;

use ecp_core::EcpError;
use pyo3::create_exception;
use pyo3::exceptions::{PyFileNotFoundError, PyKeyboardInterrupt, PyOSError, PyValueError};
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
    pyo3::exceptions::PyTypeError::new_err(format!("{wanted}, not {name}"))
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, EcpError> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            let message = with_keywords(&error.to_string());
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

/// The library words its advice as flags. This words it as keyword arguments.
pub(crate) fn with_keywords(message: &str) -> String {
    const PHRASES: [(&str, &str); 6] = [
        (" --force", " force=True"),
        (" --replace", " replace=True"),
        (" --skip-invalid", " skip_invalid=True"),
        (" --ids or --ids-file", " ids="),
        (" --on-duplicate first or last", " on_duplicate=\"first\" or \"last\""),
        (" another --output", " another path"),
    ];
    const WITH_VALUE: [&str; 3] = ["memory", "metric", "store"];
    const BARE: [&str; 9] =
        ["attrs", "centroids", "dataset", "fields", "ids", "leaf-size", "meta", "queries", "temp-dir"];
    let word_end = |text: &str| text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(text.len());
    let message = PHRASES.iter().fold(message.to_owned(), |text, (flag, keyword)| text.replace(flag, keyword));
    let mut pieces = message.split(" --");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| match piece.split_at(word_end(piece)) {
        (flag, rest) if WITH_VALUE.contains(&flag) && rest.starts_with(' ') => {
            let (value, rest) = rest[1..].split_at(word_end(&rest[1..]));
            format!("{text} {flag}={value:?}{rest}")
        }
        (flag, rest) if BARE.contains(&flag) => format!("{text} {}={rest}", flag.replace('-', "_")),
        _ => format!("{text} --{piece}"),
    })
}
