//! Work that follows the end of a probe's input. A job runs on one lane, in bounded steps, with memory of its own.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::context::SpillContext;
use crate::probe::{EmitUnmatched, OutputConfig, ProbeScratch};
use crate::{Result, Side};

/// Rows on their way out, by how far they have got.
#[derive(Default)]
pub(crate) struct JobOutput {
    /// As a two-valued join gave them.
    pub joined: Vec<RecordBatch>,
    /// With their final, three-valued marks.
    pub marked: Vec<RecordBatch>,
    /// Output rows in their final order, still with their row numbers.
    pub sorted: Vec<RecordBatch>,
}

pub(crate) struct JobContext<'a> {
    pub spill: &'a Arc<SpillContext>,
    pub output_config: &'a OutputConfig,
    /// The side that the join built before it spilled.
    pub build_side: Side,
    /// The most memory for a table.
    pub memory_share: usize,
    pub scratch: &'a mut ProbeScratch,
    pub output: &'a mut JobOutput,
}

pub(crate) enum JobStep {
    Continue,
    /// The same lane goes on with this job.
    Become(Box<dyn Job>),
    /// It has ended. Any lanes may take the jobs that it gave rise to, the last one first.
    Done(Vec<Box<dyn Job>>),
}

pub(crate) trait Job: Send {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep>;

    /// Frees its table, if it can go on without. Returns the bytes that were reserved for it.
    fn release_memory(&mut self) -> usize {
        0
    }
}

impl JobStep {
    pub const DONE: Self = Self::Done(Vec::new());

    pub fn done_if(has_ended: bool) -> Self {
        if has_ended { Self::DONE } else { Self::Continue }
    }
}

impl JobContext<'_> {
    /// Takes one step of `job`. If that has ended, returns the jobs that it gave rise to.
    pub fn run(&mut self, job: &mut Box<dyn Job>) -> Result<Option<Vec<Box<dyn Job>>>> {
        match job.step(self)? {
            JobStep::Continue => {}
            JobStep::Become(next) => *job = next,
            JobStep::Done(jobs) => return Ok(Some(jobs)),
        }
        Ok(None)
    }
}

impl Job for EmitUnmatched {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        Self::step(self, context.scratch, &mut context.output.joined).map(JobStep::done_if)
    }
}
