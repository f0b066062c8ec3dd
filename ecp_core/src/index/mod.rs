//! An open index: its options, its searches and cursors, and its description.

mod assignments;
mod batch;
mod cursor;
mod fields;
mod handle;
mod info;
mod options;
mod query_ids;
mod scan;
mod tree;

pub(crate) use assignments::Assignments;
pub use cursor::Cursor;
pub(crate) use fields::ALL_FIELDS;
pub use handle::{Index, OpenOptions, Warm};
pub(crate) use info::Fit;
pub use info::{CalibrationInfo, CalibrationPoint, Health, IndexInfo, LeafSizes, SizeBucket};
pub(crate) use options::DEFAULT_K;
pub use options::SearchOptions;
pub use query_ids::QueryIds;
pub use scan::{RowBatch, Scan, ScanOptions};
pub use tree::TreeNode;
pub(crate) use tree::{tree_bytes, tree_of};
