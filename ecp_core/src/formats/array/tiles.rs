//! Where an array's values lie in its files, so that any row can be read by position and without the format's reader.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{EcpError, Result};
use crate::formats::file::InputFile;

/// The offset of a tile that was never written. It is HDF5's undefined address too.
pub(crate) const NO_TILE: u64 = u64::MAX;

/// How a run of rows is cut into a grid of equal *tiles*, each of which holds its share of a row as plain values.
/// A contiguous array is one tile.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tiling {
    /// The rows of the grid that belong to the run.
    pub(crate) rows: Range<u64>,
    /// The rows in a tile.
    pub(crate) height: u64,
    /// The values that a tile has of each row.
    pub(crate) width: usize,
    /// The bytes from one row of a tile to the next.
    pub(crate) stride: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) big_endian: bool,
    /// Set if the tiles are in the files of a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chunks: Option<ChunkFiles>,
}

/// The files of a zarr array, each named for its row and its column in their own grid.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ChunkFiles {
    pub(crate) prefix: String,
    pub(crate) separator: char,
    /// The tiles in a file, down and across.
    pub(crate) tiles: [u64; 2],
}

impl ChunkFiles {
    /// The row and the column of the file that holds a tile.
    pub(crate) fn file_of(&self, tile: [u64; 2]) -> [u64; 2] {
        [0, 1].map(|axis| tile[axis] / self.tiles[axis])
    }

    pub(crate) fn name_of(&self, tile: [u64; 2]) -> String {
        let [row, column] = self.file_of(tile);
        format!("{}{row}{}{column}", self.prefix, self.separator)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Tiles {
    /// The file, or the folder of the [`ChunkFiles`].
    pub(crate) path: String,
    pub(crate) tiling: Tiling,
    /// Where each tile begins in its file, row by row of the grid.
    pub(crate) offsets: Arc<Vec<u64>>,
}

impl Tiles {
    /// One tile, which begins at byte `at` of `data`.
    pub(crate) fn single(data: &InputFile, at: u64, [rows, width]: [usize; 2], stride: usize) -> Result<Self> {
        let (rows, stride) = (rows as u64, stride as u64);
        let tiling = Tiling { rows: 0..rows, height: rows, width, stride, big_endian: false, chunks: None };
        let offset = data.offset_in_file().ok_or_else(|| not_in_place(COMPRESSED))?;
        Ok(Self { path: data.name().into(), tiling, offsets: vec![offset + at].into() })
    }

    /// Puts a [single](Self::single) tile after others of its file, as a further tile of the last grid if it fits there.
    #[cfg(feature = "arrow")]
    pub(crate) fn append_to(self, all: &mut Vec<Self>) {
        let fits = |last: &Tiling| last.rows.end.is_multiple_of(last.height) && self.tiling.height <= last.height;
        match all.last_mut().filter(|last| fits(&last.tiling)) {
            Some(last) => {
                last.tiling.rows.end += self.tiling.height;
                Arc::make_mut(&mut last.offsets).push(self.offsets[0]);
            }
            None => all.push(self),
        }
    }
}

pub(crate) const COMPRESSED: &str = "they are compressed or encoded";
pub(crate) const BY_COLUMN: &str = "they are stored column by column";

/// The error for rows that cannot be read where they lie. Its text is only the reason, for the caller to complete.
pub(crate) fn not_in_place(reason: &str) -> EcpError {
    EcpError::Unsupported(reason.to_owned())
}
