//! Measures recall against effort, at the cost of about one deep search a query.
//!
//! The leaves and the estimates of a true neighbour are enough to tell, for any effort and any bound sigmas, whether a
//! search would have found it.

mod deep;
mod spread_weight;
mod tally;

use std::ops::Range;

use crate::error::Result;
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::stopping::leaves_for;
use crate::store::{Calibration, Manifest, Snapshot, Unit, arrays};
use deep::{Deep, Trials};
use spread_weight::choose_spread_weight;
use tally::{KS, Tally};

/// One query in this many looks for the largest of [`KS`], which costs several times as much.
const DEEP_EVERY: usize = 4;
/// Queries in a task. Each has the same mix of depths, and is short enough for threads to end together.
const TASK: usize = 4 * DEEP_EVERY;
/// A small index gets the first number of queries, if the budget allows, and one of a million rows the second.
const QUERIES: [u64; 2] = [1000, 3000];
const ROWS_PER_QUERY: u64 = 333;
/// Queries that run first, to show how many the budget allows.
const PILOT: usize = 48;
/// With fewer queries a curve would be mostly noise, so these run whatever the budget.
const LEAST_QUERIES: u64 = 192;
/// Enough queries for a mean and a deviation of the leaf gap.
const GAP_QUERIES: usize = 256;
/// The rows tried in each stretch for one that the tree was not trained on.
const TRIES: usize = 8;
/// The efforts that are measured start below one leaf, for the easiest targets, and are close enough to interpolate.
const FIRST_EFFORT: f32 = 0.8;
const EFFORT_RATIO: f32 = 1.25;
/// The easiest queries scan a fifth of the effort, so it takes five times the leaves for all to scan all.
const MOST_EFFORT_PER_LEAF: f32 = 5.0;

/// The budget is in bytes of memory traffic, not time, so that the curve does not depend on the machine. It grows with
/// the values and the rows as the rest of a build does, to stay a small part of it.
const BUDGET_PER_VALUE: u64 = 20;
const BUDGET_PER_ROW: u64 = 1024;
/// A small build is quick anyway. The ceiling is there since this step of a cluster build runs on one machine.
const BUDGETS: [u64; 2] = [3 << 30, 16 << 30];
/// What fetching a row costs beside its bytes, when it is mapped and when it takes a system call.
const MAPPED_ROW_COST: u64 = 1024;
const READ_ROW_COST: u64 = 12288;
/// Mapping rows is faster than reading them, but a few thousand reranks leave a large file mostly resident.
const MOST_MAPPED: u64 = 64 << 20;
/// Short rows gain most from it, so more of them are mapped.
const SHORT_ROW: u64 = 256;
const MOST_MAPPED_SHORT: u64 = 160 << 20;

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

