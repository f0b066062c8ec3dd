//! Reads a column of lists as a matrix, straight from its buffer of values.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use parking_lot::Mutex;

use super::compressed::DECODER_BYTES;
use super::node::{Batches, Bitmap, Node, is_valid};
use super::schema::{Leaf, items_of};
use crate::budget::MIB;
use crate::error::Result;
use crate::formats::array::lists::SAMPLED_LISTS;
use crate::formats::array::tiles::{NO_TILE, Tiles};
use crate::formats::array::{Array, BadRow, Chunking, Entry, PIECE, ReadCost, split};
use crate::formats::place::{SCOUTS, Survey};
use crate::formats::votes::commonest;

/// Threads take a compressed batch each if none is larger than this. Through a larger one they read in turns.
const LARGEST_WHOLE: usize = 4 * MIB;
/// Rows whose offsets are held at once, as stored and twice as numbers.
const STEP: usize = PIECE / 32;

/// One column of every batch.
pub(super) struct TableColumn {
    pub(super) batches: Arc<dyn Batches>,
    /// The row at which each batch ends.
    pub(super) ends: Arc<[usize]>,
    pub(super) leaf: Leaf,
}

impl TableColumn {
    pub(super) fn rows_of(&self, batch: usize) -> Range<usize> {
        batch.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[batch]
    }

    pub(super) fn node(&self, batch: usize) -> Result<Node> {
        Ok(self.batches.column(batch, self.leaf.path[0])?.descend(&self.leaf.path[1..]))
    }

    /// At every so many batches of a `file` at a URL, starts to fetch the column's part of the next few.
    pub(super) fn scout(&self, file: &str, batch: usize) {
        /// Of each buffer. The rest follows as it is read.
        const FIRST_BYTES: u64 = 64 << 10;
        if batch.is_multiple_of(SCOUTS) && crate::storage::is_url(file.as_ref()) {
            Survey::current().scout(&Vec::from_iter(batch..self.ends.len().min(batch + SCOUTS)), |batch| {
                self.node(*batch).map(|node| node.buffers.iter().for_each(|buffer| buffer.expect(0..FIRST_BYTES)))
            });
        }
    }

    /// The commonest length among the first lists that have items.
    pub(super) fn usual_length(&self) -> Result<usize> {
        let mut lengths = Vec::new();
        for batch in 0..self.ends.len() {
            let node = self.node(batch)?;
            for rows in split(0..self.rows_of(batch).len(), |start| start + SAMPLED_LISTS) {
                let (valid, offsets) = (node.valid(rows.clone())?, node.offsets(self.leaf.field.data_type(), rows)?);
                let lists = offsets.windows(2).enumerate().filter(|(place, _)| is_valid(&valid, *place));
                lengths.extend(lists.map(|(_, ends)| ends[1] - ends[0]).filter(|length| *length > 0));
                if lengths.len() >= SAMPLED_LISTS {
                    return Ok(commonest(lengths).unwrap_or(1));
                }
            }
        }
        Ok(commonest(lengths).unwrap_or(1))
    }
}

pub(super) struct Vectors {
    column: TableColumn,
    dim: usize,
    size: usize,
    /// Whether the values are booleans of a bit each, which are read as bytes.
    is_packed: bool,
    /// The batch that was read last, whose decoders stand where the next read will start.
    last: Mutex<Option<(usize, Arc<Node>)>>,
    cost: ReadCost,
}

impl Vectors {
    pub(super) fn new(column: TableColumn, entry: &Entry) -> Self {
        let decoders = if column.batches.compression().is_some() { DECODER_BYTES } else { 0 };
        let longest = Chunking::Pages(column.ends.clone()).rows().unwrap_or(0);
        let cost = match decoders > 0 && longest.saturating_mul(entry.row_bytes()) > LARGEST_WHOLE {
            true => ReadCost { sequential: true, resident: decoders, scratch: PIECE },
            false => ReadCost {
                scratch: PIECE + decoders.min(2 * longest.saturating_mul(entry.row_bytes())),
                ..ReadCost::default()
            },
        };
        let is_packed =
            items_of(column.leaf.field.data_type()).is_some_and(|item| *item.data_type() == DataType::Boolean);
        Self { column, dim: entry.width(), size: entry.scalar.size(), is_packed, last: Mutex::default(), cost }
    }

    fn node(&self, batch: usize) -> Result<Arc<Node>> {
        if let Some((_, node)) = self.last.lock().as_ref().filter(|(last, _)| *last == batch) {
            return Ok(node.clone());
        }
        let node = Arc::new(self.column.node(batch)?);
        *self.last.lock() = Some((batch, node.clone()));
        Ok(node)
    }

