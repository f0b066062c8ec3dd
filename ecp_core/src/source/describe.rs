//! Lists what a file holds, from its headers alone.

use std::path::Path;

use serde::Serialize;

use super::files::expand;
use crate::error::{Result, invalid};
use crate::formats::{self, Details, Metadata, guard};

/// What [`describe_file`] found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// The format, such as `hdf5` or `safetensors`.
    pub format: String,
    /// The file's own attributes. Long lists are shown by their length.
    pub metadata: Metadata,
    /// The arrays, tensors or columns.
    pub arrays: Vec<ArrayInfo>,
}

/// One array of a file.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ArrayInfo {
    /// The name that selects it. It is empty if the format names no arrays.
    pub name: String,
    /// The length of each axis, rows first.
    pub shape: Vec<u64>,
    /// The stored type, such as `f32`, `i64`, `string` or `q4_k`.
    pub dtype: String,
    /// The shape of one chunk, or of the largest Parquet row group.
    pub chunks: Option<Vec<u64>>,
    /// The filters or codecs, in the order in which they were applied.
    pub compression: Option<String>,
    /// The array's attributes.
    pub metadata: Metadata,
}

/// Lists the arrays of a file, a zarr store, or the folder of a sharded safetensors model.
pub fn describe_file(path: impl AsRef<Path>) -> Result<FileInfo> {
    let path = one_file(path.as_ref())?;
    guard(&path.to_string_lossy(), || {
        let (format, container) = formats::open_for(&path, formats::Purpose::Listing)?;
        let arrays = container.entries()?.into_iter().map(|entry| {
            let Details { chunks, compression, metadata } = container.details(&entry);
            let dtype = entry.scalar.to_string();
            ArrayInfo { name: entry.name, shape: entry.shape, dtype, chunks, compression, metadata }
        });
        Ok(FileInfo { format: format.name().into(), metadata: container.metadata(), arrays: arrays.collect() })
    })
}

/// The one file that `path` stands for.
pub(crate) fn one_file(path: &Path) -> Result<std::path::PathBuf> {
    match &expand(&[path], false)?[..] {
        [only] => Ok(only.clone()),
        all => {
            Err(invalid!("{}: stands for {} files; give one, such as {}", path.display(), all.len(), all[0].display()))
        }
    }
}
