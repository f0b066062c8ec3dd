//! Calibrates a manifest that is about to be committed, within the memory cap.

use super::recipe::Recipe;
use crate::budget::MIB;
use crate::error::Result;
use crate::eval::{Calibrator, stored_queries};
use crate::progress::Resources;
use crate::search::Fit;
use crate::storage::{Access, Root};
use crate::store::{Accesses, Manifest, Snapshot, Unit};

/// Fits the manifest's curve to its rows, or to its stored queries. `recipe` is that of a tree trained just now.
pub(crate) fn calibrate(
    root: &Root,
    manifest: &mut Manifest,
    recipe: Option<&Recipe>,
    spare: usize,
    resources: &Resources,
) -> Result<()> {
    let mut accesses = Accesses::unmapped(manifest);
    if manifest.segments.iter().map(|segment| segment.unit.bytes()).sum::<u64>() < spare as u64 * 3 / 4 {
        accesses.codes = Access::Mapped;
    }
    if Calibrator::maps_rows(manifest) && manifest.units().map(Unit::bytes).sum::<u64>() < spare as u64 * 3 / 4 {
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
    manifest.calibration = calibrator.run()?;
    if let Some(model) = manifest.model.as_mut().filter(|_| recipe.is_some()) {
        model.skew = Fit::of(&snapshot).skew();
    }
    Ok(())
}
