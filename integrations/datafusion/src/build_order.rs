//! Keeps DataFusion's planner from depending on the order of a join's build side.
//!
//! `HashJoinExec` claims that rows which tie in the probe side's order come in the build side's order. No hash
//! join ensures that, since each probe row is followed by all of its own matches, and the planner would drop
//! sorts that are needed. So build sides hide their order from the rules that place sorts.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs, replace_children_if_necessary,
};

use crate::KeyweldConfig;

/// Puts a pair of rules around those of `rules` that depend on orders.
pub fn hide_build_order(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    let first = rules.iter().position(|rule| rule.name() == EnsureRequirements::new().name());
    let last = rules.iter().rposition(|rule| rule.name() == OptimizeAggregateOrder::new().name());
    if let Some(first) = first {
        rules.insert(last.unwrap_or(first).max(first) + 1, Arc::new(RevealBuildOrder));
        rules.insert(first, Arc::new(HideBuildOrder));
    }
}

#[derive(Debug)]
struct HideBuildOrder;

impl PhysicalOptimizerRule for HideBuildOrder {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !KeyweldConfig::is_enabled(config) {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(node)) };
            let inputs = vec![UnorderedExec::above(join.left.clone()), join.right.clone()];
            replace_children_if_necessary(node, inputs).map(Transformed::yes)
        })
        .data()
    }

    fn name(&self) -> &str {
        "HideBuildOrder"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Removes the hiding nodes, which would stop projections, filters and limits on their way down.
#[derive(Debug)]
struct RevealBuildOrder;

impl PhysicalOptimizerRule for RevealBuildOrder {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| {
            let input = node.downcast_ref::<UnorderedExec>().map(|hiding| hiding.input.clone());
            Ok(input.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        "RevealBuildOrder"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Its input, with every property but the order.
#[derive(Debug)]
struct UnorderedExec {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl UnorderedExec {
    fn above(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let mut equivalences = input.equivalence_properties().clone();
        equivalences.clear_orderings();
        let properties = Arc::new(PlanProperties::clone(input.properties()).with_eq_properties(equivalences));
        Arc::new(Self { input, properties })
    }
}

impl ExecutionPlan for UnorderedExec {
    fn name(&self) -> &str {
        "UnorderedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::above(children.swap_remove(0)))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }
}

impl DisplayAs for UnorderedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
