//! Unpacks and decodes a file, and cuts it into chunks of whole records, which threads can then parse apart.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memrchr};

use crate::budget::{MIB, format_size};
use crate::error::{Result, invalid};
use crate::flags::MEMORY;
use crate::formats::file::{InputFile, InputStream, read_error};
use crate::formats::opening::opening_resources;
use crate::formats::text::decoded;
use crate::progress::Resources;

/// The usual size of a chunk. It stays in cache while it is parsed, and takes far longer to parse than to hand out.
pub(super) const CHUNK_BYTES: usize = MIB / 4;
/// Parsing a record takes at most about this many times its length, if it is all short fields.
const RECORD_COST: usize = 16;
/// Lengths within a chunk are stored in 32 bits, and grow when they are parsed.
const LONGEST_RECORD: usize = 256 * MIB;
/// A quote that is open for longer than any vector or text takes was never closed.
const LONGEST_QUOTE: usize = 2 * MIB;
/// A record of this length is read under any cap. It leaves room to find that a quote is never closed.
const ALWAYS_READ: usize = 3 * MIB;
/// Takes the place of a quote that is never closed, so that it spoils only its own line.
pub(super) const STRAY_QUOTE: u8 = 0;
pub(super) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Where records end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Lines,
    /// At line ends outside quotes, in CSV with this delimiter.
    Quoted(u8),
    /// At closing brackets that have a line to themselves, as in indented JSON.
    Documents,
    /// After a word, a space and this many bytes.
    Binary(usize),
}

impl Framing {
    /// The length of the first record of `text`, if it is whole. The end of a quoted record needs [`mend_quotes`].
    fn first_end(self, text: &[u8]) -> Option<usize> {
        let closes = |at: &usize| matches!(text[..*at], [.., b'\n', b'}' | b']'] | [.., b'\n', b'}' | b']', b'\r']);
        match self {
            Self::Lines | Self::Quoted(_) => memchr(b'\n', text).map(|at| at + 1),
            Self::Documents => memchr_iter(b'\n', text).find(closes).map(|at| at + 1),
            Self::Binary(bytes) => memchr(b' ', text).map(|at| at + 1 + bytes).filter(|end| *end <= text.len()),
        }
    }

    /// How far `record` moves the number by which messages name the next one.
    fn lines(self, record: &[u8]) -> u64 {
        match self {
            Self::Binary(_) => 1,
            _ => memchr_iter(b'\n', record).count() as u64,
        }
    }
}

/// Whole records, of which only the last of a file may lack its end.
pub(super) struct Chunk {
    pub(super) text: Vec<u8>,
    /// The number of its first line, from 1.
    pub(super) line: u64,
    framing: Framing,
}

impl Chunk {
    /// Each record that is not blank, with the number of its line.
    pub(super) fn records(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let (mut rest, mut line) = (&self.text[..], self.line);
        let all = std::iter::from_fn(move || {
            let record = rest.split_off(..self.framing.first_end(rest).unwrap_or(rest.len()))?;
            let next = line + self.framing.lines(record);
            (!record.is_empty()).then_some((std::mem::replace(&mut line, next), record))
        });
        all.filter(|(_, record)| !is_blank(record))
    }
}

/// DOS ends a file with Ctrl-Z.
pub(super) fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0x1a)
}

/// The bytes of `input`, unpacked if it is gzipped. `taken` counts those that are read from the file.
pub(super) fn unpacked(input: &InputFile, taken: Arc<AtomicU64>) -> Result<Box<dyn Read + Send>> {
    struct Counted(InputStream, Arc<AtomicU64>);
    impl Read for Counted {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            self.0.read(out).inspect(|len| _ = self.1.fetch_add(*len as u64, Ordering::Relaxed))
        }
    }
    let stored = Counted(input.stream(0), taken);
    Ok(match input.head(2)? == GZIP_MAGIC {
        true => Box::new(MultiGzDecoder::new(BufReader::with_capacity(CHUNK_BYTES / 4, stored))),
        false => Box::new(stored),
    })
}

pub(super) struct Chunks {
    name: String,
    text: Box<dyn Read + Send>,
    framing: Framing,
    /// The start of a record, left over from the last chunk.
    rest: Vec<u8>,
    line: u64,
    ended: bool,
    /// Whether lines end in a carriage return alone, once a line has ended.
    returns: Option<bool>,
    resources: Resources,
    taken: Arc<AtomicU64>,
}

impl Chunks {
    pub(super) fn new(input: &InputFile, framing: Framing) -> Result<Self> {
        let taken = Arc::<AtomicU64>::default();
        Ok(Self {
            name: input.name().into(),
            text: Box::new(decoded(unpacked(input, taken.clone())?)),
            framing,
            rest: Vec::new(),
            line: 1,
            ended: false,
            returns: None,
            resources: opening_resources(),
            taken,
        })
    }

