//! A dataset as it is stored: what reading it costs, which files it needs, and which of its rows were never written.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use rust_hdf5::format::messages::virtual_mapping::parse_source_name;
use rust_hdf5::swmr::SwmrFileReader;
use rust_hdf5::{FileLocking, FillValue, H5Dataset, Hyperslab, Selection, StorageLayout, VirtualMapping};
use rustix::fs::{SeekFrom, seek};

use super::file::{Address, File, failure, locate};
use super::mappings::{self, Link};
use super::types::{filter_name, known_filter};
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::formats::array::absent::in_absent_bands;
use crate::formats::array::{BEYOND_ANY_CAP, Chunking, Entry, MAX_ARRAYS, PIECE, ReadCost, split};
use crate::formats::file::{cut_short, damaged, past_limit};
use crate::formats::scalar::Scalar;

/// The crate's cache of decoded chunks, and what else it holds for a file.
const CACHES: usize = 2 * MIB;
/// The crate keeps every entry that it has read of the chunk index.
const INDEX_ENTRY: usize = 80;
/// How deep virtual datasets may stand on one another.
const MAX_VIRTUAL_DEPTH: usize = 8;
/// Counts of chunks are cut to this, so that the bytes of their index do not overflow.
const MOST_CHUNKS: usize = 1 << 50;

