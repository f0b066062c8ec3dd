//! Finds the rows that pass a filter.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use roaring::RoaringBitmap;

use super::condition::Condition;
use super::expression::{Expression, Filter, Join, too_large};
use super::selection::Selection;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::store::Snapshot;
use crate::value::Test;

impl Filter {
    pub(crate) fn prepare(&self, snapshot: &Snapshot) -> Result<Self> {
        let selection = self.select(snapshot, true)?;
        Ok(Self::new(Expression::Prepared(self.unprepared().clone(), selection, RwLock::new(None))))
    }

    /// The live rows that pass; with `masks`, in the form that makes many searches fastest.
    pub(crate) fn select(&self, snapshot: &Snapshot, masks: bool) -> Result<Arc<Selection>> {
        match self.expression() {
            Expression::Prepared(_, first, _) if first.is_for(snapshot) => Ok(first.clone()),
            // Nothing waits for this lock: in a forked child, the thread that holds it may not exist.
            Expression::Prepared(inner, _, latest) => {
                let known = latest.try_read().ok().and_then(|known| known.clone());
                if let Some(selection) = known.filter(|selection| selection.is_for(snapshot)) {
                    return Ok(selection);
                }
                let selection = inner.select(snapshot, true)?;
                let _older = latest.try_write().ok().and_then(|mut known| known.replace(selection.clone()));
                Ok(selection)
            }
            _ => Selection::new(snapshot, self.rows(snapshot)?, masks).map(Arc::new),
        }
    }

    /// The live rows that pass.
    pub(crate) fn rows(&self, snapshot: &Snapshot) -> Result<RoaringBitmap> {
        self.narrow(snapshot, &snapshot.live())
    }

    fn narrow(&self, snapshot: &Snapshot, within: &RoaringBitmap) -> Result<RoaringBitmap> {
        Ok(match self.expression() {
            Expression::Condition(condition) => condition.rows(snapshot)? & within,
            Expression::Only(ids) => snapshot.rows_of(ids)? & within,
            Expression::Listed(list) => list.rows(snapshot)? & within,
            Expression::Predicate(accept) => {
                let (mut rows, mut buffer) = (RoaringBitmap::new(), AlignedBytes::default());
                for row in within {
                    if accept(&snapshot.table_of(row).id(row, &mut buffer)?) {
                        rows.insert(row);
                    }
                }
                rows
            }
            Expression::Join(join, _) => self.narrow_chain(*join, snapshot, within)?,
            Expression::Not(inner) => within - inner.narrow(snapshot, within)?,
            Expression::Prepared(..) => &self.select(snapshot, true)?.rows & within,
            Expression::TooLarge => return Err(too_large()),
        })
    }

    fn narrow_chain(&self, join: Join, snapshot: &Snapshot, within: &RoaringBitmap) -> Result<RoaringBitmap> {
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
        let mut rows = if join == Join::All { within.clone() } else { RoaringBitmap::new() };
        for part in lists.iter().chain(others) {
            match join {
                Join::All => rows = part.narrow(snapshot, &rows)?,
                Join::Any => rows |= part.narrow(snapshot, within)?,
            }
        }
        Ok(rows)
    }
}
