//! The `keyweld` command: files in, one join of the library, a file out.
#![warn(clippy::undocumented_unsafe_blocks)]

// Each layer uses only those above it.
mod allocator;
mod cells;
mod format;
mod names;
mod nested;
mod report;
mod task;

mod resources;

mod read;
mod write;

mod plan;

mod args;

mod command;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use args::{Command, Keyweld};
#[cfg(feature = "fuzzed")]
pub use read::fuzzed;

#[doc(hidden)]
pub fn main() -> ExitCode {
    let Keyweld { command } = Keyweld::parse();
    // Every panic is caught and reported as an error, with the name of the file.
    std::panic::set_hook(Box::new(|_| {}));
    let Err(error) = task::contain(|| run(command)) else { return ExitCode::SUCCESS };
    report::end_progress();
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if error.chain().filter_map(|cause| cause.downcast_ref()).any(closed) {
        return ExitCode::SUCCESS;
    }
    report::error(&error);
    ExitCode::FAILURE
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Join(args) => command::join(&args),
        Command::Hierarchy(args) => command::hierarchy(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Keyweld::command(), "keyweld", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
