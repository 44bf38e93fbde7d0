//! Puts Keyweld in the place of a plan's hash joins.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::SessionContext;

use crate::{KeyweldConfig, KeyweldJoinExec};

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
pub struct KeyweldJoins {
    wanted: fn(&HashJoinExec) -> bool,
}

impl KeyweldJoins {
    /// Replaces every hash join that Keyweld can run.
    pub fn all() -> Self {
        Self::only(|_| true)
    }

    pub(crate) fn only(wanted: fn(&HashJoinExec) -> bool) -> Self {
        Self { wanted }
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
        plan.transform_up(|node| {
            let join = node.downcast_ref::<HashJoinExec>().filter(|join| (self.wanted)(join));
            Ok(match join.map(KeyweldJoinExec::try_new) {
                Some(Ok(ours)) => Transformed::yes(Arc::new(ours) as _),
                Some(Err(_)) | None => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "KeyweldJoins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
