//! Makes a pair of piles smaller: by another round of partitioning, or by dropping duplicate keys.

use std::collections::HashSet;

use arrow_array::ArrayRef;
use arrow_row::{RowConverter, SortField};

use super::restore::{Remedy, Restore};
use super::{Job, JobContext, Outcome};
use crate::array::batches::select;
use crate::key::KeyTypes;
use crate::operator::Context;
use crate::side::Both;
use crate::spill::{
    BlockReader, BlockWriter, Destination, PartitionBlocks, PartitionWriter, Partitioner, SpillBlock,
};
use crate::{Result, Side};

pub(super) struct Split {
    whole: Restore,
    partitioner: Partitioner,
    /// The side that should come to fit.
    smaller: Side,
    side: Side,
    reader: BlockReader,
    partition_writer: PartitionWriter,
    parts: Both<PartitionBlocks>,
}

impl Split {
    pub fn new(context: &Context, whole: Restore, partitioner: Partitioner, smaller: Side) -> Self {
        let (reader, parts) = (whole.piles.left.reader(context.spill.morsel), Both::default());
        Self {
            whole,
            partitioner,
            smaller,
            side: Side::Left,
            reader,
            partition_writer: PartitionWriter::new(&context.spill, 1),
            parts,
        }
    }
}

impl Job for Split {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let (context, side, spec) = (&bench.probe.context, self.side, &self.whole.spec);
        if let Some(batch) = self.reader.next(&context.spill)? {
            // Rows that stay here are dropped.
            let unusable =
                if spec.policy.keep[side].emits(false) { Destination::Anywhere } else { Destination::Here };
            let routed = self.partitioner.route(
                &context.spill,
                &batch,
                (side, &spec.keys[side]),
                &self.partitioner.identity(),
                unusable,
            )?;
            return self.partition_writer.add(&batch, &routed).map(|()| Outcome::Continue);
        }
        self.parts[side] = self.partition_writer.take_pieces()?;
        if side == Side::Left {
            (self.side, self.reader) = (Side::Right, self.whole.piles.right.reader(context.spill.morsel));
            return Ok(Outcome::Continue);
        }
        let round = self.whole.round + 1;
        context.control.record(|stats| {
            stats.spilled_partitions += self.partitioner.partitions() as u64;
            stats.spill_rounds = stats.spill_rounds.max(round as u64 + 1);
        });
        for partition in 0..self.partitioner.partitions() {
            let piles = Both::from_fn(|side| self.parts[side].take(partition));
            let has_shrunk = piles[self.smaller].rows < self.whole.piles[self.smaller].rows * 15 / 16;
            let remedy = if has_shrunk { Remedy::Split } else { Remedy::Distinct };
            bench.spawned.push(Box::new(Restore { spec: spec.clone(), piles, round, remedy }));
        }
        Ok(Outcome::Done)
    }
}

/// Keeps one row for each key in each morsel. A hot key then shrinks to almost nothing,
/// where joining in chunks would read its every row once for each chunk.
pub(super) struct Distinct {
    whole: Restore,
    side: Side,
    types: KeyTypes,
    reader: BlockReader,
    writer: BlockWriter,
    kept: Vec<SpillBlock>,
}

impl Distinct {
    pub fn new(context: &Context, whole: Restore, side: Side, types: KeyTypes) -> Self {
        let reader = whole.piles[side].reader(context.morsel());
        Self { whole, side, types, reader, writer: BlockWriter::new(&context.spill), kept: Vec::new() }
    }
}

impl Job for Distinct {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let spill = &bench.probe.context.spill;
        let Some(batch) = self.reader.next(spill)? else {
            let mut smaller = Restore { remedy: Remedy::Chunks, ..self.whole.clone() };
            smaller.piles[self.side] = self.kept.drain(..).collect();
            return Ok(Outcome::Become(Box::new(smaller)));
        };
        let keys = self.types.conform(&batch, &self.whole.spec.keys[self.side], self.side)?;
        let fits = |&row: &u32| {
            keys.iter().all(|key| {
                key.out_of_range.as_ref().is_none_or(|out_of_range| !out_of_range.value(row as usize))
            })
        };
        let mut rows: Vec<u32> = (0..batch.num_rows() as u32).filter(fits).collect();
        let values: Vec<ArrayRef> = keys.iter().map(|key| key.values.clone()).collect();
        if values.is_empty() {
            rows.truncate(1);
        } else {
            let fields = values.iter().map(|array| SortField::new(array.data_type().clone())).collect();
            let (encoded, mut seen) = (RowConverter::new(fields)?.convert_columns(&values)?, HashSet::new());
            rows.retain(|&row| seen.insert(encoded.row(row as usize)));
        }
        if !rows.is_empty() {
            self.kept.push(self.writer.write(&select(&batch, &rows, &spill.buffer_pool)?)?);
        }
        Ok(Outcome::Continue)
    }
}
