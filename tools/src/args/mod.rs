//! The command line.

mod groups;
mod hierarchy;
mod tune;
mod values;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use groups::WriteArgs;
use groups::{PairArgs, ResourceArgs};
pub use hierarchy::HierarchyArgs;
pub use tune::{KeyType, TuneArgs, WorkloadShape};

const JOIN_EXAMPLES: &str = "\
Examples:
  Add each order's customer, and keep the orders that have none:
    keyweld join orders.csv customers.csv --on customer_id --how left -o enriched.csv
  Find the orders without a customer:
    keyweld join orders.csv customers.csv --on customer_id --how anti
  Join on keys with different names, whatever their case and spaces:
    keyweld join orders.csv products.csv --left-on item --right-on product --trim --ignore-case
  Keep some rows and columns:
    keyweld join orders.csv customers.csv --on customer_id --filter 'amount > 100' --select order_id,name
  Read a pipe and write JSON Lines:
    cat orders.csv | keyweld join - customers.csv --on customer_id --output-format jsonl
  Write Parquet with types, in little memory:
    keyweld join orders.csv customers.csv --on customer_id --types order_id=int64 --memory-limit 64MiB -o out.parquet";

/// Joins CSV, Parquet, Arrow and JSON Lines files of any size.
#[derive(Parser)]
#[command(name = "keyweld", version, after_help = JOIN_EXAMPLES)]
pub struct Keyweld {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Join two files
    #[command(after_help = JOIN_EXAMPLES)]
    Join(Box<JoinArgs>),
    /// Join parent and child tables by the keys that their names imply, and write JSON Lines
    #[command(after_help = hierarchy::EXAMPLES)]
    Hierarchy(Box<HierarchyArgs>),
    /// Search for the fastest settings for a join on this machine
    #[command(after_help = tune::EXAMPLES)]
    Tune(Box<TuneArgs>),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n    source <(keyweld completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct JoinArgs {
    /// The left file, or - for standard input: .csv, .tsv, .jsonl (also .gz, .zst), .parquet or .arrow
    pub left: PathBuf,
    /// The right file
    pub right: PathBuf,
    #[command(flatten)]
    pub pair: PairArgs,
    #[command(flatten)]
    pub writing: WriteArgs,
    /// Write rows in any order, and not in the left file's. It is faster when the join spills
    #[arg(long)]
    pub unordered: bool,
    /// Keep the left file's order, which is the default
    #[arg(long, hide = true, conflicts_with = "unordered")]
    ordered: bool,
    #[command(flatten)]
    pub resources: ResourceArgs,
}

/// Flags that make no sense together. The exit status is 2.
pub fn usage(fault: &str) -> anyhow::Error {
    let message = format!("{fault}\n\nFor more information, try '--help'.\n");
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).into()
}
