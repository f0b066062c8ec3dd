//! One column of one record batch, as the buffers that hold it.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_schema::DataType;

use crate::error::Result;
use crate::formats::file::{InputFile, damaged};

/// The record batches of a table.
pub(super) trait Batches: Send + Sync {
    /// The column of the schema's field number `field`.
    fn column(&self, batch: usize, field: usize) -> Result<Node>;

    fn resident_bytes(&self) -> usize {
        0
    }

    /// The codec of the first batch that has one.
    fn compression(&self) -> Option<&'static str> {
        None
    }
}

/// A bit for each row, from the one at `first`.
pub(super) struct Bitmap {
    pub(super) bytes: InputFile,
    pub(super) first: usize,
}

impl Bitmap {
    pub(super) fn read(&self, rows: Range<usize>) -> Result<BooleanBuffer> {
        let bits = self.first + rows.start..self.first + rows.end;
        let bytes = self.bytes.vec_at((bits.start / 8) as u64, (bits.end.div_ceil(8) - bits.start / 8) as u64)?;
        Ok(BooleanBuffer::new(Buffer::from_vec(bytes), bits.start % 8, rows.len()))
    }
}

pub(super) struct Node {
    /// The table, for messages.
    pub(super) file: Arc<str>,
    pub(super) len: usize,
    /// A row is null if any of these says so: its own, and those of the structs around it.
    pub(super) validity: Vec<Bitmap>,
    /// Those that follow the validity in Arrow's layout of the type.
    pub(super) buffers: Vec<InputFile>,
    /// Where booleans begin in their buffer.
    pub(super) first_bit: usize,
    pub(super) children: Vec<Node>,
    /// The values that keys stand for, end to end.
    pub(super) dictionary: Vec<DictionaryPart>,
}

#[derive(Clone)]
pub(super) struct DictionaryPart {
    /// Tells it from the table's other parts, so that one that many batches share is decoded once.
    pub(super) origin: Vec<usize>,
    pub(super) values: Arc<Node>,
}

impl Node {
    /// The field of nested structs that `path` leads to.
    pub(super) fn descend(self, path: &[usize]) -> Self {
        path.iter().fold(self, |mut parent, place| {
            let mut child = parent.children.swap_remove(*place);
            child.validity.extend(parent.validity);
            child
        })
    }

    /// Which of `rows` are not null, unless all are. It fails if the column does not have them.
    pub(super) fn valid(&self, rows: Range<usize>) -> Result<Option<BooleanBuffer>> {
        if rows.end > self.len {
            return Err(damaged(&self.file, "a column is shorter than its record batch"));
        }
        let each = self.validity.iter().map(|bitmap| bitmap.read(rows.clone())).collect::<Result<Vec<_>>>()?;
        Ok(each.into_iter().reduce(|all, one| &all & &one))
    }

    /// The part of the first buffer that has `size` bytes for each of `rows`.
    pub(super) fn fixed(&self, rows: Range<usize>, size: usize) -> Result<Vec<u8>> {
        self.buffers[0].vec_at(rows.start.saturating_mul(size) as u64, rows.len().saturating_mul(size) as u64)
    }

    /// Where each of `rows` begins among the items of a list or the bytes of text, and where the last one ends.
    pub(super) fn offsets(&self, data_type: &DataType, rows: Range<usize>) -> Result<Vec<usize>> {
        /// More than a batch holds, and few enough that no count of bytes overflows.
        const MOST_ITEMS: i64 = 1 << 56;
        let bounds = rows.start..rows.end + 1;
        let offsets: Vec<i64> = match data_type {
            DataType::FixedSizeList(_, size) => bounds.map(|row| (row as i64).saturating_mul((*size).into())).collect(),
            DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary => {
                self.fixed(bounds, 8)?.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)).collect()
            }
            _ => self.fixed(bounds, 4)?.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes).into()).collect(),
        };
        if offsets[0] < 0 || !offsets.is_sorted() || offsets[rows.len()] > MOST_ITEMS {
            return Err(damaged(&self.file, "the offsets of a column are out of order"));
        }
        Ok(offsets.into_iter().map(|offset| offset as usize).collect())
    }
}

/// Whether the row at `place` is valid, given what [`Node::valid`] returned.
pub(super) fn is_valid(valid: &Option<BooleanBuffer>, place: usize) -> bool {
    valid.as_ref().is_none_or(|valid| valid.value(place))
}
