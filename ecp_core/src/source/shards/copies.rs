//! Finds a file that holds the rows of other shards again: a file manager's copy of one, or all of them joined.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Result, invalid};

/// What browsers, Finder, Explorer and Jupyter put after the name of a copy.
const COPY_MARKS: [&str; 4] = [" (", " copy", " - Copy", "-Copy"];

/// `shards` are the files that have rows, with those rows' numbers, and `row` reads one. Rows are read only if a file's
/// name or size makes it a suspect.
pub(super) fn refuse_copies(shards: &[(&Path, Range<usize>)], row: impl Fn(usize) -> Option<Vec<u8>>) -> Result<()> {
    let same = |a: usize, b: usize| row(a).is_some_and(|found| Some(found) == row(b));
    let repeats = |copy: &Range<usize>, first: usize, last: usize| same(copy.start, first) && same(copy.end - 1, last);
    let by_path: HashMap<&Path, &Range<usize>> = shards.iter().map(|(path, rows)| (*path, rows)).collect();
    let total = shards.last().map_or(0, |(_, rows)| rows.end);
    for (path, rows) in shards {
        let is_copy = |original: &PathBuf| {
            let theirs = by_path.get(original.as_path());
            theirs.is_some_and(|theirs| theirs.len() == rows.len() && repeats(rows, theirs.start, theirs.end - 1))
        };
        let first_other = if rows.start == 0 { rows.end } else { 0 };
        let others_end = if rows.end == total { rows.start } else { total };
        let original = match originals(path).find(is_copy) {
            Some(original) => original.display().to_string(),
            // Rows that are all alike show nothing.
            None if shards.len() > 2
                && 2 * rows.len() == total
                && repeats(rows, first_other, others_end - 1)
                && !same(rows.start, rows.end - 1) =>
            {
                "all the other files".into()
            }
            None => continue,
        };
        return Err(invalid!(
            "{}: holds the rows of {original} again, so they would be read twice; leave it out with a glob",
            path.display()
        ));
    }
    Ok(())
}

/// The files that `path` is named as a copy of.
fn originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let stems = COPY_MARKS.iter().filter_map(move |mark| stem.rsplit_once(mark));
    stems.map(move |(stem, _)| path.with_file_name(format!("{stem}{extension}")))
}
