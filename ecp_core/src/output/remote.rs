//! Changes several files in a bucket, which has no rename, so that a failure changes none.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{EcpError, IoContext, Result};
use crate::formats::{InputFile, PIECE, Place, Survey, hidden_file};
use crate::parallel;
use crate::progress::Resources;
use crate::storage::is_url;

/// Marks a zarr store that is being uploaded, so that the next run may replace what a killed one has left.
pub(super) const UNFINISHED: &str = ".ecp-unfinished";
/// Files that are sent at once. Each holds buffers of its own.
const AT_ONCE: usize = 8;
/// Those buffers, with the network's code and threads.
const UPLOAD_BYTES: usize = 12 << 20;

impl Resources {
    /// Counts an upload against the cap for as long as the result lives, if any of `outputs` is in a bucket.
    #[doc(hidden)]
    pub fn hold_upload(&self, outputs: &[Option<&Path>]) -> Box<dyn Send> {
        Box::new(outputs.iter().flatten().any(|output| is_url(output)).then(|| self.pool().hold(UPLOAD_BYTES)))
    }
}

/// A URL, and the file to put there. With none, what is there is removed.
pub(super) type Change = (PathBuf, Option<PathBuf>);

/// When it is dropped, it puts back what was there, from copies in the spill folder.
pub(super) struct Changes {
    survey: Survey,
    kept: TempDir,
    /// For each step, the changes that undo it.
    undo: Vec<Vec<Change>>,
}

fn make(survey: &Survey, changes: &[Change]) -> Result<()> {
    let change = |at: usize| survey.replace(&changes[at].0, changes[at].1.as_deref());
    parallel::map(AT_ONCE, changes.len(), change).map(drop)
}

impl Changes {
    /// `survey` says what is there now.
    pub(super) fn new(survey: Survey) -> Result<Self> {
        let folder = survey.resources().remote_spill_dir();
        let kept = hidden_file().tempdir_in(folder).doing("spill", folder)?;
        Ok(Self { survey, kept, undo: Vec::new() })
    }

    /// Makes `changes` in any order.
    pub(super) fn step(&mut self, changes: &[Change]) -> Result<()> {
        let touched: HashSet<&PathBuf> = self.undo.iter().flatten().map(|(url, _)| url).collect();
        let new = Vec::from_iter(changes.iter().map(|(url, _)| url).filter(|url| !touched.contains(url)));
        let keep = |at: usize| self.survey.run(|| Ok((new[at].clone(), self.keep(new[at])?)));
        let undo = parallel::map(AT_ONCE, new.len(), keep)?;
        self.undo.push(undo);
        make(&self.survey, changes)
    }

    fn keep(&self, url: &Path) -> Result<Option<PathBuf>> {
        let earlier = match InputFile::open(url) {
            Err(EcpError::NotFound(_)) => return Ok(None),
            opened => opened?,
        };
        let copy = self.kept.path().join(PathBuf::from_iter(url.iter().skip(1).filter(|part| *part != "..")));
        let file = fs::create_dir_all(copy.parent().unwrap_or(&copy)).and_then(|()| File::create(&copy));
        let copied =
            file.and_then(|mut file| io::copy(&mut BufReader::with_capacity(PIECE, earlier.stream(0)), &mut file));
        copied.doing(&format!("keep a copy of {}", url.display()), self.kept.path()).map(|_| Some(copy))
    }

    pub(super) fn dismiss(mut self) {
        self.undo.clear();
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        // The cause may be an interruption, which must not stop this too.
        let resources = self.survey.resources().clone().cancel_when(|| false);
        let survey = Survey::new(resources.clone());
        if let Err(error) = resources.cancelling(|| self.undo.iter().rev().try_for_each(|undo| make(&survey, undo))) {
            let has_copies = self.undo.iter().flatten().any(|(_, copy)| copy.is_some());
            self.kept.disable_cleanup(has_copies);
            let copies = if has_copies {
                format!("; what was there is in {}", self.kept.path().display())
            } else {
                String::new()
            };
            log::warn!("an unfinished output cannot be taken back ({error}){copies}");
        }
    }
}

/// Makes the zarr store at `url` that of the local folder `draft`, and returns the size of its files.
///
/// A reader finds no array until its metadata is there, so that goes first when a store is removed, and comes last.
pub(super) fn put_store(survey: Survey, draft: &Path, url: &Path) -> Result<u64> {
    let files_of = |root: &Path| {
        let (mut names, mut bytes) = (BTreeSet::new(), 0);
        let listed = Place(root).each_file(&mut |path, file| {
            names.insert(path.strip_prefix(root).unwrap_or(path).to_owned());
            bytes += file.len;
        });
        listed
            .or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
            .doing("list", root)?;
        names.remove(Path::new(UNFINISHED));
        Ok((names, bytes))
    };
    let ((new, bytes), (old, _)) = (files_of(draft)?, survey.run(|| files_of(url))?);
    let is_metadata =
        |name: &Path| ["zarr.json", ".zarray", ".zgroup", ".zmetadata"].iter().any(|own| name.ends_with(own));
    // The root's metadata, that of the other nodes, and the chunks.
    let rank = |name: &Path| if is_metadata(name) { name.iter().count().min(2) } else { 3 };
    let (mark, empty) = (url.join(UNFINISHED), draft.join(UNFINISHED));
    let mut changes = Changes::new(survey)?;
    File::create(&empty).doing("create", &empty)?;
    changes.step(&[(mark.clone(), Some(empty))])?;
    for step in 1..=3 {
        let gone = old.iter().filter(|name| rank(name) == step && (step < 3 || !new.contains(*name)));
        changes.step(&Vec::from_iter(gone.map(|name| (url.join(name), None))))?;
    }
    for step in (1..=3).rev() {
        let sent = new.iter().filter(|name| rank(name) == step);
        changes.step(&Vec::from_iter(sent.map(|name| (url.join(name), Some(draft.join(name))))))?;
    }
    changes.step(&[(mark, None)])?;
    changes.dismiss();
    Ok(bytes)
}

/// A folder in a bucket, which the tasks of a cluster write their outputs to.
#[doc(hidden)]
#[derive(Debug)]
pub struct RemoteFolder<'a>(pub &'a Path, pub &'a Resources);

impl RemoteFolder<'_> {
    /// The names of its files and folders.
    pub fn names(&self) -> Result<Vec<String>> {
        let children = Survey::new(self.1.clone()).run(|| Place(self.0).children().doing("list", self.0))?;
        Ok(children.iter().filter_map(|child| Some(child.file_name()?.to_string_lossy().into_owned())).collect())
    }

    /// Removes `earlier`, and copies `names` from its subfolder `draft` into it: all of that, or none.
    pub fn publish(&self, draft: &str, names: &[String], earlier: &[String]) -> Result<()> {
        let mut changes = Changes::new(Survey::new(self.1.clone()))?;
        changes.step(&Vec::from_iter(earlier.iter().map(|name| (self.0.join(name), None))))?;
        changes
            .step(&Vec::from_iter(names.iter().map(|name| (self.0.join(name), Some(self.0.join(draft).join(name))))))?;
        changes.dismiss();
        Ok(())
    }

    /// Removes the files in it.
    pub fn clear(&self) -> Result<()> {
        make(&Survey::new(self.1.clone()), &Vec::from_iter(self.names()?.iter().map(|name| (self.0.join(name), None))))
    }
}
