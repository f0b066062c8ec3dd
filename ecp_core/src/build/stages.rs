//! The steps of a build as tasks for a job runner, over a shared folder.

use std::path::Path;
use std::sync::Arc;

use super::allowance::Allowance;
use super::builder::{BuildSummary, IndexBuilder};
use super::feed::{Feed, SourceRows};
use super::input::Input;
use super::plan::Job;
use super::sample::{HeldSample, Holding, draw};
use super::train::{Training, assemble};
use crate::error::{EcpError, Result, invalid};
use crate::model::{Filer, Model};
use crate::names::named_enum;
use crate::progress::{Resources, Stage};
use crate::quant::width_of;
use crate::source::EmbeddingsSource;
use crate::storage::{Access, Location};
use crate::store::{Folder, PLAN_FILE, Scalar, Unit, arrays, read_forest, read_space, write_forest, write_space};

/// A round of training. Every task of one round must end before the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TrainStep {
    /// Draws a part's share of the sample.
    Sample,
    /// Sorts that share among the top branches.
    Route,
    /// Grows a share of the branches.
    Branch,
}

named_enum!(TrainStep, "training step", { Sample => "sample", Route => "route", Branch => "branch" });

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

/// A build that is cut into tasks, made by [`IndexBuilder::plan`].
///
/// Run [`train`](Self::train) for each step, then [`encode`](Self::encode), then [`merge`](Self::merge), each for
/// every part, and at last [`commit`](Self::commit). A task that is retried, or run twice at once, does no harm. The
/// index answers exactly as a local build with the same options does.
#[derive(Debug)]
pub struct Plan(Job);

impl Plan {
    pub(super) fn create(builder: &IndexBuilder, input: &Input<'_>, location: &Location, parts: usize) -> Result<Self> {
        let input = &input.clone().with_ids_found(&[])?;
        if parts == 0 || input.fingerprint().is_none() {
            return Err(invalid!("a plan needs one part or more, and an input in files that its tasks can open"));
        }
        Ok(Self(Job::begin(builder, input, &*input.feed(builder.store)?, location, Some(parts))?.0))
    }

