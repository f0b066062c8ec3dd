//! Turns rows of cells into a stream of Arrow's record batches.

use std::fmt;
use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, Float32Builder, Float64Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
    TimestampNanosecondBuilder, UInt64Builder,
};
use arrow_array::{ArrayRef, ListArray, RecordBatch, RecordBatchReader};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};

use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::formats::{Scalar, ticks};
use crate::value::{Cell, List};

/// A batch ends once it takes about this much: enough for Arrow's kernels, and little beside any memory cap.
const BATCH_BYTES: usize = 2 * MIB;
/// The allowance for a cell, besides its text.
const CELL_BYTES: usize = 8;
const UTC: &str = "UTC";

enum Builder {
    Bool(BooleanBuilder),
    UInt(UInt64Builder),
    Int(Int64Builder),
    F32(Float32Builder),
    F64(Float64Builder),
    Nanos(TimestampNanosecondBuilder),
    /// With the nanoseconds in its tick.
    Micros(TimestampMicrosecondBuilder, u64),
    Text(StringBuilder),
    List(Box<Lists>),
}

struct Lists {
    items: Builder,
    /// Where each list begins among the items, and where the last one ends.
    offsets: Vec<i32>,
    valid: NullBufferBuilder,
}

impl Lists {
    fn push(&mut self, list: Option<List<'_>>) -> Option<usize> {
        let (mut end, mut bytes) = (*self.offsets.last()?, CELL_BYTES);
        let mut push = |item: Cell<'_>| {
            (end, bytes) = (end.checked_add(1)?, bytes + self.items.push(item)?);
            Some(())
        };
        list.iter().try_for_each(|list| list.try_for_each(|item| push(item).ok_or(()))).ok()?;
        self.offsets.push(end);
        self.valid.append(list.is_some());
        Some(bytes)
    }

    fn finish(&mut self) -> ListArray {
        let (items, offsets) = (self.items.finish(), std::mem::replace(&mut self.offsets, vec![0]));
        let field = Field::new_list_field(items.data_type().clone(), true);
        ListArray::new(field.into(), OffsetBuffer::new(offsets.into()), items, self.valid.finish())
    }
}

impl Builder {
    fn new(scalar: &Scalar) -> Self {
        match scalar {
            Scalar::Bool => Self::Bool(BooleanBuilder::new()),
            Scalar::UInt(_) => Self::UInt(UInt64Builder::new()),
            Scalar::Int(_) => Self::Int(Int64Builder::new()),
            Scalar::F32 => Self::F32(Float32Builder::new()),
            Scalar::F64 => Self::F64(Float64Builder::new()),
            Scalar::Time(1) => Self::Nanos(TimestampNanosecondBuilder::new().with_timezone(UTC)),
            Scalar::Time(tick) => Self::Micros(TimestampMicrosecondBuilder::new().with_timezone(UTC), *tick),
            Scalar::List(item) => Self::List(Box::new(Lists {
                items: Self::new(item),
                offsets: vec![0],
                valid: NullBufferBuilder::new(0),
            })),
            _ => Self::Text(StringBuilder::new()),
        }
    }

    /// Returns about the bytes that `cell` takes, or `None` if the column cannot hold it.
    fn push(&mut self, cell: Cell<'_>) -> Option<usize> {
        match (self, cell) {
            (Self::Bool(out), Cell::Bool(value)) => out.append_value(value),
            (Self::UInt(out), Cell::Int(value)) => out.append_value(value.try_into().ok()?),
            (Self::Int(out), Cell::Int(value)) => out.append_value(value.try_into().ok()?),
            (Self::F32(out), Cell::Float(value)) => out.append_value(value as f32),
            (Self::F64(out), Cell::Float(value)) => out.append_value(value),
            (Self::Nanos(out), Cell::Time(time)) => out.append_value(ticks(time, 1)?),
            (Self::Micros(out, tick), Cell::Time(time)) => out.append_value(ticks(time, *tick)?),
            (Self::Text(out), Cell::Text(text)) => {
                i32::try_from(out.values_slice().len() + text.len()).ok()?;
                out.append_value(text);
                return Some(CELL_BYTES + text.len());
            }
            (Self::List(out), Cell::List(list)) => return out.push(Some(list)),
            (Self::List(out), Cell::Null) => return out.push(None),
            (Self::Bool(out), Cell::Null) => out.append_null(),
            (Self::UInt(out), Cell::Null) => out.append_null(),
            (Self::Int(out), Cell::Null) => out.append_null(),
            (Self::F32(out), Cell::Null) => out.append_null(),
            (Self::F64(out), Cell::Null) => out.append_null(),
            (Self::Nanos(out), Cell::Null) => out.append_null(),
            (Self::Micros(out, _), Cell::Null) => out.append_null(),
            (Self::Text(out), Cell::Null) => out.append_null(),
            _ => return None,
        }
        Some(CELL_BYTES)
    }

