//! The right to write a local index: an exclusive `flock`, which the operating system frees if the process dies.
//!
//! A forked child shares its parent's locks, and would keep them after the parent's death. So each is kept where
//! [`leave_locks_to_parent`] finds it. A POSIX record lock is not inherited, but it is lost as soon as anything in the
//! process closes the file, as copying the folder does, and it does not exclude the first release's writers.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::io::Errno;

use super::errors::is_unsupported;
use crate::storage::backend::Lock;

/// A place for a locked file and the process that locked it. Slots are claimed without waiting, so that a fork leaves
/// none that the child would wait for.
#[derive(Debug, Default)]
struct Slot {
    held: Mutex<Option<(File, u32)>>,
    next: OnceLock<Box<Slot>>,
}

static SLOTS: Slot = Slot { held: Mutex::new(None), next: OnceLock::new() };

/// Call this in a forked child that will not `exec`, so that the locks of its parent's writers end with the parent.
/// It does nothing to those that this process took.
pub fn leave_locks_to_parent() {
    let slots = std::iter::successors(Some(&SLOTS), |slot| slot.next.get().map(Box::as_ref));
    for mut held in slots.filter_map(|slot| slot.held.try_lock().ok()) {
        held.take_if(|(_, owner)| *owner != std::process::id());
    }
}

#[derive(Debug)]
struct FileLock {
    slot: &'static Slot,
    owner: u32,
}

impl FileLock {
    fn keep(file: File) -> Self {
        let (mut slot, owner) = (&SLOTS, std::process::id());
        loop {
            if let Some(mut free) = slot.held.try_lock().ok().filter(|held| held.is_none()) {
                *free = Some((file, owner));
                return Self { slot, owner };
            }
            slot = slot.next.get_or_init(Box::default);
        }
    }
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
    Ok(try_lock(&file)?.then(|| Box::new(FileLock::keep(file)) as _))
}

impl Lock for FileLock {
    fn is_ours(&self) -> bool {
        self.owner == std::process::id()
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if !self.is_ours() {
            return leave_locks_to_parent();
        }
        // If a child shares the lock, closing alone would leave it held.
        let held = self.slot.held.lock().unwrap_or_else(PoisonError::into_inner).take();
        let _ = held.map(|(file, _)| file.unlock());
    }
}
