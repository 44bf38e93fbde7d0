//! `keyweld tune`: times one join under many settings, and keeps those that beat the defaults.

mod checksum;
mod generate;
mod knobs;
mod plot;
mod results;
mod search;
mod times;
mod workload;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::args::TuneArgs;
use crate::report;
use crate::write::Destination;
use workload::Workload;

pub fn run(args: &TuneArgs) -> Result<()> {
    let asked = knobs::parse(&args.tries)?;
    let workload = Workload::new(args)?;
    let folder = &args.output;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    report::start_progress(None, "runs");
    let outcome = search::run(&workload, asked, Duration::from_secs(args.seconds.into()))?;
    report::end_progress();

    Destination::save(&folder.join("settings.toml"), &outcome.settings(&workload.options)?.to_toml()?)?;
    Destination::save(&folder.join("report.json"), &results::json(&outcome, &workload)?)?;
    Destination::save(&folder.join("plot.svg"), &plot::svg(&outcome)?)?;
    let text = results::text(&outcome);
    let folder = report::printable(&folder.to_string_lossy());
    Ok(writeln!(std::io::stdout(), "{text}\nWrote settings.toml, report.json and plot.svg to {folder}.")?)
}
