//! Searches for many queries at once, so that a list which several of them scan is fetched from memory only once.
//!
//! Each query gets exactly the answer that it would get alone.

use std::cell::Cell;
use std::ops::Range;

use super::best::Answer;
use super::scan::peek_list;
use super::searcher::{Searcher, Tools};
use crate::error::Result;
use crate::kernel::{Streams, prefetch, prefetch_value};
use crate::model::{Model, Probe};
use crate::stopping::{Depth, Goal, Step};
use crate::store::Snapshot;

/// A query scans its first lists alone, for a limit. With fewer leaves than this, little is left to share.
const LEAST_EFFORT: usize = 12;
/// Mapped lists load so fast that sharing them repays changing queries only from this many leaves on.
const LEAST_MAPPED_EFFORT: usize = 128;
/// The queries that must scan the average leaf, for one read of it to save any.
const LEAST_SHARING: usize = 2;
/// Codes of up to this many bytes stay in the CPU's last cache, where reading them again is quicker than changing queries.
const CACHED_BYTES: u64 = 16 << 20;
/// Allowances for a member's memory: its pool and settled rows for each hit; its query, position and table for each
/// dimension; and its probe, its visits, its beam and the rest.
const BYTES_PER_HIT: usize = 1024;
const BYTES_PER_DIM: usize = 12;
const FIXED_BYTES: usize = 56 << 10;
/// A scan of one list is too short to repay asking whether it is cancelled, so that is asked once in this many.
const JOBS_PER_CHECK: usize = 1024;

/// Queries being searched together, in buffers that serve one group after another.
#[derive(Default)]
pub(super) struct Group {
    members: Vec<Member>,
    count: usize,
    tools: Box<Tools>,
    /// A list's place, a member, and that member's visit.
    jobs: Vec<u128>,
}

#[derive(Default)]
struct Member {
    searcher: Searcher,
    /// Its own way down the tree, if it `may_probe` again.
    probe: Probe,
    may_probe: bool,
    skip: Range<u32>,
    /// The visits to make next. It is empty once the answer is complete.
    stage: Range<usize>,
}

thread_local! {
    static GROUP: Cell<Option<Group>> = const { Cell::new(None) };
}

impl Member {
    /// Runs `work` with the group's tools.
    fn with<T>(
        &mut self,
        tools: &mut Box<Tools>,
        goal: &Goal<'_>,
        work: impl FnOnce(&mut Searcher, &Goal<'_>) -> Result<T>,
    ) -> Result<T> {
        goal.resources.check_cancelled()?;
        std::mem::swap(&mut self.searcher.tools, tools);
        if self.may_probe {
            self.searcher.tools.probe.swap_query(&mut self.probe);
        }
        let result = work(&mut self.searcher, &Goal { skip: self.skip.clone(), ..goal.clone() });
        // Under an effort, only an answer that is short takes another step.
        self.may_probe = !(matches!(goal.depth, Depth::Effort(_)) && self.searcher.best.is_full());
        if self.may_probe {
            self.searcher.tools.probe.swap_query(&mut self.probe);
        }
        std::mem::swap(&mut self.searcher.tools, tools);
        result
    }
}

impl Searcher {
    /// Takes `step` and those after it, until there are lists to scan with the group. Returns their stage.
    fn step_alone(&mut self, goal: &Goal<'_>, model: &Model, mut step: Step) -> Result<Range<usize>> {
        while let Step::Scan(leaves) = step {
            self.probe(goal, model, leaves);
            // The first few lists give a limit, and are scanned while the query's table is in the cache.
            let stage = self.scan_until(goal, |searcher| searcher.best.is_full() && leaves >= LEAST_EFFORT)?;
            if !stage.is_empty() {
                return Ok(stage);
            }
            self.settle(goal)?;
            step = self.next_step(goal, model);
        }
        if step == Step::Exact {
            self.compare_all(goal)?;
        }
        Ok(0..0)
    }

    /// Ends the stage that the group has scanned, and returns the next.
    fn after_stage(&mut self, goal: &Goal<'_>, model: &Model) -> Result<Range<usize>> {
        let stage = self.next_stage(goal)?;
        if !stage.is_empty() {
            return Ok(stage);
        }
        self.settle(goal)?;
        let step = self.next_step(goal, model);
        self.step_alone(goal, model, step)
    }
}

impl Group {
    /// With fewer queries than this, lists are seldom shared. With more than the next, the queries' tables leave the cache.
    pub(super) const LEAST: usize = 64;
    pub(super) const MOST: usize = 1024;

