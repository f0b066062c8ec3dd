//! Parses a whole file, on every core, into blocks in a scratch file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::block::{Block, Labels, Layout};
use super::candidates::{Candidate, Purpose};
use super::chunks::{CHUNK_BYTES, Chunks, Framing};
use super::fields::Shown;
use super::sums::Sums;
use super::vector::Fault;
use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::formats::file::InputFile;
use crate::formats::opening::{opening_resources, scratch_folder};
use crate::parallel;
use crate::progress::Stage;
use crate::storage::Spill;

/// The most that a thread holds for a chunk, which it takes if the lines are very short and all bad.
const THREAD_BYTES: usize = 12 * MIB;
/// A larger chunk holds a long record, and is parsed while the other threads wait, so that only one is in memory.
const LARGE_CHUNK: usize = 4 * CHUNK_BYTES;
/// Objects that are used as maps have no end of keys. Those that come after this many are not columns.
const MOST_COLUMNS: usize = 10_000;
/// Files share a scratch file, since there may be more of them than can be open. Its space is freed only when all are
/// closed, so a new one is begun at this size.
const SHARED_SCRATCH_BYTES: u64 = 4 << 30;

/// A smaller file takes a moment, and may be one of thousands, so its progress is not reported.
const QUIET_BYTES: u64 = 16 * MIB as u64;

/// A file with no name, to which any thread can append.
struct Scratch {
    file: Spill,
    len: AtomicU64,
}

impl Scratch {
    fn shared(folder: PathBuf) -> Result<Arc<Self>> {
        /// The process and the folder. A forked process must not append to its parent's.
        type Owner = (u32, PathBuf);
        static LAST: Mutex<Option<(Owner, Weak<Scratch>)>> = Mutex::new(None);
        let (mut last, owner) = (LAST.lock(), (std::process::id(), folder));
        let kept = last.as_ref().filter(|(own, _)| *own == owner).and_then(|(_, scratch)| scratch.upgrade());
        if let Some(kept) = kept.filter(|kept| kept.len.load(Ordering::Relaxed) < SHARED_SCRATCH_BYTES) {
            return Ok(kept);
        }
        let scratch = Arc::new(Self { file: Spill::in_folder(&owner.1)?, len: AtomicU64::new(0) });
        *last = Some((owner, Arc::downgrade(&scratch)));
        Ok(scratch)
    }

