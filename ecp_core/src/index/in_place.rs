//! Keeps outputs off the files that an in-place index reads.

use std::path::PathBuf;

use super::handle::Index;
use crate::error::Result;
use crate::output::WriteOptions;

impl Index {
    /// The files and folders from which rows are read in place.
    pub(super) fn files_in_place(&self) -> Result<Vec<PathBuf>> {
        self.snapshot().in_place.as_ref().map_or(Ok(Vec::new()), |in_place| in_place.paths())
    }
}

impl WriteOptions {
    /// Names every file that an [in-place](crate::IndexBuilder::in_place) index reads as an [`input`](Self::input). The
    /// calls that write an index's rows or hits do this themselves.
    pub fn index(mut self, index: &Index) -> Result<Self> {
        self.inputs.extend(index.files_in_place()?);
        Ok(self)
    }
}
