//! What all of a join's spilling shares.

use std::sync::Arc;

use super::files::SpillFiles;
use crate::array::batches::{BatchSize, Morsel, byte_size};
use crate::hashtable::{MAX_ROWS, TableResources};
use crate::memory::{Budget, BufferPool, WorkingMemory, show_size};
use crate::plan::Resources;
use crate::stats::Metrics;
use crate::stress::Stress;
use crate::{Error, ErrorKind};

pub(crate) struct SpillContext {
    pub resources: Resources,
    pub budget: Arc<Budget>,
    pub working: Arc<WorkingMemory>,
    pub metrics: Arc<Metrics>,
    pub files: SpillFiles,
}

impl SpillContext {
    pub fn new(resources: Resources, budget: Arc<Budget>, working: WorkingMemory, metrics: Metrics) -> Self {
        let files = SpillFiles::new(&resources, budget.clone());
        Self { resources, budget, working: working.into(), metrics: metrics.into(), files }
    }

    pub fn pool(&self) -> &Arc<BufferPool> {
        &self.working.pool
    }

    pub fn stress(&self) -> Stress {
        self.resources.stress.get()
    }

    /// The most that one thread writes or reads at once.
    pub fn morsel(&self) -> BatchSize {
        let bytes = self.working.morsel_bytes();
        // Narrow rows take more in row numbers and hashes than in values.
        BatchSize { rows: self.stress().morsel_rows.unwrap_or(bytes / 16), bytes }
    }

    /// Whether `morsel` is one row so large that no other should be read while it is held.
    pub fn is_oversized(&self, morsel: &Morsel) -> bool {
        morsel.rows() == 1 && byte_size(&morsel.batch) > self.budget.limit() / 32
    }

    /// The size that rows are cut to for a join in memory. Such a morsel gives about one output batch.
    pub fn join_morsel(&self) -> BatchSize {
        let size = self.morsel();
        BatchSize { rows: self.resources.batch_rows.max(16 * 1024).min(size.rows), ..size }
    }

    /// The size below which input is coalesced. Rows on their way to disk are split many ways, so need more.
    pub fn min_morsel(&self, is_spilling: bool) -> BatchSize {
        let BatchSize { rows, bytes } = self.morsel();
        match is_spilling {
            true => BatchSize { rows: rows / 4, bytes: bytes / 4 },
            false => BatchSize { rows: self.stress().scale(8000), bytes: bytes / 8 },
        }
    }

    /// A table of more rows does not fit, whatever the memory.
    pub fn max_table_rows(&self) -> usize {
        self.stress().table_rows.unwrap_or(MAX_ROWS)
    }

    pub fn table_resources(&self, threads: usize) -> TableResources<'_> {
        TableResources { resources: &self.resources, budget: &self.budget, threads }
    }

    /// The error of a join that may not spill, and needs `more` bytes than are reserved.
    pub(super) fn does_not_fit(&self, more: usize) -> Error {
        let needed = show_size(self.budget.limit() - self.budget.room() + more);
        let limit = show_size(self.budget.limit());
        let limit = match self.budget.has_host() {
            true => format!("what the host's memory pool grants (limit {limit})"),
            false => format!("its memory limit of {limit}"),
        };
        let message = format!(
            "the join needs at least {needed}, which does not fit in {limit}, and spilling is turned off"
        );
        Error::new(ErrorKind::Memory, message)
    }
}
