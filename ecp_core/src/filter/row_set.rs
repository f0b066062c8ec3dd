//! Sets of stored rows that may be held as their complement, so that leaving a few out costs no more than naming a few.

use std::ops::Not;

use roaring::RoaringBitmap;

use crate::store::Snapshot;

/// The rows that are `listed`, or if it is `inverted` all the others. It says nothing of whether they are alive.
#[derive(Clone, Default)]
pub(crate) struct RowSet {
    pub(super) listed: RoaringBitmap,
    pub(super) inverted: bool,
}

impl RowSet {
    pub(super) fn all() -> Self {
        !Self::default()
    }

    pub(super) fn and(self, other: Self) -> Self {
        match (self.inverted, other.inverted) {
            (false, false) => (self.listed & other.listed).into(),
            (false, true) => (self.listed - other.listed).into(),
            (true, false) => (other.listed - self.listed).into(),
            (true, true) => !Self::from(self.listed | other.listed),
        }
    }

    pub(super) fn or(self, other: Self) -> Self {
        !(!self).and(!other)
    }

    /// Those that are alive.
    pub(super) fn live(mut self, snapshot: &Snapshot) -> RoaringBitmap {
        if self.inverted {
            return snapshot.live() - self.listed;
        }
        snapshot.remove_dead(&mut self.listed);
        self.listed
    }
}

impl From<RoaringBitmap> for RowSet {
    fn from(listed: RoaringBitmap) -> Self {
        Self { listed, inverted: false }
    }
}

impl Not for RowSet {
    type Output = Self;

    fn not(self) -> Self {
        Self { inverted: !self.inverted, ..self }
    }
}
