//! Decides whether an output may take a path.
//!
//! Invariant: an input and a file of an index are never replaced, and without `force` nothing is but an earlier output
//! of the same kind.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::options::WriteOptions;
use crate::error::{EcpError, IoContext, Result, invalid};
use crate::flags::FORCE;
use crate::formats::is_zarr_folder;
use crate::source::Stamp;

/// The manifest of an index, and the file that marks its folder before it has one.
const MANIFEST: &str = "zarr.json";
const LOCK: &str = ".ecp-lock";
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
        let claim =
            Self { path: path.into(), target: resolved(path), is_store, objection, stamp: options.stamp.clone() };
        if !claim.folder().is_dir() {
            return Err(EcpError::NotFound(format!("{}: its folder does not exist; make it first", path.display())));
        }
        if !claim.is_stream() && options.inputs.iter().any(|input| claim.overlaps(input)) {
            return Err(invalid!(
                "{}: is also the input, which is never replaced; choose another name for the output",
                path.display()
            ));
        }
        claim.check().map(|()| claim)
    }

    /// The path as the caller gave it.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the path leads, through any links.
    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    pub(crate) fn folder(&self) -> &Path {
        self.target.parent().unwrap_or(&self.target)
    }

    /// Whether it is a device or a pipe, which is written directly rather than replaced.
    pub(crate) fn is_stream(&self) -> bool {
        !self.is_store && self.path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    fn overlaps(&self, input: &Path) -> bool {
        let input = resolved(input);
        input.starts_with(&self.target)
            || self.target.starts_with(&input) && self.target.exists()
            || same_file(&input, &self.target)
    }

    /// Fails if what is at the path now may not be replaced, or if the input has changed.
    pub(crate) fn check(&self) -> Result<()> {
        self.stamp.iter().try_for_each(|stamp| stamp.check())?;
        let (shown, given) = (self.path.display(), std::path::absolute(&self.path).doing("find", &self.path)?);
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
        let Some(found) = self.target.metadata().ok().filter(|_| !self.is_stream()) else { return Ok(()) };
        if found.is_dir() && !self.is_store {
            return Err(invalid!("{shown}: is a folder; name a file"));
        }
        if found.is_dir() == self.is_store && is_empty(&self.target, &found) {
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
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn is_empty(path: &Path, found: &Metadata) -> bool {
    if found.is_dir() { path.read_dir().is_ok_and(|mut children| children.next().is_none()) } else { found.len() == 0 }
}

/// `path` made absolute and without links, though what it leads to may not exist yet.
fn resolved(path: &Path) -> PathBuf {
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
    let group = || serde_json::from_reader::<_, ZarrGroup>(BufReader::new(File::open(&manifest).ok()?)).ok();
    folder.join(LOCK).exists()
        || manifest.is_file() && group().is_some_and(|group| group.attributes.get("ecp").is_some_and(|m| m.is_object()))
}

/// The index that has, or may come to have, a file at `path`. Users may keep files such as `hits.csv` at the top of an
/// index's folder, as nothing but its manifest has such a name.
fn index_owning(path: &Path) -> Option<&Path> {
    let name = path.file_name()?.to_string_lossy();
    let is_users = path.extension().is_some() && !name.starts_with('.') && !name.eq_ignore_ascii_case(MANIFEST);
    let within = path.ancestors().take_while(|part| part.components().next_back() != Some(Component::ParentDir));
    within.filter_map(Path::parent).skip(is_users.into()).find(|folder| is_index(folder))
}

fn index_within(folder: &Path) -> std::io::Result<Option<PathBuf>> {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        if is_index(&folder) {
            return Ok(Some(folder));
        }
        for child in folder.read_dir()? {
            let child = child?;
            folders.extend(child.file_type()?.is_dir().then(|| child.path()));
        }
    }
    Ok(None)
}
