//! What any thread may know of a join, and do to it, at any time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use super::Step;
use crate::memory::{Budget, WorkingMemory, oom};
use crate::spill::{DiskUse, SpillContext};
use crate::stats::Metrics;
use crate::{Error, ErrorKind, Phase, Result, Stats};

/// Something that holds memory which it can give up by spilling.
pub(super) trait Reclaim: Send + Sync {
    /// Frees about `bytes`, and returns how many are free.
    fn reclaim(&self, bytes: usize) -> Result<usize>;
}

/// Cancels, reclaims and reports, from any thread. It keeps no table or thread alive.
#[derive(Clone)]
pub struct Control(Arc<ControlShared>);

struct ControlShared {
    failure: OnceLock<Error>,
    metrics: Arc<Metrics>,
    working: Weak<WorkingMemory>,
    budget: Arc<Budget>,
    disk: Arc<DiskUse>,
    /// The build, its table and its probe, in the order that they were made.
    holders: Mutex<Vec<Weak<dyn Reclaim>>>,
    wakers: Mutex<Vec<Waker>>,
    /// The joins whose output this one reads.
    feeders: Mutex<Vec<Weak<ControlShared>>>,
}

impl Control {
    pub(super) fn new(spill: &SpillContext) -> Self {
        let (holders, wakers, feeders) = Default::default();
        Self(Arc::new(ControlShared {
            failure: OnceLock::new(),
            metrics: spill.metrics.clone(),
            working: Arc::downgrade(&spill.working),
            budget: spill.budget.clone(),
            disk: spill.files.usage.clone(),
            holders,
            wakers,
            feeders,
        }))
    }

    /// Ends the join: every call that would do work fails with [`ErrorKind::Cancelled`] from now on.
    pub fn cancel(&self) {
        // The reading thread may be inside a join that feeds this one for a long time.
        let mut joins = vec![self.clone()];
        while let Some(join) = joins.pop() {
            join.cancel_alone();
            joins.extend(join.0.feeders.lock().iter().filter_map(Weak::upgrade).map(Self));
        }
    }

    /// Leaves the joins that feed this one as they are: their results may still be read by others.
    pub(crate) fn cancel_alone(&self) {
        self.fail(Error::new(ErrorKind::Cancelled, "the join was cancelled"));
    }

    pub(crate) fn add_feeder(&self, feeder: &Self) {
        self.0.feeders.lock().push(Arc::downgrade(&feeder.0));
    }

    /// Frees about `bytes` on the calling thread, and returns how many are free.
    ///
    /// A little comes from the join's buffers. For more, partitions of the table go to disk; a table that is being
    /// made is finished first, and one that is being restored is dropped whole. A table that a lane is probing
    /// with a morsel is freed when that ends, and does not count. A join that may not spill frees only buffers.
    pub fn reclaim(&self, bytes: usize) -> Result<usize> {
        let Some(working) = self.0.working.upgrade().filter(|_| bytes > 0) else { return Ok(0) };
        let may_spill = self.record(|stats| stats.spill);
        self.run(|| {
            let mut freed = 0;
            if may_spill && bytes > working.spare_bytes() {
                // Finishing a table adds the next holder, so the list is read anew each time.
                let holders = (0..).map_while(|at| self.0.holders.lock().get(at).cloned());
                for holder in holders.filter_map(|holder| holder.upgrade()) {
                    freed += if freed < bytes { holder.reclaim(bytes - freed)? } else { 0 };
                }
            }
            Ok(freed + working.give_back(bytes.saturating_sub(freed)))
        })
    }

    /// The metrics so far.
    pub fn stats(&self) -> Stats {
        let mut stats = self.0.metrics.snapshot();
        stats.peak_memory_bytes = self.0.budget.peak() as u64;
        stats.peak_disk_bytes += self.0.disk.bytes.peak() as u64;
        stats.spilled_bytes += self.0.disk.written.load(Relaxed);
        stats.spill_dir = self.0.disk.folder.get().cloned().or(stats.spill_dir);
        stats
    }

    pub(crate) fn phase(&self) -> Phase {
        self.record(|stats| stats.phase)
    }

    pub(super) fn add_holder(&self, holder: Weak<dyn Reclaim>) {
        self.0.holders.lock().push(holder);
    }

    pub(crate) fn record<T>(&self, change: impl FnOnce(&mut Stats) -> T) -> T {
        self.0.metrics.record(change)
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.0.metrics.enter(phase);
    }

    /// Ends the join with `error`, unless it has failed already. Returns the first error.
    pub(crate) fn fail(&self, error: Error) -> Error {
        // What goes wrong after a failed allocation, such as a probe that is dropped, is only its consequence.
        let first = self.0.failure.get_or_init(|| oom::check().err().unwrap_or(error)).clone();
        self.wake_all();
        first
    }

    pub(crate) fn check(&self) -> Result<()> {
        // A reusable table that is done outlives the probe whose allocation failed.
        if let Err(error) = oom::check()
            && self.phase() != Phase::Done
        {
            return Err(self.fail(error));
        }
        self.0.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Does `work` unless the join has failed. If it fails or panics, so does the whole join.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        oom::watch(work).map_err(|error| self.fail(error))
    }

    /// As `run`. If the step is blocked, `waker` is woken when that may have changed.
    pub(super) fn step(&self, waker: &Waker, mut step: impl FnMut() -> Result<Step>) -> Result<Step> {
        match self.run(&mut step)? {
            Step::Blocked if !waker.will_wake(Waker::noop()) => {
                let mut wakers = self.0.wakers.lock();
                if !wakers.iter().any(|known| known.will_wake(waker)) {
                    wakers.push(waker.clone());
                }
                drop(wakers);
                // The change may have come just before the waker was noted.
                self.run(step)
            }
            done => Ok(done),
        }
    }

    pub(super) fn wake_all(&self) {
        let wakers = std::mem::take(&mut *self.0.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}
