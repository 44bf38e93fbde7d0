//! The INT96 timestamps of Spark, Hive and Impala: a Julian day and its nanoseconds.
//!
//! No 64-bit unit has both their range and their precision, and they have no statistics. So a column is read
//! once beforehand, to find a unit that holds all its values.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow_array::Int64Array;
use arrow_buffer::NullBuffer;
use arrow_schema::TimeUnit;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::read::input::InputFile;
use crate::task::TaskPool;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const FINEST_FIRST: [TimeUnit; 4] =
    [TimeUnit::Nanosecond, TimeUnit::Microsecond, TimeUnit::Millisecond, TimeUnit::Second];
const SCAN_ROWS: usize = 4096;

fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The days since 1970, and the nanoseconds after those.
fn split([low, high, day]: [u32; 3]) -> (i128, i64) {
    let (days, nanos) = (i128::from(day as i32) - JULIAN_DAY_OF_1970, i64::from(high) << 32 | i64::from(low));
    // Spark moves its 64-bit microseconds to the Julian epoch, which overflows in their last 6,700 years.
    let total = days * NANOS_PER_DAY + i128::from(nanos);
    if nanos < 0 && total < i128::from(i64::MIN) * 1000 {
        let total = total + (1000 << 64);
        return (total.div_euclid(NANOS_PER_DAY), total.rem_euclid(NANOS_PER_DAY) as i64);
    }
    (days, nanos)
}

/// `values` in a `unit` that holds those of them that are not NULL.
pub fn counts(
    values: impl Iterator<Item = [u32; 3]>,
    nulls: Option<&NullBuffer>,
    unit: TimeUnit,
) -> Int64Array {
    let size = nanos_in(unit);
    let per_day = NANOS_PER_DAY as i64 / size;
    let count = |(days, nanos): (i128, i64)| (days as i64).wrapping_mul(per_day).wrapping_add(nanos / size);
    Int64Array::new(values.map(split).map(count).collect(), nulls.cloned())
}

/// What some values need of a unit.
#[derive(Clone, Copy)]
struct Int96Range {
    /// In nanoseconds since 1970.
    min: i128,
    max: i128,
    /// The nanoseconds in the coarsest unit of which every value is a multiple.
    step: i64,
}

impl Int96Range {
    const EMPTY: Self = Self { min: 0, max: 0, step: 1_000_000_000 };

    fn add(&mut self, (days, nanos): (i128, i64)) {
        let total = days * NANOS_PER_DAY + i128::from(nanos);
        (self.min, self.max) = (self.min.min(total), self.max.max(total));
        while self.step > 1 && nanos % self.step != 0 {
            self.step /= 1000;
        }
    }

    fn merge(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max), step: self.step.min(other.step) }
    }

    fn fits(&self, unit: TimeUnit) -> bool {
        let in_range = |nanos: i128| i64::try_from(nanos / i128::from(nanos_in(unit))).is_ok();
        nanos_in(unit) <= self.step && in_range(self.min) && in_range(self.max)
    }
}

/// The `preferred` unit if it holds all values of the column `leaf` exactly, and else the finest that does.
pub fn exact_unit(
    input: &InputFile,
    metadata: &Arc<ParquetMetaData>,
    leaf: usize,
    preferred: Option<TimeUnit>,
    pool: &TaskPool,
    at_once: usize,
) -> Result<TimeUnit> {
    let start = |first: usize| {
        let (input, metadata) = (Arc::new(input.clone()), metadata.clone());
        pool.spawn(move || {
            let mut groups = (first..metadata.num_row_groups()).step_by(at_once);
            groups.try_fold(Int96Range::EMPTY, |range, group| {
                Ok(range.merge(scan(&input, &metadata, group, leaf)?))
            })
        })
    };
    let mut range = Int96Range::EMPTY;
    for task in (0..at_once).map(start).collect::<Vec<_>>() {
        range = range.merge(task.wait()?);
    }
    if let Some(unit) = preferred.into_iter().chain(FINEST_FIRST).find(|&unit| range.fits(unit)) {
        return Ok(unit);
    }
    // The Gregorian year has 365.2425 days.
    let year = |nanos: i128| 1970 + (nanos / NANOS_PER_DAY * 400).div_euclid(146_097);
    let farthest = year(if range.max > -range.min { range.max } else { range.min });
    let digits = if range.step == 1 { "nanoseconds" } else { "microseconds" };
    bail!(
        "its INT96 timestamps have {digits} and reach the year {farthest}, and no unit of 64 bits holds both"
    )
}

fn scan(input: &Arc<InputFile>, metadata: &ParquetMetaData, group: usize, leaf: usize) -> Result<Int96Range> {
    let group = metadata.row_group(group);
    let chunk = group.column(leaf);
    let pages = SerializedPageReader::new(input.clone(), chunk, group.num_rows().try_into()?, None)?;
    let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    let mut range = Int96Range::EMPTY;
    loop {
        let (_, _, levels) =
            reader.read_records(SCAN_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
        if levels == 0 {
            return Ok(range);
        }
        for value in values.drain(..) {
            range.add(split(value.data().try_into()?));
        }
        definitions.clear();
        repetitions.clear();
    }
}
