//! Converts every array of one file.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::arrays::write_arrays;
use super::convert::named;
use super::file::OutputFile;
use super::layout::OutputLayout;
use super::options::{WriteOptions, WriteSummary};
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{ALL, DATASET, STORE};
use crate::formats::{
    self, Array, Container, CopiedBytes, Entry, Holds, InputFile, Item, ItemValues, RowReader, Scalar, Survey,
    WrittenFormat, guard, refuse_bad_rows,
};
use crate::progress::Stage;
use crate::source::{Stamp, one_file};
use crate::storage::redacted;
use crate::value::CellSink;

/// The bytes that a rewrite copies at once: enough to hide the cost of a system call.
const COPIED: usize = MIB;

/// Writes every array of the file `input`, and its metadata, to `output`.
///
/// From GGUF to GGUF, and from safetensors to safetensors, every key, type and tensor is kept to the byte. Between
/// other formats, an array that cannot be carried over is an error rather than left out.
pub fn convert_all(input: impl AsRef<Path>, output: impl AsRef<Path>, options: &WriteOptions) -> Result<WriteSummary> {
    let survey = Survey::new(options.for_urls().opening(Some(output.as_ref()), formats::opening_resources));
    survey.run(|| convert_file(&survey.admit(input.as_ref()), &redacted(output.as_ref()), options))
}

fn convert_file(input: &Path, output: &Path, options: &WriteOptions) -> Result<WriteSummary> {
    let input = one_file(input)?;
    let (target, name) = (WrittenFormat::of(output)?, input.to_string_lossy());
    guard(&name, || {
        let stamp = Stamp::of(&input);
        let (format, container) = formats::open_for(&input, formats::Purpose::Vectors(""))?;
        let entries: Vec<_> = container.entries()?.into_iter().filter(|entry| !entry.alias).collect();
        let data =
            Vec::from_iter(entries.iter().flat_map(|entry| container.data_paths(entry)).collect::<BTreeSet<_>>());
        let options = &mut options.clone().input(&input);
        options.stamp = Some(stamp.with(&data).into());
        options.inputs.extend(data);
        options.resources = options.resources.clone().shared();
        let fetching = options.stamp.iter().filter_map(|stamp| stamp.survey()).map(Survey::resident_bytes).sum();
        let _fetching = options.resources.pool().hold(fetching);
        let rows = entries.iter().map(|entry| entry.rows() as u64).max().unwrap_or(0);
        let rewrite = target.spec.rewrite.filter(|_| format == target.format);
        if rewrite.is_some() && options.store.is_some() && !target.spec.retypes {
            let format = format.name();
            return Err(invalid!(
                "{name}: {ALL} keeps the types of {format} tensors; drop {STORE}, or name one with {DATASET}"
            ));
        }
        let is_matrix = |entry: &Entry| entry.shape.len() == 2 && entry.scalar.embedding().is_some();
        if target.spec.holds != Holds::Arrays && (entries.len() > 1 || !entries.iter().all(is_matrix)) {
            let others = WrittenFormat::extensions(|spec| spec.holds == Holds::Arrays);
            return Err(invalid!("{}: {ALL} needs {others}; or name one array with {DATASET}", output.display()));
        }
        let Some(rewrite) = rewrite.filter(|_| options.store.is_none()) else {
            let columns =
                entries.iter().filter(|entry| entry.shape.len() == 1).map(|entry| container.cells_bytes(entry));
            let _columns = options.resources.pool().hold(columns.max().unwrap_or(0));
            let items = entries.into_iter().map(|entry| item(container.as_ref(), entry)).collect::<Result<_>>()?;
            return write_arrays(target, items, 0, text_metadata(container.as_ref()), output, options);
        };
        let _upload = options.resources.hold_upload(&[Some(output)]);
        let layout = OutputLayout { format: target, arrays: entries, essential: 0 };
        let mut file = OutputFile::open(&layout.claim(output, options)?)?;
        let (arrays, parts) = rewrite(&input, &options.metadata, &mut file)?;
        copy_parts(&parts, rows, &mut file, options)?;
        Ok(WriteSummary {
            format: format.name().into(),
            files: vec![output.into()],
            arrays,
            rows,
            bytes: file.commit()?,
        })
    })
}

