//! The right to write a local index: an exclusive `flock`, which the operating system frees if the process dies.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;

use super::errors::is_unsupported;
use crate::storage::backend::Lock;

#[derive(Debug)]
struct FileLock {
    file: File,
    owner: u32,
}

/// Whether the lock was free.
fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        // If the last holder removed the file, a lock on it keeps no one out.
        Ok(()) => Ok(file.metadata()?.nlink() > 0),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error))
            if is_unsupported(&error) || Errno::from_io_error(&error) == Some(Errno::NOLCK) =>
        {
            let cause = format!(
                "this file system offers no `flock` ({error}), which keeps two writers apart; mount it with locks, or write the index on another and copy it here"
            );
            Err(io::Error::new(ErrorKind::Unsupported, cause))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Locks `file`, or returns `None` if another holds it.
pub(super) fn take(file: File) -> io::Result<Option<Box<dyn Lock>>> {
    Ok(try_lock(&file)?.then(|| Box::new(FileLock { file, owner: std::process::id() }) as _))
}

impl Lock for FileLock {
    fn is_ours(&self) -> bool {
        self.owner == std::process::id()
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A forked child shares the lock: closing alone would leave it held, and the child must not free it.
        if self.is_ours() {
            let _ = self.file.unlock();
        }
    }
}
