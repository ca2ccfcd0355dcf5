//! Parallel work that can be watched and stopped, and whose result never depends on the thread count.
//!
//! A call runs on its own thread until it reaches work that is worth sharing, so small jobs never
//! wake the pool. Under a [`Watcher`], that thread then waits and polls while the pool works.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::error::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(50);

/// Multiply-adds below which handing work to another thread costs more than it saves.
pub(crate) const WORTH_SHARING: usize = 4_000_000;

/// How far the current stage of a long call has come.
///
/// See [`Watcher`] for an example.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What is being done, such as `"summing moments"`.
    pub stage: &'static str,
    /// Units finished.
    pub done: usize,
    /// Units in the stage.
    pub total: usize,
}

/// Follows a long call from the thread that made it, and may stop it.
///
/// ```
/// struct Deadline(std::time::Instant);
///
/// impl ngrc::Watcher for Deadline {
///     fn keep_going(&mut self, _: ngrc::Progress) -> bool {
///         std::time::Instant::now() < self.0
///     }
/// }
///
/// let lorenz = ngrc::systems::Lorenz::default();
/// let result = ngrc::watch(Deadline(std::time::Instant::now()), || lorenz.sample(1, 1_000_000_000_000));
/// assert!(matches!(result, Err(ngrc::Error::Interrupted)));
/// ```
pub trait Watcher {
    /// Called about every 50 ms. `false` ends the call with [`Error::Interrupted`].
    fn keep_going(&mut self, progress: Progress) -> bool;

    /// The pool for parallel work. `None` is rayon's current pool.
    fn pool(&mut self) -> Result<Option<Arc<rayon::ThreadPool>>> {
        Ok(None)
    }
}

/// Runs `job` under `watcher`.
///
/// See [`Watcher`] for an example.
pub fn watch<T>(watcher: impl Watcher + 'static, job: impl FnOnce() -> T) -> T {
    let caller = Caller { watcher: Box::new(watcher), polled: None };
    with_role(Role { shared: Some(Arc::default()), caller: Some(caller) }, job)
}

#[derive(Default)]
struct Shared {
    stopped: AtomicBool,
    stage: Mutex<Option<(&'static str, usize)>>,
    done: AtomicUsize,
}

impl Shared {
    fn stage(&self) -> std::sync::MutexGuard<'_, Option<(&'static str, usize)>> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Caller {
    watcher: Box<dyn Watcher>,
    polled: Option<Instant>,
}

#[derive(Default)]
struct Role {
    shared: Option<Arc<Shared>>,
    caller: Option<Caller>,
}

thread_local! {
    static ROLE: RefCell<Role> = RefCell::default();
}

fn with_role<T>(role: Role, job: impl FnOnce() -> T) -> T {
    struct Restore(Role);
    impl Drop for Restore {
        fn drop(&mut self) {
            ROLE.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(ROLE.replace(role));
    job()
}

fn shared() -> Option<Arc<Shared>> {
    ROLE.with_borrow(|role| role.shared.clone())
}

fn as_worker<T>(shared: &Option<Arc<Shared>>, job: impl FnOnce() -> T) -> T {
    with_role(Role { shared: shared.clone(), caller: None }, job)
}

/// Fails once the call has been stopped. Long loops call it between chunks.
pub(crate) fn check() -> Result<()> {
    // The role is taken out because the watcher may itself call into this crate.
    let mut role = ROLE.take();
    if let Role { shared: Some(shared), caller: Some(caller) } = &mut role {
        let now = Instant::now();
        if now - *caller.polled.get_or_insert(now) >= POLL_EVERY && !shared.stopped.load(Relaxed) {
            caller.polled = Some(now);
            let (stage, total) = shared.stage().unwrap_or(("working", 0));
            let progress = Progress { stage, done: shared.done.load(Relaxed), total };
            shared.stopped.store(!caller.watcher.keep_going(progress), Relaxed);
        }
    }
    let stopped = role.shared.as_ref().is_some_and(|shared| shared.stopped.load(Relaxed));
    ROLE.set(role);
    if stopped { Err(Error::Interrupted) } else { Ok(()) }
}

/// The same for a loop of short turns, at only some of them.
#[inline]
pub(crate) fn check_at(turn: usize) -> Result<()> {
    if turn % 64 == 63 { check() } else { Ok(()) }
}

/// A counted stretch of work. Only the outermost one is reported.
pub(crate) struct Stage(Option<Arc<Shared>>);

impl Stage {
    pub fn begin(name: &'static str, total: usize) -> Self {
        Self(shared().filter(|shared| {
            let mut stage = shared.stage();
            let outermost = stage.is_none();
            if outermost {
                *stage = Some((name, total));
                shared.done.store(0, Relaxed);
            }
            outermost
        }))
    }

    pub fn advance(&self, units: usize) -> Result<()> {
        if let Some(shared) = &self.0 {
            shared.done.fetch_add(units, Relaxed);
        }
        check()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            *shared.stage() = None;
        }
    }
}

/// Runs `job` where rayon may be used.
pub(crate) fn in_pool<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let Some(pool) = ROLE.with_borrow_mut(|role| role.caller.as_mut().map(|caller| caller.watcher.pool())) else {
        return job();
    };
    let shared = shared();
    let (sender, receiver) = mpsc::channel();
    let task = move || drop(sender.send(as_worker(&shared, job)));
    let wait = || loop {
        match receiver.recv_timeout(POLL_EVERY) {
            Ok(result) => return check().and(result),
            // The workers see the verdict, and the result then carries it.
            Err(mpsc::RecvTimeoutError::Timeout) => drop(check()),
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::Interrupted),
        }
    };
    match pool? {
        Some(pool) => pool.in_place_scope(|scope| {
            scope.spawn(|_| task());
            wait()
        }),
        // A worker that only waited could starve its own pool.
        None if rayon::current_thread_index().is_some() => {
            task();
            wait()
        }
        None => rayon::in_place_scope(|scope| {
            scope.spawn(|_| task());
            wait()
        }),
    }
}

