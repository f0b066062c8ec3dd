//! Reads a finished file, through a mapping, by position or from a server.
//!
//! Invariant: a byte is handed out only once its block has matched its checksum. Calls that are exempt say so.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use memmap2::{Advice, Mmap};

use super::backend::Object;
use super::cache::ReadCache;
use super::checksums::{BlockSums, Checksums};
use super::fetch::{Fault, Fetched, Wave};
use super::root::Root;
use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;

/// The most bytes that a check reads into a buffer of its own. It bounds what checking adds to a thread's memory.
const CHECK_WINDOW: u64 = 64 << 10;
/// Checksums fetched in one read: a page of them.
const SUMS_AT_ONCE: u64 = 1024;

/// How a file is read.
#[derive(Clone)]
pub(crate) enum Access {
    /// The fastest way, but every page touched counts as resident memory. Where it is not to be had, this is `Direct`.
    Mapped,
    /// Positioned reads into the caller's buffer.
    Direct,
    /// The same, but the file is open only during a read. For a holder of the lock, under whom no file vanishes.
    Reopened,
    /// Positioned reads, the small ones kept in a cache.
    Cached(Arc<ReadCache>),
}

impl Access {
    /// Holds `files` files open, unless they would take over half of the descriptors that the process may have.
    pub(crate) fn held_if_possible(files: usize) -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        if limit.is_none_or(|limit| files as u64 <= limit / 2) { Self::Direct } else { Self::Reopened }
    }
}

enum Backing {
    Map(Mmap),
    Closed,
    /// With the cache, the file's serial number in it.
    Open(Box<dyn Object>, Option<(Arc<ReadCache>, u64)>),
    Remote(Arc<Remote>),
}

/// A file on a server.
pub(super) struct Remote {
    pub(super) fetched: Fetched,
    pub(super) access: Access,
    /// The whole file in the cache folder, if that has it. A read that it fails goes to the server.
    pub(super) copy: OnceLock<ReadFile>,
    pub(super) copy_failed: AtomicBool,
}

impl Remote {
    /// Whether there is a copy, and `read` succeeds on it.
    #[inline]
    fn copy_serves(&self, read: impl FnOnce(&ReadFile) -> Result<()>) -> bool {
        let fail = |_: &EcpError| self.copy_failed.store(true, Ordering::Relaxed);
        self.copy.get().is_some_and(|copy| read(copy).inspect_err(fail).is_ok())
    }

    #[inline(never)]
    fn peek(&self, offset: u64, len: usize) -> &[u8] {
        self.copy.get().map_or(&[], |copy| copy.peek(offset, len))
    }
}

/// A file that no one will write again. Unless it is [`Access::Reopened`], it stays readable after it is deleted.
pub(crate) struct ReadFile {
    /// Bytes that callers may read; the file may go on beyond them.
    len: u64,
    backing: Backing,
    pub(super) checksums: Checksums,
    pub(super) root: Root,
    key: String,
    pub(super) file_len: u64,
}

fn back(root: &Root, key: &str, file_len: u64, access: &Access) -> Result<Backing> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let file = root.open_sized(key, file_len)?.ok_or_else(|| root.corrupt(key, "the file is missing"))?;
    if file.len() != file_len {
        let (found, fault) = (file.len(), if file.len() < file_len { "truncated" } else { "too long" });
        return Err(root.corrupt(key, format!("the file is {fault}: its length is {found} bytes, not {file_len}")));
    }
    Ok(match access {
        Access::Mapped => match file.map().map_err(|error| EcpError::io("map", &root.name_of(key), error))? {
            Some(map) => Backing::Map(map),
            None => Backing::Open(file, None),
        },
        Access::Direct => Backing::Open(file.into_kept(), None),
        Access::Reopened => Backing::Closed,
        Access::Cached(cache) => {
            file.expect_jumps();
            Backing::Open(file.into_kept(), Some((cache.clone(), SERIAL.fetch_add(1, Ordering::Relaxed))))
        }
    })
}

