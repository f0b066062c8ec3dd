//! Files and folders that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};

use crate::error::{EcpError, IoContext, Result, invalid};
use crate::source::format::is_zarr_folder;

/// A file of the caller's that appears whole or not at all.
#[derive(Debug)]
#[non_exhaustive]
pub struct OutputFile;

/// A file that is written under a hidden name, and takes its own on [`commit`](Self::commit). Dropping it removes it.
pub(crate) struct Output {
    path: PathBuf,
    file: BufWriter<File>,
    /// `None` for a device or a pipe, which is written directly rather than replaced.
    temporary: Option<TempPath>,
}

impl Output {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let (file, temporary) = match path.metadata() {
            Ok(existing) if existing.is_dir() => return Err(invalid!("{}: is a folder; name a file", path.display())),
            Ok(existing) if !existing.is_file() => (File::options().write(true).open(path).doing("open", path)?, None),
            _ => {
                let (file, name) = hidden(0o666).tempfile_in(folder_of(path)?).doing("create", path)?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { path: path.into(), file: BufWriter::with_capacity(256 << 10, file), temporary })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the file is until it is committed, for a library that opens files itself.
    #[cfg(feature = "hdf5")]
    pub(super) fn temporary_path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(&self.path)
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).doing("write", &self.path)
    }

    /// Makes the bytes durable, so that little is left to fail in [`commit`](Self::commit).
    pub(super) fn sync(&mut self) -> Result<()> {
        self.file.flush().doing("write", &self.path)?;
        self.temporary.iter().try_for_each(|_| self.file.get_ref().sync_all()).doing("sync", &self.path)
    }

    /// Puts the file in place of any that has its name, and returns its size.
    pub(crate) fn commit(mut self) -> Result<u64> {
        self.sync()?;
        let len = self.file.get_ref().metadata().doing("write", &self.path)?.len();
        if let Some(temporary) = self.temporary {
            temporary.persist(resolved(&self.path)).map_err(|failure| failure.error).doing("replace", &self.path)?;
            sync_folder(&folder_of(&self.path)?)?;
        }
        Ok(len)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Output {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// A zarr store that is written under a hidden name. It replaces only another store that is not an index.
pub(super) struct OutputFolder {
    path: PathBuf,
    temporary: TempDir,
    bytes: u64,
}

impl OutputFolder {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let root = std::fs::read(path.join("zarr.json")).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let is_index = root.is_some_and(|root: serde_json::Value| !root["attributes"]["ecp"].is_null());
        let is_empty = path.read_dir().is_ok_and(|mut children| children.next().is_none());
        if path.exists() && !is_empty && (is_index || !is_zarr_folder(path)) {
            return Err(invalid!(
                "{}: exists, and is not a plain zarr store; remove it or choose another name",
                path.display()
            ));
        }
        let temporary = hidden(0o777).tempdir_in(folder_of(path)?).doing("create", path)?;
        Ok(Self { path: path.into(), temporary, bytes: 0 })
    }

    /// Writes the file at the relative path `key`.
    pub(super) fn put(&mut self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.temporary.path().join(key);
        self.bytes += bytes.len() as u64;
        path.parent()
            .into_iter()
            .try_for_each(std::fs::create_dir_all)
            .and_then(|()| std::fs::write(path, bytes))
            .doing("write", &self.path.join(key))
    }

    pub(super) fn commit(self) -> Result<u64> {
        sync_tree(self.temporary.path()).doing("sync", &self.path)?;
        let (path, folder) = (resolved(&self.path), folder_of(&self.path)?);
        // A folder cannot be renamed over another, so the old store first moves into one that is then removed.
        let bin = hidden(0o700).tempdir_in(&folder).doing("replace", &path)?;
        if path.exists() {
            std::fs::rename(&path, bin.path()).doing("replace", &path)?;
        }
        if let Err(cause) = std::fs::rename(self.temporary.path(), &path) {
            std::fs::rename(bin.keep(), &path).doing("restore", &path)?;
            return Err(EcpError::io("replace", &path, cause));
        }
        sync_folder(&folder).map(|()| self.bytes)
    }
}

fn hidden(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".ecp-").suffix(".tmp").permissions(Permissions::from_mode(mode));
    builder
}

/// `path`, or where it leads if it is a link.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The folder that an output goes in, which must exist.
pub(super) fn folder_of(path: &Path) -> Result<PathBuf> {
    let folder = resolved(path).parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")).to_owned();
    if folder.is_dir() {
        Ok(folder)
    } else {
        Err(EcpError::NotFound(format!("{}: its folder does not exist; make it first", path.display())))
    }
}

fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).doing("sync", folder)
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        path.read_dir()?.try_for_each(|child| sync_tree(&child?.path()))?;
    }
    File::open(path)?.sync_all()
}
