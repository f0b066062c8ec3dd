//! What a build is to do, written down so that it can be resumed or shared out; and the steps that follow from it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use super::builder::{BuildSummary, IndexBuilder};
use super::encode::Encoding;
use super::feed::{Feed, SourceRows, batches};
use super::input::{Input, Vectors};
use super::merge::{Merge, Run};
use super::recipe::Recipe;
use super::table::TableWriter;
use super::train::train;
use crate::budget::MIB;
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::eval::{Calibrator, stored_queries};
use crate::fs::{self, Access};
use crate::kernel::BlockLayout;
use crate::model::{Filer, Model};
use crate::progress::{Meter, Resources};
use crate::quant::width_of;
use crate::search::Fit;
use crate::source::EmbeddingsSource;
use crate::store::{
    Accesses, Folder, MAX_ROWS, Manifest, ModelEntry, PLAN_FILE, Scalar, Snapshot, Span, Unit, UnitWriter, arrays,
    read_dead, read_model, write_model,
};
use crate::verify::damage_in;

/// Parts of about this size, but at most [`MOST_PARTS`], unless the caller says otherwise. A part is what a resumed
/// build can keep.
const PART_BYTES: u64 = 1 << 30;
const MOST_PARTS: u64 = 16;

/// Cuts the rows into about `parts` runs that split no chunk.
fn cut(feed: &dyn Feed, parts: usize) -> Vec<Range<usize>> {
    let (rows, mut cuts) = (feed.rows(), vec![0]);
    let size = (2 * MIB / feed.row_bytes()).min(rows / parts / 16).max(1);
    for batch in batches(feed, 0..rows, size) {
        if batch.end as u128 * parts as u128 >= cuts.len() as u128 * rows as u128 {
            cuts.push(batch.end);
        }
    }
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

pub(crate) fn default_parts(feed: &dyn Feed) -> Vec<Range<usize>> {
    cut(feed, (feed.rows() as u64 * feed.row_bytes() as u64).div_ceil(PART_BYTES).clamp(1, MOST_PARTS) as usize)
}

/// Writes a set of rows into a unit.
pub(crate) fn write_rows(unit: &mut UnitWriter, rows: impl IntoIterator<Item = u32>) -> Result<()> {
    let mut array = unit.appender(arrays::ROWS, Scalar::Uint32, None)?;
    rows.into_iter().try_for_each(|row| array.push(&row.to_le_bytes()))?;
    unit.close_appender(array)
}

/// Fits the manifest's curve to its rows, or to its stored queries. `recipe` is that of a tree trained just now.
pub(crate) fn calibrate(
    root: &Path,
    manifest: &mut Manifest,
    recipe: Option<&Recipe>,
    spare: usize,
    resources: &Resources,
) -> Result<()> {
    let mut accesses = Accesses::unmapped(manifest);
    if manifest.segments.iter().map(|segment| segment.unit.bytes()).sum::<u64>() < spare as u64 * 3 / 4 {
        accesses.codes = Access::Mapped;
    }
    // Mapping rows is faster than reading them, but a few thousand reranks leave a large file mostly resident.
    if manifest.units().map(Unit::bytes).sum::<u64>() < (spare as u64 * 3 / 4).min(64 << 20) {
        accesses.rows = Access::Mapped;
    }
    let snapshot = Snapshot::open(root, manifest.clone(), &accesses, None)?;
    let queries = manifest.calibration.queries.as_ref().map(|unit| stored_queries(&snapshot, unit)).transpose()?;
    let calibrator = Calibrator {
        snapshot: &snapshot,
        queries: queries.as_deref().unwrap_or_default(),
        trained_on: &|row| recipe.is_some_and(|recipe| recipe.samples(row)),
        threads: resources.thread_count().min(1 + spare / 4 / (4 * MIB + 128 * snapshot.leaves())),
        resources,
    };
    (manifest.calibration.ease, manifest.calibration.curves) = calibrator.run()?;
    manifest.calibration.rows = snapshot.live_rows;
    if let Some(model) = manifest.model.as_mut().filter(|_| recipe.is_some()) {
        model.skew = Fit::of(&snapshot).skew();
    }
    Ok(())
}

/// The contents of the plan file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Blueprint {
    /// Of the input and the options. It is 0 if the input is not in files, and then nothing is resumed.
    pub(super) fingerprint: u64,
    /// The manifest to commit, so far: everything but the model, the parts and the codes.
    pub(super) manifest: Manifest,
    pub(super) recipe: Recipe,
    pub(super) parts: Vec<Range<usize>>,
    pub(super) skip_invalid: bool,
    pub(super) files: Vec<PathBuf>,
    pub(super) dataset: String,
    pub(super) files_fingerprint: Option<u64>,
}

