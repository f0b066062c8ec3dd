//! Recall, speed and latency at several efforts, against exact neighbours.

mod measure;
mod plot;
mod truth;

pub use measure::{EvalOptions, EvalPoint, Evaluation};
