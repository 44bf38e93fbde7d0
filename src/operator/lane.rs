//! One input and output of a probe.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use arrow_array::RecordBatch;

use super::Step;
use super::job_queue::{Claim, JobQueue};
use super::jobs::{Job, JobContext, JobOutput};
use super::output::Output;
use super::probe::{self, SpilledRows, View};
use crate::array::batches::{Coalescer, Morsel, select};
use crate::plan::{NullLogic, null_keys};
use crate::probe::{BatchProbe, ProbeScratch};
use crate::spill::{BlockWriter, Destination, PartitionWriter};
use crate::{Error, Phase, Result, Side};

/// One input and output of a probe. One thread uses it at a time, and that thread may change.
///
/// Dropping a declared lane ends it, and loses whatever it has not returned yet.
pub struct Lane {
    probe: Arc<probe::ProbeShared>,
    state: LaneState,
    /// What is left of the batch that was pushed last.
    input: Option<Morsel>,
    /// An ordered join's rows are all joined with the table as it was when they were pushed.
    pinned: Option<Arc<View>>,
    /// Small morsels, on their way to be split among spilled partitions.
    coalescer: Coalescer,
    coalesced_rows: u64,
    unrouted: VecDeque<Morsel>,
    spilled: SpilledRows,
    partition_writer: PartitionWriter,
    /// For witnesses.
    writer: BlockWriter,
    pass: Option<BatchProbe>,
    job: Option<(Box<dyn Job>, usize)>,
    scratch: Option<Box<ProbeScratch>>,
    outbox: JobOutput,
    output: Output,
}

enum LaneState {
    Open,
    /// No more input will come.
    Closing,
    /// It works through its own spilled rows.
    Restoring(JobQueue),
    /// It takes from the shared queue. Only a helper waits for more.
    Draining {
        waits: bool,
    },
    Finished,
}

impl Lane {
    pub(super) fn declared(probe: Arc<probe::ProbeShared>) -> Self {
        Self {
            state: LaneState::Open,
            input: None,
            pinned: None,
            coalescer: Coalescer::default(),
            coalesced_rows: 0,
            unrouted: VecDeque::new(),
            spilled: SpilledRows::default(),
            partition_writer: PartitionWriter::new(
                &probe.context.spill,
                probe.lanes.div_ceil(probe.context.threads),
            ),
            writer: BlockWriter::new(&probe.context.spill),
            pass: None,
            job: None,
            scratch: None,
            outbox: JobOutput::default(),
            output: Output::default(),
            probe,
        }
    }

    pub(super) fn helper(probe: Arc<probe::ProbeShared>) -> Self {
        let mut lane = Self::declared(probe);
        lane.state =
            if lane.probe.takes_help { LaneState::Draining { waits: true } } else { LaneState::Finished };
        lane
    }