    /// Whether `queries` queries that each scan `effort` leaves share enough to repay keeping their states.
    pub(super) fn pays(snapshot: &Snapshot, queries: usize, effort: usize) -> bool {
        let are_mapped = snapshot.segments.iter().all(|codes| codes.len() == 0 || !codes.peek(0, 1).is_empty());
        let are_cached = are_mapped && snapshot.segments.iter().map(|codes| codes.len()).sum::<u64>() <= CACHED_BYTES;
        let least_effort = if are_mapped { LEAST_MAPPED_EFFORT } else { LEAST_EFFORT };
        !are_cached && effort >= least_effort && queries * effort >= LEAST_SHARING * snapshot.leaves()
    }

    /// About the memory that a member takes.
    pub(super) fn member_bytes(dim: usize, k: usize) -> usize {
        k.saturating_mul(BYTES_PER_HIT).saturating_add(BYTES_PER_DIM * dim + FIXED_BYTES)
    }

    /// Runs `work` with this thread's group, emptied.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut group = GROUP.take().unwrap_or_default();
        group.count = 0;
        let result = work(&mut group);
        GROUP.set(Some(group));
        result
    }

    /// Adds a query: chooses its lists, and scans the first few for a limit.
    pub(super) fn push(&mut self, goal: &Goal<'_>, model: &Model, query: &[f32]) -> Result<()> {
        if self.count == self.members.len() {
            self.members.push(Member::default());
        }
        let member = &mut self.members[self.count];
        (member.skip, member.may_probe) = (goal.skip.clone(), false);
        member.stage = member.with(&mut self.tools, goal, |searcher, goal| {
            searcher.start(goal.snapshot, query)?;
            searcher.best.begin(goal);
            let step = searcher.first_step(goal, model);
            searcher.step_alone(goal, model, step)
        })?;
        self.count += 1;
        Ok(())
    }

    /// Scans every member's lists, a stage at a time, in the order in which they are stored.
    pub(super) fn scan(&mut self, goal: &Goal<'_>, model: &Model) -> Result<()> {
        let (snapshot, members) = (goal.snapshot, &mut self.members[..self.count]);
        let place_of = |job: &u128| (job >> 64) as u32;
        loop {
            self.jobs.clear();
            for (number, member) in members.iter().enumerate() {
                let job = |visit: usize| {
                    u128::from(member.searcher.visits[visit].place) << 64 | (number as u128) << 32 | visit as u128
                };
                self.jobs.extend(member.stage.clone().map(job));
            }
            if self.jobs.is_empty() {
                return Ok(());
            }
            self.jobs.sort_unstable();
            let (mut done, mut streams) = (0, Streams::default());
            let by_list = || self.jobs.chunk_by(|a, b| place_of(a) == place_of(b));
            let mut coming = by_list().map(|jobs| peek_list(snapshot, place_of(&jobs[0])));
            for (turn, jobs) in by_list().enumerate() {
                streams.keep_ahead(turn, |from| (coming.next().unwrap_or_default(), from + 1));
                let blocks =
                    snapshot.read_list(&snapshot.lists()[place_of(&jobs[0]) as usize], &mut self.tools.buffer)?;
                for job in jobs {
                    done += 1;
                    if let Some(later) = self.jobs.get(done) {
                        let searcher = &members[(later >> 32) as u32 as usize].searcher;
                        prefetch_value(&searcher.visits[*later as u32 as usize]);
                        prefetch(searcher.query.lut.bytes());
                    }
                    let searcher = &mut members[(job >> 32) as u32 as usize].searcher;
                    searcher.scan_list(goal, *job as u32 as usize, blocks, &mut streams);
                    if done % JOBS_PER_CHECK == 0 {
                        goal.resources.check_cancelled()?;
                    }
                }
            }
            for member in members.iter_mut().filter(|member| !member.stage.is_empty()) {
                member.stage =
                    member.with(&mut self.tools, goal, |searcher, goal| searcher.after_stage(goal, model))?;
            }
        }
    }

    /// The answer of member `number`, once the group is scanned.
    pub(super) fn answer(&self, number: usize) -> Answer {
        let searcher = &self.members[number].searcher;
        (searcher.best.sorted(), searcher.stats)
    }
}
