//! Decides how two piles are joined: in memory, after another split, or in chunks. It always gets further.

use std::sync::Arc;

use super::local::Local;
use super::split::{Distinct, Split};
use super::{Job, JobContext, Outcome};
use crate::hashtable::TableConfig;
use crate::plan::{JoinSpec, Policy};
use crate::side::Both;
use crate::spill::{Partitioner, SpillBlock, SpilledPartition};
use crate::{Result, Side};

#[derive(Clone)]
pub(in crate::operator) struct Restore {
    pub(super) spec: Arc<JoinSpec>,
    pub(super) piles: Both<SpilledPartition>,
    /// How often these rows have been split, the build's own split apart.
    pub(super) round: usize,
    pub(super) remedy: Remedy,
}

/// What is still worth trying if neither side fits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    Split,
    /// Drop duplicates from a side whose keys alone matter.
    Distinct,
    Chunks,
    /// Chunks of this side, which is the one that is built.
    ChunksOf(Side),
}

impl Restore {
    pub fn job(spec: Arc<JoinSpec>, piles: Both<SpilledPartition>) -> Box<dyn Job> {
        Box::new(Self { spec, piles, round: 0, remedy: Remedy::Split })
    }

    fn has_nothing_to_give(&self) -> bool {
        let keep = self.spec.policy.keep;
        let is_idle = |side: Side| self.piles[side].rows == 0 || !keep[side].emits(false);
        Side::BOTH.into_iter().any(|side| self.piles[side].rows == 0 && is_idle(side.other()))
    }

    /// Any chunk of one side meets all of the other, so its own rows are settled at once.
    /// If the other side's rows must be settled too, that takes a second join with the roles exchanged.
    fn chunk_both_ways(&self, cheaper: Side, bench: &mut JobContext) {
        let policy = self.spec.policy;
        let first =
            if policy.tracks(cheaper.other()) && !policy.tracks(cheaper) { cheaper.other() } else { cheaper };
        let (settling_other, rest) = policy.split_off(first.other());
        let part = |policy: Policy, side| -> Box<dyn Job> {
            Box::new(Self {
                spec: self.spec.with_policy(policy),
                remedy: Remedy::ChunksOf(side),
                ..self.clone()
            })
        };
        bench.spawned.extend(rest.map(|policy| part(policy, first)));
        bench.spawned.extend(settling_other.map(|policy| part(policy, first.other())));
        bench.probe.context.control.record(|stats| stats.chunked_partitions += 1);
    }
}

impl Job for Restore {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        if self.has_nothing_to_give() {
            return Ok(Outcome::Done);
        }
        let (probe, context) = (bench.probe, &bench.probe.context);
        let config = |side| {
            context.table_config_for(&self.spec, side).map(|config| TableConfig { threads: 1, ..config })
        };
        let configs = Both::try_from_fn(config)?;
        let cost = |side: Side| configs[side].cost(self.piles[side].rows, self.piles[side].byte_size);
        let usual = probe.probe_side.other();
        let cheaper = if cost(usual.other()) < cost(usual) { usual.other() } else { usual };
        // The side that was chosen to be built tends to have the unique keys, which is worth some size.
        let stays = cost(usual) <= bench.share.min(2 * cost(cheaper))
            && self.piles[usual].rows <= context.spill.max_table_rows();
        let side = match self.remedy {
            Remedy::ChunksOf(side) => side,
            _ if stays => usual,
            _ => cheaper,
        };

        // The working memory always has room for a small table.
        let least = 2 * context.spill.morsel.bytes;
        let wish = cost(side).min(bench.share.max(least));
        let reservation = context.spill.budget.reserve_up_to(wish, least.min(wish));
        let room = reservation.bytes().max(least);
        let fits = |rows: usize, byte_size| {
            rows <= context.spill.max_table_rows() && configs[side].cost(rows, byte_size) <= room
        };
        let (pile, config) = (&self.piles[side], configs[side].clone());
        if fits(pile.rows, pile.byte_size) {
            context.control.record(|stats| stats.swapped_partitions += u64::from(side != usual));
            return Ok(Outcome::Become(Box::new(Local::new(context, self.clone(), config, reservation))));
        }

        let policy = self.spec.policy;
        let keys_only = |&side: &Side| {
            !policy.visits_all_pairs() && self.spec.condition.is_none() && !policy.tracks(side)
        };
        match (self.remedy, Side::BOTH.into_iter().find(keys_only)) {
            (Remedy::Split, _)
                if self.round < context.resources.max_spill_rounds && !self.spec.nulls_equal.is_empty() =>
            {
                let by_rows = pile.rows / context.spill.max_table_rows().max(1);
                // Hashing is uneven, so the parts aim at half of the room.
                let wish = 2 * cost(side).div_ceil(room).max(by_rows).max(1);
                let partitioner = Partitioner::new(
                    &context.spill,
                    config.types,
                    wish,
                    context.resources.seed,
                    self.round + 1,
                );
                Ok(Outcome::Become(Box::new(Split::new(context, self.clone(), partitioner, side))))
            }
            (Remedy::Split | Remedy::Distinct, Some(side)) => Ok(Outcome::Become(Box::new(Distinct::new(
                context,
                self.clone(),
                side,
                configs[side].types.clone(),
            )))),
            (Remedy::ChunksOf(_), _) => {
                let (mut rows, mut byte_size) = (0, 0);
                let fitting = |piece: &&SpillBlock| {
                    (rows, byte_size) = (rows + piece.rows, byte_size + piece.byte_size);
                    fits(rows, byte_size)
                };
                let (chunk, rest) =
                    pile.pieces().split_at(pile.pieces().iter().take_while(fitting).count().max(1));
                let part = |pieces: &[SpillBlock]| Self {
                    piles: Both::with(
                        side,
                        pieces.iter().cloned().collect(),
                        self.piles[side.other()].clone(),
                    ),
                    ..self.clone()
                };
                let local = Box::new(Local::new(context, part(chunk), config, reservation));
                if rest.is_empty() {
                    return Ok(Outcome::Become(local));
                }
                // The stack gives the chunk, which holds memory, to the next lane that asks.
                bench.spawned.extend([Box::new(part(rest)) as Box<dyn Job>, local]);
                Ok(Outcome::Done)
            }
            _ => {
                self.chunk_both_ways(cheaper, bench);
                Ok(Outcome::Done)
            }
        }
    }
}
