//! The settings of a session on the cluster, and the connection to its scheduler.

use std::error::Error;
use std::iter::successors;

use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::extension::SessionConfigExt;
use datafusion::common::{Result, config_datafusion_err, exec_datafusion_err};
use datafusion::prelude::SessionConfig;
use keyweld_datafusion::KeyweldConfig;
use tonic::transport::Uri;

use crate::Credentials;

/// The port of a scheduler whose URL names none.
pub const DEFAULT_SCHEDULER_PORT: u16 = 50050;

/// The settings for a client. Ballista's own avoid hash joins, because DataFusion's cannot spill.
pub fn session_config(credentials: &Credentials) -> SessionConfig {
    SessionConfig::new_with_ballista()
        .with_option_extension(KeyweldConfig::default())
        .set_bool("datafusion.optimizer.prefer_hash_join", true)
        .with_ballista_hash_join_max_build_partition_bytes(0)
        // The adaptive planner runs no rules but its own, so its plans would not show Keyweld's joins.
        .with_ballista_adaptive_query_planner(false)
        // An executor that polls counts a task as one core, but gives it a core's memory for each partition.
        .set_usize(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1)
        .with_ballista_use_tls(true)
        .with_ballista_override_create_grpc_client_endpoint(credentials.endpoint_override())
}

/// Fails with the cause unless the scheduler at `url`, such as `df://127.0.0.1:50050`, has the same credentials.
pub async fn check_scheduler(url: &str, credentials: &Credentials) -> Result<()> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
    let (host, port) = (uri.as_ref().and_then(Uri::host), uri.as_ref().and_then(Uri::port_u16));
    let host =
        host.ok_or_else(|| config_datafusion_err!("{url:?} is not a URL such as df://127.0.0.1:50050"))?;
    let address = format!("{host}:{}", port.unwrap_or(DEFAULT_SCHEDULER_PORT));
    let connection = async { credentials.endpoint(&address)?.connect().await };
    connection.await.map(drop).map_err(|error| {
        let cause = successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error);
        exec_datafusion_err!(
            "cannot connect to the scheduler at {address} with the credentials in {}: {cause}",
            credentials.path().display()
        )
    })
}
