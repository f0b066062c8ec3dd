//! The rows of some of an input's files.

use std::ops::Range;

use super::row_source::RowSource;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::formats::{BadRow, ReadCost};
use crate::store::StoredFile;

/// Some files of an input, none of them empty.
#[derive(Debug)]
pub(crate) struct Picked {
    /// With their rows numbered afresh.
    pub(super) files: Vec<StoredFile>,
    /// Their rows in the whole input.
    pub(super) rows: Vec<Range<usize>>,
}

impl Picked {
    /// The row of the whole input that `row` is, and the rest of its file there.
    fn rest_of_file(&self, row: usize) -> Range<usize> {
        let at = self.files.partition_point(|stored| stored.file.first_row <= row as u64) - 1;
        self.rows[at].start + row - self.files[at].file.first_row as usize..self.rows[at].end
    }

    /// The runs of the whole input that make up `rows`, each with its first row among those.
    fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let from = move |start: usize| {
            let rest = (start < rows.end).then(|| self.rest_of_file(start))?;
            Some((start, rest.start..rest.end.min(rest.start + rows.end - start)))
        };
        std::iter::successors(from(rows.start), move |(start, run)| from(start + run.len()))
    }
}

pub(super) struct PickedRows<'a>(pub(super) Box<dyn RowSource + 'a>, pub(super) std::sync::Arc<Picked>);

impl RowSource for PickedRows<'_> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn rows(&self) -> usize {
        self.1.files.last().map_or(0, |last| (last.file.first_row + last.file.rows) as usize)
    }

    fn dim(&self) -> usize {
        self.0.dim()
    }

    fn dtype(&self) -> EmbeddingDtype {
        self.0.dtype()
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8], bad: &mut Vec<BadRow>) -> Result<()> {
        for (start, run) in self.1.runs(rows.clone()) {
            let (known, out) = (bad.len(), &mut out[(start - rows.start) * self.row_bytes()..]);
            self.0.read(run.clone(), &mut out[..run.len() * self.row_bytes()], bad)?;
            bad[known..].iter_mut().for_each(|bad| bad.row = start + bad.row - run.start);
        }
        Ok(())
    }

    fn access(&self, rows: usize) -> ReadCost {
        self.0.access(rows)
    }

    fn read_ahead(&self, spare: usize) -> usize {
        self.0.read_ahead(spare)
    }

    fn batch_end(&self, start: usize, rows: usize) -> usize {
        let rest = self.1.rest_of_file(start);
        start + self.0.batch_end(rest.start, rows).min(rest.end) - rest.start
    }

    fn check_unchanged(&self, rows: Range<usize>) -> Result<()> {
        self.1.runs(rows).try_for_each(|(_, run)| self.0.check_unchanged(run))
    }

    fn locate(&self, row: usize) -> String {
        self.0.locate(self.1.rest_of_file(row).start)
    }
}
