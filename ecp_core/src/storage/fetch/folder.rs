//! The cache folder: bytes of remote files on a local disk, within a size, for any number of processes.
//!
//! A remote file is there as *pieces*, each with some pages of one region, or as a whole *copy*. A copy is written under
//! another name and is afterwards only unlinked, so a reader can map it. Readers take no lock. Writers lock the ledger,
//! which counts bytes before they are written, so one that is killed leaves the count too high and never too low.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::geteuid;
use tempfile::TempPath;

use super::pieces::{Pages, REGION, by_region};
use crate::budget::format_size;
use crate::error::{IoContext, Result, invalid};
use crate::flags::CACHE_SIZE;

/// The folder that the user names may hold other things, which are never touched.
const OWN_FOLDER: &str = "ecp-blocks";
/// It holds rows that the bucket shows only to those with its keys, so no other user may enter it.
const PRIVATE: u32 = 0o700;
const LEDGER: &str = "ledger";
/// The count, and its complement as a check.
type Count = [u64; 2];
/// Counting reads the whole folder, so making room frees one part in this many of it besides.
const FREED_SHARE: u64 = 8;
/// A process that is stopped may hold the lock for ever. A read then does without the cache, and a copy fails.
const PIECE_PATIENCE: Duration = Duration::from_millis(100);
const COPY_PATIENCE: Duration = Duration::from_secs(60);
const LOCK_PAUSE: Duration = Duration::from_micros(200);

#[derive(Clone)]
pub(in crate::storage) struct CacheFolder {
    path: PathBuf,
    size: u64,
}

/// The locked ledger.
struct Ledger(File);

impl Ledger {
    fn count(&self) -> Option<u64> {
        let mut count = Count::default();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut count), 0).ok()?;
        (count[0] == !count[1]).then_some(count[0])
    }

    fn set(&self, count: u64) -> io::Result<()> {
        self.0.write_all_at(bytemuck::bytes_of(&[count, !count]), 0)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // Closing would not do, if a child that was forked meanwhile has the file open.
        let _ = self.0.unlock();
    }
}

/// A copy that is being written. Its file is locked, which tells it from one that a killed process left.
pub(in crate::storage) struct NewCopy {
    /// Dropping it removes the file, which comes before the file is unlocked.
    path: TempPath,
    pub(in crate::storage) file: File,
    id: u128,
}

fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Makes a folder that only this user can enter. It fails if the folder is there already, and is another user's.
fn make_private(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
    let found = fs::symlink_metadata(path)?;
    // Some mounts show all that this user makes under another owner.
    if found.uid() != geteuid().as_raw() && found.uid() != tempfile::tempfile_in(path)?.metadata()?.uid() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user owns it"));
    }
    if found.mode() & 0o777 != PRIVATE {
        // Some mounts have no modes to set.
        let _ = fs::set_permissions(path, Permissions::from_mode(PRIVATE));
    }
    Ok(())
}

fn is_being_written(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err())
}

/// Marks a file as used now. One that cannot be marked is only dropped sooner.
fn touch(file: &File) {
    let _ = file.set_modified(SystemTime::now());
}

impl CacheFolder {
    pub(super) fn open(path: &Path, size: u64) -> Result<Self> {
        // Of several users who name one folder, all but the first have their number in the name.
        let claim =
            |name: String| std::path::absolute(path.join(name)).and_then(|own| make_private(&own).map(|()| own));
        let own = claim(OWN_FOLDER.into()).or_else(|_| claim(format!("{OWN_FOLDER}-{}", geteuid().as_raw())));
        let folder = Self { path: own.doing("make the cache folder", path)?, size };
        // The size may have been lowered. A folder that cannot be written can still be read.
        let _ = folder.lock(PIECE_PATIENCE).and_then(|ledger| folder.make_room(&ledger, 0));
        Ok(folder)
    }

    pub(in crate::storage) fn path(&self) -> &Path {
        &self.path
    }

    /// The name of a file's copy.
    pub(in crate::storage) fn name_of(id: u128) -> String {
        format!("{id:032x}")
    }

    fn piece_path(&self, id: u128, offset: u64) -> PathBuf {
        self.path.join(format!("{}-{}", Self::name_of(id), offset / REGION))
    }

    /// The bytes of whole pages, if the pieces have them all.
    pub(super) fn load(&self, id: u128, range: &Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for part in by_region(range.clone()) {
            let file = File::open(self.piece_path(id, part.start)).ok()?;
            bytes.reserve_exact((range.end - part.start) as usize);
            bytes.resize((part.end - range.start) as usize, 0);
            Pages { id, offset: part.start }.read(&file, &mut bytes[(part.start - range.start) as usize..])?;
            touch(&file);
        }
        Some(bytes)
    }

    /// Keeps whole pages. Failing to costs only speed.
    pub(super) fn store(&self, id: u128, offset: u64, bytes: &[u8]) {
        let stored = by_region(offset..offset + bytes.len() as u64).try_for_each(|part| {
            let bytes = &bytes[(part.start - offset) as usize..(part.end - offset) as usize];
            let ledger = self.lock(PIECE_PATIENCE)?;
            let before = self.make_room(&ledger, Pages::most_growth(bytes.len()))?;
            let file = open_to_write(&self.piece_path(id, part.start))?;
            let len = file.metadata()?.len();
            Pages { id, offset: part.start }.write(&file, bytes)?;
            ledger.set(before + file.metadata()?.len().saturating_sub(len))
        });
        if let Err(error) = stored {
            log::debug!("{}: cannot keep a block: {error}", self.path.display());
        }
    }

