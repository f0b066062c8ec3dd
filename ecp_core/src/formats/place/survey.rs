//! One job's view of the files at URLs: its credentials, the versions that it has seen, and what it has fetched ahead.
//!
//! Invariant: a path holds no secret once it has been [admitted](Survey::admit), so it may be shown and stored.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tempfile::TempPath;

use super::client::{Link, Reply, Request};
use super::failure::Failures;
use super::pieces::{LEAST_WINDOW, MOST_WINDOW, Piece, Pieces, State};
use super::tree::Tree;
use crate::error::{EcpError, Result};
use crate::formats::opening::opening_resources;
use crate::parallel;
use crate::progress::Resources;
use crate::storage::{is_url, redacted};

/// Threads that wait for small requests at once. They use next to no processor time.
pub(crate) const SCOUTS: usize = 16;
/// Memory for each byte of the least window: its many short pieces are as large again in sockets, and in what the allocator
/// keeps back. A wider window has longer pieces, and no more sockets.
const LEAST_WINDOW_COST: usize = 4;
const WIDENING_COST: usize = 2;
/// The network's code and threads.
const CLIENT_BYTES: usize = 6 << 20;

thread_local! {
    static ENTERED: RefCell<Option<Survey>> = const { RefCell::new(None) };
}

/// Clones are the same survey.
#[derive(Clone)]
pub(crate) struct Survey(pub(super) Arc<Shared>);

pub(super) struct Shared {
    resources: Resources,
    /// The URLs on web servers as they were given, by their admitted paths.
    given: Mutex<HashMap<PathBuf, PathBuf>>,
    links: Mutex<HashMap<PathBuf, Link>>,
    pub(super) tree: Mutex<Tree>,
    pub(super) pieces: Mutex<Pieces>,
    pub(super) failures: Failures,
    counted: AtomicBool,
    copies: Mutex<HashMap<PathBuf, TempPath>>,
    /// Stands for the tag of a file that has none, so that no other job takes it for unchanged.
    pub(super) nonce: u64,
}

/// Whether `path` is in a bucket, where folders can be listed and `?` is part of a glob.
pub(crate) fn in_bucket(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"s3://"))
}

impl Survey {
    pub(crate) fn new(resources: Resources) -> Self {
        Self::with(resources, HashMap::new(), HashMap::new(), fastrand::u64(..))
    }

    fn with(resources: Resources, given: HashMap<PathBuf, PathBuf>, links: HashMap<PathBuf, Link>, nonce: u64) -> Self {
        Self(Arc::new(Shared {
            resources,
            given: given.into(),
            links: links.into(),
            tree: Mutex::default(),
            pieces: Pieces::new().into(),
            failures: Failures::default(),
            counted: false.into(),
            copies: Mutex::default(),
            nonce,
        }))
    }

    /// One with the same credentials, that has seen nothing.
    pub(crate) fn afresh(&self) -> Self {
        Self::with(self.0.resources.clone(), self.0.given.lock().clone(), self.0.links.lock().clone(), self.0.nonce)
    }

    /// The one that this thread has entered, or else a new one with the resources of [`Resources::opening`].
    pub(crate) fn current() -> Self {
        ENTERED.with_borrow(Option::clone).unwrap_or_else(|| Self::new(opening_resources()))
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.0.resources
    }

