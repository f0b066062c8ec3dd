//! HDF5, through the rust-hdf5 crate.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rust_hdf5::format::messages::datatype::IeeeFormat;
use rust_hdf5::{DatatypeMessage, Filter, H5Attribute, H5Dataset, H5File, H5Type, Hdf5Error, LinkClass};
use serde_json::Value as Json;

use super::summarise;
use crate::budget::MIB;
use crate::error::{EcpError, Result, invalid};
use crate::source::array::{
    Access, Array, BadRow, CellSink, Chunking, Container, Details, Entry, MAX_ARRAYS, Metadata, PIECE, fixed_cells,
    not_unicode,
};
use crate::source::input::{cut_short, damaged, past_limit, read_error, zeroed};
use crate::source::scalar::Scalar;
use crate::value::Cell;

/// The crate's cache of decoded chunks, and what else it holds for a file.
const CACHES: usize = 2 * MIB;
/// The crate keeps every entry that it has read of the chunk index.
const INDEX_ENTRY: usize = 80;
/// How deep virtual datasets may stand on one another.
const MAX_VIRTUAL_DEPTH: usize = 8;

pub(super) struct Hdf5 {
    name: String,
    path: PathBuf,
    file: H5File,
}

impl Hdf5 {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        // A notebook that wrote the file often still holds its lock, and many network file systems have no locks.
        let file = H5File::options().no_locking().open(path).map_err(|cause| failure(&name, cause))?;
        Ok(Self { name, path: path.to_owned(), file })
    }

    fn dataset(&self, name: &str) -> Result<H5Dataset> {
        self.file.dataset(name).map_err(|cause| failure(&self.name, cause))
    }

    fn entry(&self, name: &str) -> Result<Entry> {
        let dataset = self.dataset(name)?;
        let failed = |cause| failure(&self.name, cause);
        let scalar = scalar_of(&dataset.datatype().map_err(failed)?);
        let shape = if dataset.is_null() { vec![0] } else { dataset.shape().map_err(failed)? };
        Ok(Entry::new(name.trim_start_matches('/'), shape, scalar, 0))
    }

    /// The soft and external links in all groups, with the file that each external one leads to.
    fn links(&self) -> Vec<(String, Option<String>)> {
        let (mut links, mut groups, mut budget) =
            (Vec::new(), vec![(String::new(), self.file.root_group())], MAX_ARRAYS);
        while let Some((prefix, group)) = groups.pop() {
            let subgroups: HashSet<_> = group.group_names().unwrap_or_default().into_iter().collect();
            for name in group.link_names().unwrap_or_default().into_iter().take(budget) {
                budget -= 1;
                let path = format!("{prefix}{name}");
                match group.link_class(&name) {
                    Ok(LinkClass::Soft { .. }) => links.push((path, None)),
                    Ok(LinkClass::External { file, .. }) => links.push((path, Some(file))),
                    _ if subgroups.contains(&name) && path.len() < 256 => {
                        groups.extend(group.group(&name).map(|inner| (path + "/", inner)))
                    }
                    _ => {}
                }
            }
        }
        links
    }

    /// Where a file that this one names is: beside it, or else as written.
    fn locate(&self, other: &str) -> PathBuf {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let places = [folder.join(other), other.into(), folder.join(Path::new(other).file_name().unwrap_or_default())];
        places.iter().find(|place| place.is_file()).unwrap_or(&places[0]).clone()
    }

    /// The files that the external links on the way to `name` lead to.
    fn linked_files(&self, name: &str) -> Vec<PathBuf> {
        let root = self.file.root_group();
        let prefixes = name.match_indices('/').map(|(at, _)| &name[..at]).chain([name]);
        let files = prefixes.filter_map(|prefix| match root.link_class(prefix) {
            Ok(LinkClass::External { file, .. }) => Some(self.locate(&file)),
            _ => None,
        });
        files.collect()
    }

    fn open_dataset(&self, entry: &Entry, depth: usize) -> Result<Dataset> {
        let (dataset, name) = (self.dataset(&entry.name)?, &self.name);
        entry.checked_bytes(name)?;
        let filters = dataset.filters().map_err(|cause| failure(name, cause))?;
        if let Some(filter) = filters.iter().find(|filter| known_filter(filter.id).is_none()) {
            let filter = filter_name(filter);
            return Err(EcpError::Unsupported(format!(
                "{name}: {entry} is compressed with {filter}, which is not read; save it with gzip"
            )));
        }
        let (mut chunking, mut scratch) = (Chunking::None, PIECE.max(entry.row_bytes()) + PIECE);
        let mut resident = if filters.is_empty() { CACHES / 2 } else { CACHES };
        if let Some(chunk) = dataset.chunk_dims().filter(|chunk| !chunk.is_empty() && !chunk.contains(&0)) {
            let rows = chunk[0] as usize;
            let counts = entry.shape.iter().zip(&chunk).map(|(len, chunk)| len.div_ceil(*chunk) as usize);
            let across = counts.clone().skip(1).fold(1, usize::saturating_mul);
            // Chunks that were never written take no room in the index, or in the file.
            let most = self.path.metadata().map_or(usize::MAX, |file| file.len() as usize / 8).min(1 << 50);
            resident += INDEX_ENTRY * counts.fold(1, usize::saturating_mul).min(most);
            let per_read = (PIECE / entry.row_bytes().max(1) / rows + 2).saturating_mul(across);
            scratch += 2 * INDEX_ENTRY * per_read.min(1 << 50);
            chunking = if filters.is_empty() { Chunking::Plain(rows) } else { Chunking::Encoded(rows) };
            if !filters.is_empty() {
                // The crate decodes all the chunks of a read before it places them, and a filter holds two copies.
                let bytes = Entry { shape: chunk.clone(), ..entry.clone() }.checked_bytes(name)? as usize;
                scratch += bytes.saturating_mul(across.saturating_add(2)).min(1 << 60);
            }
        }
        let mut open = Dataset {
            name: name.clone(),
            entry: entry.clone(),
            chunking,
            access: Access { sequential: false, resident, scratch },
            paths: [vec![self.path.clone()], self.linked_files(&entry.name)].concat(),
            dataset,
        };
        open.paths.extend(open.dataset.external_files().unwrap_or_default().iter().map(|part| self.locate(&part.name)));
        self.check_virtual_sources(&mut open, depth)?;
        Ok(open)
    }

    /// Opens each source of a virtual dataset, because one that cannot be opened would be read as zeros.
    fn check_virtual_sources(&self, open: &mut Dataset, depth: usize) -> Result<()> {
        let (name, own_scratch, mut seen) = (&self.name, open.access.scratch, HashSet::new());
        for mapping in open.dataset.virtual_mappings().unwrap_or_default() {
            let (file, dataset) = (mapping.source_file_name, mapping.source_dset_name);
            // A name with `%b` stands for as many sources as exist.
            if file.contains("%b") || dataset.contains("%b") || !seen.insert((file.clone(), dataset.clone())) {
                continue;
            }
            if depth == MAX_VIRTUAL_DEPTH {
                return Err(past_limit(name, "virtual datasets stand on one another too deeply", MAX_VIRTUAL_DEPTH));
            }
            let path = if file == "." { self.path.clone() } else { self.locate(&file.replace("%%", "%")) };
            if !path.is_file() {
                let (entry, path) = (&open.entry, path.display());
                return Err(EcpError::NotFound(format!(
                    "{name}: {entry} takes rows from {path}, which is missing; put it back"
                )));
            }
            let source = Self::open(&path)?;
            let source = source.open_dataset(&source.entry(&dataset.replace("%%", "%"))?, depth + 1)?;
            open.access.resident +=
                if matches!(source.chunking, Chunking::None) { CACHES / 16 } else { source.access.resident };
            open.access.scratch = open.access.scratch.max(source.access.scratch.saturating_add(own_scratch));
            open.paths.extend(source.paths);
        }
        open.paths.sort();
        open.paths.dedup();
        let (files, limit) = (open.paths.len() as u64, rustix::process::getrlimit(rustix::process::Resource::Nofile));
        if files > 1 && limit.current.is_some_and(|limit| files + 32 > limit) {
            return Err(invalid!(
                "{name}: {} needs {files} files open at once; raise `ulimit -n`, or give those files as the input",
                open.entry
            ));
        }
        Ok(())
    }
}

