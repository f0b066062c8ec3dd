//! Arrow record batches as a source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatchReader;

use super::embeddings::EmbeddingsSource;
use super::tables::{OpenTable, Tables};
use crate::error::Result;
use crate::formats::{ArrowTable, Container};

impl EmbeddingsSource<'_> {
    /// The column of lists `dataset` of batches that are in memory, where they stay. An empty `dataset` means the only
    /// one that holds vectors. [`Input::own_columns`](crate::Input::own_columns) takes ids and attributes from the others.
    ///
    /// ```
    /// use std::sync::Arc;
    ///
    /// use ecp_core::arrow_array::types::Float32Type;
    /// use ecp_core::arrow_array::{ArrayRef, ListArray, RecordBatch, RecordBatchIterator, StringArray};
    /// use ecp_core::{EmbeddingsSource, Id, IndexBuilder, Input, SearchOptions};
    ///
    /// let vectors = [[1.0, 0.0], [0.0, 1.0]].map(|row| Some(row.map(Some)));
    /// let batch = RecordBatch::try_from_iter([
    ///     ("emb", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors)) as ArrayRef),
    ///     ("name", Arc::new(StringArray::from(vec!["east", "north"]))),
    /// ])?;
    /// let source = EmbeddingsSource::from_arrow(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()), "emb")?;
    ///
    /// let folder = tempfile::tempdir()?;
    /// let input = Input::from(&source).own_columns(Some("name"), &["*"])?;
    /// let index = IndexBuilder::new().build(input, folder.path().join("emb.ecp"))?;
    /// assert_eq!(index.search(&[0.1, 0.9], &SearchOptions::top(1))?.ids(), [Id::from("north")]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_arrow(batches: impl RecordBatchReader, dataset: &str) -> Result<Self> {
        Self::of_arrow(ArrowTable::in_memory(batches)?, dataset)
    }

    /// As [`from_arrow`](Self::from_arrow), for batches that are made as they are read, in any number. One is in memory at
    /// a time. They wait in a nameless file in `folder`, which needs room for them all.
    pub fn from_arrow_stream(batches: impl RecordBatchReader, dataset: &str, folder: impl AsRef<Path>) -> Result<Self> {
        Self::of_arrow(ArrowTable::spilled(batches, folder.as_ref())?, dataset)
    }

    fn of_arrow(table: ArrowTable, dataset: &str) -> Result<Self> {
        let given = vec![table.name().into()];
        let all = vec![OpenTable { path: PathBuf::new(), container: Arc::new(table) }];
        Self::of_tables(Tables { all, given, whole: false, numbered: false }, dataset)
    }
}