    /// Enters it for `work`. A request that failed fails the work, even if a reader took that for an absent or odd file.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore(Option<Survey>);
        impl Drop for Restore {
            fn drop(&mut self) {
                ENTERED.set(self.0.take());
            }
        }
        let _restore = Restore(ENTERED.replace(Some(self.clone())));
        self.0.failures.watch(work)
    }

    /// Runs `work` in `survey` if there is one, as there is none for local files.
    pub(crate) fn within<T>(survey: Option<&Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match survey {
            Some(survey) => survey.run(work),
            None => work(),
        }
    }

    /// Runs `look` on all `items` at once, only so that its requests have been answered when the caller makes them again.
    pub(crate) fn scout<T: Sync, R>(&self, items: &[T], look: impl Fn(&T) -> R + Sync) {
        let look = |at: usize| self.run(|| Ok(look(&items[at]))).map(drop);
        let _ = parallel::map(SCOUTS, items.len(), look);
    }

    /// As [`scout`](Self::scout) in the current survey, for those of `paths` that are URLs.
    pub(crate) fn scout_urls<'p, R>(paths: impl IntoIterator<Item = &'p Path>, look: impl Fn(&Path) -> R + Sync) {
        let urls: Vec<&Path> = paths.into_iter().filter(|path| is_url(path)).collect();
        if urls.len() > 1 {
            Self::current().scout(&urls, |path| look(path));
        }
    }

    /// For a loop that has come to its path number `at`, and has the `rest` to go. Every so often it scouts the next few.
    pub(crate) fn scout_from<'p, R>(at: usize, rest: impl Iterator<Item = &'p Path>, look: impl Fn(&Path) -> R + Sync) {
        if at.is_multiple_of(SCOUTS) {
            Self::scout_urls(rest.take(SCOUTS), look);
        }
    }

    /// The path by which to know what a user gave. The query of a URL is kept here, and sent with each request.
    pub(crate) fn admit(&self, given: &Path) -> PathBuf {
        let plain = redacted(given);
        if !is_url(given) || in_bucket(given) && plain == given {
            return plain;
        }
        let mut known = self.0.given.lock();
        if plain == given && known.contains_key(given) {
            return plain;
        }
        // URLs that differ only in their queries may be different files.
        let numbered =
            (2..).map(|count| plain.with_file_name(format!("#{count}")).join(plain.file_name().unwrap_or_default()));
        let mut paths = [plain.clone()].into_iter().chain(numbered);
        let path = paths.find(|path| known.get(path).is_none_or(|other| other == given)).unwrap_or_default();
        known.insert(path.clone(), given.to_owned());
        path
    }

    /// Whether requests for `path` carry something that it does not show.
    pub(crate) fn is_signed(&self, path: &Path) -> bool {
        let known = self.0.given.lock();
        path.ancestors().any(|path| known.get(path).is_some_and(|given| given != path))
    }

    #[cfg_attr(not(feature = "remote"), allow(unreachable_code))]
    pub(super) fn link(&self, path: &Path) -> io::Result<Link> {
        self.0.failures.so_far()?;
        let (given, mut links) = (self.0.given.lock(), self.0.links.lock());
        let mut above = path.ancestors().take_while(|above| is_url(above));
        let base = above.clone().find(|above| given.contains_key(*above));
        let base = base.or_else(|| if in_bucket(path) { above.last() } else { above.next() }).unwrap_or(path);
        if !links.contains_key(base) {
            let link = Link::new(given.get(base).map_or(base, PathBuf::as_path), &self.0.resources);
            links.insert(base.to_owned(), link.map_err(|error| self.0.failures.note(error))?);
        }
        Ok(links[base].at(&path.strip_prefix(base).unwrap_or(path).to_string_lossy()))
    }

    /// The error for a request that the job cannot do without.
    pub(super) fn fail(&self, action: &str, path: &Path, cause: io::Error) -> io::Error {
        self.0.failures.note(cause.downcast().unwrap_or_else(|cause| EcpError::io(action, path, cause)))
    }

    /// The error for a question. A store may say "forbidden" for what is not there, so the asker may go on without.
    pub(super) fn unanswered(&self, action: &str, path: &Path, cause: io::Error) -> io::Error {
        match cause.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::InvalidInput => cause,
            _ => self.fail(action, path, cause),
        }
    }

    /// Waits for `request`, or for a new one if it is absent or belongs to a parent process.
    pub(super) fn fetch(&self, path: &Path, range: Range<u64>, request: Option<Request>) -> io::Result<Reply> {
        let again = || self.link(path)?.ask(range).wait().unwrap_or_else(|| Err(ErrorKind::Interrupted.into()));
        request.and_then(Request::wait).unwrap_or_else(again)
    }

    /// As [`Pieces::cover`], for the file that `link` leads to.
    pub(super) fn cover(
        &self,
        (link, key): (&Link, u128),
        range: Range<u64>,
        reach: Option<u64>,
    ) -> (Vec<Arc<Piece>>, bool) {
        self.0.pieces.lock().cover(key, range, reach, &|range| State::Asked(link.ask(range)))
    }

    /// How many bytes may be fetched ahead of a reader, and still be there when it comes.
    pub(crate) fn lead(&self) -> u64 {
        self.0.pieces.lock().window as u64 / 2
    }

    /// The memory that it holds, unless it is widened.
    pub(crate) fn resident_bytes(&self) -> usize {
        CLIENT_BYTES + LEAST_WINDOW_COST * LEAST_WINDOW + self.0.tree.lock().bytes
    }

    /// Says that a source of rows counts that memory.
    pub(crate) fn count_with_rows(&self) {
        self.0.counted.store(true, Ordering::Relaxed);
    }

    /// What a column has to count, since no source of rows does.
    pub(crate) fn uncounted_bytes(&self) -> usize {
        if self.0.counted.load(Ordering::Relaxed) { 0 } else { self.resident_bytes() }
    }

    /// Reads further ahead, in at most `spare` more bytes. Returns how many it takes.
    pub(crate) fn widen(&self, spare: usize) -> usize {
        let more = (spare / WIDENING_COST).min(MOST_WINDOW - LEAST_WINDOW);
        self.0.pieces.lock().window = LEAST_WINDOW + more;
        WIDENING_COST * more
    }

    /// The local copy of `path`, which `make` writes into a folder the first time.
    pub(super) fn copy_of(&self, path: &Path, make: impl FnOnce(&Path) -> Result<TempPath>) -> Result<PathBuf> {
        if let Some(copy) = self.0.copies.lock().get(path) {
            return Ok(copy.to_path_buf());
        }
        let folder = self.0.resources.remote_spill_dir();
        let copy = make(&std::path::absolute(folder).unwrap_or_else(|_| folder.into()))?;
        Ok(self.0.copies.lock().entry(path.to_owned()).or_insert(copy).to_path_buf())
    }
}

impl std::fmt::Debug for Survey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Survey").finish_non_exhaustive()
    }
}

// What a panic could leave half changed is only remembered answers.
impl std::panic::UnwindSafe for Survey {}
impl std::panic::RefUnwindSafe for Survey {}
