//! Reads a finished file, through a mapping or by position.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, Mmap};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::error::{EcpError, IoContext, Result};
use crate::kernel::AlignedBytes;

/// How a file is read.
#[derive(Clone)]
pub(crate) enum Access {
    /// The fastest way, but every page touched counts as resident memory.
    Mapped,
    /// Positioned reads into the caller's buffer.
    Direct,
    /// The same, but the file is open only during a read. For a holder of the lock, under whom no file vanishes.
    Reopened,
    /// Positioned reads, the small ones kept in a cache.
    Cached(Arc<ReadCache>),
}

/// A file's serial number, an offset and a length.
type Extent = (u64, u64, usize);

#[derive(Clone)]
struct BySize;

impl Weighter<Extent, Arc<[u8]>> for BySize {
    fn weight(&self, _: &Extent, bytes: &Arc<[u8]>) -> u64 {
        const BOOKKEEPING: u64 = 256;
        bytes.len() as u64 + BOOKKEEPING
    }
}

/// Recent reads, up to a number of bytes.
pub(crate) struct ReadCache(Cache<Extent, Arc<[u8]>, BySize>);

impl ReadCache {
    /// Longer reads are scans, which would only push out what searches reuse.
    const LONGEST: usize = 128 << 10;

    pub(crate) fn new(bytes: usize) -> Self {
        Self(Cache::with_weighter((bytes / 4096).clamp(16, 1 << 16), bytes as u64, BySize))
    }
}

enum Backing {
    Map(Mmap),
    Closed,
    File { file: File, cache: Option<(Arc<ReadCache>, u64)> },
}

/// A file that no one will write again. It stays readable after it is deleted.
pub(crate) struct ReadFile {
    path: PathBuf,
    /// Bytes that callers may read; the file may go on beyond them.
    len: u64,
    backing: Backing,
}

impl ReadFile {
    /// Opens a file that must be exactly `file_len` long, to read its first `len` bytes.
    pub(crate) fn open(path: &Path, len: u64, file_len: u64, access: &Access) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let file = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(EcpError::corrupt(path, "the file is missing"))
            }
            other => other.doing("open", path),
        }?;
        let found = file.metadata().doing("open", path)?.len();
        if found != file_len {
            let fault = if found < file_len { "truncated" } else { "too long" };
            return Err(EcpError::corrupt(
                path,
                format!("the file is {fault}: its length is {found} bytes, not {file_len}"),
            ));
        }
        let backing = match access {
            Access::Mapped => Backing::Map(map(&file).doing("map", path)?),
            Access::Direct => Backing::File { file, cache: None },
            Access::Reopened => Backing::Closed,
            Access::Cached(cache) => {
                #[cfg(target_os = "linux")]
                let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
                Backing::File { file, cache: Some((cache.clone(), SERIAL.fetch_add(1, Ordering::Relaxed))) }
            }
        };
        Ok(Self { path: path.to_owned(), len, backing })
    }

    /// The same file, opened once for several reads.
    pub(crate) fn keep_open(&self) -> Result<Self> {
        let file = File::open(&self.path).doing("open", &self.path)?;
        Ok(Self { path: self.path.clone(), len: self.len, backing: Backing::File { file, cache: None } })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The bytes, if they are mapped and in range; otherwise none.
    #[inline]
    pub(crate) fn peek(&self, offset: u64, len: usize) -> &[u8] {
        match &self.backing {
            Backing::Map(map) => map.get(offset as usize..).and_then(|rest| rest.get(..len)).unwrap_or_default(),
            Backing::File { .. } | Backing::Closed => &[],
        }
    }

    /// The bytes, from the mapping or else read into `buffer`.
    #[inline]
    pub(crate) fn read<'a>(&'a self, offset: u64, len: usize, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        self.check(offset, len)?;
        if let Backing::Map(map) = &self.backing {
            return Ok(&map[offset as usize..][..len]);
        }
        buffer.resize(len);
        self.read_into(offset, buffer)?;
        Ok(buffer)
    }

    pub(crate) fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.check(offset, out.len())?;
        match &self.backing {
            Backing::Map(map) => out.copy_from_slice(&map[offset as usize..][..out.len()]),
            Backing::Closed => self.keep_open()?.read_into(offset, out)?,
            Backing::File { file, cache } => {
                let cache = cache.as_ref().filter(|_| out.len() <= ReadCache::LONGEST);
                let slot = cache.map(|(cache, serial)| (&cache.0, (*serial, offset, out.len())));
                if let Some(bytes) = slot.and_then(|(cache, extent)| cache.get(&extent)) {
                    out.copy_from_slice(&bytes);
                    return Ok(());
                }
                file.read_exact_at(out, offset).doing("read", &self.path)?;
                if let Some((cache, extent)) = slot {
                    cache.insert(extent, Arc::from(&*out));
                }
            }
        }
        Ok(())
    }

    /// Asks the operating system to start fetching the bytes from the device.
    pub(crate) fn request(&self, offset: u64, len: usize) {
        // Linux cuts one request down to the device's readahead window, which is at least this.
        const PIECE: u64 = 128 << 10;
        let end = offset.saturating_add(len as u64).min(self.len);
        for start in (offset..end).step_by(PIECE as usize) {
            let len = PIECE.min(end - start);
            // Advice that fails costs only speed.
            let _ = match &self.backing {
                Backing::Map(map) => map.advise_range(Advice::WillNeed, start as usize, len as usize),
                #[cfg(target_os = "linux")]
                Backing::File { file, .. } => {
                    rustix::fs::fadvise(file, start, len.try_into().ok(), rustix::fs::Advice::WillNeed)
                        .map_err(Into::into)
                }
                _ => return,
            };
        }
    }

    #[inline]
    fn check(&self, offset: u64, len: usize) -> Result<()> {
        if offset.checked_add(len as u64).is_some_and(|end| end <= self.len) {
            Ok(())
        } else {
            Err(self.past_end(offset))
        }
    }

    #[cold]
    fn past_end(&self, offset: u64) -> EcpError {
        EcpError::corrupt(&self.path, format!("the index refers to bytes from {offset}, past the end of this file"))
    }
}

/// Maps a file with readahead off, since a search jumps about.
#[allow(unsafe_code)]
fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: an index's files are written once, before any manifest names them, and are afterwards only unlinked.
    // So the mapped bytes never change. Every value read from them is bounds-checked before it is used as an offset.
    let map = unsafe { Mmap::map(file) }?;
    let _ = map.advise(Advice::Random);
    Ok(map)
}
