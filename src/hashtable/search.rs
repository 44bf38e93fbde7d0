//! Takes the keys of one vector through the buckets, without a branch that depends on them.

use std::sync::atomic::Ordering::Relaxed;

use super::bloom::BloomFilter;
use super::bucket::{Bucket, Buckets, Geometry, slots};
use super::lookup::Lookup;
use crate::key::{CHUNK, HashInput};
use crate::simd::{Simd, VECTOR_SIZE, positions, prefetch};

/// One vector's search in buckets whose values have `VALUE` bytes.
pub(super) struct BucketSearch<'a, S, const VALUE: usize> {
    pub simd: S,
    pub buckets: &'a Buckets,
    pub lookup: &'a mut Lookup,
    /// How many rows ahead to prefetch.
    pub ahead: usize,
}

/// Calls `visit(number, hashes, homes)` for each chunk of keys, and `start_loading` for the homes of later ones.
/// Hashing goes on in the same loop, where the SIMD units would otherwise idle.
#[inline(always)]
fn hash_and_visit<S: Simd>(
    simd: S,
    keys: HashInput,
    geometry: Geometry,
    (hashes, places): (&mut [u64; VECTOR_SIZE], &mut [u32; VECTOR_SIZE]),
    ahead: usize,
    start_loading: impl Fn(u32),
    mut visit: impl FnMut(usize, &[u64; CHUNK], &[u32; CHUNK]),
) {
    /// A chunk's hashes take about as long to compute as this many chunks take to visit.
    const HASHING_LEAD: usize = 2;
    let (hashes, places) = (hashes.as_chunks_mut::<CHUNK>().0, places.as_chunks_mut::<CHUNK>().0);
    let (chunks, lead) = (keys.chunks().min(VECTOR_SIZE / CHUNK), ahead.div_ceil(CHUNK));
    for step in 0..chunks + HASHING_LEAD + lead {
        if step < chunks {
            places[step] = geometry.homes_of(keys.hash(simd, step, &mut hashes[step])).into();
        }
        let loading = step.wrapping_sub(HASHING_LEAD);
        if loading < chunks && lead > 0 {
            places[loading].iter().for_each(|&place| start_loading(place));
        }
        let visited = loading.wrapping_sub(lead);
        if visited < chunks {
            debug_assert!(places[visited].iter().all(|&home| (home as usize) < geometry.bucket_count()));
            visit(visited, &hashes[visited], &places[visited]);
        }
    }
}

