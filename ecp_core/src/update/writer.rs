//! The writer: changes pile up in a manifest of its own, and a commit publishes it.

use std::cell::Cell;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use crate::build::{CALIBRATION_BYTES_PER_THREAD, IndexBuilder, Naming, SLACK, Steps, refuse_if_staged};
use crate::cluster::Leaders;
use crate::dtype::{EmbeddingDtype, MAX_DIM};
use crate::error::{EcpError, Result, invalid};
use crate::filter::Filter;
use crate::id::Id;
use crate::index::{Index, OpenOptions};
use crate::model::Filer;
use crate::progress::Resources;
use crate::source::EmbeddingsSource;
use crate::storage::{Location, Root};
use crate::store::{Accesses, FORMAT_VERSION, Folder, Manifest, Snapshot, ZarrType, arrays};

/// The most queries that are stored for calibration. More would slow every refit, and sharpen it little.
const MOST_STORED_QUERIES: usize = 2000;
/// A commit retrains once the rows have grown this many times, so that retraining costs a constant for each row added.
const RETRAIN_GROWTH: u64 = 2;
/// A commit refits the recall targets once the live rows leave these shares of those that were fitted. Growth makes a
/// fit promise too much, while shrinking only wastes work, so growth is allowed less.
const FITTED_SHARES: RangeInclusive<f64> = 0.5..=1.25;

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
    published: Manifest,
    /// The index as it would be if it were committed now.
    pub(super) pending: Snapshot,
    pub(super) filer: Option<Filer>,
    pub(super) resources: Resources,
    pub(super) auto_merge: bool,
    auto_retrain: bool,
    serial: Cell<usize>,
    failed: bool,
}

