//! The rows below a node of the tree.

use roaring::RoaringBitmap;

use crate::error::{Result, invalid};
use crate::kernel::AlignedBytes;
use crate::store::{Snapshot, origin_of};

/// Rows are added to the set in sorted runs of this many, which is far quicker than one by one.
const RUN_ROWS: usize = 1 << 16;

/// The number by which users know the root. The other nodes count up from it.
///
/// A commit may retrain the tree unasked. So the numbers hold the generation that made the tree, and one that was kept
/// from an earlier tree names no node, instead of other rows.
pub(crate) fn root_node(snapshot: &Snapshot) -> u64 {
    let origin = snapshot.manifest.model.as_ref().and_then(|model| origin_of(&model.unit.name));
    origin.map_or(0, |(generation, _)| generation.saturating_sub(1) << u32::BITS)
}

/// Those whose first code is in a leaf below `node`. Some may be dead.
pub(super) fn rows_under(snapshot: &Snapshot, node: u64) -> Result<RoaringBitmap> {
    let nodes = snapshot.model.as_ref().map_or(0, |model| model.branches() + model.leaves());
    let place = node.checked_sub(root_node(snapshot)).filter(|place| *place < nodes as u64);
    let Some((model, node)) = snapshot.model.as_ref().zip(place.map(|place| place as u32)) else {
        return Err(invalid!(
            "{}: the tree has no node {node}; retraining gives every node a new number, so ask for the tree again",
            snapshot.root
        ));
    };
    let (mut rows, mut run, mut buffer) = (RoaringBitmap::new(), Vec::new(), AlignedBytes::default());
    let mut entries = model.leaves_under(node).flat_map(|leaf| &snapshot.lists()[snapshot.places_of(leaf)]).peekable();
    while let Some(entry) = entries.next() {
        run.extend(snapshot.rows_of_list(entry, &mut buffer)?);
        if run.len() >= RUN_ROWS || entries.peek().is_none() {
            run.sort_unstable();
            rows |= RoaringBitmap::from_iter(run.drain(..));
        }
    }
    Ok(rows)
}
