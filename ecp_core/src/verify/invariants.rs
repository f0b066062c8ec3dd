//! Checks that the arrays of a snapshot agree with each other.

use crate::error::Result;
use crate::kernel::{AlignedBytes, BlockLayout};
use crate::progress::Resources;
use crate::quant::Factors;
use crate::store::{List, Snapshot};

/// Bytes of links that are read at once: few enough to stay in cache.
const READ_BYTES: usize = 256 << 10;

pub(super) fn check(snapshot: &Snapshot, resources: &Resources) -> Result<()> {
    let (manifest, dead) = (&snapshot.manifest, &snapshot.dead);
    if dead.len() != manifest.dead_rows() || dead.max().is_some_and(|row| u64::from(row) >= manifest.stored_rows()) {
        return Err(snapshot.root.corrupt("", "the deleted rows repeat, or were never stored"));
    }
    check_codes(snapshot, resources)?;
    check_links(snapshot, resources)?;
    for table in &snapshot.tables {
        resources.check_cancelled()?;
        table.check()?;
    }
    snapshot.stored_files(0..snapshot.tables.len()).map(drop)
}

/// Links lead only to rows that were there when they were made.
fn check_links(snapshot: &Snapshot, resources: &Resources) -> Result<()> {
    let (layout, mut buffer) = (snapshot.layout, AlignedBytes::default());
    let step = READ_BYTES.next_multiple_of(layout.bytes());
    let is_sound = |row: &u32| *row == BlockLayout::NO_ROW || u64::from(*row) < snapshot.links.rows();
    for file in snapshot.links.files() {
        for start in (0..file.len()).step_by(step) {
            resources.check_cancelled()?;
            let blocks = file.read(start, step.min((file.len() - start) as usize), &mut buffer)?;
            if !blocks.chunks_exact(layout.bytes()).all(|block| layout.words(block)[2].iter().all(is_sound)) {
                return Err(file.corrupt("a link leads to no row"));
            }
        }
    }
    Ok(())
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
