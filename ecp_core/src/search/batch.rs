//! Answers many queries on threads, and hands the hits on in order.

use std::ops::Range;
use std::time::Instant;

use super::exact::ExactBatch;
use super::group::Group;
use super::hits::{Hits, SearchStats};
use super::index::{Index, Request};
use super::options::{Depth, SearchOptions};
use super::plan::Goal;
use super::searcher::Searcher;
use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::id::Id;
use crate::kernel::{AlignedBytes, Found};
use crate::model::Model;
use crate::parallel::{self, InOrder};
use crate::progress::Stage;
use crate::quant::{Query, check_query};
use crate::source::EmbeddingsSource;

/// About what one hit takes in memory.
const HIT_BYTES: usize = 96;
/// The most queries that are put in order together. Their hits wait until all are answered.
const MOST_ORDERED: usize = 1 << 14;

/// Where a batch's queries come from.
#[derive(Clone, Copy)]
enum Queries<'a> {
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
enum Method<'a> {
    Singly,
    /// Like queries one after another, so that what one brings into the cache serves the next; and if that pays, in
    /// groups of at most this many.
    ByRegion {
        model: &'a Model,
        group: Option<usize>,
    },
    ExactBatch,
}

type Sink<'a> = dyn FnMut(u64, Hits) -> Result<()> + Send + 'a;

impl Index {
    /// Searches for each row of `queries`, which holds them end to end, on the options' threads.
    pub fn search_batch(&self, queries: &[f32], options: &SearchOptions) -> Result<Vec<Hits>> {
        let (dim, count) = (self.dim(), queries.len() / self.dim());
        if count * dim != queries.len() {
            let (root, values) = (self.path().display(), queries.len());
            return Err(invalid!(
                "{values} values are not a whole number of queries with the {dim} dimensions of {root}"
            ));
        }
        let (request, meter) =
            (self.request(options, count >= 64)?, options.resources.begin(Stage::Search, count as u64));
        let mut all = Vec::with_capacity(count);
        let given = Queries::Given { values: queries, first: 0, name: "the batch" };
        request.run(given, 0..count as u64, &|done| meter.advance(done), &mut |_, hits| {
            all.push(hits);
            Ok(())
        })?;
        Ok(all)
    }

    /// Searches for each row of a source of any size, passing its number and its hits to `sink`, in order.
    pub fn search_source(
        &self,
        queries: &EmbeddingsSource<'_>,
        options: &SearchOptions,
        mut sink: impl FnMut(u64, Hits) -> Result<()> + Send,
    ) -> Result<()> {
        let (count, dim) = (queries.rows(), self.dim());
        self.snapshot().require_dim(queries.name(), queries.shape()?.1)?;
        let (request, meter) =
            (self.request(options, count >= 64)?, options.resources.begin(Stage::Search, count as u64));
        let rows = (self.batch_memory().map_or(32 * MIB, |bytes| bytes / 8) / (4 * dim)).max(1);
        let mut start = 0;
        while start < count {
            let end = queries.batch_end(start, rows);
            let values = queries.read_vecs(start, end)?.into_raw_vec_and_offset().0;
            let given = Queries::Given { values: &values, first: start as u64, name: queries.name() };
            request.run(given, start as u64..end as u64, &|done| meter.advance(done), &mut sink)?;
            start = end;
        }
        Ok(())
    }

    /// Searches with every stored row, itself left out, passing its id and its hits to `sink` in the order of insertion.
    pub fn search_self(&self, options: &SearchOptions, sink: impl FnMut(Id, Hits) -> Result<()> + Send) -> Result<()> {
        self.search_self_part(0, 1, options, sink)
    }

    /// Does share `part`, counted from 0, of a [`search_self`](Self::search_self) that is cut into `parts` shares.
    pub fn search_self_part(
        &self,
        part: usize,
        parts: usize,
        options: &SearchOptions,
        mut sink: impl FnMut(Id, Hits) -> Result<()> + Send,
    ) -> Result<()> {
        if part >= parts {
            return Err(invalid!("there is no part {part} among {parts}; parts count from 0"));
        }
        let (snapshot, mut buffer) = (self.snapshot(), AlignedBytes::default());
        let edge = |part: usize| (u128::from(snapshot.manifest.stored_rows()) * part as u128 / parts as u128) as u64;
        let rows = edge(part)..edge(part + 1);
        let meter = options.resources.begin(Stage::Search, rows.end - rows.start);
        self.request(options, true)?.run(Queries::Stored, rows, &|done| meter.advance(done), &mut |row, hits| {
            sink(snapshot.table_of(row as u32).id(row as u32, &mut buffer)?, hits)
        })
    }
}

