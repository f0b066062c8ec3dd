//! `ecp._native`, the compiled half of the Python package: Python objects in, library call, Python objects out.
//!
//! Every call into the library releases the GIL. `python/ecp/_native.pyi` declares this module's types.

mod error;
mod logging;

mod array;
mod job;
mod stream;
mod values;

mod filter;
mod hits;
mod source;

mod duplicates;
mod input;
mod query;
mod scan;
mod update;

mod builder;
mod cursor;
mod reader;
mod sync;
mod tasks;
mod writer;

use pyo3::prelude::*;

#[pymodule(name = "_native", gil_used = true)]
mod native {
    use std::ffi::OsString;
    use std::io::Write;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::holds_lists,
        builder::Builder,
        cursor::Cursor,
        duplicates::Duplicates,
        error::{CorruptError, LockedError},
        filter::Filter,
        hits::Hits,
        input::OwnedInput,
        job::JobOptions,
        reader::{Reader, verify},
        scan::{RowBatch, Scan},
        source::paths_of,
        sync::sync,
        tasks::{check_hits_files, clear_remote, fingerprint, publish_remote, remote_names, run_task},
        writer::{Handover, HeldWriter, copy, leave_locks_to_parent},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Python, unlike Rust, leaves closed the standard streams that it was started without.
    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        ecp_core::OutputFile::fill_closed_streams();
        ecp_core::name_options_as_keywords(true);
        Ok(())
    }

    /// Runs the `ecp` command with these arguments, and returns its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, args: Vec<OsString>) -> u8 {
        ecp_core::name_options_as_keywords(false);
        let code = py.detach(|| ecp_cli::run([OsString::from("ecp")].into_iter().chain(args)));
        ecp_core::name_options_as_keywords(true);
        let _ = std::io::stdout().flush();
        code
    }
}
