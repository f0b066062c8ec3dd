//! A column of an attribute with the rows that it is for, and finding those whose value passes a test.

use roaring::RoaringBitmap;

use super::column::{OpenArray, StoredColumn};
use super::lookup::{LookupWindow, id_key, mix};
use super::postings::{Postings, each_term};
use crate::error::Result;
use crate::kernel::AlignedBytes;
use crate::storage::Wave;
use crate::store::row_set::read_set;
use crate::store::sieve::Sieve;
use crate::value::{Cell, ValueKind};

/// Looking up a value in the postings takes about as long as decoding this many rows.
const ROWS_PER_LOOKUP: u64 = 64;
/// Comparing stored words with one value is this many times as fast as decoding them.
const MATCH_SPEEDUP: u64 = 8;
/// The postings of a value are fetched ahead if they fill a page at most. Longer ones may never be needed.
const MOST_WANTED_ROWS: u64 = 1024;

/// The values of which a row must hold one, itself or in its list, to pass a test; if the test is of that kind.
pub(crate) type Sought<'a> = Option<&'a [Cell<'a>]>;

/// The name of the set of rows whose attribute an update sets.
pub(super) fn rows_name(slot: usize) -> String {
    format!("attr{slot}_rows")
}

pub(super) struct Layer {
    pub(super) kind: ValueKind,
    /// As the index numbers them. The column has a value for each, in order.
    pub(super) rows: RoaringBitmap,
    sieve: Sieve,
    /// The first of them, if they are one run.
    first: Option<u32>,
    pub(super) column: StoredColumn,
    postings: Option<Postings>,
}

impl Layer {
    /// Opens the attribute stored as `slot`, if the unit has it. It is for all the table's rows unless it lists some.
    pub(super) fn open(
        slot: usize,
        kind: ValueKind,
        table: std::ops::Range<u32>,
        open: &mut OpenArray<'_>,
    ) -> Result<Option<Self>> {
        let Some(column) = StoredColumn::open(Some(slot), kind, open)? else { return Ok(None) };
        let listed = read_set(&rows_name(slot), &mut *open)?;
        let first = listed.is_none().then_some(table.start);
        let mut rows = listed.unwrap_or_default();
        if first.is_some() {
            rows.insert_range(table);
        } else if rows.range_cardinality(table) != rows.len() {
            return Err(column.damaged());
        }
        Ok(Some(Self { kind, rows, sieve: Sieve::default(), first, column, postings: Postings::open(slot, open)? }))
    }

    pub(super) fn resident_bytes(&self) -> usize {
        2 * self.rows.serialized_size() + Sieve::bytes_for(&self.rows)
    }

    /// Takes the layer's rows from those that were `found` in the layers under it.
    pub(super) fn cover(&self, found: &mut RoaringBitmap) {
        self.sieve.subtract(&self.rows, found);
    }

    /// How many of the layer's rows come before `row`.
    #[inline]
    pub(super) fn place_of(&self, row: u32) -> u64 {
        self.first.map_or_else(|| self.rows.range_cardinality(..row), |first| row.wrapping_sub(first).into())
    }

    /// The value of one of the layer's rows.
    #[inline]
    pub(super) fn cell<'a>(&'a self, row: u32, buffer: &'a mut AlignedBytes) -> Result<Cell<'a>> {
        self.column.cell(self.place_of(row), buffer)
    }

    /// The postings and the values to look up, if that is faster than a scan.
    fn lookups<'a>(&self, sought: Sought<'a>) -> Option<(&Postings, &'a [Cell<'a>])> {
        self.postings.as_ref().zip(sought.filter(|terms| terms.len() as u64 * ROWS_PER_LOOKUP <= self.rows.len()))
    }

    fn only<'a>(&self, sought: Sought<'a>) -> Option<Cell<'a>> {
        if let (Some([term]), None) = (sought, self.kind.item()) { Some(*term) } else { None }
    }

    /// About how many rows [`Self::matching`] decodes or lists.
    pub(super) fn cost(&self, sought: Sought<'_>) -> Result<u64> {
        let Some((postings, terms)) = self.lookups(sought) else {
            return Ok(self.rows.len() / self.only(sought).map_or(1, |_| MATCH_SPEEDUP));
        };
        let mut window = LookupWindow::default();
        let size = |term: &Cell<'_>| Ok(postings.group(*term, &mut window)?.map_or(0, |group| group.places.count()));
        terms.iter().map(size).sum::<Result<usize>>().map(|rows| rows as u64)
    }

    /// Adds to `wave` what [`Self::matching`] would next ask a server for, to look up `most` values at most.
    pub(super) fn want_matching(&self, sought: Sought<'_>, most: usize, wave: &mut Wave) -> Result<()> {
        let Some((postings, terms)) = self.lookups(sought) else {
            self.column.want_short_files(wave);
            return Ok(());
        };
        for term in terms.iter().take(most) {
            let Some(group) = postings.want(*term, MOST_WANTED_ROWS, wave)? else { continue };
            for row in postings.rows(&group)?.iter().take(if group.uniform { 1 } else { usize::MAX }) {
                self.column.want(self.place_of(row), wave)?;
            }
        }
        Ok(())
    }

    /// The rows whose value `passes`.
    pub(super) fn matching(&self, sought: Sought<'_>, passes: &impl Fn(Cell<'_>) -> bool) -> Result<RoaringBitmap> {
        let Some((postings, terms)) = self.lookups(sought) else { return self.scan(self.only(sought), passes) };
        let (mut found, mut window, mut buffer) = <(RoaringBitmap, LookupWindow, AlignedBytes)>::default();
        for term in terms {
            let Some(group) = postings.group(*term, &mut window)? else { continue };
            let rows = postings.rows(&group)?;
            if [rows.min(), rows.max()].into_iter().flatten().any(|row| !self.rows.contains(row)) {
                return Err(self.column.damaged());
            }
            if !group.uniform {
                for row in &rows {
                    if passes(self.cell(row, &mut buffer)?) {
                        found.insert(row);
                    }
                }
            } else if rows.min().map(|row| self.cell(row, &mut buffer)).transpose()?.is_some_and(passes) {
                found |= rows;
            }
        }
        Ok(found)
    }

    fn scan(&self, only: Option<Cell<'_>>, passes: &impl Fn(Cell<'_>) -> bool) -> Result<RoaringBitmap> {
        let (mut found, mut rows, mut next) = (RoaringBitmap::new(), self.rows.iter(), 0);
        let mut test = |place: u64, cell: Cell<'_>| {
            if passes(cell) {
                let skipped = place - std::mem::replace(&mut next, place + 1);
                let row = self.first.map(|first| first + place as u32).or_else(|| rows.nth(skipped as usize));
                // Pushing would search a dense bitmap for its highest row each time.
                row.map(|row| found.insert(row));
            }
        };
        if !only.map_or(Ok(false), |only| self.column.each_match(only, &mut test))? {
            let mut place = 0;
            self.column.for_each(0..self.rows.len(), &mut |cell| {
                test(place, cell);
                place += 1;
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Checks that every value can be read, and that the postings agree with them.
    pub(super) fn check(&self) -> Result<()> {
        // A sum does not depend on the order, so nothing has to be read at random.
        let (mut sum, mut rows, mut keys) = (0u64, self.rows.iter(), Vec::new());
        self.column.for_each(0..self.rows.len(), &mut |cell| {
            each_term(cell, &mut |term| {
                keys.push(id_key(term));
                Ok(())
            })?;
            keys.sort_unstable();
            keys.dedup();
            let row = rows.next().unwrap_or(0).into();
            sum = keys.drain(..).fold(sum, |sum, key| sum.wrapping_add(mix(key, row)));
            Ok(())
        })?;
        self.postings.iter().try_for_each(|postings| postings.check(sum))
    }
}
