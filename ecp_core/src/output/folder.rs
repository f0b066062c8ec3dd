//! Writes a zarr store of the caller's, which appears whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::claim::Claim;
use super::draft::{draft, inherit_access, sync_name};
use super::file::OutputFile;
use super::remote::put_store;
use crate::error::{EcpError, IoContext, Result};
use crate::formats::hidden_file;

/// A zarr store that is written under a hidden name.
pub(super) struct OutputFolder {
    claim: Claim,
    temporary: TempDir,
}

impl OutputFolder {
    pub(super) fn open(claim: &Claim) -> Result<Self> {
        OutputFile::fill_closed_streams();
        let temporary = draft(claim, 0o777).tempdir_in(claim.folder()).doing("create", claim.path())?;
        Ok(Self { claim: claim.clone(), temporary })
    }

    /// Where the store is until it is committed.
    pub(super) fn draft_path(&self) -> &Path {
        self.temporary.path()
    }

    /// Puts the store in place, and returns the size of its files.
    pub(super) fn commit(self) -> Result<u64> {
        let (path, target) = (self.claim.path(), self.claim.target());
        if let Some(survey) = self.claim.survey() {
            return self.claim.check().and_then(|()| put_store(survey, self.temporary.path(), target));
        }
        let bytes = prepare_tree(self.temporary.path(), target).doing("sync", path)?;
        self.claim.check()?;
        // A folder cannot be renamed over another, so the old store first moves into one that is then removed.
        let bin = hidden_file().tempdir_in(self.claim.folder()).doing("replace", path)?;
        let earlier = target.exists().then(|| fs::rename(target, bin.path())).transpose().doing("replace", path)?;
        if let Err(cause) = fs::rename(self.temporary.path(), target) {
            earlier.map(|()| fs::rename(bin.keep(), target)).transpose().doing("restore", path)?;
            return Err(EcpError::io("replace", path, cause));
        }
        sync_name(&self.claim);
        Ok(bytes)
    }
}

/// Syncs all that is in `new`, with the access of its counterpart in `old`. Returns the size of its files.
fn prepare_tree(new: &Path, old: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    if new.is_dir() {
        for child in new.read_dir()? {
            let name = child?.file_name();
            bytes += prepare_tree(&new.join(&name), &old.join(&name))?;
        }
    } else {
        bytes = new.metadata()?.len();
    }
    let file = File::open(new)?;
    inherit_access(new, old).and_then(|()| file.sync_all()).map(|()| bytes)
}
