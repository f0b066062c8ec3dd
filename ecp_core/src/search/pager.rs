//! Answers one query a page at a time, carrying on from the work that earlier pages did.

use roaring::RoaringBitmap;

use super::hits::{Hits, SearchStats};
use super::request::Request;
use super::scouting::Scout;
use super::searcher::Searcher;
use crate::error::Result;
use crate::stopping::Goal;
use crate::store::Snapshot;

#[derive(Default)]
pub(crate) struct Pager {
    searcher: Box<Searcher>,
    /// Rows that were returned or excluded.
    spent: RoaringBitmap,
    /// For an index on a server.
    scout: Option<Box<Scout>>,
}

impl Pager {
    /// Starts the search, or starts it over.
    pub(crate) fn start(&mut self, snapshot: &Snapshot, query: &[f32]) -> Result<()> {
        self.searcher.start(snapshot, query)?;
        self.searcher.best.start_paging();
        self.searcher.settled.extend(&self.spent);
        Ok(())
    }

    /// The next `k` rows that `request` asks for. `query` is the one that was started.
    pub(crate) fn next(&mut self, request: &Request<'_>, query: &[f32]) -> Result<Hits> {
        let (goal, searcher) = (Goal { is_page: true, ..request.goal(0..0) }, &mut *self.searcher);
        searcher.stats = SearchStats::default();
        searcher.best.turn_page(goal.k, goal.radius, &self.spent);
        let fetched = goal.fetch_to_fill(&request.fields, searcher, &mut self.scout);
        let filled = fetched.and_then(|()| request.timed(searcher, |searcher| searcher.fill(&goal)));
        let found = searcher.best.sorted();
        let hits = filled.and_then(|()| request.hits(&found, searcher.stats));
        if hits.is_ok() {
            self.spent.extend(found.iter().map(|(_, row)| *row));
        } else {
            // The failed page may have settled rows that it never returned.
            self.start(goal.snapshot, query)?;
        }
        hits
    }

    /// Keeps these rows out of all later pages.
    pub(crate) fn exclude(&mut self, rows: RoaringBitmap) {
        self.searcher.settled.extend(&rows);
        self.spent |= rows;
    }
}
