//! Runs SQL from standard input on DataFusion or Ballista, with Keyweld's joins.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use ballista::prelude::SessionContextExt;
use bytesize::ByteSize;
use clap::Parser;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use keyweld_ballista::{Credentials, check_scheduler, session_config};
use keyweld_datafusion::{KeyweldConfig, with_keyweld};

/// Runs the SQL statements on standard input, and writes their results as CSV.
#[derive(Parser)]
#[command(name = "keyweld-sql", version)]
struct Arguments {
    /// The size of DataFusion's memory pool, such as 256MiB
    #[arg(long, value_name = "SIZE", conflicts_with = "scheduler")]
    memory_limit: Option<ByteSize>,
    /// Use DataFusion's own hash join
    #[arg(long)]
    stock: bool,
    /// Run on a Ballista cluster, such as df://127.0.0.1:50050
    #[arg(long, value_name = "URL")]
    scheduler: Option<String>,
    /// The cluster's credentials [default: ~/.keyweld/cluster.pem]
    #[arg(long, value_name = "FILE", requires = "scheduler")]
    credentials: Option<PathBuf>,
    /// Write each statement's seconds to standard error
    #[arg(long)]
    timing: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.memory_limit.is_none() {
        keep_freed_memory();
    }
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keyweld-sql: {}", error.strip_backtrace());
            ExitCode::FAILURE
        }
    }
}

/// By default glibc returns each Parquet page's buffer to the kernel, and the scan faults the next one in
/// again. It raises its thresholds as larger blocks are freed; this sets them to their maximum at once.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers, and no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

#[tokio::main]
async fn run(arguments: Arguments) -> Result<()> {
    let script = io::read_to_string(io::stdin())?;
    let context = connect(&arguments).await?;
    let mut statements = DFParserBuilder::new(script.as_str()).build()?;
    loop {
        while statements.parser.consume_token(&Token::SemiColon) {}
        if statements.parser.peek_token() == Token::EOF {
            return Ok(());
        }
        let statement = statements.parse_statement()?;
        if statements.parser.peek_token() != Token::EOF {
            statements.parser.expect_token(&Token::SemiColon)?;
        }
        let start = Instant::now();
        execute(&context, statement).await?;
        if arguments.timing {
            eprintln!("{:.6}", start.elapsed().as_secs_f64());
        }
    }
}

async fn connect(arguments: &Arguments) -> Result<SessionContext> {
    let config = match &arguments.scheduler {
        Some(url) => {
            let credentials = Credentials::load(arguments.credentials.as_deref())?;
            check_scheduler(url, &credentials).await?;
            session_config(&credentials)
        }
        None => SessionConfig::new(),
    };
    let config = config
        .with_information_schema(true)
        .with_option_extension(KeyweldConfig { enabled: !arguments.stock });
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(limit) = arguments.memory_limit {
        runtime = runtime.with_memory_limit(usize::try_from(limit.as_u64()).unwrap_or(usize::MAX), 1.0);
    }
    let context = SessionContext::new_with_config_rt(config, Arc::new(runtime.build()?));
    match &arguments.scheduler {
        Some(url) => SessionContext::remote_with_state(url, context.state()).await,
        None => Ok(with_keyweld(context)),
    }
}

async fn execute(context: &SessionContext, statement: Statement) -> Result<()> {
    let plan = context.state().statement_to_plan(statement).await?;
    let mut batches = context.execute_logical_plan(plan).await?.execute_stream().await?;
    let schema = batches.schema();
    let mut writer = csv::Writer::new(BufWriter::new(io::stdout()));
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch)?;
    }
    // A result without rows still has its header.
    if !schema.fields().is_empty() {
        writer.write(&RecordBatch::new_empty(schema))?;
    }
    Ok(writer.into_inner().flush()?)
}
