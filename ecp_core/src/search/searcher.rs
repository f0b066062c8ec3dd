//! One query's search: scan the codes of the nearest leaves, and rerank the rows that could be among the best.
//!
//! A code gives a lower bound on its row's key, which holds with a confidence that the *caution* sets. A row is
//! reranked only if its bound beats the k-th exact distance so far, so the rerank depth follows the query.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::HashSet;

use super::hits::SearchStats;
use super::plan::{Goal, Seen, Step};
use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, Found, Kernels, ScanParams, prefetch, sort_key, split_key};
use crate::metric::Metric;
use crate::model::{Model, Probe};
use crate::quant::{Query, code_error};
use crate::store::Snapshot;

/// The nearest rows so far, as keys that sort by distance and then by row.
#[derive(Default)]
pub(super) struct Best {
    k: usize,
    /// No farther row can enter.
    pub(super) limit: f32,
    heap: BinaryHeap<u64>,
    /// For a cursor: the rows within the radius that did not fit, for later pages.
    pub(super) spare: Option<BinaryHeap<Reverse<u64>>>,
    radius: f32,
}

impl Best {
    pub(super) fn reset(&mut self, k: usize, radius: f32) {
        (self.k, self.radius, self.limit) = (k, radius, radius);
        self.heap.clear();
    }

    pub(super) fn is_full(&self) -> bool {
        self.heap.len() >= self.k
    }

    #[inline]
    pub(super) fn offer(&mut self, distance: f32, row: u32) {
        if distance <= self.limit || (self.spare.is_some() && distance <= self.radius) {
            self.insert(sort_key(distance, row));
        }
    }

    pub(super) fn insert(&mut self, mut key: u64) {
        if self.is_full() {
            if let Some(mut worst) = self.heap.peek_mut().filter(|worst| key < **worst) {
                std::mem::swap(&mut key, &mut *worst);
            }
            if let Some(spare) = &mut self.spare {
                spare.push(Reverse(key));
            }
        } else {
            self.heap.push(key);
        }
        if let Some(worst) = self.heap.peek().filter(|_| self.is_full()) {
            self.limit = split_key(*worst).0;
        }
    }

    /// Empties it into (distance, row) pairs, nearest first.
    pub(super) fn take(&mut self) -> Vec<(f32, u32)> {
        let mut keys = std::mem::take(&mut self.heap).into_vec();
        keys.sort_unstable();
        let found = keys.drain(..).map(split_key).collect();
        self.heap = keys.into();
        found
    }
}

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

/// The state of a search, and buffers that serve one query after another.
#[derive(Default)]
pub(crate) struct Searcher {
    pub(crate) query: Query,
    pub(crate) probe: Probe,
    /// If set, it receives every code that passes.
    pub(crate) sightings: Option<Vec<Sighting>>,
    /// Whether to ask for all the bytes of a step from the device before reading any.
    pub(crate) cold: bool,
    pub(super) best: Best,
    pub(crate) stats: SearchStats,
    /// Rows that are reranked or ruled out. A row may have two codes.
    pub(super) settled: HashSet<u32>,
    /// Bounds of rows not yet reranked.
    pub(super) pool: Found,
    /// No bound in the pool is below this.
    floor: f32,
    /// Whether every eligible row has been compared.
    pub(super) exhausted: bool,
    /// Leaves scanned.
    reached: usize,
    ease: Option<f32>,
    /// Lists to scan: each one's place, and its leaf's place in the probe.
    lists: Vec<(u32, u32)>,
    pub(super) taken: Found,
    pub(super) buffer: AlignedBytes,
}

impl Searcher {
    /// Begins a new query.
    pub(crate) fn start(&mut self, snapshot: &Snapshot, query: &[f32]) -> Result<()> {
        let dim = snapshot.manifest.dim;
        if query.len() != dim {
            let (root, found) = (snapshot.root.display(), query.len());
            return Err(invalid!(
                "the query has {found} dimensions but {root} has {dim}; embed it with the index's model"
            ));
        }
        if !self.query.set(Kernels::best(), query) {
            return Err(invalid!("the query holds NaN, an infinity or a value too large to square"));
        }
        if let Some(model) = &snapshot.model {
            model.space.aim(&mut self.query);
            self.probe.start(model, &self.query);
        }
        // One large search must not slow the clearing of every later one.
        self.settled.clear();
        self.settled.shrink_to(2048);
        self.pool.clear();
        (self.stats, self.reached, self.exhausted, self.ease) = (SearchStats::default(), 0, false, None);
        Ok(())
    }

