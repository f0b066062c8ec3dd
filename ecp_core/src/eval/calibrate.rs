//! Measures recall against effort, at the cost of about one deep search a query.
//!
//! The deep search stands in for the truth, and notes the leaves and the estimates of each true neighbour. That is
//! enough to tell, for any effort and any caution, whether a search would have found it.

use std::ops::Range;

use super::tilt::Delays;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::model::{EaseSpread, Model};
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::search::{Depth, Goal, Searcher};
use crate::store::{Calibration, Curve, Manifest, Rung, Snapshot, Unit, arrays};

/// The curves to fit. That of two neighbours also serves one, whose own would rest on too few to be trusted.
const KS: [usize; 3] = [2, 10, 100];
/// One query in this many looks for the largest of [`KS`], which costs several times as much.
const DEEP_EVERY: usize = 4;
/// A small index gets the first number of queries, if the budget allows, and one of a million rows the second.
const QUERIES: [u64; 2] = [1000, 3000];
/// Queries that run first, to choose the tilt and to show how many the budget allows.
const PILOT: usize = 48;
/// The caution of the deep search, and the most that a curve can ask for.
const MOST_CAUTION: f32 = 3.2;
const CAUTION_STEP: f32 = 0.1;
/// Cautions from 0 to [`MOST_CAUTION`].
const BINS: usize = 33;
/// Rows stored side by side often come from one document or image. A real query has no such siblings in the index,
/// so a row that plays one is denied those within this distance.
const SIBLINGS: u32 = 32;

/// A leaf with more rows than this, and than 64 leaves should have, holds rows that training could not tell apart.
/// A query there has its neighbours there, and measuring that would rerank them all.
const CROWD: u64 = 200_000;

/// The queries that a caller stored, as floats end to end.
pub(crate) fn stored_queries(snapshot: &Snapshot, unit: &Unit) -> Result<Vec<f32>> {
    unit.read(&snapshot.root, arrays::VECTORS)
}

pub(crate) struct Calibrator<'a> {
    pub(crate) snapshot: &'a Snapshot,
    /// The caller's queries. With none, stored rows play them.
    pub(crate) queries: &'a [f32],
    /// Whether the tree was trained on a row. It would be nearer its centroid than a real query is.
    pub(crate) trained_on: &'a (dyn Fn(u32) -> bool + Sync),
    pub(crate) threads: usize,
    pub(crate) resources: &'a Resources,
}

/// For each of [`KS`]: the true neighbours sought, and for each effort those found, by the least caution that does.
#[derive(Clone)]
struct Tally {
    sought: [u64; KS.len()],
    found: Vec<[[u32; BINS]; KS.len()]>,
    /// Bytes of memory traffic, about.
    work: u64,
    delays: Delays,
}

impl Tally {
    /// Counts a query whose `k` nearest are found at any effort.
    fn find_all(&mut self, k: usize) {
        for (place, count) in KS.into_iter().enumerate().filter(|(_, count)| *count <= k) {
            self.sought[place] += count as u64;
            self.found.iter_mut().for_each(|found| found[place][0] += count as u32);
        }
    }

    fn add(&mut self, other: &Self) {
        self.work += other.work;
        self.delays.add(other.delays);
        self.sought.iter_mut().zip(other.sought).for_each(|(sum, more)| *sum += more);
        let counts = self.found.as_flattened_mut().as_flattened_mut().iter_mut();
        counts.zip(other.found.as_flattened().as_flattened()).for_each(|(sum, more)| *sum += more);
    }
}

/// The efforts to measure, and how each is shared among queries.
struct Ladder<'a> {
    model: &'a Model,
    efforts: &'a [f32],
    spread: EaseSpread,
    tilt: f32,
}

/// One code of a true neighbour.
struct Trace {
    /// The neighbour's place in the answer.
    rank: usize,
    /// Its leaf's place in the probe.
    place: usize,
    estimate: f32,
    error: f32,
}

#[derive(Default)]
struct Worker {
    searcher: Searcher,
    buffer: AlignedBytes,
}

