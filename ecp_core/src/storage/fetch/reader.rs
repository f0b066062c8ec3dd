//! Reads one remote file from what has been fetched, and fetches ahead of reads that follow one another.
//!
//! Invariant: whatever enters memory, from the server or from the cache folder, is checked anew before it is read.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::extents::{Cause, Extent};
use super::fetcher::{Fetcher, Wave};
use super::source::Source;
use crate::error::EcpError;
use crate::storage::backend::Object;
use crate::storage::checksums::{BlockSums, Checksums};

/// A read continues a sequence if it skips no more than this, which arrives in far less than a round trip.
const LONGEST_SKIP: u64 = 256 << 10;
/// A read this long begins a sequence. It is also the least that is fetched ahead.
const BULK_READ: u64 = 32 << 10;
/// Reading ahead covers this multiple of what has been read in sequence,
const AHEAD_PER_READ: u64 = 8;
/// in about this many requests, so that some are always under way.
const REQUESTS_AHEAD: u64 = 4;
/// A longer range that is said to be read soon is part of a sequence, which reading ahead serves better.
const LONGEST_QUEUED: u64 = 1 << 20;
/// About what a link carries in a round trip. Once scattered reads have waited as long as the whole file would take,
pub(in crate::storage) const ROUND_TRIP_BYTES: u64 = 1 << 20;
/// and more often than one lookup does, the rest of it is fetched if there is room.
const LEAST_MISSES: u64 = 8;
/// A request that was sent this long before it is read may have met a fault that has since passed.
const STALE: Duration = Duration::from_secs(2);

/// Why a read failed.
pub(in crate::storage) enum Fault {
    Io(io::Error),
    /// These bytes do not match their checksum.
    Mismatch(Range<u64>),
}

#[derive(Clone)]
pub(in crate::storage) struct Fetched {
    fetcher: Arc<Fetcher>,
    source: Arc<Source>,
    /// Whether what arrives goes into the cache folder.
    keeps: bool,
}

impl Fetched {
    /// `id` must tell the file's contents from any others.
    pub(in crate::storage) fn new(
        fetcher: Arc<Fetcher>,
        file: Box<dyn Object>,
        (id, len): (u128, u64),
        checksums: Checksums,
    ) -> Self {
        let source = Source { id, len, file, checksums, has_sums: false.into(), misses: 0.into() };
        Self { fetcher, source: Arc::new(source), keeps: true }
    }

    pub(in crate::storage) fn id(&self) -> u128 {
        self.source.id
    }

    /// The same file, for a reader that stores the bytes itself.
    pub(in crate::storage) fn unkept(&self) -> Self {
        Self { keeps: false, ..self.clone() }
    }

    /// Notes that this thread will read `bytes` soon.
    pub(in crate::storage) fn request(&self, bytes: Range<u64>) {
        if !bytes.is_empty() && bytes.end - bytes.start <= LONGEST_QUEUED {
            Fetcher::queue(&self.source, bytes);
        }
    }

    /// Whether `bytes` can be read with no new request. If not, they join `wave`.
    pub(in crate::storage) fn want(&self, bytes: Range<u64>, wave: &mut Wave) -> bool {
        let is_long = bytes.end - bytes.start > self.fetcher.wave_bytes();
        let absent = || self.fetcher.absent(&self.source, &self.source.widen(&bytes), Cause::Asked);
        let is_here = bytes.is_empty() || !is_long && absent().is_empty();
        wave.0.extend((!is_here).then(|| (self.source.clone(), bytes)));
        is_here
    }

    /// The bytes must be within the file.
    pub(in crate::storage) fn read(&self, mut offset: u64, mut out: &mut [u8], checked: bool) -> Result<(), Fault> {
        while !out.is_empty() {
            let wanted = offset..offset + out.len() as u64;
            let mut extent = self.arrived(&wanted)?;
            match if checked { self.check(&extent) } else { Ok(()) } {
                Err(Fault::Mismatch(_)) => extent = self.fetch_again(&wanted)?,
                other => other?,
            }
            let held = &extent.bytes.get().map_or(&[][..], Vec::as_slice)[(offset - extent.range.start) as usize..];
            let (now, later) = out.split_at_mut(held.len().min(out.len()));
            now.copy_from_slice(&held[..now.len()]);
            (offset, out) = (offset + now.len() as u64, later);
        }
        Ok(())
    }

    /// The extent that holds the start of `wanted`, once it has its bytes.
    fn arrived(&self, wanted: &Range<u64>) -> Result<Arc<Extent>, Fault> {
        let mut may_be_queued = true;
        loop {
            let found = self.take_up(wanted.start).or_else(|| {
                let sent = std::mem::take(&mut may_be_queued) && self.fetcher.send_queued(&self.source, wanted.start);
                if !sent {
                    return self.fetch_now(wanted);
                }
                self.count_miss();
                None
            });
            if let Some(extent) = found
                && self.wait(&extent)?
            {
                return Ok(extent);
            }
        }
    }

    /// The extent that holds `offset`. Reaching one that was fetched ahead sends for more.
    fn take_up(&self, offset: u64) -> Option<Arc<Extent>> {
        let (extent, was_ahead) = self.fetcher.extents().take_up(self.source.id, offset)?;
        if let Some(run) = extent.run().filter(|_| was_ahead) {
            self.read_ahead(extent.range.end, run);
        }
        Some(extent)
    }

