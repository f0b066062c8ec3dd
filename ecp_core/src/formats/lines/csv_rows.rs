//! Turns the records of CSV into rows.

use std::borrow::Cow;

use csv::ByteRecord;

use super::block::Block;
use super::chunks::{Chunk, Framing, STRAY_QUOTE, is_blank};
use super::fields::Tag;
use super::vector::{self, Fault};
use crate::formats::text::Dialect;
use crate::id::whole_u64;

/// The columns that hold a vector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    Cell(usize),
    /// One for each dimension, in the order of the dimensions.
    Columns(Vec<usize>),
}

pub(super) struct CsvRows {
    pub(super) dialect: Dialect,
    pub(super) width: usize,
    pub(super) place: Place,
    pub(super) decimal_comma: bool,
    /// Whether spaces round a value are layout.
    pub(super) padded: bool,
    /// The position and the name of every other column, and the tag of its cells.
    pub(super) columns: Vec<(usize, String, Tag)>,
}

pub(super) fn framing(dialect: Dialect) -> Framing {
    if dialect.quoting { Framing::Quoted(dialect.delimiter) } else { Framing::Lines }
}

/// Visits the records of `chunk` that are not blank lines, each with its line and the offset at which it starts, until
/// `visit` returns false.
pub(super) fn each_record(chunk: &Chunk, dialect: Dialect, mut visit: impl FnMut(u64, usize, &ByteRecord) -> bool) {
    let (mut reader, mut record, mut line, mut counted) =
        (dialect.reader(&chunk.text[..]), ByteRecord::new(), chunk.line, 0);
    // Nothing can fail: the text is in memory, and records may have any length.
    while reader.read_byte_record(&mut record).unwrap_or(false) {
        let after_last = record.position().map_or(0, |position| position.byte() as usize);
        let start = after_last + chunk.text[after_last..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        line += memchr::memchr_iter(b'\n', &chunk.text[std::mem::replace(&mut counted, start)..start]).count() as u64;
        let is_spaces = record.len() == 1 && !record[0].is_empty() && is_blank(&record[0]);
        if !is_spaces && !visit(line, start, &record) {
            return;
        }
    }
}

/// A number as it would be written with a point.
pub(super) fn pointed(cell: &str, decimal_comma: bool) -> Cow<'_, str> {
    if decimal_comma { cell.replacen(',', ".", 1).into() } else { cell.into() }
}

impl CsvRows {
    pub(super) fn parse(&self, chunk: &Chunk, block: &mut Block) {
        let mut values = Vec::new();
        each_record(chunk, self.dialect, |line, _, record| {
            if is_blank(record.as_slice()) {
                block.push_blank(line);
            } else if self.is_comment(record) {
                return true;
            } else if let Some(row) = block.push(line, self.vector(record, &mut values).map(|()| &values[..])) {
                if matches!(self.place, Place::Columns(_)) && !self.columns.is_empty() {
                    block.sums.add(line, &values, self.columns.iter().map(|(at, ..)| &record[*at]));
                }
                for (at, name, tag) in &self.columns {
                    let (cell, bare) = (&record[*at], record[*at].trim_ascii());
                    let is_number = || std::str::from_utf8(bare).ok().and_then(whole_u64).is_some();
                    let cell = if bare.len() < cell.len() && (self.padded || is_number()) { bare } else { cell };
                    block.set(name, row..row + 1, if bare.is_empty() { Tag::Null } else { *tag }, cell);
                }
            }
            true
        });
    }

    /// `numpy.savetxt` writes them above and below a matrix. Where there are other columns, `#` may begin a value.
    fn is_comment(&self, record: &ByteRecord) -> bool {
        self.columns.is_empty() && record[0].starts_with(b"# ")
    }

    fn vector(&self, record: &ByteRecord, out: &mut Vec<f32>) -> Result<(), Fault> {
        if memchr::memchr(STRAY_QUOTE, record.as_slice()).is_some() {
            return Err("has a quote that is never closed, or a zero byte".into());
        } else if record.len() < self.width || !record.iter().skip(self.width).all(is_blank) {
            return Err(format!("has {} cells, not {}", record.len(), self.width));
        }
        // A whole record is checked far faster than each of its cells.
        let whole = std::str::from_utf8(record.as_slice()).ok();
        let cell = |at: usize| {
            let checked = whole.zip(record.range(at)).and_then(|(whole, range)| whole.get(range));
            checked.or_else(|| std::str::from_utf8(&record[at]).ok()).unwrap_or("\u{fffd}")
        };
        out.clear();
        match &self.place {
            Place::Cell(at) => vector::parse(cell(*at), out).map(drop),
            Place::Columns(all) => {
                vector::extend(out, || all.iter().map(|at| pointed(cell(*at).trim_ascii(), self.decimal_comma)))
            }
        }
    }
}
