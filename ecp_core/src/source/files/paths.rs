//! Expands files, folders and globs into files, in the order in which they are stacked.
//!
//! The walk is not a crate's. That of `glob` enters hidden folders and drops names that are not UTF-8, and `walkdir`
//! enters a folder once for each link to it, and cannot make the descent depend on what the whole folder holds.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use glob::Pattern;

use super::indexes::is_index;
use super::names::{family, file_name, is_hidden, natural, undo_shell_order};
use super::saved_datasets::saved_dataset;
use super::text_shards::{is_about_rows, is_json_lines, text_shards};
use crate::error::{EcpError, Result, invalid};
use crate::formats::{self, Format, open_error};

/// What Spark, Dask and Delta leave beside their shards, and a shell's `*` brings along.
const JOB_FILES: [&str; 5] = ["_SUCCESS", "_temporary", "_delta_log", "_metadata", "_common_metadata"];

/// A file or zarr store to look in.
#[derive(Debug, Clone)]
pub(super) struct FoundFile {
    pub(super) path: PathBuf,
    /// The position of the folder or glob that it came from, or `None` if the user named the file itself.
    pub(super) found_by: Option<usize>,
    /// The last part of the glob that matched the file itself.
    pub(super) pattern: Option<Rc<Pattern>>,
}

/// What folders and globs hold.
#[derive(Clone, Default)]
pub(in crate::source) struct Listing {
    pub(super) candidates: Vec<FoundFile>,
    /// Files of no known format.
    pub(super) unknown: Vec<PathBuf>,
    /// Files named like arrays, in the subfolders of folders that have arrays of their own.
    pub(super) nested: Vec<PathBuf>,
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Arrays,
    ArraysAndText,
    /// Arrays, and the [nested](Listing::nested) files too.
    Shards,
}

/// The files that `paths` stand for. Text files in folders and globs count only if `with_text`.
pub(in crate::source) fn expand(paths: &[&Path], with_text: bool) -> Result<Vec<PathBuf>> {
    let listing = list(paths, if with_text { Wanted::ArraysAndText } else { Wanted::Arrays })?;
    Ok(listing.candidates.into_iter().map(|candidate| candidate.path).collect())
}

/// As [`expand`], but with the files that it passes over.
pub(super) fn list(paths: &[&Path], wanted: Wanted) -> Result<Listing> {
    let brought_along = |path: &Path| JOB_FILES.contains(&&*file_name(path)) && path.exists() || is_index(path);
    let mut paths = paths.to_vec();
    if !paths.iter().all(|path| brought_along(path)) {
        paths.retain(|path| !brought_along(path));
    }
    undo_shell_order(&mut paths, |path| path);
    let mut listing = Listing::default();
    for (position, path) in paths.into_iter().enumerate() {
        let mut search =
            Search { wanted, seen: HashSet::new(), found: Vec::new(), others: Vec::new(), listing: &mut listing };
        if formats::is_stdin(path) {
            listing.candidates.push(FoundFile { path: path.to_owned(), found_by: None, pattern: None });
            continue;
        }
        match std::fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() && !formats::is_zarr_folder(path) => search.folder(path)?,
            Ok(_) => {
                listing.candidates.push(FoundFile { path: path.to_owned(), found_by: None, pattern: None });
                continue;
            }
            Err(_) if is_pattern(path.as_os_str()) => search.glob(path)?,
            Err(_) if path.to_string_lossy().contains("://") => {
                return Err(EcpError::NotFound(format!("{}: only local files are read; download it", path.display())));
            }
            Err(cause) => return Err(open_error(path, cause)),
        }
        search.take_text(!path.is_dir())?;
        let mut found = search.found;
        if found.is_empty() {
            // The reader's own message says what to do with a compressed file.
            let packed = listing.unknown.iter().find(|path| inner_array_name(path).is_some());
            packed.map(|path| Format::of(path)).transpose()?;
            return Err(EcpError::NotFound(format!("{}: holds or matches no file of a known format", path.display())));
        }
        // `**/*` matches both a folder and the files in it.
        found.sort_by(|(a, _), (b, _)| natural(a, b));
        found.dedup_by(|(a, _), (b, _)| a == b);
        let candidate = |(path, pattern)| FoundFile { path, found_by: Some(position), pattern };
        listing.candidates.extend(found.into_iter().map(candidate));
    }
    if listing.candidates.is_empty() {
        return Err(invalid!("no input file was given"));
    }
    Ok(listing)
}

