//! What the formats that leave out unwritten chunks share.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Entry;
use crate::error::Result;

/// Spares most arrays the search for absent chunks: a row that lies in them is read as one value over and over.
#[derive(Default)]
pub(crate) struct FillWatch(AtomicBool);

impl FillWatch {
    /// Looks at rows of `entry` that have been read.
    pub(crate) fn see(&self, entry: &Entry, rows: &[u8]) {
        let size = entry.scalar.size();
        if rows.chunks_exact(entry.row_bytes().max(1)).any(|row| row[size..] == row[..row.len() - size]) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    /// Whether any row so far could have been absent.
    pub(crate) fn has_seen_fill(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The runs of `rows` that lie in absent bands. A band is a row of chunks, each `height` rows high.
pub(crate) fn in_absent_bands(
    rows: Range<usize>,
    height: usize,
    mut is_absent: impl FnMut(usize) -> Result<bool>,
) -> Result<Vec<Range<usize>>> {
    let runs = super::split(rows, |start| (start / height + 1).saturating_mul(height));
    runs.filter_map(|run| is_absent(run.start / height).map(|absent| absent.then_some(run)).transpose()).collect()
}