/// Copies `parts`, reporting progress as a share of `rows`.
fn copy_parts(parts: &[CopiedBytes], rows: u64, output: &mut OutputFile, options: &WriteOptions) -> Result<()> {
    let _memory = options.resources.pool().reserve(2 * COPIED, "copy a file")?;
    let (meter, mut buffer) = (options.resources.begin(Stage::Copy, rows), vec![0; COPIED]);
    let (total, mut done) = (parts.iter().map(|part| part.bytes.end - part.bytes.start).sum::<u64>(), 0);
    let share = |done: u64| (u128::from(done) * u128::from(rows) / u128::from(total)) as u64;
    for CopiedBytes { path, bytes } in parts {
        let input = InputFile::open(path)?;
        for at in bytes.clone().step_by(COPIED) {
            let piece = &mut buffer[..(bytes.end - at).min(COPIED as u64) as usize];
            input.read_at(at, piece)?;
            output.put(piece)?;
            meter.advance(share(done + piece.len() as u64) - share(done))?;
            done += piece.len() as u64;
        }
    }
    Ok(())
}

/// The file's metadata as text, less the values that were only described.
fn text_metadata(container: &dyn Container) -> Vec<(String, String)> {
    let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let pairs = container.metadata().into_iter().map(|(key, value)| (key, text(value)));
    pairs
        .filter(|(key, text)| {
            !(text.starts_with('<') && text.ends_with('>') && text[1..].starts_with(|c: char| c.is_ascii_digit()))
                && key != formats::ALIGNMENT_KEY
        })
        .collect()
}

fn item(container: &dyn Container, stored: Entry) -> Result<Item<'_>> {
    let file = container.name();
    let stored = container.as_lists(&stored).filter(|_| stored.shape.len() == 1).unwrap_or(stored);
    stored.checked_bytes(file)?;
    let (as_column, cells_only) = (Scalar::from(stored.scalar.kind()), container.has_cells_only(&stored));
    let is_time = matches!(as_column, Scalar::Time(_));
    let only_as_column = is_time || as_column == Scalar::Text;
    if matches!(stored.scalar, Scalar::Other(_)) || only_as_column && stored.shape.len() != 1 {
        return Err(EcpError::Unsupported(format!(
            "{file}: {stored} cannot be converted; name one array with {DATASET}"
        )));
    }
    let mut entry = Entry { name: named(&stored.name), ..stored.clone() };
    if only_as_column || cells_only {
        if !matches!(stored.scalar, Scalar::UInt(8) | Scalar::F16 | Scalar::F32) {
            entry.scalar = as_column;
        }
        // Only Parquet's writer asks for part of a column, and it is given none of these.
        let read = Rc::new(move |_, sink: CellSink<'_>| container.cells(&stored, sink));
        // A missing time shows as one, so it needs no companion.
        return Ok(Item { entry, values: ItemValues::Cells { read, nullable: cells_only && !is_time } });
    }
    if let Scalar::Quantised(_) = entry.scalar {
        entry.scalar = Scalar::F32;
    }
    let scalar = entry.scalar.clone();
    let open = move || {
        let array: Arc<dyn Array> = container.open(&stored)?.into();
        let (chunking, name) = (array.chunking(), format!("{stored} of {file}"));
        Ok(RowReader {
            name: name.clone(),
            scalar: scalar.clone(),
            width: stored.width(),
            access: array.access(),
            batch_end: Box::new(move |start, rows| chunking.end(start, start + rows)),
            read: Box::new(move |rows, out| {
                let mut bad = Vec::new();
                array.read(rows, out, &mut bad).and_then(|()| refuse_bad_rows(&name, &bad))
            }),
        })
    };
    Ok(Item { entry, values: ItemValues::Rows(Box::new(open)) })
}
