//! Fills each partition's buckets. One worker has a partition to itself, so there are no atomics.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::entries::Entries;
use super::guess::Guess;
use super::skew::{self, Segment};
use super::{Next, Round, Surveyed, collisions, group, sole};
use crate::Result;
use crate::array::raw::read;
use crate::hashtable::bloom::Bloom;
use crate::hashtable::bucket::{Bucket, Buckets, with_word};
use crate::hashtable::chains::{Chains, Misjudged};
use crate::hashtable::{Census, Index, Rows, Run, Store};
use crate::memory::Block;
use crate::simd::{STAGE, Simd, vectorized};

/// The partitions, ready to be filled.
pub(super) struct Partitioned {
    pub surveyed: Surveyed,
    pub entries: Entries,
    /// Where each partition's rows start among all, and the last one's end.
    pub starts: Vec<usize>,
    /// The segments of oversized partitions, in order.
    pub segments: Vec<Segment>,
}

impl Partitioned {
    pub fn rows_of(&self, partition: usize) -> Range<usize> {
        self.starts[partition]..self.starts[partition + 1]
    }
}

pub(super) fn start(surveyed: Surveyed, entries: Entries) -> Result<Next> {
    let mut starts = vec![0; entries.partitions() + 1];
    for bounds in &entries.bounds {
        starts.iter_mut().zip(bounds).for_each(|(start, bound)| *start += (bound - bounds[0]) as usize);
    }
    skew::count(Partitioned { surveyed, entries, starts, segments: Vec::new() })
}

/// If the rows prove the first guess wrong, [`Fill`] starts over.
pub(super) fn first_try(input: Partitioned) -> Result<Next> {
    let guess = Guess::first(&input);
    Fill::start(input, guess)
}

struct Fill {
    input: Partitioned,
    guess: Guess,
    store: Store,
    buckets: Buckets,
    runs: Rows,
    groups: Vec<Range<usize>>,
    census: Mutex<Census>,
    met_duplicate: AtomicBool,
    crowded: AtomicBool,
}

/// A task's room for counting the rows of each key.
#[derive(Default)]
struct Counts {
    /// For each slot, its rows; and later where the next of them goes.
    by_slot: Vec<u32>,
    /// The slot of each entry or tally.
    slots: Vec<u32>,
}

impl Fill {
    fn start(input: Partitioned, guess: Guess) -> Result<Next> {
        let (store, Partitioned { surveyed, entries, .. }) = (guess.store(&input), &input);
        let (word_bytes, partitions) = (store.word_bytes(&surveyed.layout), entries.partitions());
        let geometry = guess.geometry(&input, word_bytes);
        let block = Block::zeroed(&surveyed.request.budget, geometry.bucket_count() * size_of::<Bucket>())?;
        let runs = surveyed.rows(store == Store::Runs)?;
        // Tasks span several huge pages where they can, so that two seldom fault the same one in.
        let rows_per_task = (surveyed.row_count / (4 * surveyed.request.threads)).clamp(STAGE, 512 * STAGE);
        let sizes = || (0..partitions).map(|partition| input.rows_of(partition).len());
        let largest_partition = sizes().max().unwrap_or(0);
        let census = Census {
            partitions,
            largest_partition,
            keyed_rows: input.starts[partitions],
            ..Census::default()
        };
        Ok(Next::Round(Arc::new(Self {
            groups: group(sizes(), rows_per_task),
            input,
            guess,
            store,
            buckets: Buckets { block, geometry, word_bytes },
            runs,
            census: census.into(),
            met_duplicate: false.into(),
            crowded: false.into(),
        })))
    }

    #[inline(always)]
    fn fill<S: Simd, const WORD: usize>(
        &self,
        simd: S,
        partition: usize,
        counts: &mut Counts,
        found: &mut Census,
    ) -> Result<(), Misjudged> {
        let (geometry, entries) = (self.buckets.geometry, &self.input.entries);
        let len = geometry.per_partition as usize;
        // SAFETY: the partitions' buckets do not overlap, and each partition has one task.
        let buckets = unsafe { self.buckets.block.part(partition * len..(partition + 1) * len) };
        let mut chains = Chains::<WORD>::new(buckets, geometry);
        // Only the words of sets and of runs go with repeats; saying so spares compiling the rest.
        if matches!(WORD, 0 | 8) && self.guess.repeats {
            self.count(simd, partition, &mut chains, counts)?;
            found.longest_run =
                found.longest_run.max(counts.by_slot.iter().copied().fold(0, u32::max) as usize);
            if self.store == Store::Runs {
                self.make_runs(partition, &mut chains, counts);
            }
        } else {
            let segments = entries.all_segments(partition);
            entries.try_for_each(
                segments,
                #[inline(always)]
                |hash, tail| chains.add(simd, hash, read(tail, 0)),
            )?;
            found.longest_run = found.longest_run.max(self.input.rows_of(partition).len().min(1));
        }
        if partition == 0 {
            chains.close();
        }
        found.distinct += chains.distinct();
        found.longest_chain = found.longest_chain.max(chains.longest_chain);
        Ok(())
    }