impl Request<'_> {
    fn run(
        &self,
        queries: Queries<'_>,
        numbers: Range<u64>,
        advance: &(dyn Fn(u64) -> Result<()> + Sync),
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let count = (numbers.end - numbers.start) as usize;
        let memory = self.index.batch_memory().unwrap_or(usize::MAX);
        let threads = self.options.resources.thread_count().min(memory / MIB).max(1);
        // A thread takes longer to start than a few approximate queries take to answer.
        let threads = if self.options.depth == Depth::Exact { threads } else { threads.min(count.div_ceil(8).max(1)) };
        let room = (memory / threads).min(128 * MIB) / 2;
        let (method, most) = self.method(room, count.div_ceil(threads));
        // Equal tasks, as many for each thread, so that all end together.
        let size = count.div_ceil(count.div_ceil(most).next_multiple_of(threads).max(1)).max(1) as u64;
        let method = if size < 8 { Method::Singly } else { method };
        let order = InOrder::new(sink, room);
        let tasks = parallel::map(threads, (count as u64).div_ceil(size) as usize, |task| {
            let first = numbers.start + task as u64 * size;
            let numbers = first..numbers.end.min(first + size);
            let done = numbers.end - numbers.start;
            order.run(task, |emit| {
                let mut emit = |number: u64, hits: Hits| emit(HIT_BYTES * (1 + hits.len()), number, hits);
                match method {
                    Method::ExactBatch => self.answer_exactly(queries, numbers, &mut emit),
                    Method::ByRegion { model, group } => {
                        self.answer_by_region(model, group, queries, numbers, &mut emit)
                    }
                    Method::Singly => self.answer_singly(queries, numbers, &mut emit),
                }
            })?;
            advance(done)
        });
        tasks.map(drop)
    }

    /// The method that suits the options, and the most queries that a task may have, if each thread has `room` bytes and
    /// `share` queries.
    fn method(&self, room: usize, share: usize) -> (Method<'_>, usize) {
        let (snapshot, goal, dim) = (self.index.snapshot(), self.goal(0..0), self.index.dim());
        let Some(model) = snapshot.model.as_deref().filter(|_| goal.k > 0 && goal.k < usize::MAX) else {
            return (Method::Singly, 32);
        };
        let k = goal.k.min(self.index.len());
        // One pass for many queries repays preparing every row, unless a filter leaves few of them.
        let dense = goal.selection.is_none_or(|selection| selection.count * 16 >= snapshot.live_rows);
        if goal.depth == Depth::Exact && dense {
            return (Method::ExactBatch, ExactBatch::capacity(dim).min(room / (k * HIT_BYTES + 16 * dim)).max(1));
        }
        let most = MOST_ORDERED.min(room / 4 / (HIT_BYTES * (1 + k)));
        let (queries, effort) = (most.min(share), goal.usual_effort());
        // Order matters only if queries share leaves.
        if 2 * queries * effort < model.leaves() {
            return (Method::Singly, 32);
        }
        // A query that may have to widen its search would be run twice in a group.
        let plain = k <= Goal::CHARTED_RANK && goal.selection.is_none() && self.options.radius.is_none();
        let group = Group::MOST.min(room / Group::member_bytes(dim, k));
        let pays = plain && group >= 64 && Group::pays(queries, effort, model.leaves());
        (Method::ByRegion { model, group: pays.then_some(group) }, most)
    }

    fn answer_by_region(
        &self,
        model: &Model,
        group: Option<usize>,
        queries: Queries<'_>,
        numbers: Range<u64>,
        emit: &mut dyn FnMut(u64, Hits) -> Result<()>,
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
        emit: &mut dyn FnMut(u64, Hits) -> Result<()>,
    ) -> Result<()> {
        self.each_query(queries, numbers, |number, query, skip| emit(number, self.answer(query, skip)?))
    }

    fn answer_in_group(
        &self,
        group: &mut Group,
        model: &Model,
        queries: Queries<'_>,
        numbers: impl Iterator<Item = u64>,
        emit: &mut dyn FnMut(u64, Hits) -> Result<()>,
    ) -> Result<()> {
        let (mut asked, mut start, goal) = (Vec::new(), Instant::now(), self.goal(0..0));
        self.each_query(queries, numbers, |number, query, skip| {
            // While the index is on the device, a query does better to ask for its own bytes together.
            if asked.is_empty() && self.index.is_cold() {
                emit(number, self.answer(query, skip)?)?;
                start = Instant::now();
                return Ok(());
            }
            asked.push(number);
            group.push(&self.goal(skip), model, query)
        })?;
        group.scan(&goal)?;
        let (mut answers, mut work) = (Vec::with_capacity(asked.len()), SearchStats::default());
        for member in 0..asked.len() {
            let (found, stats) = group.finish(member, &goal, model)?;
            (work.leaves, work.rows_scanned) = (work.leaves + stats.leaves, work.rows_scanned + stats.rows_scanned);
            work.rows_reranked += stats.rows_reranked;
            answers.push(self.hits(&found, stats)?);
        }
        if !asked.is_empty() {
            self.index.learn(start, work);
        }
        asked.into_iter().zip(answers).try_for_each(|(number, hits)| emit(number, hits))
    }

    fn each_query(
        &self,
        queries: Queries<'_>,
        numbers: impl Iterator<Item = u64>,
        mut visit: impl FnMut(u64, &[f32], Range<u32>) -> Result<()>,
    ) -> Result<()> {
        let (snapshot, dim) = (self.index.snapshot(), self.index.dim());
        for number in numbers {
            self.options.resources.check_cancelled()?;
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

    fn answer_exactly(
        &self,
        queries: Queries<'_>,
        numbers: Range<u64>,
        emit: &mut dyn FnMut(u64, Hits) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut searcher, mut asked) = (ExactBatch::default(), Searcher::default(), Vec::new());
        self.each_query(queries, numbers, |number, query, skip| {
            searcher.start(self.index.snapshot(), query)?;
            batch.push(&mut searcher, &self.goal(skip));
            asked.push(number);
            Ok(())
        })?;
        let mut answers = asked.into_iter().zip(batch.run(&self.goal(0..0))?);
        answers.try_for_each(|(number, (found, stats))| emit(number, self.hits(&found, stats)?))
    }
}
