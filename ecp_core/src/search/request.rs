//! Answers one query, as hits with ids and fields.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::hits::{Hits, SearchStats};
use super::room::Room;
use super::searcher::Searcher;
use super::warmth::Warmth;
use crate::error::Result;
use crate::filter::Selection;
use crate::kernel::AlignedBytes;
use crate::stopping::{Ceiling, Goal};

thread_local! {
    static SEARCHER: Cell<Option<Box<Searcher>>> = const { Cell::new(None) };
}

/// A caller's options, resolved against one snapshot.
pub(crate) struct Request<'a> {
    /// What every query is to find, but for the selection.
    pub(crate) base: Goal<'a>,
    pub(crate) selection: Option<Arc<Selection>>,
    /// The places of the attributes to return.
    pub(crate) fields: Vec<usize>,
    pub(crate) warmth: &'a Warmth,
    pub(crate) room: Room,
}

impl Request<'_> {
    pub(crate) fn goal(&self, skip: Range<u32>) -> Goal<'_> {
        Goal { selection: self.selection.as_deref(), skip, ..self.base }
    }

    /// The hits of `query`, among all rows but those in `skip`.
    pub(crate) fn answer(&self, query: &[f32], skip: Range<u32>) -> Result<Hits> {
        if self.base.snapshot.distant().is_some() {
            self.goal(0..0).fetch_ahead(&self.fields, vec![(query, skip.clone())])?;
        }
        let mut searcher = SEARCHER.take().unwrap_or_default();
        let found = searcher
            .start(self.base.snapshot, query)
            .and_then(|()| self.timed(&mut searcher, |searcher| searcher.run(&self.goal(skip.clone()))));
        let mut answer = (found?, searcher.stats);
        if let Some(grouping) = self.unfilled() {
            self.fill_groups(grouping, &mut answer, &mut searcher, query, skip)?;
        }
        SEARCHER.set(Some(searcher));
        self.hits(&answer.0, answer.1)
    }

    /// Runs a search, and learns from its speed whether the index is in memory.
    pub(super) fn timed<T>(&self, searcher: &mut Searcher, search: impl FnOnce(&mut Searcher) -> T) -> T {
        searcher.cold = self.warmth.is_cold() || self.base.snapshot.distant().is_some();
        let start = Instant::now();
        let result = search(searcher);
        self.warmth.learn(self.base.snapshot, start, searcher.stats);
        result
    }

    pub(super) fn hits(&self, found: &[(f32, u32)], mut stats: SearchStats) -> Result<Hits> {
        stats.expect_missed(Ceiling(self.base.calibration.rounding_loss).missed(stats.missed()));
        self.base.snapshot.fetch_cells(&self.fields, found.iter().map(|(_, row)| *row))?;
        if let Some(rows) = self.room.admit(&self.goal(0..0), &self.fields, found, stats)? {
            return Ok(rows);
        }
        let (snapshot, mut buffer) = (self.base.snapshot, AlignedBytes::default());
        let mut ids = Vec::with_capacity(found.len());
        for (_, row) in found {
            ids.push(snapshot.table_of(*row).id(*row, &mut buffer)?);
        }
        let column = |field: &usize| {
            found.iter().map(|(_, row)| snapshot.table_of(*row).value(*field, *row, &mut buffer)).collect()
        };
        let fields = self.fields.iter().map(column).collect::<Result<_>>()?;
        Ok(Hits { ids, distances: found.iter().map(|(distance, _)| *distance).collect(), fields, stats })
    }
}
