//! Reads the ids and attributes of a run of rows, without loading them. Every way of reading sees the updates.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::attribute::StoredAttribute;
use super::column::StoredColumn;
use super::layer::{Layer, Sought};
use super::lookup::{ENTRY_BYTES, LookupWindow, id_key, mix};
use crate::error::Result;
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::storage::{Access, ReadFile, Root, Wave};
use crate::store::layout::arrays;
use crate::store::manifest::{Manifest, TableEntry};
use crate::store::unit::Unit;
use crate::value::{Cell, CellSink, Value};

enum Ids {
    From(u64),
    /// With (key, row) pairs in order.
    Stored(StoredColumn, Arc<ReadFile>),
}

pub(crate) struct Table {
    pub(crate) rows: Range<u64>,
    ids: Ids,
    pub(super) attributes: Vec<StoredAttribute>,
    /// The input files, as JSON.
    pub(crate) files: Option<Arc<ReadFile>>,
}

impl Table {
    /// Returns `None` if the unit lacks the ids that the entry promises.
    pub(crate) fn open(
        entry: &TableEntry,
        manifest: &Manifest,
        mut open: impl FnMut(&Unit, &str) -> Result<Arc<ReadFile>>,
    ) -> Result<Option<Self>> {
        let mut open = |unit: Option<&Unit>, array: &str| {
            unit.filter(|unit| unit.has(array)).map(|unit| open(unit, array)).transpose()
        };
        let (own, kind) = (entry.unit.as_ref(), manifest.id_kind.unwrap_or_default().value_kind());
        let column = StoredColumn::open(None, kind, &mut |array| open(own, array))?;
        let ids = match (entry.first_id, column, open(own, arrays::LOOKUP)?) {
            (Some(first), ..) => Ids::From(first),
            (None, Some(column), Some(lookup)) => Ids::Stored(column, lookup),
            _ => return Ok(None),
        };
        let (rows, mut attributes) = (entry.rows.start as u32..entry.rows.end as u32, Vec::new());
        for (attribute, slot) in manifest.attributes.iter().zip(entry.slots()) {
            let mut layer = |unit: Option<&Unit>| match attribute.kind {
                Some(kind) => Layer::open(slot, kind, rows.clone(), &mut |array| open(unit, array)),
                None => Ok(None),
            };
            let mut stored = StoredAttribute { column: layer(own)?, updates: Vec::new() };
            for (place, unit) in entry.updates.iter().enumerate() {
                stored.updates.extend(layer(Some(unit))?.map(|layer| (place, layer)));
            }
            attributes.push(stored);
        }
        Ok(Some(Self { rows: entry.rows.clone(), ids, attributes, files: open(own, arrays::FILES)? }))
    }

    /// Opens a table that no snapshot has yet.
    pub(crate) fn open_alone(root: &Root, entry: &TableEntry, manifest: &Manifest) -> Result<Self> {
        let open = |unit: &Unit, array: &str| unit.open(root, array, &Access::Reopened).map(Arc::new);
        Self::open(entry, manifest, open)?.ok_or_else(|| root.corrupt("", "a table has no ids"))
    }

    /// The memory that the sets of updated rows take.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.attributes.iter().flat_map(StoredAttribute::layers).map(Layer::resident_bytes).sum()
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

