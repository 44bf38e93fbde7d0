//! Keyweld on Ballista.
//!
//! The scheduler plans with Keyweld's joins, and [`KeyweldCodec`] carries them to the executors. Joins that
//! Ballista has to reshape reach an executor as DataFusion's own, and [`KeyweldEngine`] replaces them there.

mod codec;
mod engine;

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::common::{JoinType, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::prelude::SessionConfig;

pub use codec::KeyweldCodec;
pub use engine::KeyweldEngine;

use crate::{KeyweldConfig, KeyweldJoins};

/// The settings for a client. Ballista's own avoid hash joins, because DataFusion's cannot spill.
pub fn session_config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_option_extension(KeyweldConfig::default())
        .set_bool("datafusion.optimizer.prefer_hash_join", true)
        .with_ballista_hash_join_max_build_partition_bytes(0)
        // The adaptive planner runs no rules but its own, so its plans would not show Keyweld's joins.
        .set_bool("ballista.planner.adaptive.enabled", false)
}

/// Ballista's default scheduler, with Keyweld registered.
pub fn scheduler_config() -> SchedulerConfig {
    SchedulerConfig {
        override_config_producer: Some(Arc::new(session_config)),
        override_session_builder: Some(Arc::new(scheduler_session)),
        override_physical_codec: Some(Arc::new(KeyweldCodec::default())),
        ..SchedulerConfig::default()
    }
}

/// Ballista's default executor, with Keyweld registered.
pub fn executor_config() -> ExecutorProcessConfig {
    ExecutorProcessConfig {
        override_config_producer: Some(Arc::new(session_config)),
        override_physical_codec: Some(Arc::new(KeyweldCodec::default())),
        override_execution_engine: Some(Arc::new(KeyweldEngine::default())),
        ..ExecutorProcessConfig::default()
    }
}

fn scheduler_session(config: SessionConfig) -> Result<SessionState> {
    let rule = Arc::new(KeyweldJoins::only(splits_into_tasks));
    Ok(SessionStateBuilder::from(default_session_builder(config)?).with_physical_optimizer_rule(rule).build())
}

/// Whether each partition's rows are right without the others. If not, Ballista must recognise the join.
fn splits_into_tasks(join: &HashJoinExec) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let follows_probe = matches!(join.join_type, Inner | Right | RightSemi | RightAnti | RightMark);
    !join.null_aware && (join.mode == PartitionMode::Partitioned || follows_probe)
}
