//! Fits the stopping rule to one index, by following a few hundred searches far past where they would stop.
//!
//! The forecast of what a search has missed is built in, and holds for most sets as it is. What is measured here are two
//! numbers that correct it, with the few that rank leaves and share out a given effort.

mod bias;
mod ceiling;
mod spread_weight;
mod trials;

use std::ops::Range;

use crate::error::Result;
use crate::parallel;
use crate::progress::{Meter, Resources, Stage};
use crate::search::Searcher;
use crate::stopping::{DEEP_K, MOST_LINKED_K, USUAL_K};
use crate::store::{Calibration, Correction, LeafGaps, Manifest, Snapshot, arrays};
use bias::{Outcome, cautious, measure_bias, usual_efforts};
pub(crate) use ceiling::rounding_loss;
use spread_weight::choose_spread_weight;
use trials::{Queries, Trials};

/// The caller's queries are few, so each is also tried for this many neighbours, which shows more misses.
const WIDER_K: usize = 100;
/// The stored rows that are tried, if the budget allows. They give the bias to about 0.1, or the recall to about 0.004.
const ROW_TRIALS: u64 = 384;
/// A deep trial costs as much as several others, and shows as many misses as dozens. One is made for this many.
const TRIALS_PER_DEEP: usize = 16;
/// The deep correction also serves hard queries, which stored rows say little about, so it is never more hopeful than this.
const LEAST_DEEP_BIAS: f32 = -0.1;
/// Trials that run first, to show how many the budget allows.
const PILOT: usize = 32;
/// With fewer trials the bias would be mostly noise, so these run whatever the budget.
const LEAST_TRIALS: u64 = 96;
/// Enough queries for a mean and a deviation of the leaf gap.
const GAP_QUERIES: usize = 256;
/// The rows tried in each stretch for one that the tree was not trained on.
const TRIES: usize = 8;
/// The caller's queries may lower the bias of stored rows by this much, which leaves queries like the rows their target.
const MOST_RELIEF: f32 = 0.25;
/// Their bias is raised by this share of its error. They are the real thing, so they need less caution than rows do.
const GIVEN_ERRORS: f32 = 0.3;

/// A row's near-copies are linked to its neighbours, as nothing is for a real query. So trials never make the correction for
/// links more hopeful than that for leaves alone, and this is added to it.
const LINK_DOUBT: f32 = 0.1;

/// The budget is in bytes of memory traffic, not time, so that the fit does not depend on the machine. It grows with
/// the values and the rows as the rest of a build does, to stay a small part of it.
const BUDGET_PER_VALUE: u64 = 20;
const BUDGET_PER_ROW: u64 = 1024;
/// A small build is quick anyway. The ceiling is there since this step of a cluster build runs on one machine.
const BUDGETS: [u64; 2] = [2 << 30, 16 << 30];
/// What fetching a row costs beside its bytes, when it is mapped and when it takes a system call.
const MAPPED_ROW_COST: u64 = 1024;
const READ_ROW_COST: u64 = 12288;
/// Mapping rows is faster than reading them, but a few thousand reranks leave a large file mostly resident.
const MOST_MAPPED: u64 = 64 << 20;
/// Short rows gain most from it, so more of them are mapped.
const SHORT_ROW: u64 = 256;
const MOST_MAPPED_SHORT: u64 = 160 << 20;

/// About the round trips that the trials wait for, if the index is on a server.
const ROUND_TRIPS: u64 = 2048;