impl Calibrator<'_> {
    /// Whether the rows should be mapped if memory allows.
    pub(crate) fn maps_rows(manifest: &Manifest) -> bool {
        let bytes = manifest.row_format().bytes() as u64;
        manifest.stored_rows() * bytes <= if bytes <= SHORT_ROW { MOST_MAPPED_SHORT } else { MOST_MAPPED }
    }

    pub(crate) fn run(&self) -> Result<Calibration> {
        let (snapshot, queries) = (self.snapshot, self.snapshot.manifest.calibration.queries.clone());
        let mut fit = Calibration { rows: snapshot.live_rows, queries, ..Calibration::default() };
        let Some(model) = snapshot.model.as_deref().filter(|_| snapshot.live_rows > 1) else { return Ok(fit) };
        let grow =
            |effort: &f32| (*effort < MOST_EFFORT_PER_LEAF * model.leaves() as f32).then(|| effort * EFFORT_RATIO);
        let efforts: Vec<f32> = std::iter::successors(Some(FIRST_EFFORT), grow).collect();
        let trials =
            Trials { snapshot, model, rows: self.pick_rows(), queries: self.queries, resources: self.resources };
        let available = trials.count();
        let meter = self.resources.begin(Stage::Calibrate, available as u64);

        fit.spread_weight = choose_spread_weight(&trials, self.threads)?;
        let (sample, mut deep) = ((0..available).step_by(available.div_ceil(GAP_QUERIES)), Deep::default());
        let gaps = sample.map(|number| deep.start(&trials, number, fit.spread_weight)).collect::<Result<Vec<_>>>()?;
        fit.fit_leaf_gaps(&gaps);

        let mut tally = Tally::new(efforts.len());
        let measure_all = |numbers: Range<usize>, tally: &mut Tally| -> Result<()> {
            let tasks: Vec<usize> = numbers.collect();
            let tasks: Vec<&[usize]> = tasks.chunks(TASK).collect();
            let parts = parallel::map_with(self.threads, tasks.len(), Deep::default, |deep, task| {
                let mut part = Tally::new(efforts.len());
                for &number in tasks[task] {
                    measure(deep, &trials, number, &fit, &efforts, &mut part)?;
                    meter.advance(1)?;
                }
                Ok(part)
            })?;
            parts.iter().for_each(|part| tally.add(part));
            Ok(())
        };
        let pilot = PILOT.min(available);
        measure_all(0..pilot, &mut tally)?;
        let budget = snapshot.live_rows * (BUDGET_PER_VALUE * snapshot.manifest.dim as u64 + BUDGET_PER_ROW);
        let affordable = budget.clamp(BUDGETS[0], BUDGETS[1]) * pilot as u64 / tally.work.max(1);
        let count =
            if self.queries.is_empty() { available.min(affordable.max(LEAST_QUERIES) as usize) } else { available };
        measure_all(pilot..count, &mut tally)?;
        log::debug!("calibrated on {count} queries");
        meter.advance((available - count) as u64)?;
        Ok(Calibration { curves: tally.curves(&efforts), ..fit })
    }

    /// Live rows from all over the index, in random order.
    fn pick_rows(&self) -> Vec<u32> {
        if !self.queries.is_empty() {
            return Vec::new();
        }
        let (live, mut rng) =
            (self.snapshot.live(), fastrand::Rng::with_seed(self.snapshot.manifest.options.seed ^ 0xCA11));
        let total = self.snapshot.live_rows;
        let count = (total / ROWS_PER_QUERY).clamp(QUERIES[0], QUERIES[1]).min(total);
        let pick = |stretch: u64| {
            let tries = (0..TRIES)
                .filter_map(|_| live.select(rng.u64(stretch * total / count..(stretch + 1) * total / count) as u32));
            tries.min_by_key(|row| (self.trained_on)(*row))
        };
        let mut rows: Vec<u32> = (0..count).filter_map(pick).collect();
        for last in (1..rows.len()).rev() {
            rows.swap(last, rng.u64(..=last as u64) as usize);
        }
        rows
    }
}

/// Runs the trial with this number, and counts it at each of `efforts`, of which `fit` gives it a share.
fn measure(
    deep: &mut Deep,
    trials: &Trials<'_>,
    number: usize,
    fit: &Calibration,
    efforts: &[f32],
    tally: &mut Tally,
) -> Result<()> {
    let (snapshot, manifest) = (trials.snapshot, &trials.snapshot.manifest);
    let k = if !trials.queries.is_empty() || number.is_multiple_of(DEEP_EVERY) { KS[2] } else { KS[1] };
    let share = fit.share_of_effort(deep.start(trials, number, fit.spread_weight)?);
    let Some(truth) = deep.search(trials, k, share)? else {
        tally.find_all(k);
        return Ok(());
    };
    let (stats, fetch) =
        (deep.searcher.stats, if Calibrator::maps_rows(manifest) { MAPPED_ROW_COST } else { READ_ROW_COST });
    tally.work += stats.rows_scanned * (snapshot.layout.code_bytes() + size_of::<[u32; 3]>()) as u64
        + stats.leaves * (manifest.dim * size_of::<f32>()) as u64
        + stats.rows_reranked * (manifest.row_format().bytes() as u64 + fetch);
    let scanned: Vec<usize> = efforts.iter().map(|effort| leaves_for(*effort, share)).collect();
    tally.count(&deep.searcher.query, k, &truth, &scanned);
    Ok(())
}
