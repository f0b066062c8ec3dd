//! The steps of a build as tasks for a job runner, over a shared folder or a bucket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::allowance::Allowance;
use super::input::{Input, Vectors};
use super::options::IndexBuilder;
use super::plan::PlannedBuild;
use super::row_source::RowSource;
use super::sample::{HeldSample, Holding, draw};
use super::tasks::BuildSummary;
use super::train::{Training, assemble};
use crate::budget::Reservation;
use crate::error::{EcpError, Result, invalid};
use crate::model::{Filer, Model};
use crate::names::named_enum;
use crate::plural::counted;
use crate::progress::Resources;
use crate::quant::width_of;
use crate::source::EmbeddingsSource;
use crate::storage::{Access, Location, ReadFile, Spill, is_url, redacted};
use crate::store::{
    Folder, PLAN_FILE, Unit, UnitWriter, ZarrType, arrays, read_forest, read_space, write_forest, write_model,
    write_space,
};

/// A round of training. Every task of one round must end before the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum TrainStep {
    /// Draws a part's share of the sample.
    Sample,
    /// Sorts that share among the top branches.
    Route,
    /// Grows a share of the branches.
    Branch,
}

named_enum!(TrainStep, "training step");

impl TrainStep {
    /// Every step, in order.
    pub const ALL: &[Self] = &[Self::Sample, Self::Route, Self::Branch];

    /// The kind of unit that it makes.
    fn kind(self) -> &'static str {
        match self {
            Self::Sample => "sample",
            Self::Route => "routes",
            Self::Branch => "branches",
        }
    }
}

/// The slots of a sample that can be trained on.
const SLOTS: &str = "slots";
const ROUTES: &str = "routes";
/// The pieces in which samples are copied from a bucket, which fit the slack of any allowance.
const COPIED_BYTES: usize = crate::budget::MIB;

/// A build that is cut into tasks, made by [`IndexBuilder::plan`].
///
/// Run [`train`](Self::train) for each step, then [`encode`](Self::encode), then [`merge`](Self::merge), each for
/// every part, and at last [`commit`](Self::commit). A task that is retried, or run twice at once, does no harm. The
/// index answers exactly as a local build with the same options does.
#[derive(Debug)]
pub struct Plan(PlannedBuild);

impl IndexBuilder {
    /// Plans a build in about `parts` parts, whose tasks can then run on any machines that share the folder and the
    /// input files, or can reach their buckets. It checks and stores the ids and attributes.
    pub fn plan<'a>(&self, input: impl Into<Input<'a>>, path: impl AsRef<Path>, parts: usize) -> Result<Plan> {
        let input = input.into().with_ids_found(&[], &[])?;
        if parts == 0 || input.fingerprint().is_none() {
            return Err(invalid!("a plan needs one part or more, and an input in files that its tasks can open"));
        }
        let signed = if let Vectors::Source(source) = input.vectors { source.signed_path() } else { None };
        if let Some(path) = signed {
            let fix = "give its s3:// URL, and credentials to each machine";
            return Err(invalid!("{}: is a signed URL or has a query, which no plan may hold; {fix}", path.display()));
        }
        let builder = self.clone().resources(self.resources.clone().shared());
        let location = Location::new(path, &self.resources)?;
        let _held = (input.hold_columns(&builder.resources), location.hold_fetching(&builder.resources));
        Ok(Plan(PlannedBuild::begin(&builder, &input, &*self.rows_of(&input)?, &location, Some(parts))?.0))
    }
}

