//! The keys of a zarr store in a folder or a zip archive, read with no lock and no cache.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use super::layout::{METADATA_FILES, is_zarr_folder};
use crate::error::{EcpError, Result};
use crate::formats::archive::{Archive, verify};
use crate::formats::array::MAX_ARRAYS;
use crate::formats::file::{InputFile, open_error, past_limit};
use crate::formats::place::{Place, Survey, in_bucket};
use crate::formats::spec::folder_holding;

/// About the memory that an archive's directory takes for a member, beside its name.
const MEMBER_BYTES: usize = 200;

pub(super) enum Store {
    /// A folder, and the survey that found it if it is at a URL.
    Folder(PathBuf, Option<Survey>),
    /// An archive, and the folder in it that is the store's root.
    Zip(Archive, String),
}

impl Store {
    pub(super) fn value(&self, key: &str) -> Result<Option<InputFile>> {
        match self {
            Self::Zip(archive, root) => archive.member(&format!("{root}{key}")),
            Self::Folder(root, survey) => match Survey::within(survey.as_ref(), || InputFile::open(&root.join(key))) {
                Err(EcpError::NotFound(_)) => Ok(None),
                opened => opened.map(Some),
            },
        }
    }

    /// Starts to fetch the values of `keys`, if they are at URLs. No more than `bytes` of each is wanted.
    pub(super) fn expect(&self, keys: &[StoreKey], bytes: u64) {
        let Self::Folder(root, Some(survey)) = self else { return };
        let expect = |key: &StoreKey| self.value(key.as_str()).map(|value| value.map(|value| value.expect(0..bytes)));
        // A bucket's listing has told which values there are. A web server is asked for each, by several threads.
        if in_bucket(root) { keys.iter().for_each(|key| drop(expect(key))) } else { survey.scout(keys, expect) }
    }

    /// The paths of the arrays and groups. `is_array` stops the search from listing an array's chunks.
    pub(super) fn nodes(&self, is_array: impl Fn(&str) -> Result<bool>) -> Result<Vec<String>> {
        let mut nodes = Vec::new();
        match self {
            Self::Zip(archive, root) => {
                let folders =
                    archive.names().filter_map(|name| folder_holding(name.strip_prefix(root)?, &METADATA_FILES));
                nodes.extend(folders.map(|folder| folder.trim_end_matches('/').to_owned()));
            }
            Self::Folder(root, _) => {
                let mut pending = vec![String::new()];
                while let Some(node) = pending.pop() {
                    if nodes.len() + pending.len() > MAX_ARRAYS {
                        return Err(past_limit(&root.to_string_lossy(), "it holds too many arrays", MAX_ARRAYS));
                    }
                    let folder = root.join(&node);
                    if !is_array(&node)? {
                        let children = Place(&folder).children().map_err(|cause| open_error(&folder, cause))?;
                        Survey::scout_urls(children.iter().map(PathBuf::as_path), is_zarr_folder);
                        for child in children {
                            let path = format!("{node}/{}", child.file_name().unwrap_or_default().to_string_lossy());
                            pending.extend(is_zarr_folder(&child).then(|| path.trim_start_matches('/').into()));
                        }
                    }
                    nodes.push(node);
                }
            }
        }
        nodes.sort();
        nodes.dedup();
        Ok(nodes)
    }

    /// Bytes held.
    pub(super) fn resident(&self) -> usize {
        match self {
            Self::Zip(archive, _) => archive.names().map(|name| name.len() + MEMBER_BYTES).sum(),
            Self::Folder(..) => 0,
        }
    }
}

/// Keeps the difference between a failure of the system and a fault in the store.
fn storage_error(error: EcpError) -> StorageError {
    match error {
        EcpError::Store { .. } => StorageError::IOError(Arc::new(io::Error::other(error))),
        _ => StorageError::InvalidMetadata(StoreKey::root(), error.to_string()),
    }
}

impl ReadableStorageTraits for Store {
    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let Some(mut value) = self.value(key.as_str()).map_err(storage_error)? else { return Ok(None) };
        Ok(Some(Box::new(ranges.map(move |range| {
            if value.sequential() && range != ByteRange::FromStart(0, None) {
                value = InputFile::new(value.name(), value.vec_at(0, value.len()).map_err(storage_error)?, value.len());
            } else if range != ByteRange::FromStart(0, None) {
                verify(&value).map_err(storage_error)?;
            }
            let (at, len) = match range {
                ByteRange::FromStart(at, len) => (at, len.unwrap_or(value.len().saturating_sub(at))),
                ByteRange::Suffix(len) => (value.len().saturating_sub(len), len),
            };
            value.vec_at(at, len).map(Into::into).map_err(storage_error)
        }))))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        Ok(self.value(key.as_str()).map_err(storage_error)?.map(|value| value.len()))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
