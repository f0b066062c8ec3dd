//! Decides whether an output may take a path.
//!
//! Invariant: an input and a file of an index are never replaced, and without `force` nothing is but an earlier output
//! of the same kind.

use std::collections::HashMap;
use std::io::{BufReader, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::options::WriteOptions;
use super::remote::UNFINISHED;
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::flags::FORCE;
use crate::formats::{InputFile, Place, Stat, Survey, in_bucket, is_zarr_folder};
use crate::progress::Resources;
use crate::source::Stamp;
use crate::storage::{is_url, redacted};

/// The manifest of an index, and the file that marks its folder before it has one.
const MANIFEST: &str = "zarr.json";
const LOCK: &str = ".ecp-lock";
const PLAN: &str = ".ecp-plan.json";
/// Linux gives up on a chain of links at this length.
const MOST_LINKS: usize = 40;

/// Tells why what is at a path is not an earlier output, in words that follow its name; or `None` if it is one.
type Objection = dyn Fn(&Path) -> Option<String> + Send + Sync;

/// The right to write one path.
#[derive(Clone)]
pub(crate) struct Claim {
    path: PathBuf,
    target: PathBuf,
    is_store: bool,
    /// `None` under `force`.
    objection: Option<Arc<Objection>>,
    stamp: Option<Arc<Stamp>>,
    /// Set if the path is in a bucket.
    remote: Option<Box<Resources>>,
}

impl Claim {
    pub(crate) fn file(
        path: &Path,
        options: &WriteOptions,
        objection: impl Fn(&Path) -> Option<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::new(path, false, options, Arc::new(objection))
    }

    /// A claim on the folder of a zarr store.
    pub(crate) fn store(
        path: &Path,
        options: &WriteOptions,
        objection: impl Fn(&Path) -> Option<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::new(path, true, options, Arc::new(objection))
    }

    fn new(path: &Path, is_store: bool, options: &WriteOptions, objection: Arc<Objection>) -> Result<Self> {
        let objection = (!options.force).then_some(objection);
        if is_url(path) && (!in_bucket(path) || redacted(path) != path) {
            return Err(invalid!(
                "{}: cannot be written; give a local path, or s3://bucket/key",
                redacted(path).display()
            ));
        }
        let (stamp, remote) = (options.stamp.clone(), is_url(path).then(|| options.for_urls().into()));
        let claim = Self { path: path.into(), target: resolved(path), is_store, objection, stamp, remote };
        claim.looking(|| claim.check_place(&options.inputs).and_then(|()| claim.check_now())).map(|()| claim)
    }

    fn check_place(&self, inputs: &[PathBuf]) -> Result<()> {
        let shown = self.path.display();
        if self.remote.is_none() && !self.folder().is_dir() {
            return Err(EcpError::NotFound(format!("{shown}: its folder does not exist; make it first")));
        } else if self.remote.is_some() {
            let names_folder = !self.is_store && self.path.as_os_str().as_encoded_bytes().ends_with(b"/");
            if names_folder || !self.target.parent().is_some_and(is_url) {
                return Err(invalid!("{shown}: is a folder; name a file"));
            }
        }
        if !self.is_stream() && inputs.iter().any(|input| self.overlaps(input)) {
            return Err(invalid!(
                "{shown}: is also the input, which is never replaced; choose another name for the output"
            ));
        }
        Ok(())
    }

    /// A new view of its bucket, if it is in one.
    pub(super) fn survey(&self) -> Option<Survey> {
        self.remote.as_deref().cloned().map(Survey::new)
    }

    /// Runs `work`, which looks at what is at the path now, or beside it.
    pub(super) fn looking<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Survey::within(self.survey().as_ref(), work)
    }

    /// The path as the caller gave it.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the path leads, through any links.
    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    /// The local folder in which its draft is written.
    pub(crate) fn folder(&self) -> &Path {
        self.remote.as_deref().map_or(self.target.parent().unwrap_or(&self.target), Resources::remote_spill_dir)
    }

    /// Whether it is a device or a pipe, which is written directly rather than replaced.
    pub(crate) fn is_stream(&self) -> bool {
        !self.is_store && self.path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    fn overlaps(&self, input: &Path) -> bool {
        if is_url(input) != self.remote.is_some() {
            return false;
        }
        let input = resolved(input);
        // The matches of a local glob are inputs of their own.
        let glob = input.to_str().filter(|_| in_bucket(&input)).and_then(|glob| glob::Pattern::new(glob).ok());
        let by_part = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let is_matched =
            glob.is_some_and(|glob| self.target.ancestors().any(|path| glob.matches_path_with(path, by_part)));
        input.starts_with(&self.target)
            || (is_matched || self.target.starts_with(&input)) && Place(&self.target).exists()
            || same_file(&input, &self.target)
    }

    /// Fails if what is at the path now may not be replaced, or if the input has changed.
    pub(crate) fn check(&self) -> Result<()> {
        self.looking(|| self.check_now())
    }

    fn check_now(&self) -> Result<()> {
        Stamp::check_all(self.stamp.as_deref().into_iter())?;
        let (shown, given) = (self.path.display(), Place(&self.path).absolute().doing("find", &self.path)?);
        let of_index = |index: &Path| {
            invalid!(
                "{shown}: would overwrite files of the index {}, which no output does; write it somewhere else",
                index.display()
            )
        };
        // An index may keep some of its files elsewhere, behind links.
        if let Some(index) = index_owning(&self.target).or_else(|| index_owning(&given)) {
            return Err(of_index(index));
        }
        let found = match Place(&self.target).stat() {
            Ok(found) if !self.is_stream() => found,
            // A store may let a user replace what they may not see.
            Err(cause) if self.remote.is_some() && self.objection.is_some() && cause.kind() != ErrorKind::NotFound => {
                return Err(EcpError::io(
                    &format!("see what is there, which only {FORCE} can do without"),
                    &self.path,
                    cause,
                ));
            }
            _ => return Ok(()),
        };
        if found.is_dir && !self.is_store {
            return Err(invalid!("{shown}: is a folder; name a file"));
        }
        let is_unfinished = self.is_store && self.remote.is_some() && Place(&self.target.join(UNFINISHED)).is_file();
        if is_unfinished || found.is_dir == self.is_store && is_empty(&self.target, &found) {
            return Ok(());
        }
        if self.is_store {
            if !is_zarr_folder(&self.target) {
                return Err(invalid!(
                    "{shown}: exists, and is not a plain zarr store; remove it or choose another name"
                ));
            }
            if let Some(index) = index_within(&self.target).doing("read", &self.path)? {
                return Err(of_index(&index));
            }
        }
        match self.objection.as_ref().and_then(|objection| objection(&self.target)) {
            Some(cause) => Err(invalid!("{shown}: {cause}; pass {FORCE} to replace it, or choose another name")),
            None => Ok(()),
        }
    }
}

pub(crate) fn same_file(a: &Path, b: &Path) -> bool {
    if is_url(a) || is_url(b) {
        return a == b;
    }
    let identity = |path: &Path| Place(path).stat().ok().map(|found| found.identity);
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn is_empty(path: &Path, found: &Stat) -> bool {
    if found.is_dir { Place(path).children().is_ok_and(|children| children.is_empty()) } else { found.len == 0 }
}

/// `path` made absolute and without links, though what it leads to may not exist yet.
fn resolved(path: &Path) -> PathBuf {
    if is_url(path) {
        return path.to_owned();
    }
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for _ in 0..MOST_LINKS {
        let Ok(next) = path.read_link() else { break };
        path.pop();
        path.push(next);
    }
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or(path)
}

fn is_index(folder: &Path) -> bool {
    #[derive(serde::Deserialize)]
    struct ZarrGroup {
        attributes: HashMap<String, serde_json::Value>,
    }
    let manifest = folder.join(MANIFEST);
    let group =
        || serde_json::from_reader::<_, ZarrGroup>(BufReader::new(InputFile::open(&manifest).ok()?.stream(0))).ok();
    let has = |name: &str| Place(&folder.join(name)).is_file();
    has(LOCK)
        || is_url(folder) && has(PLAN)
        || group().is_some_and(|group| group.attributes.get("ecp").is_some_and(|m| m.is_object()))
}

/// The index that has, or may come to have, a file at `path`. Users may keep files such as `hits.csv` at the top of an
/// index's folder, as nothing but its manifest has such a name.
fn index_owning(path: &Path) -> Option<&Path> {
    let name = path.file_name()?.to_string_lossy();
    let is_users = path.extension().is_some() && !name.starts_with('.') && !name.eq_ignore_ascii_case(MANIFEST);
    let within = path.ancestors().take_while(|part| part.components().next_back() != Some(Component::ParentDir));
    let above = within.filter_map(Path::parent).filter(|folder| is_url(folder) == is_url(path));
    let above = Vec::from_iter(above.skip(is_users.into()));
    Survey::scout_urls(above.iter().copied(), is_index);
    above.into_iter().find(|folder| is_index(folder))
}

fn index_within(folder: &Path) -> std::io::Result<Option<PathBuf>> {
    if is_url(folder) {
        // One listing then answers for every folder below.
        Place(folder).each_file(&mut |_, _| {})?;
    }
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        if is_index(&folder) {
            return Ok(Some(folder));
        }
        Place(&folder).each_child(|child, is_file| {
            folders.extend(Some(child).filter(|child| !is_file && !child.is_symlink() && Place(child).is_dir()));
        })?;
    }
    Ok(None)
}
