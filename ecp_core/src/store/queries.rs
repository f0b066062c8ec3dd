//! Takes vectors from outside as queries, if they can be compared with a snapshot's rows.

use std::ops::Range;

use super::rows::Bits;
use super::snapshot::Snapshot;
use crate::error::{Result, invalid};
use crate::quant::check_query;
use crate::source::EmbeddingsSource;

/// Values of queries that are decoded at once, while a few are picked from among them.
const QUERY_BATCH_VALUES: usize = 1 << 20;

impl Snapshot {
    /// Refuses a source whose rows are not as long as the index's.
    pub(crate) fn require_dim(&self, name: &str, found: usize) -> Result<()> {
        let (root, dim) = (&self.root, self.manifest.dim);
        if self.manifest.row_format().takes(found) {
            return Ok(());
        }
        if let Some(bytes) = self.manifest.row_format().bits().map(Bits::bytes) {
            return Err(invalid!(
                "{name}: the vectors have {found} values but {root} has {dim} bits, in {bytes} bytes"
            ));
        }
        Err(invalid!(
            "{name}: the vectors have {found} dimensions but {root} has {dim}; embed them with the index's model"
        ))
    }

    /// Refuses queries of another length than the rows, or from a file that names another model.
    pub(crate) fn require_comparable(&self, queries: &EmbeddingsSource<'_>) -> Result<()> {
        self.require_dim(queries.name(), queries.shape()?.1)?;
        if queries.holds_booleans() {
            self.manifest.row_format().require_booleans(queries.name(), queries.dim())?;
        }
        queries.named_model()?.map_or(Ok(()), |(model, file)| self.manifest.require_model(model, file))
    }

    /// The values of some rows of a source that is [comparable](Self::require_comparable), as queries end to end.
    pub(crate) fn query_values(&self, source: &EmbeddingsSource<'_>, rows: Range<usize>) -> Result<Vec<f32>> {
        let given = source.read_vecs(rows.start, rows.end)?.into_raw_vec_and_offset().0;
        let name = |place: usize| format!("{}: query row {}", source.name(), rows.start + place);
        Ok(self.manifest.row_format().query_values(given.into(), (source.dim(), source.dtype()), name)?.into_owned())
    }

    /// At most `most` rows of a source, from all over it, as queries end to end.
    pub(crate) fn read_queries(&self, source: &EmbeddingsSource<'_>, most: usize) -> Result<Vec<f32>> {
        let (rows, dim, name) = (source.shape()?.0, self.manifest.dim, source.name());
        self.require_comparable(source)?;
        let (mut queries, mut start, count) = (Vec::new(), 0, rows.min(most));
        let mut picks = (0..count).map(|pick| pick * rows / count).peekable();
        while start < rows {
            let end = source.batch_end(start, QUERY_BATCH_VALUES / dim + 1);
            let batch = self.query_values(source, start..end)?;
            while let Some(row) = picks.next_if(|row| *row < end) {
                let query = &batch[(row - start) * dim..][..dim];
                check_query(query, name, row as u64)?;
                queries.extend(query);
            }
            start = end;
        }
        if rows == 0 { Err(invalid!("{name}: it is empty, with 0 rows; give at least one query")) } else { Ok(queries) }
    }
}
