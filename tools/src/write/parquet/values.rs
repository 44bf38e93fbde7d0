//! The values of a flat column that are not NULL, as Parquet stores them.

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef, BinaryViewArray};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::DataType;
use parquet::basic::Type;
use parquet::data_type::ByteArray;
use parquet::file::statistics::Statistics;

use super::dictionary::{Dictionary, DictionaryEncoder, DictionaryEntry};

/// Longer bounds would swell the footer, and are left out.
const MAX_BOUND_BYTES: usize = 256;

/// Whether `pages::encode` takes this type.
pub fn is_flat(data_type: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Int32, Int64, LargeUtf8, Timestamp, Utf8, Utf8View};
    matches!(
        data_type,
        Int32 | Int64 | Date32 | Timestamp(..) | Decimal128(..=18, _) | Utf8 | LargeUtf8 | Utf8View
    )
}

pub trait PlainValue: DictionaryEntry + Ord {
    /// Appends `values` in the plain encoding of `stored`.
    fn add_plain(values: &[Self], stored: Type, out: &mut Vec<u8>);

    fn plain_bytes(values: &[Self]) -> usize;

    fn statistics(values: &[Self], stored: Type, nulls: u64) -> Statistics;
}

pub enum ChunkValues<T> {
    Plain(Vec<T>),
    Coded(Dictionary<T>),
    /// An ordered dictionary, which keeps the entries that no row uses.
    Ordered(Dictionary<T>),
}

impl<T: PlainValue> ChunkValues<T> {
    pub fn statistics(&self, stored: Type, nulls: u64) -> Statistics {
        match self {
            Self::Plain(all) | Self::Coded(Dictionary { entries: all, .. }) => {
                T::statistics(all, stored, nulls)
            }
            Self::Ordered(Dictionary { entries, codes }) => {
                let used: Vec<T> = codes.iter().map(|&code| entries[usize::from(code)]).collect();
                T::statistics(&used, stored, nulls)
            }
        }
    }
}

fn count_valid(arrays: &[impl Array]) -> usize {
    arrays.iter().map(|array| array.len() - array.null_count()).sum()
}

fn extend_valid<T: Copy, U>(out: &mut Vec<U>, values: &[T], nulls: Option<&NullBuffer>, to: impl Fn(T) -> U) {
    match nulls {
        Some(nulls) => out.extend(nulls.valid_indices().map(|row| to(values[row]))),
        None => out.extend(values.iter().map(|&value| to(value))),
    }
}

pub fn integers(arrays: &[ArrayRef]) -> ChunkValues<i64> {
    /// Compression already shrinks integers that repeat less often than this.
    const MIN_REPEATS: usize = 8;
    fn native<T: ArrowNativeType>(array: &ArrayRef) -> arrow_buffer::ScalarBuffer<T> {
        let data = array.to_data();
        arrow_buffer::ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
    }
    let mut values = Vec::with_capacity(count_valid(arrays));
    for array in arrays {
        match array.data_type().primitive_width() {
            Some(4) => extend_valid(&mut values, &native::<i32>(array), array.nulls(), i64::from),
            Some(8) => extend_valid(&mut values, &native::<i64>(array), array.nulls(), |value| value),
            _ => {
                let decimals = array.as_primitive::<Decimal128Type>().values();
                extend_valid(&mut values, decimals, array.nulls(), |value| value as i64);
            }
        }
    }
    let mut encoder = DictionaryEncoder::new(values.len(), MIN_REPEATS);
    match values.iter().try_for_each(|&value| encoder.code_of(value).map(|code| encoder.push(code))) {
        Some(()) if !values.is_empty() => ChunkValues::Coded(encoder.finish()),
        _ => ChunkValues::Plain(values),
    }
}

pub fn as_views(arrays: &[ArrayRef]) -> Result<Vec<BinaryViewArray>> {
    let view = |array: &ArrayRef| {
        Ok(arrow_cast::cast(array, &DataType::Utf8View)?.as_string_view().clone().to_binary_view())
    };
    arrays.iter().map(view).collect()
}

