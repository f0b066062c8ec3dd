//! Turns errors into messages and exit codes.

use std::io::{self, Write};
use std::path::Path;

use ecp_core::{EcpError, printable};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    /// Wrong usage or bad input.
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self { code: 2, message: printable(&message.into()).into_owned() }
    }

    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::of_io(format!("{}: cannot {action}: {error}", path.display()), Some(error))
    }

    /// A reader that closes the pipe, as `head` does, has all that it wanted.
    fn of_io(message: String, cause: Option<&io::Error>) -> Self {
        Self { code: u8::from(cause.is_none_or(|cause| cause.kind() != io::ErrorKind::BrokenPipe)), message }
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.code == 0
    }

    /// Names the file that the library did not know the bytes came from.
    pub(crate) fn about(self, path: &Path) -> Self {
        Self { message: format!("{}: {}", path.display(), self.message), ..self }
    }

    /// Prints the message, and returns the exit code.
    pub(crate) fn report(self) -> u8 {
        for line in self.message.lines().filter(|_| !self.is_closed_pipe()) {
            let _ = writeln!(io::stderr(), "error: {}", printable(line));
        }
        self.code
    }
}

impl From<EcpError> for Failure {
    fn from(error: EcpError) -> Self {
        // Only damage is reported a line for each file. Any other line break is part of a user's text.
        let message = error.to_string();
        let message = if matches!(error, EcpError::Corrupt(_)) { message } else { printable(&message).into_owned() };
        match error {
            EcpError::NotFound(_) | EcpError::InvalidInput(_) | EcpError::Unsupported(_) => Self::usage(message),
            EcpError::Cancelled => Self { code: 130, message: "interrupted; no index was changed".to_owned() },
            EcpError::Store { source, .. } => Self::of_io(message, source.downcast_ref()),
            _ => Self { code: 1, message },
        }
    }
}
