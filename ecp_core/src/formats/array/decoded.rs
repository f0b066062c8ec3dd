//! A container whose arrays are read as their attributes say: unpacked, with missing values, and as times.

use std::ops::Range;
use std::path::PathBuf;

use super::encoding::Encoding;
use super::tiles::{Tiles, not_in_place};
use super::{Array, BadRow, Chunking, Container, Details, Entry, Metadata, PIECE, ReadCost, fixed_cells};
use crate::error::{Result, invalid};
use crate::formats::file::{damaged, zeroed};
use crate::formats::scalar::Scalar;
use crate::value::{Cell, CellSink, ValueKind};

const OUT_OF_RANGE: &str = "holds a time that is out of range";

/// A container that gives stored values, and finds each of its arrays by name.
pub(crate) trait HasConventions: Container {
    /// The attributes that say what an array's values mean.
    fn conventions(&self, entry: &Entry) -> Metadata;
}

pub(crate) struct Decoded<C>(pub(crate) C);

impl<C: HasConventions> Decoded<C> {
    fn encoding(&self, stored: &Entry) -> Option<Encoding> {
        Encoding::of(&stored.scalar, &self.0.conventions(stored))
    }

    fn decoded(&self, stored: Entry) -> Entry {
        match self.encoding(&stored) {
            Some(encoding) => Entry { scalar: encoding.decoded, ..stored },
            None => stored,
        }
    }

    /// The array that `entry` is decoded from.
    fn stored(&self, entry: &Entry) -> Result<(Entry, Option<Encoding>)> {
        let stored = self.0.find(&entry.name).filter(|stored| stored.shape == entry.shape);
        let found = stored.map(|stored| (stored.clone(), self.encoding(&stored)));
        let same = |(stored, encoding): &(Entry, Option<Encoding>)| {
            entry.scalar == *encoding.as_ref().map_or(&stored.scalar, |encoding| &encoding.decoded)
        };
        found.filter(same).ok_or_else(|| damaged(self.name(), format_args!("{entry} has gone")))
    }
}

impl<C: HasConventions> Container for Decoded<C> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        Ok(self.0.entries()?.into_iter().map(|stored| self.decoded(stored)).collect())
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.0.find(name).map(|stored| self.decoded(stored))
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        let (stored, encoding) = self.stored(entry)?;
        let array = self.0.open(&stored)?;
        Ok(match encoding {
            Some(encoding) => Box::new(DecodedValues { file: self.name().into(), entry: stored, array, encoding }),
            None => array,
        })
    }

    /// Times that are asked for as `Int(8)` come as the counts that are stored.
    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let is_time = |own: &Entry| entry.scalar == Scalar::Int(8) && matches!(own.scalar, Scalar::Time(_));
        let times = self.find(&entry.name).filter(is_time);
        let (stored, encoding) = self.stored(times.as_ref().unwrap_or(entry))?;
        let Some(encoding) = encoding.map(|encoding| if times.is_some() { encoding.counting() } else { encoding })
        else {
            let (Some(_), Scalar::Time(tick)) = (times, &stored.scalar) else { return self.0.cells(entry, sink) };
            return self.0.cells(&stored, &mut |cell| match cell {
                Cell::Time(time) => sink(Cell::Int(time.unix_nanos() / i128::from(*tick))),
                _ => sink(cell),
            });
        };
        let mut count = 0;
        let mut decode = |cell: Cell<'_>| {
            let row = count / entry.width();
            count += 1;
            let far = || invalid!("{}: row {row} of {entry} {OUT_OF_RANGE}; give it a _FillValue", self.name());
            sink(encoding.decode(cell).ok_or_else(far)?)
        };
        if encoding.stored == stored.scalar {
            return self.0.cells(&stored, &mut decode);
        }
        let array = self.0.open(&stored)?;
        fixed_cells(self.name(), &Entry { scalar: encoding.stored.clone(), ..stored }, array.as_ref(), &mut decode)
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        // Floats and times have a value of their own for what is missing.
        entry.shape.len() == 1
            && matches!(entry.scalar.kind(), Some(ValueKind::Int | ValueKind::Bool | ValueKind::Text))
            && (self.0.has_cells_only(entry)
                || self.stored(entry).is_ok_and(|(_, encoding)| encoding.is_some_and(|found| found.has_markers())))
    }

    fn data_paths(&self, entry: &Entry) -> Vec<PathBuf> {
        self.0.data_paths(entry)
    }

    fn metadata(&self) -> Metadata {
        self.0.metadata()
    }

    fn details(&self, entry: &Entry) -> Details {
        self.0.details(entry)
    }
}