    /// Reads `rows` of a batch. Returns the place among them of each that holds no vector, and why.
    fn read_batch(&self, node: &Node, rows: Range<usize>, out: &mut [u8]) -> Result<Vec<(usize, String)>> {
        let (valid, offsets) = (node.valid(rows.clone())?, node.offsets(self.column.leaf.field.data_type(), rows)?);
        let (items, row_bytes) = (&node.children[0], self.dim * self.size);
        let (mut faults, mut place) = (Vec::new(), 0);
        let fault = |place: usize| match offsets[place + 1] - offsets[place] {
            _ if !is_valid(&valid, place) => Some("is null".to_owned()),
            0 => Some("is an empty list".to_owned()),
            length => (length != self.dim).then(|| format!("has length {length}, not {}", self.dim)),
        };
        while place + 1 < offsets.len() {
            let end = (place..offsets.len() - 1).find(|place| fault(*place).is_some()).unwrap_or(offsets.len() - 1);
            if end == place {
                faults.extend(fault(place).map(|reason| (place, reason)));
                place += 1;
                continue;
            }
            if let Some(present) = items.valid(offsets[place]..offsets[end])? {
                let lacks = |row: &usize| present.slice((row - place) * self.dim, self.dim).count_set_bits() < self.dim;
                faults.extend((place..end).filter(lacks).map(|row| (row, "holds a null value".to_owned())));
            }
            let run = &mut out[place * row_bytes..end * row_bytes];
            if self.is_packed {
                let bitmap = Bitmap { bytes: items.buffers[0].clone(), first: items.first_bit };
                for (start, run) in (offsets[place]..).step_by(PIECE).zip(run.chunks_mut(PIECE)) {
                    let bits = bitmap.read(start..start + run.len())?;
                    run.iter_mut().zip(&bits).for_each(|(byte, bit)| *byte = bit.into());
                }
            } else {
                items.buffers[0].read_at((offsets[place] * self.size) as u64, run)?;
            }
            place = end;
        }
        faults.iter().for_each(|(place, _)| out[place * row_bytes..][..row_bytes].fill(0));
        Ok(faults)
    }
}

impl Array for Vectors {
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let (ends, row_bytes) = (&self.column.ends, self.dim * self.size);
        let batch_of = |row: usize| ends.partition_point(|end| *end <= row);
        for piece in split(rows.clone(), |start| ends[batch_of(start)].min(start + STEP)) {
            let batch = batch_of(piece.start);
            let first = self.column.rows_of(batch).start;
            let out = &mut out[(piece.start - rows.start) * row_bytes..][..piece.len() * row_bytes];
            let faults = self.read_batch(&*self.node(batch)?, piece.start - first..piece.end - first, out)?;
            bad.extend(faults.into_iter().map(|(place, reason)| BadRow { row: piece.start + place, reason }));
        }
        Ok(())
    }

    fn expect(&self, rows: Range<usize>) {
        let batch_of = |row: usize| self.column.ends.partition_point(|end| *end <= row);
        let batches = Vec::from_iter(batch_of(rows.start)..batch_of(rows.end).min(self.column.ends.len() - 1) + 1);
        Survey::current().scout(&batches, |batch| {
            let (node, own) = (self.column.node(*batch).ok()?, self.column.rows_of(*batch));
            let [start, end] = [rows.start, rows.end].map(|row| {
                (row.saturating_sub(own.start) * self.dim * self.size) as u64 / if self.is_packed { 8 } else { 1 }
            });
            node.children.first()?.buffers.first().map(|values| values.expect(start..end))
        });
    }

    fn access(&self) -> ReadCost {
        self.cost
    }

    fn chunking(&self) -> Chunking {
        match self.column.batches.compression() {
            Some(_) if !self.cost.sequential => Chunking::Pages(self.column.ends.clone()),
            _ => Chunking::None,
        }
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        let (mut all, row_bytes) = (Vec::new(), self.dim * self.size);
        for batch in 0..self.column.ends.len() {
            let node = self.column.node(batch)?;
            for rows in split(0..self.column.rows_of(batch).len(), |start| start + STEP) {
                let offsets = node.offsets(self.column.leaf.field.data_type(), rows)?;
                let starts = offsets.windows(2).map(|ends| Some(ends[0]).filter(|first| ends[1] - first == self.dim));
                for run in Vec::from_iter(starts).chunk_by(|a, b| a.is_some() == b.is_some()) {
                    let (values, at) = (&node.children[0].buffers[0], (run[0].unwrap_or(0) * self.size) as u64);
                    let tile = Tiles::single(values, at, [run.len(), self.dim], row_bytes)?;
                    Tiles { offsets: run[0].map_or(vec![NO_TILE].into(), |_| tile.offsets), ..tile }
                        .append_to(&mut all);
                }
            }
        }
        Ok(all)
    }
}
