//! Checks every checksum and invariant of an index.

mod checksums;
mod invariants;

use std::path::Path;

use checksums::Inspection;
pub(crate) use checksums::{CHECK_BYTES_PER_THREAD, are_sound, check_units};
use serde::Serialize;

use crate::error::{EcpError, Result};
use crate::progress::Resources;
use crate::storage::{Access, Location};
use crate::store::{Accesses, Manifest, Snapshot, Unit};

/// Each row takes two bits: whether it is dead, and whether it has a code.
const ROWS_PER_BYTE: usize = 4;

/// What [`verify`] checked.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// The commit.
    pub generation: u64,
    /// Its live rows.
    pub rows: u64,
    /// Its arrays.
    pub arrays: usize,
    /// Their size.
    pub bytes: u64,
}

/// Reads the whole of the newest commit of the index at `path`, whatever writers do meanwhile. If anything is damaged,
/// the error is [`EcpError::Corrupt`] and names each file. Rows that are read in place are checked too.
pub fn verify(path: impl AsRef<Path>, resources: &Resources) -> Result<Verified> {
    let root = Location::new(path, resources)?.open()?;
    loop {
        let text = Manifest::read_text(&root)?;
        let manifest = Manifest::parse(&root, &text)?;
        let least =
            manifest.stored_rows() as usize / ROWS_PER_BYTE + 2 * CHECK_BYTES_PER_THREAD + root.fetching_bytes();
        let memory = resources.pool().reserve_up_to(least, usize::MAX, "verify this index")?;
        let verified = Verified {
            generation: manifest.generation,
            rows: manifest.live_rows(),
            arrays: manifest.units().map(|unit| unit.arrays.len()).sum(),
            bytes: manifest.units().map(Unit::bytes).sum(),
        };
        // Files that are held open stay readable when a writer sweeps them. Each is opened once for each check.
        let access = Access::held_if_possible(2 * verified.arrays);
        let inspection = Inspection::begin(&root, manifest.units(), &access)?;
        let snapshot = Snapshot::open(&root, manifest, &Accesses::all(access.clone()), None);
        let replaced = || Manifest::read_text(&root).is_ok_and(|newest| newest != text);
        if !(inspection.is_sound_so_far() && snapshot.is_ok()) && replaced() {
            continue;
        }
        let threads = resources.thread_count().min(1 + (memory.bytes() - least) / CHECK_BYTES_PER_THREAD);
        let checked = inspection.finish(threads, resources).and(snapshot).and_then(|snapshot| {
            invariants::check(&snapshot, resources)?;
            checksums::check_source(&snapshot, threads, resources)
        });
        match checked {
            Err(EcpError::Corrupt(_)) if matches!(access, Access::Reopened) && replaced() => {}
            result => return result.map(|()| verified),
        }
    }
}
