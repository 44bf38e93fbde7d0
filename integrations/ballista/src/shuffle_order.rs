//! The scheduler's rule that keeps sorts and limits right across stages.
//!
//! A stage does not know the order or the equal columns of the rows that it reads from a shuffle. So operators
//! that depend on an order get a sort of their own, which does nothing where the order is still known.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use keyweld_datafusion::KeyweldConfig;

#[derive(Debug)]
pub struct SortAfterShuffles;

impl PhysicalOptimizerRule for SortAfterShuffles {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if KeyweldConfig::is_enabled(config) { add_sorts(plan, false) } else { Ok(plan) }
    }

    fn name(&self) -> &str {
        "SortAfterShuffles"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Ballista plans again each stage that is below a repartition or a coalesce.
fn add_sorts(plan: Arc<dyn ExecutionPlan>, is_planned_again: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let is_boundary = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
    let is_window = plan.is::<BoundedWindowAggExec>() || plan.is::<WindowAggExec>();
    let inputs = plan.children().into_iter().zip(plan.required_input_ordering()).map(|(input, required)| {
        let input = add_sorts(input.clone(), is_planned_again || is_boundary)?;
        Ok(match required.filter(|_| is_window) {
            Some(required) => sorted(input, required.into_single().into()),
            None => input,
        })
    });
    let plan = replace_children_if_necessary(plan.clone(), inputs.collect::<Result<_>>()?)?;
    // Planning again drops a merge of rows whose order is unknown, and the merge's limit with it.
    match plan.downcast_ref::<SortPreservingMergeExec>() {
        Some(merge) if is_planned_again && merge.fetch().is_some() => {
            let input = Arc::new(CoalescePartitionsExec::new(merge.input().clone()));
            Ok(Arc::new(SortExec::new(merge.expr().clone(), input).with_fetch(merge.fetch())))
        }
        Some(_) => Ok(plan),
        None => Ok(without_unbounded_limit(plan)),
    }
}

/// An `OFFSET` without a `LIMIT` reaches the scheduler with a limit of `i64::MAX`. The planner pushes their sum
/// down, and some operators are serialised with only the low 32 bits of it.
fn without_unbounded_limit(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    if plan.is::<SortExec>() || plan.fetch().is_none_or(|fetch| i64::try_from(fetch).is_ok()) {
        return plan;
    }
    let input = plan.downcast_ref::<LocalLimitExec>().map(|limit| limit.input().clone());
    input.or_else(|| plan.with_fetch(None)).unwrap_or(plan)
}

fn sorted(input: Arc<dyn ExecutionPlan>, order: LexOrdering) -> Arc<dyn ExecutionPlan> {
    match input.downcast_ref::<SortExec>() {
        Some(sort) if sort.expr().starts_with(&order) => input,
        _ => Arc::new(SortExec::new(order, input).with_preserve_partitioning(true)),
    }
}
