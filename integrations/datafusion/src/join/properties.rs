//! What a join promises to the planner.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::equivalence::{ProjectionMapping, join_equivalence_properties};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PlanProperties};

/// What the rest of a plan depends on, but the join's inputs need not show. A join keeps these when its
/// inputs are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JoinGuarantees {
    /// Rows leave in the probe side's order, if DataFusion's join of this type would keep it.
    pub probe_order: bool,
    /// A collect-left join reads its whole probe side as one partition, and so runs as one task of a cluster.
    pub single_partition: bool,
}

/// Whether DataFusion's planner takes the join to keep the order of its probe side.
pub fn maintains_probe_order(join: &HashJoinExec) -> bool {
    join.maintains_input_order()[1]
}

/// The properties of `join`, without its claim that the build side's order follows the probe side's. That
/// claim is false wherever two probe rows tie: each is followed by all of its own matches.
pub fn plan_properties(join: &HashJoinExec) -> Result<Arc<PlanProperties>> {
    if join.left.output_ordering().is_none() || join.properties().output_ordering().is_none() {
        return Ok(join.properties().clone());
    }
    let mut build = join.left.equivalence_properties().clone();
    build.clear_orderings();
    let mut equivalences = join_equivalence_properties(
        build,
        join.right.equivalence_properties().clone(),
        &join.join_type,
        join.join_schema().clone(),
        &join.maintains_input_order(),
        Some(HashJoinExec::probe_side()),
        &join.on,
    )?;
    if let Some(projection) = &join.projection {
        let mapping = ProjectionMapping::from_indices(projection, join.join_schema())?;
        equivalences = equivalences.project(&mapping, join.schema());
    }
    Ok(Arc::new(PlanProperties::clone(join.properties()).with_eq_properties(equivalences)))
}
