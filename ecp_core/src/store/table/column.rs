//! One stored column of ids or attributes. Its type says what the bytes of a value are, and this file where they lie.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::{EcpError, Result};
use crate::kernel::{AlignedBytes, Kernels};
use crate::progress::Meter;
use crate::storage::{ReadFile, Wave};
use crate::store::array::ZarrType;
use crate::store::unit::UnitWriter;
use crate::value::{Cell, CellSink, StoredAs, ValueKind, Word};

/// The bytes that a scan reads at once: enough to spread the cost of a read, and little beside any memory cap.
const WINDOW_BYTES: u64 = 1 << 18;
/// The rows that a scan decodes between reads, which keeps the widest values within a window.
const BATCH_ROWS: u64 = 4096;
/// Rows written between reports of progress, so that reporting costs nothing beside the writing.
const REPORT_ROWS: u64 = 1 << 14;

/// Passes a value for each row to the sink.
pub(super) type Cells<'a> = &'a mut dyn FnMut(CellSink<'_>) -> Result<()>;

/// Opens an array of a table's unit, if the unit has it.
pub(super) type OpenArray<'a> = dyn FnMut(&str) -> Result<Option<Arc<ReadFile>>> + 'a;

/// The names of the arrays of the attribute at that position, or else of the ids, in the order of [`StoredColumn`]'s.
fn array_names(attribute: Option<usize>) -> [String; 4] {
    let column = attribute.map_or("ids".to_owned(), |place| format!("attr{place}"));
    ["", "_text", "_hashes", "_valid"].map(|suffix| format!("{column}{suffix}"))
}

/// The type of the array of values, and its columns. Ids are unsigned.
fn shape(attribute: Option<usize>, stored: StoredAs) -> (ZarrType, usize) {
    match stored {
        StoredAs::Fixed(Word::U8, words) => (ZarrType::Uint8, words),
        StoredAs::Fixed(Word::F64, words) => (ZarrType::Float64, words),
        StoredAs::Fixed(Word::I64, words) if attribute.is_some() => (ZarrType::Int64, words),
        StoredAs::Fixed(Word::I64, _) | StoredAs::Variable => (ZarrType::Uint64, 1),
    }
}

fn short_hash(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(bytes) as u32
}

/// Writes an attribute, or else the ids, from cells of the right type. A null is stored as zeros, or as no bytes.
pub(crate) fn write_column(
    unit: &mut UnitWriter,
    attribute: Option<usize>,
    kind: ValueKind,
    cells: Cells<'_>,
    meter: Option<&Meter<'_>>,
) -> Result<()> {
    let ([values, text, hashes, valid_name], rules) = (array_names(attribute), kind.rules());
    let ((dtype, words), variable) = (shape(attribute, rules.stored_as()), rules.stored_as() == StoredAs::Variable);
    let mut values = unit.appender(&values, dtype, (words > 1).then_some(words))?;
    let mut text = variable.then(|| unit.appender(&text, ZarrType::Uint8, None)).transpose()?;
    let hashed = variable && attribute.is_some();
    let mut hashes = hashed.then(|| unit.appender(&hashes, ZarrType::Uint32, None)).transpose()?;
    let (mut valid, mut rows, mut bytes) = (None, 0u64, Vec::new());
    cells(&mut |cell| {
        if cell == Cell::Null && valid.is_none() {
            let flags = valid.insert(unit.appender(&valid_name, ZarrType::Uint8, None)?);
            (0..rows).try_for_each(|_| flags.push(&[1]))?;
        }
        valid.iter_mut().try_for_each(|flags| flags.push(&[u8::from(cell != Cell::Null)]))?;
        rows += 1;
        meter.iter().filter(|_| rows.is_multiple_of(REPORT_ROWS)).try_for_each(|meter| meter.advance(REPORT_ROWS))?;
        bytes.clear();
        rules.encode(cell, &mut bytes);
        let Some(text) = &mut text else {
            bytes.resize(words * dtype.size() as usize, 0);
            return values.push(&bytes);
        };
        hashes.iter_mut().try_for_each(|hashes| hashes.push(&short_hash(&bytes).to_le_bytes()))?;
        text.push(&bytes)?;
        values.push(&text.bytes().to_le_bytes())
    })?;
    meter.iter().try_for_each(|meter| meter.advance(rows % REPORT_ROWS))?;
    [Some(values), text, hashes, valid].into_iter().flatten().try_for_each(|array| unit.close_appender(array))
}

pub(crate) struct StoredColumn {
    kind: ValueKind,
    stored: StoredAs,
    /// Whether integers are ids, and so unsigned.
    unsigned: bool,
    /// Bytes for each row in `values`.
    width: usize,
    /// The values; or, if they vary in length, where each row's ends in `text`.
    values: Arc<ReadFile>,
    text: Option<Arc<ReadFile>>,
    /// Of each row's `text`, so that an equality filter need not read that.
    hashes: Option<Arc<ReadFile>>,
    /// A byte a row, 0 for null. It is left out if no row is null.
    pub(crate) valid: Option<Arc<ReadFile>>,
}

fn read_one<T: Pod>(file: &ReadFile, place: u64) -> Result<T> {
    let mut value = T::zeroed();
    file.read_into(place * size_of::<T>() as u64, bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

impl StoredColumn {
    pub(super) fn open(attribute: Option<usize>, kind: ValueKind, open: &mut OpenArray<'_>) -> Result<Option<Self>> {
        let ([values, text, hashes, valid], stored) = (array_names(attribute), kind.rules().stored_as());
        let Some(values) = open(&values)? else { return Ok(None) };
        let (text, hashes, valid) = (open(&text)?, open(&hashes)?, open(&valid)?);
        let (dtype, words) = shape(attribute, stored);
        let width = words * dtype.size() as usize;
        Ok(Some(Self { kind, stored, unsigned: attribute.is_none(), width, values, text, hashes, valid }))
    }

    pub(super) fn damaged(&self) -> EcpError {
        self.values.corrupt("a value is damaged")
    }

    #[inline(always)]
    fn decode<'b, T>(&self, bytes: &'b [u8], then: impl FnOnce(Cell<'b>) -> Result<T>) -> Result<T> {
        self.kind.decode(
            bytes,
            #[inline(always)]
            |cell| match cell {
                Some(Cell::Int(id)) if self.unsigned => then(Cell::Int((id as u64).into())),
                Some(cell) => then(cell),
                None => Err(self.damaged()),
            },
        )
    }

    fn text<'a>(&'a self, extent: Range<u64>, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        let len = extent.end.checked_sub(extent.start);
        let (file, len) = self.text.as_ref().zip(len).ok_or_else(|| self.damaged())?;
        file.read(extent.start, len as usize, buffer)
    }

    /// Where the text of `row` begins.
    fn text_start(&self, row: u64) -> Result<u64> {
        if row == 0 || self.stored != StoredAs::Variable { Ok(0) } else { read_one(&self.values, row - 1) }
    }

    /// The value of one row, counted within the table.
    pub(super) fn cell<'a>(&'a self, row: u64, buffer: &'a mut AlignedBytes) -> Result<Cell<'a>> {
        if self.valid.as_ref().map(|valid| read_one::<u8>(valid, row)).transpose()? == Some(0) {
            return Ok(Cell::Null);
        }
        let bytes = match self.stored {
            StoredAs::Fixed(..) => self.values.read(row * self.width as u64, self.width, buffer)?,
            StoredAs::Variable => self.text(self.text_start(row)?..read_one(&self.values, row)?, buffer)?,
        };
        self.decode(bytes, Ok)
    }

    /// Adds to `wave` those of the column's files that a scan reads at once.
    pub(super) fn want_short_files(&self, wave: &mut Wave) {
        let files = [&self.text, &self.hashes, &self.valid].into_iter().flatten().chain([&self.values]);
        files.filter(|file| file.len() <= WINDOW_BYTES).for_each(|file| _ = file.want(0, file.len() as usize, wave));
    }

    /// Whether [`Self::cell`] needs no new request to a server. If it does, what it would read next joins `wave`.
    pub(super) fn want(&self, row: u64, wave: &mut Wave) -> Result<bool> {
        let first = if self.stored == StoredAs::Variable { row.saturating_sub(1) } else { row };
        let is_here = self.valid.as_ref().is_none_or(|valid| valid.want(row, 1, wave))
            & self.values.want(first * self.width as u64, (row + 1 - first) as usize * self.width, wave);
        let Some(text) = self.text.as_ref().filter(|_| is_here) else { return Ok(is_here) };
        let (start, end) = (self.text_start(row)?, read_one::<u64>(&self.values, row)?);
        Ok(text.want(start, end.saturating_sub(start) as usize, wave))
    }

    /// Streams the values of `rows`, counted within the table.
    pub(super) fn for_each(&self, rows: Range<u64>, visit: CellSink<'_>) -> Result<()> {
        let (mut values, mut valid, mut window) = <(AlignedBytes, AlignedBytes, AlignedBytes)>::default();
        let (mut start, variable) = (self.text_start(rows.start)?, self.stored == StoredAs::Variable);
        let (mut text, mut text_start): (&[u8], u64) = (&[], start);
        for first in rows.clone().step_by(BATCH_ROWS as usize) {
            let count = BATCH_ROWS.min(rows.end - first) as usize;
            let values = self.values.read(first * self.width as u64, count * self.width, &mut values)?;
            let valid = self.valid.as_ref().map(|file| file.read(first, count, &mut valid)).transpose()?;
            for (row, mut bytes) in values.chunks_exact(self.width).enumerate() {
                if variable {
                    let end = bytemuck::pod_read_unaligned::<u64>(bytes);
                    if end > text_start + text.len() as u64 {
                        let last = bytemuck::pod_read_unaligned::<u64>(&values[values.len() - self.width..]);
                        let ahead = end.max(last.min(start + WINDOW_BYTES));
                        (text, text_start) = (self.text(start..ahead, &mut window)?, start);
                    }
                    let extent = end.checked_sub(text_start).map(|end| (start - text_start) as usize..end as usize);
                    (bytes, start) = (extent.and_then(|extent| text.get(extent)).ok_or_else(|| self.damaged())?, end);
                }
                match valid.is_some_and(|valid| valid[row] == 0) {
                    true => visit(Cell::Null)?,
                    false => self.decode(bytes, &mut *visit)?,
                }
            }
        }
        Ok(())
    }

    /// Visits the rows that may hold `sought`, at the speed of memory. Returns false, having visited none, if the
    /// column has no array of integers that would show them.
    pub(super) fn each_match(&self, sought: Cell<'_>, mut visit: impl FnMut(u64, Cell<'_>)) -> Result<bool> {
        let (mut bytes, mut buffer) = (Vec::new(), AlignedBytes::default());
        self.kind.rules().encode(sought, &mut bytes);
        let check = |row: u64| self.cell(row, &mut buffer).map(|cell| visit(row, cell));
        match (self.stored, &self.hashes, bytes.first_chunk()) {
            (StoredAs::Fixed(Word::I64, 1), _, Some(word)) => {
                find_equal(&self.values, i64::from_le_bytes(*word), check)
            }
            (StoredAs::Variable, Some(hashes), _) => find_equal(hashes, short_hash(&bytes), check),
            _ => return Ok(false),
        }?;
        Ok(true)
    }
}

/// Visits the places in an array of `T` that hold `value`.
fn find_equal<T: Pod + Eq>(file: &ReadFile, value: T, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
    let (kernels, mut buffer, mut places) = (Kernels::best(), AlignedBytes::default(), Vec::new());
    for start in (0..file.len()).step_by(WINDOW_BYTES as usize) {
        let bytes = file.read(start, WINDOW_BYTES.min(file.len() - start) as usize, &mut buffer)?;
        kernels.find_equal(bytemuck::try_cast_slice(bytes).unwrap_or_default(), value, &mut places);
        places.drain(..).try_for_each(|place| visit(start / size_of::<T>() as u64 + place as u64))?;
    }
    Ok(())
}
