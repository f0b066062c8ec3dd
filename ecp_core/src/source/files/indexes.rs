//! Tells an index from a folder of shards.

use std::path::{Path, PathBuf};

use super::globs;
use super::names::{is_hidden, natural, undo_shell_order};
use crate::formats::{InputFile, Place, Survey, in_bucket, open_error};
use crate::storage::is_url;

/// Whether `path` is the folder of an index, or of a build of one.
pub(super) fn is_index(path: &Path) -> bool {
    /// A manifest has its checksum within its first lines.
    const HEAD_BYTES: u64 = 256;
    let manifest = || InputFile::open(&path.join("zarr.json")).and_then(|manifest| manifest.head(HEAD_BYTES));
    let has = |name: &str| Place(&path.join(name)).is_file();
    Place(path).is_dir()
        && (has(".ecp-lock")
            || is_url(path) && has(".ecp-plan.json")
            || manifest().is_ok_and(|head| String::from_utf8_lossy(&head).contains("\"ecp_crc32\"")))
}

fn shown_children(folder: &Path, _: bool, wanted: &dyn Fn(&Path) -> bool) -> crate::Result<Vec<PathBuf>> {
    let children = Place(folder).children().map_err(|cause| open_error(folder, cause))?;
    Ok(children.into_iter().filter(|path| !is_hidden(path) && wanted(path)).collect())
}

/// The indexes among `paths` in the order in which they are stacked, and the other paths. A glob stands for indexes if
/// it matches nothing else.
pub(crate) fn split_indexes<'p>(paths: &[&'p Path]) -> (Vec<PathBuf>, Vec<&'p Path>) {
    let (mut paths, mut indexes, mut others) = (paths.to_vec(), Vec::new(), Vec::new());
    undo_shell_order(&mut paths, |path| path);
    Survey::scout_urls(paths.iter().copied(), |path| Place(path).exists());
    for path in paths {
        let matches: Option<Vec<PathBuf>> = match path.to_str().filter(|_| !Place(path).exists()) {
            Some(_) if is_url(path) => {
                let is_glob = in_bucket(path) && globs::is_pattern(path.as_os_str());
                let found = is_glob.then(|| globs::matches(path, shown_children).ok()).flatten();
                found.map(|(found, _)| found).filter(|found| found.iter().all(|path| is_index(path)))
            }
            // The crate's own option for hidden names panics on a name that is not UTF-8.
            Some(pattern) => glob::glob(pattern).ok().and_then(|found| {
                let shown = found.filter(|path| !path.as_ref().is_ok_and(|path| is_hidden(path)));
                shown.map(|path| path.ok().filter(|path| is_index(path))).collect()
            }),
            None => is_index(path).then(|| vec![path.to_owned()]),
        };
        match matches.filter(|matches| !matches.is_empty()) {
            Some(mut matches) => {
                matches.sort_by(|a, b| natural(a, b));
                indexes.extend(matches);
            }
            None => others.push(path),
        }
    }
    (indexes, others)
}
