//! What the caller asks of a sync, and what it is told afterwards.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::build::{IndexBuilder, Input, OnDuplicate};
use crate::error::Result;
use crate::source::EmbeddingsSource;

/// How [`sync`](crate::sync()) reads its files, and what it may do.
#[derive(Debug, Clone, Default)]
pub struct SyncOptions {
    pub(super) builder: IndexBuilder,
    pub(super) reading: Reading,
    pub(super) delete: bool,
    pub(super) dry_run: bool,
    pub(super) no_compact: bool,
    pub(super) tag: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Reading {
    pub(super) dataset: String,
    ids: Option<String>,
    attrs: Vec<String>,
    pub(super) ids_file: Vec<PathBuf>,
    numbered: bool,
    skip_invalid: bool,
    on_duplicate: Option<OnDuplicate>,
}

impl SyncOptions {
    /// Adds and replaces rows, and removes those of no vanished file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the resources, the metadata, and the options of the index if it has to be built. With
    /// [`force`](IndexBuilder::force), it is built afresh.
    #[must_use]
    pub fn builder(mut self, builder: IndexBuilder) -> Self {
        self.builder = builder;
        self
    }

    /// The array or column of vectors. The default is the only matrix.
    #[must_use]
    pub fn dataset(mut self, name: impl Into<String>) -> Self {
        self.reading.dataset = name.into();
        self
    }

    /// The column of ids, as for [`Input::columns`]. An index that exists knows its own.
    #[must_use]
    pub fn ids(mut self, name: impl Into<String>) -> Self {
        self.reading.ids = Some(name.into());
        self
    }

    /// The columns to store as attributes, besides those that the index has.
    #[must_use]
    pub fn attrs(mut self, names: &[impl AsRef<str>]) -> Self {
        self.reading.attrs = names.iter().map(|name| name.as_ref().to_owned()).collect();
        self
    }

    /// See [`Input::ids_file`].
    #[must_use]
    pub fn ids_file(mut self, paths: &[impl AsRef<Path>]) -> Self {
        self.reading.ids_file = paths.iter().map(|path| path.as_ref().to_owned()).collect();
        self
    }

    /// See [`Input::numbered`].
    #[must_use]
    pub fn numbered(mut self, numbered: bool) -> Self {
        self.reading.numbered = numbered;
        self
    }

    /// See [`Input::skip_invalid`].
    #[must_use]
    pub fn skip_invalid(mut self, skip: bool) -> Self {
        self.reading.skip_invalid = skip;
        self
    }

    /// What to do with an id that the files repeat, whichever run brought each. The default is [`OnDuplicate::Error`].
    #[must_use]
    pub fn on_duplicate(mut self, rule: OnDuplicate) -> Self {
        self.reading.on_duplicate = Some(rule);
        self
    }

    /// Removes the rows of the files that are no longer among the input.
    #[must_use]
    pub fn delete(mut self, delete: bool) -> Self {
        self.delete = delete;
        self
    }

    /// Only says which files would be added, replaced and removed.
    #[must_use]
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// See [`IndexWriter::auto_compact`](crate::IndexWriter::auto_compact).
    #[must_use]
    pub fn auto_compact(mut self, compact: bool) -> Self {
        self.no_compact = !compact;
        self
    }

    /// Text to store with the commit, if there is one.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// The vectors of `source`, which `paths` opened, with the columns that are named.
    pub(super) fn input<'a>(&self, source: &'a EmbeddingsSource<'a>, paths: &[PathBuf]) -> Result<Input<'a>> {
        let Reading { ids, attrs, ids_file, numbered, skip_invalid, on_duplicate, .. } = &self.reading;
        let input = Input::from(source).within(&self.builder.resources).skip_invalid(*skip_invalid);
        let input =
            on_duplicate.iter().copied().fold(if *numbered { input.numbered() } else { input }, Input::on_duplicate);
        match &ids_file[..] {
            [] => input.columns(paths, ids.as_deref(), attrs),
            files => input.columns(paths, None, &[""; 0])?.ids_file(files, ids.as_deref(), attrs),
        }
    }
}

/// What [`sync`](crate::sync()) did, or in a dry run would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SyncSummary {
    /// Whether the index was built afresh.
    pub built: bool,
    /// Whether there was a commit.
    pub committed: bool,
    /// The files whose rows were added.
    pub new_files: Vec<String>,
    /// The files whose rows were replaced.
    pub changed_files: Vec<String>,
    /// The files that had vanished, and whose rows were removed.
    pub removed_files: Vec<String>,
    /// The files that have vanished, and whose rows were kept.
    pub missing_files: Vec<String>,
    /// How many files needed nothing.
    pub unchanged_files: u64,
    /// Rows stored from the new and the changed files. A dry run counts invalid and repeated ones too.
    pub added: u64,
    /// Rows that were removed or replaced.
    pub deleted: u64,
    /// Invalid rows that were skipped.
    pub skipped: u64,
    /// Rows left out because another had the same id.
    pub duplicates: u64,
    /// Rows in the index afterwards.
    pub rows: u64,
    /// The number of the index's newest commit, or 0 if it has none.
    pub generation: u64,
}
