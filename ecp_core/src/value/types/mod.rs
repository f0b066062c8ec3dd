//! The list of attribute types, and the steps of coercion that they share.

mod boolean;
mod float;
mod integer;
mod list;
mod number;
mod text;
mod time;

pub(super) use float::{round, round_key};
pub(crate) use number::whole;

use super::cell::Cell;
use super::rules::{Remedy, TypeRules};
use crate::dtype::EmbeddingDtype;
use crate::names::named_enum;

/// Each type has its name, the variant of `Value` that holds its values, and its rules.
macro_rules! attribute_types {
    ($($variant:ident($name:literal, $value:ident) => $rules:path,)+) => {
        /// The type of a column.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
        #[non_exhaustive]
        pub enum ValueKind {
            $(
                #[doc = concat!("[`Value::", stringify!($value), "`](crate::Value::", stringify!($value), "), named `", $name, "`.")]
                #[strum(serialize = $name)]
                $variant,
            )+
        }

        named_enum!(ValueKind, "column type");

        impl ValueKind {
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
        }
    };
}

attribute_types! {
    Bool("bool", Bool) => boolean::BoolRules,
    Int("int", Int) => integer::IntRules,
    Float("float", Float) => float::FloatRules,
    Text("text", Text) => text::TextRules,
    Time("time", Time) => time::TimeRules,
    IntList("int[]", List) => list::INT_LIST,
    TextList("text[]", List) => list::TEXT_LIST,
}

impl ValueKind {
    /// `None` for null. A list goes by its first item, and is of text if it has none.
    pub(crate) fn of(cell: Cell<'_>) -> Option<Self> {
        Some(match cell {
            Cell::Null => return None,
            Cell::Bool(_) => Self::Bool,
            Cell::Int(_) => Self::Int,
            Cell::Float(_) => Self::Float,
            Cell::Text(_) => Self::Text,
            Cell::Time(_) => Self::Time,
            Cell::List(list) => {
                match list.find_map(|item| (!item.is_null()).then_some(matches!(item, Cell::Int(_) | Cell::Float(_)))) {
                    Some(true) => Self::IntList,
                    _ => Self::TextList,
                }
            }
        })
    }

    /// The type of a list's items.
    pub(crate) fn item(self) -> Option<Self> {
        [Self::Int, Self::Text].into_iter().find(|item| item.list() == Some(self))
    }

    /// The type of a list of these, if there is one.
    pub(crate) fn list(self) -> Option<Self> {
        match self {
            Self::Int => Some(Self::IntList),
            Self::Text => Some(Self::TextList),
            _ => None,
        }
    }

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
