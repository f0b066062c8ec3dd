//! The back end for an index in a bucket, or on a web server.
//!
//! Files are staged in a local [`Workspace`], and a unit is uploaded when it gets its name. While the disk has room, its
//! local copy serves this job's reads until the commit.
//!
//! Invariant: no upload changes a file that a manifest may name. Either the unit's name is this writer's alone, or each
//! array's metadata, which holds a digest of its rows, is first put on condition that no other is there.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::client::{Client, SIDE_BY_SIDE};
use super::lease::{self, Held};
use super::object::Reader;
use super::workspace::{Workspace, unusable};
use crate::error::{EcpError, invalid};
use crate::progress::Resources;
use crate::storage::backend::{Lease, Ledger, Lock, METADATA, Object, SHARD_FILES, StagedFile, Storage};
use crate::storage::local::Local;
use crate::storage::root::is_staging_name;

/// A writer's serial numbers start with twelve digits of its own, and leave six for counting.
const MARKS: std::ops::Range<u64> = 100_000_000_000..1_000_000_000_000;
const SERIALS_PER_MARK: u64 = 1_000_000;
/// Files up to this size are sent from memory, side by side.
const SMALL_BYTES: u64 = 64 << 10;

pub(in crate::storage) struct Bucket {
    reader: Arc<Reader>,
    this: Weak<Self>,
    mark: u64,
    /// A forked child leaves the state alone, since a thread that it lacks may hold it.
    process: u32,
    state: Mutex<State>,
    /// Set when a small file could not be read. The job may have taken it for absent, so it must delete nothing.
    misinformed: AtomicBool,
}

#[derive(Default)]
struct State {
    spill_folder: PathBuf,
    workspace: Option<Arc<Workspace>>,
    /// The bytes of the local copies.
    copied: u64,
    /// The units that have been uploaded, or begun to be, and that no manifest has been sent for.
    uploaded: BTreeSet<String>,
    /// For each file at the top, the hash and the ETag of the version that was last seen.
    versions: HashMap<String, (u64, String)>,
    lease: Weak<Held>,
}

fn is_staged(key: &str) -> bool {
    key.split('/').next().is_some_and(is_staging_name)
}

impl Bucket {
    pub(in crate::storage) fn open(client: Client) -> Arc<Self> {
        let state = State { spill_folder: spill_folder(&client.resources), ..State::default() };
        Arc::new_cyclic(|this| Self {
            reader: Reader::new(client),
            this: this.clone(),
            mark: MARKS.start + lease::unique() % (MARKS.end - MARKS.start),
            process: std::process::id(),
            state: Mutex::new(state),
            misinformed: AtomicBool::new(false),
        })
    }

    fn client(&self) -> &Client {
        &self.reader.client
    }

