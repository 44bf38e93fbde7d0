//! Fills each partition's buckets. One worker has a partition to itself, so there are no atomics.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::entries::Entries;
use super::estimate::SizeEstimate;
use super::skew::{self, Segment};
use super::{AfterRound, BuildInput, Round, collisions, group, into_inner};
use crate::Result;
use crate::array::read;
use crate::hashtable::bloom::BucketFilter;
use crate::hashtable::bucket::{Bucket, Buckets, with_value_bytes};
use crate::hashtable::chains::{Chains, FillError};
use crate::hashtable::{Index, RowBlock, Run, TableKind, TableStatistics};
use crate::memory::Block;
use crate::simd::{Simd, VECTOR_SIZE, vectorized};

/// The partitions, ready to be filled.
pub(super) struct PartitionedRows {
    pub build: BuildInput,
    pub entries: Entries,
    /// Where each partition's rows start among all, and the last one's end.
    pub starts: Vec<usize>,
    /// The segments of oversized partitions, in order.
    pub segments: Vec<Segment>,
}

impl PartitionedRows {
    pub fn rows_of(&self, partition: usize) -> Range<usize> {
        self.starts[partition]..self.starts[partition + 1]
    }
}

pub(super) fn start(build: BuildInput, entries: Entries) -> Result<AfterRound> {
    let mut starts = vec![0; entries.partitions() + 1];
    for bounds in &entries.bounds {
        starts.iter_mut().zip(bounds).for_each(|(start, bound)| *start += (bound - bounds[0]) as usize);
    }
    skew::count(PartitionedRows { build, entries, starts, segments: Vec::new() })
}

/// If the rows prove the first estimate wrong, [`Fill`] starts over.
pub(super) fn first_try(input: PartitionedRows) -> Result<AfterRound> {
    let estimate = SizeEstimate::first(&input);
    Fill::start(input, estimate)
}

struct Fill {
    input: PartitionedRows,
    estimate: SizeEstimate,
    kind: TableKind,
    buckets: Buckets,
    runs: RowBlock,
    groups: Vec<Range<usize>>,
    statistics: Mutex<TableStatistics>,
    met_duplicate: AtomicBool,
    crowded: AtomicBool,
}

/// A task's room for counting the rows of each key.
#[derive(Default)]
struct Counts {
    /// For each slot, its rows; and later where the next of them goes.
    by_slot: Vec<u32>,
    /// The slot of each entry or key count.
    slots: Vec<u32>,
}

impl Fill {
    fn start(input: PartitionedRows, estimate: SizeEstimate) -> Result<AfterRound> {
        let (kind, PartitionedRows { build, entries, .. }) = (estimate.table_kind(&input), &input);
        let (value_bytes, partitions) = (kind.value_bytes(&build.layout), entries.partitions());
        let geometry = estimate.geometry(&input, value_bytes);
        let block = Block::zeroed(&build.config.budget, geometry.bucket_count() * size_of::<Bucket>())?;
        let runs = build.rows(kind == TableKind::Runs)?;
        // Tasks span several huge pages where they can, so that two seldom fault the same one in.
        let rows_per_task =
            (build.row_count / (4 * build.config.threads)).clamp(VECTOR_SIZE, 512 * VECTOR_SIZE);
        let sizes = || (0..partitions).map(|partition| input.rows_of(partition).len());
        let largest_partition = sizes().max().unwrap_or(0);
        let statistics = TableStatistics {
            partitions,
            largest_partition,
            keyed_rows: input.starts[partitions],
            ..TableStatistics::default()
        };
        Ok(AfterRound::Round(Arc::new(Self {
            groups: group(sizes(), rows_per_task),
            input,
            estimate,
            kind,
            buckets: Buckets { block, geometry, value_bytes },
            runs,
            statistics: statistics.into(),
            met_duplicate: false.into(),
            crowded: false.into(),
        })))
    }

    #[inline(always)]
    fn fill<S: Simd, const VALUE: usize>(
        &self,
        simd: S,
        partition: usize,
        counts: &mut Counts,
        found: &mut TableStatistics,
    ) -> Result<(), FillError> {
        let (geometry, entries) = (self.buckets.geometry, &self.input.entries);
        let len = geometry.per_partition as usize;
        // SAFETY: the partitions' buckets do not overlap, and each partition has one task.
        let buckets = unsafe { self.buckets.block.part(partition * len..(partition + 1) * len) };
        let mut chains = Chains::<VALUE>::new(buckets, geometry);
        // Only sets and runs can have repeated keys. Saying so spares compiling this for other widths.
        if matches!(VALUE, 0 | 8) && self.estimate.repeats {
            self.count(simd, partition, &mut chains, counts)?;
            found.longest_run =
                found.longest_run.max(counts.by_slot.iter().copied().fold(0, u32::max) as usize);
            if self.kind == TableKind::Runs {
                self.make_runs(partition, &mut chains, counts);
            }
        } else {
            let segments = entries.all_segments(partition);
            entries.try_for_each(
                segments,
                #[inline(always)]
                |hash, tail| chains.add(simd, hash, read(tail, 0)),
            )?;
            found.longest_run = found.longest_run.max(self.input.rows_of(partition).len().min(1));
        }
        if partition == 0 {
            chains.close();
        }
        debug_assert!(chains.distinct() <= self.input.rows_of(partition).len());
        found.distinct += chains.distinct();
        found.longest_chain = found.longest_chain.max(chains.longest_chain);
        Ok(())
    }

