//! The options of a new index.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayViewMut1};

use crate::cluster::{Leaders, TreeShape};
use crate::dtype::Store;
use crate::error::{Result, invalid};
use crate::flags::{CENTROIDS, LEADERS, LEAF_SIZE, LEAVES, META};
use crate::metric::Metric;
use crate::progress::{Progress, Resources};
use crate::quant::{LARGEST_SQUARE, SMALLEST_VALUE};
use crate::source::EmbeddingsSource;
use crate::store::{IndexOptions, Manifest, RowFormat};

/// Builds an index. The result depends on the rows, the index options and the seed, and never on the resources.
///
/// ```
/// use ecp_core::{EmbeddingsSource, IndexBuilder, Metric, SearchOptions};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("emb.ecp");
/// let rows = [2.0f32, 0.0, 0.0, 3.0, -1.0, 0.0];
/// let index = IndexBuilder::new().metric(Metric::Cosine).build(&EmbeddingsSource::from_slice(&rows, 2)?, &path)?;
/// let hits = index.search(&[1.0, 0.0], &SearchOptions::top(2))?;
/// assert_eq!(hits.ids(), [0, 1]);
/// assert_eq!(hits.distances(), [0.0, 1.0]);
/// # Ok::<(), ecp_core::EcpError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct IndexBuilder {
    pub(crate) metric: Option<Metric>,
    pub(crate) store: Option<Store>,
    options: IndexOptions,
    leaders: Option<Leaders>,
    pub(crate) centroids: Option<Arc<Array2<f32>>>,
    pub(crate) force: bool,
    pub(crate) in_place: bool,
    pub(crate) meta: BTreeMap<String, String>,
    /// That of the first commit.
    pub(crate) tag: Option<String>,
    pub(crate) resources: Resources,
}

impl IndexBuilder {
    /// The defaults: the metric that the files name or else `l2`, rows stored in their own type, and a tree whose size follows the row count.
    pub fn new() -> Self {
        Self::default()
    }

    /// How rows are compared.
    #[must_use]
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = Some(metric);
        self
    }

    /// Stores rows in this type, instead of their own, or [rounds](Store::Q8) them. A row that a type cannot hold is invalid.
    #[must_use]
    pub fn store(mut self, store: impl Into<Store>) -> Self {
        self.store = Some(store.into());
        self
    }

    /// The rows that a leaf should get. The default grows slowly with the rows: 80 for few, 128 for a million.
    #[must_use]
    pub fn leaf_size(mut self, rows: usize) -> Self {
        self.options.leaf_size = Some(rows);
        self
    }

    /// Makes exactly this many leaves, or one for each distinct row if there are fewer, by a full k-means. That is for
    /// [exporting](crate::Index::export) them as clusters: a search is as fast under the default tree, which trains far sooner.
    #[must_use]
    pub fn leaves(mut self, leaves: usize) -> Self {
        self.options.leaves = Some(leaves);
        self
    }

    /// The levels of the tree, from 1 to 8. By default there are as few as keep a node's children near a hundred.
    #[must_use]
    pub fn levels(mut self, levels: usize) -> Self {
        self.options.levels = Some(levels);
        self
    }

    /// How the tree's centres are chosen, if there are no [`centroids`](Self::centroids).
    #[must_use]
    pub fn leaders(mut self, leaders: Leaders) -> Self {
        self.leaders = Some(leaders);
        self
    }

    /// Uses these rows as the leaves, instead of training any. They are held in memory.
    pub fn centroids(mut self, centroids: &EmbeddingsSource<'_>) -> Result<Self> {
        let mut values = centroids.read_vecs(0, centroids.shape()?.0)?;
        // Training would drop a centroid that is too short to be a row.
        let is_short = |row: &ArrayViewMut1<'_, f32>| row.iter().all(|value| value.abs() < SMALLEST_VALUE);
        values.rows_mut().into_iter().filter(is_short).for_each(|mut row| row.fill(0.0));
        let unusable = |row: ArrayView1<'_, f32>| !(0.0..=LARGEST_SQUARE).contains(&row.dot(&row));
        if let Some(row) = values.rows().into_iter().position(unusable) {
            return Err(invalid!("{}: centroid row {row} holds NaN or an infinity", centroids.name()));
        }
        if values.is_empty() {
            return Err(invalid!("{}: there are no centroids in it", centroids.name()));
        }
        self.centroids = Some(Arc::new(values));
        Ok(self)
    }

    /// Seeds the sample, the rotation and the clustering. The default is 0.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Replaces an index at the path, in one commit that its readers survive, or another staged build's work. Anything
    /// else there is never replaced.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Stores text under a key, which [`Index::info`](crate::Index::info) shows and exports carry. Rows and queries from
    /// a file that names another `model` are then refused.
    #[must_use]
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    /// Sets the threads, the memory, the spill folder and the callbacks together.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }

    /// See [`Resources::threads`].
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { resources: self.resources.threads(threads), ..self }
    }

    /// See [`Resources::memory`]. The default is half of what is available.
    #[must_use]
    pub fn memory(self, bytes: u64) -> Self {
        Self { resources: self.resources.memory(bytes), ..self }
    }

    /// See [`Resources::temp_dir`].
    #[must_use]
    pub fn temp_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { resources: self.resources.temp_dir(folder), ..self }
    }

    /// See [`Resources::on_progress`].
    #[must_use]
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { resources: self.resources.on_progress(report), ..self }
    }

    /// See [`Resources::cancel_when`].
    #[must_use]
    pub fn cancel_when(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { resources: self.resources.cancel_when(stop), ..self }
    }

    /// The manifest of a new index with no rows.
    pub(crate) fn manifest(&self, metric: Metric, format: RowFormat) -> Result<Manifest> {
        let mut manifest = Manifest::empty(metric, format, self.checked_options()?);
        manifest.tag.clone_from(&self.tag);
        self.meta.iter().try_for_each(|(key, value)| manifest.set_meta(key, value, META)).map(|()| manifest)
    }

    /// The options to store, once they are checked.
    pub(crate) fn checked_options(&self) -> Result<IndexOptions> {
        let most = TreeShape::MOST_LEVELS;
        if self.options.leaf_size == Some(0) {
            return Err(invalid!("a leaf size of 0 holds nothing; give 1 or more"));
        }
        if let Some(levels) = self.options.levels.filter(|levels| !(1..=most).contains(levels)) {
            return Err(invalid!("a tree cannot have {levels} levels; give 1 to {most}"));
        }
        if self.options.leaves == Some(0) {
            return Err(invalid!("a tree cannot have 0 leaves; give 1 or more"));
        }
        let rivals = [
            (LEAF_SIZE, self.options.leaf_size.is_some()),
            (CENTROIDS, self.centroids.is_some()),
            (LEADERS, self.leaders == Some(Leaders::Random)),
        ];
        if let Some((rival, _)) = rivals.iter().find(|(_, given)| *given && self.options.leaves.is_some()) {
            return Err(invalid!("{LEAVES} and {rival} each say what the leaves are; give only one"));
        }
        match (self.leaders, &self.centroids) {
            (Some(Leaders::Given), None) => Err(invalid!("given leaders need centroids; pass {CENTROIDS}")),
            (leaders, None) => Ok(IndexOptions { leaders: leaders.unwrap_or_default(), ..self.options }),
            (None | Some(Leaders::Given), Some(_)) => Ok(IndexOptions { leaders: Leaders::Given, ..self.options }),
            _ => Err(invalid!("{LEADERS} and {CENTROIDS} each say where the leaves come from; give only one")),
        }
    }
}