    /// Gives the lane a batch, when it is new or has said `NeedsInput`.
    /// The rows of all lanes are numbered in order of arrival.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.take_in(self.project(&batch)?, None)
    }

    /// As `push`, with the host's own number for the first row, which `ordered` and `row_numbers` go by.
    pub fn push_at(&mut self, batch: RecordBatch, first_row: u64) -> Result<()> {
        self.take_in(self.project(&batch)?, Some(first_row))
    }

    /// Takes rows that have just the projection columns.
    pub(crate) fn push_morsel(&mut self, morsel: Morsel) -> Result<()> {
        self.take_in(morsel.batch, Some(morsel.first_row))
    }

    fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.probe.context.control.run(|| self.probe.plan.projection[self.probe.probe_side].project(batch))
    }

    fn take_in(&mut self, batch: RecordBatch, first_row: Option<u64>) -> Result<()> {
        let probe = &self.probe;
        let (plan, control) = (&probe.plan, &probe.context.control);
        control.check()?;
        if !matches!(self.state, LaneState::Open) {
            return Err(Error::state("this lane takes no input: it is a helper, or has been finished"));
        }
        if self.input.is_some() {
            return Err(Error::state("this lane still has input: pull until it needs more"));
        }
        control.run(|| {
            let asks = plan.logic != NullLogic::TwoValued && probe.probe_side == Side::Right;
            let has_nulls = asks
                && null_keys(&batch, &plan.direct.keys.right, &plan.direct.nulls_equal)
                    .iter()
                    .any(Option::is_some);
            let arrived = probe.arrive(batch.num_rows(), has_nulls);
            control.record(|stats| stats.add_rows(probe.probe_side, batch.num_rows()));
            self.pinned = plan.sorted.is_some().then(|| probe.view()).transpose()?;
            self.input = Some(Morsel { batch, first_row: first_row.unwrap_or(arrived) });
            Ok(())
        })
    }

    /// Says that no more input will come. Pull until `Finished`.
    pub fn finish(&mut self) {
        if let LaneState::Open = self.state {
            self.state = LaneState::Closing;
        }
    }

    /// Does a bounded amount of work. A declared lane never says `Blocked`.
    pub fn pull(&mut self, waker: &Waker) -> Result<Step> {
        let control = self.probe.context.control.clone();
        control.step(waker, || {
            let step = if self.output.ready.is_empty() { self.advance()? } else { Step::Working };
            let Some(batch) = self.output.ready.pop_front() else { return Ok(step) };
            control.record(|stats| {
                stats.output_rows += batch.num_rows() as u64;
                stats.output_batches += 1;
            });
            self.probe.plan.restore_categories(batch).map(Step::Output)
        })
    }

    /// Whether the next pull would say `NeedsInput`.
    pub(crate) fn needs_input(&self) -> bool {
        let has_input = self.input.is_some() || self.pass.is_some() || !self.unrouted.is_empty();
        matches!(self.state, LaneState::Open) && !has_input && self.output.ready.is_empty()
    }

    fn advance(&mut self) -> Result<Step> {
        if self.pass.is_none() && self.job.is_none() {
            match self.state {
                LaneState::Open | LaneState::Closing => self.start_pass()?,
                LaneState::Restoring(_) | LaneState::Draining { .. } => return self.claim(),
                LaneState::Finished => return Ok(Step::Finished),
            }
        }
        if self.pass.is_some() || self.job.is_some() {
            self.work()?;
        }
        Ok(if self.needs_input() { Step::NeedsInput } else { Step::Working })
    }

    fn start_pass(&mut self) -> Result<()> {
        let is_closing = matches!(self.state, LaneState::Closing);
        if self.input.is_none() && self.unrouted.is_empty() && !is_closing {
            return Ok(());
        }
        let view = self.pinned.clone().map_or_else(|| self.probe.view(), Ok)?;
        let mut morsel = if self.unrouted.is_empty() { self.next_morsel(&view)? } else { None };
        if let Some((partitioner, destinations)) = &view.routes {
            let Self { probe, coalescer, unrouted, .. } = self;
            if let Some(Morsel { batch, .. }) = morsel {
                let first_row = self.coalesced_rows;
                self.coalesced_rows += batch.num_rows() as u64;
                coalescer.feed(Morsel { batch, first_row }, probe.context.min_morsel(true), unrouted)?;
            } else if is_closing {
                coalescer.flush(unrouted)?;
            }
            morsel = unrouted.pop_front();
            if let Some(Morsel { batch, .. }) = &mut morsel {
                let (spill, keys) =
                    (&probe.context.spill, (probe.probe_side, &probe.plan.direct.keys[probe.probe_side][..]));
                let routed = partitioner.route(spill, batch, keys, destinations, Destination::Here)?;
                self.partition_writer.add(batch, &routed)?;
                *batch = select(batch, routed.here(), &spill.buffer_pool)?;
            } else if self.input.is_some() || coalescer.is_waiting() {
                return Ok(());
            }
        }
        match morsel {
            Some(morsel) => self.pass = Some(BatchProbe::new(view.probe_table.clone(), morsel.batch)?),
            None if is_closing => {
                drop(view);
                self.close()?;
            }
            None => {}
        }
        Ok(())
    }

    /// Cuts the next rows from the input, with all that must be noted of them before they are joined.
    fn next_morsel(&mut self, view: &View) -> Result<Option<Morsel>> {
        let (probe, plan) = (&self.probe, &self.probe.plan);
        let morsel = self.input.as_mut().and_then(|input| input.cut(probe.morsel(view, false)));
        if self.input.as_ref().is_some_and(|input| input.rows() == 0) {
            (self.input, self.pinned) = (None, None);
        }
        let Some(morsel) = morsel else { return Ok(None) };
        probe.context.allow_for(&morsel.batch);
        if plan.logic == NullLogic::General && probe.probe_side == Side::Right {
            let nulls = null_keys(&morsel.batch, &plan.direct.keys.right, &plan.direct.nulls_equal);
            if probe.table.0.facts.has_null_key || nulls.iter().any(Option::is_some) {
                self.spilled.witnesses.push(self.writer.keep(&morsel.batch)?);
            }
        }
        let is_numbered = plan.numbers(&view.probe_table.spec, probe.probe_side);
        if is_numbered {
            plan.projection[probe.probe_side].number(morsel).map(Some)
        } else {
            Ok(Some(morsel))
        }
    }

    fn work(&mut self) -> Result<()> {
        let Self { probe, outbox, .. } = self;
        let scratch = self.scratch.get_or_insert_with(|| probe.scratch());
        let mut spawned = Vec::new();
        let has_ended = match (&mut self.pass, &mut self.job) {
            (Some(pass), _) => pass.step(scratch, &mut outbox.joined)?,
            (_, Some((job, share))) => {
                JobContext { probe, scratch, outbox, spawned: &mut spawned, share: *share }.run(job)?
            }
            (None, None) => true,
        };
        self.output.accept(probe, outbox)?;
        if has_ended {
            let (counts, left_matched) =
                (std::mem::take(&mut scratch.lookup.counts), std::mem::take(&mut scratch.left_matched));
            probe.context.control.record(|stats| {
                stats.lookups += counts.lookups as u64;
                stats.lookups_found += counts.found as u64;
                stats.filter_rejected += counts.filter_rejected as u64;
                stats.tag_rejected += counts.tag_rejected as u64;
                stats.chain_steps += counts.chain_steps as u64;
                stats.left_rows_matched.iter_mut().for_each(|all| *all += left_matched as u64);
            });
            self.pass = None;
            if self.job.take().is_some() {
                let deferred = self.output.take_leftovers()?;
                self.queue().leave(deferred);
                self.queue().release(spawned);
                self.probe.context.control.wake_all();
            }
        }
        Ok(())
    }

    fn queue(&self) -> &JobQueue {
        if let LaneState::Restoring(own) = &self.state { own } else { &self.probe.queue }
    }

    /// The input has all been joined or spilled.
    fn close(&mut self) -> Result<()> {
        let deferred = self.output.take_leftovers()?;
        self.writer = BlockWriter::new(&self.probe.context.spill);
        self.spilled.partitions = self.partition_writer.take_pieces()?;
        if self.probe.is_separate {
            self.state = LaneState::Restoring(self.probe.own_backlog(&self.spilled, deferred)?);
            return Ok(());
        }
        self.probe.queue.leave(deferred);
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        self.state = LaneState::Finished;
        if self.probe.end_lane(std::mem::take(&mut self.spilled))? {
            self.state = LaneState::Draining { waits: false };
        }
        Ok(())
    }

    fn claim(&mut self) -> Result<Step> {
        match (self.queue().claim(&self.probe), &self.state) {
            (Claim::Job(job, share), _) => self.job = Some((job, share)),
            (_, LaneState::Restoring(_)) => self.end()?,
            (Claim::Later, LaneState::Draining { waits: true }) => return Ok(Step::Blocked),
            (claim, _) => {
                if let Claim::Done = claim {
                    self.probe.context.control.enter(Phase::Done);
                }
                (self.state, self.scratch, self.output) = (LaneState::Finished, None, Output::default());
                return Ok(Step::Finished);
            }
        }
        Ok(Step::Working)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let control = self.probe.context.control.clone();
        match self.state {
            // If ending fails, the join fails, and the other lanes report it.
            LaneState::Open | LaneState::Closing | LaneState::Restoring(_) => {
                drop(control.run(|| self.end()))
            }
            // No other lane can take over a job in the middle, and the result must not be short.
            LaneState::Draining { .. } if self.job.is_some() => {
                control.fail(Error::state("a lane was dropped while it held rows of the whole join"));
            }
            LaneState::Draining { .. } | LaneState::Finished => {}
        }
    }
}
