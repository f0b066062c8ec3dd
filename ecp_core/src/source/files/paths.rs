//! Expands files, folders and globs into files, in the order in which they are stacked.
//!
//! The walk is not a crate's. That of `glob` enters hidden folders and drops names that are not UTF-8, and `walkdir`
//! enters a folder once for each link to it, and cannot make the descent depend on what the whole folder holds.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use glob::Pattern;

use super::globs::{self, each_folder, first_visit, here, is_pattern};
use super::indexes::is_index;
use super::names::{family, file_name, is_hidden, natural, undo_shell_order};
use super::saved_datasets::saved_dataset;
use super::text_shards::{is_about_rows, is_json_lines, text_shards};
use crate::error::{EcpError, Result, invalid};
use crate::formats::{self, Format, Place, Survey, in_bucket, open_error};
use crate::storage::is_url;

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
    let wanted = if with_text { Wanted::ArraysAndText } else { Wanted::Arrays };
    let listing = Survey::current().run(|| list(paths, wanted))?;
    Ok(listing.candidates.into_iter().map(|candidate| candidate.path).collect())
}

/// The paths that a user gave, with the secrets of URLs left in the current survey.
pub(crate) fn admitted(paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    let admit = |path: &Path| if is_url(path) { Survey::current().admit(path) } else { path.to_owned() };
    paths.iter().map(|path| admit(path.as_ref())).collect()
}

/// As [`expand`], but with the files that it passes over.
pub(super) fn list(paths: &[&Path], wanted: Wanted) -> Result<Listing> {
    let brought_along = |path: &Path| JOB_FILES.contains(&&*file_name(path)) && Place(path).exists() || is_index(path);
    let paths = admitted(paths);
    let mut paths = Vec::from_iter(paths.iter().map(PathBuf::as_path));
    Survey::scout_urls(paths.iter().copied(), |path| Place(path).exists());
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
        match Place(path).stat() {
            Ok(found) if found.is_dir && !formats::is_zarr_folder(path) => search.folder(path)?,
            Ok(_) => {
                listing.candidates.push(FoundFile { path: path.to_owned(), found_by: None, pattern: None });
                continue;
            }
            Err(_) if is_url(path) && !in_bucket(path) && path.to_string_lossy().contains('*') => {
                return Err(invalid!(
                    "{}: a web server cannot be searched with a glob; name each file",
                    path.display()
                ));
            }
            Err(_) if is_pattern(path.as_os_str()) && (in_bucket(path) || !is_url(path)) => search.glob(path)?,
            Err(cause) => return Err(open_error(path, cause)),
        }
        search.take_text(!Place(path).is_dir())?;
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
        let (matches, last) = globs::matches(glob, children)?;
        self.take(matches, last.map(Rc::new))?.iter().try_for_each(|folder| self.folder(folder))
    }

    /// Takes the data files of `folder`, or if it has none, those of the folders in it.
    fn folder(&mut self, folder: &Path) -> Result<()> {
        if !first_visit(folder, &mut self.seen)? {
            return Ok(());
        }
        let mut children = saved_dataset(folder).map_or_else(|| children(folder, false, &|_| true), Ok)?;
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
                || extensions.contains(&formats::extension(path)) && Place(path).is_file()
                || formats::is_zarr_folder(path)
        };
        let mut note = |_: &Path, children: &[PathBuf]| {
            self.listing.nested.extend(children.iter().filter(like_an_array).cloned());
        };
        let mut seen = HashSet::new();
        first_visit(folder, &mut seen)?;
        let mut folders = folders.iter().filter(|_| self.wanted == Wanted::Shards);
        folders.try_for_each(|folder| each_folder(folder, self::children, &mut seen, &mut note))
    }

    /// Keeps the data files among `paths`, and returns the plain folders.
    fn take(&mut self, paths: Vec<PathBuf>, pattern: Option<Rc<Pattern>>) -> Result<Vec<PathBuf>> {
        let (mut folders, mut found) = (Vec::new(), Vec::new());
        let (mut unnamed, mut families) = (Vec::new(), HashSet::new());
        let is_unnamed = |path: &&Path| !formats::has_array_extension(path) && !formats::has_text_extension(path);
        Survey::scout_urls(paths.iter().map(PathBuf::as_path).filter(is_unnamed), |path| {
            Place(path).is_dir() || Format::of(path).is_ok()
        });
        for path in paths {
            if formats::is_zarr_folder(&path) {
                found.push(path);
            } else if Place(here(&path)).is_dir() {
                if formats::extension(&path) == "zarr"
                    && !children(&path, false, &|_| true)?.iter().any(|child| formats::is_zarr_folder(child))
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

/// What `folder` holds under the names that are `wanted`, in natural order, but for indexes and the folders of tools.
fn children(folder: &Path, with_hidden: bool, wanted: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut children, mut others) = (Vec::new(), Vec::new());
    let listed = Place(folder).each_child(|path, is_file| {
        if (with_hidden || !is_hidden(&path)) && wanted(&path) {
            if is_file { &mut children } else { &mut others }.push(path);
        }
    });
    listed.map_err(|cause| open_error(here(folder), cause))?;
    Survey::scout_urls(others.iter().map(PathBuf::as_path), is_index);
    children.extend(others.into_iter().filter(|path| !is_index(path) && !is_for_tools(path)));
    children.sort_by(|a, b| natural(a, b));
    Ok(children)
}

/// Whether `path` is a Python environment, whose packages bring arrays of their own, or the `lost+found` at the top of a
/// volume, which only root may open.
fn is_for_tools(path: &Path) -> bool {
    path.ends_with("lost+found") || ["pyvenv.cfg", "conda-meta"].iter().any(|mark| Place(&path.join(mark)).exists())
}

/// `e_1.npy` for `e_1.npy.gz`: the path without its last extension, if that names a file of arrays.
pub(super) fn inner_array_name(path: &Path) -> Option<PathBuf> {
    let mut inner = path.with_extension("");
    if formats::extension(&inner) == "tar" {
        inner.set_extension("");
    }
    (inner != path && (formats::has_array_extension(&inner) || formats::extension(&inner) == "zarr")).then_some(inner)
}
