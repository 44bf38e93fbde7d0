//! Columns whose values all have one of a few widths.

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use bytemuck::Pod;

use super::layout::fixed_values;
use super::rows::{RowSelection, read};
use crate::Result;
use crate::simd::{Level, vectorized, with_const};

/// The bytes in each value, if that is a width that the kernels know.
pub(crate) fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width @ (1 | 2 | 4 | 8 | 16 | 32)) => Some(*width as usize),
        other => other.primitive_width(),
    }
}

/// The values of a fixed-width column, without their validity.
#[derive(Clone)]
pub(crate) struct Fixed {
    pub bytes: Buffer,
    pub width: usize,
}

impl Fixed {
    pub fn of(array: &dyn Array) -> Option<Self> {
        let width = fixed_width(array.data_type())?;
        Some(Self { bytes: fixed_values(array)?.slice_with_length(0, array.len() * width), width })
    }

    /// 4 or 8 if every value, as a signed number, fits in so many bytes; else the width.
    #[inline(always)]
    pub fn significant_bytes(&self) -> usize {
        if !matches!(self.width, 8 | 16) {
            return self.width;
        }
        let (mut beyond_4, mut beyond_8) = (0, 0);
        let beyond = |low: i64| low ^ i64::from(low as i32);
        for some in self.bytes.chunks(4096) {
            let words = some.as_chunks::<8>().0;
            if self.width == 8 {
                words.iter().for_each(|&low| beyond_4 |= beyond(i64::from_le_bytes(low)));
            } else {
                for [low, high] in
                    words.as_chunks::<2>().0.iter().map(|halves| halves.map(i64::from_le_bytes))
                {
                    (beyond_4, beyond_8) = (beyond_4 | beyond(low), beyond_8 | high ^ low >> 63);
                }
            }
            if beyond_8 != 0 || (beyond_4 != 0 && self.width == 8) {
                return self.width;
            }
        }
        if beyond_4 == 0 { 4 } else { 8 }
    }

    /// Copies the values at `rows` to `out`. A row past the end, as that of a NULL index may be, gives any value.
    pub fn gather(&self, rows: &[u32], out: &mut [u8]) {
        with_const!(WIDTH = self.width; 1 | 2 | 4 | 8 | 16 | 32 => self.gather_low::<WIDTH, WIDTH>(rows, out));
    }

    /// As `gather`, for only the low `stored` bytes, which are [`significant_bytes`](Self::significant_bytes).
    pub fn gather_narrow(&self, stored: usize, rows: &[u32], out: &mut [u8]) {
        match (self.width, stored) {
            (8, 4) => self.gather_low::<8, 4>(rows, out),
            (16, 4) => self.gather_low::<16, 4>(rows, out),
            (16, 8) => self.gather_low::<16, 8>(rows, out),
            _ => self.gather(rows, out),
        }
    }

    fn gather_low<const WIDTH: usize, const STORED: usize>(&self, rows: &[u32], out: &mut [u8]) {
        let values = self.bytes.as_chunks::<WIDTH>().0;
        let Some(last) = values.len().checked_sub(1) else { return };
        // Clamping needs no branch, unlike a bounds check.
        let value = |row: u32| read::<[u8; STORED]>(&values[last.min(row as usize)], 0);
        for (out, rows) in out.as_chunks_mut().0.chunks_mut(256).zip(rows.chunks(256)) {
            // A probe row with many matches is listed many times in a row.
            if rows[0] == rows[rows.len() - 1] && rows.iter().fold(0, |all, row| all | row ^ rows[0]) == 0 {
                out[..rows.len()].fill(value(rows[0]));
            } else {
                out.iter_mut().zip(rows).for_each(|(out, &row)| *out = value(row));
            }
        }
    }
}

/// Copies a value of `width` bytes out of each row, which holds its low `stored` bytes at `offset`.
pub(crate) fn widen(
    level: Level,
    rows: RowSelection,
    offset: usize,
    (stored, width): (usize, usize),
    out: &mut [u8],
) {
    // These vectorise where an `i128` would not.
    let halves = |value: i64| [value, value >> 63];
    match (stored, width) {
        (4, 8) => copy(level, rows, offset, out, |value| i64::from(i32::from_le_bytes(value))),
        (4, 16) => copy(level, rows, offset, out, |value| halves(i32::from_le_bytes(value).into())),
        (8, 16) => copy(level, rows, offset, out, |value| halves(i64::from_le_bytes(value))),
        _ => with_const!(WIDTH = width; 1 | 2 | 4 | 8 | 16 | 32 => {
            copy(level, rows, offset, out, |value: [u8; WIDTH]| value);
        }),
    }
}

fn copy<const STORED: usize, Value: Pod>(
    level: Level,
    rows: RowSelection,
    offset: usize,
    out: &mut [u8],
    widen: impl Fn([u8; STORED]) -> Value,
) {
    let out = bytemuck::cast_slice_mut::<_, Value>(out).iter_mut();
    match rows.as_array() {
        Some(values) => {
            vectorized!(level, _ => out.zip(values).for_each(|(out, &value)| *out = widen(value)))
        }
        None => out.zip(rows.iter()).for_each(|(out, row)| *out = widen(read(row, offset))),
    }
}

/// An array of a fixed-width type from its bytes.
pub(crate) fn fixed_array(
    data_type: &DataType,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let rows = values.len() / fixed_width(data_type).expect("a fixed-width type");
    let data = ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls);
    Ok(make_array(data.align_buffers(true).build()?))
}
