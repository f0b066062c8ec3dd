//! Describes an index.

use std::collections::BTreeMap;

use serde::Serialize;

use super::fit::{Fit, Health};
use super::handle::Index;
use crate::cluster::Leaders;
use crate::dtype::{EmbeddingDtype, Store};
use crate::error::Result;
use crate::id::IdKind;
use crate::metric::Metric;
use crate::source::SourceFile;
use crate::storage::Fetcher;
use crate::store::{Attribute, Snapshot, Unit, UsualEffort, arrays};

/// The most bars of a histogram, which is to fit on a screen with the rest of a description.
const BARS: u64 = 12;

/// The facts of one commit. `ecp info --format json` prints this.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// Live rows.
    pub rows: u64,
    /// Values in a row, or bits under `hamming`.
    pub dim: usize,
    /// The type in which rows are stored, or f32 if they are rounded.
    pub dtype: EmbeddingDtype,
    /// How rows are stored.
    pub store: Store,
    /// See [`Index::recall_ceiling`].
    pub recall_ceiling: Option<f64>,
    /// See [`Index::default_recall`].
    pub default_recall: f64,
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
    /// Live rows that have links, since they were there when the index was [optimized](crate::IndexWriter::optimize).
    pub linked_rows: u64,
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
    /// The files and folders from which rows are read in place. An index that holds all its rows has none.
    pub in_place: Vec<String>,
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

impl LeafSizes {
    fn of(snapshot: &Snapshot, fit: &Fit<'_>) -> Self {
        let target = snapshot.manifest.model.as_ref().map_or(0, |model| model.leaf_size);
        let mut sizes: Vec<u64> = fit.sizes.iter().copied().filter(|size| *size > 0).collect();
        sizes.sort_unstable();
        let (Some(&min), Some(&max)) = (sizes.first(), sizes.last()) else {
            return Self { target, ..Self::default() };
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
        Self { target, min, median: sizes[sizes.len() / 2], max, histogram }
    }
}

impl Index {
    /// Describes this commit.
    pub fn info(&self) -> Result<IndexInfo> {
        let _memory = self.reserve(0, "describe this index")?;
        let snapshot = self.snapshot();
        let (manifest, fit) = (&snapshot.manifest, Fit::of(snapshot));
        // Measuring would download much of a large remote index.
        let is_far = |fetcher: &Fetcher| 2 * manifest.units().map(Unit::bytes).sum::<u64>() > fetcher.lasting_bytes();
        let calibration =
            if snapshot.distant().is_some_and(is_far) { &manifest.calibration } else { self.measured_calibration()? };
        let point =
            |usual: &UsualEffort| CalibrationPoint { recall: usual.recall, effort: usual.effort.ceil() as usize };
        let source = match (&calibration.queries, calibration.plain.efforts.is_empty()) {
            (_, true) => "none",
            (Some(_), _) => "queries",
            (None, _) => "rows",
        };
        Ok(IndexInfo {
            rows: snapshot.live_rows,
            dim: manifest.dim,
            dtype: manifest.row_format().dtype(),
            store: self.store(),
            recall_ceiling: self.recall_ceiling(),
            default_recall: self.default_recall(),
            metric: manifest.metric,
            id_kind: self.id_kind(),
            attributes: manifest.attributes.iter().map(Attribute::as_shown).collect(),
            leaves: fit.sizes.iter().filter(|size| **size > 0).count(),
            levels: snapshot.model.as_ref().map_or(0, |model| model.levels()),
            leaders: manifest.options.leaders,
            seed: manifest.options.seed,
            leaf_size: LeafSizes::of(snapshot, &fit),
            linked_rows: snapshot.live_before(manifest.linked_rows()),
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
                points: calibration.linked.as_ref().unwrap_or(&calibration.plain).efforts.iter().map(point).collect(),
            },
            sources: snapshot.stored_files(0..snapshot.tables.len())?.into_iter().map(|stored| stored.file).collect(),
            in_place: self.files_in_place()?.iter().map(|path| path.to_string_lossy().into_owned()).collect(),
        })
    }
}
