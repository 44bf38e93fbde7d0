//! The ranges and lengths of the build side's keys, from which their layout is chosen.

use std::ops::Range;

use super::columns::{KeyTypes, KeyValues, Keys};
use crate::array::{Fixed, TextStatistics};
use crate::simd::{VECTOR_SIZE, with_const};

/// Packing saves little on a wider range, so such a column is not read further.
const WIDEST_PACKED_RANGE: u64 = 1 << 48;

/// The least and greatest of some numbers.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub min: i64,
    pub max: i64,
}

impl Bounds {
    const NONE: Self = Self { min: i64::MAX, max: i64::MIN };
    pub const ALL: Self = Self { min: i64::MIN, max: i64::MAX };

    pub fn range(self) -> u64 {
        if self.min > self.max { 0 } else { self.max.abs_diff(self.min) }
    }

    fn merge(&mut self, other: Self) {
        *self = Self { min: self.min.min(other.min), max: self.max.max(other.max) };
    }
}

#[derive(Clone)]
pub(super) struct KeyColumnStatistics {
    /// For a fixed-width key, the bounds of each of its 8-byte words, as a signed number.
    pub words: Vec<Bounds>,
    pub text: Option<TextStatistics>,
    pub has_equal_nulls: bool,
}

#[derive(Clone)]
pub(crate) struct KeyStatistics(pub(super) Vec<KeyColumnStatistics>);

impl KeyStatistics {
    /// The statistics of no rows.
    pub fn empty(types: &KeyTypes) -> Self {
        let column = |(width, _): (Option<usize>, bool)| {
            let words = vec![Bounds::NONE; width.unwrap_or(0).div_ceil(8)];
            KeyColumnStatistics {
                words,
                text: width.is_none().then(TextStatistics::default),
                has_equal_nulls: false,
            }
        };
        Self(types.columns().into_iter().map(column).collect())
    }

    /// Statistics that hold for any rows.
    pub(super) fn universal(types: &KeyTypes) -> Self {
        let mut statistics = Self::empty(types);
        for (column, (_, nulls_equal)) in statistics.0.iter_mut().zip(types.columns()) {
            column.words.fill(Bounds::ALL);
            column.text.iter_mut().for_each(|text| text.longest = usize::MAX);
            column.has_equal_nulls = nulls_equal;
        }
        statistics
    }

    #[inline(always)]
    pub fn add(&mut self, keys: &Keys) {
        let mut numbers = [0; VECTOR_SIZE];
        for (statistics, column) in self.0.iter_mut().zip(&keys.columns) {
            statistics.has_equal_nulls |= column.equal_nulls.is_some();
            match &column.values {
                KeyValues::Text(text) => {
                    statistics.text.get_or_insert_default().merge(text.statistics(keys.rows))
                }
                KeyValues::Fixed(fixed) => {
                    for (word, bounds) in statistics.words.iter_mut().enumerate() {
                        for first in (0..keys.rows).step_by(VECTOR_SIZE) {
                            if bounds.range() > WIDEST_PACKED_RANGE {
                                *bounds = Bounds::ALL;
                                break;
                            }
                            let rows = first..keys.rows.min(first + VECTOR_SIZE);
                            let numbers = &mut numbers[..rows.len()];
                            load_word(fixed, word, rows, numbers);
                            for &number in &*numbers {
                                bounds.merge(Bounds { min: number as i64, max: number as i64 });
                            }
                        }
                    }
                }
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            ours.words.iter_mut().zip(&theirs.words).for_each(|(ours, theirs)| ours.merge(*theirs));
            ours.text.iter_mut().zip(theirs.text).for_each(|(ours, theirs)| ours.merge(theirs));
            ours.has_equal_nulls |= theirs.has_equal_nulls;
        }
    }
}

/// One 8-byte word of the value of each of `rows`, sign-extended.
#[inline(always)]
pub(super) fn load_word(fixed: &Fixed, word: usize, rows: Range<usize>, out: &mut [u64]) {
    let bytes = &fixed.bytes[rows.start * fixed.width..rows.end * fixed.width];
    macro_rules! widen {
        ($integer:ty) => {
            for (out, value) in out.iter_mut().zip(bytes.as_chunks().0) {
                *out = <$integer>::from_le_bytes(*value) as u64;
            }
        };
    }
    match fixed.width {
        1 => widen!(i8),
        2 => widen!(i16),
        4 => widen!(i32),
        8 => widen!(i64),
        wide => with_const!(WORDS = wide / 8; 2 | 4 => {
            for (out, value) in out.iter_mut().zip(bytes.as_chunks::<8>().0.as_chunks::<WORDS>().0) {
                *out = u64::from_le_bytes(value[word]);
            }
        }),
    }
}