pub(super) struct StoredDataset {
    /// The file, for messages.
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) dataset: H5Dataset,
    pub(super) shape: Vec<u64>,
    /// The axis that counts rows.
    axis: usize,
    pub(super) chunking: Chunking,
    pub(super) access: ReadCost,
    /// Every file that is needed.
    pub(super) paths: Vec<PathBuf>,
    /// Of a virtual dataset, in the order in which they overwrite one another.
    pub(super) links: Option<Vec<Link>>,
    sources: Vec<Address>,
    /// The crate's only reader of slices of any type.
    untyped: Mutex<Option<SwmrFileReader>>,
    /// The bands that are known to have a chunk.
    written: Mutex<RoaringTreemap>,
    /// The first of the rows at its end that were never written, if it is contiguous.
    written_end: OnceLock<usize>,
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

    fn open_at_depth(file: &File, name: &str, axis: usize, depth: usize) -> Result<Self> {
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

    fn checked_bytes(&self, shape: &[u64]) -> Result<u64> {
        let element = Scalar::PaddedUtf8(self.dataset.element_size());
        let too_large = |_| damaged(&self.name, format_args!("no file could hold {:?}", self.address.dataset));
        Entry::new("", shape.into(), element, 0).checked_bytes(&self.name).map_err(too_large)
    }

    /// Chunks along each axis, and their shape.
    fn grid(&self) -> Option<(Vec<u64>, Vec<u64>)> {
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

    /// Checks the files of raw values, because what one of them lacks would be read as zeros.
    fn find_external_files(&mut self) -> Result<()> {
        let mut left = self.checked_bytes(&self.shape)?;
        let folder = self.address.path.parent().unwrap_or(&self.address.path).to_string_lossy().into_owned();
        let prefix = std::env::var("HDF5_EXTFILE_PREFIX").unwrap_or_default().replace("${ORIGIN}", &folder);
        for part in self.dataset.external_files().unwrap_or_default() {
            let (path, held) = (PathBuf::from(&prefix).join(&part.name), part.size.min(left));
            if held > 0 && path.metadata().is_ok_and(|file| file.len() < part.offset.saturating_add(held)) {
                return Err(cut_short(&path.to_string_lossy(), format_args!("{} keeps more values in it", self.name)));
            }
            left -= held;
            self.paths.push(path);
        }
        Ok(())
    }

    /// Opens each source of a virtual dataset, because one that cannot be opened would be read as the fill value.
    fn find_sources(&mut self, depth: usize) -> Result<()> {
        let name = self.name.clone();
        let (mut links, mut known, own_scratch) = (Vec::new(), HashMap::new(), self.access.scratch);
        if depth == MAX_VIRTUAL_DEPTH {
            return Err(past_limit(&name, "virtual datasets stand on one another too deeply", MAX_VIRTUAL_DEPTH));
        }
        let wrong = |cause| damaged(&name, cause);
        for mapping in self.dataset.virtual_mappings().map_err(|cause| failure(&name, cause))? {
            let file = parse_source_name(&mapping.source_file_name).map_err(wrong)?;
            let dataset = parse_source_name(&mapping.source_dset_name).map_err(wrong)?;
            // A name with `%b` stands for a numbered series, which goes on as far as its sources do.
            let is_series = file.nsubs() + dataset.nsubs() > 0;
            for number in 0..if is_series { MAX_ARRAYS as u64 } else { 1 } {
                let names = (file.build(number), dataset.build(number));
                if !known.contains_key(&names) {
                    let source = match self.open_named(&names.0, &names.1, depth) {
                        Err(EcpError::NotFound(_))
                            if is_series && self.lacks(&file.build(number + 1), &dataset.build(number + 1)) =>
                        {
                            break;
                        }
                        source => source?,
                    };
                    let resident =
                        if matches!(source.chunking, Chunking::None) { CACHES / 16 } else { source.access.resident };
                    self.access.resident = self.access.resident.saturating_add(resident);
                    self.access.scratch = self.access.scratch.max(source.access.scratch.saturating_add(own_scratch));
                    known.insert(names.clone(), (self.sources.len(), source.shape));
                    self.paths.extend(source.paths);
                    self.sources.push(source.address);
                }
                let (source, source_shape) = &known[&names];
                let mapping = if is_series { block(&mapping, number) } else { mapping.clone() };
                links.extend(mappings::links(&mapping, &self.shape, *source, source_shape).map_err(wrong)?);
            }
        }
        self.access.resident = self.access.resident.saturating_add(size_of_val(&links[..]));
        self.links = Some(links);
        Ok(())
    }

    /// Opens a source by the names that a mapping gives it.
    fn open_named(&self, file: &str, dataset: &str, depth: usize) -> Result<Self> {
        let Address { path, dataset: own } = &self.address;
        let found = if file == "." { Ok(path.clone()) } else { locate(path, file, "HDF5_VDS_PREFIX") };
        let found = found.map_err(|place| {
            EcpError::NotFound(format!(
                "{}: {own:?} takes rows from {}, which is missing; put it there, or set HDF5_VDS_PREFIX to the folder \
                 that holds {file}",
                path.display(),
                place.display()
            ))
        })?;
        Self::open_at_depth(&File::open(&found)?, dataset, 0, depth + 1)
    }

    fn lacks(&self, file: &str, dataset: &str) -> bool {
        matches!(self.open_named(file, dataset, MAX_VIRTUAL_DEPTH - 1), Err(EcpError::NotFound(_)))
    }

    /// Opens the source of `link`.
    pub(super) fn source(&self, link: &Link) -> Result<Self> {
        let Address { path, dataset } = &self.sources[link.source];
        Self::open_at_depth(&File::open(path)?, dataset, 0, 1)
    }

    /// The runs of `rows` of which no value was written.
    pub(super) fn absent(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        match (&self.links, self.grid()) {
            (Some(links), _) if self.axis == 0 => self.absent_from_sources(links, rows),
            (None, Some((counts, chunk))) => {
                in_absent_bands(rows, chunk[self.axis] as usize, |band| self.lacks_band(&counts, band))
            }
            (None, None) if !self.shape.is_empty() && self.axis == 0 => self.absent_from_block(rows),
            _ => Ok(Vec::new()),
        }
    }

    fn lacks_band(&self, counts: &[u64], band: usize) -> Result<bool> {
        if self.written.lock().contains(band as u64) {
            return Ok(false);
        }
        let mut chunk = vec![0; counts.len()];
        chunk[self.axis] = band as u64;
        loop {
            // The crate tells whether a chunk is there only by reading it.
            match self.dataset.read_chunk_raw_at(&chunk) {
                Ok(_) => {
                    self.written.lock().insert(band as u64);
                    return Ok(false);
                }
                Err(cause) if cause.to_string().contains("has not been written") => {}
                Err(cause) => return Err(failure(&self.name, cause)),
            }
            let mut across = (0..counts.len()).filter(|axis| *axis != self.axis);
            let moved_on = across.any(|axis| {
                chunk[axis] = (chunk[axis] + 1) % counts[axis].max(1);
                chunk[axis] > 0
            });
            if !moved_on {
                return Ok(true);
            }
        }
    }

    /// HDF5 keeps no record of which parts of a contiguous dataset were written. A row is taken to be unwritten if it
    /// holds nothing but a fill value that is not zero, or if it lies past the [written end](Self::find_written_end).
    fn absent_from_block(&self, rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        let row_bytes = self.row_bytes().max(1);
        let pieces = |rows| split(rows, move |start| start + (PIECE / row_bytes).max(1));
        if let Ok(FillValue::UserDefined(fill)) = self.dataset.fill_value()
            && fill.iter().any(|byte| *byte != 0)
        {
            let mut absent = Vec::new();
            for piece in pieces(rows) {
                let bytes = self.bytes(piece.clone())?;
                let filled = |(_, row): &(usize, &[u8])| row.chunks(fill.len()).all(|value| value == fill);
                absent.extend(piece.zip(bytes.chunks(row_bytes)).filter(filled).map(|(row, _)| row..row + 1));
            }
            return Ok(absent);
        }
        let end = match self.written_end.get() {
            Some(end) => *end,
            None => self.find_written_end().map(|end| *self.written_end.get_or_init(|| end))?,
        };
        Ok(Vec::from_iter((end < rows.end).then(|| end.max(rows.start)..rows.end)))
    }

    /// The rows of zeros at the end were never written if there are no others, or if they are a hole in the file.
    fn find_written_end(&self) -> Result<usize> {
        let (row_bytes, mut end) = (self.row_bytes().max(1), self.rows());
        while end > 0 {
            let start = end.saturating_sub((PIECE / row_bytes).max(1));
            if let Some(last) = self.bytes(start..end)?.iter().rposition(|byte| *byte != 0) {
                let end = start + last / row_bytes + 1;
                let is_hole = has_hole_for(&self.address.path, ((self.rows() - end) * row_bytes) as u64);
                return Ok(if is_hole { end } else { self.rows() });
            }
            end = start;
        }
        Ok(0)
    }

    fn absent_from_sources(&self, links: &[Link], rows: Range<usize>) -> Result<Vec<Range<usize>>> {
        let mut absent = vec![true; rows.len()];
        let mut open: Option<(usize, Self)> = None;
        for (link, (to, from)) in links.iter().filter_map(|link| Some((link, link.within(&rows)?))) {
            let source = match open.take().filter(|(source, _)| *source == link.source) {
                Some(kept) => &open.insert(kept).1,
                None => &open.insert((link.source, self.source(link)?)).1,
            };
            let to = &mut absent[to.start - rows.start..to.end - rows.start];
            let Some(from) = from else {
                let written = source.absent(0..source.rows())?.iter().map(Range::len).sum::<usize>() < source.rows();
                to.iter_mut().for_each(|absent| *absent &= !written);
                continue;
            };
            // A source may be shorter than its mapping says.
            let held = from.start..from.end.min(source.rows()).max(from.start);
            let mut at = held.start;
            for gap in source.absent(held.clone())?.into_iter().chain(std::iter::once(held.end..held.end)) {
                to[at - from.start..gap.start - from.start].fill(false);
                at = gap.end;
            }
        }
        Ok(rows.zip(absent).filter(|(_, absent)| *absent).map(|(row, _)| row..row + 1).collect())
    }
}

/// Whether the file has a hole that accounts for a run of so many `zeros`. The crate does not tell where a dataset lies,
/// so the two are matched by their lengths.
fn has_hole_for(path: &Path, zeros: u64) -> bool {
    /// The HDF5 library writes small pieces through a buffer of this size, and writes out all of it.
    const SIEVE_BYTES: u64 = 64 << 10;
    let Ok((metadata, file)) = std::fs::File::open(path).and_then(|file| Ok((file.metadata()?, file))) else {
        return false;
    };
    let lengths = zeros.saturating_sub(SIEVE_BYTES + 2 * metadata.blksize())..=zeros;
    let mut end = 0;
    while let Some(start) = seek(&file, SeekFrom::Hole(end)).ok().filter(|start| (end..metadata.len()).contains(start))
    {
        end = seek(&file, SeekFrom::Data(start)).unwrap_or(metadata.len()).max(start + 1);
        if lengths.contains(&(end - start)) {
            return true;
        }
    }
    false
}

/// The mapping of the source with this number in a series.
fn block(series: &VirtualMapping, number: u64) -> VirtualMapping {
    let mut mapping = series.clone();
    if let Selection::Hyperslab { form: Hyperslab::Regular(blocks), .. } = &mut mapping.virtual_selection {
        *blocks = blocks.unlim_block(number);
    }
    mapping
}
