//! Reads the ids and attributes of a run of rows, without loading them.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytemuck::Pod;

use super::arrays;
use super::manifest::{Manifest, TableEntry};
use crate::error::{EcpError, Result};
use crate::fs::{Access, ReadFile};
use crate::id::{Id, IdKind};
use crate::kernel::AlignedBytes;
use crate::value::{Cell, Value, ValueKind};

/// The key under which an id is looked up. Keys are spread evenly, and those of different numbers differ.
pub(crate) fn id_key(id: Cell<'_>) -> u64 {
    match id {
        Cell::Text(text) => xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
        Cell::Int(number) => (number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15),
        _ => 0,
    }
}

/// The numeric id whose key this is.
pub(super) fn number_of_key(key: u64) -> u64 {
    key.wrapping_mul(0xF1DE_83E1_9937_733D)
}

/// What a text column stores for each row, so that an equality filter need not read the text.
pub(crate) fn text_hash(text: &str) -> u32 {
    id_key(Cell::Text(text)) as u32
}

/// The names of a column's arrays.
pub(crate) struct ColumnNames {
    /// The values; or, for text, where each row's ends.
    pub(crate) values: String,
    pub(crate) text: String,
    pub(crate) hashes: String,
    /// A byte a row, 0 for null. It is left out if no row is null.
    pub(crate) valid: String,
}

impl ColumnNames {
    /// For the attribute at that position, or else for the ids.
    pub(crate) fn new(attribute: Option<usize>) -> Self {
        let values = attribute.map_or("ids".to_owned(), |place| format!("attr{place}"));
        Self {
            text: format!("{values}_text"),
            hashes: format!("{values}_hashes"),
            valid: format!("{values}_valid"),
            values,
        }
    }
}

/// Opens an array of a table's unit, if the unit has it.
pub(crate) type OpenArray<'a> = dyn FnMut(&str) -> Result<Option<Arc<ReadFile>>> + 'a;

pub(crate) struct StoredColumn {
    kind: ValueKind,
    /// Whether integers are ids, and so unsigned.
    unsigned: bool,
    pub(crate) values: Arc<ReadFile>,
    text: Option<Arc<ReadFile>>,
    pub(crate) hashes: Option<Arc<ReadFile>>,
    pub(crate) valid: Option<Arc<ReadFile>>,
}

