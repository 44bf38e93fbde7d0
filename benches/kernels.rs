//! Times the build and the probe of each kind of table, on one thread and with each kernel:
//! `cargo bench --bench kernels [-- PART OF A NAME]`.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use keyweld::operator::{Build, Lanes, Step};
use keyweld::{Kernel, Options, Result};

const PROBE_ROWS: usize = 4_000_000;
const RUNS: usize = 3;

struct Case {
    name: &'static str,
    keys: fn(&[u64]) -> ArrayRef,
    build_rows: u64,
    rows_per_key: u64,
    /// One probe row in this many has a match.
    one_in: u64,
}

fn scrambled(id: u64) -> u64 {
    id.wrapping_mul(0x2545_f491_4f6c_dd1d)
}

fn dense(ids: &[u64]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| id as i64)))
}

fn sparse(ids: &[u64]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| scrambled(id) as i64)))
}

fn short_text(ids: &[u64]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("user-{id}"))))
}

fn long_text(ids: &[u64]) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("{id:/>80}"))))
}

const CASES: [Case; 7] = [
    Case { name: "direct", keys: dense, build_rows: 1_000_000, rows_per_key: 1, one_in: 1 },
    Case { name: "buckets-cached", keys: sparse, build_rows: 10_000, rows_per_key: 1, one_in: 1 },
    Case { name: "buckets", keys: sparse, build_rows: 2_000_000, rows_per_key: 1, one_in: 1 },
    Case { name: "bloom", keys: sparse, build_rows: 1_000_000, rows_per_key: 1, one_in: 20 },
    Case { name: "runs", keys: sparse, build_rows: 2_000_000, rows_per_key: 4, one_in: 1 },
    Case { name: "packed-keys", keys: short_text, build_rows: 1_000_000, rows_per_key: 1, one_in: 1 },
    Case { name: "long-keys", keys: long_text, build_rows: 1_000_000, rows_per_key: 1, one_in: 1 },
];

/// Seconds for the build and for the probe.
fn time(left: &RecordBatch, right: &RecordBatch, kernel: Kernel) -> Result<(f64, f64)> {
    let options = Options { kernel: Some(kernel), threads: Some(1), ..Options::on(["k"]) };
    let start = Instant::now();
    let build = Build::new(&left.schema(), &right.schema(), &options)?;
    build.push(right.clone())?;
    build.seal()?;
    while !matches!(build.work(Waker::noop())?, Step::Finished) {}
    let built = Instant::now();
    let mut lane = build.table()?.probe(Lanes::Separate(1))?.lane()?;
    lane.push(left.clone())?;
    lane.finish();
    while !matches!(lane.pull(Waker::noop())?, Step::Finished) {}
    Ok(((built - start).as_secs_f64(), built.elapsed().as_secs_f64()))
}

fn main() -> Result<()> {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let mut random = fastrand::Rng::with_seed(1);
    println!("{:16}{:10}{:>16}{:>16}", "case", "kernel", "ns/build row", "ns/probe row");
    for case in CASES.iter().filter(|case| case.name.contains(&wanted)) {
        let distinct = case.build_rows / case.rows_per_key;
        let mut built: Vec<u64> = (0..case.build_rows).map(|row| row % distinct).collect();
        random.shuffle(&mut built);
        let probed: Vec<u64> = (0..PROBE_ROWS).map(|_| random.u64(..distinct * case.one_in)).collect();
        let batch = |ids: &[u64]| RecordBatch::try_from_iter([("k", (case.keys)(ids)), ("v", sparse(ids))]);
        let (left, right) = (batch(&probed)?, batch(&built)?);
        for kernel in Kernel::available() {
            let (mut build, mut probe) = (f64::MAX, f64::MAX);
            for _ in 0..RUNS {
                let seconds = time(&left, &right, kernel)?;
                (build, probe) = (build.min(seconds.0), probe.min(seconds.1));
            }
            let (build, probe) = (build * 1e9 / built.len() as f64, probe * 1e9 / probed.len() as f64);
            println!("{:16}{:10}{build:16.2}{probe:16.2}", case.name, kernel.to_string());
        }
    }
    Ok(())
}
