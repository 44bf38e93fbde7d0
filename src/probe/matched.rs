//! Which of a table's rows have matched, in one probe.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::Side;
use crate::array::raw::spread_bits;
use crate::hashtable::{HashTable, TableKind};
use crate::memory::{Atomics, Budget};
use crate::plan::JoinSpec;

/// Their bitmaps take as much as the skips would.
const LANES_WITH_BITMAPS: usize = 32;

/// Lanes only ever set marks. They are read once the lanes have ended, which a lock orders.
/// They go by ordinal, so that they outlive the table.
pub(crate) struct MatchedBitmap {
    budget: Arc<Budget>,
    /// For marks that other lanes must see at once. A byte each, since a bit would need a locked `or`.
    flags: Atomics<AtomicU8>,
    /// For other marks each lane has its own, since a store takes its line from every other core.
    /// `None` inside if the system had no memory for it.
    bitmaps: Vec<OnceLock<Option<Atomics<AtomicU64>>>>,
    /// By row, where a row's first match is all that matters: how many rows from it on have matched.
    skips: Option<Atomics<AtomicU32>>,
}

impl MatchedBitmap {
    /// MatchedBitmap for `table`, which holds the side `build`, if `spec` needs any.
    pub fn new(
        budget: &Arc<Budget>,
        table: &HashTable,
        spec: &JoinSpec,
        build: Side,
    ) -> Result<Option<Arc<Self>>> {
        if !spec.policy.tracks(build) {
            return Ok(None);
        }
        let skips =
            !spec.policy.visits_all_pairs() && spec.condition.is_some() && table.kind == TableKind::Runs;
        Ok(Some(Arc::new(Self {
            budget: budget.clone(),
            flags: Atomics::zeroed(budget, table.row_count)?,
            bitmaps: (0..if skips { 0 } else { LANES_WITH_BITMAPS }).map(|_| OnceLock::new()).collect(),
            skips: skips.then(|| Atomics::zeroed(budget, table.row_count + 1)).transpose()?,
        })))
    }

    fn bitmaps(&self) -> impl Iterator<Item = &[AtomicU64]> {
        self.bitmaps.iter().filter_map(|bitmap| bitmap.get()?.as_deref())
    }

    /// Writes whether each row from `first` on has matched. A table that was evicted before the probe has no marks.
    #[inline(always)]
    pub fn read(&self, first: usize, matched: &mut [u8]) {
        let flags = self.flags.get(first..).unwrap_or_default();
        let (matched, beyond) = matched.split_at_mut(flags.len().min(matched.len()));
        beyond.fill(0);
        matched.iter_mut().zip(flags).for_each(|(matched, flag)| *matched = flag.load(Relaxed));
        for bitmap in self.bitmaps() {
            for (first, matched) in (first..).step_by(64).zip(matched.chunks_mut(64)) {
                let word = |at: usize| u128::from(bitmap[first / 64 + at].load(Relaxed));
                let flags = spread_bits(((word(1) << 64 | word(0)) >> (first % 64)) as u64);
                matched.iter_mut().zip(flags).for_each(|(matched, flag)| *matched |= flag);
            }
        }
    }

    /// The first row from `first` on that has not matched.
    pub fn next_clear(&self, first: usize) -> Option<usize> {
        (first..self.flags.len()).step_by(64).find_map(|first| {
            let matched = &mut [0; 64][..64.min(self.flags.len() - first)];
            self.read(first, matched);
            Some(first + matched.iter().position(|&matched| matched == 0)?)
        })
    }

    /// MatchedBitmap the rows of one key, but only the first time, so that duplicates cost nothing.
    pub(super) fn set_run(&self, ordinals: impl Iterator<Item = usize>) {
        let mut flags = ordinals.map(|ordinal| &self.flags[ordinal]).peekable();
        if flags.peek().is_some_and(|first| first.load(Relaxed) == 0) {
            flags.for_each(|flag| flag.store(1, Relaxed));
        }
    }

    /// Sets many marks, for the one thread that has `lane`. `ordinals` is overwritten.
    pub(super) fn set_all(&self, lane: usize, ordinals: &mut [u32]) {
        let new = || Atomics::zeroed(&self.budget, self.flags.len() / 64 + 2).ok();
        if let Some(bitmap) = self.bitmaps.get(lane).and_then(|bitmap| bitmap.get_or_init(new).as_deref()) {
            for &ordinal in &*ordinals {
                let word = &bitmap[ordinal as usize / 64];
                word.store(word.load(Relaxed) | 1 << (ordinal % 64), Relaxed);
            }
            return;
        }
        let (flags, mut clear) = (&*self.flags, 0);
        // MatchedBitmap that are set already are left alone, so that their lines stay shared.
        for at in 0..ordinals.len() {
            ordinals[clear] = ordinals[at];
            clear += usize::from(flags[ordinals[at] as usize].load(Relaxed) == 0);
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
