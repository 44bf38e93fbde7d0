//! The lists that a vector of rows passes through. They are allocated once for each lane.

use super::pairs::{Candidates, Pairs};
use crate::hashtable::Lookup;
use crate::key::KeyScratch;
use crate::simd::{Flags, VECTOR_SIZE};
use crate::stats::Stats;

/// A [`BatchProbe`](super::BatchProbe) keeps its place in these, so it must get the same ones at each step.
pub(crate) struct ProbeScratch {
    pub(super) keys: KeyScratch,
    pub(super) lookup: Box<Lookup>,
    pub(super) candidates: Candidates,
    pub(super) pairs: Box<Pairs>,
    pub(super) spare: Box<Pairs>,
    /// Which rows of the vector have matched.
    pub(super) matched: Flags,
    /// How many left rows are known to have matched.
    pub(super) left_matched: usize,
    /// No other scratch of the same probe has this number.
    pub(super) lane: usize,
}

impl ProbeScratch {
    pub fn new(lane: usize) -> Box<Self> {
        Box::new(Self {
            keys: KeyScratch::default(),
            lookup: Lookup::new(),
            candidates: Candidates::new(),
            pairs: Pairs::new(),
            spare: Pairs::new(),
            matched: [0; VECTOR_SIZE],
            left_matched: 0,
            lane,
        })
    }

    /// Moves its counts into the join's metrics.
    pub fn flush_counts(&mut self, stats: &mut Stats) {
        let (counts, left_matched) =
            (std::mem::take(&mut self.lookup.counts), std::mem::take(&mut self.left_matched));
        stats.lookups += counts.lookups as u64;
        stats.lookups_found += counts.found as u64;
        stats.filter_rejected += counts.filter_rejected as u64;
        stats.tag_rejected += counts.tag_rejected as u64;
        stats.chain_steps += counts.chain_steps as u64;
        stats.left_rows_matched.iter_mut().for_each(|all| *all += left_matched as u64);
    }
}
