//! Reads the rows of a zarr array, one chunk at a time, through the zarrs crate.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use zarrs::array::{ArrayBytes, ArrayError, ArrayMetadata, ArraySubset, CodecError, CodecOptions, FromArrayBytes};
use zarrs::storage::byte_range::ByteRange;
use zarrs::storage::{ReadableStorage, ReadableStorageTraits, StorageError};

use super::decompress::MAX_CHUNK;
use super::header::ArrayHeader;
use super::store::Store;
use crate::error::{EcpError, Result};
use crate::formats::archive::verify;
use crate::formats::array::absent::{FillWatch, in_absent_bands};
use crate::formats::array::tiles::{BY_COLUMN, COMPRESSED, ChunkFiles, NO_TILE, Tiles, Tiling, not_in_place};
use crate::formats::array::{Array, BEYOND_ANY_CAP, BadRow, Chunking, Entry, PIECE, ReadCost};
use crate::formats::file::{InputFile, damaged, past_limit};
use crate::formats::scalar::Scalar;
use crate::formats::strided::Strided;

pub(super) struct Chunks {
    pub(super) name: String,
    pub(super) header: ArrayHeader,
    array: zarrs::array::Array<dyn ReadableStorageTraits>,
    pub(super) local: Option<Arc<Store>>,
    options: CodecOptions,
    /// Whether chunks are the bare values, at offsets that can be read directly.
    plain: bool,
    unit_bytes: usize,
    watch: FillWatch,
}

/// Runs `work` in a pool of one thread. zarrs would otherwise start rayon's global pool, and a process that then forks
/// leaves its child a pool with no threads.
pub(super) fn isolated<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if rayon::current_thread_index().is_some() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(work));
    pool.map_err(|cause| EcpError::Store { context: "cannot start a thread".into(), source: cause.into() })?
}

/// Options for a codec, which must be made [`isolated`].
pub(super) fn one_thread() -> CodecOptions {
    CodecOptions::default().with_concurrent_target(1).with_chunk_concurrent_minimum(1)
}

impl Chunks {
    /// `local` is the same store as `storage`, unless that is the caller's.
    pub(super) fn open(
        name: &str,
        storage: ReadableStorage,
        local: Option<Arc<Store>>,
        header: ArrayHeader,
    ) -> Result<Self> {
        let entry = &header.entry;
        if !matches!(entry.shape.len(), 1 | 2) {
            return Err(EcpError::Unsupported(format!(
                "{name}: {entry} is not read, as only 1-D and 2-D zarr arrays are"
            )));
        }
        let (array, options) = isolated(|| {
            let unknown = |cause: &dyn Display| {
                EcpError::Unsupported(format!(
                    "{name}: {entry} cannot be read ({cause}); save it with zstd, blosc or gzip"
                ))
            };
            let metadata = match header.is_v2() {
                true => serde_json::from_value(header.for_zarrs()).map(ArrayMetadata::V2),
                false => serde_json::from_value(header.for_zarrs()).map(ArrayMetadata::V3),
            };
            let (metadata, path) = (metadata.map_err(|cause| unknown(&cause))?, format!("/{}", entry.name));
            let array = zarrs::array::Array::new_with_metadata(storage, &path, metadata).map_err(|e| unknown(&e))?;
            Ok((array, one_thread()))
        })?;
        Entry { shape: header.chunk.clone(), ..entry.clone() }.checked_bytes(name)?;
        let unit_bytes = Entry { shape: header.unit.clone(), ..entry.clone() }.checked_bytes(name)?;
        let first_chunk = |store: &Store| store.value(array.chunk_key(&vec![0; entry.shape.len()]).as_str());
        let seekable =
            |store: &Arc<Store>| first_chunk(store).is_ok_and(|chunk| chunk.is_none_or(|chunk| !chunk.sequential()));
        let plain = header.codecs.is_empty() && local.as_ref().is_some_and(seekable);
        if !plain && unit_bytes > MAX_CHUNK {
            return Err(past_limit(name, format_args!("a chunk of {entry} takes {unit_bytes} bytes"), "8 GiB"));
        }
        let (name, unit_bytes) = (name.into(), unit_bytes as usize);
        Ok(Self { name, header, array, local, options, plain, unit_bytes, watch: FillWatch::default() })
    }

    /// Rows and columns, for the shape of a 1-D array too.
    fn plane(shape: &[u64]) -> [usize; 2] {
        [shape[0] as usize, shape.get(1).map_or(1, |columns| *columns as usize)]
    }

    fn indices(&self, chunk: [usize; 2]) -> Vec<u64> {
        chunk.iter().take(self.header.chunk.len()).map(|index| *index as u64).collect()
    }

    /// The indices of the chunk that has the value at `position`, in a grid of chunks of this `shape`.
    fn indices_at(&self, position: [usize; 2], shape: &[u64]) -> Vec<u64> {
        self.indices([0, 1].map(|axis| position[axis] / Self::plane(shape)[axis]))
    }

