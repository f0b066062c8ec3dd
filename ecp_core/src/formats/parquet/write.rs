//! Writes Parquet: a matrix as a column of lists, beside flat columns.

use std::path::{Path, PathBuf};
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
use crate::error::{EcpError, Result, invalid};
use crate::formats::Format;
use crate::formats::array::{Entry, split};
use crate::formats::batches::Job;
use crate::formats::item::{Item, Values, number_bits};
use crate::formats::scalar::Scalar;
use crate::formats::times::MICROSECOND;
use crate::output::claim::Claim;
use crate::output::file::OutputFile;
use crate::output::layout::Layout;
use crate::output::options::WriteOptions;
use crate::output::table::ColumnSpec;
use crate::output::target::Pairs;
use crate::value::Cell;

const GROUP_BYTES: usize = 128 * MIB;
const GROUP_ROWS: usize = 1 << 20;

type Outcome<T = ()> = std::result::Result<T, ParquetError>;

struct Writer {
    path: PathBuf,
    file: SerializedFileWriter<OutputFile>,
}

impl Writer {
    /// An entry with two axes becomes a column of lists.
    fn create<'e>(claim: &Claim, entries: impl Iterator<Item = &'e Entry>, metadata: &Pairs) -> Result<Self> {
        let path = claim.path();
        let pairs = metadata.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())).collect();
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(Some(pairs));
        let (mut fields, failed) = (Vec::new(), |cause| failure(path, cause));
        for entry in entries {
            if entry.shape.len() == 1 {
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
        let file = SerializedFileWriter::new(OutputFile::open(claim)?, schema.into(), properties.build().into())
            .map_err(failed)?;
        Ok(Self { path: path.into(), file })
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

    fn finish(self) -> Result<OutputFile> {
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
    /// The definition level of a value in a list, both being optional.
    const PRESENT: i16 = 3;
    let step = ((1 << 14) / entry.width()).max(1);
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

/// The cells of a flat column that are not yet written.
#[derive(Default)]
struct Pending {
    definitions: Vec<i16>,
    numbers: Vec<u64>,
    texts: Vec<ByteArray>,
    /// About the memory that they take.
    bytes: usize,
}

impl Pending {
    fn push(&mut self, entry: &Entry, cell: Cell<'_>) -> Result<()> {
        match cell {
            Cell::Null => {}
            Cell::Text(text) if entry.scalar == Scalar::Text => {
                self.texts.push(text.into());
                self.bytes += text.len() + 64;
            }
            _ => self
                .numbers
                .push(number_bits(cell, &entry.scalar).ok_or_else(|| invalid!("{entry} cannot hold {cell:?}"))?),
        }
        self.definitions.push((cell != Cell::Null).into());
        self.bytes += 10;
        Ok(())
    }

    fn flush(&mut self, column: &mut ColumnWriter<'_>) -> Outcome {
        let Self { definitions, numbers, texts, .. } = std::mem::take(self);
        let definitions = Some(&definitions[..]);
        match column {
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(bytemuck::cast_slice(&numbers), definitions, None)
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
            ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&texts, definitions, None),
            _ => Err(ParquetError::NYI("a column of this type".into())),
        }
        .map(drop)
    }
}

/// Writes items that have the same number of rows.
pub(crate) fn write(job: &Job<'_>, items: &[Item<'_>], metadata: &Pairs, claim: &Claim) -> Result<u64> {
    let mut writer = Writer::create(claim, items.iter().map(|item| &item.entry), metadata)?;
    let failed = |cause| failure(claim.path(), cause);
    let matrix = match &items[0].values {
        Values::Rows(open) => Some(open()?),
        Values::Cells { .. } => None,
    };
    let step = (GROUP_BYTES / items[0].entry.row_bytes().max(1)).clamp(1, GROUP_ROWS);
    for rows in split(items[0].all_rows(), |start| {
        matrix.as_ref().map_or(start + step, |matrix| (matrix.batch_end)(start, step))
    }) {
        writer.group(|position, column| {
            let (item, mut pending) = (&items[position], Pending::default());
            if let Some(matrix) = matrix.as_ref().filter(|_| position == 0) {
                return matrix.pump(job, rows.clone(), &item.entry.scalar, &mut |bytes| {
                    write_lists(column, &item.entry, bytes).map_err(failed)
                });
            }
            item.cells(job, rows.clone(), &mut |cell| {
                pending.push(&item.entry, cell)?;
                if pending.bytes < MIB / 4 { Ok(()) } else { pending.flush(column).map_err(failed) }
            })?;
            pending.flush(column).map_err(failed)
        })?;
    }
    writer.finish()?.commit()
}

/// A Parquet file of flat columns, to which rows are added one at a time. It holds at most about 12 MiB.
pub(crate) struct ParquetRows {
    writer: Writer,
    columns: Vec<(Entry, Pending)>,
}

impl ParquetRows {
    /// An earlier output has the columns that come before the first nullable one.
    pub(crate) fn create(path: &Path, columns: &[ColumnSpec], options: &WriteOptions) -> Result<Self> {
        if let Some((_, twice)) =
            columns.iter().enumerate().find(|(at, column)| columns[..*at].iter().any(|other| other.name == column.name))
        {
            return Err(invalid!("{}: two columns would be named {:?}; leave one out", path.display(), twice.name));
        }
        let entries = columns.iter().map(|column| Entry::new(&column.name, vec![0], column.kind.scalar(), 0));
        let essential = columns.iter().take_while(|column| !column.nullable).count();
        let layout = Layout { format: Format::Parquet, arrays: entries.clone().collect(), essential };
        let claim = layout.claim(path, options)?;
        let columns: Vec<_> = entries.map(|entry| (entry, Pending::default())).collect();
        Ok(Self { writer: Writer::create(&claim, columns.iter().map(|(entry, _)| entry), &[])?, columns })
    }

    /// Adds a row: one cell for each column.
    pub(crate) fn push(&mut self, row: &[Cell<'_>]) -> Result<()> {
        assert_eq!(row.len(), self.columns.len(), "a row has a cell for each column");
        self.columns.iter_mut().zip(row).try_for_each(|((entry, pending), cell)| pending.push(entry, *cell))?;
        if self.held() < 4 * MIB { Ok(()) } else { self.flush() }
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
    pub(crate) fn finish(mut self) -> Result<OutputFile> {
        if self.held() > 0 {
            self.flush()?;
        }
        self.writer.finish()
    }
}

fn failure(path: &Path, cause: ParquetError) -> EcpError {
    EcpError::Store { context: format!("{}: cannot write", path.display()), source: cause.into() }
}
