//! Fills each partition's buckets. One worker has a partition to itself, so there are no atomics.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::scatter::Entries;
use super::skew::{self, Segment};
use super::{Next, Round, Surveyed, collisions, group, sole};
use crate::Result;
use crate::memory::Block;
use crate::simd::{STAGE, Simd, vectorized};
use crate::table::bloom::Bloom;
use crate::table::bucket::{Bucket, Buckets, Chains, Crowded, Geometry, Slot};
use crate::table::{Census, Index, Rows, Run, Store};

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

    /// The distinct keys in a partition, going by a sample of hashes, and whether any came twice.
    fn sample(&self) -> (usize, bool) {
        const SAMPLE: usize = 2 * STAGE;
        let partitions = self.entries.partitions();
        let partition = (0..partitions.min(8)).min_by_key(|&at| self.rows_of(at).len()).unwrap_or(0);
        let rows = self.rows_of(partition).len();
        if self.surveyed.row_count <= 16 * SAMPLE {
            // Sampling would take longer than the spare buckets cost.
            return (self.starts[partitions].div_ceil(partitions), false);
        }
        // All rows of a key are in the sample or out of it, so duplicates do not bias it.
        let share = (rows / SAMPLE).next_power_of_two().min(8);
        let mut hashes = Vec::new();
        self.entries.for_each(self.entries.all_segments(partition), |_, hash, _| {
            if (hash >> 22) as usize & (share - 1) == 0 && hashes.last() != Some(&hash) {
                hashes.push(hash);
            }
        });
        let sampled = hashes.len();
        hashes.sort_unstable();
        hashes.dedup();
        // Distinct keys spread evenly, so a partition far below the mean shows that others hold duplicates.
        let mean = self.starts[partitions].div_ceil(partitions);
        let repeats = hashes.len() < sampled || hashes.len() * share < mean / 2;
        (if repeats { hashes.len() * share } else { mean }, repeats)
    }
}

pub(super) fn start(surveyed: Surveyed, entries: Entries) -> Result<Next> {
    let mut starts = vec![0; entries.partitions() + 1];
    for bounds in &entries.bounds {
        starts.iter_mut().zip(bounds).for_each(|(start, bound)| *start += (bound - bounds[0]) as usize);
    }
    skew::count(Partitioned { surveyed, entries, starts, segments: Vec::new() })
}

/// Starts with the most compact table that a sample allows. If the rows prove it wrong, [`Fill`] starts over.
pub(super) fn first_try(input: Partitioned) -> Result<Next> {
    let (keys, repeats) = input.sample();
    let surveyed = &input.surveyed;
    let is_exact = surveyed.key_layout.is_exact();
    let store = match () {
        () if is_exact && !surveyed.request.needs_rows => Store::Set,
        () if repeats || !input.segments.is_empty() => Store::Runs,
        () if is_exact && surveyed.layout.bytes <= 8 => Store::Inline,
        () => Store::Unique,
    };
    // At 1.5 keys a bucket, 7 buckets in 100 overflow. A table that stays in cache can afford fewer.
    let homes = if keys << input.entries.partition_bits <= 64 * STAGE { keys } else { keys * 2 / 3 } + 2;
    let homes = if surveyed.request.constant_hash { 1 } else { homes };
    Fill::start(input, store, homes, homes / 8 + 4)
}

struct Fill {
    input: Partitioned,
    store: Store,
    buckets: Buckets,
    runs: Rows,
    groups: Vec<Range<usize>>,
    census: Mutex<Census>,
    met_duplicate: AtomicBool,
    crowded: AtomicBool,
}

/// Why a table must be started over.
enum Misjudged {
    Duplicate,
    Crowded,
}

impl From<Crowded> for Misjudged {
    fn from(_: Crowded) -> Self {
        Self::Crowded
    }
}

impl Fill {
    fn start(input: Partitioned, store: Store, homes: usize, overflow: usize) -> Result<Next> {
        let Partitioned { surveyed, entries, .. } = &input;
        let (partition_bits, partitions) = (entries.partition_bits, entries.partitions());
        let geometry =
            Geometry { partition_bits, homes: homes as u32, per_partition: (homes + overflow) as u32 };
        let block = Block::zeroed(&surveyed.request.budget, geometry.bucket_count() * size_of::<Bucket>())?;
        let runs = if store == Store::Runs { surveyed.rows(0)? } else { surveyed.no_rows()? };
        // Tasks span several huge pages where they can, so that two seldom fault the same one in.
        let rows_per_task = (surveyed.row_count / (8 * surveyed.request.threads)).clamp(STAGE, 256 * STAGE);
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
            store,
            buckets: Buckets { block, geometry },
            runs,
            census: census.into(),
            met_duplicate: false.into(),
            crowded: false.into(),
        })))
    }

    /// Returns the most rows that one key has.
    #[inline(always)]
    fn fill<S: Simd>(
        &self,
        simd: S,
        partition: usize,
        chains: &mut Chains,
        slots: &mut Vec<Slot>,
    ) -> Result<u64, Misjudged> {
        let entries = &self.input.entries;
        let segments = entries.all_segments(partition);
        if let Store::Inline | Store::Unique = self.store {
            let is_inline = self.store == Store::Inline;
            entries.try_for_each(
                segments,
                #[inline(always)]
                |number, hash, row| {
                    let (slot, is_new) = chains.slot(simd, hash)?;
                    *chains.word(slot) = if is_inline {
                        row.first().copied().unwrap_or(0)
                    } else {
                        Run::new(number as u32, 1).0
                    };
                    if is_new { Ok(()) } else { Err(Misjudged::Duplicate) }
                },
            )?;
            return Ok(chains.distinct.min(1) as u64);
        }

        // First each word counts its key's rows. Then it becomes their run, as they are placed.
        let mut longest_run = 0;
        slots.clear();
        let rows = self.input.rows_of(partition);
        let mut next_run = rows.start as u32;
        let oversized = skew::segments_of(&self.input.segments, partition);
        if oversized.is_empty() {
            entries.try_for_each(
                segments.clone(),
                #[inline(always)]
                |_, hash, _| count(simd, chains, hash, 1, slots, &mut longest_run),
            )?;
            if self.store == Store::Runs {
                let words = self.runs.stride / 4;
                // SAFETY: the partitions' rows do not overlap, and each partition has one task.
                let out = unsafe { self.runs.block.part::<u32>(rows.start * words..rows.end * words) };
                let mut slots = slots.iter();
                entries.for_each(
                    segments,
                    #[inline(always)]
                    |_, _, row| {
                        let place =
                            claim(chains.word(*slots.next().expect("one for each entry")), 1, &mut next_run);
                        copy_row(row, &mut out[(place as usize - rows.start) * words..][..words]);
                    },
                );
            }
        } else {
            for segment in oversized {
                for (&hash, tally) in segment.keys.lock().iter() {
                    count(simd, chains, hash, tally.rows, slots, &mut longest_run)?;
                }
            }
            let mut slots = slots.iter();
            for segment in oversized {
                for (tally, &slot) in segment.keys.lock().values_mut().zip(&mut slots) {
                    tally.place = claim(chains.word(slot), tally.rows, &mut next_run);
                }
            }
        }
        Ok(longest_run)
    }
}

