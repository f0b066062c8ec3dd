//! The values that a condition compares with.

use std::borrow::Cow;

use crate::value::{Cell, Value};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Operand {
    /// Given to a constructor, with a type of its own.
    Typed(Value),
    /// Written in a condition, and still to be read as the attribute's type.
    Bare(String),
    /// The same, in quotes.
    Quoted(String),
}

impl Operand {
    /// The same text, however the value was given.
    pub(super) fn spelling(&self) -> Cow<'_, str> {
        match self {
            Self::Bare(text) | Self::Quoted(text) | Self::Typed(Value::Text(text)) => text.into(),
            Self::Typed(Value::Float(float)) => float.to_string().into(),
            Self::Typed(value) => value.cell().to_string().into(),
        }
    }

    /// As a message shows it.
    pub(super) fn cell(&self) -> Cell<'_> {
        match self {
            Self::Typed(value) => value.cell(),
            Self::Bare(text) | Self::Quoted(text) => Cell::Text(text),
        }
    }
}
