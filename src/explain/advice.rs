//! What to change, where the metrics of a finished join show a cause.

use super::metrics::{share, size};
use crate::{JoinKind, Options, Phase, Side, Stats};

/// Below this many build rows, no choice matters.
const NOTABLE_ROWS: u64 = 100_000;
const NOTABLE_SECONDS: f64 = 0.1;
/// A spilling join that needs at most this many times its limit is worth more memory.
const NEAR_LIMIT: u64 = 4;

/// What is around a join, which decides whose fault a wait is.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    /// Its output goes to the caller, and not to another join.
    pub is_last: bool,
    /// No join feeds it.
    pub is_first: bool,
    pub has_reusable_table: bool,
    /// The joins that split one memory limit with it, itself included.
    pub sharers: u64,
}

pub(super) fn advice(
    options: &Options,
    stats: &Stats,
    setting: Setting,
    limit_for: &dyn Fn(u64) -> u64,
) -> Vec<String> {
    if stats.phase != Phase::Done {
        return Vec::new();
    }
    let (side, other) = (stats.build_side, stats.build_side.other());
    let (built, probed) = match side {
        Side::Left => (stats.left_rows, stats.right_rows),
        Side::Right => (stats.right_rows, stats.left_rows),
    };
    let mut lines = Vec::new();
    if built >= NOTABLE_ROWS && built / 2 > probed && !setting.has_reusable_table {
        let remedy = match options.ordered {
            true => "if the order does not matter, turn `ordered` off".into(),
            false => format!("set `build` to {other}"),
        };
        lines.push(format!("the larger side was built ({built} rows against {probed}); {remedy}"));
    }
    let hot = stats.most_rows_per_key;
    if options.how != JoinKind::Cross && hot >= NOTABLE_ROWS / 10 && hot >= built / 10 {
        lines.push(format!(
            "one hot key has {hot} of the {built} {side} rows; if it stands for a missing value, make it NULL or remove those rows"
        ));
    }
    let needed = stats.needed_memory_bytes;
    if stats.spilled_bytes > 0 && needed > stats.memory_limit && needed / NEAR_LIMIT <= stats.memory_limit {
        // Whole mebibytes, rounded up, so that the size can be typed as it is shown.
        let (spilled, limit) =
            (size(stats.spilled_bytes), limit_for(needed * setting.sharers).div_ceil(1 << 20));
        lines.push(format!(
            "{spilled} went to disk; a `memory_limit` of {limit}MiB would keep the join in memory"
        ));
    }
    let total = stats.build_seconds + stats.seal_seconds + stats.probe_seconds + stats.drain_seconds;
    let notable =
        |wait: f64| (wait >= NOTABLE_SECONDS && wait > total / 2.0).then(|| share(wait.min(total), total));
    if let Some(part) = notable(stats.output_wait_seconds).filter(|_| setting.is_last) {
        lines.push(format!(
            "the reader of the result took {part} of the time; speed it up, or `select` fewer columns"
        ));
    }
    if let Some(part) = notable(stats.input_wait_seconds).filter(|_| setting.is_first) {
        lines.push(format!(
            "reading the inputs took {part} of the time; use a faster source, such as Parquet or Arrow"
        ));
    }
    lines
}
