//! The kinds of work in a queue. Each job runs on one lane, in bounded steps, with memory of its own.

mod local;
mod restore;
mod scan;
mod split;
mod unknown;

use arrow_array::RecordBatch;

pub(super) use restore::Restore;
pub(super) use scan::{Scan, Sift};
pub(super) use unknown::{Group, Pattern, PatternWriter};

use super::probe;
use crate::Result;
use crate::probe::ProbeScratch;
use crate::spill::{Merge, SpilledPartition};

/// Rows on their way out, by how build_side they have got.
#[derive(Default)]
pub(super) struct JobOutput {
    /// As a two-valued join gave them.
    pub joined: Vec<RecordBatch>,
    /// With their final marks.
    pub decided: Vec<RecordBatch>,
    /// Output rows in their final order, still with their numbers.
    pub sorted: Vec<RecordBatch>,
}

/// What a job works with.
pub(super) struct JobContext<'a> {
    pub probe: &'a probe::ProbeShared,
    pub scratch: &'a mut ProbeScratch,
    pub outbox: &'a mut JobOutput,
    /// Filled only by a job's last step.
    pub spawned: &'a mut Vec<Box<dyn Job>>,
    /// The most memory for a table.
    pub share: usize,
}

impl JobContext<'_> {
    /// Takes one step. Says whether the job has ended.
    pub fn run(&mut self, job: &mut Box<dyn Job>) -> Result<bool> {
        match job.step(self)? {
            Outcome::Continue => {}
            Outcome::Become(next) => *job = next,
            Outcome::Done => return Ok(true),
        }
        Ok(false)
    }
}

pub(super) enum Outcome {
    Continue,
    Become(Box<dyn Job>),
    Done,
}

pub(super) trait Job: Send {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome>;
}

/// Merges the runs of an ordered join.
pub(super) struct Sort(Merge);

impl Sort {
    pub fn new(probe: &probe::ProbeShared, runs: Vec<SpilledPartition>, share: usize) -> Self {
        let sorted_columns = probe.plan.sorted.as_ref().map_or(0, |sorted| sorted.shape.slots.len());
        Self(Merge::new(
            &probe.context.spill,
            sorted_columns - probe.plan.direct.shape.slots.len(),
            runs,
            share,
        ))
    }
}

impl Job for Sort {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        Ok(if self.0.step(&mut bench.outbox.sorted)? { Outcome::Done } else { Outcome::Continue })
    }
}
