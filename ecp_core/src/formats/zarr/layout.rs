//! What marks a folder, on disk or in an archive, as a node of a zarr store.

use std::path::Path;

use crate::formats::place::Place;

pub(super) const METADATA_FILES: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

pub(crate) fn is_zarr_folder(path: &Path) -> bool {
    Place(path).is_dir() && METADATA_FILES.iter().any(|name| Place(&path.join(name)).is_file())
}
