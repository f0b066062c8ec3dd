//! The one pipeline behind every way of making an index: plan, train, encode, merge, commit.
//!
//! A local build, a resumed build, a build spread over machines and a writer's `add` differ only in who runs which
//! step on which rows.

mod allowance;
mod blueprint;
mod clusters;
mod column_memory;
mod encode;
mod encoding;
mod even;
mod from_index;
mod in_place;
mod input;
mod links;
mod live_rows;
mod local;
mod merge;
mod missing_ids;
mod named_columns;
mod options;
mod origins;
mod own_columns;
mod picked;
mod plan;
mod planning;
mod recipe;
mod row_source;
mod sample;
mod spool;
mod staged;
mod steps;
mod table;
mod tasks;
mod train;

pub(crate) use allowance::{Allowance, SLACK};
pub(crate) use encode::Coding;
pub(crate) use encoding::centre_on_rows;
pub(crate) use in_place::locate;
pub(crate) use input::warn_of_skipped;
pub use input::{Input, OnDuplicate};
pub(crate) use links::Resume;
pub(crate) use live_rows::LiveRows;
pub use options::IndexBuilder;
pub(crate) use planning::refuse_if_staged;
pub(crate) use recipe::Recipe;
pub(crate) use row_source::{BATCH_BYTES, RowSource, StoredRows, batches, default_parts};
pub use spool::Spool;
pub use staged::{Plan, TrainStep};
pub(crate) use steps::{CALIBRATION_BYTES_PER_THREAD, Naming, Steps, adopt_model};
pub use tasks::BuildSummary;
