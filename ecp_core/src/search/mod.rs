//! Answers queries from a snapshot: probe the tree, scan codes, rerank against the stored rows.

pub(crate) mod best;
pub(crate) mod exact;
pub(crate) mod group;
pub(crate) mod hits;
pub(crate) mod rerank;
pub(crate) mod searcher;
pub(crate) mod task;

pub(crate) use crate::stopping::plan::Goal;
pub use hits::{Hits, Row, SearchStats};
pub(crate) use searcher::Searcher;