    pub(crate) fn ease(&mut self, model: &Model) -> f32 {
        *self.ease.get_or_insert_with(|| self.probe.ease(model, &self.query))
    }

    /// Searches for the query that was started. Returns (distance, row) pairs, nearest first.
    pub(crate) fn run(&mut self, goal: &Goal<'_>) -> Result<Vec<(f32, u32)>> {
        self.best.reset(goal.k, goal.radius);
        self.fill(goal, 0)?;
        Ok(self.best.take())
    }

    /// Looks as far as the goal asks, for an answer that comes after `earlier` rows.
    pub(super) fn fill(&mut self, goal: &Goal<'_>, earlier: usize) -> Result<()> {
        let Some(model) = goal.snapshot.model.as_deref().filter(|_| goal.k > 0) else { return Ok(()) };
        // Under these metrics every row is as near as any other to a query of zeros.
        if (self.query.square == 0.0 && model.space.metric != Metric::L2)
            || (goal.selection.is_some() && goal.is_exact())
        {
            return self.compare_all(goal);
        }
        let share = goal.snapshot.manifest.calibration.ease.share(self.ease(model));
        let mut seen = Seen { rank: earlier.saturating_add(goal.first_rank()), share, ..Seen::default() };
        let mut planned = None;
        while !self.exhausted && planned.replace(seen) != Some(seen) {
            match goal.step(seen) {
                Step::Exact => return self.compare_all(goal),
                Step::Scan { effort, caution } if effort > self.reached => {
                    // Each step reads all the estimates of the probe, so steps are kept few.
                    self.scan(goal, model, effort.max(self.reached * 5 / 4), caution)?;
                }
                Step::Scan { .. } => {}
            }
            self.rerank_pool(goal)?;
            let limit = self.query.key_of(self.best.limit);
            if goal.radius.is_finite() {
                seen.rank = seen.rank.max(earlier + self.best.heap.len());
            }
            if goal.has_gaps() || goal.radius.is_finite() {
                seen.nearer_leaves = self.probe.taken().iter().filter(|leaf| model.typical_key(leaf) < limit).count();
            }
            if !self.best.is_full() && goal.radius == f32::INFINITY {
                if self.reached >= model.leaves() {
                    return self.compare_all(goal);
                }
                seen.least_effort = 2 * self.reached;
            }
        }
        Ok(())
    }

    /// For calibration: the `k` nearest, with the effort left to the caller, who may call it again with more.
    pub(crate) fn deepen(
        &mut self,
        goal: &Goal<'_>,
        model: &Model,
        effort: usize,
        caution: f32,
    ) -> Result<Vec<(f32, u32)>> {
        if self.reached == 0 {
            self.best.reset(goal.k, goal.radius);
        }
        self.scan(goal, model, effort, caution)?;
        self.rerank_pool(goal)?;
        let found = self.best.take();
        self.best.heap.extend(found.iter().map(|(distance, row)| sort_key(*distance, *row)));
        Ok(found)
    }

    /// Lists the lists of the `effort` most promising leaves, but for those scanned already.
    fn choose_lists(&mut self, goal: &Goal<'_>, model: &Model, effort: usize) {
        self.probe.take(model, &self.query, effort);
        self.lists.clear();
        let masks = goal.selection.and_then(|selection| selection.masks.as_ref());
        for (leaf, turn) in
            self.probe.taken().iter().zip(0..).take(effort).skip(std::mem::replace(&mut self.reached, effort))
        {
            let places = goal
                .snapshot
                .places_of(model.leaf_of(leaf))
                .filter(|place| masks.is_none_or(|masks| !masks.of(*place).is_empty()));
            self.lists.extend(places.map(|place| (place as u32, turn)));
            self.stats.leaves += 1;
        }
    }

