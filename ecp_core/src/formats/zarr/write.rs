//! Writes a zarr v3 group of uncompressed arrays, chunked by rows.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use zarrs::array::{Array, ArrayBuilder, ArrayBytes, ArrayBytesOffsets, ArrayMetadataOptions, FillValueMetadata};
use zarrs::filesystem::FilesystemStore;
use zarrs::group::GroupBuilder;

use super::chunks::{isolated, one_thread};
use super::header::data_type;
use crate::budget::MIB;
use crate::error::Result;
use crate::formats::array::{Entry, Metadata};
use crate::formats::write::batches::WriteJob;
use crate::formats::write::item::Item;
use crate::formats::write::{Pairs, WriteSpec, Writes, failure, groups};

pub(super) const WRITER: WriteSpec = WriteSpec::new(Writes::Folder(write));

/// Large enough that a big array is not a great many files, and small enough for the memory that a writer is allowed.
const CHUNK: usize = 4 * MIB;
/// A chunk of text is held several times over, as it grows and is encoded.
const TEXT_CHUNK: usize = CHUNK / 4;

type ZarrsResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn write(job: &WriteJob<'_>, items: &[Item<'_>], metadata: &Pairs, path: &Path, draft: &Path) -> Result<()> {
    let store = Arc::new(FilesystemStore::new(draft).map_err(|cause| failure(path, cause))?);
    let group = |name: &str, attributes: Metadata| -> ZarrsResult<()> {
        Ok(GroupBuilder::new().attributes(attributes).build(store.clone(), &format!("/{name}"))?.store_metadata()?)
    };
    let groups = groups(path, items)?;
    isolated(|| {
        group("", metadata.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect())
            .and_then(|()| groups.iter().try_for_each(|name| group(name, Metadata::new())))
            .map_err(|cause| failure(path, cause))
    })?;
    items.iter().try_for_each(|item| write_array(job, item, &axis_names(item, items), &store, path))
}

/// The names that xarray needs. Axes of one name must have one length, so those unlike the first array's carry theirs.
fn axis_names(item: &Item<'_>, items: &[Item<'_>]) -> Vec<String> {
    let name = |(axis, len): (usize, &u64)| {
        let mut name = ["row", "dim"].get(axis).map_or_else(|| format!("axis{axis}"), |name| (*name).to_owned());
        if items[0].entry.shape.get(axis) != Some(len) {
            name = format!("{name}_{len}");
        }
        // An array with the name of an axis would be taken for its labels.
        while items.iter().any(|other| other.entry.name.rsplit('/').next() == Some(&name)) {
            name.push('_');
        }
        name
    };
    item.entry.shape.iter().enumerate().map(name).collect()
}

/// Stores the metadata of an array whose chunks have `rows` rows.
fn create(
    store: &Arc<FilesystemStore>,
    entry: &Entry,
    axes: &[String],
    rows: u64,
) -> ZarrsResult<Array<FilesystemStore>> {
    let chunk: Vec<_> =
        entry.shape.iter().enumerate().map(|(axis, len)| if axis == 0 { rows } else { *len.max(&1) }).collect();
    let (data_type, fill) = data_type(&entry.scalar);
    let fill: FillValueMetadata = serde_json::from_value(fill)?;
    let array = ArrayBuilder::new(entry.shape.clone(), chunk, data_type.to_string(), fill)
        .dimension_names(Some(axes.iter().map(String::as_str)))
        .build(store.clone(), &format!("/{}", entry.name))?;
    array.store_metadata_opt(&ArrayMetadataOptions::default().with_include_zarrs_metadata(false))?;
    Ok(array)
}

fn write_array(
    job: &WriteJob<'_>,
    item: &Item<'_>,
    axes: &[String],
    store: &Arc<FilesystemStore>,
    path: &Path,
) -> Result<()> {
    let entry = &item.entry;
    let (most, row_bytes) = match item.is_text() {
        // A text has up to four bytes a character, and an offset.
        true => (TEXT_CHUNK, 4 * item.text_sizes(job)?.longest + size_of::<usize>()),
        false => (CHUNK, entry.row_bytes().max(1)),
    };
    // Chunks of one size, as the last is padded to it.
    let rows = entry.rows().div_ceil(entry.rows().div_ceil((most / row_bytes).max(1)).max(1)).max(1);
    let (array, options) = isolated(|| {
        let array = create(store, entry, axes, rows as u64).map_err(|cause| failure(path, cause))?;
        // A reader would take a chunk of zeros that was left out for rows that were never written.
        Ok((array, one_thread().with_store_empty_chunks(true)))
    })?;
    let (mut indices, mut chunk) = (vec![0; entry.shape.len()], Vec::new());
    let mut store_next = |values: ArrayBytes<'_>| -> Result<()> {
        array.store_chunk_opt(&indices, values, &options).map_err(|cause| failure(path, cause))?;
        indices.iter_mut().take(1).for_each(|index| *index += 1);
        Ok(())
    };
    if item.is_text() {
        let mut offsets = vec![0];
        let mut add = |text: &str| {
            chunk.extend_from_slice(text.as_bytes());
            offsets.push(chunk.len());
            if offsets.len() <= rows {
                return Ok(());
            }
            let offsets = ArrayBytesOffsets::new(std::mem::replace(&mut offsets, vec![0]))
                .map_err(|cause| failure(path, cause))?;
            store_next(ArrayBytes::new_vlen(std::mem::take(&mut chunk), offsets).map_err(|cause| failure(path, cause))?)
        };
        item.texts(job, &mut add)?;
        return (entry.rows()..entry.rows().next_multiple_of(rows)).try_for_each(|_| add(""));
    }
    let full = rows * row_bytes;
    item.bytes(job, &mut |mut bytes| {
        while let Some(part) = bytes.split_off(..bytes.len().min(full - chunk.len())).filter(|part| !part.is_empty()) {
            chunk.reserve_exact(full - chunk.len());
            chunk.extend_from_slice(part);
            if chunk.len() == full {
                store_next(std::mem::take(&mut chunk).into())?;
            }
        }
        Ok(())
    })?;
    if chunk.is_empty() {
        return Ok(());
    }
    chunk.resize(full, 0);
    store_next(chunk.into())
}