    /// Whether the store holds the chunk, or the inner chunk of a shard, that has the value at `position`.
    fn holds(&self, position: [usize; 2]) -> Result<bool> {
        let (storage, key) =
            (self.array.storage(), self.array.chunk_key(&self.indices_at(position, &self.header.chunk)));
        let failed = |cause| storage_failure(&self.name, cause);
        let Some(len) = storage.size_key(&key).map_err(failed)? else { return Ok(false) };
        let Some(entry) = self.header.index_entry(&self.indices_at(position, &self.header.unit), len) else {
            return Ok(true);
        };
        let entry = storage.get_partial(&key, entry).map_err(failed)?;
        Ok(entry.is_some_and(|entry| entry.iter().any(|byte| *byte != 0xff)))
    }

    /// The bytes of the chunk, or the inner chunk of a shard, that has the value at `position`, if it was written.
    pub(super) fn stored_unit(&self, store: &Store, position: [usize; 2]) -> Result<Option<InputFile>> {
        let key = self.array.chunk_key(&self.indices_at(position, &self.header.chunk));
        let Some(chunk) = store.value(key.as_str())? else { return Ok(None) };
        let entry = self.header.index_entry(&self.indices_at(position, &self.header.unit), chunk.len());
        let Some(ByteRange::FromStart(at, _)) = entry else { return Ok(Some(chunk)) };
        let [offset, len] = bytemuck::cast::<[u8; 16], [u64; 2]>(chunk.array_at(at)?).map(u64::from_le);
        (offset != u64::MAX).then(|| chunk.window(offset, len)).transpose()
    }

    /// Where that begins in its file.
    fn offset_of(&self, store: &Store, position: [usize; 2]) -> Result<u64> {
        let unit = self.stored_unit(store, position)?;
        unit.map_or(Ok(NO_TILE), |unit| unit.offset_in_file().ok_or_else(|| not_in_place(COMPRESSED)))
    }

    /// Decodes `rows` and the first `columns` of a chunk.
    pub(super) fn decode<T: FromArrayBytes + Send>(
        &self,
        chunk: [usize; 2],
        rows: Range<usize>,
        columns: usize,
    ) -> Result<T> {
        let ranges = [rows.start as u64..rows.end as u64, 0..columns as u64];
        let (subset, indices) = (ArraySubset::new_with_ranges(&ranges[..self.header.chunk.len()]), self.indices(chunk));
        let decode = || {
            self.array.retrieve_chunk_subset_opt(&indices, &subset, &self.options).map_err(|cause| match cause {
                ArrayError::StorageError(cause) | ArrayError::CodecError(CodecError::StorageError(cause)) => {
                    storage_failure(&self.name, cause)
                }
                _ => damaged(
                    &self.name,
                    format_args!("the chunk {} does not decode: {cause}", self.array.chunk_key(&indices)),
                ),
            })
        };
        // Only the sharding codec hands work to rayon.
        if self.header.codecs.iter().any(|codec| codec == "sharding") { isolated(decode) } else { decode() }
    }

    /// Reads `rows` and the first `columns` of a chunk into rows that start a whole row apart in `out`.
    fn read_chunk(&self, chunk: [usize; 2], rows: Range<usize>, columns: usize, out: &mut [u8]) -> Result<()> {
        let ArrayHeader { entry, big_endian, .. } = &self.header;
        let stored = match &self.local {
            Some(store) if self.plain => store.value(self.array.chunk_key(&self.indices(chunk)).as_str())?,
            _ => None,
        };
        if let Some(stored) = stored {
            if stored.len() > self.unit_bytes as u64 {
                return Err(stored.damaged(format_args!(
                    "a chunk has {} bytes, not {}",
                    stored.len(),
                    self.unit_bytes
                )));
            }
            verify(&stored)?;
            let whole = Entry { shape: self.header.chunk.clone(), ..entry.clone() };
            return Strided::packed(&stored, 0, &whole, *big_endian)?.read_block(rows, columns, out, entry.row_bytes());
        }
        let values = self.decode::<ArrayBytes<'static>>(chunk, rows, columns)?.into_fixed();
        let values = values.map_err(|cause| damaged(&self.name, cause))?;
        for (row, out) in values.chunks_exact(columns * entry.scalar.size()).zip(out.chunks_mut(entry.row_bytes())) {
            out[..row.len()].copy_from_slice(row);
        }
        Ok(())
    }

    /// Cuts `rows` into pieces that each lie in one row of chunks, and gives that row and the rows within it.
    pub(super) fn bands(&self, rows: Range<usize>, step: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (height, chunking) = (self.header.chunk[0] as usize, self.chunking());
        let end = move |start: usize| chunking.end(start, start + step.max(1)).min((start / height + 1) * height);
        crate::formats::array::split(rows, end)
            .map(move |rows| (rows.start / height, rows.start % height..rows.start % height + rows.len()))
    }
}

