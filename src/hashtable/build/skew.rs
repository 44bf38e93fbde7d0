//! Splits a partition that hot keys made oversized into segments, for several workers.
//!
//! It has no more distinct keys than any other. So each segment counts its rows by key, one worker
//! puts the few counts into the buckets, and each segment then copies its rows to their runs.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fill::{self, Filled, PartitionedRows};
use super::{AfterRound, Round, group, into_inner};
use crate::Result;
use crate::simd::VECTOR_SIZE;

const SEGMENT_ROWS: usize = 128 * VECTOR_SIZE;

/// The rows of one key in one segment.
#[derive(Default)]
pub(super) struct KeyCount {
    pub rows: u32,
    /// Where the next of them goes.
    pub place: u32,
}

pub(super) struct Segment {
    partition: usize,
    /// The scatter tasks whose rows it has.
    tasks: Range<usize>,
    pub keys: Mutex<HashMap<u64, KeyCount, BuildHasherDefault<Rotate>>>,
}

/// The keys are hashes already. All of a partition have the same high bits, which `HashMap` needs to differ,
/// so the low bits are rotated there.
#[derive(Default)]
pub(super) struct Rotate(u64);

impl Hasher for Rotate {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("only `u64`s are hashed");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash.rotate_right(8);
    }
}

pub(super) fn segments_of(segments: &[Segment], partition: usize) -> &[Segment] {
    let bound = |partition| segments.partition_point(|segment| segment.partition < partition);
    &segments[bound(partition)..bound(partition + 1)]
}

pub(super) fn count(mut input: PartitionedRows) -> Result<AfterRound> {
    let partitions = input.entries.partitions();
    let oversized = (2 * SEGMENT_ROWS).max(4 * input.starts[partitions] / partitions);
    for partition in 0..partitions {
        if input.rows_of(partition).len() > oversized {
            let groups =
                group(input.entries.all_segments(partition).map(|segment| segment.len()), SEGMENT_ROWS);
            input.segments.extend(groups.into_iter().map(|tasks| Segment {
                partition,
                tasks,
                keys: Mutex::default(),
            }));
        }
    }
    if input.segments.is_empty() {
        fill::first_try(input)
    } else {
        Ok(AfterRound::Round(Arc::new(CountKeys(input))))
    }
}

struct CountKeys(PartitionedRows);

impl Round for CountKeys {
    fn tasks(&self) -> usize {
        self.0.segments.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (entries, segment) = (&self.0.entries, &self.0.segments[task]);
        let mut keys = segment.keys.lock();
        let rows = entries.segments(segment.partition, segment.tasks.clone());
        entries.for_each(rows, |hash, _| keys.entry(hash).or_default().rows += 1);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        fill::first_try(into_inner(self).0)
    }
}

pub(super) fn place(filled: Filled) -> AfterRound {
    if filled.input.segments.is_empty() {
        filled.placed()
    } else {
        AfterRound::Round(Arc::new(PlaceSegments(filled)))
    }
}

struct PlaceSegments(Filled);

impl Round for PlaceSegments {
    fn tasks(&self) -> usize {
        self.0.input.segments.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let Filled { input: PartitionedRows { entries, segments, .. }, runs, .. } = &self.0;
        let (segment, mut keys) = (&segments[task], segments[task].keys.lock());
        let next_place = |hash| {
            let place = &mut keys.entry(hash).or_default().place;
            std::mem::replace(place, *place + 1)
        };
        // SAFETY: filling gave each key count as many places as it has rows, apart from all others.
        unsafe {
            entries.copy_rows(entries.segments(segment.partition, segment.tasks.clone()), runs, next_place)
        };
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        Ok(into_inner(self).0.placed())
    }
}
