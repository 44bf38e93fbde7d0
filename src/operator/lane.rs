//! One input and output of a probe.
//!
//! ```text
//!  Probe::lane                                                     Probe::helper
//!       │                                                                │
//!       ▼      finished, and the        it is the last                   ▼
//!   Probing ── lanes are pooled ──┬──── lane to end ───────────────▶ Draining
//!       │                         │                                      │ no job is left
//!       │ finished, and the       │     other lanes                      ▼
//!       ▼ lanes are separate      ├──── are still open ────────────▶ Finished
//!   Restoring ─ its own jobs are ─┘
//!               done
//! ```
//!
//! `Probing` says `NeedsInput` whenever it has used up its batch. Only a helper that is `Draining` says `Blocked`.

use std::sync::Arc;
use std::task::Waker;

use arrow_array::RecordBatch;
use parking_lot::Mutex;

use super::Step;
use super::job_queue::{Claim, JobQueue, RunningJob};
use super::lane_input::LaneInput;
use super::output::Output;
use super::probe::{ProbeShared, SpilledProbeRows};
use crate::array::batches::Morsel;
use crate::probe::{BatchProbe, ProbeScratch};
use crate::spill::{JobContext, JobOutput};
use crate::{Error, Phase, Result};

/// One input and output of a probe. One thread uses it at a time, and that thread may change.
///
/// Dropping a declared lane ends it, and loses whatever it has not returned yet. If it has rows that it has not
/// joined, and build rows come out by whether they matched, the join fails with
/// [`ErrorKind::State`](crate::ErrorKind). A host that wants no more rows from one lane, as under a `LIMIT`,
/// keeps it until the others have finished.
pub struct Lane {
    probe: Arc<ProbeShared>,
    state: LaneState,
    /// Made when it is first needed.
    scratch: Option<Box<ProbeScratch>>,
    output: Output,
}

enum LaneState {
    /// It joins its input with the table in memory.
    Probing {
        input: Box<LaneInput>,
        current: Option<Box<BatchProbe>>,
    },
    /// It works through the rows that it spilled, which it then leaves for the build rows' sake.
    Restoring {
        queue: Box<JobQueue>,
        spilled: SpilledProbeRows,
        job: Option<SharedJob>,
    },
    /// It takes jobs from the probe's queue. Only a helper waits for more.
    Draining {
        is_helper: bool,
        job: Option<SharedJob>,
    },
    Finished,
}

/// A host's thread may reclaim its memory between its steps.
type SharedJob = Arc<Mutex<RunningJob>>;

impl Lane {
    fn new(probe: Arc<ProbeShared>, state: LaneState) -> Self {
        Self { probe, state, scratch: None, output: Output::default() }
    }

    pub(super) fn declared(probe: Arc<ProbeShared>) -> Self {
        let input = Box::new(LaneInput::new(&probe));
        Self::new(probe, LaneState::Probing { input, current: None })
    }

    pub(super) fn helper(probe: Arc<ProbeShared>) -> Self {
        let state = if probe.takes_help {
            LaneState::Draining { is_helper: true, job: None }
        } else {
            LaneState::Finished
        };
        Self::new(probe, state)
    }

