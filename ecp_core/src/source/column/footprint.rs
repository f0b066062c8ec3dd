//! Foresees the memory that the columns of many files will take once they are open.

use std::path::Path;

use super::last_file::LastFile;
use super::part::{self, Part};
use crate::budget::MIB;
use crate::error::Result;
use crate::formats::{Choice, guard};
use crate::source::files::expand;

/// The columns of fewer files take too little to be worth a look.
const MANY_FILES: usize = 256;
/// A part with its name and stamp, but not its two copies of the path. It is on the high side.
const PART_BYTES: usize = size_of::<Part>() + 256;
/// For reading a file that has somewhat larger pages than the one that was looked at.
const READING_MARGIN: usize = 4 * MIB;

/// For `named` columns of `paths`, or with `all` every one. It is 0 for few files, and for any that opening will refuse.
pub(crate) fn opened_bytes(paths: &[&Path], named: usize, all: bool) -> usize {
    let files = expand(paths, true).unwrap_or_default();
    let Some(sample) = files.get(files.len() / 2).filter(|_| files.len() >= MANY_FILES) else { return 0 };
    let look = || -> Result<(usize, usize)> {
        let (names, last) = (part::names(sample, &[])?, &mut LastFile::default());
        let reading = names.iter().map(|name| match Part::look(last, sample, name) {
            Ok(Choice::Found(found)) => found.value.reading_bytes(),
            _ => 0,
        });
        Ok((names.len(), reading.max().unwrap_or(0)))
    };
    let (in_file, reading) = guard(&sample.to_string_lossy(), look).unwrap_or_default();
    let folder = std::env::current_dir().map_or(0, |folder| folder.as_os_str().len());
    let column: usize = files.iter().map(|file| PART_BYTES + folder + 2 * file.as_os_str().len()).sum();
    column.saturating_mul(named + if all { in_file } else { 0 }).saturating_add(reading).saturating_add(READING_MARGIN)
}
