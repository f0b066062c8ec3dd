//! What a caller can ask of a search for near-duplicates.

use crate::error::{Result, invalid};
use crate::filter::Filter;
use crate::metric::Metric;
use crate::progress::Resources;

/// Higher than a search's, since close pairs are easy to find and a missed one stays in the data.
const DEFAULT_RECALL: f64 = 0.99;

/// The options of [`Index::dedup`](crate::Index::dedup).
#[derive(Debug, Clone)]
pub struct DedupOptions {
    pub(super) radius: f32,
    pub(super) recall: f64,
    pub(super) filter: Option<Filter>,
    pub(super) resources: Resources,
}

impl DedupOptions {
    /// Rows at `distance` or nearer, in the index's metric, are duplicates.
    pub fn radius(distance: f32) -> Self {
        Self { radius: distance, recall: DEFAULT_RECALL, filter: None, resources: Resources::new() }
    }

    /// Looks hard enough to find this share of the close pairs. The default is 0.99, and 1 compares every pair.
    #[must_use]
    pub fn recall(mut self, recall: f64) -> Self {
        self.recall = recall;
        self
    }

    /// Takes only rows that pass `filter`, and every filter given before. The others are neither kept nor dropped.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = self.filter.into_iter().chain([filter]).reduce(Filter::and);
        self
    }

    /// Sets the threads, the memory cap and the callbacks.
    #[must_use]
    pub fn resources(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self
    }

    pub(super) fn check(&self, metric: Metric) -> Result<()> {
        let Self { radius, recall, .. } = *self;
        match metric {
            _ if !(recall > 0.0 && recall <= 1.0) => {
                Err(invalid!("a recall of {recall} is out of range; give one above 0 and at most 1, such as 0.99"))
            }
            _ if !radius.is_finite() => Err(invalid!("the radius is {radius}; give a finite distance")),
            Metric::Ip if radius >= 0.0 => Err(invalid!(
                "under ip a distance is minus the inner product, so a radius of {radius} takes in unrelated rows; \
                 give one below 0, such as -0.95 for rows of length 1"
            )),
            Metric::L2 | Metric::Cosine | Metric::Hamming if radius < 0.0 => {
                Err(invalid!("no {metric} distance is below 0, so a radius of {radius} finds nothing; give 0 or more"))
            }
            _ => Ok(()),
        }
    }
}
