//! Rows that the index does not store, and reads from the user's own files: its *source*.

mod files;
mod part;
mod record;
mod rows;

pub(crate) use files::SourceFiles;
pub(crate) use part::sum_of;
pub(crate) use record::{Located, write_source};
pub(super) use rows::IN_PLACE_FEATURE;
pub(crate) use rows::{InPlace, LiveRun};
