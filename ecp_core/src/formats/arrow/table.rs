//! An Arrow table, in a file or in memory, as a container of arrays.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Schema};

use super::cells::{Cells, held_bytes};
use super::ipc::Ipc;
use super::node::Batches;
use super::record_batches::{NAME, checked, spill};
use super::schema::{Leaf, holds_bytes, items_of, leaves, number_of, scalar_of, tensor_shape};
use super::vectors::{TableColumn, Vectors};
use crate::error::{Result, invalid};
use crate::formats::array::{Array, Chunking, Container, Details, Entry, Metadata, PIECE, fixed_cells};
use crate::formats::file::InputFile;
use crate::formats::scalar::Scalar;
use crate::value::{CellSink, ValueKind};

pub(crate) struct ArrowTable {
    name: String,
    batches: Arc<dyn Batches>,
    ends: Arc<[usize]>,
    metadata: arrow_schema::Metadata,
    /// The key of an entry is its place in both.
    leaves: Vec<Leaf>,
    entries: Vec<Entry>,
}

impl ArrowTable {
    /// An IPC file or stream.
    pub(super) fn of_file(input: InputFile) -> Result<Self> {
        let (name, mut ipc) = (input.name().to_owned(), Ipc::parse(input)?);
        Self::new(name, &ipc.schema.clone(), std::mem::take(&mut ipc.ends), ipc)
    }

    /// Keeps every batch, and copies none.
    pub(crate) fn in_memory(reader: impl RecordBatchReader) -> Result<Self> {
        let (schema, batches) = (reader.schema(), checked(reader).collect::<Result<Vec<RecordBatch>>>()?);
        let end = |rows: &mut usize, batch: &RecordBatch| {
            *rows += batch.num_rows();
            Some(*rows)
        };
        Self::new(NAME.into(), &schema, batches.iter().scan(0, end).collect(), batches)
    }

    /// Copies the batches to a nameless file in `folder`.
    pub(crate) fn spilled(reader: impl RecordBatchReader, folder: &Path) -> Result<Self> {
        Self::of_file(spill(reader, folder)?)
    }

    fn new(name: String, schema: &Schema, ends: Vec<usize>, batches: impl Batches + 'static) -> Result<Self> {
        let (leaves, metadata) = (leaves(schema.fields()), schema.metadata.clone());
        let table = Self { name, batches: Arc::new(batches), ends: ends.into(), metadata, leaves, entries: Vec::new() };
        let entries = (0..table.leaves.len()).map(|key| table.entry(key)).collect::<Result<_>>()?;
        Ok(Self { entries, ..table })
    }

    fn column(&self, key: usize) -> TableColumn {
        TableColumn { batches: self.batches.clone(), ends: self.ends.clone(), leaf: self.leaves[key].clone() }
    }

    fn entry(&self, key: usize) -> Result<Entry> {
        let (Leaf { name, field, .. }, rows) = (&self.leaves[key], self.ends.last().map_or(0, |rows| *rows as u64));
        let Some(item) = items_of(field.data_type()) else {
            return Ok(Entry::new(name, vec![rows], scalar_of(field), key));
        };
        let (shape, scalar) = match (number_of(item), scalar_of(item)) {
            (Some(number), _) => {
                let row = match (tensor_shape(field), field.data_type()) {
                    (Some(shape), _) => shape,
                    (None, DataType::FixedSizeList(_, size)) => vec![(*size).max(0) as u64],
                    (None, _) if rows == 0 => vec![0],
                    (None, _) => vec![self.column(key).usual_length()? as u64],
                };
                ([&[rows], &row[..]].concat(), number)
            }
            (None, Scalar::Null) if rows == 0 => (vec![0, 0], Scalar::F32),
            (None, scalar @ (Scalar::Text | Scalar::Int(_) | Scalar::UInt(_) | Scalar::Null)) if !holds_bytes(item) => {
                (vec![rows], Scalar::List(scalar.into()))
            }
            (None, _) if holds_bytes(item) => (vec![rows], Scalar::Other("lists of bytes".into())),
            (None, scalar) => (vec![rows], Scalar::Other(format!("lists of {scalar}"))),
        };
        Ok(Entry::of_table(name, shape, scalar, key))
    }
}

impl Container for ArrowTable {
    fn name(&self) -> &str {
        &self.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self.entries.clone())
    }

    fn as_lists(&self, entry: &Entry) -> Option<Entry> {
        let is_ints = entry.shape.len() == 2 && entry.scalar.kind() == Some(ValueKind::Int);
        let (shape, scalar) = (vec![entry.rows() as u64], Scalar::List(entry.scalar.clone().into()));
        is_ints.then(|| Entry { shape, scalar, ..entry.clone() })
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        if self.has_cells_only(entry) {
            return Err(invalid!("{}: {entry} is not a column of lists", self.name));
        }
        Ok(Box::new(Vectors::new(self.column(entry.key), entry)))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        if !self.has_cells_only(entry) {
            return fixed_cells(&self.name, entry, self.open(entry)?.as_ref(), sink);
        }
        // An entry that is retyped as integers gives the ticks of its times.
        let (column, ticks) = (self.column(entry.key), !matches!(entry.scalar, Scalar::Time(_)));
        let mut cells = Cells::new(&self.name, &entry.name, ticks);
        (0..self.ends.len()).try_for_each(|batch| {
            column.scout(&self.name, batch);
            cells.stream(&column.leaf.field, &column.node(batch)?, 0..column.rows_of(batch).len(), sink)
        })
    }

    fn cells_bytes(&self, entry: &Entry) -> usize {
        let column = self.column(entry.key);
        // A batch that does not parse is reported when it is read.
        let each = (0..self.ends.len()).inspect(|batch| column.scout(&self.name, *batch));
        let each = each.filter_map(|batch| column.node(batch).ok());
        2 * PIECE + each.map(|node| held_bytes(&node)).max().unwrap_or(0)
    }

    fn header_bytes(&self) -> usize {
        self.batches.resident_bytes()
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        entry.shape.len() == 1
    }

    fn holds_bytes(&self, entry: &Entry) -> bool {
        holds_bytes(&self.leaves[entry.key].field)
    }

    fn metadata(&self) -> Metadata {
        as_json(&self.metadata)
    }

    fn details(&self, entry: &Entry) -> Details {
        let rows = Chunking::Pages(self.ends.clone()).rows();
        Details {
            chunks: rows.map(|rows| [&[rows as u64], &entry.shape[1..]].concat()),
            compression: self.batches.compression().map(str::to_owned),
            metadata: as_json(self.leaves[entry.key].field.metadata()),
        }
    }
}

fn as_json(metadata: &arrow_schema::Metadata) -> Metadata {
    metadata.iter().map(|(key, value)| (key.clone(), value.clone().into())).collect()
}
