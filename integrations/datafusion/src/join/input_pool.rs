//! Bounds the buffers below a partitioned join, in a memory pool that has no limit.
//!
//! `RepartitionExec` reads as fast as its fastest consumer, and buffers the rows of the slower ones. Partitions
//! that spill differ in speed, so the buffers grow with the input. It spills them only if the pool refuses.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::repartition::RepartitionExec;

/// The context in which to execute the inputs of a join with so many `partitions`.
pub fn input_context(context: &Arc<TaskContext>, partitions: usize) -> Arc<TaskContext> {
    let (pool, runtime) = (context.memory_pool(), context.runtime_env());
    let is_bounded = matches!(pool.memory_limit(), MemoryLimit::Finite(_)) || pool.is::<InputPool>();
    if is_bounded || !runtime.disk_manager.tmp_files_enabled() {
        return context.clone();
    }
    let max_buffer_bytes = keyweld::shared_budget() / 4 / partitions;
    let memory_pool = Arc::new(InputPool { pool: pool.clone(), max_buffer_bytes });
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone(),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&runtime) }),
    ))
}

/// The session's pool, except that it refuses a `RepartitionExec` that has buffered too much.
#[derive(Debug)]
struct InputPool {
    pool: Arc<dyn MemoryPool>,
    /// For one output partition.
    max_buffer_bytes: usize,
}

impl MemoryPool for InputPool {
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (consumer, buffered) = (reservation.consumer(), reservation.size());
        let is_full =
            || buffered >= self.max_buffer_bytes || self.pool.reserved() >= keyweld::shared_budget();
        // A pool knows consumers only by name. Sorts and aggregates may fail when refused, so they never are.
        let is_buffer = consumer.can_spill() && consumer.name().starts_with(RepartitionExec::static_name());
        if is_buffer && buffered > 0 && is_full() {
            return resources_err!("{} has buffered {buffered} bytes for a join", consumer.name());
        }
        self.pool.try_grow(reservation, bytes)
    }

    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for InputPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.pool, f)
    }
}
