//! The rows of an input: one matrix, or those of many files, stacked.

mod copies;
mod matrix;
mod named_metric;
mod named_model;
mod one_row;
mod open;
mod shard;
mod stack;

pub(super) use matrix::Matrix;
pub(crate) use named_model::MODEL_KEY;
pub(super) use stack::{Absent, Carried, Shards};
