//! Loads an index ahead of its searches: into the operating system's cache, or from a server into the cache folder.

use super::arrays;
use super::snapshot::Snapshot;
use super::unit::Unit;
use crate::budget::format_size;
use crate::error::{Result, invalid};
use crate::flags::CACHE;
use crate::progress::Resources;
use crate::storage::{Access, Fetcher, ReadFile, Spill, Wave};

/// The bytes of each remote file that are sent for at the start, so that small files cost one round trip in all.
const HEAD_BYTES: u64 = 256 << 10;

impl Snapshot {
    /// Reads and checks the model, the codes and any links, or every array.
    pub(crate) fn warm(&self, all: bool) -> Result<()> {
        let units = self.manifest.units().filter(|unit| all || unit.has(arrays::CODES) || unit.has(arrays::LINKS));
        let open = |unit: &Unit, array: &String| {
            let held = self.files.get(&(unit.name.clone(), array.clone(), unit.arrays[array]));
            held.map_or_else(|| unit.open(&self.root, array, &Access::Direct), |file| file.keep_open())
        };
        let files = units.flat_map(|unit| unit.arrays.keys().map(move |array| open(unit, array)));
        if let Some(fetcher) = self.root.fetcher() {
            return self.download(fetcher, &files.collect::<Result<Vec<_>>>()?);
        }
        // A file that a later commit has swept can no longer be opened, and is left to load on demand.
        files.flatten().try_for_each(|file| file.read_through())?;
        self.in_place.iter().filter(|_| all).try_for_each(|in_place| in_place.warm())?;
        self.model.iter().try_for_each(|model| model.check())
    }

    /// Downloads the rows, the codes and the links, for a job that would otherwise wait for this many `round_trips`, if that is
    /// quicker and there is room. It does nothing for a local index.
    pub(crate) fn bring_near(&self, round_trips: u64, resources: &Resources) -> Result<()> {
        let Some(fetcher) = self.distant() else { return Ok(()) };
        let files = self.segments.iter().chain(self.parts.iter().map(|(_, file)| file)).chain(self.links.files());
        let files = files.filter(|file| file.is_distant()).map(|file| file.keep_open()).collect::<Result<Vec<_>>>()?;
        let bytes: u64 = files.iter().map(ReadFile::len).sum();
        if files.iter().map(|file| file.len() / file.bytes_per_wait()).sum::<u64>() > round_trips {
            return Ok(());
        }
        if bytes <= fetcher.lasting_bytes() / 2 {
            return files.iter().try_for_each(ReadFile::read_through);
        }
        if fetcher.may_copy(&self.root, &files).unwrap_or(false) {
            return files.iter().try_for_each(ReadFile::keep_copy);
        }
        // Half of the disk is left to the job's own files.
        let scratch = self.root.scratch(resources).and_then(|root| root.require_space(2 * bytes).map(|()| root));
        let spills = scratch.and_then(|root| files.iter().map(|_| Spill::within(&root)).collect::<Result<Vec<_>>>());
        files.iter().zip(spills.unwrap_or_default()).try_for_each(|(file, spill)| file.spill_copy(spill))
    }

    /// With no cache folder, the files go into memory.
    fn download(&self, fetcher: &Fetcher, files: &[ReadFile]) -> Result<()> {
        let (has_folder, bytes) = (fetcher.may_copy(&self.root, files)?, files.iter().map(ReadFile::len).sum());
        if !has_folder && bytes > fetcher.lasting_bytes() {
            let (root, bytes) = (&self.root, format_size(bytes));
            return Err(invalid!(
                "{root}: {bytes} are too much to keep in memory; name a folder for them with {CACHE}"
            ));
        }
        let mut wave = Wave::default();
        files.iter().for_each(|file| _ = file.want(0, file.len().min(HEAD_BYTES) as usize, &mut wave));
        fetcher.send(wave);
        files.iter().try_for_each(|file| if has_folder { file.keep_copy() } else { file.read_through() })
    }
}
