//! Runs every task of a build in this process.

use std::path::Path;

use super::allowance::Allowance;
use super::input::Input;
use super::options::IndexBuilder;
use super::plan::PlannedBuild;
use super::planning::refuse_if_staged;
use super::row_source::RowSource;
use super::steps::Steps;
use super::tasks::BuildSummary;
use crate::error::Result;
use crate::index::{Index, OpenOptions};
use crate::model::Filer;
use crate::storage::{Location, Root};
use crate::store::Folder;

impl IndexBuilder {
    /// Builds an index of `input` in the folder `path`, makes it durable, and opens it.
    ///
    /// If a run with the same files and options was cut short, this one carries on from its finished parts.
    pub fn build<'a>(&self, input: impl Into<Input<'a>>, path: impl AsRef<Path>) -> Result<Index> {
        let location = Location::new(path, &self.resources)?;
        let (_, root) = build(self, &input.into(), &location)?;
        Index::open_at(location, &root, &OpenOptions::new())
    }

    /// Does what [`build`](Self::build) does, but returns a summary instead of opening the index.
    pub fn write<'a>(&self, input: impl Into<Input<'a>>, path: impl AsRef<Path>) -> Result<BuildSummary> {
        self.write_at(&input.into(), &Location::new(path, &self.resources)?)
    }

    pub(crate) fn write_at(&self, input: &Input<'_>, location: &Location) -> Result<BuildSummary> {
        Ok(build(self, input, location)?.0)
    }

    /// Fails as a build at `path` would for a wrong option or for what is there, so that a caller who must first
    /// produce the rows can find out early. Any staged build there counts as one of other rows.
    pub fn check(&self, path: impl AsRef<Path>) -> Result<()> {
        self.checked_options()?;
        let location = Location::new(path, &self.resources)?;
        Folder::check_claim(&location, self.force)?;
        location.open().map_or(Ok(()), |root| refuse_if_staged(&root, self.force))
    }
}

/// Also returns the folder that it built in.
fn build(builder: &IndexBuilder, input: &Input<'_>, location: &Location) -> Result<(BuildSummary, Root)> {
    let builder = &builder.clone().resources(builder.resources.clone().shared());
    let input = &input.clone().with_ids_found(&[], &[])?;
    let (row_source, resources) = (builder.rows_of(input)?, &builder.resources);
    let _held = (input.hold_columns(resources), location.hold_fetching(resources));
    let (job, mut folder, allowance) = PlannedBuild::begin(builder, input, &*row_source, location, None)?;
    let steps = Steps { all_its_own: true, ..job.steps(resources, false) };
    let summary = encode_parts(&job, &steps, &*row_source, &allowance).and_then(|resumed| {
        // The segments with lower numbers are those of a staged build's tasks, which each hold some of the leaves.
        let whole = job.plan.parts.len()..job.plan.parts.len() + 1;
        job.merge(&steps, whole.start, whole.clone())?;
        Ok((BuildSummary { resumed, ..job.commit(&steps, &mut folder, whole)? }, job.root.clone()))
    });
    summary.map_err(|error| job.abandon(folder, error))
}

/// Trains if need be, and encodes the parts that are not finished. Returns the rows of those that were.
fn encode_parts(
    job: &PlannedBuild,
    steps: &Steps<'_>,
    row_source: &dyn RowSource,
    allowance: &Allowance,
) -> Result<u64> {
    let plan = &job.plan;
    let model = match job.find("model", 0) {
        Some(unit) => job.read_model(&unit)?,
        None => steps.train(&plan.manifest, (row_source, &job.dead()?), &plan.recipe, allowance)?.0,
    };
    let (done, missing): (Vec<usize>, Vec<usize>) = (0..plan.parts.len()).partition(|part| job.is_encoded(*part));
    let resumed = done.iter().map(|part| plan.parts[*part].len() as u64).sum();
    if resumed > 0 {
        log::info!("{}: resuming, with {resumed} rows already stored", job.root);
    }
    job.encode(steps, &missing, row_source, &Filer::new(model)?, allowance).map(|()| resumed)
}
