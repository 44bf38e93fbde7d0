//! Keeps a probe's lanes fed, and brings their output to the caller, in order if need be.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arrow_array::RecordBatch;
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::source::MorselSource;
use super::workers::{Work, Workers};
use crate::Result;
use crate::array::batches::{Morsel, byte_size};
use crate::memory::Charge;
use crate::operator::{Context, Lane, Probe, Step};

/// The place of a morsel in the output of an ordered join: the number of its first row.
type Sequence = u64;
const LAST_SEQUENCE: Sequence = u64::MAX;
/// Slots that only the morsel whose sequence it is may use, so that later ones cannot stall it.
const SLOTS_FOR_FIRST: usize = 2;

struct ProbeWork {
    probe: Probe,
    context: Arc<Context>,
    scheduler: Mutex<Scheduler>,
    /// It has room for every slot, so a send never blocks.
    output: Sender<(Sequence, RecordBatch, Charge)>,
}

struct Busy {
    lane: Box<Lane>,
    sequence: Sequence,
    is_helper: bool,
}

#[derive(Default)]
struct Scheduler {
    input: VecDeque<Morsel>,
    input_has_ended: bool,
    #[expect(clippy::vec_box, reason = "lanes are large, and move in and out under the lock")]
    needing_input: Vec<Box<Lane>>,
    busy: Vec<Busy>,
    blocked: Vec<Busy>,
    /// The turns of the lanes that threads have taken. Each holds a slot for the batch that it may make.
    running: Vec<Sequence>,
    /// The turns of the batches that wait for the caller, and their slots: several, for one huge row.
    waiting: Vec<(Sequence, usize)>,
}

impl Scheduler {
    /// No output of an earlier sequence is still to be sent.
    fn first_sequence(&self) -> Sequence {
        let started = self.busy.iter().map(|busy| busy.sequence).chain(self.running.iter().copied());
        started.chain(self.input.front().map(|morsel| morsel.first_row)).min().unwrap_or(LAST_SEQUENCE)
    }

    /// The batches of one sequence reach the caller in the order that they were made.
    fn hand_over(&mut self, sequence: Sequence) {
        let at = self.waiting.iter().position(|waiting| waiting.0 == sequence).expect("`step` noted it");
        self.waiting.remove(at);
    }

    fn is_done(&self) -> bool {
        self.needing_input.is_empty()
            && self.busy.is_empty()
            && self.blocked.is_empty()
            && self.running.is_empty()
    }

    /// The slots that turns up to `last` hold.
    fn slots_until(&self, last: Sequence) -> usize {
        let held = self.running.iter().map(|&sequence| (sequence, 1)).chain(self.waiting.iter().copied());
        held.filter(|&(sequence, _)| sequence <= last).map(|(_, slots)| slots).sum()
    }

    /// The lane with the earliest sequence, if there is a slot for its output.
    fn take(&mut self, depth: usize, is_ordered: bool) -> Result<Option<Busy>> {
        if self.input_has_ended && self.input.is_empty() {
            self.busy.extend(self.needing_input.drain(..).map(|mut lane| {
                lane.finish();
                Busy { lane, sequence: LAST_SEQUENCE, is_helper: false }
            }));
        }
        let earliest = self
            .busy
            .iter()
            .enumerate()
            .min_by_key(|(_, busy)| busy.sequence)
            .map(|(at, busy)| (at, busy.sequence));
        let sequence =
            earliest.map(|(_, sequence)| sequence).or(self.input.front().map(|morsel| morsel.first_row));
        let may_pass = |sequence| {
            is_ordered && sequence == self.first_sequence() && self.slots_until(sequence) < SLOTS_FOR_FIRST
        };
        if self.slots_until(LAST_SEQUENCE) >= depth && !sequence.is_some_and(may_pass) {
            return Ok(None);
        }
        let taken = if let Some((at, _)) = earliest {
            Some(self.busy.swap_remove(at))
        } else if let Some(mut lane) = self.needing_input.pop_if(|_| !self.input.is_empty()) {
            let morsel = self.input.pop_front().expect("it was just seen");
            let sequence = morsel.first_row;
            lane.push_morsel(morsel)?;
            Some(Busy { lane, sequence, is_helper: false })
        } else {
            self.blocked.pop()
        };
        Ok(taken.inspect(|busy| self.running.push(busy.sequence)))
    }
}

impl Work for ProbeWork {
    fn step(&self) -> bool {
        let taken = self.scheduler.lock().take(self.context.queue_depth, self.probe.is_ordered());
        // The join's control keeps any error.
        let Ok(Some(mut busy)) = taken else { return false };
        let Ok(step) = busy.lane.pull(Waker::noop()) else { return true };
        let output =
            if let Step::Output(batch) = &step { Some((batch.clone(), byte_size(batch))) } else { None };
        let (spill, mut scheduler) = (&self.context.spill, self.scheduler.lock());
        if let Some((batch, bytes)) = output {
            scheduler.waiting.push((busy.sequence, (bytes / spill.morsel.bytes).max(1)));
            let _ = self.output.send((busy.sequence, batch, spill.budget.charge(bytes)));
        }
        let at = scheduler
            .running
            .iter()
            .position(|&sequence| sequence == busy.sequence)
            .expect("`take` noted it");
        scheduler.running.swap_remove(at);
        match step {
            Step::Blocked => scheduler.blocked.push(busy),
            Step::Finished if busy.is_helper => {}
            Step::Finished => scheduler.blocked.push(Busy {
                lane: Box::new(self.probe.helper()),
                sequence: LAST_SEQUENCE,
                is_helper: true,
            }),
            _ if busy.lane.needs_input() => scheduler.needing_input.push(busy.lane),
            _ => scheduler.busy.push(busy),
        }
        !matches!(step, Step::Blocked)
    }
}

/// The caller's end of a probe.
pub(super) struct OutputReader {
    probing: Arc<ProbeWork>,
    output: Receiver<(Sequence, RecordBatch, Charge)>,
    /// Batches that came before their sequence.
    early: BTreeMap<Sequence, VecDeque<(RecordBatch, Charge)>>,
}

impl OutputReader {
    pub fn start(probe: Probe, context: Arc<Context>, workers: &Workers) -> Result<Self> {
        let needing_input =
            (0..context.threads).map(|_| probe.lane().map(Box::new)).collect::<Result<_>>()?;
        let (sender, output) = bounded(context.queue_depth + SLOTS_FOR_FIRST);
        let probing = Arc::new(ProbeWork {
            probe,
            context,
            scheduler: Mutex::new(Scheduler { needing_input, ..Scheduler::default() }),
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
            // A lane that failed has left the scheduler, so this must come after the look at it.
            self.probing.context.control.check()?;
            if let Some((sequence, batch)) = self.receive(first_sequence) {
                self.probing.scheduler.lock().hand_over(sequence);
                workers.recruit();
                return Ok(Some(batch));
            }
            if is_done {
                return Ok(None);
            }
            workers.recruit();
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
        let board_now = scheduler.lock();
        let lacking =
            if board_now.input_has_ended { 0 } else { wanted.saturating_sub(board_now.input.len()) };
        drop(board_now);
        for _ in 0..lacking {
            let Some(morsel) = source.next(context, context.min_morsel(false), probe.morsel()?)? else {
                scheduler.lock().input_has_ended = true;
                break;
            };
            scheduler.lock().input.push_back(morsel);
            workers.recruit();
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
