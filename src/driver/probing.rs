//! Keeps a probe's lanes fed, and brings their output to the caller, in order if need be.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arrow_array::RecordBatch;
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::scheduler::{SLOTS_FOR_FIRST, Scheduler, Sequence};
use super::source::MorselSource;
use super::workers::{Work, Workers};
use crate::Result;
use crate::array::batches::{byte_size_with, overhead};
use crate::memory::Charge;
use crate::operator::{Context, Probe, Step};

struct ProbeWork {
    probe: Probe,
    context: Arc<Context>,
    scheduler: Mutex<Scheduler>,
    /// It has room for all of the scheduler's output slots, so a send never blocks.
    output: Sender<(Sequence, RecordBatch, Charge)>,
}

impl Work for ProbeWork {
    fn step(&self) -> bool {
        let taken = self.scheduler.lock().take(self.context.queue_depth, self.probe.is_ordered());
        // The join's control keeps any error.
        let Ok(Some(mut task)) = taken else { return false };
        let Ok(step) = task.lane.pull(Waker::noop()) else { return true };
        let output = if let Step::Output(batch) = &step { Some(batch.clone()) } else { None };
        let output =
            output.map(|batch| (byte_size_with(&batch, self.context.accuracy()) + overhead(&batch), batch));
        let mut scheduler = self.scheduler.lock();
        if let Some((bytes, batch)) = output {
            scheduler.add_output(task.sequence, (bytes / self.context.morsel().bytes).max(1));
            let _ = self.output.send((task.sequence, batch, self.context.budget.charge(bytes)));
        }
        scheduler.give_back(task, &step, || self.probe.helper());
        !matches!(step, Step::Blocked)
    }
}

/// The caller's end of a probe.
pub(super) struct OutputReader {
    probing: Arc<ProbeWork>,
    output: Receiver<(Sequence, RecordBatch, Charge)>,
    /// Batches of an ordered join that wait for those of earlier morsels.
    early: BTreeMap<Sequence, VecDeque<(RecordBatch, Charge)>>,
}

impl OutputReader {
    pub fn start(probe: Probe, context: Arc<Context>, workers: &Workers) -> Result<Self> {
        let lanes = (0..context.threads).map(|_| probe.lane().map(Box::new)).collect::<Result<_>>()?;
        let (sender, output) = bounded(context.queue_depth + SLOTS_FOR_FIRST);
        let probing = Arc::new(ProbeWork {
            probe,
            context,
            scheduler: Mutex::new(Scheduler::new(lanes)),
            output: sender,
        });
        workers.assign(Some(probing.clone()));
        Ok(Self { probing, output, early: BTreeMap::new() })
    }

    /// `check` runs between steps, and ends the work with its error. Past `deadline`, the batch may be empty.
    pub fn next(
        &mut self,
        source: &mut MorselSource,
        workers: &mut Workers,
        deadline: Option<Instant>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<RecordBatch>> {
        loop {
            source.input.run_hooks().and_then(|()| check())?;
            self.refill(source, workers)?;
            let scheduler = self.probing.scheduler.lock();
            let (first_sequence, is_done) = (scheduler.first_sequence(), scheduler.is_done());
            drop(scheduler);
            // A lane that failed leaves the scheduler, which then looks done. So errors are checked after it.
            self.probing.context.control.check()?;
            if let Some((sequence, batch)) = self.receive(first_sequence) {
                self.probing.scheduler.lock().remove_output(sequence);
                workers.add_worker();
                return Ok(Some(batch));
            }
            if is_done {
                return Ok(None);
            }
            workers.add_worker();
            workers.step_or_wait();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(Some(RecordBatch::new_empty(self.probing.probe.schema())));
            }
        }
    }

    fn refill(&self, source: &mut MorselSource, workers: &mut Workers) -> Result<()> {
        let ProbeWork { probe, context, scheduler, .. } = &*self.probing;
        // Enough that no worker runs dry while the caller does a step itself.
        let wanted = 2 * context.threads - 1;
        for _ in 0..wanted {
            if !scheduler.lock().wants_morsel(wanted) {
                break;
            }
            let Some(morsel) = source.next(context, context.min_morsel(false), probe.morsel()?)? else {
                scheduler.lock().end_input();
                break;
            };
            let is_oversized = context.is_oversized(&morsel);
            scheduler.lock().add_morsel(morsel, is_oversized);
            workers.expect_rows(source.rows_read());
            workers.add_worker();
        }
        Ok(())
    }

    fn receive(&mut self, first_sequence: Sequence) -> Option<(Sequence, RecordBatch)> {
        if !self.probing.probe.is_ordered() {
            return self.output.try_recv().ok().map(|(sequence, batch, _)| (sequence, batch));
        }
        for (sequence, batch, charge) in self.output.try_iter() {
            self.early.entry(sequence).or_default().push_back((batch, charge));
        }
        let mut earliest = self.early.first_entry().filter(|entry| *entry.key() <= first_sequence)?;
        let (sequence, (batch, _)) = (*earliest.key(), earliest.get_mut().pop_front()?);
        if earliest.get().is_empty() {
            earliest.remove();
        }
        Some((sequence, batch))
    }
}
