//! Searches with many queries: a slice of them, a source of any size, or the stored rows.

use super::handle::Index;
use super::options::SearchOptions;
use crate::budget::MIB;
use crate::dtype::EmbeddingDtype;
use crate::error::{Result, invalid};
use crate::id::Id;
use crate::kernel::AlignedBytes;
use crate::progress::Stage;
use crate::search::{Hits, Queries};
use crate::source::EmbeddingsSource;

/// Queries read from a source at once, with no cap: enough for many to share each leaf.
const READ_BYTES: usize = 32 * MIB;
/// Under a cap they get one part in this many of the memory that is free, since their hits need more,
const READ_SHARE: usize = 16;
/// but no less than this.
const LEAST_READ_BYTES: usize = MIB / 8;

impl Index {
    /// Refuses queries of another length than the rows, or from a file that names another `model` than the index does.
    #[doc(hidden)]
    pub fn check_queries(&self, queries: &EmbeddingsSource<'_>) -> Result<()> {
        self.snapshot().require_comparable(queries)
    }

    /// Searches for each row of `queries`, which holds them end to end, on the options' threads.
    pub fn search_batch(&self, queries: &[f32], options: &SearchOptions) -> Result<Vec<Hits>> {
        let (format, len) = (self.snapshot().manifest.row_format(), self.row_len());
        if !queries.len().is_multiple_of(len) {
            let (root, values) = (self.path().display(), queries.len());
            return Err(invalid!(
                "{values} values are not a whole number of queries with the {len} dimensions of {root}"
            ));
        }
        let name = |place: usize| format!("the batch: query row {place}");
        let mut all = Vec::with_capacity(queries.len() / len);
        self.search_each(
            &format.query_values(queries.into(), (len, EmbeddingDtype::F32), name)?,
            options,
            &mut |_, hits| {
                all.push(hits);
                Ok(())
            },
        )?;
        Ok(all)
    }

    /// The same for queries of the full dimension, passing each query's number and its hits to `sink`, in order.
    pub(crate) fn search_each(
        &self,
        queries: &[f32],
        options: &SearchOptions,
        sink: &mut (dyn FnMut(u64, Hits) -> Result<()> + Send),
    ) -> Result<()> {
        let count = queries.len() / self.dim();
        let (request, meter) = (self.request(options, count)?, options.resources.begin(Stage::Search, count as u64));
        let given = Queries::Given { values: queries, first: 0, name: "the batch" };
        request.answer_all(given, 0..count as u64, &meter, sink)
    }

    /// Searches for each row of a source of any size, passing its number and its hits to `sink`, in order.
    pub fn search_source(
        &self,
        queries: &EmbeddingsSource<'_>,
        options: &SearchOptions,
        mut sink: impl FnMut(u64, Hits) -> Result<()> + Send,
    ) -> Result<()> {
        let (count, dim) = (queries.rows(), self.dim());
        self.check_queries(queries)?;
        let _reader = self.pool().map(|pool| pool.hold(queries.reading_bytes()));
        let (request, meter) = (self.request(options, count)?, options.resources.begin(Stage::Search, count as u64));
        let bytes =
            self.pool().map_or(READ_BYTES, |pool| (pool.free() / READ_SHARE).clamp(LEAST_READ_BYTES, READ_BYTES));
        let rows = (bytes / (4 * dim)).max(1);
        let mut start = 0;
        while start < count {
            let end = queries.batch_end(start, rows);
            let values = self.snapshot().query_values(queries, start..end)?;
            let given = Queries::Given { values: &values, first: start as u64, name: queries.name() };
            request.answer_all(given, start as u64..end as u64, &meter, &mut sink)?;
            start = end;
        }
        Ok(())
    }

    /// Searches with every stored row, itself left out, passing its id and its hits to `sink` in the order of insertion.
    pub fn search_self(&self, options: &SearchOptions, sink: impl FnMut(Id, Hits) -> Result<()> + Send) -> Result<()> {
        self.search_self_part(0, 1, options, sink)
    }

    /// Does share `part`, counted from 0, of a [`search_self`](Self::search_self) that is cut into `parts` shares.
    pub fn search_self_part(
        &self,
        part: usize,
        parts: usize,
        options: &SearchOptions,
        mut sink: impl FnMut(Id, Hits) -> Result<()> + Send,
    ) -> Result<()> {
        if part >= parts {
            return Err(invalid!("there is no part {part} among {parts}; parts count from 0"));
        }
        let (snapshot, mut buffer) = (self.snapshot(), AlignedBytes::default());
        let edge = |part: usize| (u128::from(snapshot.manifest.stored_rows()) * part as u128 / parts as u128) as u64;
        let rows = edge(part)..edge(part + 1);
        snapshot.bring_near(rows.end - rows.start, &options.resources)?;
        let meter = options.resources.begin(Stage::Search, rows.end - rows.start);
        self.request(options, (rows.end - rows.start) as usize)?.answer_all(
            Queries::Stored,
            rows,
            &meter,
            &mut |row, hits| sink(snapshot.table_of(row as u32).id(row as u32, &mut buffer)?, hits),
        )
    }
}