impl IndexWriter {
    /// Opens an index for writing. If another writer has it, this fails at once with [`EcpError::Locked`].
    ///
    /// The writer stays with the folder that it locked, even if that is moved or another takes its name.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_at(Location::new(path)?)
    }

    pub(crate) fn open_at(location: Location) -> Result<Self> {
        let (folder, manifest) = Folder::open(location.open()?)?;
        Self::over(location, folder, manifest)
    }

    /// Commits an empty index for rows of `dim` values, with the options and resources of `builder`, and opens it.
    /// Rows are stored as f32 unless the builder says otherwise.
    pub fn create(path: impl AsRef<Path>, dim: usize, builder: &IndexBuilder) -> Result<Self> {
        let options = builder.checked_options()?;
        if !(1..=MAX_DIM).contains(&dim) {
            return Err(invalid!("an index cannot have {dim} dimensions; give 1 to {MAX_DIM}"));
        }
        if options.leaders == Leaders::Given {
            return Err(invalid!("an empty index cannot have centroids; build it from its first rows instead"));
        }
        let location = Location::new(path)?;
        let mut folder = Folder::claim_at(&location, builder.force)?;
        refuse_if_staged(folder.root(), builder.force)?;
        let mut manifest = Manifest::empty(
            builder.metric.unwrap_or_default(),
            dim,
            builder.store.unwrap_or(EmbeddingDtype::F32),
            options,
        );
        manifest.generation = folder.next_generation();
        folder.publish(&manifest)?;
        Ok(Self::over(location, folder, manifest)?.resources(builder.resources.clone()))
    }

    fn over(location: Location, folder: Folder, published: Manifest) -> Result<Self> {
        folder.sweep_around(&published);
        let pending = Snapshot::open(folder.root(), published.clone(), &Accesses::unmapped(&published), None)?;
        let (resources, serial) = (Resources::new(), Cell::new(0));
        Ok(Self {
            location,
            folder,
            published,
            pending,
            filer: None,
            resources,
            auto_merge: true,
            auto_retrain: true,
            serial,
            failed: false,
        })
    }

    /// Sets the threads, the memory, the spill folder and the callbacks of every later call.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }

    /// Whether small files are merged as rows are added and deleted. On by default; without it, compact now and then.
    #[must_use]
    pub fn auto_merge(mut self, merge: bool) -> Self {
        self.auto_merge = merge;
        self
    }

    /// Whether a commit trains a new tree once the rows have doubled. On by default.
    #[must_use]
    pub fn auto_retrain(mut self, retrain: bool) -> Self {
        self.auto_retrain = retrain;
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

    /// Deletes the rows with these ids, and returns how many there were. Ids that the index lacks are ignored.
    pub fn delete(&mut self, ids: impl IntoIterator<Item = impl Into<Id>>) -> Result<u64> {
        self.delete_where(&Filter::only(ids))
    }

    /// Deletes the rows that pass `filter`, and returns how many there were.
    pub fn delete_where(&mut self, filter: &Filter) -> Result<u64> {
        self.change(|writer| {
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

    /// Fits recall targets to these queries, instead of to the stored rows, and keeps them to refit after retraining.
    ///
    /// Do this when queries are unlike rows, as text is unlike images. At most 2,000 are used.
    pub fn calibrate(&mut self, queries: &EmbeddingsSource<'_>) -> Result<()> {
        self.change(|writer| {
            let (values, mut manifest) =
                (writer.pending.read_queries(queries, MOST_STORED_QUERIES)?, writer.pending.manifest.clone());
            let unit = writer
                .steps()
                .unit("queries", 0, |unit| unit.put(arrays::VECTORS, ZarrType::Float32, Some(manifest.dim), &values))?;
            manifest.calibration.queries = Some(unit);
            writer.steps().calibrate(&mut manifest, None, writer.spare()?)?;
            Ok((manifest, ()))
        })
    }

    /// The index as it would be if it were committed now. Use it before the writer's next call.
    pub fn preview(&self, options: &OpenOptions) -> Result<Index> {
        Index::open_pending(self.location.clone(), self.root(), &self.pending.manifest, options)
    }

    /// Publishes every change so far, atomically, and returns the new generation once it is durable.
    ///
    /// If publishing fails, the index is the old or the new one, and the writer must be opened again.
    pub fn commit(&mut self) -> Result<u64> {
        self.check_usable()?;
        if self.pending.manifest == self.published {
            return Ok(self.published.generation);
        }
        let Manifest { model, calibration, options, rows_read, .. } = &self.pending.manifest;
        let live = self.pending.live_rows;
        let fitted = |share: &f64| (calibration.rows as f64 * share) as u64;
        let outgrown = model
            .as_ref()
            .is_some_and(|model| live.max(rows_read - model.rows_read) >= RETRAIN_GROWTH * model.trained_rows);
        if outgrown && live > 0 && self.auto_retrain && options.leaders != Leaders::Given {
            self.change(|writer| Ok((writer.rebuilt(false, true)?, ())))?;
        } else if !(fitted(FITTED_SHARES.start())..=fitted(FITTED_SHARES.end())).contains(&live) {
            self.change(|writer| {
                let mut manifest = writer.pending.manifest.clone();
                writer.steps().calibrate(&mut manifest, None, writer.spare()?)?;
                Ok((manifest, ()))
            })?;
        }
        self.resources.check_cancelled()?;
        self.pending.manifest.generation += 1;
        self.pending.manifest.format_version = FORMAT_VERSION;
        self.failed = true;
        self.folder.publish(&self.pending.manifest)?;
        (self.published, self.failed) = (self.pending.manifest.clone(), false);
        self.serial.set(0);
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
        let result = make(self).and_then(|(manifest, value)| {
            self.pending = self.open_snapshot(manifest)?;
            Ok(value)
        });
        self.folder.sweep_around(&self.pending.manifest);
        result
    }

    pub(super) fn open_snapshot(&self, manifest: Manifest) -> Result<Snapshot> {
        let accesses = Accesses::unmapped(&manifest);
        Snapshot::open(self.root(), manifest, &accesses, Some(&self.pending))
    }

    pub(super) fn root(&self) -> &Root {
        self.folder.root()
    }

    /// The memory that a step which needs only the model may use besides.
    pub(super) fn spare(&self) -> Result<usize> {
        // While a change is made, the snapshots from before and after it are both open.
        let least = 2 * (self.pending.resident_bytes() + SLACK);
        Ok(self.resources.budget().require(least, "change this index")? / 2 + CALIBRATION_BYTES_PER_THREAD)
    }

    pub(super) fn steps(&self) -> Steps<'_> {
        let naming = Naming::Counted { generation: self.published.generation + 1, next: &self.serial };
        Steps { root: self.root(), resources: &self.resources, naming, sync: false, all_its_own: false }
    }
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
