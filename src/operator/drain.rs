//! The jobs that are left when a probe's lanes end: spilled partitions, and the table's own rows.

use super::job_queue::{DeferredRows, JobQueue};
use super::jobs::{Job, Restore, Scan, Sift};
use super::probe::{ProbeShared, SpilledRows};
use super::table::Contents;
use crate::memory::MIB;
use crate::plan::{NullLogic, Policy};
use crate::side::Both;
use crate::spill::SpilledPartition;
use crate::{Result, Side};

impl ProbeShared {
    /// The right rows that unknown marks are decided against.
    fn witnesses(&self, contents: &Contents, spilled: &SpilledRows) -> SpilledPartition {
        match self.plan.logic {
            NullLogic::General if self.probe_side == Side::Left => contents.all_rows(),
            _ => spilled.witnesses.iter().cloned().collect(),
        }
    }

    fn restore(
        &self,
        contents: &Contents,
        policy: Policy,
        build_side: &SpilledPartition,
        probe_side: SpilledPartition,
    ) -> Box<dyn Job> {
        Restore::job(
            self.spec(contents).with_policy(policy),
            Both::with(self.probe_side, probe_side, build_side.clone()),
        )
    }

    /// Joins of each spilled partition under `policy`, and of an evicted table under `of_evicted`.
    fn restores(
        &self,
        contents: &Contents,
        spilled: &SpilledRows,
        policy: Option<Policy>,
        of_evicted: Option<Policy>,
    ) -> Vec<Box<dyn Job>> {
        let mut jobs = Vec::new();
        if let (Some(built), Some(policy)) = (&contents.spilled, policy) {
            for group in self.restored_together(&built.piles) {
                let build_side = || group.iter().flat_map(|&at| &built.piles[at]);
                let (build_side, probe_side) = match group[..] {
                    [only] => (build_side().next().cloned().unwrap_or_default(), spilled.pile(only)),
                    _ => (
                        SpilledPartition::in_file_order(build_side().flat_map(SpilledPartition::pieces)),
                        SpilledPartition::in_file_order(
                            group.iter().flat_map(|&at| spilled.partitions.of(at)),
                        ),
                    ),
                };
                jobs.push(self.restore(contents, policy, &build_side, probe_side));
            }
        }
        if let (Some(evicted), Some(policy)) = (&contents.evicted, of_evicted) {
            jobs.push(self.restore(contents, policy, evicted, spilled.pile(evicted_partition(contents))));
        }
        jobs
    }

    /// The spilled partitions, with small neighbours together: their blocks are neighbours on disk too.
    fn restored_together(&self, piles: &[Option<SpilledPartition>]) -> Vec<Vec<usize>> {
        /// A larger table would gain little more, and miss the cache more.
        const AMPLE_COST: usize = 48 * MIB;
        let (context, config) = (&self.context, &self.table.0.config);
        let costs = piles.iter().enumerate().filter_map(|(at, pile)| {
            pile.as_ref().map(|pile| (at, pile.rows, config.cost(pile.rows, pile.byte_size)))
        });
        let all = costs.clone().map(|(.., cost)| cost).sum::<usize>();
        // The rows of one partition are in order, which an ordered join's sort profits from.
        let share = if self.plan.sorted.is_some() { 0 } else { all.min(context.spill.budget.limit()) / 4 };
        let max_cost = (share / context.threads.max(self.lanes)).min(AMPLE_COST);
        let (mut groups, mut in_last) = (Vec::<Vec<usize>>::new(), (0, 0));
        for (at, rows, cost) in costs {
            in_last = (in_last.0 + rows, in_last.1 + cost);
            match groups.last_mut() {
                Some(last) if in_last.1 <= max_cost && in_last.0 <= context.spill.max_table_rows() => {
                    last.push(at)
                }
                _ => {
                    groups.push(vec![at]);
                    in_last = (rows, cost);
                }
            }
        }
        groups
    }

    /// The work on a lane's own spilled rows, where lanes are separate.
    pub fn own_backlog(&self, spilled: &SpilledRows, deferred: DeferredRows) -> Result<JobQueue> {
        let (contents, queue) = (self.table.0.contents()?, JobQueue::default());
        let (_, rest) = self.plan.direct.policy.split_off(self.probe_side.other());
        queue.leave(deferred);
        let witnesses = if self.probe_side == Side::Left {
            self.witnesses(&contents, spilled)
        } else {
            SpilledPartition::default()
        };
        let share = self.context.spill.budget.room() / self.lanes;
        queue.open(self.restores(&contents, spilled, rest, rest), witnesses, 1, share);
        Ok(queue)
    }

    pub fn open_backlog(&self, spilled: &SpilledRows) -> Result<()> {
        let (contents, build_side) = (self.table.0.contents_to_drain()?, self.probe_side.other());
        let (spec, policy) = (self.spec(&contents).clone(), self.plan.direct.policy);
        let (settling, rest) = policy.split_off(build_side);
        // Separate lanes have done all but what needs every probe row.
        let mut jobs = match self.is_separate {
            true => self.restores(&contents, spilled, settling, None),
            false => self.restores(&contents, spilled, Some(policy), rest),
        };
        if let (Some(marks), Some(settling)) = (&self.marks, settling) {
            if let Some(evicted) = &contents.evicted {
                let probe_side = spilled.pile(evicted_partition(&contents));
                jobs.push(Sift::job(self, spec.with_policy(settling), evicted, probe_side, marks.clone())?);
            }
            // These go on top, since each frees memory that restores can use.
            let in_order = self.plan.sorted.is_some();
            for batches in contents.resident.batches.chunks(if in_order { usize::MAX } else { 2 }).rev() {
                jobs.push(Box::new(Scan::new(
                    &spec,
                    build_side,
                    batches,
                    marks.clone(),
                    &self.output_config,
                )?));
            }
        }
        let witnesses = self.witnesses(&contents, spilled);
        let config = &self.table.0.config;
        let piles = contents.spilled.iter().flat_map(|spilled| spilled.piles.iter().flatten());
        let mut costs: Vec<usize> = piles.map(|pile| config.cost(pile.rows, pile.byte_size)).collect();
        costs.sort_unstable();
        drop(contents);
        let (width, share) = self.divide_room(costs.get(costs.len() * 3 / 4).copied());
        self.queue.open(jobs, witnesses, width, share);
        Ok(())
    }

    /// How many jobs run at once, and the memory for each: fewer, if that spares a usual partition a round.
    fn divide_room(&self, usual_cost: Option<usize>) -> (usize, usize) {
        let (threads, room) = (self.context.threads.max(self.lanes), self.context.spill.budget.room());
        let fitting = usual_cost.map_or(threads, |cost| room / cost.max(1));
        // Another round takes about twice the work.
        let width = if 2 * fitting > threads { fitting.min(threads) } else { threads };
        (width, room / width)
    }
}

/// Where probe rows wait for a table that was evicted after its seal.
fn evicted_partition(contents: &Contents) -> usize {
    contents.spilled.as_ref().map_or(1, |spilled| spilled.piles.len())
}