    fn state(&self) -> io::Result<parking_lot::MutexGuard<'_, State>> {
        match self.process == std::process::id() {
            true => Ok(self.state.lock()),
            false => Err(io::Error::other("it was opened before a fork; open it again")),
        }
    }

    fn require_bucket(&self) -> io::Result<()> {
        let refusal = || {
            invalid!(
                "{}: an index on a web server can only be read; change it at its s3:// URL, or in a copy",
                self.name().display()
            )
        };
        if self.client().can_list() { Ok(()) } else { Err(io::Error::other(refusal())) }
    }

    fn workspace(&self) -> io::Result<Arc<Workspace>> {
        let State { workspace, spill_folder, .. } = &mut *self.state()?;
        if let Some(workspace) = workspace {
            return Ok(workspace.clone());
        }
        Ok(workspace.insert(Arc::new(Workspace::within(spill_folder)?)).clone())
    }

    /// The workspace, if `key` is to be found there.
    fn holding(&self, key: &str) -> Option<Arc<Workspace>> {
        self.state().ok()?.workspace.clone().filter(|workspace| !key.is_empty() && workspace.path.join(key).exists())
    }

    fn informed<T>(&self, result: io::Result<T>) -> io::Result<T> {
        if result.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            self.misinformed.store(true, Ordering::Relaxed);
        }
        result
    }

    fn note_version(&self, key: &str, text: &[u8], etag: Option<String>) {
        if key == METADATA {
            self.reader.note_manifest(text);
        }
        if let Some((mut state, etag)) = self.state().ok().zip(etag).filter(|_| !key.contains('/')) {
            state.versions.insert(key.into(), (xxhash_rust::xxh3::xxh3_64(text), etag));
        }
    }

    /// The ETag of the version of `key` that held `text`, if that is the last one seen.
    fn etag_of(&self, key: &str, text: &[u8]) -> io::Result<Option<String>> {
        let version = self.state()?.versions.get(key).cloned();
        Ok(version.filter(|(hash, _)| *hash == xxhash_rust::xxh3::xxh3_64(text)).map(|(_, etag)| etag))
    }

    /// Sends small files of the unit in `folder` side by side. To `claim` them, none may be there with other contents.
    fn put_small(&self, folder: &Path, name: &str, files: Vec<String>, claim: bool) -> io::Result<()> {
        let (folder, name) = (folder.to_owned(), name.to_owned());
        let put = move |client: Client, file: String| {
            let (path, key) = (folder.join(&file), format!("{name}/{file}"));
            async move {
                let bytes = fs::read(path)?.into();
                if !claim {
                    return client.send(&client.key(&key)?, bytes, object_store::PutMode::Overwrite).await.map(drop);
                }
                client.replace(&key, bytes, None).await?.map(drop).ok_or_else(|| {
                    let name = client.name_of(&key);
                    io::Error::other(EcpError::Locked(format!(
                        "{}: another writer has put other contents here, so nothing was committed; run the command again",
                        name.display()
                    )))
                })
            }
        };
        let all = |client: Client| {
            stream::iter(files).map(move |file| put(client.clone(), file)).buffer_unordered(SIDE_BY_SIDE).try_collect()
        };
        self.client().start(all).wait()
    }

    /// Returns the unit's size. Under a shared name its receipt goes last, since others take that as proof of the rest.
    fn upload(&self, workspace: &Workspace, staged: &str, name: &str) -> io::Result<u64> {
        let (folder, is_own) = (workspace.path.join(staged), name.contains(&format!("-w{}", self.mark)));
        let (mut claims, mut small, mut large, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for file in workspace.files_under(staged)? {
            let len = fs::metadata(folder.join(&file))?.len();
            bytes += len;
            match file.ends_with(METADATA) {
                true if !is_own => claims.extend((file != METADATA).then_some(file)),
                false if len > SMALL_BYTES => large.push(file),
                _ => small.push(file),
            }
        }
        self.put_small(&folder, name, claims, true)?;
        self.state()?.uploaded.insert(name.into());
        self.put_small(&folder, name, small, false)?;
        for file in large {
            self.client().upload(&format!("{name}/{file}"), &File::open(folder.join(&file))?)?;
        }
        self.put_small(&folder, name, Vec::from_iter((!is_own).then(|| METADATA.into())), true).map(|()| bytes)
    }
}

fn spill_folder(resources: &Resources) -> PathBuf {
    let folder = resources.remote_spill_dir();
    std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned())
}

