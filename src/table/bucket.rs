//! Buckets of one cache line, chained by tagged pointers.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::u64x4;

use crate::memory::Block;

const SLOTS: usize = 3;
pub(super) const MISS: u8 = SLOTS as u8;
const FULL: u64 = (1 << SLOTS) - 1;

/// Three keys with a word each. A key is a hash, which stands for one-word keys exactly.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Bucket {
    /// The keys, then a mask of the slots in use.
    keys: [u64; SLOTS + 1],
    /// The words, then the [`Link`]: so one load gives a hit's word, or where a miss goes next.
    words: [u64; SLOTS + 1],
}

impl Bucket {
    /// The slot that holds `hash` and its word, or else [`MISS`] and the link.
    ///
    /// It need not look at the mask. Free slots hold zero, and only the first chain is ever searched
    /// for that, whose free slots [`Chains::close`] fills.
    #[inline(always)]
    pub fn find<S: Simd>(&self, simd: S, hash: u64) -> (u8, u64) {
        let slot = (self.equal(simd, hash) | 1 << SLOTS).trailing_zeros();
        (slot as u8, self.words[slot as usize])
    }

    #[inline(always)]
    fn equal<S: Simd>(&self, simd: S, hash: u64) -> u64 {
        u64x4::load_array_ref(simd, &self.keys).simd_eq(u64x4::splat(simd, hash)).to_bitmask()
    }

    /// Writes four words to `out` without a branch, and returns how many of them are keys.
    pub fn copy_keys(&self, out: &mut [u64]) -> usize {
        out[..=SLOTS].copy_from_slice(&self.keys);
        self.len()
    }

    /// The words of the slots in use.
    pub fn words(&self) -> &[u64] {
        &self.words[..self.len()]
    }

    fn len(&self) -> usize {
        self.in_use().trailing_ones() as usize
    }

    #[inline(always)]
    fn in_use(&self) -> u64 {
        self.keys[SLOTS] & FULL
    }
}

/// The pointer to an overflow bucket: 48 bits of offset, under a 16-bit Bloom tag of the keys behind it.
#[derive(Clone, Copy)]
pub(super) struct Link(pub u64);

impl Link {
    const OFFSET_BITS: u32 = 48;

    #[inline(always)]
    fn tag(hash: u64) -> u64 {
        1 << Self::OFFSET_BITS << (hash & 15)
    }

    #[inline(always)]
    pub fn may_lead_to(self, hash: u64) -> bool {
        self.0 & Self::tag(hash) != 0
    }

    #[inline(always)]
    pub fn bucket(self) -> usize {
        (self.0 & ((1 << Self::OFFSET_BITS) - 1)) as usize
    }
}

/// How buckets are divided: each partition has its home buckets, followed by its overflow buckets.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub partition_bits: u32,
    pub homes: u32,
    pub per_partition: u32,
}

impl Geometry {
    pub fn bucket_count(self) -> usize {
        (self.per_partition as usize) << self.partition_bits
    }

    /// The high bits of a hash pick the partition, and the next ones a home by multiply and shift.
    #[inline(always)]
    pub fn home(self, hash: u64) -> u32 {
        let bits = hash >> 32 << self.partition_bits;
        let in_partition = (u64::from(bits as u32) * u64::from(self.homes)) >> 32;
        ((bits >> 32) * u64::from(self.per_partition) + in_partition) as u32
    }
}

/// The partition that the high bits of a hash pick.
#[inline(always)]
pub(crate) fn partition_of(hash: u64, partition_bits: u32) -> usize {
    (hash >> 32 << partition_bits >> 32) as usize
}

pub(super) struct Buckets {
    pub block: Block,
    pub geometry: Geometry,
}

impl Buckets {
    pub fn all(&self) -> &[Bucket] {
        self.block.values()
    }

    pub fn of_partition(&self, partition: usize) -> &[Bucket] {
        let len = self.geometry.per_partition as usize;
        &self.all()[partition * len..][..len]
    }
}

/// The buckets of one partition, while one worker fills them.
pub(super) struct Chains<'a> {
    buckets: &'a mut [Bucket],
    geometry: Geometry,
    /// The offset of `buckets` among all.
    first: usize,
    next_overflow: usize,
    pub distinct: usize,
    pub longest_chain: usize,
}

/// Where a key's word is in its partition.
#[derive(Clone, Copy)]
pub(super) struct Slot(u32);

/// The partition has no overflow bucket left.
pub(super) struct Crowded;

impl<'a> Chains<'a> {
    #[inline(always)]
    pub fn new(buckets: &'a mut [Bucket], geometry: Geometry, partition: usize) -> Self {
        // They are zero already. Writing them in order brings them into the cache faster than random inserts.
        buckets.fill(Bucket::zeroed());
        let first = partition * buckets.len();
        Self {
            buckets,
            geometry,
            first,
            next_overflow: geometry.homes as usize,
            distinct: 0,
            longest_chain: 1,
        }
    }

    /// The slot of `hash`, and whether it is new. A new slot's word is zero.
    #[inline(always)]
    pub fn slot<S: Simd>(&mut self, simd: S, hash: u64) -> Result<(Slot, bool), Crowded> {
        let slot = |bucket: usize, mask: u64| Slot((bucket as u32) << 2 | mask.trailing_zeros());
        let (mut at, len) = (self.geometry.home(hash) as usize - self.first, self.buckets.len());
        let mut chain = 1;
        loop {
            let bucket = &mut self.buckets[at];
            let in_use = bucket.in_use();
            let hits = bucket.equal(simd, hash) & in_use;
            if hits != 0 {
                return Ok((slot(at, hits), false));
            }
            if in_use != FULL {
                let free = in_use + 1;
                bucket.keys[free.trailing_zeros() as usize % 4] = hash;
                bucket.keys[SLOTS] = in_use | free;
                self.distinct += 1;
                return Ok((slot(at, free), true));
            }
            let link = &mut bucket.words[SLOTS];
            if *link == 0 {
                if self.next_overflow == len {
                    return Err(Crowded);
                }
                *link = (self.first + self.next_overflow) as u64;
                self.next_overflow += 1;
            }
            *link |= Link::tag(hash);
            at = Link(*link).bucket() - self.first;
            chain += 1;
            self.longest_chain = self.longest_chain.max(chain);
        }
    }

    /// Keeps a search for the hash zero from finding a free slot. A copy of the first key is never
    /// found, as the lowest slot wins; nor is the greatest hash, whose home is the last bucket.
    pub fn close(&mut self) {
        if self.first == 0 {
            let next =
                |&at: &usize| Some(Link(self.buckets[at].words[SLOTS]).bucket()).filter(|&next| next != 0);
            let last = std::iter::successors(Some(0), next).last().unwrap_or(0);
            let bucket = &mut self.buckets[last];
            let (len, first_key) = (bucket.len(), bucket.keys[0]);
            bucket.keys[len..SLOTS].fill(if len == 0 { u64::MAX } else { first_key });
        }
    }

    #[inline(always)]
    pub fn word(&mut self, slot: Slot) -> &mut u64 {
        &mut self.buckets[(slot.0 >> 2) as usize].words[(slot.0 & 3) as usize]
    }
}
