//! The one seam between an index and the disk.
//!
//! Every change to an index folder goes through these functions, so that tests can fail or record each in turn.
//! Nothing here is durable until [`sync`] has returned for the file and for the folders that lead to it.

#[cfg(feature = "internals")]
mod intercept;
mod read;
mod spill;

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

#[cfg(feature = "internals")]
pub use intercept::{Interception, intercept};
pub(crate) use read::{Access, ReadCache, ReadFile};
pub(crate) use spill::{Arena, Spill};

use crate::budget::format_size;
use crate::error::{EcpError, IoContext, Result};

/// A change that is about to be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op<'a> {
    /// Making a folder.
    CreateDir(&'a Path),
    /// Making an empty file.
    Create(&'a Path),
    /// Writing this many bytes to a file.
    Write(&'a Path, usize),
    /// Making a file's bytes, or a folder's entries, durable.
    Sync(&'a Path),
    /// Moving a file or folder.
    Rename(&'a Path, &'a Path),
    /// Deleting a file, or a folder and all within it.
    Remove(&'a Path),
}

fn perform<T>(op: Op<'_>, act: impl FnOnce() -> io::Result<T>) -> Result<T> {
    let (action, path) = match op {
        Op::CreateDir(path) | Op::Create(path) => ("create", path),
        Op::Write(path, _) => ("write", path),
        Op::Sync(path) => ("sync", path),
        Op::Rename(_, to) => ("put in place", to),
        Op::Remove(path) => ("remove", path),
    };
    #[cfg(feature = "internals")]
    intercept::consult(op, path).doing(action, path)?;
    act().doing(action, path)
}

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    perform(Op::CreateDir(path), || std::fs::create_dir(path))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    perform(Op::Sync(path), || File::open(path)?.sync_all())
}

/// Atomic. It replaces a file, but fails if `to` is a folder that holds anything.
pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    perform(Op::Rename(from, to), || std::fs::rename(from, to))
}

/// Succeeds if nothing is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    perform(Op::Remove(path), || match std::fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    })
}

/// Creates a file that holds `bytes`.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    NewFile::create(path)?.write_at(0, bytes)
}

/// The names in a folder, sorted.
pub(crate) fn list(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).doing("list", folder)?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>().doing("list", folder)?;
    names.sort();
    Ok(names)
}

/// The folder that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses a long write that the disk has no room for.
pub(crate) fn require_space(folder: &Path, bytes: u64) -> Result<()> {
    // Some network and FUSE file systems report no size at all, and still take writes.
    let Some(disk) = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0) else { return Ok(()) };
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if free >= bytes {
        return Ok(());
    }
    let cause = format!("it needs {} and the disk has {} free; make room", format_size(bytes), format_size(free));
    Err(EcpError::io("write the index", folder, io::Error::new(io::ErrorKind::StorageFull, cause)))
}

/// A file being written, by any number of threads.
pub(crate) struct NewFile {
    path: PathBuf,
    file: File,
}

impl NewFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), file: perform(Op::Create(path), || File::create_new(path))? })
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        perform(Op::Write(&self.path, bytes.len()), || self.file.write_all_at(bytes, offset))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        perform(Op::Sync(&self.path), || self.file.sync_data())
    }
}

/// An exclusive lock on a file. The operating system frees it if the process dies.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    owner: u32,
}

impl Lock {
    /// `None` if it is held already.
    pub(crate) fn try_take(path: &Path) -> Result<Option<Self>> {
        let open = || OpenOptions::new().write(true).create(true).truncate(false).open(path);
        let file = perform(Op::Create(path), open)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, owner: std::process::id() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(EcpError::io("lock", path, error)),
        }
    }

    /// Whether this is the process that took the lock, and not a forked child of it.
    pub(crate) fn is_ours(&self) -> bool {
        self.owner == std::process::id()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A forked child shares the lock: closing alone would leave it held, and the child must not free it.
        if self.is_ours() {
            let _ = self.file.unlock();
        }
    }
}
