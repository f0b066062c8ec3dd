//! One attribute of a table, in layers: the column that came with the rows, and over it those that updates wrote.
//!
//! Invariant: a row's value is that of the newest layer which has the row, or null if none does.

use std::iter::Peekable;
use std::ops::Range;

use roaring::RoaringBitmap;

use super::layer::{Layer, Sought};
use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;
use crate::value::{Cell, CellSink};

/// The most bytes of an update that are read ahead while a column streams, so that a read serves many rows.
const AHEAD_BYTES: usize = 64 << 10;
/// As many fixed values as fit in those.
const AHEAD_ROWS: u64 = 4096;

#[derive(Default)]
pub(super) struct StoredAttribute {
    pub(super) column: Option<Layer>,
    /// Oldest first, each with the place of its unit among the table's updates.
    pub(super) updates: Vec<(usize, Layer)>,
}

impl StoredAttribute {
    pub(super) fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.column.iter().chain(self.updates_from(0))
    }

    pub(super) fn updates_from(&self, first: usize) -> impl DoubleEndedIterator<Item = &Layer> {
        self.updates.iter().filter(move |(place, _)| *place >= first).map(|(_, layer)| layer)
    }

    #[inline]
    pub(super) fn cell<'a>(&'a self, row: u32, buffer: &'a mut AlignedBytes) -> Result<Cell<'a>> {
        let layer = self.updates_from(0).rfind(|layer| layer.rows.contains(row)).or(self.column.as_ref());
        layer.map_or(Ok(Cell::Null), |layer| layer.cell(row, buffer))
    }

    /// Streams the values of `rows`, which must lie in the table.
    pub(super) fn for_each(&self, rows: Range<u32>, visit: CellSink<'_>) -> Result<()> {
        let stream = |visit: CellSink<'_>| match &self.column {
            Some(layer) => layer.column.for_each(layer.place_of(rows.start)..layer.place_of(rows.end), visit),
            None => rows.clone().try_for_each(|_| visit(Cell::Null)),
        };
        let (mut updated, mut numbers) = (Updated::new(self.updates_from(0), rows.clone()), rows.clone());
        if updated.next_row.is_none() {
            return stream(visit);
        }
        stream(&mut |cell| if numbers.next() == updated.next_row { visit(updated.take()?) } else { visit(cell) })
    }

    /// Those of the table's `rows` whose value `passes`.
    pub(super) fn matching(
        &self,
        rows: Range<u32>,
        sought: Sought<'_>,
        passes: &impl Fn(Cell<'_>) -> bool,
    ) -> Result<RoaringBitmap> {
        let mut found = RoaringBitmap::new();
        match &self.column {
            Some(layer) => found = layer.matching(sought, passes)?,
            None if passes(Cell::Null) => _ = found.insert_range(rows),
            None => {}
        }
        for layer in self.updates_from(0) {
            layer.cover(&mut found);
            found |= layer.matching(sought, passes)?;
        }
        Ok(found)
    }
}

/// The values that some updates give to a run of rows, in the order of the rows.
pub(super) struct Updated<'a> {
    readers: Vec<Reader<'a>>,
    /// The row whose value [`Self::take`] gives.
    pub(super) next_row: Option<u32>,
}

impl<'a> Updated<'a> {
    /// The layers come oldest first.
    pub(super) fn new(layers: impl Iterator<Item = &'a Layer>, rows: Range<u32>) -> Self {
        let reader = |layer: &'a Layer| Reader {
            layer,
            rows: layer.rows.range(rows.clone()).peekable(),
            places: layer.place_of(rows.start)..layer.place_of(rows.end),
            first: 0,
            extents: Vec::new(),
            bytes: Vec::new(),
        };
        let mut readers: Vec<_> = layers.map(reader).collect();
        Self { next_row: readers.iter_mut().filter_map(|reader| reader.rows.peek().copied()).min(), readers }
    }

    pub(super) fn take(&mut self) -> Result<Cell<'_>> {
        let (row, mut newest) = (self.next_row.take(), None);
        for reader in &mut self.readers {
            let place = reader.rows.next_if(|own| Some(*own) == row).and_then(|_| reader.places.next());
            self.next_row = self.next_row.into_iter().chain(reader.rows.peek().copied()).min();
            newest = place.map(|place| (reader, place)).or(newest);
        }
        newest.map_or(Ok(Cell::Null), |(reader, place)| reader.cell(place))
    }
}

/// Reads one layer ahead, since a column only pushes its values and several must be read side by side.
struct Reader<'a> {
    layer: &'a Layer,
    /// The rows still to come, and their places in the column.
    rows: Peekable<roaring::bitmap::Iter<'a>>,
    places: Range<u64>,
    /// The values held, from place `first` on: where each is in `bytes`, or `None` for null.
    first: u64,
    extents: Vec<Option<Range<usize>>>,
    bytes: Vec<u8>,
}

impl Reader<'_> {
    fn cell(&mut self, place: u64) -> Result<Cell<'_>> {
        if place >= self.first + self.extents.len() as u64 {
            self.read_from(place)?;
        }
        let Some(extent) = self.extents[(place - self.first) as usize].clone() else { return Ok(Cell::Null) };
        self.layer.kind.decode(&self.bytes[extent], |cell| cell.ok_or_else(|| self.layer.column.damaged()))
    }

    fn read_from(&mut self, place: u64) -> Result<()> {
        self.first = place;
        self.extents.clear();
        self.bytes.clear();
        let read = self.layer.column.for_each(place..self.places.end.min(place + AHEAD_ROWS), &mut |cell| {
            let start = self.bytes.len();
            self.layer.kind.rules().encode(cell, &mut self.bytes);
            self.extents.push((cell != Cell::Null).then_some(start..self.bytes.len()));
            if self.bytes.len() < AHEAD_BYTES { Ok(()) } else { Err(EcpError::Cancelled) }
        });
        if matches!(read, Err(EcpError::Cancelled)) { Ok(()) } else { read }
    }
}
