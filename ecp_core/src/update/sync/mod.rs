//! Makes an index match the files of an input.
//!
//! A table records each file's rows, stamp and digests. `pairing` finds the record of each file, `changes` turns the
//! pairs into one commit, and `notes` spares the next run what this one had to find out.

mod changes;
mod contents;
mod notes;
mod options;
mod pairing;
mod run;

pub use options::{SyncOptions, SyncSummary};
pub use run::sync;
#[cfg(feature = "internals")]
pub(crate) use run::sync_at;
