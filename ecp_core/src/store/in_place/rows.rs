//! The rows of a commit that are read in place. They are its first ones.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::files::SourceFiles;
use super::part::{PartRows, ROWS_AT_ONCE};
use crate::error::{EcpError, Result};
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::storage::{Access, ReadFile, Root};
use crate::store::array::ZarrType;
use crate::store::array_writer::WRITE_BYTES;
use crate::store::layout::arrays;
use crate::store::manifest::{Manifest, Span};
use crate::store::unit::{Unit, UnitWriter};

pub(crate) const IN_PLACE_FEATURE: &str = "in_place";

/// Bytes that one task of a check reads: enough to read the device in long runs.
const TASK_BYTES: u64 = 64 << 20;

impl Manifest {
    /// The parts whose rows lie in the source.
    pub(crate) fn parts_in_place(&self) -> &[Span] {
        let is_in_place = |part: &&Span| self.source.is_some() && !part.unit.has(arrays::VECTORS);
        &self.parts[..self.parts.iter().take_while(is_in_place).count()]
    }

    pub(crate) fn set_source(&mut self, unit: Option<Unit>) {
        self.reader_features.retain(|feature| feature != IN_PLACE_FEATURE);
        self.reader_features.extend(unit.is_some().then(|| IN_PLACE_FEATURE.to_owned()));
        self.source = unit;
    }
}

/// A run of the source that has live rows.
#[derive(Clone)]
pub(crate) struct LiveRun {
    /// Its rows in the source.
    pub(crate) places: Range<u64>,
    /// The index's rows from its first live one to its last.
    pub(crate) rows: Range<u64>,
}

pub(crate) struct InPlace {
    pub(crate) source: Arc<SourceFiles>,
    dead: Arc<RoaringBitmap>,
    parts: Vec<PartRows>,
}

impl InPlace {
    /// `None` unless the manifest has a source. `open` opens an array, and what is open of `previous` is shared.
    pub(crate) fn open(
        (root, access): (&Root, &Access),
        (manifest, dead): (&Manifest, &RoaringBitmap),
        previous: Option<&Self>,
        mut open: impl FnMut(&Unit, &str) -> Result<Arc<ReadFile>>,
    ) -> Result<Option<Self>> {
        let Some(unit) = &manifest.source else { return Ok(None) };
        let source = match previous.filter(|previous| previous.source.unit == *unit) {
            Some(previous) => previous.source.clone(),
            None => Arc::new(SourceFiles::open(root, unit, manifest, access)?),
        };
        let (dead, mut parts) = (Arc::new(dead.clone()), Vec::new());
        for Span { rows, unit } in manifest.parts_in_place() {
            let places = unit.has(arrays::PLACES).then(|| open(unit, arrays::PLACES)).transpose()?;
            let sums = open(unit, arrays::SUMS)?;
            parts.push(PartRows { source: source.clone(), dead: dead.clone(), rows: rows.clone(), sums, places });
        }
        Ok(Some(Self { source, dead, parts }))
    }

    /// Each part's rows, and a file that reads as if they were stored.
    pub(crate) fn files(&self, root: &Root) -> impl Iterator<Item = (Range<u64>, Arc<ReadFile>)> {
        self.parts.iter().map(|part| (part.rows.clone(), Arc::new(ReadFile::of_object(root, Box::new(part.clone())))))
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        self.source.resident_bytes() + self.dead.serialized_size()
    }

    /// How many there are, dead ones too.
    pub(crate) fn rows(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    fn part_of(&self, row: u64) -> &PartRows {
        &self.parts[self.parts.partition_point(|part| part.rows.end <= row)]
    }

    /// A row's number in the source, and its checksum.
    pub(crate) fn place_and_sum(&self, row: u64) -> Result<(u64, u32)> {
        let part = self.part_of(row);
        Ok((part.places(row..row + 1)?[0].into(), part.sums(row..row + 1)?[0]))
    }

    fn live_in(&self, rows: Range<u64>) -> u64 {
        rows.end - rows.start - self.dead.range_cardinality(rows.start as u32..rows.end as u32)
    }

    pub(crate) fn live_runs(&self) -> Result<Vec<LiveRun>> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for places in self.source.runs() {
            let end = first_where(start..self.rows(), |row| {
                Ok(self.part_of(row).places(row..row + 1)?[0] as u64 >= places.end)
            })?;
            let first = first_where(start..end, |row| Ok(self.live_in(start..row + 1) > 0))?;
            let rows = first..first_where(first..end, |row| Ok(self.live_in(row..end) == 0))?;
            runs.extend((!rows.is_empty()).then_some(LiveRun { places, rows }));
            start = end;
        }
        Ok(runs)
    }

