//! Seeded random joins in SQL, with and without Keyweld.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use keyweld_datafusion::with_keyweld;

use crate::random_sql::pick;
use crate::support::{LARGE, SMALL_POOL, round_robin, run, session, sorted, spilled_bytes, table};

fn query(rng: &mut Rng) -> String {
    let keys = [
        "a.k = b.k",
        "a.s = b.s",
        "a.k = b.k and a.v = b.v",
        "a.k + 1009 = b.k",
        "(a.k is not distinct from b.k)",
    ];
    let extras = ["", "", "and a.v < b.v", "and (a.v + b.v) % 3 = 0", "and (a.s < b.s or b.v is null)"];
    let on = format!("{} {}", pick(rng, &keys), pick(rng, &extras));
    let (how, not) = (pick(rng, &["inner", "left", "right", "full"]), pick(rng, &["", "not"]));
    let columns = pick(rng, &["*", "a.id, b.id", "b.s, a.v", "count(*)", "count(a.s), sum(b.id)"]);
    let only = pick(rng, &["", "where k is not null", "where id < 15 and k is not null"]);
    match rng.u8(..8) {
        0..3 => format!("select {columns} from a {how} join b on {on}"),
        3 => format!("select {columns} from a {how} join b on {on} left join a c on b.id = c.id and c.v > 3"),
        4 => format!("select * from a where {not} exists (select 1 from b where {on})"),
        5 => format!("select id, s from a where v = 1 or {not} exists (select 1 from b where {on})"),
        6 => format!("select * from a where k {not} in (select k from b {only})"),
        _ => format!("select k, v from a {} select k, v from b", pick(rng, &["intersect", "except"])),
    }
}

async fn run_on(
    context: SessionContext,
    tables: &[Vec<RecordBatch>; 2],
    sql: &str,
) -> (Vec<String>, Arc<dyn ExecutionPlan>) {
    for (name, batches) in ["a", "b"].into_iter().zip(tables) {
        context
            .register_table(
                name,
                Arc::new(MemTable::try_new(batches[0].schema(), round_robin(batches)).unwrap()),
            )
            .unwrap();
    }
    let (rows, plan) = run(&context, sql).await;
    (sorted(rows), plan)
}

/// Returns how many of the queries spilled.
async fn agree(seeds: std::ops::Range<u64>, sizes: &[usize], pool: Option<usize>) -> usize {
    let mut spilling = 0;
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let rows = [(); 2].map(|()| sizes[rng.usize(..sizes.len())]);
        let keys = rows[0].max(rows[1]) / rng.usize(1..3) + 1;
        let (tables, sql) = (rows.map(|rows| table(&mut rng, rows, keys)), query(&mut rng));
        let threshold = if rng.bool() { 0 } else { 1 << 40 };
        let config = SessionConfig::new()
            .set_u64("datafusion.optimizer.hash_join_single_partition_threshold", threshold)
            .set_u64("datafusion.optimizer.hash_join_single_partition_threshold_rows", threshold);
        let (expected, _) = run_on(session(config.clone(), None), &tables, &sql).await;
        let (found, plan) = run_on(with_keyweld(session(config, pool)), &tables, &sql).await;
        let shown = displayable(plan.as_ref()).indent(false).to_string();
        assert!(!shown.contains("HashJoinExec"), "seed {seed}: {shown}");
        assert!(found == expected, "seed {seed}: {sql}\n{shown}");
        spilling += usize::from(spilled_bytes(&plan) > 0);
    }
    spilling
}

#[tokio::test(flavor = "multi_thread")]
async fn random_queries_agree() {
    assert_eq!(agree(0..200, &[0, 1, 30, 30, 2500, 2500], None).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_queries_agree_under_memory_pressure() {
    assert!(agree(1000..1030, &[LARGE], Some(SMALL_POOL)).await > 5);
}
