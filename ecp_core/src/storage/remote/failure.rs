//! Why a request failed, in words that hold no secret, and whether to try it again.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

/// The pause before the first retry. It doubles each time, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// Another try may succeed.
    Passing,
    /// The same, but the try has taken long.
    Silent,
    /// The file is not the version that the request named.
    Changed,
    Lasting(ErrorKind),
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Failure {
    pub(super) fault: Fault,
    pub(super) cause: String,
}

/// An error and its causes. An `io::Error` hides the one that it wraps from `source`.
pub(super) fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

impl Failure {
    pub(super) fn new(fault: Fault, cause: impl ToString) -> Self {
        Self { fault, cause: cause.to_string() }
    }

    pub(super) fn may_pass(&self) -> bool {
        matches!(self.fault, Fault::Passing | Fault::Silent)
    }

    pub(super) fn changed() -> Self {
        Self::new(Fault::Changed, "the file has changed since it was opened")
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some(failure) = chain(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        // What is left is a reply that makes no sense, or a token that cannot be read. Outer errors repeat the URL.
        let cause = chain(&error).last().map(ToString::to_string).unwrap_or_default();
        let is_token = cause.contains("token file");
        Self::new(if is_token { Fault::Lasting(ErrorKind::PermissionDenied) } else { Fault::Passing }, cause)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Fault::Lasting(ErrorKind::Other), error)
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.fault {
            Fault::Lasting(kind) => kind,
            Fault::Silent => ErrorKind::TimedOut,
            Fault::Passing | Fault::Changed => ErrorKind::Other,
        };
        Self::new(kind, failure)
    }
}

/// Whether a request failed because the file is no longer the version that it named.
pub(super) fn is_changed(error: &io::Error) -> bool {
    chain(error).filter_map(|cause| cause.downcast_ref::<Failure>()).any(|failure| failure.fault == Fault::Changed)
}

/// Counts the tries of one request.
pub(super) struct Backoff {
    retries: u32,
    spent: u32,
    tries: u32,
}

impl Backoff {
    pub(super) fn new(retries: u32) -> Self {
        Self { retries, spent: 0, tries: 0 }
    }

    /// Pauses before another try, or gives up. A timeout counts as two retries, since it has taken its own time.
    pub(super) async fn after(&mut self, mut failure: Failure) -> io::Result<()> {
        self.tries += 1;
        let cost = if failure.fault == Fault::Silent { self.retries.clamp(1, 2) } else { 1 };
        self.spent = self.spent.saturating_add(cost);
        if self.spent > self.retries {
            if self.tries > 1 {
                failure.cause += &format!(" (tried {} times)", self.tries);
            }
            return Err(failure.into());
        }
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.tries - 1)).min(LONGEST_PAUSE);
        // Pauses differ, so that the requests of one wave do not all return at once.
        tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        Ok(())
    }
}
