//! The one way to a user's files, on a local disk or at a URL.
//!
//! A [`Place`] answers what `std::fs` would. For a URL it asks the [`Survey`] that the thread has entered, which holds
//! the credentials, remembers each answer, and reads every file at the version that it first saw.

mod client;
mod failure;
mod lookup;
mod object;
mod pattern;
mod pieces;
mod survey;
mod tree;
mod upload;

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::failure::changed;
pub(super) use self::object::RemoteFile;
pub(crate) use self::pattern::Run;
pub(crate) use self::survey::{SCOUTS, Survey, in_bucket};
use crate::error::Result;
use crate::storage::is_url;

/// How far below a zarr store's folder its chunks are looked for. A limit also ends any circle of links.
const FOLDER_DEPTH: usize = 8;

/// What is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) is_dir: bool,
    pub(crate) len: u64,
    /// The same for two paths of one file.
    pub(crate) identity: [u64; 2],
    /// Changes when the file is written, and is the same on every machine.
    pub(crate) modified: [i64; 2],
    /// The time of the last change of status, which a copying tool cannot set back.
    pub(crate) touched: [i64; 2],
}

impl From<fs::Metadata> for Stat {
    fn from(file: fs::Metadata) -> Self {
        Self {
            is_dir: file.is_dir(),
            len: file.len(),
            identity: [file.dev(), file.ino()],
            modified: [file.mtime(), file.mtime_nsec()],
            touched: [file.ctime(), file.ctime_nsec()],
        }
    }
}

/// A file or a folder, which need not exist. In a bucket, a folder is a prefix that has keys.
#[derive(Clone, Copy)]
pub(crate) struct Place<'p>(pub(crate) &'p Path);

impl<'p> Place<'p> {
    fn survey(self) -> Option<Survey> {
        is_url(self.0).then(Survey::current)
    }

    fn remote_stat(self, survey: &Survey, file: Option<client::Version>) -> Stat {
        let name = xxh3_64(self.0.as_os_str().as_encoded_bytes());
        // Web servers make their tags of a time and a size, which two files may share.
        let modified = [name, file.map_or(0, |file| survey.tag_of(file))].map(u64::cast_signed);
        let len = file.map_or(0, |file| file.len);
        Stat { is_dir: file.is_none(), len, identity: [u64::MAX, name], modified, touched: [0; 2] }
    }

    pub(crate) fn stat(self) -> io::Result<Stat> {
        match self.survey() {
            None => fs::metadata(self.0).map(Stat::from),
            Some(survey) => survey.node(self.0).map(|file| self.remote_stat(&survey, file)),
        }
    }

    pub(crate) fn exists(self) -> bool {
        self.stat().is_ok()
    }

    /// Whether it exists, or is a link to something that does not.
    pub(crate) fn has_entry(self) -> bool {
        if is_url(self.0) { self.exists() } else { self.0.symlink_metadata().is_ok() }
    }

    pub(crate) fn is_file(self) -> bool {
        self.survey().map_or_else(|| self.0.is_file(), |survey| survey.file(self.0).is_ok())
    }

    pub(crate) fn is_dir(self) -> bool {
        self.survey().map_or_else(|| self.0.is_dir(), |survey| survey.is_folder(self.0).unwrap_or(false))
    }

    /// Passes `visit` the path of each thing in the folder, in any order, and whether it is known to be a plain file.
    pub(crate) fn each_child(self, mut visit: impl FnMut(PathBuf, bool)) -> io::Result<()> {
        if let Some(survey) = self.survey() {
            survey.children(self.0)?.into_iter().for_each(|(name, is_file)| visit(self.0.join(name), is_file));
            return Ok(());
        }
        // A relative glob starts in a folder with an empty path, so that its matches are spelled as the glob is.
        for child in if self.0.as_os_str().is_empty() { Path::new(".") } else { self.0 }.read_dir()? {
            let child = child?;
            visit(self.0.join(child.file_name()), child.file_type().is_ok_and(|kind| kind.is_file()));
        }
        Ok(())
    }

    pub(crate) fn children(self) -> io::Result<Vec<PathBuf>> {
        let mut children = Vec::new();
        self.each_child(|path, _| children.push(path)).map(|()| children)
    }

    /// Visits it if it is a file, or else the files below it. Of a store on a web server, those are only its metadata.
    pub(crate) fn each_file(self, visit: &mut dyn FnMut(&Path, &Stat)) -> io::Result<()> {
        match self.survey() {
            Some(survey) if survey.node(self.0)?.is_none() => {
                survey.each_file(self.0, &mut |path, file| visit(path, &Place(path).remote_stat(&survey, Some(file))))
            }
            _ => self.walk(FOLDER_DEPTH, visit),
        }
    }

    fn walk(self, depth: usize, visit: &mut dyn FnMut(&Path, &Stat)) -> io::Result<()> {
        let stat = self.stat()?;
        if !stat.is_dir {
            visit(self.0, &stat);
        } else if depth > 0 {
            self.0.read_dir()?.try_for_each(|child| Place(&child?.path()).walk(depth - 1, visit))?;
        }
        Ok(())
    }

    /// The same place after a change of working directory.
    pub(crate) fn absolute(self) -> io::Result<PathBuf> {
        if is_url(self.0) { Ok(self.0.to_owned()) } else { std::path::absolute(self.0) }
    }

    /// Absolute, and without links.
    pub(crate) fn canonical(self) -> io::Result<PathBuf> {
        if is_url(self.0) { Ok(self.0.to_owned()) } else { Path::new(".").join(self.0).canonicalize() }
    }

    /// Itself and the folders above it, which for a URL end with its bucket or host.
    pub(crate) fn ancestors(self) -> impl Iterator<Item = &'p Path> {
        self.0.ancestors().take_while(move |above| is_url(above) == is_url(self.0))
    }

    /// A path of the file on a local disk, for a library that opens nothing else. The survey keeps the copy of a URL.
    #[cfg_attr(not(feature = "hdf5"), allow(dead_code))]
    pub(crate) fn local_copy(self) -> Result<PathBuf> {
        self.survey().map_or_else(|| Ok(self.0.to_owned()), |survey| RemoteFile::open(survey, self.0)?.kept_copy())
    }
}
