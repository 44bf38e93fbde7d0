//! How build columns are laid out in a row, so that a match costs one miss and not one per column.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_schema::{DataType, Schema};

use super::bucket::MAX_VALUE_BYTES;
use super::{BuildBatch, TableConfig};
use crate::array::{
    self, Fixed, MAX_SHORT_WORDS, RowSelectionMut, Text, TextRef, TextStatistics, ViewBuffers, expand_bits,
    fixed_width, is_text, is_view, read, rebase_view, views_of, write,
};
use crate::simd::{VECTOR_SIZE, prefetch_all, with_const};

/// If no row is larger than this, output batches are sized by the largest row and not row by row.
pub(crate) const SMALL_ROW_BYTES: usize = 1024;

/// How a column's values are stored.
#[derive(Clone)]
pub(crate) enum FieldEncoding {
    /// Only the low `stored` bytes, where the rest of every value repeats their sign.
    /// A narrower row may fit in its bucket, or its table in the cache.
    Fixed { offset: usize, width: usize, stored: usize },
    /// The codes of a dictionary that all batches share.
    Codes { offset: usize, width: usize, values: ArrayRef },
    /// A Boolean.
    Flag { bit: usize },
    /// An Arrow view into `buffers`, which the output shares.
    View {
        offset: usize,
        buffers: Arc<[Buffer]>,
        /// Where the buffers of each of the table's batches start among them.
        first_buffers: Arc<[u32]>,
    },
    /// A text in place, padded with zeros, with its length in the last byte.
    Short { offset: usize, words: usize },
    /// A [`TextRef`] into one of the table's batches.
    Reference { offset: usize },
}

impl FieldEncoding {
    /// The bit that holds the value, if one does.
    pub fn bit(&self) -> Option<usize> {
        if let Self::Flag { bit } = self { Some(*bit) } else { None }
    }
}

/// A column that rows hold a copy of.
#[derive(Clone)]
pub(crate) struct RowField {
    pub column: usize,
    pub encoding: FieldEncoding,
    /// The bit that is set for a value, if the column has NULLs.
    pub valid_bit: Option<usize>,
}

/// What the build side's values of one column look like.
#[derive(Clone, Default)]
pub(super) struct ColumnStatistics {
    has_nulls: bool,
    /// The bytes that hold any value of a fixed-width type.
    significant_bytes: usize,
    text: TextStatistics,
    /// The size of the largest value, for a type that is neither fixed nor text.
    max_row_bytes: usize,
    dictionary: SharedDictionary,
}

#[derive(Clone, Default)]
enum SharedDictionary {
    #[default]
    Unseen,
    Shared(ArrayRef),
    Varies,
}

impl ColumnStatistics {
    #[inline(always)]
    pub fn of(array: &ArrayRef) -> Self {
        let mut statistics = Self { has_nulls: array.null_count() > 0, ..Self::default() };
        if let Some(fixed) = Fixed::of(array) {
            statistics.significant_bytes = fixed.significant_bytes();
        }
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            statistics.dictionary = SharedDictionary::Shared(dictionary.values().clone());
        }
        if let Some(text) = Text::of(array).filter(|_| is_text(array.data_type())) {
            statistics.text = text.statistics(array.len());
        } else if max_field_bytes(array.data_type()).is_none() {
            let mut row_sizes = vec![0; array.len()];
            array::add_row_sizes(array, &mut row_sizes);
            statistics.max_row_bytes = row_sizes.into_iter().max().unwrap_or(0) as usize;
        }
        statistics
    }

    pub fn merge(&mut self, other: &Self) {
        self.has_nulls |= other.has_nulls;
        self.significant_bytes = self.significant_bytes.max(other.significant_bytes);
        self.text.merge(other.text);
        self.max_row_bytes = self.max_row_bytes.max(other.max_row_bytes);
        self.dictionary = match (&self.dictionary, &other.dictionary) {
            (only, SharedDictionary::Unseen) | (SharedDictionary::Unseen, only) => only.clone(),
            (SharedDictionary::Shared(ours), SharedDictionary::Shared(theirs)) => {
                let (a, b) = (ours.to_data(), theirs.to_data());
                if a.ptr_eq(&b) || a == b { self.dictionary.clone() } else { SharedDictionary::Varies }
            }
            _ => SharedDictionary::Varies,
        };
    }
}

