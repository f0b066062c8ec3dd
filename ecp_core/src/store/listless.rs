//! Opens a snapshot without the lists of its segments, which follow the size of the index and which a change seldom needs.

use super::manifest::Manifest;
use super::snapshot::{Accesses, Snapshot};
use crate::error::Result;
use crate::storage::Root;

impl Snapshot {
    /// As [`Self::open`] for a job under the lock, but every leaf seems to have no list, and every row no links.
    pub(crate) fn open_without_lists(root: &Root, mut manifest: Manifest, previous: Option<&Self>) -> Result<Self> {
        let (accesses, segments) = (Accesses::unmapped(&manifest), std::mem::take(&mut manifest.segments));
        let links = std::mem::take(&mut manifest.links);
        let mut snapshot = Self::open(root, manifest, &accesses, previous)?;
        (snapshot.manifest.segments, snapshot.manifest.links) = (segments, links);
        Ok(snapshot)
    }

    /// Calls `read` with this snapshot, or with one that has the lists if this one lacks them.
    pub(crate) fn with_lists<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        if self.segments.len() == self.manifest.segments.len() {
            return read(self);
        }
        read(&Self::open(&self.root, self.manifest.clone(), &self.accesses, None)?)
    }
}
