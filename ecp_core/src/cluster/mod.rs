//! Clusters a sample of rows into a tree.

mod kmeans;
mod means;
mod node;
mod tree;

pub(crate) use means::{Means, Placed};
pub(crate) use node::{Moments, Node};
pub use tree::Leaders;
pub(crate) use tree::{Grower, Sample, TreeShape, apportion, group_by_child};
