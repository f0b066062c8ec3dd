//! A finished local file, read by position or through a mapping.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, Mmap, UncheckedAdvice};
use rustix::process::{Resource, getrlimit};

use crate::storage::backend::Object;

/// Whether only this host can change the file. On a network file system another can cut it short or remove it, and
/// touching its mapping would then kill the process with SIGBUS.
#[cfg(target_os = "linux")]
fn is_on_this_host(file: &File) -> bool {
    /// The magic numbers of NFS, SMB (three), FUSE, Ceph, Lustre, GPFS, BeeGFS, AFS (two), GFS2, OCFS2 and PanFS.
    const SHARED: [u32; 14] = [
        0x6969,
        0x517B,
        0xFF53_4D42,
        0xFE53_4D42,
        0x6573_5546,
        0x00C3_6400,
        0x0BD0_0BD0,
        0x4750_4653,
        0x1983_0326,
        0x5346_414F,
        0x6B41_4653,
        0x0116_1970,
        0x7461_636F,
        0xAAD7_AAEA,
    ];
    rustix::fs::fstatfs(file).is_ok_and(|mount| !SHARED.contains(&(mount.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_this_host(file: &File) -> bool {
    /// The same on macOS and the BSDs.
    const MNT_LOCAL: u64 = 0x1000;
    rustix::fs::fstatfs(file).is_ok_and(|mount| mount.f_flags as u64 & MNT_LOCAL != 0)
}

/// It stays readable after it is deleted.
pub(super) struct LocalFile {
    file: File,
    len: u64,
}

impl LocalFile {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self { len: file.metadata()?.len(), file })
    }
}

// Advice that fails costs only speed.
impl Object for LocalFile {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset)
    }

    fn request(&self, _range: Range<u64>) {
        #[cfg(target_os = "linux")]
        if let Some(len) = std::num::NonZero::new(_range.end - _range.start) {
            let _ = rustix::fs::fadvise(&self.file, _range.start, Some(len), rustix::fs::Advice::WillNeed);
        }
    }

    fn expect_jumps(&self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::Random);
    }

    fn into_kept(self: Box<Self>) -> Box<dyn Object> {
        // The system hands out the lowest descriptor that is free, so a high one means that over half are taken.
        let scarce = getrlimit(Resource::Nofile).current.is_some_and(|limit| self.file.as_raw_fd() as u64 > limit / 2);
        match scarce.then(|| self.map()) {
            Some(Ok(Some(map))) => Box::new(Parked(map)),
            _ => self,
        }
    }

    #[allow(unsafe_code)]
    fn map(&self) -> io::Result<Option<Mmap>> {
        if !is_on_this_host(&self.file) {
            return Ok(None);
        }
        // SAFETY: an index's files are written once, before any manifest names them, and are afterwards only unlinked.
        // So the mapped bytes never change. Every value read from them is bounds-checked before it is used as an offset.
        let map = unsafe { Mmap::map(&self.file) }?;
        // A search jumps about, so reading ahead would be waste.
        let _ = map.advise(Advice::Random);
        Ok(Some(map))
    }
}

/// A file that a mapping keeps readable, so that it needs no descriptor. Its pages are let go after each read, so that
/// they do not add up to resident memory.
struct Parked(Mmap);

impl Object for Parked {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    #[allow(unsafe_code)]
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.get(offset as usize..).and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        // SAFETY: the mapping is shared and read-only, so a page that is let go comes back with the same bytes.
        unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) }
    }

    fn into_kept(self: Box<Self>) -> Box<dyn Object> {
        self
    }
}
