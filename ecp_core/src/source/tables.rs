//! Inputs that no path leads to again, and whose columns are therefore read from what is already open.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::formats::Container;

#[derive(Clone)]
pub(crate) struct OpenTable {
    /// Empty for one that is in no file or folder.
    pub(crate) path: PathBuf,
    pub(crate) container: Arc<dyn Container + Send + Sync>,
}

/// An Arrow table that a program handed over, or one commit of each of some indexes.
#[derive(Clone)]
pub(crate) struct Tables {
    pub(crate) all: Vec<OpenTable>,
    /// The paths and globs by which the caller knows them.
    pub(crate) given: Vec<PathBuf>,
    /// Whether every column is wanted, unless some are named.
    pub(crate) whole: bool,
    /// Whether their own ids are only the numbers of their rows.
    pub(crate) numbered: bool,
}

impl Tables {
    /// Whether `paths` stand for these tables.
    pub(super) fn are_at(&self, paths: &[&Path]) -> bool {
        let mut own = self.given.iter().chain(self.all.iter().map(|table| &table.path));
        paths.first().is_some_and(|first| own.any(|path| path == first))
    }
}
