//! The work that waits for the end of a probe's input, and who does which of it.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::jobs::{Group, Job, Pattern, Sort};
use super::probe;
use crate::spill::{SpillBlock, SpilledPartition};

/// Joined rows that a lane could not hand out yet.
#[derive(Default)]
pub(super) struct DeferredRows {
    /// Left rows whose mark is false or unknown, by which of their keys are NULL.
    pub undecided: BTreeMap<Pattern, Vec<SpillBlock>>,
    /// Sorted runs of an ordered join.
    pub runs: Vec<SpilledPartition>,
}

/// First come the jobs that it is opened with, then the undecided rows, and last the merge of all runs.
#[derive(Default)]
pub(super) struct JobQueue(Mutex<QueueState>);

#[derive(Default)]
struct QueueState {
    /// A stack, so that a partition's parts are joined, and their files freed, before the next is split.
    jobs: Vec<Box<dyn Job>>,
    deferred: DeferredRows,
    witnesses: SpilledPartition,
    running: usize,
    /// The most jobs at once: none until it is opened.
    width: usize,
    share: usize,
}

pub(super) enum Claim {
    /// With the most memory that it may use.
    Job(Box<dyn Job>, usize),
    /// There may be more when a running job ends.
    Later,
    Done,
}

impl JobQueue {
    pub fn open(&self, jobs: Vec<Box<dyn Job>>, witnesses: SpilledPartition, width: usize, share: usize) {
        let mut state = self.0.lock();
        (state.jobs, state.witnesses, state.width, state.share) = (jobs, witnesses, width, share);
    }

    pub fn leave(&self, deferred: DeferredRows) {
        let all = &mut self.0.lock().deferred;
        all.runs.extend(deferred.runs);
        deferred
            .undecided
            .into_iter()
            .for_each(|(pattern, pieces)| all.undecided.entry(pattern).or_default().extend(pieces));
    }

    pub fn claim(&self, probe: &probe::ProbeShared) -> Claim {
        let mut guard = self.0.lock();
        let state = &mut *guard;
        if state.running >= state.width || (state.jobs.is_empty() && state.running > 0) {
            return Claim::Later;
        }
        let DeferredRows { undecided, runs } = &mut state.deferred;
        let job: Box<dyn Job> = match state.jobs.pop() {
            Some(job) => job,
            None => match std::mem::take(&mut state.witnesses) {
                witnesses if !undecided.is_empty() => {
                    Box::new(Group::new(probe, &witnesses, std::mem::take(undecided)))
                }
                _ if !runs.is_empty() => Box::new(Sort::new(probe, std::mem::take(runs), state.share)),
                _ => return Claim::Done,
            },
        };
        state.running += 1;
        Claim::Job(job, state.share)
    }

    /// Ends a claim. `jobs` are those that it gave rise to.
    pub fn release(&self, jobs: Vec<Box<dyn Job>>) {
        let mut state = self.0.lock();
        state.jobs.extend(jobs);
        state.running -= 1;
    }
}
