//! The rows below a node of the tree.

use roaring::RoaringBitmap;

use crate::error::{Result, invalid};
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::quant::Factors;
use crate::store::Snapshot;

/// Rows are added to the set in sorted runs of this many, which is far quicker than one by one.
const RUN_ROWS: usize = 1 << 16;

/// Those whose first code is in a leaf below `node`. Some may be dead.
pub(super) fn rows_under(snapshot: &Snapshot, node: u32) -> Result<RoaringBitmap> {
    let nodes = snapshot.model.as_ref().map_or(0, |model| model.branches() + model.leaves());
    let Some(model) = snapshot.model.as_ref().filter(|_| (node as usize) < nodes) else {
        return Err(invalid!(
            "{}: the tree has no node {node}; it has {nodes}, numbered from 0, and retraining numbers them anew",
            snapshot.root
        ));
    };
    let (mut rows, mut run, mut buffer) = (RoaringBitmap::new(), Vec::new(), AlignedBytes::default());
    let mut entries = model.leaves_under(node).flat_map(|leaf| &snapshot.lists()[snapshot.places_of(leaf)]).peekable();
    while let Some(entry) = entries.next() {
        let is_first = |(row, scale): &(u32, u32)| *row != BlockLayout::NO_ROW && !Factors::is_second(*scale);
        run.extend(snapshot.slots(entry, &mut buffer)?.filter(is_first).map(|(row, _)| row));
        if run.len() >= RUN_ROWS || entries.peek().is_none() {
            run.sort_unstable();
            rows |= RoaringBitmap::from_iter(run.drain(..));
        }
    }
    Ok(rows)
}
