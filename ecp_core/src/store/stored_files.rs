//! What a commit knows of the files that its rows came from.

use std::ops::Range;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::array_writer::WRITE_BYTES;
use super::snapshot::Snapshot;
use super::table::StoredFile;
use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;
use crate::progress::Resources;

impl Snapshot {
    /// The files that the rows of `tables` were read from, less those that a sync has replaced or removed.
    pub(crate) fn stored_files(&self, tables: Range<usize>) -> Result<Vec<StoredFile>> {
        let mut files = self.listed_files(tables)?;
        let is_retired = |first_row: &u64| self.manifest.retired_files.binary_search(first_row).is_ok();
        files.retain(|stored| stored.file.rows == 0 || !is_retired(&stored.file.first_row));
        Ok(files)
    }

    /// The same, with the retired ones that no rewrite has yet left behind.
    pub(crate) fn listed_files(&self, tables: Range<usize>) -> Result<Vec<StoredFile>> {
        let (mut files, mut buffer, manifest) = (Vec::new(), AlignedBytes::default(), &self.manifest);
        for file in self.tables[tables].iter().filter_map(|table| table.files.as_ref()) {
            let listed = serde_json::from_slice::<Vec<StoredFile>>(file.read(0, file.len() as usize, &mut buffer)?);
            for mut stored in listed.map_err(|cause| file.corrupt(cause))? {
                // Until a row is dropped, the index numbers its rows as they were read.
                if stored.stored.is_none() && manifest.rows_read == manifest.stored_rows() {
                    stored.stored = Some(stored.file.first_row..stored.file.first_row.saturating_add(stored.file.rows));
                }
                if stored.stored.as_ref().is_some_and(|rows| rows.start > rows.end || rows.end > manifest.stored_rows())
                {
                    return Err(file.corrupt("it names rows that the index does not have"));
                }
                files.push(stored);
            }
        }
        Ok(files)
    }

    /// The files as a copy of the live rows is to record them.
    pub(crate) fn live_files(&self, resources: &Resources) -> Result<Vec<StoredFile>> {
        let mut files = self.stored_files(0..self.tables.len())?;
        for stored in &mut files {
            let Some(rows) = stored.stored.clone() else { continue };
            let live = self.live_before(rows.start)..self.live_before(rows.end);
            if live.end - live.start < stored.file.rows {
                stored.vectors = self.head_of(stored)?.zip(self.digest_of(stored, resources)?).map(Into::into);
            }
            stored.stored = Some(live);
        }
        Ok(files)
    }

    /// How many live rows have a lower number than `row`.
    pub(crate) fn live_before(&self, row: u64) -> u64 {
        row - row.checked_sub(1).map_or(0, |last| self.dead.rank(last as u32))
    }

    /// The hash of a stored vector.
    pub(crate) fn hash_of(&self, row: u64) -> Result<u64> {
        let mut bytes = vec![0; self.manifest.row_format().bytes()];
        self.read_rows(row, &mut bytes).map(|()| xxh3_64(&self.manifest.row_format().identity(&bytes)))
    }

    /// The hash of a file's first vector, if that can be known.
    pub(crate) fn head_of(&self, file: &StoredFile) -> Result<Option<u64>> {
        let Some(rows) = file.whole() else { return Ok(file.vectors.map(|[head, _]| head)) };
        self.unless_lost(rows.start, self.hash_of(rows.start))
    }

    /// What was `read` of `row`, unless that is read in place from a file which has since changed or gone.
    fn unless_lost<T>(&self, row: u64, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(EcpError::Corrupt(_)) if self.in_place.as_ref().is_some_and(|in_place| row < in_place.rows()) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// The hash of all its vectors.
    pub(crate) fn digest_of(&self, file: &StoredFile, resources: &Resources) -> Result<Option<u64>> {
        let Some(rows) = file.whole() else { return Ok(file.vectors.map(|[_, all]| all)) };
        let (row_bytes, mut hasher, mut bytes) = (self.manifest.row_format().bytes(), Xxh3::new(), Vec::new());
        let step = WRITE_BYTES.div_ceil(row_bytes);
        for start in rows.clone().step_by(step) {
            resources.check_cancelled()?;
            bytes.resize(step.min((rows.end - start) as usize) * row_bytes, 0);
            let Some(()) = self.unless_lost(start, self.read_rows(start, &mut bytes))? else { return Ok(None) };
            hasher.update(&self.manifest.row_format().identity(&bytes));
        }
        Ok(Some(hasher.digest()))
    }
}
