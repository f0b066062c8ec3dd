//! Files that an index reads but does not own, of which there may be any number.
//!
//! Invariant: they are only ever opened to be read, and never mapped, since they can be cut short at any time.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

/// The most files that stay open. Any other is opened for each use, which about triples the cost of a small read.
const MOST_HELD: u64 = 4096;
/// A file stays open only while the process uses less than one in this many of the descriptors that it may have.
const DESCRIPTORS_PER_HELD: u64 = 4;

/// Open files with their numbers. Of those that share a slot, the first to be used keeps it, so no use takes a lock.
pub(crate) struct ForeignFiles(Box<[OnceLock<(u64, ForeignFile)>]>);

impl ForeignFiles {
    pub(crate) fn new(files: u64) -> Self {
        Self((0..files.min(MOST_HELD).next_power_of_two()).map(|_| OnceLock::new()).collect())
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// Runs `work` on the file that has this `number`. With none, the file at `path` is opened afresh and not kept.
    #[inline]
    pub(crate) fn with(
        &self,
        number: Option<u64>,
        path: impl FnOnce() -> PathBuf,
        work: impl FnOnce(&ForeignFile) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(number) = number else { return work(&ForeignFile::open(&path())?) };
        let slot = &self.0[number as usize & (self.0.len() - 1)];
        if let Some((_, file)) = slot.get().filter(|(held, _)| *held == number) {
            return work(file);
        }
        let file = ForeignFile::open(&path())?;
        work(&file)?;
        // The system hands out the lowest descriptor that is free, so its number tells how many are taken.
        let is_low = |most: u64| (file.0.as_raw_fd() as u64) < most / DESCRIPTORS_PER_HELD;
        if slot.get().is_none() && getrlimit(Resource::Nofile).current.is_none_or(is_low) {
            _ = slot.set((number, file));
        }
        Ok(())
    }
}

pub(crate) struct ForeignFile(File);

impl ForeignFile {
    fn open(path: &Path) -> io::Result<Self> {
        // The path comes from an index, and opening a device or a pipe could act on it or wait for ever.
        if !path.metadata()?.is_file() {
            return Err(ErrorKind::NotFound.into());
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = |flags| rustix::fs::open(path, flags, Mode::empty());
        // Keeping the time of access is a tenth of a small read. Only the file's owner may leave it out.
        #[cfg(target_os = "linux")]
        let open = |flags| open(flags | OFlags::NOATIME).or_else(|_| open(flags));
        Ok(Self(open(flags)?.into()))
    }

    #[inline]
    pub(crate) fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        // The C library's call is a point of cancellation, which costs it two atomic operations.
        match rustix::io::pread(&self.0, &mut *out, offset) {
            Ok(len) if len == out.len() => Ok(()),
            _ => self.0.read_exact_at(out, offset),
        }
    }

    /// Starts to fetch bytes, and does not wait.
    pub(crate) fn request(&self, _offset: u64, _len: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&self.0, _offset, std::num::NonZero::new(_len), rustix::fs::Advice::WillNeed)?;
        Ok(())
    }
}
