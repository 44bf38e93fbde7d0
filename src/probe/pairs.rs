//! Expands lookups into pairs of rows, from a cursor that can stop anywhere.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::matched::MatchedBitmap;
use crate::array::StridedRows;
use crate::hashtable::{HashTable, Lookup, Run, TableKind};
use crate::plan::Keep;
use crate::simd::{IOTA, SLACK, VECTOR_SIZE, compress, count, positions};

/// Enough for a condition's kernels to hide their overhead, and few enough for their rows to stay in cache.
pub(super) const MAX_PAIRS: usize = 4 * VECTOR_SIZE;
/// Each row of a vector may add a padded pair.
const ROOM: usize = MAX_PAIRS + VECTOR_SIZE + SLACK;

/// Pairs of a row in the vector and a row of the table, in the vector's order.
#[repr(C, align(64))]
pub(super) struct Pairs {
    pub probe: [u32; ROOM],
    pub build: [u32; ROOM],
    pub len: usize,
    /// Whether `probe` is 0, 1, 2 and so on.
    pub is_dense: bool,
    /// The first build row, if the others follow it, so that they can be copied without the list. In an inline
    /// table's lookup values, those of missed rows are then zeros, like the padding row.
    pub first_dense_build: Option<usize>,
    /// How many rows ahead to prefetch the build rows: 0 once they are in cache.
    pub build_prefetch: usize,
}

/// The rows of a vector that still have candidates.
pub(super) struct Candidates {
    rows: [u32; VECTOR_SIZE + SLACK],
    len: usize,
    next: usize,
}

impl Candidates {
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
            len += usize::from((matched[row as usize] == 0) & (lookup.values.runs()[row as usize].len() > 0));
        }
        (self.len, self.next) = (len, 0);
    }
}

