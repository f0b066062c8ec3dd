//! One data page of a Parquet list column: its levels as runs, and its values as they are asked for.
//!
//! The crate's column reader decodes two levels for every value, and gives each f16 a counted buffer of its own. On
//! 100,000 rows of 384 values as pyarrow writes them, its `read_records` took 0.86 s of user time for f16 and 0.07 s
//! for f32, where a whole conversion to npy through this module took 0.08 s and 0.03 s.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Repetition, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::ParquetError;
use parquet::schema::types::{ColumnDescriptor, Type};

use super::rle::Rle;

/// Values that the crate decodes at once: enough to hide the cost of a call, and few beside a page.
const DECODED_VALUES: usize = 4096;

/// The sections of a decompressed page.
pub(super) struct DataPage {
    pub(super) levels: usize,
    repetitions: Bytes,
    definitions: Bytes,
    values: Bytes,
    encoding: Encoding,
}

/// The part of one row that a page holds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    /// False if the row began in an earlier page.
    pub(super) starts_row: bool,
    pub(super) levels: usize,
    /// How many of the levels have a value.
    pub(super) present: usize,
    /// The lowest definition level.
    pub(super) definition: u32,
}

/// A data page's repetition levels, its definition levels and its values.
pub(super) fn sections(page: &Page, column: &ColumnDescriptor) -> Option<[Bytes; 3]> {
    let mut rest = page.buffer().clone();
    let mut levels = |most: i16, coding: Option<Encoding>, len: u32| {
        let (prefix, len) = match coding {
            None => (0, len),
            Some(_) if most == 0 => (0, 0),
            Some(Encoding::RLE) => (4, u32::from_le_bytes(*rest.first_chunk()?)),
            Some(_) => return None,
        };
        (prefix + len as usize <= rest.len()).then(|| rest.split_to(prefix + len as usize).slice(prefix..))
    };
    let (codings, lens) = match *page {
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
            ([Some(rep_level_encoding), Some(def_level_encoding)], [0; 2])
        }
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            ([None; 2], [rep_levels_byte_len, def_levels_byte_len])
        }
        Page::DictionaryPage { .. } => return None,
    };
    let repetitions = levels(column.max_rep_level(), codings[0], lens[0])?;
    let definitions = levels(column.max_def_level(), codings[1], lens[1])?;
    Some([repetitions, definitions, rest])
}

impl DataPage {
    pub(super) fn new(page: &Page, column: &ColumnDescriptor) -> Option<Self> {
        let [repetitions, definitions, values] = sections(page, column)?;
        Some(Self { levels: page.num_values() as usize, repetitions, definitions, values, encoding: page.encoding() })
    }

    /// How many rows begin in the page, and whether the page begins with one.
    pub(super) fn count_rows(&self) -> Option<(usize, bool)> {
        let (mut repetitions, mut at, mut rows, mut starts_row) = (Rle::new(&self.repetitions, 1)?, 0, 0, false);
        while at < self.levels {
            let (level, count) = repetitions.run(self.levels - at)?;
            starts_row |= at == 0 && level == 0;
            rows += if level == 0 { count } else { 0 };
            at += count;
        }
        Some((rows, starts_row))
    }

    /// Calls `visit` on each segment in turn, until it returns false.
    pub(super) fn segments(
        &self,
        column: &ColumnDescriptor,
        mut visit: impl FnMut(Segment) -> Option<bool>,
    ) -> Option<()> {
        let full = column.max_def_level() as u32;
        let mut definitions = Rle::new(&self.definitions, (32 - full.leading_zeros()) as usize)?;
        let mut emit = |starts_row, levels| {
            let (mut segment, mut left) = (Segment { starts_row, levels, present: 0, definition: full }, levels);
            while left > 0 {
                let (level, count) = definitions.run(left)?;
                segment.present += if level == full { count } else { 0 };
                segment.definition = segment.definition.min(if level > full { 0 } else { level });
                left -= count;
            }
            if levels == 0 { Some(true) } else { visit(segment) }
        };
        let (mut repetitions, mut at, mut open) = (Rle::new(&self.repetitions, 1)?, 0, (false, 0));
        while at < self.levels {
            let (level, count) = repetitions.run(self.levels - at)?;
            at += count;
            open.1 += if level == 0 { 0 } else { count };
            for _ in 0..if level == 0 { count } else { 0 } {
                if !emit(open.0, open.1)? {
                    return Some(());
                }
                open = (true, 1);
            }
        }
        emit(open.0, open.1).map(drop)
    }

