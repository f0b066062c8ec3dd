//! A deep search that stands in for the truth, and notes the leaves and the estimates of each true neighbour.

use std::ops::Range;

use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::model::{Model, Probe};
use crate::progress::Resources;
use crate::search::Searcher;
use crate::stopping::{Depth, Goal, leaf_gap};
use crate::store::Snapshot;

/// The bound sigmas of the deep search, and the most that a curve can ask for. Under one bound in a thousand fails.
const MOST_SIGMAS: f32 = 3.2;
/// Rows stored side by side often come from one document or image. A real query has no such siblings in the index,
/// so a row that plays one is denied those within this distance.
const SIBLINGS: u32 = 32;
/// A small index has one sibling for this many rows, so that hiding them hardly thins it.
const ROWS_PER_SIBLING: u32 = 1000;

/// A leaf with more rows than this, and than [`CROWD_LEAVES`] should have, holds rows that training could not tell apart.
/// A query there has its neighbours there, and measuring that would rerank them all.
const CROWD: u64 = 200_000;
const CROWD_LEAVES: u64 = 64;
/// Rows of more bytes than this are unlikely to be in the page cache still.
const COLD_BYTES: u64 = 4 << 30;
/// A deep search first scans this multiple of the root of the leaves, which is well beyond a usual effort,
const FIRST_DEPTH: f32 = 2.0;
/// or this many leaves, so that in a small tree too a few barren ones cannot end it.
const LEAST_DEPTH: f32 = 24.0;
/// It ends when it has scanned this many times the leaves that hold its answer, so that the rest are unlikely to add to it.
const DEPTH_MARGIN: usize = 4;

/// The queries to try on an index.
pub(super) struct Trials<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) model: &'a Model,
    /// The caller's queries, end to end.
    pub(super) queries: &'a [f32],
    /// The stored rows that play the queries, if the caller gave none.
    pub(super) rows: Vec<u32>,
    pub(super) resources: &'a Resources,
}

impl Trials<'_> {
    pub(super) fn count(&self) -> usize {
        self.rows.len() + self.queries.len() / self.snapshot.manifest.dim
    }
}

/// One code of a true neighbour.
pub(super) struct Trace {
    /// The neighbour's place in the answer.
    pub(super) rank: usize,
    /// Its leaf's place in the probe.
    pub(super) place: usize,
    pub(super) estimate: f32,
    pub(super) error: f32,
}

/// What a deep search found.
pub(super) struct Truth {
    /// (distance, row) pairs, nearest first.
    pub(super) nearest: Vec<(f32, u32)>,
    pub(super) traces: Vec<Trace>,
    /// How many of the first leaves hold them all.
    pub(super) needed: usize,
}

/// Runs one trial after another.
#[derive(Default)]
pub(super) struct Deep {
    pub(super) searcher: Searcher,
    /// The rows that this trial may not find.
    skip: Range<u32>,
    buffer: AlignedBytes,
}

impl Deep {
    /// Starts the trial with this number, and returns the leaf gap of its query.
    pub(super) fn start(&mut self, trials: &Trials<'_>, number: usize, spread_weight: f32) -> Result<f32> {
        let (snapshot, dim) = (trials.snapshot, trials.snapshot.manifest.dim);
        let (row, siblings) = (trials.rows.get(number), SIBLINGS.min(snapshot.live_rows as u32 / ROWS_PER_SIBLING));
        self.skip = row.map_or(0..0, |row| row.saturating_sub(siblings)..row.saturating_add(siblings + 1));
        match row {
            Some(row) => self.searcher.start_weighted(snapshot, &snapshot.vector(*row)?, spread_weight)?,
            None => self.searcher.start_weighted(snapshot, &trials.queries[number * dim..][..dim], spread_weight)?,
        }
        Ok(leaf_gap(&mut self.searcher.tools.probe, trials.model, &self.searcher.query))
    }

    /// The `k` nearest to the query that was started, or `None` if it lies in a crowd. `share` scales the least depth.
    pub(super) fn search(&mut self, trials: &Trials<'_>, k: usize, share: f32) -> Result<Option<Truth>> {
        let (snapshot, model, manifest) = (trials.snapshot, trials.model, &trials.snapshot.manifest);
        let goal = Goal { skip: self.skip.clone(), ..Goal::top(snapshot, k, Depth::Exact, trials.resources) };
        self.searcher.sightings = Some(Vec::new());
        self.searcher.cold = snapshot.live_rows * manifest.row_format().bytes() as u64 > COLD_BYTES;
        let crowd =
            CROWD.max(manifest.model.as_ref().map_or(0, |model| model.leaf_size as u64).saturating_mul(CROWD_LEAVES));
        let home = self.searcher.tools.probe.first().map_or(0..0, |leaf| snapshot.places_of(model.leaf_of(leaf)));
        if snapshot.lists()[home].iter().map(|entry| u64::from(entry.list.rows)).sum::<u64>() > crowd {
            return Ok(None);
        }
        // Go deeper, in steps that rank leaves as searches of each depth would, until the far part of what was scanned
        // holds none of the answer.
        let least = (FIRST_DEPTH * share * (model.leaves() as f32).sqrt()).max(LEAST_DEPTH) as usize;
        let (mut effort, mut enough) = (Probe::GLANCE, least.min(model.leaves()));
        loop {
            while effort < enough {
                effort = (2 * effort).min(enough);
                self.searcher.tools.probe.take(model, &self.searcher.query, effort);
            }
            let nearest = self.searcher.deepen(&goal, model, enough, MOST_SIGMAS)?;
            let traces = self.trace(snapshot, &nearest)?;
            let first_codes = traces.chunk_by(|a, b| a.rank == b.rank).map(|codes| codes[0].place + 1);
            let needed = if nearest.len() == k { first_codes.max().unwrap_or(0) } else { enough };
            let wanted = (DEPTH_MARGIN * needed).min(model.leaves());
            if wanted <= enough {
                return Ok(Some(Truth { nearest, traces, needed }));
            }
            // Each round has a fixed cost, so it adds a quarter at least.
            enough = wanted.max(enough * 5 / 4).min(model.leaves());
        }
    }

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
                let estimate = sighting.bound + MOST_SIGMAS * error;
                traces.push(Trace { rank: ranks[&sighting.row], place: sighting.turn as usize, estimate, error });
            }
        }
        traces.sort_by_key(|trace| trace.rank);
        Ok(traces)
    }
}
