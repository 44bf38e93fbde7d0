//! The worker threads, which live joins share. None outlives the last join that used it.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::thread::{Builder, JoinHandle};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::memory::oom::Headroom;

static LATEST: Mutex<Weak<Pool>> = Mutex::new(Weak::new());

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Whether Keyweld started the calling thread.
pub(crate) fn is_worker() -> bool {
    IS_WORKER.get()
}

/// A private rayon pool: the global one is the host's.
pub(crate) struct Pool {
    workers: Option<(ThreadPool, Vec<JoinHandle<()>>)>,
    size: usize,
    /// A forked child has none of the threads, and starts its own.
    process: u32,
}

impl Pool {
    /// A pool of at least `size` workers, or `None` if the system has no threads to give.
    pub fn with_at_least(size: usize) -> Option<Arc<Self>> {
        // The lock is never waited for, since a fork may have left it locked for good.
        let mut latest = LATEST.try_lock_for(std::time::Duration::from_millis(20));
        let live = latest.as_ref().and_then(|latest| latest.upgrade());
        if let Some(pool) = live.filter(|pool| pool.size >= size && pool.is_ours()) {
            return Some(pool);
        }
        let mut handles = Vec::new();
        let builder = ThreadPoolBuilder::new().num_threads(size).spawn_handler(|worker| {
            let headroom = Headroom::for_thread().map_err(std::io::Error::other)?;
            handles.push(Builder::new().name(format!("keyweld-{}", worker.index())).spawn(|| {
                IS_WORKER.set(true);
                headroom.keep_until_thread_ends();
                worker.run();
            })?);
            Ok(())
        });
        let threads = builder.build().ok()?;
        let pool = Arc::new(Self { workers: Some((threads, handles)), size, process: std::process::id() });
        latest.iter_mut().for_each(|latest| **latest = Arc::downgrade(&pool));
        Some(pool)
    }

    pub fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.workers.iter().next().expect("only `drop` takes them").0.spawn(task);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let Some((threads, handles)) = self.workers.take() else { return };
        if !self.is_ours() {
            return std::mem::forget((threads, handles));
        }
        let is_on_worker = threads.current_thread_index().is_some();
        drop(threads);
        // Tasks catch their panics, so no worker has one to report.
        handles.into_iter().filter(|_| !is_on_worker).for_each(|handle| drop(handle.join()));
    }
}
