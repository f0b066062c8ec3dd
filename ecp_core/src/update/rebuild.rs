//! Runs the build pipeline for a writer: on new rows, or on the index's own to compact or retrain it.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::writer::IndexWriter;
use crate::build::{Allowance, Encoding, Feed, Recipe, StoredRows, TableWriter, calibrate, default_parts, train};
use crate::cluster::Leaders;
use crate::error::Result;
use crate::model::{Filer, Model};
use crate::progress::Stage;
use crate::quant::layout_of;
use crate::search::Fit;
use crate::store::{Manifest, ModelEntry, Span, write_model};

/// Rows to give codes.
pub(super) struct Coding<'a> {
    pub(super) feed: &'a dyn Feed,
    pub(super) filer: &'a Filer,
    pub(super) first_row: u64,
    pub(super) dead: &'a RoaringBitmap,
    pub(super) skip_invalid: bool,
    /// Whether the rows are to be stored too.
    pub(super) copy: bool,
}

impl IndexWriter {
    /// Drops dead rows and merges files; and trains a new tree if [`Health::retrain_due`](crate::Health) says so.
    /// No id changes. The space comes back at the commit.
    pub fn compact(&mut self) -> Result<()> {
        self.compact_with(Fit::of(&self.pending).health().retrain_due)
    }

    /// Compacts, and trains a new tree whether or not that is due. Centroids that the caller gave are replaced.
    pub fn retrain(&mut self) -> Result<()> {
        self.compact_with(true)
    }

    fn compact_with(&mut self, retrain: bool) -> Result<()> {
        self.change(|writer| {
            let (drop_dead, manifest) = (!writer.pending.dead.is_empty(), writer.pending.manifest.clone());
            let manifest = if drop_dead || (retrain && !writer.is_empty()) {
                writer.rebuilt(drop_dead, retrain)?
            } else {
                manifest
            };
            Ok((writer.merged_fully(manifest)?, ()))
        })
    }

    /// The pending index with new codes: with `drop_dead` for a copy of its live rows, and with `retrain` by a new tree.
    pub(super) fn rebuilt(&mut self, drop_dead: bool, retrain: bool) -> Result<Manifest> {
        self.filer = None;
        let (pending, none) = (&self.pending, RoaringBitmap::new());
        let mut manifest = Manifest { segments: Vec::new(), ..pending.manifest.clone() };
        let (feed, dead) =
            if drop_dead { (StoredRows::live(pending), &none) } else { (StoredRows::all(pending), &pending.dead) };
        if drop_dead {
            (manifest.parts, manifest.tables, manifest.deleted) = Default::default();
        }
        let Some(model) = pending.model.clone().filter(|_| feed.rows() > 0) else {
            manifest.model.take_if(|_| manifest.options.leaders != Leaders::Given);
            return Ok(manifest);
        };
        if retrain && manifest.options.leaders == Leaders::Given {
            manifest.options.leaders = Leaders::Kmeans;
        }
        let recipe =
            retrain.then(|| Recipe::new(manifest.options, manifest.dim, feed.rows(), self.len(), None)).transpose()?;
        let leaves = recipe.map_or(model.leaves(), |recipe| recipe.shape.leaves);
        let allowance = Allowance::new(&self.resources, &feed, leaves, recipe.as_ref())?;
        self.root().require_space(
            (self.len() * (usize::from(drop_dead) * feed.row_bytes() + layout_of(manifest.dim).code_bytes() + 16))
                as u64,
        )?;
        if drop_dead {
            let (name, rows) = (self.next_name("table"), 0..pending.live_rows);
            let table = TableWriter {
                root: self.root(),
                name,
                plan: 0,
                rows,
                memory: allowance.spare,
                resources: &self.resources,
            };
            manifest.tables.push(table.copy(pending, 0..pending.tables.len(), true)?);
        }
        let model = recipe
            .as_ref()
            .map_or(Ok(model), |recipe| self.train_into(&mut manifest, &feed, dead, recipe, &allowance))?;
        let coding = Coding {
            feed: &feed,
            filer: &Filer::new(model)?,
            first_row: 0,
            dead,
            skip_invalid: false,
            copy: drop_dead,
        };
        self.encode_into(&mut manifest, &coding, &allowance)?;
        calibrate(self.root(), &mut manifest, recipe.as_ref(), allowance.spare / 2, &self.resources)?;
        Ok(manifest)
    }

    /// Trains a model on `feed`, and makes it the manifest's.
    pub(super) fn train_into(
        &self,
        manifest: &mut Manifest,
        feed: &dyn Feed,
        dead: &RoaringBitmap,
        recipe: &Recipe,
        allowance: &Allowance,
    ) -> Result<Arc<Model>> {
        let (model, _) = train(feed, dead, manifest.metric, recipe, (allowance, &self.resources), self.root())?;
        let mut unit = self.create_unit("model")?;
        write_model(&mut unit, &model)?;
        let (trained_rows, rows_read) = ((feed.rows() as u64 - dead.len()).max(1), manifest.rows_read);
        manifest.model =
            Some(ModelEntry { unit: unit.finish()?, leaf_size: recipe.leaf_size, trained_rows, rows_read, skew: 1.5 });
        Ok(Arc::new(model))
    }

    /// Adds one segment to the manifest, and with `copy` the parts that it covers. Returns the rows skipped.
    pub(super) fn encode_into(
        &self,
        manifest: &mut Manifest,
        coding: &Coding<'_>,
        allowance: &Allowance,
    ) -> Result<RoaringBitmap> {
        let Coding { feed, filer, first_row, dead, skip_invalid, copy } = *coding;
        let (resources, root, leaf_size) =
            (&self.resources, self.root(), manifest.model.as_ref().map_or(1, |model| model.leaf_size));
        let encoding = Encoding { feed, filer, leaf_size, first_row, dead, skip_invalid, allowance, resources, root };
        let (meter, first_segment, mut skipped) =
            (resources.begin(Stage::Encode, feed.rows() as u64), manifest.segments.len(), RoaringBitmap::new());
        for range in default_parts(feed) {
            let (mut part, mut segment) =
                (copy.then(|| self.create_unit("part")).transpose()?, self.create_unit("segment")?);
            let rows = first_row + range.start as u64..first_row + range.end as u64;
            skipped.extend(encoding.run(range, part.as_mut(), &mut segment, &meter)?);
            manifest
                .parts
                .extend(part.map(|part| part.finish()).transpose()?.map(|unit| Span { rows: rows.clone(), unit }));
            manifest.segments.push(Span { rows, unit: segment.finish()? });
        }
        self.merge_segments(manifest, first_segment, filer.model.leaves(), &RoaringBitmap::new())?;
        Ok(skipped)
    }
}
