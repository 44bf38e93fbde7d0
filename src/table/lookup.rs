//! Finds the keys of one stage: one word for each probe row, in place.

use std::ops::Range;

use super::bloom::{Bloom, Filter};
use super::bucket::{Bucket, Buckets, Link, MISS};
use super::{CACHED_BYTES, HashTable, Index, Store};
use crate::key::{Encoded, KeyScratch, Keys};
use crate::simd::{Flags, SLACK, STAGE, Simd, count, positions, prefetch, vectorized};

/// The rows of one key: the number of the first, under how many there are.
#[derive(Clone, Copy)]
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

/// A lane's scratch for lookups, and the result of the last one.
#[repr(C, align(64))]
pub(crate) struct Lookup {
    /// For each row that was found, what [`Store`] says. The word after the stage stays zero.
    pub words: [u64; STAGE + 8],
    /// Until the lookup ends, the slot that each row was found in.
    pub found: Flags,
    hashes: [u64; STAGE],
    /// The bucket that each row, or each listed row, visits next. Prefetching reads past the rows.
    places: [u32; 2 * STAGE],
    list: [u32; STAGE + SLACK],
    flags: Flags,
    pub found_count: usize,
    pub counts: LookupCounts,
    /// Recent lookups that missed, less the share at which a Bloom filter starts to pay.
    excess_misses: usize,
}

impl Lookup {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            words: [0; _],
            found: [0; _],
            hashes: [0; _],
            places: [0; _],
            list: [0; _],
            flags: [0; _],
            found_count: 0,
            counts: LookupCounts::default(),
            excess_misses: 0,
        })
    }
}

impl HashTable {
    /// Looks up at most a stage of `rows`.
    pub fn look_up(&self, keys: &Keys, rows: Range<usize>, scratch: &mut KeyScratch, lookup: &mut Lookup) {
        let len = rows.len().min(STAGE);
        vectorized!(self.level, simd => {
            let keys = self.key_layout.encode(self.level, keys, rows, scratch);
            match &self.index {
                Index::Direct(direct) => {
                    direct.find(keys.words(), keys.usable, &mut lookup.found[..len], &mut lookup.words[..len]);
                    lookup.words[..len].iter_mut().for_each(|word| *word = Run::new(*word as u32, 1).0);
                }
                Index::Buckets(buckets, bloom) => {
                    keys.hash(&mut lookup.hashes);
                    let pending = match self.filter(bloom, buckets, lookup) {
                        Some(filter) => lookup.pass_filter(simd, filter, buckets, keys.usable),
                        None => lookup.visit_homes(simd, buckets, keys.usable, self.prefetch),
                    };
                    lookup.follow_chains(simd, buckets.all(), pending);
                    lookup.found.iter_mut().zip(keys.usable).for_each(|(found, usable)| *found = u8::from(*found != MISS) & usable);
                    if !self.key_layout.is_exact() {
                        self.confirm(simd, &keys, lookup);
                    }
                }
            }
            lookup.found_count = count(&lookup.found[..len]);
        });
        lookup.counts.lookups += len;
        lookup.counts.found += lookup.found_count;
        let missed = lookup.excess_misses + len - lookup.found_count;
        lookup.excess_misses = missed.saturating_sub(len * 2 / 5).min(2 * self.misses_before_filter());
    }

    /// Making the filter costs about as much as this many misses.
    fn misses_before_filter(&self) -> usize {
        self.census.distinct / 16 + STAGE
    }

    fn filter<'a>(&self, bloom: &'a Bloom, buckets: &Buckets, lookup: &Lookup) -> Option<Filter<'a>> {
        let pays = lookup.excess_misses >= self.misses_before_filter() && buckets.block.len() > CACHED_BYTES;
        pays.then(|| bloom.get_or_grow(buckets)).flatten()
    }

    /// Compares the keys themselves where only their hashes have matched.
    #[inline(always)]
    fn confirm<S: Simd>(&self, simd: S, keys: &Encoded, lookup: &mut Lookup) {
        debug_assert!(matches!(self.store, Store::Unique | Store::Runs));
        let Lookup { words, found, list, places, .. } = lookup;
        let hits = positions(simd, &found[..keys.usable.len()], list);
        let (hits, rows) = (&list[..hits], self.rows.store());
        if self.has_collisions {
            return self.narrow_runs(keys, hits, words, found);
        }
        let first_rows = &mut places[..hits.len()];
        first_rows.iter_mut().zip(hits).for_each(|(row, &at)| *row = Run(words[at as usize % STAGE]).first());
        let rows = rows.pick(first_rows);
        keys.compare_words(hits, rows, if self.has_cold_rows() { self.prefetch } else { 0 }, found);
        if keys.has_long_texts() {
            rows.iter().for_each(|row| keys.prefetch_long_texts(row));
            for (row, at) in rows.iter().zip(hits.iter().map(|&at| at as usize)) {
                // SAFETY: building stored a key in each row that a bucket leads to, and the table keeps its batch.
                found[at] &= u8::from(unsafe { keys.long_texts_equal(at, row) });
            }
        }
    }

    /// Narrows each run to the rows with the very key that was looked up.
    #[cold]
    fn narrow_runs(&self, keys: &Encoded, hits: &[u32], words: &mut [u64], found: &mut [u8]) {
        let rows = self.rows.store();
        for at in hits.iter().map(|&at| at as usize) {
            let equal = |&row: &usize| {
                // SAFETY: as in `confirm`.
                keys.words_equal(at, rows.row(row)) && unsafe { keys.long_texts_equal(at, rows.row(row)) }
            };
            let run = Run(words[at]).rows();
            let first = run.clone().find(equal).unwrap_or(run.end);
            let len = (first..run.end).take_while(equal).count();
            (words[at], found[at]) = (Run::new(first as u32, len as u32).0, (len > 0).into());
        }
    }
}

