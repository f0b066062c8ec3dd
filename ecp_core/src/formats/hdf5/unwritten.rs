//! Finds the rows of a dataset that were never written.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rust_hdf5::FillValue;
use rustix::fs::{SeekFrom, seek};

use super::file::failure;
use super::mappings::Link;
use super::stored::StoredDataset;
use crate::error::Result;
use crate::formats::array::absent::in_absent_bands;
use crate::formats::array::{PIECE, split};

impl StoredDataset {
    /// The runs of `rows` of which no value was written.
    pub(super) fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        match (&self.links, self.grid()) {
            (Some(links), _) if self.axis == 0 => self.absent_from_sources(links, rows),
            (None, Some((counts, chunk))) => {
                in_absent_bands(rows, chunk[self.axis] as usize, |band| self.lacks_band(&counts, band))
            }
            (None, None) if !self.shape.is_empty() && self.axis == 0 => self.absent_from_block(rows),
            _ => Ok(Vec::new()),
        }
    }

    fn lacks_band(&self, counts: &[u64], band: usize) -> Result<bool> {
        if self.written.lock().contains(band as u64) {
            return Ok(false);
        }
        let mut chunk = vec![0; counts.len()];
        chunk[self.axis] = band as u64;
        loop {
            // The crate tells whether a chunk is there only by reading it.
            match self.dataset.read_chunk_raw_at(&chunk) {
                Ok(_) => {
                    self.written.lock().insert(band as u64);
                    return Ok(false);
                }
                Err(cause) if cause.to_string().contains("has not been written") => {}
                Err(cause) => return Err(failure(&self.name, cause)),
            }
            let mut across = (0..counts.len()).filter(|axis| *axis != self.axis);
            let moved_on = across.any(|axis| {
                chunk[axis] = (chunk[axis] + 1) % counts[axis].max(1);
                chunk[axis] > 0
            });
            if !moved_on {
                return Ok(true);
            }
        }
    }

    /// HDF5 keeps no record of which parts of a contiguous dataset were written. A row is taken to be unwritten if it
    /// holds nothing but a fill value that is not zero, or if it lies past the [written end](Self::find_written_end).
    fn absent_from_block(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        let row_bytes = self.row_bytes().max(1);
        let pieces = |rows| split(rows, move |start| start + (PIECE / row_bytes).max(1));
        if let Ok(FillValue::UserDefined(fill)) = self.dataset.fill_value()
            && fill.iter().any(|byte| *byte != 0)
        {
            let mut absent = Vec::new();
            for piece in pieces(rows) {
                let bytes = self.bytes(piece.clone())?;
                let filled = |(_, row): &(usize, &[u8])| row.chunks(fill.len()).all(|value| value == fill);
                absent.extend(piece.zip(bytes.chunks(row_bytes)).filter(filled).map(|(row, _)| row..row + 1));
            }
            return Ok(absent);
        }
        let end = match self.written_end.get() {
            Some(end) => *end,
            None => self.find_written_end().map(|end| *self.written_end.get_or_init(|| end))?,
        };
        Ok(Vec::from_iter((end < rows.end).then(|| end.max(rows.start)..rows.end)))
    }

    /// The rows of zeros at the end were never written if there are no others, or if they are a hole in the file.
    fn find_written_end(&self) -> Result<usize> {
        let (row_bytes, mut end) = (self.row_bytes().max(1), self.rows());
        while end > 0 {
            let start = end.saturating_sub((PIECE / row_bytes).max(1));
            if let Some(last) = self.bytes(start..end)?.iter().rposition(|byte| *byte != 0) {
                let end = start + last / row_bytes + 1;
                let is_hole = has_hole_for(&self.address.path, ((self.rows() - end) * row_bytes) as u64);
                return Ok(if is_hole { end } else { self.rows() });
            }
            end = start;
        }
        Ok(0)
    }

    fn absent_from_sources(&self, links: &[Link], rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        let mut absent = vec![true; rows.len()];
        let mut open: Option<(usize, Self)> = None;
        for (link, (to, from)) in links.iter().filter_map(|link| Some((link, link.within(&rows)?))) {
            let source = match open.take().filter(|(source, _)| *source == link.source) {
                Some(kept) => &open.insert(kept).1,
                None => &open.insert((link.source, self.source(link)?)).1,
            };
            let to = &mut absent[to.start - rows.start..to.end - rows.start];
            let Some(from) = from else {
                let written = source.absent(0..source.rows())?.iter().map(Range::len).sum::<usize>() < source.rows();
                to.iter_mut().for_each(|absent| *absent &= !written);
                continue;
            };
            // A source may be shorter than its mapping says.
            let held = from.start..from.end.min(source.rows()).max(from.start);
            let mut at = held.start;
            for gap in source.absent(held.clone())?.into_iter().chain(std::iter::once(held.end..held.end)) {
                to[at - from.start..gap.start - from.start].fill(false);
                at = gap.end;
            }
        }
        Ok(rows.zip(absent).filter(|(_, absent)| *absent).map(|(row, _)| row..row + 1).collect())
    }
}

/// Whether the file has a hole that accounts for a run of so many `zeros`. The crate does not tell where a dataset lies,
/// so the two are matched by their lengths.
fn has_hole_for(path: &Path, zeros: u64) -> bool {
    /// The HDF5 library writes small pieces through a buffer of this size, and writes out all of it.
    const SIEVE_BYTES: u64 = 64 << 10;
    let Ok((metadata, file)) = std::fs::File::open(path).and_then(|file| Ok((file.metadata()?, file))) else {
        return false;
    };
    let lengths = zeros.saturating_sub(SIEVE_BYTES + 2 * metadata.blksize())..=zeros;
    let mut end = 0;
    while let Some(start) = seek(&file, SeekFrom::Hole(end)).ok().filter(|start| (end..metadata.len()).contains(start))
    {
        end = seek(&file, SeekFrom::Data(start)).unwrap_or(metadata.len()).max(start + 1);
        if lengths.contains(&(end - start)) {
            return true;
        }
    }
    false
}
