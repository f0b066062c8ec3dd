//! Which rows a search, a count or a delete applies to.

mod binding;
mod condition;
mod evaluate;
mod expression;
mod id_list;
mod matching;
mod memory;
mod operand;
mod parse;
mod row_set;
mod saved;
mod selection;
mod tokens;
mod under;

pub(crate) use binding::Binding;
pub use expression::Filter;
pub use id_list::IdList;
pub(crate) use selection::{Masks, Selection};
pub(crate) use under::root_node;
