//! Lists the arrays of an HDF5 file, and opens them.

use std::path::PathBuf;

use rust_hdf5::FillValue;

use super::file::{File, failure, parent};
use super::pandas;
use super::rows::DatasetRows;
use super::text::Texts;
use super::types::{attributes, filter_name, netcdf_default_fill};
use super::view::{View, ViewLayout};
use crate::error::{EcpError, Result};
use crate::formats::array::decoded::{Decoded, HasConventions};
use crate::formats::array::{Array, Container, Details, Entry, MAX_ARRAYS, Metadata, encoding, fixed_cells};
use crate::formats::file::{damaged, past_limit};
use crate::formats::scalar::Scalar;
use crate::formats::spec::Candidate;
use crate::value::CellSink;

pub(super) fn open(file: Candidate<'_>) -> Result<Box<dyn Container>> {
    Ok(Box::new(Decoded(Hdf5(File::open(file.path)?))))
}

struct Hdf5(File);

impl Hdf5 {
    fn views(&self, dataset: &str) -> Result<Vec<View>> {
        let mut views = View::of(&self.0, dataset)?;
        pandas::interpret(&self.0, &mut views);
        Ok(views)
    }

    /// The array `name`: a dataset, a field of one, or a column of the frame whose datasets are in the same group.
    fn view(&self, name: &str) -> Option<View> {
        let name = name.trim_start_matches('/');
        let within = |dataset: &str| self.views(dataset).ok()?.into_iter().find(|view| view.entry.name == name);
        within(name).or_else(|| name.rmatch_indices('/').find_map(|(at, _)| within(&name[..at]))).or_else(|| {
            let frame = self.0.handle.root_group().group(parent(name)).ok()?;
            let datasets = frame.attr_string("pandas_type").and_then(|_| frame.dataset_names()).ok()?;
            datasets.iter().find_map(|dataset| within(&format!("{}/{dataset}", parent(name))))
        })
    }

    fn known(&self, entry: &Entry) -> Result<View> {
        self.view(&entry.name).ok_or_else(|| damaged(self.name(), format_args!("{entry} has gone")))
    }
}

impl Container for Hdf5 {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let names = self.0.handle.dataset_names().map_err(|cause| failure(self.name(), cause))?;
        let (mut entries, too_many) = (Vec::new(), || past_limit(self.name(), "it lists too many arrays", MAX_ARRAYS));
        let unread = |name, what: String| Entry::new(name, vec![], Scalar::Other(what), 0);
        for name in names {
            match self.views(&name) {
                Err(EcpError::Unsupported(_)) => entries.push(unread(name, "unknown type".into())),
                views => entries.extend(views?.into_iter().map(|view| view.entry)),
            }
            if entries.len() > MAX_ARRAYS {
                return Err(too_many());
            }
        }
        for (name, file) in self.0.links() {
            match (self.views(&name), file) {
                // A soft link is another name for an array that is listed already.
                (Ok(views), file) => entries.extend(
                    views.into_iter().map(|View { entry, .. }| Entry { alias: entry.alias || file.is_none(), ..entry }),
                ),
                (Err(_), Some(file)) => entries.push(unread(name, format!("link to {file}"))),
                (Err(_), None) => {}
            }
        }
        Ok(entries)
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.view(name).map(|view| view.entry)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(DatasetRows::open(&self.0, self.known(entry)?)?))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let view = self.known(entry)?;
        if let ViewLayout::Pickled { column, columns } = view.layout {
            return pandas::pickled_texts(&self.0, &view, column, columns, sink);
        }
        let rows = DatasetRows::open(&self.0, view)?;
        if entry.scalar != Scalar::Text {
            return fixed_cells(self.name(), entry, &rows, sink);
        }
        Texts::new(rows.stored).stream(entry, sink)
    }

    fn has_cells_only(&self, entry: &Entry) -> bool {
        self.view(&entry.name).is_some_and(|view| matches!(view.layout, ViewLayout::Pickled { .. }))
    }

    fn data_paths(&self, entry: &Entry) -> Vec<PathBuf> {
        if crate::storage::is_url(self.name().as_ref()) {
            return Vec::new();
        }
        self.known(entry)
            .and_then(|view| DatasetRows::open(&self.0, view))
            .map(|rows| rows.stored.paths)
            .unwrap_or_default()
    }

    fn metadata(&self) -> Metadata {
        attributes(self.0.handle.attr_names().unwrap_or_default(), |name| self.0.handle.attr(name))
    }

    fn details(&self, entry: &Entry) -> Details {
        let Some(view) = self.view(&entry.name) else { return Details::default() };
        let Ok(dataset) = self.0.dataset(&view.dataset) else { return Details::default() };
        let filters: Vec<_> = dataset.filters().unwrap_or_default().iter().map(filter_name).collect();
        let mut chunks = dataset.chunk_dims();
        chunks.iter_mut().filter(|_| view.layout == ViewLayout::Transposed).for_each(|chunk| chunk.reverse());
        let keys = dataset.attr_names().ok().filter(|_| view.dataset == entry.name).unwrap_or_default();
        Details {
            chunks,
            compression: (!filters.is_empty()).then(|| filters.join(", ")),
            metadata: attributes(keys, |name| dataset.attr(name)),
        }
    }
}

impl HasConventions for Hdf5 {
    fn conventions(&self, entry: &Entry) -> Metadata {
        let Ok(dataset) = self.0.handle.dataset(&entry.name) else {
            let is_text = matches!(entry.scalar, Scalar::PaddedUtf8(_));
            return is_text.then(|| self.view(&entry.name)).flatten().map(|view| view.conventions).unwrap_or_default();
        };
        let mut keys = dataset.attr_names().unwrap_or_default();
        keys.retain(|key| encoding::KEYS.contains(&key.as_str()));
        let mut conventions = attributes(keys, |name| dataset.attr(name));
        if let ([_], Ok(FillValue::UserDefined(fill))) = (&entry.shape[..], dataset.fill_value())
            && let Some(marker) = netcdf_default_fill(&entry.scalar, &fill)
        {
            conventions.entry("_FillValue").or_insert(marker);
        }
        conventions
    }
}