/// A build that has been planned.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) root: PathBuf,
    pub(super) plan: Blueprint,
}

impl Job {
    /// Checks everything that can be checked before work begins, then claims the folder and plans the build, or takes
    /// up the same plan if it is there.
    pub(super) fn begin(
        builder: &IndexBuilder,
        input: &Input<'_>,
        feed: &dyn Feed,
        root: &Path,
        parts: Option<usize>,
    ) -> Result<(Self, Folder, Allowance)> {
        let (options, rows, dim, resources) = (builder.checked_options()?, feed.rows(), feed.dim(), &builder.resources);
        check_rows(builder, input, feed)?;
        let recipe =
            Recipe::new(options, dim, rows, rows, builder.centroids.as_ref().map(|centroids| centroids.nrows()))?;
        let allowance = Allowance::new(resources, feed, recipe.shape.leaves, Some(&recipe))?;
        let manifest = Manifest::empty(builder.metric.unwrap_or_default(), dim, feed.dtype(), options);
        let parts = parts.map_or_else(|| default_parts(feed), |parts| cut(feed, parts.min(rows)));
        let fingerprint = input.fingerprint().map_or(0, |input| {
            let centroids = builder.centroids.as_ref().and_then(|centroids| centroids.as_slice()).unwrap_or_default();
            let text = format!("{} {input} {manifest:?} {parts:?} {recipe:?}", env!("CARGO_PKG_VERSION"));
            xxhash_rust::xxh3::xxh3_64_with_seed(
                bytemuck::cast_slice(centroids),
                xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
            )
            .max(1)
        });
        let source = if let Vectors::Source(source) = input.vectors { Some(source) } else { None };
        let files = input
            .files()
            .iter()
            .map(|file| std::path::absolute(&file.path).doing("find", file.path.as_ref()))
            .collect::<Result<_>>()?;
        let (dataset, files_fingerprint) =
            source.map_or_else(Default::default, |source| (source.dataset().to_owned(), source.fingerprint()));
        let plan = Blueprint {
            fingerprint,
            manifest,
            recipe,
            parts,
            skip_invalid: input.skip_invalid,
            files,
            dataset,
            files_fingerprint,
        };

        let (folder, generation) = Folder::claim(root, builder.force)?;
        let mut job = Self { root: root.to_owned(), plan };
        job.plan.manifest.generation = generation;
        match job.take_up(&folder, input, builder, &allowance) {
            Ok(()) => Ok((job, folder, allowance)),
            Err(error) => Err(job.abandon(folder, error)),
        }
    }

    fn take_up(
        &mut self,
        folder: &Folder,
        input: &Input<'_>,
        builder: &IndexBuilder,
        allowance: &Allowance,
    ) -> Result<()> {
        let resources = &builder.resources;
        let same = |earlier: &Self| {
            (earlier.plan.fingerprint, earlier.plan.manifest.generation)
                == (self.plan.fingerprint, self.plan.manifest.generation)
        };
        let sound = |units: &[&Unit]| {
            damage_in(&self.root, units, allowance.threads, resources).map(|damage| damage.is_empty())
        };
        match Self::read(&self.root).ok().filter(|earlier| self.plan.fingerprint != 0 && same(earlier)) {
            Some(earlier) if sound(&earlier.plan.manifest.units().collect::<Vec<_>>())? => {
                let mut kept = Vec::new();
                for name in fs::list(&self.root)?
                    .into_iter()
                    .filter(|name| name.contains(&format!("-{}-b", self.plan.manifest.generation)))
                {
                    match Unit::find(&self.root, &name) {
                        Some(unit) if unit.plan == self.plan.fingerprint && unit.name == name && sound(&[&unit])? => {
                            kept.push(name)
                        }
                        _ => {
                            log::info!("{}: {name} is damaged or foreign, and will be made again", self.root.display())
                        }
                    }
                }
                folder.sweep(|name| kept.iter().any(|kept| kept == name));
                *self = earlier;
            }
            _ => {
                fs::remove(&self.root.join(PLAN_FILE))?;
                folder.sweep(|_| false);
                self.write_table(input, allowance, resources)?;
                folder.replace_file(
                    PLAN_FILE,
                    &serde_json::to_string(&self.plan).map_err(|cause| invalid!("cannot write the plan: {cause}"))?,
                )?;
            }
        }
        let Manifest { dim, .. } = self.plan.manifest;
        let missing: usize = (0..self.plan.parts.len())
            .filter(|part| self.find("part", *part).is_none())
            .map(|part| self.plan.parts[part].len())
            .sum();
        fs::require_space(
            &self.root,
            missing as u64 * (self.plan.manifest.row_bytes() + width_of(dim) / 8 + 12) as u64,
        )?;
        match &builder.centroids {
            Some(centroids) if self.find("model", 0).is_none() => self.adopt_centroids(centroids, resources),
            _ => Ok(()),
        }
    }

