//! One query's search: scan the codes of the nearest leaves, and rerank the rows that could be among the best.
//!
//! A code gives a lower bound on its row's key, which holds with a confidence that the *bound sigmas* set. A row is
//! reranked only if its bound beats the k-th exact distance so far, so the rerank depth follows the query.
//!
//! Lists are scanned in stages, with a rerank between one stage and the next. Invariant: the answer does not depend on
//! the order of the lists within a stage, so that a batch may scan them in any.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use foldhash::HashSet;

use super::best::Best;
use super::hits::SearchStats;
use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, Found, Kernels, ScanParams};
use crate::metric::Metric;
use crate::model::{Model, Probe, Probed};
use crate::quant::{Query, code_error};
use crate::stopping::plan::{Goal, Seen, Step};
use crate::stopping::settling::Settling;
use crate::store::Snapshot;

/// The leaves whose rows show how a filter treats the neighbourhood of the query.
const CENSUS_LEAVES: u32 = 2;

/// A code that a scan let through.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) row: u32,
    /// Its list's place in the snapshot.
    pub(crate) place: u32,
    /// Its leaf's place in the probe.
    pub(crate) turn: u32,
    pub(crate) bound: f32,
    /// The standard error of the bound, for each unit of the code's scale.
    pub(crate) error: f32,
}

/// A list that a query is to scan.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Visit {
    pub(crate) place: u32,
    turn: u32,
    /// Its leaf's squared distance.
    square: f32,
}

/// The buffers that the queries of a batch take turns with.
#[derive(Default)]
pub(crate) struct Tools {
    pub(crate) probe: Probe,
    pub(crate) taken: Found,
    /// Bounds and rows to rerank, as sort keys.
    pub(crate) due: Vec<u64>,
    pub(crate) buffer: AlignedBytes,
}

/// The state of a search, in buffers that serve one query after another.
#[derive(Default)]
pub(crate) struct Searcher {
    pub(crate) query: Query,
    pub(crate) tools: Box<Tools>,
    /// If set, it receives every code that passes.
    pub(crate) sightings: Option<Vec<Sighting>>,
    /// Whether to ask for all the bytes of a step from the device before reading any.
    pub(crate) cold: bool,
    pub(crate) stats: SearchStats,
    pub(crate) best: Best,
    /// Rows that are reranked or ruled out. A row may have two codes.
    pub(crate) settled: HashSet<u32>,
    /// Bounds of rows not yet reranked.
    pub(crate) pool: Found,
    /// No bound in the pool is below this.
    pub(crate) floor: f32,
    /// Whether every eligible row has been compared.
    pub(crate) exhausted: bool,
    leaf_gap: Option<f32>,
    settling: Settling,
    /// Of the first rows that the scan met: how many there were, and how many were eligible.
    census: (usize, usize),
    /// The leaves chosen so far.
    leaves: Vec<Probed>,
    /// The lists of those chosen last, how many of them are in stages that have begun, and their bound sigmas.
    pub(crate) visits: Vec<Visit>,
    staged: usize,
    bound_sigmas: f32,
}

impl Searcher {
    /// Begins a new query.
    pub(crate) fn start(&mut self, snapshot: &Snapshot, query: &[f32]) -> Result<()> {
        self.start_weighted(snapshot, query, snapshot.manifest.calibration.spread_weight)
    }

    /// For calibration: begins a query under a spread weight that is not yet the index's.
    pub(crate) fn start_weighted(&mut self, snapshot: &Snapshot, query: &[f32], spread_weight: f32) -> Result<()> {
        let dim = snapshot.manifest.dim;
        if query.len() != dim {
            let (root, found) = (&snapshot.root, query.len());
            return Err(invalid!(
                "the query has {found} dimensions but {root} has {dim}; embed it with the index's model"
            ));
        }
        if !self.query.set(Kernels::best(), query) {
            return Err(invalid!("the query holds NaN, an infinity or a value too large to square"));
        }
        if let Some(model) = &snapshot.model {
            model.space.aim(&mut self.query);
            self.tools.probe.start(model, &self.query, spread_weight);
        }
        // One large search must not slow the clearing of every later one.
        self.settled.clear();
        self.settled.shrink_to(2048);
        self.pool.clear();
        self.leaves.clear();
        (self.settling, self.census) = Default::default();
        (self.stats, self.exhausted, self.leaf_gap) = (SearchStats::default(), false, None);
        Ok(())
    }

    pub(crate) fn leaf_gap(&mut self, model: &Model) -> f32 {
        *self.leaf_gap.get_or_insert_with(|| self.tools.probe.leaf_gap(model, &self.query))
    }

