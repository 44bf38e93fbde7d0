//! The jobs that wait for the end of a probe's input, and which lane runs which.

use parking_lot::Mutex;

use super::null_aware::GroupByNulls;
use super::probe::ProbeShared;
use crate::spill::{Job, Merge, SortedRun, SpillBlock, SpilledPartition};

/// Joined rows that a lane could not return yet.
#[derive(Default)]
pub(super) struct DeferredRows {
    /// Left rows without a match, whose mark may be false or unknown.
    pub undecided: Vec<SpillBlock>,
    /// Of an ordered join.
    pub runs: Vec<SortedRun>,
}

/// First come the jobs that it is opened with, then the undecided rows, and last the merge of all runs.
#[derive(Default)]
pub(super) struct JobQueue(Mutex<QueueState>);

#[derive(Default)]
struct QueueState {
    /// A stack, so that a partition's parts are joined, and their files freed, before the next is split.
    jobs: Vec<Box<dyn Job>>,
    deferred: DeferredRows,
    /// The right rows that the undecided rows are compared with.
    null_aware: SpilledPartition,
    running: usize,
    /// The most jobs at once: none until it is opened.
    parallelism: usize,
    memory_share: usize,
}

pub(super) struct RunningJob {
    pub job: Box<dyn Job>,
    /// The most memory for a table.
    pub memory_share: usize,
}

pub(super) enum Claim {
    Job(RunningJob),
    /// There may be more when the queue opens, or a running job ends.
    Later,
    Done,
}

impl JobQueue {
    pub fn open(
        &self,
        jobs: Vec<Box<dyn Job>>,
        null_aware: SpilledPartition,
        parallelism: usize,
        memory_share: usize,
    ) {
        let state = &mut *self.0.lock();
        (state.jobs, state.null_aware, state.parallelism, state.memory_share) =
            (jobs, null_aware, parallelism, memory_share);
    }

    pub fn defer(&self, rows: DeferredRows) {
        let all = &mut self.0.lock().deferred;
        all.runs.extend(rows.runs);
        all.undecided.extend(rows.undecided);
    }

    pub fn has_deferred_rows(&self) -> bool {
        let DeferredRows { undecided, runs } = &self.0.lock().deferred;
        !undecided.is_empty() || !runs.is_empty()
    }

    pub fn claim(&self, probe: &ProbeShared) -> Claim {
        let state = &mut *self.0.lock();
        if state.running >= state.parallelism || (state.jobs.is_empty() && state.running > 0) {
            return Claim::Later;
        }
        let (DeferredRows { undecided, runs }, spill) = (&mut state.deferred, &probe.context.spill);
        let job: Box<dyn Job> = match state.jobs.pop() {
            Some(job) => job,
            None => match std::mem::take(&mut state.null_aware) {
                right if !undecided.is_empty() => {
                    GroupByNulls::job(spill, probe.spec(true).clone(), undecided.drain(..).collect(), right)
                }
                _ if !runs.is_empty() => {
                    let row_numbers =
                        probe.spec(true).output.columns.len() - probe.plan.spec.output.columns.len();
                    // No other job runs beside it.
                    Box::new(Merge::new(
                        spill,
                        row_numbers,
                        std::mem::take(runs),
                        state.memory_share * state.parallelism,
                    ))
                }
                _ => return Claim::Done,
            },
        };
        state.running += 1;
        Claim::Job(RunningJob { job, memory_share: state.memory_share })
    }

    /// Ends a claim. `jobs` are those that it gave rise to.
    pub fn release(&self, jobs: Vec<Box<dyn Job>>) {
        let mut state = self.0.lock();
        state.jobs.extend(jobs);
        state.running -= 1;
    }
}
