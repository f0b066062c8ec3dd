//! Finds the rows that pass a condition: from postings, by a scan, or by testing the few that are still in question.

use roaring::RoaringBitmap;

use super::condition::Condition;
use super::row_set::RowSet;
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::Access;
use crate::store::Snapshot;
use crate::value::{Cell, Keys, Test};

/// Fetching one row's value takes as long as going through this many in order: from a mapping, and from a file.
const MAPPED_FETCH_COST: u64 = 8;
const READ_FETCH_COST: u64 = 512;

/// A condition, resolved against one snapshot.
pub(super) struct Matcher<'a> {
    condition: &'a Condition,
    snapshot: &'a Snapshot,
    place: usize,
    keys: Keys<'a>,
    /// Whether the rows that fail are found instead, by the values that they hold.
    inverted: bool,
    sought: Option<Vec<Cell<'a>>>,
}

impl<'a> Matcher<'a> {
    /// `None` for an index that has neither rows nor attributes yet, where no name is a mistake.
    pub(super) fn new(condition: &'a Condition, snapshot: &'a Snapshot) -> Result<Option<Self>> {
        let manifest = &snapshot.manifest;
        if manifest.attributes.is_empty() && manifest.tables.is_empty() {
            return Ok(None);
        }
        let place = manifest.attribute(&condition.name)?;
        let keys = condition.keys(&manifest.attributes[place], manifest)?;
        let by_value = matches!(condition.test, Test::In | Test::Contains);
        let inverted = by_value && condition.negated && !snapshot.tables.iter().any(|table| table.may_be_null(place));
        let sought: Option<Vec<_>> = (by_value && condition.negated == inverted).then(|| keys.cells().collect());
        snapshot.fetch_matching(place, sought.as_deref())?;
        Ok(Some(Self { condition, snapshot, place, keys, inverted, sought }))
    }

    #[inline(always)]
    fn passes(&self, cell: Cell<'_>) -> bool {
        let Condition { test, negated, .. } = *self.condition;
        if cell.is_null() { test == Test::IsNull && !negated } else { self.keys.pass(test, cell) != negated }
    }

    /// About how many rows it takes to find all that pass.
    fn cost(&self) -> Result<u64> {
        self.snapshot.tables.iter().map(|table| table.cost(self.place, self.sought.as_deref())).sum()
    }

    /// The lower this is, the more a chain of `and` gains by starting here.
    pub(super) fn rank(&self) -> Result<u64> {
        if self.inverted { Ok(u64::MAX) } else { self.cost() }
    }

    /// The rows that pass. It is right only for those that are `within`.
    pub(super) fn rows(&self, within: &RowSet) -> Result<RowSet> {
        let (snapshot, mut rows) = (self.snapshot, RoaringBitmap::new());
        let fetch = if matches!(snapshot.accesses.rows, Access::Mapped) { MAPPED_FETCH_COST } else { READ_FETCH_COST };
        if !within.inverted && within.listed.len() * fetch < self.cost()? {
            let mut buffer = AlignedBytes::default();
            for row in &within.listed {
                if self.passes(snapshot.table_of(row).cell(self.place, row, &mut buffer)?) {
                    rows.insert(row);
                }
            }
            return Ok(rows.into());
        }
        for table in &snapshot.tables {
            rows |= table.matching(self.place, self.sought.as_deref(), |cell| self.passes(cell) != self.inverted)?;
        }
        Ok(RowSet { listed: rows, inverted: self.inverted })
    }
}
