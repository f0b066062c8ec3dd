//! The values of attributes, and the one home of each attribute type's coercion, comparison and storage.
//!
//! A type is a file of `types/` that implements [`TypeRules`](rules::TypeRules), and a line of the list in
//! `types/mod.rs`. Columns, filters and tables reach it only through its [`ValueKind`].

mod cell;
mod keys;
mod list;
mod literal;
mod rules;
mod spec;
mod time;
mod types;

pub use cell::Value;
pub(crate) use cell::{Cell, CellSink, List, is_missing_word};
pub(crate) use keys::Keys;
pub(crate) use rules::{StoredAs, Test, Word};
pub use time::Time;
pub use types::ValueKind;
pub(crate) use types::whole;
