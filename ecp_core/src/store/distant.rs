//! Sends for scattered rows and values together, ahead of reading them from a server one by one.

use roaring::RoaringBitmap;

use super::snapshot::Snapshot;
use crate::error::Result;
use crate::storage::{Fetcher, Wave};
use crate::value::Cell;

/// A lookup takes up to three waves, its postings one, and a value of varying length two: for where it lies, and its bytes.
const MOST_WAVES: usize = 6;
/// About what the waves of one lookup fetch, among a million rows.
const BYTES_PER_LOOKUP: u64 = 48 << 10;
/// Rows that are more than one in this many are left to reading ahead, which takes fewer requests.
const DENSE_ROWS: usize = 16;

fn is_sparse(mut rows: impl Iterator<Item = u32>) -> bool {
    let first = rows.next().unwrap_or(0);
    rows.enumerate().last().is_some_and(|(between, last)| (last - first) as usize > DENSE_ROWS * (between + 1))
}

impl Snapshot {
    /// What fetches for this snapshot, if a read may have to wait for a server.
    #[inline]
    pub(crate) fn distant(&self) -> Option<&Fetcher> {
        self.root.fetcher().filter(|_| self.has_distant_files()).map(|fetcher| &**fetcher)
    }

    #[inline(never)]
    fn has_distant_files(&self) -> bool {
        self.files.values().any(|file| file.is_distant())
    }

    /// The threads for many searches that fetch step by step, if `threads` would do for a local index.
    pub(crate) fn threads_to_search(&self, threads: usize) -> usize {
        /// Such threads mostly wait, and each needs about this much of a wave.
        const BYTES_PER_THREAD: u64 = 512 << 10;
        self.distant().map_or(threads, |fetcher| (fetcher.wave_bytes() / BYTES_PER_THREAD).max(1) as usize)
    }

    /// Whether a row's vector can be read with no new request. If not, it joins `wave`.
    pub(crate) fn want_row(&self, row: u32, wave: &mut Wave) -> bool {
        let (file, offset, len) = self.locate_row(row);
        file.want(offset, len, wave)
    }

    /// Says that the vectors of `rows`, which ascend, will be read next. It does nothing for a local index.
    pub(crate) fn expect_rows(&self, rows: impl Iterator<Item = u32> + Clone) {
        if self.distant().is_some() && is_sparse(rows.clone()) {
            rows.map(|row| self.locate_row(row)).for_each(|(file, offset, len)| file.request(offset, len));
        }
    }

    /// The same for their ids and `fields`.
    pub(crate) fn expect_cells(&self, fields: &[usize], rows: impl Iterator<Item = u32> + Clone) -> Result<()> {
        if self.distant().is_some() && is_sparse(rows.clone()) { self.fetch_cells(fields, rows) } else { Ok(()) }
    }

    /// Adds to `wave` what reading the ids of `rows`, and their `fields`, would next send for.
    pub(crate) fn want_cells(
        &self,
        fields: &[usize],
        rows: impl Iterator<Item = u32> + Clone,
        wave: &mut Wave,
    ) -> Result<()> {
        for column in [None].into_iter().chain(fields.iter().copied().map(Some)) {
            rows.clone().try_for_each(|row| self.table_of(row).want(column, row, wave).map(drop))?;
        }
        Ok(())
    }

    /// Sends for the ids of `rows`, and their `fields`. It does nothing for a local index.
    #[inline]
    pub(crate) fn fetch_cells(&self, fields: &[usize], rows: impl Iterator<Item = u32> + Clone) -> Result<()> {
        self.fetch(|wave| self.want_cells(fields, rows.clone(), wave))
    }

    /// Sends for the vectors of `rows`.
    pub(crate) fn fetch_rows(&self, rows: &RoaringBitmap) -> Result<()> {
        self.fetch(|wave| {
            rows.iter().for_each(|row| _ = self.want_row(row, wave));
            Ok(())
        })
    }

    /// Sends for what testing an attribute reads in all tables: the postings of the values `sought`, and short columns.
    #[inline]
    pub(crate) fn fetch_matching(&self, attribute: usize, sought: Option<&[Cell<'_>]>) -> Result<()> {
        self.fetch(|wave| {
            let most = self.lookups_per_wave();
            self.tables.iter().try_for_each(|table| table.want_matching(attribute, sought, most, wave))
        })
    }

    /// The ids or values to look up together. For a local index that is any number.
    pub(crate) fn lookups_per_wave(&self) -> usize {
        self.distant().map_or(usize::MAX, |fetcher| (fetcher.wave_bytes() / BYTES_PER_LOOKUP).max(1) as usize)
    }

    /// Sends wave after wave of what `want` lacks, until it lacks nothing. It does nothing for a local index.
    #[inline]
    pub(super) fn fetch(&self, mut want: impl FnMut(&mut Wave) -> Result<()>) -> Result<()> {
        let Some(fetcher) = self.distant() else { return Ok(()) };
        let mut fetched = 0;
        for _ in 0..MOST_WAVES {
            let mut wave = Wave::default();
            want(&mut wave)?;
            let sent = fetcher.send(wave);
            fetched += sent;
            // More would push out the first before it is read.
            if sent == 0 || fetched > fetcher.wave_bytes() {
                break;
            }
        }
        Ok(())
    }
}
