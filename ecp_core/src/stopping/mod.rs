//! How far a query goes.
//!
//! A search states its [`Goal`], and asks a [`Stopping`] for a [`Step`] before it scans and after each rerank. The rule
//! sums up what the leaves so far gave (`evidence`), forecasts the share of the neighbours that is still missing
//! (`forecast`), and goes on until that is small enough.
//!
//! Invariant: a step depends only on the query, the goal and the leaves scanned so far, and never on the time, the
//! memory, a filter's masks or the order in which one step's lists were read. So a search can be replayed.

mod cost;
mod evidence;
mod forecast;
mod goal;
mod leaf_gap;
mod margin;
mod rule;
mod weights;

pub use evidence::INPUTS;
pub(crate) use evidence::{Evidence, Frontier, Sighting, SoFar};
pub(crate) use forecast::Forecast;
pub(crate) use goal::{Depth, Goal, Grouping};
pub(crate) use leaf_gap::leaf_gap;
pub(crate) use margin::Margin;
pub(crate) use rule::{DEEP_K, Step, Stopping, USUAL_K, aim_for};
