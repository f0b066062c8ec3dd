//! Cuts linking into units, sizes it to the memory cap, and takes up the units that an interrupted run left.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::chosen::Chosen;
use super::coder::Coder;
use super::neighbours::{Record, SelfSearch};
use crate::budget::{MIB, Reservation};
use crate::build::allowance::SLACK;
use crate::build::steps::{CALIBRATION_BYTES_PER_THREAD, Steps};
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::model::Model;
use crate::parallel;
use crate::progress::{Meter, Stage};
use crate::quant::layout_of;
use crate::storage::Access;
use crate::store::{
    Accesses, ArrayWriter, List, Maker, Manifest, Snapshot, Span, Unit, UnitWriter, ZarrType, arrays, unit_name,
};
use crate::verify::are_sound;

/// An interruption loses the unit that was being made, and each unit costs a sync. So one has this many rows at least,
const LEAST_SEARCHED_ROWS: u64 = 1 << 14;
/// and no more than this many are made.
const MOST_SEARCHES: u64 = 256;
/// The same for the units of links. They are fewer, since each takes a pass over all neighbours, and readers keep them open.
const LEAST_LINKED_ROWS: u64 = 1 << 17;
const MOST_LINKINGS: u64 = 16;
/// The fewest rows whose links one pass chooses, however small the cap.
const LEAST_GATHERED: usize = 1 << 13;
/// The bytes of links that a thread makes before it writes them.
const CHUNK_BYTES: usize = 256 << 10;
/// What a thread holds for its search, or for the links of a chunk, and besides for each dimension.
const WORKING_BYTES: usize = 2 * MIB;
const WORKING_BYTES_PER_DIM: usize = 32;
/// Round trips that each row would wait for, if the index is on a server.
const ROUND_TRIPS_PER_ROW: u64 = 64;

/// The commit that the links are for, if the units are to outlive a run that is interrupted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Resume {
    pub(crate) generation: u64,
}

struct Job<'a> {
    steps: &'a Steps<'a>,
    snapshot: Snapshot,
    /// With a fingerprint of the index.
    resume: Option<(Resume, u64)>,
    threads: usize,
    /// The rows whose choices fit in memory.
    gathered: usize,
    _memory: Reservation,
}

impl Steps<'_> {
    /// Makes the links of all the manifest's rows, in place of any that it has.
    pub(crate) fn link_rows(&self, manifest: &mut Manifest, resume: Option<Resume>) -> Result<()> {
        let resume = resume.map(|resume| (resume, xxh3_64(manifest.to_json().as_bytes()) | 1));
        manifest.drop_links();
        let job = Job::new(self, manifest, resume)?;
        if let Some(model) = &job.snapshot.model {
            job.require_space()?;
            job.snapshot.bring_near(ROUND_TRIPS_PER_ROW * job.snapshot.live_rows, self.resources)?;
            manifest.links = job.link_all(model, &job.search_all()?)?;
        }
        Ok(())
    }
}

/// Cuts `0..count` into `pieces` runs of about one length.
fn runs(count: u64, pieces: u64) -> impl Iterator<Item = Range<u64>> {
    (0..pieces).map(move |piece| piece * count / pieces..(piece + 1) * count / pieces).filter(|run| !run.is_empty())
}

impl<'a> Job<'a> {
    fn new(steps: &'a Steps<'a>, manifest: &Manifest, resume: Option<(Resume, u64)>) -> Result<Self> {
        let snapshot = Snapshot::open(steps.root, manifest.clone(), &Accesses::unmapped(manifest), None)?;
        let records = List::capacity(manifest.leaf_size()) as usize * size_of::<Record>();
        let each_thread =
            WORKING_BYTES + ArrayWriter::BYTES_PER_THREAD + WORKING_BYTES_PER_DIM * manifest.dim + records;
        // The links are calibrated next, and the one refusal names a cap for both.
        let calibrating =
            CALIBRATION_BYTES_PER_THREAD + manifest.calibration.queries.as_ref().map_or(0, Unit::bytes) as usize;
        let least =
            snapshot.resident_bytes() + SLACK + calibrating.max(each_thread + LEAST_GATHERED * size_of::<Chosen>());
        let pool = steps.resources.pool();
        let free = pool.require(least, "optimize this index")?;
        // Each use takes at most half of what is left, in the order of what it gains.
        let threads = steps.resources.thread_count().min(1 + free / 2 / each_thread);
        let mut left = free - (threads - 1) * each_thread;
        let largest = LEAST_LINKED_ROWS.max(manifest.stored_rows() / MOST_LINKINGS) as usize * 2;
        let more = (left / 2 / size_of::<Chosen>()).min(largest.min(manifest.stored_rows() as usize));
        left -= more * size_of::<Chosen>();
        // Mapped pages count as resident.
        let mut accesses = snapshot.accesses.clone();
        for (access, spans) in [(&mut accesses.codes, &manifest.segments), (&mut accesses.rows, &manifest.parts)] {
            let bytes = spans.iter().map(|span| span.unit.bytes() as usize).sum::<usize>();
            if bytes + SLACK <= left {
                (*access, left) = (Access::Mapped, left - bytes);
            }
        }
        let _memory = pool.hold(least + free - left);
        Ok(Self {
            steps,
            snapshot: snapshot.reopen(&accesses)?,
            resume,
            threads,
            gathered: LEAST_GATHERED + more,
            _memory,
        })
    }

