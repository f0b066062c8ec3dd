//! The group of every row, in four bytes a row.

/// The entry of a row that takes no part.
const ABSENT: u32 = u32::MAX;

/// A dropped row's entry is the row that it joined, which is earlier. A kept row's is its own number plus the count of
/// rows that joined it, which is never past the last row, since they are all later.
pub(super) struct Groups(Vec<u32>);

impl Groups {
    /// Each of `rows` begins as a group of its own.
    pub(super) fn new(stored: usize, rows: impl Iterator<Item = u32>) -> Self {
        let mut entries = vec![ABSENT; stored];
        rows.for_each(|row| entries[row as usize] = row);
        Self(entries)
    }

    /// Rows in the index, with those that take no part.
    pub(super) fn stored(&self) -> u32 {
        self.0.len() as u32
    }

    /// The kept row of the group of `row`, if that takes part.
    #[inline]
    pub(super) fn group_of(&self, row: u32) -> Option<u32> {
        self.0.get(row as usize).filter(|entry| **entry != ABSENT).map(|entry| row.min(*entry))
    }

    /// Whether `row` takes part, and has not been dropped.
    #[inline]
    pub(super) fn is_kept(&self, row: u32) -> bool {
        self.group_of(row) == Some(row)
    }

    /// Drops `row` in favour of the earlier row `kept`.
    pub(super) fn join(&mut self, row: u32, kept: u32) {
        self.0[row as usize] = kept;
        self.0[kept as usize] += 1;
    }

    /// Each group's kept row, and its size.
    pub(super) fn sizes(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.stored()).filter(|row| self.is_kept(*row)).map(|row| (row, self.0[row as usize] - row + 1))
    }
}
