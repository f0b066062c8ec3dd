//! Probes for the most promising leaves, and scans their codes into a searcher's pool.
//!
//! A code gives a lower bound on its row's key, which holds with a confidence that the *bound sigmas* set. A row is
//! reranked only if its bound beats the k-th exact distance so far, so the rerank depth follows the query.
//!
//! Lists are scanned in stages, with a rerank between one stage and the next. Invariant: the answer does not depend on
//! the order of the lists within a stage, so that a batch may scan them in any.

use std::ops::Range;

use super::searcher::{ListVisit, Searcher};
use crate::error::Result;
use crate::kernel::{Kernels, ScanParams, Streams, prefetch, prefetch_value};
use crate::model::Model;
use crate::quant::code_error;
use crate::stopping::Goal;
use crate::store::Snapshot;

/// A rerank between stages waits for this many bounds a hit, so that the likeliest of them give a tight limit.
const POOL_PER_HIT: usize = 8;
/// With only this many lists to come, that limit would save less than the rows that they displace would cost.
const FEW_LISTS: usize = 3;
/// Once there is a limit, a stage has this many times the lists before it. A batch reads a list again in each stage
/// that has it, so stages are kept few,
const STAGE_GROWTH: usize = 7;
/// and long enough that most searches need only one more.
const LEAST_STAGE: usize = 128;
/// Masks that pass under one row in this many leave most blocks of 16 unread, so loading a list ahead would be waste.
const SPARSE_MASKS: u64 = 24;
/// The CPU follows a list by itself once it has this much of it, and asking for more would stall the probe.
const HEAD_BYTES: usize = 1024;
/// A list of at most this many blocks is short, as those of the rows added since a merge are,
const SHORT_BLOCKS: usize = 3;
/// and a leaf seldom has more than this many of them.
const MOST_SHORT_LISTS: usize = 4;

impl Searcher {
    /// Plans to scan the `effort` most promising leaves, but for those scanned already.
    pub(super) fn probe(&mut self, goal: &Goal<'_>, model: &Model, effort: usize) {
        // The first list arrives while the other leaves are ranked.
        let next = self.tools.probe.taken().get(self.frontier.leaves).or(self.tools.probe.upcoming().first());
        if let Some(place) = next.and_then(|leaf| goal.snapshot.places_of(model.leaf_of(leaf)).next()) {
            let list = peek_list(goal.snapshot, place as u32);
            prefetch(&list[..list.len().min(HEAD_BYTES)]);
        }
        self.tools.probe.take(model, &self.query, effort);
        self.visits.clear();
        if self.frontier.leaves == 0 {
            let strays = goal.snapshot.places_of(model.strays()).filter(|place| goal.slots_of(*place).is_some());
            self.visits.extend(strays.map(|place| ListVisit {
                place: place as u32,
                turn: 0,
                square: self.query.reach,
            }));
        }
        for (leaf, turn) in self.tools.probe.taken().iter().zip(0..).skip(self.frontier.leaves) {
            let places = goal.snapshot.places_of(model.leaf_of(leaf)).filter(|place| goal.slots_of(*place).is_some());
            self.visits.extend(places.map(|place| ListVisit { place: place as u32, turn, square: leaf.square }));
            self.stats.leaves += 1;
        }
        self.visits.iter().for_each(|visit| prefetch_value(&goal.snapshot.lists()[visit.place as usize]));
        self.frontier.advance(model, &self.tools.probe);
        self.stopping.margin.follow(&self.frontier, &self.query);
        (self.staged, self.streams) = (0, Streams::default());
        self.beam.width = goal.beam_width(self.frontier.leaves);
        if goal.snapshot.has_large_leaves() {
            self.visit_crowds(goal);
        }
    }

    /// Makes all the visits that the probe planned.
    pub(super) fn scan(&mut self, goal: &Goal<'_>) -> Result<()> {
        if self.cold {
            for visit in &self.visits {
                let (file, offset, len) = goal.snapshot.locate_list(&goal.snapshot.lists()[visit.place as usize]);
                file.request(offset, len);
            }
        }
        self.scan_until(goal, |_| false).map(drop)
    }

