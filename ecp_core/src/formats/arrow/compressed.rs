//! A compressed buffer of a record batch, which is decoded as far as it is read.

use std::io::{self, BufReader, Read};

use arrow_ipc::CompressionType;
use parking_lot::Mutex;

use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::formats::file::{InputFile, ReadAt};

/// What the decoders of a column hold: zstd's window at the usual levels, or two of the largest blocks of LZ4.
pub(super) const DECODER_BYTES: usize = 8 * MIB;
/// Neighbouring runs of rows share an offset, or a byte of their bitmap, so a read may start this far back.
const OVERLAP: usize = 8;

/// The contents of `stored`, which is their length and then a frame of `codec`.
pub(super) fn decompressed(stored: InputFile, codec: CompressionType) -> Result<InputFile> {
    /// In place of the length, for a buffer that compression would not have made smaller.
    const PLAIN: i64 = -1;
    if ![CompressionType::LZ4_FRAME, CompressionType::ZSTD].contains(&codec) {
        let name = stored.name();
        return Err(EcpError::Unsupported(format!("{name}: has an unknown compression; save it with lz4 or zstd")));
    } else if stored.len() == 0 {
        return Ok(stored);
    }
    let (len, frame) = (i64::from_le_bytes(stored.array_at(0)?), stored.window(8, stored.len() - 8)?);
    match u64::try_from(len) {
        Ok(len) => Ok(InputFile::new(stored.name(), Compressed { frame, codec, len, decoding: Mutex::default() }, len)),
        Err(_) if len == PLAIN => Ok(frame),
        Err(_) => Err(stored.damaged("a buffer has a negative length")),
    }
}

struct Compressed {
    frame: InputFile,
    codec: CompressionType,
    len: u64,
    decoding: Mutex<Option<Decoding>>,
}

struct Decoding {
    decoder: Box<dyn Read + Send>,
    position: u64,
    /// The bytes just before `position`.
    tail: Vec<u8>,
}

impl Compressed {
    fn start(&self) -> io::Result<Decoding> {
        let frame = self.frame.stream(0);
        let decoder: Box<dyn Read + Send> = match self.codec {
            CompressionType::ZSTD => Box::new(zstd::Decoder::new(frame)?),
            _ => Box::new(lz4_flex::frame::FrameDecoder::new(BufReader::new(frame))),
        };
        Ok(Decoding { decoder, position: 0, tail: Vec::new() })
    }
}

impl ReadAt for Compressed {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        let slot = &mut *self.decoding.lock();
        let resumed = slot.take().filter(|decoding| at + decoding.tail.len() as u64 >= decoding.position);
        let Decoding { mut decoder, position, mut tail } = resumed.map_or_else(|| self.start(), Ok)?;
        if at > position {
            io::copy(&mut decoder.by_ref().take(at - position), &mut io::sink())?;
            tail.clear();
        }
        let repeated = &tail[tail.len() - position.saturating_sub(at) as usize..];
        let (old, new) = out.split_at_mut(repeated.len().min(out.len()));
        old.copy_from_slice(&repeated[..old.len()]);
        decoder.read_exact(new)?;
        tail.extend(&new[new.len().saturating_sub(OVERLAP)..]);
        tail.drain(..tail.len().saturating_sub(OVERLAP));
        let position = position.max(at) + new.len() as u64;
        *slot = (position < self.len).then_some(Decoding { decoder, position, tail });
        Ok(())
    }

    fn expect(&self, range: std::ops::Range<u64>) {
        self.frame.expect(range);
    }

    fn sequential(&self) -> bool {
        true
    }
}
