//! What marks a folder, on disk or in an archive, as a node of a zarr store.

use std::path::Path;

pub(super) const METADATA_FILES: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

pub(crate) fn is_zarr_folder(path: &Path) -> bool {
    path.is_dir() && METADATA_FILES.iter().any(|name| path.join(name).is_file())
}
