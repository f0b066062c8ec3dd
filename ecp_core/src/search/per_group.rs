//! Gives each group of an answer its nearest rows.
//!
//! The search for the groups looks no farther than the best row of the last. A group that has too few rows by then gets
//! a search of its own, among its rows alone, which is exact unless it has many.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::best::Answer;
use super::request::Request;
use super::searcher::Searcher;
use super::top_groups::label_of;
use crate::error::Result;
use crate::filter::{Filter, Selection};
use crate::kernel::{AlignedBytes, sort_key, split_key};
use crate::stopping::{Depth, Goal, Grouping};
use crate::value::Cell;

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
        let (mut groups, mut last) = (Vec::<Vec<u64>>::new(), None);
        for (distance, row) in found.iter() {
            let label = Some(label_of(snapshot.table_of(*row).cell(grouping.attribute, *row, &mut buffer)?));
            match groups.last_mut().filter(|_| label == last) {
                Some(group) => group.push(sort_key(*distance, *row)),
                None => groups.push(vec![sort_key(*distance, *row)]),
            }
            last = label;
        }
        // With fewer groups than were asked for, nothing but the radius has limited the search.
        if groups.len() < self.base.k {
            return Ok(());
        }
        for group in groups.iter_mut().filter(|group| group.len() < grouping.per_group) {
            let head = split_key(group[0]).1;
            let mut rows =
                self.rows_with(grouping, snapshot.table_of(head).cell(grouping.attribute, head, &mut buffer)?)?;
            group.iter().for_each(|key| _ = rows.remove(split_key(*key).1));
            let selection = Selection::new(snapshot, rows, 1)?;
            // The rows in hand may not be the group's nearest, so it is asked for as many again.
            let k = grouping.per_group.min(selection.count as usize);
            if k == 0 {
                continue;
            }
            let depth = if selection.count <= Selection::ALWAYS_EXACT { Depth::Exact } else { self.base.depth };
            let goal = Goal { k, depth, selection: Some(&selection), grouping: None, skip: skip.clone(), ..self.base };
            searcher.start(snapshot, query)?;
            group.extend(searcher.run(&goal)?.into_iter().map(|(distance, row)| sort_key(distance, row)));
            group.sort_unstable();
            group.truncate(grouping.per_group);
            stats.leaves += searcher.stats.leaves;
            stats.rows_scanned += searcher.stats.rows_scanned;
            stats.rows_reranked += searcher.stats.rows_reranked;
        }
        // A group's own search may have found a better first row.
        groups.sort_unstable_by_key(|group| group[0]);
        *found = groups.into_iter().flatten().map(split_key).collect();
        Ok(())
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
