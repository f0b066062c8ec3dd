//! An open index.

pub(crate) mod batch;
pub(crate) mod count;
pub(crate) mod cursor;
pub(crate) mod id_list;
pub(crate) mod info;
pub(crate) mod options;

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use crate::budget::{Budget, MIB};
use crate::dtype::EmbeddingDtype;
use crate::error::{EcpError, Result};
use crate::filter::Filter;
use crate::filter::Selection;
use crate::id::{Id, IdKind};
use crate::kernel::AlignedBytes;
use crate::metric::Metric;
use crate::search::hits::{Hits, Row, SearchStats};
use crate::search::searcher::Searcher;
use crate::stopping::plan::Goal;
use crate::storage::{Access, Location, ReadCache, Root};
use crate::store::{Accesses, Attribute, Manifest, Snapshot};
pub use cursor::Cursor;
pub(crate) use info::Fit;
pub use info::{CalibrationInfo, CalibrationPoint, Health, IndexInfo, LeafSizes, SizeBucket};
pub(crate) use options::Depth;
pub use options::SearchOptions;

/// How to open an index.
#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    memory: Option<u64>,
    reserved: u64,
}

impl OpenOptions {
    /// Maps the index, which is the fastest way to read it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads through a cache instead, so that the index adds at most `bytes` to the process's resident memory.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Counts `bytes` that the caller uses against the cap, so that the cap can cover a whole process.
    #[must_use]
    pub fn reserve(mut self, bytes: u64) -> Self {
        self.reserved = bytes;
        self
    }
}

/// What [`Index::warm`] loads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warm {
    /// The tree and the codes, which leaves a search only its reranked rows to fetch.
    Codes,
    /// Everything.
    All,
}

/// One commit of an index, open for searching. It is cheap to clone, and any number of threads can share it.
///
/// It keeps answering from that commit, whatever writers do, until [`refresh`](Self::refresh) returns a newer one.
#[derive(Clone)]
pub struct Index(Arc<Shared>);

struct Shared {
    /// Where a refresh looks.
    location: Location,
    snapshot: Snapshot,
    manifest_text: Vec<u8>,
    /// The memory for a batch's queries and hits, if there is a cap.
    batch_memory: Option<usize>,
    /// How many more searches will assume that their bytes are on the device.
    cold_for: AtomicU32,
}

/// Searches that stay on guard after a slow one.
const COLD_SEARCHES: u32 = 8;

thread_local! {
    static SEARCHER: Cell<Option<Box<Searcher>>> = const { Cell::new(None) };
}

/// Options, resolved against one snapshot.
pub(crate) struct Request<'a> {
    pub(crate) index: &'a Index,
    pub(crate) options: &'a SearchOptions,
    pub(crate) selection: Option<Arc<Selection>>,
    fields: Vec<usize>,
}

