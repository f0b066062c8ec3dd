//! What the encoding of an index's rows means to a caller: their shape, and the recall that they allow.

use std::ops::Range;

use super::handle::Index;
use super::options::DEFAULT_RECALL;
use crate::dtype::Store;
use crate::error::Result;
use crate::source::EmbeddingsSource;
use crate::stopping::Ceiling;

/// A recall of three places, as the f64 that prints so.
fn widened(recall: f32) -> f64 {
    (f64::from(recall) * 1e3).round() / 1e3
}

impl Index {
    /// How rows are stored.
    pub fn store(&self) -> Store {
        self.snapshot().manifest.row_format().store()
    }

    /// The numbers in a row that the index hands out, and in each query of a batch. It is the [dimension](Self::dim), except
    /// under [`Metric::Hamming`](crate::Metric::Hamming), where each number is a byte of eight bits.
    pub fn row_len(&self) -> usize {
        self.snapshot().manifest.row_format().shown_len()
    }

    /// For rounded rows: the recall of an exact search, against the 10 nearest among the original rows.
    pub fn recall_ceiling(&self) -> Option<f64> {
        self.snapshot().manifest.row_format().rounding().map(|_| widened(self.ceiling().recall()))
    }

    /// The recall that a search aims at unless it is told otherwise: 0.95, or what the ceiling allows.
    pub fn default_recall(&self) -> f64 {
        widened(self.ceiling().allows(DEFAULT_RECALL))
    }

    fn ceiling(&self) -> Ceiling {
        Ceiling(self.snapshot().manifest.calibration.rounding_loss)
    }

    /// Reads `rows` of a source as queries for [`search`](Self::search) or [`search_batch`](Self::search_batch).
    ///
    /// Unlike plain numbers, a source knows its type, and so whether packed bits are u8 or i8.
    #[doc(hidden)]
    pub fn read_queries(&self, queries: &EmbeddingsSource<'_>, rows: Range<usize>) -> Result<Vec<f32>> {
        self.check_queries(queries)?;
        Ok(self.snapshot().manifest.row_format().shown(self.snapshot().query_values(queries, rows)?))
    }
}