    /// Opens the plan of the index folder `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let folder = if path.ends_with(PLAN_FILE) { path.with_file_name(".") } else { path.to_owned() };
        let root = Location::new(&folder)?.open().map_err(|error| match error {
            EcpError::NotFound(_) => EcpError::NotFound(format!(
                "{}: no build is planned here; run `ecp stage plan` first",
                folder.display()
            )),
            other => other,
        })?;
        Job::read(root).map(Self)
    }

    /// The tasks in each stage. It is below the number asked for if the input has fewer chunks.
    pub fn parts(&self) -> usize {
        self.0.plan.parts.len()
    }

    /// Tells this plan from any other: it follows from the input, the options and the number of parts.
    pub fn id(&self) -> u64 {
        self.0.plan.fingerprint
    }

    fn require_current(&self) -> Result<()> {
        let (ours, current) = (&self.0.plan, Job::read(self.0.root.clone())?.plan);
        if (current.fingerprint, current.manifest.generation) == (ours.fingerprint, ours.manifest.generation) {
            return Ok(());
        }
        Err(invalid!("{}: another build has been planned here since", self.0.root))
    }

    fn check_part(&self, part: usize) -> Result<()> {
        self.require_current()?;
        let (root, parts) = (&self.0.root, self.parts());
        if part < parts {
            Ok(())
        } else {
            Err(invalid!("{root}: the plan has no part {part}; its {parts} parts count from 0"))
        }
    }

    /// Runs `work` on the input, unless that has changed since it was planned.
    fn with_feed(&self, resources: &Resources, work: impl FnOnce(&dyn Feed, &Allowance) -> Result<()>) -> Result<()> {
        let plan = &self.0.plan;
        let source = EmbeddingsSource::open_many(&plan.files, &plan.dataset)?;
        if source.fingerprint() != plan.files_fingerprint {
            return Err(invalid!(
                "{}: the input has changed since the build was planned; run `ecp stage plan --force`, and every stage again",
                source.name()
            ));
        }
        let feed = SourceRows::new(&source, Some(plan.manifest.dtype))?;
        work(&feed, &Allowance::new(resources, &feed, plan.recipe.shape.leaves, Some(&plan.recipe))?)
    }

    fn outputs(&self, step: TrainStep) -> Result<Vec<Unit>> {
        (0..self.parts()).map(|part| self.0.require(step.kind(), part, &format!("train --step {step}"))).collect()
    }

    /// One task of one round of training.
    pub fn train(&self, step: TrainStep, part: usize, resources: &Resources) -> Result<()> {
        self.check_part(part)?;
        let (job, Job { root, plan }) = (&self.0, &self.0);
        if job.find("model", 0).is_some() || job.find(step.kind(), part).is_some() {
            return Ok(());
        }
        self.with_feed(resources, |feed, allowance| {
            let (mut unit, recipe, row_bytes) = (job.create(step.kind(), part)?, &plan.recipe, feed.row_bytes());
            if step == TrainStep::Sample {
                let rows = plan.parts[part].clone();
                let (first, end) = (recipe.first_slot(rows.start), recipe.first_slot(rows.end));
                let vectors = unit.array(arrays::VECTORS, feed.dtype().into(), Some(feed.dim()))?;
                let usable = draw(feed, rows, recipe, &job.dead()?, (allowance, resources), |slot, picked| {
                    vectors.write_at(((slot - first) * row_bytes) as u64, &picked.collect::<Vec<_>>().concat())
                })?;
                unit.close(vectors, (end - first) as u64)?;
                unit.put(SLOTS, Scalar::Uint32, None, &usable)?;
                return unit.finish_with(true).map(drop);
            }
            let samples = self.outputs(TrainStep::Sample)?;
            let access = if samples.len() <= 32 { Access::Direct } else { Access::Reopened };
            let open = |(rows, unit): (&std::ops::Range<usize>, &Unit)| {
                Ok((recipe.first_slot(rows.start) as u32, unit.open(root, arrays::VECTORS, &access)?))
            };
            let holding = Holding::Parts(plan.parts.iter().zip(&samples).map(open).collect::<Result<_>>()?);
            let sample = HeldSample { holding, dtype: feed.dtype(), row_bytes };
            let training = Training { recipe, sample: &sample, threads: allowance.train_threads, resources };
            let joined = |units: &[Unit], array: &str| {
                units
                    .iter()
                    .map(|unit| unit.read::<u32>(root, array))
                    .collect::<Result<Vec<_>>>()
                    .map(|parts| parts.concat())
            };
            let slots = joined(&samples, SLOTS)?;
            if step == TrainStep::Route {
                // The top is cheap and the same everywhere, so each task trains it rather than wait for one that does.
                let (space, top) = training.top(plan.manifest.metric, feed.dim(), &slots)?;
                unit.put(
                    ROUTES,
                    Scalar::Uint32,
                    None,
                    &training.route(&space, &top, &samples[part].read::<u32>(root, SLOTS)?)?,
                )?;
                if part == 0 {
                    write_space(&mut unit, &space)?;
                    write_forest(&mut unit, &top, space.width())?;
                }
            } else {
                let routes = self.outputs(TrainStep::Route)?;
                let space = read_space(root, &routes[0], &plan.manifest)?;
                let (top, routed) =
                    (read_forest(root, &routes[0], space.width())?, slots.into_iter().zip(joined(&routes, ROUTES)?));
                write_forest(
                    &mut unit,
                    &training.branches(&space, &top, routed, |branch| branch % self.parts() == part)?,
                    space.width(),
                )?;
            }
            unit.finish_with(true).map(drop)
        })
    }

    /// The model, which the first tasks to need it put together from the branches.
    fn model(&self) -> Result<Arc<Model>> {
        let Job { root, plan } = &self.0;
        if let Some(model) = self.0.stored_model()? {
            return Ok(model);
        }
        let forest = |unit: &Unit| read_forest(root, unit, width_of(plan.manifest.dim)).map(Vec::into_iter);
        let mut forests = self.outputs(TrainStep::Branch)?.iter().map(forest).collect::<Result<Vec<_>>>()?;
        let children = (0..self.parts()).cycle().map_while(|part| forests[part].next()).collect();
        let (model, _) = assemble(read_space(root, &self.outputs(TrainStep::Route)?[0], &plan.manifest)?, children);
        self.0.store_model(&model, true)?;
        Ok(Arc::new(model))
    }

    /// Copies one part's rows into the index, and codes them.
    pub fn encode(&self, part: usize, resources: &Resources) -> Result<()> {
        self.check_part(part)?;
        if self.0.is_encoded(part) {
            // The tree may have been found damaged, and removed, since the part was coded.
            return if self.0.find("model", 0).is_some() { Ok(()) } else { self.model().map(drop) };
        }
        self.with_feed(resources, |feed, allowance| {
            let (filer, meter) =
                (Filer::new(self.model()?)?, resources.begin(Stage::Encode, self.0.plan.parts[part].len() as u64));
            self.0.encode(part, feed, &filer, (allowance, resources), &meter, true)
        })
    }

    /// Joins the codes of all parts, for one share of the leaves.
    pub fn merge(&self, part: usize, resources: &Resources) -> Result<()> {
        self.check_part(part)?;
        self.0.merge(part, 0..self.parts(), resources, true)
    }

    /// Calibrates the index and publishes it. It refuses a part that is missing or foreign, and copies no vectors.
    pub fn commit(&self, resources: &Resources) -> Result<BuildSummary> {
        let mut folder = Folder::claim(self.0.root.clone(), true)?;
        self.require_current()?;
        self.0.commit(&mut folder, 0..self.parts(), resources)
    }
}
