//! Recognises a file by its vectors, wherever it lies and whenever it was written.

use std::ops::Range;

use xxhash_rust::xxh3::Xxh3;

use super::matrix::Matrix;
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::formats::{Chunking, zeroed};

/// Up to this many bytes of vectors are all hashed, which takes about a millisecond.
const WHOLE_BYTES: usize = 2 * MIB;
/// Of a larger file, this many runs of [`RUN_BYTES`] are hashed, from its first row to its last.
const RUNS: usize = 64;
const RUN_BYTES: usize = 16 << 10;
/// The runs where each costs the decoding of a chunk.
const DECODED_RUNS: usize = 3;

/// One file of an input, and a hash of its vectors.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FileContent {
    /// As in [`SourceFile`](crate::SourceFile).
    pub(crate) path: String,
    /// The number of the file's first row within the whole input.
    pub(crate) first_row: u64,
    pub(crate) hash: u64,
}

/// Hashes the name, shape and type of a matrix that has rows, with a sample of them. Indexes store the result, so a
/// change to it makes them forget their files.
pub(super) fn content_hash(matrix: &Matrix<'_>, file_bytes: u64) -> Result<u64> {
    let (entry, mut hasher) = (&matrix.entry, Xxh3::new());
    let dtype = entry.scalar.embedding().unwrap_or(EmbeddingDtype::F32);
    let (rows, row_bytes) = (entry.rows(), entry.width() * dtype.size());
    hasher.update(format!("{}\0{rows}\0{}\0{}\0", entry.name, entry.width(), entry.scalar).as_bytes());
    let whole = (WHOLE_BYTES / row_bytes).max(1);
    let runs = if rows <= whole || matrix.access().sequential {
        spread(rows, rows.min(whole), 1)
    } else {
        let plain = matches!(matrix.chunking(), Chunking::None | Chunking::Plain(_));
        spread(rows, (RUN_BYTES / row_bytes).max(1), if plain { RUNS } else { DECODED_RUNS })
    };
    if rows > whole && matrix.access().sequential {
        // The later rows of a compressed stream are costly to reach, but its length depends on all of them.
        hasher.update(&file_bytes.to_le_bytes());
    }
    for run in runs {
        let mut bytes = zeroed(run.len() * row_bytes, &matrix.file)?;
        matrix.read(run, dtype, &mut bytes, &mut Vec::new())?;
        hasher.update(&bytes);
    }
    Ok(hasher.digest())
}

/// `count` evenly spaced runs of `len` out of `rows`.
fn spread(rows: usize, len: usize, count: usize) -> Vec<Range<usize>> {
    let start = |run: usize| ((rows - len) as u128 * run as u128 / (count as u128 - 1).max(1)) as usize;
    (0..count).map(|run| start(run)..start(run) + len).collect()
}
