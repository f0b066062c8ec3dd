//! Which rows a search, a count or a delete applies to.

mod operand;
mod selection;

mod condition;

mod expression;

mod binding;
mod evaluate;
mod tokens;

mod parse;

pub(crate) use binding::Binding;
pub use expression::Filter;
pub(crate) use selection::{Masks, Selection};
