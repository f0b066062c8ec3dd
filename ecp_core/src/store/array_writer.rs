//! Writes an array in large aligned runs, from any number of threads and in any order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::array::{ArrayMeta, BLOCK_BYTES, ZarrType};
use super::layout::METADATA;
use crate::error::{IoContext, Result};
use crate::storage::{NewFile, Root, Spill};

/// Bytes in a *run*, which is written at once. Whole, aligned runs let Linux cache, and later map, them as huge pages.
pub(crate) const WRITE_BYTES: usize = 2 << 20;
const SUMS_PER_RUN: usize = WRITE_BYTES / BLOCK_BYTES as usize;
/// Runs written between one nudge of the flusher and the next.
const RUNS_PER_FLUSH: usize = 8;
/// Runs whose checksums are held before they are spilled: 256 KiB of checksums, so that a small array needs no spill.
const MOST_HELD_RUNS: usize = 128;

/// A run that has arrived in part.
#[derive(Default)]
struct Partial {
    bytes: Vec<u8>,
    filled: usize,
}

#[derive(Default)]
struct State {
    partial: BTreeMap<u64, Arc<Mutex<Partial>>>,
    spare: Vec<Vec<u8>>,
    /// The checksums of each run's blocks, but for those that are in the spill.
    sums: BTreeMap<u64, Vec<u32>>,
    spill: Option<Spill>,
    /// Of all the checksums. It does not depend on the order in which runs were written.
    digest: u64,
    runs_written: usize,
    flusher: Option<Flusher>,
}