    /// Adds each key once, and counts its rows.
    #[inline(always)]
    fn count<S: Simd, const WORD: usize>(
        &self,
        simd: S,
        partition: usize,
        chains: &mut Chains<WORD>,
        Counts { by_slot, slots }: &mut Counts,
    ) -> Result<(), Misjudged> {
        let (entries, oversized) = (&self.input.entries, skew::segments_of(&self.input.segments, partition));
        by_slot.clear();
        by_slot.resize(chains.slot_count(), 0);
        if oversized.is_empty() {
            slots.resize(self.input.rows_of(partition).len(), 0);
            let mut noted = slots.iter_mut();
            entries.try_for_each(
                entries.all_segments(partition),
                #[inline(always)]
                |hash, _| {
                    *noted.next().expect("one for each entry") = chains.slot(simd, hash)? as u32;
                    Ok(())
                },
            )?;
            slots.iter().for_each(|&slot| by_slot[slot as usize] += 1);
            return Ok(());
        }
        slots.clear();
        for segment in oversized {
            for (&hash, tally) in segment.keys.lock().iter() {
                let slot = chains.slot(simd, hash)?;
                by_slot[slot] += tally.rows;
                slots.push(slot as u32);
            }
        }
        Ok(())
    }

    /// Turns each count into a run, and each row or tally is given its place in it.
    #[inline(always)]
    fn make_runs<const WORD: usize>(&self, partition: usize, chains: &mut Chains<WORD>, counts: &mut Counts) {
        let (entries, oversized) = (&self.input.entries, skew::segments_of(&self.input.segments, partition));
        let mut next_run = self.input.starts[partition] as u32;
        chains.set_words(
            &mut counts.by_slot,
            #[inline(always)]
            |count| {
                let run = Run::new(next_run, std::mem::replace(count, next_run));
                next_run += run.len();
                read(bytemuck::bytes_of(&run), 0)
            },
        );
        let mut slots = counts.slots.iter();
        let mut claim = |rows: u32| {
            let cursor = &mut counts.by_slot[*slots.next().expect("one for each that was counted") as usize];
            std::mem::replace(cursor, *cursor + rows)
        };
        if oversized.is_empty() {
            // SAFETY: these runs lie within the partition's rows, and each partition has one task.
            unsafe { entries.copy_rows(entries.all_segments(partition), &self.runs, |_| claim(1)) };
        }
        for segment in oversized {
            segment.keys.lock().values_mut().for_each(|tally| tally.place = claim(tally.rows));
        }
    }
}

impl Round for Fill {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (mut counts, mut found) = (Counts::default(), Census::default());
        for partition in self.groups[task].clone() {
            if self.met_duplicate.load(Relaxed) || self.crowded.load(Relaxed) {
                break;
            }
            let filled = with_word!(WORD = self.buckets.word_bytes => {
                vectorized!(self.input.surveyed.request.level, simd => {
                    self.fill::<_, WORD>(simd, partition, &mut counts, &mut found)
                })
            });
            match filled {
                Ok(()) => {}
                Err(Misjudged::Duplicate) => self.met_duplicate.store(true, Relaxed),
                Err(Misjudged::Crowded) => self.crowded.store(true, Relaxed),
            }
        }
        let mut census = self.census.lock();
        census.distinct += found.distinct;
        census.longest_run = census.longest_run.max(found.longest_run);
        census.longest_chain = census.longest_chain.max(found.longest_chain);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { input, guess, store, buckets, runs, census, met_duplicate, crowded, .. } = sole(self);
        let (met_duplicate, crowded) = (met_duplicate.into_inner(), crowded.into_inner());
        if met_duplicate || crowded {
            drop((buckets, runs));
            return Self::start(input, guess.corrected(met_duplicate, crowded, census.into_inner()));
        }
        let filled = Filled { input, store, buckets, runs, census: census.into_inner() };
        Ok(if store == Store::Runs { skew::place(filled) } else { filled.finish(false) })
    }
}

/// A table whose buckets are complete.
pub(super) struct Filled {
    pub input: Partitioned,
    pub buckets: Buckets,
    pub runs: Rows,
    pub census: Census,
    store: Store,
}

impl Filled {
    /// What follows once every run has its rows.
    pub fn placed(self) -> Next {
        let may_collide = !self.input.surveyed.key_layout.is_exact() && self.census.longest_run > 1;
        if may_collide { collisions::start(self) } else { self.finish(false) }
    }

    pub fn finish(self, has_collisions: bool) -> Next {
        let Self { input: Partitioned { surveyed, entries, .. }, buckets, runs, census, store } = self;
        let bloom = Bloom::new(surveyed.request.budget.clone());
        let rows = entries.wide_rows.filter(|_| store == Store::Unique).unwrap_or(runs);
        let mut table = surveyed.into_table(Index::Buckets(buckets, bloom), rows, store, census);
        table.has_collisions = has_collisions;
        Next::Table(table)
    }
}
