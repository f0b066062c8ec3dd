//! Finds what a compaction must replace so that no centroid or origin is left to stand for deleted rows alone.

use super::writer::IndexWriter;
use crate::build::BATCH_BYTES;
use crate::cluster::Leaders;
use crate::error::{EcpError, Result};
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::model::Model;
use crate::quant::Factors;
use crate::store::{RowFormat, Snapshot};

/// A row is one of those that a centroid stands for if its squared distance is within this many squared spreads,
const SPREADS: f32 = 2.0;
/// plus this share of the leaf's from its parent, which allows for the rounding of a centroid that is a single row.
const ROUNDING: f32 = 0.02;

impl IndexWriter {
    /// Whether rows are dead, and some centroid has no live row around it. It may then be a deleted row, or the mean of
    /// a deleted document. Centroids that the caller gave are not made of rows.
    pub(super) fn has_abandoned_leaf(&self) -> Result<bool> {
        if self.pending.dead.is_empty() || self.pending.manifest.options.leaders == Leaders::Given {
            return Ok(false);
        }
        self.pending.with_lists(|whole| {
            let (Some(model), mut buffer) = (&whole.model, AlignedBytes::default()) else { return Ok(false) };
            for leaf in 0..model.leaves() as u32 {
                self.resources.check_cancelled()?;
                match is_inhabited(whole, model, leaf, &mut buffer) {
                    // Damaged codes vouch for no centroid, and must not stop the compaction that makes them afresh.
                    Ok(false) | Err(EcpError::Corrupt(_)) => return Ok(true),
                    inhabited => inhabited?,
                };
            }
            model.require_sound().map(|()| false)
        })
    }

    /// The format for a copy of the live rows, without the origins that only deleted rows account for.
    pub(super) fn format_for_live_rows(&self) -> Result<RowFormat> {
        let (pending, manifest) = (&self.pending, &self.pending.manifest);
        let mut format = manifest.format.clone();
        let Some(rounding) = format.rounding_mut() else { return Ok(format) };
        let (bytes, rows) = (manifest.format.bytes(), manifest.stored_rows());
        let (at_once, mut uses) = ((BATCH_BYTES / bytes).max(1), rounding.uses(manifest.metric));
        let mut batch = Vec::new();
        for first in (0..rows).step_by(at_once) {
            self.resources.check_cancelled()?;
            batch.resize(at_once.min((rows - first) as usize) * bytes, 0);
            pending.read_rows(first, &mut batch)?;
            for (row, number) in batch.chunks_exact(bytes).zip(first..) {
                uses.note(row, pending.is_dead(number as u32));
            }
        }
        *rounding = uses.into_rounding();
        Ok(format)
    }
}

fn is_inhabited(snapshot: &Snapshot, model: &Model, leaf: u32, buffer: &mut AlignedBytes) -> Result<bool> {
    let (spread, from_parent) = model.leaf_extent(leaf);
    // A random leader is one row, however far the others lie.
    let spread = if snapshot.manifest.options.leaders == Leaders::Random { 0.0 } else { spread };
    let reach = SPREADS * spread * spread + ROUNDING * from_parent;
    let is_near = |(row, scale): (u32, u32)| {
        row != BlockLayout::NO_ROW && !snapshot.is_dead(row) && Factors::square(scale, model.space.width()) <= reach
    };
    for entry in &snapshot.lists()[snapshot.places_of(leaf)] {
        if snapshot.slots(entry, buffer)?.any(is_near) {
            return Ok(true);
        }
    }
    Ok(false)
}
