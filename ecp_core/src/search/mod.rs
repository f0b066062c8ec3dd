//! Answers queries from a snapshot: probe the tree, scan codes, rerank against the stored rows.

mod batch;
mod best;
mod count;
mod cursor;
mod exact;
mod group;
mod hits;
mod index;
mod info;
mod options;
mod plan;
mod rerank;
mod searcher;
mod settling;
mod task;

pub use cursor::Cursor;
pub use hits::{Hits, Row, SearchStats};
pub use index::{Index, OpenOptions, Warm};
pub(crate) use info::Fit;
pub use info::{CalibrationInfo, CalibrationPoint, Health, IndexInfo, LeafSizes, SizeBucket};
pub(crate) use options::Depth;
pub use options::SearchOptions;
pub(crate) use plan::Goal;
pub(crate) use searcher::Searcher;
