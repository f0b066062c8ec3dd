//! An open index: its options, its searches and cursors, and its description.

mod assignments;
mod batch;
mod cursor;
mod fields;
mod fit;
mod handle;
mod in_place;
mod info;
mod lookup;
mod open_options;
mod options;
mod query_ids;
mod rows;
mod scan;
mod tree;

pub(crate) use assignments::Assignments;
pub use cursor::Cursor;
pub(crate) use fields::ALL_FIELDS;
pub(crate) use fit::Fit;
pub use fit::Health;
pub use handle::{Index, Warm};
pub use info::{CalibrationInfo, CalibrationPoint, IndexInfo, LeafSizes, SizeBucket};
pub use open_options::OpenOptions;
pub(crate) use options::DEFAULT_K;
pub use options::SearchOptions;
pub use query_ids::QueryIds;
pub use scan::{RowBatch, Scan, ScanOptions};
pub use tree::TreeNode;
pub(crate) use tree::{tree_bytes, tree_of};
