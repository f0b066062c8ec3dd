//! Compares the files of units with their checksums.

use crate::error::{EcpError, Result};
use crate::kernel::AlignedBytes;
use crate::parallel;
use crate::progress::{Resources, Stage};
use crate::storage::{Access, ReadFile, Root};
use crate::store::{ArrayMeta, Snapshot, Unit, WRITE_BYTES};

/// A checking thread's buffer, twice over for what the allocator keeps back.
pub(crate) const CHECK_BYTES_PER_THREAD: usize = 2 * WRITE_BYTES;
/// Bytes in one task: enough to read the device in long runs.
const TASK_BYTES: usize = 64 << 20;
/// Damaged files that an error names. More would bury the message.
const MOST_NAMED: usize = 20;

/// Units whose small files have been checked, and whose arrays are open for checking.
pub(super) struct Inspection {
    files: Vec<(ArrayMeta, ReadFile)>,
    /// A message for each damaged file.
    damage: Vec<String>,
}

/// The message of damage. Any other error is passed on.
fn damage_of<T>(result: Result<T>) -> Result<Option<String>> {
    match result {
        Err(EcpError::Corrupt(message)) => Ok(Some(message)),
        other => other.map(|_| None),
    }
}

impl Inspection {
    pub(super) fn begin<'a>(root: &Root, units: impl IntoIterator<Item = &'a Unit>, access: &Access) -> Result<Self> {
        let (mut damage, mut files) = (Vec::new(), Vec::new());
        for unit in units {
            damage.extend(damage_of(unit.check_receipt(root))?);
            for (name, meta) in &unit.arrays {
                let folder = format!("{}/{name}", unit.name);
                let file = meta.check_metadata(root, &folder).and_then(|_| meta.open(root, &folder, access));
                damage.extend(damage_of(file.map(|file| files.push((*meta, file))))?);
            }
        }
        Ok(Self { files, damage })
    }

    pub(super) fn is_sound_so_far(&self) -> bool {
        self.damage.is_empty()
    }

    /// Reads every array. If any file is damaged, the error is [`EcpError::Corrupt`], with a line for each of the first few.
    pub(super) fn finish(self, threads: usize, resources: &Resources) -> Result<()> {
        let Self { files, mut damage } = self;
        let meter = resources.begin(Stage::Verify, files.iter().map(|(_, file)| file.len()).sum());
        let tasks = files
            .iter()
            .flat_map(|(meta, file)| (0..file.len().max(1)).step_by(TASK_BYTES).map(move |start| (meta, file, start)));
        let tasks: Vec<_> = tasks.collect();
        let found = parallel::map_with(threads, tasks.len(), AlignedBytes::default, |buffer, task| {
            let (meta, file, first) = tasks[task];
            let end = file.len().min(first + TASK_BYTES as u64);
            let rows = (first..end).step_by(WRITE_BYTES).try_for_each(|start| {
                let len = (end - start).min(WRITE_BYTES as u64);
                meter.advance(len)?;
                file.read(start, len as usize, buffer).map(drop)
            });
            damage_of(rows.and_then(|()| if end == file.len() { meta.check_trailer(file) } else { Ok(()) }))
        })?;
        damage.extend(found.into_iter().flatten());
        report(damage)
    }
}

/// Reads the whole of some units, for a holder of the lock. Damage is an [`EcpError::Corrupt`] that names each file.
pub(crate) fn check_units<'a>(
    root: &Root,
    units: impl IntoIterator<Item = &'a Unit>,
    threads: usize,
    resources: &Resources,
) -> Result<()> {
    Inspection::begin(root, units, &Access::Reopened)?.finish(threads, resources)
}

/// The same for units that can be made again, where damage is no error.
pub(crate) fn are_sound<'a>(
    root: &Root,
    units: impl IntoIterator<Item = &'a Unit>,
    threads: usize,
    resources: &Resources,
) -> Result<bool> {
    Ok(damage_of(check_units(root, units, threads, resources))?.is_none())
}

/// Reads every live row that lies in the source of an in-place index, and reports as [`Inspection::finish`] does.
pub(super) fn check_source(snapshot: &Snapshot, threads: usize, resources: &Resources) -> Result<()> {
    let Some(in_place) = &snapshot.in_place else { return Ok(()) };
    let mut damage = Vec::from_iter(in_place.check(&in_place.live_runs()?, threads, resources)?.into_iter().flatten());
    damage.dedup();
    report(damage)
}

fn report(mut damage: Vec<String>) -> Result<()> {
    if damage.len() > MOST_NAMED {
        let more = damage.split_off(MOST_NAMED).len();
        damage.push(format!("and {more} more"));
    }
    if damage.is_empty() { Ok(()) } else { Err(EcpError::Corrupt(damage.join("\n"))) }
}
