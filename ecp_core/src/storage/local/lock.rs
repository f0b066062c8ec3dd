//! The right to write a local index: an exclusive `flock`, which the operating system frees if the process dies.
//!
//! A forked child shares its parent's locks, and would keep them after the parent's death. So each is kept where
//! [`leave_locks_to_parent`] finds it. A POSIX record lock is not inherited, but it is lost as soon as anything in the
//! process closes the file, as copying the folder does, and it does not exclude the first release's writers.

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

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

/// A file, and the process that has or wants its lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Claim {
    device: u64,
    inode: u64,
    process: u32,
}

thread_local! {
    /// The locks that this thread holds. Each lapses when its lock is dropped, or adopted by another thread.
    static CLAIMS: RefCell<Vec<Weak<Claim>>> = const { RefCell::new(Vec::new()) };
}

impl Claim {
    fn on(file: &File) -> io::Result<Self> {
        file.metadata().map(|file| Self { device: file.dev(), inode: file.ino(), process: std::process::id() })
    }

    fn for_this_thread(self) -> Arc<Self> {
        let claim = Arc::new(self);
        // A thread that is ending has no list, and will not wait either.
        let _ = CLAIMS.try_with(|claims| {
            let mut claims = claims.borrow_mut();
            claims.retain(|claim| claim.strong_count() > 0);
            claims.push(Arc::downgrade(&claim));
        });
        claim
    }
}

pub(super) fn is_held_by_this_thread(file: &File) -> bool {
    Claim::on(file).is_ok_and(|wanted| {
        CLAIMS.try_with(|claims| claims.borrow().iter().filter_map(Weak::upgrade).any(|claim| *claim == wanted))
            == Ok(true)
    })
}

#[derive(Debug)]
struct FileLock {
    slot: &'static Slot,
    claim: Arc<Claim>,
}

impl FileLock {
    fn keep(file: File, claim: Claim) -> Self {
        let mut slot = &SLOTS;
        loop {
            if let Some(mut free) = slot.held.try_lock().ok().filter(|held| held.is_none()) {
                *free = Some((file, claim.process));
                return Self { slot, claim: claim.for_this_thread() };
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
    let claim = Claim::on(&file)?;
    Ok(try_lock(&file)?.then(|| Box::new(FileLock::keep(file, claim)) as _))
}

impl Lock for FileLock {
    fn is_ours(&self) -> bool {
        self.claim.process == std::process::id()
    }

    fn adopt(&mut self) {
        self.claim = self.claim.for_this_thread();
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
