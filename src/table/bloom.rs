//! A Bloom filter in front of the buckets. It pays only when most lookups miss, so lanes make it,
//! a partition at a time, once they see that.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::bucket::{Buckets, Geometry};
use crate::memory::{Atomics, Budget};

const KEYS_PER_WORD: usize = 8;

pub(super) struct Bloom {
    budget: Arc<Budget>,
    /// Words are divided among partitions as buckets are, so that each has one writer.
    geometry: Geometry,
    /// `None` inside if the system had no memory for it.
    words: OnceLock<Option<Atomics<AtomicU64>>>,
    claimed: AtomicUsize,
    filled: AtomicUsize,
}

/// Three bits in one word, from hash bits that neither the bucket nor the tag takes.
#[inline(always)]
fn bits(hash: u64) -> u64 {
    1 << (hash >> 4 & 63) | 1 << (hash >> 10 & 63) | 1 << (hash >> 16 & 63)
}

impl Bloom {
    pub fn new(budget: Arc<Budget>, partition_bits: u32, keys: usize) -> Self {
        let homes = ((keys / KEYS_PER_WORD) >> partition_bits) as u32 + 1;
        let geometry = Geometry { partition_bits, homes, per_partition: homes };
        Self { budget, geometry, words: OnceLock::new(), claimed: 0.into(), filled: 0.into() }
    }

    /// The finished filter. Until there is one, each call adds some partitions to it.
    pub fn get_or_grow(&self, buckets: &Buckets) -> Option<Filter<'_>> {
        const PARTITIONS_PER_CALL: usize = 4;
        let partitions = 1 << self.geometry.partition_bits;
        let words =
            self.words.get_or_init(|| Atomics::zeroed(&self.budget, self.geometry.bucket_count()).ok());
        let words = words.as_deref()?;
        if self.filled.load(Acquire) == partitions {
            return Some(Filter { words, geometry: self.geometry });
        }
        let first = self.claimed.fetch_add(PARTITIONS_PER_CALL, Relaxed);
        for partition in (first..partitions).take(PARTITIONS_PER_CALL) {
            for some in buckets.of_partition(partition).chunks(64) {
                let (mut hashes, mut len) = ([0; 256], 0);
                some.iter().for_each(|bucket| len += bucket.copy_keys(&mut hashes[len..]));
                for &hash in &hashes[..len] {
                    let word = &words[self.geometry.home(hash) as usize];
                    word.store(word.load(Relaxed) | bits(hash), Relaxed);
                }
            }
            self.filled.fetch_add(1, AcqRel);
        }
        None
    }
}

#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    words: &'a [AtomicU64],
    geometry: Geometry,
}

impl Filter<'_> {
    /// Sets `passes` where a hash may be in the table. The other two slices are scratch.
    #[inline(always)]
    pub fn test(self, hashes: &[u64], passes: &mut [u8], places: &mut [u32], words: &mut [u64]) {
        places.iter_mut().zip(hashes).for_each(|(place, &hash)| *place = self.geometry.home(hash));
        for (word, &place) in words.iter_mut().zip(&places[..hashes.len()]) {
            *word = self.words[place as usize].load(Relaxed);
        }
        for ((passes, &word), &hash) in passes.iter_mut().zip(&*words).zip(hashes) {
            *passes = u8::from(bits(hash) & !word == 0);
        }
    }
}
