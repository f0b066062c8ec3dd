//! The steps that make an index's units: tables, the tree, parts and codes, segments, and the calibration.
//!
//! A local build, a staged build and a writer all run these, and differ only in the rows and in how units are named.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::allowance::{Allowance, SLACK};
use super::clusters::cluster;
use super::encode::Coding;
use super::merge::{Merge, Run};
use super::recipe::Recipe;
use super::row_source::RowSource;
use super::train::train;
use crate::budget::MIB;
use crate::calibrate::{Calibrator, rounding_loss};
use crate::error::Result;
use crate::index::Fit;
use crate::model::Model;
use crate::progress::{Meter, Resources};
use crate::quant::layout_of;
use crate::storage::{Access, Root};
use crate::store::{
    Accesses, Maker, Manifest, ModelEntry, Snapshot, TableWriter, Unit, UnitWriter, unit_name, write_centroids,
    write_model, write_rows,
};

/// What a code takes on disk besides its bits: its three words, and its share of the empty ends of lists.
const CODE_OVERHEAD: usize = 16;
/// What a calibrating thread holds, and besides for each leaf.
pub(crate) const CALIBRATION_BYTES_PER_THREAD: usize = 4 * MIB;
const CALIBRATION_BYTES_PER_LEAF: usize = 128;
/// The skew that a tree counts as having until it is calibrated. Trained trees measure about this.
const USUAL_SKEW: f64 = 1.5;

/// How new units get their names.
#[derive(Clone, Copy)]
pub(crate) enum Naming<'a> {
    /// By their task, so that a retry finds its work. `plan` is the fingerprint that they carry.
    Planned { generation: u64, plan: u64 },
    /// In turn.
    Counted { generation: u64, next: &'a Cell<usize> },
}

#[derive(Clone, Copy)]
pub(crate) struct Steps<'a> {
    pub(crate) root: &'a Root,
    pub(crate) resources: &'a Resources,
    pub(crate) naming: Naming<'a>,
    /// Whether each unit is made durable as it is finished, as a task's must be. Otherwise the commit does that.
    pub(crate) sync: bool,
    /// Whether this process has written, or checked, every unit of the index.
    pub(crate) all_its_own: bool,
}

/// The units made of a run of rows.
pub(crate) struct Encoded {
    pub(crate) part: Option<Unit>,
    pub(crate) codes: Unit,
    pub(crate) skipped: RoaringBitmap,
}

impl<'a> Steps<'a> {
    fn name(&self, kind: &str, task: usize) -> (String, u64) {
        match self.naming {
            Naming::Planned { generation, plan } => (unit_name(kind, generation, Maker::Build, task), plan),
            Naming::Counted { generation, next } => {
                (unit_name(kind, generation, Maker::Writer, next.replace(next.get() + 1)), 0)
            }
        }
    }

    /// Makes a unit of whatever `fill` writes into it.
    pub(crate) fn unit(
        &self,
        kind: &str,
        task: usize,
        fill: impl FnOnce(&mut UnitWriter) -> Result<()>,
    ) -> Result<Unit> {
        let mut unit = self.create(kind, task)?;
        fill(&mut unit)?;
        unit.finish_with(self.sync)
    }

    fn create(&self, kind: &str, task: usize) -> Result<UnitWriter> {
        let (name, plan) = self.name(kind, task);
        UnitWriter::create(self.root, name, plan)
    }

    /// Refuses to code `rows` rows, and with `copy` to store them, if the disk has no room.
    pub(crate) fn require_space(&self, manifest: &Manifest, rows: usize, copy: bool) -> Result<()> {
        let each =
            usize::from(copy) * manifest.row_format().bytes() + layout_of(manifest.dim).code_bytes() + CODE_OVERHEAD;
        self.root.require_space(rows as u64 * each as u64)
    }

