//! Expands files, folders and globs into files, in natural order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::format::{self, Format};
use super::input::open_error;
use crate::error::{EcpError, Result, invalid};

/// A file or zarr store to look in.
#[derive(Debug, Clone)]
pub(super) struct Candidate {
    pub(super) path: PathBuf,
    /// The position of the folder or glob that it came from, or `None` if the user named the file itself.
    pub(super) found_by: Option<usize>,
}

/// Expands `paths`. Text files in folders and globs count only if `with_text`.
pub(super) fn expand(paths: &[&Path], with_text: bool) -> Result<Vec<Candidate>> {
    let mut all = Vec::new();
    for (position, &path) in paths.iter().enumerate() {
        let mut search = Search { with_text, seen: HashSet::new(), found: Vec::new() };
        match std::fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() && !format::is_zarr_folder(path) => search.folder(path)?,
            // A shell's `*` brings along the marker that Spark leaves beside its shards.
            Ok(_) if paths.len() > 1 && file_name(path) == "_SUCCESS" => continue,
            Ok(_) => {
                all.push(Candidate { path: path.to_owned(), found_by: None });
                continue;
            }
            Err(_) if path.to_string_lossy().contains(['*', '?', '[']) => search.glob(path)?,
            Err(_) if path.to_string_lossy().contains("://") => {
                return Err(EcpError::NotFound(format!("{}: only local files are read; download it", path.display())));
            }
            Err(cause) => return Err(open_error(path, cause)),
        }
        if search.found.is_empty() {
            return Err(EcpError::NotFound(format!("{}: holds or matches no file of a known format", path.display())));
        }
        all.extend(search.found.into_iter().map(|path| Candidate { path, found_by: Some(position) }));
    }
    if all.is_empty() {
        return Err(invalid!("no input file was given"));
    }
    all.sort_by(|a, b| natural(a.path.as_os_str().as_encoded_bytes(), b.path.as_os_str().as_encoded_bytes()));
    if let Some(pair) = all.windows(2).find(|pair| pair[0].path == pair[1].path) {
        log::warn!("{}: given more than once, so its rows are repeated", pair[0].path.display());
    }
    Ok(all)
}

struct Search {
    with_text: bool,
    /// Folders entered, so that links cannot lead in a circle.
    seen: HashSet<PathBuf>,
    found: Vec<PathBuf>,
}

impl Search {
    fn glob(&mut self, pattern: &Path) -> Result<()> {
        let text = pattern.to_string_lossy();
        let matches = glob::glob(&text).map_err(|cause| invalid!("{text}: neither a file nor a glob ({cause})"))?;
        let matches = matches.map(|path| path.map_err(|error| open_error(pattern, error.into())));
        let mut matches = matches.collect::<Result<Vec<_>>>()?;
        let wants_hidden = file_name(pattern).starts_with(['.', '_']);
        matches.retain(|path| wants_hidden || !is_hidden(path));
        self.take(matches)?.iter().try_for_each(|folder| self.folder(folder))
    }

    /// Takes the data files of `folder`, or if it has none, those of the folders in it.
    fn folder(&mut self, folder: &Path) -> Result<()> {
        let failed = |cause| open_error(folder, cause);
        if !self.seen.insert(folder.canonicalize().map_err(failed)?) {
            return Ok(());
        }
        let children = folder.read_dir().map_err(failed)?.map(|child| child.map(|child| child.path()));
        let mut children = children.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        children.retain(|path| !is_hidden(path));
        let is_index = |path: &PathBuf| file_name(path).ends_with(".safetensors.index.json");
        if children.iter().any(is_index) {
            children.retain(is_index);
        }
        let before = self.found.len();
        let folders = self.take(children)?;
        if self.found[before..].iter().all(|path| format::has_text_extension(path)) {
            folders.iter().try_for_each(|folder| self.folder(folder))?;
        }
        Ok(())
    }

    /// Keeps the data files among `paths`, and returns the plain folders.
    fn take(&mut self, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        let (mut unnamed, mut families) = (Vec::new(), HashSet::new());
        for path in paths {
            if path.is_dir() {
                if format::is_zarr_folder(&path) { &mut self.found } else { &mut folders }.push(path);
            } else if format::has_text_extension(&path) {
                let name = file_name(&path).to_ascii_lowercase();
                if self.with_text && !name.starts_with("readme") && !name.starts_with("licen") {
                    self.found.push(path);
                }
            } else if format::has_array_extension(&path) {
                self.found.push(path);
            } else {
                if Format::of(&path).is_ok_and(|format| format != Format::Text) {
                    families.insert(family(&path));
                }
                unnamed.push(path);
            }
        }
        // A file that is named like its sound siblings is kept, so that damage to it is an error and not a gap.
        self.found.extend(unnamed.into_iter().filter(|path| families.contains(&family(path))));
        Ok(folders)
    }
}

pub(super) fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn is_hidden(path: &Path) -> bool {
    file_name(path).starts_with(['.', '_'])
}

/// A file's name without its digits: what the shards of one array have in common.
pub(super) fn family(path: &Path) -> String {
    file_name(path).replace(|c: char| c.is_ascii_digit(), "")
}

/// Whether a file's unnamed array goes by `name`: `emb_12.npy` by `emb`, and `export.lang.npy` by `lang`.
pub(super) fn is_named(path: &Path, name: impl Fn(&str) -> bool) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit() || "_-.".contains(c));
    name(&stem) || name(unnumbered) || stem.rsplit('.').next().is_some_and(name)
}

/// Orders names as text, but runs of digits as numbers.
fn natural(a: &[u8], b: &[u8]) -> Ordering {
    fn keys(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let number = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            if run[0].is_ascii_digit() { (b'0', number.len(), number) } else { (run[0], 0, &run[..0]) }
        })
    }
    keys(a).cmp(keys(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted = ["a/9/z", "a/10/a", "e", "e_02", "e_2", "e_2b", "e_10", "e_99999999999999999999999", "e_a"];
        for pair in sorted.windows(2) {
            assert_eq!(natural(pair[0].as_bytes(), pair[1].as_bytes()), Ordering::Less, "{pair:?}");
        }
    }
}