    /// Searches for the query that was started. Returns (distance, row) pairs, nearest first.
    pub(crate) fn run(&mut self, goal: &Goal<'_>) -> Result<Vec<(f32, u32)>> {
        self.best.reset(goal.k, goal.radius);
        self.fill(goal, 0)?;
        Ok(self.best.sorted())
    }

    /// What is known before any list is scanned, or `None` if the search is to be exact.
    pub(crate) fn first_sight(&mut self, goal: &Goal<'_>, model: &Model, earlier: usize) -> Option<Seen> {
        // Under these metrics every row is as near as any other to a query of zeros.
        let aimless = self.query.square == 0.0 && model.space.metric != Metric::L2;
        if aimless || (goal.selection.is_some() && goal.is_exact()) {
            return None;
        }
        let share = goal.snapshot.manifest.calibration.leaf_gap.share(self.leaf_gap(model));
        Some(Seen { rank: earlier.saturating_add(goal.first_rank()), share, ..Seen::default() })
    }

    /// Looks as far as the goal asks, for an answer that comes after `earlier` rows.
    pub(crate) fn fill(&mut self, goal: &Goal<'_>, earlier: usize) -> Result<()> {
        let Some(model) = goal.snapshot.model.as_deref().filter(|_| goal.k > 0 && !self.exhausted) else {
            return Ok(());
        };
        let Some(mut seen) = self.first_sight(goal, model, earlier) else { return self.compare_all(goal) };
        let mut next = Some(goal.step(seen));
        while let Some(step) = next {
            let Step::Scan { effort, bound_sigmas } = step else { return self.compare_all(goal) };
            if effort > self.leaves.len() {
                // Each step reads all the estimates of the probe, so steps are kept few.
                self.scan(goal, model, effort.max(self.leaves.len() * 5 / 4), bound_sigmas)?;
            }
            self.rerank_pool(goal)?;
            next = self.next_step(goal, model, &mut seen, earlier);
        }
        Ok(())
    }

    /// What the answer so far shows still to be needed.
    pub(crate) fn next_step(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        seen: &mut Seen,
        earlier: usize,
    ) -> Option<Step> {
        let (before, limit) = (*seen, self.query.key_of(self.best.limit));
        if goal.radius.is_finite() {
            seen.rank = seen.rank.max(earlier + self.best.count());
        }
        if goal.has_gaps() || goal.radius.is_finite() {
            seen.shunned = goal.shuns(self.census.0, self.census.1);
            seen.nearer_leaves = self.leaves.iter().filter(|leaf| model.typical_key(leaf) < limit).count();
        }
        if !self.best.is_full() && goal.radius == f32::INFINITY {
            seen.least_effort = 2 * self.leaves.len();
            if self.leaves.len() >= model.leaves() || seen.least_effort == before.least_effort {
                return Some(Step::Exact);
            }
        }
        let scanned = self.leaves.len();
        let goes_further = |step: &Step| !matches!(step, Step::Scan { effort, .. } if *effort <= scanned);
        (*seen != before).then(|| goal.step(*seen)).filter(goes_further).or_else(|| {
            let (recall, guided) = goal.uncharted(*seen)?;
            seen.least_effort = self.settling.next_effort(&self.best, scanned, seen.rank, recall, guided)?;
            Some(goal.step(*seen)).filter(goes_further)
        })
    }

    /// For calibration: the `k` nearest, with the effort left to the caller, who may call it again with more.
    pub(crate) fn deepen(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        effort: usize,
        bound_sigmas: f32,
    ) -> Result<Vec<(f32, u32)>> {
        if self.leaves.is_empty() {
            self.best.reset(goal.k, goal.radius);
        }
        self.scan(goal, model, effort, bound_sigmas)?;
        self.rerank_pool(goal)?;
        Ok(self.best.sorted())
    }

    /// Plans to scan the `effort` most promising leaves, but for those scanned already.
    pub(crate) fn choose(&mut self, goal: &Goal<'_>, model: &Model, effort: usize, bound_sigmas: f32) {
        self.tools.probe.take(model, &self.query, effort);
        self.visits.clear();
        for (leaf, turn) in self.tools.probe.taken().iter().zip(0..).take(effort).skip(self.leaves.len()) {
            let places = goal.snapshot.places_of(model.leaf_of(leaf));
            if let Some(masks) = goal.masks().filter(|_| turn < CENSUS_LEAVES) {
                for place in places.clone() {
                    self.census.0 += goal.snapshot.lists()[place].list.codes as usize;
                    self.census.1 += masks.of(place).iter().map(|mask| mask.count_ones() as usize).sum::<usize>();
                }
            }
            let places = places.filter(|place| goal.masks().is_none_or(|masks| !masks.of(*place).is_empty()));
            self.visits.extend(places.map(|place| Visit { place: place as u32, turn, square: leaf.square }));
            self.leaves.push(*leaf);
            self.stats.leaves += 1;
        }
        (self.staged, self.bound_sigmas) = (0, bound_sigmas);
    }

