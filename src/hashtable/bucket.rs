//! Buckets of one cache line, chained by tagged pointers.
//!
//! A bucket has keys, a value of `VALUE` bytes for each, and a [`Link`]. A key
//! is a hash, which stands for a one-word key exactly. Narrower values leave room for more keys, and a
//! smaller table costs less to clear and misses the cache less.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{u32x16, u64x4, u64x8};

use crate::array::{read, write};
use crate::memory::Block;

/// A row of up to this many bytes is its own value.
pub(super) const MAX_VALUE_BYTES: usize = 12;
/// A link can lead this many buckets on, and so no partition has more.
pub(super) const MAX_BUCKETS_PER_PARTITION: usize = 1 << 24;

const LINK_OFFSET: usize = size_of::<Bucket>() - size_of::<Link>();

/// Evaluates an expression with `$name` as a constant that equals the bytes of a value.
macro_rules! with_value_bytes {
    ($name:ident = $bytes:expr => $body:expr) => {
        $crate::simd::with_const!($name = $bytes; 0 | 4 | 8 | 12 => $body)
    };
}
pub(crate) use with_value_bytes;

/// The keys in a full bucket: 7, 5 or 3.
pub(super) const fn slots(value_bytes: usize) -> usize {
    LINK_OFFSET / (8 + value_bytes)
}

/// The home buckets for `keys` keys, at a load where about 7 in 100 overflow.
pub(super) const fn homes_for(keys: usize, value_bytes: usize) -> usize {
    keys * 10 / (7 * slots(value_bytes) - 6)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Bucket(pub [u64; 8]);

impl Bucket {
    /// The slot that holds `hash` and its value, or else the number of slots and arbitrary bytes.
    ///
    /// It need not know which slots are in use, since a free one holds the hash zero. Only the table's first chain
    /// is ever searched for that hash, and [`Chains::close`](super::chains::Chains::close) fills its free slots.
    #[inline(always)]
    pub fn find<S: Simd, const VALUE: usize>(&self, simd: S, hash: u64) -> (u8, [u8; VALUE]) {
        let slot = (self.equal::<S, VALUE>(simd, hash) | u32::MAX << slots(VALUE)).trailing_zeros();
        (slot as u8, self.value(slot as usize))
    }

    /// A bit for each slot that holds `hash`. The bits past the slots are arbitrary.
    #[inline(always)]
    pub fn equal<S: Simd, const VALUE: usize>(&self, simd: S, hash: u64) -> u32 {
        (if slots(VALUE) <= 4 {
            u64x4::from_slice(simd, &self.0[..4]).simd_eq(u64x4::splat(simd, hash)).to_bitmask()
        } else {
            u64x8::load_array_ref(simd, &self.0).simd_eq(u64x8::splat(simd, hash)).to_bitmask()
        }) as u32
    }

    /// Where a slot's value has its part of 8 bytes and its part of 4. Parts of one size lie together, so
    /// that each is one scaled index away, and those of the slot after the last are still in the line.
    #[inline(always)]
    fn parts<const VALUE: usize>(slot: usize) -> [(usize, Range<usize>); 2] {
        let (keys, long) = (8 * slots(VALUE), VALUE / 8 * 8);
        [(keys + long * slot, 0..long), (keys + long * slots(VALUE) + (VALUE - long) * slot, long..VALUE)]
    }

    #[inline(always)]
    pub fn value<const VALUE: usize>(&self, slot: usize) -> [u8; VALUE] {
        let mut value = [0; VALUE];
        for (offset, part) in Self::parts::<VALUE>(slot) {
            value[part.clone()].copy_from_slice(&bytemuck::bytes_of(self)[offset..][..part.len()]);
        }
        value
    }

    #[inline(always)]
    pub fn set_value<const VALUE: usize>(&mut self, slot: usize, value: [u8; VALUE]) {
        for (offset, part) in Self::parts::<VALUE>(slot) {
            bytemuck::bytes_of_mut(self)[offset..][..part.len()].copy_from_slice(&value[part]);
        }
    }

    #[inline(always)]
    pub fn link(&self) -> Link {
        read(bytemuck::bytes_of(self), LINK_OFFSET)
    }

    #[inline(always)]
    pub fn set_link(&mut self, link: Link) {
        write(bytemuck::bytes_of_mut(self), LINK_OFFSET, link);
    }
}

/// The tagged pointer to an overflow bucket. Its high 24 bits say how many buckets further on that is, and its
/// low 8 are a Bloom filter of the keys there and beyond.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Link(u32);

impl Link {
    const TAG_BITS: u32 = 8;

    pub fn new(distance: usize) -> Self {
        debug_assert!((1..MAX_BUCKETS_PER_PARTITION).contains(&distance));
        Self((distance as u32) << Self::TAG_BITS)
    }

    #[inline(always)]
    pub fn tagged_with(self, hash: u64) -> Self {
        Self(self.0 | 1 << (hash as u32 % Self::TAG_BITS))
    }

    #[inline(always)]
    pub fn may_lead_to(self, hash: u64) -> bool {
        self.0 >> (hash as u32 % Self::TAG_BITS) & 1 != 0
    }

    /// Zero at the end of a chain.
    #[inline(always)]
    pub fn distance(self) -> u32 {
        self.0 >> Self::TAG_BITS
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
    pub fn homes_of<S: Simd>(self, mut hashes: [u64x8<S>; 2]) -> u32x16<S> {
        for hash in &mut hashes {
            let in_partition = ((*hash << self.partition_bits >> 32) * u64::from(self.homes)) >> 32;
            *hash =
                (*hash >> 32 >> (32 - self.partition_bits)) * u64::from(self.per_partition) + in_partition;
        }
        hashes[0].simd.narrow_u64x8(hashes[0], hashes[1])
    }

    /// As `homes_of`, for one hash and from the start of its partition.
    #[inline(always)]
    pub fn home_in_partition(self, hash: u64) -> u32 {
        (((hash << self.partition_bits >> 32) * u64::from(self.homes)) >> 32) as u32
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
    pub value_bytes: usize,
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
