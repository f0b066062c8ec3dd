//! What the caller asks of an output, and what it is told afterwards.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use crate::dtype::EmbeddingDtype;
use crate::formats::opening_resources;
use crate::progress::Resources;
use crate::source::EmbeddingsSource;
use crate::source::Stamp;
use crate::storage::{is_url, redacted};

/// How [`convert`](crate::convert()) and its kin write a file.
#[derive(Debug, Clone, Default)]
pub struct WriteOptions {
    pub(crate) store: Option<EmbeddingDtype>,
    pub(crate) metadata: Vec<(String, String)>,
    pub(crate) force: bool,
    pub(crate) inputs: Vec<PathBuf>,
    /// The input as it was when it was opened, if its reader does not check that itself.
    pub(crate) stamp: Option<Arc<Stamp>>,
    pub(crate) resources: Resources,
    has_resources: bool,
}

impl WriteOptions {
    /// Keeps the dtype, and adds no metadata.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes vectors as f32, f16 or bf16. A value too large for the type is an error that names its row.
    #[must_use]
    pub fn store(mut self, dtype: EmbeddingDtype) -> Self {
        self.store = Some(dtype);
        self
    }

    /// Adds text to the file's metadata, replacing any under the same key. npy and npz have no place for it.
    #[must_use]
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        self.metadata.retain(|(known, _)| *known != key);
        self.metadata.push((key, value.into()));
        self
    }

    /// Replaces a file that is not an earlier output of the same kind. An input, or a file of an index, is never replaced.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Names a file, folder or glob that the caller reads, so that the output never replaces it.
    #[must_use]
    pub fn input(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let matches =
            path.to_str().filter(|_| !is_url(path) && !path.exists()).and_then(|pattern| glob::glob(pattern).ok());
        self.inputs.extend(matches.into_iter().flatten().flatten().chain([redacted(path)]));
        self
    }

    /// Names every file that `source` is read from as an [`input`](Self::input).
    #[must_use]
    pub fn source(mut self, source: &EmbeddingsSource<'_>) -> Self {
        self.inputs.extend(source.files().into_iter().map(|file| PathBuf::from(file.path)));
        self.inputs.extend(source.data_paths().map(Path::to_owned));
        self
    }

    /// Sets the threads, the memory cap, the callbacks, and the storage options of an output at an `s3://` URL.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        (self.resources, self.has_resources) = (resources, true);
        self
    }

    /// Those with which URLs are reached: its own, or else those that inputs are opened with.
    pub(super) fn for_urls(&self) -> Resources {
        if self.has_resources { self.resources.clone() } else { opening_resources() }
    }
}

/// What was written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WriteSummary {
    /// The format, such as `safetensors`.
    pub format: String,
    /// The output, and then any files written beside it.
    pub files: Vec<PathBuf>,
    /// The names of the arrays or columns.
    pub arrays: Vec<String>,
    /// Rows in the longest of them.
    pub rows: u64,
    /// The size of all the files.
    pub bytes: u64,
}
