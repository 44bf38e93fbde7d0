//! The workers of one join. No task blocks: one that finds nothing to do ends, and is started again later.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::RwLock;

use super::pool::Pool;
use crate::Control;
use crate::memory::WorkingMemory;
use crate::operator::Context;

/// The caller works alone for this long: a shorter join gains less from a worker than starting its thread costs.
const ALONE_FOR: Duration = Duration::from_micros(800);
/// A join of this many rows is known to take longer.
const ROWS_FOR_WORKERS: usize = 80_000;
/// How long an idle thread spins. More work usually comes sooner than a sleeping thread would wake.
const LINGER: Duration = Duration::from_micros(100);
/// The caller runs its inputs' hooks at least this often.
const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// Work that any number of threads can share.
pub(super) trait Work: Send + Sync {
    /// Does one bounded piece, and says whether there was one. A failure is left in the join's control.
    fn step(&self) -> bool;
}

pub(super) struct Workers {
    shared: Arc<WorkersShared>,
    progress: Receiver<()>,
    pool: Option<Arc<Pool>>,
    /// Until when the caller works alone.
    alone_until: Option<Instant>,
    rows_for_workers: u64,
    working: Arc<WorkingMemory>,
}

struct WorkersShared {
    /// Each step holds the read lock, so the write lock waits for all that have begun.
    work: RwLock<Option<Arc<dyn Work>>>,
    control: Control,
    workers: AtomicUsize,
    /// It follows the working memory, as that grows.
    max_workers: AtomicUsize,
    progress: Sender<()>,
}

impl Workers {
    pub fn new(context: &Context, known_rows: u64) -> Self {
        let (sender, progress) = bounded(1);
        context.note_rows(known_rows as usize, 0);
        let shared = WorkersShared {
            work: RwLock::default(),
            control: context.control.clone(),
            workers: 0.into(),
            max_workers: 0.into(),
            progress: sender,
        };
        let (alone_until, rows_for_workers) =
            (Some(Instant::now() + ALONE_FOR), context.stress().scale(ROWS_FOR_WORKERS) as u64);
        let mut workers = Self {
            shared: Arc::new(shared),
            progress,
            pool: None,
            alone_until,
            rows_for_workers,
            working: context.working.clone(),
        };
        workers.expect_rows(known_rows);
        workers
    }

    /// Says that the inputs have at least `rows` rows.
    pub fn expect_rows(&mut self, rows: u64) {
        self.alone_until.take_if(|_| rows >= self.rows_for_workers);
    }

    /// Waits for the steps of the previous work to end.
    pub fn assign(&self, work: Option<Arc<dyn Work>>) {
        let previous = std::mem::replace(&mut *self.shared.work.write(), work);
        drop(previous);
    }

    /// Starts one more worker, if there may be one. Each that finds work starts another.
    pub fn add_worker(&mut self) {
        self.shared.max_workers.store(self.working.active_threads() - 1, Relaxed);
        if self.alone_until.is_some_and(|until| Instant::now() < until) || !self.shared.claim_place() {
            return;
        }
        if self.pool.is_none() {
            self.pool = Pool::with_at_least(self.working.threads - 1);
        }
        // If no thread can start, the count of workers stays up, so that this is not tried again and again.
        if let Some(pool) = &self.pool {
            let shared = self.shared.clone();
            pool.spawn(move || shared.serve());
        }
    }

    /// The caller does one step itself or, if there is none, waits for a worker to end one.
    pub fn step_or_wait(&self) {
        if !self.shared.step() {
            let start = Instant::now();
            while self.progress.is_empty() && start.elapsed() < LINGER {
                std::thread::yield_now();
            }
            let _ = self.progress.recv_timeout(LONGEST_WAIT);
        }
    }
}

impl WorkersShared {
    fn claim_place(&self) -> bool {
        self.workers
            .fetch_update(Relaxed, Relaxed, |workers| {
                (workers < self.max_workers.load(Relaxed)).then_some(workers + 1)
            })
            .is_ok()
    }

    fn step(&self) -> bool {
        let work = self.work.read();
        work.as_ref().is_some_and(|work| self.control.run(|| Ok(work.step())).unwrap_or(false))
    }

    fn serve(self: Arc<Self>) {
        let mut busy_until = Instant::now();
        while busy_until.elapsed() < LINGER && self.control.check().is_ok() {
            if self.step() {
                let _ = self.progress.try_send(());
                if self.claim_place() {
                    let next = self.clone();
                    rayon::spawn(move || next.serve());
                }
                busy_until = Instant::now();
            } else if Arc::strong_count(&self) == 1 {
                break;
            } else {
                std::thread::yield_now();
            }
        }
        self.workers.fetch_sub(1, Relaxed);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // In a forked child, the workers that hold the lock do not exist.
        if self.pool.as_ref().is_none_or(|pool| pool.is_ours()) {
            self.assign(None);
        }
    }
}
