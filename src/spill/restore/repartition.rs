//! Makes a pair of partitions smaller: by another round of partitioning, or by dropping duplicate keys.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Fallback, Restore};
use crate::array::RowFormat;
use crate::array::batches::select;
use crate::key::KeyTypes;
use crate::side::Both;
use crate::spill::partition_writer::PartitionWriter;
use crate::spill::partitioner::{Destination, Partitioner};
use crate::spill::{
    BlockReader, BlockWriter, Job, JobContext, JobStep, PartitionBlocks, SpillBlock, SpillContext,
};
use crate::{Result, Side};

/// Splits the left side, and then the right.
pub(super) struct Repartition {
    whole: Restore,
    partitioner: Partitioner,
    /// The side that should come to fit.
    build_side: Side,
    rows: BlockReader,
    writer: PartitionWriter,
    /// `None` while the left side is being split.
    left_parts: Option<PartitionBlocks>,
}

impl Repartition {
    pub fn job(
        spill: &Arc<SpillContext>,
        whole: Restore,
        partitioner: Partitioner,
        build_side: Side,
    ) -> Box<dyn Job> {
        let (rows, writer) = (whole.partitions.left.reader(spill.morsel()), PartitionWriter::new(spill, 1));
        Box::new(Self { whole, partitioner, build_side, rows, writer, left_parts: None })
    }
}

impl Job for Repartition {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let (spill, spec) = (context.spill, &self.whole.spec);
        let side = if self.left_parts.is_none() { Side::Left } else { Side::Right };
        if let Some(batch) = self.rows.next(spill)? {
            // Rows that stay in memory are dropped: without a key, they are needed only as unmatched rows.
            let keyless =
                if spec.policy.keep[side].emits(false) { Destination::Spread } else { Destination::Memory };
            let rows = self.partitioner.partition(
                spill,
                &batch,
                (side, &spec.keys[side]),
                &self.partitioner.identity(),
                keyless,
            )?;
            return self.writer.add(&batch, &rows).map(|()| JobStep::Continue);
        }
        let Some(left) = self.left_parts.take() else {
            self.left_parts = Some(self.writer.finish()?);
            self.rows = self.whole.partitions.right.reader(spill.morsel());
            return Ok(JobStep::Continue);
        };
        let (mut parts, round) = (Both { left, right: self.writer.finish()? }, self.whole.round + 1);
        spill.metrics.record(|stats| {
            stats.spilled_partitions += self.partitioner.partitions() as u64;
            stats.spill_rounds = stats.spill_rounds.max(round as u64 + 1);
        });
        let restore = |part: usize| -> Box<dyn Job> {
            let partitions = Both::from_fn(|side| parts[side].take(part));
            // A part that kept nearly all rows has a hot key, which no hash will split.
            let has_shrunk =
                partitions[self.build_side].rows < self.whole.partitions[self.build_side].rows * 15 / 16;
            let fallback = if has_shrunk { Fallback::Repartition } else { Fallback::Deduplicate };
            Box::new(Restore { spec: spec.clone(), partitions, round, fallback })
        };
        Ok(JobStep::Done((0..self.partitioner.partitions()).map(restore).collect()))
    }
}

/// Keeps one row for each key in each morsel of a side whose keys alone matter. A hot key then shrinks to
/// almost nothing, where a join in chunks would read its every row once for each chunk.
pub(super) struct Deduplicate {
    whole: Restore,
    side: Side,
    types: KeyTypes,
    rows: BlockReader,
    writer: BlockWriter,
    distinct: Vec<SpillBlock>,
}

impl Deduplicate {
    pub fn job(spill: &Arc<SpillContext>, whole: Restore, side: Side, types: KeyTypes) -> Box<dyn Job> {
        let rows = whole.partitions[side].reader(spill.join_morsel());
        Box::new(Self { whole, side, types, rows, writer: BlockWriter::new(spill), distinct: Vec::new() })
    }
}

impl Job for Deduplicate {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let Some(batch) = self.rows.next(context.spill)? else {
            let smaller = self.whole.with(self.side, self.distinct.drain(..).collect());
            return Ok(JobStep::Become(Box::new(Restore { fallback: Fallback::Chunks, ..smaller })));
        };
        let keys = self.types.conform(&batch, &self.whole.spec.keys[self.side], self.side)?;
        let encoded = RowFormat::new(keys.iter().map(|key| key.values.as_ref()), batch.num_rows());
        let in_range =
            |row| keys.iter().all(|key| key.out_of_range.as_ref().is_none_or(|mask| !mask.value(row)));
        let mut seen = HashSet::new();
        let rows = (0..batch.num_rows()).filter(|&row| in_range(row) && seen.insert(encoded.row(row)));
        let rows: Vec<u32> = rows.map(|row| row as u32).collect();
        if !rows.is_empty() {
            self.writer.write(&select(&batch, &rows, context.spill.pool())?, &mut self.distinct)?;
        }
        Ok(JobStep::Continue)
    }
}