/// The most bytes that a value takes in a row when memory is short, for types that rows always hold.
fn max_field_bytes(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean => Some(1),
        text if is_text(text) => Some(size_of::<TextRef>()),
        other => fixed_width(other),
    }
}

/// A row: the key, the fields, then perhaps the ordinal and the size, then the bits.
#[derive(Clone)]
pub(crate) struct RowLayout {
    pub fields: Vec<RowField>,
    /// The offset of the row's ordinal, a `u32`.
    pub ordinal: Option<usize>,
    /// The offset of the size of the row's values in a batch, a `u32` that saturates. Only if some row is large.
    pub byte_size: Option<usize>,
    /// No row's values take more in a batch.
    pub max_row_bytes: usize,
    /// The offset of the byte with the first bit.
    pub bits: usize,
    /// A multiple of 4.
    pub bytes: usize,
}

impl RowLayout {
    /// The most bytes after the key that a row with `columns` takes when memory is short.
    pub fn max_bytes(schema: &Schema, columns: &[usize], ordinals: bool) -> usize {
        let types = || columns.iter().map(|&column| schema.field(column).data_type());
        let all_fixed = types().all(|data_type| fixed_width(data_type).is_some());
        let fields: usize = types().map(|data_type| max_field_bytes(data_type).unwrap_or(8)).sum();
        let extras = if all_fixed { 4 * usize::from(ordinals) } else { 8 };
        let has_bits = |&&column: &&usize| {
            schema.field(column).is_nullable() || *schema.field(column).data_type() == DataType::Boolean
        };
        (fields + extras + columns.iter().filter(has_bits).count().div_ceil(8)).next_multiple_of(4)
    }

    /// `all_statistics` has some for each column that a match may fetch.
    pub(super) fn new(
        config: &TableConfig,
        batches: &[BuildBatch],
        all_statistics: &[Option<ColumnStatistics>],
        key_bytes: usize,
        has_room: bool,
    ) -> Self {
        let (schema, mut ordinals) = (&config.schema, config.marks);
        let (mut end, mut bit_count, mut fields, mut max_row_bytes) = (key_bytes, 0, Vec::new(), 0);
        let claim = |counter: &mut usize, size: usize| std::mem::replace(counter, *counter + size);
        for (column, statistics) in all_statistics.iter().enumerate() {
            let Some(statistics) = statistics else { continue };
            let data_type = schema.field(column).data_type();
            let max_words = if has_room { MAX_SHORT_WORDS } else { size_of::<TextRef>() / 8 };
            max_row_bytes +=
                max_field_bytes(data_type).unwrap_or(0) + statistics.text.longest + statistics.max_row_bytes;
            let encoding = match (data_type, fixed_width(data_type), &statistics.dictionary) {
                _ if config.copied.binary_search(&column).is_err() => None,
                (_, Some(width), _) => {
                    // Without rows there are no statistics.
                    let stored =
                        if statistics.significant_bytes == 0 { width } else { statistics.significant_bytes };
                    Some(FieldEncoding::Fixed { offset: claim(&mut end, stored), width, stored })
                }
                (DataType::Boolean, ..) => Some(FieldEncoding::Flag { bit: claim(&mut bit_count, 1) }),
                (DataType::Dictionary(code, _), _, SharedDictionary::Shared(values))
                    if !values.is_empty() =>
                {
                    fixed_width(code).map(|width| FieldEncoding::Codes {
                        offset: claim(&mut end, width),
                        width,
                        values: values.clone(),
                    })
                }
                (view, ..) if is_view(view) => {
                    let mut buffers = ViewBuffers::default();
                    let own = batches.iter().filter_map(|it| views_of(it.batch.column(column)));
                    let first_buffers = own.map(|(_, own)| buffers.add(&own)).collect();
                    let offset = claim(&mut end, size_of::<u128>());
                    Some(FieldEncoding::View { offset, buffers: buffers.finish(), first_buffers })
                }
                // Output is put together with 32-bit offsets.
                (text, ..) if is_text(text) && statistics.text.longest < 1 << 30 => {
                    Some(match statistics.text.short_words(max_words) {
                        Some(words) => FieldEncoding::Short { offset: claim(&mut end, 8 * words), words },
                        None => FieldEncoding::Reference { offset: claim(&mut end, size_of::<TextRef>()) },
                    })
                }
                _ => None,
            };
            match encoding {
                Some(encoding) => fields.push(RowField {
                    column,
                    encoding,
                    valid_bit: statistics.has_nulls.then(|| claim(&mut bit_count, 1)),
                }),
                None => ordinals = true,
            }
        }
        let varies = all_statistics
            .iter()
            .flatten()
            .any(|statistics| statistics.text.longest + statistics.max_row_bytes > 0);
        let ordinal = ordinals.then(|| claim(&mut end, 4));
        let byte_size = (varies && max_row_bytes > SMALL_ROW_BYTES).then(|| claim(&mut end, 4));
        let bytes = (end + bit_count.div_ceil(8)).next_multiple_of(4);
        Self {
            fields,
            ordinal,
            byte_size,
            max_row_bytes,
            bits: end,
            bytes: if has_room { padded(bytes) } else { bytes },
        }
    }

