//! Turns the ranges that readers want into few requests, within a bound on memory.

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::extents::{BOOKKEEPING, Cause, Extent, Extents, ForkLocal};
use super::folder::CacheFolder;
use super::joining::{Leeway, Want};
use super::source::Source;
use crate::budget::{MIB, Pool, Reservation};
use crate::error::Result;
use crate::progress::Resources;

/// Under a cap, the least memory: room for a query's lists and rows, or for two blocks of format version 1.
const LEAST_MEMORY: usize = 8 * MIB;
/// Besides that, the network's code and threads take this much, with the buffers of an upload.
const NETWORK_BYTES: usize = 8 * MIB;
/// More would only keep more for later, which a cache folder does better.
const MOST_MEMORY: usize = 512 * MIB;
/// A job needs only enough to keep a fast link busy,
const MOST_JOB_MEMORY: usize = 128 * MIB;
/// and takes one part in this many of its cap.
const JOB_SHARE: u64 = 16;
/// One wave, or one reader's read-ahead, takes one part in this many of the room, so that a few can be under way.
const WAVES_AT_ONCE: u64 = 4;
/// A server sends each reply at a fraction of the link's speed, so longer ranges are cut into several requests.
const LONGEST_REQUEST: u64 = 2 << 20;
/// The most ranges that wait in a thread's queue.
const MOST_QUEUED: usize = 8192;

thread_local! {
    /// The ranges that this thread has said it will read, in that order, and has not yet sent for.
    static QUEUE: RefCell<VecDeque<Want>> = RefCell::default();
}

/// Ranges to send for together, in the order in which they will be read.
#[derive(Clone, Default)]
pub(crate) struct Wave(pub(super) VecDeque<Want>);

impl Wave {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// What the files of one remote index share.
pub(crate) struct Fetcher {
    /// The bytes that extents may take.
    room: u64,
    extents: ForkLocal<Mutex<Extents>>,
    pub(in crate::storage) folder: Option<CacheFolder>,
    /// With none, the job counts the memory itself.
    memory: Option<Reservation>,
}

impl Fetcher {
    /// For a job, which reads most bytes once.
    pub(in crate::storage) fn for_job(resources: &Resources, folder: Option<CacheFolder>) -> Self {
        let share = resources.memory_cap().map_or(usize::MAX, |cap| (cap / JOB_SHARE) as usize);
        Self::new(share.clamp(LEAST_MEMORY, MOST_JOB_MEMORY), folder, None)
    }

    /// For an open index, which may have a `pool` of its own.
    pub(in crate::storage) fn for_searches(pool: Option<&Pool>, resources: &Resources) -> Result<Self> {
        let folder = resources.cache_dir().map(|path| CacheFolder::open(path, resources.cache_bytes())).transpose()?;
        let pool = pool.cloned().unwrap_or_else(|| resources.pool());
        let memory = pool.hold(NETWORK_BYTES + LEAST_MEMORY).widen(NETWORK_BYTES + MOST_MEMORY);
        Ok(Self::new(memory.bytes() - NETWORK_BYTES, folder, Some(memory)))
    }

    fn new(bytes: usize, folder: Option<CacheFolder>, memory: Option<Reservation>) -> Self {
        // Half is left to the allocator, and to the connections on which replies arrive.
        Self { room: bytes as u64 / 2, extents: ForkLocal::new(), folder, memory }
    }

    pub(in crate::storage) fn unreserved_bytes(&self) -> usize {
        if self.memory.is_some() { 0 } else { NETWORK_BYTES + 2 * self.room as usize }
    }

    /// The most bytes that one wave fetches.
    pub(crate) fn wave_bytes(&self) -> u64 {
        self.room / WAVES_AT_ONCE
    }

    /// The most bytes of whole files that stay in memory once they are read.
    pub(crate) fn lasting_bytes(&self) -> u64 {
        self.room - self.room / WAVES_AT_ONCE / 2
    }

    /// The waves that may be under way at once without pushing one another out.
    pub(crate) fn waves_at_once(&self) -> usize {
        WAVES_AT_ONCE as usize
    }

    pub(super) fn request_bytes(&self, source: &Source) -> u64 {
        (1 << (self.wave_bytes() / WAVES_AT_ONCE).min(LONGEST_REQUEST).ilog2()).max(source.unit())
    }

    pub(super) fn extents(&self) -> MutexGuard<'_, Extents> {
        self.extents.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends for as much of `wave` as fits, and returns those bytes. The rest follows when this thread's reads reach it.
    pub(crate) fn send(&self, wave: Wave) -> u64 {
        self.send_within(wave, &mut Leeway::default())
    }