/// The decoded values of an open array.
struct DecodedValues {
    file: String,
    /// As it is stored.
    entry: Entry,
    array: Box<dyn Array>,
    encoding: Encoding,
}

impl DecodedValues {
    /// Writes the value that `stored` stands for, or says why there is none.
    #[inline]
    fn decode(&self, stored: &[u8], out: &mut [u8], text: &mut String) -> Result<(), &'static str> {
        let cell = self.encoding.stored.cell(stored, text).and_then(|cell| self.encoding.decode(cell));
        match (cell.ok_or(OUT_OF_RANGE)?, &self.encoding.decoded) {
            (Cell::Float(value), Scalar::F64) => out.copy_from_slice(&value.to_le_bytes()),
            (Cell::Bool(value), _) => out[0] = value.into(),
            (Cell::Time(time), Scalar::Time(tick)) => {
                let ticks = i64::try_from(time.unix_nanos() / i128::from(*tick)).map_err(|_| OUT_OF_RANGE)?;
                out.copy_from_slice(&ticks.to_le_bytes());
            }
            (Cell::Null, Scalar::Time(_)) => out.copy_from_slice(&i64::MIN.to_le_bytes()),
            // In every float type, a value with all its bits set is NaN.
            (Cell::Null, scalar) if scalar.kind() == Some(ValueKind::Float) => out.fill(0xff),
            (Cell::Null, _) => return Err("holds the value that its _FillValue or missing_value marks as missing"),
            _ => out.copy_from_slice(stored),
        }
        Ok(())
    }

    fn piece_rows(&self) -> usize {
        self.chunking().largest_piece(PIECE / self.entry.row_bytes().max(1)).min(self.entry.rows())
    }
}

impl Array for DecodedValues {
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let (row_bytes, size, mut text) = (self.entry.row_bytes(), self.encoding.decoded.size(), String::new());
        if out.is_empty() {
            return Ok(());
        }
        let mut buffer = zeroed::<u8>(self.piece_rows().min(rows.len()) * row_bytes, &self.file)?;
        let mut out = out.chunks_exact_mut(self.entry.width() * size);
        for piece in self.chunking().split(rows, PIECE / row_bytes) {
            let stored = &mut buffer[..piece.len() * row_bytes];
            self.array.read(piece.clone(), stored, bad)?;
            for ((row, stored), out) in piece.zip(stored.chunks_exact(row_bytes)).zip(&mut out) {
                let mut values = stored.chunks_exact(self.entry.scalar.size()).zip(out.chunks_exact_mut(size));
                if let Err(reason) = values.try_for_each(|(stored, out)| self.decode(stored, out, &mut text)) {
                    out.fill(0);
                    bad.push(BadRow { row, reason: reason.into() });
                }
            }
        }
        Ok(())
    }

    fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        self.array.absent(rows)
    }

    fn expect(&self, rows: Range<usize>) {
        self.array.expect(rows);
    }

    fn access(&self) -> ReadCost {
        let access = self.array.access();
        ReadCost { scratch: access.scratch.saturating_add(self.piece_rows() * self.entry.row_bytes()), ..access }
    }

    fn chunking(&self) -> Chunking {
        self.array.chunking()
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        if self.encoding.is_scaled() {
            Err(not_in_place("they are packed with a scale and an offset"))
        } else {
            self.array.tiles()
        }
    }
}