pub fn texts(arrays: &[BinaryViewArray]) -> ChunkValues<&[u8]> {
    let count = count_valid(arrays);
    match code_texts(arrays, count) {
        Some(dictionary) if count > 0 => ChunkValues::Coded(dictionary),
        _ => {
            let mut values = Vec::with_capacity(count);
            arrays.iter().for_each(|array| values.extend(array.iter().flatten()));
            ChunkValues::Plain(values)
        }
    }
}

fn code_texts(arrays: &[BinaryViewArray], count: usize) -> Option<Dictionary<&[u8]>> {
    const MIN_REPEATS: usize = 3;
    const MAX_DICTIONARY_BYTES: usize = 4 << 20;
    const CACHE_SLOTS: usize = 256;
    let mut encoder = DictionaryEncoder::new(count, MIN_REPEATS);
    for array in arrays {
        // Within an array, equal views are equal texts. That spares most values a hash and a comparison.
        let mut recent = [(u128::MAX, 0); CACHE_SLOTS];
        for (row, &view) in array.views().iter().enumerate() {
            if array.is_null(row) {
                continue;
            }
            let mixed = (view as i64 ^ ((view >> 64) as i64).rotate_left(7)).hash(0);
            let known = &mut recent[(mixed >> (u64::BITS - CACHE_SLOTS.ilog2())) as usize];
            if known.0 != view {
                *known = (view, encoder.code_of(array.value(row))?);
            }
            encoder.push(known.1);
        }
    }
    Some(encoder.finish())
        .filter(|dictionary| PlainValue::plain_bytes(&dictionary.entries) <= MAX_DICTIONARY_BYTES)
}

impl PlainValue for i64 {
    fn add_plain(values: &[Self], stored: Type, out: &mut Vec<u8>) {
        match stored {
            Type::INT32 => out.extend(values.iter().flat_map(|&value| (value as i32).to_le_bytes())),
            _ => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        }
    }

    fn plain_bytes(values: &[Self]) -> usize {
        size_of_val(values)
    }

    fn statistics(values: &[Self], stored: Type, nulls: u64) -> Statistics {
        let (min, max) = bounds(values, |&value| value).unzip();
        let narrow = |bound: Option<i64>| bound.map(|bound| bound as i32);
        match stored {
            Type::INT32 => Statistics::int32(narrow(min), narrow(max), None, Some(nulls), false),
            _ => Statistics::int64(min, max, None, Some(nulls), false),
        }
    }
}

impl PlainValue for &[u8] {
    fn add_plain(values: &[Self], _: Type, out: &mut Vec<u8>) {
        out.reserve(Self::plain_bytes(values));
        for value in values {
            out.extend_from_slice(&(value.len() as u32).to_le_bytes());
            out.extend_from_slice(value);
        }
    }

    fn plain_bytes(values: &[Self]) -> usize {
        values.iter().map(|value| size_of::<u32>() + value.len()).sum()
    }

    fn statistics(values: &[Self], _: Type, nulls: u64) -> Statistics {
        // The first bytes as a number settle most comparisons without a call.
        let start = |text: &[u8]| match text.first_chunk() {
            Some(&start) => u32::from_be_bytes(start),
            None => u32::from_be_bytes(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0))),
        };
        let bounds = bounds(values, |&text| (start(text), text))
            .filter(|((_, min), (_, max))| min.len().max(max.len()) <= MAX_BOUND_BYTES)
            .map(|((_, min), (_, max))| (ByteArray::from(min.to_vec()), ByteArray::from(max.to_vec())));
        let (min, max) = bounds.unzip();
        Statistics::byte_array(min, max, None, Some(nulls), false)
    }
}

fn bounds<T, K: Ord + Copy>(values: &[T], key: impl Fn(&T) -> K) -> Option<(K, K)> {
    let first = key(values.first()?);
    Some(values.iter().map(key).fold((first, first), |(min, max), key| (min.min(key), max.max(key))))
}
