//! Describes an index.

use std::collections::BTreeMap;

use serde::Serialize;

use super::handle::Index;
use crate::cluster::Leaders;
use crate::dtype::EmbeddingDtype;
use crate::error::Result;
use crate::id::IdKind;
use crate::metric::Metric;
use crate::quant::Space;
use crate::source::SourceFile;
use crate::store::{Attribute, Snapshot, Unit, UsualEffort, arrays};

/// A tree is due to be retrained once it has not seen this share of the rows. A compaction rewrites them all anyway.
const MOST_UNSEEN: f64 = 0.1;
/// Or once only this share of its rows is left, since small leaves make a search probe more of them.
const LEAST_GROWTH: f64 = 0.7;
/// Or once new rows have multiplied its skew by this much, since the rows scanned grow with the skew.
const MOST_SKEW_GROWTH: f64 = 1.5;
/// Or once they have brought the strays, which every query scans, to well over what training leaves.
const MOST_STRAYS: u64 = 4 * Space::USUAL_STRAYS as u64;
/// The most bars of a histogram, which is to fit on a screen with the rest of a description.
const BARS: u64 = 12;

/// The facts of one commit. `ecp info --format json` prints this.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// Live rows.
    pub rows: u64,
    /// Values in a row.
    pub dim: usize,
    /// The type in which rows are stored.
    pub dtype: EmbeddingDtype,
    /// How rows are compared.
    pub metric: Metric,
    /// The kind of the ids.
    pub id_kind: IdKind,
    /// The columns stored beside the rows.
    pub attributes: Vec<Attribute>,
    /// Leaves that hold rows.
    pub leaves: usize,
    /// Levels of the tree below the root.
    pub levels: usize,
    /// How the tree's centres were chosen.
    pub leaders: Leaders,
    /// The seed of training.
    pub seed: u64,
    /// Rows in a leaf.
    pub leaf_size: LeafSizes,
    /// Files of codes.
    pub segments: usize,
    /// Files of vectors.
    pub parts: usize,
    /// The size of the commit's files.
    pub bytes: u64,
    /// The version of the on-disk format.
    pub format_version: u32,
    /// The number of the commit.
    pub generation: u64,
    /// The tag that a writer last stored.
    pub tag: Option<String>,
    /// The keys and values that it was given, and the `model` that its files named.
    pub meta: BTreeMap<String, String>,
    /// How well the tree still fits the rows.
    pub health: Health,
    /// What recall targets were checked against, and the leaves that they usually take.
    pub calibration: CalibrationInfo,
    /// The input files, with their rows numbered in the order that they were read.
    pub sources: Vec<SourceFile>,
}

/// Rows in a leaf.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct LeafSizes {
    /// The size that training aimed for.
    pub target: usize,
    /// The smallest.
    pub min: u64,
    /// The median.
    pub median: u64,
    /// The largest.
    pub max: u64,
    /// Leaves by size.
    pub histogram: Vec<SizeBucket>,
}

/// One bar of a histogram of leaf sizes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SizeBucket {
    /// The smallest size counted.
    pub from: u64,
    /// The largest size counted.
    pub to: u64,
    /// Leaves of those sizes.
    pub leaves: u64,
}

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

/// What recall targets were checked against, and the leaves that they usually take.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CalibrationInfo {
    /// `"rows"` if stored rows were the queries, `"queries"` if the caller's were, or `"none"`.
    pub source: &'static str,
    /// The caller's queries that are stored for refitting.
    pub stored_queries: u64,
    /// The effort at some common targets, for the 10 nearest.
    pub points: Vec<CalibrationPoint>,
}

/// A recall target, and what it takes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CalibrationPoint {
    /// The target.
    pub recall: f64,
    /// Leaves scanned.
    pub effort: usize,
}

/// The rows filed under each leaf.
pub(crate) struct Fit<'a> {
    snapshot: &'a Snapshot,
    sizes: Vec<u64>,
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
            let unseen = (manifest.rows_read - model.rows_read.min(manifest.rows_read)) as f64;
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

    fn leaf_sizes(&self) -> LeafSizes {
        let target = self.snapshot.manifest.model.as_ref().map_or(0, |model| model.leaf_size);
        let mut sizes: Vec<u64> = self.sizes.iter().copied().filter(|size| *size > 0).collect();
        sizes.sort_unstable();
        let (Some(&min), Some(&max)) = (sizes.first(), sizes.last()) else {
            return LeafSizes { target, ..LeafSizes::default() };
        };
        let step = max.div_ceil(BARS).next_power_of_two();
        let bucket = |bar: u64| {
            let (from, to) = (bar * step + 1, (bar + 1) * step);
            SizeBucket {
                from,
                to,
                leaves: (sizes.partition_point(|size| *size <= to) - sizes.partition_point(|size| *size < from)) as u64,
            }
        };
        let histogram = ((min - 1) / step..=(max - 1) / step).map(bucket).collect();
        LeafSizes { target, min, median: sizes[sizes.len() / 2], max, histogram }
    }
}

impl Index {
    /// Describes this commit.
    pub fn info(&self) -> Result<IndexInfo> {
        let _memory = self.reserve(0, "describe this index")?;
        let snapshot = self.snapshot();
        let (manifest, fit) = (&snapshot.manifest, Fit::of(snapshot));
        let calibration = self.measured_calibration()?;
        let point =
            |usual: &UsualEffort| CalibrationPoint { recall: usual.recall, effort: usual.effort.ceil() as usize };
        let source = match (&calibration.queries, calibration.efforts.is_empty()) {
            (_, true) => "none",
            (Some(_), _) => "queries",
            (None, _) => "rows",
        };
        Ok(IndexInfo {
            rows: snapshot.live_rows,
            dim: manifest.dim,
            dtype: manifest.row_format().dtype(),
            metric: manifest.metric,
            id_kind: self.id_kind(),
            attributes: manifest.attributes.iter().map(Attribute::as_shown).collect(),
            leaves: fit.sizes.iter().filter(|size| **size > 0).count(),
            levels: snapshot.model.as_ref().map_or(0, |model| model.levels()),
            leaders: manifest.options.leaders,
            seed: manifest.options.seed,
            leaf_size: fit.leaf_sizes(),
            segments: manifest.segments.len(),
            parts: manifest.parts.len(),
            bytes: manifest.units().map(Unit::bytes).sum(),
            format_version: manifest.format_version,
            generation: manifest.generation,
            tag: manifest.tag.clone(),
            meta: manifest.meta.clone(),
            health: fit.health(),
            calibration: CalibrationInfo {
                source,
                stored_queries: calibration.queries.as_ref().map_or(0, |unit| unit.rows(arrays::VECTORS)),
                points: calibration.efforts.iter().map(point).collect(),
            },
            sources: snapshot.stored_files(0..snapshot.tables.len())?.into_iter().map(|stored| stored.file).collect(),
        })
    }
}
