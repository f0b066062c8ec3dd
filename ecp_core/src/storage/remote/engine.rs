//! The threads that make requests, and the wait for them.
//!
//! A forked child has none of its parent's threads, and shares its sockets. So each process makes its own runtime and
//! connections, and never touches or drops those that it inherited. Nothing logs on these threads, since a logger may
//! wait for a lock that the caller holds.

use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::progress::Resources;

/// They only move bytes, and a few fill any link.
const MOST_THREADS: usize = 4;
/// A wait that is shorter is never cancelled, so that a cancelled job can still clear up on a store that answers.
const FIRST_POLL: Duration = Duration::from_millis(400);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// A value for each process. Nothing waits for a value to be made, since a fork may have left its maker behind.
pub(super) struct PerProcess<T: 'static>(OnceLock<&'static (u32, T, Self)>);

impl<T> PerProcess<T> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn get(&'static self, make: impl Fn() -> io::Result<T>) -> io::Result<&'static T> {
        // The newest comes last. An older one with this process's number is that of a dead ancestor.
        let (process, mut last, mut end) = (std::process::id(), None, self);
        loop {
            while let Some((owner, value, next)) = end.0.get().copied() {
                (last, end) = (Some(value).filter(|_| *owner == process), next);
            }
            match last {
                Some(value) => return Ok(value),
                None => _ = end.0.set(Box::leak(Box::new((process, make()?, Self::new())))),
            }
        }
    }
}

fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    RUNTIME.get(|| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        Builder::new_multi_thread().worker_threads(threads).thread_name("ecp-network").enable_all().build()
    })
}

/// Work that is under way. Dropping it abandons the work.
pub(crate) struct Pending<T> {
    running: Option<(Receiver<io::Result<T>>, JoinHandle<()>)>,
    /// Why it could not start.
    failure: Option<io::Error>,
    process: u32,
    resources: Resources,
}

impl<T: Send + 'static> Pending<T> {
    pub(super) fn start(resources: &Resources, work: impl Future<Output = io::Result<T>> + Send + 'static) -> Self {
        let (send, reply) = sync_channel(1);
        let (running, failure) = match runtime() {
            Ok(runtime) => (Some((reply, runtime.spawn(async move { _ = send.send(work.await) }))), None),
            Err(error) => (None, Some(error)),
        };
        Self { running, failure, process: std::process::id(), resources: resources.clone() }
    }
}

impl<T> Pending<T> {
    /// Whether this is the process that started it, and not a forked child of it.
    pub(crate) fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    pub(crate) fn wait(mut self) -> io::Result<T> {
        let Some((reply, _)) = self.running.as_ref().filter(|_| self.is_ours()) else {
            return Err(self.failure.take().unwrap_or_else(|| io::Error::other("the request was made before a fork")));
        };
        let mut pause = FIRST_POLL;
        loop {
            match reply.recv_timeout(std::mem::replace(&mut pause, POLL_EVERY)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => self.resources.check_wait().map_err(io::Error::other)?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the request ended with no result"));
                }
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        match self.running.take() {
            Some((_, task)) if self.is_ours() => task.abort(),
            inherited => std::mem::forget(inherited),
        }
    }
}
