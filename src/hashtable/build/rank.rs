//! Makes a [`Direct`] index: notes which keys are present, then puts each row at its key's rank.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Next, Round, Surveyed, scatter, sole, steps};
use crate::Result;
use crate::array::raw::PickedMut;
use crate::hashtable::direct::Direct;
use crate::hashtable::{Census, Index, Rows, Store};
use crate::key::KeyScratch;
use crate::memory::Block;
use crate::simd::{STAGE, into_starts, vectorized};

/// The bitmaps of all workers together take at most this many bytes for each row, as buckets would.
const BYTES_PER_ROW: u64 = 32;
const CELLS_PER_TASK: usize = 32 * STAGE;

fn keyed_rows(surveyed: &Surveyed) -> usize {
    surveyed
        .keys
        .iter()
        .map(|keys| keys.rows - keys.usable.as_ref().map_or(0, |usable| usable.null_count()))
        .sum()
}

/// The greatest key, if the keys are dense enough, and may be unique where that matters.
pub(super) fn suits(surveyed: &Surveyed) -> Option<u64> {
    let (request, rows) = (&surveyed.request, keyed_rows(surveyed) as u64);
    let greatest = surveyed.key_layout.greatest_word()?;
    let is_dense = greatest / 4 < BYTES_PER_ROW / 2 * rows;
    let must_repeat = request.needs_rows && greatest < rows.saturating_sub(1);
    (is_dense && !must_repeat && !request.constant_hash).then_some(greatest)
}

pub(super) fn start(surveyed: Surveyed, greatest: u64) -> Next {
    let groups = surveyed.groups(0);
    Next::Round(Arc::new(Presence { surveyed, greatest, groups, bitmaps: Mutex::default() }))
}

struct Presence {
    surveyed: Surveyed,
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
        (BYTES_PER_ROW as usize * self.surveyed.row_count / (8 * Direct::cell_count(self.greatest)))
            .clamp(1, 16)
    }

    fn run(&self, task: usize) -> Result<()> {
        let new = || Block::zeroed(&self.surveyed.request.budget, 8 * Direct::cell_count(self.greatest));
        let idle = self.bitmaps.lock().pop();
        let mut bitmap = idle.map_or_else(new, Ok)?;
        let cells = bitmap.values_mut::<u64>();
        self.surveyed.for_each_stage(self.groups[task].clone(), &mut |keys| {
            for (&key, &usable) in keys.words().iter().zip(keys.usable) {
                cells[(key.min(self.greatest) / 32) as usize] |= u64::from(usable) << (key % 32);
            }
        });
        self.bitmaps.lock().push(bitmap);
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { surveyed, greatest, groups, bitmaps } = sole(self);
        let mut others = bitmaps.into_inner();
        let cells = others.pop().expect("there is a row, so a task ran");
        let keys = Mutex::new(vec![0; Direct::cell_count(greatest).div_ceil(CELLS_PER_TASK)]);
        Ok(Next::Round(Arc::new(Count { surveyed, greatest, groups, cells, others, keys, is_merged: false })))
    }
}

/// First merges the bitmaps and counts the keys of each task's cells, and then gives each cell its rank.
struct Count {
    surveyed: Surveyed,
    greatest: u64,
    groups: Vec<Range<usize>>,
    cells: Block,
    others: Vec<Block>,
    /// For each task, the keys in its cells; once they are merged, those in all earlier cells.
    keys: Mutex<Vec<u32>>,
    is_merged: bool,
}

impl Round for Count {
    fn tasks(&self) -> usize {
        self.keys.lock().len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let range = task * CELLS_PER_TASK..Direct::cell_count(self.greatest).min((task + 1) * CELLS_PER_TASK);
        // SAFETY: the tasks' cells do not overlap.
        let cells = unsafe { self.cells.part::<u64>(range.clone()) };
        let earlier = u64::from(self.keys.lock()[task]);
        let keys = vectorized!(self.surveyed.request.level, _ => if self.is_merged {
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

    fn finish(self: Arc<Self>) -> Result<Next> {
        let mut count = sole(self);
        if !count.is_merged {
            into_starts(count.keys.get_mut());
            return Ok(Next::Round(Arc::new(Self { others: Vec::new(), is_merged: true, ..count })));
        }
        let Self { surveyed, greatest, groups, cells, keys, .. } = count;
        let distinct = keys.into_inner().pop().map_or(0, u64::from);
        let direct = Direct { cells, greatest, is_full: distinct == greatest + 1 };
        let (keyed_rows, distinct) = (keyed_rows(&surveyed), distinct as usize);
        let longest_run = usize::from(distinct == keyed_rows);
        let census = Census {
            partitions: 1,
            largest_partition: keyed_rows,
            keyed_rows,
            distinct,
            longest_run,
            longest_chain: 0,
        };
        if !surveyed.request.needs_rows {
            let rows = surveyed.rows(false)?;
            return Ok(Next::Table(surveyed.into_table(Index::Direct(direct), rows, Store::Set, census)));
        }
        if distinct < keyed_rows {
            drop(direct);
            return scatter::start(surveyed);
        }
        let rows = surveyed.rows(true)?;
        Ok(Next::Round(Arc::new(Place { surveyed, groups, direct, rows, census })))
    }
}

struct Place {
    surveyed: Surveyed,
    groups: Vec<Range<usize>>,
    direct: Direct,
    rows: Rows,
    census: Census,
}

impl Round for Place {
    fn tasks(&self) -> usize {
        self.groups.len()
    }

    fn run(&self, task: usize) -> Result<()> {
        let Self { surveyed, direct, rows, .. } = self;
        let (mut scratch, mut found, mut places) = (KeyScratch::default(), [0; STAGE], [0; STAGE]);
        // Rows without a key follow those with one, in input order.
        let unusable =
            |batch: usize| surveyed.keys[batch].usable.as_ref().map_or(0, |usable| usable.null_count());
        let has_unusable = self.census.distinct < surveyed.row_count;
        let earlier = if has_unusable { (0..self.groups[task].start).map(unusable).sum() } else { 0 };
        let mut next_unusable = (self.census.distinct + earlier) as u32;
        for batch in self.groups[task].clone() {
            let (keys, write) = (&surveyed.keys[batch], surveyed.writer(batch));
            for range in steps(keys.rows, surveyed.rows_per_step()) {
                let len = range.len();
                let keys =
                    surveyed.key_layout.encode(surveyed.request.level, keys, range.clone(), &mut scratch);
                vectorized!(surveyed.request.level, _ => {
                    direct.find(&keys, &mut found[..len], &mut places[..len]);
                });
                if has_unusable {
                    for (place, _) in places.iter_mut().zip(keys.usable).filter(|(_, usable)| **usable == 0) {
                        *place = next_unusable;
                        next_unusable += 1;
                    }
                }
                // SAFETY: the keys are distinct, so no two rows of any tasks have the same place.
                let mut picked = unsafe { PickedMut::shared(rows.block.raw(), rows.stride, &places[..len]) };
                write(range, &mut picked);
            }
        }
        Ok(())
    }

    fn finish(self: Arc<Self>) -> Result<Next> {
        let Self { surveyed, direct, rows, census, .. } = sole(self);
        Ok(Next::Table(surveyed.into_table(Index::Direct(direct), rows, Store::Unique, census)))
    }
}