impl Index {
    /// Opens the newest commit. It reads only small tables, so the index may be far larger than memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &OpenOptions::new())
    }

    /// Opens the newest commit, as `options` say.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let location = Location::new(path)?;
        let root = location.open()?;
        Self::open_at(location, &root, options)
    }

    /// Opens the newest commit in `root`, which was found at `location`.
    pub(crate) fn open_at(location: Location, root: &Root, options: &OpenOptions) -> Result<Self> {
        Self::open_within(location, options, |accesses| Snapshot::open_newest(root, accesses, None))
    }

    /// Opens what a writer has yet to commit.
    pub(crate) fn open_pending(
        location: Location,
        root: &Root,
        manifest: &Manifest,
        options: &OpenOptions,
    ) -> Result<Self> {
        Self::open_within(location, options, |accesses| {
            Ok((Snapshot::open(root, manifest.clone(), accesses, None)?, Vec::new()))
        })
    }

    fn open_within(
        location: Location,
        options: &OpenOptions,
        open: impl Fn(&Accesses) -> Result<(Snapshot, Vec<u8>)>,
    ) -> Result<Self> {
        let Some(cap) = options.memory else {
            return Ok(Self::new(location, open(&Accesses::all(Access::Mapped))?, None));
        };
        let fixed = open(&Accesses::all(Access::Direct))?.0.resident_bytes();
        let spare = 4 * MIB + Budget::new(Some(cap), options.reserved).require(fixed + 6 * MIB, "search this index")?;
        // The allocator needs room too, as entries of every size come and go.
        let accesses = Accesses::all(Access::Cached(Arc::new(ReadCache::new(spare * 2 / 5))));
        Ok(Self::new(location, open(&accesses)?, Some(spare / 4)))
    }

    fn new(location: Location, (snapshot, manifest_text): (Snapshot, Vec<u8>), batch_memory: Option<usize>) -> Self {
        Self(Arc::new(Shared {
            location,
            snapshot,
            manifest_text,
            batch_memory,
            cold_for: AtomicU32::new(COLD_SEARCHES),
        }))
    }

    /// The newest commit. It shares with this one every file that has not changed, and if none has it is this one.
    pub fn refresh(&self) -> Result<Self> {
        let (snapshot, root) = (self.snapshot(), self.0.location.open()?);
        if Manifest::read_text(&root)? == self.0.manifest_text {
            return Ok(self.clone());
        }
        Ok(Self::new(
            self.0.location.clone(),
            Snapshot::open_newest(&root, &snapshot.accesses, Some(snapshot))?,
            self.0.batch_memory,
        ))
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.0.snapshot
    }

    pub(crate) fn batch_memory(&self) -> Option<usize> {
        self.0.batch_memory
    }

    /// The index's folder, as an absolute path.
    pub fn path(&self) -> &Path {
        self.0.location.absolute()
    }

    /// Live rows.
    pub fn len(&self) -> usize {
        self.snapshot().live_rows as usize
    }

    /// Whether there are no live rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Values in a row.
    pub fn dim(&self) -> usize {
        self.snapshot().manifest.dim
    }

    /// How rows are compared.
    pub fn metric(&self) -> Metric {
        self.snapshot().manifest.metric
    }

    /// The type in which rows are stored.
    pub fn dtype(&self) -> EmbeddingDtype {
        self.snapshot().manifest.row_format().dtype()
    }

    /// The kind of the ids.
    pub fn id_kind(&self) -> IdKind {
        self.snapshot().manifest.id_kind.unwrap_or_default()
    }

    /// The columns stored beside the rows.
    pub fn attributes(&self) -> &[Attribute] {
        &self.snapshot().manifest.attributes
    }

    /// The number of this commit. Each commit has a higher one than the last.
    pub fn generation(&self) -> u64 {
        self.snapshot().manifest.generation
    }

    /// The tag that a writer last stored.
    pub fn tag(&self) -> Option<&str> {
        self.snapshot().manifest.tag.as_deref()
    }

    /// The rows nearest to `query`.
    pub fn search(&self, query: &[f32], options: &SearchOptions) -> Result<Hits> {
        self.request(options, false)?.answer(query, 0..0)
    }

    /// The rows nearest to the stored row `id`, itself left out.
    pub fn search_by_id(&self, id: impl Into<Id>, options: &SearchOptions) -> Result<Hits> {
        let row = self.row_of(&id.into())?;
        self.request(options, false)?.answer(&self.snapshot().vector(row)?, row..row + 1)
    }

    pub(crate) fn row_of(&self, id: &Id) -> Result<u32> {
        let missing =
            || EcpError::NotFound(format!("{}: no row has the id {:?}", self.path().display(), id.to_string()));
        self.snapshot().finder().row_of(id)?.ok_or_else(missing)
    }

    /// The stored row with this id, if there is one.
    pub fn get(&self, id: impl Into<Id>) -> Result<Option<Row>> {
        let (snapshot, mut buffer) = (self.snapshot(), AlignedBytes::default());
        let Some(row) = snapshot.finder().row_of(&id.into())? else { return Ok(None) };
        let table = snapshot.table_of(row);
        let attribute = |(place, attribute): (usize, &Attribute)| {
            Ok((attribute.name.clone(), table.value(place, row, &mut buffer)?))
        };
        let attributes = self.attributes().iter().enumerate().map(attribute).collect::<Result<_>>()?;
        Ok(Some(Row { id: table.id(row, &mut buffer)?, vector: snapshot.vector(row)?, attributes }))
    }

    /// Evaluates `filter` now, and returns one that searches reuse at no further cost.
    ///
    /// It stays right on any other commit or index, where it evaluates itself again on first use.
    pub fn prepare(&self, filter: &Filter) -> Result<Filter> {
        filter.prepare(self.snapshot())
    }

    /// Reads files into the operating system's page cache, so that the first searches are as fast as later ones.
    pub fn warm(&self, what: Warm) -> Result<()> {
        self.snapshot().warm(what == Warm::All)
    }

    /// With `many`, spends longer on the filter to make each search faster.
    pub(crate) fn request<'a>(&'a self, options: &'a SearchOptions, many: bool) -> Result<Request<'a>> {
        options.check()?;
        let fields =
            options.fields.iter().map(|name| self.snapshot().manifest.attribute(name)).collect::<Result<_>>()?;
        let selection = options.filter.as_ref().map(|filter| filter.select(self.snapshot(), many)).transpose()?;
        Ok(Request { index: self, options, selection, fields })
    }

    /// Whether searches should assume that their bytes are on the device, and ask for each step's together. That makes
    /// a cold search many times faster, and a warm one slower.
    pub(crate) fn is_cold(&self) -> bool {
        self.0.cold_for.load(Ordering::Relaxed) > 0
    }

    /// Runs a search, and learns from its speed whether the index is in memory.
    pub(crate) fn timed<T>(&self, searcher: &mut Searcher, search: impl FnOnce(&mut Searcher) -> T) -> T {
        searcher.cold = self.is_cold();
        let start = Instant::now();
        let result = search(searcher);
        self.learn(start, searcher.stats);
        result
    }

    pub(crate) fn learn(&self, start: Instant, SearchStats { leaves, rows_scanned, rows_reranked }: SearchStats) {
        let (code_bytes, row_bytes) =
            (self.snapshot().layout.code_bytes(), self.snapshot().manifest.row_format().bytes());
        let bytes = rows_scanned * code_bytes as u64 + rows_reranked * row_bytes as u64;
        let fetches = if leaves == 0 { rows_reranked.min(Selection::ALWAYS_EXACT) } else { leaves + rows_reranked };
        // No device serves a read in two microseconds, or a byte in a nanosecond.
        let slow = start.elapsed().as_nanos() > u128::from(100_000 + 2_000 * fetches + bytes);
        let cold_for = self.0.cold_for.load(Ordering::Relaxed);
        // One pause puts only the next search on guard.
        if slow || cold_for > 0 {
            self.0
                .cold_for
                .store(if slow { (cold_for + 1).min(COLD_SEARCHES) } else { cold_for - 1 }, Ordering::Relaxed);
        }
    }
}

