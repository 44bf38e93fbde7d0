//! Expands lookups into pairs of rows, from a cursor that can stop anywhere.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::Marks;
use crate::array::raw::RowStore;
use crate::hashtable::{HashTable, Lookup, Run, Store};
use crate::plan::Keep;
use crate::simd::{IOTA, SLACK, STAGE, compress, count, positions};

/// Enough for a condition's kernels to hide their overhead, and few enough for their rows to stay in cache.
pub(super) const MOST_PAIRS: usize = 4 * STAGE;
/// Each row of a stage may add a padded pair.
const ROOM: usize = MOST_PAIRS + STAGE + SLACK;

/// Pairs of a row in the stage and a row of the table, in the stage's order.
#[repr(C, align(64))]
pub(super) struct Pairs {
    pub near: [u32; ROOM],
    pub far: [u32; ROOM],
    pub len: usize,
    /// Whether `near` is 0, 1, 2 and so on.
    pub is_dense: bool,
    /// The first far row, if the others follow it. Among them, a row of zeros may stand in for padding.
    pub first_dense_far: Option<usize>,
    /// How many rows ahead to start loading far rows, until something has read them.
    pub far_prefetch: usize,
}

/// The rows of a stage that still have candidates.
pub(super) struct Hits {
    rows: [u32; STAGE + SLACK],
    len: usize,
    next: usize,
}

impl Hits {
    pub fn new() -> Self {
        Self { rows: [0; _], len: 0, next: 0 }
    }

    #[inline(always)]
    pub fn list<S: Simd>(&mut self, simd: S, found: &[u8]) {
        (self.len, self.next) = (positions(simd, found, &mut self.rows), 0);
    }

    pub fn clear(&mut self) {
        self.next = self.len;
    }

    pub fn remaining(&self) -> &[u32] {
        &self.rows[self.next..self.len]
    }

    /// Starts again with the rows that have candidates left and no match yet.
    pub fn rewind(&mut self, lookup: &Lookup, matched: &[u8]) {
        let mut len = 0;
        for at in 0..self.len {
            let row = self.rows[at];
            self.rows[len] = row;
            len += usize::from((matched[row as usize] == 0) & (lookup.words.runs()[row as usize].len() > 0));
        }
        (self.len, self.next) = (len, 0);
    }
}