pub(crate) struct Calibrator<'a> {
    pub(crate) snapshot: &'a Snapshot,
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

    /// With `keep_ranking`, the stored spread weight stays, and only what suits it is measured.
    pub(crate) fn run(&self, keep_ranking: bool) -> Result<Calibration> {
        let (snapshot, stored) = (self.snapshot, &self.snapshot.manifest.calibration);
        let mut fit =
            Calibration { rows: snapshot.live_rows, queries: stored.queries.clone(), ..Calibration::default() };
        let Some(model) = snapshot.model.as_deref().filter(|_| snapshot.live_rows > 1) else { return Ok(fit) };
        snapshot.bring_near(ROUND_TRIPS, self.resources)?;
        let values =
            stored.queries.as_ref().map(|unit| unit.read::<f32>(&snapshot.root, arrays::VECTORS)).transpose()?;
        let trials_of = |queries| Trials { snapshot, model, queries, resources: self.resources };
        let (rows, given) =
            (trials_of(Queries::Rows(self.pick_rows())), values.as_deref().map(Queries::Given).map(trials_of));
        let given_count = given.as_ref().map_or(0, Trials::count);
        let meter = self
            .resources
            .begin(Stage::Calibrate, (rows.count() + rows.count().div_ceil(TRIALS_PER_DEEP) + 2 * given_count) as u64);

        let typical = given.as_ref().unwrap_or(&rows);
        fit.spread_weight =
            if keep_ranking { stored.spread_weight } else { choose_spread_weight(typical, self.threads)? };
        let (sample, mut searcher) =
            ((0..typical.count()).step_by(typical.count().div_ceil(GAP_QUERIES).max(1)), Searcher::default());
        let gaps = sample.map(|number| typical.start(&mut searcher, number, fit.spread_weight));
        fit.leaf_gap = LeafGaps::of(&gaps.collect::<Result<Vec<_>>>()?);

        let (pilot, metric) = (PILOT.min(rows.count()), snapshot.manifest.metric);
        let (mut outcomes, work) = self.try_all(&rows, 0..pilot, USUAL_K, fit.spread_weight, &meter)?;
        let budget = snapshot.live_rows * (BUDGET_PER_VALUE * snapshot.manifest.dim as u64 + BUDGET_PER_ROW);
        let affordable = budget.clamp(BUDGETS[0], BUDGETS[1]) * pilot as u64 / work.max(1);
        let count = rows.count().min(affordable.max(LEAST_TRIALS) as usize);
        outcomes.extend(self.try_all(&rows, pilot..count, USUAL_K, fit.spread_weight, &meter)?.0);
        let deep = count.div_ceil(TRIALS_PER_DEEP);
        let deepest = if snapshot.links.rows() > 0 { MOST_LINKED_K } else { DEEP_K };
        let (deep_bias, _) = measure_bias(&self.try_all(&rows, 0..deep, deepest, fit.spread_weight, &meter)?.0, metric);
        fit.plain.deep_bias = deep_bias.max(LEAST_DEEP_BIAS);
        meter.advance((rows.count() - count + rows.count().div_ceil(TRIALS_PER_DEEP) - deep) as u64)?;
        let (bias, error) = measure_bias(&outcomes, metric);
        fit.plain.bias = cautious(bias, error);
        log::debug!("{count} stored rows give the forecast a bias of {bias:.2}, with an error of {error:.2}");

        if let Some(given) = &given {
            outcomes.clear();
            for k in [USUAL_K, WIDER_K.min(deepest)] {
                outcomes.extend(self.try_all(given, 0..given_count, k, fit.spread_weight, &meter)?.0);
            }
            let (bias, error) = measure_bias(&outcomes, metric);
            [fit.plain.bias, fit.plain.deep_bias] = [fit.plain.bias, fit.plain.deep_bias]
                .map(|of_rows| (bias + GIVEN_ERRORS * error).max(of_rows - MOST_RELIEF));
        }
        let usual: Vec<_> = outcomes.iter().filter(|outcome| outcome.k == USUAL_K).collect();
        fit.plain.efforts = usual_efforts(&usual, fit.plain.bias, model.leaves());
        Ok(fit)
    }

    /// The correction for searches that follow the snapshot's links. The rest of the fit must be stored.
    pub(crate) fn run_linked(&self) -> Result<Correction> {
        let (measured, plain) = (self.run(true)?.plain, &self.snapshot.manifest.calibration.plain);
        let bias = measured.bias.max(plain.bias.min(0.0)) + LINK_DOUBT;
        Ok(Correction { bias, deep_bias: measured.deep_bias + LINK_DOUBT, ..measured })
    }

    /// The outcomes of the trials with these `numbers`, and about the bytes of memory traffic that they took.
    fn try_all(
        &self,
        trials: &Trials<'_>,
        numbers: Range<usize>,
        k: usize,
        spread_weight: f32,
        meter: &Meter<'_>,
    ) -> Result<(Vec<Outcome>, u64)> {
        let (snapshot, manifest) = (self.snapshot, &self.snapshot.manifest);
        let fetch = if Self::maps_rows(manifest) { MAPPED_ROW_COST } else { READ_ROW_COST };
        let tried = parallel::map_with(self.threads, numbers.len(), Searcher::default, |searcher, task| {
            trials.start(searcher, numbers.start + task, spread_weight)?;
            let outcome = Outcome::new(k, &trials.trace(searcher, numbers.start + task, k)?);
            let work = searcher.stats.rows_scanned * (snapshot.layout.code_bytes() + size_of::<[u32; 3]>()) as u64
                + searcher.stats.leaves * (manifest.dim * size_of::<f32>()) as u64
                + searcher.stats.rows_reranked * (manifest.row_format().bytes() as u64 + fetch);
            meter.advance(1).map(|()| (outcome, work))
        })?;
        let work = tried.iter().map(|(_, work)| work).sum();
        Ok((tried.into_iter().map(|(outcome, _)| outcome).collect(), work))
    }

    /// Live rows from all over the index, in random order.
    fn pick_rows(&self) -> Vec<u32> {
        let (live, mut rng) =
            (self.snapshot.live(), fastrand::Rng::with_seed(self.snapshot.manifest.options.seed ^ 0xCA11));
        let total = self.snapshot.live_rows;
        let count = ROW_TRIALS.min(total);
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
