//! The arrays of a zarr store, v2 or v3, as their metadata describes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;
use zarrs::storage::{ReadableStorage, ReadableStorageTraits, StoreKey};

use super::json::{self, json_error};
use super::zarr_chunks::Chunks;
use super::zarr_store::Store;
use crate::error::{EcpError, Result};
use crate::source::array::{Array, CellSink, Container, Details, Entry, MAX_RANK, Metadata, fixed_cells};
use crate::source::input::{Input, MAX_HEADER, damaged};
use crate::source::scalar::Scalar;

pub(crate) struct Zarr {
    pub(super) name: String,
    pub(super) storage: ReadableStorage,
    /// The same store, unless it is the caller's.
    pub(super) local: Option<Arc<Store>>,
}

/// What ecp needs from an array's metadata.
pub(super) struct Header {
    pub(super) entry: Entry,
    /// The shape of what one key holds.
    pub(super) chunk: Vec<u64>,
    /// The shape of what is decoded at once: an inner chunk of a shard, or else `chunk`.
    pub(super) unit: Vec<u64>,
    /// Everything done to the values, but for writing them as bytes.
    pub(super) codecs: Vec<String>,
    pub(super) big_endian: bool,
}

impl Zarr {
    pub(super) fn local(name: &str, store: Store) -> Self {
        let store = Arc::new(store);
        Self { name: name.into(), storage: store.clone(), local: Some(store) }
    }

    pub(super) fn folder(path: &Path) -> Self {
        Self::local(&path.to_string_lossy(), Store::Folder(path.into()))
    }

    pub(crate) fn foreign(storage: Arc<dyn ReadableStorageTraits>) -> Self {
        Self { name: "the zarr store".into(), storage, local: None }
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
                    .map(|bytes| Input::new(&self.name, bytes.to_vec(), bytes.len() as u64))
            }
        };
        let Some(input) = input else { return Ok(None) };
        input.limit(&key, input.len(), MAX_HEADER)?;
        json::check_counts(&input, json::MAX_VALUES, usize::MAX)?;
        serde_json::from_slice(&input.vec_at(0, input.len())?).map(Some).map_err(|cause| json_error(&input, cause))
    }

    /// The header of the array at `node`, or `None` if no array is there.
    fn header(&self, node: &str) -> Result<Option<Header>> {
        let header = match self.json(node, "zarr.json")? {
            Some(json) if json["node_type"] == "array" => Header::of_v3(node, &json),
            Some(_) => return Ok(None),
            None => match self.json(node, ".zarray")? {
                Some(json) => Header::of_v2(node, &json),
                None => return Ok(None),
            },
        };
        let fits = |shape: &[u64], header: &Header| shape.len() == header.entry.shape.len() && !shape.contains(&0);
        let header = header.filter(|header| fits(&header.chunk, header) && fits(&header.unit, header));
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
        Chunks::open(self, header)
    }
}

fn axes(json: &Json) -> Option<Vec<u64>> {
    json.as_array().filter(|axes| axes.len() <= MAX_RANK)?.iter().map(Json::as_u64).collect()
}

impl Header {
    fn of_v2(node: &str, json: &Json) -> Option<Self> {
        let filters = json["filters"].as_array().into_iter().flatten().chain([&json["compressor"]]);
        let mut codecs: Vec<String> = filters.filter_map(|codec| codec["id"].as_str()).map(Into::into).collect();
        let (scalar, big_endian) = match json["dtype"].as_str() {
            _ if codecs.iter().any(|codec| codec == "vlen-utf8") => (Scalar::Text, false),
            Some("bfloat16") => (Scalar::Bf16, false),
            Some(descr) => Scalar::from_numpy(descr),
            None => (Scalar::Other("structured records".into()), false),
        };
        if json["order"] == "F" {
            codecs.insert(0, "transpose".into());
        }
        let chunk = axes(&json["chunks"])?;
        Some(Self {
            entry: Entry::new(node, axes(&json["shape"])?, scalar, 0),
            unit: chunk.clone(),
            chunk,
            codecs,
            big_endian,
        })
    }

    fn of_v3(node: &str, json: &Json) -> Option<Self> {
        let data_type = &json["data_type"];
        let scalar = match data_type.as_str().or(data_type["name"].as_str())? {
            "bfloat16" => Scalar::Bf16,
            "bool" => Scalar::Bool,
            "string" => Scalar::Text,
            "fixed_length_utf32" => {
                Scalar::from_numpy(&format!("U{}", data_type["configuration"]["length_bytes"].as_u64()? / 4)).0
            }
            name => {
                let sized = [("float", 'f'), ("int", 'i'), ("uint", 'u')].into_iter().find_map(|(prefix, code)| {
                    let bits = name.strip_prefix(prefix)?.parse::<usize>().ok().filter(|bits| bits % 8 == 0)?;
                    Some(Scalar::from_numpy(&format!("{code}{}", bits / 8)).0)
                });
                sized.unwrap_or_else(|| Scalar::Other(name.into()))
            }
        };
        let chunk = axes(&json["chunk_grid"]["configuration"]["chunk_shape"])?;
        let entry = Entry::new(node, axes(&json["shape"])?, scalar, 0);
        let mut header = Self { entry, unit: chunk.clone(), chunk, codecs: Vec::new(), big_endian: false };
        header.add_codecs(&json["codecs"])?;
        // Inner chunks can be read alone only if nothing else is done to the shard.
        if let [only] = &json["codecs"].as_array()?[..]
            && only["name"] == "sharding_indexed"
        {
            header.unit = axes(&only["configuration"]["chunk_shape"])?;
        }
        Some(header)
    }

    fn add_codecs(&mut self, codecs: &Json) -> Option<()> {
        for codec in codecs.as_array()? {
            match codec.as_str().or(codec["name"].as_str())? {
                "bytes" => self.big_endian = codec["configuration"]["endian"] == "big",
                "sharding_indexed" => {
                    self.add_codecs(&codec["configuration"]["codecs"])?;
                    self.codecs.push("sharding".into());
                }
                name => self.codecs.push(name.into()),
            }
        }
        Some(())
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
        if let Some(Store::Folder(root)) = self.local.as_deref() { vec![root.join(&entry.name)] } else { Vec::new() }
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
