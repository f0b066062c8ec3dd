//! What a build is to do, written down so that it can be resumed or shared out.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use super::input::{Input, Vectors};
use super::options::IndexBuilder;
use super::recipe::Recipe;
use super::row_source::{RowSource, SourceRows, cut, default_parts};
use super::steps::{Naming, Steps};
use super::train::{bound_by_rows, train};
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::flags::{FORCE, OUTPUT};
use crate::model::Model;
use crate::progress::Resources;
use crate::source::EmbeddingsSource;
use crate::storage::{Access, Location, Root};
use crate::store::{
    Folder, MAX_ROWS, Maker, Manifest, PLAN_FILE, Planned, Unit, UnitWriter, read_dead, read_model, unit_name,
    write_centroids, write_model,
};
use crate::verify::Inspection;

/// The contents of the plan file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Blueprint {
    /// Of the input and the options. It is 0 if the input is not in files, and then nothing is resumed.
    pub(super) fingerprint: u64,
    /// Whether it runs as tasks. Its work is then discarded only for a build or a plan that is forced, and succeeds.
    #[serde(default)]
    pub(super) staged: bool,
    /// The manifest to commit, so far: everything but the model, the parts and the codes.
    pub(super) manifest: Manifest,
    pub(super) recipe: Recipe,
    pub(super) parts: Vec<Range<usize>>,
    pub(super) skip_invalid: bool,
    /// They are stored as bytes, since a path need not be UTF-8.
    pub(super) files: Vec<OsString>,
    /// Where the index was, on the machine that gave those paths.
    #[serde(default)]
    pub(super) folder: OsString,
    pub(super) dataset: String,
    pub(super) files_fingerprint: Option<u64>,
}

impl Blueprint {
    /// A JSON object whose first member is the checksum of the text that follows it.
    fn to_json(&self) -> serde_json::Result<String> {
        let text = serde_json::to_string(self)?;
        let members = text.strip_prefix('{').unwrap_or(&text);
        Ok(Self::seal(members.as_bytes()) + members)
    }

    fn seal(members: &[u8]) -> String {
        format!("{{\"crc32\":{},", crc32fast::hash(members))
    }

    /// The commit gives the manifest a fresh checksum, so damage to the plan has to be found here.
    fn from_json(text: &[u8]) -> serde_json::Result<Self> {
        let (seal, members) = text.split_at(text.iter().position(|byte| *byte == b',').map_or(0, |comma| comma + 1));
        if seal != Self::seal(members).as_bytes() {
            return Err(serde::de::Error::custom("its checksum does not match"));
        }
        serde_json::from_slice(text)
    }
}

/// A build that has been planned.
#[derive(Debug)]
pub(super) struct PlannedBuild {
    pub(super) root: Root,
    pub(super) plan: Blueprint,
}

