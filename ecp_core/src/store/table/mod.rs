//! Tables: the ids, attributes and origins of a run of rows. They are written and read as streams, and never loaded.

mod attribute;
mod column;
mod copy;
mod layer;
pub(super) mod lookup;
mod origins;
mod postings;
mod read;
mod sort;
mod updates;
mod write;

pub(crate) use origins::{ColumnDigests, StoredFile, column_key, write_files};
pub(crate) use read::Table;
pub(crate) use write::{Keep, TableWriter};
