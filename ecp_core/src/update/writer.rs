//! The writer: changes pile up in a manifest of its own, and a commit publishes it.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use super::policy::Allowed;
use crate::budget::Reservation;
use crate::build::{CALIBRATION_BYTES_PER_THREAD, IndexBuilder, Naming, SLACK, Steps, refuse_if_staged};
use crate::cluster::Leaders;
use crate::dtype::MAX_DIM;
use crate::error::{EcpError, Result, invalid};
use crate::filter::Filter;
use crate::flags::{IN_PLACE, META};
use crate::id::Id;
use crate::index::{Index, OpenOptions};
use crate::model::Filer;
use crate::progress::Resources;
use crate::storage::{Location, Root};
use crate::store::{Attribute, FORMAT_VERSION, Folder, Manifest, Snapshot};

/// Changes an index. Only one can be open on an index at a time, in any process.
///
/// Readers see nothing until [`commit`](Self::commit). A call that fails changes nothing, and dropping the writer
/// discards what is uncommitted.
///
/// ```
/// use ecp_core::{EmbeddingsSource, Index, IndexBuilder, IndexWriter, Input};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("emb.ecp");
/// let mut writer = IndexWriter::create(&path, 2, &IndexBuilder::new())?;
/// let rows = EmbeddingsSource::from_slice(&[1.0f32, 0.0, 0.0, 1.0], 2)?;
/// writer.add(Input::from(&rows).ids(vec!["east", "north"]))?;
/// writer.delete(["north"])?;
/// writer.set_tag("offset 17");
/// writer.commit()?;
///
/// let index = Index::open(&path)?;
/// assert_eq!((index.len(), index.tag()), (1, Some("offset 17")));
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
pub struct IndexWriter {
    location: Location,
    folder: Folder,
    pub(super) published: Manifest,
    /// The index as it would be if it were committed now, without its lists.
    pub(super) pending: Snapshot,
    pub(super) filer: Option<Filer>,
    pub(super) resources: Resources,
    /// What `pending` takes of their pool.
    memory: Reservation,
    pub(super) allowed: Allowed,
    serial: Cell<usize>,
    failed: bool,
}

/// The tree and the dead rows, as a writer left them.
#[doc(hidden)]
pub struct WriterCache {
    snapshot: Snapshot,
    filer: Option<Filer>,
}

