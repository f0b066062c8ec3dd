//! Reads Parquet's schema as arrays, and its flat columns as cells.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{DataType, Int96};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::file::{Parquet, SMALL_CHUNK};
use super::footprint::held_bytes;
use super::list_cells::{RowList, rows_at_once};
use super::lists::Lists;
use crate::error::{Result, invalid};
use crate::formats::array::logical::{decimal, uuid};
use crate::formats::array::{Array, Container, Details, Entry, MAX_TEXT, Metadata, fixed_cells};
use crate::formats::scalar::{DAY, Scalar};
use crate::formats::spec::Candidate;
use crate::value::{Cell, CellSink, Time};

/// Rows that are decoded at once. Each text among them keeps its whole page in memory.
const DECODED_ROWS: usize = 256;

pub(super) fn open(file: Candidate<'_>) -> Result<Box<dyn Container>> {
    Ok(Box::new(Parquet::parse(file.input)?))
}

impl Parquet {
    fn entry(&self, key: usize, column: &ColumnDescriptor) -> Entry {
        const LIST_PARTS: [&str; 6] = ["list", "element", "item", "array", "bag", "array_element"];
        let is_list = column.max_rep_level() > 0;
        let parts = column
            .path()
            .parts()
            .iter()
            .enumerate()
            .filter(|(at, part)| *at == 0 || !is_list || !LIST_PARTS.contains(&part.as_str()));
        let name = parts.map(|(_, part)| part.as_str()).collect::<Vec<_>>().join(".");
        let scalar = scalar_of(column);
        let numeric = scalar.size() > 0 && !matches!(scalar, Scalar::Time(_)) && scale(column) == 0;
        let numeric = numeric
            && (scalar == Scalar::F16
                || !matches!(column.physical_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY));
        let (shape, scalar) = match column.max_rep_level() {
            0 => (vec![self.rows], scalar),
            1 if self.rows == 0 && scalar == Scalar::Null => (vec![0, 0], Scalar::F32),
            1 if numeric => (vec![self.rows, Lists::usual_length(self, key) as u64], scalar),
            1 => (vec![self.rows], Scalar::Other(format!("lists of {scalar}"))),
            depth => (vec![self.rows], Scalar::Other(format!("{}-D lists of {scalar}", i32::from(depth) + 1))),
        };
        Entry::of_table(name, shape, scalar, key)
    }

    /// Refuses, before a page is decompressed, a flat column so large that one of its values must be over the limit.
    fn check_size(&self, chunk: &ColumnChunkMetaData) -> Result<()> {
        /// A value may stand twice more in its page's statistics, and the rest allows for headers.
        const COPIES: u64 = 4;
        match (chunk.uncompressed_size() / chunk.num_values().max(1)).max(0) as u64 {
            mean if mean > COPIES * MAX_TEXT => self.source.input.limit("the average text value", mean, MAX_TEXT),
            _ => Ok(()),
        }
    }

    /// Streams a column's part of one row group, turning each value into a cell with `cell`.
    fn stream<T: DataType>(
        &self,
        mut reader: ColumnReaderImpl<T>,
        chunk: &ColumnChunkMetaData,
        sink: CellSink<'_>,
        cell: impl for<'v> Fn(&'v T::T, &'v mut String) -> Option<Cell<'v>>,
    ) -> Result<()> {
        let (mut levels, mut values, mut text) = (Vec::new(), Vec::new(), String::new());
        let (column, mut repetitions) = (chunk.column_descr(), Vec::new());
        let mut list = (column.max_rep_level() > 0).then(|| RowList::new(&self.source, column));
        let step = if list.is_some() { rows_at_once(&self.source, chunk)? } else { DECODED_ROWS };
        loop {
            repetitions.clear();
            levels.clear();
            values.clear();
            let (.., rows) = reader
                .read_records(step, Some(&mut levels), Some(&mut repetitions), &mut values)
                .map_err(|cause| self.source.failure(cause))?;
            if rows == 0 {
                return Ok(());
            }
            let mut values = values.iter();
            for row in 0..rows {
                let present = levels.get(row).is_none_or(|level| *level == column.max_def_level());
                let wrong = || {
                    let (file, name) = (self.name(), column.path().string());
                    match scalar_of(column) {
                        Scalar::Time(_) => invalid!(
                            "{file}: the column {name:?} holds a time over 260,000 years away; make it null, or ask for {name}:int"
                        ),
                        _ => invalid!("{file}: the column {name:?} holds bytes that are not UTF-8 text or a number"),
                    }
                };
                let cell = match present {
                    true => values.next().and_then(|value| cell(value, &mut text)).ok_or_else(wrong)?,
                    false => Cell::Null,
                };
                if let Cell::Text(text) = cell {
                    self.source.input.limit("a text value", text.len() as u64, MAX_TEXT)?;
                }
                match &mut list {
                    Some(list) => {
                        list.push(levels[row], cell, repetitions.get(row + 1).is_none_or(|next| *next == 0), sink)?
                    }
                    None => sink(cell)?,
                }
            }
        }
    }
}

