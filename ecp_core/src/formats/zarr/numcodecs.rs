//! Codecs of numcodecs that zarrs lacks, or knows only under other names.

use std::borrow::Cow;
use std::sync::{Arc, Once};

use serde_json::{Value as Json, json};
use zarrs::array::codec::api::{
    CodecRuntimePluginV2, CodecRuntimePluginV3, PartialDecoderCapability, PartialEncoderCapability, register_codec_v2,
    register_codec_v3,
};
use zarrs::array::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecError, CodecMetadataOptions, CodecOptions,
    CodecTraits, RecommendedConcurrency,
};
use zarrs::metadata::Configuration;
use zarrs::plugin::{ExtensionName, ZarrVersion};

use crate::formats::scalar::Scalar;

/// zarrs keeps one list of codecs for the process, so these have names that no store uses.
const DECODERS: [(&str, Decoder); 5] = [
    ("ecp.lz4", Decoder::Lz4),
    ("ecp.delta1", Decoder::Delta(1)),
    ("ecp.delta2", Decoder::Delta(2)),
    ("ecp.delta4", Decoder::Delta(4)),
    ("ecp.delta8", Decoder::Delta(8)),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Decoder {
    Lz4,
    /// Differences between little-endian integers of this many bytes.
    Delta(usize),
}

/// Rewrites a list of codecs, or v2's one compressor, as ones that zarrs can decode with. The rest are left to be refused.
pub(super) fn translate(codecs: &mut Json) {
    let Some(codecs) = codecs.as_array_mut() else { return translate_one(codecs) };
    // These round values on their way in, and leave nothing to undo.
    codecs.retain(|codec| !(["bitround", "quantize"].contains(&name_of(codec)) && keeps_type(codec)));
    codecs.iter_mut().for_each(translate_one);
}

fn name_of(codec: &Json) -> &str {
    codec["id"].as_str().or(codec["name"].as_str()).unwrap_or_default().trim_start_matches("numcodecs.")
}

fn keeps_type(codec: &Json) -> bool {
    let options = codec.get("configuration").unwrap_or(codec);
    options["astype"].is_null() || options["astype"] == options["dtype"]
}

fn translate_one(codec: &mut Json) {
    codec.pointer_mut("/configuration/codecs").into_iter().for_each(translate);
    let (v2, wrapped) = (codec["id"].is_string(), codec["name"].as_str().is_some_and(|name| name != name_of(codec)));
    // The options of a compressor matter only to its writer, but zarrs requires them.
    let (name, options) = match (name_of(codec), Scalar::from_numpy(codec["dtype"].as_str().unwrap_or_default())) {
        // Bytes of any length are laid out as text is.
        ("vlen-bytes", _) => ("vlen-utf8", json!({})),
        ("lz4", _) => (Decoder::Lz4.register(), json!({})),
        ("delta", (Scalar::Int(size) | Scalar::UInt(size), false)) if keeps_type(codec) => {
            (Decoder::Delta(size).register(), json!({}))
        }
        ("zstd", _) if wrapped => ("zstd", json!({"level": 1, "checksum": false})),
        ("gzip", _) if wrapped => ("gzip", json!({"level": 1})),
        ("zlib", _) if wrapped => ("numcodecs.zlib", json!({"level": 1})),
        ("bz2", _) if wrapped => ("numcodecs.bz2", json!({"level": 1})),
        ("blosc", _) if wrapped => {
            ("blosc", json!({"cname": "lz4", "clevel": 1, "shuffle": "noshuffle", "blocksize": 0}))
        }
        _ => return,
    };
    *codec = if v2 { json!({"id": name}) } else { json!({"name": name, "configuration": options}) };
}

impl Decoder {
    fn label(self) -> &'static str {
        DECODERS.into_iter().find(|(_, decoder)| *decoder == self).map_or("", |(name, _)| name)
    }

    /// Makes sure that zarrs knows this decoder, and returns the name by which it does.
    fn register(self) -> &'static str {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            for (name, decoder) in DECODERS {
                let (is_named, codec) =
                    (move |given: &str| given == name, move || Codec::BytesToBytes(Arc::new(decoder)));
                register_codec_v2(CodecRuntimePluginV2::new(is_named, move |_| Ok(codec())));
                register_codec_v3(CodecRuntimePluginV3::new(is_named, move |_| Ok(codec())));
            }
        });
        self.label()
    }
}

/// A block of LZ4, after its decoded length.
fn decode_lz4(encoded: &[u8], most: Option<u64>) -> Option<Vec<u8>> {
    /// LZ4 cannot shrink data by more than this.
    const MAX_RATIO: u64 = 256;
    let (len, block) = encoded.split_first_chunk()?;
    let len = u32::from_le_bytes(*len);
    let fits = u64::from(len) <= most.unwrap_or(u64::MAX).min(MAX_RATIO * block.len() as u64);
    fits.then(|| lz4_flex::block::decompress(block, len as usize).ok())?
}

impl ExtensionName for Decoder {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(self.label().into())
    }
}

impl CodecTraits for Decoder {
    fn as_any(&self) -> &dyn std::any::Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        Some(Configuration::default())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability { partial_read: false, partial_decode: false }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability { partial_encode: false }
    }
}

impl BytesToBytesCodecTraits for Decoder {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(&self, _: &BytesRepresentation) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    fn encoded_representation(&self, decoded: &BytesRepresentation) -> BytesRepresentation {
        if *self == Self::Lz4 { BytesRepresentation::UnboundedSize } else { *decoded }
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err(CodecError::Other(format!("{} only decodes", self.label())))
    }

    fn decode<'a>(
        &self,
        encoded: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let Self::Delta(size) = *self else {
            let bytes = decode_lz4(&encoded, decoded.size());
            return bytes.map(Cow::Owned).ok_or_else(|| CodecError::Other("it is not LZ4 of the chunk's size".into()));
        };
        let (mut values, mut sum) = (encoded.into_owned(), 0u64);
        for value in values.chunks_exact_mut(size) {
            sum = sum.wrapping_add(value.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte)));
            value.copy_from_slice(&sum.to_le_bytes()[..size]);
        }
        Ok(values.into())
    }
}
