//! What a long job may use, and how it reports progress and learns that it should stop.

mod meter;
mod resources;
mod stage;

pub(crate) use meter::Meter;
pub use resources::Resources;
pub use stage::{Progress, Stage};