/// Digits after the point of a decimal, or 0 for any other column.
fn scale(column: &ColumnDescriptor) -> i32 {
    if column.converted_type() == ConvertedType::DECIMAL { column.type_scale().max(0) } else { 0 }
}

fn scalar_of(column: &ColumnDescriptor) -> Scalar {
    use ConvertedType as Converted;
    match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
        (_, _, Some(LogicalType::Unknown)) => Scalar::Null,
        (Physical::FIXED_LEN_BYTE_ARRAY, _, Some(LogicalType::Float16)) => Scalar::F16,
        _ if scale(column) > 0 => Scalar::F64,
        (Physical::INT32, Converted::DATE, _) => Scalar::Time(DAY),
        (Physical::INT64, Converted::TIMESTAMP_MILLIS, _) => Scalar::Time(1_000_000),
        (Physical::INT64, Converted::TIMESTAMP_MICROS, _) => Scalar::Time(1_000),
        (Physical::INT64, _, Some(LogicalType::Timestamp(timestamp))) => Scalar::Time(match timestamp.unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        }),
        (Physical::INT96, ..) => Scalar::Time(1),
        (Physical::BOOLEAN, ..) => Scalar::Bool,
        (Physical::FLOAT, ..) => Scalar::F32,
        (Physical::DOUBLE, ..) => Scalar::F64,
        (Physical::INT32, Converted::INT_8, _) => Scalar::Int(1),
        (Physical::INT32, Converted::UINT_8, _) => Scalar::UInt(1),
        (Physical::INT32, Converted::INT_16, _) => Scalar::Int(2),
        (Physical::INT32, Converted::UINT_16, _) => Scalar::UInt(2),
        (Physical::INT32, Converted::UINT_32, _) => Scalar::UInt(4),
        (Physical::INT32, ..) => Scalar::Int(4),
        (Physical::INT64, Converted::UINT_64, _) => Scalar::UInt(8),
        (Physical::INT64, ..) | (_, Converted::DECIMAL, _) => Scalar::Int(8),
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, ..) => Scalar::Text,
    }
}

/// Nanoseconds since 1970, from those of the day and the Julian day. The crate's own sum wraps round in 2262.
fn int96_nanos(value: &Int96) -> i128 {
    const JULIAN_1970: i128 = 2_440_588;
    let [low, high, day] = [0, 1, 2].map(|word| value.data()[word]);
    let nanos = (u64::from(high) << 32 | u64::from(low)).cast_signed();
    (i128::from(day.cast_signed()) - JULIAN_1970) * i128::from(DAY) + i128::from(nanos)
}

fn bytes_cell<'v>(column: &ColumnDescriptor, bytes: &'v [u8], text: &'v mut String) -> Option<Cell<'v>> {
    match column.logical_type_ref() {
        Some(LogicalType::Float16) => Scalar::F16.cell(bytes, text),
        Some(LogicalType::Uuid) => uuid(bytes, text),
        _ if column.converted_type() == ConvertedType::DECIMAL => {
            let sign = i128::from(*bytes.first().filter(|_| bytes.len() <= 16)? as i8 >> 7);
            decimal(bytes.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)), scale(column))
        }
        _ => std::str::from_utf8(bytes).ok().map(Cell::Text),
    }
}

impl Container for Parquet {
    fn name(&self) -> &str {
        self.source.input.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let columns = self.footer.file_metadata().schema_descr().columns().iter().enumerate();
        let mut entries: Vec<Entry> = columns.map(|(key, column)| self.entry(key, column)).collect();
        let index = self.index.as_ref().filter(|index| entries.iter().all(|entry| entry.name != index.name));
        entries.extend(index.map(|index| Entry::new(&index.name, vec![self.rows], Scalar::Int(8), entries.len())));
        Ok(entries)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        if self.has_cells_only(entry) {
            return Err(invalid!("{}: {entry} is not a column of lists", self.name()));
        }
        Ok(Box::new(Lists::open(self, entry)?))
    }

