//! What the formats share whose rows are lists, each with a length of its own.

/// What an item counts for against the limit on a list, beside its text: as much as an integer.
pub(crate) const ITEM_BYTES: u64 = 8;
/// Lists whose lengths are compared to find the usual one: enough to outvote a few bad rows.
pub(crate) const SAMPLED_LISTS: usize = 100;
