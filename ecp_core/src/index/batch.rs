//! Answers many queries on threads, and hands the hits on in order.

use std::ops::Range;

use super::options::{Depth, SearchOptions};
use super::{Index, Request};
use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::parallel::{self, InOrder};
use crate::progress::Stage;
use crate::search::hits::Hits;
use crate::search::task::{HIT_BYTES, Method, Queries};
use crate::source::EmbeddingsSource;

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
                self.answer_task(method, queries, numbers, &mut emit)
            })?;
            advance(done)
        });
        tasks.map(drop)
    }
}
