//! Tells whether input files have changed, without reading them through: during a read by a [`Stamp`], and between the runs of a
//! job, which may be on several machines, by a [`fingerprint`].

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use crate::error::{Result, invalid};

/// How far below a zarr store's folder its chunks are looked for. A limit also ends any circle of links.
const FOLDER_DEPTH: usize = 8;
/// Enough to reach past a header to the first rows, in one small read.
const END_BYTES: u64 = 16 << 10;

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
        for mut path in paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone())) {
            if self.0.first().is_none_or(|(own, _)| *own != path) {
                let state = state_of(&path);
                path.shrink_to_fit();
                self.0.push((path, state));
            }
        }
        self
    }

    /// One hash of the files' states when it was taken, if it has any.
    pub(super) fn state(&self) -> Option<u64> {
        self.0.iter().map(|(_, state)| *state).reduce(u64::wrapping_add)
    }

    /// Whether a check takes one system call.
    pub(super) fn is_one_file(&self) -> bool {
        matches!(&self.0[..], [(path, _)] if !path.is_dir())
    }

    pub(super) fn bytes(&self) -> usize {
        /// An entry of the list, and what the allocator adds to it and to its path.
        const OVERHEAD: usize = 64;
        self.0.iter().map(|(path, _)| OVERHEAD + path.capacity()).sum()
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
pub(crate) fn state_of(path: &Path) -> u64 {
    let mut sum = 0u64;
    let mut add = |_: &Path, file: &Metadata| {
        let words =
            [file.ino() as i64, file.len() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        sum = sum.wrapping_add(xxh3_64(bytemuck::cast_slice(&words)));
    };
    for_each_file(path, FOLDER_DEPTH, &mut add).map_or(0, |()| sum)
}

/// Hashes `description` with the size, the modification time and the two ends of each file. A folder stands for every
/// file in it, by its name from there. No other name counts, since a path may resolve differently on each machine.
///
/// Returns `None` if one cannot be examined.
pub(super) fn fingerprint<'p>(description: &str, paths: impl Iterator<Item = &'p Path>) -> Option<u64> {
    let mut hasher = Xxh3::new();
    hasher.update(description.as_bytes());
    for path in paths {
        // A sum does not depend on the order in which a folder is listed.
        let mut sum = if path.is_file() { hash_of_ends(path).ok()? } else { 0 };
        let mut add = |within: &Path, file: &Metadata| {
            let name = within.strip_prefix(path).unwrap_or(within);
            let stamp = format!("{}\0{}\0{}.{}", name.display(), file.len(), file.mtime(), file.mtime_nsec());
            sum = sum.wrapping_add(xxh3_64(stamp.as_bytes()));
        };
        for_each_file(path, FOLDER_DEPTH, &mut add).ok()?;
        hasher.update(&sum.to_le_bytes());
    }
    Some(hasher.digest())
}

/// Tells apart files of one size and time, as an archive or a container's image may hold.
fn hash_of_ends(path: &Path) -> std::io::Result<u64> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut end = vec![0; size.min(END_BYTES) as usize];
    [0, size.saturating_sub(END_BYTES)]
        .into_iter()
        .try_fold(0, |hash, offset| file.read_exact_at(&mut end, offset).map(|()| xxh3_64_with_seed(&end, hash)))
}

/// Visits `path` if it is a file, or else the files up to `depth` folders below it.
fn for_each_file(path: &Path, depth: usize, visit: &mut dyn FnMut(&Path, &Metadata)) -> std::io::Result<()> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_dir() {
        visit(path, &metadata);
    } else if depth > 0 {
        path.read_dir()?.try_for_each(|child| for_each_file(&child?.path(), depth - 1, visit))?;
    }
    Ok(())
}
