//! The memory that reading a source as floats takes.

use super::embeddings::EmbeddingsSource;

/// Rows are held as they were stored, and again as f32.
const BYTES_PER_VALUE: usize = 2 * size_of::<f32>();

impl EmbeddingsSource<'_> {
    /// The least memory in which it can be read. A chunk is decoded whole, however few of its rows are wanted.
    pub(crate) fn reading_bytes(&self) -> usize {
        let (cost, chunk) = (self.access(), if self.rows() == 0 { 0 } else { self.batch_end(0, 1) });
        cost.resident.saturating_add(cost.scratch).saturating_add(chunk.saturating_mul(BYTES_PER_VALUE * self.dim()))
    }
}
