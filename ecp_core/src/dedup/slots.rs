//! Where rows' codes lie, and which of them are worth scanning.

use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout};
use crate::quant::Factors;
use crate::store::Snapshot;

/// A code's list, by its place in the snapshot, and its place in that list.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    place: u32,
    at: u32,
}

/// The slots of a row's first code, and of its second.
#[derive(Debug, Clone, Copy)]
pub(super) struct RowSlots([Slot; 2]);

impl RowSlots {
    pub(super) const NONE: Self = Self([Slot { place: u32::MAX, at: 0 }; 2]);

    /// Passes every code's row to `note`, with a function that records the code in that row's slots.
    pub(super) fn gather(snapshot: &Snapshot, mut note: impl FnMut(u32, &dyn Fn(&mut Self))) -> Result<()> {
        let mut buffer = AlignedBytes::default();
        for (place, entry) in (0..).zip(snapshot.lists()) {
            for (at, (row, scale)) in (0..).zip(snapshot.slots(entry, &mut buffer)?) {
                if row != BlockLayout::NO_ROW {
                    note(row, &|slots| slots.0[usize::from(Factors::is_second(scale))] = Slot { place, at });
                }
            }
        }
        Ok(())
    }

    fn each(self) -> impl Iterator<Item = Slot> {
        self.0.into_iter().filter(|slot| slot.place != u32::MAX)
    }

    /// Rows with near keys have near leaves.
    pub(super) fn key(self) -> u32 {
        self.0[0].place
    }

    pub(super) fn leaves(self, snapshot: &Snapshot) -> impl Iterator<Item = u32> {
        self.each().map(|slot| snapshot.lists()[slot.place as usize].list.leaf)
    }
}

/// The codes of the rows that have been reached and not dropped, so that a scan passes over a crowd of duplicates.
pub(super) struct OpenSlots {
    lists: Vec<OpenList>,
    masks: Vec<u16>,
}

#[derive(Clone, Copy)]
struct OpenList {
    /// Where its masks begin.
    start: usize,
    /// No later block has had an open slot.
    blocks: u32,
    open: u32,
    /// No earlier row has been open.
    first: u32,
}

impl OpenSlots {
    pub(super) fn bytes(snapshot: &Snapshot) -> usize {
        snapshot.lists().iter().map(|entry| size_of::<OpenList>() + size_of::<u16>() * entry.list.blocks()).sum()
    }

    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let (mut lists, mut start) = (Vec::with_capacity(snapshot.lists().len()), 0);
        for entry in snapshot.lists() {
            lists.push(OpenList { start, blocks: 0, open: 0, first: u32::MAX });
            start += entry.list.blocks();
        }
        Self { lists, masks: vec![0; start] }
    }

    pub(super) fn open(&mut self, row: u32, slots: RowSlots) {
        for Slot { place, at } in slots.each() {
            let (list, block) = (&mut self.lists[place as usize], at as usize / BLOCK_ROWS);
            (list.blocks, list.open, list.first) =
                (list.blocks.max(block as u32 + 1), list.open + 1, list.first.min(row));
            self.masks[list.start + block] |= 1 << (at as usize % BLOCK_ROWS);
        }
    }

    pub(super) fn close(&mut self, slots: RowSlots) {
        for Slot { place, at } in slots.each() {
            let list = &mut self.lists[place as usize];
            list.open -= 1;
            self.masks[list.start + at as usize / BLOCK_ROWS] &= !(1 << (at as usize % BLOCK_ROWS));
        }
    }

    /// The first blocks to scan in the list at `place`, and their masks, unless it has no open row `before` that one.
    /// Where most slots are open there are no masks, since a scan is faster without them.
    #[inline]
    pub(super) fn to_scan(&self, place: usize, before: u32) -> Option<(usize, &[u16])> {
        let OpenList { start, blocks, open, first } = self.lists[place];
        let masked = if open as usize * 2 < blocks as usize * BLOCK_ROWS { blocks as usize } else { 0 };
        (open > 0 && first < before).then(|| (blocks as usize, &self.masks[start..start + masked]))
    }
}
