//! Runs every step of a build in this process.

use std::sync::Arc;

use super::allowance::Allowance;
use super::builder::{BuildSummary, IndexBuilder};
use super::feed::Feed;
use super::input::Input;
use super::plan::Job;
use super::train::train;
use crate::error::Result;
use crate::model::Filer;
use crate::progress::{Resources, Stage};
use crate::storage::{Location, Root};

/// Also returns the folder that it built in.
pub(super) fn build(builder: &IndexBuilder, input: &Input<'_>, location: &Location) -> Result<(BuildSummary, Root)> {
    let input = &input.clone().with_ids_found(&[])?;
    let (feed, resources) = (input.feed(builder.store)?, &builder.resources);
    let (job, mut folder, allowance) = Job::begin(builder, input, &*feed, location, None)?;
    let summary = encode_parts(&job, &*feed, &allowance, resources).and_then(|resumed| {
        // The segments with lower numbers are those of a staged build's tasks, which each hold some of the leaves.
        let whole = job.plan.parts.len()..job.plan.parts.len() + 1;
        job.merge(whole.start, whole.clone(), resources, false)?;
        Ok((BuildSummary { resumed, ..job.commit(&mut folder, whole, resources)? }, job.root.clone()))
    });
    summary.map_err(|error| job.abandon(folder, error))
}

/// Trains if need be, and encodes the parts that are not finished. Returns the rows of those that were.
fn encode_parts(job: &Job, feed: &dyn Feed, allowance: &Allowance, resources: &Resources) -> Result<u64> {
    let (plan, means) = (&job.plan, (allowance, resources));
    let model = match job.stored_model()? {
        Some(model) => model,
        None => {
            let (model, _) = train(feed, &job.dead()?, plan.manifest.metric, &plan.recipe, means, &job.root)?;
            job.store_model(&model, false)?;
            Arc::new(model)
        }
    };
    let missing: Vec<usize> = (0..plan.parts.len()).filter(|part| !job.is_encoded(*part)).collect();
    let rows: usize = missing.iter().map(|part| plan.parts[*part].len()).sum();
    let resumed = (feed.rows() - rows) as u64;
    if resumed > 0 {
        log::info!("{}: resuming, with {resumed} rows already stored", job.root);
    }
    let (filer, meter) = (Filer::new(model)?, resources.begin(Stage::Encode, rows as u64));
    missing.into_iter().try_for_each(|part| job.encode(part, feed, &filer, means, &meter, false))?;
    Ok(resumed)
}
