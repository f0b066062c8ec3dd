//! Checks that the arrays of a snapshot agree with each other.

use crate::error::Result;
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::progress::Resources;
use crate::quant::Factors;
use crate::store::{List, Snapshot};

pub(super) fn check(snapshot: &Snapshot, resources: &Resources) -> Result<()> {
    let (manifest, dead) = (&snapshot.manifest, &snapshot.dead);
    if dead.len() != manifest.dead_rows() || dead.max().is_some_and(|row| u64::from(row) >= manifest.stored_rows()) {
        return Err(snapshot.root.corrupt("", "the deleted rows repeat, or were never stored"));
    }
    check_codes(snapshot, resources)?;
    for table in &snapshot.tables {
        resources.check_cancelled()?;
        table.check()?;
    }
    snapshot.stored_files(0..snapshot.tables.len()).map(drop)
}

/// Every live row has exactly one first code, in a segment that covers it, and every list is as its entry says.
fn check_codes(snapshot: &Snapshot, resources: &Resources) -> Result<()> {
    let manifest = &snapshot.manifest;
    let capacity = List::capacity(manifest.leaf_size());
    let (mut coded, mut live, mut buffer) =
        (vec![0u64; manifest.stored_rows().div_ceil(64) as usize], 0, AlignedBytes::default());
    for entry in snapshot.lists() {
        resources.check_cancelled()?;
        let covered = &manifest.segments[entry.segment as usize].rows;
        let (mut sound, mut firsts) = (entry.list.codes <= capacity, 0);
        for (slot, (row, scale)) in (0..).zip(snapshot.slots(entry, &mut buffer)?) {
            if slot >= entry.list.codes {
                sound &= row == BlockLayout::NO_ROW;
            } else if !covered.contains(&u64::from(row)) || u64::from(row) >= manifest.stored_rows() {
                sound = false;
            } else if !Factors::is_second(scale) {
                let (word, bit) = (&mut coded[row as usize / 64], 1 << (row % 64));
                sound &= *word & bit == 0;
                (*word, firsts, live) = (*word | bit, firsts + 1, live + u64::from(!snapshot.dead.contains(row)));
            }
        }
        if !sound || firsts != entry.list.rows {
            let cause = format!("a list of leaf {} does not hold the rows that it should", entry.list.leaf);
            return Err(snapshot.locate_list(entry).0.corrupt(cause));
        }
    }
    if live != snapshot.live_rows {
        return Err(snapshot.root.corrupt("", format!("{live} of the {} live rows have a code", snapshot.live_rows)));
    }
    Ok(())
}
