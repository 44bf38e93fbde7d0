//! A hash table's share of the host's memory pool and disk.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use keyweld::Options;

/// A table gets this much even from a full pool, since with less it could not even spill.
const MIN_TABLE_BYTES: usize = 1 << 20;

/// The bytes that joins hold in all pools without a limit. Each session may have such a pool of its own.
static RESERVED_WITHOUT_LIMIT: AtomicUsize = AtomicUsize::new(0);

/// How many hash tables a join has, and how many streams probe each.
#[derive(Clone, Copy)]
pub struct Parallelism {
    pub tables: usize,
    pub lanes: usize,
}

/// `options` with the resources for one of a join's tables.
pub fn with_resources(options: &Options, context: &TaskContext, parallelism: Parallelism) -> Options {
    let (account, disk) =
        (PoolAccount::new(context, parallelism.tables), &context.runtime_env().disk_manager);
    Options {
        threads: Some(parallelism.lanes),
        batch_rows: Some(context.session_config().batch_size()),
        memory_limit: Some(account.table_limit as u64),
        memory_pool: Some(Arc::new(account)),
        spill: disk.tmp_files_enabled(),
        spill_dir: disk.temp_dir_paths().into_iter().next(),
        disk_limit: Some(disk.max_temp_directory_size()),
        ..options.clone()
    }
}

/// One table's reservation in DataFusion's pool. A pool without a limit counts as having the size of
/// Keyweld's process-wide budget, so that joins spill before the machine runs out of memory.
#[derive(Debug)]
pub struct PoolAccount {
    reservation: MemoryReservation,
    pool: Arc<dyn MemoryPool>,
    is_pool_limited: bool,
    /// Joins leave the pool above this level to operators that fail when they are refused.
    ceiling: usize,
    /// The tables of one join take at most half of the pool, so that the next join finds room too.
    pub table_limit: usize,
}

impl PoolAccount {
    pub fn new(context: &TaskContext, tables: usize) -> Self {
        let pool = context.memory_pool();
        let limit = if let MemoryLimit::Finite(size) = pool.memory_limit() { Some(size) } else { None };
        Self {
            reservation: MemoryConsumer::new("KeyweldJoinExec").with_can_spill(true).register(pool),
            pool: pool.clone(),
            is_pool_limited: limit.is_some(),
            ceiling: limit.map_or_else(keyweld::shared_budget, |size| size / 4 * 3),
            table_limit: (limit.unwrap_or_else(keyweld::shared_budget) / 2 / tables).max(MIN_TABLE_BYTES),
        }
    }

    fn process_total(&self) -> Option<&'static AtomicUsize> {
        (!self.is_pool_limited).then_some(&RESERVED_WITHOUT_LIMIT)
    }
}

impl keyweld::MemoryPool for PoolAccount {
    fn try_reserve(&self, bytes: usize) -> bool {
        if self.reservation.size().saturating_add(bytes) <= MIN_TABLE_BYTES {
            self.reservation.grow(bytes);
        } else {
            let level = self.pool.reserved().max(self.process_total().map_or(0, |total| total.load(Relaxed)));
            if level.saturating_add(bytes) > self.ceiling || self.reservation.try_grow(bytes).is_err() {
                return false;
            }
        }
        if let Some(total) = self.process_total() {
            total.fetch_add(bytes, Relaxed);
        }
        true
    }

    fn release(&self, bytes: usize) {
        self.reservation.shrink(bytes);
        if let Some(total) = self.process_total() {
            total.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for PoolAccount {
    fn drop(&mut self) {
        keyweld::MemoryPool::release(self, self.reservation.size());
    }
}
