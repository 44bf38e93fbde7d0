//! The flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use encoding_rs::Encoding;
use keyweld::{JoinKind, Kernel, Options, Side};

use super::usage;
use super::values::{self, List, items, one_of};
use crate::format::{FileLayout, Format};
use crate::plan::{ColumnType, FileJoin, PlanOptions};
use crate::read::{Conversion, ReadOptions, Source};
use crate::resources::IoResources;
use crate::write::{Codec, Target};

#[derive(Args)]
#[command(next_help_heading = "Matching")]
pub struct MatchArgs {
    /// Key columns that have the same name in both files
    #[arg(long, value_name = "COLUMNS", value_parser = values::names, conflicts_with_all = ["left_on", "right_on"])]
    on: Vec<List<String>>,
    /// The left file's key columns, when the names differ
    #[arg(long, value_name = "COLUMNS", value_parser = values::names, requires = "right_on")]
    left_on: Vec<List<String>>,
    /// The right file's key columns
    #[arg(long, value_name = "COLUMNS", value_parser = values::names, requires = "left_on")]
    right_on: Vec<List<String>>,
    /// Which rows to return. inner: pairs that match. left, right, full: also that file's other rows.
    /// semi: left rows with a match. anti: left rows without. single: as left, but a second match is an error
    #[arg(long, value_name = "KIND", default_value = "inner", value_parser = one_of::<JoinKind>(JoinKind::ALL.map(|kind| &*kind.to_string().leak())))]
    how: JoinKind,
    /// Ignore spaces around key values
    #[arg(long)]
    trim: bool,
    /// Ignore letter case in key values
    #[arg(long)]
    ignore_case: bool,
    /// Let an empty (NULL) key match another; or say so for each key, as in --nulls-equal=true,false
    #[arg(long, value_name = "BOOLS", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_delimiter = ',')]
    nulls_equal: Vec<bool>,
    /// SQL that a pair must also pass to match, such as "left.day >= DATE '2024-01-01'"
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    condition: Option<String>,
    /// SQL that a joined row must pass to be written, such as "amount > 100"
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// The columns to write, in this order. With '' only the number of rows is written
    #[arg(long, value_name = "COLUMNS", value_parser = values::names)]
    select: Option<Vec<List<String>>>,
    /// Added to a right column's name when the left file has it too
    #[arg(long, value_name = "TEXT", default_value = "_right", allow_hyphen_values = true)]
    suffix: String,
    /// Make the mark of --how mark true or false, never NULL
    #[arg(long)]
    exists: bool,
    /// The file that goes into the hash table; auto takes the smaller
    #[arg(long, value_name = "SIDE", default_value = "auto", value_parser = ["auto", "left", "right"])]
    build: String,
}

impl MatchArgs {
    pub fn has_keys(&self) -> bool {
        !items(&self.on).is_empty() || !items(&self.left_on).is_empty()
    }

    pub fn options(&self, resources: Options) -> Options {
        Options {
            on: items(&self.on),
            left_on: items(&self.left_on),
            right_on: items(&self.right_on),
            how: self.how,
            exists: self.exists,
            condition: self.condition.clone(),
            filter: self.filter.clone(),
            select: self.select.as_deref().map(items),
            nulls_equal: self.nulls_equal.clone(),
            suffix: self.suffix.clone(),
            build: [Side::Left, Side::Right].into_iter().find(|side| side.to_string() == self.build),
            ..resources
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct ReadArgs {
    /// Types for text columns, as in id=int64,left.price=decimal(12,2),day=date
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = values::column_types)]
    types: Vec<List<ColumnType>>,
    /// The inputs' format, if their names do not tell: csv, tsv, jsonl (also with .gz or .zst), parquet, arrow
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// The encoding of text files without a byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", value_parser = values::encoding)]
    encoding: Option<&'static Encoding>,
    /// The CSV separator [default: whichever of , ; tab | the header has]
    #[arg(long, alias = "delimiter", value_name = "CHARACTER", value_parser = values::separator)]
    separator: Option<u8>,
}

impl ReadArgs {
    pub fn types(&self) -> Vec<ColumnType> {
        items(&self.types)
    }

    pub fn options(&self) -> ReadOptions {
        let Self { input_format, encoding, separator, .. } = *self;
        ReadOptions { format: None, unnamed_format: input_format, encoding, separator }
    }
}

/// How to read and match two files.
#[derive(Args)]
pub struct PairArgs {
    #[command(flatten)]
    pub matching: MatchArgs,
    #[command(flatten)]
    reading: ReadArgs,
    /// The left file's format, whatever its name
    #[arg(long, value_name = "FORMAT")]
    left_format: Option<Format>,
    /// The right file's format, whatever its name
    #[arg(long, value_name = "FORMAT")]
    right_format: Option<Format>,
    /// The left file's encoding
    #[arg(long, value_name = "NAME", value_parser = values::encoding)]
    left_encoding: Option<&'static Encoding>,
    /// The right file's encoding
    #[arg(long, value_name = "NAME", value_parser = values::encoding)]
    right_encoding: Option<&'static Encoding>,
}

impl PairArgs {
    /// The library's options, once the flags are known to make sense together.
    pub fn options(&self, paths: [&Path; 2], resources: &ResourceArgs) -> Result<Options> {
        let options = self.matching.options(resources.options());
        let fault = match (options.how == JoinKind::Cross, self.matching.has_keys()) {
            _ if paths == [Path::new("-"); 2] => "only one of the files can be standard input",
            _ if options.left_on.len() != options.right_on.len() => {
                "--left-on and --right-on must name as many columns"
            }
            (false, false) => "name the key columns with --on, or with --left-on and --right-on",
            (true, true) => "--how cross takes no keys",
            _ => return Ok(options),
        };
        Err(usage(fault))
    }

