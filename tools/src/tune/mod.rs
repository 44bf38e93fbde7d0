//! `keyweld tune`: times one join under many settings, and keeps those that beat the defaults.

mod checksum;
mod generate;
mod knobs;
mod plot;
mod results;
mod sample;
mod search;
mod times;
mod workload;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::args::TuneArgs;
use crate::report;
use crate::write::OutputFile;
use workload::Workload;

/// The share of the budget that a sample is sized for. The rest is for sizing it, for noise and for the retests.
const SAMPLE_SHARE: f64 = 0.5;

pub fn run(args: &TuneArgs) -> Result<()> {
    let asked = knobs::parse(&args.tries)?;
    let whole = Workload::new(args)?;
    let folder = &args.output;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    report::start_progress(None, "runs");
    let (start, budget) = (Instant::now(), Duration::from_secs(args.seconds.into()));
    let workload = sample::fit(&whole, &asked, budget.mul_f64(SAMPLE_SHARE))?;
    let outcome = search::run(&workload, asked, budget.saturating_sub(start.elapsed()))?;
    report::end_progress();

    OutputFile::save(&folder.join("settings.toml"), &outcome.settings(&workload.options)?.to_toml()?)?;
    OutputFile::save(&folder.join("report.json"), &results::json(&outcome, &workload)?)?;
    OutputFile::save(&folder.join("plot.svg"), &plot::svg(&outcome)?)?;
    let text = results::text(&outcome);
    let folder = report::printable(&folder.to_string_lossy());
    Ok(writeln!(std::io::stdout(), "{text}\nWrote settings.toml, report.json and plot.svg to {folder}.")?)
}
