//! Finds the files that paths, folders and globs stand for, and refuses a set of them in which a shard seems lost.

mod globs;
mod hive;
mod indexes;
mod names;
mod paths;
mod saved_datasets;
mod select;
mod series;
mod state;
mod strays;
mod table_logs;
mod text_shards;

pub(super) use hive::{is_table, partitions};
pub(crate) use indexes::split_indexes;
pub(super) use names::is_named;
pub(crate) use paths::admitted;
pub(super) use paths::{Listing, expand};
pub use select::SourceFile;
pub(super) use select::{FileFind, select};
pub(crate) use series::check_pairing;
pub(crate) use state::FilesState;
pub(super) use strays::STATISTIC_WORDS;