    fn as_lists(&self, entry: &Entry) -> Option<Entry> {
        let column = self.footer.file_metadata().schema_descr().columns().get(entry.key)?;
        let item = scalar_of(column);
        let fits = column.max_rep_level() == 1 && item.kind().is_none_or(|kind| kind.list().is_some());
        fits.then(|| Entry::new(&entry.name, vec![self.rows], Scalar::List(item.into()), entry.key))
    }

    fn holds_bytes(&self, entry: &Entry) -> bool {
        self.footer.file_metadata().schema_descr().columns().get(entry.key).is_some_and(|column| {
            let is_plain = column.logical_type_ref().is_none() && column.converted_type() == ConvertedType::NONE;
            is_plain && scalar_of(column) == Scalar::Text
        })
    }

    fn header_bytes(&self) -> usize {
        2 * self.footer.memory_size()
    }

    fn cells_bytes(&self, entry: &Entry) -> usize {
        let pages = self.chunks_ahead(entry.key, 0).map(|(chunk, _)| held_bytes(&self.source, chunk, DECODED_ROWS));
        pages.max().unwrap_or(0)
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        entry.shape.len() == 1
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        if !self.has_cells_only(entry) {
            return fixed_cells(self.name(), entry, &Lists::open(self, entry)?, sink);
        }
        if let Some(index) = &self.index
            && entry.key == self.footer.file_metadata().schema_descr().num_columns()
        {
            return (0..self.rows).try_for_each(|row| sink(Cell::Int(index.value(row))));
        }
        self.chunks_ahead(entry.key, SMALL_CHUNK).try_for_each(|(chunk, _)| {
            self.check_size(chunk)?;
            let column = chunk.column_descr();
            let unsigned = matches!(scalar_of(column), Scalar::UInt(_));
            let integer = |value: i64, mask: u64| if unsigned { i128::from(value as u64 & mask) } else { value.into() };
            // An entry that is retyped as integers gives the ticks of its times.
            let count = |value: i128| match entry.scalar {
                Scalar::Time(tick) => Time::from_unix_nanos(value * i128::from(tick)).map(Cell::Time),
                _ => decimal(value, scale(column)),
            };
            match get_column_reader(chunk.column_descr_ptr(), Box::new(self.source.pages(chunk)?)) {
                ColumnReader::BoolColumnReader(r) => self.stream(r, chunk, sink, |v, _| Some(Cell::Bool(*v))),
                ColumnReader::Int32ColumnReader(r) => {
                    self.stream(r, chunk, sink, |v, _| count(integer((*v).into(), u32::MAX.into())))
                }
                ColumnReader::Int64ColumnReader(r) => self.stream(r, chunk, sink, |v, _| count(integer(*v, u64::MAX))),
                ColumnReader::Int96ColumnReader(r) => self.stream(r, chunk, sink, |v, _| count(int96_nanos(v))),
                ColumnReader::FloatColumnReader(r) => {
                    self.stream(r, chunk, sink, |v, _| Some(Cell::Float((*v).into())))
                }
                ColumnReader::DoubleColumnReader(r) => self.stream(r, chunk, sink, |v, _| Some(Cell::Float(*v))),
                ColumnReader::ByteArrayColumnReader(r) => {
                    self.stream(r, chunk, sink, |v, text| bytes_cell(column, v.data(), text))
                }
                ColumnReader::FixedLenByteArrayColumnReader(r) => {
                    self.stream(r, chunk, sink, |v, text| bytes_cell(column, v.data(), text))
                }
            }
        })
    }

    fn metadata(&self) -> Metadata {
        let pairs = self.footer.file_metadata().key_value_metadata().into_iter().flatten();
        pairs
            .filter(|pair| pair.key != "ARROW:schema")
            .map(|pair| (pair.key.clone(), pair.value.clone().into()))
            .collect()
    }

    fn details(&self, entry: &Entry) -> Details {
        let rows = self.chunks(entry.key).map(|(_, rows)| rows as u64).max();
        let codec =
            self.chunks(entry.key).next().map(|(chunk, _)| format!("{:?}", chunk.compression_codec()).to_lowercase());
        Details {
            chunks: rows.map(|rows| [&[rows], &entry.shape[1..]].concat()),
            compression: codec.filter(|codec| codec != "uncompressed"),
            ..Details::default()
        }
    }
}
