//! The type that the cells of a column add up to, and each cell's value in that type.

use serde_json::Value as Json;

use crate::formats::scalar::Scalar;
use crate::formats::text::spelling::{Seen, parse_int};
use crate::value::{Cell, List, Value, ValueKind};

/// What the text of a cell is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum Tag {
    Null,
    /// A cell of CSV, which is whatever its column spells.
    Untyped,
    /// Text, whatever it spells.
    Word,
    /// A string of JSON, which is text unless all in its column are times.
    String,
    Bool,
    Int,
    Float,
    /// JSON for a list of integers.
    Ints,
    /// JSON for a list of strings.
    Strings,
    /// JSON for a list that shows no type.
    EmptyList,
    /// A list or an object that no attribute can hold. Its text is not kept.
    Nested,
    /// A cell of one of several columns that have the same name.
    Ambiguous,
}

impl Tag {
    /// The tag of a value of JSON that is not a string.
    pub(super) fn of_json(raw: &str) -> Self {
        match raw.as_bytes() {
            [b'n', ..] => Self::Null,
            [b't' | b'f', ..] => Self::Bool,
            [b'{', ..] => Self::Nested,
            [b'[', rest @ ..] if !rest.contains(&b'"') && rest.contains(&b'.') => Self::Nested,
            [b'[', ..] => match serde_json::from_str::<Vec<Option<i64>>>(raw) {
                Ok(items) if items.iter().all(Option::is_none) => Self::EmptyList,
                Ok(_) => Self::Ints,
                Err(_) if serde_json::from_str::<Vec<Option<String>>>(raw).is_ok() => Self::Strings,
                Err(_) => Self::Nested,
            },
            _ if raw.contains(['.', 'e', 'E']) || raw == "-0" => Self::Float,
            _ if parse_int(raw).is_some() => Self::Int,
            // As a float it would lose digits.
            _ => Self::Word,
        }
    }
}

/// The kinds of cell that a column has shown.
#[derive(Debug, Clone, Default)]
pub(super) struct Shown {
    /// A bit for each tag.
    tags: u16,
    seen: Seen,
}

impl Shown {
    pub(super) fn add(&mut self, tag: Tag, text: &[u8]) {
        self.tags |= 1 << tag as u8;
        if matches!(tag, Tag::Untyped | Tag::String) {
            self.seen.add(std::str::from_utf8(text).unwrap_or("not text"));
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.tags |= other.tags;
        self.seen.merge(&other.seen);
    }

    fn only(&self, tags: &[Tag]) -> bool {
        tags.iter().fold(self.tags, |left, tag| left & !(1 << *tag as u8)) == 0
    }

    /// What the cells spell, if that is what gives the column its type.
    pub(super) fn spelling(&self) -> Option<&Seen> {
        let are_times = self.only(&[Tag::String]) && self.seen.kind() == Some(ValueKind::Time);
        (self.only(&[Tag::Untyped]) || are_times).then_some(&self.seen)
    }

    pub(super) fn scalar(&self) -> Scalar {
        use Tag::*;
        let list = |item| Scalar::List(Box::new(item));
        match self.spelling() {
            _ if self.tags == 0 => Scalar::Null,
            Some(seen) => seen.kind().into(),
            None if self.only(&[Bool]) => Scalar::Bool,
            None if self.only(&[Int]) => Scalar::Int(8),
            None if self.only(&[Int, Float]) => Scalar::F64,
            None if self.only(&[Word, String, Bool, Int, Float]) => Scalar::Text,
            None if self.only(&[EmptyList]) => list(Scalar::Null),
            None if self.only(&[EmptyList, Ints]) => list(Scalar::Int(8)),
            None if self.only(&[EmptyList, Strings]) => list(Scalar::Text),
            None if self.only(&[Ambiguous]) => Scalar::Other("several columns of this name".into()),
            None => Scalar::Other("floats in lists, or nested or mixed values".into()),
        }
    }
}

/// The value of a cell in a column of type `kind`, using `items` as a buffer.
pub(super) fn value<'c>(tag: Tag, text: &'c str, kind: ValueKind, items: &'c mut Vec<Value>) -> Cell<'c> {
    match tag {
        Tag::Ints | Tag::Strings | Tag::EmptyList => {
            let item = |item: Json| if let Json::String(text) = item { text.into() } else { item.as_i64().into() };
            items.clear();
            items.extend(serde_json::from_str::<Vec<Json>>(text).unwrap_or_default().into_iter().map(item));
            Cell::List(List::of(items))
        }
        _ if kind == ValueKind::Text => Cell::Text(text),
        Tag::Float => text.parse().map_or(Cell::Null, Cell::Float),
        _ => Some(kind.spelled(text)).filter(|cell| !cell.is_missing()).unwrap_or(Cell::Null),
    }
}
