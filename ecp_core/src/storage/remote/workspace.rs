//! The local folder in which a writer stages what it will upload.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::flags::TEMP_DIR;
use crate::storage::local::Local;
use crate::storage::root::{is_staging_name, staging_name};

/// What a workspace's name has before a staging name.
const PREFIX: &str = ".ecp-";

/// It is removed when it is dropped, or if its process is killed, when the next one is made beside it.
pub(super) struct Workspace {
    pub(super) path: PathBuf,
    pub(super) files: Local,
    /// The folder, locked for as long as it is in use.
    _held: File,
    process: u32,
}

/// The folder at `path`, locked, unless it is in use or gone.
fn hold(path: &Path) -> Option<File> {
    let folder = File::open(path).ok()?;
    (folder.try_lock().is_ok() && folder.metadata().ok()?.nlink() > 0).then_some(folder)
}

/// Adds the way forward to a failure in the folder for local work.
pub(super) fn unusable(folder: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!(
        "the spill folder {} cannot be used ({cause}); choose one with {TEMP_DIR}",
        folder.display()
    ))
}

impl Workspace {
    pub(super) fn within(parent: &Path) -> io::Result<Self> {
        Self::make(parent).map_err(|cause| unusable(parent, &cause))
    }

    fn make(parent: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let named =
                entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)).is_some_and(is_staging_name);
            if let Some(_abandoned) = (named && entry.file_type()?.is_dir()).then(|| hold(&entry.path())).flatten() {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        loop {
            let path = std::path::absolute(parent)?.join(format!("{PREFIX}{}", staging_name()));
            fs::DirBuilder::new().mode(0o700).create(&path)?;
            // Until it is locked, another process may take it for an abandoned one. Without locks, none is ever taken.
            let held = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                held => held?,
            };
            if !matches!(held.try_lock(), Err(fs::TryLockError::WouldBlock)) && path.exists() {
                return Ok(Self { files: Local::open(&path, &path)?, path, _held: held, process: std::process::id() });
            }
        }
    }

    pub(super) fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    /// The keys of the files under `key`, relative to it.
    pub(super) fn files_under(&self, key: &str) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path.join(key))? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            match entry.file_type()?.is_dir() {
                true => files
                    .extend(self.files_under(&format!("{key}/{name}"))?.iter().map(|file| format!("{name}/{file}"))),
                false => files.push(name),
            }
        }
        Ok(files)
    }

    /// Removes the copies of the units that have been uploaded.
    pub(super) fn drop_copies(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().is_some_and(is_staging_name) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if self.is_ours() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
