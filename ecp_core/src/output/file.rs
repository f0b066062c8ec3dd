//! The one writer of the caller's files, which appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use tempfile::{TempDir, TempPath};

use super::claim::Claim;
use super::options::WriteOptions;
use crate::budget::Reservation;
use crate::error::{EcpError, IoContext, Result};
use crate::formats::Destination;

/// Gathers the small writes of headers and texts. Batches of rows are larger, and pass straight through.
const BUFFER: usize = 256 << 10;

/// A file of the caller's. It is written under a hidden name, and takes its own on [`commit`](Self::commit), with the
/// mode of any file that it replaces. Dropping it changes nothing.
///
/// ```
/// use ecp_core::{OutputFile, WriteOptions};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("report.txt");
/// let mut file = OutputFile::create(&path, "recall: ", &WriteOptions::new())?;
/// file.put(b"recall: 0.97")?;
/// file.commit()?;
/// assert!(OutputFile::create(&path, "speed: ", &WriteOptions::new()).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OutputFile {
    claim: Claim,
    file: BufWriter<File>,
    /// `None` for a device or a pipe, which is written directly rather than replaced.
    temporary: Option<TempPath>,
    /// For the buffers of the writer that fills it.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    memory: Option<Reservation>,
}

impl OutputFile {
    /// Begins a file of the kind that starts with `start`.
    ///
    /// It fails if `path` is one of the inputs of `options` or a file of an index; and unless forced, if a file that
    /// starts otherwise is there.
    pub fn create(path: impl AsRef<Path>, start: &str, options: &WriteOptions) -> Result<Self> {
        let start = start.as_bytes().to_owned();
        Self::open(&Claim::file(path.as_ref(), options, move |path| {
            let mut head = vec![0; start.len()];
            let read = File::open(path).and_then(|mut file| file.read_exact(&mut head));
            (read.is_err() || head != start).then(|| "exists, and is not an earlier output of this kind".to_owned())
        })?)
    }

    /// Puts `/dev/null` in place of any closed standard stream, as Rust does when it starts a program. Otherwise the
    /// next file to be opened would take its descriptor, and receive whatever is printed.
    ///
    /// Every output does this first. It is for a library that another language's runtime loads.
    pub fn fill_closed_streams() {
        let null = || File::options().read(true).write(true).open("/dev/null").ok();
        while let Some(stream) = null().filter(|null| null.as_raw_fd() <= io::stderr().as_raw_fd()) {
            let _ = stream.into_raw_fd();
        }
    }

    pub(crate) fn open(claim: &Claim) -> Result<Self> {
        Self::fill_closed_streams();
        let path = claim.path();
        let (file, temporary) = if claim.is_stream() {
            (File::options().write(true).open(path).doing("open", path)?, None)
        } else {
            let (file, name) = draft(claim, 0o666).tempfile_in(claim.folder()).doing("create", path)?.into_parts();
            (file, Some(name))
        };
        Ok(Self { claim: claim.clone(), file: BufWriter::with_capacity(BUFFER, file), temporary, memory: None })
    }

    /// Keeps `memory` for as long as the file is open.
    #[cfg(feature = "parquet")]
    pub(super) fn holding(mut self, memory: Reservation) -> Self {
        self.memory = Some(memory);
        self
    }

    /// Appends `bytes`.
    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        Destination::put(self, bytes)
    }

    /// Does all that a commit does but the rename, so that little is left to fail. Returns the file's size.
    pub fn prepare(&mut self) -> Result<u64> {
        let path = self.claim.path();
        self.file.flush().doing("write", path)?;
        if let Some(temporary) = &self.temporary {
            // The work may have taken hours.
            self.claim.check()?;
            inherit_access(temporary, self.claim.target()).doing("set the mode", path)?;
            self.file.get_ref().sync_all().doing("sync", path)?;
        }
        Ok(self.file.get_ref().metadata().doing("write", path)?.len())
    }

    /// Puts the file in place, and returns its size.
    pub fn commit(mut self) -> Result<u64> {
        let len = self.prepare()?;
        self.rename().map(|()| len)
    }

    /// Puts the file in place and runs `last`, a second change. If that fails, what was at the path is put back.
    pub fn commit_then<T>(mut self, last: impl FnOnce() -> Result<T>) -> Result<T> {
        self.prepare()?;
        let undo = self.place()?;
        last().inspect(|_| undo.dismiss())
    }

    /// Puts a prepared file in place until the result is dropped.
    pub(super) fn place(self) -> Result<Undo> {
        let undo = Undo::of(&self.claim)?;
        self.rename().map(|()| undo)
    }

    fn rename(self) -> Result<()> {
        let Self { claim, temporary: Some(temporary), .. } = self else { return Ok(()) };
        temporary.persist(claim.target()).map_err(|failure| failure.error).doing("replace", claim.path())?;
        sync_name(&claim);
        Ok(())
    }
}

