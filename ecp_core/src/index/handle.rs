//! Opens an index, and searches it with one query.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::open_options::OpenOptions;
use super::options::SearchOptions;
use crate::budget::{MIB, Pool, Reservation};
use crate::calibrate::Calibrator;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::filter::Filter;
use crate::id::{Id, IdKind};
use crate::metric::Metric;
use crate::progress::Resources;
use crate::search::{Hits, Request, Room, Warmth};
use crate::stopping::Goal;
use crate::storage::{Access, Location, ReadCache, Root};
use crate::store::{Accesses, Attribute, Calibration, Manifest, Snapshot};

/// Under a cap, the least for the cache, so that it still holds what a query needs.
const LEAST_CACHE: usize = 2 * MIB;

/// What [`Index::warm`] loads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warm {
    /// The tree, the codes and any links, which leaves a search only its reranked rows to fetch.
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
    /// Under a cap: for the tree, the cache and small searches.
    memory: Option<Arc<Reservation>>,
    warmth: Warmth,
    /// What takes the place of a stored calibration that has no bias.
    calibration: OnceLock<Calibration>,
}

impl Index {
    /// Opens the newest commit. It reads only small tables, so the index may be far larger than memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &OpenOptions::new())
    }

    /// Opens the newest commit, as `options` say.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Result<Self> {
        let location =
            Location::new(path, &options.memory.into_iter().fold(options.resources.clone(), Resources::memory))?;
        let root = location.open()?;
        Self::open_at(location, &root, options)
    }

    /// Opens the newest commit in `root`, which was found at `location`.
    pub(crate) fn open_at(location: Location, root: &Root, options: &OpenOptions) -> Result<Self> {
        Self::open_within(location, root, options, |root, accesses| Snapshot::open_newest(root, accesses, None))
    }

    /// Opens what a writer has yet to commit.
    pub(crate) fn open_pending(
        location: Location,
        root: &Root,
        manifest: &Manifest,
        options: &OpenOptions,
    ) -> Result<Self> {
        Self::open_within(location, root, options, |root, accesses| {
            Ok((Snapshot::open(root, manifest.clone(), accesses, None)?, Vec::new()))
        })
    }

    fn open_within(
        location: Location,
        root: &Root,
        options: &OpenOptions,
        open: impl FnOnce(&Root, &Accesses) -> Result<(Snapshot, Vec<u8>)>,
    ) -> Result<Self> {
        let own = || options.memory.map(|cap| Pool::new(Some(cap), options.reserved));
        let pool = options.shared.clone().or_else(own);
        let root = &root.for_searches(pool.as_ref(), &options.resources)?;
        let Some(pool) = pool else {
            return Ok(Self::new(location, open(root, &Accesses::all(Access::Mapped))?, None));
        };
        let (snapshot, manifest_text) = open(root, &Accesses::all(Access::Direct))?;
        let fixed = snapshot.resident_bytes() + Room::SMALL_SEARCH_BYTES;
        // Only local files are read through this cache, and a remote index has none without a cache folder.
        let is_used = !root.is_remote() || options.resources.cache_dir().is_some();
        let memory = pool.hold(fixed + LEAST_CACHE).widen(if is_used { usize::MAX } else { 0 });
        if options.shared.is_none() {
            pool.require(0, "search this index")?;
        }
        // The cache leaves a third of its share to the allocator, as entries of every size come and go.
        let accesses = Accesses::all(Access::Cached(Arc::new(ReadCache::new((memory.bytes() - fixed) / 3 * 2))));
        Ok(Self::new(location, (snapshot.reopen(&accesses)?, manifest_text), Some(Arc::new(memory))))
    }

    fn new(
        location: Location,
        (snapshot, manifest_text): (Snapshot, Vec<u8>),
        memory: Option<Arc<Reservation>>,
    ) -> Self {
        Self(Arc::new(Shared {
            location,
            snapshot,
            manifest_text,
            memory,
            warmth: Warmth::cold(),
            calibration: OnceLock::new(),
        }))
    }

    /// Tells this commit from any other, even from that of the same generation in an index that took this one's place.
    /// It changes whenever [`refresh`](Self::refresh) moves.
    pub fn commit_id(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0.manifest_text)
    }

    /// The newest commit. It shares with this one every file that has not changed, and if none has it is this one.
    pub fn refresh(&self) -> Result<Self> {
        let snapshot = self.snapshot();
        let root = self.0.location.open()?.with_fetcher(snapshot.root.fetcher().cloned());
        if Manifest::read_text(&root)? == self.0.manifest_text {
            return Ok(self.clone());
        }
        let newest = Snapshot::open_newest(&root, &snapshot.accesses, Some(snapshot))?;
        let index = Self::new(self.0.location.clone(), newest, self.0.memory.clone());
        index.0.warmth.take_over(&self.0.warmth);
        Ok(index)
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.0.snapshot
    }

    /// The pool that it draws on, if it has a cap.
    pub(crate) fn pool(&self) -> Option<&Pool> {
        self.0.memory.as_deref().map(Reservation::pool)
    }

    /// Under a cap, takes `bytes` or refuses to do `job`. Buffers of a megabyte or so are counted already, and ask for 0.
    pub(crate) fn reserve(&self, bytes: usize, job: &str) -> Result<Option<Reservation>> {
        self.pool().map(|pool| pool.reserve(bytes, job)).transpose()
    }

    /// The URL of an index that is in a bucket or on a web server, without any password or query.
    pub fn url(&self) -> Option<&str> {
        self.path().to_str().filter(|_| self.snapshot().root.is_remote())
    }

    /// The index's folder, as an absolute path, or else its [`url`](Self::url).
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

    /// Values in a row, or bits under [`Metric::Hamming`].
    pub fn dim(&self) -> usize {
        self.snapshot().manifest.dim
    }

    /// How rows are compared.
    pub fn metric(&self) -> Metric {
        self.snapshot().manifest.metric
    }

    /// The type in which rows are stored, or f32 if they are [rounded](Self::store).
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

    /// The rows nearest to `query`. Under [`Metric::Hamming`] it has a number for each byte, or for each bit.
    pub fn search(&self, query: &[f32], options: &SearchOptions) -> Result<Hits> {
        self.request(options, 1)?.answer(query, 0..0)
    }

    /// The rows nearest to the stored row `id`, itself left out.
    pub fn search_by_id(&self, id: impl Into<Id>, options: &SearchOptions) -> Result<Hits> {
        let row = self.row_of(&id.into())?;
        self.request(options, 1)?.answer(&self.snapshot().vector(row)?, row..row + 1)
    }

    /// The stored calibration; or if that has no bias, as in version 1, one that is measured on first use.
    pub(super) fn measured_calibration(&self) -> Result<&Calibration> {
        let Shared { snapshot, calibration, .. } = &*self.0;
        if !snapshot.manifest.calibration.plain.efforts.is_empty() {
            return Ok(&snapshot.manifest.calibration);
        }
        if let Some(measured) = calibration.get() {
            return Ok(measured);
        }
        // Nothing is locked meanwhile, since a child that is forked now would wait for ever.
        let resources = &Resources::new();
        let measured = Calibrator { snapshot, trained_on: &|_| false, threads: 1, resources }.run(true)?;
        Ok(calibration.get_or_init(|| measured))
    }

    /// Evaluates `filter` now, and returns one that searches reuse at no further cost.
    ///
    /// It stays right on any other commit or index, where it evaluates itself again on first use.
    pub fn prepare(&self, filter: &Filter) -> Result<Filter> {
        let _memory = self.reserve(filter.working_bytes(self.snapshot()), "filter this index")?;
        filter.prepare(self.snapshot())
    }

    /// Reads files into the operating system's page cache, so that the first searches are as fast as later ones.
    ///
    /// The files of an index at a URL are copied into its [cache](OpenOptions::cache), or with none into memory.
    pub fn warm(&self, what: Warm) -> Result<()> {
        let _memory = self.reserve(0, "read this index")?;
        self.snapshot().warm(what == Warm::All)
    }

    /// How many live rows pass `filter`. They are the ones that a delete with it would remove from this commit.
    pub fn count(&self, filter: &Filter) -> Result<u64> {
        let _memory = self.reserve(filter.working_bytes(self.snapshot()), "filter this index")?;
        Ok(filter.select(self.snapshot(), 0)?.count)
    }

    /// For many `queries`, it spends longer on the filter to make each search faster.
    pub(crate) fn request<'a>(&'a self, options: &'a SearchOptions, queries: usize) -> Result<Request<'a>> {
        options.check()?;
        let Shared { snapshot, warmth, .. } = &*self.0;
        let (fields, grouping) = options.resolve(&snapshot.manifest)?;
        let top =
            Goal::top(snapshot, options.k().unwrap_or(usize::MAX), options.depth_in(snapshot)?, &options.resources);
        let calibration =
            if top.calibration.queries.is_some() { self.measured_calibration()? } else { top.calibration };
        let mut base = Goal { radius: options.radius.unwrap_or(f32::INFINITY), grouping, calibration, ..top };
        if let Some(pool) = self.pool() {
            let filtering = options.filter.as_ref().map_or(0, |filter| filter.working_bytes(snapshot));
            Room::require_before_filtering(pool, &base, &fields, filtering)?;
        }
        let selection = options.filter.as_ref().map(|filter| filter.select(snapshot, queries)).transpose()?;
        let eligible = selection.as_ref().map_or(snapshot.live_rows, |selection| selection.count);
        let room = Room::new(self.pool(), &mut base, eligible, &fields)?;
        Ok(Request { base, selection, fields, warmth, room })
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
