//! Finds the keys of one vector: a flag and a value for each probe row.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::bloom::{BloomFilter, BucketFilter};
use super::bucket::{Buckets, MAX_VALUE_BYTES, with_value_bytes};
use super::search::BucketSearch;
use super::{CACHED_BYTES, HashTable, Index, TableKind};
use crate::key::{EncodedKeys, KeyScratch, Keys};
use crate::simd::{Flags, IOTA, SLACK, Simd, VECTOR_SIZE, count, positions, vectorized};

/// The rows of one key: the number of the first in the low half, and how many there are in the high half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Run(pub u64);

impl Run {
    #[inline(always)]
    pub fn new(first: u32, len: u32) -> Self {
        Self(u64::from(len) << 32 | u64::from(first))
    }

    #[inline(always)]
    pub fn first(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn rows(self) -> Range<usize> {
        self.first() as usize..(self.first() + self.len()) as usize
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct LookupCounts {
    pub lookups: usize,
    pub found: usize,
    pub filter_rejected: usize,
    pub tag_rejected: usize,
    pub chain_steps: usize,
}

/// A value for each row of a vector, and one more that is zero. [`TableKind`] says what they are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct SlotValues([u8; MAX_VALUE_BYTES * (VECTOR_SIZE + 16)]);

impl SlotValues {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline(always)]
    pub fn of_width_mut<const VALUE: usize>(&mut self) -> &mut [[u8; VALUE]; VECTOR_SIZE + 1] {
        bytemuck::from_bytes_mut(&mut self.0[..VALUE * (VECTOR_SIZE + 1)])
    }

    #[inline(always)]
    pub fn row_numbers(&self) -> &[u32; VECTOR_SIZE] {
        bytemuck::from_bytes(&self.0[..4 * VECTOR_SIZE])
    }

    #[inline(always)]
    pub fn runs(&self) -> &[Run; VECTOR_SIZE] {
        bytemuck::from_bytes(&self.0[..8 * VECTOR_SIZE])
    }

    #[inline(always)]
    pub fn runs_mut(&mut self) -> &mut [Run; VECTOR_SIZE] {
        bytemuck::from_bytes_mut(&mut self.0[..8 * VECTOR_SIZE])
    }

    /// Makes the values of the rows that were not found all zeros.
    #[inline(always)]
    pub fn clear_missed(&mut self, value_bytes: usize, found: &[u8]) {
        let values: &mut [u32] = bytemuck::cast_slice_mut(&mut self.0);
        with_value_bytes!(VALUE = value_bytes => for (at, &found) in found.iter().enumerate().take(VECTOR_SIZE) {
            values[VALUE / 4 * at..][..VALUE / 4].iter_mut().for_each(|word| *word &= u32::from(found).wrapping_neg());
        });
    }
}

/// A lane's scratch for lookups, and the result of the last one.
#[repr(C, align(64))]
pub(crate) struct Lookup {
    pub values: SlotValues,
    /// Until the lookup ends, the slot that each row was found in.
    pub found: Flags,
    pub(super) hashes: [u64; VECTOR_SIZE],
    /// The bucket that each row has got to.
    pub(super) places: [u32; VECTOR_SIZE],
    pub(super) flags: Flags,
    pub(super) list: [u32; VECTOR_SIZE + SLACK],
    pub found_count: usize,
    pub counts: LookupCounts,
    /// How far recent misses exceed the share of lookups from which a Bloom filter pays.
    excess_misses: usize,
}

impl Lookup {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            values: SlotValues::zeroed(),
            found: [0; _],
            hashes: [0; _],
            places: [0; _],
            flags: [0; _],
            list: [0; _],
            found_count: 0,
            counts: LookupCounts::default(),
            excess_misses: 0,
        })
    }
}

