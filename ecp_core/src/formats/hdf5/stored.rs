//! A dataset as it is stored, and what reading it costs.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use rust_hdf5::swmr::SwmrFileReader;
use rust_hdf5::{FileLocking, H5Dataset, StorageLayout};

use super::file::{Address, File, elsewhere, failure};
use super::mappings::Link;
use super::types::{filter_name, known_filter};
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::{BEYOND_ANY_CAP, Chunking, Entry, PIECE, ReadCost};
use crate::formats::file::damaged;
use crate::formats::scalar::Scalar;

/// The crate's cache of decoded chunks, and what else it holds for a file.
pub(super) const CACHES: usize = 2 * MIB;
/// The crate keeps every entry that it has read of the chunk index.
const INDEX_ENTRY: usize = 80;
/// Counts of chunks are cut to this, so that the bytes of their index do not overflow.
const MOST_CHUNKS: usize = 1 << 50;

pub(super) struct StoredDataset {
    /// The file, for messages.
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) dataset: H5Dataset,
    pub(super) shape: Vec<u64>,
    /// The axis that counts rows.
    pub(super) axis: usize,
    pub(super) chunking: Chunking,
    pub(super) access: ReadCost,
    /// Every file that is needed.
    pub(super) paths: Vec<PathBuf>,
    /// Of a virtual dataset, in the order in which they overwrite one another.
    pub(super) links: Option<Vec<Link>>,
    pub(super) sources: Vec<Address>,
    /// The crate's only reader of slices of any type.
    untyped: Mutex<Option<SwmrFileReader>>,
    /// The bands that are known to have a chunk.
    pub(super) written: Mutex<RoaringTreemap>,
    /// The first of the rows at its end that were never written, if it is contiguous.
    pub(super) written_end: OnceLock<usize>,
}

impl StoredDataset {
    /// Opens the dataset `name`, to be read along `axis`.
    pub(super) fn open(file: &File, name: &str, axis: usize) -> Result<Self> {
        let stored = Self::open_at_depth(file, name, axis, 0)?;
        let (files, limit) = (stored.paths.len() as u64, rustix::process::getrlimit(rustix::process::Resource::Nofile));
        // The crate would read a source that it cannot open as the fill value.
        if files > 1 && limit.current.is_some_and(|limit| files + 32 > limit) {
            let file = &file.name;
            return Err(invalid!(
                "{file}: {name:?} needs {files} files open at once; raise `ulimit -n`, or give those files as the input"
            ));
        }
        Ok(stored)
    }

    pub(super) fn open_at_depth(file: &File, name: &str, axis: usize, depth: usize) -> Result<Self> {
        let (dataset, mut paths) = (file.dataset(name)?, vec![file.path.clone()]);
        let shape = if dataset.is_null() { vec![0] } else { dataset.shape().map_err(|e| failure(&file.name, e))? };
        let mut stored = Self {
            name: file.name.clone(),
            address: file.follow(name, &mut paths)?,
            dataset,
            shape,
            axis,
            chunking: Chunking::None,
            access: ReadCost::default(),
            paths,
            links: None,
            sources: Vec::new(),
            untyped: Mutex::default(),
            written: Mutex::default(),
            written_end: OnceLock::new(),
        };
        stored.measure()?;
        stored.find_external_files()?;
        if let Some(other) = stored.paths.get(1).filter(|_| crate::storage::is_url(file.name.as_ref())) {
            return Err(elsewhere(&file.name, other));
        }
        if stored.dataset.storage_layout().is_ok_and(|layout| layout == StorageLayout::Virtual) {
            stored.find_sources(depth)?;
        }
        stored.paths.sort();
        stored.paths.dedup();
        Ok(stored)
    }

    pub(super) fn rows(&self) -> usize {
        self.shape.get(self.axis).map_or(1, |rows| *rows as usize)
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.slice(0..1).1.iter().fold(self.dataset.element_size(), |bytes, axis| bytes.saturating_mul(*axis as usize))
    }

