//! Which rows a search, a count or a delete applies to.

mod condition;
mod expression;
mod selection;

pub use expression::Filter;
pub(crate) use selection::{Masks, Selection};
