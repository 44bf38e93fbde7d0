//! The optimizer rule that replaces a plan's hash joins.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::prelude::SessionContext;

use crate::build_order::hide_build_order;
use crate::{JoinGuarantees, KeyweldConfig, KeyweldJoinExec};

/// The same session, with Keyweld doing its hash joins.
pub fn with_keyweld(context: SessionContext) -> SessionContext {
    let mut builder = context.into_state_builder();
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    hide_build_order(rules);
    rules.push(Arc::new(KeyweldJoins::all()));
    let extensions = &mut builder.config().get_or_insert_default().options_mut().extensions;
    if extensions.get::<KeyweldConfig>().is_none() {
        extensions.insert(KeyweldConfig::default());
    }
    builder.build().into()
}

/// The optimizer rule. It belongs last, since DataFusion's rules tune only the joins that they know.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyweldJoins;

impl KeyweldJoins {
    /// Replaces every hash join that Keyweld can run.
    pub fn all() -> Self {
        Self
    }
}

impl PhysicalOptimizerRule for KeyweldJoins {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !KeyweldConfig::is_enabled(config) {
            return Ok(plan);
        }
        let needs_order = is_single_partition(&plan);
        replace_joins(plan, needs_order)
    }

    fn name(&self) -> &str {
        "KeyweldJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_single_partition(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.output_partitioning().partition_count() == 1
}

/// `needs_order` is whether a consumer may depend on the order of the plan's rows.
///
/// The planner removes a sort that its input already satisfies, and a projection may then drop the sort keys.
/// So the result of a query, and the input of a limit, may depend on an order that the plan no longer shows.
/// That takes a single partition, since several can be merged in order only by their keys.
fn replace_joins(plan: Arc<dyn ExecutionPlan>, needs_order: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let is_limit = plan.fetch().is_some() || plan.is::<GlobalLimitExec>();
    let needs_order = needs_order || is_limit && is_single_partition(&plan);
    let (required, maintained) = (plan.required_input_ordering(), plan.maintains_input_order());
    let inputs = plan.children().into_iter().zip(required).zip(maintained);
    let inputs = inputs.map(|((input, required), is_maintained)| {
        replace_joins(input.clone(), required.is_some() || is_maintained && needs_order)
    });
    let plan = replace_children_if_necessary(plan.clone(), inputs.collect::<Result<_>>()?)?;

    let guarantees = JoinGuarantees { probe_order: needs_order, single_partition: false };
    match plan.downcast_ref::<HashJoinExec>().map(|join| KeyweldJoinExec::with_guarantees(join, guarantees)) {
        Some(Ok(join)) => Ok(Arc::new(join)),
        Some(Err(_)) | None => Ok(plan),
    }
}
