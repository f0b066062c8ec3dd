//! Begins a build: claims the folder, and makes a new plan or takes up the one that an earlier run left.

use std::ffi::OsString;

use roaring::RoaringBitmap;

use super::allowance::Allowance;
use super::blueprint::Blueprint;
use super::encoding::unpacked;
use super::input::{Input, Vectors};
use super::options::IndexBuilder;
use super::plan::PlannedBuild;
use super::recipe::Recipe;
use super::row_source::{RowSource, SourceRows, cut, default_parts};
use super::train::{bound_by_rows, train};
use crate::error::{IoContext, Result, invalid};
use crate::flags::{FORCE, OUTPUT};
use crate::formats::Place;
use crate::progress::Resources;
use crate::source::EmbeddingsSource;
use crate::storage::{Location, Root};
use crate::store::{Folder, MAX_ROWS, Planned, Unit, UnitWriter, write_centroids, write_model};
use crate::verify::are_sound;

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
        let mut manifest = builder.manifest(builder.metric_for(input)?, row_source.format())?;
        input.pass_meta_to(&mut manifest)?;
        let staged = parts.is_some();
        // An in-place index records its files' paths, so a run that names others does not carry on from this one.
        let linked = builder.source_in_place(input, &manifest)?.into_iter().flat_map(EmbeddingsSource::data_paths);
        let linked: String = linked.map(|path| format!(" {:?}", std::path::absolute(path).ok())).collect();
        let parts = parts.map_or_else(|| default_parts(row_source), |parts| cut(row_source, parts.min(rows)));
        let fingerprint = input.fingerprint().map_or(0, |input| {
            let centroids = builder.centroids.as_ref().and_then(|centroids| centroids.as_slice()).unwrap_or_default();
            let text = format!("{} {input} {manifest:?} {parts:?} {recipe:?}{linked}", env!("CARGO_PKG_VERSION"));
            xxhash_rust::xxh3::xxh3_64_with_seed(
                bytemuck::cast_slice(centroids),
                xxhash_rust::xxh3::xxh3_64(text.as_bytes()),
            )
            .max(1)
        });
        let source = if let Vectors::Source(source) = input.vectors { Some(source) } else { None };
        let paths = source.into_iter().flat_map(EmbeddingsSource::paths);
        let files =
            paths.map(|path| Place(path).absolute().map(OsString::from).doing("find", path)).collect::<Result<_>>()?;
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
            Some(earlier) if are_sound(&self.root, earlier.plan.manifest.units(), allowance.threads, resources)? => {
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
                    folder.fresh_generation().max(staged.map_or(0, |staged| staged.generation + 1));
                if staged.is_none() {
                    folder.remove_plan()?;
                }
                folder.sweep(|name| staged.is_some_and(|staged| staged.may_need(name)));
                if let Some(source) = builder.source_in_place(input, &self.plan.manifest)? {
                    let (steps, mut manifest) = (self.steps(resources, false), self.plan.manifest.clone());
                    steps.record_source(&mut manifest, source, &*input.row_source(None)?)?;
                    self.plan.manifest = manifest;
                }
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

    /// Removes what an earlier run of this plan left damaged, so that it is made again.
    fn drop_unsound_units(&self, folder: &Folder, allowance: &Allowance, resources: &Resources) -> Result<()> {
        let mut unsound = Vec::new();
        for name in self.root.list()?.into_iter().filter(|name| self.planned().made(name)) {
            let unit = Unit::find(&self.root, &name).filter(|unit| unit.plan == self.plan.fingerprint);
            if unit.is_none() || !are_sound(&self.root, &unit, allowance.threads, resources)? {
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
        self.steps(&builder.resources, false).require_space(&self.plan.manifest, rows, !builder.in_place)?;
        match &builder.centroids {
            Some(centroids) if self.find("model", 0).is_none() => {
                let format = self.plan.manifest.row_format();
                let rows = input.rows_for(format, &builder.resources)?;
                self.adopt_centroids(&*unpacked(centroids, format)?, &*rows, &builder.resources)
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
    if let Some(found) =
        builder.centroids.as_ref().map(|centroids| centroids.ncols()).filter(|found| !row_source.format().takes(*found))
    {
        return Err(invalid!("the centroids have {found} dimensions, but {name} has {dim}"));
    }
    input.check_columns(row_source)
}
