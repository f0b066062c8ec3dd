//! Decompresses a chunk, up to the size that its array gives it. zarrs would decode all of it before it compared the two.

use std::io::Read;

use bzip2::bufread::BzDecoder;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use zarrs::array::codec::{BloscCodec, BloscCompressor, BloscShuffleMode};
use zarrs::array::{ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, CodecError, CodecOptions};

/// The most that one compressed chunk may hold.
pub(super) const MAX_CHUNK: u64 = 8 << 30;
/// LZ4 cannot shrink data by more than this.
const LZ4_MAX_RATIO: u64 = 256;
/// More than any compressor's headers take.
const MAX_FRAMING: u64 = 4096;

/// Each is parsed from its name in zarr's metadata.
#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Compressor {
    Blosc,
    Bz2,
    Gzip,
    Lz4,
    Zlib,
    Zstd,
}

impl Compressor {
    /// More than any of them makes of `len` bytes that do not shrink.
    pub(super) fn most_stored(len: u64) -> u64 {
        len.saturating_add(len / 4).saturating_add(MAX_FRAMING)
    }

    /// Only a chunk of text lacks a size in `decoded`.
    pub(super) fn decompress<'a>(
        self,
        stored: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        options: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let (size, input) = (decoded.size().map(|size| size.min(MAX_CHUNK)), &stored[..]);
        let most = size.unwrap_or(MAX_CHUNK);
        let bytes = match (self, size) {
            (Self::Blosc, _) => {
                stated_len(input, 4, most)?;
                // A chunk's header says how it was compressed, so these settings are not used.
                let level = 0u8.try_into().map_err(failure)?;
                let codec = BloscCodec::new(BloscCompressor::LZ4, level, None, BloscShuffleMode::NoShuffle, None);
                return codec.map_err(failure)?.decode(stored, decoded, options);
            }
            (Self::Bz2, _) => read_whole(BzDecoder::new(input), size)?,
            (Self::Gzip, _) => read_whole(GzDecoder::new(input), size)?,
            (Self::Lz4, _) => {
                let len = stated_len(input, 0, most.min(LZ4_MAX_RATIO * input.len() as u64))?;
                lz4_flex::block::decompress(&input[size_of::<u32>()..], len).map_err(failure)?
            }
            (Self::Zlib, _) => read_whole(ZlibDecoder::new(input), size)?,
            // A stream would copy everything through its window.
            (Self::Zstd, Some(size)) => zstd::bulk::decompress(input, size as usize)?,
            (Self::Zstd, None) => read_whole(zstd::Decoder::with_buffer(input)?, size)?,
        };
        Ok(bytes.into())
    }
}

fn failure(cause: impl std::fmt::Display) -> CodecError {
    CodecError::Other(cause.to_string())
}

fn too_large(most: u64) -> CodecError {
    failure(format_args!("it holds more than the {most} bytes that it may"))
}

/// The decoded length, which a header has at the offset `at`.
fn stated_len(stored: &[u8], at: usize, most: u64) -> Result<usize, CodecError> {
    let len = stored.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(|| failure("it is cut short"))?;
    let len = u32::from_le_bytes(*len);
    if u64::from(len) <= most { Ok(len as usize) } else { Err(too_large(most)) }
}

fn read_whole(stream: impl Read, size: Option<u64>) -> Result<Vec<u8>, CodecError> {
    let (most, mut bytes) = (size.unwrap_or(MAX_CHUNK), Vec::with_capacity(size.unwrap_or(0) as usize));
    stream.take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 <= most { Ok(bytes) } else { Err(too_large(most)) }
}
