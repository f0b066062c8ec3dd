//! The nearest rows that a search has measured, whose links it follows.

use crate::kernel::{Found, sort_key, split_key};

/// No more rows are ever kept, since each that is measured has to find its place among them.
const MOST_ROWS: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Beam {
    /// The rows in it, or 0 if the search follows no links.
    pub(super) width: usize,
    /// Nearest first: each row's sort key, and whether it is waiting to be followed. Those beyond the width stay, since a
    /// later step widens the beam.
    rows: Vec<(u64, bool)>,
}

impl Beam {
    pub(super) fn clear(&mut self) {
        self.rows.clear();
        self.width = 0;
    }

    /// Takes note of a row that was measured.
    #[inline]
    pub(super) fn offer(&mut self, distance: f32, row: u32) {
        if self.width > 0 {
            let key = sort_key(distance, row);
            self.rows.insert(self.rows.partition_point(|(nearer, _)| *nearer < key), (key, true));
            self.rows.truncate(MOST_ROWS);
        }
    }

    /// Puts the distances and numbers of its waiting rows in `taken`. They then wait no longer.
    #[inline]
    pub(super) fn take_waiting(&mut self, taken: &mut Found) {
        taken.clear();
        for (key, is_waiting) in self.rows.iter_mut().take(self.width).filter(|(_, is_waiting)| *is_waiting) {
            let (distance, row) = split_key(*key);
            taken.push(distance, row);
            *is_waiting = false;
        }
    }
}
