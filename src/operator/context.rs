//! The resources of one join.

use std::ops::Deref;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::Control;
use crate::array::Accuracy;
use crate::array::batches::{COLUMN_OVERHEAD, byte_size, byte_size_with, has_slack, overhead};
use crate::memory::{Budget, WorkingMemory};
use crate::plan::Resources;
use crate::probe::OutputConfig;
use crate::spill::SpillContext;
use crate::stats::Metrics;
use crate::{Options, Result, Stats};

/// What a row takes beside its values while it is joined: its hash, and its numbers in lists.
const BYTES_PER_ROW: usize = 16;

pub(crate) struct Context {
    pub control: Control,
    pub spill: Arc<SpillContext>,
    /// How many threads the memory allows.
    pub threads: usize,
    pub queue_depth: usize,
}

impl Deref for Context {
    type Target = SpillContext;

    fn deref(&self) -> &SpillContext {
        &self.spill
    }
}

impl Context {
    /// For a join whose batches have at most `columns`. It reserves from `budget` if it shares a table's.
    pub fn new(options: &Options, columns: usize, budget: Option<Arc<Budget>>) -> Result<Arc<Self>> {
        let resources = Resources::new(options)?;
        let budget =
            budget.unwrap_or_else(|| Budget::new(resources.memory_limit, resources.memory_pool.clone()));
        let working = WorkingMemory::new(&budget, resources.useful_threads(), columns * COLUMN_OVERHEAD)?;
        let threads = working.threads;
        let queue_depth = resources.queue_depth.unwrap_or(2 * threads + 2);
        let metrics = Metrics::new(Stats {
            kernel: resources.kernel,
            threads,
            batch_rows: resources.batch_rows,
            prefetch: resources.prefetch,
            queue_depth,
            seed: resources.seed,
            memory_limit: budget.limit() as u64,
            spill: resources.spill,
            disk_limit: resources.disk_limit,
            max_spill_rounds: resources.max_spill_rounds,
            ..Stats::default()
        });
        let spill = Arc::new(SpillContext::new(resources, budget, working, metrics));
        Ok(Arc::new(Self { control: Control::new(&spill), spill, threads, queue_depth }))
    }

    pub fn has_memory_limit(&self) -> bool {
        self.resources.memory_limit.is_some()
    }

    /// How batches are measured that only pass through.
    pub fn accuracy(&self) -> Accuracy {
        if self.has_memory_limit() { Accuracy::Exact } else { Accuracy::Sampled }
    }

    /// Whether `batch` must be copied to be kept. Only its rows are paid for, and nobody else may hold the rest.
    /// Without a limit that risk is taken, since most such batches are slices of a table that the caller holds.
    pub fn must_compact(&self, batch: &RecordBatch) -> bool {
        self.has_memory_limit() && has_slack(batch)
    }

    /// Lets the working memory grow for a batch that comes in or goes out.
    pub fn note_batch(&self, batch: &RecordBatch) {
        if self.working.can_grow() {
            self.note_rows(batch.num_rows(), byte_size_with(batch, Accuracy::Sampled) + overhead(batch));
        }
    }

    /// As `note_batch`, for rows whose values take `bytes`.
    pub fn note_rows(&self, rows: usize, bytes: usize) {
        const UNIT: usize = 1 << 16;
        let bytes = rows.saturating_mul(BYTES_PER_ROW).saturating_add(bytes);
        self.working.grow_for(bytes.saturating_mul(UNIT / self.stress().scale(UNIT).clamp(1, UNIT)));
    }

    /// Makes room for `morsel`, if it is one row that is larger than a morsel should be.
    pub(super) fn allow_for(&self, morsel: &RecordBatch) {
        if morsel.num_rows() == 1 {
            self.working.allow_for_row(byte_size(morsel));
        }
    }

    /// How `lanes` lanes make their output.
    pub(super) fn output_config(&self, lanes: usize) -> OutputConfig {
        // The working memory has room for two waiting batches a thread. More must each be smaller.
        let waiting = self.threads.max(lanes).saturating_add(1).saturating_mul(2).max(self.queue_depth);
        OutputConfig {
            max_rows: self.resources.batch_rows,
            morsels: (2 * self.threads + 2) as f64 / waiting as f64,
            working: self.working.clone(),
            level: self.resources.level,
        }
    }
}