    /// Prepares to copy the rows of `batch`, the table's batch number `index`, whose first has the ordinal `first`.
    pub(super) fn writer<'a>(
        &'a self,
        batch: &'a RecordBatch,
        index: usize,
        first: usize,
        fetched: &[usize],
    ) -> RowWriter<'a> {
        let source = |field: &RowField| {
            let array = batch.column(field.column);
            match &field.encoding {
                FieldEncoding::View { first_buffers, .. } => {
                    views_of(array).map(|(views, _)| FieldSource::Views {
                        views,
                        nulls: array.nulls().cloned(),
                        first_buffer: first_buffers[index],
                    })
                }
                FieldEncoding::Fixed { .. } => Fixed::of(array).map(FieldSource::Fixed),
                FieldEncoding::Codes { .. } => {
                    Fixed::of(array.as_any_dictionary().keys()).map(FieldSource::Fixed)
                }
                FieldEncoding::Flag { .. } => Some(FieldSource::Bits),
                FieldEncoding::Short { .. } | FieldEncoding::Reference { .. } => {
                    Text::of(array).map(FieldSource::Text)
                }
            }
        };
        let sources =
            self.fields.iter().map(|field| source(field).expect("the encoding suits the type")).collect();
        let mut row_sizes = Vec::new();
        if self.byte_size.is_some() {
            row_sizes.resize(batch.num_rows(), 0);
            fetched.iter().for_each(|&index| array::add_row_sizes(batch.column(index), &mut row_sizes));
        }
        let bits = self.fields.iter().flat_map(|field| {
            let array = batch.column(field.column);
            let flags = field.encoding.bit().map(|_| Some(array.as_boolean().values()));
            flags.into_iter().chain(field.valid_bit.map(|_| array.nulls().map(|nulls| nulls.inner())))
        });
        RowWriter { layout: self, sources, bits: bits.collect(), row_sizes, first }
    }
}

/// A row that starts on a line, or half way along one, spans fewer lines. That is worth half as much room again.
fn padded(bytes: usize) -> usize {
    let aligned = if bytes <= 64 { bytes.next_power_of_two() } else { bytes.next_multiple_of(32) };
    if bytes > MAX_VALUE_BYTES && 2 * aligned <= 3 * bytes { aligned } else { bytes }
}

enum FieldSource {
    Fixed(Fixed),
    Bits,
    Text(Text),
    Views { views: ScalarBuffer<u128>, nulls: Option<NullBuffer>, first_buffer: u32 },
}

