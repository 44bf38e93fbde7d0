//! Joins in a pool that has no limit.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::common::collect;
use datafusion::prelude::SessionConfig;
use keyweld_datafusion::with_keyweld;

use crate::support::{PARTITIONS, fill_memory, run, run_script, session, spilled_bytes};

fn peak_bytes(plan: &dyn ExecutionPlan) -> usize {
    let metrics = plan.metrics().filter(|_| plan.name() == "KeyweldJoinExec");
    let own = metrics.and_then(|set| set.sum_by_name("peak_mem_used")).map_or(0, |peak| peak.as_usize());
    own + plan.children().into_iter().map(|input| peak_bytes(input.as_ref())).sum::<usize>()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_join_that_is_larger_than_the_free_memory_spills_and_finishes() {
    const FREE_BYTES: usize = 8 << 20;
    let context = with_keyweld(session(SessionConfig::new(), None));
    run_script(&context, "set datafusion.optimizer.hash_join_single_partition_threshold = 0").await;
    run_script(&context, "set datafusion.optimizer.hash_join_single_partition_threshold_rows = 0").await;
    let full = fill_memory(&context);
    full.shrink(FREE_BYTES);
    let side = "(select value * 1009 k, repeat('x', 100) || value s from range(300000))";
    let (found, plan) = run(
        &context,
        &format!("select count(*), sum(length(a.s) - length(b.s)) from {side} a join {side} b using (k)"),
    )
    .await;
    assert_eq!(found, ["300000,0"]);
    assert!(spilled_bytes(&plan) > 3 * FREE_BYTES, "{}", spilled_bytes(&plan));
    assert!((1..2 * FREE_BYTES).contains(&peak_bytes(plan.as_ref())), "{}", peak_bytes(plan.as_ref()));
    assert_eq!(context.runtime_env().memory_pool.reserved(), full.size());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_input_of_partitions_that_lag_behind_goes_to_disk() {
    let context = with_keyweld(session(SessionConfig::new(), None));
    run_script(&context, "set datafusion.optimizer.hash_join_single_partition_threshold = 0").await;
    run_script(&context, "set datafusion.optimizer.hash_join_single_partition_threshold_rows = 0").await;
    let full = fill_memory(&context);
    let sql = "select a.value from range(300000) a join range(300000) b on a.value * 2 = b.value * 2";
    let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let mut rows = 0;
    for partition in 0..PARTITIONS {
        let batches = collect(plan.execute(partition, context.task_ctx()).unwrap()).await.unwrap();
        rows += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
        // The other partitions' rows of both sides take 6.4 MB.
        let buffered = context.runtime_env().memory_pool.reserved() - full.size();
        assert!(buffered < 1 << 20, "{buffered}");
    }
    assert_eq!(rows, 300_000);
}
