//! Fits arrays to what an output's format can hold, and has its writer write them.

use std::collections::HashSet;
use std::path::Path;

use super::beside::FilesBeside;
use super::claim::Claim;
use super::file::OutputFile;
use super::folder::OutputFolder;
use super::layout::OutputLayout;
use super::options::{WriteOptions, WriteSummary};
use crate::budget::format_size;
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result, invalid};
use crate::flags::{META, STORE};
#[cfg(feature = "parquet")]
use crate::formats::{Entry, ParquetRows};
use crate::formats::{Holds, Item, ItemValues, Scalar, WRITER_BYTES, WriteJob, Writes, WrittenFormat};
use crate::progress::Stage;

/// Writes an optional matrix and then columns of the same length, in the format that the extension of `output` names.
///
/// An npy file holds the matrix, or with none the second column; the other columns go in files beside it.
pub(crate) fn write_table(
    items: Vec<Item<'_>>,
    metadata: Vec<(String, String)>,
    output: &Path,
    options: &WriteOptions,
) -> Result<WriteSummary> {
    /// Whatever follows the first two arrays is an attribute, which an earlier output may lack.
    const ESSENTIAL: usize = 2;
    write_arrays(WrittenFormat::of(output)?, items, ESSENTIAL, metadata, output, options)
}

/// Begins a Parquet file of flat `columns`. An earlier output has the first `essential` of them.
#[cfg(feature = "parquet")]
pub(crate) fn parquet_rows(
    path: &Path,
    columns: Vec<Entry>,
    essential: usize,
    options: &WriteOptions,
) -> Result<ParquetRows<OutputFile>> {
    let layout = OutputLayout { format: WrittenFormat::named("parquet", path)?, arrays: columns.clone(), essential };
    let file = OutputFile::open(&layout.claim(path, options)?)?;
    ParquetRows::new(file.holding(options.resources.pool().hold(WRITER_BYTES)), columns)
}

/// Writes `items`, with `metadata` and then the user's. An earlier output has the first `essential` of them.
pub(super) fn write_arrays(
    format: WrittenFormat,
    items: Vec<Item<'_>>,
    essential: usize,
    mut metadata: Vec<(String, String)>,
    output: &Path,
    options: &WriteOptions,
) -> Result<WriteSummary> {
    let (name, resources) = (output.to_string_lossy(), &options.resources);
    if !format.spec.has_metadata && !options.metadata.is_empty() {
        return Err(invalid!(
            "{name}: {} has no place for metadata; drop {META}, or write .safetensors",
            format.name()
        ));
    }
    metadata.retain(|(key, _)| options.metadata.iter().all(|(own, _)| own != key));
    metadata.extend(options.metadata.iter().cloned());
    check_names(&name, &items)?;
    let layout = OutputLayout { format, arrays: items.iter().map(|item| item.entry.clone()).collect(), essential };
    let (claim, beside) = match format.spec.holds {
        Holds::OneArray => FilesBeside::claim(&layout, output, options).map(|(claim, rest)| (claim, Some(rest)))?,
        Holds::Table | Holds::Arrays => (layout.claim(output, options)?, None),
    };
    let matrices = items.iter().filter(|item| matches!(item.values, ItemValues::Rows(_)));
    let total = matrices.fold(0, |total: u64, item| total.saturating_add(item.entry.rows() as u64));
    let job = WriteJob { resources, pool: resources.pool(), meter: resources.begin(Stage::Copy, total) };
    let _upload = resources.hold_upload(&[Some(output)]);
    require_memory(format, &job, &items, options.store)?;
    let items = fit(format, &job, items, options.store)?;
    check_names(&name, &items)?;
    check_room(&claim, items.iter().fold(0, |bytes, item| item.len().saturating_add(bytes)))?;
    let mut files = vec![output.to_owned()];
    let bytes = match (format.spec.writes, beside) {
        (Writes::File(write), Some(beside)) => beside.write(write, &job, &items, &claim, &mut files)?,
        (Writes::File(write), None) => {
            let mut file = OutputFile::open(&claim)?;
            write(&job, &items, &metadata, &mut file).and_then(|()| file.commit())?
        }
        (Writes::Folder(write), _) => {
            let folder = OutputFolder::open(&claim)?;
            write(&job, &items, &metadata, output, folder.draft_path()).and_then(|()| folder.commit())?
        }
    };
    let rows = items.iter().map(|item| item.entry.rows() as u64).max().unwrap_or(0);
    let arrays = items.into_iter().map(|item| item.entry.name).collect();
    Ok(WriteSummary { format: format.name().into(), files, arrays, rows, bytes })
}