    fn write_table(&mut self, input: &Input<'_>, allowance: &Allowance, resources: &Resources) -> Result<()> {
        let rows = 0..self.plan.parts.last().map_or(0, |part| part.end as u64);
        let (name, plan) = (self.name("table", 0), self.plan.fingerprint);
        let writer = TableWriter { root: &self.root, name, plan, rows, memory: allowance.spare, resources };
        let (table, losers) = writer.store(input, &mut self.plan.manifest)?;
        self.plan.manifest.tables.push(table);
        if !losers.is_empty() {
            let mut unit = self.create("deleted", 0)?;
            write_rows(&mut unit, losers)?;
            self.plan.manifest.deleted.push(unit.finish()?);
        }
        Ok(())
    }

    /// Makes the model from the caller's centroids.
    fn adopt_centroids(&self, centroids: &ndarray::Array2<f32>, resources: &Resources) -> Result<()> {
        let (source, recipe) = (EmbeddingsSource::from(centroids.view()), &self.plan.recipe);
        let feed = SourceRows::new(&source, None)?;
        let allowance = Allowance::new(resources, &feed, recipe.shape.leaves, Some(recipe))?;
        let (model, labels) = train(
            &feed,
            &RoaringBitmap::new(),
            self.plan.manifest.metric,
            recipe,
            (&allowance, resources),
            &self.root,
        )?;
        let mut unit = self.create("model", 0)?;
        write_model(&mut unit, &model)?;
        unit.put(arrays::LABELS, Scalar::Uint32, None, &labels)?;
        unit.put(arrays::GIVEN, Scalar::Float32, Some(feed.dim()), centroids.as_slice().unwrap_or_default())?;
        unit.finish_with(true).map(drop)
    }

    pub(super) fn read(root: &Path) -> Result<Self> {
        let path = root.join(PLAN_FILE);
        if !path.exists() {
            let state =
                if Manifest::read(root).is_ok() { "its last build is committed" } else { "run `ecp stage plan` first" };
            return Err(EcpError::NotFound(format!("{}: no build is planned here; {state}", root.display())));
        }
        let plan = serde_json::from_slice(&std::fs::read(&path).doing("read", &path)?);
        let plan = plan.map_err(|cause| {
            invalid!("{}: the plan is damaged ({cause}); run `ecp stage plan` again", path.display())
        })?;
        Ok(Self { root: root.to_owned(), plan })
    }

    /// Clears up after `error`. An interrupted build keeps its finished parts, for the same command to resume from.
    pub(super) fn abandon(&self, folder: Folder, error: EcpError) -> EcpError {
        let resumable = self.plan.fingerprint != 0 && self.find("part", 0).is_some();
        if matches!(error, EcpError::Cancelled) && resumable {
            folder.sweep(|name| Unit::find(&self.root, name).is_some_and(|unit| unit.name == name));
        } else if !folder.in_doubt() {
            let _ = fs::remove(&self.root.join(PLAN_FILE));
            folder.sweep(|_| false);
            folder.remove_if_bare();
        }
        error
    }

    pub(super) fn name(&self, kind: &str, number: usize) -> String {
        format!("{kind}-{}-b{number}", self.plan.manifest.generation)
    }

    pub(super) fn create(&self, kind: &str, number: usize) -> Result<UnitWriter> {
        UnitWriter::create(&self.root, self.name(kind, number), self.plan.fingerprint)
    }

