//! Answers queries from a snapshot: probe the tree, scan codes, rerank against the stored rows, and ask whether to stop.
//!
//! `steps.rs` has that loop. A [`Request`] runs it for one query, for a page, or for a batch.

mod batch;
mod beam;
mod best;
mod crowds;
mod exact;
mod group;
mod grouped;
mod hits;
mod members;
mod pager;
mod per_group;
mod request;
mod rerank;
mod room;
mod scan;
mod scout;
mod scouting;
mod searcher;
mod steps;
mod survey;
mod task;
mod top_groups;
mod trace;
mod walk;
mod warmth;
mod waves;

pub use hits::{Hits, Row, SearchStats};
pub(crate) use pager::Pager;
pub(crate) use request::Request;
pub(crate) use room::Room;
pub(crate) use searcher::Searcher;
pub(crate) use task::Queries;
pub use trace::{Look, Tracing};
pub(crate) use warmth::Warmth;
