//! Runs the build pipeline for a writer: on new rows, or on the index's own to compact or retrain it.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::writer::IndexWriter;
use crate::build::{Allowance, Coding, Recipe, RowSource, StoredRows, adopt_model, default_parts};
use crate::cluster::Leaders;
use crate::error::Result;
use crate::index::Fit;
use crate::model::Filer;
use crate::progress::Stage;
use crate::store::{Manifest, Span};

impl IndexWriter {
    /// Drops dead rows and merges files. It trains a new tree if [`Health::retrain_due`](crate::Health) says so, or if a
    /// centroid would be left with none of its rows. No id changes. The space comes back at the commit.
    pub fn compact(&mut self) -> Result<()> {
        let is_due = self.pending.with_lists(|whole| Ok(Fit::of(whole).health().retrain_due))?;
        self.compact_with(is_due || self.has_abandoned_leaf()?)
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
    /// If it had links, it gets new ones.
    pub(super) fn rebuilt(&mut self, drop_dead: bool, retrain: bool) -> Result<Manifest> {
        self.filer = None;
        let mut manifest = self.recoded(drop_dead, retrain)?;
        if self.pending.manifest.linked_rows() > 0 && manifest.live_rows() > 0 {
            self.link(&mut manifest, None)?;
        }
        Ok(manifest)
    }

    fn recoded(&self, drop_dead: bool, retrain: bool) -> Result<Manifest> {
        let (pending, none) = (&self.pending, RoaringBitmap::new());
        let mut manifest = pending.manifest.clone();
        manifest.segments.clear();
        manifest.drop_links();
        let (row_source, dead) =
            if drop_dead { (StoredRows::live(pending), &none) } else { (StoredRows::all(pending), &pending.dead) };
        if drop_dead {
            (manifest.parts, manifest.tables, manifest.deleted) = Default::default();
            manifest.format = self.format_for_live_rows()?;
            self.keep_live_in_place(&mut manifest)?;
        }
        manifest.upkeep.purged_rows = manifest.dead_rows();
        let Some(mut model) = pending.model.clone().filter(|_| row_source.rows() > 0) else {
            manifest.model.take_if(|_| manifest.options.leaders != Leaders::Given);
            manifest.calibration.plain.efforts.clear();
            return Ok(manifest);
        };
        if retrain && manifest.options.leaders == Leaders::Given {
            manifest.options.leaders = Leaders::Kmeans;
        }
        let recipe = retrain
            .then(|| Recipe::new(manifest.options, manifest.dim, row_source.rows(), self.len(), None))
            .transpose()?;
        let leaves = recipe.map_or(model.leaves(), |recipe| recipe.shape.leaves);
        let allowance = Allowance::new(&self.resources, &row_source, leaves, recipe.as_ref())?;
        let steps = self.steps();
        steps.require_space(&manifest, self.len(), false)?;
        if drop_dead {
            steps.require_space(&manifest, self.len() - manifest.stored_rows() as usize, true)?;
            manifest.tables.push(steps.table(0..pending.live_rows, allowance.spare).copy(
                pending,
                0..pending.tables.len(),
                true,
            )?);
        }
        if let Some(recipe) = &recipe {
            let unit;
            (model, unit) = steps.train(&manifest, (&row_source, dead), recipe, &allowance)?;
            adopt_model(&mut manifest, unit, recipe, pending.live_rows);
        }
        let (filer, leaf_size) = (&Filer::new(model)?, manifest.leaf_size());
        let coding = Coding {
            row_source: &row_source,
            format: manifest.format.clone(),
            filer,
            leaf_size,
            first_row: 0,
            first_unseen: Some((row_source.rows() as u64).saturating_sub(manifest.unseen_rows())),
            dead,
            skip_invalid: false,
            allowance: &allowance,
        };
        self.encode_into(&mut manifest, &coding, drop_dead)?;
        self.refit(&mut manifest, recipe.as_ref(), allowance.spare / 2)?;
        Ok(manifest)
    }

    /// Gives a manifest with no parts those of the live rows that are read in place. None of the rows is copied.
    fn keep_live_in_place(&self, manifest: &mut Manifest) -> Result<()> {
        let (pending, Some(in_place)) = (&self.pending, &self.pending.in_place) else { return Ok(()) };
        for part in pending.manifest.parts_in_place() {
            let rows = pending.live_before(part.rows.start)..pending.live_before(part.rows.end);
            if !rows.is_empty() {
                let fill = |unit: &mut _| in_place.write_live(part.rows.clone(), unit, &self.resources);
                manifest.parts.push(Span { rows, unit: self.steps().unit("part", 0, fill)? });
            }
        }
        if manifest.parts.is_empty() {
            manifest.set_source(None);
        }
        Ok(())
    }

    /// Adds one segment to the manifest, and with `copy` parts for the rows that have none. Returns the rows skipped.
    pub(super) fn encode_into(
        &self,
        manifest: &mut Manifest,
        coding: &Coding<'_>,
        copy: bool,
    ) -> Result<RoaringBitmap> {
        let meter = self.resources.begin(Stage::Encode, coding.row_source.rows() as u64);
        let (first_segment, mut skipped) = (manifest.segments.len(), RoaringBitmap::new());
        let placed = manifest.stored_rows().saturating_sub(coding.first_row) as usize;
        let sides = |range: Range<usize>| [range.start..range.end.min(placed), range.start.max(placed)..range.end];
        for range in default_parts(coding.row_source).into_iter().flat_map(sides).filter(|range| !range.is_empty()) {
            let copy = copy && range.start >= placed;
            let rows = coding.first_row + range.start as u64..coding.first_row + range.end as u64;
            let encoded = self.steps().encode(coding, range, 0, copy, &meter)?;
            manifest.parts.extend(encoded.part.map(|unit| Span { rows: rows.clone(), unit }));
            manifest.segments.push(Span { rows, unit: encoded.codes });
            skipped |= encoded.skipped;
        }
        coding.filer.model.require_sound()?;
        self.merge_segments(manifest, first_segment, coding.filer.model.leaves(), &RoaringBitmap::new())?;
        Ok(skipped)
    }
}
