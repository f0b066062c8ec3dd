//! Matches a glob against folders, a part at a time.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::names::file_name;
use crate::error::{Result, invalid};
use crate::formats::{self, Place, Survey, open_error};
use crate::storage::is_url;

/// Lists the children of a folder that pass a test of their names. The flag asks for hidden ones too.
pub(super) type Children = fn(&Path, bool, &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>>;

pub(super) fn is_pattern(text: &OsStr) -> bool {
    text.to_string_lossy().contains(['*', '?', '['])
}

/// The folder that a relative glob starts in has an empty path, so that its matches are spelled as the glob is.
pub(super) fn here(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

pub(super) fn first_visit(folder: &Path, seen: &mut HashSet<PathBuf>) -> Result<bool> {
    Ok(seen.insert(Place(here(folder)).canonical().map_err(|cause| open_error(folder, cause))?))
}

/// What `glob` matches, and its last part.
pub(super) fn matches(glob: &Path, children: Children) -> Result<(Vec<PathBuf>, Option<Pattern>)> {
    // The folders of a URL above its first pattern may be vast, or closed to this user.
    let is_plain = |start: &&Path| is_url(start) && !is_pattern(start.as_os_str());
    let start = glob.ancestors().find(is_plain).unwrap_or(Path::new(""));
    let (mut matches, mut last) = (vec![start.to_owned()], None);
    for part in glob.strip_prefix(start).unwrap_or(glob) {
        let text = part.to_string_lossy();
        let wrong = |cause| invalid!("{}: neither a file nor a glob ({cause})", glob.display());
        let (mut next, mut seen) = (Vec::new(), HashSet::new());
        Survey::scout_urls(matches.iter().map(PathBuf::as_path), |folder| Place(folder).children());
        for folder in matches.iter().filter(|folder| is_url(folder) && *folder == start || Place(here(folder)).is_dir())
        {
            if is_url(folder) {
                Place(folder).children().map_err(|cause| open_error(folder, cause))?;
            }
            if Place(&folder.join(part)).has_entry() {
                next.push(folder.join(part));
            } else if part == "**" {
                each_folder(folder, children, &mut seen, &mut |folder, _| next.push(folder.to_owned()))?;
            } else if is_pattern(part) {
                let pattern = Pattern::new(&text).map_err(wrong)?;
                next.extend(children(folder, text.starts_with(['.', '_']), &|path| pattern.matches(&file_name(path)))?);
            }
        }
        (matches, last) = (next, Pattern::new(&text).ok());
    }
    if glob.to_string_lossy().ends_with('/') {
        matches.retain(|path| Place(here(path)).is_dir());
    }
    Ok((matches, last))
}

/// Visits `folder` and each plain folder below it, with their children.
pub(super) fn each_folder(
    folder: &Path,
    children: Children,
    seen: &mut HashSet<PathBuf>,
    visit: &mut dyn FnMut(&Path, &[PathBuf]),
) -> Result<()> {
    if !first_visit(folder, seen)? {
        return Ok(());
    }
    let found = children(folder, false, &|_| true)?;
    visit(folder, &found);
    let mut folders = found.iter().filter(|path| Place(path).is_dir() && !formats::is_zarr_folder(path));
    folders.try_for_each(|folder| each_folder(folder, children, seen, visit))
}
