//! An array as one zarr shard of uncompressed chunks in order, so that its file is one contiguous run.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::layout::{METADATA, SHARD_FILES};
use super::v1;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::storage::{Access, BlockSums, Checksums, ReadFile, Root};

/// Bytes under one checksum in a new array: a page, so that checking a read fetches no more of the rows than reading does.
pub(super) const BLOCK_BYTES: u32 = 4096;
/// About the size of a chunk, which is what a zarr library reads at once. The format fixes it.
const CHUNK_BYTES: u64 = 1 << 20;
/// A chunk's offset and length in the shard's index.
const INDEX_ENTRY_BYTES: u64 = 16;

/// A zarr data type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ZarrType {
    Uint8,
    Int8,
    Uint16,
    Float16,
    Uint32,
    Float32,
    Uint64,
    Int64,
    Float64,
}

impl ZarrType {
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Float16 => 2,
            Self::Uint32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 => 8,
        }
    }
}

impl From<EmbeddingDtype> for ZarrType {
    fn from(dtype: EmbeddingDtype) -> Self {
        match dtype {
            EmbeddingDtype::F32 => Self::Float32,
            EmbeddingDtype::F16 => Self::Float16,
            // Core zarr has no bfloat16, so readers get its bits.
            EmbeddingDtype::Bf16 => Self::Uint16,
            EmbeddingDtype::UInt8 => Self::Uint8,
            EmbeddingDtype::Int8 => Self::Int8,
        }
    }
}

/// What a manifest records of an array: enough to open it without reading its own metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ArrayMeta {
    pub(crate) dtype: ZarrType,
    pub(crate) rows: u64,
    /// `None` for an array of one dimension.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<u64>,
    /// Of the array's metadata file, which holds a digest of its rows.
    pub(crate) crc32: u32,
    /// Bytes under each of the checksums that follow the rows. An array of format version 1 has none there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) block_bytes: Option<u32>,
}

impl ArrayMeta {
    pub(crate) fn row_bytes(&self) -> u64 {
        self.columns.unwrap_or(1).saturating_mul(self.dtype.size())
    }

    pub(crate) fn data_bytes(&self) -> u64 {
        self.rows.saturating_mul(self.row_bytes())
    }

    /// The number of chunks, and the rows in each.
    fn chunking(&self) -> (u64, u64) {
        let chunk_rows = self.rows.div_ceil(self.data_bytes().div_ceil(CHUNK_BYTES).max(1)).max(1);
        (self.rows.div_ceil(chunk_rows).max(1), chunk_rows)
    }

    /// Where the rows end, with the zeros that fill the last chunk, and their checksums begin.
    pub(super) fn sums_offset(&self) -> u64 {
        let (chunks, chunk_rows) = self.chunking();
        chunks.saturating_mul(chunk_rows.saturating_mul(self.row_bytes()))
    }

    fn index_offset(&self) -> u64 {
        let blocks = self.block_bytes.map_or(0, |block| self.data_bytes().div_ceil(u64::from(block)));
        self.sums_offset().saturating_add(blocks.saturating_mul(4))
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.index_offset().saturating_add(self.chunking().0.saturating_mul(INDEX_ENTRY_BYTES))
    }

    /// What ends the file: each chunk's offset and length.
    pub(super) fn shard_index(&self) -> impl Iterator<Item = u8> {
        let (chunks, chunk_rows) = self.chunking();
        let chunk_bytes = chunk_rows * self.row_bytes();
        (0..chunks).flat_map(move |chunk| [chunk * chunk_bytes, chunk_bytes]).flat_map(u64::to_le_bytes)
    }

    pub(super) fn file_name(columns: Option<u64>) -> &'static str {
        SHARD_FILES[usize::from(columns.is_some())]
    }

    pub(super) fn metadata(&self, digest: u64) -> Value {
        let (chunks, chunk_rows) = self.chunking();
        let shape = |rows: u64| [Some(rows), self.columns].into_iter().flatten().collect::<Vec<_>>();
        let plain = json!([{"name": "bytes", "configuration": {"endian": "little"}}]);
        let shard =
            json!({"chunk_shape": shape(chunk_rows), "codecs": plain, "index_codecs": plain, "index_location": "end"});
        json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape(self.rows),
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape(chunks * chunk_rows)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": shard}],
            "attributes": {"digest": format!("{digest:016x}")},
        })
    }

    /// Opens the rows of the array in `folder`.
    pub(crate) fn open(&self, root: &Root, folder: &str, access: &Access) -> Result<ReadFile> {
        let key = format!("{folder}/{}", Self::file_name(self.columns));
        let lens = (self.data_bytes(), self.file_bytes());
        ReadFile::open_anywhere(root, (key, self.crc32), lens, access, || match self.block_bytes {
            Some(block) => {
                let sums = BlockSums::Within { offset: self.sums_offset(), key: self.crc32 };
                Ok(Checksums::new(block.into(), self.data_bytes(), sums))
            }
            None => v1::checksums(root, &format!("{folder}/{METADATA}"), self.crc32, self.file_bytes()),
        })
    }

    /// Checks the array's metadata file, which only zarr libraries need, and returns it.
    pub(crate) fn check_metadata(&self, root: &Root, folder: &str) -> Result<Vec<u8>> {
        let key = format!("{folder}/{METADATA}");
        match root.read(&key)? {
            Some(text) if crc32fast::hash(&text) == self.crc32 => Ok(text),
            Some(_) => Err(root.corrupt(&key, "the checksum does not match")),
            None => Err(root.corrupt(&key, "the file is missing")),
        }
    }

    /// Checks the padding and the shard's index, which only zarr libraries need.
    pub(crate) fn check_trailer(&self, file: &ReadFile) -> Result<()> {
        let holds = |bytes: std::ops::Range<u64>, expected: &mut dyn Iterator<Item = u8>| {
            let mut window = [0; BLOCK_BYTES as usize];
            bytes.clone().step_by(window.len()).try_for_each(|start| {
                let window = &mut window[..(bytes.end - start).min(BLOCK_BYTES.into()) as usize];
                file.read_unchecked(start, window)?;
                let sound = window.iter().all(|byte| expected.next() == Some(*byte));
                if sound { Ok(()) } else { Err(file.corrupt("the bytes after the rows are damaged")) }
            })
        };
        holds(self.data_bytes()..self.sums_offset(), &mut std::iter::repeat(0))?;
        holds(self.index_offset()..self.file_bytes(), &mut self.shard_index())
    }
}