    /// The same for one of the waves of a search.
    pub(crate) fn send_within(&self, mut wave: Wave, leeway: &mut Leeway) -> u64 {
        let (mut wanted, mut seen, mut bytes) = (Vec::<Want>::new(), HashSet::new(), 0);
        while bytes < self.wave_bytes()
            && let Some((source, range)) = wave.0.pop_front()
        {
            let mut range = source.widen(&range);
            let fitting = (self.wave_bytes() - bytes).next_multiple_of(source.unit());
            range.end = range.end.min(range.start + fitting);
            let is_new = seen.insert((source.id, range.clone()));
            for part in if is_new { self.absent(&source, &range, Cause::Asked) } else { Vec::new() } {
                bytes += part.end - part.start + BOOKKEEPING;
                wanted.push((source.clone(), part));
            }
        }
        // What lies between ranges is likelier than not to go unread, so it gets half as much again at most.
        let wanted = leeway.join(wanted, self.wave_bytes() / 2, &self.extents());
        wanted.iter().for_each(|(source, range)| self.start(source, range, Cause::Asked));
        wanted.iter().for_each(|(source, range)| self.fetch_sums(source, range));
        wave.0.truncate(MOST_QUEUED);
        QUEUE.set(wave.0);
        bytes
    }

    /// Notes that this thread will read `range` soon. Nothing is sent until a read has to wait.
    pub(super) fn queue(source: &Arc<Source>, range: Range<u64>) {
        QUEUE.with_borrow_mut(|queue| {
            if queue.len() == MOST_QUEUED {
                queue.pop_front();
            }
            queue.push_back((source.clone(), range));
        });
    }

    /// Sends the thread's queue from the range that holds `offset`, if one does. Reads have passed those before it.
    pub(super) fn send_queued(&self, source: &Source, offset: u64) -> bool {
        let holds = |(queued, range): &Want| queued.id == source.id && range.contains(&offset);
        let rest = QUEUE.with_borrow_mut(|queue| queue.iter().position(holds).map(|place| queue.split_off(place)));
        rest.map(|rest| self.send(Wave(rest))).is_some()
    }

    /// Brings in `range`, with its checksums, from the folder or else the server. It does not wait for the server.
    pub(super) fn fetch(&self, source: &Source, range: &Range<u64>, cause: Cause) {
        self.absent(source, range, cause).iter().for_each(|part| self.start(source, part, cause));
        self.fetch_sums(source, range);
    }

    pub(super) fn fetch_sums(&self, source: &Source, range: &Range<u64>) {
        let lacks = |own: Range<u64>| !self.absent(source, &source.widen(&own), Cause::Asked).is_empty();
        if source.sums_of(range).is_some_and(lacks)
            && let Some(sums) = source.sums_to_fetch(range, self.request_bytes(source))
        {
            self.absent(source, &sums, Cause::Asked).iter().for_each(|part| self.start(source, part, Cause::Asked));
        }
    }

    /// The parts of `range` that only the server has, after loading those that the folder has.
    pub(super) fn absent(&self, source: &Source, range: &Range<u64>, cause: Cause) -> Vec<Range<u64>> {
        let mut parts = self.extents().missing(source.id, range);
        parts.retain(|part| {
            let kept = self.folder.as_ref().and_then(|folder| folder.load(source.id, part));
            kept.map(|bytes| self.hold(source.id, part, bytes, cause)).is_none()
        });
        parts
    }

    /// Sends the server requests for the parts of `range` that are not in memory.
    pub(super) fn start(&self, source: &Source, range: &Range<u64>, cause: Cause) {
        let (mut extents, step) = (self.extents(), self.request_bytes(source));
        for part in extents.missing(source.id, range) {
            for start in part.clone().step_by(step as usize) {
                let range = start..part.end.min(start + step);
                let request = source.file.start(range.clone());
                extents.insert(source.id, Extent::new(range, cause, Some(request)), self.room);
            }
        }
    }

    /// The most that may be fetched ahead of all readers together.
    pub(super) fn ahead_bytes(&self) -> u64 {
        self.room / 2 - BOOKKEEPING
    }

    /// A small file whose length is not known: from memory, from the folder, or else by `read`. It is kept if `is_sound`.
    pub(in crate::storage) fn small_file(
        &self,
        id: u128,
        is_sound: impl Fn(&[u8]) -> bool,
        read: impl FnOnce() -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        if let Some((extent, _)) = self.extents().take_up(id, 0) {
            return Ok(extent.bytes.get().cloned());
        }
        let kept = self.folder.as_ref().and_then(|folder| folder.read_copy(id)).filter(|bytes| is_sound(bytes));
        let folder = self.folder.as_ref().filter(|_| kept.is_none());
        let found = if kept.is_some() { kept } else { read()? };
        if let Some(bytes) = found.as_ref().filter(|bytes| !bytes.is_empty() && is_sound(bytes)) {
            folder.inspect(|folder| folder.write_copy(id, bytes));
            self.hold(id, &(0..bytes.len() as u64), bytes.clone(), Cause::Asked);
        }
        Ok(found)
    }

    fn hold(&self, id: u128, range: &Range<u64>, bytes: Vec<u8>, cause: Cause) {
        let mut extents = self.extents();
        if extents.missing(id, range) == std::slice::from_ref(range) {
            extents.insert(id, Extent { bytes: bytes.into(), ..Extent::new(range.clone(), cause, None) }, self.room);
        }
    }
}
