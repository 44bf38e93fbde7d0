//! The executor's last look at a task's plan.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

use crate::KeyweldJoins;

/// Ballista's engine, with Keyweld in the place of the hash joins that the scheduler has left in a task.
#[derive(Default)]
pub struct KeyweldEngine(DefaultExecutionEngine);

impl ExecutionEngine for KeyweldEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let plan = KeyweldJoins::all().optimize(plan, config.options())?;
        self.0.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)
    }
}