impl Container for Hdf5 {
    fn name(&self) -> &str {
        &self.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let names = self.file.dataset_names().map_err(|cause| failure(&self.name, cause))?;
        if names.len() > MAX_ARRAYS {
            return Err(past_limit(&self.name, format_args!("it lists {} arrays", names.len()), MAX_ARRAYS));
        }
        let mut entries = names.iter().map(|name| self.entry(name)).collect::<Result<Vec<_>>>()?;
        for (name, file) in self.links() {
            entries.extend(match (self.entry(&name), file) {
                // A soft link is another name for an array that is listed already.
                (Ok(entry), file) => Some(Entry { alias: file.is_none(), ..entry }),
                (Err(_), Some(file)) => Some(Entry::new(name, vec![], Scalar::Other(format!("link to {file}")), 0)),
                (Err(_), None) => None,
            });
        }
        Ok(entries)
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.entry(name).ok()
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(self.open_dataset(entry, 0)?))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let open = self.open_dataset(entry, 0)?;
        if entry.scalar != Scalar::Text {
            return fixed_cells(&self.name, entry, &open, sink);
        }
        for rows in open.chunking.split(0..entry.rows(), (PIECE / open.dataset.element_size().max(1)).min(1024)) {
            let (starts, counts) = open.selection(rows.clone());
            let texts = match open.dataset.read_strings_slice(&starts, &counts) {
                Err(cause) if cause.to_string().contains("declares the ASCII") => {
                    return open.mislabelled_texts(rows.start, sink);
                }
                texts => texts.map_err(|cause| failure(&self.name, cause))?,
            };
            texts.iter().try_for_each(|text| sink(Cell::Text(text)))?;
        }
        Ok(())
    }

    fn data_paths(&self, entry: &Entry) -> Vec<PathBuf> {
        self.open_dataset(entry, 0).map(|open| open.paths).unwrap_or_default()
    }

    fn metadata(&self) -> Metadata {
        attributes(self.file.attr_names(), |name| self.file.attr(name))
    }

    fn details(&self, entry: &Entry) -> Details {
        let Ok(dataset) = self.file.dataset(&entry.name) else { return Details::default() };
        let filters: Vec<_> = dataset.filters().unwrap_or_default().iter().map(filter_name).collect();
        Details {
            chunks: dataset.chunk_dims(),
            compression: (!filters.is_empty()).then(|| filters.join(", ")),
            metadata: attributes(dataset.attr_names(), |name| dataset.attr(name)),
        }
    }
}

