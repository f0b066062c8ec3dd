//! Tells whether input files have changed, without reading them through: during a read by a [`Stamp`], and between the runs of a
//! job, which may be on several machines, by a [`fingerprint`].

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use crate::error::Result;
use crate::formats::{Place, Stat, Survey, changed};
use crate::storage::is_url;

/// Enough to reach past a header to the first rows, in one small read.
const END_BYTES: u64 = 16 << 10;

/// The state of the files that hold one array. It means nothing on another machine.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stamp {
    files: Vec<(PathBuf, u64)>,
    /// Where they were found, if they are at URLs. It reads them only at the versions that it saw.
    survey: Option<Survey>,
}

impl Stamp {
    /// Take this before the file's header is read. Of a zarr store, only the folders that are
    /// [added](Self::with) count, since its other arrays may change.
    pub(crate) fn of(path: &Path) -> Self {
        let stamp = Self { files: Vec::new(), survey: is_url(path).then(Survey::current) };
        let is_dir = Place(path).stat().is_ok_and(|found| found.is_dir);
        if is_dir { stamp } else { stamp.with(&[path.to_owned()]) }
    }

    /// Adds the files and folders that the header points to.
    pub(crate) fn with(mut self, paths: &[PathBuf]) -> Self {
        self.files.reserve_exact(paths.len());
        for mut path in paths.iter().map(|path| Place(path).absolute().unwrap_or_else(|_| path.clone())) {
            if self.files.first().is_none_or(|(own, _)| *own != path) {
                let state = state_of(&path);
                path.shrink_to_fit();
                self.files.push((path, state));
            }
        }
        self
    }

    pub(crate) fn survey(&self) -> Option<&Survey> {
        self.survey.as_ref()
    }

    /// Runs `work`, which opens the files again.
    pub(crate) fn reopening<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Survey::within(self.survey(), work)
    }

    /// One hash of the files' states when it was taken, if it has any.
    pub(super) fn state(&self) -> Option<u64> {
        self.files.iter().map(|(_, state)| *state).reduce(u64::wrapping_add)
    }

    /// Whether a check takes one system call.
    pub(super) fn is_one_file(&self) -> bool {
        self.survey.is_none() && matches!(&self.files[..], [(path, _)] if !path.is_dir())
    }

    pub(super) fn bytes(&self) -> usize {
        /// An entry of the list, and what the allocator adds to it and to its path.
        const OVERHEAD: usize = 64;
        self.files.iter().map(|(path, _)| OVERHEAD + path.capacity()).sum()
    }

    /// Fails unless all that was read so far is of one version. A read of a URL has made sure of that itself.
    pub(crate) fn check_reads(&self) -> Result<()> {
        if self.survey.is_some() { Ok(()) } else { self.compare() }
    }

    /// Fails if any of the files of `stamps` has changed.
    pub(crate) fn check_all<'s>(stamps: impl Iterator<Item = &'s Self> + Clone) -> Result<()> {
        stamps.clone().try_for_each(Self::check_reads)?;
        let remote: Vec<&Self> = stamps.filter(|stamp| stamp.survey.is_some()).collect();
        let Some(survey) = remote.first().and_then(|stamp| stamp.survey()) else { return Ok(()) };
        let files = remote.iter().flat_map(|stamp| &stamp.files);
        let fresh = survey.again(&Vec::from_iter(files.map(|(path, _)| path.as_path())));
        fresh.run(|| {
            fresh.scout(&remote, |stamp| stamp.compare());
            remote.iter().try_for_each(|stamp| stamp.compare())
        })
    }

    fn compare(&self) -> Result<()> {
        self.files.iter().find(|(path, state)| state_of(path) != *state).map_or(Ok(()), |(path, _)| Err(changed(path)))
    }
}

pub(crate) fn state_of(path: &Path) -> u64 {
    let mut sum = 0u64;
    let mut add = |_: &Path, &Stat { identity, len, modified, touched, .. }: &Stat| {
        let words = [identity[1] as i64, len as i64, modified[0], modified[1], touched[0], touched[1]];
        sum = sum.wrapping_add(xxh3_64(bytemuck::cast_slice(&words)));
    };
    Place(path).each_file(&mut add).map_or(0, |()| sum)
}

/// Hashes `description` with the size, the modification time and the two ends of each file. A folder stands for every
/// file in it, by its name from there. No other name counts, since a path may resolve differently on each machine.
/// A file at a URL is known by that and by its entity tag.
///
/// Returns `None` if one cannot be examined.
pub(super) fn fingerprint<'p>(description: &str, paths: impl Iterator<Item = (&'p Path, &'p Stamp)>) -> Option<u64> {
    let mut hasher = Xxh3::new();
    hasher.update(description.as_bytes());
    for (path, stamp) in paths {
        // A sum does not depend on the order in which a folder is listed.
        let mut sum = if !is_url(path) && path.is_file() { hash_of_ends(path).ok()? } else { 0 };
        let mut add = |within: &Path, file: &Stat| {
            let name = within.strip_prefix(path).unwrap_or(within);
            let stamp = format!("{}\0{}\0{}.{}", name.display(), file.len, file.modified[0], file.modified[1]);
            sum = sum.wrapping_add(xxh3_64(stamp.as_bytes()));
        };
        stamp.reopening(|| Ok(Place(path).each_file(&mut add))).ok()?.ok()?;
        hasher.update(&sum.to_le_bytes());
    }
    Some(hasher.digest())
}

/// Tells apart files of one size and time, as an archive or a container's image may hold.
fn hash_of_ends(path: &Path) -> std::io::Result<u64> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut end = vec![0; size.min(END_BYTES) as usize];
    [0, size.saturating_sub(END_BYTES)]
        .into_iter()
        .try_fold(0, |hash, offset| file.read_exact_at(&mut end, offset).map(|()| xxh3_64_with_seed(&end, hash)))
}
