//! The threads, memory and scratch folder with which inputs are opened, and standard input as a file.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{IoContext, Result, invalid};
use crate::progress::Resources;
use crate::storage::{Spill, is_url};

/// What messages call the path `-`.
pub(super) const STDIN_NAME: &str = "stdin";
/// A pipe holds no more than this by default, so a larger read gains nothing.
const PIPE_BYTES: usize = 64 << 10;
/// How long a wait for standard input lasts between checks for cancellation.
const POLL_EVERY: Duration = Duration::from_millis(50);

thread_local! {
    static CURRENT: RefCell<Resources> = RefCell::default();
}

impl Resources {
    /// Runs `work`, and gives these resources to the inputs that it opens on this thread.
    ///
    /// Opening a text file parses it into a scratch file, and opening `-` copies standard input to one. Those lie in
    /// the [`temp_dir`](Self::temp_dir), or else beside `output`, or else in the system's temporary folder. Inputs at
    /// URLs take their [`storage_options`](Self::storage_options) from here too.
    pub fn opening<T>(&self, output: Option<&Path>, work: impl FnOnce() -> T) -> T {
        struct Restore(Resources);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let output = output.map(|path| if is_url(path) { self.remote_spill_dir() } else { path });
        let output = output.filter(|_| self.spill_dir().is_none()).and_then(|path| std::path::absolute(path).ok());
        let beside = output.as_deref().and_then(|path| path.ancestors().find(|folder| folder.is_dir()));
        let _restore = Restore(CURRENT.replace(beside.into_iter().fold(self.clone(), Self::temp_dir)));
        work()
    }
}

/// What [`Resources::opening`] gave this thread, or else the defaults.
pub(crate) fn opening_resources() -> Resources {
    CURRENT.with_borrow(Resources::clone)
}

pub(crate) fn scratch_folder(resources: &Resources) -> PathBuf {
    resources.spill_dir().map_or_else(std::env::temp_dir, Path::to_owned)
}

/// Makes a temporary file or folder that needs a name. No search for shards takes it up.
pub(crate) fn hidden_file() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".ecp-").suffix(".tmp");
    builder
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// All of standard input, with its length. It can be read only once, so the copy is kept while the process lives.
pub(super) fn stdin() -> Result<(&'static Spill, u64)> {
    static COPY: Mutex<(bool, Option<(&'static Spill, u64)>)> = Mutex::new((false, None));
    let (begun, copy) = &mut *COPY.lock();
    if let Some(copy) = copy {
        return Ok(*copy);
    } else if io::stdin().is_terminal() {
        return Err(invalid!("{STDIN_NAME}: is a terminal; pipe the rows in, or give a file instead of -"));
    }
    let resources = opening_resources();
    let spill = Spill::in_folder(&scratch_folder(&resources))?;
    if std::mem::replace(begun, true) {
        return Err(invalid!("{STDIN_NAME}: an earlier call read a part of it and failed; pipe the rows in again"));
    }
    let len = copy_stdin(&spill, &resources)?;
    Ok(*copy.insert((Box::leak(Box::new(spill)), len)))
}

/// Another thread waits for the bytes, so that a writer that has stalled cannot keep the job from being cancelled.
fn copy_stdin(spill: &Spill, resources: &Resources) -> Result<u64> {
    let (name, (send, pieces), mut len) = (Path::new(STDIN_NAME), mpsc::sync_channel(2), 0);
    let read = move || {
        loop {
            let mut piece = vec![0; PIPE_BYTES];
            let piece = match io::stdin().read(&mut piece) {
                Ok(0) => return,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                read => read.map(|len| piece.truncate(len)).map(|()| piece),
            };
            if send.send(piece).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).doing("read", name)?;
    loop {
        let received = pieces.recv_timeout(POLL_EVERY);
        resources.check_cancelled()?;
        match received {
            Ok(piece) => {
                let piece = piece.doing("read", name)?;
                spill.write_at(len, &piece)?;
                len += piece.len() as u64;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(len),
        }
    }
}