struct Dataset {
    name: String,
    entry: Entry,
    dataset: H5Dataset,
    chunking: Chunking,
    access: Access,
    paths: Vec<PathBuf>,
}

impl Dataset {
    fn selection(&self, rows: Range<usize>) -> (Vec<u64>, Vec<u64>) {
        let (mut starts, mut counts) = (vec![0; self.entry.shape.len()], self.entry.shape.clone());
        if !counts.is_empty() {
            (starts[0], counts[0]) = (rows.start as u64, rows.len() as u64);
        }
        (starts, counts)
    }

    /// Streams, from row `first`, UTF-8 that is labelled ASCII, as h5py labels all bytes. The crate reads it only whole.
    fn mislabelled_texts(&self, first: usize, sink: CellSink<'_>) -> Result<()> {
        let (name, entry) = (&self.name, &self.entry);
        if entry.rows().saturating_mul(entry.width()).saturating_mul(2 * self.dataset.element_size() + 48) > 8 * MIB {
            return Err(invalid!("{name}: {entry} is labelled ASCII but is not; save it with h5py.string_dtype()"));
        }
        let texts = self.dataset.read_strings_lossy().map_err(|cause| failure(name, cause))?;
        texts.iter().enumerate().skip(first * entry.width()).try_for_each(|(row, text)| {
            if text.contains(char::REPLACEMENT_CHARACTER) {
                Err(not_unicode(name, entry, row))
            } else {
                sink(Cell::Text(text))
            }
        })
    }

    /// Reads through `T`, which only gives the crate the size of a value.
    fn read_as<T: H5Type + bytemuck::Pod>(&self, rows: Range<usize>, mut out: &mut [u8]) -> Result<()> {
        let row_bytes = self.entry.row_bytes();
        for piece in self.chunking.split(rows, PIECE / row_bytes.max(1)) {
            let part;
            (part, out) = out.split_at_mut(piece.len() * row_bytes);
            let (starts, counts) = self.selection(piece);
            let read = |values: &mut [T]| {
                match counts.is_empty() {
                    true => self.dataset.read_raw_into(values),
                    false => self.dataset.read_slice_into(values, &starts, &counts),
                }
                .map_err(|cause| failure(&self.name, cause))
            };
            if let Ok(values) = bytemuck::try_cast_slice_mut(part) {
                read(values)?;
            } else {
                let mut values = zeroed::<T>(part.len() / size_of::<T>(), &self.name)?;
                read(&mut values)?;
                part.copy_from_slice(bytemuck::cast_slice(&values));
            }
        }
        Ok(())
    }
}

impl Array for Dataset {
    fn read(&self, rows: Range<usize>, out: &mut [u8], _: &mut Vec<BadRow>) -> Result<()> {
        match self.entry.scalar.size() {
            1 => self.read_as::<u8>(rows, out),
            2 => self.read_as::<u16>(rows, out),
            4 => self.read_as::<u32>(rows, out),
            _ => self.read_as::<u64>(rows, out),
        }
    }

    fn access(&self) -> Access {
        self.access
    }

    fn chunking(&self) -> Chunking {
        self.chunking.clone()
    }
}

