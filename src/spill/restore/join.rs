//! The whole join of two partitions on one lane, where the built one fits in memory.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::Restore;
use super::evicted::EvictedRows;
use crate::Result;
use crate::hashtable::{BuildProgress, HashTable, TableBuilder, TableConfig};
use crate::memory::Reservation;
use crate::probe::{BatchProbe, EmitUnmatched, MatchedBitmap, ProbeTable};
use crate::spill::{BlockReader, Job, JobContext, JobStep, SpillContext, SpilledPartition};

pub(super) struct PartitionJoin {
    restore: Restore,
    config: TableConfig,
    state: PartitionJoinState,
}

enum PartitionJoinState {
    Loading {
        build: BlockReader,
        batches: Vec<RecordBatch>,
        reservation: Reservation,
    },
    Building(TableBuilder),
    Probing(Box<PartitionProbe>),
    /// A host has reclaimed the table. These probe rows have not met it.
    Evicted {
        unread: SpilledPartition,
        matches: Option<MatchedBitmap>,
    },
}

struct PartitionProbe {
    table: Arc<ProbeTable>,
    rows: BlockReader,
    current: Option<BatchProbe>,
    has_probed: bool,
    /// No earlier build row is without a match.
    first_unmatched: usize,
}

impl PartitionJoin {
    pub fn job(
        spill: &SpillContext,
        restore: Restore,
        config: TableConfig,
        reservation: Reservation,
    ) -> Box<dyn Job> {
        let build = restore.partitions[config.side].reader(spill.join_morsel());
        let state = PartitionJoinState::Loading { build, batches: Vec::new(), reservation };
        Box::new(Self { restore, config, state })
    }

    fn start_probing(&self, table: Box<HashTable>, context: &JobContext) -> Result<PartitionProbe> {
        let (spill, spec, side) = (context.spill, &self.restore.spec, self.config.side);
        spill.metrics.record(|stats| table.add_to(stats));
        let matches =
            spec.policy.tracks(side).then(|| MatchedBitmap::new(&spill.budget, table.row_count, spec));
        Ok(PartitionProbe {
            table: ProbeTable::new(
                table.into(),
                spec.clone(),
                side.other(),
                matches.transpose()?,
                context.output_config,
            )?,
            rows: self.restore.partitions[side.other()].reader(spill.join_morsel()),
            current: None,
            has_probed: false,
            first_unmatched: 0,
        })
    }
}

impl PartitionProbe {
    /// Whether only the build rows' first matches are wanted, and all have had one.
    fn has_matched_all(&mut self) -> bool {
        let ProbeTable { table, spec, probe_side, build_matches, .. } = &*self.table;
        let only_build_rows = !spec.policy.visits_all_pairs() && !spec.policy.tracks(*probe_side);
        let Some(matches) = build_matches.as_ref().filter(|_| only_build_rows) else { return false };
        self.first_unmatched =
            matches.next_unmatched(self.first_unmatched, table.row_count).unwrap_or(table.row_count);
        self.first_unmatched == table.row_count
    }

    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        if let Some(current) = &mut self.current {
            if current.step(context.scratch, &mut context.output.joined)? {
                (self.current, self.has_probed) = (None, true);
            }
            return Ok(JobStep::Continue);
        }
        if !self.has_matched_all()
            && let Some(batch) = self.rows.next(context.spill)?
        {
            self.current = Some(BatchProbe::new(self.table.clone(), batch)?);
            return Ok(JobStep::Continue);
        }
        let ProbeTable { table, spec, probe_side, build_matches: Some(matches), .. } = &*self.table else {
            return Ok(JobStep::DONE);
        };
        let side = probe_side.other();
        let mut unmatched = EmitUnmatched::new(
            spec,
            side,
            spec.policy.keep[side],
            matches.of_rows(None),
            context.output_config,
        )?;
        unmatched.add(&table.batches);
        Ok(JobStep::Become(Box::new(unmatched)))
    }
}

impl Job for PartitionJoin {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        match &mut self.state {
            PartitionJoinState::Loading { build, batches, reservation } => match build.next(context.spill)? {
                Some(batch) => batches.push(batch),
                None => {
                    let (batches, reservation) = (std::mem::take(batches), reservation.split(usize::MAX));
                    self.state = PartitionJoinState::Building(TableBuilder::new(
                        self.config.clone(),
                        batches,
                        reservation,
                    ));
                }
            },
            PartitionJoinState::Building(builder) => {
                if let BuildProgress::Built(table) = builder.work()? {
                    self.state = PartitionJoinState::Probing(self.start_probing(table, context)?.into());
                }
            }
            PartitionJoinState::Probing(probe) => return probe.step(context),
            PartitionJoinState::Evicted { unread, matches } => {
                let (spec, side) = (&self.restore.spec, self.config.side);
                let (build, (own_rows, rest)) = (&self.restore.partitions[side], spec.policy.split_off(side));
                let mut jobs = Vec::new();
                let unjoined = self.restore.with(side.other(), unread.clone());
                jobs.extend(rest.map(|policy| Restore::job(spec.with_policy(policy), unjoined.partitions)));
                if let Some((policy, matches)) = own_rows.zip(matches.take()) {
                    let spec = spec.with_policy(policy);
                    jobs.push(EvictedRows::job(
                        context.spill,
                        context.output_config,
                        spec,
                        (side, build),
                        unread.clone(),
                        matches,
                    )?);
                }
                return Ok(JobStep::Done(jobs));
            }
        }
        Ok(JobStep::Continue)
    }

    /// Only between two batches, and after the first, so that the join gets on however often a host asks.
    fn release_memory(&mut self) -> usize {
        let PartitionJoinState::Probing(probe) = &self.state else { return 0 };
        let can_stop =
            probe.has_probed && probe.current.is_none() && self.restore.spec.policy.max_matches.is_none();
        let Some(unread) = probe.rows.rest().filter(|_| can_stop) else { return 0 };
        let matches = probe.table.build_matches.as_ref().map(|matches| matches.of_rows(None));
        let freed = probe.table.table.reserved_bytes();
        self.state = PartitionJoinState::Evicted { unread, matches };
        freed
    }
}
