//! Joins the partitions that went to disk.
//!
//! [`RestorePlan`] makes a [`Restore`] job for each pair of partitions. That looks at their sizes, and always gets
//! further in one of these ways:
//!
//! ```text
//! Restore ─┬─ a side fits ───────────────────────────▶ PartitionJoin
//!          ├─ a round is left, and the last one helped ─▶ Repartition ─▶ a Restore for each part
//!          ├─ only one side's keys matter ─────────────▶ Deduplicate ─▶ Restore
//!          └─ otherwise: each chunk of one side that fits, with all of the other ─▶ PartitionJoin
//! ```

mod evicted;
mod join;
mod plan;
mod repartition;

use std::sync::Arc;

use self::join::PartitionJoin;
pub(crate) use self::plan::RestorePlan;
use self::repartition::{Deduplicate, Repartition};
use super::job::{Job, JobContext, JobStep};
use super::partition::SpilledPartition;
use super::partitioner::Partitioner;
use crate::hashtable::TableConfig;
use crate::plan::{JoinSpec, Policy};
use crate::side::Both;
use crate::{Result, Side};

#[derive(Clone)]
pub(crate) struct Restore {
    spec: Arc<JoinSpec>,
    partitions: Both<SpilledPartition>,
    /// How often these rows have been repartitioned.
    round: usize,
    fallback: Fallback,
}

/// What to try next if neither side fits.
#[derive(Clone, Copy, PartialEq)]
enum Fallback {
    Repartition,
    Deduplicate,
    Chunks,
    /// Chunks of this side, which is the one that is built.
    ChunksOf(Side),
}

impl Restore {
    pub fn job(spec: Arc<JoinSpec>, partitions: Both<SpilledPartition>) -> Box<dyn Job> {
        Box::new(Self { spec, partitions, round: 0, fallback: Fallback::Repartition })
    }

    fn gives_no_rows(&self) -> bool {
        let is_empty = |side: Side| self.partitions[side].rows == 0;
        let emits_unmatched = |side: Side| !is_empty(side) && self.spec.policy.keep[side].emits(false);
        Side::BOTH.into_iter().any(|side| is_empty(side) && !emits_unmatched(side.other()))
    }

    /// A chunk of one side meets all of the other, so it is known at once which of its own rows matched. If that
    /// must be known of the other side too, a second join chunks that side.
    fn in_chunks(&self, smaller: Side) -> Vec<Box<dyn Job>> {
        let policy = self.spec.policy;
        let first =
            if policy.tracks(smaller.other()) && !policy.tracks(smaller) { smaller.other() } else { smaller };
        let (own_rows_of_other, rest) = policy.split_off(first.other());
        let job = |(policy, side): (Policy, Side)| -> Box<dyn Job> {
            Box::new(Self {
                spec: self.spec.with_policy(policy),
                fallback: Fallback::ChunksOf(side),
                ..self.clone()
            })
        };
        [rest.zip(Some(first)), own_rows_of_other.zip(Some(first.other()))]
            .into_iter()
            .flatten()
            .map(job)
            .collect()
    }

    fn with(&self, side: Side, rows: SpilledPartition) -> Self {
        Self { partitions: Both::with(side, rows, self.partitions[side.other()].clone()), ..self.clone() }
    }
}

impl Job for Restore {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        if self.gives_no_rows() {
            return Ok(JobStep::DONE);
        }
        let (spill, usual) = (context.spill, context.build_side);
        let configs =
            Both::try_from_fn(|side| TableConfig::for_join(&self.spec, side, spill.table_resources(1)))?;
        let cost = |side: Side| configs[side].cost(self.partitions[side].rows, self.partitions[side].bytes);
        let smaller = if cost(usual.other()) < cost(usual) { usual.other() } else { usual };
        // The side that was chosen to be built tends to have the unique keys, which is worth some size.
        let keeps_usual = cost(usual) <= context.memory_share.min(2 * cost(smaller))
            && self.partitions[usual].rows <= spill.max_table_rows();
        let side = match self.fallback {
            Fallback::ChunksOf(side) => side,
            _ if keeps_usual => usual,
            _ => smaller,
        };

        // The working memory always has room for a small table.
        let min_room = 2 * spill.morsel().bytes;
        let wish = cost(side).min(context.memory_share.max(min_room));
        let reservation = spill.budget.reserve_up_to(wish, min_room.min(wish));
        let (room, config) = (reservation.bytes().max(min_room), configs[side].clone());
        let fits =
            |rows: usize, bytes| rows <= spill.max_table_rows() && configs[side].cost(rows, bytes) <= room;
        let build = &self.partitions[side];
        if fits(build.rows, build.bytes) {
            spill.metrics.record(|stats| stats.swapped_partitions += u64::from(side != usual));
            return Ok(JobStep::Become(PartitionJoin::job(spill, self.clone(), config, reservation)));
        }

        let (policy, has_keys) = (self.spec.policy, !self.spec.nulls_equal.is_empty());
        let only_keys_matter = |&side: &Side| {
            !policy.visits_all_pairs() && self.spec.condition.is_none() && !policy.tracks(side)
        };
        Ok(match (self.fallback, Side::BOTH.into_iter().find(only_keys_matter)) {
            (Fallback::Repartition, _) if has_keys && self.round < spill.resources.max_spill_rounds => {
                // Hashing is uneven, so the parts aim at half of the room.
                let parts =
                    2 * cost(side).div_ceil(room).max(build.rows / spill.max_table_rows().max(1)).max(1);
                let partitioner = Partitioner::new(spill, config.types, parts, self.round + 1);
                JobStep::Become(Repartition::job(spill, self.clone(), partitioner, side))
            }
            (Fallback::Repartition | Fallback::Deduplicate, Some(side)) => {
                JobStep::Become(Deduplicate::job(spill, self.clone(), side, configs[side].types.clone()))
            }
            (Fallback::ChunksOf(_), _) => {
                let (chunk, rest) = build.split(spill, fits)?;
                let join = PartitionJoin::job(spill, self.with(side, chunk), config, reservation);
                // The chunk holds memory, so it goes last, and is the next job that a lane takes.
                if rest.rows == 0 {
                    JobStep::Become(join)
                } else {
                    JobStep::Done(vec![Box::new(self.with(side, rest)), join])
                }
            }
            _ => {
                spill.metrics.record(|stats| stats.chunked_partitions += 1);
                JobStep::Done(self.in_chunks(smaller))
            }
        })
    }
}
