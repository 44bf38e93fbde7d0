//! Picks the partitions to evict: the largest first, by a sample of the rows in memory.

use arrow_array::RecordBatch;

use super::context::SpillContext;
use super::partitioner::{Destination, Partitioner};
use crate::Result;
use crate::hashtable::TableConfig;
use crate::simd::VECTOR_SIZE;

const SAMPLED_BATCHES: usize = 16;
/// If fewer than one partition in this many would stay, all go: keeping a few rows of each batch costs more
/// than it saves.
const FEWEST_STAYING: usize = 32;

/// How many rows of a sample each partition has.
pub(super) fn sample(
    spill: &SpillContext,
    partitioner: &Partitioner,
    config: &TableConfig,
    batches: &[&RecordBatch],
) -> Result<Vec<usize>> {
    let (mut rows, each_alone) = (vec![0; partitioner.partitions()], partitioner.identity());
    for batch in batches.iter().step_by(batches.len().div_ceil(SAMPLED_BATCHES).max(1)) {
        let some = batch.slice(0, batch.num_rows().min(VECTOR_SIZE));
        let partitioned = partitioner.partition(
            spill,
            &some,
            (config.side, &config.keys),
            &each_alone,
            Destination::Spread,
        )?;
        partitioned.lists().for_each(|(partition, list)| rows[partition] += list.len());
    }
    Ok(rows)
}

/// Evicts at least one partition, and more until about the share `staying` of the rows is left.
pub(super) fn evict(destinations: &mut [Destination], rows: &[usize], staying: f64) {
    let mut resident: Vec<usize> =
        (0..rows.len()).filter(|&at| destinations[at] == Destination::Memory).collect();
    resident.sort_by_key(|&at| std::cmp::Reverse(rows[at]));
    let sum = |partitions: &[usize]| partitions.iter().map(|&at| rows[at]).sum::<usize>() as f64;
    let all = sum(&resident);
    // Only a partition far above the mean is really larger. Among the rest, the sample's differences are noise.
    let hot = resident.partition_point(|&at| (rows[at] * resident.len()) as f64 > 4.0 * all);
    let mean = sum(&resident[hot..]) / (resident.len() - hot).max(1) as f64;
    let mut left = all;
    for (rank, &partition) in resident.iter().enumerate() {
        destinations[partition] = Destination::Partition(partition as u16);
        left -= if rank < hot { rows[partition] as f64 } else { mean };
        let is_worth_keeping = resident.len() - rank > rows.len() / FEWEST_STAYING;
        if staying > 0.0 && left <= staying * all && is_worth_keeping {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evicted(rows: &[usize], staying: f64) -> Vec<usize> {
        let mut destinations = vec![Destination::Memory; rows.len()];
        evict(&mut destinations, rows, staying);
        (0..rows.len()).filter(|&at| destinations[at] != Destination::Memory).collect()
    }

    #[test]
    fn a_hot_partition_goes_first_and_alone() {
        assert_eq!(evicted(&[10, 9, 11, 500, 10, 10, 8, 12], 0.5), [3]);
    }

    #[test]
    fn noise_does_not_shorten_the_list() {
        assert_eq!(evicted(&[19, 1, 19, 1, 19, 1, 19, 1], 0.5).len(), 4);
    }
}
