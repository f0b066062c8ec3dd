//! Changes an index: add, replace, delete and compact, in atomic commits.

mod add;
mod continuation;
mod held_files;
mod rebuild;
mod tiers;
mod writer;

pub use add::AddSummary;
pub use writer::IndexWriter;