impl Calibrator<'_> {
    /// Whether the rows should be mapped if memory allows. That is faster than reading them, above all if they are
    /// short, but a few thousand reranks leave a large file mostly resident.
    pub(crate) fn maps_rows(manifest: &Manifest) -> bool {
        manifest.stored_rows() * manifest.row_bytes() as u64
            <= if manifest.row_bytes() <= 256 { 160 << 20 } else { 64 << 20 }
    }

    pub(crate) fn run(&self) -> Result<Calibration> {
        self.run_tilted(0.0)
    }

    /// With no tilt, the first queries also try the others, and it starts again if one is better.
    fn run_tilted(&self, tilt: f32) -> Result<Calibration> {
        let (snapshot, queries) = (self.snapshot, self.snapshot.manifest.calibration.queries.clone());
        let blank = Calibration { rows: snapshot.live_rows, queries, ..Calibration::default() };
        let Some(model) = snapshot.model.as_deref().filter(|_| snapshot.live_rows > 1) else { return Ok(blank) };
        // The easiest queries scan a fifth of the effort, so it takes five times the leaves for all to scan all.
        let grow = |effort: &f32| (*effort < 5.0 * model.leaves() as f32).then(|| effort * 1.25);
        let efforts: Vec<f32> = std::iter::successors(Some(0.8), grow).collect();
        let rows = self.pick_rows();
        let available = if self.queries.is_empty() { rows.len() } else { self.queries.len() / snapshot.manifest.dim };
        let mut worker = Worker::default();
        let ease_of = |number: usize| {
            self.start(&mut worker, number, rows.get(number).copied(), tilt).map(|()| worker.searcher.ease(model))
        };
        let spread =
            EaseSpread::of(&(0..available).step_by(available.div_ceil(256)).map(ease_of).collect::<Result<Vec<_>>>()?);
        let ladder = Ladder { model, efforts: &efforts, spread, tilt };
        let empty = Tally {
            sought: [0; KS.len()],
            found: vec![[[0; BINS]; KS.len()]; efforts.len()],
            work: 0,
            delays: Delays::default(),
        };
        let (mut tally, meter) = (empty.clone(), self.resources.begin(Stage::Calibrate, available as u64));
        let measure = |numbers: Range<usize>, tally: &mut Tally| -> Result<()> {
            let tasks: Vec<usize> = numbers.collect();
            let tasks: Vec<&[usize]> = tasks.chunks(4 * DEEP_EVERY).collect();
            let parts = parallel::map_with(self.threads, tasks.len(), Worker::default, |worker, task| {
                let mut part = empty.clone();
                for &number in tasks[task] {
                    self.measure(worker, &ladder, number, rows.get(number).copied(), &mut part)?;
                    // The pilot may be run again, and progress must not go back.
                    meter.advance(u64::from(number >= PILOT))?;
                }
                Ok(part)
            })?;
            parts.iter().for_each(|part| tally.add(part));
            Ok(())
        };
        let pilot = PILOT.min(available);
        measure(0..pilot, &mut tally)?;
        if let Some(better) = tally.delays.better_tilt().filter(|_| pilot == PILOT) {
            return self.run_tilted(better);
        }
        // The budget is in work, not time, so that the curve does not depend on the machine.
        // It has a ceiling, since this step of a cluster build runs on one machine.
        let budget = (snapshot.live_rows * (20 * snapshot.manifest.dim as u64 + 1024)).clamp(3 << 30, 16 << 30);
        let affordable = (budget * pilot as u64 / tally.work.max(1)).max(4 * PILOT as u64) as usize;
        let count = if self.queries.is_empty() { affordable.min(available) } else { available };
        measure(pilot..count, &mut tally)?;
        log::debug!("calibrated on {count} queries");
        meter.advance((pilot + available - count) as u64)?;
        let measured = (0..KS.len()).filter(|place| tally.sought[*place] > 0);
        let curves = measured.map(|place| curve(&tally, place, &efforts)).collect();
        Ok(Calibration { tilt, ease: spread, curves, ..blank })
    }

    /// Live rows from all over the index, in random order.
    fn pick_rows(&self) -> Vec<u32> {
        if !self.queries.is_empty() {
            return Vec::new();
        }
        let (live, mut rng) =
            (self.snapshot.live(), fastrand::Rng::with_seed(self.snapshot.manifest.options.seed ^ 0xCA11));
        let (total, count) = (
            self.snapshot.live_rows,
            (self.snapshot.live_rows / 333).clamp(QUERIES[0], QUERIES[1]).min(self.snapshot.live_rows),
        );
        let pick = |stretch: u64| {
            let tries = (0..8)
                .filter_map(|_| live.select(rng.u64(stretch * total / count..(stretch + 1) * total / count) as u32));
            tries.min_by_key(|row| (self.trained_on)(*row))
        };
        let mut rows: Vec<u32> = (0..count).filter_map(pick).collect();
        for last in (1..rows.len()).rev() {
            rows.swap(last, rng.u64(..=last as u64) as usize);
        }
        rows
    }

    /// Starts the search of a stored row, or else of the caller's query `number`.
    fn start(&self, worker: &mut Worker, number: usize, row: Option<u32>, tilt: f32) -> Result<()> {
        let (snapshot, dim) = (self.snapshot, self.snapshot.manifest.dim);
        match row {
            Some(row) => worker.searcher.start_tilted(snapshot, &snapshot.vector(row)?, tilt),
            None => worker.searcher.start_tilted(snapshot, &self.queries[number * dim..][..dim], tilt),
        }
    }

    fn measure(
        &self,
        worker: &mut Worker,
        ladder: &Ladder<'_>,
        number: usize,
        row: Option<u32>,
        tally: &mut Tally,
    ) -> Result<()> {
        let (snapshot, model, manifest) = (self.snapshot, ladder.model, &self.snapshot.manifest);
        let k = if row.is_none() || number.is_multiple_of(DEEP_EVERY) { KS[2] } else { KS[1] };
        let siblings = SIBLINGS.min(snapshot.live_rows as u32 / 1000);
        let skip = row.map_or(0..0, |row| row.saturating_sub(siblings)..row.saturating_add(siblings + 1));
        let goal = Goal { skip, ..Goal::top(snapshot, k, Depth::Exact, self.resources) };
        self.start(worker, number, row, ladder.tilt)?;
        worker.searcher.sightings = Some(Vec::new());
        worker.searcher.cold = snapshot.live_rows * manifest.row_bytes() as u64 > 4 << 30;
        let share = ladder.spread.share(worker.searcher.ease(model));
        let crowd = CROWD.max(manifest.model.as_ref().map_or(0, |model| model.leaf_size as u64).saturating_mul(64));
        let home = worker.searcher.tools.probe.first().map_or(0..0, |leaf| snapshot.places_of(model.leaf_of(leaf)));
        if snapshot.lists()[home].iter().map(|entry| u64::from(entry.list.rows)).sum::<u64>() > crowd {
            tally.find_all(k);
            return Ok(());
        }
        // Go deeper, in steps that rank leaves as searches of each depth would, until the far part of what was scanned
        // holds none of the answer.
        let least = (2.0 * share * (model.leaves() as f32).sqrt()).max(24.0) as usize;
        let (mut effort, mut enough) = (6, least.min(model.leaves()));
        let (truth, traces) = loop {
            while effort < enough {
                effort = (2 * effort).min(enough);
                worker.searcher.tools.probe.take(model, &worker.searcher.query, effort);
            }
            let truth = worker.searcher.deepen(&goal, model, enough, MOST_CAUTION)?;
            let traces = worker.trace(snapshot, &truth)?;
            let first_codes = traces.chunk_by(|a, b| a.rank == b.rank).map(|codes| codes[0].place + 1);
            let needed = if truth.len() == k { first_codes.max().unwrap_or(0) } else { enough };
            let wanted = (4 * needed).min(model.leaves());
            if wanted <= enough {
                break (truth, traces);
            }
            enough = wanted.max(enough * 5 / 4).min(model.leaves());
        };
        let stats = worker.searcher.stats;
        tally.work += stats.rows_scanned * (manifest.dim as u64 / 8 + 12) + stats.leaves * 4 * manifest.dim as u64;
        tally.work +=
            stats.rows_reranked * (manifest.row_bytes() as u64 + if Self::maps_rows(manifest) { 1024 } else { 12288 });
        if ladder.tilt == 0.0 && number < PILOT {
            let Searcher { query, tools, .. } = &mut worker.searcher;
            let leaf = |code: &Trace| (code.rank, model.leaf_of(&tools.probe.taken()[code.place]));
            let filed: Vec<_> = traces.iter().take_while(|code| code.rank < KS[1]).map(leaf).collect();
            tally.delays.add(Delays::measure(model, query, &filed, &mut tools.probe));
        }

        let scanned: Vec<usize> = ladder.efforts.iter().map(|effort| Rung::leaves(*effort, share)).collect();
        for (place, count) in KS
            .iter()
            .map(|wanted| truth.len().min(*wanted))
            .enumerate()
            .filter(|(place, count)| KS[*place] <= k && *count > 0)
        {
            let limit = worker.searcher.query.key_of(truth[count - 1].0);
            let bin =
                |code: &Trace| (((code.estimate - limit) / code.error / CAUTION_STEP).ceil() as usize).min(BINS - 1);
            tally.sought[place] += count as u64;
            for codes in traces.chunk_by(|a, b| a.rank == b.rank).take_while(|codes| codes[0].rank < count) {
                for (leaves, found) in scanned.iter().zip(&mut tally.found) {
                    if let Some(bin) = codes.iter().take_while(|code| code.place < *leaves).map(bin).min() {
                        found[place][bin] += 1;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Worker {
    /// The codes of the true neighbours that the scan saw, in order of rank and then of place.
    fn trace(&mut self, snapshot: &Snapshot, truth: &[(f32, u32)]) -> Result<Vec<Trace>> {
        let ranks: foldhash::HashMap<u32, usize> =
            truth.iter().enumerate().map(|(rank, (_, row))| (*row, rank)).collect();
        let sightings = self.searcher.sightings.get_or_insert_default();
        // A row that has left the answer never comes back.
        sightings.retain(|sighting| ranks.contains_key(&sighting.row));
        let mut traces = Vec::with_capacity(sightings.len());
        for sightings in sightings.chunk_by(|a, b| a.place == b.place) {
            let entry = &snapshot.lists()[sightings[0].place as usize];
            let mut slots = snapshot.slots(entry, &mut self.buffer)?;
            for sighting in sightings {
                let error = sighting.error
                    * slots.find(|(row, _)| *row == sighting.row).map_or(0.0, |(_, scale)| f32::from_bits(scale));
                let estimate = sighting.bound + MOST_CAUTION * error;
                traces.push(Trace { rank: ranks[&sighting.row], place: sighting.turn as usize, estimate, error });
            }
        }
        traces.sort_by_key(|trace| trace.rank);
        Ok(traces)
    }
}

/// At each effort, takes the least caution at which reranking loses only a small share of what the leaves lose.
fn curve(tally: &Tally, place: usize, efforts: &[f32]) -> Curve {
    /// What the deep search itself misses, about. Nearer to 1 than a few times this, a measurement means little.
    const UNSEEN: f32 = 0.001;

    const LEAST_BIN: usize = 5;
    let (sought, mut rungs) = (tally.sought[place] as f32, Vec::<Rung>::new());
    for (effort, found) in efforts.iter().zip(&tally.found) {
        let missed_at = |bin: usize| 1.0 - found[place][..=bin].iter().sum::<u32>() as f32 / sought;
        let allowed = missed_at(BINS - 1) * 1.2 + UNSEEN;
        let bin = (LEAST_BIN..BINS).find(|bin| missed_at(*bin) <= allowed).unwrap_or(BINS - 1);
        let before = rungs.last().copied().unwrap_or(Rung { effort: 0.0, caution: 0.0, recall: 0.0 });
        let caution = (bin as f32 * CAUTION_STEP).max(before.caution);
        let missed = missed_at((caution / CAUTION_STEP).round() as usize);
        // This allows for sampling noise, and for stored rows being a little easier than real queries. At the other
        // ranks, recall rises so slowly with effort that the same margin would cost half as much again.
        let margin = (0.27 * missed).min(0.012 + 0.04 * missed) * if KS[place] == 10 { 1.0 } else { 0.4 };
        let recall = (1.0 - missed - margin - UNSEEN).max(before.recall);
        rungs.push(Rung { effort: *effort, caution, recall });
        if recall >= 1.0 - 4.0 * UNSEEN {
            break;
        }
    }
    Curve { k: KS[place], rungs }
}
