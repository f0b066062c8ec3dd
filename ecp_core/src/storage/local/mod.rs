//! The back end for a folder of a file system. Every call goes through the folder's descriptor, and none through its path.

mod errors;
mod lock;
mod object;

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use errors::is_unsupported;
pub use lock::leave_locks_to_parent;
use object::LocalFile;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::backend::{Lock, Object, StagedFile, Storage};

/// Holding a folder by `O_PATH` needs no right to list it, which a reader may lack.
#[cfg(target_os = "linux")]
const HOLD: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const HOLD: OFlags = OFlags::RDONLY;

/// The descriptors below this are the standard streams'.
const FIRST_PRIVATE_DESCRIPTOR: i32 = 3;

/// Opens a file under a descriptor that is no standard stream's, even if those are closed, so that nothing that the
/// process prints can land in it.
fn open_at(folder: impl AsFd, path: impl rustix::path::Arg, flags: OFlags) -> io::Result<File> {
    // Only a spill is both written and read. It may lie in a folder that all users share.
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::RDWR) { 0o600 } else { 0o666 });
    let file = rustix::fs::openat(folder, path, flags | OFlags::CLOEXEC, mode)?;
    Ok(File::from(match file.as_raw_fd() < FIRST_PRIVATE_DESCRIPTOR {
        true => rustix::io::fcntl_dupfd_cloexec(file, FIRST_PRIVATE_DESCRIPTOR)?,
        false => file,
    }))
}

fn entries(folder: &File) -> io::Result<Vec<CString>> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| matches!(name.to_bytes(), b"." | b".."))).collect()
}

/// Succeeds if the folder is gone already, or holds anything.
fn remove_if_empty(parent: impl AsFd, path: impl rustix::path::Arg) -> io::Result<()> {
    match rustix::fs::unlinkat(parent, path, AtFlags::REMOVEDIR) {
        Ok(()) | Err(Errno::NOENT | Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Follows no link, so that nothing outside `parent` is removed.
fn remove_at(parent: &impl AsFd, name: &OsStr, ours: fn(&str) -> bool) -> io::Result<()> {
    let removed = (|| {
        if FileType::from_raw_mode(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode).is_dir() {
            let folder = open_at(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW)?;
            for entry in entries(&folder)? {
                remove_at(&folder, OsStr::from_bytes(entry.to_bytes()), ours)?;
            }
            remove_if_empty(parent, name)?;
        } else if name.to_str().is_some_and(ours) {
            rustix::fs::unlinkat(parent, name, AtFlags::empty())?;
        }
        Ok(())
    })();
    removed.or_else(|error: io::Error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(super) struct Local {
    folder: OwnedFd,
    name: PathBuf,
}

impl Local {
    /// Holds the folder that is at `path` now. Messages call it `name`.
    pub(super) fn open(path: &Path, name: &Path) -> io::Result<Self> {
        Ok(Self { folder: open_at(CWD, path, HOLD | OFlags::DIRECTORY)?.into(), name: name.to_owned() })
    }

    fn file(&self, key: &str, flags: OFlags) -> io::Result<File> {
        open_at(&self.folder, if key.is_empty() { "." } else { key }, flags)
    }
}

impl Storage for Local {
    fn name(&self) -> &Path {
        &self.name
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = entries(&self.file("", OFlags::RDONLY)?)?;
        Ok(names.iter().map(|name| name.to_string_lossy().into_owned()).collect())
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Object>> {
        // A named pipe in a file's place would otherwise hold the call for ever.
        Ok(Box::new(LocalFile::new(self.file(key, OFlags::RDONLY | OFlags::NONBLOCK)?)?))
    }

    fn stage_folder(&self, key: &Path) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(&self.folder, key, Mode::from_raw_mode(0o777))?)
    }

    fn stage_file(&self, key: &str) -> io::Result<Box<dyn StagedFile>> {
        Ok(Box::new(self.file(key, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?))
    }

    fn sync(&self, key: &str) -> io::Result<()> {
        let file = self.file(key, OFlags::RDONLY)?;
        match plain_if_refused(&file, file.sync_all()) {
            // Some mounts have no sync for folders, and keep their entries safe without it.
            Err(error) if is_unsupported(&error) && file.metadata()?.is_dir() => Ok(()),
            other => other,
        }
    }

    fn publish(&self, staged: &str, name: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.folder, staged, &self.folder, name)?)
    }

    fn swap(&self, staged: &str, key: &str, expected: Option<&[u8]>) -> io::Result<bool> {
        // The lock keeps other writers out between the comparison and the rename.
        let found = match self.open(key) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(file?.read_all()?),
        };
        if found.as_deref() == expected { self.publish(staged, key).map(|()| true) } else { Ok(false) }
    }

    fn remove(&self, key: &str, ours: fn(&str) -> bool) -> io::Result<()> {
        if !key.is_empty() {
            return remove_at(&self.folder, key.as_ref(), ours);
        }
        self.list()?.iter().try_for_each(|name| self.remove(name, ours))?;
        // A folder can be removed only by its path. Whatever has taken that path holds something, and so stays.
        remove_if_empty(CWD, &self.name)
    }

    fn lock(&self, key: &str) -> io::Result<Option<Box<dyn Lock>>> {
        lock::take(self.file(key, OFlags::WRONLY | OFlags::CREATE)?)
    }

    fn is_locked_by_this_thread(&self, key: &str) -> bool {
        self.file(key, OFlags::WRONLY).is_ok_and(|file| lock::is_held_by_this_thread(&file))
    }

    fn spill(&self, key: &str) -> io::Result<File> {
        let file = self.file(key, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        remove_at(&self.folder, key.as_ref(), |_| true).map(|()| file)
    }

    fn free_bytes(&self) -> Option<u64> {
        // Some network and FUSE file systems report no size at all, and still take writes.
        let disk = rustix::fs::fstatvfs(&self.folder).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// On macOS the standard library asks for a full flush of the device, which SMB mounts refuse.
fn plain_if_refused(file: &File, full: io::Result<()>) -> io::Result<()> {
    full.or_else(|error| if is_unsupported(&error) { Ok(rustix::fs::fsync(file)?) } else { Err(error) })
}

impl StagedFile for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        plain_if_refused(self, self.sync_data())
    }
}
