//! Groups of flags that several commands take.

mod change;
mod choices;
mod filter;
mod index;
mod input;
mod meta;
mod query;
mod table;
mod write;

pub(crate) use change::{CommitArgs, RowArgs};
pub(crate) use choices::{METRICS, STORES, named};
pub(crate) use filter::FilterArgs;
pub(crate) use index::IndexArgs;
pub(crate) use input::InputArgs;
pub(crate) use meta::MetaArgs;
pub(crate) use query::QueryArgs;
pub(crate) use table::TableArgs;
pub(crate) use write::WriteArgs;
