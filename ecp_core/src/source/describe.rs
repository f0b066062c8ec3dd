//! Lists what a file holds, from its headers alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::files::{expand, is_table, partitions, split_indexes};
use crate::error::{EcpError, Result, invalid};
use crate::flags::ALL;
use crate::formats::{self, Details, Metadata, Scalar, Seen, Survey, guard};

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
///
/// For a folder or a glob of shards that have the same arrays, it counts the rows of all, and gives the rest of the first.
pub fn describe_file(path: impl AsRef<Path>) -> Result<FileInfo> {
    let survey = Survey::current();
    survey.run(|| describe(&survey.admit(path.as_ref())))
}

fn describe(path: &Path) -> Result<FileInfo> {
    let mut keys = BTreeMap::<String, Seen>::new();
    let files = expand(&[path], false)?;
    let mut all = describe_one(&files[0], &mut keys)?;
    for (at, file) in files[1..].iter().enumerate() {
        formats::scout_headers(&files[1..], at);
        let more = describe_one(file, &mut keys)?;
        if more.format != all.format || more.arrays.len() != all.arrays.len() {
            return Err(several_files(path, &files));
        }
        for (ours, theirs) in all.arrays.iter_mut().zip(more.arrays) {
            let same =
                (&ours.name, &ours.dtype, ours.shape.get(1..)) == (&theirs.name, &theirs.dtype, theirs.shape.get(1..));
            let rows = ours.shape.first_mut().filter(|_| same).ok_or_else(|| several_files(path, &files))?;
            *rows = rows.saturating_add(theirs.shape[0]);
        }
    }
    keys.retain(|key, _| all.arrays.iter().all(|array| array.name != *key));
    let shape = Vec::from_iter(all.arrays.first().and_then(|array| array.shape.first().copied()));
    all.arrays.extend(keys.into_iter().map(|(name, seen)| {
        let (shape, dtype) = (shape.clone(), Scalar::from(seen.kind()).to_string());
        ArrayInfo { name, shape, dtype, chunks: None, compression: None, metadata: Metadata::new() }
    }));
    Ok(all)
}

/// Also notes the values of the `keys` that the file's folders are named for.
fn describe_one(path: &Path, keys: &mut BTreeMap<String, Seen>) -> Result<FileInfo> {
    guard(&path.to_string_lossy(), || {
        let (format, container) = formats::open_for(path, formats::Purpose::Listing)?;
        partitions(path).filter(|_| is_table(format)).for_each(|(key, value)| keys.entry(key).or_default().add(&value));
        let arrays = container.entries()?.into_iter().map(|entry| {
            let Details { chunks, compression, metadata } = container.details(&entry);
            let dtype = entry.scalar.to_string();
            ArrayInfo { name: entry.name, shape: entry.shape, dtype, chunks, compression, metadata }
        });
        Ok(FileInfo { format: format.name().into(), metadata: container.metadata(), arrays: arrays.collect() })
    })
}

/// The one file that `path` stands for, to be converted whole.
pub(crate) fn one_file(path: &Path) -> Result<PathBuf> {
    if !split_indexes(&[path]).0.is_empty() {
        return Err(invalid!(
            "{}: is an index; `ecp export` writes all that it holds, in place of {ALL}",
            path.display()
        ));
    }
    match &expand(&[path], false)?[..] {
        [only] => Ok(only.clone()),
        all => Err(several_files(path, all)),
    }
}

fn several_files(path: &Path, all: &[PathBuf]) -> EcpError {
    invalid!("{}: stands for {} files; give one, such as {}", path.display(), all.len(), all[0].display())
}
