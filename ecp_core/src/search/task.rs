//! The ways in which one thread answers a run of a batch's queries. Each query gets the answer that it would get alone.

use std::ops::Range;
use std::time::Instant;

use super::best::Answer;
use super::exact::ExactBatch;
use super::group::Group;
use super::hits::{Hits, SearchStats};
use super::request::Request;
use super::searcher::Searcher;
use crate::error::Result;
use crate::kernel::Found;
use crate::model::Model;
use crate::quant::{Query, check_query};
use crate::stopping::Depth;
use crate::storage::Fetcher;

/// About what one hit takes in memory.
pub(super) const HIT_BYTES: usize = 96;
/// The most queries that are put in order together. Their hits wait until all are answered.
const MOST_ORDERED: usize = 1 << 14;
/// Hits that wait get one part in this many of a thread's room, which leaves the rest to its group.
const WAITING_SHARE: usize = 4;
/// Queries that are answered singly share nothing, so their tasks are short, and their hits are handed on soon.
const SINGLY_AT_ONCE: usize = 32;
/// One exact pass for many queries repays preparing every row, if a filter leaves one in this many.
const DENSE_FILTER: u64 = 16;
/// A query of an exact batch is held as values, position, table and rounded bytes, which take about this much.
const EXACT_BYTES_PER_DIM: usize = 16;

/// Where a batch's queries come from.
#[derive(Clone, Copy)]
pub(crate) enum Queries<'a> {
    Given {
        values: &'a [f32],
        /// The number of the first.
        first: u64,
        /// What messages call them.
        name: &'a str,
    },
    Stored,
}

/// How the queries of one task are answered.
#[derive(Clone, Copy)]
pub(super) enum Method<'a> {
    Singly,
    /// Like queries one after another, so that what one brings into the cache serves the next; and if that pays, in
    /// groups of at most this many.
    ByRegion {
        model: &'a Model,
        group: Option<usize>,
    },
    ExactBatch,
    /// Singly, after fetching from a server for all of them together.
    InWaves,
}

/// Takes a query's number and its hits.
type Emit<'a> = dyn FnMut(u64, Hits) -> Result<()> + 'a;

