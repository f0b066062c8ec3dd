//! Changes an index: add, replace, delete and compact, or copy one over another, in atomic commits.

mod add;
mod assignment;
mod attributes;
mod calibration;
mod continuation;
mod copy;
mod erase;
mod held_files;
mod optimize;
mod policy;
mod rebuild;
mod relink;
mod sync;
mod tiers;
mod upkeep;
mod writer;

pub use add::AddSummary;
pub use assignment::Update;
#[cfg(feature = "internals")]
pub(crate) use copy::copy_at;
pub use copy::{CopyOptions, CopySummary, copy};
#[cfg(feature = "internals")]
pub(crate) use sync::sync_at;
pub use sync::{SyncOptions, SyncSummary, sync};
pub use writer::{IndexWriter, WriterCache};