fn read_one<T: Pod>(file: &ReadFile, place: u64) -> Result<T> {
    let mut value = T::zeroed();
    file.read_into(place * size_of::<T>() as u64, bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

impl StoredColumn {
    pub(crate) fn open(attribute: Option<usize>, kind: ValueKind, open: &mut OpenArray<'_>) -> Result<Option<Self>> {
        let names = ColumnNames::new(attribute);
        let Some(values) = open(&names.values)? else { return Ok(None) };
        let (text, hashes, valid) = (open(&names.text)?, open(&names.hashes)?, open(&names.valid)?);
        Ok(Some(Self { kind, unsigned: attribute.is_none(), values, text, hashes, valid }))
    }

    fn number(&self, bits: u64) -> Cell<'static> {
        match self.kind {
            ValueKind::Float => Cell::Float(f64::from_bits(bits)),
            _ if self.unsigned => Cell::Int(i128::from(bits)),
            _ => Cell::Int(i128::from(bits as i64)),
        }
    }

    fn text<'a>(&'a self, extent: Range<u64>, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        let len = extent.end.checked_sub(extent.start);
        let (file, len) = self.text.as_ref().zip(len).ok_or_else(|| self.damaged())?;
        file.read(extent.start, len as usize, buffer)
    }

    fn damaged(&self) -> EcpError {
        EcpError::corrupt(self.values.path(), "a text value is damaged")
    }

    /// Where the text of `row` begins.
    fn text_start(&self, row: u64) -> Result<u64> {
        if row == 0 { Ok(0) } else { read_one(&self.values, row - 1) }
    }

    /// The value of one row, counted within the table.
    pub(crate) fn cell<'a>(&'a self, row: u64, buffer: &'a mut AlignedBytes) -> Result<Cell<'a>> {
        if self.valid.as_ref().map(|valid| read_one::<u8>(valid, row)).transpose()? == Some(0) {
            return Ok(Cell::Null);
        }
        Ok(match self.kind {
            ValueKind::Bool => Cell::Bool(read_one::<u8>(&self.values, row)? != 0),
            ValueKind::Int | ValueKind::Float => self.number(read_one(&self.values, row)?),
            ValueKind::Text => {
                let bytes = self.text(self.text_start(row)?..read_one(&self.values, row)?, buffer)?;
                Cell::Text(str::from_utf8(bytes).map_err(|_| self.damaged())?)
            }
        })
    }

    /// Streams the values of `rows`, counted within the table.
    pub(crate) fn for_each(&self, rows: Range<u64>, visit: &mut dyn FnMut(Cell<'_>) -> Result<()>) -> Result<()> {
        const BATCH: u64 = 4096;
        const TEXT_WINDOW: u64 = 1 << 18;
        let (mut values, mut valid, mut window) = <(AlignedBytes, AlignedBytes, AlignedBytes)>::default();
        let size = if self.kind == ValueKind::Bool { 1 } else { 8 };
        let mut start = if self.kind == ValueKind::Text { self.text_start(rows.start)? } else { 0 };
        let (mut text, mut text_start): (&[u8], u64) = (&[], start);
        for first in rows.clone().step_by(BATCH as usize) {
            let count = BATCH.min(rows.end - first) as usize;
            let values = self.values.read(first * size as u64, count * size, &mut values)?;
            let valid = self.valid.as_ref().map(|file| file.read(first, count, &mut valid)).transpose()?;
            for (row, value) in values.chunks_exact(size).enumerate() {
                let word = || bytemuck::pod_read_unaligned::<u64>(value);
                let cell = match self.kind {
                    ValueKind::Bool => Cell::Bool(value[0] != 0),
                    ValueKind::Int | ValueKind::Float => self.number(word()),
                    ValueKind::Text => {
                        if word() > text_start + text.len() as u64 {
                            let last = bytemuck::pod_read_unaligned::<u64>(&values[values.len() - 8..]);
                            let end = word().max(last.min(start + TEXT_WINDOW));
                            (text, text_start) = (self.text(start..end, &mut window)?, start);
                        }
                        let extent =
                            word().checked_sub(text_start).map(|end| (start - text_start) as usize..end as usize);
                        start = word();
                        let value = extent.and_then(|extent| str::from_utf8(text.get(extent)?).ok());
                        Cell::Text(value.ok_or_else(|| self.damaged())?)
                    }
                };
                visit(if valid.is_some_and(|valid| valid[row] == 0) { Cell::Null } else { cell })?;
            }
        }
        Ok(())
    }
}

/// The lookup entries read last, kept because ids are often sought in the order of their keys.
#[derive(Default)]
pub(crate) struct LookupWindow {
    first: u64,
    entries: Vec<[u64; 2]>,
    text: AlignedBytes,
}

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
    pub(super) files: Option<Arc<ReadFile>>,
}

impl Table {
    /// Returns `None` if the unit lacks the ids that the entry promises.
    pub(crate) fn open(entry: &TableEntry, manifest: &Manifest, open: &mut OpenArray<'_>) -> Result<Option<Self>> {
        let kind = if manifest.id_kind == Some(IdKind::Text) { ValueKind::Text } else { ValueKind::Int };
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
    pub(crate) fn open_alone(root: &Path, entry: &TableEntry, manifest: &Manifest) -> Result<Self> {
        let unit = |array: &str| entry.unit.as_ref().filter(|unit| unit.has(array));
        let mut open =
            |array: &str| unit(array).map(|unit| unit.open(root, array, &Access::Reopened).map(Arc::new)).transpose();
        Self::open(entry, manifest, &mut open)?.ok_or_else(|| EcpError::corrupt(root, "a table has no ids"))
    }

    /// Visits the stored ids' keys in order, each with its row.
    pub(super) fn each_key(&self, mut visit: impl FnMut(u64, u32) -> Result<()>) -> Result<()> {
        const WINDOW: u64 = 1 << 16;
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(()) };
        let (mut buffer, count, mut last) = (AlignedBytes::default(), self.rows.end - self.rows.start, 0);
        for start in (0..lookup.len()).step_by(WINDOW as usize) {
            for entry in lookup.read(start, WINDOW.min(lookup.len() - start) as usize, &mut buffer)?.chunks_exact(16) {
                let [key, row] = bytemuck::pod_read_unaligned::<[u64; 2]>(entry);
                if row >= count || std::mem::replace(&mut last, key) > key {
                    return Err(EcpError::corrupt(lookup.path(), "the lookup is out of order"));
                }
                visit(key, (self.rows.start + row) as u32)?;
            }
        }
        Ok(())
    }