struct Search<'l> {
    wanted: Wanted,
    /// Folders entered, so that links cannot lead in a circle.
    seen: HashSet<PathBuf>,
    found: Vec<(PathBuf, Option<Rc<Pattern>>)>,
    /// The files that are not arrays.
    others: Vec<(PathBuf, Option<Rc<Pattern>>)>,
    listing: &'l mut Listing,
}

impl Search<'_> {
    /// Takes the text files that hold vectors, if there are no arrays but those of ids and attributes.
    fn take_text(&mut self, is_glob: bool) -> Result<()> {
        if !self.found.iter().all(|(path, _)| formats::has_text_extension(path) || is_about_rows(path)) {
            return Ok(());
        }
        // A search for columns has its lists and tables already, and JSON beside those holds settings.
        let has_columns = self.wanted == Wanted::ArraysAndText && !self.found.is_empty();
        let is_new =
            |path: &&Path| !(has_columns && (formats::has_text_extension(path) || formats::extension(path) == "json"));
        let files: Vec<&Path> = self.others.iter().map(|(path, _)| path.as_path()).filter(is_new).collect();
        let mut shards = text_shards(&files, is_glob)?;
        if self.wanted == Wanted::ArraysAndText && self.found.is_empty() && shards.is_empty() {
            shards.extend(files.into_iter().filter(|path| is_json_lines(path)));
        }
        self.listing.unknown.retain(|path| !shards.contains(path.as_path()));
        self.found.extend(self.others.iter().filter(|(path, _)| shards.contains(path.as_path())).cloned());
        Ok(())
    }

    fn glob(&mut self, glob: &Path) -> Result<()> {
        let (mut matches, mut last) = (vec![PathBuf::new()], None);
        for part in glob {
            let text = part.to_string_lossy();
            let wrong = |cause| invalid!("{}: neither a file nor a glob ({cause})", glob.display());
            let (mut next, mut seen) = (Vec::new(), HashSet::new());
            for folder in matches.iter().filter(|folder| here(folder).is_dir()) {
                if folder.join(part).symlink_metadata().is_ok() {
                    next.push(folder.join(part));
                } else if part == "**" {
                    each_folder(folder, &mut seen, &mut |folder, _| next.push(folder.to_owned()))?;
                } else if is_pattern(part) {
                    let pattern = Pattern::new(&text).map_err(wrong)?;
                    let found = children(folder, text.starts_with(['.', '_']))?;
                    next.extend(found.into_iter().filter(|path| pattern.matches(&file_name(path))));
                }
            }
            (matches, last) = (next, Pattern::new(&text).ok().map(Rc::new));
        }
        if glob.to_string_lossy().ends_with('/') {
            matches.retain(|path| here(path).is_dir());
        }
        self.take(matches, last)?.iter().try_for_each(|folder| self.folder(folder))
    }

    /// Takes the data files of `folder`, or if it has none, those of the folders in it.
    fn folder(&mut self, folder: &Path) -> Result<()> {
        if !first_visit(folder, &mut self.seen)? {
            return Ok(());
        }
        let mut children = saved_dataset(folder).map_or_else(|| children(folder, false), Ok)?;
        let is_model = |path: &PathBuf| file_name(path).ends_with(".safetensors.index.json");
        if children.iter().any(is_model) {
            children.retain(is_model);
        }
        let before = self.found.len();
        let folders = self.take(children, None)?;
        let own = self.found[before..].iter().map(|(path, _)| path).filter(|path| !formats::has_text_extension(path));
        let extensions: HashSet<_> = own.map(|path| formats::extension(path)).collect();
        if extensions.is_empty() {
            return folders.iter().try_for_each(|folder| self.folder(folder));
        }
        let like_an_array = |path: &&PathBuf| {
            formats::has_array_extension(path)
                || inner_array_name(path).is_some()
                || extensions.contains(&formats::extension(path)) && path.is_file()
                || formats::is_zarr_folder(path)
        };
        let mut note = |_: &Path, children: &[PathBuf]| {
            self.listing.nested.extend(children.iter().filter(like_an_array).cloned());
        };
        let mut seen = HashSet::new();
        first_visit(folder, &mut seen)?;
        let mut folders = folders.iter().filter(|_| self.wanted == Wanted::Shards);
        folders.try_for_each(|folder| each_folder(folder, &mut seen, &mut note))
    }

    /// Keeps the data files among `paths`, and returns the plain folders.
    fn take(&mut self, paths: Vec<PathBuf>, pattern: Option<Rc<Pattern>>) -> Result<Vec<PathBuf>> {
        let (mut folders, mut found) = (Vec::new(), Vec::new());
        let (mut unnamed, mut families) = (Vec::new(), HashSet::new());
        for path in paths {
            if formats::is_zarr_folder(&path) {
                found.push(path);
            } else if here(&path).is_dir() {
                if formats::extension(&path) == "zarr"
                    && !children(&path, false)?.iter().any(|child| formats::is_zarr_folder(child))
                {
                    return Err(invalid!("{}: has no zarr metadata; save or copy it again", path.display()));
                }
                folders.push(path);
            } else if formats::has_text_extension(&path) {
                let name = file_name(&path).to_ascii_lowercase();
                self.others.push((path.clone(), pattern.clone()));
                if self.wanted == Wanted::ArraysAndText && !name.starts_with("readme") && !name.starts_with("licen") {
                    found.push(path);
                }
            } else if formats::has_array_extension(&path) {
                found.push(path);
            } else {
                if Format::of(&path).is_ok_and(|format| !format.is_text()) {
                    families.insert(family(&path));
                }
                self.others.push((path.clone(), pattern.clone()));
                unnamed.push(path);
            }
        }
        // A file that is named like its sound siblings is kept, so that damage to it is an error and not a gap.
        for path in unnamed {
            if families.contains(&family(&path)) { &mut found } else { &mut self.listing.unknown }.push(path);
        }
        self.found.extend(found.into_iter().map(|path| (path, pattern.clone())));
        Ok(folders)
    }
}

