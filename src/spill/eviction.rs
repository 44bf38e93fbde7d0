//! Frees part of a sealed table for a host: some partitions go to disk, and the rest become a smaller table.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::block::BlockWriter;
use super::codec::copy_rows;
use super::contents::{Eviction, SpilledBuild, TableContents};
use super::context::SpillContext;
use super::partitioner::{Destination, Partitioner};
use super::victims;
use crate::Result;
use crate::array::batches::{Morsel, byte_size};
use crate::hashtable::{BuildBatch, TableBuilder, TableConfig};
use crate::memory::Reservation;
use crate::plan::Projection;

/// The steps in which a table that has not spilled before can shrink.
const PARTITIONS: usize = 128;
/// The share of its memory that the smaller table aims for, since the partitions' sizes are sampled.
const FILL: f64 = 0.98;

pub(crate) struct Evictor<'a> {
    pub spill: &'a Arc<SpillContext>,
    /// For the smaller table.
    pub config: &'a TableConfig,
    /// Set if rows need their numbers once they are split, to find their order again.
    pub numbering: Option<&'a Projection>,
    /// It is asked between batches, and ends the work with its error.
    pub check: &'a dyn Fn() -> Result<()>,
}

/// Partitions that are written to disk, but still in the table too.
pub(crate) struct WrittenPartitions {
    spilled: SpilledBuild,
    /// For each batch of the table, the rows that stay.
    staying: Vec<Vec<u32>>,
    /// Beyond what the old table has, since making a table takes more than keeping it.
    reservation: Reservation,
}

impl Evictor<'_> {
    fn numbered(&self, batch: &RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let morsel = Morsel { batch: batch.clone(), first_row };
        Ok(if let Some(projection) = self.numbering { projection.with_row_numbers(morsel)? } else { morsel }
            .batch)
    }

    fn cost(&self, contents: &TableContents) -> usize {
        let batches = contents.resident.batches.iter().map(|it| byte_size(&it.batch));
        self.config.cost(contents.resident.row_count, batches.sum())
    }

    /// The first step, during which probes go on: writes partitions that take about `bytes` in the table.
    pub fn write(&self, contents: &TableContents, bytes: usize) -> Result<WrittenPartitions> {
        let (spill, table) = (self.spill, &contents.resident);
        let (held, cost) = (table.reserved_bytes() as f64, self.cost(contents) as f64);
        let wanted = (1.0 - bytes as f64 / held).max(0.0);
        let more = (wanted * cost - held).max(0.0) as usize;
        let reservation = spill.budget.reserve_up_to(more, more / 8);
        let staying_share = wanted.min(FILL * (held + reservation.bytes() as f64) / cost);

        let mut spilled = contents.spilled.as_deref().cloned().unwrap_or_else(|| {
            let partitioner = Partitioner::new(spill, self.config.types.clone(), PARTITIONS, 0);
            let destinations = vec![Destination::Memory; partitioner.partitions()];
            SpilledBuild { partitioner, destinations, partitions: Vec::new(), evictions: Vec::new() }
        });
        let batches: Vec<&RecordBatch> = table.batches.iter().map(|it| &it.batch).collect();
        let sample = victims::sample(spill, &spilled.partitioner, self.config, &batches)?;
        let mut after = spilled.destinations.clone();
        victims::evict(&mut after, &sample, staying_share);
        let evicted: Vec<usize> =
            (0..after.len()).filter(|&at| after[at] != spilled.destinations[at]).collect();
        let partition = *evicted.first().expect("a table with rows has a partition in memory");
        let target = Destination::Partition(partition as u16);
        // The table has no rows of partitions that are on disk, but for those without a key, which are spread.
        let destinations: Vec<_> =
            after.iter().map(|&to| if to == Destination::Memory { to } else { target }).collect();
        evicted.iter().for_each(|&at| spilled.destinations[at] = target);

        let (mut writer, mut blocks, mut ordinals, mut staying) =
            (BlockWriter::new(spill), Vec::new(), Vec::new(), Vec::new());
        for (BuildBatch { batch, first, .. }, &first_row) in table.batches.iter().zip(&*contents.first_rows) {
            (self.check)()?;
            let (batch, keys) = (self.numbered(batch, first_row)?, (self.config.side, &self.config.keys[..]));
            let rows =
                spilled.partitioner.partition(spill, &batch, keys, &destinations, Destination::Spread)?;
            for (_, leaving) in rows.lists() {
                writer
                    .write_each(&batch, &[leaving])?
                    .into_iter()
                    .try_for_each(|it| writer.append(it, &mut blocks))?;
                ordinals.extend(leaving.iter().map(|&row| sealed_ordinal(contents, first + row as usize)));
            }
            staying.push(rows.staying_rows().to_vec());
        }
        let ordinals = (ordinals.len() < contents.sealed_rows).then(|| ordinals.into());
        spilled.evictions.push(Eviction { partition, rows: blocks.into_iter().collect(), ordinals });
        Ok(WrittenPartitions { spilled, staying, reservation })
    }

    /// The second step: makes the smaller table. Also returns the bytes that are free now, which are none if a
    /// lane is still in the middle of a morsel. The old table is then freed when that ends.
    pub fn shrink(&self, old: TableContents, written: WrittenPartitions) -> Result<(TableContents, usize)> {
        let WrittenPartitions { spilled, staying, mut reservation } = written;
        let rows = old.resident.batches.iter().zip(&staying);
        let ordinals =
            rows.flat_map(|(it, rows)| rows.iter().map(|&row| sealed_ordinal(&old, it.first + row as usize)));
        let ordinals: Vec<u32> = ordinals.collect();
        let needed =
            (self.cost(&old) as f64 * ordinals.len() as f64 / old.resident.row_count as f64) as usize;
        if Arc::strong_count(&old.resident) > 1
            && !reservation.try_grow(needed.saturating_sub(reservation.bytes()))
        {
            // There is no room for both tables, so all rows go.
            return self.shrink(old.clone(), self.write(&old, usize::MAX)?);
        }
        let (held, batches) = match Arc::try_unwrap(old.resident) {
            Ok(table) => {
                let held = table.reserved_bytes();
                let (batches, of_table) = table.into_batches();
                reservation.merge(of_table);
                (held, batches)
            }
            Err(shared) => (0, shared.batches.clone()),
        };
        let (mut copies, mut first_rows) = (Vec::new(), Vec::new());
        for ((BuildBatch { batch, memory, .. }, rows), &first_row) in
            batches.into_iter().zip(staying).zip(&*old.first_rows)
        {
            if !rows.is_empty() {
                copies.push(copy_rows(&self.numbered(&batch, first_row)?, &rows, self.spill.pool())?);
                first_rows.push(first_row);
            }
            Arc::into_inner(memory).into_iter().for_each(|(_, of_batch)| reservation.merge(of_batch));
        }
        let resident = TableBuilder::new(self.config.clone(), copies, reservation).finish()?;
        let freed = held.saturating_sub(resident.reserved_bytes());
        let contents = TableContents {
            resident: resident.into(),
            first_rows: first_rows.into(),
            sealed_rows: old.sealed_rows,
            ordinals: Some(ordinals.into()),
            spilled: Some(spilled.into()),
        };
        Ok((contents, freed))
    }
}

fn sealed_ordinal(contents: &TableContents, ordinal: usize) -> u32 {
    contents.ordinals.as_ref().map_or(ordinal as u32, |ordinals| ordinals[ordinal])
}
