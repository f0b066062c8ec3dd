//! Reads safetensors, and holds its names for types and for columns of text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{self, MapAccess};

use crate::error::{EcpError, Result};
use crate::formats::array::{
    Array, Container, Entry, MAX_ARRAYS, MAX_RANK, MAX_TEXT, Metadata, fixed_cells, not_unicode, several_saves,
};
use crate::formats::file::{FieldReader, InputFile, MAX_HEADER, past_limit};
use crate::formats::json::{self, json_error};
use crate::formats::scalar::Scalar;
use crate::formats::strided::Strided;
use crate::value::{Cell, CellSink};

/// The format has no text, so a text column `x` is the tensors `x.utf8` and `x.offsets`, as Arrow lays it out.
pub(super) const TEXT_BYTES: &str = ".utf8";
pub(super) const TEXT_OFFSETS: &str = ".offsets";

/// The one key of the header that is not a tensor.
pub(super) const METADATA_KEY: &str = "__metadata__";
/// Generous bounds on the memory that a tensor takes once it is listed, and a key of the metadata beside its text.
const TENSOR_BYTES: usize = 1024;
const KEY_BYTES: usize = 256;

pub(super) const DTYPES: [(&str, Scalar); 13] = [
    ("F16", Scalar::F16),
    ("BF16", Scalar::Bf16),
    ("F32", Scalar::F32),
    ("F64", Scalar::F64),
    ("I8", Scalar::Int(1)),
    ("I16", Scalar::Int(2)),
    ("I32", Scalar::Int(4)),
    ("I64", Scalar::Int(8)),
    ("U8", Scalar::UInt(1)),
    ("U16", Scalar::UInt(2)),
    ("U32", Scalar::UInt(4)),
    ("U64", Scalar::UInt(8)),
    ("BOOL", Scalar::Bool),
];

#[derive(Debug, Deserialize)]
pub(super) struct Tensor {
    pub(super) dtype: String,
    pub(super) shape: Vec<u64>,
    pub(super) data_offsets: [u64; 2],
}

impl Tensor {
    fn entry(&self, name: &str) -> Entry {
        let known = DTYPES.into_iter().find(|(dtype, _)| *dtype == self.dtype).map(|(_, scalar)| scalar);
        Entry::new(name, self.shape.clone(), known.unwrap_or_else(|| Scalar::Other(self.dtype.to_lowercase())), 0)
    }
}

/// Reads the header's object, whose keys are tensors but for one.
struct HeaderVisitor;

impl<'de> de::Visitor<'de> for HeaderVisitor {
    type Value = (Vec<(String, Tensor)>, BTreeMap<String, String>);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut tensors, mut metadata) = (Vec::new(), None);
        while let Some(name) = map.next_key::<String>()? {
            match name.as_str() {
                METADATA_KEY => metadata = map.next_value()?,
                _ => tensors.push((name, map.next_value()?)),
            }
        }
        Ok((tensors, metadata.unwrap_or_default()))
    }
}

/// One file.
pub(super) struct Safetensors {
    /// The bytes after the header.
    pub(super) data: InputFile,
    /// In the order of their bytes.
    pub(super) tensors: Vec<(String, Tensor)>,
    pub(super) metadata: BTreeMap<String, String>,
    positions: HashMap<String, usize>,
}

impl Safetensors {
    pub(super) fn parse(input: &InputFile) -> Result<Self> {
        let len = u64::from_le_bytes(input.array_at(0)?);
        let header = input.window(8, len)?;
        input.limit("the safetensors header", len, MAX_HEADER)?;
        // Each tensor has one text, its dtype, and so has each key of the metadata.
        json::check_counts(&header, usize::MAX, 2 * MAX_ARRAYS)?;
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(header.stream(0)));
        let parsed =
            de::Deserializer::deserialize_map(&mut json, HeaderVisitor).and_then(|all| json.end().map(|()| all));
        let (mut tensors, metadata) = parsed.map_err(|cause| json_error(input, cause))?;
        if tensors.len() > MAX_ARRAYS {
            return Err(past_limit(input.name(), format_args!("it lists {} tensors", tensors.len()), MAX_ARRAYS));
        }
        tensors.sort_by_key(|(_, tensor)| tensor.data_offsets);
        let (mut end, mut positions) = (0, HashMap::new());
        for (position, (name, tensor)) in tensors.iter().enumerate() {
            if tensor.shape.len() > MAX_RANK {
                return Err(past_limit(
                    input.name(),
                    format_args!("{name:?} has {} axes", tensor.shape.len()),
                    MAX_RANK,
                ));
            }
            let (entry, [from, to]) = (tensor.entry(name), tensor.data_offsets);
            let bytes = entry.checked_bytes(input.name())?;
            if from != end || to < from || entry.scalar.size() > 0 && to - from != bytes {
                return Err(input.damaged(format_args!("{entry} does not fit bytes {from} to {to} of the data")));
            }
            if positions.insert(name.clone(), position).is_some() {
                return Err(input.damaged(format_args!("two tensors are named {name:?}")));
            }
            end = to;
        }
        let data = input.window(8 + len, end)?;
        match input.len() - 8 - len - end {
            0 => Ok(Self { data, tensors, metadata, positions }),
            _ if input.array_at(8 + len + end + 8).is_ok_and(|next| next == *b"{\"") => {
                Err(several_saves(input.name()))
            }
            extra => Err(input.damaged(format_args!("{extra} bytes follow its last tensor"))),
        }
    }

    fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.positions.get(name).map(|position| &self.tensors[*position].1)
    }

    /// The bytes and the offsets of the text column `name`, if there is one.
    fn text_parts(&self, name: &str) -> Option<(&Tensor, &Tensor)> {
        let (bytes, offsets) =
            (self.tensor(&format!("{name}{TEXT_BYTES}"))?, self.tensor(&format!("{name}{TEXT_OFFSETS}"))?);
        let sound = bytes.dtype == "U8" && offsets.dtype == "I64" && matches!(offsets.shape[..], [len] if len > 0);
        (sound && self.tensor(name).is_none()).then_some((bytes, offsets))
    }
}

