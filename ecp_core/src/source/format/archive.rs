//! Zip archives, whose members any thread can read at any offset: the shell of npz, torch and zipped zarr.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use flate2::bufread::DeflateDecoder;
use parking_lot::Mutex;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::source::input::{Input, ReadAt, Stream, read_error};

const MAX_DIRECTORY: u64 = 64 * MIB as u64;

struct Member {
    header_at: u64,
    stored_len: u64,
    len: u64,
    crc: u32,
    method: CompressionMethod,
    encrypted: bool,
}

pub(super) struct Archive {
    pub(super) input: Input,
    members: BTreeMap<String, Member>,
}

impl Archive {
    pub(super) fn parse(input: Input) -> Result<Self> {
        // The crate would search the whole of a cut file for its directory.
        let tail_len = input.len().min(22 + 0xffff);
        let tail = input.vec_at(input.len() - tail_len, tail_len)?;
        let end = tail.windows(22).rfind(|record| record.starts_with(b"PK\x05\x06"));
        let end = end.ok_or_else(|| input.cut_short("its zip directory is missing"))?;
        match u32::from_le_bytes([end[12], end[13], end[14], end[15]]) {
            u32::MAX => {}
            len => input.limit("the zip directory", len.into(), MAX_DIRECTORY)?,
        }
        let failed = |cause| match cause {
            ZipError::Io(cause) => read_error(input.name(), cause),
            other => input.damaged(other),
        };
        let archive = ZipArchive::new(BufReader::new(input.stream(0))).map_err(failed)?;
        let mut members = BTreeMap::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index).map_err(failed)?;
            let member = Member {
                header_at: entry.header_start(),
                stored_len: entry.compressed_size(),
                len: entry.size(),
                crc: entry.crc32(),
                method: entry.compression(),
                encrypted: entry.encrypted(),
            };
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if !name.ends_with('/') && !name.starts_with("__MACOSX/") {
                members.insert(name, member);
            }
        }
        Ok(Self { input, members })
    }

    /// The members' names, in order.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub(super) fn compression(&self, name: &str) -> Option<String> {
        let method = self.members.get(name)?.method;
        (method != CompressionMethod::STORE).then(|| method.to_string().to_lowercase())
    }

    /// The contents of the member `name`, if there is one.
    pub(super) fn member(&self, name: &str) -> Result<Option<Input>> {
        /// Deflate cannot shrink data by more than this.
        const MAX_RATIO: u64 = 1040;
        let Some(member) = self.members.get(name) else { return Ok(None) };
        let header = self.input.array_at::<30>(member.header_at)?;
        let length = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let stored = self.input.window(member.header_at + 30 + length(26) + length(28), member.stored_len)?;
        let (file, method) = (self.input.name(), member.method);
        if member.encrypted || ![CompressionMethod::STORE, CompressionMethod::DEFLATE].contains(&method) {
            let how = if member.encrypted { "a password".into() } else { format!("the method {method}") };
            return Err(EcpError::Unsupported(format!("{file}: {name} is packed with {how}; pack it with plain zip")));
        }
        let fits = if method == CompressionMethod::STORE {
            member.len == stored.len()
        } else {
            member.len / MAX_RATIO <= stored.len()
        };
        if !header.starts_with(b"PK\x03\x04") || !fits {
            return Err(self.input.damaged(format_args!("its zip directory is wrong about {name}")));
        }
        Ok(Some(match method {
            CompressionMethod::STORE => stored,
            _ => Input::new(
                file,
                Inflated { stored, len: member.len, crc: member.crc, state: Mutex::new(None) },
                member.len,
            ),
        }))
    }
}

/// A deflated member. Reading forward continues the stream, and reading backward starts it again.
struct Inflated {
    stored: Input,
    len: u64,
    crc: u32,
    state: Mutex<Option<Inflater>>,
}

struct Inflater {
    decoder: DeflateDecoder<BufReader<Stream>>,
    at: u64,
    crc: crc32fast::Hasher,
}

impl Inflater {
    fn fill(&mut self, out: &mut [u8]) -> io::Result<()> {
        self.decoder.read_exact(out)?;
        self.crc.update(out);
        self.at += out.len() as u64;
        Ok(())
    }
}

impl ReadAt for Inflated {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        let mut state = self.state.lock();
        // Taken out, so that a failure leaves no stream whose position is unknown.
        let mut inflater = state.take().filter(|inflater| inflater.at <= at).unwrap_or_else(|| Inflater {
            decoder: DeflateDecoder::new(BufReader::with_capacity(64 << 10, self.stored.stream(0))),
            at: 0,
            crc: crc32fast::Hasher::new(),
        });
        let mut skipped = vec![0; (at - inflater.at).min(64 << 10) as usize];
        while inflater.at < at {
            let len = skipped.len().min((at - inflater.at) as usize);
            inflater.fill(&mut skipped[..len])?;
        }
        inflater.fill(out)?;
        if inflater.at < self.len {
            *state = Some(inflater);
        } else if inflater.crc.finalize() != self.crc {
            return Err(io::Error::other("a zip member fails its checksum"));
        }
        Ok(())
    }

    fn sequential(&self) -> bool {
        true
    }
}
