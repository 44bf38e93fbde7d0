//! Seeded tables, sessions, and ways to run SQL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;

pub const PARTITIONS: usize = 3;
/// Tables of [`LARGE`] rows do not fit in a pool of this size.
pub const SMALL_POOL: usize = 6 << 20;
pub const LARGE: usize = 60_000;

/// Batches of a rising `id`, the keys `k` and `s` with NULLs and repeats, and a value `v`.
pub fn table(rng: &mut Rng, rows: usize, keys: usize) -> Vec<RecordBatch> {
    let mut batch = |first: usize| {
        let ids = first as i64..rows.min(first + 1000) as i64;
        let mut draw = |below: usize| -> Vec<Option<usize>> {
            ids.clone().map(|_| (rng.usize(..rows.max(200) / 20) > 0).then(|| rng.usize(..below))).collect()
        };
        let k: Int64Array = draw(keys).into_iter().map(|k| k.map(|k| k as i64 * 1009)).collect();
        let s: StringViewArray =
            draw(keys).into_iter().map(|s| s.map(|s| format!("a long text key {s}"))).collect();
        let v: Int32Array = draw(10).into_iter().map(|v| v.map(|v| v as i32)).collect();
        let columns: [(&str, ArrayRef, bool); 4] = [
            ("id", Arc::new(Int64Array::from_iter_values(ids)), false),
            ("k", Arc::new(k), true),
            ("s", Arc::new(s), true),
            ("v", Arc::new(v), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    (0..rows.max(1)).step_by(1000).map(&mut batch).collect()
}

/// Partitions the batches round-robin, in their order.
pub fn round_robin(batches: &[RecordBatch]) -> Vec<Vec<RecordBatch>> {
    (0..PARTITIONS).map(|first| batches.iter().skip(first).step_by(PARTITIONS).cloned().collect()).collect()
}

pub fn session(config: SessionConfig, pool: Option<usize>) -> SessionContext {
    let runtime =
        pool.into_iter().fold(RuntimeEnvBuilder::new(), |all, bytes| all.with_memory_limit(bytes, 1.0));
    SessionContext::new_with_config_rt(
        config.with_target_partitions(PARTITIONS),
        runtime.build_arc().unwrap(),
    )
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let mut writer = WriterBuilder::new().with_header(false).with_null("NULL".into()).build(Vec::new());
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    String::from_utf8(writer.into_inner()).unwrap().lines().map(String::from).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// The bytes that a plan's Keyweld joins have spilled.
pub fn spilled_bytes(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.metrics().filter(|_| plan.name() == "KeyweldJoinExec").and_then(|set| set.spilled_bytes());
    own.unwrap_or(0) + plan.children().into_iter().map(spilled_bytes).sum::<usize>()
}

/// Reserves all that joins may use of a pool without a limit. Other operators are never refused there.
pub fn fill_memory(context: &SessionContext) -> MemoryReservation {
    let reservation = MemoryConsumer::new("test").register(&context.runtime_env().memory_pool);
    reservation.grow(keyweld::shared_budget());
    reservation
}

/// The rows of one statement, and the plan that made them.
pub async fn run(context: &SessionContext, sql: &str) -> (Vec<String>, Arc<dyn ExecutionPlan>) {
    let plan = context.sql(sql).await.expect(sql).create_physical_plan().await.expect(sql);
    (lines(&collect(plan.clone(), context.task_ctx()).await.expect(sql)), plan)
}

pub async fn run_script(context: &SessionContext, script: &str) {
    for statement in script.split_terminator(';') {
        run(context, statement).await;
    }
}
