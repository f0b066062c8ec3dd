//! Finds the other files and datasets from which a dataset takes its values.

use std::collections::HashMap;
use std::path::PathBuf;

use rust_hdf5::format::messages::virtual_mapping::parse_source_name;
use rust_hdf5::{Hyperslab, Selection, VirtualMapping};

use super::file::{Address, File, elsewhere, failure, locate};
use super::mappings::{self, Link};
use super::stored::{CACHES, StoredDataset};
use crate::error::{EcpError, Result};
use crate::formats::array::{Chunking, MAX_ARRAYS};
use crate::formats::file::{cut_short, damaged, past_limit};

/// How deep virtual datasets may stand on one another.
const MAX_VIRTUAL_DEPTH: usize = 8;

impl StoredDataset {
    /// Checks the files of raw values, because what one of them lacks would be read as zeros.
    pub(super) fn find_external_files(&mut self) -> Result<()> {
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
    pub(super) fn find_sources(&mut self, depth: usize) -> Result<()> {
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
        if file != "." && crate::storage::is_url(self.name.as_ref()) {
            return Err(elsewhere(&self.name, file.as_ref()));
        }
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
}

/// The mapping of the source with this number in a series.
fn block(series: &VirtualMapping, number: u64) -> VirtualMapping {
    let mut mapping = series.clone();
    if let Selection::Hyperslab { form: Hyperslab::Regular(blocks), .. } = &mut mapping.virtual_selection {
        *blocks = blocks.unlim_block(number);
    }
    mapping
}