    /// Checks that every value can be read, and that the lookup and the postings lead to the right rows.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_lookup()?;
        self.attributes.iter().flat_map(StoredAttribute::layers).try_for_each(Layer::check)
    }

    fn check_lookup(&self) -> Result<()> {
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(()) };
        // A sum does not depend on the order, so neither array has to be read at random.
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

    /// Whether any row here may have a value of the attribute.
    pub(crate) fn has_values(&self, attribute: usize) -> bool {
        self.attributes[attribute].layers().next().is_some()
    }

    /// Whether any row here may lack one.
    pub(crate) fn may_be_null(&self, attribute: usize) -> bool {
        let stored = &self.attributes[attribute];
        stored.column.is_none() || stored.layers().any(|layer| layer.column.valid.is_some())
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
        self.attributes[attribute].cell(row, buffer)
    }

    pub(crate) fn value(&self, attribute: usize, row: u32, buffer: &mut AlignedBytes) -> Result<Value> {
        self.cell(attribute, row, buffer).map(Cell::to_value)
    }

    /// Whether a row's attribute, or else its id, can be read with no new request to a server. If not, what would be
    /// read next joins `wave`.
    pub(crate) fn want(&self, attribute: Option<usize>, row: u32, wave: &mut Wave) -> Result<bool> {
        match (attribute, &self.ids) {
            (Some(place), _) => {
                let layer = self.attributes[place].layers().rfind(|layer| layer.rows.contains(row));
                layer.map_or(Ok(true), |layer| layer.column.want(layer.place_of(row), wave))
            }
            (None, Ids::Stored(column, _)) => column.want(u64::from(row) - self.rows.start, wave),
            (None, Ids::From(_)) => Ok(true),
        }
    }

    /// The rows whose value of an attribute `passes`, dead ones too.
    pub(crate) fn matching(
        &self,
        attribute: usize,
        sought: Sought<'_>,
        passes: impl Fn(Cell<'_>) -> bool,
    ) -> Result<RoaringBitmap> {
        self.attributes[attribute].matching(self.rows.start as u32..self.rows.end as u32, sought, &passes)
    }

    /// About how many rows [`Self::matching`] goes through.
    pub(crate) fn cost(&self, attribute: usize, sought: Sought<'_>) -> Result<u64> {
        self.attributes[attribute].layers().map(|layer| layer.cost(sought)).sum()
    }

    /// Streams an attribute, or else the ids, of every row.
    pub(crate) fn for_each(&self, attribute: Option<usize>, visit: CellSink<'_>) -> Result<()> {
        self.for_each_in(attribute, &self.rows, visit)
    }

    /// The same for those of `rows` that are here.
    pub(crate) fn for_each_in(&self, attribute: Option<usize>, rows: &Range<u64>, visit: CellSink<'_>) -> Result<()> {
        let [start, end] = [rows.start, rows.end].map(|row| row.clamp(self.rows.start, self.rows.end));
        let mut rows = start - self.rows.start..end - self.rows.start;
        match (attribute, &self.ids) {
            _ if rows.is_empty() => Ok(()),
            (Some(place), _) => self.attributes[place].for_each(start as u32..end as u32, visit),
            (None, Ids::Stored(column, _)) => column.for_each(rows, visit),
            (None, Ids::From(first)) => rows.try_for_each(|row| visit(Cell::Int(i128::from(first.wrapping_add(row))))),
        }
    }

    /// Adds to `wave` what [`Self::find`] would next ask a server for. Returns the row that it is likely to find, once that
    /// is known.
    pub(crate) fn want_id(&self, id: Cell<'_>, alive: impl Fn(u32) -> bool, wave: &mut Wave) -> Result<Option<u32>> {
        let (key, mut window) = (id_key(id), LookupWindow::default());
        let Ids::Stored(column, lookup) = &self.ids else { return self.find(id, &mut window, alive) };
        let place = window.want(lookup, key, wave)?.filter(|place| *place < lookup.len() / ENTRY_BYTES);
        let Some([found, row]) = place.map(|place| window.entry(lookup, place)).transpose()? else { return Ok(None) };
        if found != key || row >= self.rows.end - self.rows.start || !alive((self.rows.start + row) as u32) {
            return Ok(None);
        }
        column.want(row, wave).map(|_| Some((self.rows.start + row) as u32))
    }

    /// Adds to `wave` what [`Self::matching`] would next ask a server for, to look up `most` values at most.
    pub(crate) fn want_matching(
        &self,
        attribute: usize,
        sought: Sought<'_>,
        most: usize,
        wave: &mut Wave,
    ) -> Result<()> {
        self.attributes[attribute].layers().try_for_each(|layer| layer.want_matching(sought, most, wave))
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
