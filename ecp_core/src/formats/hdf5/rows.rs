//! Reads the rows of an array out of its dataset.

use std::ops::Range;

use rust_hdf5::{FillTime, FillValue, H5Type};

use super::file::{File, failure};
use super::lists::Heap;
use super::stored::StoredDataset;
use super::tiles::tiles;
use super::view::{Field, View, ViewLayout};
use crate::error::Result;
use crate::formats::array::absent::FillWatch;
use crate::formats::array::tiles::Tiles;
use crate::formats::array::{Array, BadRow, Chunking, Entry, PIECE, ReadCost};
use crate::formats::file::{damaged, zeroed};
use crate::formats::scalar::Scalar;
use crate::formats::strided::Grid;

pub(super) struct DatasetRows {
    entry: Entry,
    layout: ViewLayout,
    pub(super) stored: StoredDataset,
    /// Whether the crate leaves the buffer as it was where nothing was written.
    unfilled: bool,
    watch: FillWatch,
    /// Where the values are, if the rows are lists.
    heap: Option<Heap>,
}

impl DatasetRows {
    pub(super) fn open(file: &File, view: View) -> Result<Self> {
        let View { entry, dataset, layout, .. } = view;
        entry.checked_bytes(&file.name)?;
        let stored = StoredDataset::open(file, &dataset, usize::from(layout == ViewLayout::Transposed))?;
        if matches!(layout, ViewLayout::Field(Field { at, .. }) if at + entry.row_bytes() > stored.row_bytes()) {
            return Err(damaged(&file.name, format_args!("{entry} does not fit in its records")));
        }
        let unfilled = matches!(stored.dataset.fill_time(), Ok(FillTime::Never))
            || matches!(stored.dataset.fill_value(), Ok(FillValue::Undefined));
        let heap = match layout {
            ViewLayout::Lists { big_endian } => Some(Heap::open(&stored, big_endian)?),
            _ => None,
        };
        Ok(Self { entry, layout, stored, unfilled, watch: FillWatch::default(), heap })
    }

    /// Rows that are read at once.
    fn step(&self) -> usize {
        PIECE / self.stored.row_bytes().max(1)
    }

    /// Fills `out` with the values of `rows` in the dataset's order.
    fn read_values(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        if self.unfilled {
            out.fill(0);
        }
        match self.entry.scalar.size() {
            1 => self.read_as::<u8>(rows, out),
            2 => self.read_as::<u16>(rows, out),
            4 => self.read_as::<u32>(rows, out),
            _ => self.read_as::<u64>(rows, out),
        }
    }

    /// Reads through `T`, which only gives the crate the size of a value.
    fn read_as<T: H5Type + bytemuck::Pod>(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let (StoredDataset { name, dataset, .. }, (starts, counts)) = (&self.stored, self.stored.slice(rows));
        let read = |values: &mut [T]| {
            match counts.is_empty() {
                true => dataset.read_raw_into(values),
                false => dataset.read_slice_into(values, &starts, &counts),
            }
            .map_err(|cause| failure(name, cause))
        };
        if let Ok(values) = bytemuck::try_cast_slice_mut(out) {
            return read(values);
        }
        let mut values = zeroed::<T>(out.len() / size_of::<T>(), name)?;
        read(&mut values).map(|()| out.copy_from_slice(bytemuck::cast_slice(&values)))
    }

    fn read_transposed(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let (size, mut columns) = (self.entry.scalar.size(), zeroed(out.len(), &self.stored.name)?);
        self.read_values(rows.clone(), &mut columns)?;
        let strides = [size, rows.len() * size].map(|stride| stride as isize);
        let grid = Grid { origin: 0, shape: [rows.len(), self.entry.width()], strides, size };
        grid.gather(&columns, out, self.entry.row_bytes());
        Ok(())
    }

    fn read_field(&self, field: Field, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let records = self.stored.bytes(rows)?;
        for (record, out) in records.chunks(self.stored.row_bytes()).zip(out.chunks_mut(self.entry.row_bytes())) {
            out.copy_from_slice(&record[field.at..][..out.len()]);
        }
        if field.big_endian {
            self.entry.scalar.swap_bytes(out);
        }
        if let (Scalar::PaddedUtf8(size), 0 | 2) = (&self.entry.scalar, field.padding) {
            for text in out.chunks_mut(*size) {
                let len = match field.padding {
                    0 => text.iter().position(|byte| *byte == 0).unwrap_or(text.len()),
                    _ => text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1),
                };
                text[len..].fill(0);
            }
        }
        Ok(())
    }
}

impl Array for DatasetRows {
    fn read(&self, rows: Range<usize>, mut out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        for piece in self.stored.chunking.split(rows, self.step()) {
            let part;
            (part, out) = out.split_at_mut(piece.len() * self.entry.row_bytes());
            if let Some(heap) = &self.heap {
                heap.read(&self.stored, &self.entry, piece, part, bad)?;
                continue;
            }
            match self.layout {
                ViewLayout::Transposed => self.read_transposed(piece, part)?,
                ViewLayout::Field(field) => self.read_field(field, piece, part)?,
                _ => self.read_values(piece, part)?,
            }
            self.watch.see(&self.entry, part);
        }
        Ok(())
    }

    fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        if self.watch.has_seen_fill() { self.stored.absent(rows) } else { Ok(Vec::new()) }
    }

    fn access(&self) -> ReadCost {
        let mut access = self.stored.access;
        if self.layout != ViewLayout::Whole {
            let rows = self.stored.chunking.largest_piece(self.step()).min(self.entry.rows());
            access.scratch = access.scratch.saturating_add(rows.saturating_mul(self.stored.row_bytes()));
        }
        if self.heap.is_some() {
            access.scratch = access.scratch.saturating_add(Heap::SCRATCH);
        }
        access
    }

    fn chunking(&self) -> Chunking {
        self.stored.chunking.clone()
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        tiles(&self.stored, self.layout, &self.entry)
    }
}
