//! Translates between recall against the user's original rows, and recall against rounded ones, which a search can aim at.

use crate::dtype::Store;

/// The leaves that a search needs double, at most, when it may miss half as much. That is as far as it makes up for rounding.
const LEAST_MISS_SHARE: f32 = 0.5;
/// A query that has missed a neighbour has room for one that rounding pushed out, so the two losses overlap. What a search
/// misses counts for the ceiling raised to this power.
const OVERLAP: i32 = 4;
/// The loss comes from a sample of rows, and real queries may lose more. So it is made up for twice, up to this much again.
const MOST_ALLOWANCE: f32 = 0.005;
/// Each further bit takes away at least this share of what rounding loses.
const SAVED_PER_BIT: f32 = 0.4;

/// What rounding the stored rows costs: one less the recall of an exact search.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ceiling(pub(crate) f32);

/// A recall as it is shown, so that what is shown can be asked for.
fn to_places(recall: f32) -> f32 {
    (recall * 1e3).round() / 1e3
}

impl Ceiling {
    #[inline]
    pub(crate) fn recall(self) -> f32 {
        if self.0 == 0.0 { 1.0 } else { to_places(1.0 - self.0) }
    }

    /// The narrowest store that is likely to allow `target`, if this is the ceiling of `store`.
    pub(crate) fn store_for(self, target: f32, store: Store) -> Store {
        let own = store.bits().unwrap_or(0);
        let allows = |bits: &usize| Self(self.0 * (1.0 - SAVED_PER_BIT).powi((bits - own) as i32)).recall() >= target;
        (own + 1..=u8::BITS as usize).filter(allows).find_map(Store::of_bits).unwrap_or(Store::F32)
    }

    /// The share of the true neighbours that is missed by a search that has `missed` this share of the rounded rows'.
    #[inline]
    pub(crate) fn missed(self, missed: f32) -> f32 {
        self.0 + missed * self.weight_of_misses()
    }

    #[inline]
    fn weight_of_misses(self) -> f32 {
        (1.0 - self.0).powi(OVERLAP)
    }

    /// The highest recall that a search for `target` is allowed to give, which is `target` unless the ceiling is near it.
    pub(crate) fn allows(self, target: f32) -> f32 {
        if self.0 == 0.0 { target } else { target.min(to_places(1.0 - self.missed(LEAST_MISS_SHARE * (1.0 - target)))) }
    }

    /// The recall to aim at among the rounded rows, for `target` among the originals.
    #[inline]
    pub(crate) fn aim(self, target: f32) -> f32 {
        if self.0 == 0.0 {
            return target;
        }
        let may_miss = (1.0 - target - self.0 - self.0.min(MOST_ALLOWANCE)) / self.weight_of_misses();
        1.0 - may_miss.max(LEAST_MISS_SHARE * (1.0 - target)).min(1.0 - target)
    }
}
