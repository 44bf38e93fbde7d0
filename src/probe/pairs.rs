//! Expands lookups into pairs of rows, from a cursor that can stop anywhere.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::Marks;
use crate::raw::RowStore;
use crate::simd::{SLACK, STAGE, compress, count, positions};
use crate::spec::Keep;
use crate::table::{Lookup, Run, Store};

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
    /// Whether `far` is, too.
    pub is_far_dense: bool,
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
            len += usize::from((matched[row as usize] == 0) & (Run(lookup.words[row as usize]).len() > 0));
        }
        (self.len, self.next) = (len, 0);
    }
}

impl Pairs {
    pub fn new() -> Box<Self> {
        Box::new(Self { near: [0; _], far: [0; _], len: 0, is_dense: false, is_far_dense: false })
    }

    pub fn clear(&mut self) {
        (self.len, self.is_dense, self.is_far_dense) = (0, false, false);
    }

    /// The pairs of a stage of `len` rows that match once at most. `padding` pairs with those that do not.
    #[inline(always)]
    pub fn of_unique<S: Simd>(
        &mut self,
        simd: S,
        lookup: &Lookup,
        len: usize,
        store: Store,
        padding: Option<u32>,
    ) {
        let (found, is_inline) = (&lookup.found[..len], store == Store::Inline);
        self.is_dense = padding.is_some() || lookup.found_count == len;
        self.is_far_dense = is_inline && lookup.found_count == len;
        if self.is_dense {
            self.len = len;
            self.near[..len].iter_mut().zip(0..).for_each(|(near, row)| *near = row);
            for (((far, &near), &word), &found) in
                self.far.iter_mut().zip(&self.near).zip(&lookup.words).zip(found)
            {
                let row = if is_inline { near } else { Run(word).first() };
                *far = if found == 0 { padding.unwrap_or(0) } else { row };
            }
            return;
        }
        self.len = positions(simd, found, &mut self.near);
        for (far, &near) in self.far.iter_mut().zip(&self.near[..self.len]) {
            *far = if is_inline { near } else { Run(lookup.words[near as usize % STAGE]).first() };
        }
    }

    /// The next pairs of `hits`, whose runs it uses up. With a `quota`, a row gives only that many.
    #[inline(always)]
    pub fn of_runs<S: Simd>(
        &mut self,
        simd: S,
        hits: &mut Hits,
        words: &mut [u64],
        quota: Option<u32>,
        cold: Option<RowStore>,
    ) {
        const AHEAD: usize = 16;
        let steps = u32x16::from_fn(simd, |lane| lane as u32);
        let (mut len, mut next) = (0, hits.next);
        while next < hits.len && len < MOST_PAIRS {
            if let Some(rows) = cold {
                let run = Run(words[hits.rows[(next + AHEAD).min(hits.len - 1)] as usize]);
                rows.prefetch(run.first() as usize);
                rows.prefetch((run.first() + run.len().clamp(1, 16) - 1) as usize);
            }
            let row = hits.rows[next];
            let run = Run(words[row as usize]);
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
            if taken < run.len() || quota.is_some() {
                words[row as usize] = Run::new(run.first() + taken, run.len() - taken).0;
                if quota.is_none() {
                    break;
                }
            }
            next += 1;
        }
        self.clear();
        (self.len, hits.next) = (len, next);
    }

    /// The next pairs of `hits` whose far row has not matched yet.
    pub fn of_unmarked(&mut self, hits: &mut Hits, words: &mut [u64], marks: &Marks) {
        self.clear();
        while let Some(&near) = hits.remaining().first() {
            let run = Run(words[near as usize]);
            let end = run.first() + run.len();
            let mut far = marks.next_live(run.first(), end);
            while far < end {
                if self.len == MOST_PAIRS {
                    words[near as usize] = Run::new(far, end - far).0;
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