impl Lookup {
    /// Visits every row's home bucket, without a branch. Lists the rows that must follow a chain.
    #[inline(always)]
    fn visit_homes<S: Simd>(&mut self, simd: S, buckets: &Buckets, usable: &[u8], ahead: usize) -> usize {
        let Self { words, found, hashes, places, flags, .. } = self;
        let (len, all, geometry) = (usable.len().min(STAGE), buckets.all(), buckets.geometry);
        places.iter_mut().zip(&hashes[..len]).for_each(|(place, &hash)| *place = geometry.home(hash));
        assert!(geometry.bucket_count() <= all.len());
        // SAFETY: `home` is below the bucket count, which was just checked.
        let home = |place: u32| unsafe { all.get_unchecked(place as usize) };
        if ahead > 0 && buckets.block.len() > CACHED_BYTES / 8 {
            let start_loading = |place: u32| prefetch(all.as_ptr().wrapping_add(place as usize));
            let ahead = ahead.min(STAGE);
            places[..ahead].iter().copied().for_each(start_loading);
            for at in 0..len {
                start_loading(places[at + ahead]);
                (found[at], words[at]) = home(places[at]).find(simd, hashes[at]);
            }
        } else {
            for at in 0..len {
                (found[at], words[at]) = home(places[at]).find(simd, hashes[at]);
            }
        }
        let mut linked = 0u16;
        for at in 0..len {
            let missed = u8::from(found[at] == MISS) & usable[at];
            linked = linked.wrapping_add((missed & u8::from(words[at] != 0)).into());
            flags[at] = missed & u8::from(Link(words[at]).may_lead_to(hashes[at]));
        }
        let pending = positions(simd, &flags[..len], &mut self.list);
        for (place, &at) in places.iter_mut().zip(&self.list[..pending]) {
            *place = Link(words[at as usize % STAGE]).bucket() as u32;
        }
        self.counts.tag_rejected += usize::from(linked) - pending;
        self.counts.chain_steps += pending;
        pending
    }

    /// Lists the rows that pass the Bloom filter, with their home buckets.
    #[inline(always)]
    fn pass_filter<S: Simd>(&mut self, simd: S, filter: Filter, buckets: &Buckets, usable: &[u8]) -> usize {
        let len = usable.len();
        filter.test(&self.hashes[..len], &mut self.flags, &mut self.places, &mut self.words);
        self.found[..len].fill(MISS);
        let pending = positions(simd, &self.flags[..len], &mut self.list);
        for (place, &at) in self.places.iter_mut().zip(&self.list[..pending]) {
            *place = buckets.geometry.home(self.hashes[at as usize % STAGE]);
        }
        self.counts.filter_rejected += len - pending;
        pending
    }

    /// The listed rows visit their next buckets, and go round again until all chains have ended.
    #[inline(always)]
    fn follow_chains<S: Simd>(&mut self, simd: S, all: &[Bucket], mut pending: usize) {
        const AHEAD: usize = 80;
        let Self { words, found, hashes, places, list, counts, .. } = self;
        let start_loading = |place: u32| prefetch(all.as_ptr().wrapping_add(place as usize));
        while pending > 0 {
            places[..pending.min(AHEAD)].iter().copied().for_each(start_loading);
            let mut still_pending = 0;
            for index in 0..pending.min(STAGE) {
                start_loading(places[(index + AHEAD).min(pending - 1)]);
                let at = list[index] as usize % STAGE;
                let (slot, word) = all[places[index] as usize].find(simd, hashes[at]);
                (found[at], words[at]) = (slot, word);
                (list[still_pending % STAGE], places[still_pending % STAGE]) =
                    (at as u32, Link(word).bucket() as u32);
                still_pending += usize::from((slot == MISS) & Link(word).may_lead_to(hashes[at]));
            }
            pending = still_pending;
            counts.chain_steps += pending;
        }
    }
}
