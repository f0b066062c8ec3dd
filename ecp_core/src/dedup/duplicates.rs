//! Runs a search for near-duplicates, and holds its result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::effort::Sample;
use super::finder::Finder;
use super::greedy::Greedy;
use super::groups::Groups;
use super::options::DedupOptions;
use crate::budget::{MIB, Reservation};
use crate::error::Result;
use crate::id::Id;
use crate::index::{Index, SearchOptions};
use crate::kernel::AlignedBytes;
use crate::progress::Stage;
use crate::search::Room;
use crate::store::Snapshot;

/// Comparing every pair of this many rows costs no more than the sample would.
const ALWAYS_EXACT: u64 = 2048;
/// The allowance for a thread's searches and buffers, besides the list that it scans.
const THREAD_BYTES: usize = MIB;
/// The groups that a summary names.
const LARGEST_GROUPS: usize = 5;

/// The rows of an index, each in the group of a kept row. It keeps the commit that it was made on, and is cheap to clone.
#[derive(Clone)]
pub struct Duplicates {
    pub(crate) index: Index,
    groups: Arc<(Groups, Reservation)>,
    summary: DedupSummary,
}

/// A row, and what becomes of it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DuplicateRow {
    /// Its id.
    pub id: Id,
    /// The id of the row that its group keeps.
    pub group: Id,
    /// Whether it is that row.
    pub keep: bool,
}

/// What [`Index::dedup`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DedupSummary {
    /// The live rows that passed the filter.
    pub rows: u64,
    /// Their groups, each of which keeps one row.
    pub groups: u64,
    /// The groups that have more than one row.
    pub duplicate_groups: u64,
    /// The rows that are not kept.
    pub dropped: u64,
    /// Up to five groups that have more than one row, largest first.
    pub largest: Vec<DuplicateGroup>,
}

/// A kept row and its duplicates.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DuplicateGroup {
    /// The id of the kept row.
    pub group: Id,
    /// Its rows, counting that one.
    pub rows: u64,
}

impl Index {
    /// Groups near-duplicates, and changes nothing in the index.
    ///
    /// In the order of insertion, each row joins the earliest kept row that lies within the radius, or else is kept. So a
    /// chain of near neighbours never drops a row that is unlike all that stay.
    pub fn dedup(&self, options: &DedupOptions) -> Result<Duplicates> {
        options.check(self.metric())?;
        let (snapshot, resources) = (self.snapshot(), &options.resources);
        let (stored, pool) = (snapshot.manifest.stored_rows() as usize, self.pool().cloned());
        let pool = pool.unwrap_or_else(|| resources.pool());
        let list = snapshot.lists().iter().map(|entry| snapshot.locate_list(entry).2).max().unwrap_or(0);
        let thread = THREAD_BYTES + list;
        let working = Greedy::bytes(snapshot).max(snapshot.model.as_deref().map_or(0, Sample::bytes)) + stored / 8;
        let filtering = options.filter.as_ref().map_or(0, |filter| filter.working_bytes(snapshot));
        let (kept, mut memory) = (pool.hold(size_of::<u32>() * stored), pool.hold(working + filtering));
        pool.require(thread, "find duplicates in this index")?;

        let search = options.filter.iter().cloned().fold(SearchOptions::top(1), SearchOptions::filter);
        let search = search.resources(resources.clone());
        // A request counts its filter itself, for as long as it takes to evaluate.
        memory.resize(working);
        let mut request = self.request(&search, stored)?;
        request.room = Room::RowsOnly;
        memory.resize(working + filtering);
        let most = thread.saturating_mul(resources.thread_count());
        let buffers = pool.reserve_up_to(thread, most, "find duplicates in this index")?;
        let threads = buffers.bytes() / thread;
        let rows = request.selection.as_ref().map_or_else(|| snapshot.live(), |rows| rows.rows(snapshot).into_owned());
        snapshot.bring_near(rows.len(), resources)?;
        let mut groups = Groups::new(stored, rows.iter());
        if let Some(model) = &snapshot.model {
            let is_exact = options.recall == 1.0 || rows.len() <= ALWAYS_EXACT;
            let sample = Sample { snapshot, model, options, threads };
            let effort = (!is_exact).then(|| sample.effort(&mut request, &rows)).transpose()?;
            effort.inspect(|effort| log::debug!("each row scans its own leaves, and the {effort} nearest"));
            let finder = || Finder::new(snapshot, model, options.radius, effort);
            let meter = resources.begin(Stage::Search, rows.len());
            Greedy { snapshot, finder: &finder, threads, cold: request.warmth.is_cold(), meter }.run(&mut groups)?;
        }
        Ok(Duplicates { index: self.clone(), summary: summarise(snapshot, &groups)?, groups: Arc::new((groups, kept)) })
    }
}

fn id_of(snapshot: &Snapshot, row: u32, buffer: &mut AlignedBytes) -> Result<Id> {
    snapshot.table_of(row).id(row, buffer)
}

fn summarise(snapshot: &Snapshot, groups: &Groups) -> Result<DedupSummary> {
    let (mut summary, mut largest) = (DedupSummary::default(), BinaryHeap::new());
    for (row, size) in groups.sizes() {
        (summary.rows, summary.groups) = (summary.rows + u64::from(size), summary.groups + 1);
        if size > 1 {
            summary.duplicate_groups += 1;
            largest.push((Reverse(size), row));
        }
        if largest.len() > LARGEST_GROUPS {
            largest.pop();
        }
    }
    summary.dropped = summary.rows - summary.groups;
    for (Reverse(size), row) in largest.into_sorted_vec() {
        summary
            .largest
            .push(DuplicateGroup { group: id_of(snapshot, row, &mut AlignedBytes::default())?, rows: size.into() });
    }
    Ok(summary)
}

impl Duplicates {
    /// The counts, and the largest groups.
    pub fn summary(&self) -> &DedupSummary {
        &self.summary
    }

    /// Every row that took part, in the order of insertion. Ids are read as they are asked for.
    pub fn rows(&self) -> impl Iterator<Item = Result<DuplicateRow>> + Send + use<> {
        self.each(|_, _| true)
    }

    /// The ids of the rows that are not kept, in the order of insertion.
    pub fn dropped(&self) -> impl Iterator<Item = Result<Id>> + Send + use<> {
        self.each(|row, kept| row != kept).map(|row| Ok(row?.id))
    }

    fn each(&self, wanted: fn(u32, u32) -> bool) -> impl Iterator<Item = Result<DuplicateRow>> + Send + use<> {
        let (index, groups, mut buffer) = (self.index.clone(), self.groups.clone(), AlignedBytes::default());
        (0..groups.0.stored()).filter_map(move |row| {
            let kept = groups.0.group_of(row).filter(|kept| wanted(row, *kept))?;
            Some(id_of(index.snapshot(), row, &mut buffer).and_then(|id| {
                let group = if kept == row { id.clone() } else { id_of(index.snapshot(), kept, &mut buffer)? };
                Ok(DuplicateRow { id, group, keep: kept == row })
            }))
        })
    }
}

impl fmt::Debug for Duplicates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}
