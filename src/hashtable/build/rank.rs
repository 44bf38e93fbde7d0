//! Makes a [`Direct`] index: notes which keys are present, then puts each row at its key's rank.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{AfterRound, BuildInput, Round, into_inner, scatter, steps};
use crate::Result;
use crate::array::RowSelectionMut;
use crate::hashtable::direct::Direct;
use crate::hashtable::{Index, RowBlock, TableKind, TableStatistics};
use crate::key::KeyScratch;
use crate::memory::Block;
use crate::simd::{VECTOR_SIZE, into_starts, vectorized};

/// The bitmaps of all workers together take at most this many bytes for each row, as buckets would.
const BYTES_PER_ROW: u64 = 32;
const CELLS_PER_TASK: usize = 32 * VECTOR_SIZE;

fn keyed_rows(build: &BuildInput) -> usize {
    build
        .keys
        .iter()
        .map(|keys| keys.rows - keys.usable.as_ref().map_or(0, |usable| usable.null_count()))
        .sum()
}

/// The greatest key, if the keys are dense enough, and may be unique where that matters.
pub(super) fn suits(build: &BuildInput) -> Option<u64> {
    let (config, rows) = (&build.config, keyed_rows(build) as u64);
    let greatest = build.key_layout.greatest_word()?;
    let is_dense = greatest / 4 < BYTES_PER_ROW / 2 * rows;
    let must_repeat = config.needs_rows && greatest < rows.saturating_sub(1);
    (is_dense && !must_repeat && !config.constant_hash).then_some(greatest)
}

pub(super) fn start(build: BuildInput, greatest: u64) -> AfterRound {
    let groups = build.groups(0);
    AfterRound::Round(Arc::new(Presence { build, greatest, groups, bitmaps: Mutex::default() }))
}

struct Presence {
    build: BuildInput,
    greatest: u64,
    groups: Vec<Range<usize>>,
    /// Each running task has one to itself: atomics on a shared one would fight over its lines.
    bitmaps: Mutex<Vec<Block>>,
}

impl Round for Presence {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn width(&self) -> usize {
        (BYTES_PER_ROW as usize * self.build.row_count / (8 * Direct::cell_count(self.greatest))).clamp(1, 16)
    }

    fn run(&self, task: usize) -> Result<()> {
        let new = || Block::zeroed(&self.build.config.budget, 8 * Direct::cell_count(self.greatest));
        let idle = self.bitmaps.lock().pop();
        let mut bitmap = idle.map_or_else(new, Ok)?;
        let cells = bitmap.values_mut::<u64>();
        self.build.for_each_vector(self.groups[task].clone(), &mut |keys| {
            for (&key, &usable) in keys.words().iter().zip(keys.usable) {
                cells[(key.min(self.greatest) / 32) as usize] |= u64::from(usable) << (key % 32);
            }
        });
        self.bitmaps.lock().push(bitmap);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { build, greatest, groups, bitmaps } = into_inner(self);
        let mut others = bitmaps.into_inner();
        let cells = others.pop().expect("there is a row, so a task ran");
        let keys = Mutex::new(vec![0; Direct::cell_count(greatest).div_ceil(CELLS_PER_TASK)]);
        Ok(AfterRound::Round(Arc::new(RankCells {
            build,
            greatest,
            groups,
            cells,
            others,
            keys,
            is_merged: false,
        })))
    }
}

/// First merges the bitmaps and counts the keys of each task's cells, and then gives each cell its rank.
struct RankCells {
    build: BuildInput,
    greatest: u64,
    groups: Vec<Range<usize>>,
    cells: Block,
    others: Vec<Block>,
    /// For each task, the keys in its cells; once they are merged, those in all earlier cells.
    keys: Mutex<Vec<u32>>,
    is_merged: bool,
}

