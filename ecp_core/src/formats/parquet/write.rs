//! Writes Parquet: a matrix as a column of lists, beside other columns.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type};

use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::formats::array::{Entry, split};
use crate::formats::scalar::{MICROSECOND, Scalar};
use crate::formats::write::batches::WriteJob;
use crate::formats::write::item::{Item, ItemValues, number_bits};
use crate::formats::write::{Destination, Holds, Pairs, WriteSpec, Writes, failure};
use crate::value::Cell;

pub(super) const WRITER: WriteSpec =
    WriteSpec { holds: Holds::Table, has_nulls: true, has_lists: true, ..WriteSpec::new(Writes::File(write)) };

/// The size of a row group: the defaults of parquet-mr in bytes and of pyarrow in rows, which readers are tuned for.
const GROUP_BYTES: usize = 128 * MIB;
const GROUP_ROWS: usize = 1 << 20;
/// Values of a matrix that are handed to the crate at once. It takes them with two levels each, and f16 in 32 bytes.
const LIST_VALUES: usize = 1 << 14;
/// The cells that are gathered for one column of a table, which are few beside a page.
const PENDING_BYTES: usize = MIB / 4;
/// The cells that [`ParquetRows`] gathers for a row group. With the crate's copies, it holds about three times this.
const ROWS_BYTES: usize = 4 * MIB;
/// What a gathered cell takes with its level, and what a text takes beside its bytes.
const CELL_BYTES: usize = 10;
const TEXT_BYTES: usize = 64;

/// The definition levels in a column of lists, where both the list and its items are optional. A null list has 0.
const EMPTY: i16 = 1;
const NULL_ITEM: i16 = 2;
const PRESENT: i16 = 3;

type Outcome<T = ()> = std::result::Result<T, ParquetError>;

struct ParquetWriter<W: Write> {
    path: PathBuf,
    file: SerializedFileWriter<W>,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// An entry with two axes becomes a column of lists.
    fn create<'e>(
        path: PathBuf,
        output: W,
        entries: impl Iterator<Item = &'e Entry>,
        metadata: &Pairs,
    ) -> Result<Self> {
        let pairs = metadata.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(pairs));
        let (mut fields, failed) = (Vec::new(), |cause| failure(&path, cause));
        for entry in entries {
            if let Scalar::List(item) = &entry.scalar {
                fields.push(list(&entry.name, item).map_err(failed)?);
                continue;
            } else if entry.shape.len() == 1 {
                fields.push(primitive(&entry.name, &entry.scalar).map_err(failed)?);
                continue;
            }
            fields.push(list(&entry.name, &entry.scalar).map_err(failed)?);
            // Floats hardly compress or repeat, and without a dictionary each page is written as soon as it is full.
            let leaf = ColumnPath::new(vec![entry.name.clone(), "list".into(), "element".into()]);
            let bytes = entry.scalar.size() == 1;
            properties = properties
                .set_column_dictionary_enabled(leaf.clone(), false)
                .set_column_statistics_enabled(leaf.clone(), EnabledStatistics::None);
            properties = properties
                .set_column_compression(leaf, if bytes { Compression::SNAPPY } else { Compression::UNCOMPRESSED });
        }
        let schema = Type::group_type_builder("schema").with_fields(fields).build().map_err(failed)?;
        let file = SerializedFileWriter::new(output, schema.into(), properties.build().into()).map_err(failed)?;
        Ok(Self { path, file })
    }

    /// Writes a row group, calling `fill` with the position and the writer of each column.
    fn group(&mut self, mut fill: impl FnMut(usize, &mut ColumnWriter<'_>) -> Result<()>) -> Result<()> {
        let failed = |cause| failure(&self.path, cause);
        let (mut group, mut position) = (self.file.next_row_group().map_err(failed)?, 0);
        while let Some(mut column) = group.next_column().map_err(failed)? {
            fill(position, column.untyped())?;
            column.close().map_err(failed)?;
            position += 1;
        }
        group.close().map(drop).map_err(failed)
    }

    fn finish(self) -> Result<W> {
        self.file.into_inner().map_err(|cause| failure(&self.path, cause))
    }
}

