//! Checks every checksum and invariant of an index.

mod checksums;
mod invariants;

use std::path::Path;

pub(crate) use checksums::{damage_in, require_sound};
use serde::Serialize;

use crate::budget::MIB;
use crate::error::{EcpError, Result};
use crate::progress::Resources;
use crate::store::{Accesses, Manifest, Snapshot, Unit};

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

/// Reads the whole index at `path`. If anything is damaged, the error is [`EcpError::Corrupt`] and names each file.
pub fn verify(path: impl AsRef<Path>, resources: &Resources) -> Result<Verified> {
    let root = path.as_ref();
    loop {
        let text = Manifest::read_text(root)?;
        match verify_commit(root, Manifest::parse(root, &text)?, resources) {
            // A writer replaced the commit meanwhile, and swept its files.
            Err(EcpError::Corrupt(_)) if Manifest::read_text(root)? != text => {}
            result => return result,
        }
    }
}

fn verify_commit(root: &Path, manifest: Manifest, resources: &Resources) -> Result<Verified> {
    let spare = resources.budget().require(manifest.stored_rows() as usize / 4 + 8 * MIB, "verify this index")?;
    let units: Vec<&Unit> = manifest.units().collect();
    require_sound(root, &units, resources.thread_count().min(1 + spare / (4 * MIB)), resources)?;
    let verified = Verified {
        generation: manifest.generation,
        rows: manifest.live_rows(),
        arrays: units.iter().map(|unit| unit.arrays.len()).sum(),
        bytes: units.iter().map(|unit| unit.bytes()).sum(),
    };
    let accesses = Accesses::unmapped(&manifest);
    invariants::check(&Snapshot::open(root, manifest, &accesses, None)?, resources)?;
    Ok(verified)
}
