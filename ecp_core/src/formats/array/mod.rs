//! What every format provides: a container of named arrays, each read by ranges of rows.

#[cfg(any(feature = "hdf5", feature = "zarr"))]
pub(crate) mod absent;
#[cfg(any(feature = "hdf5", feature = "zarr"))]
pub(crate) mod decoded;
#[cfg(any(feature = "hdf5", feature = "zarr"))]
pub(crate) mod encoding;
#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(crate) mod lists;
#[cfg(any(feature = "arrow", feature = "parquet"))]
pub(crate) mod logical;
pub(crate) mod tiles;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use self::tiles::{Tiles, not_in_place};
use super::file::{damaged, zeroed};
use super::scalar::Scalar;
use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::value::CellSink;

/// The size of the buffers through which readers decode.
pub(crate) const PIECE: usize = MIB / 2;
/// The most axes an array may have.
pub(crate) const MAX_RANK: usize = 64;
/// The most arrays a file may list.
pub(crate) const MAX_ARRAYS: usize = 200_000;
/// More bytes than any file or memory holds. Sizes are kept below it, so that a sum of a few does not overflow.
pub(crate) const BEYOND_ANY_CAP: usize = 1 << 60;
/// The longest text value, in bytes.
pub(crate) const MAX_TEXT: u64 = MIB as u64;

pub(crate) type Metadata = serde_json::Map<String, serde_json::Value>;
/// A row that holds no vector. It is read as zeros.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BadRow {
    pub(crate) row: usize,
    /// Completes "row 3 ...", as in "is null".
    pub(crate) reason: String,
}

/// What reading costs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReadCost {
    /// Whether reading out of order is costly.
    pub(crate) sequential: bool,
    /// Bytes that the open source holds.
    pub(crate) resident: usize,
    /// The most bytes that one read allocates.
    pub(crate) scratch: usize,
}

/// Where an array can be split between reads without decoding anything twice.
#[derive(Debug, Clone, Default)]
pub(crate) enum Chunking {
    /// Anywhere.
    #[default]
    None,
    /// Anywhere, though it is stored in chunks of this many rows.
    #[cfg_attr(not(any(feature = "hdf5", feature = "zarr")), expect(dead_code))]
    Plain(usize),
    /// At multiples of this many rows.
    Encoded(usize),
    /// At these rows, which ascend and end with the row count.
    #[cfg_attr(not(any(feature = "arrow", feature = "parquet")), expect(dead_code))]
    Pages(Arc<[usize]>),
}

impl Chunking {
    /// Rows in a chunk, or in the largest if they differ.
    pub(crate) fn rows(&self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Plain(rows) | Self::Encoded(rows) => Some(*rows),
            Self::Pages(ends) => ends.windows(2).map(|pair| pair[1] - pair[0]).chain(ends.first().copied()).max(),
        }
    }

    /// The last boundary in `start + 1..=wish`, or else the first one after that.
    pub(crate) fn end(&self, start: usize, wish: usize) -> usize {
        let (below, above) = match self {
            Self::None => (wish, wish),
            Self::Plain(rows) => (wish / rows * rows, wish),
            Self::Encoded(rows) => (wish / rows * rows, (wish / rows + 1).saturating_mul(*rows)),
            Self::Pages(ends) => {
                let next = ends.partition_point(|end| *end <= wish);
                (ends[..next].last().copied().unwrap_or(0), ends.get(next).copied().unwrap_or(wish))
            }
        };
        if below > start { below } else { above }
    }

    /// Cuts `rows` at boundaries into pieces of about `step` rows.
    pub(crate) fn split(&self, rows: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
        split(rows.clone(), move |start| match start.saturating_add(step.max(1)) {
            wish if wish >= rows.end => rows.end,
            wish => self.end(start, wish),
        })
    }

    /// The most rows in a piece that [`split`](Self::split) makes.
    pub(crate) fn largest_piece(&self, step: usize) -> usize {
        let chunk = if matches!(self, Self::Plain(_)) { None } else { self.rows() };
        chunk.unwrap_or(1).max(step)
    }
}

/// Cuts `rows` into pieces, each ending where `end` says for its start.
pub(crate) fn split(mut rows: Range<usize>, end: impl Fn(usize) -> usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = (!rows.is_empty()).then(|| rows.start..end(rows.start).min(rows.end))?;
        rows.start = piece.end;
        Some(piece)
    })
}