impl Container for Safetensors {
    fn name(&self) -> &str {
        self.data.name()
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let entries = self.tensors.iter().filter_map(|(name, tensor)| {
            let column = |suffix| name.strip_suffix(suffix).filter(|column| self.text_parts(column).is_some());
            match column(TEXT_OFFSETS) {
                Some(column) => Some(Entry::new(column, vec![tensor.shape[0] - 1], Scalar::Text, 0)),
                None => column(TEXT_BYTES).is_none().then(|| tensor.entry(name)),
            }
        });
        Ok(entries.collect())
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.tensor(name).map(|tensor| tensor.entry(name))
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        let tensor = self.tensor(&entry.name).ok_or_else(|| self.data.damaged(format_args!("{entry} is missing")))?;
        Ok(Box::new(Strided::packed(&self.data, tensor.data_offsets[0], entry, false)?))
    }

    fn header_bytes(&self) -> usize {
        TENSOR_BYTES * self.tensors.len()
            + self.metadata.iter().map(|(key, value)| KEY_BYTES + key.len() + 3 * value.len()).sum::<usize>()
    }

    fn cells(&self, entry: &Entry, sink: CellSink<'_>) -> Result<()> {
        let Some((bytes, offsets)) = self.text_parts(&entry.name) else {
            return fixed_cells(self.name(), entry, self.open(entry)?.as_ref(), sink);
        };
        let [from, to] = bytes.data_offsets;
        let mut offsets = FieldReader::new(&self.data, offsets.data_offsets[0]);
        let mut bytes = FieldReader::new(&self.data.window(from, to - from)?, 0);
        bytes.seek(offsets.uint(8)?)?;
        (0..entry.rows()).try_for_each(|row| {
            let text = bytes.bytes("a text value", offsets.uint(8)?.wrapping_sub(bytes.position()), MAX_TEXT)?;
            sink(Cell::Text(std::str::from_utf8(&text).map_err(|_| not_unicode(self.name(), entry, row))?))
        })
    }

    fn metadata(&self) -> Metadata {
        self.metadata.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect()
    }
}

/// A model's `*.safetensors.index.json`.
#[derive(Deserialize)]
pub(super) struct ShardedModel {
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    folder: PathBuf,
    #[serde(default)]
    metadata: Metadata,
    weight_map: BTreeMap<String, String>,
}

impl ShardedModel {
    pub(super) fn parse(input: &InputFile, path: &Path) -> Result<Self> {
        input.limit("the safetensors index", input.len(), 2 * MAX_HEADER)?;
        json::check_counts(input, json::MAX_VALUES, usize::MAX)?;
        let index =
            serde_json::from_reader(BufReader::new(input.stream(0))).map_err(|cause| json_error(input, cause))?;
        Ok(Self { name: input.name().into(), folder: path.parent().unwrap_or(Path::new("")).into(), ..index })
    }

    /// The files of the model, in order.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        self.weight_map.values().collect::<BTreeSet<_>>().into_iter().map(|file| self.folder.join(file)).collect()
    }

    fn shard(&self, tensor: &str) -> Result<(PathBuf, Safetensors)> {
        let missing = || EcpError::NotFound(format!("{}: names no file for the tensor {tensor:?}", self.name));
        let path = self.folder.join(self.weight_map.get(tensor).ok_or_else(missing)?);
        Safetensors::parse(&InputFile::open(&path)?).map(|shard| (path, shard))
    }
}

impl Container for ShardedModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for path in self.files() {
            entries.extend(Safetensors::parse(&InputFile::open(&path)?)?.entries()?);
        }
        Ok(entries)
    }

    fn find(&self, name: &str) -> Option<Entry> {
        self.shard(name).ok()?.1.find(name)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn Array>> {
        self.shard(&entry.name)?.1.open(entry)
    }

    fn data_paths(&self, entry: &Entry) -> Vec<PathBuf> {
        self.weight_map.get(&entry.name).map(|file| self.folder.join(file)).into_iter().collect()
    }

    fn metadata(&self) -> Metadata {
        self.metadata.clone()
    }
}
