//! Tells whether anything has changed among the files of an input, without opening any.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::paths::{Listing, Wanted, list};
use crate::formats::Survey;
use crate::source::stamp::state_of;

/// Every file that opening some paths would look at, and a hash of their places and states.
pub(crate) struct FilesState {
    files: BTreeSet<PathBuf>,
    pub(crate) hash: u64,
}

impl FilesState {
    /// `None` if the paths cannot be listed, which opening them then explains.
    pub(crate) fn of(vectors: &[PathBuf], columns: &[PathBuf]) -> Option<Self> {
        Survey::current().run(|| Ok(Self::listed(vectors, columns))).ok()?
    }

    fn listed(vectors: &[PathBuf], columns: &[PathBuf]) -> Option<Self> {
        let (mut files, mut hasher) = (BTreeSet::new(), Xxh3::new());
        let searches = [(vectors, Wanted::Shards), (vectors, Wanted::ArraysAndText), (columns, Wanted::ArraysAndText)];
        for (paths, wanted) in searches.into_iter().filter(|(paths, _)| !paths.is_empty()) {
            let paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
            let Listing { candidates, unknown, nested } = list(&paths, wanted).ok()?;
            // A file of no known format, such as the job's own log, counts only by its name.
            let read = candidates.into_iter().map(|found| (found.path, true));
            for (path, is_read) in read.chain(unknown.into_iter().chain(nested).map(|path| (path, false))) {
                hasher.update(path.as_os_str().as_encoded_bytes());
                let state = if is_read && !files.contains(&path) { state_of(&path) } else { 0 };
                hasher.update(&state.to_le_bytes());
                files.extend(is_read.then_some(path));
            }
        }
        hasher.update(std::env::current_dir().unwrap_or_default().as_os_str().as_encoded_bytes());
        Some(Self { files, hash: hasher.digest() })
    }

    /// Whether a change to `path` would change the hash.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.files.contains(path))
    }
}
