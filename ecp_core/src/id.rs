//! The ids by which callers know their rows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::named_enum;
use crate::value::{Cell, ValueKind};

/// The id of a row. An index holds one kind.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Id {
    /// A number. Rows given no id get the next free ones.
    U64(u64),
    /// Any UTF-8 text.
    Text(String),
}

/// The kind of id that an index holds.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum IdKind {
    /// [`Id::U64`].
    #[default]
    U64,
    /// [`Id::Text`].
    Text,
}

named_enum!(IdKind, "id kind");

impl IdKind {
    /// The type of column that holds such ids.
    pub(crate) fn value_kind(self) -> ValueKind {
        if self == Self::Text { ValueKind::Text } else { ValueKind::Int }
    }
}

impl Id {
    /// The number, if this id is one.
    pub fn as_u64(&self) -> Option<u64> {
        match self {
            Self::U64(number) => Some(*number),
            Self::Text(_) => None,
        }
    }

    /// The text, if this id is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::U64(_) => None,
            Self::Text(text) => Some(text),
        }
    }

    pub(crate) fn cell(&self) -> Cell<'_> {
        match self {
            Self::U64(number) => Cell::Int(i128::from(*number)),
            Self::Text(text) => Cell::Text(text),
        }
    }
}

/// The number that `text` spells, if printing the number gives `text` back: `7` but not `007`, `+7` or `7.0`.
pub(crate) fn plain_u64(text: &str) -> Option<u64> {
    let plain = text.bytes().all(|b| b.is_ascii_digit()) && (text.len() == 1 || !text.starts_with('0'));
    plain.then(|| text.parse().ok()).flatten()
}

/// The number that `text` spells plainly or as programs print floats: `101`, `101.0` or `1.01e+02`.
pub(crate) fn whole_u64(text: &str) -> Option<u64> {
    plain_u64(text).or_else(|| whole_float(text).and_then(|(value, exact)| exact.then_some(value as u64)))
}

/// Whether `text` is a whole number that has been through a float and may have lost digits, as `1.23457E+17` has.
pub(crate) fn is_rounded(text: &str) -> bool {
    whole_float(text).is_some_and(|(_, exact)| !exact) && plain_u64(text).is_none()
}

/// The value of a printed float that is whole and not negative, and whether the text shows every digit of it.
fn whole_float(text: &str) -> Option<(f64, bool)> {
    /// From here, spreadsheets print only the first digits. Below it, a short form such as R's `1e+05` is exact.
    const SHORTENED: f64 = 1e11;
    let (digits, shift) = match text.split_once(['e', 'E']) {
        Some((digits, exponent)) => (digits, exponent.strip_prefix('+')?.parse::<u8>().ok()?.into()),
        None => (text.contains('.').then_some(text)?, 0),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    plain_u64(whole).filter(|_| !fraction.is_empty() && fraction.bytes().skip(shift).all(|digit| digit == b'0'))?;
    let value: f64 = text.parse().ok()?;
    let limit = if fraction.len() < shift { SHORTENED } else { (1u64 << f64::MANTISSA_DIGITS) as f64 };
    Some((value, value < limit))
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::U64(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self::U64(number)
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&Id> for Id {
    fn from(id: &Id) -> Self {
        id.clone()
    }
}

impl PartialEq<u64> for Id {
    fn eq(&self, other: &u64) -> bool {
        self.as_u64() == Some(*other)
    }
}

impl PartialEq<&str> for Id {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == Some(other)
    }
}
