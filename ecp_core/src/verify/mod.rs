//! Checks every checksum and invariant of an index.

mod checksums;
mod invariants;

use std::path::Path;

pub(crate) use checksums::Inspection;
use serde::Serialize;

use crate::error::{EcpError, Result};
use crate::progress::Resources;
use crate::storage::{Access, Location};
use crate::store::{Accesses, Manifest, Snapshot, Unit, WRITE_BYTES};

/// A thread's buffer, twice over for what the allocator keeps back.
const BYTES_PER_THREAD: usize = 2 * WRITE_BYTES;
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
/// the error is [`EcpError::Corrupt`] and names each file.
pub fn verify(path: impl AsRef<Path>, resources: &Resources) -> Result<Verified> {
    let root = Location::new(path)?.open()?;
    loop {
        let text = Manifest::read_text(&root)?;
        let manifest = Manifest::parse(&root, &text)?;
        let least = manifest.stored_rows() as usize / ROWS_PER_BYTE + 2 * BYTES_PER_THREAD;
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
        let threads = resources.thread_count().min(1 + (memory.bytes() - least) / BYTES_PER_THREAD);
        match inspection.finish(threads, resources).and_then(|()| invariants::check(&snapshot?, resources)) {
            Err(EcpError::Corrupt(_)) if matches!(access, Access::Reopened) && replaced() => {}
            result => return result.map(|()| verified),
        }
    }
}
