//! Finds the rows that pass a filter.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use roaring::RoaringBitmap;

use super::condition::Condition;
use super::expression::{Expression, Filter, Join, too_large};
use super::matching::Matcher;
use super::row_set::RowSet;
use super::selection::Selection;
use super::under::rows_under;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::store::Snapshot;
use crate::value::Test;

/// A chain of more parts than this takes longer to weigh than the weighing would save.
const MOST_WEIGHED: usize = 64;

impl Filter {
    pub(crate) fn prepare(&self, snapshot: &Snapshot) -> Result<Self> {
        let selection = self.select(snapshot, usize::MAX)?;
        Ok(Self::new(Expression::Prepared(self.unprepared().clone(), selection, RwLock::new(None))))
    }

    /// The live rows that pass, in the form that makes this many `queries` fastest.
    pub(crate) fn select(&self, snapshot: &Snapshot, queries: usize) -> Result<Arc<Selection>> {
        match self.expression() {
            Expression::Prepared(_, first, _) if first.is_for(snapshot) => Ok(first.clone()),
            // Nothing waits for this lock: in a forked child, the thread that holds it may not exist.
            Expression::Prepared(inner, _, latest) => {
                let known = latest.try_read().ok().and_then(|known| known.clone());
                if let Some(selection) = known.filter(|selection| selection.is_for(snapshot)) {
                    return Ok(selection);
                }
                let selection = inner.select(snapshot, usize::MAX)?;
                let _older = latest.try_write().ok().and_then(|mut known| known.replace(selection.clone()));
                Ok(selection)
            }
            _ => Selection::new(snapshot, self.narrow(snapshot, &RowSet::all())?, queries).map(Arc::new),
        }
    }

    /// The live rows that pass.
    pub(crate) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        Ok(self.narrow(snapshot, &RowSet::all())?.live(snapshot))
    }

    /// Those of some live rows that pass.
    pub(crate) fn rows_among(&self, snapshot: &Snapshot, rows: RoaringBitmap) -> Result<RoaringBitmap> {
        let within = RowSet::from(rows);
        Ok(self.narrow(snapshot, &within)?.and(within).listed)
    }

    /// The rows that pass. It is right only for the live ones `within`, and need not look at any other.
    fn narrow(&self, snapshot: &Snapshot, within: &RowSet) -> Result<RowSet> {
        Ok(match self.expression() {
            Expression::Condition(condition) => {
                Matcher::new(condition, snapshot)?.map(|matcher| matcher.rows(within)).transpose()?.unwrap_or_default()
            }
            Expression::Only(ids) => snapshot.rows_of(ids)?.into(),
            Expression::Listed(list) => list.rows(snapshot)?.into(),
            Expression::Under(node) => snapshot.with_lists(|snapshot| rows_under(snapshot, *node))?.into(),
            Expression::Predicate(accept) => {
                let (mut rows, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
                for row in within.clone().live(snapshot) {
                    if accept(&snapshot.table_of(row).id(row, &mut buffer)?) {
                        rows.insert(row);
                    }
                }
                rows.into()
            }
            Expression::Join(join, _) => self.narrow_chain(*join, snapshot, within)?,
            Expression::Not(inner) => !inner.narrow(snapshot, within)?,
            Expression::Prepared(..) => self.select(snapshot, usize::MAX)?.set.clone(),
            Expression::TooLarge => return Err(too_large()),
        })
    }

    /// A chain of `and` starts with its parts of lowest rank, which soon find few rows. Only those then meet the rest.
    fn rank(&self, snapshot: &Snapshot) -> Result<u64> {
        Ok(match self.expression() {
            Expression::Condition(condition) => Matcher::new(condition, snapshot)?.map_or(Ok(0), |own| own.rank())?,
            Expression::Only(_) | Expression::Listed(_) | Expression::Under(_) | Expression::Prepared(..) => 0,
            Expression::Join(join, _) if self.chain(*join, |part| part).nth(MOST_WEIGHED).is_none() => {
                let ranks = self.chain(*join, |part| part).map(|part| part.rank(snapshot));
                let both = if *join == Join::All { u64::min } else { u64::saturating_add };
                ranks.collect::<Result<Vec<_>>>()?.into_iter().reduce(both).unwrap_or(0)
            }
            _ => u64::MAX,
        })
    }

    fn narrow_chain(&self, join: Join, snapshot: &Snapshot, within: &RowSet) -> Result<RowSet> {
        // `a=1 or a=2` is `a in (1, 2)`, and `a!=1 and a!=2` is `a not in (1, 2)`: one pass over the column.
        let (mut lists, mut others) = (BTreeMap::<&str, Condition>::new(), Vec::new());
        for part in self.chain(join, |part| part) {
            match part.expression() {
                Expression::Condition(list) if list.test == Test::In && list.negated == (join == Join::All) => {
                    let merged = lists.entry(&list.name);
                    merged
                        .and_modify(|all| all.operands.extend_from_slice(&list.operands))
                        .or_insert_with(|| list.clone());
                }
                _ => others.push(part),
            }
        }
        let lists: Vec<Self> = lists.into_values().map(|list| Self::new(Expression::Condition(list))).collect();
        let mut parts = lists.iter().chain(others);
        if join == Join::Any {
            return parts.try_fold(RowSet::default(), |rows, part| Ok(rows.or(part.narrow(snapshot, within)?)));
        }
        let mut parts = parts.map(|part| Ok((part.rank(snapshot)?, part))).collect::<Result<Vec<_>>>()?;
        parts.sort_by_key(|(rank, _)| *rank);
        parts.into_iter().try_fold(within.clone(), |rows, (_, part)| {
            let found = part.narrow(snapshot, &rows)?;
            Ok(rows.and(found))
        })
    }
}