    pub(super) fn uses_dictionary(&self) -> bool {
        matches!(self.encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
    }

    /// Has the crate decode values in any rarer encoding, leaving them plain. Booleans become a byte each.
    pub(super) fn simplify(&mut self, column: &ColumnDescriptor) -> Result<(), ParquetError> {
        if self.encoding == Encoding::PLAIN && column.physical_type() != Physical::BOOLEAN || self.uses_dictionary() {
            return Ok(());
        }
        let mut present = 0;
        self.segments(column, |segment| {
            present += segment.present;
            Some(true)
        });
        let flat = Type::primitive_type_builder("value", column.physical_type()).with_repetition(Repetition::REQUIRED);
        let flat = Arc::new(flat.with_length(column.type_length()).build()?);
        let page = Page::DataPage {
            buf: self.values.clone(),
            num_values: present as u32,
            encoding: self.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let plain = match get_column_reader(
            Arc::new(ColumnDescriptor::new(flat, 0, 0, "value".into())),
            Box::new(OnePage(Some(page))),
        ) {
            ColumnReader::BoolColumnReader(reader) => plain_bytes(reader),
            ColumnReader::Int32ColumnReader(reader) => plain_bytes(reader),
            ColumnReader::Int64ColumnReader(reader) => plain_bytes(reader),
            ColumnReader::FloatColumnReader(reader) => plain_bytes(reader),
            ColumnReader::DoubleColumnReader(reader) => plain_bytes(reader),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => plain_bytes(reader),
            _ => Err(ParquetError::NYI("lists of this type are not read".into())),
        };
        (self.values, self.encoding) = (plain?.into(), Encoding::PLAIN);
        Ok(())
    }

    /// The values of a simplified page. `dictionary` holds values of the size in which they are read.
    pub(super) fn values<'p>(&'p self, column: &ColumnDescriptor, dictionary: &'p [u8]) -> Option<PageValues<'p>> {
        Some(match self.values.split_first() {
            Some((width, indices)) if self.uses_dictionary() => {
                PageValues::Indexed(Rle::new(indices, (*width).into())?, dictionary)
            }
            _ => PageValues::Plain(&self.values, stored_size(column)),
        })
    }
}

/// Bytes in a plain value.
pub(super) fn stored_size(column: &ColumnDescriptor) -> usize {
    match column.physical_type() {
        Physical::INT64 | Physical::DOUBLE => 8,
        Physical::FIXED_LEN_BYTE_ARRAY => 2,
        Physical::BOOLEAN => 1,
        _ => 4,
    }
}

pub(super) enum PageValues<'p> {
    /// Values and their stored size.
    Plain(&'p [u8], usize),
    /// Indices into a dictionary.
    Indexed(Rle<'p>, &'p [u8]),
}

impl PageValues<'_> {
    pub(super) fn skip(&mut self, count: usize) -> Option<()> {
        match self {
            Self::Plain(bytes, stored) => bytes.split_off(..count * *stored).map(drop),
            Self::Indexed(indices, _) => indices.skip(count),
        }
    }

    /// Fills `out` with the next values, keeping the low `size` bytes of each.
    pub(super) fn copy(&mut self, size: usize, out: &mut [u8]) -> Option<()> {
        match self {
            Self::Plain(bytes, stored) => {
                let values = bytes.split_off(..out.len() / size * *stored)?;
                match size {
                    _ if size == *stored => out.copy_from_slice(values),
                    1 => out.iter_mut().zip(values.as_chunks::<4>().0).for_each(|(out, value)| *out = value[0]),
                    _ => out
                        .chunks_mut(size)
                        .zip(values.chunks(*stored))
                        .for_each(|(out, value)| out.copy_from_slice(&value[..size])),
                }
                Some(())
            }
            Self::Indexed(indices, table) => match size {
                1 => indices.look_up(table, out),
                2 => indices.look_up(table.as_chunks::<2>().0, out.as_chunks_mut().0),
                4 => indices.look_up(table.as_chunks::<4>().0, out.as_chunks_mut().0),
                _ => indices.look_up(table.as_chunks::<8>().0, out.as_chunks_mut().0),
            },
        }
    }
}

fn plain_bytes<T: DataType>(mut reader: ColumnReaderImpl<T>) -> Result<Vec<u8>, ParquetError> {
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    while reader.read_records(DECODED_VALUES, None, None, &mut values)?.0 > 0 {
        values.drain(..).for_each(|value| bytes.extend_from_slice(value.as_bytes()));
    }
    Ok(bytes)
}

struct OnePage(Option<Page>);

impl Iterator for OnePage {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageReader for OnePage {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        Ok(self.0.take())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        Ok(self.0.as_ref().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: false,
        }))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.get_next_page().map(drop)
    }
}
