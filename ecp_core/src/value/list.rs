//! The items of a list, wherever they lie, and the bytes that they are stored as.
//!
//! Each stored item is its length in four bytes, and then its text or its integer. A null has only the length [`NULL`].

use std::cmp::Ordering;
use std::convert::Infallible;
use std::fmt;

use super::cell::{Cell, ItemType, List, Value};
use super::literal::split_list;

const NULL: u32 = u32::MAX;

impl<'a> List<'a> {
    pub(crate) fn of(items: &'a [Value]) -> Self {
        Self::Values(items)
    }

    /// `None` if the bytes are damaged.
    pub(super) fn stored(item_type: ItemType, bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            take_item(item_type, &mut rest)?;
        }
        Some(Self::Stored(item_type, bytes))
    }

    /// `None` unless `text` spells a list of such items.
    pub(super) fn spelled(item_type: ItemType, text: &'a str) -> Option<Self> {
        parse_items(item_type, text).map(|_| Self::Spelled(item_type, text))
    }

    pub(crate) fn try_for_each<E>(self, mut visit: impl FnMut(Cell<'_>) -> Result<(), E>) -> Result<(), E> {
        match self {
            Self::Values(items) => items.iter().map(Value::cell).try_for_each(visit),
            Self::Stored(item_type, mut rest) => {
                std::iter::from_fn(|| take_item(item_type, &mut rest)).try_for_each(visit)
            }
            Self::Spelled(item_type, text) => {
                parse_items(item_type, text).iter().flatten().try_for_each(|item| visit(item.cell()))
            }
        }
    }

    pub(crate) fn for_each(self, mut visit: impl FnMut(Cell<'_>)) {
        let Ok(()) = self.try_for_each(|item| {
            visit(item);
            Ok::<_, Infallible>(())
        });
    }

    pub(crate) fn find_map<T>(self, mut find: impl FnMut(Cell<'_>) -> Option<T>) -> Option<T> {
        self.try_for_each(|item| find(item).map_or(Ok(()), Err)).err()
    }

    pub(crate) fn any(self, mut test: impl FnMut(Cell<'_>) -> bool) -> bool {
        self.find_map(|item| test(item).then_some(())).is_some()
    }

    pub(crate) fn to_vec(self) -> Vec<Value> {
        let mut items = Vec::new();
        self.for_each(|item| items.push(item.to_value()));
        items
    }
}

/// Appends the stored bytes of an item: text, an integer, or else null.
pub(super) fn put_item(item: Cell<'_>, bytes: &mut Vec<u8>) {
    let content: &[u8] = match item {
        Cell::Text(text) => text.as_bytes(),
        Cell::Int(number) => &(number as i64).to_le_bytes(),
        _ => return bytes.extend(NULL.to_le_bytes()),
    };
    bytes.extend((content.len() as u32).to_le_bytes());
    bytes.extend_from_slice(content);
}

#[inline]
fn take_item<'b>(item_type: ItemType, bytes: &mut &'b [u8]) -> Option<Cell<'b>> {
    let len = u32::from_le_bytes(*bytes.split_off(..size_of::<u32>())?.first_chunk()?);
    if len == NULL {
        return Some(Cell::Null);
    }
    let content = bytes.split_off(..len as usize)?;
    Some(match item_type {
        ItemType::Int => Cell::Int(i64::from_le_bytes(content.try_into().ok()?).into()),
        ItemType::Text => Cell::Text(str::from_utf8(content).ok()?),
    })
}

fn parse_items(item_type: ItemType, text: &str) -> Option<Vec<Value>> {
    let items = split_list(text)?.into_iter();
    if item_type == ItemType::Text {
        return Some(items.map(Value::from).collect());
    }
    let mut numbers = Vec::new();
    for item in items {
        let Some(item) = item else {
            numbers.push(Value::Null);
            continue;
        };
        // numpy puts only spaces between numbers, and pandas holds integers as floats once one is missing.
        let words =
            if text.contains(',') || !text.starts_with('[') { vec![&*item] } else { item.split_whitespace().collect() };
        for word in words {
            numbers.push(Value::Int(word.strip_suffix(".0").unwrap_or(word).parse().ok()?));
        }
    }
    Some(numbers)
}

impl PartialEq for List<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.to_vec() == other.to_vec()
    }
}

/// Lists have no order.
impl PartialOrd for List<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

/// As JSON.
impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&self.to_vec()).map_err(|_| fmt::Error)?)
    }
}
