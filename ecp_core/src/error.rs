//! The one error type of the library.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// A `Result` whose error is an [`EcpError`].
pub type Result<T, E = EcpError> = std::result::Result<T, E>;

/// Why a call failed. Each message names the file, the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EcpError {
    /// A file, folder, index, array or id does not exist.
    #[error("{0}")]
    NotFound(String),
    /// An argument or an input file is not what the call needs.
    #[error("{0}")]
    InvalidInput(String),
    /// The operating system or a storage library failed.
    #[error("{context}: {source}")]
    #[non_exhaustive]
    Store {
        /// What was being done, and to which file.
        context: String,
        /// The underlying failure.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// An index is damaged.
    #[error("{0}")]
    Corrupt(String),
    /// Another writer holds the index.
    #[error("{0}")]
    Locked(String),
    /// The file is sound, but uses something that this version cannot read.
    #[error("{0}")]
    Unsupported(String),
    /// The caller's cancel callback asked to stop.
    #[error("cancelled")]
    Cancelled,
}

impl EcpError {
    /// A failure of `action` ("read", "create") on `path`.
    pub(crate) fn io(action: &str, path: &Path, source: io::Error) -> Self {
        // A back end may have found the error already.
        source.downcast().unwrap_or_else(|source: io::Error| Self::Store {
            context: format!("{}: cannot {action}", path.display()),
            source: Box::new(source),
        })
    }

    /// Damage to the index file at `path`.
    pub(crate) fn corrupt(path: &Path, cause: impl Display) -> Self {
        Self::Corrupt(format!("{}: {cause}; restore the index from a copy, or build it again", path.display()))
    }
}

/// Attaches the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|source| EcpError::io(action, path, source))
    }
}

/// Formats an [`EcpError::InvalidInput`].
macro_rules! invalid {
    ($($message:tt)*) => { $crate::error::EcpError::InvalidInput(format!($($message)*)) };
}
pub(crate) use invalid;
