//! Chooses, for a run of rows, the rows that each links to.
//!
//! They are the cheapest of its own neighbours, and of the rows whose neighbour it is. Without the second kind, a row that is nobody's
//! neighbour could not be reached.

use std::ops::Range;

use super::neighbours::Record;
use crate::error::Result;
use crate::kernel::{AlignedBytes, BLOCK_ROWS, BlockLayout, sort_key};
use crate::progress::Resources;
use crate::storage::{Access, Root};
use crate::store::{Unit, arrays};

/// Records that are read at once: few enough to stay in cache.
const RECORDS_AT_ONCE: usize = 1024;

/// The sort keys of their costs and rows, cheapest first.
#[derive(Clone, Copy)]
pub(super) struct Chosen([u64; BLOCK_ROWS]);

impl Chosen {
    const NONE: u64 = u64::MAX;

    pub(super) fn rows(&self) -> impl Iterator<Item = u32> {
        self.0.iter().take_while(|key| **key != Self::NONE).map(|key| *key as u32)
    }

    /// A row that is offered twice has the lower of its costs.
    fn offer(&mut self, cost: f32, row: u32) {
        let key = sort_key(cost, row);
        let end = self.0.iter().position(|known| *known as u32 == row).unwrap_or(BLOCK_ROWS - 1);
        if key < self.0[end] {
            let place = self.0[..end].partition_point(|cheaper| *cheaper < key);
            self.0.copy_within(place..end, place + 1);
            self.0[place] = key;
        }
    }

    /// Fills `out` with those of `rows`, in one pass over the units of `records`.
    pub(super) fn gather(
        (root, records): (&Root, &[Unit]),
        rows: Range<u64>,
        resources: &Resources,
        out: &mut Vec<Self>,
    ) -> Result<()> {
        out.clear();
        out.resize((rows.end - rows.start) as usize, Self([Self::NONE; BLOCK_ROWS]));
        let place_of = |row: u32| u64::from(row).wrapping_sub(rows.start) as usize;
        let (mut buffer, step) = (AlignedBytes::default(), RECORDS_AT_ONCE * size_of::<Record>());
        for unit in records {
            let file = unit.open(root, arrays::NEIGHBOURS, &Access::Direct)?;
            for start in (0..file.len()).step_by(step) {
                resources.check_cancelled()?;
                let bytes = file.read(start, step.min((file.len() - start) as usize), &mut buffer)?;
                for record in bytemuck::cast_slice::<u8, Record>(bytes) {
                    let neighbours = record.costs.into_iter().zip(record.neighbours);
                    let neighbours = neighbours.take_while(|(_, row)| *row != BlockLayout::NO_ROW);
                    if let Some(own) = out.get_mut(place_of(record.row)) {
                        neighbours.clone().for_each(|(cost, row)| own.offer(cost, row));
                    }
                    for (cost, row) in neighbours {
                        out.get_mut(place_of(row)).into_iter().for_each(|theirs| theirs.offer(cost, record.row));
                    }
                }
            }
        }
        Ok(())
    }
}
