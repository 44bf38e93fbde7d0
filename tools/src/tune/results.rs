//! The outcome of a search, as a table and as JSON.

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::CellAlignment;
use serde_json::{Map, Value, json};

use super::knobs::Change;
use super::search::{Outcome, Trial};
use super::workload::Workload;
use crate::report::count;
use crate::write::new_table;

const FORMAT_VERSION: u32 = 1;

pub fn text(outcome: &Outcome) -> String {
    let used = &outcome.trials[0].stats;
    let sample = if outcome.is_sample { "A sample of " } else { "" };
    let mut lines = vec![
        format!("{sample}{} left rows and {} right rows.", count(used.left_rows), count(used.right_rows)),
        format!(
            "The defaults are threads={} partitions={} batch_rows={} prefetch={} queue_depth={} kernel={}.",
            used.threads, used.partitions, used.batch_rows, used.prefetch, used.queue_depth, used.kernel
        ),
        table(&outcome.trials),
    ];
    if !outcome.retests.is_empty() {
        lines.extend(["The winners, timed again:".into(), table(&outcome.retests)]);
    }
    if !outcome.untried.is_empty() {
        lines.push(format!("No time was left for {}; raise --seconds.", untried(outcome).join(", ")));
    }
    if outcome.trials.len() > 1 {
        let which = if outcome.untried.is_empty() { "" } else { " that ran" };
        lines.push(format!("Every setting{which} gave the same {} rows.", count(outcome.checksum.rows)));
    }
    lines.push(verdict(outcome));
    lines.join("\n")
}

fn untried(outcome: &Outcome) -> Vec<String> {
    outcome.untried.iter().map(Change::to_string).collect()
}

/// Speaks only of the settings and the rows that were timed.
fn verdict(outcome: &Outcome) -> String {
    let scope = if outcome.is_sample { " on this sample" } else { "" };
    let (timed, untried) = (outcome.trials.len() - 1, outcome.untried.len());
    match outcome.winner() {
        Some(winner) => {
            let among = if untried == 0 { "" } else { " of those timed" };
            let speed = speed(winner, &outcome.retests[0]);
            format!("Best{among}: {}, {speed:.2}x as fast as the defaults{scope}.", winner.name())
        }
        None if timed == 0 => {
            "Only the defaults were timed, so nothing is known about other settings.".into()
        }
        None if untried > 0 => format!(
            "Of {} settings, {timed} were timed, and none of those beats the defaults by more than the noise{scope}.",
            timed + untried
        ),
        None => format!("Nothing beats the defaults by more than the noise{scope}."),
    }
}

fn speed(trial: &Trial, defaults: &Trial) -> f64 {
    defaults.times.median() / trial.times.median()
}

/// The first trial is the defaults.
fn table(trials: &[Trial]) -> String {
    let mut table = new_table();
    table.set_header(["setting", "median ms", "spread ms", "runs", "speed", "", "memory", "spilled"]);
    for trial in trials {
        let (times, defaults) = (&trial.times, &trials[0].times);
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| 1000.0 * times.quantile(share));
        let beyond_noise = [(times.beat(defaults), "faster"), (defaults.beat(times), "slower")];
        table.add_row([
            trial.name(),
            format!("{median:.2}"),
            format!("{least:.2} to {most:.2}"),
            times.all().len().to_string(),
            format!("{:.2}x", speed(trial, &trials[0])),
            beyond_noise.iter().find(|(holds, _)| *holds).map_or("", |(_, word)| word).into(),
            ByteSize(trial.stats.peak_memory_bytes).to_string(),
            ByteSize(trial.stats.spilled_bytes).to_string(),
        ]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

pub fn json(outcome: &Outcome, workload: &Workload) -> Result<String> {
    let changes = |trial: &Trial| -> Map<String, Value> {
        trial.changes.iter().map(|change| (change.knob.into(), change.value.clone())).collect()
    };
    let entries = |trials: &[Trial]| -> Vec<Value> {
        let entry = |trial: &Trial| {
            json!({
                "settings": changes(trial),
                "median_seconds": trial.times.median(),
                "seconds": trial.times.all(),
                "speed": speed(trial, &trials[0]),
                "beats_defaults": trial.times.beat(&trials[0].times),
                "stats": trial.stats,
            })
        };
        trials.iter().map(entry).collect()
    };
    let report = json!({
        "version": FORMAT_VERSION,
        "workload": workload.description,
        "sampled": outcome.is_sample,
        "rows": outcome.checksum.rows,
        "checksum": format!("{:016x}", outcome.checksum.sum),
        "trials": entries(&outcome.trials),
        "retests": entries(&outcome.retests),
        "untried": untried(outcome),
        "best": outcome.winner().map(changes),
        "verdict": verdict(outcome),
    });
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}
