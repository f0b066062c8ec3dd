//! Reads a vector that was saved alone as a matrix of one row.

use std::ops::Range;

use super::matrix::Matrix;
use crate::error::Result;
use crate::formats::{Array, BadRow, Container, Entry, ReadCost, Scalar};

struct OneRow(Box<dyn Array>, usize);

impl Array for OneRow {
    fn read(&self, _: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        let mut values = Vec::new();
        self.0.read(0..self.1, out, &mut values)?;
        bad.extend(values.into_iter().next().map(|value| BadRow { row: 0, ..value }));
        Ok(())
    }

    fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        let absent: usize = self.0.absent(0..self.1)?.iter().map(Range::len).sum();
        Ok(Vec::from_iter((absent == self.1).then_some(rows)))
    }

    fn verify(&self, _: usize) -> Result<()> {
        self.0.verify(0)
    }

    fn access(&self) -> ReadCost {
        self.0.access()
    }
}

/// Whether `len` values of `entry` are booleans that pack into `bytes` bytes.
pub(super) fn packs_into(entry: &Entry, len: u64, bytes: usize) -> bool {
    entry.scalar == Scalar::Bool && len.div_ceil(8) == bytes as u64
}

/// The 1-D array of `dim` values that is called `name`, or with an empty name the only one. Eight booleans may stand
/// for each value.
pub(super) fn one_row(container: &dyn Container, name: &str, dim: usize) -> Result<Option<Matrix<'static>>> {
    let mut entries = container.entries()?;
    entries.retain(|entry| {
        let is_named = entry.name.is_empty() || entry.name == name || name.is_empty() && !entry.alias;
        let fits = matches!(entry.shape[..], [len] if len == dim as u64 || packs_into(entry, len, dim));
        is_named && fits && entry.scalar.as_rows().is_some() && !container.has_cells_only(entry)
    });
    if entries.iter().any(|entry| entry.scalar.embedding().is_some()) {
        entries.retain(|entry| entry.scalar.embedding().is_some());
    }
    let [entry] = &entries[..] else { return Ok(None) };
    let (array, shape) = (OneRow(container.open(entry)?, entry.rows()), vec![1, entry.shape[0]]);
    Ok(Some(Matrix::of_array(container.name(), Entry { shape, ..entry.clone() }, array)))
}
