//! A blocked Bloom filter: each key sets three bits of one 32-bit word.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use fearless_simd::prelude::*;
use fearless_simd::{u32x8, u64x8};

use super::bucket::{Buckets, slots};
use crate::Result;
use crate::memory::{Atomics, Budget};
use crate::simd::{Level, vectorized};

/// Where a hash has the numbers of its three bits. Buckets and their tags use other bits.
const BIT_SHIFTS: [u32; 3] = [3, 8, 13];

#[inline(always)]
fn bits(hash: u64) -> u32 {
    let bit = |at: usize| 1 << (hash as u32 >> BIT_SHIFTS[at] & 31);
    bit(0) | bit(1) | bit(2)
}

/// The caller picks each key's word, by the high bits of its hash. Each word has one writer.
pub(crate) struct BloomFilter {
    pub(super) words: Atomics<AtomicU32>,
}

impl BloomFilter {
    pub fn new(budget: &Arc<Budget>, words: usize) -> Result<Self> {
        Ok(Self { words: Atomics::zeroed(budget, words)? })
    }

    /// A word for `hash`, for a caller that has no bucket to go by.
    #[inline(always)]
    pub fn word_of(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.words.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    pub fn insert(&self, word: usize, hash: u64) {
        self.words[word].store(self.words[word].load(Relaxed) | bits(hash), Relaxed);
    }

    #[inline(always)]
    pub fn may_contain(&self, word: usize, hash: u64) -> bool {
        Self::word_may_contain(self.words[word].load(Relaxed), hash)
    }

    /// As `may_contain`, for a word that is loaded already.
    #[inline(always)]
    pub(super) fn word_may_contain(word: u32, hash: u64) -> bool {
        bits(hash) & !word == 0
    }
}

/// The filter in front of a table's buckets. It has a word for each, so a lookup finds both from one number.
/// It pays only when most lookups miss, so lanes make it, a few partitions each, once they see that.
pub(super) struct BucketFilter {
    budget: Arc<Budget>,
    /// `None` inside if the system had no memory for it.
    filter: OnceLock<Option<BloomFilter>>,
    claimed: AtomicUsize,
    filled: AtomicUsize,
}

impl BucketFilter {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, filter: OnceLock::new(), claimed: 0.into(), filled: 0.into() }
    }

    /// The finished filter. Until it is finished, each call adds some partitions to it.
    pub fn get_or_grow(&self, level: Level, buckets: &Buckets) -> Option<&BloomFilter> {
        const PARTITIONS_PER_CALL: usize = 4;
        let (geometry, partitions) = (buckets.geometry, 1 << buckets.geometry.partition_bits);
        let filter = self.filter.get_or_init(|| BloomFilter::new(&self.budget, geometry.bucket_count()).ok());
        let filter = filter.as_ref()?;
        if self.filled.load(Acquire) == partitions {
            return Some(filter);
        }
        let first = self.claimed.fetch_add(PARTITIONS_PER_CALL, Relaxed);
        for partition in (first..partitions).take(PARTITIONS_PER_CALL) {
            vectorized!(level, simd => fill(simd, buckets, partition, filter));
            self.filled.fetch_add(1, AcqRel);
        }
        None
    }
}

/// Inserts the keys of a partition, a bucket at a time. A free slot holds the hash zero, whose one bit is
/// cheaper to set than to leave out.
#[inline(always)]
fn fill<S: Simd>(simd: S, buckets: &Buckets, partition: usize, filter: &BloomFilter) {
    let (geometry, slots) = (buckets.geometry, slots(buckets.value_bytes));
    let is_key = u32x8::from_fn(simd, |slot| if slot < slots { 1 } else { 0 });
    let (homes, overflow) = buckets.of_partition(partition).split_at(geometry.homes as usize);
    let first_word = partition * geometry.per_partition as usize;
    for (word, bucket) in filter.words[first_word..].iter().zip(homes) {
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
        filter.insert(first_word + geometry.home_in_partition(hash) as usize, hash);
    }
}