impl Pairs {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            probe: [0; _],
            build: [0; _],
            len: 0,
            is_dense: false,
            first_dense_build: None,
            build_prefetch: 0,
        })
    }

    pub fn clear(&mut self) {
        (self.len, self.is_dense, self.first_dense_build, self.build_prefetch) = (0, false, None, 0);
    }

    /// The pairs of a vector of `len` rows that match once at most. `padding` pairs with those that do not.
    #[inline(always)]
    pub fn of_unique<S: Simd>(
        &mut self,
        simd: S,
        table: &HashTable,
        lookup: &mut Lookup,
        len: usize,
        padding: Option<u32>,
    ) {
        let (Lookup { values, found, found_count, .. }, is_inline) =
            (lookup, table.kind == TableKind::Inline);
        let found = &found[..len];
        self.is_dense = padding.is_some() || *found_count == len;
        self.first_dense_build = (is_inline && self.is_dense).then_some(0);
        if self.first_dense_build.is_some() && *found_count < len {
            values.clear_missed(table.value_bytes(), found);
        }
        let rows = if is_inline { &IOTA[..VECTOR_SIZE] } else { values.row_numbers() };
        if self.is_dense {
            self.len = len;
            self.probe[..len].copy_from_slice(&IOTA[..len]);
            for ((build, &row), &found) in self.build.iter_mut().zip(rows).zip(found) {
                *build = if found == 0 { padding.unwrap_or(0) } else { row };
            }
        } else {
            self.len = positions(simd, found, &mut self.probe);
            let (probe, build) = (&self.probe[..self.len], &mut self.build[..self.len]);
            if is_inline {
                build.copy_from_slice(probe);
            } else {
                build.iter_mut().zip(probe).for_each(|(build, &probe)| *build = rows[probe as usize]);
            }
        }
        // The hardware prefetches rows that come in order.
        let build = &self.build[..self.len];
        let is_close_to_first = |row: &u32| row.wrapping_sub(build[0]) as usize <= 2 * VECTOR_SIZE;
        let is_in_order = build.iter().step_by(build.len() / 8 + 1).all(is_close_to_first);
        self.build_prefetch = if is_in_order { 0 } else { table.prefetch_after_lookup() };
    }

    /// The next pairs of `candidates`, which it takes off their `runs`. With a `quota`, each probe row gives only
    /// that many. `uncached` is the table's rows, if they should be prefetched.
    #[inline(always)]
    pub fn of_runs<S: Simd>(
        &mut self,
        simd: S,
        candidates: &mut Candidates,
        runs: &mut [Run; VECTOR_SIZE],
        quota: Option<u32>,
        uncached: Option<StridedRows>,
    ) {
        const AHEAD: usize = 48;
        let steps = u32x16::from_fn(simd, |lane| lane as u32);
        let (mut len, mut next, mut first_dense_build) = (0, candidates.next, None);
        let start_loading =
            |rows: StridedRows, run: Run| rows.prefetch_start(run.first() as usize, run.len() as usize);
        if let (Some(rows), 0) = (uncached, next) {
            candidates
                .remaining()
                .iter()
                .take(AHEAD)
                .for_each(|&row| start_loading(rows, runs[row as usize % VECTOR_SIZE]));
        }
        while next < candidates.len && len < MAX_PAIRS && first_dense_build.is_none() {
            if let Some(rows) = uncached {
                start_loading(
                    rows,
                    runs[candidates.rows[(next + AHEAD).min(candidates.len - 1)] as usize % VECTOR_SIZE],
                );
            }
            let row = candidates.rows[next];
            let run = runs[row as usize % VECTOR_SIZE];
            // A long run goes on its own, so that its rows can be copied without a list.
            let is_long = run.len() as usize >= VECTOR_SIZE && quota.is_none();
            if is_long && len > 0 {
                break;
            }
            let taken = run.len().min(quota.unwrap_or(u32::MAX)).min((MAX_PAIRS - len) as u32);
            // Whole SIMD registers are written whatever the run's length, so short runs cost no branch miss.
            let mut done = 0;
            loop {
                let at = len + done as usize;
                u32x16::splat(simd, row).store_slice(&mut self.probe[at..at + 16]);
                (steps + (run.first() + done)).store_slice(&mut self.build[at..at + 16]);
                done += 16;
                if done >= taken {
                    break;
                }
            }
            len += taken as usize;
            first_dense_build = is_long.then_some(run.first() as usize);
            if taken < run.len() || quota.is_some() {
                runs[row as usize % VECTOR_SIZE] = Run::new(run.first() + taken, run.len() - taken);
                if quota.is_none() {
                    break;
                }
            }
            next += 1;
        }
        debug_assert!(len <= MAX_PAIRS && self.probe[..len].is_sorted());
        self.clear();
        (self.len, self.first_dense_build, candidates.next) = (len, first_dense_build, next);
        // Only the first two lines of each run were prefetched, which is few rows if they are wide.
        self.build_prefetch = uncached.filter(|rows| rows.stride > 32).map_or(0, |_| 2 * AHEAD);
    }

    /// The next pairs of `candidates` whose build row has not matched yet.
    pub fn of_unmatched(
        &mut self,
        candidates: &mut Candidates,
        runs: &mut [Run; VECTOR_SIZE],
        matched: &MatchedBitmap,
    ) {
        self.clear();
        while let Some(&probe) = candidates.remaining().first() {
            let run = runs[probe as usize];
            let end = run.first() + run.len();
            let mut build = matched.next_unskipped(run.first(), end);
            while build < end {
                if self.len == MAX_PAIRS {
                    runs[probe as usize] = Run::new(build, end - build);
                    return;
                }
                (self.probe[self.len], self.build[self.len]) = (probe, build);
                self.len += 1;
                build = matched.next_unskipped(build + 1, end);
            }
            candidates.next += 1;
        }
    }

    /// The rows of a vector that `keep` emits on their own.
    #[inline(always)]
    pub fn of_kept<S: Simd>(&mut self, simd: S, matched: &[u8], keep: Keep) {
        let mut kept = [0; VECTOR_SIZE];
        let (if_matched, if_not) = (u8::from(keep.emits(true)), u8::from(keep.emits(false)));
        kept.iter_mut()
            .zip(matched)
            .for_each(|(kept, &matched)| *kept = if matched == 0 { if_not } else { if_matched });
        self.clear();
        if count(&kept) > 0 {
            self.len = positions(simd, &kept[..matched.len()], &mut self.probe);
            self.is_dense = self.len == matched.len();
        }
    }

    /// Keeps the pairs whose bit is set.
    #[inline(always)]
    pub fn retain<S: Simd>(&mut self, simd: S, bits: &[u8]) {
        compress(simd, &mut self.probe, self.len, bits);
        let len = compress(simd, &mut self.build, self.len, bits);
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
        let mut pairs = pairs.probe[..pairs.len].iter().copied().zip(pairs.build.iter().copied()).peekable();
        let mut push = |(probe, build)| {
            (self.probe[self.len], self.build[self.len]) = (probe, build);
            self.len += 1;
        };
        for row in rows.filter(|&row| matched[row] == 0).map(|row| row as u32) {
            std::iter::from_fn(|| pairs.next_if(|(probe, _)| *probe < row)).for_each(&mut push);
            push((row, padding));
        }
        pairs.for_each(push);
    }
}
