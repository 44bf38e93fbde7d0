//! The options that are varied, and the values that are tried for each.

use std::fmt;

use anyhow::Result;
use bytesize::ByteSize;
use keyweld::{Kernel, Options, Stats};
use serde_json::{Value, json};

use crate::args::usage;

pub const THREADS: &str = "threads";
/// Measured to show what a limit costs, but never chosen: a limit is the user's to set.
pub const MEMORY_LIMIT: &str = "memory_limit";
pub const KNOBS: [&str; 7] =
    [THREADS, "partitions", "batch_rows", "prefetch", "queue_depth", "kernel", MEMORY_LIMIT];

const MIN_MEMORY_LIMIT: u64 = 16 << 20;

/// One option with one value.
#[derive(Clone)]
pub struct Change {
    pub knob: &'static str,
    pub value: Value,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.value, self.value.as_u64()) {
            (Value::String(text), _) => write!(f, "{}={text}", self.knob),
            (_, Some(bytes)) if self.knob == MEMORY_LIMIT => write!(f, "{}={}", self.knob, ByteSize(bytes)),
            (value, _) => write!(f, "{}={value}", self.knob),
        }
    }
}

/// The changes that `--try` lists.
pub fn parse(tries: &[String]) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for entry in tries {
        let (name, values) = entry.split_once('=').ok_or_else(|| usage("write --try as KNOB=VALUE,VALUE"))?;
        let name = name.replace('-', "_");
        let Some(knob) = KNOBS.into_iter().find(|&knob| knob == name) else {
            return Err(usage(&format!(
                "--try: there is no knob {name:?}{}",
                crate::names::suggest(&KNOBS, &name)
            )));
        };
        for value in values.split(',') {
            let value = value.parse::<u64>().map_or_else(|_| json!(value), Value::from);
            Options::default().set(knob, value.clone()).map_err(|error| usage(&format!("--try: {error}")))?;
            changes.push(Change { knob, value });
        }
    }
    Ok(changes)
}

/// Values around those that a run with the defaults `used`, for each knob that is not `fixed`.
/// Every knob's first value comes before any second one, so that a short search still covers them all.
pub fn around(used: &Stats, fixed: &Options) -> Result<Vec<Change>> {
    let numbers = |numbers: &[usize]| numbers.iter().map(|&number| json!(number)).collect::<Vec<_>>();
    let Stats { threads, partitions, batch_rows, prefetch, queue_depth, .. } = *used;
    let partitions = partitions.next_power_of_two();
    let limits = [2, 8].map(|part| (used.peak_memory_bytes / part) >> 20 << 20);
    let values = [
        numbers(
            &(0..usize::BITS)
                .map(|power| 1 << power)
                .take_while(|&fewer| fewer < threads)
                .collect::<Vec<_>>(),
        ),
        numbers(&[(partitions * 4).min(4096), partitions.div_ceil(4)]),
        numbers(&[batch_rows * 4, batch_rows.div_ceil(4)]),
        numbers(&[0, (prefetch * 2).max(32), prefetch / 4]),
        numbers(&[queue_depth * 4, queue_depth.div_ceil(4)]),
        Kernel::available().into_iter().map(|kernel| json!(kernel)).collect(),
        limits
            .into_iter()
            .filter(|&limit| fixed.spill && limit >= MIN_MEMORY_LIMIT)
            .map(Value::from)
            .collect(),
    ];
    let (used, fixed) = (serde_json::to_value(used)?, serde_json::to_value(fixed)?);
    let mut changes: Vec<(usize, Change)> = Vec::new();
    for (knob, values) in KNOBS.into_iter().zip(values).filter(|(knob, _)| fixed[knob].is_null()) {
        let others = values.into_iter().filter(|value| *value != used[knob]);
        changes.extend(others.map(|value| Change { knob, value }).enumerate());
    }
    changes.sort_by_key(|(nth, _)| *nth);
    Ok(changes.into_iter().map(|(_, change)| change).collect())
}
