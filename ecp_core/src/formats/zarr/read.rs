//! The arrays of a zarr store, v2 or v3, as their metadata describes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;
use zarrs::storage::{ReadableStorage, ReadableStorageTraits, StoreKey};

use super::chunks::Chunks;
use super::header::ArrayHeader;
use super::layout::METADATA_FILES;
use super::store::Store;
use crate::error::{EcpError, Result};
use crate::formats::array::decoded::{Decoded, HasConventions};
use crate::formats::array::{Array, Container, Details, Entry, Metadata, fixed_cells};
use crate::formats::file::{InputFile, MAX_HEADER, damaged};
use crate::formats::json::{self, json_error};
use crate::formats::place::Survey;
use crate::formats::scalar::Scalar;
use crate::formats::spec::Candidate;
use crate::value::{CellSink, ValueKind};

pub(super) fn open_folder(path: &Path) -> Box<dyn Container> {
    Zarr::local(&path.to_string_lossy(), Store::Folder(path.into(), crate::storage::is_url(path).then(Survey::current)))
}

pub(super) fn open_archive(file: Candidate<'_>) -> Result<Box<dyn Container>> {
    let found = file.zip_folder(&METADATA_FILES).zip(file.archive);
    let (root, archive) = found.ok_or_else(|| file.input.damaged("it holds no zarr store"))?;
    Ok(Zarr::local(file.input.name(), Store::Zip(archive, root)))
}

pub(crate) struct Zarr {
    name: String,
    storage: ReadableStorage,
    /// The same store, unless it is the caller's.
    local: Option<Arc<Store>>,
}

impl Zarr {
    fn local(name: &str, store: Store) -> Box<dyn Container> {
        let store = Arc::new(store);
        Box::new(Decoded(Self { name: name.into(), storage: store.clone(), local: Some(store) }))
    }

    /// A store of the caller's.
    pub(crate) fn foreign(storage: Arc<dyn ReadableStorageTraits>) -> Decoded<Self> {
        Decoded(Self { name: "the zarr store".into(), storage, local: None })
    }

    /// The JSON file `name` of `node`.
    fn json(&self, node: &str, name: &str) -> Result<Option<Json>> {
        let key = if node.is_empty() { name.to_owned() } else { format!("{node}/{name}") };
        let input = match (&self.local, StoreKey::new(&key)) {
            (_, Err(_)) => None,
            (Some(store), _) => store.value(&key)?,
            (None, Ok(key)) => {
                let failed = |cause| EcpError::Store {
                    context: format!("{}: cannot read {key}", self.name),
                    source: Box::new(cause),
                };
                self.storage
                    .get(&key)
                    .map_err(failed)?
                    .map(|bytes| InputFile::new(&self.name, bytes.to_vec(), bytes.len() as u64))
            }
        };
        let Some(input) = input else { return Ok(None) };
        input.limit(&key, input.len(), MAX_HEADER)?;
        json::check_counts(&input, json::MAX_VALUES, usize::MAX)?;
        let text = json::quote_non_finite(&input.vec_at(0, input.len())?);
        serde_json::from_slice(&text).map(Some).map_err(|cause| json_error(&input, cause))
    }

    /// The header of the array at `node`, or `None` if no array is there.
    fn header(&self, node: &str) -> Result<Option<ArrayHeader>> {
        let header = match self.json(node, "zarr.json")? {
            Some(json) if json["node_type"] == "array" => ArrayHeader::of_v3(node, json),
            Some(_) => return Ok(None),
            None => match self.json(node, ".zarray")? {
                Some(json) => ArrayHeader::of_v2(node, json),
                None => return Ok(None),
            },
        };
        header.map(Some).ok_or_else(|| {
            damaged(&self.name, format_args!("the array {node:?} lacks a shape, a type or a regular chunk grid"))
        })
    }

    fn attributes(&self, node: &str) -> Metadata {
        let v3 =
            self.json(node, "zarr.json").ok().flatten().and_then(|mut json| json.get_mut("attributes").map(Json::take));
        match v3.or_else(|| self.json(node, ".zattrs").ok().flatten()) {
            Some(Json::Object(attributes)) => attributes,
            _ => Metadata::new(),
        }
    }

    fn chunks(&self, entry: &Entry) -> Result<Chunks> {
        let header = self.header(&entry.name)?.ok_or_else(|| damaged(&self.name, format_args!("{entry} has gone")))?;
        Chunks::open(&self.name, self.storage.clone(), self.local.clone(), header)
    }
}

impl Container for Zarr {
    fn name(&self) -> &str {
        &self.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let nodes = match &self.local {
            Some(store) => store.nodes(|node| Ok(self.header(node)?.is_some()))?,
            None => vec![String::new()],
        };
        let headers = nodes.iter().filter_map(|node| self.header(node).transpose());
        headers.map(|header| Ok(header?.entry)).collect()
    }

    fn find(&self, name: &str) -> Option<Entry> {
        Some(self.header(name.trim_matches('/')).ok()??.entry)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        Ok(Box::new(self.chunks(entry)?))
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let chunks = self.chunks(entry)?;
        if entry.scalar == Scalar::Text { chunks.texts(sink) } else { fixed_cells(&self.name, entry, &chunks, sink) }
    }

    fn data_paths(&self, entry: &Entry) -> Vec<PathBuf> {
        if let Some(Store::Folder(root, _)) = self.local.as_deref() { vec![root.join(&entry.name)] } else { Vec::new() }
    }

    fn metadata(&self) -> Metadata {
        self.attributes("")
    }

    fn details(&self, entry: &Entry) -> Details {
        let Ok(Some(header)) = self.header(&entry.name) else { return Details::default() };
        let compression = (!header.codecs.is_empty()).then(|| header.codecs.join(", "));
        Details { chunks: Some(header.unit), compression, metadata: self.attributes(&entry.name) }
    }
}

impl HasConventions for Zarr {
    fn conventions(&self, entry: &Entry) -> Metadata {
        let mut attributes = self.attributes(&entry.name);
        // xarray keeps `_FillValue` as the fill value of a v2 array. In v3 it writes a float's bytes in base 64.
        let fill = match attributes.get("_FillValue") {
            None if attributes.contains_key("_ARRAY_DIMENSIONS") && entry.scalar.kind() != Some(ValueKind::Text) => {
                let header = self.header(&entry.name).ok().flatten().filter(ArrayHeader::is_v2);
                header.map(|mut header| header.json["fill_value"].take())
            }
            Some(Json::String(text)) if entry.scalar.kind() == Some(ValueKind::Float) => {
                let bytes = BASE64_STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
                bytes.map(|bytes| f64::from_le_bytes(bytes).to_string().into())
            }
            _ => None,
        };
        attributes.extend(fill.map(|fill| ("_FillValue".into(), fill)));
        attributes
    }
}