    /// A writer of the ids and attributes of `rows`, which may use `memory` to sort ids.
    pub(crate) fn table(&self, rows: Range<u64>, memory: usize) -> TableWriter<'a> {
        let (name, plan) = self.name("table", 0);
        TableWriter { root: self.root, name, plan, rows, memory, resources: self.resources }
    }

    /// Records rows that were live as dead.
    pub(crate) fn bury(&self, manifest: &mut Manifest, task: usize, rows: &RoaringBitmap) -> Result<()> {
        if !rows.is_empty() {
            manifest.deleted.push(self.unit("deleted", task, |unit| write_rows(unit, rows))?);
        }
        Ok(())
    }

    /// Trains a tree on the rows that are not `dead`, and stores it.
    pub(crate) fn train(
        &self,
        manifest: &Manifest,
        (row_source, dead): (&dyn RowSource, &RoaringBitmap),
        recipe: &Recipe,
        allowance: &Allowance,
    ) -> Result<(Arc<Model>, Unit)> {
        if recipe.exact {
            let (model, labels, centroids) =
                cluster((row_source, dead), manifest.metric, recipe, (allowance, self.resources), self.root)?;
            let fill =
                |unit: &mut _| write_model(unit, &model).and_then(|()| write_centroids(unit, &centroids, &labels));
            return self.unit("model", 0, fill).map(|unit| (model.clone(), unit));
        }
        let _memory = self.resources.pool().hold(allowance.training_bytes);
        let (model, _) = train(row_source, dead, manifest.metric, recipe, (allowance, self.resources), self.root)?;
        let unit = self.unit("model", 0, |unit| write_model(unit, &model))?;
        Ok((Arc::new(model), unit))
    }

    /// Codes `rows`, and with `copy` stores them. The part appears last, as the receipt of both.
    pub(crate) fn encode(
        &self,
        coding: &Coding<'_>,
        rows: Range<usize>,
        task: usize,
        copy: bool,
        meter: &Meter<'_>,
    ) -> Result<Encoded> {
        let _memory = self.resources.pool().hold(coding.allowance.encoding_bytes);
        let (mut part, mut codes) = (copy.then(|| self.create("part", task)).transpose()?, self.create("codes", task)?);
        let skipped: RoaringBitmap =
            coding.run((self.root, self.resources), rows, part.as_mut(), &mut codes, meter)?.into_iter().collect();
        part.iter_mut().filter(|_| !skipped.is_empty()).try_for_each(|part| write_rows(part, &skipped))?;
        let codes = codes.finish_with(self.sync)?;
        Ok(Encoded { part: part.map(|part| part.finish_with(self.sync)).transpose()?, codes, skipped })
    }

    /// Joins the codes that `units` hold under `leaves` into one segment, without those of `dead` rows. `held` is the
    /// memory that the caller is using.
    pub(crate) fn merge(
        &self,
        units: &[Unit],
        (dim, leaf_size, leaves): (usize, usize, Range<u32>),
        dead: &RoaringBitmap,
        task: usize,
        held: usize,
    ) -> Result<Unit> {
        let least = held + Merge::BYTES_PER_LEAF * leaves.len() + Merge::BYTES_PER_THREAD + SLACK;
        let most = least.saturating_add((self.resources.thread_count() - 1).saturating_mul(Merge::BYTES_PER_THREAD));
        let memory = self.resources.pool().reserve_up_to(least, most, "merge the codes")?;
        let threads = 1 + (memory.bytes() - least) / Merge::BYTES_PER_THREAD;
        let merge = Merge {
            layout: layout_of(dim),
            leaves,
            leaf_size,
            dead,
            threads,
            resources: self.resources,
            reports: true,
        };
        let runs = units.iter().map(|unit| Run::stored(self.root, unit)).collect::<Result<Vec<_>>>()?;
        self.unit("segment", task, |unit| merge.write(&runs, unit))
    }

    /// Fits the stopping rule to the manifest's rows and stored queries, in `spare` bytes. `recipe` is that of a tree
    /// trained just now.
    pub(crate) fn calibrate(&self, manifest: &mut Manifest, recipe: Option<&Recipe>, spare: usize) -> Result<()> {
        if recipe.is_some() {
            self.even_out(manifest)?;
        }
        let links = std::mem::take(&mut manifest.links);
        let (snapshot, threads) = self.open_for_trials(manifest, spare)?;
        let trained_on = &|row| recipe.is_some_and(|recipe| recipe.samples(row));
        manifest.calibration =
            Calibrator { snapshot: &snapshot, trained_on, threads, resources: self.resources }.run(false)?;
        manifest.calibration.rounding_loss = rounding_loss(&snapshot, &manifest.calibration, threads, self.resources)?;
        if let Some(model) = manifest.model.as_mut().filter(|_| recipe.is_some()) {
            model.skew = Fit::of(&snapshot).skew();
        }
        drop(snapshot);
        manifest.links = links;
        self.calibrate_links(manifest, spare)
    }

    /// The same for searches that follow the manifest's links, if it has any. The rest of the fit must be there.
    pub(crate) fn calibrate_links(&self, manifest: &mut Manifest, spare: usize) -> Result<()> {
        if !manifest.links.is_empty() {
            let (snapshot, threads) = self.open_for_trials(manifest, spare)?;
            let calibrator =
                Calibrator { snapshot: &snapshot, trained_on: &|_| false, threads, resources: self.resources };
            manifest.calibration.linked = Some(calibrator.run_linked()?);
        }
        Ok(())
    }

    /// Also returns the threads that can search it in `spare` bytes.
    fn open_for_trials(&self, manifest: &Manifest, spare: usize) -> Result<(Snapshot, usize)> {
        // Mapped pages count as resident, and the threads need the last quarter.
        let (mut accesses, mappable) = (Accesses::unmapped(manifest), spare as u64 * 3 / 4);
        if manifest.segments.iter().map(|segment| segment.unit.bytes()).sum::<u64>() < mappable {
            accesses.codes = Access::Mapped;
        }
        if Calibrator::maps_rows(manifest) && manifest.units().map(Unit::bytes).sum::<u64>() < mappable {
            accesses.rows = Access::Mapped;
        }
        let snapshot = Snapshot::open(self.root, manifest.clone(), &accesses, None)?;
        if self.all_its_own {
            snapshot.assume_sound();
        }
        let each_thread = CALIBRATION_BYTES_PER_THREAD + CALIBRATION_BYTES_PER_LEAF * snapshot.leaves();
        let threads = snapshot.threads_to_search(self.resources.thread_count()).min(1 + spare / 4 / each_thread);
        Ok((snapshot, threads))
    }
}

/// Makes the tree in `unit`, which was trained just now on `trained_rows` live rows, the manifest's.
pub(crate) fn adopt_model(manifest: &mut Manifest, unit: Unit, recipe: &Recipe, trained_rows: u64) {
    let (leaf_size, rows_read) = (recipe.leaf_size, manifest.rows_read);
    manifest.model =
        Some(ModelEntry { unit, leaf_size, trained_rows: trained_rows.max(1), rows_read, skew: USUAL_SKEW });
}
