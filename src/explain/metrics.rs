//! A join's metrics as lines for people.

use crate::memory::show_size;
use crate::{Phase, Stats};

pub(super) fn size(bytes: u64) -> String {
    show_size(bytes as usize).to_string()
}

pub(super) fn share(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

pub(super) fn lines(stats: &Stats) -> Vec<(&'static str, String)> {
    let Stats { left_rows, right_rows, output_rows, output_batches, lookups, chain_steps, .. } = stats;
    let Stats { build_side, index, key_layout, kernel, threads, partitions, partition_skew, .. } = stats;
    let Stats { distinct_keys, duplicate_rows, most_rows_per_key, longest_chain, .. } = stats;
    let [build, seal, probe, drain] =
        [stats.build_seconds, stats.seal_seconds, stats.probe_seconds, stats.drain_seconds].map(time);
    let [input, output] = [stats.input_wait_seconds, stats.output_wait_seconds].map(time);
    let [found, by_filter, by_tags] = [stats.lookups_found, stats.filter_rejected, stats.tag_rejected]
        .map(|part| share(part as f64, *lookups as f64));
    let spilled = match stats.spilled_bytes {
        0 => "nothing".into(),
        bytes => {
            format!("{}, {} partitions, {} rounds", size(bytes), stats.spilled_partitions, stats.spill_rounds)
        }
    };
    let mut lines = vec![
        (
            "rows",
            format!("{left_rows} left, {right_rows} right, {output_rows} out in {output_batches} batches"),
        ),
        ("time", format!("{build} build, {seal} seal, {probe} probe, {drain} drain")),
        ("waiting", format!("{input} on input, {output} on output")),
        (
            "table",
            format!(
                "{build_side} side, {index} index, {key_layout} keys, {kernel} kernel, {threads} threads"
            ),
        ),
        ("partitions", format!("{partitions}, skew {partition_skew:.2}")),
        (
            "keys",
            format!(
                "{distinct_keys} distinct, {duplicate_rows} duplicate rows, at most {most_rows_per_key} rows for one"
            ),
        ),
        ("chains", format!("longest {longest_chain}, {chain_steps} steps taken")),
        (
            "lookups",
            format!("{lookups}, {found} found, {by_filter} rejected by the filter, {by_tags} by tags"),
        ),
        ("memory", format!("{} at peak, of {}", size(stats.peak_memory_bytes), size(stats.memory_limit))),
        ("spilled", spilled),
        ("tables", format!("{} built, {} reused", stats.table_builds, stats.table_reuses)),
    ];
    if stats.phase != Phase::Done {
        lines.insert(0, ("unfinished", format!("in its {:?} phase", stats.phase).to_lowercase()));
    }
    lines
}