impl Round for RankCells {
    fn tasks(&self) -> usize {
        self.keys.lock().len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let range = task * CELLS_PER_TASK..Direct::cell_count(self.greatest).min((task + 1) * CELLS_PER_TASK);
        // SAFETY: the tasks' cells do not overlap.
        let cells = unsafe { self.cells.part::<u64>(range.clone()) };
        let earlier = u64::from(self.keys.lock()[task]);
        let keys = vectorized!(self.build.config.level, _ => if self.is_merged {
            cells.iter_mut().fold(earlier, |earlier, cell| {
                earlier + u64::from(std::mem::replace(cell, *cell | earlier << 32).count_ones())
            })
        } else {
            for other in &self.others {
                cells.iter_mut().zip(&other.values::<u64>()[range.clone()]).for_each(|(cell, other)| *cell |= other);
            }
            cells.iter().map(|cell| u64::from(cell.count_ones())).sum()
        });
        self.keys.lock()[task] = keys as u32;
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let mut count = into_inner(self);
        if !count.is_merged {
            into_starts(count.keys.get_mut());
            return Ok(AfterRound::Round(Arc::new(Self { others: Vec::new(), is_merged: true, ..count })));
        }
        let Self { build, greatest, groups, cells, keys, .. } = count;
        let distinct = keys.into_inner().pop().map_or(0, u64::from);
        let direct = Direct { cells, greatest, is_full: distinct == greatest + 1 };
        let (keyed_rows, distinct) = (keyed_rows(&build), distinct as usize);
        let longest_run = usize::from(distinct == keyed_rows);
        let statistics = TableStatistics {
            partitions: 1,
            largest_partition: keyed_rows,
            keyed_rows,
            distinct,
            longest_run,
            longest_chain: 0,
        };
        if !build.config.needs_rows {
            let rows = build.rows(false)?;
            return Ok(AfterRound::Table(build.into_table(
                Index::Direct(direct),
                rows,
                TableKind::Set,
                statistics,
            )));
        }
        if distinct < keyed_rows {
            drop(direct);
            return scatter::start(build);
        }
        let rows = build.rows(true)?;
        Ok(AfterRound::Round(Arc::new(PlaceRows { build, groups, direct, rows, statistics })))
    }
}

struct PlaceRows {
    build: BuildInput,
    groups: Vec<Range<usize>>,
    direct: Direct,
    rows: RowBlock,
    statistics: TableStatistics,
}

impl Round for PlaceRows {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let Self { build, direct, rows, .. } = self;
        let (mut scratch, mut found, mut places) =
            (KeyScratch::default(), [0; VECTOR_SIZE], [0; VECTOR_SIZE]);
        // Rows without a key follow those with one, in input order.
        let unusable =
            |batch: usize| build.keys[batch].usable.as_ref().map_or(0, |usable| usable.null_count());
        let has_unusable = self.statistics.distinct < build.row_count;
        let earlier = if has_unusable { (0..self.groups[task].start).map(unusable).sum() } else { 0 };
        let mut next_unusable = (self.statistics.distinct + earlier) as u32;
        for batch in self.groups[task].clone() {
            let (keys, write) = (&build.keys[batch], build.writer(batch));
            for range in steps(keys.rows, build.rows_per_step()) {
                let len = range.len();
                let keys = build.key_layout.encode(build.config.level, keys, range.clone(), &mut scratch);
                vectorized!(build.config.level, _ => {
                    direct.find(&keys, &mut found[..len], &mut places[..len]);
                });
                if has_unusable {
                    for (place, _) in places.iter_mut().zip(keys.usable).filter(|(_, usable)| **usable == 0) {
                        *place = next_unusable;
                        next_unusable += 1;
                    }
                }
                debug_assert!(places[..len].iter().all(|&place| (place as usize) < build.row_count));
                // SAFETY: `RankCells` starts this round only if all keys are distinct, so their ranks are, and each
                // task numbers its keyless rows from a start of its own. No two rows have the same place.
                let mut picked =
                    unsafe { RowSelectionMut::shared(rows.block.raw(), rows.stride, &places[..len]) };
                write(range, &mut picked);
            }
        }
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<AfterRound> {
        let Self { build, direct, rows, statistics, .. } = into_inner(self);
        Ok(AfterRound::Table(build.into_table(Index::Direct(direct), rows, TableKind::Unique, statistics)))
    }
}