    /// Refuses before the long search if the disk lacks room for all that an earlier run has not made.
    fn require_space(&self) -> Result<()> {
        let (root, each_row) = (self.steps.root, size_of::<Record>() + self.snapshot.layout.bytes());
        let mut made = 0;
        if let Some((_, plan)) = self.resume.filter(|_| !root.is_remote()) {
            let names = root.list()?;
            let units = names.iter().filter_map(|name| Unit::find(root, name));
            made = units.filter(|unit| unit.plan == plan).fold(0, |made, unit| unit.bytes().saturating_add(made));
        }
        root.require_space((self.snapshot.manifest.stored_rows() * each_row as u64).saturating_sub(made))
    }

    /// The units that record every row's neighbours.
    fn search_all(&self) -> Result<Vec<Unit>> {
        let (snapshot, resources) = (&self.snapshot, self.steps.resources);
        let (search, lists) = (SelfSearch { snapshot, threads: self.threads, resources }, snapshot.lists().len());
        let rows = search.rows_in(0..lists);
        let meter = resources.begin(Stage::Neighbours, rows);
        let pieces = (rows / LEAST_SEARCHED_ROWS).clamp(1, MOST_SEARCHES);
        let make = |(task, places): (usize, Range<u64>)| {
            let places = places.start as usize..places.end as usize;
            let fill = |unit: &mut _| search.write(places.clone(), unit, &meter);
            self.unit(("neighbours", task), search.rows_in(places.clone()), &meter, fill)
        };
        runs(lists as u64, pieces).enumerate().map(make).collect()
    }

    fn link_all(&self, model: &Model, records: &[Unit]) -> Result<Vec<Span>> {
        let (manifest, resources) = (&self.snapshot.manifest, self.steps.resources);
        let (stored, block) = (manifest.stored_rows(), layout_of(manifest.dim).bytes());
        let (meter, mut chosen) = (resources.begin(Stage::Link, stored), Vec::new());
        let make = |(task, rows): (usize, Range<u64>)| {
            let fill = |unit: &mut UnitWriter| {
                let array = unit.array(arrays::LINKS, ZarrType::Uint8, Some(block))?;
                for first in rows.clone().step_by(self.gathered) {
                    let some = first..rows.end.min(first + self.gathered as u64);
                    Chosen::gather((self.steps.root, records), some, resources, &mut chosen)?;
                    self.write_links(model, (first, &chosen), (&array, first - rows.start), &meter)?;
                }
                unit.close(array, rows.end - rows.start)
            };
            let unit = self.unit(("links", task), rows.end - rows.start, &meter, fill)?;
            Ok(Span { rows, unit })
        };
        runs(stored, (stored / LEAST_LINKED_ROWS).clamp(1, MOST_LINKINGS)).enumerate().map(make).collect()
    }

    /// Writes the links of the rows from `first`, from block `start` of the array on.
    fn write_links(
        &self,
        model: &Model,
        (first, chosen): (u64, &[Chosen]),
        (array, start): (&ArrayWriter, u64),
        meter: &Meter<'_>,
    ) -> Result<()> {
        let (snapshot, block) = (&self.snapshot, self.snapshot.layout.bytes());
        let (step, buffers) =
            (CHUNK_BYTES.div_ceil(block), || (Coder::new(snapshot, &model.space), AlignedBytes::default()));
        let done = parallel::map_with(self.threads, chosen.len().div_ceil(step), buffers, |(coder, blocks), task| {
            let (before, own) = (task * step, &chosen[task * step..chosen.len().min((task + 1) * step)]);
            blocks.resize(own.len() * block);
            for ((row, chosen), block) in (first + before as u64..).zip(own).zip(blocks.chunks_exact_mut(block)) {
                coder.write(row as u32, chosen, block)?;
            }
            array.write_at((start + before as u64) * block as u64, blocks)?;
            meter.advance(own.len() as u64)
        });
        done.map(drop)
    }

    /// The unit of a task, which has `rows` rows: the one that an earlier run made, or else a new one.
    fn unit(
        &self,
        (kind, task): (&str, usize),
        rows: u64,
        meter: &Meter<'_>,
        fill: impl FnOnce(&mut UnitWriter) -> Result<()>,
    ) -> Result<Unit> {
        let root = self.steps.root;
        let planned =
            self.resume.map(|(resume, plan)| (unit_name(kind, resume.generation, Maker::Optimizer, task), plan));
        if let Some((name, plan)) = &planned
            && let Some(unit) = Unit::find(root, name).filter(|unit| unit.plan == *plan)
            && are_sound(root, [&unit], self.threads, &self.steps.resources.quiet())?
        {
            return meter.advance(rows).map(|()| unit);
        }
        // A unit that is damaged, or foreign, keeps its name until the commit sweeps it away.
        let Some((name, plan)) = planned.filter(|(name, _)| !root.has(name)) else {
            return self.steps.unit(kind, task, fill);
        };
        let mut unit = UnitWriter::create(root, name, plan)?;
        fill(&mut unit)?;
        unit.finish_with(true)
    }
}