    /// The start and the extent of `rows` along each axis.
    pub(super) fn slice(&self, rows: Range<usize>) -> (Vec<u64>, Vec<u64>) {
        let (mut starts, mut counts) = (vec![0; self.shape.len()], self.shape.clone());
        if !counts.is_empty() {
            (starts[self.axis], counts[self.axis]) = (rows.start as u64, rows.len() as u64);
        }
        (starts, counts)
    }

    /// The bytes of `rows`, in the file's byte order.
    pub(super) fn bytes(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let (failed, mut reader) = (|cause| failure(&self.name, cause), self.untyped.lock());
        let reader = match &mut *reader {
            Some(reader) => reader,
            none => none
                .insert(SwmrFileReader::open_with_locking(&self.address.path, FileLocking::Disabled).map_err(failed)?),
        };
        let (starts, counts) = self.slice(rows.clone());
        let bytes = reader.read_slice_raw(&self.address.dataset, &starts, &counts).map_err(failed)?;
        let changed = || damaged(&self.name, format_args!("{:?} has changed", self.address.dataset));
        Some(bytes).filter(|bytes| bytes.len() == rows.len() * self.row_bytes()).ok_or_else(changed)
    }

    pub(super) fn checked_bytes(&self, shape: &[u64]) -> Result<u64> {
        let element = Scalar::PaddedUtf8(self.dataset.element_size());
        let too_large = |_| damaged(&self.name, format_args!("no file could hold {:?}", self.address.dataset));
        Entry::new("", shape.into(), element, 0).checked_bytes(&self.name).map_err(too_large)
    }

    /// Chunks along each axis, and their shape.
    pub(super) fn grid(&self) -> Option<(Vec<u64>, Vec<u64>)> {
        let fits = |chunk: &Vec<u64>| !chunk.is_empty() && chunk.len() == self.shape.len() && !chunk.contains(&0);
        let chunk = self.dataset.chunk_dims().filter(fits)?;
        Some((self.shape.iter().zip(&chunk).map(|(len, chunk)| len.div_ceil(*chunk)).collect(), chunk))
    }

    fn measure(&mut self) -> Result<()> {
        self.checked_bytes(&self.shape)?;
        let filters = self.dataset.filters().map_err(|cause| failure(&self.name, cause))?;
        if let Some(filter) = filters.iter().find(|filter| known_filter(filter.id).is_none()) {
            let (name, dataset, filter) = (&self.name, &self.address.dataset, filter_name(filter));
            return Err(EcpError::Unsupported(format!(
                "{name}: {dataset:?} is compressed with {filter}, which is not read; save it with gzip"
            )));
        }
        let mut scratch = PIECE.max(self.row_bytes()).min(BEYOND_ANY_CAP) + PIECE;
        let mut resident = if filters.is_empty() { CACHES / 2 } else { CACHES };
        if let Some((counts, chunk)) = self.grid() {
            let (rows, all) = (chunk[self.axis] as usize, counts.iter().fold(1, |all: u64, n| all.saturating_mul(*n)));
            let across = (all / counts[self.axis].max(1)) as usize;
            // Chunks that were never written take no room in the index, or in the file.
            let most = self.address.path.metadata().map_or(u64::MAX, |file| file.len() / 8).min(MOST_CHUNKS as u64);
            resident += INDEX_ENTRY * all.min(most) as usize;
            let per_read = (PIECE / self.row_bytes().max(1) / rows + 2).saturating_mul(across);
            scratch += 2 * INDEX_ENTRY * per_read.min(MOST_CHUNKS);
            self.chunking = if filters.is_empty() { Chunking::Plain(rows) } else { Chunking::Encoded(rows) };
            // The crate decodes all the chunks of a read before it places them, and a filter holds two copies.
            let held = if filters.is_empty() { 0 } else { across.saturating_add(2) };
            scratch += (self.checked_bytes(&chunk)? as usize).saturating_mul(held).min(BEYOND_ANY_CAP);
        }
        self.access = ReadCost { sequential: false, resident, scratch };
        Ok(())
    }
}
