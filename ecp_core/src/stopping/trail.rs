//! What following links has shown a search, as more inputs of the forecast.
//!
//! Leaves and links are two ways to the same neighbours. If the links led to the hits that the leaves gave, few neighbours
//! can have escaped both. Where rows have no links, or lie apart from each other, the links show nothing and earn no credit.

use super::sightings::Sightings;

/// What the links that a search has followed gave.
#[derive(Clone, Default)]
pub(crate) struct Trail {
    /// The codes that they let through.
    pub(crate) sightings: Sightings,
    /// The rows whose turn came to be followed, and those among them that have no links.
    pub(crate) followed: u32,
    pub(crate) unlinked: u32,
    /// The codes that they let through, of rows that had not been measured.
    pub(crate) fresh: u32,
}

impl Trail {
    pub(crate) fn clear(&mut self) {
        self.sightings.clear();
        (self.followed, self.unlinked, self.fresh) = (0, 0, 0);
    }
}
