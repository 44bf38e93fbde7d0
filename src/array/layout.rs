//! One view of an array's memory, so that code is written per layout and not per type.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int32Type, Int64Type, RunEndIndexType};
use arrow_array::{Array, ArrayRef, UnionArray, downcast_integer_array, downcast_primitive_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer};
use arrow_schema::DataType;

use crate::{Error, Result};

/// Offsets, sizes, codes or run ends, of any width.
#[derive(Clone, Copy)]
pub(super) enum Ints<'a> {
    One(&'a [u8]),
    Two(&'a [u16]),
    Four(&'a [u32]),
    Eight(&'a [u64]),
}

impl<'a> Ints<'a> {
    fn of<T: bytemuck::Pod>(values: &'a [T]) -> Self {
        match size_of::<T>() {
            1 => Self::One(bytemuck::cast_slice(values)),
            2 => Self::Two(bytemuck::cast_slice(values)),
            4 => Self::Four(bytemuck::cast_slice(values)),
            _ => Self::Eight(bytemuck::cast_slice(values)),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> usize {
        match self {
            Self::One(values) => values[index].into(),
            Self::Two(values) => values[index].into(),
            Self::Four(values) => values[index] as usize,
            Self::Eight(values) => values[index] as usize,
        }
    }

    /// What `rows` cover, if these are offsets.
    #[inline]
    pub fn between(self, rows: Range<usize>) -> Range<usize> {
        self.get(rows.start)..self.get(rows.end)
    }

    pub fn width(self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Two(_) => 2,
            Self::Four(_) => 4,
            Self::Eight(_) => 8,
        }
    }

    /// How many of these ascending values are at most `value`.
    fn count_up_to(self, value: usize) -> usize {
        match self {
            Self::One(values) => values.partition_point(|end| end.as_usize() <= value),
            Self::Two(values) => values.partition_point(|end| end.as_usize() <= value),
            Self::Four(values) => values.partition_point(|end| end.as_usize() <= value),
            Self::Eight(values) => values.partition_point(|end| end.as_usize() <= value),
        }
    }
}

/// `values` as a buffer of the integer type `data_type`.
pub(crate) fn pack_integers(data_type: &DataType, values: &[usize]) -> Result<Buffer> {
    fn narrow<T: ArrowNativeType>(values: &[usize]) -> Result<Buffer> {
        T::from_usize(values.iter().copied().max().unwrap_or(0)).ok_or_else(Error::batch_too_large)?;
        Ok(Buffer::from_vec(values.iter().map(|&value| T::usize_as(value)).collect::<Vec<T>>()))
    }
    match data_type {
        DataType::Int8 => narrow::<i8>(values),
        DataType::UInt8 => narrow::<u8>(values),
        DataType::Int16 => narrow::<i16>(values),
        DataType::UInt16 => narrow::<u16>(values),
        DataType::Int32 => narrow::<i32>(values),
        DataType::UInt32 => narrow::<u32>(values),
        _ => narrow::<i64>(values),
    }
}

/// The run ends of a run-end array that may be a slice.
#[derive(Clone, Copy)]
pub(super) struct RunEnds<'a> {
    pub ends: Ints<'a>,
    first_row: usize,
}

impl RunEnds<'_> {
    /// Each run that `rows` touch, with how many of them it holds.
    pub fn within(self, rows: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let (mut row, end) = (self.first_row + rows.start, self.first_row + rows.end);
        (self.ends.count_up_to(row)..).map_while(move |run| {
            (row < end).then(|| {
                let start = std::mem::replace(&mut row, self.ends.get(run).min(end));
                (run, row - start)
            })
        })
    }
}

/// How an array holds its rows, apart from its validity bitmap.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Null,
    Bits(&'a BooleanBuffer),
    Fixed { width: usize, bytes: &'a [u8] },
    Bytes { offsets: Ints<'a>, data: &'a [u8] },
    Views { views: &'a [u128], buffers: &'a [Buffer] },
    List { offsets: Ints<'a>, items: &'a dyn Array },
    ListView { starts: Ints<'a>, sizes: Ints<'a>, items: &'a dyn Array },
    FixedList { size: usize, items: &'a dyn Array },
    Struct { fields: &'a [ArrayRef] },
    Dictionary { codes: Ints<'a>, values: &'a dyn Array },
    RunEnd { runs: RunEnds<'a>, values: &'a dyn Array },
    Union(&'a UnionArray),
}

impl<'a> Layout<'a> {
    pub fn of(array: &'a dyn Array) -> Self {
        macro_rules! bytes {
            ($array:expr) => {
                Self::Bytes { offsets: Ints::of($array.value_offsets()), data: $array.value_data() }
            };
        }
        macro_rules! views {
            ($array:expr) => {
                Self::Views { views: $array.views(), buffers: $array.data_buffers() }
            };
        }
        macro_rules! list {
            ($array:expr, $items:ident) => {
                Self::List { offsets: Ints::of($array.value_offsets()), items: $array.$items() }
            };
        }
        macro_rules! list_view {
            ($array:expr) => {
                Self::ListView {
                    starts: Ints::of($array.value_offsets()),
                    sizes: Ints::of($array.value_sizes()),
                    items: $array.values(),
                }
            };
        }
        match array.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Bits(array.as_boolean().values()),
            DataType::FixedSizeBinary(width) => {
                Self::Fixed { width: *width as usize, bytes: array.as_fixed_size_binary().value_data() }
            }
            DataType::Utf8 => bytes!(array.as_string::<i32>()),
            DataType::LargeUtf8 => bytes!(array.as_string::<i64>()),
            DataType::Binary => bytes!(array.as_binary::<i32>()),
            DataType::LargeBinary => bytes!(array.as_binary::<i64>()),
            DataType::Utf8View => views!(array.as_string_view()),
            DataType::BinaryView => views!(array.as_binary_view()),
            DataType::List(_) => list!(array.as_list::<i32>(), values),
            DataType::LargeList(_) => list!(array.as_list::<i64>(), values),
            DataType::Map(..) => list!(array.as_map(), entries),
            DataType::ListView(_) => list_view!(array.as_list_view::<i32>()),
            DataType::LargeListView(_) => list_view!(array.as_list_view::<i64>()),
            DataType::FixedSizeList(_, size) => {
                Self::FixedList { size: *size as usize, items: array.as_fixed_size_list().values() }
            }
            DataType::Struct(_) => Self::Struct { fields: array.as_struct().columns() },
            DataType::Dictionary(..) => {
                let (keys, values) = (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
                let codes = downcast_integer_array!(
                    keys => Ints::of(keys.values()),
                    other => unreachable!("dictionary codes of type {other}"),
                );
                Self::Dictionary { codes, values }
            }
            DataType::RunEndEncoded(ends, _) => match ends.data_type() {
                DataType::Int16 => Self::run_end::<Int16Type>(array),
                DataType::Int32 => Self::run_end::<Int32Type>(array),
                _ => Self::run_end::<Int64Type>(array),
            },
            DataType::Union(..) => Self::Union(array.as_union()),
            primitive => Self::Fixed {
                width: primitive.primitive_width().unwrap_or(0),
                bytes: fixed_values(array).map_or(&[], Buffer::as_slice),
            },
        }
    }

    fn run_end<R: RunEndIndexType<Native: bytemuck::Pod>>(array: &'a dyn Array) -> Self {
        let array = array.as_run::<R>();
        let runs =
            RunEnds { ends: Ints::of(array.run_ends().values()), first_row: array.run_ends().offset() };
        Self::RunEnd { runs, values: array.values() }
    }

    /// The items or values, for the layouts that have one such child.
    pub fn child(self) -> Option<&'a dyn Array> {
        match self {
            Self::List { items, .. } | Self::ListView { items, .. } | Self::FixedList { items, .. } => {
                Some(items)
            }
            Self::Dictionary { values, .. } | Self::RunEnd { values, .. } => Some(values),
            _ => None,
        }
    }

    /// The part of the child or of the data that `row` refers to.
    #[inline]
    pub fn extent(self, row: usize) -> Range<usize> {
        match self {
            Self::Bytes { offsets, .. } | Self::List { offsets, .. } => offsets.between(row..row + 1),
            Self::ListView { starts, sizes, .. } => starts.get(row)..starts.get(row) + sizes.get(row),
            Self::Dictionary { codes, .. } => codes.get(row)..codes.get(row) + 1,
            _ => 0..0,
        }
    }
}

/// The buffer of a primitive or fixed-size binary array, from its first row on.
pub(super) fn fixed_values(array: &dyn Array) -> Option<&Buffer> {
    downcast_primitive_array!(
        array => Some(array.values().inner()),
        _ => array.as_fixed_size_binary_opt().map(|array| array.values()),
    )
}

/// An array's layouts at every depth, for code that walks it a row at a time.
pub(super) struct LayoutTree<'a> {
    pub array: &'a dyn Array,
    pub layout: Layout<'a>,
    pub children: Vec<LayoutTree<'a>>,
}

impl<'a> LayoutTree<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let layout = Layout::of(array);
        let children = match layout {
            Layout::Struct { fields } => fields.iter().map(|field| Self::new(field)).collect(),
            Layout::Union(union) => union.fields().iter().map(|(id, _)| Self::new(union.child(id))).collect(),
            _ => layout.child().map(Self::new).into_iter().collect(),
        };
        Self { array, layout, children }
    }

    /// The child that holds a row of a union, and the row's place in it.
    pub fn union_value(&self, union: &UnionArray, row: usize) -> (&Self, usize) {
        let child = union.fields().iter().position(|(id, _)| id == union.type_id(row));
        (&self.children[child.expect("a valid union has a child for each row")], union.value_offset(row))
    }
}
