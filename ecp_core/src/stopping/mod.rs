//! How far a query goes.
//!
//! A search states its [`Goal`], and asks a [`Stopping`] for a [`Step`] before it scans and after each rerank. The rule
//! sums up what the leaves so far gave (`evidence`), forecasts the share of the neighbours that is still missing
//! (`forecast`), and goes on until that is small enough.
//!
//! Invariant: a step depends only on the query, the goal and the leaves scanned so far, and never on the time, the
//! memory, a filter's masks or the order in which one step's lists were read. So a search can be replayed.

mod ceiling;
mod cost;
mod evidence;
mod forecast;
mod goal;
mod late_weights;
mod leaf_gap;
mod linked_weights;
mod margin;
mod network;
mod rule;
mod sightings;
mod trail;
mod weights;

pub(crate) use ceiling::Ceiling;
pub(crate) use evidence::{Evidence, Frontier, SoFar};
#[cfg(feature = "internals")]
pub use evidence::{INPUTS, LINKED_INPUTS};
pub use goal::MOST_LINKED_K;
pub(crate) use goal::{Depth, Goal, Grouping};
pub(crate) use leaf_gap::leaf_gap;
pub(crate) use margin::Margin;
pub(crate) use network::Forecast;
pub(crate) use rule::{DEEP_K, Step, Stopping, USUAL_K, aim_for};
pub(crate) use sightings::Sightings;
pub(crate) use trail::Trail;