impl HashTable {
    /// Looks up at most a vector of `rows`.
    pub fn look_up(&self, keys: &Keys, rows: Range<usize>, scratch: &mut KeyScratch, lookup: &mut Lookup) {
        let len = rows.len().min(VECTOR_SIZE);
        let keys = self.key_layout.encode(self.level, keys, rows, scratch);
        match &self.index {
            Index::Direct(direct) => vectorized!(self.level, _ => {
                let rows = bytemuck::cast_slice_mut(lookup.values.of_width_mut::<4>());
                direct.find(&keys, &mut lookup.found[..len], &mut rows[..len]);
            }),
            Index::Buckets(buckets, bloom) => {
                let filter = self.filter(bloom, buckets, lookup);
                let ahead = if buckets.block.len() > CACHED_BYTES { self.prefetch } else { 0 };
                with_value_bytes!(VALUE = buckets.value_bytes => vectorized!(self.level, simd => {
                    lookup.values.of_width_mut::<VALUE>()[VECTOR_SIZE] = [0; VALUE];
                    BucketSearch::<_, VALUE> { simd, buckets, lookup, ahead }.run(keys.hash_input(), keys.usable, filter);
                }));
            }
        }
        vectorized!(self.level, simd => {
            lookup.found_count = count(&lookup.found[..len]);
            if !self.key_layout.is_exact() {
                self.confirm(simd, &keys, lookup);
                lookup.found_count = count(&lookup.found[..len]);
            }
        });
        debug_assert!(self.is_sound(lookup, keys.usable), "a lookup leads outside the table");
        lookup.counts.lookups += len;
        lookup.counts.found += lookup.found_count;
        let missed = lookup.excess_misses + len - lookup.found_count;
        // The filter pays from this many fifths of misses on: sooner where a bucket is a cache miss.
        let fifths = if self.index.bytes() > CACHED_BYTES { 2 } else { 3 };
        lookup.excess_misses = missed.saturating_sub(len * fifths / 5).min(2 * self.misses_before_filter());
    }

    /// Whether only usable keys were found, and each leads to rows of the table.
    fn is_sound(&self, Lookup { values, found, .. }: &Lookup, usable: &[u8]) -> bool {
        let leads_inside = |at: usize| match self.kind {
            TableKind::Set | TableKind::Inline => true,
            TableKind::Unique => (values.row_numbers()[at] as usize) < self.row_count,
            TableKind::Runs => values.runs()[at].len() > 0 && values.runs()[at].rows().end <= self.row_count,
        };
        (0..usable.len()).all(|at| found[at] == 0 || (found[at] == 1 && usable[at] == 1 && leads_inside(at)))
    }

    /// Making the filter costs about as much as this many misses.
    fn misses_before_filter(&self) -> usize {
        self.statistics.distinct / 32 + VECTOR_SIZE
    }

    fn filter<'a>(
        &self,
        bloom: &'a BucketFilter,
        buckets: &Buckets,
        lookup: &Lookup,
    ) -> Option<&'a BloomFilter> {
        let pays = lookup.excess_misses >= self.misses_before_filter();
        pays.then(|| bloom.get_or_grow(self.level, buckets)).flatten()
    }

    /// Compares the keys themselves where only their hashes have matched.
    #[inline(always)]
    fn confirm<S: Simd>(&self, simd: S, keys: &EncodedKeys, lookup: &mut Lookup) {
        let (Lookup { values, found, list, places, found_count, .. }, len) = (lookup, keys.usable.len());
        let is_dense = *found_count == len;
        let hits = if is_dense { len } else { positions(simd, &found[..len], list) };
        let hits = if is_dense { &IOTA[..hits] } else { &list[..hits] };
        if self.has_collisions {
            return self.narrow_runs(keys, hits, values.runs_mut(), found);
        }
        let (listed, numbers) = (hits.iter().map(|&at| at as usize % VECTOR_SIZE), &mut places[..hits.len()]);
        let numbers = match self.kind {
            TableKind::Set | TableKind::Inline => hits,
            TableKind::Unique if is_dense => &values.row_numbers()[..len],
            TableKind::Unique => {
                numbers.iter_mut().zip(listed).for_each(|(row, at)| *row = values.row_numbers()[at]);
                numbers
            }
            TableKind::Runs => {
                numbers.iter_mut().zip(listed).for_each(|(row, at)| *row = values.runs()[at].first());
                numbers
            }
        };
        let rows = self.rows(values).pick(numbers);
        keys.compare_words(hits, rows, self.row_prefetch(), found);
        if keys.has_long_texts() {
            // SAFETY: `rows` are those of found keys, in each of which `EncodedKeys::store` wrote a key. The table
            // owns the bytes that they point at, in `_keys`.
            unsafe { keys.compare_long_texts(hits, rows, self.prefetch, found) };
        }
    }

    /// Narrows each run to the rows with the very key that was looked up.
    #[cold]
    fn narrow_runs(&self, keys: &EncodedKeys, hits: &[u32], runs: &mut [Run], found: &mut [u8]) {
        let rows = self.rows.store();
        for at in hits.iter().map(|&at| at as usize) {
            let equal = |&row: &usize| {
                // SAFETY: `row` is in the run of a found key, so it holds a key whose bytes the table owns.
                keys.words_equal(at, rows.row(row)) && unsafe { keys.long_texts_equal(at, rows.row(row)) }
            };
            let run = runs[at].rows();
            let first = run.clone().find(equal).unwrap_or(run.end);
            let len = (first..run.end).take_while(equal).count();
            (runs[at], found[at]) = (Run::new(first as u32, len as u32), (len > 0).into());
        }
    }
}
