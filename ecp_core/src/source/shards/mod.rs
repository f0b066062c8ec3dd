//! The rows of an input: one matrix, or those of many files, stacked.

mod copies;
mod matrix;
mod named_metric;
mod stack;

pub(super) use matrix::Matrix;
pub(super) use stack::{Absent, Shards};
