//! Splits rows by their high hash bits. Each task does so within a region of its own, with no lock.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Next, Round, Surveyed, fill, sole, stages};
use crate::Result;
use crate::key::KeyScratch;
use crate::raw::PickedMut;
use crate::simd::{STAGE, prefetch, vectorized};
use crate::table::Rows;
use crate::table::bucket::partition_of;

/// This many keys make half a mebibyte of buckets, which L2 holds while they are filled.
const ROWS_PER_PARTITION: usize = 12 * STAGE;
/// More would make each task's share of a partition too short to stream.
const MOST_PARTITIONS: usize = 4096;
const LEAST_ROWS_PER_SEGMENT: usize = 64;
/// An entry is a hash followed by a row.
pub(super) const HASH_BYTES: usize = 8;

/// Every row as an entry, in segments: one for each task and partition.
pub(super) struct Entries {
    pub rows: Rows,
    pub partition_bits: u32,
    /// For each task, where each of its segments starts and the last one ends.
    pub bounds: Vec<Vec<u32>>,
}

impl Entries {
    pub fn partitions(&self) -> usize {
        1 << self.partition_bits
    }

    /// The entries of a partition from some of the tasks, in input order.
    pub fn segments(
        &self,
        partition: usize,
        tasks: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + Clone + '_ {
        self.bounds[tasks]
            .iter()
            .map(move |bounds| bounds[partition] as usize..bounds[partition + 1] as usize)
    }

    pub fn all_segments(&self, partition: usize) -> impl Iterator<Item = Range<usize>> + Clone + '_ {
        self.segments(partition, 0..self.bounds.len())
    }

    /// Calls `visit(number, hash, row)` for each entry of `segments`, until it fails.
    #[inline(always)]
    pub fn try_for_each<E>(
        &self,
        segments: impl Iterator<Item = Range<usize>>,
        mut visit: impl FnMut(usize, u64, &[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (words, stride) = (self.rows.block.values::<u64>(), self.rows.stride / 8);

        let mut segments = segments.peekable();
        while let Some(segment) = segments.next() {
            // Segments are too short for the hardware to prefetch.
            let next = segments.peek().map_or(0, |next| next.start);
            let entries = words[segment.start * stride..segment.end * stride].chunks_exact(stride);
            for ((entry, number), upcoming) in entries.zip(segment).zip(next..) {
                prefetch(words.as_ptr().wrapping_add(upcoming * stride));
                visit(number, entry[0], &entry[1..])?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn for_each(
        &self,
        segments: impl Iterator<Item = Range<usize>>,
        mut visit: impl FnMut(usize, u64, &[u64]),
    ) {
        let Ok(()) = self.try_for_each::<std::convert::Infallible>(
            segments,
            #[inline(always)]
            |number, hash, row| {
                visit(number, hash, row);
                Ok(())
            },
        );
    }
}

struct Scatter {
    surveyed: Surveyed,
    rows: Rows,
    partition_bits: u32,
    groups: Vec<(Range<usize>, OnceLock<Vec<u32>>)>,
}

pub(super) fn start(surveyed: Surveyed) -> Result<Next> {
    let request = &surveyed.request;
    let fitting = surveyed.row_count.div_ceil(ROWS_PER_PARTITION).next_power_of_two().min(MOST_PARTITIONS);
    // Each partition takes some memory, so there are never many more of them than rows.
    let most = (surveyed.row_count / 16).next_power_of_two();
    let partitions =
        if request.constant_hash { 1 } else { request.partitions.map_or(fitting, |asked| asked.min(most)) };
    let groups = surveyed.groups(partitions * LEAST_ROWS_PER_SEGMENT);
    let groups = groups.into_iter().map(|group| (group, OnceLock::new())).collect();
    let rows = surveyed.rows(HASH_BYTES)?;
    Ok(Next::Round(Arc::new(Scatter { surveyed, rows, partition_bits: partitions.ilog2(), groups })))
}

impl Round for Scatter {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let Self { surveyed, rows, partition_bits, .. } = self;
        let (group, out) = &self.groups[task];
        let (level, first) = (surveyed.request.level, surveyed.kept[group.start].first);
        let len: usize = surveyed.keys[group.clone()].iter().map(|keys| keys.rows).sum();
        // Rows that can match nothing go to one more partition, which gets no buckets.
        let unusable = 1u16 << partition_bits;
        let (mut hashes, mut partitions) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut cursors = vec![0u32; usize::from(unusable) + 1];
        let mut stage = [0; STAGE];
        surveyed.for_each_stage(group.clone(), &mut |keys| {
            let done = hashes.len();
            vectorized!(level, _ => {
                keys.hash(&mut stage);
                hashes.extend_from_slice(&stage[..keys.usable.len()]);
                partitions.extend(stage.iter().zip(keys.usable).map(|(&hash, &usable)| {
                    if usable == 0 { unusable } else { partition_of(hash, *partition_bits) as u16 }
                }));
            });
            partitions[done..].iter().for_each(|&partition| cursors[usize::from(partition)] += 1);
        });
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
        out.get_or_init(|| cursors.iter().map(|start| first as u32 + start).collect());

        let bytes = first * rows.stride..(first + len) * rows.stride;

        // SAFETY: the groups' rows do not overlap, and each group has one task.
        let region = unsafe { rows.block.part::<u8>(bytes) };
        let (mut scratch, mut places, mut done) = (KeyScratch::default(), [0; STAGE], 0);
        for batch in group.clone() {
            let (keys, write) = (&surveyed.keys[batch], surveyed.writer(batch));
            for range in stages(keys.rows) {
                let (places, stage) = (&mut places[..range.len()], done..done + range.len());
                for (place, &partition) in places.iter_mut().zip(&partitions[stage.clone()]) {
                    let cursor = &mut cursors[usize::from(partition)];
                    *place = std::mem::replace(cursor, *cursor + 1);
                }
                done = stage.end;
                PickedMut::new(region, rows.stride, 0, places).fill(0, hashes[stage].iter().copied());
                let mut picked = PickedMut::new(region, rows.stride, HASH_BYTES, places);
                if !surveyed.key_layout.is_exact() {
                    surveyed.key_layout.encode(level, keys, range.clone(), &mut scratch).store(&mut picked);
                }
                write(range, &mut picked);
            }
        }
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { surveyed, rows, partition_bits, groups } = sole(self);
        let bounds = groups.into_iter().filter_map(|(_, bounds)| bounds.into_inner()).collect();
        fill::start(surveyed, Entries { rows, partition_bits, bounds })
    }
}
