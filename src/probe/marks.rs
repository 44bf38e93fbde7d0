//! Which of a table's rows have matched, in one probe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use crate::Result;
use crate::Side;
use crate::memory::{Atomics, Budget};
use crate::spec::Recipe;
use crate::table::{HashTable, Store};

/// Lanes only ever set marks. They are read once the lanes have ended, which a lock orders.
pub(crate) struct Marks {
    /// By ordinal, so that they outlive the table. A byte each, since a bit would need a locked `or`.
    /// The last takes the marks of padding.
    flags: Atomics<AtomicU8>,
    /// By row, where a row's first match is all that matters: how many rows from it on have matched.
    skips: Option<Atomics<AtomicU32>>,
}

impl Marks {
    /// Marks for `table`, which holds the side `far`, if `recipe` needs any.
    pub fn new(
        budget: &Arc<Budget>,
        table: &HashTable,
        recipe: &Recipe,
        far: Side,
    ) -> Result<Option<Arc<Self>>> {
        if !recipe.policy.tracks(far) {
            return Ok(None);
        }
        let skips =
            !recipe.policy.visits_all_pairs() && recipe.condition.is_some() && table.store == Store::Runs;
        let skips = skips.then(|| Atomics::zeroed(budget, table.row_count + 1)).transpose()?;
        Ok(Some(Arc::new(Self { flags: Atomics::zeroed(budget, table.row_count + 1)?, skips })))
    }

    pub fn rows(&self) -> usize {
        self.flags.len() - 1
    }

    #[inline(always)]
    pub fn is_set(&self, ordinal: usize) -> bool {
        ordinal < self.rows() && self.flags[ordinal].load(Relaxed) != 0
    }

    pub(super) fn set(&self, ordinal: usize) {
        self.flags[ordinal].store(1, Relaxed);
    }

    /// Sets many marks. An ordinal past the rows stands for padding. `ordinals` is overwritten.
    pub(super) fn set_all(&self, ordinals: &mut [u32]) {
        let (flags, padding, mut clear) = (&*self.flags, self.rows() as u32, 0);
        // A store takes its line from every other core, so marks that are set already are left alone.
        for at in 0..ordinals.len() {
            let ordinal = ordinals[at].min(padding);
            ordinals[clear] = ordinal;
            clear += usize::from(flags[ordinal as usize].load(Relaxed) == 0);
        }
        ordinals[..clear].iter().for_each(|&ordinal| flags[ordinal as usize].store(1, Relaxed));
    }

    /// Sets a mark, and says whether it was set before.
    pub(super) fn replace(&self, ordinal: usize) -> bool {
        self.flags[ordinal].swap(1, Relaxed) != 0
    }

    /// Lets later passes skip a row.
    pub(super) fn retire(&self, row: u32) {
        if let Some(skips) = &self.skips {
            skips[row as usize].fetch_max(1, Relaxed);
        }
    }

    /// The first row from `row` on that is not retired; or one at or past `end`.
    #[inline(always)]
    pub(super) fn next_live(&self, row: u32, end: u32) -> u32 {
        let Some(skips) = &self.skips else { return row };
        let mut live = row;
        while live < end {
            match skips[live as usize].load(Relaxed) {
                0 => break,
                skip => live += skip,
            }
        }
        if live > row + 1 && skips[row as usize].load(Relaxed) < live - row {
            skips[row as usize].store(live - row, Relaxed);
        }
        live
    }
}
