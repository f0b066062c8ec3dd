//! Measures recall: to calibrate an index, and to report on one.

mod calibrate;
mod deep;
mod evaluate;
mod plot;
mod tilt;

pub(crate) use calibrate::{Calibrator, stored_queries};
pub use evaluate::{EvalOptions, EvalPoint, Evaluation};
