//! What any thread may know of a join, and do to it, at any time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;

use super::Step;
use crate::hashtable::HashTable;
use crate::memory::{Budget, oom};
use crate::spill::DiskUse;
use crate::{Error, ErrorKind, Phase, Result, Stats};

/// Something that holds memory which it can give up by spilling.
pub(super) trait Reclaim: Send + Sync {
    fn reclaim(&self, bytes: usize) -> Result<usize>;
}

/// Cancels, reclaims and reports, from any thread. It keeps no table or thread alive.
#[derive(Clone)]
pub struct Control(Arc<ControlShared>);

struct ControlShared {
    failure: OnceLock<Error>,
    /// The metrics, and when the phase began once the join has started.
    metrics: Mutex<(Stats, Option<Instant>)>,
    budget: Arc<Budget>,
    disk: Arc<DiskUse>,
    holder: Mutex<Option<Weak<dyn Reclaim>>>,
    wakers: Mutex<Vec<Waker>>,
    /// The joins whose output this one reads.
    feeders: Mutex<Vec<Weak<ControlShared>>>,
}

impl Control {
    pub(super) fn new(stats: Stats, budget: Arc<Budget>, disk: Arc<DiskUse>) -> Self {
        let (holder, wakers, feeders) = Default::default();
        Self(Arc::new(ControlShared {
            failure: OnceLock::new(),
            metrics: Mutex::new((stats, None)),
            budget,
            disk,
            holder,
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

    /// Spills on the calling thread until about `bytes` are free, and returns how many are.
    ///
    /// A sealed table goes to disk whole, and is freed when each lane has finished the rows that it is
    /// working on. Nothing is freed while the table is being made, after the last lane has ended, or if
    /// the join may not spill.
    pub fn reclaim(&self, bytes: usize) -> Result<usize> {
        let holder = self.0.holder.lock().as_ref().and_then(Weak::upgrade);
        let may_spill = self.0.metrics.lock().0.spill;
        holder.filter(|_| may_spill && bytes > 0).map_or(Ok(0), |holder| self.run(|| holder.reclaim(bytes)))
    }

    /// The metrics so far.
    pub fn stats(&self) -> Stats {
        let (mut stats, since) = self.0.metrics.lock().clone();
        stats.add_time(since);
        stats.peak_memory_bytes = self.0.budget.peak() as u64;
        stats.peak_disk_bytes += self.0.disk.bytes.peak() as u64;
        stats.spilled_bytes += self.0.disk.written.load(Relaxed);
        stats.spill_dir = self.0.disk.folder.get().cloned().or(stats.spill_dir);
        stats
    }

    pub(crate) fn phase(&self) -> Phase {
        self.0.metrics.lock().0.phase
    }

    pub(super) fn set_holder(&self, holder: Weak<dyn Reclaim>) {
        *self.0.holder.lock() = Some(holder);
    }

    pub(crate) fn record(&self, change: impl FnOnce(&mut Stats)) {
        change(&mut self.0.metrics.lock().0);
    }

    /// Moves on to `phase`, unless the join is further already. The first call starts the clock.
    pub(crate) fn enter(&self, phase: Phase) {
        let (stats, since) = &mut *self.0.metrics.lock();
        if since.is_none() || stats.phase < phase {
            stats.add_time(since.replace(Instant::now()));
            stats.phase = stats.phase.max(phase);
        }
    }

    /// Ends the join with `error`, unless it has failed already. Returns the first error.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let first = self.0.failure.get_or_init(|| error).clone();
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

impl Stats {
    fn add_time(&mut self, since: Option<Instant>) {
        *match self.phase {
            Phase::Build => &mut self.build_seconds,
            Phase::Seal => &mut self.seal_seconds,
            Phase::Probe => &mut self.probe_seconds,
            Phase::Drain => &mut self.drain_seconds,
            Phase::Done => return,
        } += since.map_or(0.0, |since| since.elapsed().as_secs_f64());
    }

    pub(super) fn add_rows(&mut self, side: crate::Side, rows: usize) {
        *if side == crate::Side::Left { &mut self.left_rows } else { &mut self.right_rows } += rows as u64;
    }

    pub(super) fn add_table(&mut self, table: &HashTable) {
        let statistics = table.statistics;
        if self.index.is_empty() || statistics.partitions > self.partitions || self.distinct_keys == 0 {
            (self.index, self.key_layout, self.partitions) =
                (table.index_name(), table.key_layout.name(), statistics.partitions);
            self.partition_skew = (statistics.largest_partition * statistics.partitions) as f64
                / statistics.keyed_rows.max(1) as f64;
        }
        self.distinct_keys += statistics.distinct as u64;
        self.duplicate_rows += (statistics.keyed_rows - statistics.distinct) as u64;
        self.most_rows_per_key = self.most_rows_per_key.max(statistics.longest_run as u64);
        self.longest_chain = self.longest_chain.max(statistics.longest_chain as u64);
    }
}