impl IndexWriter {
    /// Opens an index for writing. If another writer has it, this fails at once with [`EcpError::Locked`].
    ///
    /// The writer stays with the folder that it locked, even if that is moved or another takes its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Resources::new())
    }

    /// Opens an index for writing with these [`resources`](Self::resources), and waits for another writer for as long as
    /// their [`timeout`](Resources::timeout) allows. The thread that opened that writer, or that last made a change
    /// through it, is refused at once.
    pub fn open_with(path: impl AsRef<Path>, resources: Resources) -> Result<Self> {
        Self::open_at(Location::new(path, &resources)?, resources, None)
    }

    /// Opens an index for writing, and takes from `cache` whatever has not changed since.
    #[doc(hidden)]
    pub fn open_cached(path: impl AsRef<Path>, resources: Resources, cache: Option<&mut WriterCache>) -> Result<Self> {
        Self::open_at(Location::new(path, &resources)?, resources, cache)
    }

    /// Releases the lock, and keeps what the next writer would otherwise read again.
    #[doc(hidden)]
    pub fn into_cache(mut self) -> Result<WriterCache> {
        // It holds no file of rows or codes open, since a later commit may want the room.
        let mut bare = self.pending.manifest.clone();
        (bare.parts, bare.tables) = Default::default();
        Ok(WriterCache { snapshot: self.open_snapshot(bare)?, filer: self.filer.take() })
    }

    pub(crate) fn open_at(location: Location, resources: Resources, cache: Option<&mut WriterCache>) -> Result<Self> {
        let (folder, manifest) = Folder::open(location.open()?, &resources)?;
        Ok(Self::over(location, folder, manifest, cache)?.resources(resources))
    }

    /// Commits an empty index for rows of `dim` values, with the options and resources of `builder`, and opens it.
    /// Rows are stored as f32 unless the builder says otherwise.
    pub fn create(path: impl AsRef<Path>, dim: usize, builder: &IndexBuilder) -> Result<Self> {
        Self::create_empty(Location::new(path, &builder.resources)?, dim, builder, Vec::new())
    }

    pub(crate) fn create_empty(
        location: Location,
        dim: usize,
        builder: &IndexBuilder,
        attributes: Vec<Attribute>,
    ) -> Result<Self> {
        let options = builder.checked_options()?;
        if !(1..=MAX_DIM).contains(&dim) {
            return Err(invalid!("an index cannot have {dim} dimensions; give 1 to {MAX_DIM}"));
        }
        if builder.in_place {
            return Err(invalid!("an empty index has no files to read rows from; build it with {IN_PLACE} instead"));
        }
        if options.leaders == Leaders::Given {
            return Err(invalid!("an empty index cannot have centroids; build it from its first rows instead"));
        }
        let mut manifest = builder.manifest(builder.metric.unwrap_or_default(), builder.empty_format(dim)?)?;
        builder.resources.pool().require(0, "create an index")?;
        let mut folder = Folder::claim_at(&location, builder.force, &builder.resources)?;
        refuse_if_staged(folder.root(), builder.force)?;
        manifest.attributes = attributes;
        manifest.generation = folder.next_generation();
        folder.publish(&manifest)?;
        Ok(Self::over(location, folder, manifest, None)?.resources(builder.resources.clone()))
    }

    fn over(location: Location, folder: Folder, published: Manifest, cache: Option<&mut WriterCache>) -> Result<Self> {
        folder.sweep_around(&published);
        let pending = Snapshot::open_without_lists(
            folder.root(),
            published.clone(),
            cache.as_ref().map(|cache| &cache.snapshot),
        )?;
        let (resources, serial) = (Resources::new().shared(), Cell::new(folder.first_serial()));
        let memory = resources.pool().hold(held_bytes(&pending));
        Ok(Self {
            location,
            folder,
            published,
            pending,
            filer: cache.and_then(|cache| cache.filer.take()),
            resources,
            memory,
            allowed: Allowed { merge: true, compact: true, retrain: true },
            serial,
            failed: false,
        })
    }

    /// Sets the threads, the memory, the spill folder and the callbacks of every later call.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.root().spill_as(&resources);
        self.resources = resources.shared();
        self.root().share_cap(&self.resources);
        self.memory = self.resources.pool().hold(self.memory.bytes());
        self
    }

    /// Whether small files are merged as rows are added and deleted. On by default; without it, compact now and then.
    #[must_use]
    pub fn auto_merge(mut self, merge: bool) -> Self {
        self.allowed.merge = merge;
        self
    }

    /// Whether a commit may rewrite much of the index, to compact or retrain it, once enough has changed. On by default;
    /// without it, compact now and then.
    #[must_use]
    pub fn auto_compact(mut self, compact: bool) -> Self {
        self.allowed.compact = compact;
        self
    }

    /// Whether a commit trains a new tree once half of the rows are new to the old one. On by default.
    #[must_use]
    pub fn auto_retrain(mut self, retrain: bool) -> Self {
        self.allowed.retrain = retrain;
        self
    }

    /// Live rows, counting what is uncommitted.
    pub fn len(&self) -> usize {
        self.pending.live_rows as usize
    }

    /// Whether there are no live rows, counting what is uncommitted.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Values in a row.
    pub fn dim(&self) -> usize {
        self.pending.manifest.dim
    }

    /// See [`Index::row_len`](crate::Index::row_len).
    pub fn row_len(&self) -> usize {
        self.pending.manifest.row_format().shown_len()
    }

    /// Deletes the rows with these ids, and returns how many there were. Ids that the index lacks are ignored.
    pub fn delete(&mut self, ids: impl IntoIterator<Item = impl Into<Id>>) -> Result<u64> {
        self.delete_where(&Filter::only(ids))
    }

    /// Deletes the rows that pass `filter`, and returns how many there were.
    pub fn delete_where(&mut self, filter: &Filter) -> Result<u64> {
        self.change(|writer| {
            let _memory = writer.resources.pool().hold(filter.working_bytes(&writer.pending));
            writer.spare()?;
            let (rows, mut manifest) = (filter.rows(&writer.pending)?, writer.pending.manifest.clone());
            writer.steps().bury(&mut manifest, 0, &rows)?;
            Ok((writer.tidied(manifest)?, rows.len()))
        })
    }

    /// Stores a tag with the next commit, such as a queue offset. It stays until another replaces it.
    pub fn set_tag(&mut self, tag: impl Into<String>) {
        self.pending.manifest.tag = Some(tag.into());
    }

    /// Stores text under a key with the next commit, as [`IndexBuilder::meta`] does. A `model` cannot be changed.
    pub fn set_meta(&mut self, key: &str, value: &str) -> Result<()> {
        self.pending.manifest.set_meta(key, value, META)
    }

    /// The index as it would be if it were committed now. Use it before the writer's next call.
    pub(super) fn preview(&self, options: &OpenOptions) -> Result<Index> {
        Index::open_pending(self.location.clone(), self.root(), &self.pending.manifest, options)
    }

    /// Publishes every change so far, atomically, and returns the new generation once it is durable.
    ///
    /// It first does the upkeep that is due. Upkeep that lacks disk or memory is skipped with a warning.
    ///
    /// If publishing fails, the index is the old or the new one, and the writer must be opened again.
    pub fn commit(&mut self) -> Result<u64> {
        self.resources.clone().cancelling(|| self.publish())
    }

    fn publish(&mut self) -> Result<u64> {
        self.check_usable()?;
        if self.pending.manifest == self.published {
            return Ok(self.published.generation);
        }
        self.keep_up()?;
        self.resources.check_cancelled()?;
        self.pending.manifest.generation += 1;
        self.pending.manifest.format_version = FORMAT_VERSION;
        let base = self
            .published
            .lineage
            .original(self.published.generation, self.folder.published_text().unwrap_or_default());
        self.pending.manifest.lineage = self.published.lineage.next(base, || self.pending.manifest.to_json());
        self.failed = true;
        self.folder.publish(&self.pending.manifest)?;
        (self.published, self.failed) = (self.pending.manifest.clone(), false);
        self.serial.set(self.folder.first_serial());
        self.folder.sweep_around(&self.published);
        Ok(self.published.generation)
    }

    fn check_usable(&self) -> Result<()> {
        let cause = || std::io::Error::other("an earlier commit failed; open the writer again");
        if self.failed { Err(EcpError::io("write", self.root().name(), cause())) } else { Ok(()) }
    }

    /// Moves to the manifest that `make` returns. Either way, files that are no longer needed are removed.
    pub(super) fn change<T>(&mut self, make: impl FnOnce(&mut Self) -> Result<(Manifest, T)>) -> Result<T> {
        self.check_usable()?;
        self.folder.adopt();
        let result = self.resources.clone().cancelling(|| make(self)).and_then(|(manifest, value)| {
            self.pending = self.open_snapshot(manifest)?;
            self.memory.resize(held_bytes(&self.pending));
            Ok(value)
        });
        self.folder.sweep_around(&self.pending.manifest);
        result
    }

    pub(super) fn open_snapshot(&self, manifest: Manifest) -> Result<Snapshot> {
        Snapshot::open_without_lists(self.root(), manifest, Some(&self.pending))
    }

    pub(super) fn root(&self) -> &Root {
        self.folder.root()
    }

    /// The memory that a step which needs only the model may use besides.
    pub(super) fn spare(&self) -> Result<usize> {
        // While a change is made, the snapshots from before and after it are both open.
        let least = self.memory.bytes() + SLACK + CALIBRATION_BYTES_PER_THREAD;
        Ok(self.resources.pool().require(least, "change this index")? / 2 + CALIBRATION_BYTES_PER_THREAD)
    }

    /// The generation of the next commit, unless an earlier writer may yet delete units that are named after it.
    pub(super) fn lasting_generation(&self) -> Option<u64> {
        Some(self.folder.next_generation()).filter(|next| *next == self.folder.fresh_generation())
    }

    /// A number that grows with each unit that is named before the next commit.
    pub(super) fn units_begun(&self) -> usize {
        self.serial.get()
    }

    pub(super) fn steps(&self) -> Steps<'_> {
        let naming = Naming::Counted { generation: self.published.generation + 1, next: &self.serial };
        Steps { root: self.root(), resources: &self.resources, naming, sync: false, all_its_own: false }
    }
}

/// What a writer keeps for `snapshot`, with room for its stored queries, which any commit may have to read.
fn held_bytes(snapshot: &Snapshot) -> usize {
    snapshot.resident_bytes() + snapshot.manifest.calibration.queries.as_ref().map_or(0, |unit| unit.bytes() as usize)
}

impl Drop for IndexWriter {
    fn drop(&mut self) {
        self.folder.sweep_around(&self.published);
    }
}

impl fmt::Debug for IndexWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexWriter").field("path", &self.root()).field("rows", &self.len()).finish_non_exhaustive()
    }
}