    pub fn plan(
        &self,
        paths: [&Path; 2],
        options: Options,
        typed_output: bool,
        resources: &IoResources,
    ) -> Result<FileJoin> {
        let open = |path, own_keys: &[String], format, encoding: Option<_>| {
            let both = self.reading.options();
            let reading = ReadOptions { format, encoding: encoding.or(both.encoding), ..both };
            Source::open(path, &[&options.on, own_keys].concat(), &reading, resources)
        };
        let left = open(paths[0], &options.left_on, self.left_format, self.left_encoding)?;
        let right = open(paths[1], &options.right_on, self.right_format, self.right_encoding)?;
        let keys = Conversion { trim: self.matching.trim, fold_case: self.matching.ignore_case };
        FileJoin::new(
            [left, right],
            options,
            &PlanOptions { keys, types: &self.reading.types(), typed_output },
        )
    }
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
pub struct WriteArgs {
    /// The file to write, in the format that its extension names [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The output's format, whatever its name: csv, tsv, jsonl (also with .gz or .zst), parquet, arrow, arrows
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<Format>,
    /// Compression inside a Parquet output
    #[arg(long, value_name = "CODEC", default_value = "snappy")]
    compression: Codec,
    /// Print the plan, and do not run it
    #[arg(long, group = "plan")]
    pub explain: bool,
    /// Run, and print the plan with its metrics. Rows are written only to -o FILE
    #[arg(long, group = "plan")]
    pub analyze: bool,
    /// Print the plan as JSON
    #[arg(long, requires = "plan")]
    pub json: bool,
}

impl WriteArgs {
    /// Where the rows go, unless only a plan is wanted.
    pub fn target(&self, usual: FileLayout) -> Result<Option<Target>> {
        let writes_rows = !self.explain && (!self.analyze || self.output.is_some());
        writes_rows
            .then(|| Target::open(self.output.as_deref(), self.output_format, usual, self.compression))
            .transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceArgs {
    /// The most memory for reading, joining and writing, such as 256MiB. The rest spills to disk
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    memory_limit: Option<u64>,
    /// The most threads at work at once [default: every CPU]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Fail rather than spill to disk
    #[arg(long)]
    no_spill: bool,
    /// The folder for spill files
    #[arg(long, value_name = "FOLDER")]
    spill_dir: Option<PathBuf>,
    /// The most bytes in spill files at once, such as 20GiB
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    disk_limit: Option<u64>,
    /// A settings file, as `keyweld tune` writes it. Flags override it
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The most rows in a batch of output
    #[arg(long, value_name = "N", hide_short_help = true)]
    batch_rows: Option<usize>,
    /// The instruction set of the join [default: the best that the CPU has]
    #[arg(long, hide_short_help = true, value_parser = one_of::<Kernel>(["portable", "avx2", "avx512", "neon"]))]
    kernel: Option<Kernel>,
    /// The hash table's partitions, a power of two
    #[arg(long, value_name = "N", hide_short_help = true)]
    partitions: Option<usize>,
    /// How many rows ahead a lookup prefetches; 0 turns it off
    #[arg(long, value_name = "ROWS", hide_short_help = true)]
    prefetch: Option<usize>,
    /// The most output batches that wait to be written
    #[arg(long, value_name = "N", hide_short_help = true)]
    queue_depth: Option<usize>,
    /// The hash seed [default: random]
    #[arg(long, value_name = "N", hide_short_help = true)]
    seed: Option<u64>,
    /// How often a spilled partition may be split again
    #[arg(long, value_name = "N", hide_short_help = true)]
    max_spill_rounds: Option<usize>,
}

impl ResourceArgs {
    pub fn options(&self) -> Options {
        Options {
            memory_limit: self.memory_limit,
            threads: self.threads,
            spill: !self.no_spill,
            spill_dir: self.spill_dir.clone(),
            disk_limit: self.disk_limit,
            settings: self.settings.clone(),
            batch_rows: self.batch_rows,
            kernel: self.kernel,
            partitions: self.partitions,
            prefetch: self.prefetch,
            queue_depth: self.queue_depth,
            seed: self.seed,
            max_spill_rounds: self.max_spill_rounds,
            ..Options::default()
        }
    }
}