    /// A finished unit of this plan.
    pub(super) fn find(&self, kind: &str, number: usize) -> Option<Unit> {
        let name = self.name(kind, number);
        Unit::find(&self.root, &name).filter(|unit| unit.plan == self.plan.fingerprint && unit.name == name)
    }

    /// A unit that `step` should have made.
    pub(super) fn require(&self, kind: &str, number: usize, step: &str) -> Result<Unit> {
        self.find(kind, number).ok_or_else(|| {
            let path = self.root.join(self.name(kind, number));
            let fault =
                if path.exists() { "is foreign: it was not made for this plan. Delete it and" } else { "is missing;" };
            invalid!("{}: part {number} {fault} run `ecp stage {step} --part {number}`", path.display())
        })
    }

    pub(super) fn dead(&self) -> Result<RoaringBitmap> {
        read_dead(&self.root, &self.plan.manifest.deleted)
    }

    pub(super) fn store_model(&self, model: &Model, sync: bool) -> Result<()> {
        let mut unit = self.create("model", 0)?;
        write_model(&mut unit, model)?;
        unit.finish_with(sync).map(drop)
    }

    pub(super) fn stored_model(&self) -> Result<Option<Arc<Model>>> {
        self.find("model", 0).map(|unit| read_model(&self.root, &unit, &self.plan.manifest).map(Arc::new)).transpose()
    }

    pub(super) fn is_encoded(&self, part: usize) -> bool {
        self.find("part", part).is_some() && self.find("codes", part).is_some()
    }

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

    /// Joins the codes of every part, for share `task` of `tasks` of the leaves. One part's codes are joined already.
    pub(super) fn merge(&self, task: usize, tasks: usize, resources: &Resources, sync: bool) -> Result<()> {
        if self.plan.parts.len() == 1 || self.find("segment", task).is_some() {
            return Ok(());
        }
        let runs =
            (0..self.plan.parts.len()).map(|part| Run::stored(&self.root, &self.require("codes", part, "encode")?));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let leaves = self.stored_model()?.map_or(0, |model| model.leaves());
        let spare = resources.budget().require(40 * leaves + Merge::BYTES_PER_THREAD + 8 * MIB, "merge the codes")?;
        let merge = Merge {
            layout: BlockLayout::new(width_of(self.plan.manifest.dim)),
            leaves: (leaves * task / tasks) as u32..(leaves * (task + 1) / tasks) as u32,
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

    /// Calibrates and publishes. `merges` is the number of tasks that the merge was cut into.
    pub(super) fn commit(
        &self,
        folder: &mut Folder,
        generation: u64,
        merges: usize,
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
            _ => (0..merges).map(|task| self.require("segment", task, "merge")).collect::<Result<_>>()?,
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
        manifest.generation = generation.max(manifest.generation);
        let spare = resources.budget().require(model + 12 * MIB, "calibrate the index")?;
        calibrate(&self.root, &mut manifest, Some(recipe), spare / 2, resources)?;
        resources.check_cancelled()?;
        folder.publish(&manifest)?;
        // The index is safe, and a plan that lingers matches no later build.
        let _ = fs::remove(&self.root.join(PLAN_FILE));
        folder.sweep(|_| false);
        Ok(BuildSummary { rows: live, skipped: skipped.len(), duplicates, resumed: 0 })
    }
}

fn check_rows(builder: &IndexBuilder, input: &Input<'_>, feed: &dyn Feed) -> Result<()> {
    let (name, rows, dim) = (feed.name(), feed.rows(), feed.dim());
    if rows == 0 {
        return Err(invalid!("{name}: it is empty, with 0 rows; an index needs at least one"));
    }
    if rows as u64 > MAX_ROWS {
        return Err(invalid!(
            "{name}: {rows} rows are more than the {MAX_ROWS} that an index holds; split them among several"
        ));
    }
    if let Some(found) = builder.centroids.as_ref().map(|centroids| centroids.ncols()).filter(|found| *found != dim) {
        return Err(invalid!("the centroids have {found} dimensions, but {name} has {dim}"));
    }
    if let (Vectors::Source(source), None) = (input.vectors, builder.metric)
        && let Some(hint) = source.metric_hint().filter(|hint| *hint != Default::default())
    {
        log::warn!(
            "{name}: the file names the metric {hint}, but the default l2 is in use; pass --metric {hint} to follow it"
        );
    }
    input.check_columns(feed)
}
