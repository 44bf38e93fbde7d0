//! Plans the jobs that are left when a probe's input has ended: spilled partitions, and the table's own rows.

use super::job_queue::{DeferredRows, JobQueue};
use super::probe::{ProbeShared, SpilledProbeRows};
use crate::plan::NullLogic;
use crate::probe::EmitUnmatched;
use crate::spill::restore::RestorePlan;
use crate::spill::{Job, SpilledPartition, TableContents};
use crate::{Result, Side};

impl ProbeShared {
    fn restore_plan<'a>(
        &'a self,
        contents: &'a TableContents,
        probe: &'a SpilledProbeRows,
    ) -> Option<RestorePlan<'a>> {
        Some(RestorePlan {
            spill: &self.context.spill,
            spec: self.spec(true),
            config: &self.table.0.side.config,
            build: contents.spilled.as_ref()?,
            probe: &probe.partitions,
            lanes: self.context.threads.max(self.lanes),
            is_sorted: self.plan.sorted_spec.is_some(),
        })
    }

    /// The right rows that decide whether a left row's mark is false or unknown.
    fn null_aware_rows(&self, contents: &TableContents, probe: &SpilledProbeRows) -> SpilledPartition {
        match self.plan.null_logic {
            NullLogic::General if self.probe_side == Side::Left => contents.all_rows(),
            _ => probe.null_aware.iter().cloned().collect(),
        }
    }

    /// The jobs of one separate lane: all that its own spilled rows give. Build rows on their own are not among
    /// that, since they depend on the rows of every lane.
    pub fn own_queue(&self, probe: &SpilledProbeRows, deferred: DeferredRows) -> Result<JobQueue> {
        let (contents, queue, mut jobs) = (self.table.0.contents()?, JobQueue::default(), Vec::new());
        let (_, rest) = self.plan.spec.policy.split_off(self.probe_side.other());
        if let Some((plan, rest)) = self.restore_plan(&contents, probe).zip(rest) {
            jobs.extend(plan.spilled(rest).chain(plan.evicted(rest)));
        }
        let null_aware = (self.probe_side == Side::Left).then(|| self.null_aware_rows(&contents, probe));
        queue.defer(deferred);
        queue.open(jobs, null_aware.unwrap_or_default(), 1, self.context.budget.room() / self.lanes);
        Ok(queue)
    }

    /// Opens the queue that all lanes share, with all that is still to do.
    pub fn open_queue(&self, probe: &SpilledProbeRows) -> Result<()> {
        let (contents, build_side) = (self.table.0.contents_to_drain()?, self.probe_side.other());
        let (policy, mut jobs) = (self.plan.spec.policy, Vec::<Box<dyn Job>>::new());
        let (build_rows, rest) = policy.split_off(build_side);
        let build_rows = build_rows.zip(self.build_matches.as_ref());
        if let Some(plan) = self.restore_plan(&contents, probe) {
            // Separate lanes have done all but what needs every probe row.
            let (of_spilled, rest) =
                if self.is_separate { (build_rows.map(|it| it.0), None) } else { (Some(policy), rest) };
            jobs.extend(of_spilled.into_iter().flat_map(|policy| plan.spilled(policy)));
            jobs.extend(rest.into_iter().flat_map(|policy| plan.evicted(policy)));
            if let Some((policy, matches)) = build_rows {
                jobs.extend(plan.evicted_rows(policy, matches, &self.output_config)?);
            }
        }
        if let Some((_, matches)) = build_rows {
            // These are taken first, since each frees memory that the others can use.
            let (spec, matches) =
                (self.spec(contents.has_spilled()), matches.of_rows(contents.ordinals.as_ref()));
            let batches_per_job = if self.plan.sorted_spec.is_some() { usize::MAX } else { 2 };
            for batches in contents.resident.batches.chunks(batches_per_job).rev() {
                let mut job = EmitUnmatched::new(
                    spec,
                    build_side,
                    policy.keep[build_side],
                    matches.clone(),
                    &self.output_config,
                )?;
                job.add(batches);
                jobs.push(Box::new(job));
            }
        }
        let null_aware = self.null_aware_rows(&contents, probe);
        let spilled = contents.spilled.clone();
        // The memory to divide is what is free without the table.
        drop(contents);
        let (room, lanes) = (self.context.budget.room(), self.context.threads.max(self.lanes));
        let parallelism =
            spilled.map_or(lanes, |it| it.restore_parallelism(&self.table.0.side.config, room, lanes));
        self.queue.open(jobs, null_aware, parallelism, room / parallelism);
        Ok(())
    }
}
