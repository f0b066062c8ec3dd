//! Runs numbered tasks on a bounded number of threads.
//!
//! The pool lives for one call. A process that forks between calls therefore leaves its child no pool whose threads
//! are gone, and each worker's buffers are freed before the next stage sizes its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::{EcpError, Result};
use crate::progress::Resources;

/// Runs `work` once on each of `threads` threads, and returns the results in no fixed order.
pub(crate) fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>> {
    if threads <= 1 {
        return Ok(vec![work()]);
    }
    let job = Resources::of_this_thread();
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_scoped(rayon::ThreadBuilder::run, |pool| pool.broadcast(|_| job.cancelling(&work)))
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

/// Passes what numbered tasks produce to one sink, in task order, while holding a bounded amount of it.
pub(crate) struct InOrder<'a, T> {
    state: Mutex<Queue<'a, T>>,
    moved: Condvar,
    /// The weight that one task, and the finished tasks together, may hold before they wait for their turn.
    room: usize,
}

struct Queue<'a, T> {
    sink: &'a mut (dyn FnMut(u64, T) -> Result<()> + Send + 'a),
    /// The task whose turn it is.
    next: usize,
    finished: BTreeMap<usize, (usize, Vec<(u64, T)>)>,
    weight: usize,
    /// No task from this one on gets a turn.
    failed: usize,
}

impl<'a, T> InOrder<'a, T> {
    pub(crate) fn new(sink: &'a mut (dyn FnMut(u64, T) -> Result<()> + Send + 'a), room: usize) -> Self {
        let queue = Queue { sink, next: 0, finished: BTreeMap::new(), weight: 0, failed: usize::MAX };
        Self { state: Mutex::new(queue), moved: Condvar::new(), room }
    }

    /// Runs task `task`, giving it a function that takes each item with its weight and its number. Every task from 0
    /// up must be run, and begun in order.
    pub(crate) fn run(
        &self,
        task: usize,
        work: impl FnOnce(&mut dyn FnMut(usize, u64, T) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        /// Frees the tasks that wait on this one if it fails or panics.
        struct Watch<'w, 'a, T>(&'w InOrder<'a, T>, Option<usize>);
        impl<T> Drop for Watch<'_, '_, T> {
            fn drop(&mut self) {
                let mut queue = self.0.state.lock();
                queue.failed = queue.failed.min(self.1.unwrap_or(usize::MAX));
                self.0.moved.notify_all();
            }
        }
        let mut watch = Watch(self, Some(task));
        let (mut weight, mut held) = (0, Vec::new());
        work(&mut |more, number, item| {
            held.push((number, item));
            weight += more;
            if weight <= self.room {
                return Ok(());
            }
            weight = 0;
            let queue = &mut *self.wait(task, |_| false)?;
            held.drain(..).try_for_each(|(number, item)| (queue.sink)(number, item))
        })?;
        let queue = &mut *self.wait(task, |queue| queue.weight + weight <= self.room)?;
        queue.weight += weight;
        queue.finished.insert(task, (weight, held));
        while let Some((weight, items)) = queue.finished.remove(&queue.next) {
            items.into_iter().try_for_each(|(number, item)| (queue.sink)(number, item))?;
            (queue.weight, queue.next) = (queue.weight - weight, queue.next + 1);
        }
        watch.1 = None;
        Ok(())
    }

    /// Waits for the task's turn, or until `ready`. If an earlier task fails, its error is the one that counts.
    fn wait(&self, task: usize, ready: impl Fn(&Queue<'a, T>) -> bool) -> Result<MutexGuard<'_, Queue<'a, T>>> {
        let mut queue = self.state.lock();
        self.moved.wait_while(&mut queue, |queue| queue.next != task && queue.failed > task && !ready(queue));
        if queue.failed <= task { Err(EcpError::Cancelled) } else { Ok(queue) }
    }
}
