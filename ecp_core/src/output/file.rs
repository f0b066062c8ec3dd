//! The one writer of the caller's files, which appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::Path;

use tempfile::TempPath;

use super::claim::Claim;
use super::draft::{draft, inherit_access, sync_name};
use super::options::WriteOptions;
use super::undo::Undo;
use crate::budget::Reservation;
use crate::error::{IoContext, Result};
use crate::formats::{Destination, InputFile};

/// Gathers the small writes of headers and texts. Batches of rows are larger, and pass straight through.
const BUFFER: usize = 256 << 10;

/// A file of the caller's. It is written under a hidden name, and takes its own on [`commit`](Self::commit), with the
/// mode of any file that it replaces. Dropping it changes nothing. One at an `s3://` URL waits in the spill folder, and is
/// uploaded then.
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
            let head = InputFile::open(path).and_then(|file| file.head(start.len() as u64));
            (!head.is_ok_and(|head| head == start))
                .then(|| "exists, and is not an earlier output of this kind".to_owned())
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
        if let Some(undo) = Undo::remote(&self.claim, self.temporary.as_deref())? {
            return Ok(undo);
        }
        let undo = Undo::of(&self.claim)?;
        self.rename().map(|()| undo)
    }

    /// Puts a prepared file in place.
    pub(super) fn rename(self) -> Result<()> {
        let Self { claim, temporary: Some(temporary), .. } = self else { return Ok(()) };
        if let Some(survey) = claim.survey() {
            return survey.replace(claim.target(), Some(&temporary));
        }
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
