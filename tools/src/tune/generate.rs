//! A made-up join of a given shape. The same shape always gives the same rows.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytesize::ByteSize;
use fastrand::Rng;

use super::workload::MemoryTable;
use crate::args::{KeyType, WorkloadShape};

const BATCH_ROWS: u64 = 1 << 16;
const MAX_BYTES: u64 = 16 << 30;

/// The left and the right rows, and the names of their key columns.
pub fn sides(shape: &WorkloadShape) -> Result<([MemoryTable; 2], Vec<String>)> {
    let key_bytes = match shape.key_type {
        KeyType::Int | KeyType::Dense => 8,
        KeyType::Composite => 16,
        KeyType::Text => 24,
    };
    let bytes = shape.probe_rows * (key_bytes + 8) + shape.build_rows * (key_bytes + shape.payload_bytes);
    ensure!(
        bytes <= MAX_BYTES,
        "this workload takes {}, and the limit is {}",
        ByteSize(bytes),
        ByteSize(MAX_BYTES)
    );

    let (mut random, keys) = (Rng::with_seed(1), shape.build_rows.div_ceil(shape.duplicates));
    let mut right_keys: Vec<u32> = (0..shape.build_rows).map(|row| (row % keys) as u32).collect();
    random.shuffle(&mut right_keys);
    let payloads = shape.payload_bytes.div_ceil(8);
    let right = rows(shape, "right", shape.build_rows, payloads, |row| right_keys[row as usize].into())?;
    let left = rows(shape, "left", shape.probe_rows, 1, |_| {
        let key = zipf(random.f64(), keys, shape.skew);
        if random.f64() < shape.match_rate { key } else { keys + key }
    })?;
    let names = key_columns(shape.key_type, &[]).into_iter().map(|(name, _)| name).collect();
    Ok(([left, right], names))
}

/// A number below `keys`, by the inverse of the continuous Zipf distribution.
fn zipf(uniform: f64, keys: u64, exponent: f64) -> u64 {
    let (end, power) = (keys as f64 + 1.0, 1.0 - exponent);
    let rank = if power < 1e-6 {
        end.powf(uniform)
    } else {
        (1.0 + uniform * (end.powf(power) - 1.0)).powf(1.0 / power)
    };
    (rank as u64).clamp(1, keys) - 1
}

fn rows(
    shape: &WorkloadShape,
    side: &str,
    count: u64,
    payloads: u64,
    mut key_of: impl FnMut(u64) -> u64,
) -> Result<MemoryTable> {
    let mut batches = Vec::new();
    for first in (0..count).step_by(BATCH_ROWS as usize) {
        let numbers = first..count.min(first + BATCH_ROWS);
        let mut columns = key_columns(shape.key_type, &numbers.clone().map(&mut key_of).collect::<Vec<_>>());
        columns.extend(
            (0..payloads)
                .map(|nth| (format!("{side}_{nth}"), integers(numbers.clone().map(|row| row + nth)))),
        );
        batches.push(RecordBatch::try_from_iter(columns)?);
    }
    Ok(MemoryTable { schema: batches[0].schema(), batches })
}

fn key_columns(key_type: KeyType, keys: &[u64]) -> Vec<(String, ArrayRef)> {
    // Both steps can be undone, so distinct keys stay distinct.
    let scattered =
        keys.iter().map(|key| key.wrapping_mul(0xd6e8_feb8_6659_fd93)).map(|key| key ^ (key >> 32));
    let columns = match key_type {
        KeyType::Int => vec![integers(scattered)],
        KeyType::Dense => vec![integers(keys.iter().copied())],
        KeyType::Text => {
            vec![Arc::new(StringArray::from_iter_values(scattered.map(|key| format!("key-{key:016x}")))) as _]
        }
        KeyType::Composite => {
            vec![integers(scattered.clone().map(|key| key >> 8)), integers(scattered.map(|key| key & 0xff))]
        }
    };
    ["key", "key_2"].into_iter().map(String::from).zip(columns).collect()
}

fn integers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64)))
}