    /// Gives the lane a batch, when it is new or has said `NeedsInput`.
    /// The rows of all lanes are numbered in order of arrival.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.push_projected(self.project(&batch)?, None)
    }

    /// As `push`, with the host's own number for the first row, which `ordered` and `row_numbers` go by.
    pub fn push_at(&mut self, batch: RecordBatch, first_row: u64) -> Result<()> {
        self.push_projected(self.project(&batch)?, Some(first_row))
    }

    /// Takes rows that are projected already.
    pub(crate) fn push_morsel(&mut self, morsel: Morsel) -> Result<()> {
        self.push_projected(morsel.batch, Some(morsel.first_row))
    }

    fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let ProbeShared { context, plan, probe_side, .. } = &*self.probe;
        context
            .control
            .run(|| plan.projection[*probe_side].project(batch).inspect(|batch| context.note_batch(batch)))
    }

    fn push_projected(&mut self, batch: RecordBatch, first_row: Option<u64>) -> Result<()> {
        let control = &self.probe.context.control;
        control.check()?;
        match &mut self.state {
            LaneState::Probing { input, .. } if !input.is_finished && input.has_batch() => {
                Err(Error::state("this lane still has input: pull until it needs more"))
            }
            LaneState::Probing { input, .. } if !input.is_finished => {
                control.run(|| input.push(&self.probe, batch, first_row))
            }
            _ => Err(Error::state("this lane takes no input: it is a helper, or has been finished")),
        }
    }

    /// Says that no more input will come. Pull until `Finished`.
    pub fn finish(&mut self) {
        if let LaneState::Probing { input, .. } = &mut self.state {
            input.is_finished = true;
        }
    }

    /// Does a bounded amount of work. A declared lane never says `Blocked`.
    pub fn pull(&mut self, waker: &Waker) -> Result<Step> {
        let context = self.probe.context.clone();
        context.control.step(waker, || {
            let step = if self.output.ready.is_empty() { self.advance()? } else { Step::Working };
            let Some(batch) = self.output.ready.pop_front() else { return Ok(step) };
            context.control.record(|stats| {
                stats.output_rows += batch.num_rows() as u64;
                stats.output_batches += 1;
            });
            context.note_batch(&batch);
            self.probe.plan.restore_categories(batch).map(Step::Output)
        })
    }

    /// Whether the next pull would say `NeedsInput`.
    pub(crate) fn needs_input(&self) -> bool {
        let LaneState::Probing { input, current: None } = &self.state else { return false };
        !input.is_finished && !input.is_ready() && self.output.ready.is_empty()
    }

    fn advance(&mut self) -> Result<Step> {
        match self.state {
            LaneState::Probing { .. } => self.probe_some()?,
            LaneState::Restoring { job: None, .. } | LaneState::Draining { job: None, .. } => {
                return self.claim_job();
            }
            LaneState::Restoring { .. } | LaneState::Draining { .. } => self.run_job()?,
            LaneState::Finished => return Ok(Step::Finished),
        }
        Ok(if self.needs_input() { Step::NeedsInput } else { Step::Working })
    }

    fn probe_some(&mut self) -> Result<()> {
        let Self { probe, state: LaneState::Probing { input, current }, scratch, output } = self else {
            return Ok(());
        };
        if current.is_none() && (input.is_ready() || (input.is_finished && input.has_pending_rows())) {
            *current = input.next(probe)?.map(Box::new);
        }
        if let Some(batch) = current {
            let (scratch, mut rows) = (scratch.get_or_insert_with(|| probe.scratch()), JobOutput::default());
            if batch.step(scratch, &mut rows.joined)? {
                *current = None;
                probe.context.control.record(|stats| scratch.flush_counts(stats));
            }
            return output.accept(probe, rows);
        }
        if !input.is_finished || input.has_pending_rows() {
            return Ok(());
        }
        let (spilled, deferred) = (input.finish()?, output.take_deferred()?);
        if probe.is_separate {
            self.state = LaneState::Restoring {
                queue: probe.own_queue(&spilled, deferred)?.into(),
                spilled,
                job: None,
            };
            return Ok(());
        }
        probe.queue.defer(deferred);
        self.end(spilled)
    }

    fn end(&mut self, spilled: SpilledProbeRows) -> Result<()> {
        self.state = LaneState::Finished;
        if self.probe.end_lane(spilled)? {
            self.state = LaneState::Draining { is_helper: false, job: None };
        }
        Ok(())
    }

    /// The queue that it takes jobs from, and the one that it has taken.
    fn jobs<'a>(
        probe: &'a ProbeShared,
        state: &'a mut LaneState,
    ) -> (&'a JobQueue, &'a mut Option<SharedJob>) {
        match state {
            LaneState::Restoring { queue, job, .. } => (queue, job),
            LaneState::Draining { job, .. } => (&probe.queue, job),
            LaneState::Probing { .. } | LaneState::Finished => unreachable!("these states run no jobs"),
        }
    }

    fn claim_job(&mut self) -> Result<Step> {
        let (queue, job) = Self::jobs(&self.probe, &mut self.state);
        let claim = match queue.claim(&self.probe) {
            Claim::Job(claimed) => {
                self.probe.note_running(job.insert(Arc::new(claimed.into())));
                return Ok(Step::Working);
            }
            none => none,
        };
        match (claim, &mut self.state) {
            (_, LaneState::Restoring { spilled, .. }) => {
                let spilled = std::mem::take(spilled);
                return self.end(spilled).map(|()| Step::Working);
            }
            (Claim::Later, LaneState::Draining { is_helper: true, .. }) => {
                return self.probe.check_complete().map(|()| Step::Blocked);
            }
            (Claim::Done, _) => self.probe.context.control.enter(Phase::Done),
            _ => {}
        }
        (self.state, self.scratch, self.output) = (LaneState::Finished, None, Output::default());
        Ok(Step::Finished)
    }

    fn run_job(&mut self) -> Result<()> {
        let Self { probe, state, scratch, output } = self;
        let (queue, job) = Self::jobs(probe, state);
        let (scratch, mut rows) = (scratch.get_or_insert_with(|| probe.scratch()), JobOutput::default());
        let mut running = job.as_ref().expect("one was claimed").lock();
        let mut context = JobContext {
            spill: &probe.context.spill,
            output_config: &probe.output_config,
            build_side: probe.probe_side.other(),
            memory_share: running.memory_share,
            scratch,
            output: &mut rows,
        };
        let successors = context.run(&mut running.job)?;
        drop(running);
        output.accept(probe, rows)?;
        if let Some(successors) = successors {
            *job = None;
            probe.context.control.record(|stats| scratch.flush_counts(stats));
            queue.defer(output.take_deferred()?);
            queue.release(successors);
            probe.context.control.wake_all();
        }
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let (control, needs_all) = (self.probe.context.control.clone(), self.probe.needs_all_probe_rows());
        // If ending fails, so does the join, and the other lanes report it.
        let _ = control.run(|| match std::mem::replace(&mut self.state, LaneState::Finished) {
            LaneState::Probing { input, current } if needs_all && (current.is_some() || input.has_pending_rows()) => {
                Err(Error::state("a lane was dropped with input that it had not joined, so it is not known which build rows match"))
            }
            LaneState::Probing { mut input, .. } => self.end(if needs_all { input.finish()? } else { Default::default() }),
            LaneState::Restoring { spilled, .. } => self.end(spilled),
            // No other lane can take a job over in the middle, and the result must not be short.
            LaneState::Draining { job: Some(_), .. } => Err(Error::state("a lane was dropped while it held rows of the whole join")),
            LaneState::Draining { .. } | LaneState::Finished => Ok(()),
        });
    }
}