impl<S: Simd, const VALUE: usize> BucketSearch<'_, S, VALUE> {
    const MISS: u8 = slots(VALUE) as u8;

    /// Sets whether each key's hash is present, and its word if so.
    #[inline(always)]
    pub fn run(mut self, keys: HashInput, usable: &[u8], filter: Option<&BloomFilter>) {
        let len = usable.len().min(VECTOR_SIZE);
        match filter {
            Some(filter) => self.pass_filter(keys, filter, len),
            None => self.visit_homes(keys, len),
        }
        let Lookup { flags, list, counts, .. } = &mut *self.lookup;
        flags.iter_mut().zip(usable).for_each(|(flag, usable)| *flag &= usable);
        let mut pending = positions(self.simd, &flags[..len], list);
        if filter.is_some() {
            counts.filter_rejected += len - pending;
            self.visit_listed(pending);
            let Lookup { flags, found, list, .. } = &mut *self.lookup;
            flags.iter_mut().zip(&*found).for_each(|(flag, &slot)| *flag &= u8::from(slot == Self::MISS));
            pending = positions(self.simd, &flags[..len], list);
        }
        while pending > 0 {
            pending = self.follow_links(pending);
            self.visit_listed(pending);
        }
        let found = self.lookup.found.iter_mut().zip(usable);
        found.for_each(|(found, usable)| *found = u8::from(*found != Self::MISS) & usable);
    }

    /// Visits every row's home bucket, and flags the rows that it lacks.
    #[inline(always)]
    fn visit_homes(&mut self, keys: HashInput, len: usize) {
        let (simd, all, geometry) = (self.simd, self.buckets.all(), self.buckets.geometry);
        let Lookup { values, found, hashes, places, flags, .. } = &mut *self.lookup;
        let values = values.of_width_mut::<VALUE>();
        assert!(geometry.bucket_count() <= all.len());
        hash_and_visit(
            simd,
            keys,
            geometry,
            (hashes, places),
            self.ahead,
            #[inline(always)]
            |place| start_loading(all, place),
            #[inline(always)]
            |chunk, hashes, places| {
                let (found, values) =
                    (&mut found[CHUNK * chunk..][..CHUNK], &mut values[CHUNK * chunk..][..CHUNK]);
                for at in 0..CHUNK {
                    // SAFETY: `Geometry::homes_of` gives numbers below `bucket_count`, which the assertion above
                    // compared with this slice.
                    let home = unsafe { all.get_unchecked(places[at] as usize) };
                    (found[at], values[at]) = home.find(simd, hashes[at]);
                }
            },
        );
        flags.iter_mut().zip(&found[..len]).for_each(|(flag, &slot)| *flag = u8::from(slot == Self::MISS));
    }

    /// Flags the rows that pass the Bloom filter.
    #[inline(always)]
    fn pass_filter(&mut self, keys: HashInput, filter: &BloomFilter, len: usize) {
        let Lookup { found, hashes, places, flags, list: filter_words, .. } = &mut *self.lookup;
        let filter = &*filter.words;
        assert!(self.buckets.geometry.bucket_count() <= filter.len());
        hash_and_visit(
            self.simd,
            keys,
            self.buckets.geometry,
            (hashes, places),
            if size_of_val(filter) > 4 * super::CACHED_BYTES { self.ahead } else { 0 },
            #[inline(always)]
            |place| prefetch(filter.as_ptr().wrapping_add(place as usize)),
            #[inline(always)]
            |chunk, _, places| {
                for (word, &place) in filter_words[CHUNK * chunk..][..CHUNK].iter_mut().zip(places) {
                    // SAFETY: `Geometry::homes_of` gives numbers below `bucket_count`, which the assertion above
                    // compared with this slice.
                    *word = unsafe { filter.get_unchecked(place as usize) }.load(Relaxed);
                }
            },
        );
        for ((flag, &word), &hash) in flags.iter_mut().zip(&filter_words[..len]).zip(&*hashes) {
            *flag = u8::from(BloomFilter::word_may_contain(word, hash));
        }
        found[..len].fill(Self::MISS);
    }

    /// Keeps the listed rows that were missed and whose tag says to go on, and moves them to their next bucket.
    #[inline(always)]
    fn follow_links(&mut self, pending: usize) -> usize {
        let all = self.buckets.all();
        let Lookup { found, hashes, places, list, counts, .. } = &mut *self.lookup;
        let (mut linked, mut kept) = (0, 0);
        for index in 0..pending.min(VECTOR_SIZE) {
            let at = list[index] as usize % VECTOR_SIZE;
            let (link, missed) = (all[places[at] as usize].link(), found[at] == Self::MISS);
            places[at] += link.distance();
            list[kept % VECTOR_SIZE] = at as u32;
            linked += usize::from(missed & (link.distance() != 0));
            kept += usize::from(missed & link.may_lead_to(hashes[at]));
        }
        counts.tag_rejected += linked - kept;
        counts.chain_steps += kept;
        kept
    }

    #[inline(always)]
    fn visit_listed(&mut self, pending: usize) {
        let (simd, all) = (self.simd, self.buckets.all());
        let Lookup { values, found, hashes, places, list, .. } = &mut *self.lookup;
        let (values, list) = (values.of_width_mut::<VALUE>(), &list[..pending]);
        let (first, later) = list.split_at(self.ahead.min(pending));
        first.iter().for_each(|&at| start_loading(all, places[at as usize % VECTOR_SIZE]));
        let mut later = later.iter();
        for at in list.iter().map(|&at| at as usize % VECTOR_SIZE) {
            later
                .next()
                .into_iter()
                .for_each(|&later| start_loading(all, places[later as usize % VECTOR_SIZE]));
            (found[at], values[at]) = all[places[at] as usize].find(simd, hashes[at]);
        }
    }
}

#[inline(always)]
fn start_loading(all: &[Bucket], place: u32) {
    prefetch(all.as_ptr().wrapping_add(place as usize));
}