/// Refuses before any array is read, and names a cap that suits the most demanding.
fn require_memory(
    format: WrittenFormat,
    job: &WriteJob<'_>,
    items: &[Item<'_>],
    store: Option<EmbeddingDtype>,
) -> Result<()> {
    let mut most = (WRITER_BYTES, format!("write {}", format.name()));
    for item @ Item { entry, values } in items {
        let ItemValues::Rows(open) = values else { continue };
        let stored = store.filter(|_| entry.shape.len() == 2 && entry.scalar.embedding().is_some());
        let scalar = (format.spec.nearest)(stored.map_or_else(|| entry.scalar.clone(), Into::into), entry.shape.len());
        let reader = open()?;
        most = most.max((reader.bytes_to_write(item.all_rows(), &scalar), format!("read {}", reader.name)));
    }
    job.pool.require(most.0, most.1).map(drop)
}

/// Settles the type of each item, and gives columns with nulls their companions.
fn fit<'a>(
    format: WrittenFormat,
    job: &WriteJob<'_>,
    items: Vec<Item<'a>>,
    store: Option<EmbeddingDtype>,
) -> Result<Vec<Item<'a>>> {
    let mut fitted = Vec::new();
    for mut item in items {
        let entry = &mut item.entry;
        if let Some(dtype) = store.filter(|_| entry.shape.len() == 2 && entry.scalar.embedding().is_some()) {
            if dtype.size() == 1 && entry.scalar != dtype.into() {
                return Err(invalid!("{entry} cannot be stored as {dtype}; use {}, f16 or bf16", STORE.with("f32")));
            }
            entry.scalar = dtype.into();
        }
        if let Some(kind) = entry.scalar.kind().filter(|_| entry.scalar.is_list() && !format.spec.has_lists) {
            let (format, name) = (format.name(), &entry.name);
            log::warn!("{format} has no lists, so {name:?} is written as JSON text; read it back as {name}:{kind}");
            entry.scalar = Scalar::Text;
        }
        let nearest = (format.spec.nearest)(entry.scalar.clone(), entry.shape.len());
        if nearest != entry.scalar {
            if entry.shape.len() == 2 && store.is_some_and(|dtype| entry.scalar == dtype.into()) {
                log::warn!("{} has no {}, so {entry} is written as {nearest}", format.name(), entry.scalar);
            }
            entry.scalar = nearest;
        }
        item.entry.scalar = item.exact_scalar(job)?;
        let validity = if format.spec.has_nulls { None } else { item.validity(job)? };
        fitted.extend([item].into_iter().chain(validity));
    }
    Ok(fitted)
}

fn check_names(output: &str, items: &[Item<'_>]) -> Result<()> {
    let mut names = HashSet::new();
    match items.iter().find(|item| !names.insert(&item.entry.name)) {
        Some(item) => {
            Err(invalid!("{output}: two arrays would be named {:?}; rename one, or write .parquet", item.entry.name))
        }
        None if items.is_empty() => Err(invalid!("{output}: there is nothing to write")),
        None => Ok(()),
    }
}

/// Refuses at once an output that even an empty disk could not hold, as a sparse input can describe one.
fn check_room(claim: &Claim, bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(claim.folder()).map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize));
    if disk == 0 || bytes <= disk {
        return Ok(());
    }
    let context =
        format!("{}: cannot write {} to a disk of {}", claim.path().display(), format_size(bytes), format_size(disk));
    Err(EcpError::Store { context, source: std::io::Error::from(std::io::ErrorKind::StorageFull).into() })
}