    pub(super) fn has_key(&self, key: u64, window: &mut LookupWindow) -> Result<bool> {
        let Ids::Stored(_, lookup) = &self.ids else { return Ok(false) };
        let place = window.lower_bound(lookup, key)?;
        Ok(place < lookup.len() / 16 && window.entry(lookup, place)?[0] == key)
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
        if sum == 0 { Ok(()) } else { Err(EcpError::corrupt(lookup.path(), "the lookup does not match the ids")) }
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

    pub(crate) fn value(&self, attribute: usize, row: u32, buffer: &mut AlignedBytes) -> Result<Value> {
        let Some(column) = self.attribute(attribute) else { return Ok(Value::Null) };
        Ok(match column.cell(u64::from(row) - self.rows.start, buffer)? {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Int(value) => Value::Int(value as i64),
            Cell::Float(value) => Value::Float(value),
            Cell::Text(value) => Value::from(value),
        })
    }

    /// Streams an attribute, or else the ids, of every row.
    pub(crate) fn for_each(
        &self,
        attribute: Option<usize>,
        visit: &mut dyn FnMut(Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_in(attribute, &self.rows, visit)
    }

    /// The same for those of `rows` that are here.
    pub(super) fn for_each_in(
        &self,
        attribute: Option<usize>,
        rows: &Range<u64>,
        visit: &mut dyn FnMut(Cell<'_>) -> Result<()>,
    ) -> Result<()> {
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
        let (key, entries) = (id_key(id), lookup.len() / 16);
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

impl LookupWindow {
    const ENTRIES: u64 = 64;

    fn entry(&mut self, lookup: &ReadFile, place: u64) -> Result<[u64; 2]> {
        if !(self.first..self.first + self.entries.len() as u64).contains(&place) {
            self.first = place - place % Self::ENTRIES;
            self.entries.resize(Self::ENTRIES.min(lookup.len() / 16 - self.first) as usize, [0; 2]);
            lookup.read_into(self.first * 16, bytemuck::cast_slice_mut(&mut self.entries))?;
        }
        Ok(self.entries[(place - self.first) as usize])
    }

    /// The first entry whose key is not below `key`. Interpolating finds it in a few reads; if the keys turn out not
    /// to be spread evenly, halving takes over.
    fn lower_bound(&mut self, lookup: &ReadFile, key: u64) -> Result<u64> {
        let ((mut low, mut low_key), (mut high, mut high_key)) = ((0, 0), (lookup.len() / 16, u64::MAX));
        let mut reads = 0;
        while low < high {
            if let (Some(first), Some(last)) = (self.entries.first(), self.entries.last()) {
                let below = self.entries.partition_point(|entry| entry[0] < key);
                let place = (self.first + below as u64).clamp(low, high);
                match below {
                    0 => (high, high_key) = (place, first[0]),
                    _ if below == self.entries.len() => (low, low_key) = (place, last[0]),
                    _ => return Ok(place),
                }
            }
            if low < high {
                let share = key.saturating_sub(low_key) as f64 / (high_key.saturating_sub(low_key) as f64 + 1.0);
                let share = if reads < 8 { share } else { 0.5 };
                self.entry(lookup, (low + ((high - low) as f64 * share) as u64).min(high - 1))?;
                reads += 1;
            }
        }
        Ok(low)
    }
}
