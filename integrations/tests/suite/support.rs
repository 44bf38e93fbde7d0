//! Seeded tables, sessions, and ways to run SQL.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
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

/// Deals batches out to partitions, each of which keeps their order.
pub fn deal(batches: &[RecordBatch]) -> Vec<Vec<RecordBatch>> {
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

pub fn start_sql(flags: &[&str], script: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keyweld-sql"));
    command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    child
}

/// What `keyweld-sql` prints for a script that must succeed.
pub fn sql(flags: &[&str], script: &str) -> String {
    let output = start_sql(flags, script).wait_with_output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The first block in `language` of a page of the manual.
pub fn example<'a>(page: &'a str, language: &str) -> &'a str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}
