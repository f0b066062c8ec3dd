//! Compares values with the operands of a condition.

use std::cmp::Ordering;

use super::cell::Cell;
use super::rules::{Key, Test};
use super::types::{round, round_key};
use crate::dtype::EmbeddingDtype;

/// A condition's operands in the type of an attribute or of its items, in order.
pub(crate) struct Keys<'a> {
    exact: Vec<Key<'a>>,
    /// The same in each precision that the attribute's floats may have come in, narrowest first.
    rounded: Vec<(EmbeddingDtype, Vec<Key<'a>>)>,
}

impl<'a> Keys<'a> {
    pub(crate) fn new(exact: Vec<Key<'a>>, narrowest: Option<EmbeddingDtype>) -> Self {
        let sorted = |mut keys: Vec<Key<'a>>| {
            keys.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
            keys
        };
        let wider = narrowest.filter(|precision| *precision != EmbeddingDtype::F32).map(|_| EmbeddingDtype::F32);
        let round_all = |precision| (precision, sorted(exact.iter().map(|key| round_key(*key, precision)).collect()));
        Self { rounded: narrowest.into_iter().chain(wider).map(round_all).collect(), exact: sorted(exact) }
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell<'a>> {
        self.exact.iter().map(|key| key.cell)
    }

    /// Whether a value that is not null passes `test`. A list does if any of its items does.
    #[inline(always)]
    pub(crate) fn pass(&self, test: Test, cell: Cell<'_>) -> bool {
        match cell {
            Cell::List(list) => list.any(|item| self.pass_one(test, item)),
            _ => self.pass_one(test, cell),
        }
    }

    #[inline(always)]
    fn pass_one(&self, test: Test, cell: Cell<'_>) -> bool {
        let value = Key::at(cell);
        match (test, self.to_meet(cell)) {
            (Test::In | Test::Contains, keys) => keys.get(keys.partition_point(|key| *key < value)) == Some(&value),
            (Test::Less, [key]) => value < *key,
            (Test::AtMost, [key]) => value <= *key,
            (Test::StartsWith, [Key { cell: Cell::Text(prefix), .. }]) => {
                matches!(cell, Cell::Text(text) if text.starts_with(prefix))
            }
            _ => false,
        }
    }

    /// Rows can be added in a wider type than the first, so each float meets operands only as coarse as it is.
    #[inline]
    fn to_meet(&self, cell: Cell<'_>) -> &[Key<'a>] {
        let Cell::Float(float) = cell else { return &self.exact };
        let narrow = self.rounded.iter().find(|(precision, _)| round(float, *precision) == float);
        narrow.map_or(&self.exact, |(_, keys)| keys)
    }
}
