//! The list of attribute types, and the steps of coercion that they share.

mod boolean;
mod float;
mod integer;
mod number;
mod text;
mod time;

pub(super) use float::{round, round_key};
pub(crate) use number::whole;

use super::cell::Cell;
use super::rules::{Remedy, TypeRules};
use crate::dtype::EmbeddingDtype;
use crate::names::named_enum;

/// Each variant has the name of the [`Cell`] that holds its values.
macro_rules! attribute_types {
    ($($variant:ident($name:literal) => $rules:path,)+) => {
        /// The type of a column.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
        #[non_exhaustive]
        pub enum ValueKind {
            $(
                #[doc = concat!("[`Value::", stringify!($variant), "`](crate::Value::", stringify!($variant), ").")]
                #[strum(serialize = $name)]
                $variant,
            )+
        }

        named_enum!(ValueKind, "column type");

        impl ValueKind {
            /// `None` for null.
            pub(crate) fn of(cell: Cell<'_>) -> Option<Self> {
                match cell { Cell::Null => None, $(Cell::$variant(_) => Some(Self::$variant)),+ }
            }

            pub(crate) fn rules(self) -> &'static dyn TypeRules {
                match self { $(Self::$variant => &$rules),+ }
            }

            /// Passes the value that `bytes` hold, or `None` if they are damaged, to `then`.
            ///
            /// A filter calls this for every row. Each type gets its own copy of `then`, so that the cell is made in place.
            #[inline(always)]
            pub(crate) fn decode<'b, T>(self, bytes: &'b [u8], then: impl FnOnce(Option<Cell<'b>>) -> T) -> T {
                match self { $(Self::$variant => then($rules.decode(bytes))),+ }
            }

            #[inline]
            pub(super) fn passes_own_test(self, cell: Cell<'_>, operand: Cell<'_>) -> bool {
                match self { $(Self::$variant => $rules.passes_own_test(cell, operand)),+ }
            }
        }
    };
}

attribute_types! {
    Bool("bool") => boolean::BoolRules,
    Int("int") => integer::IntRules,
    Float("float") => float::FloatRules,
    Text("text") => text::TextRules,
    Time("time") => time::TimeRules,
}

impl ValueKind {
    /// The type that holds the values of both.
    pub(crate) fn common(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Int, Self::Float) | (Self::Float, Self::Int) => Some(Self::Float),
            _ => (self == other).then_some(self),
        }
    }

    /// The value of this type that `text` spells, or else the text. An integer stays one, so that it keeps its digits.
    pub(crate) fn spelled(self, text: &str) -> Cell<'_> {
        self.rules().parse(text.trim()).unwrap_or(Cell::Text(text))
    }

    /// `cell` as an attribute of this type, if nothing is lost or guessed.
    pub(crate) fn losslessly(self, cell: Cell<'_>, precision: Option<EmbeddingDtype>) -> Option<Cell<'_>> {
        if self.rules().is_missing(cell) { Some(Cell::Null) } else { self.rules().exactly(cell, precision) }
    }

    /// `cell` as this type, which the user asked for, using `text` as a buffer.
    pub(crate) fn as_asked<'c>(
        self,
        cell: Cell<'c>,
        precision: Option<EmbeddingDtype>,
        text: &'c mut String,
    ) -> Option<Cell<'c>> {
        let cell = if let Cell::Text(text) = cell { self.spelled(text) } else { cell };
        if self.rules().is_missing(cell) { Some(Cell::Null) } else { self.rules().convert(cell, precision, text) }
    }

    /// Why `cell` cannot be of this type, and a type to read its column as instead.
    pub(crate) fn fault(self, cell: Cell<'_>) -> (String, Option<Self>) {
        let clash = format!("but the attribute is of type {self}");
        if matches!(cell, Cell::Text(text) if self.spelled(text) != cell) {
            return (clash, Some(self));
        }
        match self.rules().fault(cell, clash) {
            (fault, Remedy::AskForType) => (fault, Some(self)),
            (fault, Remedy::AskForText) => (fault, Some(Self::Text)),
            (fault, Remedy::None) => (fault, None),
        }
    }
}