/// Copies one batch into rows.
pub(super) struct RowWriter<'a> {
    layout: &'a RowLayout,
    sources: Vec<FieldSource>,
    /// What each bit of a row comes from, in order. `None` is all set.
    bits: Vec<Option<&'a BooleanBuffer>>,
    row_sizes: Vec<u64>,
    first: usize,
}

impl RowWriter<'_> {
    /// Writes at most a vector of rows.
    pub fn write(&self, range: Range<usize>, rows: &mut RowSelectionMut) {
        for (field, source) in self.layout.fields.iter().zip(&self.sources) {
            match (&field.encoding, source) {
                (&FieldEncoding::Fixed { offset, width, stored }, FieldSource::Fixed(fixed))
                    if stored < width =>
                {
                    with_const!(WIDTH = width; 8 | 16 => with_const!(STORED = stored; 4 | 8 => {
                        let values = fixed.bytes.as_chunks::<WIDTH>().0[range.clone()].iter();
                        rows.fill(offset, values.map(|value| read::<[u8; STORED]>(value, 0)));
                    }));
                }
                (
                    &(FieldEncoding::Fixed { offset, width, .. }
                    | FieldEncoding::Codes { offset, width, .. }),
                    FieldSource::Fixed(fixed),
                ) => {
                    with_const!(WIDTH = width; 1 | 2 | 4 | 8 | 16 | 32 => {
                        rows.fill(offset, fixed.bytes.as_chunks::<WIDTH>().0[range.clone()].iter().copied());
                    });
                }
                (FieldEncoding::Flag { .. }, _) => {}
                (&FieldEncoding::View { offset, .. }, FieldSource::Views { views, nulls, first_buffer }) => {
                    // What lies under a NULL may be huge, or not meant to be seen.
                    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                    let view = |row| if is_valid(row) { rebase_view(views[row], *first_buffer) } else { 0 };
                    rows.fill(offset, range.clone().map(view));
                }
                (&FieldEncoding::Short { offset, words }, FieldSource::Text(text)) => {
                    with_const!(WORDS = words; 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 => {
                        text.pack_each::<WORDS>(range.clone(), #[inline(always)] |at, words| {
                            write(rows.row(at), offset, words.map(u64::to_le));
                        });
                    });
                }
                (&FieldEncoding::Reference { offset }, FieldSource::Text(text)) => {
                    text.for_each(range.clone(), |at, bytes, len| {
                        write(rows.row(at), offset, TextRef::to(&bytes[..len]))
                    });
                }
                _ => unreachable!("the source was made for the form"),
            }
            // Each column is read in stretches too short for the hardware to prefetch.
            if let FieldSource::Fixed(Fixed { bytes, width }) = source {
                let later = &bytes[range.end * width..];
                prefetch_all(&later[..later.len().min(range.len() * width)]);
            }
        }
        self.write_bits(range.clone(), rows);
        if let Some(offset) = self.layout.ordinal {
            rows.fill(offset, range.clone().map(|row| (self.first + row) as u32));
        }
        if let Some(offset) = self.layout.byte_size {
            rows.fill(
                offset,
                self.row_sizes[range].iter().map(|&size| u32::try_from(size).unwrap_or(u32::MAX)),
            );
        }
    }

    /// Puts eight columns' bits together at a time, so that each byte of a row is written once.
    fn write_bits(&self, range: Range<usize>, rows: &mut RowSelectionMut) {
        for (offset, columns) in (self.layout.bits..).zip(self.bits.chunks(8)) {
            let (mut bytes, mut flags) = ([0u8; VECTOR_SIZE], [0; VECTOR_SIZE]);
            let flags = &mut flags[..range.len()];
            for bits in columns.iter().rev() {
                match bits {
                    Some(bits) => expand_bits(bits, range.start, flags),
                    None => flags.fill(1),
                }
                bytes.iter_mut().zip(&*flags).for_each(|(byte, flag)| *byte = *byte << 1 | flag);
            }
            rows.fill(offset, bytes[..range.len()].iter().copied());
        }
    }
}
