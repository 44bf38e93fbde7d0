//! Ballista's scheduler and executor, with Keyweld registered.

use std::error::Error;
use std::fs::Permissions;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::health::ExecutorHealth;
use ballista_scheduler::config::SchedulerConfig;
use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, value_parser};
use futures::future::join_all;
use keyweld_ballista::{
    Credentials, DEFAULT_SCHEDULER_PORT, check_scheduler, executor_config, scheduler_config, serve_scheduler,
};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Ballista's executor polls the scheduler at least this often, even when all its cores are busy.
const MAX_POLL_SECONDS: u64 = 5;
/// An executor ends when its polls have failed for this long.
const SCHEDULER_TIMEOUT_SECONDS: u64 = 10;

/// Runs Ballista with Keyweld's joins, until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "keyweld-cluster", version)]
struct Arguments {
    #[command(subcommand)]
    role: Role,
    /// The cluster's credentials, which a scheduler creates if need be [default: ~/.keyweld/cluster.pem]
    #[arg(long, value_name = "FILE", global = true)]
    credentials: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Role {
    /// Start a scheduler and its executors on this machine's loopback address
    Local {
        /// How many executor processes to start
        #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..=256))]
        executors: u16,
        #[command(flatten)]
        scheduler: SchedulerFlags,
        #[command(flatten)]
        resources: Resources,
    },
    /// Start a scheduler
    Scheduler {
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        scheduler: SchedulerFlags,
    },
    /// Start an executor
    Executor(ExecutorFlags),
}

#[derive(Args)]
struct Address {
    /// The address to listen on
    #[arg(long, default_value_t = LOOPBACK)]
    bind: IpAddr,
    /// The name by which other machines reach this one [default: the address to listen on]
    #[arg(long)]
    host: Option<String>,
}

#[derive(Args)]
struct SchedulerFlags {
    /// The scheduler's port; 0 takes a free one
    #[arg(long, default_value_t = DEFAULT_SCHEDULER_PORT)]
    port: u16,
    /// The seconds that an executor may be overdue before its tasks go to the others
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..))]
    executor_timeout: u64,
}

#[derive(Args)]
struct ExecutorFlags {
    #[command(flatten)]
    address: Address,
    /// The port that serves shuffled rows; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The scheduler's name or address
    #[arg(long, default_value_t = LOOPBACK.to_string())]
    scheduler_host: String,
    /// The scheduler's port
    #[arg(long, default_value_t = DEFAULT_SCHEDULER_PORT)]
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
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keyweld-cluster: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Installs the signal handlers at once. The future ends at the first signal.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
    })
}

async fn run(arguments: Arguments) -> Result {
    let credentials = match arguments.role {
        Role::Executor(_) => Credentials::load(arguments.credentials.as_deref())?,
        _ => Credentials::load_or_create(arguments.credentials.as_deref())?,
    };
    match arguments.role {
        Role::Local { executors, scheduler, resources } => {
            let (address, stopped) = (Address { bind: LOOPBACK, host: None }, stop_signal()?);
            let listener = listen(address.bind, scheduler.port).await?;
            let (port, folder) = (listener.local_addr()?.port(), resources.folder()?);
            let spawn = |_| spawn_executor(port, resources.memory_limit, folder.path(), &credentials);
            let mut children = (0..executors).map(spawn).collect::<Result<Vec<_>>>()?;
            let result = tokio::select! {
                result = scheduler.serve(&address, listener, &credentials) => result,
                _ = join_all(children.iter_mut().map(Child::wait)) => Err("every executor has ended".into()),
                () = stopped => Ok(()),
            };
            join_all(children.iter_mut().map(Child::kill)).await;
            result
        }
        Role::Scheduler { address, scheduler } => {
            let (listener, stopped) = (listen(address.bind, scheduler.port).await?, stop_signal()?);
            tokio::select! {
                result = scheduler.serve(&address, listener, &credentials) => result,
                () = stopped => Ok(()),
            }
        }
        // Ballista's executor handles the signals itself, and deregisters from the scheduler.
        Role::Executor(executor) => executor.serve(&credentials).await,
    }
}

async fn listen(address: IpAddr, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((address, port)).await;
    Ok(listener.map_err(|error| format!("cannot listen on port {port} of {address}: {error}"))?)
}

fn spawn_executor(
    scheduler_port: u16,
    memory_limit: Option<ByteSize>,
    folder: &Path,
    credentials: &Credentials,
) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["executor", "--scheduler-port", &scheduler_port.to_string(), "--work-dir"]).arg(folder);
    command.arg("--credentials").arg(credentials.path());
    command.args(memory_limit.map(|limit| format!("--memory-limit={}", limit.as_u64())));
    // A process group of its own keeps the terminal's Ctrl-C from it, so that this process alone stops it.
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

impl SchedulerFlags {
    async fn serve(&self, address: &Address, listener: TcpListener, credentials: &Credentials) -> Result {
        let config = SchedulerConfig {
            bind_host: address.bind.to_string(),
            bind_port: listener.local_addr()?.port(),
            external_host: address.host(),
            executor_timeout_seconds: self.executor_timeout.saturating_add(MAX_POLL_SECONDS),
            expire_dead_executor_interval_seconds: 1,
            ..scheduler_config(credentials)
        };
        println!("df://{}:{}", config.external_host, config.bind_port);
        Ok(serve_scheduler(config, listener, credentials).await?)
    }
}

impl ExecutorFlags {
    async fn serve(self, credentials: &Credentials) -> Result {
        let Self { address, resources, .. } = &self;
        let url = format!("df://{}:{}", self.scheduler_host, self.scheduler_port);
        check_scheduler(&url, credentials).await?;
        let folder = resources.folder()?;
        // Ballista announces its port before it binds it, so a free one is found first.
        let port = listen(address.bind, self.port).await?.local_addr()?.port();
        let config = Arc::new(ExecutorProcessConfig {
            bind_host: address.bind.to_string(),
            external_host: Some(address.host()),
            port,
            scheduler_host: self.scheduler_host.clone(),
            scheduler_port: self.scheduler_port,
            work_dir: Some(folder.path().to_str().ok_or("the work folder's name is not UTF-8")?.into()),
            memory_pool_size: resources.memory_limit.map(|limit| limit.as_u64()),
            ..executor_config(credentials)
        });
        tokio::select! {
            result = start_executor_process(config.clone()) => Ok(result?),
            () = scheduler_lost(&config.health) => Err(format!("the scheduler at {url} no longer answers").into()),
        }
    }
}

/// Ends when the scheduler has gone. Ballista's executor would poll it for ever.
async fn scheduler_lost(health: &ExecutorHealth) {
    let mut failed_seconds = 0;
    while failed_seconds < SCHEDULER_TIMEOUT_SECONDS {
        tokio::time::sleep(Duration::from_secs(1)).await;
        failed_seconds = if health.is_ready() { 0 } else { failed_seconds + 1 };
    }
}