impl Request<'_> {
    pub(crate) fn goal(&self, skip: Range<u32>) -> Goal<'_> {
        let SearchOptions { depth, radius, resources, .. } = self.options;
        Goal {
            snapshot: self.index.snapshot(),
            k: self.options.limit().unwrap_or(usize::MAX),
            radius: radius.unwrap_or(f32::INFINITY),
            depth: *depth,
            selection: self.selection.as_deref(),
            skip,
            resources,
        }
    }

    pub(crate) fn answer(&self, query: &[f32], skip: Range<u32>) -> Result<Hits> {
        let mut searcher = SEARCHER.take().unwrap_or_default();
        let found = searcher
            .start(self.index.snapshot(), query)
            .and_then(|()| self.index.timed(&mut searcher, |searcher| searcher.run(&self.goal(skip))));
        let stats = searcher.stats;
        SEARCHER.set(Some(searcher));
        self.hits(&found?, stats)
    }

    pub(crate) fn hits(&self, found: &[(f32, u32)], stats: SearchStats) -> Result<Hits> {
        let (snapshot, mut buffer) = (self.index.snapshot(), AlignedBytes::default());
        let mut ids = Vec::with_capacity(found.len());
        for (_, row) in found {
            ids.push(snapshot.table_of(*row).id(*row, &mut buffer)?);
        }
        let column = |field: &usize| {
            found.iter().map(|(_, row)| snapshot.table_of(*row).value(*field, *row, &mut buffer)).collect()
        };
        let fields = self.fields.iter().map(column).collect::<Result<_>>()?;
        Ok(Hits { ids, distances: found.iter().map(|(distance, _)| *distance).collect(), fields, stats })
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("path", &self.path())
            .field("generation", &self.generation())
            .field("rows", &self.len())
            .field("dim", &self.dim())
            .finish_non_exhaustive()
    }
}
