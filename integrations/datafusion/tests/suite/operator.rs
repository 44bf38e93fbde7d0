//! `KeyweldJoinExec` against the `HashJoinExec` that it replaces, in plans made by hand.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{JoinType, NullEquality};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, collect, collect_partitioned,
};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use futures::TryStreamExt;
use keyweld_datafusion::KeyweldJoinExec;

use crate::support::{
    LARGE, PARTITIONS, SMALL_POOL, lines, round_robin, session, sorted, spilled_bytes, table,
};

type Plan = Arc<dyn ExecutionPlan>;

const TYPES: [JoinType; 10] = {
    use JoinType::*;
    [Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark]
};

fn key() -> PhysicalExprRef {
    Arc::new(Column::new("k", 1))
}

fn scan(partitions: &[Vec<RecordBatch>], is_sorted: bool) -> Plan {
    let source = MemorySourceConfig::try_new(partitions, partitions[0][0].schema(), None).unwrap();
    let by_id = [PhysicalSortExpr::new_default(Arc::new(Column::new("id", 0)))].into();
    DataSourceExec::from_data_source(
        source.try_with_sort_information(Vec::from_iter(is_sorted.then_some(by_id))).unwrap(),
    )
}

fn join(build: &[RecordBatch], probe: Plan, how: JoinType, mode: PartitionMode) -> HashJoinExecBuilder {
    let spread = |input: Plan| -> Plan {
        match mode {
            PartitionMode::CollectLeft => input,
            _ => Arc::new(
                RepartitionExec::try_new(input, Partitioning::Hash(vec![key()], PARTITIONS)).unwrap(),
            ),
        }
    };
    let build = scan(&[build.to_vec()], false);
    HashJoinExecBuilder::new(spread(build), spread(probe), vec![(key(), key())], how)
        .with_partition_mode(mode)
}

/// `left.v < right.v`
fn filter() -> JoinFilter {
    let schema = Schema::new(["a", "b"].map(|name| Field::new(name, DataType::Int32, true)).to_vec());
    let less = BinaryExpr::new(Arc::new(Column::new("a", 0)), Operator::Lt, Arc::new(Column::new("b", 1)));
    JoinFilter::new(Arc::new(less), JoinFilter::build_column_indices(vec![3], vec![3]), Arc::new(schema))
}

fn ours(join: &HashJoinExec) -> Plan {
    Arc::new(KeyweldJoinExec::try_new(join).unwrap())
}

async fn every_type_agrees(rows: usize, keys: usize, batch_rows: usize, pool: Option<usize>) {
    let mut rng = Rng::with_seed(rows as u64);
    let (build, probe) = (table(&mut rng, rows, keys), table(&mut rng, rows / 2 + 50, keys));
    let context = session(SessionConfig::new().with_batch_size(batch_rows), pool);
    for how in TYPES {
        for mode in [PartitionMode::CollectLeft, PartitionMode::Partitioned] {
            let (filter, nulls_equal) = (rng.bool().then(filter), rng.bool());
            let nulls =
                if nulls_equal { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
            let make = || {
                let join = join(&build, scan(&round_robin(&probe), false), how, mode);
                join.with_filter(filter.clone()).with_null_equality(nulls).build().unwrap()
            };
            let expected = collect(Arc::new(make()), SessionContext::new().task_ctx()).await.unwrap();
            let (plan, case) = (ours(&make()), format!("{how} {mode:?} {nulls:?} {filter:?}"));
            let found = collect(plan.clone(), context.task_ctx()).await.expect(&case);
            assert!(sorted(lines(&found)) == sorted(lines(&expected)), "{case}");
            assert!(pool.is_some() || spilled_bytes(&plan) == 0, "{case}");
            assert!(pool.is_none() || how != JoinType::Full || spilled_bytes(&plan) > 0, "{case}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_agrees_in_memory() {
    for (rows, keys, batch_rows) in
        [(0, 5, 8192), (1, 2, 1), (40, 10, 2), (5000, 3000, 100), (6000, 9000, 8192)]
    {
        every_type_agrees(rows, keys, batch_rows, None).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_agrees_when_it_spills() {
    every_type_agrees(LARGE, LARGE, 8192, Some(SMALL_POOL)).await;
}

#[tokio::test]
async fn a_sorted_probe_side_keeps_its_order_and_its_partitions() {
    let mut rng = Rng::with_seed(1);
    let (build, probe) = (table(&mut rng, LARGE, LARGE), table(&mut rng, 20_000, LARGE));
    for how in
        [JoinType::Inner, JoinType::Right, JoinType::RightSemi, JoinType::RightAnti, JoinType::RightMark]
    {
        let stock =
            join(&build, scan(&round_robin(&probe), true), how, PartitionMode::CollectLeft).build().unwrap();
        let plan = ours(&stock);
        assert!(plan.output_ordering().is_some());
        let expected = collect_partitioned(Arc::new(stock), SessionContext::new().task_ctx()).await.unwrap();
        for pool in [None, Some(1 << 20)] {
            let found =
                collect_partitioned(plan.clone(), session(SessionConfig::new(), pool).task_ctx()).await;
            for (found, expected) in found.unwrap().iter().zip(&expected) {
                assert!(lines(found) == lines(expected), "{how} {pool:?}");
            }
        }
        assert!(spilled_bytes(&plan) > 0, "{how}");
    }
}

#[tokio::test]
async fn dropped_streams_give_back_their_memory_and_invent_no_unmatched_rows() {
    let build = table(&mut Rng::with_seed(2), LARGE, LARGE);
    let context = SessionContext::new();
    let probe = scan(&[build.clone(), Vec::new()], false);
    let plan = ours(&join(&build, probe, JoinType::Left, PartitionMode::CollectLeft).build().unwrap());
    let [mut dropped, other] = [0, 1].map(|partition| plan.execute(partition, context.task_ctx()).unwrap());
    assert!(dropped.try_next().await.unwrap().is_some());
    assert!(context.runtime_env().memory_pool.reserved() > 0);
    drop(dropped);
    assert_eq!(other.try_collect::<Vec<_>>().await.unwrap(), []);
    assert_eq!(context.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_builds_its_probe_side_if_that_is_far_smaller() {
    let mut rng = Rng::with_seed(4);
    let (build, probe) = (table(&mut rng, 210_000, 100_000), table(&mut rng, 3000, 200_000));
    for how in TYPES {
        let filter = rng.bool().then(filter);
        let make = || {
            let join = join(&build, scan(&round_robin(&probe), false), how, PartitionMode::Partitioned);
            join.with_filter(filter.clone()).with_projection(Some(vec![0, 3])).build().unwrap()
        };
        let (plan, context) = (ours(&make()), SessionContext::new().task_ctx());
        let expected = collect(Arc::new(make()), context.clone()).await.unwrap();
        assert!(
            sorted(lines(&collect(plan.clone(), context).await.unwrap())) == sorted(lines(&expected)),
            "{how}"
        );
        assert_eq!(plan.metrics().unwrap().sum_by_name("swapped_sides").unwrap().as_usize(), PARTITIONS);
    }
}

#[tokio::test]
async fn a_fetch_limits_each_partition() {
    let rows = table(&mut Rng::with_seed(3), 9000, 100);
    let join = join(&rows, scan(&round_robin(&rows), false), JoinType::Inner, PartitionMode::CollectLeft);
    let plan = ours(&join.with_fetch(Some(7)).build().unwrap());
    assert_eq!(lines(&collect(plan, SessionContext::new().task_ctx()).await.unwrap()).len(), 7 * PARTITIONS);
}
