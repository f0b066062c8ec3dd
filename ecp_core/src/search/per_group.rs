//! Gives each group of an answer its nearest rows.
//!
//! The search for the groups looks no farther than the best row of the last. Groups that have too few rows by then are
//! completed in one of two ways. A small one may have the rest anywhere, so its rows are listed and searched alone. Large
//! ones have more rows close by, so they share a second search that goes just far enough.

use std::ops::Range;

use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::best::Answer;
use super::grouped::{Grouped, Sought};
use super::members::Members;
use super::request::Request;
use super::searcher::Searcher;
use super::top_groups::{Label, label_of};
use crate::error::Result;
use crate::filter::{Filter, Selection};
use crate::kernel::{AlignedBytes, sort_key, split_key};
use crate::stopping::{Depth, Goal, Grouping};
use crate::value::Cell;

/// Reaching one rank further in a search takes about as long as comparing a query with this many listed rows.
const ROWS_PER_RANK: f64 = 32.0;

impl Request<'_> {
    /// How the answer is grouped, if its groups may need more rows.
    #[inline]
    pub(super) fn unfilled(&self) -> Option<Grouping> {
        self.base.grouping.filter(|grouping| grouping.per_group > 1)
    }

    /// Completes the groups of the answer to `query`, among all rows but those in `skip`.
    pub(super) fn fill_groups(
        &self,
        grouping: Grouping,
        (found, stats): &mut Answer,
        searcher: &mut Searcher,
        query: &[f32],
        skip: Range<u32>,
    ) -> Result<()> {
        let (snapshot, mut buffer) = (self.base.snapshot, AlignedBytes::default());
        let mut groups = HashMap::<Label, Vec<u64>>::default();
        self.file_rows(grouping, found, &mut groups)?;
        // With fewer groups than were asked for, nothing but the radius has limited the search.
        if groups.len() < self.base.k {
            return Ok(());
        }
        if snapshot.distant().is_some() {
            searcher.cold = true;
            let short = groups.values().filter(|group| group.len() < grouping.per_group);
            self.fetch_members(grouping, short.map(|group| split_key(group[0]).1).collect())?;
        }
        let mut is_started = false;
        let mut search = |goal: &Goal<'_>, members: Option<Members>| {
            match std::mem::replace(&mut is_started, true) && goal.depth == Depth::Exact {
                true => searcher.forget(),
                false => searcher.start(snapshot, query)?,
            }
            match members {
                Some(members) => {
                    searcher.best.begin_with(goal, Grouped::new(grouping.attribute, Sought::Members(members)))
                }
                None => searcher.best.begin(goal),
            }
            goal.fetch_to_fill(&[], searcher, &mut None)?;
            searcher.fill(goal)?;
            stats.leaves += searcher.stats.leaves;
            stats.rows_scanned += searcher.stats.rows_scanned;
            stats.rows_reranked += searcher.stats.rows_reranked;
            Result::Ok(searcher.best.sorted())
        };
        let (base, mut large) = (Goal { grouping: None, ..self.goal(skip) }, Vec::new());
        for (label, group) in groups.iter_mut().filter(|(_, group)| group.len() < grouping.per_group) {
            let head = split_key(group[0]).1;
            let value = snapshot.table_of(head).cell(grouping.attribute, head, &mut buffer)?;
            if self.is_large(grouping, value)? {
                large.push(*label);
                continue;
            }
            let mut rows = self.rows_with(grouping, value)?;
            group.iter().for_each(|key| _ = rows.remove(split_key(*key).1));
            let selection = Selection::new(snapshot, rows, 1)?;
            // The rows in hand may not be the group's nearest, so it is asked for as many again.
            let k = grouping.per_group.min(selection.count as usize);
            let depth = if selection.count <= Selection::ALWAYS_EXACT { Depth::Exact } else { base.depth };
            if k > 0 {
                let more = search(&Goal { k, depth, selection: Some(&selection), ..base.clone() }, None)?;
                group.extend(more.into_iter().map(|(distance, row)| sort_key(distance, row)));
            }
        }
        if !large.is_empty() {
            let goal = Goal { k: large.len().saturating_mul(grouping.per_group), ..base };
            let more = search(&goal, Some(Members::new(large.into_iter(), grouping.per_group)))?;
            self.file_rows(grouping, &more, &mut groups)?;
        }
        let mut groups: Vec<Vec<u64>> = groups.into_values().collect();
        for group in &mut groups {
            group.sort_unstable();
            group.dedup();
            group.truncate(grouping.per_group);
        }
        // A later search may have found a better first row.
        groups.sort_unstable_by_key(|group| group[0]);
        *found = groups.into_iter().flatten().map(split_key).collect();
        Ok(())
    }

    /// Sends together for what lists the groups of these `heads`, and then for the rows of those that have few.
    #[cold]
    fn fetch_members(&self, grouping: Grouping, heads: Vec<u32>) -> Result<()> {
        let snapshot = self.base.snapshot;
        let mut buffers: Vec<_> = heads.iter().map(|_| AlignedBytes::default()).collect();
        let values = heads.iter().zip(&mut buffers);
        let values = values.map(|(head, buffer)| snapshot.table_of(*head).cell(grouping.attribute, *head, buffer));
        let (values, mut members) = (values.collect::<Result<Vec<_>>>()?, RoaringBitmap::new());
        snapshot.fetch_matching(grouping.attribute, Some(&values))?;
        for value in values {
            if !self.is_large(grouping, value)? {
                let rows = self.rows_with(grouping, value)?;
                if rows.len() <= Selection::ALWAYS_EXACT {
                    members |= rows;
                }
            }
        }
        snapshot.fetch_rows(&members)
    }

    /// Adds each of `found` to its group, as a sort key.
    fn file_rows(&self, grouping: Grouping, found: &[(f32, u32)], groups: &mut HashMap<Label, Vec<u64>>) -> Result<()> {
        let mut buffer = AlignedBytes::default();
        for (distance, row) in found {
            let value = self.base.snapshot.table_of(*row).cell(grouping.attribute, *row, &mut buffer)?;
            groups.entry(label_of(value)).or_default().push(sort_key(*distance, *row));
        }
        Ok(())
    }

    /// Whether listing the rows that have `value` would take longer than searching on until enough turn up.
    fn is_large(&self, grouping: Grouping, value: Cell<'_>) -> Result<bool> {
        let (snapshot, Goal { k, depth, .. }) = (self.base.snapshot, &self.base);
        let cost = |values: &[Cell<'_>]| -> Result<u64> {
            snapshot.tables.iter().map(|table| table.cost(grouping.attribute, Some(values))).sum()
        };
        let listed = match value {
            // What is left is the part that postings count. The rest is scanned quickly, and may hold few of the rows.
            Cell::Int(_) | Cell::Text(_) => cost(&[value])?.saturating_sub(cost(&[])?),
            _ => snapshot.live_rows,
        };
        let ranks = grouping.per_group as f64 * snapshot.live_rows as f64 / listed as f64;
        Ok(*depth != Depth::Exact
            && listed > Selection::ALWAYS_EXACT
            && *k as f64 * listed as f64 > ROWS_PER_RANK * ranks)
    }

    /// The eligible rows of the group that has `value`.
    fn rows_with(&self, grouping: Grouping, value: Cell<'_>) -> Result<RoaringBitmap> {
        let (snapshot, mut buffer) = (self.base.snapshot, AlignedBytes::default());
        let name = snapshot.manifest.attributes[grouping.attribute].name.as_str();
        let filter = if value.is_null() { Filter::is_null(name) } else { Filter::eq(name, value.to_value()) };
        let mut rows = filter.rows(snapshot)?;
        self.selection.iter().for_each(|selection| selection.retain(&mut rows));
        if matches!(value, Cell::Float(_)) {
            // A condition also passes a narrow float that its operand rounds to.
            for row in rows.clone() {
                if label_of(snapshot.table_of(row).cell(grouping.attribute, row, &mut buffer)?) != label_of(value) {
                    rows.remove(row);
                }
            }
        }
        Ok(rows)
    }
}
