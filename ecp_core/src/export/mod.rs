//! Writes an index's contents, and the results of searches and scans, for other programs to read.

#[cfg(feature = "arrow")]
mod arrow;
mod contents;
mod duplicates;
mod earlier;
mod hits_table;
mod listing;
mod results;
mod table;
mod text;
mod tree;
mod types;

#[cfg(feature = "arrow")]
pub use arrow::ArrowStream;
pub use contents::Export;
pub use duplicates::DuplicatesWriter;
pub use hits_table::HitsTable;
pub use results::HitsWriter;
pub use table::HitsFormat;
pub use text::{printable, printable_json};
