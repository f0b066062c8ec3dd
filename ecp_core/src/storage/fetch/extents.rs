//! The ranges that are in memory or on their way there. Those used least lately make room for new ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::storage::backend::Pending;

/// About what a request and the records of its extent take besides the bytes.
pub(super) const BOOKKEEPING: u64 = 2048;

/// Why a range was fetched. A *run* is the bytes that were read in sequence before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Asked,
    Read { run: u64 },
    Ahead { run: u64 },
}

/// What one request fetches.
pub(super) struct Extent {
    pub(super) range: Range<u64>,
    pub(super) cause: Cause,
    pub(super) sent: Instant,
    /// Whoever waits for the reply holds the lock. With neither this nor `bytes`, the request has failed.
    pub(super) pending: Mutex<Option<Pending>>,
    pub(super) bytes: OnceLock<Vec<u8>>,
    /// Whether its blocks have matched their checksums.
    pub(super) sound: AtomicBool,
}

impl Extent {
    pub(super) fn new(range: Range<u64>, cause: Cause, request: Option<Pending>) -> Self {
        let (sent, pending) = (Instant::now(), Mutex::new(request));
        Self { range, cause, sent, pending, bytes: OnceLock::new(), sound: false.into() }
    }

    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The bytes read in sequence up to its end, unless it is no part of a sequence.
    pub(super) fn run(&self) -> Option<u64> {
        match self.cause {
            Cause::Asked => None,
            Cause::Read { run } | Cause::Ahead { run } => Some(run + self.len()),
        }
    }
}

/// A file's id and an offset.
type Key = (u128, u64);

struct Entry {
    extent: Arc<Extent>,
    used_at: u64,
    /// Whether it was fetched ahead, and no read has reached it.
    unread: bool,
}

/// Invariant: no two extents of a file overlap.
#[derive(Default)]
pub(super) struct Extents {
    entries: BTreeMap<Key, Entry>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    held: u64,
    /// The bytes of the entries that are unread.
    pub(super) unread: u64,
}

impl Extents {
    /// The last extent that starts at `offset` or before.
    pub(super) fn last_from(&self, id: u128, offset: u64) -> Option<&Arc<Extent>> {
        self.entries.range((id, 0)..=(id, offset)).next_back().map(|(_, entry)| &entry.extent)
    }

    /// The extent that holds `offset`, and whether this is the first use of one that was fetched ahead.
    pub(super) fn take_up(&mut self, id: u128, offset: u64) -> Option<(Arc<Extent>, bool)> {
        let last = self.entries.range_mut((id, 0)..=(id, offset)).next_back();
        let (key, entry) = last.filter(|(_, entry)| offset < entry.extent.range.end)?;
        if entry.used_at != self.clock {
            self.clock += 1;
            self.by_use.remove(&std::mem::replace(&mut entry.used_at, self.clock));
            self.by_use.insert(self.clock, *key);
        }
        let unread = std::mem::take(&mut entry.unread);
        self.unread -= if unread { entry.extent.len() } else { 0 };
        Some((entry.extent.clone(), unread))
    }

    fn overlapping(&self, id: u128, range: &Range<u64>) -> impl Iterator<Item = &Arc<Extent>> {
        let first = self.last_from(id, range.start).filter(|extent| range.start < extent.range.end);
        let start = first.map_or(range.start, |extent| extent.range.start);
        self.entries.range((id, start)..(id, range.end)).map(|(_, entry)| &entry.extent)
    }

    /// The parts of `range` that no extent holds.
    pub(super) fn missing(&self, id: u128, range: &Range<u64>) -> Vec<Range<u64>> {
        let (mut parts, mut start) = (Vec::new(), range.start);
        for extent in self.overlapping(id, range) {
            parts.extend((start < extent.range.start).then_some(start..extent.range.start));
            start = extent.range.end;
        }
        parts.extend((start < range.end).then_some(start..range.end));
        parts
    }

    /// Adds an extent that overlaps no other, and drops others until all fit in `room`.
    pub(super) fn insert(&mut self, id: u128, extent: Extent, room: u64) {
        self.held += extent.len() + BOOKKEEPING;
        while self.held > room
            && let Some((_, key)) = self.by_use.pop_first()
        {
            self.remove(key);
        }
        let (key, unread) = ((id, extent.range.start), matches!(extent.cause, Cause::Ahead { .. }));
        self.unread += if unread { extent.len() } else { 0 };
        self.clock += 1;
        self.by_use.insert(self.clock, key);
        self.entries.insert(key, Entry { extent: Arc::new(extent), used_at: self.clock, unread });
    }

    /// Drops every extent that holds some of `range`.
    pub(super) fn forget(&mut self, id: u128, range: &Range<u64>) {
        let starts: Vec<u64> = self.overlapping(id, range).map(|extent| extent.range.start).collect();
        starts.into_iter().for_each(|start| self.remove((id, start)));
    }

    /// Drops every extent whose reply no one has taken.
    pub(super) fn forget_awaited(&mut self) {
        let awaited = self.entries.iter().filter(|(_, entry)| entry.extent.bytes.get().is_none());
        awaited.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.remove(key));
    }

    fn remove(&mut self, key: Key) {
        if let Some(Entry { extent, used_at, unread }) = self.entries.remove(&key) {
            self.by_use.remove(&used_at);
            self.held -= extent.len() + BOOKKEEPING;
            self.unread -= if unread { extent.len() } else { 0 };
        }
    }
}

/// A value for each process of a family. A forked child cannot use its parent's: a lock in it may be held, and its
/// requests are awaited, by threads that the child does not have.
pub(super) struct ForkLocal<T> {
    process: u32,
    value: Option<T>,
    child: OnceLock<Box<Self>>,
}

impl<T: Default> ForkLocal<T> {
    pub(super) fn new() -> Self {
        Self { process: std::process::id(), value: Some(T::default()), child: OnceLock::new() }
    }

    pub(super) fn get(&self) -> &T {
        let own = self.value.as_ref().filter(|_| self.process == std::process::id());
        own.unwrap_or_else(|| self.child.get_or_init(|| Box::new(Self::new())).get())
    }
}

impl<T> Drop for ForkLocal<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
