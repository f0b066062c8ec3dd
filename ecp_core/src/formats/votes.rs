//! Lets the rows of a sample outvote a few bad ones.

use std::collections::HashMap;

/// The most frequent of `values`, or of those the first.
pub(super) fn commonest(values: impl IntoIterator<Item = usize>) -> Option<usize> {
    let (values, mut counts) = (Vec::from_iter(values), HashMap::new());
    values.iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    values.iter().rev().max_by_key(|value| counts[value]).copied()
}

/// Whether more than half of the `items` pass `test`.
pub(super) fn most<T>(items: impl Iterator<Item = T>, test: impl Fn(T) -> bool) -> bool {
    items.map(|item| if test(item) { 1 } else { -1 }).sum::<i64>() > 0
}
