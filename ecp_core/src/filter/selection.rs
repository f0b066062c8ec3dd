//! The rows that a filter passes in one snapshot.

use roaring::RoaringBitmap;

use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::store::Snapshot;

pub(crate) struct Selection {
    snapshot: u64,
    /// Live rows only.
    pub(crate) rows: RoaringBitmap,
    pub(crate) count: u64,
    pub(crate) masks: Option<Masks>,
}

/// The passing slots of every block, so that a scan skips the rest without reading them.
pub(crate) struct Masks {
    /// For each list, and one more: where its masks begin. A list with no passing row has none.
    starts: Vec<usize>,
    slots: Vec<u16>,
    /// Blocks that hold a passing row.
    pub(crate) blocks: usize,
}

impl Selection {
    /// Fewer rows than this are always compared exactly, and so need no masks.
    pub(crate) const ALWAYS_EXACT: u64 = 512;

    pub(crate) fn new(snapshot: &Snapshot, rows: RoaringBitmap, masks: bool) -> Result<Self> {
        let count = rows.len();
        let masks = (masks && count > Self::ALWAYS_EXACT).then(|| Masks::new(snapshot, &rows)).transpose()?;
        Ok(Self { snapshot: snapshot.serial, rows, count, masks })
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
        Ok(Self { blocks: slots.iter().filter(|mask| **mask != 0).count(), starts, slots })
    }

    /// The masks of the list at `place`.
    #[inline]
    pub(crate) fn of(&self, place: usize) -> &[u16] {
        &self.slots[self.starts[place]..self.starts[place + 1]]
    }
}
