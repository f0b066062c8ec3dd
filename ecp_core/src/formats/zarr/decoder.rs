//! Plugs ecp's own decoders into zarrs.

use std::borrow::Cow;
use std::sync::{Arc, Once};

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

use super::decompress::Compressor;

/// zarrs keeps one list of codecs for the process, so these have names that no store uses.
const DECODERS: [(&str, Decoder); 10] = [
    ("ecp.blosc", Decoder::Compressed(Compressor::Blosc)),
    ("ecp.bz2", Decoder::Compressed(Compressor::Bz2)),
    ("ecp.gzip", Decoder::Compressed(Compressor::Gzip)),
    ("ecp.lz4", Decoder::Compressed(Compressor::Lz4)),
    ("ecp.zlib", Decoder::Compressed(Compressor::Zlib)),
    ("ecp.zstd", Decoder::Compressed(Compressor::Zstd)),
    ("ecp.delta1", Decoder::Delta(1)),
    ("ecp.delta2", Decoder::Delta(2)),
    ("ecp.delta4", Decoder::Delta(4)),
    ("ecp.delta8", Decoder::Delta(8)),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Decoder {
    Compressed(Compressor),
    /// Differences between little-endian integers of this many bytes.
    Delta(usize),
}

impl Decoder {
    fn label(self) -> &'static str {
        DECODERS.into_iter().find(|(_, decoder)| *decoder == self).map_or("", |(name, _)| name)
    }

    /// Makes sure that zarrs knows this decoder, and returns the name by which it does.
    pub(super) fn register(self) -> &'static str {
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
        match (self, decoded.size()) {
            (Self::Compressed(_), Some(len)) => BytesRepresentation::BoundedSize(Compressor::most_stored(len)),
            _ => *decoded,
        }
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err(CodecError::Other(format!("{} only decodes", self.label())))
    }

    fn decode<'a>(
        &self,
        encoded: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        options: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let size = match *self {
            Self::Compressed(compressor) => return compressor.decompress(encoded, decoded, options),
            Self::Delta(size) => size,
        };
        let (mut values, mut sum) = (encoded.into_owned(), 0u64);
        for value in values.chunks_exact_mut(size) {
            sum = sum.wrapping_add(value.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte)));
            value.copy_from_slice(&sum.to_le_bytes()[..size]);
        }
        Ok(values.into())
    }
}
