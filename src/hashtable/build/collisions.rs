//! Checks that each run holds one key, so that a lookup need only compare the first row.
//!
//! Different long keys almost never have one 64-bit hash. Where they do, their run is sorted by key.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::fill::Filled;
use super::{AfterRound, Round, into_inner};
use crate::Result;
use crate::hashtable::Run;
use crate::hashtable::bucket::slots;

struct Check {
    filled: Filled,
    has_collisions: AtomicBool,
}

pub(super) fn start(filled: Filled) -> AfterRound {
    AfterRound::Round(Arc::new(Check { filled, has_collisions: false.into() }))
}

impl Round for Check {
    fn tasks(&self) -> usize {
        self.filled.statistics.partitions
    }

    fn run(&self, partition: usize) -> Result<()> {
        let Filled { input, buckets, runs, .. } = &self.filled;
        // SAFETY: every row of a run holds a key, and the table's batches are still alive.
        let compare = |a: &[u8], b: &[u8]| unsafe { input.build.key_layout.compare_rows(a, b) };
        let buckets = buckets.of_partition(partition).iter();
        let values = buckets.flat_map(|bucket| (0..slots(size_of::<Run>())).map(|slot| bucket.value(slot)));
        for rows in values.map(|value| Run(u64::from_ne_bytes(value)).rows()).filter(|rows| rows.len() > 1) {
            // SAFETY: runs do not overlap, and those of a partition have one task.
            let bytes = unsafe { runs.block.part::<u8>(rows.start * runs.stride..rows.end * runs.stride) };
            let (first, rest) = bytes.split_at(runs.stride);
            if rest.chunks_exact(runs.stride).any(|row| compare(first, row).is_ne()) {
                let mut sorted: Vec<&[u8]> = bytes.chunks_exact(runs.stride).collect();
                sorted.sort_by(|a, b| compare(a, b));
                let sorted = sorted.concat();
                bytes.copy_from_slice(&sorted);
                self.has_collisions.store(true, Relaxed);
            }
        }
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { filled, has_collisions } = into_inner(self);
        Ok(filled.finish(has_collisions.into_inner()))
    }
}