    fn scan(&mut self, goal: &Goal<'_>, model: &Model, effort: usize, caution: f32) -> Result<()> {
        self.choose_lists(goal, model, effort);
        let (snapshot, kernels) = (goal.snapshot, model.space.kernels);
        let masks = goal.selection.and_then(|selection| selection.masks.as_ref());
        let locate = |place: u32| snapshot.locate_list(&snapshot.lists()[place as usize]);
        let peek = |list: Option<&(u32, u32)>| {
            list.map(|list| locate(list.0)).map_or(&[][..], |(file, at, len)| file.peek(at, len))
        };
        if self.cold {
            self.lists.iter().map(|list| locate(list.0)).for_each(|(file, offset, len)| file.request(offset, len));
        }
        // Loading a whole list ahead would fetch the blocks that sparse masks skip.
        let dense = goal.selection.is_none_or(|selection| masks.is_none() || selection.count * 24 > snapshot.live_rows);
        let checks = masks.is_none() && goal.has_gaps();
        let mut next_round = goal.k;
        for list in 0..self.lists.len() {
            let (place, turn) = self.lists[list];
            let square = self.probe.taken()[turn as usize].square;
            let (entry, before, error) =
                (&snapshot.lists()[place as usize], self.pool.count(), code_error(square, &self.query.lut));
            let params = ScanParams {
                base: square,
                margin: caution * error,
                limit: self.pool_limit(),
                masks: masks.map_or(&[], |masks| masks.of(place as usize)),
                ahead: if dense { peek(self.lists.get(list + 1)) } else { &[] },
            };
            kernels.scan(&self.query.lut, snapshot.read_list(entry, &mut self.buffer)?, &params, &mut self.pool);
            self.stats.rows_scanned += u64::from(entry.list.codes);
            if checks {
                self.pool.retain_from(before, |row| {
                    goal.selection.map_or_else(|| !snapshot.dead.contains(row), |s| s.rows.contains(row))
                });
            }
            if let Some(sightings) = &mut self.sightings {
                let passed = self.pool.keys().iter().zip(self.pool.rows()).skip(before);
                sightings.extend(passed.map(|(bound, row)| Sighting { row: *row, place, turn, bound: *bound, error }));
            }
            // Reranking the likeliest few now gives a limit that keeps most later rows out of the pool.
            if self.pool.count() >= next_round && self.best.spare.is_none() {
                self.rerank_best(goal, goal.k)?;
                next_round = (2 * self.pool.count()).saturating_add(goal.k.saturating_mul(16));
            }
        }
        self.floor = f32::NEG_INFINITY;
        Ok(())
    }

    /// The highest bound worth keeping. A cursor keeps what later pages may need.
    #[inline]
    fn pool_limit(&self) -> f32 {
        self.query.key_of(if self.best.spare.is_some() { self.best.radius } else { self.best.limit })
    }

    /// Reranks, likeliest first, until no bound in the pool could enter the answer.
    fn rerank_pool(&mut self, goal: &Goal<'_>) -> Result<()> {
        let mut count = goal.k.saturating_add(4);
        while self.pool.count() > 0 && self.floor <= self.query.key_of(self.best.limit) {
            // Each round reads the whole pool, so a large one is taken in large bites.
            self.rerank_best(goal, count.max(self.pool.count() / 64))?;
            count = count.saturating_add(count / 4);
        }
        Ok(())
    }

    fn rerank_best(&mut self, goal: &Goal<'_>, count: usize) -> Result<()> {
        let (kernels, limit) = (Kernels::best(), self.pool_limit());
        self.floor = kernels.cutoff(&mut self.pool, count.min(usize::MAX / 2));
        kernels.take_up_to(&mut self.pool, self.floor, limit, &mut self.taken);
        self.taken.retain_from(0, |row| !goal.skip.contains(&row) && self.settled.insert(row));
        self.rerank_taken(goal.snapshot)
    }

    /// Offers the rows in `taken` at their exact distances, but for those whose bound has since been beaten.
    pub(super) fn rerank_taken(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (kernels, manifest, count) = (Kernels::best(), &snapshot.manifest, self.taken.count());
        let each = |taken: &Found, places: Range<usize>, act: &dyn Fn(u32)| {
            taken.rows()[places].iter().for_each(|row| act(*row))
        };
        let load = |row: u32| {
            let (file, offset, len) = snapshot.locate_row(row);
            prefetch(file.peek(offset, len));
        };
        if self.cold {
            each(&self.taken, 0..count, &|row| {
                let (file, offset, len) = snapshot.locate_row(row);
                file.request(offset, len);
            });
        }
        let ahead = (4096 / manifest.row_bytes()).clamp(2, 16);
        each(&self.taken, 0..ahead.min(count), &load);
        for place in 0..count {
            if let Some(row) = self.taken.rows().get(place + ahead) {
                load(*row);
            }
            let (bound, row) = (self.taken.keys()[place], self.taken.rows()[place]);
            if bound > self.pool_limit() {
                // The row's other code may yet give a lower bound.
                self.settled.remove(&row);
                continue;
            }
            let (file, offset, len) = snapshot.locate_row(row);
            let bytes = file.read(offset, len, &mut self.buffer)?;
            let distance =
                kernels.distance(manifest.metric, manifest.dtype, self.query.values.floats(), self.query.square, bytes);
            self.best.offer(distance, row);
            self.stats.rows_reranked += 1;
        }
        Ok(())
    }
}
