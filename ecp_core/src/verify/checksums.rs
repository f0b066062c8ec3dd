//! Compares the files of units with their checksums.

use std::path::Path;

use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::store::{CHECKSUM_BLOCK, Unit};

/// Blocks in one task: enough to read the device in long runs.
const RUN: usize = 32;

/// Fails if any file of `units` is damaged, with a line for each of the first few.
pub(crate) fn require_sound(root: &Path, units: &[&Unit], threads: usize, resources: &Resources) -> Result<()> {
    const SHOWN: usize = 20;
    let mut damage = damage_in(root, units, threads, resources)?;
    if damage.len() > SHOWN {
        let more = damage.split_off(SHOWN).len();
        damage.push(format!("and {more} more"));
    }
    if damage.is_empty() { Ok(()) } else { Err(EcpError::Corrupt(damage.join("\n"))) }
}

/// A message for each damaged file of `units`.
pub(crate) fn damage_in(root: &Path, units: &[&Unit], threads: usize, resources: &Resources) -> Result<Vec<String>> {
    let (mut damage, mut files) = (Vec::new(), Vec::new());
    for unit in units {
        let receipt = unit.receipt_path(root);
        if std::fs::read(&receipt).ok() != Some(unit.receipt().into_bytes()) {
            damage.push(EcpError::corrupt(&receipt, "the file is missing, or differs from the manifest").to_string());
        }
        for (name, meta) in &unit.arrays {
            match meta.open_for_checking(&root.join(&unit.name).join(name)) {
                Ok(opened) => files.push(opened),
                Err(EcpError::Corrupt(message)) => damage.push(message),
                Err(other) => return Err(other),
            }
        }
    }
    let meter = resources.begin(Stage::Verify, files.iter().map(|(file, _)| file.len()).sum());
    let runs = files
        .iter()
        .flat_map(|(file, sums)| sums.chunks(RUN).enumerate().map(move |(run, sums)| (file, run * RUN, sums)));
    let runs: Vec<_> = runs.collect();
    let mismatches = parallel::map_with(threads, runs.len(), AlignedBytes::default, |buffer, run| {
        let (file, first, checksums) = runs[run];
        for (block, checksum) in (first as u64..).zip(checksums) {
            let start = block * CHECKSUM_BLOCK as u64;
            let len = (file.len() - start).min(CHECKSUM_BLOCK as u64);
            meter.advance(len)?;
            if crc32fast::hash(file.read(start, len as usize, buffer)?) != *checksum {
                let cause = format!("bytes {start} to {} do not match their checksum", start + len);
                return Ok(Some(EcpError::corrupt(file.path(), cause).to_string()));
            }
        }
        Ok(None)
    })?;
    damage.extend(mismatches.into_iter().flatten());
    Ok(damage)
}
