//! Splits rows by their high hash bits. Each task does so within a region of its own, with no lock.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::entries::{Entries, HASH_BYTES};
use super::{AfterRound, BuildInput, Round, fill, into_inner, steps};
use crate::Result;
use crate::array::{RowSelectionMut, write};
use crate::hashtable::bucket::{
    MAX_BUCKETS_PER_PARTITION, MAX_VALUE_BYTES, homes_for, partition_of, with_value_bytes,
};
use crate::key::KeyScratch;
use crate::memory::Block;
use crate::simd::{VECTOR_SIZE, into_starts, vectorized};

/// Half a mebibyte, which L2 holds while they are filled.
const HOMES_PER_PARTITION: usize = 8 * VECTOR_SIZE;
/// More would make each task's share of a partition too short to stream.
const MAX_PARTITIONS: usize = 4096;
const MIN_ROWS_PER_SEGMENT: usize = 64;

struct Scatter {
    build: BuildInput,
    /// It has no bounds yet.
    entries: Entries,
    groups: Vec<(Range<usize>, OnceLock<Vec<u32>>)>,
}

pub(super) fn start(mut build: BuildInput) -> Result<AfterRound> {
    build.key_layout = build.key_layout.for_hashing();
    let (config, rows) = (&build.config, build.row_count);
    let is_wide = build.layout.bytes > MAX_VALUE_BYTES;
    let tail_bytes = if is_wide { size_of::<u32>() } else { build.layout.bytes };
    let for_threads = (rows / (8 * VECTOR_SIZE)).min(2 * (config.threads - 1));
    let fitting =
        homes_for(rows, tail_bytes).div_ceil(HOMES_PER_PARTITION).max(for_threads).next_power_of_two();
    // Each partition takes some memory, so there are never many more of them than rows.
    let (least, most) = ((2 * rows).div_ceil(MAX_BUCKETS_PER_PARTITION), rows / 16);
    let asked = config.partitions.map(|asked| asked.min(most).max(least).next_power_of_two());
    let partitions = if config.constant_hash { 1 } else { asked.unwrap_or(fitting.min(MAX_PARTITIONS)) };
    let groups = build.groups(partitions * MIN_ROWS_PER_SEGMENT);
    let groups = groups.into_iter().map(|group| (group, OnceLock::new())).collect();
    let entries = Entries {
        block: Block::zeroed(&config.budget, rows * (HASH_BYTES + tail_bytes))?,
        tail_bytes,
        wide_rows: is_wide.then(|| build.rows(true)).transpose()?,
        partition_bits: partitions.ilog2(),
        bounds: Vec::new(),
    };
    Ok(AfterRound::Round(Arc::new(Scatter { build, entries, groups })))
}

impl Scatter {
    /// The hash and the partition of each row of some batches, and how many rows each partition has.
    fn hash(&self, batches: Range<usize>, rows: usize) -> (Vec<u64>, Vec<u16>, Vec<u32>) {
        let (level, partition_bits) = (self.build.config.level, self.entries.partition_bits);
        // Rows that can match nothing go to one more partition, which gets no buckets.
        let unusable = 1u16 << partition_bits;
        let (mut hashes, mut partitions) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        let (mut counts, mut vector) = (vec![0u32; usize::from(unusable) + 1], [0; VECTOR_SIZE]);
        self.build.for_each_vector(batches, &mut |keys| {
            let done = hashes.len();
            vectorized!(level, simd => {
                keys.hash_input().hash_all(simd, &mut vector);
                hashes.extend_from_slice(&vector[..keys.usable.len()]);
                partitions.extend(vector.iter().zip(keys.usable).map(|(&hash, &usable)| {
                    if usable == 0 { unusable } else { partition_of(hash, partition_bits) as u16 }
                }));
            });
            partitions[done..].iter().for_each(|&partition| counts[usize::from(partition)] += 1);
        });
        (hashes, partitions, counts)
    }
}

/// Appends an entry to the segment of each row's partition.
fn append<const TAIL: usize>(
    hashes: &[u64],
    partitions: &[u16],
    tails: &[u8],
    cursors: &mut [u32],
    region: &mut [u8],
) {
    let tails = &tails[..TAIL * hashes.len()];
    for (at, (&hash, &partition)) in hashes.iter().zip(partitions).enumerate() {
        let cursor = &mut cursors[usize::from(partition)];
        let entry = &mut region[*cursor as usize * (HASH_BYTES + TAIL)..][..HASH_BYTES + TAIL];
        *cursor += 1;
        write(entry, 0, hash);
        entry[HASH_BYTES..].copy_from_slice(&tails[TAIL * at..][..TAIL]);
    }
}

impl Round for Scatter {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let (Self { build, entries, .. }, (group, out)) = (self, &self.groups[task]);
        let (level, first) = (build.config.level, build.batches[group.start].first);
        let len: usize = build.keys[group.clone()].iter().map(|keys| keys.rows).sum();
        let (hashes, partitions, mut cursors) = self.hash(group.clone(), len);
        into_starts(&mut cursors);
        out.get_or_init(|| cursors.iter().map(|start| first as u32 + start).collect());

        // SAFETY: the groups' rows do not overlap, and each group has one task.
        let own = |block, stride| unsafe { Block::part::<u8>(block, first * stride..(first + len) * stride) };
        let region = own(&entries.block, HASH_BYTES + entries.tail_bytes);
        let mut wide_rows = entries.wide_rows.as_ref().map(|rows| own(&rows.block, rows.stride));
        let (mut scratch, mut tails, mut done) =
            (KeyScratch::default(), [0; MAX_VALUE_BYTES * VECTOR_SIZE], 0);
        let stride = build.layout.bytes;
        for batch in group.clone() {
            let (keys, write) = (&build.keys[batch], build.writer(batch));
            for range in steps(keys.rows, build.rows_per_step()) {
                let step = done..done + range.len();
                let rows = match &mut wide_rows {
                    Some(rows) => {
                        let ordinals = tails.as_chunks_mut().0.iter_mut().zip(step.clone());
                        ordinals.for_each(|(tail, row)| *tail = ((first + row) as u32).to_ne_bytes());
                        &mut rows[done * stride..]
                    }
                    None => &mut tails[..],
                };
                let mut rows = RowSelectionMut::first(rows, stride, range.len());
                if !build.key_layout.is_exact() {
                    build.key_layout.encode(level, keys, range.clone(), &mut scratch).store(&mut rows);
                }
                write(range, &mut rows);
                done = step.end;
                with_value_bytes!(TAIL = entries.tail_bytes => {
                    append::<TAIL>(&hashes[step.clone()], &partitions[step], &tails, &mut cursors, region);
                });
            }
        }
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { build, mut entries, groups } = into_inner(self);
        entries.bounds = groups.into_iter().filter_map(|(_, bounds)| bounds.into_inner()).collect();
        fill::start(build, entries)
    }
}
