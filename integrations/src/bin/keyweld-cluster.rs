//! Ballista's scheduler and executor, with Keyweld registered.

use std::error::Error;
use std::fs::Permissions;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use bytesize::ByteSize;
use clap::{Args, Parser, value_parser};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::future::join_all;
use keyweld_datafusion::cluster;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const SCHEDULER_PORT: u16 = 50050;
const HEARTBEAT_SECONDS: u64 = 2;

/// Runs Ballista with Keyweld's joins, until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "keyweld-cluster", version)]
enum Role {
    /// Start a scheduler and its executors on this machine's loopback address
    Local {
        /// How many executor processes to start
        #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..=256))]
        executors: u16,
        #[command(flatten)]
        scheduler: Scheduler,
        #[command(flatten)]
        resources: Resources,
    },
    /// Start a scheduler
    Scheduler {
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        scheduler: Scheduler,
    },
    /// Start an executor
    Executor(Executor),
}

#[derive(Args)]
struct Address {
    /// The address to listen on. Whoever can reach it can run queries and read this user's files
    #[arg(long, default_value_t = LOOPBACK)]
    bind: IpAddr,
    /// The name by which other machines reach this one [default: the address to listen on]
    #[arg(long)]
    host: Option<String>,
}

// Its group would have the name that the role's own has.
#[derive(Args)]
#[group(skip)]
struct Scheduler {
    /// The scheduler's port; 0 takes a free one
    #[arg(long, default_value_t = SCHEDULER_PORT)]
    port: u16,
    /// The seconds of silence after which an executor's tasks go to the others
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(2 * HEARTBEAT_SECONDS..))]
    executor_timeout: u64,
}

#[derive(Args)]
struct Executor {
    #[command(flatten)]
    address: Address,
    /// The port that serves shuffled rows; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The port that takes tasks; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    task_port: u16,
    /// The scheduler's name or address
    #[arg(long, default_value_t = LOOPBACK.to_string())]
    scheduler_host: String,
    /// The scheduler's port
    #[arg(long, default_value_t = SCHEDULER_PORT)]
    scheduler_port: u16,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Args)]
struct Resources {
    /// Each executor's memory pool, such as 4GiB [default: 70% of the machine's memory]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// The folder for shuffle and spill files
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    work_dir: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    match until_stopped(Role::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keyweld-cluster: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Listens from now on, and ends at the first signal to stop.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

async fn until_stopped(role: Role) -> Result {
    match role {
        Role::Local { executors, scheduler, resources } => {
            let (address, stopped) = (Address { bind: LOOPBACK, host: None }, stop_signal()?);
            let listener = listen(address.bind, scheduler.port).await?;
            let (port, folder) = (listener.local_addr()?.port(), resources.folder()?);
            let spawn = |_| spawn_executor(port, resources.memory_limit, folder.path());
            let mut children = (0..executors).map(spawn).collect::<Result<Vec<_>>>()?;
            let result = tokio::select! {
                result = scheduler.serve(&address, listener) => result,
                _ = join_all(children.iter_mut().map(Child::wait)) => Err("every executor has ended".into()),
                () = stopped => Ok(()),
            };
            join_all(children.iter_mut().map(Child::kill)).await;
            result
        }
        Role::Scheduler { address, scheduler } => {
            let listener = listen(address.bind, scheduler.port).await?;
            tokio::select! { result = scheduler.serve(&address, listener) => result, () = stop_signal()? => Ok(()) }
        }
        // Ballista's executor hears the signals itself, and signs off with the scheduler.
        Role::Executor(executor) => executor.serve().await,
    }
}

async fn listen(address: IpAddr, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((address, port)).await;
    Ok(listener.map_err(|error| format!("cannot listen on port {port} of {address}: {error}"))?)
}

fn spawn_executor(scheduler_port: u16, memory_limit: Option<ByteSize>, folder: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["executor", "--scheduler-port", &scheduler_port.to_string(), "--work-dir"]).arg(folder);
    command.args(memory_limit.map(|limit| format!("--memory-limit={}", limit.as_u64())));
    // In a group of its own, it is stopped by this process and not by the terminal as well.
    Ok(command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).spawn()?)
}

impl Address {
    fn host(&self) -> String {
        self.host.clone().unwrap_or_else(|| self.bind.to_string())
    }
}

impl Resources {
    fn folder(&self) -> Result<tempfile::TempDir> {
        // Shuffle files hold the tables' rows, and a temporary folder is by default open to all.
        let private = Permissions::from_mode(0o700);
        Ok(tempfile::Builder::new().prefix("keyweld-").permissions(private).tempdir_in(&self.work_dir)?)
    }
}

impl Scheduler {
    async fn serve(&self, address: &Address, listener: TcpListener) -> Result {
        let config = SchedulerConfig {
            bind_host: address.bind.to_string(),
            bind_port: listener.local_addr()?.port(),
            external_host: address.host(),
            executor_timeout_seconds: self.executor_timeout,
            expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
            ..cluster::scheduler_config()
        };
        config.validate()?;
        let url = format!("df://{}:{}", config.external_host, config.bind_port);
        let state = BallistaCluster::new_from_config(&config).await?;
        let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(state, Arc::new(config)).await?;
        println!("{url}");
        Ok(start_grpc_service_with_listener(listener, server).await?)
    }
}

impl Executor {
    async fn serve(self) -> Result {
        let Self { address, resources, .. } = &self;
        let folder = resources.folder()?;
        // Ballista announces its ports before it binds them, so free ones are found first.
        let listeners = (listen(address.bind, self.port).await?, listen(address.bind, self.task_port).await?);
        let config = ExecutorProcessConfig {
            bind_host: address.bind.to_string(),
            external_host: Some(address.host()),
            port: listeners.0.local_addr()?.port(),
            grpc_port: listeners.1.local_addr()?.port(),
            scheduler_host: self.scheduler_host.clone(),
            scheduler_port: self.scheduler_port,
            work_dir: Some(folder.path().to_str().ok_or("the work folder's name is not UTF-8")?.into()),
            memory_pool_size: resources.memory_limit.map(|limit| limit.as_u64()),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            ..cluster::executor_config()
        };
        drop(listeners);
        Ok(start_executor_process(Arc::new(config)).await?)
    }
}