/// An array as its file's header describes it.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// Empty for the one array of a file that names none.
    pub(crate) name: String,
    pub(crate) shape: Vec<u64>,
    pub(crate) scalar: Scalar,
    /// The container's own handle on the array.
    pub(crate) key: usize,
    /// Whether this is only another name for an array of the same file.
    pub(crate) alias: bool,
    /// What its file was parsed into, with the memory that takes. While it is held, the file is not parsed again.
    pub(crate) held: Option<(Arc<dyn std::any::Any + Send + Sync>, usize)>,
}

impl Entry {
    pub(crate) fn new(name: impl Into<String>, shape: Vec<u64>, scalar: Scalar, key: usize) -> Self {
        Self { name: name.into(), shape, scalar, key, alias: false, held: None }
    }

    /// A table's column. Lists of about one boolean are neither rows of bits nor a flat column.
    #[cfg(any(feature = "parquet", feature = "arrow"))]
    pub(crate) fn of_table(name: impl Into<String>, shape: Vec<u64>, scalar: Scalar, key: usize) -> Self {
        match (&shape[..], &scalar) {
            (&[rows, 0 | 1], Scalar::Bool) if rows > 0 => {
                Self::new(name, vec![rows], Scalar::Other("lists of bool".into()), key)
            }
            _ => Self::new(name, shape, scalar, key),
        }
    }

    pub(crate) fn rows(&self) -> usize {
        self.shape.first().map_or(1, |rows| *rows as usize)
    }

    /// Values in a row: the product of all axes but the first.
    pub(crate) fn width(&self) -> usize {
        self.shape.iter().skip(1).fold(1, |width, axis| width.saturating_mul(*axis as usize))
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.width().saturating_mul(self.scalar.size())
    }

    /// Bytes in the whole array. Once this has succeeded, no offset within the array overflows.
    pub(crate) fn checked_bytes(&self, file: &str) -> Result<u64> {
        if self.rows().max(1).saturating_mul(self.row_bytes().max(self.width()).max(1)) < BEYOND_ANY_CAP {
            Ok((self.rows() * self.row_bytes()) as u64)
        } else {
            Err(damaged(file, format_args!("no file could hold {self}")))
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str("an array (")?,
            name => write!(f, "{name:?} (")?,
        }
        for (index, axis) in self.shape.iter().enumerate() {
            write!(f, "{axis}{}", if index + 1 < self.shape.len() { " x " } else { " " })?;
        }
        write!(f, "{})", self.scalar)
    }
}

/// How an array is stored, for people.
#[derive(Debug, Default)]
pub(crate) struct Details {
    pub(crate) chunks: Option<Vec<u64>>,
    pub(crate) compression: Option<String>,
    pub(crate) metadata: Metadata,
}

/// An open array of fixed-size values.
pub(crate) trait Array: Send + Sync {
    /// Fills `out` with `rows` in C order, little-endian. The caller has checked the range and the length.
    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()>;

    /// The runs of `rows`, in order, of which no value is stored, and to which [`read`](Self::read) has just given the
    /// fill value.
    fn absent(&self, _rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        Ok(Vec::new())
    }

    /// Makes the checks on `row` that a read of only some rows leaves undone, such as that of the whole array's checksum.
    fn verify(&self, _row: usize) -> Result<()> {
        Ok(())
    }

    /// Says that `rows` will soon be read. It matters only for files at URLs.
    fn expect(&self, _rows: Range<usize>) {}

    fn access(&self) -> ReadCost;

    fn chunking(&self) -> Chunking {
        Chunking::None
    }

    /// Where all its rows lie, in order, or else the error of [`not_in_place`]. It must have rows.
    fn tiles(&self) -> Result<Vec<Tiles>> {
        Err(not_in_place("their format does not keep each row as plain values"))
    }
}

/// An open file.
pub(crate) trait Container {
    /// The file's path, for messages.
    fn name(&self) -> &str;

    fn entries(&self) -> Result<Vec<Entry>>;

    /// The array with exactly this name, where finding it is cheaper than listing all.
    fn find(&self, _name: &str) -> Option<Entry> {
        None
    }

    /// Opens an array whose values have a fixed size.
    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>>;

