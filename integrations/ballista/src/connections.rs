//! An executor's open connections to the others, which spare each fetch of shuffled rows a TLS handshake.
//!
//! Ballista's own pool is private to its default engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use parking_lot::Mutex;

const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ConnectionPool(Arc<Mutex<Vec<IdleConnection>>>);

struct IdleConnection {
    peer: (String, u16, GrpcClientConfig),
    client: BallistaClient,
    since: Instant,
}

#[tonic::async_trait]
impl BallistaClientPool for ConnectionPool {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint_override: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let (peer, pool) = ((host.to_owned(), port, config.clone()), self.0.clone());
        let idle = pool.lock().extract_if(.., |idle| idle.peer == peer).next();
        let client = match idle {
            Some(idle) => idle.client,
            None => {
                BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    endpoint_override,
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                )
                .await?
            }
        };
        let give_back =
            move |client| pool.lock().push(IdleConnection { peer, client, since: Instant::now() });
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        self.0.lock().retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME);
    }
}

impl std::fmt::Debug for ConnectionPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConnectionPool").finish_non_exhaustive()
    }
}
