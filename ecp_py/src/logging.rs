//! Passes the library's log records to the `ecp` logger of Python's `logging`.
//!
//! `pyo3-log` names a logger after each Rust module, which goes round the filters of the `ecp` logger. It also leaves a
//! handler's exception set, so that a build which has committed raises `SystemError`.

use std::sync::Once;

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

struct Forwarder;

impl Log for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ecp")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let level = match record.level() {
            Level::Error => 40,
            Level::Warn => 30,
            Level::Info => 20,
            Level::Debug | Level::Trace => 10,
        };
        let message = record.args().to_string();
        Python::try_attach(|py| {
            let logger = py.import("logging").and_then(|logging| logging.call_method1("getLogger", ("ecp",)));
            if let Err(error) = logger.and_then(|logger| logger.call_method1("log", (level, message))) {
                error.write_unraisable(py, None);
            }
        });
    }

    fn flush(&self) {}
}

/// Starts forwarding. Importing the module must not, because the `ecp` command installs a logger of its own.
pub(crate) fn forward() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        if log::set_logger(&Forwarder).is_ok() {
            log::set_max_level(LevelFilter::Debug);
        }
    });
}