    /// Marks a copy as used now, and returns whether it is there.
    pub(in crate::storage) fn touch_copy(&self, id: u128) -> bool {
        File::open(self.path.join(Self::name_of(id))).inspect(touch).is_ok()
    }

    /// Refuses to hold copies of `bytes` bytes in all, of the index called `index`, if they would not fit.
    pub(in crate::storage) fn require(&self, bytes: u64, index: &Path) -> Result<()> {
        let needed = bytes.saturating_add(size_of::<Count>() as u64);
        if needed <= self.size {
            return Ok(());
        }
        Err(invalid!(
            "{}: a cache of {} is too small to hold {} of this index; use {} or more",
            index.display(),
            format_size(self.size),
            format_size(bytes),
            CACHE_SIZE.with(format!("{}MiB", needed.div_ceil(1 << 20)))
        ))
    }

    /// Makes room for a copy of `len` bytes, which replaces the file's pieces and any earlier copy. Returns `None` while
    /// another writer is making it.
    pub(in crate::storage) fn begin_copy(&self, id: u128, len: u64) -> io::Result<Option<NewCopy>> {
        let (ledger, name) = (self.lock(COPY_PATIENCE)?, Self::name_of(id));
        let path = self.path.join(format!("{name}.part"));
        if is_being_written(&path) {
            return Ok(None);
        }
        let pieces = by_region(0..len).map(|part| self.piece_path(id, part.start));
        pieces.chain([self.path.join(&name)]).for_each(|path| _ = fs::remove_file(path));
        ledger.set(self.evict(len)?)?;
        self.make_room(&ledger, len)?;
        let copy = NewCopy { file: File::create_new(&path)?, path: TempPath::try_from_path(path)?, id };
        copy.file.lock()?;
        copy.file.set_len(len).map(|()| Some(copy))
    }

    pub(super) fn read_copy(&self, id: u128) -> Option<Vec<u8>> {
        self.touch_copy(id).then(|| fs::read(self.path.join(Self::name_of(id))).ok())?
    }

    /// Keeps a small file. Failing to costs only speed.
    pub(super) fn write_copy(&self, id: u128, bytes: &[u8]) {
        if let Ok(Some(copy)) = self.begin_copy(id, bytes.len() as u64) {
            let _ = copy.file.write_all_at(bytes, 0).and_then(|()| self.finish_copy(copy));
        }
    }

    /// It is not synced, since whoever reads it checks it.
    pub(in crate::storage) fn finish_copy(&self, copy: NewCopy) -> io::Result<()> {
        // A count that was being made could miss the file under both of its names.
        let _ledger = self.lock(COPY_PATIENCE)?;
        copy.path.persist(self.path.join(Self::name_of(copy.id))).map_err(|failure| failure.error)
    }

    fn lock(&self, patience: Duration) -> io::Result<Ledger> {
        let (path, start) = (self.path.join(LEDGER), Instant::now());
        // The user may empty the cache at any time.
        let file = open_to_write(&path).or_else(|_| make_private(&self.path).and_then(|()| open_to_write(&path)))?;
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => std::thread::sleep(LOCK_PAUSE),
                other => return other.map(|()| Ledger(file)).map_err(io::Error::from),
            }
        }
    }

    /// Counts `bytes` more, and returns the count before them.
    fn make_room(&self, ledger: &Ledger, bytes: u64) -> io::Result<u64> {
        let fits = |count: &u64| count.saturating_add(bytes) <= self.size;
        let count = match ledger.count().filter(fits) {
            Some(count) => count,
            None if bytes > self.size => return Err(io::ErrorKind::QuotaExceeded.into()),
            None => self.evict(bytes)?,
        };
        if fits(&count) { ledger.set(count + bytes).map(|()| count) } else { Err(io::ErrorKind::QuotaExceeded.into()) }
    }

    /// Removes what was used least lately until `bytes` more fit. Returns the bytes that are left.
    fn evict(&self, bytes: u64) -> io::Result<u64> {
        let (mut files, mut count) = (Vec::new(), size_of::<Count>() as u64);
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let (name, Ok(metadata)) = (entry.file_name().to_string_lossy().into_owned(), entry.metadata()) else {
                continue;
            };
            let is_ours = name.get(..Self::name_of(0).len()).is_some_and(|id| u128::from_str_radix(id, 16).is_ok());
            let is_abandoned = || name.contains('.') && !is_being_written(&entry.path());
            if !is_ours || is_abandoned() && fs::remove_file(entry.path()).is_ok() {
                continue;
            }
            count += metadata.len();
            if !name.contains('.') {
                files.push((metadata.modified()?, metadata.len(), name));
            }
        }
        if count.saturating_add(bytes) <= self.size {
            return Ok(count);
        }
        files.sort_unstable();
        for (_, len, name) in files {
            // A copy took long to make, and goes only if it must.
            let most = if name.contains('-') { self.size - self.size / FREED_SHARE } else { self.size };
            if count.saturating_add(bytes) > most && fs::remove_file(self.path.join(name)).is_ok() {
                count -= len;
            }
        }
        Ok(count)
    }
}