impl Array for Chunks {
    fn read(&self, rows: Range<usize>, mut out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        let (entry, [_, width]) = (&self.header.entry, Self::plane(&self.header.chunk));
        for (band, rows) in self.bands(rows, 2 * PIECE / entry.row_bytes().max(1)) {
            let (part, rest) = out.split_at_mut(rows.len() * entry.row_bytes());
            for first in (0..entry.width()).step_by(width) {
                let columns = width.min(entry.width() - first);
                self.read_chunk(
                    [band, first / width],
                    rows.clone(),
                    columns,
                    &mut part[first * entry.scalar.size()..],
                )?;
            }
            self.watch.see(entry, part);
            out = rest;
        }
        Ok(())
    }

    fn expect(&self, rows: Range<usize>) {
        /// Past this many, more requests at once gain nothing.
        const MOST_CHUNKS: usize = 256;
        /// A guess at the size of a text, and more than a chunk adds to a row.
        const TEXT_BYTES: usize = 32;
        let [height, width] = Self::plane(&self.header.chunk);
        let bands = rows.start.div_ceil(height)..rows.end.div_ceil(height);
        let chunks = bands.flat_map(|band| (0..self.header.entry.width().div_ceil(width)).map(move |at| [band, at]));
        let keys: Vec<_> = chunks.take(MOST_CHUNKS).map(|chunk| self.array.chunk_key(&self.indices(chunk))).collect();
        self.local
            .iter()
            .for_each(|store| store.expect(&keys, (rows.len() * self.header.entry.row_bytes().max(TEXT_BYTES)) as u64));
    }

    fn access(&self) -> ReadCost {
        let (ArrayHeader { entry, chunk, unit, .. }, resident) =
            (&self.header, self.local.as_deref().map_or(0, Store::resident));
        let units = chunk
            .iter()
            .zip(unit)
            .fold(1usize, |units, (chunk, unit)| units.saturating_mul(chunk.div_ceil(*unit) as usize));
        let band = Self::plane(unit)[0].saturating_mul(entry.row_bytes()).min(units.saturating_mul(self.unit_bytes));
        // The piece that is returned; a unit as stored, decoded and reordered; and a shard's index, twice.
        let decoding = band.saturating_add(self.unit_bytes.saturating_mul(3)).saturating_add(units.saturating_mul(32));
        let decoding = decoding.saturating_add(if entry.scalar == Scalar::Text { self.text_bytes() } else { 0 });
        ReadCost {
            sequential: false,
            resident,
            scratch: decoding.min(BEYOND_ANY_CAP) * usize::from(!self.plain) + 3 * PIECE,
        }
    }

    fn chunking(&self) -> Chunking {
        let rows = self.header.unit[0] as usize;
        if self.plain { Chunking::Plain(rows) } else { Chunking::Encoded(rows) }
    }

    fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        if !self.watch.has_seen_fill() {
            return Ok(Vec::new());
        }
        let [height, width] = Self::plane(&self.header.unit);
        in_absent_bands(rows, height, |band| {
            let mut across = (0..self.header.entry.width()).step_by(width).map(|at| self.holds([band * height, at]));
            across.find(|held| !matches!(held, Ok(false))).transpose().map(|held| held.is_none())
        })
    }

    fn tiles(&self) -> Result<Vec<Tiles>> {
        let ArrayHeader { entry, chunk, unit, codecs, big_endian, .. } = &self.header;
        let store = self.local.as_deref().ok_or_else(|| not_in_place("they are not in a local file"))?;
        match &codecs[..] {
            [] => {}
            [only] if only == "sharding" => {}
            [only] if only == "transpose" => return Err(not_in_place(BY_COLUMN)),
            _ => return Err(not_in_place(COMPRESSED)),
        }
        let ([height, width], [chunk_height, chunk_width]) = (Self::plane(unit), Self::plane(chunk));
        let across = |row| (0..entry.width()).step_by(width).map(move |column| self.offset_of(store, [row, column]));
        let offsets = (0..entry.rows()).step_by(height).flat_map(across).collect::<Result<Vec<_>>>()?;
        let (path, chunks) = match store {
            Store::Zip(..) => (self.name.clone(), None),
            Store::Folder(root, _) => {
                // The first key ends with two zeros, and the separator between them.
                let key = self.array.chunk_key(&[0, 0]);
                let key = key.as_str()[entry.name.len()..].trim_start_matches('/');
                let (prefix, separator) = (key[..key.len() - 3].into(), key.as_bytes()[key.len() - 2].into());
                let tiles = [chunk_height.div_ceil(height) as u64, chunk_width.div_ceil(width) as u64];
                (root.join(&entry.name).to_string_lossy().into(), Some(ChunkFiles { prefix, separator, tiles }))
            }
        };
        let (rows, height, stride) = (0..entry.rows() as u64, height as u64, (width * entry.scalar.size()) as u64);
        let tiling = Tiling { rows, height, width: width.min(entry.width()), stride, big_endian: *big_endian, chunks };
        Ok(vec![Tiles { path, tiling, offsets: offsets.into() }])
    }
}

fn storage_failure(name: &str, cause: StorageError) -> EcpError {
    match cause {
        StorageError::InvalidMetadata(_, detail) => damaged(name, detail),
        StorageError::InvalidByteRangeError(_) => damaged(name, cause),
        _ => EcpError::Store { context: format!("{name}: cannot read"), source: cause.into() },
    }
}
