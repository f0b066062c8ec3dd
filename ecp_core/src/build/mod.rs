//! The one pipeline behind every way of making an index: plan, train, encode, merge, commit.
//!
//! A local build, a resumed build, a build spread over machines and a writer's `add` differ only in who runs which
//! step on which rows.

mod allowance;
mod builder;

mod cells;
mod encode;
mod feed;
mod input;
mod local;
mod merge;
mod plan;
mod recipe;
mod sample;
mod sort;
mod spool;
mod stages;
mod steps;
mod table;
mod tasks;
mod train;

pub(crate) use allowance::Allowance;
pub use builder::IndexBuilder;
pub(crate) use encode::Coding;
pub(crate) use feed::{Feed, StoredRows, default_parts};
pub use input::{Input, OnDuplicate};
pub(crate) use plan::refuse_if_staged;
pub(crate) use recipe::Recipe;
pub use spool::Spool;
pub use stages::{Plan, TrainStep};
pub(crate) use steps::{Naming, Steps, adopt_model};
pub use tasks::BuildSummary;