impl Plan {
    /// Opens the plan of the index folder `path`. For an `s3://` URL, call this inside [`Resources::opening`] if the
    /// environment does not have the credentials.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let folder = if path.ends_with(PLAN_FILE) {
            path.parent().filter(|folder| is_url(folder)).map_or_else(|| path.with_file_name("."), Path::to_owned)
        } else {
            path.to_owned()
        };
        let root =
            Location::new(&folder, &crate::formats::opening_resources())?.open().map_err(|error| match error {
                EcpError::NotFound(_) => EcpError::NotFound(format!(
                    "{}: no build is planned here; run `ecp stage plan` first",
                    redacted(&folder).display()
                )),
                other => other,
            })?;
        PlannedBuild::committed(&root).map_or_else(|| PlannedBuild::read(root), Ok).map(Self)
    }

    /// The tasks in each stage. It is below the number asked for if the input has fewer chunks.
    pub fn parts(&self) -> usize {
        self.0.plan.parts.len()
    }

    /// Tells this plan from any other: it follows from the input, the options and the number of parts.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.0.plan.fingerprint
    }

    fn require_current(&self) -> Result<()> {
        let (ours, current) = (&self.0.plan, PlannedBuild::read(self.0.root.clone())?.plan);
        if (current.fingerprint, current.manifest.generation) == (ours.fingerprint, ours.manifest.generation) {
            return Ok(());
        }
        Err(invalid!("{}: another build has been planned here since", self.0.root))
    }

    /// The plan as one task uses it, which fetches within that task's cap, with the task's resources and that share of them.
    fn for_task(&self, resources: &Resources) -> (Self, Resources, Reservation) {
        let (root, resources) = (self.0.root.for_job(resources), resources.clone().shared());
        root.spill_as(&resources);
        let fetching = root.hold_fetching(&resources);
        (Self(PlannedBuild { root, plan: self.0.plan.clone() }), resources, fetching)
    }

    fn check_part(&self, part: usize) -> Result<()> {
        self.require_current()?;
        let (root, parts) = (&self.0.root, self.parts());
        if part < parts {
            Ok(())
        } else {
            Err(invalid!("{root}: the plan has no part {part}; it has {}, numbered from 0", counted(parts, "part")))
        }
    }

    /// The input's files. One that is not where it was planned is looked for in the same place relative to the index, since
    /// this machine may have the shared disk under another path.
    fn files_here(&self) -> Vec<PathBuf> {
        let (planned, here) =
            (Path::new(&self.0.plan.folder), std::path::absolute(self.0.root.name()).unwrap_or_default());
        let moved = |file: &Path| {
            let (then, now) = planned.ancestors().zip(here.ancestors()).find(|(then, _)| file.starts_with(then))?;
            Some(now.join(file.strip_prefix(then).ok()?)).filter(|moved| moved.exists())
        };
        let find = |file: &Path| {
            if is_url(file) || file.exists() { file.into() } else { moved(file).unwrap_or_else(|| file.into()) }
        };
        self.0.plan.files.iter().map(|file| find(file.as_ref())).collect()
    }

    /// Runs `work` on the input, unless that has changed since it was planned.
    fn with_rows(
        &self,
        resources: &Resources,
        work: impl FnOnce(&dyn RowSource, &Allowance) -> Result<()>,
    ) -> Result<()> {
        let plan = &self.0.plan;
        let open = || EmbeddingsSource::open_many(&self.files_here(), &plan.dataset);
        let source = resources.opening(Some(self.0.root.name()), open)?;
        if source.fingerprint() != plan.files_fingerprint {
            return Err(invalid!(
                "{}: the input has changed since the build was planned; run `ecp stage plan --force`, and every stage again",
                source.name()
            ));
        }
        let row_source = Input::from(&source).rows_for(plan.manifest.row_format(), resources)?;
        work(&*row_source, &Allowance::new(resources, &*row_source, plan.recipe.shape.leaves, Some(&plan.recipe))?)
    }

    fn outputs(&self, step: TrainStep) -> Result<Vec<Unit>> {
        self.0.require_all(step.kind(), 0..self.parts(), &format!("train --step {step}"))
    }

    /// One task of one round of training.
    pub fn train(&self, step: TrainStep, part: usize, resources: &Resources) -> Result<()> {
        let (task, resources, _fetching) = &self.for_task(resources);
        task.check_part(part)?;
        if task.0.find("model", 0).is_some() || task.0.find(step.kind(), part).is_some() {
            return Ok(());
        }
        task.with_rows(resources, |row_source, allowance| {
            let fill = |unit: &mut UnitWriter| match step {
                TrainStep::Sample => task.sample(unit, part, row_source, (allowance, resources)),
                TrainStep::Route | TrainStep::Branch => {
                    task.grow(unit, (step, part), row_source, (allowance, resources))
                }
            };
            task.0.steps(resources, true).unit(step.kind(), part, fill).map(drop)
        })
    }

    fn sample(
        &self,
        unit: &mut UnitWriter,
        part: usize,
        row_source: &dyn RowSource,
        means: (&Allowance, &Resources),
    ) -> Result<()> {
        let (recipe, rows) = (&self.0.plan.recipe, self.0.plan.parts[part].clone());
        let (first, end) = (recipe.first_slot(rows.start), recipe.first_slot(rows.end));
        let vectors = unit.array(arrays::VECTORS, row_source.dtype().into(), Some(row_source.dim()))?;
        let usable = draw(row_source, rows, recipe, &self.0.dead()?, means, |slot, picked| {
            vectors.write_at(((slot - first) * row_source.row_bytes()) as u64, &picked.collect::<Vec<_>>().concat())
        })?;
        unit.close(vectors, (end - first) as u64)?;
        unit.put(SLOTS, ZarrType::Uint32, None, &usable)
    }

    /// A local copy of the samples in a bucket, since training picks its rows from all over them.
    fn spilled(&self, files: &[(u32, ReadFile)], row_bytes: usize, resources: &Resources) -> Result<Spill> {
        let PlannedBuild { root, plan } = &self.0;
        let (spill, mut buffer) = (Spill::create(root, resources)?, vec![0; COPIED_BYTES]);
        for ((first, file), rows) in files.iter().zip(&plan.parts) {
            let (start, end) = (*first as usize * row_bytes, plan.recipe.first_slot(rows.end) * row_bytes);
            for at in (start..end).step_by(COPIED_BYTES) {
                let bytes = &mut buffer[..COPIED_BYTES.min(end - at)];
                resources.check_cancelled()?;
                file.read_into((at - start) as u64, bytes)?;
                spill.write_at(at as u64, bytes)?;
            }
        }
        Ok(spill)
    }

    /// A round that trains on the samples of every part.
    fn grow(
        &self,
        unit: &mut UnitWriter,
        (step, part): (TrainStep, usize),
        row_source: &dyn RowSource,
        (allowance, resources): (&Allowance, &Resources),
    ) -> Result<()> {
        let (PlannedBuild { root, plan }, samples) = (&self.0, self.outputs(TrainStep::Sample)?);
        let (recipe, access) = (&plan.recipe, Access::held_if_possible(samples.len()));
        let open = |(rows, unit): (&std::ops::Range<usize>, &Unit)| {
            Ok((recipe.first_slot(rows.start) as u32, unit.open(root, arrays::VECTORS, &access)?))
        };
        let files = plan.parts.iter().zip(&samples).map(open).collect::<Result<Vec<_>>>()?;
        let holding = match root.is_remote() {
            true => Holding::Spilled(self.spilled(&files, row_source.row_bytes(), resources)?),
            false => Holding::Parts(files),
        };
        let sample = HeldSample { holding, dtype: row_source.dtype(), row_bytes: row_source.row_bytes() };
        let training = Training { recipe, sample: &sample, threads: allowance.train_threads, resources };
        let joined = |units: &[Unit], array: &str| {
            self.0.for_each_task(units.len(), |at| units[at].read::<u32>(root, array)).map(|all| all.concat())
        };
        let slots = joined(&samples, SLOTS)?;
        if step == TrainStep::Route {
            // The top is cheap and the same everywhere, so each task trains it rather than wait for one that does.
            let (space, top) = training.top(plan.manifest.metric, row_source.dim(), &slots)?;
            let routes = training.route(&space, &top, &samples[part].read::<u32>(root, SLOTS)?)?;
            if part == 0 {
                write_space(unit, &space)?;
                write_forest(unit, &top, space.width())?;
            }
            return unit.put(ROUTES, ZarrType::Uint32, None, &routes);
        }
        let routes = self.outputs(TrainStep::Route)?;
        let space = read_space(root, &routes[0], &plan.manifest)?;
        let (top, routed) =
            (read_forest(root, &routes[0], space.width())?, slots.into_iter().zip(joined(&routes, ROUTES)?));
        write_forest(
            unit,
            &training.branches(&space, &top, routed, |branch| branch % self.parts() == part)?,
            space.width(),
        )
    }

    /// The model, which the first tasks to need it put together from the branches.
    fn model(&self, resources: &Resources) -> Result<Arc<Model>> {
        let PlannedBuild { root, plan } = &self.0;
        if let Some(unit) = self.0.find("model", 0) {
            return self.0.read_model(&unit);
        }
        let forest = |unit: &Unit| read_forest(root, unit, width_of(plan.manifest.dim)).map(Vec::into_iter);
        let mut forests = self.outputs(TrainStep::Branch)?.iter().map(forest).collect::<Result<Vec<_>>>()?;
        let children = (0..self.parts()).cycle().map_while(|part| forests[part].next()).collect();
        let (model, _) = assemble(read_space(root, &self.outputs(TrainStep::Route)?[0], &plan.manifest)?, children);
        self.0.steps(resources, true).unit("model", 0, |unit| write_model(unit, &model))?;
        Ok(Arc::new(model))
    }

    /// Copies one part's rows into the index, and codes them.
    pub fn encode(&self, part: usize, resources: &Resources) -> Result<()> {
        let (task, resources, _fetching) = &self.for_task(resources);
        task.check_part(part)?;
        if task.0.is_encoded(part) {
            // The tree may have been found damaged, and removed, since the part was coded.
            return if task.0.find("model", 0).is_some() { Ok(()) } else { task.model(resources).map(drop) };
        }
        task.with_rows(resources, |row_source, allowance| {
            let filer = Filer::new(task.model(resources)?)?;
            task.0.encode(&task.0.steps(resources, true), &[part], row_source, &filer, allowance)
        })
    }

    /// Joins the codes of all parts, for one share of the leaves.
    pub fn merge(&self, part: usize, resources: &Resources) -> Result<()> {
        let (task, resources, _fetching) = &self.for_task(resources);
        task.check_part(part)?;
        task.0.merge(&task.0.steps(resources, true), part, 0..task.parts())
    }

    /// Calibrates the index and publishes it. It refuses a part that is missing or foreign, and copies no vectors.
    /// If the build is committed already, as when a scheduler runs a job again, it succeeds and changes nothing.
    pub fn commit(&self, resources: &Resources) -> Result<BuildSummary> {
        let (task, resources, _fetching) = &self.for_task(resources);
        let mut folder = Folder::claim(task.0.root.clone(), true, resources)?;
        if let Some(done) = PlannedBuild::committed(&task.0.root).filter(|done| done.plan.fingerprint == task.id()) {
            log::info!("{}: the build was committed already", done.root);
            return Ok(BuildSummary { rows: done.plan.manifest.live_rows(), ..BuildSummary::default() });
        }
        task.require_current()?;
        task.0.commit(&task.0.steps(resources, false), &mut folder, 0..task.parts())
    }
}
