//! Feeds the build side to workers, and has them make its table.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Waker;

use parking_lot::Mutex;

use super::source::MorselSource;
use super::workers::{Work, Workers};
use crate::Result;
use crate::array::batches::Morsel;
use crate::operator::{Build, Step, Table};

pub(super) struct BuildWork {
    build: Build,
    /// Each morsel, and whether it should be copied out of its batch.
    queue: Mutex<VecDeque<(Morsel, bool)>>,
    /// Those in the queue, and those that a worker has taken.
    unpushed: AtomicUsize,
}

impl BuildWork {
    pub fn start(build: Build, workers: &Workers) -> Arc<Self> {
        let building = Arc::new(Self { build, queue: Mutex::default(), unpushed: 0.into() });
        workers.assign(Some(building.clone()));
        building
    }
}

impl Work for BuildWork {
    fn step(&self) -> bool {
        let Some((morsel, copy)) = self.queue.lock().pop_front() else {
            return matches!(self.build.work(Waker::noop()), Ok(Step::Working));
        };
        // The join's control keeps the error.
        let _ = self.build.push_morsel(morsel, copy);
        self.unpushed.fetch_sub(1, AcqRel);
        true
    }
}

/// `check` runs between steps, and ends the work with its error. After a read that found no batch
/// yet, another call carries on.
pub(super) fn make_table(
    building: &BuildWork,
    source: &mut MorselSource,
    workers: &mut Workers,
    check: &mut dyn FnMut() -> Result<()>,
) -> Result<Table> {
    let (build, context) = (&building.build, building.build.context());
    // Batches of a known number are mostly a table that the caller holds anyway.
    let may_copy = source.input.rows().is_none() || context.resources.memory_limit.is_some();
    let mut work_until =
        |workers: &mut Workers, source: &mut MorselSource, is_done: &dyn Fn() -> bool| -> Result<()> {
            loop {
                source.input.run_hooks().and_then(|()| check()).and_then(|()| context.control.check())?;
                if is_done() {
                    return Ok(());
                }
                workers.add_worker();
                workers.step_or_wait();
            }
        };
    loop {
        let is_spilling = build.is_spilling();
        // Splitting copies the rows anyway.
        source.is_kept = !is_spilling;
        let Some(morsel) = source.next(context, context.min_morsel(is_spilling), context.morsel())? else {
            break;
        };
        workers.expect_rows(source.rows_read());
        let copy = may_copy && source.pins_more;
        if !is_spilling && !copy {
            // Merely keeping a morsel is less work than handing it over.
            build.push_morsel(morsel, false)?;
            work_until(workers, source, &|| !build.has_rows_to_spill())?;
            continue;
        }
        let queued = if context.is_oversized(&morsel) { 1 } else { 2 * context.threads };
        building.unpushed.fetch_add(1, AcqRel);
        building.queue.lock().push_back((morsel, copy));
        workers.add_worker();
        work_until(workers, source, &|| building.unpushed.load(Acquire) < queued)?;
    }
    work_until(workers, source, &|| building.unpushed.load(Acquire) == 0)?;
    build.seal()?;
    work_until(workers, source, &|| build.is_built())?;
    build.table()
}
