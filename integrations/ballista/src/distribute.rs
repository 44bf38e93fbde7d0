//! The scheduler's rule that makes Keyweld's joins right when each partition runs as a task of its own.
//!
//! Ballista reshapes DataFusion's hash joins for this, but does not know Keyweld's.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use keyweld_datafusion::{JoinGuarantees, KeyweldJoinExec};

#[derive(Debug)]
pub struct DistributeJoins;

impl PhysicalOptimizerRule for DistributeJoins {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| {
            let join = node.downcast_ref::<KeyweldJoinExec>();
            let join = join.map(|join| distribute(join, config)).transpose()?.flatten();
            Ok(join.map_or(Transformed::no(node), |join| Transformed::yes(Arc::new(join) as _)))
        })
        .data()
    }

    fn name(&self) -> &str {
        "DistributeJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `None` if the join is right as it is.
fn distribute(join: &KeyweldJoinExec, config: &ConfigOptions) -> Result<Option<KeyweldJoinExec>> {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let (stock, guarantees) = (join.stock(), join.guarantees());
    let is_collect_left = stock.mode == PartitionMode::CollectLeft;
    // Each task has its own copy of a collected build side, and cannot know what the others have matched.
    if is_collect_left && matches!(stock.join_type, Inner | Right | RightSemi | RightAnti | RightMark) {
        return Ok(None);
    }
    // One NULL anywhere in the probe side decides a null-aware join. And Ballista plans each stage again,
    // which could split a probe side that is a single partition now.
    let partitions = stock.right.output_partitioning().partition_count();
    let (stock, guarantees) = if stock.null_aware || partitions == 1 {
        let collected = stock.builder().with_partition_mode(PartitionMode::CollectLeft).build()?;
        (collected, JoinGuarantees { single_partition: true, ..guarantees })
    } else if is_collect_left {
        // With any other count, planning again would repartition inside each task, which has only its own rows.
        (partitioned(stock, config.execution.target_partitions)?, guarantees)
    } else {
        return Ok(None);
    };
    KeyweldJoinExec::with_guarantees(&stock, guarantees).map(Some)
}

/// The same join, with both inputs shuffled by their keys.
fn partitioned(join: &HashJoinExec, partitions: usize) -> Result<HashJoinExec> {
    let shuffle =
        |input: &Arc<dyn ExecutionPlan>, keys: Vec<PhysicalExprRef>| -> Result<Arc<dyn ExecutionPlan>> {
            Ok(Arc::new(RepartitionExec::try_new(input.clone(), Partitioning::Hash(keys, partitions))?))
        };
    let coalesce = join.left.downcast_ref::<CoalescePartitionsExec>().filter(|node| node.fetch().is_none());
    let build = coalesce.map_or(&join.left, CoalescePartitionsExec::input);
    let (build_keys, probe_keys) = join.on.iter().cloned().unzip();
    join.builder()
        .with_partition_mode(PartitionMode::Partitioned)
        .with_new_children(vec![shuffle(build, build_keys)?, shuffle(&join.right, probe_keys)?])?
        .build()
}