impl ReadFile {
    /// Opens a file that must be exactly `file_len` long, to read its first `len` bytes. Only then are the `checksums`
    /// asked for, which must cover those bytes.
    pub(crate) fn open(
        root: &Root,
        key: String,
        (len, file_len): (u64, u64),
        access: &Access,
        checksums: impl FnOnce() -> Result<Checksums>,
    ) -> Result<Self> {
        let backing = back(root, &key, file_len, access)?;
        Ok(Self { len, backing, checksums: checksums()?, root: root.clone(), key, file_len })
    }

    pub(super) fn of_remote(
        root: &Root,
        key: String,
        lens: (u64, u64),
        checksums: Checksums,
        remote: Arc<Remote>,
    ) -> Self {
        Self { len: lens.0, backing: Backing::Remote(remote), checksums, root: root.clone(), key, file_len: lens.1 }
    }

    pub(super) fn remote(&self) -> Option<&Arc<Remote>> {
        if let Backing::Remote(remote) = &self.backing { Some(remote) } else { None }
    }

    /// Whether reading it may have to wait for a server.
    pub(crate) fn is_distant(&self) -> bool {
        self.remote().is_some_and(|remote| remote.copy.get().is_none() || remote.copy_failed.load(Ordering::Relaxed))
    }

    /// Whether the bytes can be read with no new request to a server. If not, they join `wave`.
    pub(crate) fn want(&self, offset: u64, len: usize, wave: &mut Wave) -> bool {
        // Bytes that are out of range are left for the read to report.
        let Some(remote) = self.remote().filter(|_| self.blocks(offset, len).is_ok()) else {
            return true;
        };
        remote.copy_serves(|copy| copy.check(offset, len)) || remote.fetched.want(offset..offset + len as u64, wave)
    }

    /// Bytes that are no file of the index, and that `object` checks itself.
    pub(crate) fn of_object(root: &Root, object: Box<dyn Object>) -> Self {
        let len = object.len();
        let checksums = Checksums::new(len.next_power_of_two(), len, BlockSums::Listed(Arc::default()));
        checksums.mark_all();
        Self {
            len,
            backing: Backing::Open(object, None),
            checksums,
            root: root.clone(),
            key: String::new(),
            file_len: len,
        }
    }

    /// The same file, opened once for several reads by position. What either has checked counts for both.
    pub(crate) fn keep_open(&self) -> Result<Self> {
        if let Some(remote) = self.remote() {
            let lens = (self.len, self.file_len);
            return Ok(Self::of_remote(&self.root, self.key.clone(), lens, self.checksums.clone(), remote.clone()));
        }
        Self::open(&self.root, self.key.clone(), (self.len, self.file_len), &Access::Direct, || {
            Ok(self.checksums.clone())
        })
    }

    /// What messages call the file.
    pub(crate) fn name(&self) -> PathBuf {
        self.root.name_of(&self.key)
    }

    pub(crate) fn corrupt(&self, cause: impl std::fmt::Display) -> EcpError {
        self.root.corrupt(&self.key, cause)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The memory that the file holds when none of it is mapped.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.checksums.resident_bytes() * (1 + usize::from(self.remote().is_some()))
    }

    /// The bytes, if they are mapped and in range; otherwise none. They are not checked, so use them only to prefetch.
    #[inline]
    pub(crate) fn peek(&self, offset: u64, len: usize) -> &[u8] {
        match &self.backing {
            Backing::Map(map) => map.get(offset as usize..).and_then(|rest| rest.get(..len)).unwrap_or_default(),
            Backing::Remote(remote) => remote.peek(offset, len),
            Backing::Open(..) | Backing::Closed => &[],
        }
    }

