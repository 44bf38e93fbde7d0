//! The metrics of a join.

use std::path::PathBuf;
use std::time::Instant;

use parking_lot::Mutex;

use crate::{Kernel, Side};

/// What a join has done so far, and the settings that it really used. Complete once it has ended.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// How far the join is.
    pub phase: Phase,
    /// Rows read from the left input.
    pub left_rows: u64,
    /// Rows read from the right input.
    pub right_rows: u64,
    /// Left rows with a match, if the kind or `count_matches` makes that known.
    pub left_rows_matched: Option<u64>,
    /// Rows returned.
    pub output_rows: u64,
    /// Batches returned.
    pub output_batches: u64,

    /// Wall time in which the build side was read.
    pub build_seconds: f64,
    /// Wall time in which the table was made.
    pub seal_seconds: f64,
    /// Wall time in which the probe side was read and joined.
    pub probe_seconds: f64,
    /// Wall time after that: unmatched build rows, spilled partitions and sorting.
    pub drain_seconds: f64,
    /// Time spent inside the input streams.
    pub input_wait_seconds: f64,
    /// Time that the reader spent between its calls for output.
    pub output_wait_seconds: f64,

    /// The side that was built.
    pub build_side: Side,
    /// How keys are found: `buckets`, or `direct` for integers of small range.
    pub index: &'static str,
    /// How keys are compared: `word`, `packed` (several words) or `bytes`.
    pub key_layout: &'static str,
    /// The partitions of the largest table.
    pub partitions: usize,
    /// The rows in its largest partition, over the mean.
    pub partition_skew: f64,
    /// Distinct keys, over all tables that were built.
    pub distinct_keys: u64,
    /// Build rows whose key an earlier row has too.
    pub duplicate_rows: u64,
    /// The most build rows with one key.
    pub most_rows_per_key: u64,
    /// The buckets in the longest chain.
    pub longest_chain: u64,
    /// Probe rows that were looked up.
    pub lookups: u64,
    /// Lookups that found their key.
    pub lookups_found: u64,
    /// Lookups that the Bloom filter ended.
    pub filter_rejected: u64,
    /// Lookups that a pointer's tag kept from an overflow bucket.
    pub tag_rejected: u64,
    /// Overflow buckets that lookups visited.
    pub chain_steps: u64,

    /// The most memory in use at once.
    pub peak_memory_bytes: u64,
    /// The memory with which the join would not spill.
    pub needed_memory_bytes: u64,
    /// The most bytes in spill files at once.
    pub peak_disk_bytes: u64,
    /// Bytes written to spill files.
    pub spilled_bytes: u64,
    /// Partitions that went to disk, over all rounds.
    pub spilled_partitions: u64,
    /// The deepest round of splitting: 0 without spilling, 1 if no partition was split again.
    pub spill_rounds: u64,
    /// Spilled partitions that were joined with the sides swapped.
    pub swapped_partitions: u64,
    /// Spilled partitions that were joined in chunks.
    pub chunked_partitions: u64,
    /// How often the table was built.
    pub table_builds: u64,
    /// How often a built table served another probe or request.
    pub table_reuses: u64,

    /// The instruction set.
    pub kernel: Kernel,
    /// The most threads at work at once, which a small memory limit lowers.
    pub threads: usize,
    /// The most rows in an output batch.
    pub batch_rows: usize,
    /// How many rows ahead lookups prefetch.
    pub prefetch: usize,
    /// The most output batches that wait for the reader.
    pub queue_depth: usize,
    /// The hash seed.
    pub seed: u64,
    /// The join's own limit, or else the size of the process-wide budget.
    pub memory_limit: u64,
    /// Whether the join may spill.
    pub spill: bool,
    /// The folder for spill files, once it was given or chosen.
    pub spill_dir: Option<PathBuf>,
    /// The most bytes allowed in spill files.
    pub disk_limit: Option<u64>,
    /// How often a spilled partition may be split again.
    pub max_spill_rounds: usize,
}

/// The stages of a join, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum Phase {
    /// The build side is being read.
    #[default]
    Build,
    /// The table is being made.
    Seal,
    /// The probe side is being read and joined.
    Probe,
    /// The inputs have ended, and the remaining rows are coming out.
    Drain,
    /// Every row has come out.
    Done,
}

/// The metrics of a running join, which any thread may add to.
pub(crate) struct Metrics {
    /// With the time at which the phase began, once the join has started.
    state: Mutex<(Stats, Option<Instant>)>,
}

impl Metrics {
    pub fn new(stats: Stats) -> Self {
        Self { state: Mutex::new((stats, None)) }
    }

    pub fn record<T>(&self, change: impl FnOnce(&mut Stats) -> T) -> T {
        change(&mut self.state.lock().0)
    }

    /// Moves on to `phase`, unless the join is further already. The first call starts the clock.
    pub fn enter(&self, phase: Phase) {
        let (stats, since) = &mut *self.state.lock();
        if since.is_none() || stats.phase < phase {
            stats.add_time(since.replace(Instant::now()));
            stats.phase = stats.phase.max(phase);
        }
    }

    pub fn snapshot(&self) -> Stats {
        let (mut stats, since) = self.state.lock().clone();
        stats.add_time(since);
        stats
    }
}

impl Stats {
    fn add_time(&mut self, since: Option<Instant>) {
        *match self.phase {
            Phase::Build => &mut self.build_seconds,
            Phase::Seal => &mut self.seal_seconds,
            Phase::Probe => &mut self.probe_seconds,
            Phase::Drain => &mut self.drain_seconds,
            Phase::Done => return,
        } += since.map_or(0.0, |since| since.elapsed().as_secs_f64());
    }

    pub(crate) fn add_rows(&mut self, side: Side, rows: usize) {
        *if side == Side::Left { &mut self.left_rows } else { &mut self.right_rows } += rows as u64;
    }
}
