//! The buckets of one partition, while one worker fills them.

use bytemuck::Zeroable;

use super::bucket::{Bucket, Geometry, Link, slots};
use crate::simd::Simd;

/// Why a table must be started over.
pub(super) enum FillError {
    /// A key that was taken to be unique came again.
    Duplicate,
    /// The partition has no overflow bucket left.
    Crowded,
}

pub(super) struct Chains<'a, const VALUE: usize> {
    buckets: &'a mut [Bucket],
    /// The keys in each bucket. They stay in L1, so an insert knows its slot before its bucket has arrived.
    lens: Vec<u8>,
    geometry: Geometry,
    next_overflow: usize,
    pub longest_chain: usize,
}

impl<'a, const VALUE: usize> Chains<'a, VALUE> {
    const SLOTS: usize = slots(VALUE);
    /// Slots are numbered as if each bucket had this many.
    const SLOT_STRIDE: usize = Self::SLOTS.next_power_of_two();

    #[inline(always)]
    pub fn new(buckets: &'a mut [Bucket], geometry: Geometry) -> Self {
        // They are zero already. Writing them in order brings them into the cache faster than random inserts.
        buckets.fill(Bucket::zeroed());
        let (lens, next_overflow) = (vec![0; buckets.len()], geometry.homes as usize);
        Self { buckets, lens, geometry, next_overflow, longest_chain: 1 }
    }

    /// Adds a key that should be new.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, hash: u64, value: [u8; VALUE]) -> Result<(), FillError> {
        let (mut at, mut chain) = (self.geometry.home_in_partition(hash) as usize, 1);
        loop {
            let (bucket, len) = (&mut self.buckets[at], usize::from(self.lens[at]));
            if bucket.equal::<S, VALUE>(simd, hash) & ((1 << len) - 1) != 0 {
                return Err(FillError::Duplicate);
            }
            if len < Self::SLOTS {
                self.lens[at] += 1;
                bucket.0[len] = hash;
                bucket.set_value(len, value);
                return Ok(());
            }
            at = self.overflow(at, hash, &mut chain)?;
        }
    }

    /// The number of the slot that holds `hash`, which is added if it is new. That takes no branch.
    #[inline(always)]
    pub fn slot<S: Simd>(&mut self, simd: S, hash: u64) -> Result<usize, FillError> {
        let (mut at, mut chain) = (self.geometry.home_in_partition(hash) as usize, 1);
        loop {
            let (bucket, len) = (&mut self.buckets[at], self.lens[at]);
            let slot = (bucket.equal::<S, VALUE>(simd, hash) | 1 << len).trailing_zeros() as usize;
            if slot < Self::SLOTS {
                self.lens[at] = len.max(slot as u8 + 1);
                bucket.0[slot] = hash;
                return Ok(at * Self::SLOT_STRIDE + slot);
            }
            at = self.overflow(at, hash, &mut chain)?;
        }
    }

    /// The bucket after the full one `at`, on the way of `hash`.
    #[inline(always)]
    fn overflow(&mut self, at: usize, hash: u64, chain: &mut usize) -> Result<usize, FillError> {
        let mut link = self.buckets[at].link();
        if link.distance() == 0 {
            if self.next_overflow == self.buckets.len() {
                return Err(FillError::Crowded);
            }
            link = Link::new(self.next_overflow - at);
            self.next_overflow += 1;
        }
        self.buckets[at].set_link(link.tagged_with(hash));
        *chain += 1;
        self.longest_chain = self.longest_chain.max(*chain);
        Ok(at + link.distance() as usize)
    }

    /// One more than the greatest number of a slot.
    pub fn slot_count(&self) -> usize {
        self.buckets.len() * Self::SLOT_STRIDE
    }

    /// Makes each slot's value from its entry in `by_slot`, for free slots too.
    #[inline(always)]
    pub fn set_values<T>(&mut self, by_slot: &mut [T], mut value: impl FnMut(&mut T) -> [u8; VALUE]) {
        let buckets = self.buckets[..self.next_overflow].iter_mut();
        for (bucket, entries) in buckets.zip(by_slot.chunks_exact_mut(Self::SLOT_STRIDE)) {
            (0..Self::SLOTS).for_each(|slot| bucket.set_value(slot, value(&mut entries[slot])));
        }
    }

    #[inline(always)]
    pub fn distinct(&self) -> usize {
        self.lens.iter().map(|&len| usize::from(len)).sum()
    }

    /// For the first partition: keeps a search for the hash zero from finding a free slot. A copy of the first
    /// key is never found, as the lowest slot wins; nor is the greatest hash, whose home is the last bucket.
    pub fn close(&mut self) {
        let next = |&at: &usize| match self.buckets[at].link().distance() {
            0 => None,
            distance => Some(at + distance as usize),
        };
        let last = std::iter::successors(Some(0), next).last().unwrap_or(0);
        let (keys, len) = (&mut self.buckets[last].0, usize::from(self.lens[last]));
        let filler = if len == 0 { u64::MAX } else { keys[0] };
        keys[len..Self::SLOTS].fill(filler);
    }
}
