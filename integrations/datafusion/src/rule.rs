//! The optimizer rule that replaces a plan's hash joins.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use datafusion::prelude::SessionContext;

use crate::{JoinGuarantees, KeyweldConfig, KeyweldJoinExec};

/// The same session, with Keyweld doing its hash joins.
pub fn with_keyweld(context: SessionContext) -> SessionContext {
    let mut builder =
        context.into_state_builder().with_physical_optimizer_rule(Arc::new(KeyweldJoins::all()));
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
        let sort_keys = if is_single_partition(&plan) { ALL_SORT_KEYS } else { 0 };
        replace_joins(plan, sort_keys)
    }

    fn name(&self) -> &str {
        "KeyweldJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The planner removes a sort that its input already satisfies, and a projection may then drop the sort keys.
/// So the result of a query, and the input of a limit, may depend on an order that the plan no longer shows.
/// That needs a single partition, since several can be merged in order only by their keys.
const ALL_SORT_KEYS: usize = usize::MAX;

fn is_single_partition(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.output_partitioning().partition_count() == 1
}

/// `sort_keys` is how many leading keys of the plan's order its consumers may depend on.
fn replace_joins(plan: Arc<dyn ExecutionPlan>, sort_keys: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let is_limit = plan.fetch().is_some() || plan.is::<GlobalLimitExec>();
    let sort_keys = if is_limit && is_single_partition(&plan) { ALL_SORT_KEYS } else { sort_keys };
    let planned_order = plan.output_ordering().cloned();

    let inputs = plan.children().into_iter().zip(input_sort_keys(&plan, sort_keys));
    let inputs = inputs.map(|(input, keys)| replace_joins(input.clone(), keys)).collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, inputs)?;

    let guarantees = JoinGuarantees { probe_order: sort_keys > 0, single_partition: false };
    match plan.downcast_ref::<HashJoinExec>().map(|join| KeyweldJoinExec::with_guarantees(join, guarantees)) {
        Some(Ok(join)) => sort_if_needed(Arc::new(join), planned_order, sort_keys),
        Some(Err(_)) | None => Ok(plan),
    }
}

/// For each input of `plan`, how many leading sort keys matter, if `sort_keys` of its output do.
fn input_sort_keys(plan: &Arc<dyn ExecutionPlan>, sort_keys: usize) -> Vec<usize> {
    let inputs = plan.required_input_ordering().into_iter().zip(plan.maintains_input_order());
    let keys = inputs.map(|(required, is_maintained)| {
        let required = required.map_or(0, |ordering| ordering.first().len());
        let passes_order = is_maintained && !plan.is::<SortPreservingMergeExec>();
        if passes_order { required.max(sort_keys) } else { required }
    });
    keys.collect()
}

/// DataFusion plans as if rows that tie in the probe side's order came in the build side's order, which no
/// hash join ensures. Where a consumer depends on that, a sort makes it true.
fn sort_if_needed(
    join: Arc<dyn ExecutionPlan>,
    planned_order: Option<LexOrdering>,
    sort_keys: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (Some(planned), Some(mut order)) = (planned_order, join.output_ordering().cloned()) else {
        return Ok(join);
    };
    if join.equivalence_properties().ordering_satisfy(planned.iter().take(sort_keys).cloned())? {
        return Ok(join);
    }
    order.extend(planned);
    let fetch = join.fetch();
    let sort = SortExec::new(order, join.with_fetch(None).unwrap_or(join));
    Ok(Arc::new(sort.with_preserve_partitioning(true).with_fetch(fetch)))
}
