//! Measures recall against effort, at the cost of about one deep search a query.
//!
//! The leaves and the estimates of a true neighbour are enough to tell, for any effort and any bound sigmas, whether a
//! search would have found it.

pub(crate) mod deep;
pub(crate) mod spread_weight;

use std::ops::Range;

use crate::error::Result;
use crate::model::LeafGaps;
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::store::{Calibration, Curve, Manifest, Rung as CurvePoint, Snapshot, Unit, arrays};
use deep::{Deep, Trace, Trials, Truth};
use spread_weight::choose_spread_weight;

/// The curves to fit. That of two neighbours also serves one, whose own would rest on too few to be trusted.
const KS: [usize; 3] = [2, 10, 100];
/// One query in this many looks for the largest of [`KS`], which costs several times as much.
const DEEP_EVERY: usize = 4;
/// A small index gets the first number of queries, if the budget allows, and one of a million rows the second.
const QUERIES: [u64; 2] = [1000, 3000];
/// Queries that run first, to show how many the budget allows.
const PILOT: usize = 48;
const SIGMA_STEP: f32 = 0.1;
/// Bound sigmas from 0 to that of the deep search.
const BINS: usize = 33;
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

/// For each of [`KS`]: the true neighbours sought, and for each effort those found, by the least bound sigmas that does.
#[derive(Clone)]
struct Tally {
    sought: [u64; KS.len()],
    found: Vec<[[u32; BINS]; KS.len()]>,
    /// Bytes of memory traffic, about.
    work: u64,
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
        self.sought.iter_mut().zip(other.sought).for_each(|(sum, more)| *sum += more);
        let counts = self.found.as_flattened_mut().as_flattened_mut().iter_mut();
        counts.zip(other.found.as_flattened().as_flattened()).for_each(|(sum, more)| *sum += more);
    }
}

/// The efforts to measure, and how each is shared among queries.
struct Ladder<'a> {
    trials: &'a Trials<'a>,
    efforts: &'a [f32],
    spread: LeafGaps,
    spread_weight: f32,
}

