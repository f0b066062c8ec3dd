//! Reads the ids and attributes of a run of rows, without loading them.

use std::ops::Range;
use std::sync::Arc;

use super::column::{OpenArray, StoredColumn};
use super::lookup::{ENTRY_BYTES, LookupWindow, id_key};
use crate::error::Result;
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::storage::{Access, ReadFile, Root};
use crate::store::layout::arrays;
use crate::store::manifest::{Manifest, TableEntry};
use crate::value::{Cell, CellSink, Value};

enum Ids {
    From(u64),
    /// With (key, row) pairs in order.
    Stored(StoredColumn, Arc<ReadFile>),
}

pub(crate) struct Table {
    pub(crate) rows: Range<u64>,
    ids: Ids,
    /// `None` where the attribute is null in every row here.
    attributes: Vec<Option<StoredColumn>>,
    /// The input files, as JSON.
    pub(crate) files: Option<Arc<ReadFile>>,
}

impl Table {
    /// Returns `None` if the unit lacks the ids that the entry promises.
    pub(crate) fn open(entry: &TableEntry, manifest: &Manifest, open: &mut OpenArray<'_>) -> Result<Option<Self>> {
        let kind = manifest.id_kind.unwrap_or_default().value_kind();
        let ids = match (entry.first_id, StoredColumn::open(None, kind, open)?, open(arrays::LOOKUP)?) {
            (Some(first), ..) => Ids::From(first),
            (None, Some(column), Some(lookup)) => Ids::Stored(column, lookup),
            _ => return Ok(None),
        };
        let attributes = (0..).zip(&manifest.attributes).map(|(place, attribute)| match attribute.kind {
            Some(kind) => StoredColumn::open(Some(place), kind, open),
            None => Ok(None),
        });
        let attributes = attributes.collect::<Result<_>>()?;
        Ok(Some(Self { rows: entry.rows.clone(), ids, attributes, files: open(arrays::FILES)? }))
    }

    /// Opens a table that no snapshot has yet.
    pub(crate) fn open_alone(root: &Root, entry: &TableEntry, manifest: &Manifest) -> Result<Self> {
        let unit = |array: &str| entry.unit.as_ref().filter(|unit| unit.has(array));
        let mut open =
            |array: &str| unit(array).map(|unit| unit.open(root, array, &Access::Reopened).map(Arc::new)).transpose();
        Self::open(entry, manifest, &mut open)?.ok_or_else(|| root.corrupt("", "a table has no ids"))
    }

