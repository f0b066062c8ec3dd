//! An array as one zarr shard of uncompressed chunks in order, so that its file is one contiguous run.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, IoContext, Result};
use crate::fs::{Access, ReadFile};

/// Bytes under one checksum. Writing such blocks whole also lets Linux cache, and later map, them as huge pages.
pub(crate) const CHECKSUM_BLOCK: usize = 2 << 20;

/// The name of the metadata file of a zarr node.
pub(super) const METADATA: &str = "zarr.json";

/// A zarr data type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scalar {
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

impl Scalar {
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Float16 => 2,
            Self::Uint32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 => 8,
        }
    }
}

impl From<EmbeddingDtype> for Scalar {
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
    pub(crate) dtype: Scalar,
    pub(crate) rows: u64,
    /// `None` for an array of one dimension.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<u64>,
    /// Of the array's metadata file, which holds the checksums of its blocks.
    pub(crate) crc32: u32,
}

impl ArrayMeta {
    pub(crate) fn row_bytes(&self) -> u64 {
        self.columns.unwrap_or(1).saturating_mul(self.dtype.size())
    }

    pub(crate) fn data_bytes(&self) -> u64 {
        self.rows.saturating_mul(self.row_bytes())
    }

    /// The number of chunks, each about a mebibyte, and the rows in each.
    fn chunking(&self) -> (u64, u64) {
        let chunk_rows = self.rows.div_ceil(self.data_bytes().div_ceil(1 << 20).max(1)).max(1);
        (self.rows.div_ceil(chunk_rows).max(1), chunk_rows)
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        let (chunks, chunk_rows) = self.chunking();
        chunks.saturating_mul(chunk_rows.saturating_mul(self.row_bytes()).saturating_add(16))
    }

    /// What follows the rows: zeros to fill the last chunk, then each chunk's offset and length.
    pub(super) fn trailer(&self) -> Vec<u8> {
        let (chunks, chunk_rows) = self.chunking();
        let chunk_bytes = chunk_rows * self.row_bytes();
        let mut trailer = vec![0; (chunks * chunk_bytes - self.data_bytes()) as usize];
        trailer.extend((0..chunks).flat_map(|chunk| [chunk * chunk_bytes, chunk_bytes]).flat_map(u64::to_le_bytes));
        trailer
    }

    pub(super) fn file_name(columns: Option<u64>) -> &'static str {
        if columns.is_some() { "c.0.0" } else { "c.0" }
    }

    pub(super) fn metadata(&self, checksums: &[u32]) -> Value {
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
            "attributes": {"crc32_block_bytes": CHECKSUM_BLOCK, "crc32": checksums},
        })
    }

    /// Opens the rows of the array in `folder`.
    pub(crate) fn open(&self, folder: &Path, access: &Access) -> Result<ReadFile> {
        ReadFile::open(&folder.join(Self::file_name(self.columns)), self.data_bytes(), self.file_bytes(), access)
    }

    /// Opens the whole file, trailer too, and returns it with the checksum that each block should have.
    pub(crate) fn open_for_checking(&self, folder: &Path) -> Result<(ReadFile, Vec<u32>)> {
        let (path, len) = (folder.join(METADATA), self.file_bytes());
        if !path.exists() {
            return Err(EcpError::corrupt(&path, "the file is missing"));
        }
        let text = std::fs::read(&path).doing("read", &path)?;
        let checksums = (crc32fast::hash(&text) == self.crc32)
            .then(|| {
                serde_json::from_value(serde_json::from_slice::<Value>(&text).ok()?["attributes"]["crc32"].take()).ok()
            })
            .flatten()
            .filter(|checksums: &Vec<u32>| checksums.len() as u64 == len.div_ceil(CHECKSUM_BLOCK as u64))
            .ok_or_else(|| EcpError::corrupt(&path, "the checksum does not match"))?;
        Ok((ReadFile::open(&folder.join(Self::file_name(self.columns)), len, len, &Access::Reopened)?, checksums))
    }
}
