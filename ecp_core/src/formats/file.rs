//! A named run of bytes that any thread can read at any offset, and the errors that name it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::opening::{STDIN_NAME, is_stdin, stdin};
use super::place::{RemoteFile, Survey};
use crate::budget::{MIB, format_size};
use crate::error::{EcpError, Result, invalid};
use crate::storage::{Spill, is_url};

/// The largest header that is parsed: the JSON of safetensors and zarr, or all the names in a file.
pub(crate) const MAX_HEADER: u64 = 16 * MIB as u64;

/// What each read of a file at a URL holds while it waits.
pub(crate) const REMOTE_SCRATCH: usize = RemoteFile::SCRATCH;

/// Bytes that can be read at an offset.
pub(crate) trait ReadAt: Send + Sync {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()>;

    /// The same, for a reader that has no use for anything from `limit` on.
    fn fill_below(&self, at: u64, out: &mut [u8], _limit: u64) -> io::Result<()> {
        self.fill_at(at, out)
    }

    /// Says that `range` will soon be read, which matters only where a read waits for a network.
    fn expect(&self, _range: Range<u64>) {}

    /// Whether reading backwards means decoding again from the start.
    fn sequential(&self) -> bool {
        false
    }

    /// Where the bytes begin in the local file that names them, if they lie there as they are.
    fn offset_in_file(&self) -> Option<u64> {
        None
    }
}

impl ReadAt for File {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, at)
    }

    fn offset_in_file(&self) -> Option<u64> {
        Some(0)
    }
}

impl ReadAt for RemoteFile {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.read(at, out, self.len())
    }

    fn fill_below(&self, at: u64, out: &mut [u8], limit: u64) -> io::Result<()> {
        self.read(at, out, limit)
    }

    fn expect(&self, range: Range<u64>) {
        self.fetch_ahead(range);
    }
}

impl ReadAt for Vec<u8> {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.get(at as usize..).unwrap_or_default().read_exact(out)
    }
}

impl ReadAt for &Spill {
    fn fill_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_at(at, out).map_err(io::Error::other)
    }
}

/// A file, or a window on one.
#[derive(Clone)]
pub(crate) struct InputFile {
    name: Arc<str>,
    data: Arc<dyn ReadAt>,
    start: u64,
    len: u64,
}

impl InputFile {
    /// The path `-` stands for standard input.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if is_stdin(path) {
            return stdin().map(|(copy, len)| Self::new(STDIN_NAME, copy, len));
        } else if is_url(path) {
            let file = RemoteFile::open(Survey::current(), path)?;
            let len = file.len();
            return Ok(Self::new(&path.to_string_lossy(), file, len));
        }
        // Opening a pipe would wait for its writer, so look first.
        let metadata = std::fs::metadata(path).map_err(|cause| open_error(path, cause))?;
        if !metadata.is_file() {
            return Err(invalid!(
                "{}: not a regular file; save the data to a file first, or pipe it to -",
                path.display()
            ));
        }
        let file = File::open(path).map_err(|cause| open_error(path, cause))?;
        Ok(Self::new(&path.to_string_lossy(), file, metadata.len()))
    }

    pub(crate) fn new(name: &str, data: impl ReadAt + 'static, len: u64) -> Self {
        Self { name: name.into(), data: Arc::new(data), start: 0, len }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn sequential(&self) -> bool {
        self.data.sequential()
    }

    /// See [`ReadAt::offset_in_file`].
    pub(crate) fn offset_in_file(&self) -> Option<u64> {
        Some(self.data.offset_in_file()? + self.start)
    }

    /// Fails unless there are `len` bytes at `at`.
    pub(crate) fn require(&self, at: u64, len: u64) -> Result<()> {
        match at.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(self.cut_short(format_args!(
                "{} bytes are needed, but there are {}",
                at.saturating_add(len),
                self.len
            ))),
        }
    }

    pub(crate) fn window(&self, at: u64, len: u64) -> Result<Self> {
        self.require(at, len)?;
        Ok(Self { start: self.start + at, len, ..self.clone() })
    }

    pub(crate) fn read_at(&self, at: u64, out: &mut [u8]) -> Result<()> {
        self.require(at, out.len() as u64)?;
        self.fill(at, out).map_err(|cause| read_error(&self.name, cause))
    }

    fn fill(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.data.fill_below(self.start + at, out, self.start + self.len)
    }

    /// Starts to fetch what there is of `range`, if the file is at a URL.
    pub(crate) fn expect(&self, range: Range<u64>) {
        self.data.expect(self.start + range.start.min(self.len)..self.start + range.end.min(self.len));
    }

    pub(crate) fn array_at<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(at, &mut bytes).map(|()| bytes)
    }

    pub(crate) fn vec_at(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        self.require(at, len)?;
        let mut bytes = zeroed(len as usize, &self.name)?;
        self.read_at(at, &mut bytes).map(|()| bytes)
    }

    /// The first `len` bytes, or all there are.
    pub(crate) fn head(&self, len: u64) -> Result<Vec<u8>> {
        self.vec_at(0, len.min(self.len))
    }

    pub(crate) fn stream(&self, at: u64) -> InputStream {
        InputStream { input: self.clone(), at }
    }

    pub(crate) fn cut_short(&self, detail: impl Display) -> EcpError {
        cut_short(&self.name, detail)
    }

    pub(crate) fn damaged(&self, detail: impl Display) -> EcpError {
        damaged(&self.name, detail)
    }

    /// Fails if `what` takes more than `limit` bytes.
    pub(crate) fn limit(&self, what: &str, size: u64, limit: u64) -> Result<()> {
        if size <= limit {
            return Ok(());
        }
        let (size, limit) = (format_size(size), format_size(limit));
        let size = if size == limit { "too much" } else { &size };
        Err(past_limit(&self.name, format_args!("{what} takes {size}"), &limit))
    }
}

