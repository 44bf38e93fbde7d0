//! Which build rows have matched, in one probe.

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use arrow_buffer::ScalarBuffer;

use crate::Result;
use crate::array::spread_bits;
use crate::hashtable::{HashTable, TableKind};
use crate::memory::{Atomics, Budget};
use crate::plan::JoinSpec;

/// A table reserves 4 bytes for each row beside the flag, which is a bit for each of this many lanes.
/// A join that needs a skip list spends them on that instead.
const LANES_WITH_BITMAPS: usize = 32;

/// A handle to the matches of one probe. Lanes only ever set them. They are read once all lanes have ended,
/// which a lock orders.
///
/// Rows go by their ordinals in the table as it was sealed, so that matches outlive an eviction.
#[derive(Clone)]
pub(crate) struct MatchedBitmap {
    rows: Arc<MatchedRows>,
    /// For a handle to some of the rows: the sealed ordinal of each.
    ordinals: Option<ScalarBuffer<u32>>,
    /// Where a build row's first match is all that matters: for each row of the table's runs, how many rows
    /// from it on have matched already. Later probe rows jump over those.
    skips: Option<Arc<Atomics<AtomicU32>>>,
}

struct MatchedRows {
    budget: Arc<Budget>,
    /// For matches that other lanes must see at once. A byte each, since setting a bit would take a locked `or`.
    flags: Atomics<AtomicU8>,
    /// For all other matches each lane has its own bitmap, since a store takes its cache line from every other
    /// core. `None` inside if the system had no memory for it.
    bitmaps: Vec<OnceLock<Option<Atomics<AtomicU64>>>>,
}

fn stops_at_first_match(spec: &JoinSpec) -> bool {
    !spec.policy.visits_all_pairs() && spec.condition.is_some()
}

impl MatchedBitmap {
    pub fn new(budget: &Arc<Budget>, rows: usize, spec: &JoinSpec) -> Result<Self> {
        let bitmaps = if stops_at_first_match(spec) { 0 } else { LANES_WITH_BITMAPS };
        let bitmaps = (0..bitmaps).map(|_| OnceLock::new()).collect();
        let rows = MatchedRows { budget: budget.clone(), flags: Atomics::zeroed(budget, rows)?, bitmaps };
        Ok(Self { rows: rows.into(), ordinals: None, skips: None })
    }

    /// A handle to the rows with these sealed ordinals, or to all.
    pub fn of_rows(&self, ordinals: Option<&ScalarBuffer<u32>>) -> Self {
        Self { rows: self.rows.clone(), ordinals: ordinals.cloned(), skips: None }
    }

    /// Adds a skip list, if `spec` against `table` has a use for one.
    pub(super) fn for_table(self, table: &HashTable, spec: &JoinSpec) -> Result<Self> {
        let needs_skips = stops_at_first_match(spec) && table.kind == TableKind::Runs;
        let skips =
            needs_skips.then(|| Atomics::zeroed(&self.rows.budget, table.row_count + 1)).transpose()?;
        Ok(Self { skips: skips.map(Arc::new), ..self })
    }

    #[inline(always)]
    fn sealed(&self, ordinal: usize) -> usize {
        self.ordinals.as_ref().map_or(ordinal, |ordinals| ordinals[ordinal] as usize)
    }

    /// Writes whether each row from `first` on has matched.
    #[inline(always)]
    pub fn read(&self, first: usize, matched: &mut [u8]) {
        match &self.ordinals {
            None => self.rows.read(first, matched),
            Some(ordinals) => self.rows.read_listed(&ordinals[first..], matched),
        }
    }

    /// The first of the rows `first..end` that has not matched.
    pub fn next_unmatched(&self, first: usize, end: usize) -> Option<usize> {
        (first..end).step_by(64).find_map(|first| {
            let matched = &mut [0; 64][..64.min(end - first)];
            self.read(first, matched);
            Some(first + matched.iter().position(|&matched| matched == 0)?)
        })
    }

