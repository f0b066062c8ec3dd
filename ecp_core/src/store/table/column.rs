//! Reads one stored column of ids or attributes, without loading it.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::lookup::id_key;
use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;
use crate::storage::ReadFile;
use crate::value::{Cell, Time, ValueKind};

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
            ValueKind::Float if f64::from_bits(bits).is_nan() => Cell::Null,
            ValueKind::Float => Cell::Float(f64::from_bits(bits)),
            _ if self.unsigned => Cell::Int(i128::from(bits)),
            _ => Cell::Int(i128::from(bits as i64)),
        }
    }

    fn time(&self, [seconds, nanos]: [i64; 2]) -> Result<Cell<'static>> {
        let time = Time::from_unix_nanos(i128::from(seconds) * Time::NANOS_PER_SECOND + i128::from(nanos));
        time.map(Cell::Time).ok_or_else(|| self.damaged())
    }

    fn text<'a>(&'a self, extent: Range<u64>, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        let len = extent.end.checked_sub(extent.start);
        let (file, len) = self.text.as_ref().zip(len).ok_or_else(|| self.damaged())?;
        file.read(extent.start, len as usize, buffer)
    }

    pub(crate) fn damaged(&self) -> EcpError {
        self.values.corrupt("a value is damaged")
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
            ValueKind::Time => self.time(read_one(&self.values, row)?)?,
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
        let size = match self.kind {
            ValueKind::Bool => 1,
            ValueKind::Time => 16,
            _ => 8,
        };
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
                    ValueKind::Time => self.time(bytemuck::pod_read_unaligned(value))?,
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
