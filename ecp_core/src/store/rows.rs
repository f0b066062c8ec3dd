//! How rows are stored. Whatever reads or writes stored rows goes through [`RowFormat`], so an encoding has one home.

use super::array_writer::ArrayWriter;
use super::layout::arrays;
use super::unit::UnitWriter;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::kernel::Kernels;
use crate::metric::Metric;
use crate::quant::{Query, Space};

/// Each row is `dim` values of one plain type, end to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowFormat {
    dim: usize,
    dtype: EmbeddingDtype,
}

impl RowFormat {
    pub(crate) fn new(dim: usize, dtype: EmbeddingDtype) -> Self {
        Self { dim, dtype }
    }

    /// The type in which rows are taken in, and handed out.
    pub(crate) fn dtype(self) -> EmbeddingDtype {
        self.dtype
    }

    /// The size of a stored row.
    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.dim * self.dtype.size()
    }

    /// Begins the array that holds a unit's rows.
    pub(crate) fn array(self, unit: &UnitWriter) -> Result<ArrayWriter> {
        unit.array(arrays::VECTORS, self.dtype.into(), Some(self.dim))
    }

    pub(crate) fn decode(self, row: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; self.dim];
        self.decode_into(row, &mut values);
        values
    }

    #[inline]
    pub(crate) fn decode_into(self, row: &[u8], values: &mut [f32]) {
        self.dtype.widen(row, values);
    }

    /// The exact distance of a stored row from a query.
    #[inline]
    pub(crate) fn distance(self, kernels: Kernels, metric: Metric, query: &Query, row: &[u8]) -> f32 {
        kernels.distance(metric, self.dtype, query.values.floats(), query.square, row)
    }

    /// Writes a stored row's position in `space`, and returns its lift unless the row is invalid.
    #[inline]
    pub(crate) fn place(self, space: &Space, row: &[u8], position: &mut [f32]) -> Option<f32> {
        space.prepare(self.dtype, row, position)
    }
}
