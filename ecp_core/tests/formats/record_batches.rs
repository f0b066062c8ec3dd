//! Arrow record batches from a Rust program.

#![cfg(feature = "arrow")]

use std::sync::Arc;

use ecp_core::arrow_array::types::Float32Type;
use ecp_core::arrow_array::{ArrayRef, ListArray, RecordBatch, RecordBatchIterator, StringArray};
use ecp_core::arrow_schema::ArrowError;
use ecp_core::{EmbeddingsSource, Id, IndexBuilder, Input, SearchOptions};

fn table() -> RecordBatch {
    let vectors = [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]].map(|row| Some(row.map(Some)));
    let vectors: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors));
    RecordBatch::try_from_iter([("emb", vectors), ("name", Arc::new(StringArray::from(vec!["east", "north", "west"])))])
        .unwrap()
}

#[test]
fn record_batches_give_their_vectors_and_ids_in_place_and_as_a_stream() -> Result<(), Box<dyn std::error::Error>> {
    let (table, folder) = (table(), tempfile::tempdir()?);
    let reader = || RecordBatchIterator::new([Ok(table.slice(0, 1)), Ok(table.slice(1, 2))], table.schema());
    let streamed = EmbeddingsSource::from_arrow_stream(reader(), "", folder.path())?;
    for source in [EmbeddingsSource::from_arrow(reader(), "emb")?, streamed] {
        assert_eq!(source.read_vecs(0, 3)?.as_slice(), Some(&[1.0, 0.0, 0.0, 1.0, -1.0, 0.0][..]));
        let input = Input::from(&source).own_columns(Some("name"), &["*"])?;
        let index = IndexBuilder::new().force(true).build(input, folder.path().join("emb.ecp"))?;
        assert_eq!(index.search(&[0.1, 0.9], &SearchOptions::top(1))?.ids(), [Id::from("north")]);
    }
    Ok(())
}

#[test]
fn a_reader_that_fails_gives_no_source() {
    let (table, folder) = (table(), tempfile::tempdir().unwrap());
    let batches = [Ok(table.clone()), Err(ArrowError::ComputeError("out of tokens".into()))];
    let source = EmbeddingsSource::from_arrow_stream(RecordBatchIterator::new(batches, table.schema()), "", &folder);
    assert!(source.unwrap_err().to_string().contains("out of tokens"));
}