fn is_pattern(text: &OsStr) -> bool {
    text.to_string_lossy().contains(['*', '?', '['])
}

/// The folder that a relative glob starts in has an empty path, so that its matches are spelled as the glob is.
fn here(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn first_visit(folder: &Path, seen: &mut HashSet<PathBuf>) -> Result<bool> {
    Ok(seen.insert(here(folder).canonicalize().map_err(|cause| open_error(folder, cause))?))
}

/// What `folder` holds, in natural order, but for indexes and the folders of tools.
fn children(folder: &Path, with_hidden: bool) -> Result<Vec<PathBuf>> {
    let failed = |cause| open_error(here(folder), cause);
    let mut children = Vec::new();
    for child in here(folder).read_dir().map_err(failed)? {
        let child = child.map_err(failed)?;
        let (path, is_file) = (folder.join(child.file_name()), child.file_type().is_ok_and(|kind| kind.is_file()));
        if (with_hidden || !is_hidden(&path)) && (is_file || !is_index(&path) && !is_for_tools(&path)) {
            children.push(path);
        }
    }
    children.sort_by(|a, b| natural(a, b));
    Ok(children)
}

/// Visits `folder` and each plain folder below it, with their children.
fn each_folder(folder: &Path, seen: &mut HashSet<PathBuf>, visit: &mut dyn FnMut(&Path, &[PathBuf])) -> Result<()> {
    if !first_visit(folder, seen)? {
        return Ok(());
    }
    let children = children(folder, false)?;
    visit(folder, &children);
    let mut folders = children.iter().filter(|path| path.is_dir() && !formats::is_zarr_folder(path));
    folders.try_for_each(|folder| each_folder(folder, seen, visit))
}

/// Whether `path` is a Python environment, whose packages bring arrays of their own, or the `lost+found` at the top of a
/// volume, which only root may open.
fn is_for_tools(path: &Path) -> bool {
    path.ends_with("lost+found") || ["pyvenv.cfg", "conda-meta"].iter().any(|mark| path.join(mark).exists())
}

/// `e_1.npy` for `e_1.npy.gz`: the path without its last extension, if that names a file of arrays.
pub(super) fn inner_array_name(path: &Path) -> Option<PathBuf> {
    let mut inner = path.with_extension("");
    if formats::extension(&inner) == "tar" {
        inner.set_extension("");
    }
    (inner != path && (formats::has_array_extension(&inner) || formats::extension(&inner) == "zarr")).then_some(inner)
}