    /// Sets the rows of one key, but only the first time, so that duplicate probe keys cost nothing.
    pub(super) fn set_run(&self, ordinals: impl Iterator<Item = usize>) {
        let mut flags = ordinals.map(|ordinal| &self.rows.flags[self.sealed(ordinal)]).peekable();
        if flags.peek().is_some_and(|first| first.load(Relaxed) == 0) {
            flags.for_each(|flag| flag.store(1, Relaxed));
        }
    }

    /// Sets many rows, for the one thread that has `lane`. `ordinals` is overwritten.
    pub(super) fn set_all(&self, lane: usize, ordinals: &mut [u32]) {
        let MatchedRows { budget, flags, bitmaps } = &*self.rows;
        if let Some(sealed) = &self.ordinals {
            ordinals.iter_mut().for_each(|ordinal| *ordinal = sealed[*ordinal as usize]);
        }
        debug_assert!(ordinals.iter().all(|&ordinal| (ordinal as usize) < flags.len()));
        let new = || Atomics::zeroed(budget, flags.len() / 64 + 2).ok();
        if let Some(bitmap) = bitmaps.get(lane).and_then(|bitmap| bitmap.get_or_init(new).as_deref()) {
            for &ordinal in &*ordinals {
                let word = &bitmap[ordinal as usize / 64];
                word.store(word.load(Relaxed) | 1 << (ordinal % 64), Relaxed);
            }
            return;
        }
        // Flags that are set already are not written, so that their cache lines stay shared.
        let (flags, mut unset) = (&**flags, 0);
        for at in 0..ordinals.len() {
            ordinals[unset] = ordinals[at];
            unset += usize::from(flags[ordinals[at] as usize].load(Relaxed) == 0);
        }
        ordinals[..unset].iter().for_each(|&ordinal| flags[ordinal as usize].store(1, Relaxed));
    }

    /// Sets a row, and says whether it was set before.
    pub(super) fn replace(&self, ordinal: usize) -> bool {
        self.rows.flags[self.sealed(ordinal)].swap(1, Relaxed) != 0
    }

    /// Lets later probe rows skip a row of a run.
    pub(super) fn skip(&self, row: u32) {
        if let Some(skips) = &self.skips {
            skips[row as usize].fetch_max(1, Relaxed);
        }
    }

    /// The first row of a run from `row` on that is not skipped; or one at or past `end`.
    #[inline(always)]
    pub(super) fn next_unskipped(&self, row: u32, end: u32) -> u32 {
        let Some(skips) = &self.skips else { return row };
        let mut next = row;
        while next < end {
            match skips[next as usize].load(Relaxed) {
                0 => break,
                skip => next += skip,
            }
        }
        // The next call from here takes one jump.
        if next > row + 1 && skips[row as usize].load(Relaxed) < next - row {
            skips[row as usize].store(next - row, Relaxed);
        }
        next
    }
}

impl MatchedRows {
    fn bitmaps(&self) -> impl Iterator<Item = &[AtomicU64]> {
        self.bitmaps.iter().filter_map(|bitmap| bitmap.get()?.as_deref())
    }

    #[inline(always)]
    fn read(&self, first: usize, matched: &mut [u8]) {
        let flags = &self.flags[first..][..matched.len()];
        matched.iter_mut().zip(flags).for_each(|(matched, flag)| *matched = flag.load(Relaxed));
        for bitmap in self.bitmaps() {
            for (first, matched) in (first..).step_by(64).zip(matched.chunks_mut(64)) {
                let word = |at: usize| u128::from(bitmap[first / 64 + at].load(Relaxed));
                let flags = spread_bits(((word(1) << 64 | word(0)) >> (first % 64)) as u64);
                matched.iter_mut().zip(flags).for_each(|(matched, flag)| *matched |= flag);
            }
        }
    }

    #[cold]
    fn read_listed(&self, ordinals: &[u32], matched: &mut [u8]) {
        let rows = || ordinals.iter().map(|&ordinal| ordinal as usize);
        matched.iter_mut().zip(rows()).for_each(|(matched, row)| *matched = self.flags[row].load(Relaxed));
        for bitmap in self.bitmaps() {
            let is_set = |row: usize| (bitmap[row / 64].load(Relaxed) >> (row % 64)) as u8 & 1;
            matched.iter_mut().zip(rows()).for_each(|(matched, row)| *matched |= is_set(row));
        }
    }
}
