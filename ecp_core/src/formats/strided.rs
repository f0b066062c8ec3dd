//! Reads an array whose values lie at regular strides: the reader under npy, safetensors, torch and GGUF.

use std::ops::Range;

use super::array::tiles::{BY_COLUMN, Tiles, not_in_place};
use super::array::{Array, BadRow, Chunking, Entry, PIECE, ReadCost};
use super::file::InputFile;
use super::scalar::Scalar;
use crate::error::{EcpError, Result};

/// Reading through a gap this short is cheaper than another call to the system.
const SMALL_GAP: usize = 4096;

/// Where the values of a block of rows lie in a buffer. Strides are in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) origin: usize,
    pub(crate) shape: [usize; 2],
    pub(crate) strides: [isize; 2],
    pub(crate) size: usize,
}

impl Grid {
    /// Copies the values from `from` to rows that start `pitch` bytes apart in `out`.
    pub(crate) fn gather(self, from: &[u8], out: &mut [u8], pitch: usize) {
        // A constant size lets each copy compile to one move.
        match self.size {
            1 => self.gather_values(1, from, out, pitch),
            2 => self.gather_values(2, from, out, pitch),
            4 => self.gather_values(4, from, out, pitch),
            8 => self.gather_values(8, from, out, pitch),
            size => self.gather_values(size, from, out, pitch),
        }
    }

    #[inline(always)]
    fn gather_values(self, size: usize, from: &[u8], out: &mut [u8], pitch: usize) {
        let [row_stride, column_stride] = self.strides;
        for row in 0..self.shape[0] {
            let mut at = self.origin.wrapping_add_signed(row as isize * row_stride);
            let out = &mut out[row * pitch..][..self.shape[1] * size];
            if column_stride == size as isize {
                out.copy_from_slice(&from[at..at + out.len()]);
                continue;
            }
            for value in out.chunks_exact_mut(size) {
                value.copy_from_slice(&from[at..at + size]);
                at = at.wrapping_add_signed(column_stride);
            }
        }
    }
}

