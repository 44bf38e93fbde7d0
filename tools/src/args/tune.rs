//! The flags of `keyweld tune`.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use super::groups::{PairArgs, ResourceArgs};
use super::values;

pub const EXAMPLES: &str = "\
Examples:
  Tune a join of your own files, and use the result:
    keyweld tune orders.csv customers.csv --on customer_id --seconds 2
    keyweld join orders.csv customers.csv --on customer_id --settings keyweld-tune/settings.toml
  Tune a generated join with text keys, of which one in ten matches:
    keyweld tune --build-rows 100000 --probe-rows 400000 --key-type text --match-rate 0.1 --seconds 2
  Compare only some values:
    keyweld tune --probe-rows 400000 --try prefetch=0,16,64 --try kernel=portable --seconds 2";

const MAX_ROWS: u64 = 1 << 32;

#[derive(Args)]
pub struct TuneArgs {
    /// The left file. Without files, a workload is generated
    #[arg(requires = "right")]
    pub left: Option<PathBuf>,
    /// The right file
    pub right: Option<PathBuf>,
    /// The time budget of the search. A join that is too slow for it is sampled
    #[arg(long, alias = "budget", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Try these values, and no other knobs. The knobs are threads, partitions, batch-rows, prefetch,
    /// queue-depth, kernel and memory-limit. A knob that is set by its own flag stays fixed
    #[arg(long = "try", value_name = "KNOB=VALUES")]
    pub tries: Vec<String>,
    /// The folder for settings.toml, report.json and plot.svg
    #[arg(short, long, value_name = "FOLDER", default_value = "keyweld-tune")]
    pub output: PathBuf,
    /// Keep the left order, as `keyweld join` does
    #[arg(long)]
    pub ordered: bool,
    /// The most of each file that is held in memory and joined
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
    pub sample_size: u64,
    #[command(flatten)]
    pub shape: WorkloadShape,
    #[command(flatten)]
    pub pair: PairArgs,
    #[command(flatten)]
    pub resources: ResourceArgs,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Generated workload")]
#[group(conflicts_with = "left")]
pub struct WorkloadShape {
    /// Rows of the right side
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..MAX_ROWS))]
    pub build_rows: u64,
    /// Rows of the left side
    #[arg(long, value_name = "N", default_value_t = 4_000_000, value_parser = value_parser!(u64).range(1..MAX_ROWS))]
    pub probe_rows: u64,
    /// The kind of key
    #[arg(long, value_name = "TYPE", default_value = "int")]
    pub key_type: KeyType,
    /// The share of left rows that have a match
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = values::share)]
    pub match_rate: f64,
    /// Right rows for each key
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub duplicates: u64,
    /// How much left rows favour a few keys, from 0 (not at all) to 1 (Zipf's law)
    #[arg(long, value_name = "EXPONENT", default_value_t = 0.0, value_parser = values::share)]
    pub skew: f64,
    /// Bytes beside the key in each right row, rounded up to columns of 8
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u64).range(..=4096))]
    pub payload_bytes: u64,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    /// 64-bit integers from the whole range
    Int,
    /// Consecutive integers
    Dense,
    /// Text of 20 bytes
    Text,
    /// Two integer columns
    Composite,
}
