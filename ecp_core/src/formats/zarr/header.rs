//! An array's metadata, v2 or v3: what ecp needs from it, and a plainer form of it that zarrs accepts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};
use zarrs::storage::byte_range::ByteRange;

use super::numcodecs::translate;
use crate::formats::array::{Entry, MAX_RANK};
use crate::formats::scalar::{Scalar, numpy_unit};

pub(super) struct ArrayHeader {
    pub(super) entry: Entry,
    /// The shape of what one key holds.
    pub(super) chunk: Vec<u64>,
    /// The shape of what is decoded at once: an inner chunk of a shard, or else `chunk`.
    pub(super) unit: Vec<u64>,
    /// Everything done to the values, but for writing them as bytes.
    pub(super) codecs: Vec<String>,
    pub(super) big_endian: bool,
    pub(super) json: Json,
}

const DATETIME: &str = "numpy.datetime64";

/// The v3 data type of a type that is written, and its fill value.
pub(super) fn data_type(scalar: &Scalar) -> (Json, Json) {
    let sized = |family: &str| (format!("{family}{}", 8 * scalar.size()).into(), json!(0));
    match scalar {
        Scalar::Text => (json!("string"), json!("")),
        Scalar::Bool => (json!("bool"), json!(false)),
        Scalar::Int(_) => sized("int"),
        Scalar::UInt(_) => sized("uint"),
        Scalar::Time(tick) => (
            json!({"name": DATETIME, "configuration": {"unit": numpy_unit(*tick), "scale_factor": 1}}),
            json!(i64::MIN),
        ),
        _ => sized("float"),
    }
}

fn axes(json: &Json) -> Option<Vec<u64>> {
    json.as_array().filter(|axes| axes.len() <= MAX_RANK)?.iter().map(Json::as_u64).collect()
}

impl ArrayHeader {
    pub(super) fn of_v2(node: &str, json: Json) -> Option<Self> {
        let filters = json["filters"].as_array().into_iter().flatten().chain([&json["compressor"]]);
        let mut codecs: Vec<String> = filters.filter_map(|codec| codec["id"].as_str()).map(Into::into).collect();
        let (scalar, big_endian) = match json["dtype"].as_str() {
            _ if codecs.iter().any(|codec| codec == "vlen-utf8" || codec == "vlen-bytes") => (Scalar::Text, false),
            Some("bfloat16") => (Scalar::Bf16, false),
            Some(descr) => Scalar::from_numpy(descr),
            None => (Scalar::Other("structured records".into()), false),
        };
        if json["order"] == "F" {
            codecs.insert(0, "transpose".into());
        }
        let (entry, chunk) = (Entry::new(node, axes(&json["shape"])?, scalar, 0), axes(&json["chunks"])?);
        Self { entry, unit: chunk.clone(), chunk, codecs, big_endian, json }.checked()
    }

