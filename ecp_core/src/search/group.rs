//! Searches for many queries at once, so that a list which several of them scan is fetched from memory only once.
//!
//! Each query gets exactly the answer that it would get alone.

use std::cell::Cell;
use std::ops::Range;

use super::best::Answer;
use super::searcher::{Searcher, Tools, peek_list};
use crate::error::Result;
use crate::kernel::prefetch;
use crate::model::Model;
use crate::stopping::plan::{Goal, Seen, Step};

/// Queries being searched together, in buffers that serve one group after another.
#[derive(Default)]
pub(crate) struct Group {
    members: Vec<Member>,
    count: usize,
    tools: Box<Tools>,
    /// A list's place, a member, and that member's visit.
    jobs: Vec<u128>,
}

#[derive(Default)]
struct Member {
    searcher: Searcher,
    skip: Range<u32>,
    /// `None` if the query must be searched alone.
    seen: Option<Seen>,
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
        let result = work(&mut self.searcher, &Goal { skip: self.skip.clone(), ..goal.clone() });
        std::mem::swap(&mut self.searcher.tools, tools);
        result
    }
}

impl Group {
    /// The most queries in a group.
    pub(crate) const MOST: usize = 1024;

    /// Whether `queries` queries that each scan `effort` of `leaves` leaves share enough to repay keeping their states.
    pub(crate) fn pays(queries: usize, effort: usize, leaves: usize) -> bool {
        effort >= 12 && queries * effort >= 2 * leaves
    }

    /// About the memory that a member takes.
    pub(crate) fn member_bytes(dim: usize, k: usize) -> usize {
        k.saturating_mul(1024).saturating_add(12 * dim + (24 << 10))
    }

    /// Runs `work` with this thread's group, emptied.
    pub(crate) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut group = GROUP.take().unwrap_or_default();
        group.count = 0;
        let result = work(&mut group);
        GROUP.set(Some(group));
        result
    }

    /// Adds a query: chooses its lists, and scans the first few for a limit.
    pub(crate) fn push(&mut self, goal: &Goal<'_>, model: &Model, query: &[f32]) -> Result<()> {
        if self.count == self.members.len() {
            self.members.push(Member::default());
        }
        let member = &mut self.members[self.count];
        member.skip = goal.skip.clone();
        (member.seen, member.stage) = member.with(&mut self.tools, goal, |searcher, goal| {
            searcher.start(goal.snapshot, query)?;
            searcher.best.reset(goal.k, goal.radius);
            let seen = searcher.first_sight(goal, model, 0);
            let Some(Step::Scan { effort, bound_sigmas }) = seen.map(|seen| goal.step(seen)) else {
                return Ok((None, 0..0));
            };
            searcher.choose(goal, model, effort, bound_sigmas);
            loop {
                let stage = searcher.next_stage(goal)?;
                if stage.is_empty() || searcher.best.is_full() {
                    return Ok((seen, stage));
                }
                searcher.scan_stage(goal, stage)?;
            }
        })?;
        self.count += 1;
        Ok(())
    }

    /// Scans every member's lists, a stage at a time, in the order in which they are stored.
    pub(crate) fn scan(&mut self, goal: &Goal<'_>) -> Result<()> {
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
            let mut done = 0;
            for jobs in self.jobs.chunk_by(|a, b| place_of(a) == place_of(b)) {
                let blocks =
                    snapshot.read_list(&snapshot.lists()[place_of(&jobs[0]) as usize], &mut self.tools.buffer)?;
                // Each job loads a share of the next list, and the next job's table.
                let next = self.jobs.get(done + jobs.len()).map_or(&[][..], |job| peek_list(snapshot, place_of(job)));
                let mut shares =
                    next.chunks(next.len().div_ceil(jobs.len()).max(1).next_multiple_of(snapshot.layout.bytes()));
                for job in jobs {
                    done += 1;
                    if let Some(later) = self.jobs.get(done) {
                        let searcher = &members[(later >> 32) as u32 as usize].searcher;
                        prefetch(bytemuck::bytes_of(&searcher.visits[*later as u32 as usize]));
                        prefetch(searcher.query.lut.bytes());
                    }
                    members[(job >> 32) as u32 as usize].searcher.scan_list(
                        goal,
                        *job as u32 as usize,
                        blocks,
                        shares.next().unwrap_or_default(),
                    );
                    if done % 1024 == 0 {
                        goal.resources.check_cancelled()?;
                    }
                }
            }
            for member in members.iter_mut().filter(|member| !member.stage.is_empty()) {
                member.stage = member.with(&mut self.tools, goal, Searcher::next_stage)?;
            }
        }
    }

    /// The answer of member `number`, once the group is scanned. If it needs more leaves, it is searched again alone.
    pub(crate) fn finish(&mut self, number: usize, goal: &Goal<'_>, model: &Model) -> Result<Answer> {
        let member = &mut self.members[number];
        let seen = member.seen;
        member.with(&mut self.tools, goal, |searcher, goal| {
            if let Some(mut seen) = seen {
                searcher.rerank_pool(goal)?;
                if searcher.next_step(goal, model, &mut seen, 0).is_none() {
                    return Ok((searcher.best.sorted(), searcher.stats));
                }
            }
            let query = searcher.query.values.floats()[..goal.snapshot.manifest.dim].to_vec();
            searcher.start(goal.snapshot, &query)?;
            Ok((searcher.run(goal)?, searcher.stats))
        })
    }
}
