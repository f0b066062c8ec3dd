//! Keeps a failed request from being taken for an answer.
//!
//! Finding files asks many questions whose "no" is harmless, and decoders report any failed read as damage.

use std::io::{self, ErrorKind};
use std::path::Path;

use parking_lot::Mutex;

use crate::error::{EcpError, Result, invalid};

pub(crate) fn changed(path: &Path) -> EcpError {
    invalid!("{}: changed while it was being read; run the command again when nothing is writing to it", path.display())
}

/// The calls that are being watched, and the first failure since there were none.
#[derive(Default)]
pub(super) struct Failures(Mutex<(usize, Option<EcpError>)>);

fn duplicate(error: &EcpError) -> EcpError {
    match error {
        EcpError::Cancelled => EcpError::Cancelled,
        EcpError::Unsupported(message) => EcpError::Unsupported(message.clone()),
        EcpError::Store { context, source } => {
            let kind = source.downcast_ref::<io::Error>().map_or(ErrorKind::Other, io::Error::kind);
            EcpError::Store { context: context.clone(), source: io::Error::new(kind, source.to_string()).into() }
        }
        other => invalid!("{other}"),
    }
}

impl Failures {
    pub(super) fn watch<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Watch<'f>(&'f Failures);
        impl Drop for Watch<'_> {
            fn drop(&mut self) {
                let (watched, first) = &mut *self.0.0.lock();
                *watched -= 1;
                first.take_if(|_| *watched == 0);
            }
        }
        self.0.lock().0 += 1;
        let (_watch, outcome) = (Watch(self), work());
        self.0.lock().1.as_ref().map_or(outcome, |failure| Err(duplicate(failure)))
    }

    /// Returns `error` in a form that passes through a reader.
    pub(super) fn note(&self, error: EcpError) -> io::Error {
        if let (1.., first @ None) = &mut *self.0.lock() {
            *first = Some(duplicate(&error));
        }
        io::Error::other(error)
    }

    /// Fails once a request has, so that a store that is down is waited for only once.
    pub(super) fn so_far(&self) -> io::Result<()> {
        self.0.lock().1.as_ref().map_or(Ok(()), |failure| Err(io::Error::other(duplicate(failure))))
    }
}
