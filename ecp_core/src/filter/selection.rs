//! The rows that a filter passes in one snapshot.

use std::borrow::Cow;

use roaring::RoaringBitmap;

use super::row_set::RowSet;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::store::Snapshot;

/// Masks take a pass over all the codes to make, which fewer queries than this never repay.
const LEAST_QUERIES: usize = 64;
/// Masking a code takes as long as this many checks of one against a filter.
const MASK_COST: u64 = 4;
/// About how many passing codes a query scans.
const USUAL_CODES: u64 = 2500;
/// Comparing a query with a row takes as long as scanning this many codes.
const CODES_PER_ROW: u64 = 16;
/// If a filter leaves out only one row in this many, checking the few codes that a scan lets through costs next to nothing.
const ROWS_PER_LEFT_OUT: u64 = 8;

pub(crate) struct Selection {
    snapshot: u64,
    /// It lists no dead row.
    pub(super) set: RowSet,
    /// The live rows that pass.
    pub(crate) count: u64,
    pub(crate) masks: Option<Masks>,
}

/// The passing slots of every block, so that a scan skips the rest without reading them.
pub(crate) struct Masks {
    /// For each list, and one more: where its masks begin. A list with no passing row has none.
    starts: Vec<usize>,
    slots: Vec<u16>,
}

impl Selection {
    /// Fewer rows than this are always compared exactly, and so need no masks.
    pub(crate) const ALWAYS_EXACT: u64 = 512;

    /// Whether so few of `all` rows are `left_out` that a scan needs no masks, and so meets them as it meets the rest.
    pub(crate) fn are_few(left_out: u64, all: u64) -> bool {
        left_out <= Self::ALWAYS_EXACT.max(all / ROWS_PER_LEFT_OUT)
    }

    /// It has masks if this many `queries` would repay them.
    pub(crate) fn new(snapshot: &Snapshot, rows: impl Into<RowSet>, queries: usize) -> Result<Self> {
        let mut set = rows.into();
        snapshot.remove_dead(&mut set.listed);
        let (live, listed) = (snapshot.live_rows, set.listed.len());
        let count = if set.inverted { live.saturating_sub(listed) } else { listed };
        if set.inverted && count < listed {
            set = set.live(snapshot).into();
        }
        let mut selection = Self { snapshot: snapshot.serial, set, count, masks: None };
        let failing = live.saturating_sub(count);
        if queries >= LEAST_QUERIES && count > Self::ALWAYS_EXACT && !Self::are_few(failing, live) {
            let saved = (USUAL_CODES * live / count).min(CODES_PER_ROW * count).min(failing);
            if saved.saturating_mul(queries as u64) >= MASK_COST * snapshot.manifest.stored_rows() {
                selection.masks = Some(Masks::new(snapshot, &selection.rows(snapshot))?);
            }
        }
        Ok(selection)
    }

    /// Whether a stored row is alive and passes.
    #[inline]
    pub(crate) fn contains(&self, snapshot: &Snapshot, row: u32) -> bool {
        let listed = self.set.listed.contains(row);
        if self.set.inverted { !listed && !snapshot.is_dead(row) } else { listed }
    }

    /// Keeps those of some live rows that pass.
    pub(crate) fn retain(&self, rows: &mut RoaringBitmap) {
        if self.set.inverted { *rows -= &self.set.listed } else { *rows &= &self.set.listed }
    }

    /// All the live rows that pass.
    pub(crate) fn rows(&self, snapshot: &Snapshot) -> Cow<'_, RoaringBitmap> {
        if self.set.inverted { Cow::Owned(snapshot.live() - &self.set.listed) } else { Cow::Borrowed(&self.set.listed) }
    }

    pub(crate) fn is_for(&self, snapshot: &Snapshot) -> bool {
        self.snapshot == snapshot.serial
    }
}

impl Masks {
    fn new(snapshot: &Snapshot, rows: &RoaringBitmap) -> Result<Self> {
        let mut dense = vec![0u64; rows.max().map_or(0, |last| last as usize / 64 + 1)];
        rows.iter().for_each(|row| dense[row as usize / 64] |= 1 << (row % 64));
        let passes = |row: u32| dense.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1);
        let (mut starts, mut slots, mut buffer) = (vec![0], Vec::new(), AlignedBytes::default());
        for entry in snapshot.lists() {
            let start = slots.len();
            slots.extend(snapshot.read_list(entry, &mut buffer)?.chunks_exact(snapshot.layout.bytes()).map(|block| {
                let [.., rows] = snapshot.layout.words(block);
                rows.iter().rev().fold(0, |mask, row| mask << 1 | u16::from(passes(*row)))
            }));
            if slots[start..].iter().all(|mask| *mask == 0) {
                slots.truncate(start);
            }
            starts.push(slots.len());
        }
        Ok(Self { starts, slots })
    }

    /// The masks of the list at `place`.
    #[inline]
    pub(crate) fn of(&self, place: usize) -> &[u16] {
        &self.slots[self.starts[place]..self.starts[place + 1]]
    }
}