/// A thread that syncs while the writers compute, so that little is left for the commit to wait for.
struct Flusher {
    nudge: SyncSender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Flusher {
    fn stop(self) -> Result<()> {
        drop(self.nudge);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub(crate) struct ArrayWriter {
    pub(super) name: String,
    root: Root,
    folder: String,
    dtype: ZarrType,
    columns: Option<u64>,
    flush_early: bool,
    file: Arc<NewFile>,
    state: Mutex<State>,
}

impl ArrayWriter {
    /// The memory that a writer holds for each thread that writes to it.
    pub(crate) const BYTES_PER_THREAD: usize = 2 * WRITE_BYTES;

    pub(super) fn create(
        (root, unit): (&Root, &str),
        name: &str,
        dtype: ZarrType,
        columns: Option<usize>,
        flush_early: bool,
    ) -> Result<Self> {
        let (folder, columns) = (format!("{unit}/{name}"), columns.map(|columns| columns as u64));
        root.stage_folder(&folder)?;
        let file = Arc::new(root.stage_file(&format!("{folder}/{}", ArrayMeta::file_name(columns)))?);
        Ok(Self {
            name: name.to_owned(),
            root: root.clone(),
            folder,
            dtype,
            columns,
            flush_early,
            file,
            state: Mutex::default(),
        })
    }

    /// Every byte of the array must be written exactly once.
    pub(crate) fn write_at(&self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (run, start) = (offset / WRITE_BYTES as u64, (offset % WRITE_BYTES as u64) as usize);
            let (piece, rest) = bytes.split_at(bytes.len().min(WRITE_BYTES - start));
            if piece.len() == WRITE_BYTES {
                self.write_run(run, piece)?;
            } else if let Some(whole) = self.stage(run, start, piece) {
                self.write_run(run, &whole)?;
                self.state.lock().spare.push(whole);
            }
            (offset, bytes) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// Holds a piece of a run, and returns the run once it is whole.
    fn stage(&self, run: u64, start: usize, piece: &[u8]) -> Option<Vec<u8>> {
        let partial = {
            let State { partial, spare, .. } = &mut *self.state.lock();
            let fresh = || Arc::new(Mutex::new(Partial { bytes: spare.pop().unwrap_or_default(), filled: 0 }));
            partial.entry(run).or_insert_with(fresh).clone()
        };
        let Partial { bytes, filled } = &mut *partial.lock();
        let end = start + piece.len();
        if bytes.len() < end {
            bytes.reserve_exact(WRITE_BYTES - bytes.len());
            bytes.resize(end, 0);
        }
        bytes[start..end].copy_from_slice(piece);
        *filled += piece.len();
        (*filled == WRITE_BYTES).then(|| {
            self.state.lock().partial.remove(&run);
            std::mem::take(bytes)
        })
    }

    fn write_run(&self, run: u64, bytes: &[u8]) -> Result<()> {
        let sums: Vec<u32> = bytes.chunks(BLOCK_BYTES as usize).map(crc32fast::hash).collect();
        self.file.write_at(run * WRITE_BYTES as u64, bytes)?;
        let mut state = self.state.lock();
        state.digest =
            state.digest.wrapping_add(xxhash_rust::xxh3::xxh3_64_with_seed(bytemuck::cast_slice(&sums), run));
        state.runs_written += 1;
        state.sums.insert(run, sums);
        if state.sums.len() == MOST_HELD_RUNS {
            let spill = state.spill.take().map_or_else(|| Spill::within(&self.root), Ok)?;
            for (run, sums) in std::mem::take(&mut state.sums) {
                spill.write_at(run * 4 * SUMS_PER_RUN as u64, bytemuck::cast_slice(&sums))?;
            }
            state.spill = Some(spill);
        }
        if !self.flush_early || !state.runs_written.is_multiple_of(RUNS_PER_FLUSH) {
            return Ok(());
        }
        if state.flusher.is_none() {
            let ((nudge, nudges), file) = (sync_channel(1), self.file.clone());
            let thread = std::thread::Builder::new().spawn(move || nudges.iter().try_for_each(|()| file.sync()));
            state.flusher = Some(Flusher { nudge, thread: thread.doing("start a thread to sync", self.root.name())? });
        }
        // A full channel means that a sync is due already, and a closed one that `finish` has an error to report.
        let _ = state.flusher.as_ref().map(|flusher| flusher.nudge.try_send(()));
        Ok(())
    }

    pub(super) fn finish(self, rows: u64) -> Result<ArrayMeta> {
        let mut meta =
            ArrayMeta { dtype: self.dtype, rows, columns: self.columns, crc32: 0, block_bytes: Some(BLOCK_BYTES) };
        let last = std::mem::take(&mut self.state.lock().partial);
        assert!(last.len() <= 1, "an array was left with a hole");
        for (run, partial) in last {
            let Partial { bytes, filled } = &*partial.lock();
            self.write_run(run, &bytes[..*filled])?;
        }
        let mut state = self.state.lock();
        state.flusher.take().map_or(Ok(()), Flusher::stop)?;
        let text = meta.metadata(state.digest).to_string();
        self.root.write(&format!("{}/{METADATA}", self.folder), text.as_bytes())?;
        meta.crc32 = crc32fast::hash(text.as_bytes());
        self.write_trailer(&meta, &mut state)?;
        Ok(meta)
    }

    /// Writes the checksums and the shard's index. The padding before them is a hole, which reads as zeros.
    fn write_trailer(&self, meta: &ArrayMeta, state: &mut State) -> Result<()> {
        let (blocks, mut offset, mut trailer) =
            (meta.data_bytes().div_ceil(BLOCK_BYTES.into()), meta.sums_offset(), Vec::new());
        for (run, first) in (0..).zip((0..blocks).step_by(SUMS_PER_RUN)) {
            let mut sums = state.sums.remove(&run).unwrap_or_default();
            if let Some(spill) = state.spill.as_ref().filter(|_| sums.is_empty()) {
                sums.resize(SUMS_PER_RUN.min((blocks - first) as usize), 0);
                spill.read_at(4 * first, bytemuck::cast_slice_mut(&mut sums))?;
            }
            trailer.extend(sums.iter().flat_map(|sum| (sum ^ meta.crc32).to_le_bytes()));
            if trailer.len() >= WRITE_BYTES {
                self.file.write_at(offset, &trailer)?;
                offset += std::mem::take(&mut trailer).len() as u64;
            }
        }
        trailer.extend(meta.shard_index());
        self.file.write_at(offset, &trailer)
    }
}

impl Drop for ArrayWriter {
    fn drop(&mut self) {
        // The array is being abandoned, so a failed sync no longer matters.
        let _ = self.state.get_mut().flusher.take().map(Flusher::stop);
    }
}

/// Writes an array from start to end, in small pieces.
pub(crate) struct Appender {
    writer: ArrayWriter,
    buffer: Vec<u8>,
    flushed: u64,
}

impl Appender {
    /// Pieces are gathered up to this size, so that the writer's locks are taken seldom.
    const BUFFER_BYTES: usize = 64 << 10;

    pub(super) fn new(writer: ArrayWriter) -> Self {
        Self { writer, buffer: Vec::new(), flushed: 0 }
    }

    /// Bytes appended so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= Self::BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.write_at(self.flushed, &self.buffer)?;
        self.flushed = self.bytes();
        self.buffer.clear();
        Ok(())
    }

    /// The writer, and the rows that it has been given.
    pub(super) fn close(mut self) -> Result<(ArrayWriter, u64)> {
        self.flush()?;
        let rows = self.flushed / (self.writer.dtype.size() * self.writer.columns.unwrap_or(1));
        Ok((self.writer, rows))
    }
}
