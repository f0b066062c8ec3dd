//! Runs numbered tasks on a bounded number of threads.
//!
//! The pool lives for one call. A process that forks between calls therefore leaves its child no pool whose threads
//! are gone, and each worker's buffers are freed before the next stage sizes its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{EcpError, Result};

/// Runs `work` once on each of `threads` threads, and returns the results in no fixed order.
pub(crate) fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>> {
    if threads <= 1 {
        return Ok(vec![work()]);
    }
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_scoped(rayon::ThreadBuilder::run, |pool| pool.broadcast(|_| work()))
        .map_err(|source| EcpError::Store { context: format!("cannot start {threads} threads"), source: source.into() })
}

/// Hands tasks `0..tasks` out in order to at most `threads` workers, each with a state made by `init`, and returns
/// the results in task order. If tasks fail, the error is that of the first, as it would be on one thread.
pub(crate) fn map_with<S, T: Send>(
    threads: usize,
    tasks: usize,
    init: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::with_capacity(tasks));
    on_threads(threads.min(tasks), || {
        let mut state = None;
        loop {
            let task = next.fetch_add(1, Ordering::Relaxed);
            if task >= tasks {
                return;
            }
            let result = work(state.get_or_insert_with(&init), task);
            if result.is_err() {
                next.fetch_max(tasks, Ordering::Relaxed);
            }
            results.lock().push((task, result));
        }
    })?;
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(task, _)| *task);
    results.into_iter().map(|(_, result)| result).collect()
}

/// [`map_with`] for workers that keep no state.
pub(crate) fn map<T: Send>(threads: usize, tasks: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    map_with(threads, tasks, || (), |(), task| work(task))
}