    /// Leaves out a header that a first chunk has shown to take so many `bytes`.
    pub(super) fn after(mut self, bytes: usize) -> Result<Self> {
        self.fill(bytes + 1)?;
        let header: Vec<u8> = self.rest.drain(..bytes.min(self.rest.len())).collect();
        self.line += if let Framing::Binary(_) = self.framing { 0 } else { self.framing.lines(&header) };
        Ok(self)
    }

    /// The bytes of the file that were read since this was last asked.
    pub(super) fn progress(&self) -> u64 {
        self.taken.swap(0, Ordering::Relaxed)
    }

    fn fill(&mut self, more: usize) -> Result<()> {
        let start = self.rest.len();
        self.rest.reserve_exact(more);
        let read = self.text.by_ref().take(more as u64).read_to_end(&mut self.rest);
        self.ended = read.map_err(|cause| read_error(&self.name, cause))? < more;
        let new = &mut self.rest[start..];
        if self.returns.is_none() {
            let within = &new[..new.len().saturating_sub(1)];
            self.returns = memchr(b'\n', new).map(|_| false).or(memchr(b'\r', within).map(|_| true));
        }
        if self.returns == Some(true) {
            new.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }

    pub(super) fn next(&mut self) -> Result<Option<Chunk>> {
        loop {
            let longest = match self.rest.len() < ALWAYS_READ / 2 {
                true => ALWAYS_READ,
                false => (self.resources.pool().free() / RECORD_COST).clamp(ALWAYS_READ, LONGEST_RECORD),
            };
            if !self.ended {
                self.fill(self.rest.len().min(longest.saturating_sub(self.rest.len())).max(CHUNK_BYTES))?;
            }
            let (text, framing, mut end, mut records) = (&mut self.rest, self.framing, 0, 0);
            match framing {
                Framing::Quoted(delimiter) => {
                    end = mend_quotes(text, delimiter, if self.ended { 0 } else { LONGEST_QUOTE })
                }
                Framing::Lines => end = memrchr(b'\n', text).map_or(0, |at| at + 1),
                Framing::Documents | Framing::Binary(_) => {
                    while let Some(len) = framing.first_end(&text[end..]) {
                        (end, records) = (end + len, records + 1);
                    }
                }
            }
            if self.ended || end > 0 {
                let rest = text.split_off(if self.ended { text.len() } else { end });
                let chunk = Chunk { text: std::mem::replace(text, rest), line: self.line, framing };
                self.line += if let Framing::Binary(_) = framing { records } else { framing.lines(&chunk.text) };
                return Ok((!chunk.text.is_empty()).then_some(chunk));
            } else if text.len() > longest {
                let raise = if longest < LONGEST_RECORD { format!(", or raise {MEMORY}") } else { String::new() };
                let (name, line, longest) = (&self.name, self.line, format_size(longest as u64));
                return Err(invalid!(
                    "{name}: the record at line {line} is over the limit of {longest}; save one row a line{raise}"
                ));
            }
        }
    }
}

/// Returns the end of the last whole record of CSV. Marks each quote that is not closed within `patience` bytes of the
/// end, or only by the opening quote of a later line. A quote that spaces part from its delimiter is moved up to it.
fn mend_quotes(text: &mut [u8], delimiter: u8, patience: usize) -> usize {
    let (parts, mut at, mut end) = ([delimiter, b'\n', b'\r'], 0, 0);
    loop {
        let quote = memchr(b'"', &text[at..]).map_or(text.len(), |found| at + found);
        end = memrchr(b'\n', &text[at..quote]).map_or(end, |found| at + found + 1);
        if quote == text.len() {
            return end;
        }
        let open = quote - text[..quote].iter().rev().take_while(|byte| **byte == b' ' && delimiter != b' ').count();
        at = quote + 1;
        if open > 0 && !parts.contains(&text[open - 1]) {
            continue;
        }
        let mut quotes = memchr_iter(b'"', &text[at..]).map(|found| at + found);
        let close = loop {
            match quotes.next() {
                Some(doubled) if text.get(doubled + 1) == Some(&b'"') => _ = quotes.next(),
                close => break close.filter(|close| close + 1 < text.len() || patience == 0),
            }
        };
        let ends_cell = |close: usize| text.get(close + 1).is_none_or(|next| parts.contains(next) || *next == b' ');
        match close {
            Some(close) if ends_cell(close) || memchr(b'\n', &text[at..close]).is_none() => {
                text.swap(open, quote);
                at = close + 1;
            }
            None if text.len() - quote < patience => return end,
            _ => text[quote] = STRAY_QUOTE,
        }
    }
}