impl PlannedBuild {
    /// Checks everything that can be checked before work begins, then claims the folder and plans the build, or takes
    /// up the same plan if it is there.
    pub(super) fn begin(
        builder: &IndexBuilder,
        input: &Input<'_>,
        row_source: &dyn RowSource,
        location: &Location,
        parts: Option<usize>,
    ) -> Result<(Self, Folder, Allowance)> {
        let (options, rows, dim, resources) =
            (builder.checked_options()?, row_source.rows(), row_source.dim(), &builder.resources);
        check_rows(builder, input, row_source)?;
        let recipe =
            Recipe::new(options, dim, rows, rows, builder.centroids.as_ref().map(|centroids| centroids.nrows()))?;
        let allowance = Allowance::new(resources, row_source, recipe.shape.leaves, Some(&recipe))?;
        let metric = if builder.metric.is_some() { builder.metric } else { input.named_metric()? };
        let mut manifest = builder.manifest(metric.unwrap_or_default(), dim, row_source.dtype())?;
        input.pass_meta_to(&mut manifest)?;
        let staged = parts.is_some();
        let parts = parts.map_or_else(|| default_parts(row_source), |parts| cut(row_source, parts.min(rows)));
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
        let paths = source.into_iter().flat_map(EmbeddingsSource::paths);
        let files = paths
            .map(|path| std::path::absolute(path).map(OsString::from).doing("find", path))
            .collect::<Result<_>>()?;
        let (dataset, files_fingerprint) =
            source.map_or_else(Default::default, |source| (source.dataset().to_owned(), source.fingerprint()));
        let plan = Blueprint {
            fingerprint,
            staged,
            manifest,
            recipe,
            parts,
            skip_invalid: input.skip_invalid,
            files,
            folder: location.absolute().into(),
            dataset,
            files_fingerprint,
        };

        let folder = Folder::claim_at(location, builder.force, resources)?;
        let mut job = Self { root: folder.root().clone(), plan };
        // An exact number of leaves is one k-means, which tasks cannot share.
        let cluster = |job: &Self| match staged && recipe.exact && job.find("model", 0).is_none() {
            true => job
                .steps(resources, true)
                .train(&job.plan.manifest, (row_source, &job.dead()?), &recipe, &allowance)
                .map(drop),
            false => Ok(()),
        };
        match job.take_up(&folder, input, builder, &allowance).and_then(|()| cluster(&job)) {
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
        let (resources, planned) = (&builder.resources, Planned::read(&self.root));
        let staged = planned.filter(|planned| planned.staged);
        let same =
            Self::read(self.root.clone()).ok().filter(|earlier| earlier.plan.fingerprint == self.plan.fingerprint);
        let same = same.filter(|_| self.plan.fingerprint != 0);
        match &same {
            Some(earlier) if self.are_sound(earlier.plan.manifest.units(), allowance, resources)? => {
                let changed = self.plan.staged && staged.is_none() || self.plan.files != earlier.plan.files;
                let (files, home) = (self.plan.files.clone(), self.plan.folder.clone());
                self.plan = Blueprint {
                    files,
                    folder: home,
                    staged: self.plan.staged || staged.is_some(),
                    ..earlier.plan.clone()
                };
                self.drop_unsound_units(folder, allowance, resources)?;
                if changed {
                    self.write_plan(folder)?;
                }
            }
            _ => {
                if same.is_none() {
                    refuse_if_staged(&self.root, builder.force)?;
                }
                // Under a generation of its own, the new work can stand beside the staged until it has succeeded.
                self.plan.manifest.generation =
                    folder.next_generation().max(staged.map_or(0, |staged| staged.generation + 1));
                if staged.is_none() {
                    folder.remove_plan()?;
                }
                folder.sweep(|name| staged.is_some_and(|staged| staged.may_need(name)));
                self.write_table(input, allowance, resources)?;
                self.prepare(builder, input)?;
                if self.plan.staged || staged.is_none() {
                    self.write_plan(folder)?;
                    folder.sweep(|name| self.planned().made(name));
                }
                return Ok(());
            }
        }
        self.prepare(builder, input)
    }

    fn planned(&self) -> Planned {
        Planned { generation: self.plan.manifest.generation, staged: self.plan.staged }
    }

    fn write_plan(&self, folder: &Folder) -> Result<()> {
        folder.write_plan(&self.plan.to_json().map_err(|cause| invalid!("cannot write the plan: {cause}"))?)
    }

    fn are_sound<'a>(
        &self,
        units: impl IntoIterator<Item = &'a Unit>,
        allowance: &Allowance,
        resources: &Resources,
    ) -> Result<bool> {
        match Inspection::begin(&self.root, units, &Access::Reopened)?.finish(allowance.threads, resources) {
            Err(EcpError::Corrupt(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Removes what an earlier run of this plan left damaged, so that it is made again.
    fn drop_unsound_units(&self, folder: &Folder, allowance: &Allowance, resources: &Resources) -> Result<()> {
        let mut unsound = Vec::new();
        for name in self.root.list()?.into_iter().filter(|name| self.planned().made(name)) {
            let unit =
                Unit::find(&self.root, &name).filter(|unit| unit.plan == self.plan.fingerprint && unit.name == name);
            if unit.is_none() || !self.are_sound(&unit, allowance, resources)? {
                log::info!("{}: {name} is damaged or foreign, and will be made again", self.root);
                unsound.push(name);
            }
        }
        folder.sweep(|name| self.planned().may_need(name) && !unsound.iter().any(|unsound| unsound == name));
        Ok(())
    }

    /// Checks that there is room for the parts that are missing, and stores the caller's centroids.
    fn prepare(&self, builder: &IndexBuilder, input: &Input<'_>) -> Result<()> {
        let missing = (0..self.plan.parts.len()).filter(|part| self.find("part", *part).is_none());
        let rows = missing.map(|part| self.plan.parts[part].len()).sum();
        self.steps(&builder.resources, false).require_space(&self.plan.manifest, rows, true)?;
        match &builder.centroids {
            Some(centroids) if self.find("model", 0).is_none() => {
                self.adopt_centroids(centroids, &*input.row_source(builder.store)?, &builder.resources)
            }
            _ => Ok(()),
        }
    }

    fn write_table(&mut self, input: &Input<'_>, allowance: &Allowance, resources: &Resources) -> Result<()> {
        let rows = 0..self.plan.parts.last().map_or(0, |part| part.end as u64);
        let (steps, mut manifest) = (self.steps(resources, false), self.plan.manifest.clone());
        let (table, losers) =
            steps.table(rows, allowance.spare).begin(input, &mut manifest)?.finish(&mut manifest, None)?;
        manifest.tables.push(table);
        steps.bury(&mut manifest, 0, &losers)?;
        self.plan.manifest = manifest;
        Ok(())
    }

    /// Makes the model from the caller's centroids.
    fn adopt_centroids(
        &self,
        centroids: &ndarray::Array2<f32>,
        rows: &dyn RowSource,
        resources: &Resources,
    ) -> Result<()> {
        let (source, recipe) = (EmbeddingsSource::from(centroids.view()), &self.plan.recipe);
        let row_source = SourceRows::new(&source, None)?;
        let allowance = Allowance::new(resources, &row_source, recipe.shape.leaves, Some(recipe))?;
        let (mut model, labels) = train(
            &row_source,
            &RoaringBitmap::new(),
            self.plan.manifest.metric,
            recipe,
            (&allowance, resources),
            &self.root,
        )?;
        bound_by_rows(&mut model.space, rows, recipe, resources, &self.root)?;
        let fill = |unit: &mut UnitWriter| {
            write_model(unit, &model)?;
            write_centroids(unit, centroids.as_slice().unwrap_or_default(), &labels)
        };
        self.steps(resources, true).unit("model", 0, fill).map(drop)
    }

    pub(super) fn read(root: Root) -> Result<Self> {
        let Some(text) = root.read(PLAN_FILE)? else {
            let state = if Manifest::read(&root).is_ok() {
                "its last build is committed"
            } else {
                "run `ecp stage plan` first"
            };
            return Err(EcpError::NotFound(format!("{root}: no build is planned here; {state}")));
        };
        let plan = Blueprint::from_json(&text).map_err(|cause| {
            invalid!(
                "{}: the plan is damaged, or of another release ({cause}); run `ecp stage plan --force` again",
                root.name_of(PLAN_FILE).display()
            )
        })?;
        Ok(Self { root, plan })
    }

    /// The staged build whose index is in `root`, if it has committed and no other is planned. It has no input to work on.
    pub(super) fn committed(root: &Root) -> Option<Self> {
        let manifest = Manifest::read(root).ok().filter(|manifest| manifest.staged && !root.has(PLAN_FILE))?;
        let (fingerprint, rows) = (manifest.model.as_ref()?.unit.plan, manifest.stored_rows() as usize);
        let plan = Blueprint {
            fingerprint,
            staged: true,
            recipe: Recipe::new(manifest.options, manifest.dim, rows, rows, None).ok()?,
            parts: manifest.parts.iter().map(|part| part.rows.start as usize..part.rows.end as usize).collect(),
            skip_invalid: false,
            files: Vec::new(),
            folder: OsString::new(),
            dataset: String::new(),
            files_fingerprint: None,
            manifest,
        };
        (fingerprint != 0).then(|| Self { root: root.clone(), plan })
    }

    /// Clears up after `error`. A staged build keeps its work, and an interrupted one its finished parts, for the same
    /// command to resume from.
    pub(super) fn abandon(&self, folder: Folder, error: EcpError) -> EcpError {
        let resumable = self.plan.fingerprint != 0 && self.find("part", 0).is_some();
        match Planned::read(&self.root) {
            Some(planned) if planned.staged || matches!(error, EcpError::Cancelled) && resumable => {
                folder.sweep(|name| planned.may_need(name));
            }
            _ if folder.in_doubt() => {}
            _ => {
                let _ = folder.remove_plan();
                folder.sweep(|_| false);
                folder.remove_if_bare();
            }
        }
        error
    }

    fn name(&self, kind: &str, number: usize) -> String {
        unit_name(kind, self.plan.manifest.generation, Maker::Build, number)
    }

    /// With `sync`, each unit is made durable as it is finished.
    pub(super) fn steps<'a>(&'a self, resources: &'a Resources, sync: bool) -> Steps<'a> {
        let naming = Naming::Planned { generation: self.plan.manifest.generation, plan: self.plan.fingerprint };
        Steps { root: &self.root, resources, naming, sync, all_its_own: false }
    }

    /// A finished unit of this plan.
    pub(super) fn find(&self, kind: &str, number: usize) -> Option<Unit> {
        let name = self.name(kind, number);
        Unit::find(&self.root, &name).filter(|unit| unit.plan == self.plan.fingerprint && unit.name == name)
    }

    /// A unit that `step` should have made.
    pub(super) fn require(&self, kind: &str, number: usize, step: &str) -> Result<Unit> {
        self.find(kind, number).ok_or_else(|| {
            let name = self.name(kind, number);
            let fault = if self.root.has(&name) {
                "is foreign: it was not made for this plan. Delete it and"
            } else {
                "is missing;"
            };
            invalid!(
                "{}: part {number} {fault} run `ecp stage {step} --part {number}`",
                self.root.name_of(&name).display()
            )
        })
    }

    pub(super) fn dead(&self) -> Result<RoaringBitmap> {
        read_dead(&self.root, &self.plan.manifest.deleted)
    }

    pub(super) fn read_model(&self, unit: &Unit) -> Result<Arc<Model>> {
        read_model(&self.root, unit, &self.plan.manifest).map(Arc::new)
    }

    pub(super) fn is_encoded(&self, part: usize) -> bool {
        self.find("part", part).is_some() && self.find("codes", part).is_some()
    }
}

/// Refuses to put another index where a staged build is under way, unless that is forced.
pub(crate) fn refuse_if_staged(root: &Root, force: bool) -> Result<()> {
    if force || !Planned::read(root).is_some_and(|planned| planned.staged) {
        return Ok(());
    }
    Err(invalid!(
        "{root}: a staged build with other input or options is under way here; finish it, pass {FORCE} to discard its work, or choose another {OUTPUT}"
    ))
}

fn check_rows(builder: &IndexBuilder, input: &Input<'_>, row_source: &dyn RowSource) -> Result<()> {
    let (name, rows, dim) = (row_source.name(), row_source.rows(), row_source.dim());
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
    input.check_columns(row_source)
}