/// Applies `job` to each item, in parallel if `cost` multiply-adds are worth it.
pub(crate) fn map<I: Send, T: Send>(items: Vec<I>, cost: usize, job: impl Fn(I) -> Result<T> + Sync) -> Result<Vec<T>> {
    if items.len() < 2 || cost < WORTH_SHARING {
        return items.into_iter().map(job).collect();
    }
    in_pool(|| {
        let shared = shared();
        items.into_par_iter().with_max_len(1).map(|item| as_worker(&shared, || job(item))).collect()
    })
}

/// Halves `range` down to pieces of at most `leaf`, and merges their results up the same tree.
///
/// The tree depends only on its arguments, so sums round the same way on any number of threads.
pub(crate) fn reduce<T: Send>(
    range: Range<usize>,
    leaf: usize,
    job: &(impl Fn(Range<usize>) -> Result<T> + Sync),
    merge: &(impl Fn(T, T) -> Result<T> + Sync),
) -> Result<T> {
    if range.len() <= leaf.max(1) {
        return job(range);
    }
    in_pool(|| {
        let middle = range.start + range.len() / 2;
        let half = |range| check().and_then(|()| reduce(range, leaf, job, merge));
        let (left, right) = join(|| half(range.start..middle), || half(middle..range.end))?;
        merge(left, right)
    })
}

/// Runs two jobs, side by side if a thread is free.
pub(crate) fn join<A: Send, B: Send>(
    a: impl FnOnce() -> Result<A> + Send,
    b: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    in_pool(|| {
        let shared = shared();
        let (a, b) = rayon::join(|| as_worker(&shared, a), || as_worker(&shared, b));
        Ok((a?, b?))
    })
}

/// Runs a job that shares work many times, moving it to the pool once if `cost` is worth that.
pub(crate) fn sized<T: Send>(cost: usize, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if cost < WORTH_SHARING { job() } else { in_pool(job) }
}

/// The threads that parallel work would get.
pub(crate) fn threads() -> usize {
    match ROLE.with_borrow_mut(|role| role.caller.as_mut().map(|caller| caller.watcher.pool())) {
        Some(Ok(Some(pool))) => pool.current_num_threads(),
        Some(Err(_)) => 1,
        _ => rayon::current_num_threads(),
    }
}