/// An [`InputFile`] as an unbuffered reader with its own position.
pub(crate) struct InputStream {
    input: InputFile,
    at: u64,
}

impl Read for InputStream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.input.len.saturating_sub(self.at).min(out.len() as u64);
        if len > 0 {
            self.input.fill(self.at, &mut out[..len as usize])?;
        }
        self.at += len;
        Ok(len as usize)
    }
}

impl Seek for InputStream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(by) => self.input.len.checked_add_signed(by),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
        };
        self.at = at.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

/// Reads the fields of a header in order, checking each length against the file before it is used.
pub(crate) struct FieldReader {
    input: InputFile,
    reader: BufReader<InputStream>,
    at: u64,
}

impl FieldReader {
    pub(crate) fn new(input: &InputFile, at: u64) -> Self {
        Self { input: input.clone(), reader: BufReader::new(input.stream(at)), at }
    }

    pub(crate) fn input(&self) -> &InputFile {
        &self.input
    }

    pub(crate) fn position(&self) -> u64 {
        self.at
    }

    pub(crate) fn seek(&mut self, to: u64) -> Result<()> {
        self.input.require(to, 0)?;
        let by = to.wrapping_sub(std::mem::replace(&mut self.at, to)) as i64;
        self.reader.seek_relative(by).map_err(|cause| read_error(&self.input.name, cause))
    }

    pub(crate) fn skip(&mut self, len: u64) -> Result<()> {
        self.seek(self.at.saturating_add(len))
    }

    pub(crate) fn fill(&mut self, out: &mut [u8]) -> Result<()> {
        self.input.require(self.at, out.len() as u64)?;
        self.at += out.len() as u64;
        self.reader.read_exact(out).map_err(|cause| read_error(&self.input.name, cause))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// A little-endian number of up to eight bytes.
    pub(crate) fn uint(&mut self, bytes: usize) -> Result<u64> {
        let mut number = [0; 8];
        self.fill(&mut number[..bytes]).map(|()| u64::from_le_bytes(number))
    }

    /// The `len` bytes of `what`, which may not be more than `limit`.
    pub(crate) fn bytes(&mut self, what: &str, len: u64, limit: u64) -> Result<Vec<u8>> {
        self.input.require(self.at, len)?;
        self.input.limit(what, len, limit)?;
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes).map(|()| bytes)
    }
}

/// A buffer whose size comes from a file or a caller, so that failing to get it is an error rather than an abort.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize, name: &str) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| invalid!("{name}: {len} values do not fit in memory"))
}

pub(crate) fn cut_short(name: &str, detail: impl Display) -> EcpError {
    invalid!("{name}: the file is cut short ({detail}); download or copy it again")
}

pub(crate) fn damaged(name: &str, detail: impl Display) -> EcpError {
    invalid!("{name}: the file is damaged ({detail}); download or save it again")
}

pub(crate) fn past_limit(name: &str, found: impl Display, limit: impl Display) -> EcpError {
    EcpError::Unsupported(format!("{name}: {found}, and the limit is {limit}; save the array in a file of its own"))
}

pub(crate) fn open_error(path: &Path, cause: io::Error) -> EcpError {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            EcpError::NotFound(format!("{}: no such file or folder", path.display()))
        }
        _ => EcpError::io("open", path, cause),
    }
}

/// Tells a failure of the system from a fault in the bytes, which decoders also report as I/O errors.
pub(crate) fn read_error(name: &str, cause: io::Error) -> EcpError {
    match cause.kind() {
        _ if cause.get_ref().is_some_and(|inner| inner.is::<EcpError>()) => {
            EcpError::io("read", Path::new(name), cause)
        }
        ErrorKind::UnexpectedEof => cut_short(name, "it ends in the middle of its data"),
        _ if cause.raw_os_error().is_none() => damaged(name, cause),
        _ => EcpError::io("read", Path::new(name), cause),
    }
}

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
