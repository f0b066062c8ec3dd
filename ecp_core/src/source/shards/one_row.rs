//! Reads a vector that was saved alone as a matrix of one row.

use std::ops::Range;

use super::matrix::Matrix;
use crate::error::Result;
use crate::formats::{Array, BadRow, Container, Entry, ReadCost};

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

    fn verify(&self) -> Result<()> {
        self.0.verify()
    }

    fn access(&self) -> ReadCost {
        self.0.access()
    }
}

/// The 1-D array of `dim` values that is called `name`, or with an empty name the only one.
pub(super) fn one_row(container: &dyn Container, name: &str, dim: usize) -> Result<Option<Matrix<'static>>> {
    let mut entries = container.entries()?;
    entries.retain(|entry| {
        let is_named = entry.name.is_empty() || entry.name == name || name.is_empty() && !entry.alias;
        is_named
            && entry.shape == [dim as u64]
            && entry.scalar.embedding().is_some()
            && !container.has_cells_only(entry)
    });
    let [entry] = &entries[..] else { return Ok(None) };
    let (array, shape) = (OneRow(container.open(entry)?, dim), vec![1, dim as u64]);
    Ok(Some(Matrix::of_array(container.name(), Entry { shape, ..entry.clone() }, array)))
}
