//! Where the rows of a dataset lie.

use rust_hdf5::ByteOrder;

use super::chunk_index::ChunkGrid;
use super::file::{File, failure};
use super::mappings::Link;
use super::objects::Objects;
use super::stored::StoredDataset;
use super::view::{Field, ViewLayout};
use crate::error::Result;
use crate::formats::array::Entry;
use crate::formats::array::tiles::{BY_COLUMN, COMPRESSED, NO_TILE, Tiles, Tiling, not_in_place};
use crate::formats::file::InputFile;

/// A dataset may have this many chunks whatever the size of its file. Beyond that, their list is no larger than the file.
const FEW_CHUNKS: u64 = 1 << 16;

/// The tiles of `entry`, which lies in `stored` as `view` says.
pub(super) fn tiles(stored: &StoredDataset, view: ViewLayout, entry: &Entry) -> Result<Vec<Tiles>> {
    if let Some(links) = &stored.links {
        return tiles_of_sources(stored, links, view, entry);
    }
    let (dataset, failed) = (&stored.dataset, |cause| failure(&stored.name, cause));
    let (at, big_endian) = match (view, stored.shape.len()) {
        (ViewLayout::Whole, 2) => {
            (0, dataset.datatype().map_err(failed)?.scalar_byte_order() == Some(ByteOrder::BigEndian))
        }
        (ViewLayout::Field(Field { at, big_endian, .. }), 1) => (at as u64, big_endian),
        (ViewLayout::Transposed, _) => return Err(not_in_place(BY_COLUMN)),
        _ => return Err(not_in_place("they are not stored as a plain matrix")),
    };
    if !dataset.filters().map_err(failed)?.is_empty() {
        return Err(not_in_place(COMPRESSED));
    }
    if !dataset.external_files().unwrap_or_default().is_empty() {
        return Err(not_in_place("they are in external raw files"));
    }
    let plane = |axes: &[u64]| [0, 1].map(|axis| axes.get(axis).map_or(1, |len| (*len).max(1)));
    let (shape, limits) = (plane(&stored.shape), dataset.max_shape().map_err(failed)?);
    let chunk = dataset.chunk_dims().map_or(shape, |chunk| plane(&chunk));
    let stride = chunk[1].saturating_mul(dataset.element_size() as u64);
    let grid = ChunkGrid {
        rank: stored.shape.len(),
        chunk,
        chunk_bytes: chunk[0].saturating_mul(stride),
        counts: [0, 1].map(|axis| shape[axis].div_ceil(chunk[axis])),
        limits: [0, 1].map(|axis| limits.get(axis).map_or(Some(1), |limit| Some((*limit)?.div_ceil(chunk[axis])))),
    };
    let (input, base) =
        (InputFile::open(&stored.address.path)?, File::open(&stored.address.path)?.handle.userblock_size());
    if grid.counts[0].saturating_mul(grid.counts[1]) > FEW_CHUNKS.max(input.len() / 8) {
        return Err(not_in_place("few of their chunks were ever written"));
    }
    let objects = Objects::open(input.window(base, input.len().saturating_sub(base))?)?;
    let mut offsets = grid.addresses(&objects, &objects.layout(&stored.address.dataset)?)?;
    offsets
        .iter_mut()
        .filter(|offset| **offset != NO_TILE)
        .for_each(|offset| *offset = offset.saturating_add(base + at));
    let width = if grid.rank == 2 { chunk[1].min(shape[1]) as usize } else { entry.width() };
    let tiling = Tiling { rows: 0..shape[0], height: chunk[0], width, stride, big_endian, chunks: None };
    Ok(vec![Tiles { path: input.name().into(), tiling, offsets: offsets.into() }])
}

/// The same for a virtual dataset that stacks whole rows of its sources.
fn tiles_of_sources(stored: &StoredDataset, links: &[Link], view: ViewLayout, entry: &Entry) -> Result<Vec<Tiles>> {
    let irregular = || not_in_place("the virtual dataset does not simply stack the rows of its sources");
    let (mut links, mut all, mut end) = (Vec::from_iter(links), Vec::<Tiles>::new(), 0);
    links.sort_by_key(|link| link.rows.start);
    for link in links {
        let source = stored.source(link)?;
        let is_alike = source.shape.get(1..) == stored.shape.get(1..)
            && source.dataset.datatype().ok() == stored.dataset.datatype().ok();
        let first = link.first.filter(|_| link.rows.start == end && is_alike && source.links.is_none());
        let rows = first.map(|first| first as u64..first.saturating_add(link.rows.len()) as u64);
        let rows = rows.filter(|rows| rows.end <= source.rows() as u64).ok_or_else(irregular)?;
        for mut tiles in tiles(&source, view, entry)? {
            tiles.tiling.rows = rows.clone();
            let twin = all.iter().rfind(|known| known.offsets == tiles.offsets);
            all.push(Tiles { offsets: twin.map_or(tiles.offsets, |twin| twin.offsets.clone()), ..tiles });
        }
        end = link.rows.end;
    }
    if end == stored.rows() { Ok(all) } else { Err(irregular()) }
}
