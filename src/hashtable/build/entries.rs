//! Rows on their way into buckets.
//!
//! An *entry* is a hash and a *tail*: the row if it fits in a bucket, else its ordinal. Wide rows are thus
//! written once, in input order.

use std::ops::Range;

use crate::array::read;
use crate::hashtable::RowBlock;
use crate::hashtable::bucket::{MAX_VALUE_BYTES, with_value_bytes};
use crate::memory::Block;
use crate::simd::prefetch;

pub(super) const HASH_BYTES: usize = 8;

/// Every row's entry, in segments: one for each task and partition.
pub(super) struct Entries {
    pub block: Block,
    pub tail_bytes: usize,
    /// The rows by ordinal, unless they are the tails.
    pub wide_rows: Option<RowBlock>,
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

    /// Calls `visit(hash, tail)` for each entry of `segments`, until it fails.
    #[inline(always)]
    pub fn try_for_each<E>(
        &self,
        segments: impl Iterator<Item = Range<usize>>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (bytes, stride) = (self.block.values::<u8>(), HASH_BYTES + self.tail_bytes.min(MAX_VALUE_BYTES));
        // Segments are too short for the hardware to prefetch, so the one after the next is prefetched here.
        let mut segments = segments.fuse();
        let mut window = [segments.next(), segments.next(), segments.next()];
        while let [Some(segment), next, after] = window {
            let mut next_keys = bytes.as_ptr().wrapping_add(stride * after.as_ref().map_or(0, |it| it.start));
            let mut rest = &bytes[segment.start * stride..segment.end * stride];
            while let Some(entry) = rest.split_off(..stride) {
                prefetch(next_keys);
                next_keys = next_keys.wrapping_add(stride);
                visit(read(entry, 0), &entry[HASH_BYTES..])?;
            }
            window = [next, after, segments.next()];
        }
        Ok(())
    }

    #[inline(always)]
    pub fn for_each(&self, segments: impl Iterator<Item = Range<usize>>, mut visit: impl FnMut(u64, &[u8])) {
        let Ok(()) = self.try_for_each::<std::convert::Infallible>(
            segments,
            #[inline(always)]
            |hash, tail| {
                visit(hash, tail);
                Ok(())
            },
        );
    }

    /// Copies each entry's row to the row of `runs` that `place` names for its hash.
    ///
    /// # Safety
    /// No other task may reach those rows meanwhile.
    #[inline(always)]
    pub unsafe fn copy_rows(
        &self,
        segments: impl Iterator<Item = Range<usize>>,
        runs: &RowBlock,
        mut place: impl FnMut(u64) -> u32,
    ) {
        // SAFETY: the caller vouches for the row.
        let row = |place: u32, len: usize| unsafe {
            runs.block.part(place as usize * len..(place as usize + 1) * len)
        };
        let Some(wide) = self.wide_rows.as_ref().map(RowBlock::store) else {
            return with_value_bytes!(TAIL = self.tail_bytes => self.for_each(segments, #[inline(always)] |hash, tail| {
                row(place(hash), TAIL).copy_from_slice(&tail[..TAIL]);
            }));
        };
        let (mut ordinals, mut places) = (Vec::new(), Vec::new());
        self.for_each(segments, |hash, tail| {
            ordinals.push(read(tail, 0));
            places.push(place(hash));
        });
        for (from, &place) in wide.pick(&ordinals).iter_ahead(64).zip(&places) {
            row(place, from.len()).copy_from_slice(from);
        }
    }
}
