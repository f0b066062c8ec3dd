//! Tells whether input files have changed, without reading them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// How far below a zarr store's folder its chunks are looked for. A limit also ends any circle of links.
pub(super) const FOLDER_DEPTH: usize = 8;

/// Hashes `description` with the canonical path, size and modification time of each file. A folder stands for every
/// file in it. Returns `None` if one cannot be examined.
pub(super) fn fingerprint<'p>(description: &str, paths: impl Iterator<Item = &'p Path>) -> Option<u64> {
    let mut hasher = Xxh3::new();
    hasher.update(description.as_bytes());
    for path in paths {
        // A sum does not depend on the order in which a folder is listed.
        let mut sum = 0u64;
        let mut add = |path: &Path, file: &std::fs::Metadata| {
            let stamp = format!("{}\0{}\0{}.{}", path.display(), file.len(), file.mtime(), file.mtime_nsec());
            sum = sum.wrapping_add(xxh3_64(stamp.as_bytes()));
        };
        for_each_file(&path.canonicalize().ok()?, FOLDER_DEPTH, &mut add).ok()?;
        hasher.update(&sum.to_le_bytes());
    }
    Some(hasher.digest())
}

/// Visits `path` if it is a file, or else the files up to `depth` folders below it.
pub(super) fn for_each_file(
    path: &Path,
    depth: usize,
    visit: &mut dyn FnMut(&Path, &std::fs::Metadata),
) -> std::io::Result<()> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_dir() {
        visit(path, &metadata);
    } else if depth > 0 {
        path.read_dir()?.try_for_each(|child| for_each_file(&child?.path(), depth - 1, visit))?;
    }
    Ok(())
}
