//! One value of an attribute, owned or borrowed.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::error::Result;

/// One value of an attribute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// No value. It passes no comparison.
    Null,
    /// True or false.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// A float. NaN counts as null.
    Float(f64),
    /// UTF-8 text.
    Text(String),
    /// An instant. In JSON it is ISO 8601 text.
    #[serde(skip_deserializing)]
    Time(Time),
    /// Integers, or texts. An item may be null, and an empty list is not.
    ///
    /// ```
    /// let tags = ecp_core::Value::from([Some("red"), None]);
    /// assert_eq!(tags.to_json(), r#"["red",null]"#);
    /// ```
    List(Vec<Value>),
}

/// A value on its way between a column and a file, borrowed so that streaming text allocates nothing.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Cell<'a> {
    Null,
    Bool(bool),
    /// Wide enough for both i64 attributes and u64 ids.
    Int(i128),
    Float(f64),
    Text(&'a str),
    Time(Time),
    List(List<'a>),
}

/// The items of a list. `list.rs` reads them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum List<'a> {
    /// As they were given, and so of any types.
    Values(&'a [Value]),
    /// The checked bytes of a column.
    Stored(ItemType, &'a [u8]),
    /// Checked text, such as `["a", "b"]`.
    Spelled(ItemType, &'a str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ItemType {
    Int,
    Text,
}

pub(crate) type CellSink<'s> = &'s mut dyn FnMut(Cell<'_>) -> Result<()>;

impl<'a> Cell<'a> {
    /// NaN is null too.
    pub(crate) fn is_null(self) -> bool {
        matches!(self, Self::Null) || matches!(self, Self::Float(float) if float.is_nan())
    }

    /// Whether it is null in a column that is not text.
    pub(crate) fn is_missing(self) -> bool {
        self.is_null() || matches!(self, Self::Text(text) if is_missing_word(text))
    }

    /// Whether it tells the type of its column, as a missing value and a list of no items do not.
    pub(crate) fn shows_type(self) -> bool {
        if let Self::List(list) = self { list.any(|item| !item.is_null()) } else { !self.is_missing() }
    }

    /// Its text, or a list's JSON: whatever has to be quoted or escaped for printing.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::List(list) => Some(list.to_string().into()),
            _ => None,
        }
    }

    /// The value of an attribute, whose integers fit in an i64.
    pub(crate) fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value as i64),
            Self::Float(value) => Value::Float(value),
            Self::Text(value) => Value::from(value),
            Self::Time(value) => Value::Time(value),
            Self::List(list) => Value::List(list.to_vec()),
        }
    }
}

impl Value {
    pub(crate) fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Bool(value) => Cell::Bool(*value),
            Self::Int(value) => Cell::Int(i128::from(*value)),
            Self::Float(value) if value.is_nan() => Cell::Null,
            Self::Float(value) => Cell::Float(*value),
            Self::Text(value) => Cell::Text(value),
            Self::Time(value) => Cell::Time(*value),
            Self::List(items) => Cell::List(List::Values(items)),
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),+) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}
value_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f32 => Float, f64 => Float, &str => Text, String => Text);
value_from!(Time => Time);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

/// As a message shows it.
impl std::fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::Time(value) => value.fmt(f),
            Self::List(list) => list.fmt(f),
        }
    }
}

/// What R, pandas, databases, spreadsheets and people write for a value that is missing.
const MISSING: [&str; 27] = [
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "nan",
    "-nan",
    "+nan",
    "nat",
    "null",
    "(null)",
    "none",
    "nil",
    "missing",
    "undefined",
    "\\n",
    "#na",
    "#n/a",
    "#null!",
    "#div/0!",
    "#value!",
    "#num!",
    "-",
    "--",
    "\u{2013}",
    "\u{2014}",
    "?",
    ".",
];

/// Whether `text` stands for null in a column that is not text.
pub(crate) fn is_missing_word(text: &str) -> bool {
    let text = text.trim();
    text.is_empty() || MISSING.iter().any(|word| word.eq_ignore_ascii_case(text))
}