    /// The bytes, from the mapping or else read into `buffer`.
    #[inline]
    pub(crate) fn read<'a>(&'a self, offset: u64, len: usize, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        if let Backing::Map(map) = &self.backing {
            self.check(offset, len)?;
            return Ok(&map[offset as usize..][..len]);
        }
        self.read_unmapped(offset, len, buffer)
    }

    #[inline(never)]
    fn read_unmapped<'a>(&'a self, offset: u64, len: usize, buffer: &'a mut AlignedBytes) -> Result<&'a [u8]> {
        if let Backing::Remote(remote) = &self.backing
            && let Some(Self { backing: Backing::Map(map), .. }) = remote.copy.get()
            && remote.copy_serves(|copy| copy.check(offset, len))
        {
            return Ok(&map[offset as usize..][..len]);
        }
        self.blocks(offset, len)?;
        buffer.resize(len);
        self.read_into(offset, buffer)?;
        Ok(buffer)
    }

    pub(crate) fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match &self.backing {
            Backing::Map(map) => {
                self.check(offset, out.len())?;
                out.copy_from_slice(&map[offset as usize..][..out.len()]);
                Ok(())
            }
            Backing::Closed => self.keep_open()?.read_into(offset, out),
            Backing::Open(_, None) => self.fetch(offset, out),
            Backing::Open(_, Some((cache, serial))) => {
                cache.fill((*serial, offset), out, |out| self.fetch(offset, out))
            }
            Backing::Remote(remote) => {
                self.blocks(offset, out.len())?;
                match remote.copy_serves(|copy| copy.read_into(offset, out)) {
                    true => Ok(()),
                    false => remote.fetched.read(offset, out, true).map_err(|fault| self.explain(fault)),
                }
            }
        }
    }

    pub(super) fn explain(&self, fault: Fault) -> EcpError {
        match fault {
            Fault::Io(error) => EcpError::io("read", &self.name(), error),
            Fault::Mismatch(Range { start, end }) => {
                self.corrupt(format!("bytes {start} to {end} do not match their checksum"))
            }
        }
    }

    /// Fails unless the bytes are in the file and match their checksums.
    #[inline]
    pub(crate) fn check(&self, offset: u64, len: usize) -> Result<()> {
        let blocks = self.blocks(offset, len)?;
        if self.checksums.are_checked(blocks.clone()) {
            return Ok(());
        }
        self.check_blocks(blocks, 0, if let Backing::Map(map) = &self.backing { map } else { &[] })
    }

    /// Counts every block as checked.
    pub(crate) fn assume_sound(&self) {
        self.checksums.mark_all();
    }

    /// Reads any bytes of the file, past [`Self::len`] too, with no check.
    pub(crate) fn read_unchecked(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        match &self.backing {
            Backing::Map(map) => out.copy_from_slice(&map[offset as usize..][..out.len()]),
            Backing::Closed => self.keep_open()?.read_unchecked(offset, out)?,
            Backing::Remote(remote) => remote.fetched.read(offset, out, false).map_err(|fault| self.explain(fault))?,
            Backing::Open(file, _) => {
                file.read_at(offset, out).map_err(|error| EcpError::io("read", &self.name(), error))?
            }
        }
        Ok(())
    }

    /// Reads by position, and checks what has not been checked.
    fn fetch(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let blocks = self.blocks(offset, out.len())?;
        if self.checksums.are_checked(blocks.clone()) {
            return self.read_unchecked(offset, out);
        }
        let extent = self.checksums.extent(blocks.clone());
        if extent.end - extent.start > CHECK_WINDOW {
            self.read_unchecked(offset, out)?;
            return self.check_blocks(blocks, offset, out);
        }
        // One read of the whole blocks costs less than one of the bytes and one for each end.
        let mut whole = vec![0; (extent.end - extent.start) as usize];
        self.read_unchecked(extent.start, &mut whole)?;
        self.check_blocks(blocks, extent.start, &whole)?;
        out.copy_from_slice(&whole[(offset - extent.start) as usize..][..out.len()]);
        Ok(())
    }

    /// Checks `blocks`. `held` are the file's bytes from `start`; a block that they do not hold whole is read.
    #[cold]
    fn check_blocks(&self, blocks: Range<u64>, start: u64, held: &[u8]) -> Result<()> {
        let mut sums = Vec::new();
        for first in blocks.clone().step_by(SUMS_AT_ONCE as usize) {
            self.read_sums(first..blocks.end.min(first + SUMS_AT_ONCE), &mut sums)?;
            for (block, sum) in (first..).zip(&sums).filter(|(block, _)| !self.checksums.are_checked(*block..block + 1))
            {
                let Range { start: from, end: to } = self.checksums.extent(block..block + 1);
                let within = from.checked_sub(start).and_then(|from| held.get(from as usize..(to - start) as usize));
                if within.map_or_else(|| self.sum_of(from..to), |bytes| Ok(crc32fast::hash(bytes)))? != *sum {
                    return Err(self.explain(Fault::Mismatch(from..to)));
                }
                self.checksums.mark(block);
            }
        }
        Ok(())
    }

    fn read_sums(&self, blocks: Range<u64>, out: &mut Vec<u32>) -> Result<()> {
        out.resize((blocks.end - blocks.start) as usize, 0);
        match &self.checksums.sums {
            BlockSums::Listed(sums) => out.copy_from_slice(&sums[blocks.start as usize..blocks.end as usize]),
            BlockSums::Within { offset, key } => {
                self.read_unchecked(offset + 4 * blocks.start, bytemuck::cast_slice_mut(out))?;
                out.iter_mut().for_each(|sum| *sum ^= key);
            }
        }
        Ok(())
    }

    fn sum_of(&self, bytes: Range<u64>) -> Result<u32> {
        let (mut hasher, mut window) = (crc32fast::Hasher::new(), Vec::new());
        for start in bytes.clone().step_by(CHECK_WINDOW as usize) {
            window.resize(CHECK_WINDOW.min(bytes.end - start) as usize, 0);
            self.read_unchecked(start, &mut window)?;
            hasher.update(&window);
        }
        Ok(hasher.finalize())
    }

    /// Asks the back end to start fetching the bytes, and whatever checking them needs.
    pub(crate) fn request(&self, offset: u64, len: usize) {
        let bytes = offset..offset.saturating_add(len as u64).min(self.len);
        if let Backing::Remote(remote) = &self.backing {
            remote.copy.get().inspect(|copy| copy.request(offset, len));
            if self.is_distant() {
                remote.fetched.request(bytes);
            }
            return;
        }
        let blocks = self.checksums.blocks(bytes.clone());
        if self.checksums.are_checked(blocks.clone()) {
            return self.advise(bytes);
        }
        self.advise(self.checksums.extent(blocks.clone()));
        if let BlockSums::Within { offset, .. } = self.checksums.sums {
            self.advise(offset + 4 * blocks.start..offset + 4 * blocks.end);
        }
    }

    fn advise(&self, bytes: Range<u64>) {
        /// Linux cuts one request down to the device's readahead window, which is at least this.
        const PIECE: u64 = 128 << 10;
        for start in bytes.clone().step_by(PIECE as usize) {
            let len = PIECE.min(bytes.end - start);
            match &self.backing {
                // Advice that fails costs only speed.
                Backing::Map(map) => _ = map.advise_range(Advice::WillNeed, start as usize, len as usize),
                Backing::Open(file, _) => file.request(start..start + len),
                Backing::Closed | Backing::Remote(_) => return,
            }
        }
    }

    /// The blocks of a range that callers may read.
    #[inline]
    fn blocks(&self, offset: u64, len: usize) -> Result<Range<u64>> {
        match offset.checked_add(len as u64).filter(|end| *end <= self.len) {
            Some(end) => Ok(self.checksums.blocks(offset..end)),
            None => Err(self.past_end(offset)),
        }
    }

    #[cold]
    fn past_end(&self, offset: u64) -> EcpError {
        self.corrupt(format!("the index refers to bytes from {offset}, past the end of this file"))
    }
}
