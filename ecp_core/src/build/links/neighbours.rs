//! Searches the index for each of its own rows, and records what is found.
//!
//! The rows of a list are searched one after another, since they read the same leaves and rows, which then stay in cache.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::metric::Metric;
use crate::parallel;
use crate::progress::{Meter, Resources};
use crate::search::Searcher;
use crate::stopping::{Depth, Goal};
use crate::store::{Snapshot, UnitWriter, ZarrType, arrays};

/// The neighbours that are sought for each row. Twice as many would make a search scan only a tenth fewer leaves.
const NEIGHBOURS: usize = 16;
/// The links that help are those to leaves that a search would not reach, so a row scans this multiple of the usual effort,
const EFFORT_FACTOR: f32 = 3.0;
/// within these bounds. Beyond the higher, the time grows faster than the gain.
const EFFORTS: [f32; 2] = [12.0, 32.0];
/// A link's cost is its rank plus this, so that the first few ranks differ less.
const RANK_OFFSET: f32 = 3.0;
/// Neighbouring lists share most of what they read, so a thread takes this many at a time.
const LISTS_AT_ONCE: usize = 8;

/// A row, its neighbours, and the cost of a link to each. Unused places hold [`BlockLayout::NO_ROW`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub(super) row: u32,
    pub(super) neighbours: [u32; NEIGHBOURS],
    pub(super) costs: [f32; NEIGHBOURS],
}

pub(super) struct SelfSearch<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) threads: usize,
    pub(super) resources: &'a Resources,
}

impl SelfSearch<'_> {
    /// The rows whose first code is in the lists at `places`.
    pub(super) fn rows_in(&self, places: Range<usize>) -> u64 {
        self.snapshot.lists()[places].iter().map(|entry| u64::from(entry.list.rows)).sum()
    }

    /// Writes a record for each of those rows.
    pub(super) fn write(&self, places: Range<usize>, unit: &mut UnitWriter, meter: &Meter<'_>) -> Result<()> {
        let array = unit.array(arrays::NEIGHBOURS, ZarrType::Uint8, Some(size_of::<Record>()))?;
        let (mut tasks, mut rows) = (Vec::new(), 0);
        for first in places.clone().step_by(LISTS_AT_ONCE) {
            let own = first..places.end.min(first + LISTS_AT_ONCE);
            tasks.push((own.clone(), rows));
            rows += self.rows_in(own);
        }
        parallel::map_with(self.threads, tasks.len(), Searcher::default, |searcher, task| {
            let (places, mut written) = tasks[task].clone();
            for place in places {
                let records = self.records_of(searcher, place)?;
                array.write_at(written * size_of::<Record>() as u64, bytemuck::cast_slice(&records))?;
                written += records.len() as u64;
                meter.advance(records.len() as u64)?;
            }
            Ok(())
        })?;
        unit.close(array, rows)
    }

    fn records_of(&self, searcher: &mut Searcher, place: usize) -> Result<Vec<Record>> {
        let (snapshot, mut buffer) = (self.snapshot, AlignedBytes::default());
        let entry = &snapshot.lists()[place];
        let rows: Vec<u32> = snapshot.rows_of_list(entry, &mut buffer)?.collect();
        if rows.len() != entry.list.rows as usize {
            return Err(snapshot.locate_list(entry).0.corrupt("a list does not hold the rows that it should"));
        }
        rows.into_iter().map(|row| self.record_of(searcher, row)).collect()
    }

    fn record_of(&self, searcher: &mut Searcher, row: u32) -> Result<Record> {
        let mut record = Record { row, neighbours: [BlockLayout::NO_ROW; NEIGHBOURS], costs: [0.0; NEIGHBOURS] };
        let snapshot = self.snapshot;
        if snapshot.is_dead(row) {
            return Ok(record);
        }
        self.resources.check_cancelled()?;
        searcher.start(snapshot, &snapshot.vector(row)?)?;
        // Every row is as near as any other to a row of zeros, and finding that out would take an exact pass.
        if searcher.query.square == 0.0 && snapshot.manifest.metric.of_floats() != Metric::L2 {
            return Ok(record);
        }
        let top = Goal::top(snapshot, NEIGHBOURS, Depth::Exact, self.resources);
        let effort = (EFFORT_FACTOR * top.measured_effort()).clamp(EFFORTS[0], EFFORTS[1]) as usize;
        let goal = Goal { depth: Depth::Effort(effort), skip: row..row + 1, ..top };
        for (rank, (neighbour, turn)) in searcher.survey(&goal)?.into_iter().enumerate() {
            record.neighbours[rank] = neighbour;
            // The later its leaf comes, the less likely a search is to find it without the link.
            record.costs[rank] = (rank as f32 + RANK_OFFSET) / (turn as f32 + 1.0).sqrt();
        }
        Ok(record)
    }
}
