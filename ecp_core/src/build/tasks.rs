//! The tasks of a planned build that follow training: encode, merge and commit.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde::Serialize;

use super::allowance::{Allowance, SLACK};
use super::encode::Coding;
use super::encoding::centre_on_tree;
use super::input::warn_of_skipped;
use super::plan::PlannedBuild;
use super::row_source::RowSource;
use super::steps::{CALIBRATION_BYTES_PER_THREAD, Steps, adopt_model};
use crate::error::{Result, invalid};
use crate::formats::SCOUTS;
use crate::model::Filer;
use crate::parallel;
use crate::progress::Stage;
use crate::store::{Folder, PLAN_FILE, Span, Unit, read_dead, read_space};

/// What a calibration holds for each leaf, besides the tree.
const DIRECTORY_BYTES_PER_LEAF: usize = 64;

/// What a build did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BuildSummary {
    /// Rows in the index.
    pub rows: u64,
    /// Invalid rows that were skipped.
    pub skipped: u64,
    /// Rows left out because another had the same id.
    pub duplicates: u64,
    /// Rows that an earlier, interrupted run had already stored.
    pub resumed: u64,
    /// The number of the commit.
    pub generation: u64,
}

impl PlannedBuild {
    /// Runs `read`, which looks at what a task made, for each of so many `tasks`. In a bucket, several wait at once.
    pub(super) fn for_each_task<T: Send>(
        &self,
        tasks: usize,
        read: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::map(if self.root.is_remote() { SCOUTS } else { 1 }, tasks, read)
    }

    /// The units that `step` should have made.
    pub(super) fn require_all(&self, kind: &str, tasks: Range<usize>, step: &str) -> Result<Vec<Unit>> {
        self.for_each_task(tasks.len(), |at| self.require(kind, tasks.start + at, step))
    }

    /// Stores and codes `parts`.
    pub(super) fn encode(
        &self,
        steps: &Steps<'_>,
        parts: &[usize],
        row_source: &dyn RowSource,
        filer: &Filer,
        allowance: &Allowance,
    ) -> Result<()> {
        let (plan, dead) = (&self.plan, &self.dead()?);
        let (leaf_size, skip_invalid) = (plan.recipe.leaf_size, plan.skip_invalid);
        let mut format = plan.manifest.format.clone();
        centre_on_tree(&mut format, &filer.model.space, plan.recipe.rows as u64);
        let coding = Coding {
            row_source,
            format,
            filer,
            leaf_size,
            first_row: 0,
            first_unseen: None,
            dead,
            skip_invalid,
            allowance,
        };
        let meter = steps.resources.begin(Stage::Encode, parts.iter().map(|part| plan.parts[*part].len() as u64).sum());
        parts.iter().try_for_each(|&part| match plan.manifest.source {
            Some(_) => steps.encode_in_place(&coding, plan.parts[part].clone(), part, &meter),
            None => steps.encode(&coding, plan.parts[part].clone(), part, true, &meter).map(drop),
        })
    }

    /// Joins the codes of every part, for the share of the leaves that `task` has among `tasks`. One part's codes are
    /// joined already.
    pub(super) fn merge(&self, steps: &Steps<'_>, task: usize, tasks: Range<usize>) -> Result<()> {
        if self.plan.parts.len() == 1 || self.find("segment", task).is_some() {
            return Ok(());
        }
        let codes = self.require_all("codes", 0..self.plan.parts.len(), "encode")?;
        let leaves = self.read_model(&self.require("model", 0, "encode")?)?.strays() as usize + 1;
        let first_leaf = |task: usize| (leaves * (task - tasks.start) / tasks.len()) as u32;
        let share = (self.plan.manifest.dim, self.plan.recipe.leaf_size, first_leaf(task)..first_leaf(task + 1));
        steps.merge(&codes, share, &RoaringBitmap::new(), task, 0).map(drop)
    }

    /// Calibrates and publishes. `merges` are the tasks that the merge was cut into.
    pub(super) fn commit(&self, steps: &Steps<'_>, folder: &mut Folder, merges: Range<usize>) -> Result<BuildSummary> {
        let (mut manifest, recipe, resources) = (self.plan.manifest.clone(), &self.plan.recipe, steps.resources);
        for (rows, unit) in self.plan.parts.iter().zip(self.require_all("part", 0..self.plan.parts.len(), "encode")?) {
            manifest.parts.push(Span { rows: rows.start as u64..rows.end as u64, unit });
        }
        let (rows, duplicates) = (0..manifest.stored_rows(), manifest.dead_rows());
        let segments = match self.plan.parts.len() {
            1 => vec![self.require("codes", 0, "encode")?],
            _ => self.require_all("segment", merges, "merge")?,
        };
        manifest.segments = segments.into_iter().map(|unit| Span { rows: rows.clone(), unit }).collect();
        let skipped = read_dead(&self.root, manifest.parts.iter().map(|part| &part.unit))?;
        steps.bury(&mut manifest, 1, &skipped)?;
        let (unit, live) = (self.require("model", 0, "encode")?, manifest.live_rows());
        if live == 0 {
            return Err(invalid!("every row of the input is invalid, so there is nothing to index"));
        }
        if manifest.format.rounding().is_some() {
            let space = read_space(&self.root, &unit, &manifest)?;
            centre_on_tree(&mut manifest.format, &space, recipe.rows as u64);
        }
        let model = unit.bytes() as usize + DIRECTORY_BYTES_PER_LEAF * recipe.shape.leaves;
        adopt_model(&mut manifest, unit, recipe, live);
        manifest.staged = self.plan.staged;
        manifest.generation = folder.next_generation().max(manifest.generation);
        let least = model + SLACK + CALIBRATION_BYTES_PER_THREAD;
        let memory = resources.pool().reserve_up_to(least, usize::MAX, "calibrate the index")?;
        steps.calibrate(&mut manifest, Some(recipe), memory.bytes() - least)?;
        // The units are known only by their own receipts, and a damaged one must not cost the index that is here.
        folder.check_readable(&manifest).map_err(|_| {
            let plan = self.root.name_of(PLAN_FILE);
            invalid!("{}: a finished stage is damaged; remove {}, and build again", self.root, plan.display())
        })?;
        resources.check_cancelled()?;
        folder.publish(&manifest)?;
        // The index is safe, and the next writer removes a plan that lingers.
        let _ = folder.remove_plan();
        folder.sweep(|_| false);
        warn_of_skipped(skipped.len());
        Ok(BuildSummary { rows: live, skipped: skipped.len(), duplicates, resumed: 0, generation: manifest.generation })
    }
}