    /// Stores the rows of `block`, its directory and its columns, one after another.
    fn append(&self, block: &mut Block) -> Result<StoredBlock> {
        let (directory, mut bytes) = (block.directory(), std::mem::take(&mut block.vectors));
        let stored = StoredBlock { vector_bytes: bytes.len(), directory_bytes: directory.len(), ..Default::default() };
        bytes.extend(directory);
        block.columns.iter().for_each(|column| bytes.extend(&column.cells));
        let column_bytes = block.columns.iter().map(|column| column.cells.len()).max().unwrap_or(0);
        let at = self.len.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_at(at, &bytes).map(|()| StoredBlock { at, column_bytes, ..stored })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct StoredBlock {
    pub(super) first_row: usize,
    pub(super) rows: usize,
    pub(super) at: u64,
    pub(super) vector_bytes: usize,
    pub(super) directory_bytes: usize,
    /// Those of its largest column.
    pub(super) column_bytes: usize,
}

/// What the blocks have shown, which come in any order.
#[derive(Default)]
struct Totals {
    blocks: Vec<StoredBlock>,
    /// The last block that is not all blank, and its rows up to the last that is not.
    last_filled: Option<(usize, usize)>,
    /// Each column with the block, and the place in it, where it first appears.
    columns: HashMap<String, ((usize, usize), Shown)>,
    lengths: BTreeMap<usize, (u64, u64)>,
    first_fault: Option<(u64, Fault)>,
    sums: Sums,
}

impl Totals {
    fn add(&mut self, number: usize, block: Block, stored: StoredBlock) {
        self.blocks.resize(self.blocks.len().max(number + 1), StoredBlock::default());
        self.blocks[number] = StoredBlock { rows: block.rows, ..stored };
        self.last_filled =
            self.last_filled.max((block.rows > block.blank).then_some((number, block.rows - block.blank)));
        self.first_fault = self.first_fault.take().into_iter().chain(block.first_fault).min();
        self.sums.merge(block.sums);
        for (len, (count, line)) in block.lengths {
            let total = self.lengths.entry(len).or_insert((0, line));
            *total = (total.0 + count, total.1.min(line));
        }
        for (place, column) in block.columns.into_iter().enumerate() {
            let (first, shown) = self.columns.entry(column.name).or_insert(((number, place), Shown::default()));
            *first = (number, place).min(*first);
            shown.merge(&column.shown);
        }
        if self.columns.len() > MOST_COLUMNS {
            let mut places: Vec<_> = self.columns.values().map(|(first, _)| *first).collect();
            let limit = *places.select_nth_unstable(MOST_COLUMNS).1;
            self.columns.retain(|_, (first, _)| *first < limit);
        }
    }
}

/// All that a text file holds.
pub(super) struct Parsed {
    pub(super) format: &'static str,
    /// What messages call the place of a row.
    pub(super) unit: &'static str,
    /// The name by which its vectors were asked for, and their own.
    pub(super) asked: Option<String>,
    pub(super) vectors: Option<String>,
    pub(super) others: Vec<Candidate>,
    pub(super) labels: Option<Labels>,
    pub(super) rows: usize,
    pub(super) dim: usize,
    pub(super) columns: Vec<(String, Shown)>,
    pub(super) blocks: Vec<StoredBlock>,
    /// `None` if the file was only to be listed.
    scratch: Option<Arc<Scratch>>,
}

impl Parsed {
    pub(super) fn new(input: &InputFile, layout: Layout, purpose: Purpose<'_>) -> Result<Self> {
        let (file, resources) = (input.name(), opening_resources());
        let scratch = (purpose != Purpose::Listing).then(|| Scratch::shared(scratch_folder(&resources))).transpose()?;
        let threads = match input.len() as usize > CHUNK_BYTES {
            true => resources.thread_count().min(resources.pool().free() / THREAD_BYTES),
            false => 1,
        };
        let _memory = resources.pool().hold(threads * THREAD_BYTES);
        let chunks = Mutex::new(Some((0, Chunks::new(input, layout.framing)?.after(layout.header)?)));
        let meter = (input.len() > QUIET_BYTES).then(|| resources.begin(Stage::Parse, input.len()));
        let totals = Mutex::new(Totals::default());
        let work = || loop {
            resources.check_cancelled()?;
            let mut turn = chunks.lock();
            // After a failure, the other threads find nothing to read.
            let Some((number, mut rest)) = turn.take() else { return Ok(()) };
            let Some(chunk) = rest.next()? else { return Ok(()) };
            meter.iter().try_for_each(|meter| meter.advance(rest.progress()))?;
            *turn = Some((number + 1, rest));
            let _held = (chunk.text.len() > LARGE_CHUNK).then_some(turn);
            let mut block = Block::default();
            (layout.parse)(&chunk, &mut block);
            drop(chunk);
            let stored = scratch.as_ref().map(|scratch| scratch.append(&mut block)).transpose()?;
            totals.lock().add(number, block, stored.unwrap_or_default());
        };
        parallel::on_threads(threads, work)?.into_iter().collect::<Result<()>>()?;

        let Totals { mut blocks, last_filled, columns, lengths, first_fault, sums } = totals.into_inner();
        blocks.truncate(last_filled.map_or(0, |(number, _)| number + 1));
        blocks.last_mut().into_iter().zip(last_filled).for_each(|(block, (_, rows))| block.rows = rows);
        blocks.shrink_to_fit();
        let mut rows = 0;
        for block in &mut blocks {
            (block.first_row, rows) = (rows, rows + block.rows);
        }
        let unit = if let Framing::Binary(_) = layout.framing { "record" } else { "line" };
        if let Some((line, fault)) = first_fault.filter(|_| lengths.is_empty() || layout.vectors.is_none()) {
            return Err(invalid!("{file}: {unit} {line} {fault}; correct the file, or save it again"));
        }
        if let Some(line) = sums.total_line() {
            return Err(invalid!("{file}: {unit} {line} is a total of the rows above it, not a vector; delete it"));
        }
        match layout.promised {
            Some(promised) if promised > rows as u64 => {
                return Err(invalid!(
                    "{file}: the file is cut short (its first line promises {promised} words, but it has {rows}); \
                     download it again, or if it was shortened on purpose, correct that line"
                ));
            }
            Some(promised) if promised < rows as u64 => {
                return Err(invalid!(
                    "{file}: its first line promises {promised} words, but it has {rows}; correct that line"
                ));
            }
            _ => {}
        }
        let commonest = lengths.into_iter().max_by_key(|(_, (count, line))| (*count, std::cmp::Reverse(*line)));
        let dim = layout.dim.or(commonest.map(|(len, _)| len)).unwrap_or(0);
        let asked = if let Purpose::Vectors(name) = purpose { Some(name.to_owned()) } else { None };
        let Layout { format, vectors, others, labels, .. } = layout;
        let columns = in_order(columns);
        Ok(Self { format, unit, asked, vectors, others, labels, rows, dim, columns, blocks, scratch })
    }

    pub(super) fn read(&self, at: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let scratch = self.scratch.as_ref().ok_or_else(|| invalid!("the file was opened only to be listed"))?;
        scratch.file.read_at(at, &mut bytes).map(|()| bytes)
    }

    pub(super) fn resident_bytes(&self) -> usize {
        /// What the allocator adds to a name or a list.
        const OVERHEAD: usize = 32;
        let columns = self.columns.iter().map(|column| size_of_val(column) + column.0.len() + OVERHEAD);
        size_of::<Self>() + 8 * OVERHEAD + size_of_val(&self.blocks[..]) + columns.sum::<usize>()
    }
}

/// The columns as they first appear, without those that are only the nulls of an object whose fields are columns.
fn in_order(columns: HashMap<String, ((usize, usize), Shown)>) -> Vec<(String, Shown)> {
    let parents = columns.keys().flat_map(|name| name.match_indices('.').map(|(at, _)| name[..at].to_owned()));
    let parents: foldhash::HashSet<String> = parents.collect();
    let is_null = |shown: &Shown| shown.scalar() == crate::formats::scalar::Scalar::Null;
    let mut columns: Vec<_> =
        columns.into_iter().filter(|(name, (_, shown))| !(parents.contains(name) && is_null(shown))).collect();
    columns.sort_unstable_by_key(|(_, (first, _))| *first);
    columns.into_iter().map(|(name, (_, shown))| (name, shown)).collect()
}
