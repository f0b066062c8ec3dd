//! The queries that are tried on an index: the caller's, or stored rows that play them.

use crate::error::Result;
use crate::model::Model;
use crate::progress::Resources;
use crate::search::{Look, Searcher, Tracing};
use crate::stopping::{Depth, Goal, leaf_gap};
use crate::store::Snapshot;

/// Rows stored side by side often come from one document or image. A real query has no such siblings in the index,
/// so a row that plays one is denied those within this distance.
const SIBLINGS: u32 = 32;
/// A small index has one sibling for this many rows, so that hiding them hardly thins it.
const ROWS_PER_SIBLING: u32 = 1000;
/// Rows of more bytes than this are unlikely to be in the page cache still.
const COLD_BYTES: u64 = 4 << 30;
/// Trials rerank as a search with the default target does, and look about as often. They go on until what is left is a
/// tenth of what that may miss.
const TRACING: Tracing = Tracing { recall: 0.95, growth: 2.0, unseen: 0.005 };

pub(super) enum Queries<'a> {
    /// Floats, end to end.
    Given(&'a [f32]),
    Rows(Vec<u32>),
}

pub(super) struct Trials<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) model: &'a Model,
    pub(super) queries: Queries<'a>,
    pub(super) resources: &'a Resources,
}

impl Trials<'_> {
    pub(super) fn count(&self) -> usize {
        match &self.queries {
            Queries::Given(values) => values.len() / self.snapshot.manifest.dim,
            Queries::Rows(rows) => rows.len(),
        }
    }

    /// Starts the trial with this number, and returns the leaf gap of its query.
    pub(super) fn start(&self, searcher: &mut Searcher, number: usize, spread_weight: f32) -> Result<f32> {
        let (snapshot, dim) = (self.snapshot, self.snapshot.manifest.dim);
        match &self.queries {
            Queries::Given(values) => {
                searcher.start_weighted(snapshot, &values[number * dim..][..dim], spread_weight)?
            }
            Queries::Rows(rows) => searcher.start_weighted(snapshot, &snapshot.vector(rows[number])?, spread_weight)?,
        }
        Ok(*searcher.stopping.gap.insert(leaf_gap(&mut searcher.tools.probe, self.model, &searcher.query)))
    }

    /// Traces the trial that was started, for its `k` nearest.
    pub(super) fn trace(&self, searcher: &mut Searcher, number: usize, k: usize) -> Result<Vec<Look>> {
        let (snapshot, manifest) = (self.snapshot, &self.snapshot.manifest);
        let siblings = SIBLINGS.min(snapshot.live_rows as u32 / ROWS_PER_SIBLING);
        let skip = match &self.queries {
            Queries::Given(_) => 0..0,
            Queries::Rows(rows) => rows[number].saturating_sub(siblings)..rows[number].saturating_add(siblings + 1),
        };
        searcher.cold = snapshot.live_rows * manifest.row_format().bytes() as u64 > COLD_BYTES;
        searcher.cold |= snapshot.distant().is_some();
        let goal = Goal { skip, ..Goal::top(snapshot, k, Depth::Exact, self.resources) };
        searcher.trace(&goal, self.model, TRACING)
    }
}