    /// Returns false if the request is to be made again: it failed while another thread waited for it, or long ago.
    fn wait(&self, extent: &Extent) -> Result<bool, Fault> {
        if extent.bytes.get().is_some() {
            return Ok(true);
        }
        let mut pending = extent.pending.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(request) = pending.take() else { return Ok(extent.bytes.get().is_some()) };
        let is_stale = extent.sent.elapsed() > STALE;
        let reply = request().and_then(|bytes| match bytes.len() as u64 == extent.len() {
            true => Ok(bytes),
            false => Err(io::Error::other("the server sent another range than was asked for")),
        });
        let bytes = match reply {
            Ok(bytes) => extent.bytes.get_or_init(|| bytes),
            Err(error) => {
                // The others of its wave may have failed too, and must not fail a later read.
                self.fetcher.extents().forget_awaited();
                let is_cancelled =
                    matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(EcpError::Cancelled));
                return if is_stale && !is_cancelled { Ok(false) } else { Err(Fault::Io(error)) };
            }
        };
        drop(pending);
        if let Some(folder) = self.fetcher.folder.as_ref().filter(|_| self.keeps) {
            folder.store(self.source.id, extent.range.start, bytes);
        }
        Ok(true)
    }

    /// Sends for a read that nothing foresaw, and for what follows if it is part of a sequence.
    fn fetch_now(&self, wanted: &Range<u64>) -> Option<Arc<Extent>> {
        let (source, len) = (&*self.source, wanted.end - wanted.start);
        let range = source.widen(&(wanted.start..wanted.start + len.min(self.fetcher.request_bytes(source))));
        let before = self.fetcher.extents().last_from(source.id, wanted.start).cloned();
        let run = before.filter(|extent| wanted.start <= extent.range.end + LONGEST_SKIP).and_then(|last| last.run());
        self.fetcher.fetch(source, &range, Cause::Read { run: run.unwrap_or(0) });
        let extent = self.take_up(wanted.start);
        // What the cache folder had cost no round trip, and it may well have the rest.
        if extent.as_ref().is_some_and(|extent| extent.bytes.get().is_some()) {
            return extent;
        }
        if run.is_some() || len >= BULK_READ {
            self.read_ahead(range.end, run.unwrap_or(0) + len);
        } else {
            self.count_miss();
        }
        extent
    }

    /// Notes a round trip that scattered reads wait for, and sends for the whole file once that is cheaper.
    fn count_miss(&self) {
        let source = &*self.source;
        if source.misses.fetch_add(1, Ordering::Relaxed) >= (source.len / ROUND_TRIP_BYTES).max(LEAST_MISSES)
            && source.len <= self.fetcher.ahead_bytes()
        {
            source.misses.store(0, Ordering::Relaxed);
            self.fetcher.fetch(source, &(0..source.len), Cause::Asked);
        }
    }

    /// Sends for what follows `start`, where a sequence of `run` bytes has come to.
    fn read_ahead(&self, mut start: u64, run: u64) {
        let (fetcher, source) = (&*self.fetcher, &*self.source);
        let ahead = run.saturating_mul(AHEAD_PER_READ).max(BULK_READ).min(fetcher.wave_bytes());
        let step = (ahead / REQUESTS_AHEAD).next_power_of_two().max(BULK_READ).max(source.unit());
        let (step, first) = (step.min(fetcher.request_bytes(source)), start);
        // The checksums that follow the rows are fetched with the rows that they are for.
        let rows = source.widen(&(0..source.checksums.covered())).end;
        let end = (start + ahead).next_multiple_of(step).min(if start <= rows { rows } else { source.len });
        while start < end && fetcher.extents().unread + step <= fetcher.ahead_bytes() {
            let next = (start + 1).next_multiple_of(step).min(end);
            fetcher.fetch(source, &(start..next), Cause::Ahead { run: run + (start - first) });
            start = next;
        }
    }

    fn check(&self, extent: &Extent) -> Result<(), Fault> {
        if extent.sound.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (source, bytes) = (&*self.source, extent.bytes.get().map_or(&[][..], Vec::as_slice));
        let blocks = source.blocks(&extent.range);
        let mut sums = vec![0u32; (blocks.end - blocks.start) as usize];
        match &source.checksums.sums {
            BlockSums::Listed(all) => sums.copy_from_slice(&all[blocks.start as usize..blocks.end as usize]),
            BlockSums::Within { offset, key } => {
                self.fetcher.fetch_sums(source, &extent.range);
                self.read(offset + 4 * blocks.start, bytemuck::cast_slice_mut(&mut sums), false)?;
                sums.iter_mut().for_each(|sum| *sum ^= key);
            }
        }
        for (block, sum) in blocks.zip(sums) {
            let block = source.checksums.extent(block..block + 1);
            let [from, to] = [block.start, block.end].map(|offset| (offset - extent.range.start) as usize);
            if crc32fast::hash(&bytes[from..to]) != sum {
                return Err(Fault::Mismatch(block));
            }
        }
        extent.sound.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Asks the server for the first block of `wanted` alone, and for its checksum. The damage may have been to another
    /// block, to the cache folder, or on the way.
    fn fetch_again(&self, wanted: &Range<u64>) -> Result<Arc<Extent>, Fault> {
        let source = &*self.source;
        let block = source.widen(&(wanted.start..wanted.start + 1));
        let ranges = [source.sums_of(&block).map(|sums| source.widen(&sums)), Some(block)];
        ranges.iter().flatten().for_each(|range| self.fetcher.extents().forget(source.id, range));
        ranges.iter().flatten().for_each(|range| self.fetcher.start(source, range, Cause::Asked));
        let extent = self.arrived(wanted)?;
        self.check(&extent).map(|()| extent)
    }
}