impl Pairs {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            near: [0; _],
            far: [0; _],
            len: 0,
            is_dense: false,
            first_dense_far: None,
            far_prefetch: 0,
        })
    }

    pub fn clear(&mut self) {
        (self.len, self.is_dense, self.first_dense_far, self.far_prefetch) = (0, false, None, 0);
    }

    /// The pairs of a stage of `len` rows that match once at most. `padding` pairs with those that do not.
    #[inline(always)]
    pub fn of_unique<S: Simd>(
        &mut self,
        simd: S,
        table: &HashTable,
        lookup: &mut Lookup,
        len: usize,
        padding: Option<u32>,
    ) {
        let (Lookup { words, found, found_count, .. }, is_inline) = (lookup, table.store == Store::Inline);
        let found = &found[..len];
        self.is_dense = padding.is_some() || *found_count == len;
        self.first_dense_far = (is_inline && self.is_dense).then_some(0);
        if self.first_dense_far.is_some() && *found_count < len {
            words.clear_missed(table.word_bytes(), found);
        }
        let rows = if is_inline { &IOTA[..STAGE] } else { words.row_numbers() };
        if self.is_dense {
            self.len = len;
            self.near[..len].copy_from_slice(&IOTA[..len]);
            for ((far, &row), &found) in self.far.iter_mut().zip(rows).zip(found) {
                *far = if found == 0 { padding.unwrap_or(0) } else { row };
            }
        } else {
            self.len = positions(simd, found, &mut self.near);
            let (near, far) = (&self.near[..self.len], &mut self.far[..self.len]);
            if is_inline {
                far.copy_from_slice(near);
            } else {
                far.iter_mut().zip(near).for_each(|(far, &near)| *far = rows[near as usize]);
            }
        }
        // The hardware prefetches rows that come in order.
        let far = &self.far[..self.len];
        let is_near_first = |row: &u32| row.wrapping_sub(far[0]) as usize <= 2 * STAGE;
        let is_in_order = far.iter().step_by(far.len() / 8 + 1).all(is_near_first);
        self.far_prefetch = if is_in_order { 0 } else { table.prefetch_after_lookup() };
    }

    /// The next pairs of `hits`, whose runs it uses up. With a `quota`, a row gives only that many.
    #[inline(always)]
    pub fn of_runs<S: Simd>(
        &mut self,
        simd: S,
        hits: &mut Hits,
        runs: &mut [Run; STAGE],
        quota: Option<u32>,
        cold: Option<RowStore>,
    ) {
        const AHEAD: usize = 48;
        let steps = u32x16::from_fn(simd, |lane| lane as u32);
        let (mut len, mut next, mut first_dense_far) = (0, hits.next, None);
        let start_loading =
            |rows: RowStore, run: Run| rows.prefetch_start(run.first() as usize, run.len() as usize);
        if let (Some(rows), 0) = (cold, next) {
            hits.remaining()
                .iter()
                .take(AHEAD)
                .for_each(|&row| start_loading(rows, runs[row as usize % STAGE]));
        }
        while next < hits.len && len < MOST_PAIRS && first_dense_far.is_none() {
            if let Some(rows) = cold {
                start_loading(rows, runs[hits.rows[(next + AHEAD).min(hits.len - 1)] as usize % STAGE]);
            }
            let row = hits.rows[next];
            let run = runs[row as usize % STAGE];
            // A long run goes on its own, so that its rows can be copied without a list.
            let is_long = run.len() as usize >= STAGE && quota.is_none();
            if is_long && len > 0 {
                break;
            }
            let taken = run.len().min(quota.unwrap_or(u32::MAX)).min((MOST_PAIRS - len) as u32);
            // Whole vectors are written whatever the run's length, so short runs cost no branch miss.
            let mut done = 0;
            loop {
                let at = len + done as usize;
                u32x16::splat(simd, row).store_slice(&mut self.near[at..at + 16]);
                (steps + (run.first() + done)).store_slice(&mut self.far[at..at + 16]);
                done += 16;
                if done >= taken {
                    break;
                }
            }
            len += taken as usize;
            first_dense_far = is_long.then_some(run.first() as usize);
            if taken < run.len() || quota.is_some() {
                runs[row as usize % STAGE] = Run::new(run.first() + taken, run.len() - taken);
                if quota.is_none() {
                    break;
                }
            }
            next += 1;
        }
        self.clear();
        (self.len, self.first_dense_far, hits.next) = (len, first_dense_far, next);
        // A run's first lines cover few wide rows.
        self.far_prefetch = cold.filter(|rows| rows.stride > 32).map_or(0, |_| 2 * AHEAD);
    }

    /// The next pairs of `hits` whose far row has not matched yet.
    pub fn of_unmarked(&mut self, hits: &mut Hits, runs: &mut [Run; STAGE], marks: &Marks) {
        self.clear();
        while let Some(&near) = hits.remaining().first() {
            let run = runs[near as usize];
            let end = run.first() + run.len();
            let mut far = marks.next_live(run.first(), end);
            while far < end {
                if self.len == MOST_PAIRS {
                    runs[near as usize] = Run::new(far, end - far);
                    return;
                }
                (self.near[self.len], self.far[self.len]) = (near, far);
                self.len += 1;
                far = marks.next_live(far + 1, end);
            }
            hits.next += 1;
        }
    }

    /// The rows of a stage that `keep` emits on their own.
    #[inline(always)]
    pub fn of_kept<S: Simd>(&mut self, simd: S, matched: &[u8], keep: Keep) {
        let mut kept = [0; STAGE];
        let (if_matched, if_not) = (u8::from(keep.emits(true)), u8::from(keep.emits(false)));
        kept.iter_mut()
            .zip(matched)
            .for_each(|(kept, &matched)| *kept = if matched == 0 { if_not } else { if_matched });
        self.clear();
        if count(&kept) > 0 {
            self.len = positions(simd, &kept[..matched.len()], &mut self.near);
            self.is_dense = self.len == matched.len();
        }
    }

    /// Keeps the pairs whose bit is set.
    #[inline(always)]
    pub fn retain<S: Simd>(&mut self, simd: S, bits: &[u8]) {
        compress(simd, &mut self.near, self.len, bits);
        let len = compress(simd, &mut self.far, self.len, bits);
        if len < self.len {
            self.clear();
            self.len = len;
        }
    }

    /// Becomes `pairs`, merged in order with a padded pair for each of `rows` that has not matched.
    pub fn merge_padding(
        &mut self,
        pairs: &Self,
        rows: std::ops::Range<usize>,
        matched: &[u8],
        padding: u32,
    ) {
        self.clear();
        let mut pairs = pairs.near[..pairs.len].iter().copied().zip(pairs.far.iter().copied()).peekable();
        let mut push = |(near, far)| {
            (self.near[self.len], self.far[self.len]) = (near, far);
            self.len += 1;
        };
        for row in rows.filter(|&row| matched[row] == 0).map(|row| row as u32) {
            std::iter::from_fn(|| pairs.next_if(|(near, _)| *near < row)).for_each(&mut push);
            push((row, padding));
        }
        pairs.for_each(push);
    }
}