fn scalar_of(datatype: &DatatypeMessage) -> Scalar {
    use DatatypeMessage as Type;
    let other = |name: &str| Scalar::Other(name.into());
    match datatype {
        Type::FloatingPoint {
            size: 2,
            exponent_location: 7,
            exponent_size: 8,
            mantissa_size: 7,
            exponent_bias: 127,
            ..
        } => Scalar::Bf16,
        Type::FloatingPoint { size, .. } => match datatype.ieee_format() {
            Some(IeeeFormat::Binary16) => Scalar::F16,
            Some(IeeeFormat::Binary32) => Scalar::F32,
            Some(IeeeFormat::Binary64) => Scalar::F64,
            None => Scalar::Other(format!("non-standard float of {size} bytes")),
        },
        Type::FixedPoint { size: size @ (1 | 2 | 4 | 8), signed, bit_offset: 0, bit_precision, .. }
            if u32::from(*bit_precision) == 8 * size =>
        {
            if *signed {
                Scalar::Int(*size as usize)
            } else {
                Scalar::UInt(*size as usize)
            }
        }
        Type::FixedPoint { bit_precision, .. } => Scalar::Other(format!("integer of {bit_precision} bits")),
        Type::FixedString { .. } | Type::VarLenString { .. } => Scalar::Text,
        // h5py's booleans.
        Type::Enum { base, members }
            if base.element_size() == 1 && members.iter().map(|m| &m.name).eq(["FALSE", "TRUE"]) =>
        {
            Scalar::Bool
        }
        Type::Enum { base, .. } => scalar_of(base),
        Type::Compound { members, .. } if members.iter().map(|m| &m.name).eq(["r", "i"]) => other("complex"),
        Type::Compound { .. } => other("compound records"),
        Type::VarLenSequence { .. } => other("variable-length lists"),
        Type::Array { .. } => other("nested arrays"),
        _ => other("opaque values"),
    }
}

fn known_filter(id: u16) -> Option<&'static str> {
    Some(match id {
        1 => "gzip",
        2 => "shuffle",
        3 => "fletcher32",
        4 => "szip",
        5 => "nbit",
        6 => "scaleoffset",
        307 => "bzip2",
        32000 => "lzf",
        32001 => "blosc",
        32004 => "lz4",
        32008 => "bitshuffle",
        32015 => "zstd",
        32022 => "bitgroom",
        32023 => "bitround",
        32026 => "blosc2",
        _ => return None,
    })
}

fn filter_name(filter: &Filter) -> String {
    match (known_filter(filter.id), filter.name.as_deref()) {
        (Some(name), _) => name.into(),
        (None, Some(name)) => format!("filter {} ({:?})", filter.id, name.split(';').next().unwrap_or(name)),
        (None, None) => format!("filter {}", filter.id),
    }
}

fn attributes(
    names: rust_hdf5::Result<Vec<String>>,
    open: impl Fn(&str) -> rust_hdf5::Result<H5Attribute>,
) -> Metadata {
    let value = |attribute: H5Attribute| -> rust_hdf5::Result<Json> {
        let (scalar, shape) = (scalar_of(&attribute.datatype()?), attribute.shape()?);
        let mut values: Vec<Json> = match &scalar {
            Scalar::Text => attribute.read_strings_lossy()?.into_iter().map(Json::from).collect(),
            Scalar::Bool => attribute.read_raw()?.into_iter().map(|byte| Json::from(byte != 0)).collect(),
            Scalar::Int(_) => attribute.read_numeric_as::<i64>()?.into_iter().map(Json::from).collect(),
            Scalar::UInt(_) => attribute.read_numeric_as::<u64>()?.into_iter().map(Json::from).collect(),
            Scalar::Other(name) => return Ok(format!("<{name}>").into()),
            _ => attribute.read_numeric_as::<f64>()?.into_iter().map(Json::from).collect(),
        };
        Ok(if shape.is_empty() {
            values.pop().unwrap_or_default()
        } else {
            summarise(values.len() as u64, &scalar).unwrap_or(values.into())
        })
    };
    let pair = |name: String| (open(&name).and_then(value).unwrap_or_else(|_| "<unreadable>".into()), name);
    names.unwrap_or_default().into_iter().map(pair).map(|(value, name)| (name, value)).collect()
}

fn failure(name: &str, cause: Hdf5Error) -> EcpError {
    let text = cause.to_string();
    match cause {
        _ if text.contains("truncated") || text.contains("buffer too short") => cut_short(name, text),
        // An address beyond what the system can seek to comes from the file.
        Hdf5Error::Io(cause) if cause.kind() != std::io::ErrorKind::InvalidInput => read_error(name, cause),
        Hdf5Error::NotFound(_) | Hdf5Error::DanglingLink { .. } | Hdf5Error::ExternalFileNotFound { .. } => {
            EcpError::NotFound(format!("{name}: {text}"))
        }
        Hdf5Error::Unsupported(_) => EcpError::Unsupported(format!("{name}: {text}")),
        _ => damaged(name, text),
    }
}
