//! A wrapper of a back end that lets a test see, and fail, each change.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::{Lock, Object, StagedFile, Storage};
use crate::progress::Resources;

/// A change that is about to be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op<'a> {
    /// Making a folder.
    CreateDir(&'a Path),
    /// Making an empty file.
    Create(&'a Path),
    /// Writing this many bytes to a file.
    Write(&'a Path, usize),
    /// Making a file's bytes, or a folder's entries, durable.
    Sync(&'a Path),
    /// Moving a file or folder.
    Rename(&'a Path, &'a Path),
    /// Deleting a file, or a folder and all within it.
    Remove(&'a Path),
}

/// Is called before each change. If it returns an error, the change fails with it.
pub(super) type Hook = Arc<dyn Fn(Op<'_>) -> io::Result<()> + Send + Sync>;

pub(super) struct Watched {
    pub(super) inner: Arc<dyn Storage>,
    pub(super) hook: Hook,
}

impl Watched {
    fn path(&self, key: impl AsRef<Path>) -> PathBuf {
        self.name().join(key)
    }
}

impl Storage for Watched {
    fn name(&self) -> &Path {
        self.inner.name()
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }

    fn spill_as(&self, resources: &Resources) {
        self.inner.spill_as(resources);
    }

    fn open_sized(&self, key: &str, len: u64) -> io::Result<Box<dyn Object>> {
        self.inner.open_sized(key, len)
    }

    fn read(&self, key: &str) -> io::Result<Vec<u8>> {
        self.inner.read(key)
    }

    fn has(&self, key: &str) -> io::Result<bool> {
        self.inner.has(key)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.inner.list()
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Object>> {
        self.inner.open(key)
    }

    fn stage_folder(&self, key: &Path) -> io::Result<()> {
        (self.hook)(Op::CreateDir(&self.path(key)))?;
        self.inner.stage_folder(key)
    }

    fn stage_file(&self, key: &str) -> io::Result<Box<dyn StagedFile>> {
        let path = self.path(key);
        (self.hook)(Op::Create(&path))?;
        Ok(Box::new(WatchedFile { inner: self.inner.stage_file(key)?, path, hook: self.hook.clone() }))
    }

    fn sync(&self, key: &str) -> io::Result<()> {
        (self.hook)(Op::Sync(&self.path(key)))?;
        self.inner.sync(key)
    }

    fn publish(&self, staged: &str, name: &str) -> io::Result<()> {
        (self.hook)(Op::Rename(&self.path(staged), &self.path(name)))?;
        self.inner.publish(staged, name)
    }

    fn swap(&self, staged: &str, key: &str, expected: Option<&[u8]>) -> io::Result<bool> {
        (self.hook)(Op::Rename(&self.path(staged), &self.path(key)))?;
        self.inner.swap(staged, key, expected)
    }

    fn remove(&self, key: &str, ours: fn(&str) -> bool) -> io::Result<()> {
        (self.hook)(Op::Remove(&self.path(key)))?;
        self.inner.remove(key, ours)
    }

    fn lock(&self, key: &str) -> io::Result<Option<Box<dyn Lock>>> {
        (self.hook)(Op::Create(&self.path(key)))?;
        self.inner.lock(key)
    }

    fn is_locked_by_this_thread(&self, key: &str) -> bool {
        self.inner.is_locked_by_this_thread(key)
    }

    fn spill(&self, key: &str) -> io::Result<File> {
        self.inner.spill(key)
    }

    fn free_bytes(&self) -> Option<u64> {
        self.inner.free_bytes()
    }
}

struct WatchedFile {
    inner: Box<dyn StagedFile>,
    path: PathBuf,
    hook: Hook,
}

impl StagedFile for WatchedFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        (self.hook)(Op::Write(&self.path, bytes.len()))?;
        self.inner.write_at(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        (self.hook)(Op::Sync(&self.path))?;
        self.inner.sync()
    }
}