    /// Takes the cells so far.
    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(out) => Arc::new(out.finish()),
            Self::UInt(out) => Arc::new(out.finish()),
            Self::Int(out) => Arc::new(out.finish()),
            Self::F32(out) => Arc::new(out.finish()),
            Self::F64(out) => Arc::new(out.finish()),
            Self::Nanos(out) => Arc::new(out.finish()),
            Self::Micros(out, _) => Arc::new(out.finish()),
            Self::Text(out) => Arc::new(out.finish()),
            Self::List(out) => Arc::new(out.finish()),
        }
    }
}

/// The rows of the next record batch.
pub(super) struct ArrowRows {
    schema: SchemaRef,
    columns: Vec<Builder>,
    bytes: usize,
}

impl ArrowRows {
    /// Adds a row: one cell for each column.
    pub(super) fn push<'c>(&mut self, row: impl Iterator<Item = Cell<'c>>) -> Result<()> {
        for ((column, field), cell) in self.columns.iter_mut().zip(self.schema.fields()).zip(row) {
            let misfit = || invalid!("a value of {:?} does not fit Arrow's type {}", field.name(), field.data_type());
            self.bytes += column.push(if cell.is_null() { Cell::Null } else { cell }).ok_or_else(misfit)?;
        }
        Ok(())
    }
}

/// Adds a row or a few, or returns false if none are left.
type Fill = dyn FnMut(&mut ArrowRows) -> Result<bool> + Send;

/// A table as Arrow's record batches. Text is `Utf8`, and times are timestamps in UTC.
///
/// `arrow_array::ffi_stream::FFI_ArrowArrayStream::new` turns it into an Arrow C stream.
pub struct ArrowStream {
    rows: ArrowRows,
    /// `None` once the rows have ended, or failed.
    fill: Option<Box<Fill>>,
}

impl ArrowStream {
    pub(super) fn new(
        names: Vec<String>,
        types: Vec<Scalar>,
        fill: impl FnMut(&mut ArrowRows) -> Result<bool> + Send + 'static,
    ) -> Result<Self> {
        if let Some(name) = names.iter().find(|name| name.contains('\0')) {
            return Err(invalid!("Arrow cannot name a column {name:?}; leave that field out"));
        }
        let mut columns: Vec<Builder> = types.iter().map(Builder::new).collect();
        let field =
            |(name, column): (String, &mut Builder)| Field::new(name, column.finish().data_type().clone(), true);
        let schema = Arc::new(Schema::new(names.into_iter().zip(&mut columns).map(field).collect::<Vec<_>>()));
        Ok(Self { rows: ArrowRows { schema, columns, bytes: 0 }, fill: Some(Box::new(fill)) })
    }
}

impl Iterator for ArrowStream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rows.bytes = 0;
        while self.rows.bytes < BATCH_BYTES
            && let Some(mut fill) = self.fill.take()
        {
            match fill(&mut self.rows) {
                Ok(more) => self.fill = more.then_some(fill),
                Err(error) => return Some(Err(ArrowError::ExternalError(error.into()))),
            }
        }
        let ArrowRows { schema, columns, bytes } = &mut self.rows;
        (*bytes > 0).then(|| RecordBatch::try_new(schema.clone(), columns.iter_mut().map(Builder::finish).collect()))
    }
}

impl RecordBatchReader for ArrowStream {
    fn schema(&self) -> SchemaRef {
        self.rows.schema.clone()
    }
}

impl fmt::Debug for ArrowStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowStream").field("schema", &self.rows.schema).finish_non_exhaustive()
    }
}
