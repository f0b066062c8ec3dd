//! Finds the files that paths, folders and globs stand for, and refuses a set of them in which a shard seems lost.

mod names;
mod paths;
mod select;
mod series;
mod strays;
mod table_logs;
mod text_shards;

pub(super) use names::is_named;
pub(super) use paths::expand;
pub use select::SourceFile;
pub(super) use select::{FileFind, select};
pub(crate) use series::check_pairing;