    /// The files and folders that live rows are read from.
    pub(crate) fn paths(&self) -> Result<Vec<PathBuf>> {
        let paths = self.live_runs()?.into_iter().map(|run| self.source.path_of(run.places.start));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.dedup();
        Ok(paths)
    }

    /// Fails unless the first and the last live row of a run can be read.
    pub(crate) fn probe(&self, run: &LiveRun) -> Result<()> {
        let mut bytes = vec![0; self.source.row_bytes()];
        [run.rows.start, run.rows.end - 1].into_iter().try_for_each(|row| self.part_of(row).read(row, &mut bytes))
    }

    /// Reads every live row of `runs`. For each that has been damaged, it returns the first message that says so.
    pub(crate) fn check(&self, runs: &[LiveRun], threads: usize, resources: &Resources) -> Result<Vec<Option<String>>> {
        let row_bytes = self.source.row_bytes() as u64;
        let (step, window) = (TASK_BYTES.div_ceil(row_bytes), (WRITE_BYTES as u64).div_ceil(row_bytes));
        let tasks = runs.iter().enumerate().flat_map(|(at, LiveRun { rows, .. })| {
            rows.clone().step_by(step as usize).map(move |start| (at, start..rows.end.min(start + step)))
        });
        let tasks: Vec<_> = tasks.collect();
        let meter =
            resources.begin(Stage::Verify, runs.iter().map(|run| (run.rows.end - run.rows.start) * row_bytes).sum());
        let found = parallel::map_with(threads, tasks.len(), Vec::new, |bytes, task| {
            let mut rows = tasks[task].1.clone();
            while !rows.is_empty() {
                let part = self.part_of(rows.start);
                let end = rows.end.min(part.rows.end).min(rows.start + window);
                bytes.resize(((end - rows.start) * row_bytes) as usize, 0);
                match part.read(rows.start, bytes) {
                    Err(EcpError::Corrupt(message)) => return Ok(Some(message)),
                    read => read.and_then(|()| meter.advance(bytes.len() as u64))?,
                }
                rows.start = end;
            }
            Ok(None)
        })?;
        let mut damage = vec![None; runs.len()];
        tasks.iter().zip(found).for_each(|((at, _), message)| damage[*at] = damage[*at].take().or(message));
        Ok(damage)
    }

    /// Reads every live row, so that the operating system caches it.
    pub(crate) fn warm(&self) -> Result<()> {
        let damage = self.check(&self.live_runs()?, 1, &Resources::new())?;
        damage.into_iter().flatten().next().map_or(Ok(()), |message| Err(EcpError::Corrupt(message)))
    }

    /// Writes a part of the live rows of the one that has `rows`.
    pub(crate) fn write_live(&self, rows: Range<u64>, unit: &mut UnitWriter, resources: &Resources) -> Result<()> {
        let part = self.part_of(rows.start);
        for (array, words) in [(arrays::SUMS, PartRows::sums as fn(_, _) -> _), (arrays::PLACES, PartRows::places)] {
            let mut out = unit.appender(array, ZarrType::Uint32, None)?;
            for start in rows.clone().step_by(ROWS_AT_ONCE) {
                resources.check_cancelled()?;
                let words = words(part, start..rows.end.min(start + ROWS_AT_ONCE as u64))?;
                let mut live = words.iter().zip(start..).filter(|(_, row)| !self.dead.contains(*row as u32));
                live.try_for_each(|(word, _)| out.push(&word.to_le_bytes()))?;
            }
            unit.close_appender(out)?;
        }
        Ok(())
    }
}

/// The first of `rows` that passes a test which all later ones pass too, or else their end.
fn first_where(mut rows: Range<u64>, passes: impl Fn(u64) -> Result<bool>) -> Result<u64> {
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        if passes(middle)? { rows.end = middle } else { rows.start = middle + 1 }
    }
    Ok(rows.start)
}
