//! The executor: its engine, and its server for shuffled rows.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::JobId;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::utils::create_grpc_server;
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_executor::flight_service::BallistaFlightService;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::SessionConfig;
use keyweld_datafusion::{KeyweldConfig, KeyweldJoinExec};

use crate::connections::ConnectionPool;
use crate::{Credentials, KeyweldCodec, session_config};

/// Ballista's executor with Keyweld registered, which only holders of `credentials` can reach.
pub fn executor_config(credentials: &Credentials) -> ExecutorProcessConfig {
    let (defaults, session) = (ExecutorProcessConfig::default(), session_config(credentials));
    ExecutorProcessConfig {
        // Ballista has no hook to authenticate the port on which an executor is sent tasks. One that polls
        // for them does not open it.
        task_scheduling_policy: TaskSchedulingPolicy::PullStaged,
        grpc_port: 0,
        override_create_grpc_client_endpoint: Some(credentials.endpoint_override()),
        override_arrow_flight_service: Some(flight_server(credentials, &defaults)),
        override_config_producer: Some(Arc::new(move || session.clone())),
        override_physical_codec: Some(Arc::new(KeyweldCodec::default())),
        override_execution_engine: Some(Arc::new(KeyweldEngine::default())),
        ..defaults
    }
}

/// Ballista's own service for shuffled rows, behind TLS.
fn flight_server(
    credentials: &Credentials,
    config: &ExecutorProcessConfig,
) -> Arc<ArrowFlightServerProvider> {
    let tls = credentials.server_tls();
    let max_encoded = config.grpc_max_encoding_message_size as usize;
    let max_decoded = config.grpc_max_decoding_message_size as usize;
    Arc::new(move |work_dir, address, mut shutdown, server_config| {
        let server = create_grpc_server(&server_config).tls_config(tls.clone());
        let service = FlightServiceServer::new(BallistaFlightService::new(work_dir))
            .max_encoding_message_size(max_encoded)
            .max_decoding_message_size(max_decoded);
        tokio::spawn(async move {
            Ok(server?.add_service(service).serve_with_shutdown(address, shutdown.recv()).await?)
        })
    })
}

/// Ballista's engine, with Keyweld in the place of the hash joins that the scheduler has left in a task.
pub struct KeyweldEngine(DefaultExecutionEngine);

impl Default for KeyweldEngine {
    fn default() -> Self {
        Self(DefaultExecutionEngine::with_client_pool(Arc::new(ConnectionPool::default())))
    }
}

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
        let plan = if KeyweldConfig::is_enabled(config.options()) { replace_joins(plan)? } else { plan };
        self.0.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)
    }
}

/// Not by the optimizer rule, since a task does not show what order the later stages depend on.
fn replace_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        Ok(match node.downcast_ref::<HashJoinExec>().map(KeyweldJoinExec::try_new) {
            Some(Ok(join)) => Transformed::yes(Arc::new(join) as _),
            Some(Err(_)) | None => Transformed::no(node),
        })
    })
    .data()
}
