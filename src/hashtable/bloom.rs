//! A Bloom filter in front of the buckets. It pays only when most lookups miss, so lanes make it,
//! a partition at a time, once they see that.
//!
//! It has 32 bits for each bucket. So a lookup finds both from one number, and making it is one sweep.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use fearless_simd::prelude::*;
use fearless_simd::{u32x8, u64x8};

use super::bucket::{Buckets, slots};
use crate::memory::{Atomics, Budget};
use crate::simd::{Level, vectorized};

pub(super) struct Bloom {
    budget: Arc<Budget>,
    /// `None` inside if the system had no memory for it.
    words: OnceLock<Option<Atomics<AtomicU32>>>,
    claimed: AtomicUsize,
    filled: AtomicUsize,
}

/// Where a hash has the numbers of its three bits: where neither the bucket nor the tag looks.
const BIT_SHIFTS: [u32; 3] = [3, 8, 13];

#[inline(always)]
pub(super) fn bits(hash: u64) -> u32 {
    let bit = |at: usize| 1 << (hash as u32 >> BIT_SHIFTS[at] & 31);
    bit(0) | bit(1) | bit(2)
}

impl Bloom {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, words: OnceLock::new(), claimed: 0.into(), filled: 0.into() }
    }

    /// The finished filter's words. Until there are any, each call adds some partitions to it.
    pub fn get_or_grow(&self, level: Level, buckets: &Buckets) -> Option<&[AtomicU32]> {
        const PARTITIONS_PER_CALL: usize = 4;
        let (geometry, partitions) = (buckets.geometry, 1 << buckets.geometry.partition_bits);
        let words = self.words.get_or_init(|| Atomics::zeroed(&self.budget, geometry.bucket_count()).ok());
        let words = words.as_deref()?;
        if self.filled.load(Acquire) == partitions {
            return Some(words);
        }
        let first = self.claimed.fetch_add(PARTITIONS_PER_CALL, Relaxed);
        for partition in (first..partitions).take(PARTITIONS_PER_CALL) {
            let words = &words[partition * geometry.per_partition as usize..];
            vectorized!(level, simd => fill(simd, buckets, partition, words));
            self.filled.fetch_add(1, AcqRel);
        }
        None
    }
}

/// A free slot adds the one bit of the hash zero, which costs less than leaving it out.
#[inline(always)]
fn fill<S: Simd>(simd: S, buckets: &Buckets, partition: usize, words: &[AtomicU32]) {
    let (geometry, slots) = (buckets.geometry, slots(buckets.value_bytes));
    let is_key = u32x8::from_fn(simd, |slot| if slot < slots { 1 } else { 0 });
    let (homes, overflow) = buckets.of_partition(partition).split_at(geometry.homes as usize);
    for (word, bucket) in words.iter().zip(homes) {
        let (first, last) = simd.split_u64x8(u64x8::load_array_ref(simd, &bucket.0));
        let low = simd.narrow_u64x4(first, last);
        let mut all = u32x8::splat(simd, 0);
        for shift in BIT_SHIFTS {
            all |= is_key << (low >> shift & 31);
        }
        let (first, last) = simd.split_u32x8(all);
        let [a, b, c, d] = (first | last).into();
        word.store(a | b | c | d, Relaxed);
    }
    for &hash in overflow.iter().flat_map(|bucket| &bucket.0[..slots]) {
        let word = &words[geometry.home_in_partition(hash) as usize];
        word.store(word.load(Relaxed) | bits(hash), Relaxed);
    }
}
