//! Makes the jobs that join a table's spilled partitions with their probe rows.

use std::sync::Arc;

use super::Restore;
use super::evicted::EvictedRows;
use crate::Result;
use crate::hashtable::TableConfig;
use crate::memory::MIB;
use crate::plan::{JoinSpec, Policy};
use crate::probe::{MatchedBitmap, OutputConfig};
use crate::side::Both;
use crate::spill::{Job, PartitionBlocks, SpillContext, SpilledBuild, SpilledPartition};

/// Joining small partitions together up to this cost saves their overhead. A larger table misses the cache more.
const AMPLE_COST: usize = 48 * MIB;

pub(crate) struct RestorePlan<'a> {
    pub spill: &'a Arc<SpillContext>,
    pub spec: &'a JoinSpec,
    /// It says which side was built, and prices its rows.
    pub config: &'a TableConfig,
    pub build: &'a SpilledBuild,
    pub probe: &'a PartitionBlocks,
    /// How many lanes may restore at once.
    pub lanes: usize,
    /// Whether the output will be sorted. Each partition's rows are then joined alone, and so stay in order.
    pub is_sorted: bool,
}

impl RestorePlan<'_> {
    fn job(&self, policy: Policy, build: SpilledPartition, probe: SpilledPartition) -> Box<dyn Job> {
        Restore::job(self.spec.with_policy(policy), Both::with(self.config.side, build, probe))
    }

    /// Jobs for the partitions that went to disk before the seal.
    pub fn spilled(&self, policy: Policy) -> impl Iterator<Item = Box<dyn Job>> {
        self.groups().into_iter().map(move |group| match group {
            [(only, build)] => self.job(policy, build.clone(), self.probe.partition(*only)),
            _ => self.job(
                policy,
                SpilledPartition::in_file_order(group.iter().flat_map(|(_, build)| build.blocks())),
                SpilledPartition::in_file_order(group.iter().flat_map(|(at, _)| self.probe.of(*at))),
            ),
        })
    }

    /// Jobs for the partitions that a host reclaimed. `policy` must not emit their rows on their own.
    pub fn evicted(&self, policy: Policy) -> impl Iterator<Item = Box<dyn Job>> {
        let evictions = self.build.evictions.iter();
        evictions.map(move |it| self.job(policy, it.rows.clone(), self.probe.partition(it.partition)))
    }

    /// Jobs that emit the rows of those partitions on their own, which is all that `policy` may do.
    pub fn evicted_rows(
        &self,
        policy: Policy,
        matches: &MatchedBitmap,
        output: &OutputConfig,
    ) -> Result<Vec<Box<dyn Job>>> {
        let jobs = self.build.evictions.iter().map(|it| {
            let (later, matches) =
                (self.probe.partition(it.partition), matches.of_rows(it.ordinals.as_ref()));
            EvictedRows::job(
                self.spill,
                output,
                self.spec.with_policy(policy),
                (self.config.side, &it.rows),
                later,
                matches,
            )
        });
        jobs.collect()
    }

    /// The spilled partitions, with small neighbours together: their blocks are neighbours on disk too.
    fn groups(&self) -> Vec<&[(usize, SpilledPartition)]> {
        let all = self.build.costs(self.config).sum::<usize>().min(self.spill.budget.limit());
        let max_cost = if self.is_sorted { 0 } else { (all / 4 / self.lanes).min(AMPLE_COST) };
        let (partitions, mut groups) = (&self.build.partitions[..], Vec::new());
        let (mut start, mut rows, mut cost) = (0, 0, 0);
        for (at, ((_, partition), own_cost)) in
            partitions.iter().zip(self.build.costs(self.config)).enumerate()
        {
            (rows, cost) = (rows + partition.rows, cost + own_cost);
            if at > start && (cost > max_cost || rows > self.spill.max_table_rows()) {
                groups.push(&partitions[start..at]);
                (start, rows, cost) = (at, partition.rows, own_cost);
            }
        }
        groups.extend(Some(&partitions[start..]).filter(|last| !last.is_empty()));
        groups
    }
}

impl SpilledBuild {
    /// How many of `lanes` should restore at once in `room` bytes: fewer, if that spares most partitions a round.
    pub fn restore_parallelism(&self, config: &TableConfig, room: usize, lanes: usize) -> usize {
        let mut costs: Vec<usize> = self.costs(config).collect();
        costs.sort_unstable();
        let fitting = costs.get(costs.len() * 3 / 4).map_or(lanes, |&usual| room / usual.max(1));
        // Another round takes about twice the work.
        if 2 * fitting > lanes { fitting.min(lanes) } else { lanes }
    }

    fn costs(&self, config: &TableConfig) -> impl Iterator<Item = usize> {
        self.partitions.iter().map(|(_, partition)| config.cost(partition.rows, partition.bytes))
    }
}