fn primitive(name: &str, scalar: &Scalar) -> Outcome<Arc<Type>> {
    let (physical, logical) = match scalar {
        Scalar::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Scalar::Bool => (Physical::BOOLEAN, None),
        Scalar::F16 => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Float16)),
        Scalar::F64 => (Physical::DOUBLE, None),
        Scalar::Time(tick) => {
            let unit = if *tick == MICROSECOND { TimeUnit::MICROS } else { TimeUnit::NANOS };
            (Physical::INT64, Some(LogicalType::timestamp(true, unit)))
        }
        Scalar::Int(size) | Scalar::UInt(size) => {
            let logical = LogicalType::integer(8 * *size as i8, matches!(scalar, Scalar::Int(_)));
            (if *size == 8 { Physical::INT64 } else { Physical::INT32 }, Some(logical))
        }
        _ => (Physical::FLOAT, None),
    };
    let builder =
        Type::primitive_type_builder(name, physical).with_logical_type(logical).with_repetition(Repetition::OPTIONAL);
    builder.with_length(if *scalar == Scalar::F16 { 2 } else { -1 }).build().map(Arc::new)
}

fn list(name: &str, scalar: &Scalar) -> Outcome<Arc<Type>> {
    let items = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![primitive("element", scalar)?]);
    let list =
        Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL).with_logical_type(Some(LogicalType::List));
    list.with_fields(vec![items.build()?.into()]).build().map(Arc::new)
}

/// Writes whole rows of a matrix.
fn write_lists(column: &mut ColumnWriter<'_>, entry: &Entry, rows: &[u8]) -> Outcome {
    let step = (LIST_VALUES / entry.width()).max(1);
    let mut repetitions = vec![1; step * entry.width()];
    repetitions.iter_mut().step_by(entry.width()).for_each(|level| *level = 0);
    let definitions = vec![PRESENT; repetitions.len()];
    for rows in rows.chunks(step * entry.row_bytes()) {
        let len = rows.len() / entry.scalar.size();
        let (definitions, repetitions) = (Some(&definitions[..len]), Some(&repetitions[..len]));
        match column {
            ColumnWriter::FloatColumnWriter(writer) => {
                writer.write_batch(&bytemuck::pod_collect_to_vec(rows), definitions, repetitions)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&bytemuck::pod_collect_to_vec(rows), definitions, repetitions)
            }
            ColumnWriter::Int32ColumnWriter(writer) => {
                let signed = entry.scalar == Scalar::Int(1);
                let values: Vec<i32> =
                    rows.iter().map(|byte| if signed { (*byte as i8).into() } else { (*byte).into() }).collect();
                writer.write_batch(&values, definitions, repetitions)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let all = ByteArray::from(rows.to_vec());
                let values: Vec<FixedLenByteArray> = (0..len).map(|at| all.slice(2 * at, 2).into()).collect();
                writer.write_batch(&values, definitions, repetitions)
            }
            _ => Err(ParquetError::NYI(format!("lists of {}", entry.scalar))),
        }?;
    }
    Ok(())
}

/// The cells of a column that are not yet written.
#[derive(Default)]
struct PendingCells {
    definitions: Vec<i16>,
    /// Only lists have these.
    repetitions: Vec<i16>,
    numbers: Vec<u64>,
    texts: Vec<ByteArray>,
    /// About the memory that they take.
    bytes: usize,
}

impl PendingCells {
    fn push(&mut self, entry: &Entry, cell: Cell<'_>) -> Result<()> {
        let Scalar::List(scalar) = &entry.scalar else {
            return self.push_value(entry, &entry.scalar, cell, (cell != Cell::Null).into());
        };
        let first = self.definitions.len();
        match cell {
            Cell::List(list) if list.any(|_| true) => list.try_for_each(|item| {
                self.push_value(entry, scalar, item, if item.is_null() { NULL_ITEM } else { PRESENT })
            }),
            Cell::List(_) => self.push_value(entry, scalar, Cell::Null, EMPTY),
            _ => self.push_value(entry, &entry.scalar, cell, 0),
        }?;
        self.repetitions.extend((first..self.definitions.len()).map(|level| i16::from(level > first)));
        Ok(())
    }

    fn push_value(&mut self, entry: &Entry, scalar: &Scalar, cell: Cell<'_>, definition: i16) -> Result<()> {
        match cell {
            Cell::Null => {}
            Cell::Text(text) if *scalar == Scalar::Text => {
                self.texts.push(text.into());
                self.bytes += text.len() + TEXT_BYTES;
            }
            _ => self.numbers.push(number_bits(cell, scalar).ok_or_else(|| invalid!("{entry} cannot hold {cell:?}"))?),
        }
        self.definitions.push(definition);
        self.bytes += CELL_BYTES;
        Ok(())
    }

