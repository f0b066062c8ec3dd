//! The steps of a planned build that follow training: encode, merge and commit.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::builder::BuildSummary;
use super::encode::Encoding;
use super::feed::Feed;
use super::merge::{Merge, Run};
use super::plan::{Blueprint, Job};
use super::steps::calibrate;
use crate::budget::MIB;
use crate::error::{Result, invalid};
use crate::model::Filer;
use crate::progress::{Meter, Resources};
use crate::quant::layout_of;
use crate::store::{Folder, ModelEntry, Span, read_dead, write_rows};

impl Job {
    /// Stores and codes one part. Its vectors appear last, as the receipt.
    pub(super) fn encode(
        &self,
        part: usize,
        feed: &dyn Feed,
        filer: &Filer,
        (allowance, resources): (&Allowance, &Resources),
        meter: &Meter<'_>,
        sync: bool,
    ) -> Result<()> {
        let (dead, Blueprint { recipe, skip_invalid, .. }) = (self.dead()?, &self.plan);
        let encoding = Encoding {
            feed,
            filer,
            leaf_size: recipe.leaf_size,
            first_row: 0,
            dead: &dead,
            skip_invalid: *skip_invalid,
            allowance,
            resources,
            root: &self.root,
        };
        let (mut vectors, mut codes) = (self.create("part", part)?, self.create("codes", part)?);
        let skipped = encoding.run(self.plan.parts[part].clone(), Some(&mut vectors), &mut codes, meter)?;
        if !skipped.is_empty() {
            write_rows(&mut vectors, skipped)?;
        }
        codes.finish_with(sync)?;
        vectors.finish_with(sync).map(drop)
    }

    /// Joins the codes of every part, for the share of the leaves that `task` has among `tasks`. One part's codes are joined already.
    pub(super) fn merge(&self, task: usize, tasks: Range<usize>, resources: &Resources, sync: bool) -> Result<()> {
        if self.plan.parts.len() == 1 || self.find("segment", task).is_some() {
            return Ok(());
        }
        let runs =
            (0..self.plan.parts.len()).map(|part| Run::stored(&self.root, &self.require("codes", part, "encode")?));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let leaves = self.stored_model()?.map_or(0, |model| model.leaves());
        let first_leaf = |task: usize| (leaves * (task - tasks.start) / tasks.len()) as u32;
        let spare = resources.budget().require(40 * leaves + Merge::BYTES_PER_THREAD + 8 * MIB, "merge the codes")?;
        let merge = Merge {
            layout: layout_of(self.plan.manifest.dim),
            leaves: first_leaf(task)..first_leaf(task + 1),
            leaf_size: self.plan.recipe.leaf_size,
            dead: &RoaringBitmap::new(),
            threads: resources.thread_count().min(1 + spare / 2 / Merge::BYTES_PER_THREAD),
            resources,
            reports: true,
        };
        let mut unit = self.create("segment", task)?;
        merge.write(&runs, &mut unit)?;
        unit.finish_with(sync).map(drop)
    }

    /// Calibrates and publishes. `merges` are the tasks that the merge was cut into.
    pub(super) fn commit(
        &self,
        folder: &mut Folder,
        merges: Range<usize>,
        resources: &Resources,
    ) -> Result<BuildSummary> {
        let (mut manifest, recipe) = (self.plan.manifest.clone(), &self.plan.recipe);
        for (number, rows) in self.plan.parts.iter().enumerate() {
            manifest
                .parts
                .push(Span { rows: rows.start as u64..rows.end as u64, unit: self.require("part", number, "encode")? });
        }
        let (rows, duplicates) = (0..manifest.stored_rows(), manifest.dead_rows());
        let segments = match self.plan.parts.len() {
            1 => vec![self.require("codes", 0, "encode")?],
            _ => merges.map(|task| self.require("segment", task, "merge")).collect::<Result<_>>()?,
        };
        manifest.segments = segments.into_iter().map(|unit| Span { rows: rows.clone(), unit }).collect();
        let skipped = read_dead(&self.root, manifest.parts.iter().map(|part| &part.unit))?;
        if !skipped.is_empty() {
            let mut unit = self.create("deleted", 1)?;
            write_rows(&mut unit, &skipped)?;
            manifest.deleted.push(unit.finish()?);
        }
        let (unit, live) = (self.require("model", 0, "encode")?, manifest.live_rows());
        if live == 0 {
            return Err(invalid!("every one of the {} rows is invalid, so there is nothing to index", rows.end));
        }
        let model = unit.bytes() as usize + 64 * recipe.shape.leaves;
        manifest.model = Some(ModelEntry {
            unit,
            leaf_size: recipe.leaf_size,
            trained_rows: live,
            rows_read: manifest.rows_read,
            skew: 1.0,
        });
        manifest.generation = folder.next_generation().max(manifest.generation);
        let spare = resources.budget().require(model + 12 * MIB, "calibrate the index")?;
        calibrate(&self.root, &mut manifest, Some(recipe), spare / 2, resources)?;
        resources.check_cancelled()?;
        folder.publish(&manifest)?;
        // The index is safe, and a plan that lingers matches no later build.
        let _ = folder.remove_plan();
        folder.sweep(|_| false);
        Ok(BuildSummary { rows: live, skipped: skipped.len(), duplicates, resumed: 0 })
    }
}