impl Storage for Bucket {
    fn name(&self) -> &Path {
        self.client().name()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn spill_as(&self, resources: &Resources) {
        if let Some(mut state) = self.state().ok().filter(|_| resources.remote_spill_dir() != Path::new(".")) {
            state.spill_folder = spill_folder(resources);
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.require_bucket()?;
        // Some stores go on listing a folder after its last file is deleted, so folders are told from the files.
        let files = self.informed(self.client().list("", true))?.files;
        let names: BTreeSet<&str> = files.iter().filter_map(|(key, _)| key.split('/').next()).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Object>> {
        match self.holding(key) {
            Some(workspace) => workspace.files.open(key),
            None => Ok(self.reader.open(key, self.client().head(key)?.len)),
        }
    }

    fn open_sized(&self, key: &str, len: u64) -> io::Result<Box<dyn Object>> {
        let copy = self.holding(key).and_then(|workspace| workspace.files.open(key).ok());
        Ok(copy.unwrap_or_else(|| self.reader.open(key, len)))
    }

    fn read(&self, key: &str) -> io::Result<Vec<u8>> {
        if let Some(text) = self.holding(key).and_then(|workspace| workspace.files.read(key).ok()) {
            return Ok(text);
        }
        let (text, meta) = self.informed(self.client().get(key, None, None))?;
        self.note_version(key, &text, meta.etag);
        Ok(text)
    }

    fn has(&self, key: &str) -> io::Result<bool> {
        if self.holding(key).is_some() || is_staged(key) {
            return Ok(self.holding(key).is_some());
        }
        // Only the names of files have a dot.
        let found = match key.contains('.') || !self.client().can_list() {
            true => self.client().head(key).map(|_| true),
            false => self.client().list_some(key, true, 1).and_then(|listing| {
                // A file at the index's own URL is in its way too.
                let is_file = || self.client().head(key).map(|meta| meta.len > 0);
                Ok(!listing.files.is_empty() || (key.is_empty() && !self.client().key("")?.is_root() && is_file()?))
            }),
        };
        self.informed(found).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(false) } else { Err(error) })
    }

    fn stage_folder(&self, key: &Path) -> io::Result<()> {
        self.workspace()?.files.stage_folder(key)
    }

    fn stage_file(&self, key: &str) -> io::Result<Box<dyn StagedFile>> {
        Ok(Box::new(Unsynced(self.workspace()?.files.stage_file(key)?)))
    }

    fn sync(&self, _key: &str) -> io::Result<()> {
        // What the store has acknowledged is durable, and what is staged need not be.
        Ok(())
    }

    fn publish(&self, staged: &str, name: &str) -> io::Result<()> {
        self.require_bucket()?;
        let workspace = self.workspace()?;
        let bytes = self.upload(&workspace, staged, name)?;
        // A copy that is not kept goes with its staging folder. So does that of a task which ran twice.
        let _ = workspace.files.publish(staged, name);
        let mut state = self.state()?;
        state.copied += bytes;
        if workspace.files.free_bytes().is_some_and(|free| free < state.copied) {
            state.copied = 0;
            workspace.drop_copies();
        }
        Ok(())
    }

    fn swap(&self, staged: &str, key: &str, expected: Option<&[u8]>) -> io::Result<bool> {
        let workspace = self.workspace()?;
        let text = workspace.files.read(staged)?;
        workspace.files.remove(staged, |_| true)?;
        let mut etag = expected.map(|expected| self.etag_of(key, expected)).transpose()?.flatten();
        if let Some(expected) = expected.filter(|_| etag.is_none()) {
            self.read(key)?;
            let Some(found) = self.etag_of(key, expected)? else { return Ok(false) };
            etag = Some(found);
        }
        let lease = self.state()?.lease.upgrade();
        let confirm = || lease.as_ref().map_or(Ok(()), |lease| lease.record(lease.ledger()));
        confirm()?;
        if key == METADATA {
            self.state()?.uploaded.clear();
        }
        let unknown = |cause: io::Error| match cause.downcast::<EcpError>() {
            Ok(cancelled) => io::Error::other(cancelled),
            Err(cause) => io::Error::other(format!(
                "{cause}; the change may have been made even so, so look at the index before you repeat it"
            )),
        };
        let Some(etag) = self.client().put_if(key, text.clone(), etag.as_deref()).map_err(unknown)? else {
            // Had a lost reply hidden a success, only a writer that took the lease since could have replaced it.
            return confirm().map(|()| false).map_err(|_| {
                io::Error::other(EcpError::Locked(format!(
                    "{}: this writer's lease ran out during its commit, and another writer has committed since; look at the index before you repeat the change",
                    self.name().display()
                )))
            });
        };
        self.note_version(key, &text, Some(etag));
        if key == METADATA {
            self.misinformed.store(false, Ordering::Relaxed);
            self.state()?.copied = 0;
            workspace.drop_copies();
        }
        Ok(true)
    }

    fn remove(&self, key: &str, ours: fn(&str) -> bool) -> io::Result<()> {
        if let Some(workspace) = self.holding(key) {
            workspace.files.remove(key, ours)?;
            if is_staged(key) {
                return Ok(());
            }
        }
        if self.misinformed.load(Ordering::Relaxed) {
            return Err(io::Error::other("an earlier request failed, so it is left to a later writer"));
        }
        let is_ours = |key: &String| key.rsplit('/').next().is_some_and(ours);
        let folder = self.client().at(key);
        let mut files = match key.contains('.') {
            true => Vec::new(),
            false => folder.list("", true)?.files.into_iter().map(|(file, _)| file).filter(is_ours).collect(),
        };
        // An array with metadata and no rows was being uploaded when its writer died.
        for array in files.iter().filter_map(|file| file.strip_suffix(METADATA)).filter(|array| !array.is_empty()) {
            if files.iter().filter(|file| file.starts_with(array)).count() == 1 {
                let _ = SHARD_FILES.map(|rows| folder.abort_uploads(&format!("{array}{rows}")));
            }
        }
        if files.is_empty() && ours(key) {
            files.push(String::new());
        }
        // The receipt goes first, so that what an interrupted removal leaves is not taken for a whole unit.
        let (receipt, rest): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file == METADATA);
        folder.delete(&receipt).and_then(|()| folder.delete(&rest))?;
        self.state()?.uploaded.remove(key);
        Ok(())
    }

