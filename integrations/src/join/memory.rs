//! A table's share of the host's memory pool and disk.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use keyweld::Options;

/// A table gets this much even from a full pool, since with less it could not even spill.
const LEAST_BYTES: usize = 1 << 20;

/// `options` with the resources for one of a join's `tables` tables, which `lanes` tasks will probe.
pub fn with_resources(options: &Options, context: &TaskContext, tables: usize, lanes: usize) -> Options {
    let (account, disk) = (Account::new(context, tables), &context.runtime_env().disk_manager);
    Options {
        threads: Some(lanes),
        batch_rows: Some(context.session_config().batch_size()),
        memory_limit: account.share.map(|share| share as u64),
        memory_pool: Some(Arc::new(account)),
        spill: disk.tmp_files_enabled(),
        spill_dir: disk.temp_dir_paths().into_iter().next(),
        disk_limit: Some(disk.max_temp_directory_size()),
        ..options.clone()
    }
}

#[derive(Debug)]
pub struct Account {
    reservation: MemoryReservation,
    pool: Arc<dyn MemoryPool>,
    /// Joins leave the top of the pool to operators that fail when they are refused.
    ceiling: Option<usize>,
    /// The most for one table. No join takes more than half of the pool, so that the next finds room too.
    pub share: Option<usize>,
}

impl Account {
    pub fn new(context: &TaskContext, tables: usize) -> Self {
        let pool = context.memory_pool();
        let size = if let MemoryLimit::Finite(size) = pool.memory_limit() { Some(size) } else { None };
        Self {
            reservation: MemoryConsumer::new("KeyweldJoinExec").with_can_spill(true).register(pool),
            pool: pool.clone(),
            ceiling: size.map(|size| size / 4 * 3),
            share: size.map(|size| (size / 2 / tables).max(LEAST_BYTES)),
        }
    }
}

impl keyweld::MemoryPool for Account {
    fn try_reserve(&self, bytes: usize) -> bool {
        if self.reservation.size().saturating_add(bytes) <= LEAST_BYTES {
            self.reservation.grow(bytes);
            return true;
        }
        self.ceiling.is_none_or(|ceiling| self.pool.reserved().saturating_add(bytes) <= ceiling)
            && self.reservation.try_grow(bytes).is_ok()
    }

    fn release(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }
}