    /// Streams the values of an array in C order.
    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        fixed_cells(self.name(), entry, self.open(entry)?.as_ref(), sink)
    }

    /// The memory that [`cells`](Self::cells) takes, where that follows from the file.
    fn cells_bytes(&self, entry: &Entry) -> usize {
        let bytes = |array: Box<dyn Array>| {
            let (cost, rows) = (array.access(), array.chunking().rows().unwrap_or(0).min(entry.rows()));
            cost.resident.saturating_add(cost.scratch).saturating_add(rows.saturating_mul(entry.row_bytes()))
        };
        if entry.row_bytes() == 0 && entry.scalar != Scalar::Text { 0 } else { self.open(entry).map_or(0, bytes) }
    }

    /// The array as a column of [`Scalar::List`], which [`cells`](Self::cells) streams, if it is stored as lists that
    /// an attribute can hold.
    fn as_lists(&self, _entry: &Entry) -> Option<Entry> {
        None
    }

    /// What the values of a column spell, if they are text with no type of its own. They can then be streamed as
    /// [`Scalar::Text`].
    fn spelling(&self, _entry: &Entry) -> Option<super::text::spelling::Seen> {
        None
    }

    /// Where `row` is in a text file, as in `line 7`.
    fn locate(&self, _row: usize) -> Option<String> {
        None
    }

    /// Whether the file calls the array's text bytes, which are as likely to be images.
    fn holds_bytes(&self, _entry: &Entry) -> bool {
        false
    }

    /// Whether the array is among "all the columns".
    fn is_attribute(&self, entry: &Entry) -> bool {
        let is_flat = matches!(entry.shape[..], [_] | [_, 1]) && !matches!(entry.scalar, Scalar::Other(_));
        // Lists of bytes are vectors.
        let is_lists = || entry.scalar.embedding().is_none() && self.as_lists(entry).is_some();
        !entry.alias && !self.holds_bytes(entry) && (is_flat || is_lists())
    }

    /// What a later module that made this container wants back from it.
    fn as_any(&self) -> Option<&dyn std::any::Any> {
        None
    }

    /// The column that holds the rows' ids even if none is asked for, as `NAME` or `NAME:TYPE`.
    fn own_ids(&self) -> Option<String> {
        None
    }

    /// The memory that opening the file took, where its header is large enough to matter.
    fn header_bytes(&self) -> usize {
        0
    }

    /// Whether the array can be read only by [`cells`](Self::cells). Only such arrays hold nulls.
    fn has_cells_only(&self, _entry: &Entry) -> bool {
        false
    }

    /// The files and folders that hold an array's values, if they are not just the file that was opened.
    fn data_paths(&self, _entry: &Entry) -> Vec<PathBuf> {
        Vec::new()
    }

    fn metadata(&self) -> Metadata {
        Metadata::new()
    }

    fn details(&self, _entry: &Entry) -> Details {
        Details::default()
    }
}

/// Streams the values of an array of fixed-size values.
pub(crate) fn fixed_cells(file: &str, entry: &Entry, array: &dyn Array, sink: CellSink<'_>) -> Result<()> {
    if entry.checked_bytes(file)? == 0 {
        return Ok(());
    }
    let (mut text, mut bad, chunking) = (String::new(), Vec::new(), array.chunking());
    for rows in chunking.split(0..entry.rows(), PIECE / entry.row_bytes()) {
        let mut bytes = zeroed(rows.len() * entry.row_bytes(), file)?;
        if crate::storage::is_url(file.as_ref()) {
            array.expect(rows.start..entry.rows().min(rows.end + rows.len()));
        }
        array.read(rows.clone(), &mut bytes, &mut bad)?;
        refuse_bad_rows(file, &bad)?;
        for (index, value) in bytes.chunks_exact(entry.scalar.size()).enumerate() {
            let row = || rows.start + index / entry.width();
            sink(entry.scalar.cell(value, &mut text).ok_or_else(|| not_unicode(file, entry, row()))?)?;
        }
    }
    Ok(())
}

pub(crate) fn not_unicode(file: &str, entry: &Entry, row: usize) -> crate::EcpError {
    invalid!("{file}: row {row} of {entry} is not Unicode text; save it as UTF-8")
}

/// The error for a file that goes on after its end, as when it was saved to twice. What follows would be lost.
pub(crate) fn several_saves(file: &str) -> crate::EcpError {
    crate::EcpError::Unsupported(format!(
        "{file}: holds several arrays or saves, one after another; save each in its own file, or join them and save once"
    ))
}

/// Fails on the first of `bad`.
pub(crate) fn refuse_bad_rows(name: &str, bad: &[BadRow]) -> Result<()> {
    bad.first().map_or(Ok(()), |BadRow { row, reason }| Err(invalid!("{name}: row {row} {reason}; fix or remove it")))
}
