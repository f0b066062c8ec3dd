//! Converts the vectors of one input, with the columns that belong to them.

use std::ops::Range;
use std::path::Path;

use super::arrays::write_table;
use super::options::{WriteOptions, WriteSummary};
use crate::error::{Result, invalid};
use crate::formats::{self, Item, Survey, WrittenFormat, refuse_bad_rows};
use crate::source::{EmbeddingsSource, MODEL_KEY};
use crate::storage::redacted;

/// What an array with no name is called in formats that need one.
const UNNAMED: &str = "embeddings";

/// Writes the rows of `source` in the format that the extension of `output` names: `.npy`, `.npz`, `.safetensors`,
/// `.gguf`, `.zarr`, `.h5` or `.parquet`. The output appears whole or not at all. Unless it is
/// [forced](WriteOptions::force), it replaces only a file that holds the same arrays and no other.
///
/// The ids and other columns of text, Arrow, a Hive folder or an index are written too, in any format but npy. Those of
/// plain Parquet are written to Parquet.
///
/// ```
/// use ecp_core::{EmbeddingsSource, WriteOptions, convert};
///
/// let folder = tempfile::tempdir()?;
/// let (rows, path) = (EmbeddingsSource::from_slice(&[0.5f32; 6], 3)?, folder.path().join("emb.safetensors"));
/// convert(&rows, &path, &WriteOptions::new().meta("model", "tiny"))?;
/// assert_eq!(EmbeddingsSource::open(&path, "")?.shape()?, (2, 3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn convert(
    source: &EmbeddingsSource<'_>,
    output: impl AsRef<Path>,
    options: &WriteOptions,
) -> Result<WriteSummary> {
    if source.shape()?.0 == 0 {
        return Err(invalid!("{}: has no rows", source.name()));
    }
    let read = |rows: Range<usize>, out: &mut [u8]| {
        let mut bad = Vec::new();
        source.read_native(rows.start, rows.end, out, &mut bad).and_then(|()| refuse_bad_rows(source.name(), &bad))?;
        // A local file is checked at each read.
        if rows.end == source.rows() && source.survey().is_some() {
            source.check_unchanged(0..rows.end)
        } else {
            Ok(())
        }
    };
    let (shape, batch_end) = ([source.rows(), source.dim()], |start, rows| source.batch_end(start, rows));
    let matrix = Item::matrix(&named(source.dataset()), shape, source.dtype().into(), source.access(), read, batch_end);
    let mut metadata = Vec::from_iter(source.metric_hint().map(|metric| ("metric".into(), metric.to_string())));
    if options.metadata.iter().all(|(key, _)| key != MODEL_KEY) {
        metadata.extend(source.named_model()?.map(|(model, _)| (MODEL_KEY.into(), model.into())));
    }
    let (output, mut options) = (&*redacted(output.as_ref()), options.clone().source(source));
    if !source.carries_to(WrittenFormat::of(output)?.spec.holds) {
        let left = Survey::within(source.survey(), || source.carried_names())?;
        if !left.is_empty() {
            let (output, left) = (output.display(), formats::listing(&left));
            log::warn!("{output}: holds only the vectors; to keep {left} too, write .parquet");
        }
        return write_table(vec![matrix], metadata, output, &options);
    }
    options.resources = options.resources.shared();
    let spilling = options.resources.opening(Some(output), formats::opening_resources);
    let (columns, _memory) = Survey::within(source.survey(), || source.carried_items(&spilling))?;
    write_table([matrix].into_iter().chain(columns).collect(), metadata, output, &options)
}

pub(super) fn named(name: &str) -> String {
    if name.is_empty() { UNNAMED } else { name }.into()
}
