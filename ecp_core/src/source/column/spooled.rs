//! Columns that arrive once, a value at a time, and wait on disk.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use strum::VariantArray;

use super::{Column, Inner, Values};
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::storage::Spill;
use crate::value::{Cell, CellSink, ValueKind};

/// Enough to spread the cost of a write, and little even for a thousand columns.
const BLOCK_BYTES: usize = 16 << 10;
/// A value is a tag, a length and its stored bytes. The tag is its kind's place in the list of kinds, or one of these.
const NULL: u8 = u8::MAX;
/// An id that is too large for an attribute of type int.
const UNSIGNED: u8 = NULL - 1;
const HEAD_BYTES: usize = 1 + size_of::<u32>();

/// One file for the blocks of any number of columns, with its length.
#[derive(Clone)]
pub(crate) struct ColumnSpill(Arc<(Spill, AtomicU64)>);

impl ColumnSpill {
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        Spill::in_folder(folder).map(Self::from)
    }
}

impl From<Spill> for ColumnSpill {
    fn from(file: Spill) -> Self {
        Self(Arc::new((file, AtomicU64::new(0))))
    }
}

/// The values so far of one column.
pub(crate) struct SpooledColumn {
    /// For messages.
    name: String,
    /// The type that its floats were held in, unless that is f64.
    precision: Option<EmbeddingDtype>,
    spill: ColumnSpill,
    /// The offset and length of each block in the spill with the row after it, and the values that follow the last.
    blocks: Vec<(u64, usize, usize)>,
    tail: Vec<u8>,
    len: usize,
    kind: Option<ValueKind>,
    /// The kind of a value that shows none, such as blank text, for a column that has no other.
    fallback: Option<ValueKind>,
    /// The narrow types that hold every float so far.
    exact_in: Vec<EmbeddingDtype>,
}

impl SpooledColumn {
    /// The tail, which grows by doubling, and its copy in a [`Column`].
    pub(crate) const RESIDENT_BYTES: usize = 3 * BLOCK_BYTES;

    pub(crate) fn new(spill: ColumnSpill, name: String) -> Self {
        let (precision, blocks, tail, len, kind, fallback) = Default::default();
        let exact_in = vec![EmbeddingDtype::F32, EmbeddingDtype::F16, EmbeddingDtype::Bf16];
        Self { name, precision, spill, blocks, tail, len, kind, fallback, exact_in }
    }

    pub(crate) fn push(&mut self, cell: Cell<'_>) -> Result<()> {
        let (start, kind) = (self.tail.len(), ValueKind::of(cell));
        // A list with an item of another type has no stored form.
        if let Some(kind) = kind.filter(|kind| kind.item().is_some() && kind.losslessly(cell, None).is_none()) {
            return Err(invalid!("{}: row {} is {cell}, {}; correct it", self.name, self.len, kind.fault(cell).0));
        }
        self.tail.extend([0; HEAD_BYTES]);
        self.tail[start] = match (cell, kind) {
            (Cell::Int(number), _) if number > i64::MAX.into() => {
                self.tail.extend(number.to_le_bytes());
                UNSIGNED
            }
            (_, Some(kind)) => {
                kind.rules().encode(cell, &mut self.tail);
                kind as u8
            }
            (_, None) => NULL,
        };
        let length = u32::try_from(self.tail.len() - start - HEAD_BYTES)
            .map_err(|_| invalid!("{}: row {} is too long; shorten it", self.name, self.len))?;
        self.tail[start + 1..][..size_of::<u32>()].copy_from_slice(&length.to_le_bytes());
        self.note(cell, kind);
        if self.tail.len() >= BLOCK_BYTES {
            let (file, end) = &*self.spill.0;
            let offset = end.fetch_add(self.tail.len() as u64, Ordering::Relaxed);
            file.write_at(offset, &self.tail)?;
            self.blocks.push((offset, std::mem::take(&mut self.tail).len(), self.len));
        }
        Ok(())
    }

    fn note(&mut self, cell: Cell<'_>, kind: Option<ValueKind>) {
        self.len += 1;
        match kind {
            // Where kinds clash, the first stands, and whoever stores the column reports the value that differs.
            Some(kind) if cell.shows_type() => {
                self.kind = Some(self.kind.map_or(kind, |first| first.common(kind).unwrap_or(first)));
            }
            _ if !cell.is_null() => {
                self.fallback = self.fallback.into_iter().chain(kind).max_by_key(|kind| kind.item().is_some());
            }
            _ => {}
        }
        if let Cell::Float(value) = cell {
            self.exact_in.retain(|dtype| {
                let (mut stored, mut back) = ([0; size_of::<f32>()], [0.0]);
                dtype.narrow(&[value as f32], &mut stored[..dtype.size()]);
                dtype.widen(&stored[..dtype.size()], &mut back);
                value.is_nan() || f64::from(back[0]) == value
            });
        }
    }

    /// Appends every value of `more`.
    pub(crate) fn extend(&mut self, more: &Column) -> Result<()> {
        self.precision = more.precision().or(self.precision);
        more.stream(more.kind().unwrap_or(ValueKind::Text), &mut |cell| self.push(cell))
    }

    /// Streams the values of `rows`, and reads only the blocks that hold them.
    pub(super) fn read(&self, rows: Range<usize>, sink: CellSink<'_>) -> Result<()> {
        let (before, rest) = self.blocks.split_at(self.blocks.partition_point(|(.., end)| *end <= rows.start));
        let (mut row, mut block) = (before.last().map_or(0, |(.., end)| *end), Vec::new());
        let mut if_wanted = |cell: Cell<'_>| {
            row += 1;
            if rows.contains(&(row - 1)) { sink(cell) } else { Ok(()) }
        };
        for (offset, len, end) in rest {
            block.resize(*len, 0);
            self.spill.0.0.read_at(*offset, &mut block)?;
            each_cell(&block, &mut if_wanted)?;
            if *end >= rows.end {
                return Ok(());
            }
        }
        each_cell(&self.tail, &mut if_wanted)
    }

    /// The values so far.
    pub(crate) fn column(&self) -> Column {
        let (spill, blocks, tail) = (self.spill.clone(), self.blocks.clone(), self.tail.clone());
        let values = Values::Memory(Arc::new(move |sink| {
            let mut block = Vec::new();
            for (offset, len, _) in &blocks {
                block.resize(*len, 0);
                spill.0.0.read_at(*offset, &mut block)?;
                each_cell(&block, sink)?;
            }
            each_cell(&tail, sink)
        }));
        let (kind, precision) =
            (self.kind.or(self.fallback), self.precision.filter(|dtype| self.exact_in.contains(dtype)));
        let (name, len, given) = (self.name.clone(), self.len, None);
        Column(Arc::new(Inner { name, len, kind, given, precision, values }))
    }
}

fn each_cell(mut block: &[u8], sink: CellSink<'_>) -> Result<()> {
    while let Some(([tag, length @ ..], rest)) = block.split_first_chunk::<HEAD_BYTES>() {
        let cell = rest.split_at_checked(u32::from_le_bytes(*length) as usize).and_then(|(bytes, rest)| {
            block = rest;
            match *tag {
                NULL => Some(Cell::Null),
                UNSIGNED => Some(Cell::Int(i128::from_le_bytes(bytes.try_into().ok()?))),
                _ => ValueKind::VARIANTS.get(usize::from(*tag))?.rules().decode(bytes),
            }
        });
        sink(cell.ok_or_else(|| invalid!("a spill file was damaged; check the disk, and run the job again"))?)?;
    }
    Ok(())
}
