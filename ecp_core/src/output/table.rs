//! A matrix and its columns, as the rest of the library hands them to the writers.

use std::path::Path;
use std::rc::Rc;

use super::options::{WriteOptions, WriteSummary};
use super::target::Target;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::formats::array::ReadCost;
use crate::formats::array::{CellSink, Entry};
use crate::formats::batches::Rows;
use crate::formats::item::{Item, Values};
use crate::formats::scalar::Scalar;
use crate::formats::times::MICROSECOND;
use crate::value::{Cell, ValueKind};

#[derive(Debug, Clone)]
pub(crate) struct MatrixSpec {
    pub(crate) name: String,
    pub(crate) dim: usize,
    pub(crate) dtype: EmbeddingDtype,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnType {
    U64,
    I64,
    F64,
    /// Floats that arrived in this type. They are written in it, unless one of them has more digits.
    Narrow(EmbeddingDtype),
    Bool,
    Text,
    /// Counted in ticks of this many nanoseconds. For a [`Table`], the writer chooses the tick.
    Time(u64),
}

impl ColumnType {
    pub(crate) fn scalar(self) -> Scalar {
        match self {
            Self::U64 => Scalar::UInt(8),
            Self::I64 => Scalar::Int(8),
            Self::F64 => Scalar::F64,
            Self::Bool => Scalar::Bool,
            Self::Text => Scalar::Text,
            Self::Time(tick) => Scalar::Time(tick),
            Self::Narrow(dtype) => dtype.into(),
        }
    }
}

impl From<ValueKind> for ColumnType {
    fn from(kind: ValueKind) -> Self {
        match kind {
            ValueKind::Bool => Self::Bool,
            ValueKind::Int => Self::I64,
            ValueKind::Float => Self::F64,
            ValueKind::Text => Self::Text,
            ValueKind::Time => Self::Time(MICROSECOND),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ColumnSpec {
    pub(crate) name: String,
    pub(crate) kind: ColumnType,
    /// Whether it may hold nulls.
    pub(crate) nullable: bool,
}

/// Rows to write: an optional matrix, and any number of columns of the same length.
///
/// An npy file holds the matrix, or with none the last column; the other columns go in files beside it.
pub(crate) trait Table: Sync {
    fn rows(&self) -> usize;

    fn matrix(&self) -> Option<MatrixSpec>;

    /// Fills `out` with rows `start..end` of the matrix, little-endian. Several threads call it at once.
    fn read_rows(&self, start: usize, end: usize, out: &mut [u8]) -> Result<()>;

    fn columns(&self) -> Vec<ColumnSpec> {
        Vec::new()
    }

    /// Streams rows `start..end` of one of [`columns`](Self::columns). A column may be read several times.
    fn read_column(
        &self,
        column: usize,
        _start: usize,
        _end: usize,
        _f: &mut dyn FnMut(Cell<'_>) -> Result<()>,
    ) -> Result<()> {
        Err(invalid!("there is no column {column}"))
    }

    /// Keys and values for the formats that have metadata. The user's own replace them.
    fn metadata(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The memory that the table holds, and that one [`read_rows`](Self::read_rows) takes.
    fn access(&self) -> ReadCost {
        ReadCost::default()
    }

    /// The end of a batch of about `rows` that begins at `start`.
    fn batch_end(&self, start: usize, rows: usize) -> usize {
        start + rows
    }
}

/// Writes `table` in the format that the extension of `output` names.
pub(crate) fn write_table(table: &dyn Table, output: &Path, options: &WriteOptions) -> Result<WriteSummary> {
    let (target, rows) = (Target::of(output)?, table.rows() as u64);
    let matrix = table.matrix().map(|MatrixSpec { name, dim, dtype }| Item {
        entry: Entry::new(&name, vec![rows, dim as u64], dtype.into(), 0),
        values: Values::Rows(Box::new(move || {
            Ok(Rows {
                name: format!("the array {name:?}"),
                scalar: dtype.into(),
                width: dim,
                access: table.access(),
                read: Box::new(|rows, out| table.read_rows(rows.start, rows.end, out)),
                batch_end: Box::new(|start, rows| table.batch_end(start, rows)),
            })
        })),
    });
    let columns = table.columns().into_iter().enumerate().map(|(column, ColumnSpec { name, kind, nullable })| {
        let read = move |rows: std::ops::Range<usize>, sink: CellSink<'_>| {
            table.read_column(column, rows.start, rows.end, sink)
        };
        Item {
            entry: Entry::new(name, vec![rows], kind.scalar(), 0),
            values: Values::Cells { read: Rc::new(read), nullable },
        }
    });
    // Whatever follows the first two arrays is an attribute, which an earlier output may lack.
    target.write(matrix.into_iter().chain(columns).collect(), 2, table.metadata(), output, options)
}
