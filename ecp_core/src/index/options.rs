//! What a caller can ask of a search.

use crate::error::{Result, invalid};
use crate::filter::Filter;
use crate::flags::{GROUP_BY, PER_GROUP, STORE};
use crate::progress::Resources;
use crate::stopping::{Ceiling, Depth};
use crate::store::Snapshot;

/// The usual setting of published measurements, and so the defaults.
pub(crate) const DEFAULT_K: usize = 10;
pub(super) const DEFAULT_RECALL: f32 = 0.95;

/// The options of a search. The default is the 10 nearest rows at a recall of 0.95.
///
/// Of [`recall`](Self::recall), [`effort`](Self::effort) and [`exact`](Self::exact), the last one set applies.
#[derive(Debug, Clone)]
pub struct SearchOptions {
    pub(super) k: Option<usize>,
    pub(super) depth: Depth,
    /// The target that the caller gave, which is for the rows as they were before any rounding.
    pub(super) asked: Option<f32>,
    /// Whether a target is instead for the rows as they are stored.
    pub(crate) as_stored: bool,
    pub(super) radius: Option<f32>,
    pub(super) filter: Option<Filter>,
    pub(crate) fields: Vec<String>,
    pub(crate) group_by: Option<String>,
    pub(super) per_group: Option<usize>,
    pub(crate) resources: Resources,
}

impl Default for SearchOptions {
    fn default() -> Self {
        let depth = Depth::Recall(DEFAULT_RECALL);
        let (k, asked, as_stored, radius, filter, fields, group_by, per_group) = Default::default();
        Self { k, depth, asked, as_stored, radius, filter, fields, group_by, per_group, resources: Resources::new() }
    }
}

impl SearchOptions {
    /// The `k` nearest rows. Fewer come back only if fewer are eligible.
    pub fn top(k: usize) -> Self {
        Self { k: Some(k), ..Self::default() }
    }

    /// Looks just hard enough to find this share of the true neighbours, on average over queries. 1 is exact.
    ///
    /// A target above the index's [ceiling](crate::Index::recall_ceiling) is refused.
    #[must_use]
    pub fn recall(mut self, recall: f64) -> Self {
        self.depth = if recall == 1.0 { Depth::Exact } else { Depth::Recall(recall as f32) };
        self.asked = Some(recall as f32);
        self
    }

    /// Scans this many leaves a query on average: fewer where the nearest leaf stands out, more where it does not, and
    /// more until `k` eligible rows are found. With as many as the index has, it is exact.
    #[must_use]
    pub fn effort(mut self, leaves: usize) -> Self {
        (self.depth, self.asked) = (Depth::Effort(leaves), None);
        self
    }

    /// Compares the query with every eligible row.
    #[must_use]
    pub fn exact(mut self) -> Self {
        (self.depth, self.asked) = (Depth::Exact, None);
        self
    }

    /// Returns only rows at this distance or nearer: all of them, unless [`top`](Self::top) set a limit.
    #[must_use]
    pub fn radius(mut self, distance: f32) -> Self {
        self.radius = Some(distance);
        self
    }

    /// Returns only rows that pass `filter`, and every filter given before.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = Some(match self.filter {
            Some(earlier) => earlier.and(filter),
            None => filter,
        });
        self
    }

    /// Returns these attributes with each hit. `*` stands for all that are not otherwise named.
    #[must_use]
    pub fn fields(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.fields = names.into_iter().map(Into::into).collect();
        self
    }

    /// Returns the `k` nearest groups of rows that share a value of `attribute`, such as the chunks of one document.
    ///
    /// A group is as near as its nearest row, and the recall is that of the groups. Rows with a null are one group.
    /// The hits of a group come together, and the attribute is the last of the fields unless it is already among them.
    #[must_use]
    pub fn group_by(mut self, attribute: impl Into<String>) -> Self {
        self.group_by = Some(attribute.into());
        self
    }

    /// Returns the nearest `hits` rows of each [group](Self::group_by), or all if it has fewer. The default is 1.
    #[must_use]
    pub fn per_group(mut self, hits: usize) -> Self {
        self.per_group = Some(hits);
        self
    }

    /// Uses at most this many threads for a batch of queries. Zero, the default, means one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.resources = self.resources.threads(threads);
        self
    }

    /// Sets the threads and the callbacks of a batch. The cancel callback also ends a single exact search.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }

    /// The most hits that a query returns; `None` for a radius with no limit.
    pub fn limit(&self) -> Option<usize> {
        self.k().map(|k| k.saturating_mul(self.per_group.unwrap_or(1)))
    }

    /// The rows, or the groups, to find.
    pub(super) fn k(&self) -> Option<usize> {
        self.k.or(self.radius.is_none().then_some(DEFAULT_K))
    }

    /// How hard to look among the stored rows, which is harder than the target says if they are rounded.
    #[inline]
    pub(super) fn depth_in(&self, snapshot: &Snapshot) -> Result<Depth> {
        let ceiling = Ceiling(if self.as_stored { 0.0 } else { snapshot.manifest.calibration.rounding_loss });
        match (self.depth, self.asked) {
            (_, Some(asked)) if asked > ceiling.recall() => {
                let store = snapshot.manifest.row_format().store();
                Err(invalid!(
                    "{}: a recall of {asked} is above the {} that its {store} rows allow; ask for less, or build it from \
                     the original rows with {}",
                    snapshot.root,
                    ceiling.recall(),
                    STORE.with(ceiling.store_for(asked, store))
                ))
            }
            (Depth::Recall(target), _) => Ok(Depth::Recall(ceiling.aim(target))),
            (depth, _) => Ok(depth),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.depth {
            Depth::Recall(recall) if !(recall > 0.0 && recall <= 1.0) => {
                Err(invalid!("a recall of {recall} is out of range; give one above 0 and at most 1, such as 0.95"))
            }
            Depth::Effort(0) => Err(invalid!("an effort of 0 scans nothing; give 1 or more")),
            _ if self.radius.is_some_and(f32::is_nan) => Err(invalid!("the radius is NaN; give a distance")),
            _ if self.per_group == Some(0) => Err(invalid!("{PER_GROUP} is 0, which returns nothing; give 1 or more")),
            _ if self.per_group.is_some() && self.group_by.is_none() => {
                Err(invalid!("{PER_GROUP} counts the hits of each group; name the groups' attribute with {GROUP_BY}"))
            }
            _ => Ok(()),
        }
    }
}