    /// Visits the stored ids' keys in order, each with its row.
    pub(crate) fn each_key(&self, mut visit: impl FnMut(u64, u32) -> Result<()>) -> Result<()> {
        /// Bytes read at once: enough to spread the cost of a read, and little beside any memory cap.
        const WINDOW: u64 = 1 << 16;
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(()) };
        let (mut buffer, count, mut last) = (AlignedBytes::default(), self.rows.end - self.rows.start, 0);
        for start in (0..lookup.len()).step_by(WINDOW as usize) {
            for entry in lookup
                .read(start, WINDOW.min(lookup.len() - start) as usize, &mut buffer)?
                .chunks_exact(ENTRY_BYTES as usize)
            {
                let [key, row] = bytemuck::pod_read_unaligned::<[u64; 2]>(entry);
                if row >= count || std::mem::replace(&mut last, key) > key {
                    return Err(lookup.corrupt("the lookup is out of order"));
                }
                visit(key, (self.rows.start + row) as u32)?;
            }
        }
        Ok(())
    }

    pub(crate) fn has_key(&self, key: u64, window: &mut LookupWindow) -> Result<bool> {
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(false) };
        let place = window.lower_bound(lookup, key)?;
        Ok(place < lookup.len() / ENTRY_BYTES && window.entry(lookup, place)?[0] == key)
    }

    /// Checks that the lookup is in order, and pairs each row with the key of its id.
    pub(crate) fn check_lookup(&self) -> Result<()> {
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(()) };
        // A sum does not depend on the order, so neither array has to be read at random.
        let mix = |key: u64, row: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&key.to_le_bytes(), row);
        let (mut sum, mut rows) = (0u64, self.rows.clone());
        self.for_each(None, &mut |id| {
            sum = sum.wrapping_add(mix(id_key(id), rows.next().unwrap_or(0)));
            Ok(())
        })?;
        self.each_key(|key, row| {
            sum = sum.wrapping_sub(mix(key, u64::from(row)));
            Ok(())
        })?;
        if sum == 0 { Ok(()) } else { Err(lookup.corrupt("the lookup does not match the ids")) }
    }

    pub(crate) fn attribute(&self, place: usize) -> Option<&StoredColumn> {
        self.attributes.get(place)?.as_ref()
    }

    #[inline]
    pub(crate) fn id(&self, row: u32, buffer: &mut AlignedBytes) -> Result<Id> {
        let row = u64::from(row) - self.rows.start;
        Ok(match &self.ids {
            Ids::From(first) => Id::U64(first.wrapping_add(row)),
            Ids::Stored(column, _) => match column.cell(row, buffer)? {
                Cell::Text(text) => Id::from(text),
                Cell::Int(number) => Id::U64(number as u64),
                _ => return Err(column.damaged()),
            },
        })
    }

    pub(crate) fn cell<'a>(&'a self, attribute: usize, row: u32, buffer: &'a mut AlignedBytes) -> Result<Cell<'a>> {
        self.attribute(attribute).map_or(Ok(Cell::Null), |column| column.cell(u64::from(row) - self.rows.start, buffer))
    }

    pub(crate) fn value(&self, attribute: usize, row: u32, buffer: &mut AlignedBytes) -> Result<Value> {
        self.cell(attribute, row, buffer).map(Cell::to_value)
    }

    /// Visits each row with its value of an attribute. It may leave out rows that do not hold the value `sought`.
    pub(crate) fn scan(
        &self,
        attribute: usize,
        sought: Option<Cell<'_>>,
        mut visit: impl FnMut(u32, Cell<'_>),
    ) -> Result<()> {
        let mut row = self.rows.start;
        if let Some((column, sought)) = self.attribute(attribute).zip(sought)
            && column.each_match(sought, |local, cell| visit((row + local) as u32, cell))?
        {
            return Ok(());
        }
        self.for_each(Some(attribute), &mut |cell| {
            visit(row as u32, cell);
            row += 1;
            Ok(())
        })
    }

    /// Streams an attribute, or else the ids, of every row.
    pub(crate) fn for_each(&self, attribute: Option<usize>, visit: CellSink<'_>) -> Result<()> {
        self.for_each_in(attribute, &self.rows, visit)
    }

    /// The same for those of `rows` that are here.
    pub(crate) fn for_each_in(&self, attribute: Option<usize>, rows: &Range<u64>, visit: CellSink<'_>) -> Result<()> {
        let local = |row: u64| row.clamp(self.rows.start, self.rows.end) - self.rows.start;
        let mut rows = local(rows.start)..local(rows.end);
        match (attribute.map(|place| self.attribute(place)), &self.ids) {
            (Some(Some(column)), _) | (None, Ids::Stored(column, _)) => column.for_each(rows, visit),
            (Some(None), _) => rows.try_for_each(|_| visit(Cell::Null)),
            (None, Ids::From(first)) => rows.try_for_each(|row| visit(Cell::Int(i128::from(first.wrapping_add(row))))),
        }
    }

    /// The first row here with this id that `alive` accepts. A window must stay with one table.
    pub(crate) fn find(
        &self,
        id: Cell<'_>,
        window: &mut LookupWindow,
        alive: impl Fn(u32) -> bool,
    ) -> Result<Option<u32>> {
        let count = self.rows.end - self.rows.start;
        let (column, lookup) = match (&self.ids, id) {
            (Ids::From(first), Cell::Int(number)) => {
                let row = u64::try_from(number - i128::from(*first)).ok().filter(|row| *row < count);
                return Ok(row.map(|row| (self.rows.start + row) as u32).filter(|row| alive(*row)));
            }
            (Ids::From(_), _) => return Ok(None),
            (Ids::Stored(column, lookup), _) => (column, lookup),
        };
        let (key, entries) = (id_key(id), lookup.len() / ENTRY_BYTES);
        for place in window.lower_bound(lookup, key)?..entries {
            let [found, row] = window.entry(lookup, place)?;
            if found != key {
                break;
            }
            if row < count && alive((self.rows.start + row) as u32) && column.cell(row, &mut window.text)? == id {
                return Ok(Some((self.rows.start + row) as u32));
            }
        }
        Ok(None)
    }
}
