//! Writes an array in whole checksummed blocks, from any number of threads and in any order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::array::{ArrayMeta, CHECKSUM_BLOCK, METADATA, Scalar};
use crate::error::{IoContext, Result};
use crate::fs::{self, NewFile};

/// Blocks written between one nudge of the flusher and the next.
const BLOCKS_PER_FLUSH: usize = 8;

/// A block that has arrived in part.
#[derive(Default)]
struct Partial {
    bytes: Vec<u8>,
    filled: usize,
}

#[derive(Default)]
struct State {
    partial: BTreeMap<u64, Arc<Mutex<Partial>>>,
    spare: Vec<Vec<u8>>,
    checksums: BTreeMap<u64, u32>,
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
    folder: PathBuf,
    dtype: Scalar,
    columns: Option<u64>,
    flush_early: bool,
    file: Arc<NewFile>,
    state: Mutex<State>,
}

impl ArrayWriter {
    /// The memory that a writer holds for each thread that writes to it.
    pub(crate) const BYTES_PER_THREAD: usize = 2 * CHECKSUM_BLOCK;

    pub(super) fn create(
        unit: &Path,
        name: &str,
        dtype: Scalar,
        columns: Option<usize>,
        flush_early: bool,
    ) -> Result<Self> {
        let (folder, columns) = (unit.join(name), columns.map(|columns| columns as u64));
        fs::create_dir(&folder)?;
        let file = Arc::new(NewFile::create(&folder.join(ArrayMeta::file_name(columns)))?);
        Ok(Self { name: name.to_owned(), folder, dtype, columns, flush_early, file, state: Mutex::default() })
    }

    /// Every byte of the array must be written exactly once.
    pub(crate) fn write_at(&self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (block, start) = (offset / CHECKSUM_BLOCK as u64, (offset % CHECKSUM_BLOCK as u64) as usize);
            let (piece, rest) = bytes.split_at(bytes.len().min(CHECKSUM_BLOCK - start));
            if piece.len() == CHECKSUM_BLOCK {
                self.write_block(block, piece)?;
            } else if let Some(whole) = self.stage(block, start, piece) {
                self.write_block(block, &whole)?;
                self.state.lock().spare.push(whole);
            }
            (offset, bytes) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// Holds a piece of a block, and returns the block once it is whole.
    fn stage(&self, block: u64, start: usize, piece: &[u8]) -> Option<Vec<u8>> {
        let partial = {
            let State { partial, spare, .. } = &mut *self.state.lock();
            let fresh = || Arc::new(Mutex::new(Partial { bytes: spare.pop().unwrap_or_default(), filled: 0 }));
            partial.entry(block).or_insert_with(fresh).clone()
        };
        let Partial { bytes, filled } = &mut *partial.lock();
        let end = start + piece.len();
        if bytes.len() < end {
            bytes.reserve_exact(CHECKSUM_BLOCK - bytes.len());
            bytes.resize(end, 0);
        }
        bytes[start..end].copy_from_slice(piece);
        *filled += piece.len();
        (*filled == CHECKSUM_BLOCK).then(|| {
            self.state.lock().partial.remove(&block);
            std::mem::take(bytes)
        })
    }

    fn write_block(&self, block: u64, bytes: &[u8]) -> Result<()> {
        let checksum = crc32fast::hash(bytes);
        self.file.write_at(block * CHECKSUM_BLOCK as u64, bytes)?;
        let mut state = self.state.lock();
        state.checksums.insert(block, checksum);
        if !self.flush_early || !state.checksums.len().is_multiple_of(BLOCKS_PER_FLUSH) {
            return Ok(());
        }
        if state.flusher.is_none() {
            let ((nudge, nudges), file) = (sync_channel(1), self.file.clone());
            let thread = std::thread::Builder::new().spawn(move || nudges.iter().try_for_each(|()| file.sync()));
            state.flusher = Some(Flusher { nudge, thread: thread.doing("start a thread to sync", &self.folder)? });
        }
        // A full channel means that a sync is due already, and a closed one that `finish` has an error to report.
        let _ = state.flusher.as_ref().map(|flusher| flusher.nudge.try_send(()));
        Ok(())
    }

    pub(super) fn finish(self, rows: u64) -> Result<ArrayMeta> {
        let mut meta = ArrayMeta { dtype: self.dtype, rows, columns: self.columns, crc32: 0 };
        self.write_at(meta.data_bytes(), &meta.trailer())?;
        let last = std::mem::take(&mut self.state.lock().partial);
        assert!(last.len() <= 1, "an array was left with a hole");
        for (block, partial) in last {
            let Partial { bytes, filled } = &*partial.lock();
            self.write_block(block, &bytes[..*filled])?;
        }
        let mut state = self.state.lock();
        state.flusher.take().map_or(Ok(()), Flusher::stop)?;
        let text = meta.metadata(&state.checksums.values().copied().collect::<Vec<_>>()).to_string();
        fs::write(&self.folder.join(METADATA), text.as_bytes())?;
        meta.crc32 = crc32fast::hash(text.as_bytes());
        Ok(meta)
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
        if self.buffer.len() >= 1 << 16 { self.flush() } else { Ok(()) }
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
