//! Answers many queries on threads, and hands the hits on in order.

use std::ops::Range;

use super::hits::Hits;
use super::request::Request;
use super::room::Room;
use super::task::{HIT_BYTES, Method, Queries};
use crate::budget::MIB;
use crate::error::Result;
use crate::parallel::{self, InOrder};
use crate::progress::Meter;
use crate::stopping::{Depth, Goal};

/// Fewer approximate queries than this take less time than starting a thread, or than preparing to share their work.
const LEAST_TASK: usize = 8;
/// Under a cap, a thread is started only if it can have this much for its buffers and for what the allocator keeps for it.
const LEAST_THREAD_BYTES: usize = 2 * MIB;
/// Even with no cap a thread gets no more: half for its task, and half for hits that wait their turn.
const MOST_THREAD_BYTES: usize = 128 * MIB;

impl Request<'_> {
    /// Answers the queries with these `numbers`, passing each number and its hits to `sink`.
    pub(crate) fn answer_all(
        &self,
        queries: Queries<'_>,
        numbers: Range<u64>,
        meter: &Meter<'_>,
        sink: &mut (dyn FnMut(u64, Hits) -> Result<()> + Send),
    ) -> Result<()> {
        let goal = self.goal(0..0);
        let shared = self.room.pool().map(|pool| pool.reserve_up_to(0, usize::MAX, "search this index")).transpose()?;
        let memory = shared.as_ref().map_or(usize::MAX, |shared| LEAST_THREAD_BYTES + shared.bytes());
        let k = shared.as_ref().map_or(goal.k, |_| Room::k_for_threads(&goal, memory, self.threads(memory, 0)));
        if k == goal.k && !self.room.defers(&goal, &self.fields) {
            return self.answer_within(memory, queries, numbers, meter, sink);
        }
        if let Some(fetcher) = self.fetches_in_waves() {
            // One thread keeps a link busy, and has its answers' text fetched in the waves that they share.
            let step = goal.queries_per_wave(fetcher);
            return numbers.clone().step_by(step).try_for_each(|first| {
                let end = numbers.end.min(first + step as u64);
                self.answer_task(Method::InWaves, queries, first..end, sink)?;
                meter.advance(end - first)
            });
        }
        // Thousands of answers may wait for their turn, so each gets its text only when that comes.
        let (base, selection) = (Goal { k, ..self.base.clone() }, self.selection.clone());
        let bare = Request { base, selection, fields: Vec::new(), room: Room::RowsOnly, ..*self };
        bare.answer_within(memory, queries, numbers, meter, &mut |number, rows| {
            if rows.len() >= k && k < goal.k {
                // It was too large for a thread's share, so it is answered again in the room of the whole request.
                return self.answer_task(Method::Singly, queries, number..number + 1, sink);
            }
            sink(number, self.hits(&Room::found(&rows), rows.stats)?)
        })
    }

    /// The threads that fit in `memory`, if each needs `bytes` for its answer.
    fn threads(&self, memory: usize, bytes: usize) -> usize {
        self.base.resources.thread_count().min(memory / (LEAST_THREAD_BYTES + bytes)).max(1)
    }

    fn answer_within(
        &self,
        memory: usize,
        queries: Queries<'_>,
        numbers: Range<u64>,
        meter: &Meter<'_>,
        sink: &mut (dyn FnMut(u64, Hits) -> Result<()> + Send),
    ) -> Result<()> {
        let count = (numbers.end - numbers.start) as usize;
        let threads = self.threads(memory, Room::working_bytes(&self.goal(0..0)));
        let threads =
            if self.base.depth == Depth::Exact { threads } else { threads.min(count.div_ceil(LEAST_TASK).max(1)) };
        let threads = self.fetches_in_waves().map_or(threads, |fetcher| threads.min(fetcher.waves_at_once()));
        let room = (memory / threads).min(MOST_THREAD_BYTES) / 2;
        let (method, most) = self.method(room, count.div_ceil(threads));
        // Equal tasks, as many for each thread, so that all end together.
        let size = count.div_ceil(count.div_ceil(most).next_multiple_of(threads).max(1)).max(1) as u64;
        let method =
            if size < LEAST_TASK as u64 && !matches!(method, Method::InWaves) { Method::Singly } else { method };
        let order = InOrder::new(sink, room);
        let tasks = parallel::map(threads, (count as u64).div_ceil(size) as usize, |task| {
            let first = numbers.start + task as u64 * size;
            let numbers = first..numbers.end.min(first + size);
            let done = numbers.end - numbers.start;
            order.run(task, |emit| {
                let mut emit = |number: u64, hits: Hits| emit(HIT_BYTES * (1 + hits.len()), number, hits);
                self.answer_task(method, queries, numbers, &mut emit)
            })?;
            meter.advance(done)
        });
        tasks.map(drop)
    }
}