    pub(super) fn of_v3(node: &str, json: Json) -> Option<Self> {
        let (data_type, options) = (&json["data_type"], &json["data_type"]["configuration"]);
        let numpy = |descr: String| Scalar::from_numpy(&descr).0;
        let scalar = match data_type.as_str().or(data_type["name"].as_str())? {
            "bfloat16" => Scalar::Bf16,
            "bool" => Scalar::Bool,
            "string" | "bytes" | "variable_length_bytes" => Scalar::Text,
            "fixed_length_utf32" => numpy(format!("U{}", options["length_bytes"].as_u64()? / 4)),
            "null_terminated_bytes" => numpy(format!("S{}", options["length_bytes"].as_u64()?)),
            DATETIME => numpy(format!("M8[{}{}]", options["scale_factor"], options["unit"].as_str()?)),
            name => {
                let sized = [("float", 'f'), ("int", 'i'), ("uint", 'u')].into_iter().find_map(|(prefix, code)| {
                    let bits = name.strip_prefix(prefix)?.parse::<usize>().ok().filter(|bits| bits % 8 == 0)?;
                    Some(numpy(format!("{code}{}", bits / 8)))
                });
                sized.unwrap_or_else(|| Scalar::Other(name.into()))
            }
        };
        let chunk = axes(&json["chunk_grid"]["configuration"]["chunk_shape"])?;
        let entry = Entry::new(node, axes(&json["shape"])?, scalar, 0);
        let mut header =
            Self { entry, unit: chunk.clone(), chunk, codecs: Vec::new(), big_endian: false, json: Json::Null };
        header.add_codecs(&json["codecs"])?;
        // Inner chunks can be read alone only if nothing else is done to the shard.
        if let [only] = &json["codecs"].as_array()?[..]
            && only["name"] == "sharding_indexed"
        {
            header.unit = axes(&only["configuration"]["chunk_shape"])?;
        }
        Self { json, ..header }.checked()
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

    fn checked(mut self) -> Option<Self> {
        // zarr-python gives an empty array empty chunks.
        if self.entry.shape.contains(&0) {
            self.chunk.iter_mut().chain(&mut self.unit).for_each(|axis| *axis = (*axis).max(1));
        }
        let fits = |shape: &[u64]| shape.len() == self.entry.shape.len() && !shape.contains(&0);
        (fits(&self.chunk) && fits(&self.unit)).then_some(self)
    }

    /// Where a shard's index says where its inner chunk `unit` is, given the shard's size.
    pub(super) fn index_entry(&self, unit: &[u64], shard_len: u64) -> Option<ByteRange> {
        /// An offset and a length.
        const ENTRY: u64 = 16;
        let options = Some(&self.json["codecs"][0]["configuration"]).filter(|_| self.unit != self.chunk)?;
        let mut codecs = options["index_codecs"].as_array()?.iter();
        let checksums = codecs.try_fold(0, |len, codec| match codec.as_str().or(codec["name"].as_str())? {
            "bytes" => Some(len),
            "crc32c" => Some(len + 4),
            _ => None,
        })?;
        let (mut position, mut units) = (0, 1);
        for ((chunk, len), index) in self.chunk.iter().zip(&self.unit).zip(unit) {
            let count = chunk.div_ceil(*len);
            (position, units) = (position * count + index % count, units * count);
        }
        let at_start = options["index_location"] == "start";
        let start = if at_start { 0 } else { shard_len.checked_sub(units * ENTRY + checksums)? };
        Some(ByteRange::FromStart(start + position * ENTRY, Some(ENTRY)))
    }

    pub(super) fn is_v2(&self) -> bool {
        self.json["node_type"].is_null()
    }

    /// Metadata of the same chunks, in the types and codecs that zarrs knows, and without the attributes.
    pub(super) fn for_zarrs(&self) -> Json {
        let (mut json, v2, order) = (self.json.clone(), self.is_v2(), if self.big_endian { '>' } else { '<' });
        let fill = json["fill_value"].take();
        let (types, fill) = match &self.entry.scalar {
            Scalar::Bf16 if v2 => {
                let value = fill.as_f64().or_else(|| fill.as_str()?.parse().ok()).unwrap_or(0.0);
                (Some(["<u2".into(), String::new()]), half::bf16::from_f64(value).to_bits().into())
            }
            Scalar::Time(_) => (Some([format!("{order}i8"), "int64".into()]), fill.as_i64().unwrap_or(i64::MIN).into()),
            Scalar::PaddedUtf8(size) => {
                let mut bytes = fill.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
                bytes.resize(*size, 0);
                (Some([format!("|V{size}"), format!("r{}", 8 * size)]), BASE64_STANDARD.encode(bytes).into())
            }
            Scalar::Text => (Some(["|O".into(), "string".into()]), fill.as_str().unwrap_or_default().into()),
            Scalar::PaddedUtf32(_) => (None, fill.as_str().unwrap_or_default().into()),
            Scalar::Bool => (None, (fill == true || fill == 1).into()),
            _ => (None, if fill.is_null() { json!(0) } else { fill }),
        };
        json["fill_value"] = fill;
        if let Some([numpy, name]) = types {
            json[if v2 { "dtype" } else { "data_type" }] = if v2 { numpy } else { name }.into();
        }
        if v2 {
            json["chunks"] = self.chunk.clone().into();
            translate(&mut json["filters"]);
            translate(&mut json["compressor"]);
        } else {
            json["chunk_grid"]["configuration"]["chunk_shape"] = self.chunk.clone().into();
            json["attributes"] = json!({});
            translate(&mut json["codecs"]);
        }
        json
    }
}
