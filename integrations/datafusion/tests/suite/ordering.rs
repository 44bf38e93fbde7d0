//! The order and partitioning that a plan depends on.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use keyweld_datafusion::with_keyweld;
use tempfile::TempDir;

use crate::random_sql::{RandomQuery, TieQuery, declare_tables, seeds, write_tables};
use crate::support::{LARGE, fill_memory, run, run_script, session, spilled_bytes};

async fn can_plan(context: &SessionContext, sql: &str) -> bool {
    context.sql(sql).await.expect(sql).create_physical_plan().await.is_ok()
}

/// Returns how many of the queries spilled.
async fn random_queries_agree(count: u64, rows: usize, is_memory_full: bool) -> usize {
    let folder = TempDir::new().unwrap();
    let (stock, ours) =
        (session(SessionConfig::new(), None), with_keyweld(session(SessionConfig::new(), None)));
    run_script(&stock, &write_tables(folder.path(), rows)).await;
    run_script(&stock, &declare_tables(folder.path(), rows, false)).await;
    run_script(&ours, &declare_tables(folder.path(), rows, true)).await;
    let _full = is_memory_full.then(|| fill_memory(&ours));
    let (mut spilling, mut skipped) = (0, 0);
    for seed in seeds(count) {
        let query = RandomQuery::new(seed + rows as u64 * 1000);
        // DataFusion itself cannot plan some sorts above a union of joins, with some settings.
        run_script(&ours, &format!("{} set keyweld.enabled = false", query.settings)).await;
        if !can_plan(&stock, &query.sql).await || !can_plan(&ours, &query.sql).await {
            skipped += 1;
            continue;
        }
        run_script(&ours, "set keyweld.enabled = true").await;
        let ((expected, _), (found, plan)) = (run(&stock, &query.sql).await, run(&ours, &query.sql).await);
        let shown = displayable(plan.as_ref()).indent(false).to_string();
        assert!(!shown.contains("HashJoinExec"), "seed {seed}: {shown}");
        assert!(query.normalized(found) == query.normalized(expected), "seed {seed}: {}\n{shown}", query.sql);
        spilling += usize::from(spilled_bytes(&plan) > 0);
    }
    assert!(skipped <= seeds(count).end / 10, "{skipped} queries cannot be planned");
    spilling
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts_windows_and_limits_above_joins_agree() {
    assert_eq!(random_queries_agree(120, 600, false).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts_windows_and_limits_above_joins_that_spill_agree() {
    assert!(random_queries_agree(16, 30_000, true).await > 3);
}

/// One partition, so that the planner can drop a sort and then its keys.
fn single_partition_session() -> SessionContext {
    with_keyweld(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1)))
}

#[tokio::test]
async fn a_join_that_spills_keeps_an_order_whose_key_is_dropped() {
    let (context, folder) = (single_partition_session(), TempDir::new().unwrap());
    let (file, rows) = (folder.path().join("probe.parquet").display().to_string(), 2 * LARGE);
    let script = format!(
        "copy (select value * 7919 % {rows} * 1009 k, value id from range({rows})) to '{file}';
         create external table probe stored as parquet with order (id) location '{file}';
         create table build as select value * 1009 k from range({rows});
         set datafusion.optimizer.join_reordering = false"
    );
    run_script(&context, &script).await;
    let _full = fill_memory(&context);
    let in_order: Vec<String> = (0..rows).map(|id| (id * 7919 % rows * 1009).to_string()).collect();
    for select in [
        "select build.k, probe.k from build join probe on build.k = probe.k",
        "select probe.k from build right semi join probe on build.k = probe.k",
    ] {
        for (limit, wanted) in [("", &in_order[..]), ("limit 900 offset 5", &in_order[5..905])] {
            let (found, plan) = run(&context, &format!("{select} order by id {limit}")).await;
            let shown = displayable(plan.as_ref()).indent(false).to_string();
            assert!(!shown.contains("SortExec") && spilled_bytes(&plan) > 0, "{shown}");
            assert!(found.iter().map(|row| row.rsplit(',').next().unwrap()).eq(wanted), "{shown}");
        }
    }
}

#[tokio::test]
async fn rows_that_tie_on_the_probe_side_are_sorted_by_the_build_side_s_keys() {
    let (context, folder) = (single_partition_session(), TempDir::new().unwrap());
    let query = TieQuery::new(folder.path());
    run_script(&context, &(query.write_tables + &query.declare_tables)).await;
    assert_eq!(run(&context, query.sql).await.0, query.rows);
    assert_eq!(run(&context, &format!("{} limit 3", query.sql)).await.0, query.rows[..3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planner_that_runs_again_sorts_by_the_right_columns() {
    let config = SessionConfig::new()
        .set_u64("datafusion.optimizer.hash_join_single_partition_threshold", 0)
        .set_u64("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0);
    let state = SessionStateBuilder::from(with_keyweld(session(config.clone(), None)).state());
    let again = state.with_physical_optimizer_rule(Arc::new(EnsureRequirements::new())).build();
    let mut answers = Vec::new();
    for context in [session(config, None), again.into()] {
        let tables = "create table s as select value % 500 id, value * 7919 % 1003 n from range(1000);
                      create table b as select value % 500 k, value a, -value c from range(3000)";
        run_script(&context, tables).await;
        let sql =
            "select sum(r * n), sum(a), max(c) from (select *, rank() over (partition by k order by n) r
                   from (select a, c, k, n from s join b on id = k))";
        answers.push(run(&context, sql).await.0);
    }
    assert_eq!(answers[0], answers[1]);
}
