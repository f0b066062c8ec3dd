//! Notices that a file was written to, or replaced, while it was being read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::{FOLDER_DEPTH, for_each_file};
use crate::error::{Result, invalid};

/// The state of the files that hold one array. It means nothing on another machine.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stamp(Vec<(PathBuf, u64)>);

impl Stamp {
    /// Take this before the file's header is read. Of a zarr store, only the folders that are
    /// [added](Self::with) count, since its other arrays may change.
    pub(crate) fn of(path: &Path) -> Self {
        if path.is_dir() { Self::default() } else { Self::default().with(&[path.to_owned()]) }
    }

    /// Adds the files and folders that the header points to.
    pub(crate) fn with(mut self, paths: &[PathBuf]) -> Self {
        self.0.reserve_exact(paths.len());
        for path in paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone())) {
            if self.0.first().is_none_or(|(own, _)| *own != path) {
                let state = state_of(&path);
                self.0.push((path, state));
            }
        }
        self
    }

    /// Whether a check takes one system call.
    pub(super) fn is_one_file(&self) -> bool {
        matches!(&self.0[..], [(path, _)] if !path.is_dir())
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|(path, _)| 64 + path.capacity()).sum()
    }

    /// Fails if any of the files has changed. If not, all that was read so far is of one version.
    pub(crate) fn check(&self) -> Result<()> {
        match self.0.iter().find(|(path, state)| state_of(path) != *state) {
            None => Ok(()),
            Some((path, _)) => Err(invalid!(
                "{}: changed while it was being read; run the command again when nothing is writing to it",
                path.display()
            )),
        }
    }
}

/// Unlike the time of modification, that of the last change of status cannot be set back by a copying tool.
fn state_of(path: &Path) -> u64 {
    let mut sum = 0u64;
    let mut add = |_: &Path, file: &Metadata| {
        let words =
            [file.ino() as i64, file.len() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        sum = sum.wrapping_add(xxh3_64(bytemuck::cast_slice(&words)));
    };
    for_each_file(path, FOLDER_DEPTH, &mut add).map_or(0, |()| sum)
}