/// An array in a file.
pub(crate) struct Strided {
    /// From the first value to the last.
    data: InputFile,
    scalar: Scalar,
    big_endian: bool,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Strided {
    /// An array in C order that starts at byte `at`.
    pub(crate) fn packed(input: &InputFile, at: u64, entry: &Entry, big_endian: bool) -> Result<Self> {
        let data = input.window(at, entry.checked_bytes(input.name())?)?;
        let (shape, strides) = ([entry.rows(), entry.width()], [entry.row_bytes(), entry.scalar.size()]);
        Ok(Self { data, scalar: entry.scalar.clone(), big_endian, shape, strides })
    }

    /// An array with no gaps that starts at byte `at`, in Fortran order or else in C order.
    pub(crate) fn in_order(input: &InputFile, at: u64, entry: &Entry, fortran: bool, big_endian: bool) -> Result<Self> {
        if !fortran {
            return Self::packed(input, at, entry, big_endian);
        }
        let strides =
            entry.shape.iter().scan(1u64, |next, axis| Some(std::mem::replace(next, next.saturating_mul(*axis))));
        Self::new(input, at, entry, &strides.collect::<Vec<_>>(), big_endian)
    }

    /// An array that starts at byte `at`, with a stride in values for each axis.
    pub(crate) fn new(input: &InputFile, at: u64, entry: &Entry, strides: &[u64], big_endian: bool) -> Result<Self> {
        if entry.checked_bytes(input.name())? == 0 {
            return Self::packed(input, 0, entry, big_endian);
        }
        // The axes after the first must walk like one. An axis of one value has no stride that matters.
        let inner: Vec<_> = entry.shape.iter().zip(strides).skip(1).filter(|(len, _)| **len > 1).collect();
        if inner.windows(2).any(|pair| pair[1].0.checked_mul(*pair[1].1) != Some(*pair[0].1)) {
            let name = input.name();
            return Err(EcpError::Unsupported(format!("{name}: {entry} is not in C order; save a contiguous copy")));
        }
        let size = entry.scalar.size();
        let shape = [entry.rows(), entry.width()];
        let row_stride = if shape[0] > 1 { strides[0] } else { shape[1] as u64 };
        let strides = [row_stride, inner.last().map_or(1, |(_, stride)| **stride)];
        let strides = strides.map(|stride| (stride as usize).saturating_mul(size));
        let reach = |axis: usize| (shape[axis] - 1).saturating_mul(strides[axis]);
        let data = input.window(at, reach(0).saturating_add(reach(1)).saturating_add(size) as u64)?;
        Ok(Self { data, scalar: entry.scalar.clone(), big_endian, shape, strides })
    }

    /// Reads the first `columns` values of `rows` into rows that start `pitch` bytes apart in `out`.
    pub(crate) fn read_block(&self, rows: Range<usize>, columns: usize, out: &mut [u8], pitch: usize) -> Result<()> {
        let size = self.scalar.size();
        if rows.is_empty() || columns * size == 0 {
            return Ok(());
        }
        if self.strides == [pitch, size] && pitch == columns * size {
            self.data.read_at((rows.start * pitch) as u64, &mut out[..rows.len() * pitch])?;
        } else {
            self.read_tiles(rows.start * self.strides[0], [rows.len(), columns], out, pitch)?;
        }
        if self.big_endian {
            out.chunks_mut(pitch).take(rows.len()).for_each(|row| self.scalar.swap_bytes(&mut row[..columns * size]));
        }
        Ok(())
    }

    /// The axis along which values lie closer together.
    fn minor_axis(&self) -> usize {
        usize::from(self.strides[1] <= self.strides[0] || self.shape[0] == 1)
    }

    /// Reads lines along the minor axis, in file order and a bufferful at a time, and gathers the values from them.
    fn read_tiles(&self, origin: usize, shape: [usize; 2], out: &mut [u8], pitch: usize) -> Result<()> {
        let (size, minor) = (self.scalar.size(), self.minor_axis());
        let (step, line_step) = (self.strides[minor], self.strides[1 - minor]);
        let run = (PIECE / step.max(1)).clamp(1, shape[minor]);
        let span = (run - 1) * step + size;
        let joined = run == shape[minor] && line_step <= span + SMALL_GAP;
        // Lines read apart are padded, so that a power-of-two length does not map them all to one cache set.
        let buffer_step = if joined { line_step } else { span + 64 };
        let most_lines = if minor == 0 { 64 } else { usize::MAX };
        let lines = (PIECE / buffer_step.max(span)).clamp(1, shape[1 - minor].min(most_lines));
        let mut buffer = vec![0; (lines - 1) * buffer_step + span];
        for line in (0..shape[1 - minor]).step_by(lines) {
            for first in (0..shape[minor]).step_by(run) {
                let (lines, run) = (lines.min(shape[1 - minor] - line), run.min(shape[minor] - first));
                let (at, span) = (origin + line * line_step + first * step, (run - 1) * step + size);
                let (reads, len) = if joined { (1, (lines - 1) * line_step + span) } else { (lines, span) };
                for read in 0..reads {
                    self.data.read_at((at + read * line_step) as u64, &mut buffer[read * buffer_step..][..len])?;
                }
                let by_axis = |major, along| if minor == 1 { [major, along] } else { [along, major] };
                let [row, column] = by_axis(line, first);
                let strides = by_axis(buffer_step, step).map(|stride| stride as isize);
                let grid = Grid { origin: 0, shape: by_axis(lines, run), strides, size };
                grid.gather(&buffer, &mut out[row * pitch + column * size..], pitch);
            }
        }
        Ok(())
    }
}

impl Array for Strided {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        self.read_block(rows, self.shape[1], out, self.shape[1] * self.scalar.size())
    }

    /// A stored zip member is checked by the read of its last byte. A deflated one would lose its place in the stream.
    fn verify(&self, _: usize) -> Result<()> {
        let last = self.data.len().checked_sub(1).filter(|_| !self.data.sequential());
        last.map_or(Ok(()), |last| self.data.array_at::<1>(last).map(drop))
    }

    fn expect(&self, rows: Range<usize>) {
        let lines = if self.minor_axis() == 1 { 1 } else { self.shape[1] };
        for line in (0..lines).map(|line| line * self.strides[1]) {
            self.data.expect((line + rows.start * self.strides[0]) as u64..(line + rows.end * self.strides[0]) as u64);
        }
    }

    fn access(&self) -> ReadCost {
        const INFLATER: usize = 256 << 10;
        let (size, sequential) = (self.scalar.size(), self.data.sequential());
        let packed = self.strides == [self.shape[1] * size, size];
        ReadCost {
            sequential,
            resident: usize::from(sequential) * INFLATER,
            scratch: if packed { 0 } else { PIECE + size },
        }
    }

    fn chunking(&self) -> Chunking {
        // Any row of a compressed stream of columns needs the whole stream, so it is all one chunk.
        if self.data.sequential() && self.minor_axis() == 0 {
            Chunking::Encoded(self.shape[0].max(1))
        } else {
            Chunking::None
        }
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        if self.shape[1] > 1 && self.strides[1] != self.scalar.size() {
            return Err(not_in_place(if self.minor_axis() == 0 { BY_COLUMN } else { "their values lie apart" }));
        }
        let mut tiles = Tiles::single(&self.data, 0, self.shape, self.strides[0])?;
        tiles.tiling.big_endian = self.big_endian;
        Ok(vec![tiles])
    }
}