impl Destination for OutputFile {
    fn path(&self) -> &Path {
        self.claim.path()
    }

    #[cfg(feature = "hdf5")]
    fn draft_path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(self.path())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for OutputFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

impl std::fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OutputFile").field("path", &self.path()).finish_non_exhaustive()
    }
}

/// When it is dropped, it puts back the file that was at a path, or removes the one that was not.
pub(super) struct Undo {
    /// `None` if there is nothing to undo.
    target: Option<PathBuf>,
    earlier: Option<TempPath>,
}

impl Undo {
    fn of(claim: &Claim) -> Result<Self> {
        let target = claim.target();
        // A second name leaves the file in its place meanwhile, but not every file system has them.
        let keep = |name: &Path| {
            fs::hard_link(target, name)
                .or_else(|cause| if name.exists() { Err(cause) } else { fs::rename(target, name) })
        };
        let earlier = target.is_file().then(|| hidden().make_in(claim.folder(), keep)).transpose();
        let earlier = earlier.doing("replace", claim.path())?.map(|name| name.into_temp_path());
        Ok(Self { target: (!claim.is_stream()).then(|| target.into()), earlier })
    }

    /// Removes the file that `claim` is for, until the result is dropped.
    pub(crate) fn remove(claim: &Claim) -> Result<Self> {
        claim.check()?;
        let undo = Self::of(claim)?;
        claim.target().is_file().then(|| fs::remove_file(claim.target())).transpose().doing("remove", claim.path())?;
        Ok(undo)
    }

    pub(crate) fn dismiss(mut self) {
        self.target = None;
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

/// A zarr store that is written under a hidden name.
pub(super) struct OutputFolder {
    claim: Claim,
    temporary: TempDir,
}

impl OutputFolder {
    pub(crate) fn open(claim: &Claim) -> Result<Self> {
        OutputFile::fill_closed_streams();
        let temporary = draft(claim, 0o777).tempdir_in(claim.folder()).doing("create", claim.path())?;
        Ok(Self { claim: claim.clone(), temporary })
    }

    /// Where the store is until it is committed.
    pub(crate) fn draft_path(&self) -> &Path {
        self.temporary.path()
    }

    /// Puts the store in place, and returns the size of its files.
    pub(crate) fn commit(self) -> Result<u64> {
        let (path, target) = (self.claim.path(), self.claim.target());
        let bytes = prepare_tree(self.temporary.path(), target).doing("sync", path)?;
        self.claim.check()?;
        // A folder cannot be renamed over another, so the old store first moves into one that is then removed.
        let bin = hidden().tempdir_in(self.claim.folder()).doing("replace", path)?;
        let earlier = target.exists().then(|| fs::rename(target, bin.path())).transpose().doing("replace", path)?;
        if let Err(cause) = fs::rename(self.temporary.path(), target) {
            earlier.map(|()| fs::rename(bin.keep(), target)).transpose().doing("restore", path)?;
            return Err(EcpError::io("replace", path, cause));
        }
        sync_name(&self.claim);
        Ok(bytes)
    }
}

fn hidden() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".ecp-").suffix(".tmp");
    builder
}

/// What is to replace a file is private until it takes that file's mode.
fn draft(claim: &Claim, mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = hidden();
    builder.permissions(Permissions::from_mode(if claim.target().exists() { mode & 0o700 } else { mode }));
    builder
}

/// Gives `new` the mode of `old`, if there is one, and its group and owner as far as this user may.
fn inherit_access(new: &Path, old: &Path) -> io::Result<()> {
    let own = new.metadata()?;
    let Some(old) = old.metadata().ok().filter(|old| old.file_type() == own.file_type()) else { return Ok(()) };
    // What the old group could do is not handed to another.
    let same_group = own.gid() == old.gid() || chown(new, None, Some(old.gid())).is_ok();
    let mode = if same_group { old.mode() } else { old.mode() & (!0o070 | old.mode() << 3) };
    if mode != own.mode() {
        fs::set_permissions(new, Permissions::from_mode(mode))?;
    }
    if own.uid() != old.uid() {
        let _ = chown(new, Some(old.uid()), None);
    }
    Ok(())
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

/// Makes a rename durable. The output is in place by now, so the call has succeeded whatever happens here.
fn sync_name(claim: &Claim) {
    if let Err(cause) = File::open(claim.folder()).and_then(|folder| folder.sync_all()) {
        log::warn!("{}: is written, but may not outlast a power cut: {cause}", claim.path().display());
    }
}
