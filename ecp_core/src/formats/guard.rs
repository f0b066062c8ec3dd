//! Turns a panic in a format's crate into an error about the file.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::file::damaged;
use crate::error::Result;

thread_local! {
    /// Whether a panic on this thread would become an error.
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which calls a format's crate on the file `name`.
pub(crate) fn guard<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    if !std::thread::panicking() {
        HOOK.call_once(quieten_guarded_panics);
    }
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(damaged(name, format_args!("its decoder stopped: {}", message.unwrap_or("no reason given"))))
    })
}

/// Sends a guarded panic to the log, and leaves every other to the program's own hook.
fn quieten_guarded_panics() {
    let own = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match GUARDED.get() && cfg!(panic = "unwind") {
        true => log::debug!("a decoder {panic}"),
        false => own(panic),
    }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::EcpError;

    #[test]
    fn a_panic_in_a_decoder_is_an_error_that_names_the_file() {
        let error = guard::<()>("emb.h5", || panic!("index {} out of range", 7)).unwrap_err();
        assert!(matches!(&error, EcpError::InvalidInput(m) if m.starts_with("emb.h5") && m.contains("index 7")));
    }
}
