//! A folder for one test's indexes.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use ecp_core::{Index, IndexBuilder, Input, Metric};
use tempfile::TempDir;

use crate::rows::{Rows, verified};

pub struct Scratch(TempDir, Cell<usize>);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), Cell::new(0))
    }

    /// In memory if the system has such a folder, for tests that sync thousands of small files.
    pub fn in_memory() -> Self {
        TempDir::new_in("/dev/shm").map_or_else(|_| Self::new(), |folder| Self(folder, Cell::new(0)))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// A path that is not in use.
    pub fn fresh(&self) -> PathBuf {
        self.root().join(format!("{}.ecp", self.1.replace(self.1.get() + 1)))
    }

    /// Builds an index, and verifies it.
    #[track_caller]
    pub fn build<'a>(&self, builder: &IndexBuilder, input: impl Into<Input<'a>>) -> Index {
        let path = self.fresh();
        builder.write(input, &path).unwrap();
        verified(path)
    }

    #[track_caller]
    pub fn index(&self, metric: Metric, rows: &Rows) -> Index {
        self.build(&IndexBuilder::new().metric(metric), &rows.source())
    }
}
