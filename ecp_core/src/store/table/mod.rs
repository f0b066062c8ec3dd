//! Tables: the ids, attributes and origins of a run of rows. They are written and read as streams, and never loaded.

mod column;
mod copy;
pub(super) mod lookup;
pub(super) mod origins;
mod read;
mod sort;
mod write;

pub(crate) use column::write_column;
pub(crate) use copy::copy_replaced;
pub(crate) use origins::{StoredFile, write_files};
pub(crate) use read::Table;
pub(crate) use write::{Keep, TableWriter};