/// Adds `rows` to the count of a key, and notes its slot.
#[inline(always)]
fn count<S: Simd>(
    simd: S,
    chains: &mut Chains,
    hash: u64,
    rows: u32,
    slots: &mut Vec<Slot>,
    most: &mut u64,
) -> Result<(), Crowded> {
    let (slot, _) = chains.slot(simd, hash)?;
    let word = chains.word(slot);
    *word += u64::from(rows);
    *most = (*most).max(*word);
    slots.push(slot);
    Ok(())
}

/// The place of the next `rows` rows of a key. The first claim turns its count into a run at `next_run`.
#[inline(always)]
fn claim(word: &mut u64, rows: u32, next_run: &mut u32) -> u32 {
    let run = Run(*word);
    let is_count = run.len() == 0;
    let first = std::hint::select_unpredictable(is_count, *next_run, run.first());
    *next_run += u32::from(is_count) * run.first();
    *word = Run::new(first, run.len() + rows).0;
    first + run.len()
}

/// Copies an entry's row without its padding. Rows are mostly too short for a call to `memcpy` to pay.
#[inline(always)]
pub(super) fn copy_row(row: &[u64], out: &mut [u32]) {
    let row: &[u32] = bytemuck::cast_slice(row);
    match out.len() {
        0 => {}
        1 => out.copy_from_slice(&row[..1]),
        2 => out.copy_from_slice(&row[..2]),
        3 => out.copy_from_slice(&row[..3]),
        4 => out.copy_from_slice(&row[..4]),
        len => out.copy_from_slice(&row[..len]),
    }
}

impl Round for Fill {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let geometry = self.buckets.geometry;
        let (len, mut slots, mut found) = (geometry.per_partition as usize, Vec::new(), Census::default());
        for partition in self.groups[task].clone() {
            if self.met_duplicate.load(Relaxed) || self.crowded.load(Relaxed) {
                break;
            }
            // SAFETY: the partitions' buckets do not overlap, and each partition has one task.
            let buckets = unsafe { self.buckets.block.part(partition * len..(partition + 1) * len) };
            vectorized!(self.input.surveyed.request.level, simd => {
                let mut chains = Chains::new(buckets, geometry, partition);
                match self.fill(simd, partition, &mut chains, &mut slots) {
                    Ok(longest_run) => found.longest_run = found.longest_run.max(longest_run as usize),
                    Err(Misjudged::Duplicate) => self.met_duplicate.store(true, Relaxed),
                    Err(Misjudged::Crowded) => self.crowded.store(true, Relaxed),
                }
                chains.close();
                found.distinct += chains.distinct;
                found.longest_chain = found.longest_chain.max(chains.longest_chain);
            });
        }
        let mut census = self.census.lock();
        census.distinct += found.distinct;
        census.longest_run = census.longest_run.max(found.longest_run);
        census.longest_chain = census.longest_chain.max(found.longest_chain);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { input, store, buckets, runs, census, met_duplicate, crowded, .. } = sole(self);
        let (met_duplicate, crowded) = (met_duplicate.into_inner(), crowded.into_inner());
        if met_duplicate || crowded {
            let (homes, all) = (buckets.geometry.homes as usize, buckets.geometry.per_partition as usize);
            drop((buckets, runs));
            let store = if met_duplicate { Store::Runs } else { store };
            let more_homes = if crowded && !input.surveyed.request.constant_hash { homes / 2 } else { 0 };
            return Self::start(input, store, homes + more_homes, (all - homes) << usize::from(crowded));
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
        let bloom = Bloom::new(surveyed.request.budget.clone(), entries.partition_bits, census.distinct);
        // Unique rows stay where they were scattered to.
        let rows = if store == Store::Unique { entries.rows } else { runs };
        let mut table = surveyed.into_table(Index::Buckets(buckets, bloom), rows, store, census);
        table.has_collisions = has_collisions;
        Next::Table(table)
    }
}
