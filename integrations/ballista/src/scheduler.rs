//! The scheduler: its planner and its server.

use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use keyweld_datafusion::with_keyweld;
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::distribute::DistributeJoins;
use crate::shuffle_order::SortAfterShuffles;
use crate::{Credentials, KeyweldCodec, session_config};

/// Ballista's scheduler with Keyweld registered, for [`serve_scheduler`].
pub fn scheduler_config(credentials: &Credentials) -> SchedulerConfig {
    let session = session_config(credentials);
    SchedulerConfig {
        // The executors have no port on which to be sent tasks; see `executor_config`.
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        use_tls: true,
        override_create_grpc_client_endpoint: Some(credentials.endpoint_override()),
        override_config_producer: Some(Arc::new(move || session.clone())),
        override_session_builder: Some(Arc::new(session_state)),
        override_physical_codec: Some(Arc::new(KeyweldCodec::default())),
        ..SchedulerConfig::default()
    }
}

fn session_state(config: SessionConfig) -> datafusion::common::Result<SessionState> {
    let context = with_keyweld(default_session_builder(config)?.into());
    Ok(context
        .into_state_builder()
        .with_physical_optimizer_rule(Arc::new(DistributeJoins))
        .with_physical_optimizer_rule(Arc::new(SortAfterShuffles))
        .build())
}

/// Runs a scheduler that only holders of `credentials` can reach. It serves gRPC alone, with no REST routes.
pub async fn serve_scheduler(
    config: SchedulerConfig,
    listener: TcpListener,
    credentials: &Credentials,
) -> Result<()> {
    config.validate()?;
    let (cluster, config) = (BallistaCluster::new_from_config(&config).await?, Arc::new(config));
    let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config.clone()).await?;
    let service = SchedulerGrpcServer::new(scheduler)
        .max_encoding_message_size(config.grpc_server_max_encoding_message_size as usize)
        .max_decoding_message_size(config.grpc_server_max_decoding_message_size as usize);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut server = Server::builder().tls_config(credentials.server_tls())?;
    Ok(server.add_service(service).serve_with_incoming(incoming).await?)
}
