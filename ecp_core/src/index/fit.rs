//! How well the tree still fits the rows, and so when it is due to be retrained.

use serde::Serialize;

use crate::cluster::Leaders;
use crate::quant::Space;
use crate::store::Snapshot;

/// A tree is due to be retrained once it has not seen this share of the rows. A compaction rewrites them all anyway.
const MOST_UNSEEN: f64 = 0.1;
/// Or once only this share of its rows is left, since small leaves make a search probe more of them.
const LEAST_GROWTH: f64 = 0.7;
/// Or once new rows have multiplied its skew by this much, since the rows scanned grow with the skew.
const MOST_SKEW_GROWTH: f64 = 1.5;
/// Or once they have brought the strays, which every query scans, to well over what training leaves.
const MOST_STRAYS: u64 = 4 * Space::USUAL_STRAYS as u64;

/// How well the tree still fits the rows.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Live rows, over those that the tree was trained for.
    pub growth: f64,
    /// The size of the average row's leaf, over the average leaf's: 1 if all are equal.
    pub skew: f64,
    /// Rows deleted, replaced or skipped, which a compaction would drop.
    pub deleted_rows: u64,
    /// Their share of the stored rows.
    pub deleted_share: f64,
    /// Whether a compaction would train a new tree.
    pub retrain_due: bool,
}

/// The rows filed under each leaf.
pub(crate) struct Fit<'a> {
    snapshot: &'a Snapshot,
    pub(super) sizes: Vec<u64>,
    strays: u64,
}

impl<'a> Fit<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let (mut sizes, mut strays) = (vec![0; snapshot.leaves()], 0);
        for entry in snapshot.lists() {
            match sizes.get_mut(entry.list.leaf as usize) {
                Some(size) => *size += u64::from(entry.list.rows),
                None => strays += u64::from(entry.list.codes),
            }
        }
        Self { snapshot, sizes, strays }
    }

    pub(crate) fn skew(&self) -> f64 {
        let (sum, squares) = self
            .sizes
            .iter()
            .fold((0.0, 0.0), |(sum, squares), size| (sum + *size as f64, squares + (*size as f64).powi(2)));
        if sum > 0.0 { squares * self.sizes.len() as f64 / (sum * sum) } else { 1.0 }
    }

    pub(crate) fn has_many_strays(&self) -> bool {
        self.strays > MOST_STRAYS
    }

    pub(crate) fn health(&self) -> Health {
        let manifest = &self.snapshot.manifest;
        let (live, dead, skew) = (manifest.live_rows(), manifest.dead_rows(), self.skew());
        let growth = manifest.model.as_ref().map_or(1.0, |model| live as f64 / model.trained_rows.max(1) as f64);
        // Rows that were replaced one for one leave the count as it was, yet the tree has not seen their successors.
        let drifted = manifest.model.as_ref().is_some_and(|model| {
            let unseen = manifest.unseen_rows() as f64;
            unseen > MOST_UNSEEN * model.trained_rows as f64
                || growth < LEAST_GROWTH
                || (unseen > 0.0 && (skew > MOST_SKEW_GROWTH * model.skew || self.has_many_strays()))
        });
        Health {
            growth,
            skew,
            deleted_rows: dead,
            deleted_share: dead as f64 / manifest.stored_rows().max(1) as f64,
            retrain_due: drifted && live > 0 && manifest.options.leaders != Leaders::Given,
        }
    }
}