    fn lock(&self, key: &str) -> io::Result<Option<Box<dyn Lock>>> {
        self.require_bucket()?;
        let Some((held, bucket)) = Held::take(self.client(), key)?.map(Arc::new).zip(self.this.upgrade()) else {
            return Ok(None);
        };
        self.state()?.lease = Arc::downgrade(&held);
        Ok(Some(Box::new(BucketLock { claim: lease::claim_for_this_thread(self.client()), held, bucket })))
    }

    fn is_locked_by_this_thread(&self, _key: &str) -> bool {
        lease::is_held_by_this_thread(self.client())
    }

    fn spill(&self, key: &str) -> io::Result<File> {
        let folder =
            self.state().map_or_else(|_| spill_folder(&self.client().resources), |state| state.spill_folder.clone());
        Local::open(&folder, &folder).and_then(|local| local.spill(key)).map_err(|cause| unusable(&folder, &cause))
    }

    fn free_bytes(&self) -> Option<u64> {
        // The disk needs room only for the unit that is being written.
        None
    }
}

/// A staged file, which need not survive a power cut.
struct Unsynced(Box<dyn StagedFile>);

impl StagedFile for Unsynced {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes).map_err(|cause| {
            io::Error::other(format!("{cause}, in the local spill folder; choose one with {}", crate::flags::TEMP_DIR))
        })
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct BucketLock {
    bucket: Arc<Bucket>,
    held: Arc<Held>,
    claim: Arc<(u32, String)>,
}

impl Lock for BucketLock {
    fn is_ours(&self) -> bool {
        self.claim.0 == std::process::id()
    }

    fn adopt(&mut self) {
        if self.is_ours() {
            self.claim = lease::claim_for_this_thread(self.bucket.client());
        }
    }

    fn lease(&self) -> Option<&dyn Lease> {
        Some(self)
    }
}

impl Lease for BucketLock {
    fn ledger(&self) -> Ledger {
        self.held.ledger()
    }

    fn record(&self, ledger: Ledger) -> io::Result<()> {
        self.held.record(ledger)
    }

    fn now(&self) -> io::Result<i64> {
        self.bucket.client().now()
    }

    fn grace_period(&self) -> Duration {
        self.bucket.client().patience().grace_period
    }

    fn first_serial(&self) -> usize {
        (self.bucket.mark * SERIALS_PER_MARK) as usize
    }

    fn uploaded(&self) -> BTreeSet<String> {
        self.bucket.state().map(|state| state.uploaded.clone()).unwrap_or_default()
    }

    fn is_misinformed(&self) -> bool {
        self.bucket.misinformed.load(Ordering::Relaxed)
    }
}

impl Drop for BucketLock {
    fn drop(&mut self) {
        // In a forked child there is no state to be had, and the lease stays the parent's.
        let Ok(workspace) = self.bucket.state().map(|mut state| {
            (state.uploaded, state.copied) = Default::default();
            state.workspace.take()
        }) else {
            return;
        };
        drop(workspace);
        self.held.release();
    }
}

impl fmt::Debug for BucketLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.bucket.name()).finish()
    }
}