    /// Ends a stage, and returns the visits of the next; none when all are made.
    ///
    /// Reranking the likeliest few rows gives a limit that keeps most later ones out of the pool. Until there is one,
    /// stages are single lists.
    pub(crate) fn next_stage(&mut self, goal: &Goal<'_>) -> Result<Range<usize>> {
        goal.snapshot.model.iter().try_for_each(|model| model.require_sound())?;
        let (start, count) = (self.staged, self.visits.len());
        if start < count && self.pool.count() >= goal.k.saturating_mul(8) && self.best.spare.is_none() {
            self.rerank_best(goal, goal.k)?;
        }
        self.floor = f32::NEG_INFINITY;
        self.staged = count.min(start + if self.best.is_full() { (7 * start).max(128) } else { 1 });
        Ok(start..self.staged)
    }

    fn scan(&mut self, goal: &Goal<'_>, model: &Model, effort: usize, bound_sigmas: f32) -> Result<()> {
        self.choose(goal, model, effort, bound_sigmas);
        if self.cold {
            for (file, offset, len) in
                self.visits.iter().map(|visit| goal.snapshot.locate_list(&goal.snapshot.lists()[visit.place as usize]))
            {
                file.request(offset, len);
            }
        }
        loop {
            let stage = self.next_stage(goal)?;
            if stage.is_empty() {
                return Ok(());
            }
            self.scan_stage(goal, stage)?;
        }
    }

    pub(crate) fn scan_stage(&mut self, goal: &Goal<'_>, stage: Range<usize>) -> Result<()> {
        let snapshot = goal.snapshot;
        // Loading a whole list ahead would fetch the blocks that sparse masks skip.
        let dense = goal
            .selection
            .is_none_or(|selection| selection.masks.is_none() || selection.count * 24 > snapshot.live_rows);
        let mut buffer = std::mem::take(&mut self.tools.buffer);
        for visit in stage {
            let ahead =
                self.visits.get(visit + 1).filter(|_| dense).map_or(&[][..], |next| peek_list(snapshot, next.place));
            let blocks = snapshot.read_list(&snapshot.lists()[self.visits[visit].place as usize], &mut buffer)?;
            self.scan_list(goal, visit, blocks, ahead);
        }
        self.tools.buffer = buffer;
        Ok(())
    }

    /// Adds to the pool the rows of one visit's `blocks` that could be in the answer.
    #[inline]
    pub(crate) fn scan_list(&mut self, goal: &Goal<'_>, visit: usize, blocks: &[u8], ahead: &[u8]) {
        let (Visit { place, turn, square }, before) = (self.visits[visit], self.pool.count());
        let (error, masks) =
            (code_error(square, &self.query.lut), goal.masks().map_or(&[][..], |masks| masks.of(place as usize)));
        let params =
            ScanParams { base: square, margin: self.bound_sigmas * error, limit: self.pool_limit(), masks, ahead };
        Kernels::best().scan(&self.query.lut, blocks, &params, &mut self.pool);
        self.stats.rows_scanned += u64::from(goal.snapshot.lists()[place as usize].list.codes);
        if masks.is_empty() && goal.has_gaps() {
            let met = self.pool.count() - before;
            self.pool.retain_from(before, |row| goal.admits(row));
            if turn < CENSUS_LEAVES {
                self.census = (self.census.0 + met, self.census.1 + self.pool.count() - before);
            }
        }
        if let Some(sightings) = &mut self.sightings {
            let passed = self.pool.keys().iter().zip(self.pool.rows()).skip(before);
            sightings.extend(passed.map(|(bound, row)| Sighting { row: *row, place, turn, bound: *bound, error }));
        }
    }

    /// The highest bound worth keeping. A cursor keeps what later pages may need.
    #[inline]
    pub(crate) fn pool_limit(&self) -> f32 {
        self.query.key_of(if self.best.spare.is_some() { self.best.radius } else { self.best.limit })
    }
}

/// A list's blocks, if they are mapped.
#[inline]
pub(crate) fn peek_list(snapshot: &Snapshot, place: u32) -> &[u8] {
    let (file, offset, len) = snapshot.locate_list(&snapshot.lists()[place as usize]);
    file.peek(offset, len)
}
