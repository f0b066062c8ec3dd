//! Text of variable length, which each file keeps in a heap of its own.

use std::ops::Range;

use super::file::failure;
use super::stored::StoredDataset;
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::{Entry, PIECE, not_unicode, split};
use crate::value::{Cell, CellSink};

/// The most memory for text that the crate reads only whole.
const MAX_WHOLE: usize = 8 * MIB;
/// Rows whose lengths are looked up at once, unless a compressed chunk has more.
const TEXT_ROWS: usize = 4096;
/// What a text takes beside its bytes while it is read.
const TEXT_OVERHEAD: usize = 64;

pub(super) struct Texts {
    stored: StoredDataset,
    /// The last source that was read, and its number.
    source: Option<(usize, Box<Self>)>,
    /// All the values, if they are UTF-8 that is labelled ASCII, as h5py labels all bytes.
    mislabelled: Option<Vec<String>>,
}

impl Texts {
    pub(super) fn new(stored: StoredDataset) -> Self {
        Self { stored, source: None, mislabelled: None }
    }

    /// Streams the values of `entry`, in pieces that are cut by their bytes.
    pub(super) fn stream(mut self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let chunking = self.stored.chunking.clone();
        for rows in chunking.split(0..entry.rows(), TEXT_ROWS) {
            // Each piece decodes its chunk again, so it may be as large as that.
            let (starts, most) =
                (self.starts(rows.clone()), PIECE.max(rows.len().saturating_mul(self.stored.row_bytes())));
            let end = |first: usize| match starts.get(first + 1) {
                Some(_) => (starts.partition_point(|start| *start <= starts[first] + most) - 1).max(first + 1),
                None => rows.len(),
            };
            for piece in split(0..rows.len(), end) {
                let texts = self.read(entry, rows.start + piece.start..rows.start + piece.end)?;
                texts.iter().try_for_each(|text| sink(Cell::Text(text)))?;
            }
        }
        Ok(())
    }

    /// The memory that the texts before each of `rows` take, and then that of all. Damage is left for the read to report.
    fn starts(&self, rows: Range<usize>) -> Vec<usize> {
        // The dataset holds a reference for each text, which begins with its length.
        let bytes = |reference: &[u8]| {
            TEXT_OVERHEAD + reference.first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize)
        };
        let (references, size) =
            (self.stored.bytes(rows).unwrap_or_default(), self.stored.dataset.element_size().max(1));
        let mut starts = vec![0];
        for row in references.chunks(self.stored.row_bytes().max(1)) {
            starts.push(starts[starts.len() - 1] + row.chunks(size).map(bytes).sum::<usize>());
        }
        starts
    }

    /// The values of `rows`. `entry` is the array that was asked for.
    fn read(&mut self, entry: &Entry, rows: Range<usize>) -> Result<Vec<String>> {
        if self.stored.links.is_some() {
            return self.read_sources(entry, rows);
        }
        let StoredDataset { name, dataset, .. } = &self.stored;
        let (starts, counts) = self.stored.slice(rows.clone());
        let all = match &mut self.mislabelled {
            Some(all) => all,
            none => match dataset.read_strings_slice(&starts, &counts) {
                Err(cause) if cause.to_string().contains("declares the ASCII") => {
                    let values = self.stored.rows().saturating_mul(entry.width());
                    if values.saturating_mul(2 * dataset.element_size() + 48) > MAX_WHOLE {
                        return Err(invalid!(
                            "{name}: {entry} is labelled ASCII but is not; save it with h5py.string_dtype()"
                        ));
                    }
                    none.insert(dataset.read_strings_lossy().map_err(|cause| failure(name, cause))?)
                }
                texts => return texts.map_err(|cause| failure(name, cause)),
            },
        };
        let texts = all.get(rows.start * entry.width()..rows.end * entry.width()).unwrap_or_default();
        match texts.iter().position(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            Some(at) => Err(not_unicode(name, entry, rows.start + at / entry.width())),
            None => Ok(texts.to_vec()),
        }
    }

    /// Reads a virtual dataset. The crate would look for its sources' text in the heap of the file that joins them.
    fn read_sources(&mut self, entry: &Entry, rows: Range<usize>) -> Result<Vec<String>> {
        let Self { stored, source: open, .. } = self;
        let reshaped = || {
            let name = &stored.name;
            EcpError::Unsupported(format!(
                "{name}: {entry} is virtual text that is not joined row for row; save a copy"
            ))
        };
        let mut texts = vec![String::new(); rows.len()];
        for (link, (to, from)) in stored.links.iter().flatten().filter_map(|link| Some((link, link.within(&rows)?))) {
            let source = match open.take().filter(|(source, _)| *source == link.source) {
                Some(kept) => &mut open.insert(kept).1,
                None => &mut open.insert((link.source, Box::new(Self::new(stored.source(link)?)))).1,
            };
            let is_column = |shape: &[u64]| shape.iter().skip(1).all(|axis| *axis == 1);
            let from =
                from.filter(|_| is_column(&stored.shape) && is_column(&source.stored.shape)).ok_or_else(reshaped)?;
            let held = from.start..from.end.min(source.stored.rows());
            let values = if held.is_empty() { Vec::new() } else { source.read(entry, held)? };
            texts[to.start - rows.start..].iter_mut().zip(values).for_each(|(text, value)| *text = value);
        }
        Ok(texts)
    }
}
