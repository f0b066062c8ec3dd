//! Clusters a sample of rows into a tree.

mod kmeans;
mod tree;

pub use tree::Leaders;
pub(crate) use tree::{Grower, Node, Sample, TreeShape, apportion, group_by_child};
