//! An open index: its options, its searches and cursors, and its description.

mod batch;
mod cursor;
mod handle;
mod info;
mod options;

pub use cursor::Cursor;
pub use handle::{Index, OpenOptions, Warm};
pub(crate) use info::Fit;
pub use info::{CalibrationInfo, CalibrationPoint, Health, IndexInfo, LeafSizes, SizeBucket};
pub(crate) use options::DEFAULT_K;
pub use options::SearchOptions;