    /// Adds each key once, and counts its rows.
    #[inline(always)]
    fn count<S: Simd, const VALUE: usize>(
        &self,
        simd: S,
        partition: usize,
        chains: &mut Chains<VALUE>,
        Counts { by_slot, slots }: &mut Counts,
    ) -> Result<(), FillError> {
        let (entries, oversized) = (&self.input.entries, skew::segments_of(&self.input.segments, partition));
        by_slot.clear();
        by_slot.resize(chains.slot_count(), 0);
        if oversized.is_empty() {
            slots.resize(self.input.rows_of(partition).len(), 0);
            let mut noted = slots.iter_mut();
            entries.try_for_each(
                entries.all_segments(partition),
                #[inline(always)]
                |hash, _| {
                    *noted.next().expect("one for each entry") = chains.slot(simd, hash)? as u32;
                    Ok(())
                },
            )?;
            slots.iter().for_each(|&slot| by_slot[slot as usize] += 1);
            return Ok(());
        }
        slots.clear();
        for segment in oversized {
            for (&hash, key_count) in segment.keys.lock().iter() {
                let slot = chains.slot(simd, hash)?;
                by_slot[slot] += key_count.rows;
                slots.push(slot as u32);
            }
        }
        Ok(())
    }

    /// Turns each count into a run, and gives each row or key count its place in it.
    #[inline(always)]
    fn make_runs<const VALUE: usize>(
        &self,
        partition: usize,
        chains: &mut Chains<VALUE>,
        counts: &mut Counts,
    ) {
        let (entries, oversized) = (&self.input.entries, skew::segments_of(&self.input.segments, partition));
        let mut next_run = self.input.starts[partition] as u32;
        chains.set_values(
            &mut counts.by_slot,
            #[inline(always)]
            |count| {
                let run = Run::new(next_run, std::mem::replace(count, next_run));
                next_run += run.len();
                read(bytemuck::bytes_of(&run), 0)
            },
        );
        let mut slots = counts.slots.iter();
        let mut claim = |rows: u32| {
            let cursor = &mut counts.by_slot[*slots.next().expect("one for each that was counted") as usize];
            std::mem::replace(cursor, *cursor + rows)
        };
        if oversized.is_empty() {
            // SAFETY: these runs lie within the partition's rows, and each partition has one task.
            unsafe { entries.copy_rows(entries.all_segments(partition), &self.runs, |_| claim(1)) };
        }
        for segment in oversized {
            segment.keys.lock().values_mut().for_each(|key_count| key_count.place = claim(key_count.rows));
        }
    }
}

impl Round for Fill {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (mut counts, mut found) = (Counts::default(), TableStatistics::default());
        for partition in self.groups[task].clone() {
            if self.met_duplicate.load(Relaxed) || self.crowded.load(Relaxed) {
                break;
            }
            let filled = with_value_bytes!(VALUE = self.buckets.value_bytes => {
                vectorized!(self.input.build.config.level, simd => {
                    self.fill::<_, VALUE>(simd, partition, &mut counts, &mut found)
                })
            });
            match filled {
                Ok(()) => {}
                Err(FillError::Duplicate) => self.met_duplicate.store(true, Relaxed),
                Err(FillError::Crowded) => self.crowded.store(true, Relaxed),
            }
        }
        let mut statistics = self.statistics.lock();
        statistics.distinct += found.distinct;
        statistics.longest_run = statistics.longest_run.max(found.longest_run);
        statistics.longest_chain = statistics.longest_chain.max(found.longest_chain);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { input, estimate, kind, buckets, runs, statistics, met_duplicate, crowded, .. } =
            into_inner(self);
        let (met_duplicate, crowded) = (met_duplicate.into_inner(), crowded.into_inner());
        if met_duplicate || crowded {
            drop((buckets, runs));
            return Self::start(input, estimate.corrected(met_duplicate, crowded, statistics.into_inner()));
        }
        let filled = Filled { input, kind, buckets, runs, statistics: statistics.into_inner() };
        Ok(if kind == TableKind::Runs { skew::place(filled) } else { filled.finish(false) })
    }
}

/// A table whose buckets are complete.
pub(super) struct Filled {
    pub input: PartitionedRows,
    pub buckets: Buckets,
    pub runs: RowBlock,
    pub statistics: TableStatistics,
    kind: TableKind,
}

impl Filled {
    /// What follows once every run has its rows.
    pub fn placed(self) -> AfterRound {
        let may_collide = !self.input.build.key_layout.is_exact() && self.statistics.longest_run > 1;
        if may_collide { collisions::start(self) } else { self.finish(false) }
    }

    pub fn finish(self, has_collisions: bool) -> AfterRound {
        let Self { input: PartitionedRows { build, entries, .. }, buckets, runs, statistics, kind } = self;
        let bloom = BucketFilter::new(build.config.budget.clone());
        let rows = entries.wide_rows.filter(|_| kind == TableKind::Unique).unwrap_or(runs);
        let mut table = build.into_table(Index::Buckets(buckets, bloom), rows, kind, statistics);
        table.has_collisions = has_collisions;
        AfterRound::Table(table)
    }
}