impl Calibrator<'_> {
    /// Whether the rows should be mapped if memory allows. That is faster than reading them, above all if they are
    /// short, but a few thousand reranks leave a large file mostly resident.
    pub(crate) fn maps_rows(manifest: &Manifest) -> bool {
        manifest.stored_rows() * manifest.row_format().bytes() as u64
            <= if manifest.row_format().bytes() <= 256 { 160 << 20 } else { 64 << 20 }
    }

    pub(crate) fn run(&self) -> Result<Calibration> {
        let (snapshot, queries) = (self.snapshot, self.snapshot.manifest.calibration.queries.clone());
        let blank = Calibration { rows: snapshot.live_rows, queries, ..Calibration::default() };
        let Some(model) = snapshot.model.as_deref().filter(|_| snapshot.live_rows > 1) else { return Ok(blank) };
        // The easiest queries scan a fifth of the effort, so it takes five times the leaves for all to scan all.
        let grow = |effort: &f32| (*effort < 5.0 * model.leaves() as f32).then(|| effort * 1.25);
        let efforts: Vec<f32> = std::iter::successors(Some(0.8), grow).collect();
        let trials =
            Trials { snapshot, model, rows: self.pick_rows(), queries: self.queries, resources: self.resources };
        let available = trials.count();
        let meter = self.resources.begin(Stage::Calibrate, available as u64);
        let (spread_weight, mut deep) = (choose_spread_weight(&trials, self.threads)?, Deep::default());
        let gaps =
            (0..available).step_by(available.div_ceil(256)).map(|number| deep.start(&trials, number, spread_weight));
        let spread = LeafGaps::of(&gaps.collect::<Result<Vec<_>>>()?);
        let ladder = Ladder { trials: &trials, efforts: &efforts, spread, spread_weight };
        let empty = Tally { sought: [0; KS.len()], found: vec![[[0; BINS]; KS.len()]; efforts.len()], work: 0 };
        let mut tally = empty.clone();
        let measure = |numbers: Range<usize>, tally: &mut Tally| -> Result<()> {
            let tasks: Vec<usize> = numbers.collect();
            let tasks: Vec<&[usize]> = tasks.chunks(4 * DEEP_EVERY).collect();
            let parts = parallel::map_with(self.threads, tasks.len(), Deep::default, |deep, task| {
                let mut part = empty.clone();
                for &number in tasks[task] {
                    self.measure(deep, &ladder, number, &mut part)?;
                    meter.advance(1)?;
                }
                Ok(part)
            })?;
            parts.iter().for_each(|part| tally.add(part));
            Ok(())
        };
        let pilot = PILOT.min(available);
        measure(0..pilot, &mut tally)?;
        // The budget is in work, not time, so that the curve does not depend on the machine.
        // It has a ceiling, since this step of a cluster build runs on one machine.
        let budget = (snapshot.live_rows * (20 * snapshot.manifest.dim as u64 + 1024)).clamp(3 << 30, 16 << 30);
        let affordable = (budget * pilot as u64 / tally.work.max(1)).max(4 * PILOT as u64) as usize;
        let count = if self.queries.is_empty() { affordable.min(available) } else { available };
        measure(pilot..count, &mut tally)?;
        log::debug!("calibrated on {count} queries");
        meter.advance((available - count) as u64)?;
        let measured = (0..KS.len()).filter(|place| tally.sought[*place] > 0);
        let curves = measured.map(|place| curve(&tally, place, &efforts)).collect();
        Ok(Calibration { spread_weight, leaf_gap: spread, curves, ..blank })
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

    fn measure(&self, deep: &mut Deep, ladder: &Ladder<'_>, number: usize, tally: &mut Tally) -> Result<()> {
        let manifest = &self.snapshot.manifest;
        let k = if !self.queries.is_empty() || number.is_multiple_of(DEEP_EVERY) { KS[2] } else { KS[1] };
        let share = ladder.spread.share(deep.start(ladder.trials, number, ladder.spread_weight)?);
        let Some(Truth { nearest: truth, traces, .. }) = deep.search(ladder.trials, k, share)? else {
            tally.find_all(k);
            return Ok(());
        };
        let stats = deep.searcher.stats;
        tally.work += stats.rows_scanned * (self.snapshot.layout.code_bytes() as u64 + 12)
            + stats.leaves * 4 * manifest.dim as u64;
        tally.work += stats.rows_reranked
            * (manifest.row_format().bytes() as u64 + if Self::maps_rows(manifest) { 1024 } else { 12288 });

        let scanned: Vec<usize> = ladder.efforts.iter().map(|effort| CurvePoint::leaves(*effort, share)).collect();
        for (place, count) in KS
            .iter()
            .map(|wanted| truth.len().min(*wanted))
            .enumerate()
            .filter(|(place, count)| KS[*place] <= k && *count > 0)
        {
            let limit = deep.searcher.query.key_of(truth[count - 1].0);
            let bin =
                |code: &Trace| (((code.estimate - limit) / code.error / SIGMA_STEP).ceil() as usize).min(BINS - 1);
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

/// At each effort, takes the least bound sigmas at which reranking loses only a small share of what the leaves lose.
fn curve(tally: &Tally, place: usize, efforts: &[f32]) -> Curve {
    /// What the deep search itself misses, about. Nearer to 1 than a few times this, a measurement means little.
    const UNSEEN: f32 = 0.001;

    const LEAST_BIN: usize = 5;
    let (sought, mut points) = (tally.sought[place] as f32, Vec::<CurvePoint>::new());
    for (effort, found) in efforts.iter().zip(&tally.found) {
        let missed_at = |bin: usize| 1.0 - found[place][..=bin].iter().sum::<u32>() as f32 / sought;
        let allowed = missed_at(BINS - 1) * 1.2 + UNSEEN;
        let bin = (LEAST_BIN..BINS).find(|bin| missed_at(*bin) <= allowed).unwrap_or(BINS - 1);
        let before = points.last().copied().unwrap_or(CurvePoint { effort: 0.0, bound_sigmas: 0.0, recall: 0.0 });
        let bound_sigmas = (bin as f32 * SIGMA_STEP).max(before.bound_sigmas);
        let missed = missed_at((bound_sigmas / SIGMA_STEP).round() as usize);
        // This allows for sampling noise, and for stored rows being a little easier than real queries. At the other
        // ranks, recall rises so slowly with effort that the same margin would cost half as much again.
        let margin = (0.27 * missed).min(0.012 + 0.04 * missed) * if KS[place] == 10 { 1.0 } else { 0.4 };
        let recall = (1.0 - missed - margin - UNSEEN).max(before.recall);
        points.push(CurvePoint { effort: *effort, bound_sigmas, recall });
        if recall >= 1.0 - 4.0 * UNSEEN {
            break;
        }
    }
    Curve { k: KS[place], points }
}
