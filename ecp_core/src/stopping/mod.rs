//! How far a query goes.
//!
//! A search states its [`Goal`], and asks a [`Stopping`] for a [`Step`] before it scans and after each rerank.

mod cost;
mod curve;
mod goal;
mod leaf_gap;
mod plan;
mod rule;
mod settling;

pub(crate) use goal::{Depth, Goal, Grouping};
pub(crate) use leaf_gap::{leaf_gap, leaves_for};
pub(crate) use plan::Step;
pub(crate) use rule::{SoFar, Stopping};