    /// Scans stage after stage until there is `enough`. Returns the stage that it stopped before.
    pub(super) fn scan_until(&mut self, goal: &Goal<'_>, enough: impl Fn(&Self) -> bool) -> Result<Range<usize>> {
        loop {
            let stage = self.next_stage(goal)?;
            if stage.is_empty() || enough(self) {
                return Ok(stage);
            }
            self.scan_stage(goal, stage)?;
        }
    }

    /// Ends a stage, and returns the visits of the next; none when all are made. It fails if the probe met damage.
    ///
    /// Reranking the likeliest few rows gives a limit that keeps most later ones out of the pool. Until there is one,
    /// stages are single lists.
    pub(super) fn next_stage(&mut self, goal: &Goal<'_>) -> Result<Range<usize>> {
        goal.snapshot.model.iter().try_for_each(|model| model.require_sound())?;
        let (start, count) = (self.staged, self.visits.len());
        let is_due = start + FEW_LISTS < count && self.pool.count() >= goal.k.saturating_mul(POOL_PER_HIT);
        if is_due && !self.best.is_paged() {
            self.rerank_best(goal, goal.k)?;
        }
        self.floor = f32::NEG_INFINITY;
        self.staged = count.min(start + if self.best.is_full() { (STAGE_GROWTH * start).max(LEAST_STAGE) } else { 1 });
        Ok(start..self.staged)
    }

    fn scan_stage(&mut self, goal: &Goal<'_>, stage: Range<usize>) -> Result<()> {
        let snapshot = goal.snapshot;
        let dense = goal.masks().is_none() || goal.eligible() * SPARSE_MASKS > snapshot.live_rows;
        let (mut buffer, mut streams) = (std::mem::take(&mut self.tools.buffer), self.streams);
        for visit in stage {
            if dense {
                streams.keep_ahead(visit, |from| self.next_long_list(snapshot, from));
            }
            let blocks = snapshot.read_list(&snapshot.lists()[self.visits[visit].place as usize], &mut buffer)?;
            self.scan_list(goal, visit, blocks, &mut streams);
        }
        (self.tools.buffer, self.streams) = (buffer, streams);
        Ok(())
    }

    /// The first long list from visit `from` on, for scans to load as they go, and the visit after it. The short lists
    /// on the way are loaded now, since their own scans are too brief to hide the wait for anything.
    #[inline]
    fn next_long_list<'a>(&self, snapshot: &'a Snapshot, from: usize) -> (&'a [u8], usize) {
        for (visit, next) in self.visits.iter().enumerate().skip(from) {
            let list = peek_list(snapshot, next.place);
            if list.len() > SHORT_BLOCKS * snapshot.layout.bytes() || visit >= from + MOST_SHORT_LISTS {
                return (list, visit + 1);
            }
            prefetch(list);
        }
        (&[], usize::MAX)
    }

    /// Adds to the pool the rows of one visit's `blocks` that could be in the answer.
    #[inline]
    pub(super) fn scan_list(&mut self, goal: &Goal<'_>, visit: usize, blocks: &[u8], streams: &mut Streams) {
        let (ListVisit { place, turn, square }, before) = (self.visits[visit], self.pool.count());
        let (error, masks) = (code_error(square, &self.query.lut), goal.slots_of(place as usize).unwrap_or_default());
        let (list, margin) = (goal.snapshot.lists()[place as usize].list, self.stopping.margin);
        let is_strays = turn == 0 && list.leaf as usize == goal.snapshot.leaves();
        let sigmas = if is_strays { margin.stray_sigmas() } else { margin.bound_sigmas };
        let params = ScanParams { base: square, margin: sigmas * error, limit: self.pool_limit(), masks };
        Kernels::best().scan_and_load(&self.query.lut, blocks, &params, streams, &mut self.pool);
        self.stats.rows_scanned += u64::from(list.codes);
        if !goal.skip.is_empty() {
            self.pool.retain_from(before, |row| !goal.skip.contains(&row));
        }
        if masks.is_empty() && goal.has_gaps() && !goal.has_few_gaps() {
            self.pool.retain_from(before, |row| goal.admits(row));
        }
        self.sightings.add(&self.pool, before, turn);
    }
}

/// A list's blocks, if they are mapped.
#[inline]
pub(super) fn peek_list(snapshot: &Snapshot, place: u32) -> &[u8] {
    let (file, offset, len) = snapshot.locate_list(&snapshot.lists()[place as usize]);
    file.peek(offset, len)
}
