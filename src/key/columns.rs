//! A batch's key columns, in the types that a table compares them in.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

use super::hash::NextKeys;
use crate::array::{Fixed, RowFormat, Text, fixed_width, is_text};
use crate::types::{self, Conformed};
use crate::{Result, Side};

/// More key columns than this are compared as one string of bytes. Packing them into words takes a vector
/// of scratch for each word, which no memory limit would cover.
const MAX_PACKED_COLUMNS: usize = 16;

/// How a table compares keys.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyTypes {
    pub types: Vec<DataType>,
    pub nulls_equal: Vec<bool>,
}

impl KeyTypes {
    /// The columns `keys` of `batch`, which comes from `side`, in these types.
    pub fn conform(&self, batch: &RecordBatch, keys: &[usize], side: Side) -> Result<Vec<Conformed>> {
        let fields = batch.schema_ref().fields();
        let keys = keys.iter().zip(&self.types);
        keys.map(|(&key, to)| types::conform(batch.column(key), &fields[key], side, to)).collect()
    }

    pub fn read(&self, batch: &RecordBatch, keys: &[usize], side: Side) -> Result<Keys> {
        Ok(Keys::new(&self.conform(batch, keys, side)?, &self.nulls_equal, batch.num_rows()))
    }

    /// For each column of [`Keys`], the bytes in a value unless they vary, and whether NULL is a value.
    pub(super) fn columns(&self) -> Vec<(Option<usize>, bool)> {
        if self.types.len() > MAX_PACKED_COLUMNS {
            return vec![(None, false)];
        }
        self.types.iter().map(width_of).zip(self.nulls_equal.iter().copied()).collect()
    }

    /// The most bytes that a key takes in a row when memory is short.
    pub fn max_row_bytes(&self) -> usize {
        let columns = self.columns();
        let bytes = columns.iter().map(|(width, _)| width.map_or(16, |width| width.next_multiple_of(8)));
        let has_null_word = columns.iter().any(|&(_, nulls_equal)| nulls_equal);
        let has_words = has_null_word || columns.iter().any(|&(width, _)| width > Some(0));
        // The hash stands for the last word.
        bytes.sum::<usize>() + 8 * usize::from(has_null_word) - 8 * usize::from(has_words)
    }

    /// Whether keys of `data_type` are used where they lie, so that reading them takes no memory.
    pub fn reads_in_place(&self, key: usize, data_type: &DataType) -> bool {
        let plain = is_text(data_type) || (fixed_width(data_type).is_some() && !data_type.is_floating());
        plain && *data_type == self.types[key] && self.types.len() <= MAX_PACKED_COLUMNS
    }
}

/// The bytes in each value of a key, or `None` if they vary.
fn width_of(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null => Some(0),
        DataType::Boolean => Some(1),
        other => fixed_width(other),
    }
}

#[derive(Clone)]
pub(super) enum KeyValues {
    Fixed(Fixed),
    Text(Text),
}

impl KeyValues {
    /// The memory that the keys of the vector after `rows` lie in.
    pub fn next_keys(&self, rows: Range<usize>) -> impl Iterator<Item = NextKeys> {
        let parts = match self {
            Self::Fixed(Fixed { bytes, width }) => [(&bytes[..rows.end * width], *width), (&[], 0)],
            Self::Text(text) => text.extents(rows),
        };
        parts.into_iter().flat_map(|(bytes, width)| NextKeys::after(bytes, width))
    }
}

#[derive(Clone)]
pub(super) struct KeyColumn {
    pub values: KeyValues,
    /// Its NULLs, if NULL is a value of this key.
    pub equal_nulls: Option<NullBuffer>,
}

/// The keys of a batch.
#[derive(Clone)]
pub(crate) struct Keys {
    pub(super) columns: Vec<KeyColumn>,
    /// Clear for rows that can match nothing: a NULL, or a value outside the key's type.
    pub usable: Option<NullBuffer>,
    pub rows: usize,
}

impl Keys {
    pub fn new(conformed: &[Conformed], nulls_equal: &[bool], rows: usize) -> Self {
        let is_packed = conformed.len() <= MAX_PACKED_COLUMNS;
        let mut keys = Self { columns: Vec::new(), usable: None, rows };
        for (Conformed { values, out_of_range }, &nulls_equal) in conformed.iter().zip(nulls_equal) {
            let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            let (equal_nulls, unusable) = if nulls_equal { (nulls, None) } else { (None, nulls) };
            let fitting = out_of_range.as_ref().map(|out_of_range| NullBuffer::new(!out_of_range));
            for usable in [unusable, fitting].into_iter().flatten() {
                keys.usable = NullBuffer::union(keys.usable.as_ref(), Some(&usable));
            }
            keys.columns.extend(is_packed.then(|| KeyColumn { values: flatten(values), equal_nulls }));
        }
        if !is_packed {
            let all = RowFormat::new(conformed.iter().map(|key| key.values.as_ref()), rows);
            keys.columns.push(KeyColumn { values: all.into(), equal_nulls: None });
        }
        keys
    }
}

impl From<RowFormat> for KeyValues {
    fn from(rows: RowFormat) -> Self {
        let (offsets, data) = rows.into_parts();
        Self::Text(Text::from_offsets(offsets, data))
    }
}

fn flatten(array: &ArrayRef) -> KeyValues {
    let text = || Text::of(array).map(|text| KeyValues::Text(text.without_nulls()));
    Fixed::of(array).map(KeyValues::Fixed).or_else(text).unwrap_or_else(|| match array.data_type() {
        DataType::Null => KeyValues::Fixed(Fixed { bytes: Buffer::default(), width: 0 }),
        DataType::Boolean => {
            let bytes = array.as_boolean().values().iter().map(u8::from).collect();
            KeyValues::Fixed(Fixed { bytes, width: 1 })
        }
        _ => RowFormat::of(array).into(),
    })
}
