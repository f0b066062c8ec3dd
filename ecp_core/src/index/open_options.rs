//! What a caller can ask when it opens an index.

use std::path::PathBuf;

use crate::budget::Pool;
use crate::progress::Resources;

/// How to open an index.
#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    pub(super) memory: Option<u64>,
    pub(super) reserved: u64,
    /// That of a larger job.
    pub(super) shared: Option<Pool>,
    /// For an index at a URL.
    pub(super) resources: Resources,
}

impl OpenOptions {
    /// Maps the index, which is the fastest way to read it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads through a cache instead, so that the index adds at most `bytes` to the process's resident memory.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Self {
        (self.memory, self.shared) = (Some(bytes), None);
        self
    }

    /// Counts `bytes` that the caller uses against the cap, so that the cap can cover a whole process.
    #[must_use]
    pub fn reserve(mut self, bytes: u64) -> Self {
        self.reserved = bytes;
        self
    }

    /// Sets how an index at a URL is reached, as [`Resources::storage_options`] does.
    #[must_use]
    pub fn storage_options(self, options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self { resources: self.resources.storage_options(options), ..self }
    }

    /// Keeps what is read from an index at a URL in this folder, as [`Resources::cache`] does.
    #[must_use]
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { resources: self.resources.cache(folder), ..self }
    }

    /// Keeps the [`cache`](Self::cache) within this many bytes. The default is 10 GiB.
    #[must_use]
    pub fn cache_size(self, bytes: u64) -> Self {
        Self { resources: self.resources.cache_size(bytes), ..self }
    }

    /// Takes from `resources` what [`within`](Self::within) does, but for their cap.
    #[doc(hidden)]
    #[must_use]
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    /// Keeps the index within the cap of `resources`, if they have one, beside every job that [shares](Resources::shared) it.
    /// An index at a URL also takes their storage options and cache, and their cancel callback ends its waits for the network.
    ///
    /// Too small a cap is then refused by the first use of the index, which knows how much is needed in all.
    #[must_use]
    pub fn within(self, resources: &Resources) -> Self {
        Self { shared: resources.capped_pool(), resources: resources.clone(), ..self }
    }
}
