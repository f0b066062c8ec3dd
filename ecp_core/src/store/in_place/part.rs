//! A part that holds only a checksum for each row, and reads the rows from the source.
//!
//! Invariant: bytes of the source are handed out only if they match their row's checksum, on every read. A dead row that
//! does not is read as zeros, so that a file none of whose rows are live may go.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::files::SourceFiles;
use crate::error::Result;
use crate::kernel::prefetch;
use crate::storage::{Object, ReadFile};

/// Rows whose checksums and places are held at once.
pub(super) const ROWS_AT_ONCE: usize = 4096;

/// The checksum of a row, in the form in which the index hands it out.
#[inline]
pub(crate) fn sum_of(row: &[u8]) -> u32 {
    crc32fast::hash(row)
}

/// Its methods number rows as the index does.
#[derive(Clone)]
pub(super) struct PartRows {
    pub(super) source: Arc<SourceFiles>,
    pub(super) dead: Arc<RoaringBitmap>,
    pub(super) rows: Range<u64>,
    pub(super) sums: Arc<ReadFile>,
    /// Each row's number in the source. Until a compaction has dropped some, that is its own.
    pub(super) places: Option<Arc<ReadFile>>,
}

impl PartRows {
    fn words(&self, file: &ReadFile, rows: Range<u64>) -> Result<Vec<u32>> {
        let mut words = vec![0; (rows.end - rows.start) as usize];
        file.read_into(4 * (rows.start - self.rows.start), bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    pub(super) fn sums(&self, rows: Range<u64>) -> Result<Vec<u32>> {
        self.words(&self.sums, rows)
    }

    pub(super) fn places(&self, rows: Range<u64>) -> Result<Vec<u32>> {
        match &self.places {
            Some(places) => self.words(places, rows),
            None => Ok((rows.start as u32..rows.end as u32).collect()),
        }
    }

    /// Whether the row that is `at` in this part could be read, and matches its checksum.
    #[inline]
    fn read_one(&self, at: u64, out: &mut [u8]) -> bool {
        let word = |file: &ReadFile| {
            let mut bytes = [0; 4];
            file.read_into(4 * at, &mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
        };
        prefetch(self.sums.peek(4 * at, 4));
        let place = self.places.as_deref().map_or(Some((self.rows.start + at) as u32), word);
        place.is_some_and(|place| self.source.read_one(place.into(), out).is_ok())
            && word(&self.sums) == Some(sum_of(out))
    }

    /// Fills `out` with the rows from `row`.
    pub(super) fn read(&self, mut row: u64, out: &mut [u8]) -> Result<()> {
        let row_bytes = self.source.row_bytes();
        for mut rest in out.chunks_mut(ROWS_AT_ONCE * row_bytes) {
            let rows = row..row + (rest.len() / row_bytes) as u64;
            let mut sums = self.sums(rows.clone())?.into_iter();
            for places in self.places(rows)?.chunk_by(|a, b| a.wrapping_add(1) == *b) {
                let run;
                (run, rest) = rest.split_at_mut(places.len() * row_bytes);
                let is_read = self.source.read(places[0].into(), run, None).is_ok();
                for ((bytes, place), sum) in run.chunks_exact_mut(row_bytes).zip(places).zip(&mut sums) {
                    if !is_read || sum_of(bytes) != sum {
                        self.read_again(row, (*place).into(), sum, bytes)?;
                    }
                    row += 1;
                }
            }
        }
        Ok(())
    }

    /// Tries each place afresh, since the original may be back under its name. The error is that of the first.
    #[cold]
    fn read_again(&self, row: u64, place: u64, sum: u32, out: &mut [u8]) -> Result<()> {
        let mut outcome = Ok(());
        if !self.dead.contains(row as u32) {
            let mut paths = Vec::from_iter(self.source.places_of(place)?);
            paths.sort_by_key(|path| !path.exists());
            for path in paths {
                match self.source.read(place, out, Some(&path)) {
                    Ok(()) if sum_of(out) == sum => return Ok(()),
                    read => outcome = outcome.and(read).and(Err(self.source.changed(place, &path))),
                }
            }
        }
        out.fill(0);
        outcome
    }
}

/// The rows end to end, as a stored part has them. Only whole rows can be read.
impl Object for PartRows {
    fn len(&self) -> u64 {
        (self.rows.end - self.rows.start) * self.source.row_bytes() as u64
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.source.row_bytes() as u64;
        if offset.is_multiple_of(row_bytes) && out.len() as u64 == row_bytes && self.read_one(offset / row_bytes, out) {
            return Ok(());
        }
        if !offset.is_multiple_of(row_bytes) || !(out.len() as u64).is_multiple_of(row_bytes) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.read(self.rows.start + offset / row_bytes, out).map_err(io::Error::other)
    }

    /// A scan needs no advice, since the system reads ahead by itself.
    fn request(&self, range: Range<u64>) {
        let row_bytes = self.source.row_bytes() as u64;
        let row = self.rows.start + range.start / row_bytes;
        if range.end - range.start == row_bytes {
            let _ = self.places(row..row + 1).and_then(|places| self.source.request(places[0].into()));
        }
    }

    fn into_kept(self: Box<Self>) -> Box<dyn Object> {
        self
    }
}
