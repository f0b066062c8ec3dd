//! Rounded rows and packed bits, through the Rust interface. tests/python has their other cases.

use ecp_core::{EmbeddingsSource, IndexBuilder, Metric, SearchOptions, Store};

use crate::rows::*;
use crate::scratch::Scratch;

#[test]
fn rounding_follows_the_rows_at_any_scale_and_offset_on_any_threads() -> Outcome {
    let (scratch, plain) = (Scratch::new(), Rows::noise(1, 300, 20));
    for (metric, scale, offset) in METRICS.into_iter().flat_map(|m| [(m, 1e-12, 0.0), (m, 1e15, 0.0), (m, 1.0, 30.0)]) {
        let (rows, paths) = (plain.map(|_, _, value| value * scale + offset), [scratch.fresh(), scratch.fresh()]);
        let builder = IndexBuilder::new().metric(metric).store(Store::Q8);
        let index = builder.clone().threads(1).build(&rows.source(), &paths[0])?;
        builder.threads(3).build(&rows.source(), &paths[1])?;
        assert_same_files(&paths[0], &paths[1]);
        let queries = rows.pick(0..30);
        let found = recall(&index, &queries, &rows.truth(metric, &queries, 10), &SearchOptions::top(10));
        assert!(found > 0.93 && index.recall_ceiling() > Some(0.96), "{metric} {scale} {offset}: {found}");
    }
    Ok(())
}

#[test]
fn a_batch_of_packed_queries_gets_bit_counts() -> Outcome {
    let (scratch, bytes) = (Scratch::new(), [0x00u8, 0x00, 0x0F, 0x80, 0xFF, 0xFF]);
    let source = EmbeddingsSource::from_slice(&bytes, 2)?;
    let index = IndexBuilder::new().metric(Metric::Hamming).build(&source, scratch.fresh())?;
    assert_eq!((index.dim(), index.row_len(), index.recall_ceiling()), (16, 2, None));
    assert_eq!(index.get(1u64)?.map(|row| row.vector), Some(vec![15.0, 128.0]));
    let signed = index.read_queries(&EmbeddingsSource::from_slice(&[-128i8, -127, 127, 127], 2)?, 0..2)?;
    assert_eq!(signed, [0.0, 1.0, 255.0, 255.0]);
    let hits = index.search_batch(&signed, &SearchOptions::top(3))?;
    assert_eq!([hits[0].distances(), hits[1].distances()], [[1.0, 6.0, 15.0], [0.0, 11.0, 16.0]]);
    Ok(())
}
