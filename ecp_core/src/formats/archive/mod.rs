//! Zip archives, whose members any thread can read at any offset: the shell of npz, torch and zipped zarr.

mod checked;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flate2::bufread::DeflateDecoder;
use parking_lot::Mutex;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use self::checked::Checked;
use super::array::several_saves;
use super::file::{InputFile, InputStream, ReadAt, read_error};
use crate::budget::MIB;
use crate::error::{EcpError, Result};

const MAX_DIRECTORY: u64 = 64 * MIB as u64;
/// Twice the window of deflate, so that a read is seldom cut short by its buffer.
const INFLATE_BUFFER: usize = 64 << 10;
/// The signature and the size of the record that ends an archive.
const END: &[u8] = b"PK\x05\x06";
const END_LEN: usize = 22;

struct ZipMember {
    header_at: u64,
    stored_len: u64,
    len: u64,
    crc: u32,
    method: CompressionMethod,
    encrypted: bool,
    passed: Arc<AtomicBool>,
}

pub(crate) struct Archive {
    pub(crate) input: InputFile,
    members: BTreeMap<String, ZipMember>,
}

impl Archive {
    pub(crate) fn parse(input: InputFile) -> Result<Self> {
        check_end(&input)?;
        let failed = |cause| match cause {
            ZipError::Io(cause) => read_error(input.name(), cause),
            other => input.damaged(other),
        };
        let archive = ZipArchive::new(BufReader::new(input.stream(0))).map_err(failed)?;
        let mut members = BTreeMap::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index).map_err(failed)?;
            let member = ZipMember {
                header_at: entry.header_start(),
                stored_len: entry.compressed_size(),
                len: entry.size(),
                crc: entry.crc32(),
                method: entry.compression(),
                encrypted: entry.encrypted(),
                passed: Arc::default(),
            };
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if !name.ends_with('/') && !name.starts_with("__MACOSX/") {
                members.insert(name, member);
            }
        }
        refuse_earlier_archive(&input, members.values().map(|member| member.header_at).min().unwrap_or(0))?;
        Ok(Self { input, members })
    }

    /// The members' names, in order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub(crate) fn compression(&self, name: &str) -> Option<String> {
        let method = self.members.get(name)?.method;
        (method != CompressionMethod::STORE).then(|| method.to_string().to_lowercase())
    }

    /// The contents of the member `name`, if there is one. A read of its last byte fails if its checksum does.
    pub(crate) fn member(&self, name: &str) -> Result<Option<InputFile>> {
        let contents = self.unchecked(name)?;
        Ok(contents.map(|contents| match &self.members[name] {
            // torch writes 0 when it is told to compute no checksums.
            ZipMember { method: CompressionMethod::STORE, crc: crc @ 1.., len, passed, .. } => {
                InputFile::new(self.input.name(), Checked::new(name, contents, *crc, passed.clone()), *len)
            }
            _ => contents,
        }))
    }

    /// The contents of the member `name`, for a look at its header that should not cost a read of the rest.
    pub(crate) fn unchecked(&self, name: &str) -> Result<Option<InputFile>> {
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
            _ => InputFile::new(
                file,
                Inflated { name: name.into(), stored, len: member.len, crc: member.crc, state: Mutex::new(None) },
                member.len,
            ),
        }))
    }
}

/// Has the checksum of a member checked, for a reader that may never reach its end.
pub(crate) fn verify(member: &InputFile) -> Result<()> {
    member.len().checked_sub(1).map_or(Ok(()), |last| member.array_at::<1>(last).map(drop))
}

/// Checks the record that ends the archive. The crate would search the whole of a cut file for it, and would take one
/// archive from a file that holds several.
fn check_end(input: &InputFile) -> Result<()> {
    /// The two records that zip64 puts before the last, of which the second has the offset of the first.
    const ZIP64_RECORDS: [usize; 2] = [56, 20];
    let tail_at = input.len().saturating_sub((ZIP64_RECORDS[1] + END_LEN + 0xffff) as u64);
    let tail = input.vec_at(tail_at, input.len() - tail_at)?;
    let end = tail.windows(END_LEN).rposition(|record| record.starts_with(END));
    let end = end.ok_or_else(|| input.cut_short("its zip directory is missing"))?;
    let number =
        |at: usize, len: usize| tail[at..at + len].iter().rfold(0u64, |high, byte| high << 8 | u64::from(*byte));
    let directory_len = number(end + 12, 4);
    if directory_len != u64::from(u32::MAX) {
        input.limit("the zip directory", directory_len, MAX_DIRECTORY)?;
    }
    if tail.iter().skip(end + END_LEN + number(end + 20, 2) as usize).any(|byte| *byte != 0) {
        return Err(several_saves(input.name()));
    }
    let own_offset = match end.checked_sub(ZIP64_RECORDS[1]).filter(|at| tail[*at..].starts_with(b"PK\x06\x07")) {
        Some(locator) => number(locator + 8, 8).saturating_add(ZIP64_RECORDS.iter().sum::<usize>() as u64),
        None => number(end + 16, 4) + directory_len,
    };
    refuse_earlier_archive(input, (tail_at + end as u64).saturating_sub(own_offset))
}

/// Fails if another archive ends where this one starts.
fn refuse_earlier_archive(input: &InputFile, start: u64) -> Result<()> {
    match start.checked_sub(END_LEN as u64).map(|at| input.array_at::<4>(at)) {
        Some(Ok(signature)) if signature == END => Err(several_saves(input.name())),
        _ => Ok(()),
    }
}

/// A deflated member. Reading forward continues the stream, and reading backward starts it again.
struct Inflated {
    name: String,
    stored: InputFile,
    len: u64,
    crc: u32,
    state: Mutex<Option<Inflater>>,
}

struct Inflater {
    decoder: DeflateDecoder<BufReader<InputStream>>,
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
            decoder: DeflateDecoder::new(BufReader::with_capacity(INFLATE_BUFFER, self.stored.stream(0))),
            at: 0,
            crc: crc32fast::Hasher::new(),
        });
        let mut skipped = vec![0; (at - inflater.at).min(INFLATE_BUFFER as u64) as usize];
        while inflater.at < at {
            let len = skipped.len().min((at - inflater.at) as usize);
            inflater.fill(&mut skipped[..len])?;
        }
        inflater.fill(out)?;
        if inflater.at < self.len {
            *state = Some(inflater);
            return Ok(());
        }
        checked::compare(&self.name, inflater.crc, self.crc)
    }

    fn sequential(&self) -> bool {
        true
    }
}
