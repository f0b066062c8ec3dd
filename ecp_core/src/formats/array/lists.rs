//! What the formats share whose rows are lists, each with a length of its own.

use std::collections::HashMap;

/// What an item counts for against the limit on a list, beside its text: as much as an integer.
pub(crate) const ITEM_BYTES: u64 = 8;
/// Lists whose lengths are compared to find the usual one: enough to outvote a few bad rows.
pub(crate) const SAMPLED_LISTS: usize = 100;

/// The commonest of `lengths`, the earliest among equals, or 1 if there are none.
pub(crate) fn commonest(lengths: &[usize]) -> usize {
    let mut counts = HashMap::new();
    lengths.iter().for_each(|length| *counts.entry(length).or_insert(0) += 1);
    lengths.iter().rev().max_by_key(|length| counts[length]).copied().unwrap_or(1)
}
