//! Takes back a change to one of the caller's files.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::claim::Claim;
use super::remote::Changes;
use crate::error::{IoContext, Result};
use crate::formats::hidden_file;

/// When it is dropped, it puts back the file that was at a path, or removes the one that was not.
pub(super) struct Undo {
    /// `None` if there is nothing to undo.
    target: Option<PathBuf>,
    earlier: Option<TempPath>,
    /// In place of those, for a file in a bucket.
    remote: Option<Changes>,
}

impl Undo {
    /// Puts the file `from` at the path, or with none removes what is there, if the path is in a bucket.
    pub(super) fn remote(claim: &Claim, from: Option<&Path>) -> Result<Option<Self>> {
        let Some(mut changes) = claim.survey().map(Changes::new).transpose()? else { return Ok(None) };
        changes.step(&[(claim.target().to_owned(), from.map(Path::to_owned))])?;
        Ok(Some(Self { target: None, earlier: None, remote: Some(changes) }))
    }

    pub(super) fn of(claim: &Claim) -> Result<Self> {
        let target = claim.target();
        // A second name leaves the file in its place meanwhile, but not every file system has them.
        let keep = |name: &Path| {
            fs::hard_link(target, name)
                .or_else(|cause| if name.exists() { Err(cause) } else { fs::rename(target, name) })
        };
        let earlier = target.is_file().then(|| hidden_file().make_in(claim.folder(), keep)).transpose();
        let earlier = earlier.doing("replace", claim.path())?.map(|name| name.into_temp_path());
        Ok(Self { target: (!claim.is_stream()).then(|| target.into()), earlier, remote: None })
    }

    /// Removes the file that `claim` is for, until the result is dropped.
    pub(super) fn remove(claim: &Claim) -> Result<Self> {
        claim.check()?;
        if let Some(undo) = Self::remote(claim, None)? {
            return Ok(undo);
        }
        let undo = Self::of(claim)?;
        claim.target().is_file().then(|| fs::remove_file(claim.target())).transpose().doing("remove", claim.path())?;
        Ok(undo)
    }

    pub(super) fn dismiss(mut self) {
        self.target = None;
        self.remote.take().into_iter().for_each(Changes::dismiss);
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        match (&self.target, &mut self.earlier) {
            (Some(target), Some(earlier)) => {
                if let Err(cause) = fs::rename(&earlier, target) {
                    earlier.disable_cleanup(true);
                    log::warn!("{}: cannot be put back ({cause}), and is now {}", target.display(), earlier.display());
                }
            }
            (Some(target), None) => drop(fs::remove_file(target)),
            (None, _) => {}
        }
    }
}