impl Request<'_> {
    /// The method that suits the options, and the most queries that a task may have, if each thread has `room` bytes and
    /// `share` queries.
    pub(super) fn method(&self, room: usize, share: usize) -> (Method<'_>, usize) {
        let (snapshot, goal, dim) = (self.base.snapshot, self.goal(0..0), self.base.snapshot.manifest.dim);
        if let Some(fetcher) = self.fetches_in_waves() {
            return (Method::InWaves, goal.queries_per_wave(fetcher));
        }
        let Some(model) = snapshot.model.as_deref().filter(|_| goal.k > 0 && goal.k < usize::MAX) else {
            return (Method::Singly, SINGLY_AT_ONCE);
        };
        let k = goal.most_hits().min(snapshot.live_rows as usize);
        if goal.depth == Depth::Exact && goal.eligible() * DENSE_FILTER >= snapshot.live_rows {
            let fitting = room / (k * HIT_BYTES + EXACT_BYTES_PER_DIM * dim);
            return (Method::ExactBatch, ExactBatch::capacity(dim).min(fitting).max(1));
        }
        let most = MOST_ORDERED.min(room / WAITING_SHARE / (HIT_BYTES * (1 + k)));
        let (queries, effort) = (most.min(share), goal.usual_effort());
        // Order matters only if queries share leaves.
        if 2 * queries * effort < model.leaves() {
            return (Method::Singly, SINGLY_AT_ONCE);
        }
        // Only a full answer gives a limit, and with none the pool of each member could grow without bound.
        let plain = goal.selection.is_none() && goal.radius == f32::INFINITY;
        let plain = plain && (goal.grouping.is_none() || self.room.pool().is_none());
        let group = Group::MOST.min(room / Group::member_bytes(dim, k));
        let pays = plain && group >= Group::LEAST && Group::pays(snapshot, queries, effort);
        (Method::ByRegion { model, group: pays.then_some(group) }, most)
    }

    /// The fetcher, if the index is on a server and the search is not exact.
    pub(super) fn fetches_in_waves(&self) -> Option<&Fetcher> {
        self.base.snapshot.distant().filter(|_| self.base.depth != Depth::Exact)
    }

    pub(super) fn answer_task(
        &self,
        method: Method<'_>,
        queries: Queries<'_>,
        numbers: Range<u64>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        match method {
            Method::Singly => self.answer_singly(queries, numbers, emit),
            Method::ByRegion { model, group } => self.answer_by_region(model, group, queries, numbers, emit),
            Method::ExactBatch => self.answer_exactly(queries, numbers, emit),
            Method::InWaves => self.answer_in_waves(queries, numbers, emit),
        }
    }

    fn answer_in_waves(&self, queries: Queries<'_>, numbers: Range<u64>, emit: &mut Emit<'_>) -> Result<()> {
        let mut asked = Vec::new();
        self.each_query(queries, numbers, |number, query, skip| {
            asked.push((number, query.to_vec(), skip));
            Ok(())
        })?;
        let together = asked.iter().map(|(_, query, skip)| (&query[..], skip.clone())).collect();
        self.goal(0..0).fetch_ahead(&self.fields, together)?;
        asked.into_iter().try_for_each(|(number, query, skip)| emit(number, self.answer(&query, skip)?))
    }

    fn answer_by_region(
        &self,
        model: &Model,
        group: Option<usize>,
        queries: Queries<'_>,
        numbers: Range<u64>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let (mut order, mut query, mut scratch) = (Vec::new(), Query::default(), Found::default());
        self.each_query(queries, numbers, |number, values, _| {
            query.set(model.space.kernels, values);
            model.space.aim(&mut query);
            order.push((model.region_of(&query, &mut scratch), number));
            Ok(())
        })?;
        order.sort_unstable();
        let mut answers = Vec::with_capacity(order.len());
        let mut keep = |number: u64, hits: Hits| {
            answers.push((number, hits));
            Ok(())
        };
        let runs = group.map_or(1, |most| order.len().div_ceil(most).max(1));
        for run in order.chunks(order.len().div_ceil(runs).max(1)) {
            let numbers = run.iter().map(|(_, number)| *number);
            match group {
                Some(_) => Group::with(|group| self.answer_in_group(group, model, queries, numbers, &mut keep)),
                None => self.answer_singly(queries, numbers, &mut keep),
            }?;
        }
        answers.sort_by_cached_key(|(number, _)| *number);
        answers.into_iter().try_for_each(|(number, hits)| emit(number, hits))
    }

    fn answer_singly(
        &self,
        queries: Queries<'_>,
        numbers: impl Iterator<Item = u64>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        self.each_query(queries, numbers, |number, query, skip| emit(number, self.answer(query, skip)?))
    }

    fn answer_in_group(
        &self,
        group: &mut Group,
        model: &Model,
        queries: Queries<'_>,
        numbers: impl Iterator<Item = u64>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let (mut asked, mut start, goal) = (Vec::new(), Instant::now(), self.goal(0..0));
        self.each_query(queries, numbers, |number, query, skip| {
            // While the index is on the device, a query does better to ask for its own bytes together.
            if asked.is_empty() && self.warmth.is_cold() {
                emit(number, self.answer(query, skip)?)?;
                start = Instant::now();
                return Ok(());
            }
            asked.push(number);
            group.push(&self.goal(skip), model, query)
        })?;
        group.scan(&goal, model)?;
        let (mut answers, mut work) = (Vec::with_capacity(asked.len()), SearchStats::default());
        for (member, number) in asked.iter().enumerate() {
            let (found, stats) = group.answer(member);
            (work.leaves, work.rows_scanned) = (work.leaves + stats.leaves, work.rows_scanned + stats.rows_scanned);
            work.rows_reranked += stats.rows_reranked;
            answers.push(self.filled_hits(queries, *number, (found, stats))?);
        }
        if !asked.is_empty() {
            self.warmth.learn(goal.snapshot, start, work);
        }
        asked.into_iter().zip(answers).try_for_each(|(number, hits)| emit(number, hits))
    }

    /// The hits of an answer that was found together with other queries'.
    fn filled_hits(&self, queries: Queries<'_>, number: u64, mut answer: Answer) -> Result<Hits> {
        if let Some(grouping) = self.unfilled() {
            self.each_query(queries, number..number + 1, |_, query, skip| {
                self.fill_groups(grouping, &mut answer, &mut Searcher::default(), query, skip)
            })?;
        }
        self.hits(&answer.0, answer.1)
    }

    fn each_query(
        &self,
        queries: Queries<'_>,
        numbers: impl Iterator<Item = u64>,
        mut visit: impl FnMut(u64, &[f32], Range<u32>) -> Result<()>,
    ) -> Result<()> {
        let (snapshot, dim) = (self.base.snapshot, self.base.snapshot.manifest.dim);
        for number in numbers {
            self.base.resources.check_cancelled()?;
            match queries {
                Queries::Given { values, first, name } => {
                    let query = &values[(number - first) as usize * dim..][..dim];
                    check_query(query, name, number)?;
                    visit(number, query, 0..0)?;
                }
                Queries::Stored if snapshot.dead.contains(number as u32) => {}
                Queries::Stored => visit(number, &snapshot.vector(number as u32)?, number as u32..number as u32 + 1)?,
            }
        }
        Ok(())
    }

    fn answer_exactly(&self, queries: Queries<'_>, numbers: Range<u64>, emit: &mut Emit<'_>) -> Result<()> {
        let (mut batch, mut searcher, mut asked) = (ExactBatch::default(), Searcher::default(), Vec::new());
        self.each_query(queries, numbers, |number, query, skip| {
            searcher.start(self.base.snapshot, query)?;
            batch.push(&mut searcher, &self.goal(skip));
            asked.push(number);
            Ok(())
        })?;
        let mut answers = asked.into_iter().zip(batch.run(&self.goal(0..0))?);
        answers.try_for_each(|(number, answer)| emit(number, self.filled_hits(queries, number, answer)?))
    }
}