    fn flush(&mut self, column: &mut ColumnWriter<'_>) -> Outcome {
        let Self { definitions, repetitions, numbers, texts, .. } = std::mem::take(self);
        let (definitions, repetitions) =
            (Some(&definitions[..]), (!repetitions.is_empty()).then_some(&repetitions[..]));
        match column {
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(bytemuck::cast_slice(&numbers), definitions, repetitions)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(bytemuck::cast_slice(&numbers), definitions, None)
            }
            ColumnWriter::FloatColumnWriter(writer) => {
                let values: Vec<f32> = numbers.iter().map(|bits| f32::from_bits(*bits as u32)).collect();
                writer.write_batch(&values, definitions, None)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let values: Vec<_> = numbers.iter().map(|bits| bits.to_le_bytes()[..2].to_vec().into()).collect();
                writer.write_batch(&values, definitions, None)
            }
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&numbers.iter().map(|bits| *bits != 0).collect::<Vec<_>>(), definitions, None)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&texts, definitions, repetitions),
            _ => Err(ParquetError::NYI("a column of this type".into())),
        }
        .map(drop)
    }
}

/// Writes items that have the same number of rows.
fn write(job: &WriteJob<'_>, items: &[Item<'_>], metadata: &Pairs, output: &mut dyn Destination) -> Result<()> {
    let path = output.path().to_owned();
    let mut writer = ParquetWriter::create(path.clone(), output, items.iter().map(|item| &item.entry), metadata)?;
    let failed = |cause| failure(&path, cause);
    let matrix = match &items[0].values {
        ItemValues::Rows(open) => Some(open()?),
        ItemValues::Cells { .. } => None,
    };
    let step = (GROUP_BYTES / items[0].entry.row_bytes().max(1)).clamp(1, GROUP_ROWS);
    for rows in split(items[0].all_rows(), |start| {
        matrix.as_ref().map_or(start + step, |matrix| (matrix.batch_end)(start, step))
    }) {
        writer.group(|position, column| {
            let (item, mut pending) = (&items[position], PendingCells::default());
            if let Some(matrix) = matrix.as_ref().filter(|_| position == 0) {
                return matrix.stream(job, rows.clone(), &item.entry.scalar, &mut |bytes| {
                    write_lists(column, &item.entry, bytes).map_err(failed)
                });
            }
            item.cells(job, rows.clone(), &mut |cell| {
                pending.push(&item.entry, cell)?;
                if pending.bytes < PENDING_BYTES { Ok(()) } else { pending.flush(column).map_err(failed) }
            })?;
            pending.flush(column).map_err(failed)
        })?;
    }
    writer.finish().map(drop)
}

/// A Parquet file of flat columns, to which rows are added one at a time.
pub(crate) struct ParquetRows<W: Destination> {
    writer: ParquetWriter<W>,
    columns: Vec<(Entry, PendingCells)>,
}

impl<W: Destination> ParquetRows<W> {
    pub(crate) fn new(output: W, columns: Vec<Entry>) -> Result<Self> {
        let writer = ParquetWriter::create(output.path().into(), output, columns.iter(), &[])?;
        Ok(Self { writer, columns: columns.into_iter().map(|entry| (entry, PendingCells::default())).collect() })
    }

    /// Adds a row: one cell for each column.
    pub(crate) fn push(&mut self, row: &[Cell<'_>]) -> Result<()> {
        assert_eq!(row.len(), self.columns.len(), "a row has a cell for each column");
        self.columns.iter_mut().zip(row).try_for_each(|((entry, pending), cell)| pending.push(entry, *cell))?;
        if self.held() < ROWS_BYTES { Ok(()) } else { self.flush() }
    }

    fn held(&self) -> usize {
        self.columns.iter().map(|(_, pending)| pending.bytes).sum()
    }

    fn flush(&mut self) -> Result<()> {
        let path = self.writer.path.clone();
        self.writer
            .group(|position, column| self.columns[position].1.flush(column).map_err(|cause| failure(&path, cause)))
    }

    /// Ends the file, which is then ready to commit.
    pub(crate) fn finish(mut self) -> Result<W> {
        if self.held() > 0 {
            self.flush()?;
        }
        self.writer.finish()
    }
}
