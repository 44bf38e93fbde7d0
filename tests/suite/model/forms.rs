//! The Arrow columns that stand for plain numbers. Two cells are equal exactly when their numbers are.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int16Type, Int32Type, IntervalMonthDayNano};
use arrow_array::*;
use arrow_cast::cast;
use arrow_schema::DataType::*;
use arrow_schema::{DataType, Field, TimeUnit};
use fastrand::Rng;

use super::{one_in, pick};

/// Numbers from here on are near misses: values close to that of `number - STRAY`, which the
/// other side's type cannot hold.
pub const STRAY: u32 = 1000;
/// Other numbers are below this, so that every type holds them.
pub const NUMBERS: u32 = 120;

#[derive(Clone, Copy, Debug)]
enum Values {
    Small,
    AroundZero,
    Sparse,
    HighBits,
    /// Strays are negative, and wrap to the other side's values.
    Signed,
    Unsigned,
    Halves,
    /// This zero, infinity, and NaNs of many bit patterns.
    Floats(f64),
    Thousandths,
    Millis,
    Days,
    Flag,
    /// Text of at least this length, or of many lengths.
    Text(Option<usize>),
    Fixed(usize),
    Lists,
    Structs,
    Runs,
    /// A dictionary whose entries repeat, and hold the NULLs.
    Entries,
    Pairs,
    Spans,
    Maps,
    Unions {
        is_dense: bool,
    },
    Nothing,
}

#[derive(Clone, Debug)]
pub struct Form {
    values: Values,
    pub data_type: DataType,
    pub has_strays: bool,
    /// Text that is read as the kind of value that it meets.
    pub is_untyped: bool,
}

fn form(values: Values, data_type: DataType) -> Form {
    Form { values, data_type, has_strays: false, is_untyped: false }
}

fn with_strays(values: Values, data_type: DataType) -> Form {
    Form { has_strays: true, ..form(values, data_type) }
}

fn dictionary(codes: DataType, values: DataType) -> DataType {
    Dictionary(codes.into(), values.into())
}

fn item(data_type: DataType) -> Arc<Field> {
    Field::new_list_field(data_type, true).into()
}

fn text(number: u32, length: Option<usize>) -> String {
    match length {
        _ if number == 0 => String::new(),
        Some(length) => format!("{number:_>length$}"),
        None => format!("{}{number}", "é\0".repeat(number as usize % 11)),
    }
}

impl Form {
    /// The two sides of one key.
    pub fn key_pair(rng: &mut Rng) -> [Self; 2] {
        use Values::*;
        let same = |values, data_type: DataType| [form(values, data_type.clone()), form(values, data_type)];
        let mut any_of = |values, types: &[DataType]| [(); 2].map(|()| form(values, pick(rng, types)));
        let whole = [Int8, Int16, Int32, Int64, UInt8, UInt32, UInt64, Float64, dictionary(Int8, Int32)];
        let texts = [Utf8, Utf8, LargeUtf8, Utf8View, dictionary(Int32, Utf8), dictionary(UInt8, LargeUtf8)];
        let zoned = |unit, zone: &str| Timestamp(unit, Some(zone.into()));
        let pairs = [
            same(Small, Int64),
            same(Small, Int32),
            same(Sparse, Int64),
            same(Sparse, Int64),
            same(HighBits, Int64),
            any_of(Small, &whole),
            any_of(AroundZero, &[Int8, Int32, Int64, Decimal128(10, 2), Decimal256(50, 3)]),
            any_of(Sparse, &[Int64, Decimal128(30, 2), dictionary(Int16, Int64)]),
            [with_strays(Signed, Int64), form(Unsigned, UInt64)],
            [with_strays(Halves, Float64), form(Small, Int32)],
            [form(Floats(-0.0), Float32), form(Floats(0.0), Float64)],
            [form(Floats(-0.0), Float64), form(Floats(0.0), Float64)],
            [form(Floats(-0.0), Float16), form(Floats(0.0), Float32)],
            [Form { is_untyped: true, ..with_strays(Halves, Utf8) }, form(Small, Int32)],
            any_of(Small, &[Decimal32(5, 1), Decimal64(12, 4), UInt16]),
            [with_strays(Millis, Duration(TimeUnit::Millisecond)), form(Small, Duration(TimeUnit::Second))],
            [Self::natural(Spans), Self::natural(Spans)],
            [Self::natural(Pairs), Self::natural(Pairs)],
            [Self::natural(Entries), form(Text(None), Utf8View)],
            [with_strays(Thousandths, Decimal128(8, 3)), form(Thousandths, Decimal128(5, 2))],
            [
                with_strays(Millis, zoned(TimeUnit::Millisecond, "+02:00")),
                form(Small, zoned(TimeUnit::Second, "UTC")),
            ],
            any_of(Days, &[Date32, Date64]),
            same(Flag, Boolean),
            any_of(Text(Some(1)), &texts),
            any_of(Text(Some(12)), &texts),
            any_of(Text(Some(40)), &texts),
            any_of(Text(None), &texts),
            any_of(Text(None), &[Binary, LargeBinary, BinaryView]),
            same(Fixed(3), FixedSizeBinary(3)),
            same(Fixed(20), FixedSizeBinary(20)),
            any_of(Lists, &[List(item(Int32)), LargeList(item(Int32)), ListView(item(Int32))]),
            [Self::natural(Structs), Self::natural(Structs)],
            [Self::natural(Runs), form(Text(None), Utf8)],
            [form(Nothing, Null), form(Small, Int64)],
        ];
        let mut pair = pick(rng, &pairs);
        rng.shuffle(&mut pair);
        pair
    }

    /// A column that is only carried.
    pub fn payload(rng: &mut Rng) -> Self {
        let [form, _] = Self::key_pair(rng);
        let no_key =
            pick(rng, &[Values::Maps, Values::Unions { is_dense: true }, Values::Unions { is_dense: false }]);
        if one_in(rng, 8) { Self::natural(no_key) } else { form }
    }

    fn natural(values: Values) -> Self {
        form(values, values.array(&[]).data_type().clone())
    }

    pub fn is_text(&self) -> bool {
        matches!(self.values, Values::Text(_) | Values::Runs | Values::Entries)
    }

    /// How many distinct values it can hold.
    pub fn capacity(&self) -> u32 {
        match self.values {
            Values::Nothing => 0,
            Values::Flag => 2,
            _ => NUMBERS,
        }
    }

    pub fn array(&self, numbers: &[Option<u32>]) -> ArrayRef {
        cast(&self.values.array(numbers), &self.data_type).unwrap()
    }
}

impl Values {
    fn array(self, numbers: &[Option<u32>]) -> ArrayRef {
        fn map<A: Array + FromIterator<Option<T>> + 'static, T>(
            numbers: &[Option<u32>],
            value: impl Fn(i64, i64) -> T,
        ) -> A {
            numbers.iter().map(|n| n.map(|n| value((n % STRAY).into(), (n / STRAY).into()))).collect()
        }
        let whole = |value: fn(i64, i64) -> i64| Arc::new(map::<Int64Array, _>(numbers, value));
        let texts = |length| map::<StringArray, _>(numbers, |n, _| text(n as u32, length));
        match self {
            Self::Small => whole(|n, _| n),
            Self::AroundZero => whole(|n, _| if n % 2 == 0 { n } else { -n }),
            Self::Sparse => whole(|n, _| n.wrapping_mul(0x5851_f42d_4c95_7f2d)),
            Self::HighBits => whole(|n, _| n << 56),
            Self::Signed => whole(|n, stray| i64::MAX - n + stray * i64::MIN),
            Self::Unsigned => whole(|n, _| i64::MAX - n),
            Self::Millis => whole(|n, stray| n * 1000 + stray),
            Self::Days => Arc::new(map::<Date32Array, _>(numbers, |n, _| n as i32 * 100 - 500)),
            Self::Flag => Arc::new(map::<BooleanArray, _>(numbers, |n, _| n == 1)),
            Self::Halves => {
                Arc::new(map::<Float64Array, _>(numbers, |n, stray| n as f64 + stray as f64 / 2.0))
            }
            Self::Floats(zero) => Arc::new(map::<Float64Array, _>(numbers, |n, _| match n {
                0 => zero,
                1 => f64::from_bits(f64::NAN.to_bits() | (numbers.len() as u64) << 32),
                2 => f64::INFINITY,
                _ => n as f64 / 4.0,
            })),
            Self::Thousandths => {
                let array = map::<Decimal128Array, _>(numbers, |n, stray| i128::from(n * 10 + stray));
                Arc::new(array.with_precision_and_scale(8, 3).unwrap())
            }
            Self::Text(length) => Arc::new(texts(length)),
            Self::Fixed(width) => {
                let values = numbers.iter().map(|n| n.map(|n| format!("{n:0width$}")));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, width as i32).unwrap())
            }
            Self::Lists => {
                let list = |n: u32| (0..n.min(1 + n % 4)).map(move |at| (at != 1).then_some(n as i32));
                Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                    numbers.iter().map(|n| n.map(list)),
                ))
            }
            Self::Structs => {
                let number = numbers.iter().map(|n| n.filter(|&n| n != 1).map(|n| n as i32));
                let text = texts(None);
                let fields = vec![Field::new("n", Int32, true), Field::new("t", Utf8, true)];
                let nulls = text.nulls().cloned();
                let children: Vec<ArrayRef> = vec![Arc::new(Int32Array::from_iter(number)), Arc::new(text)];
                Arc::new(StructArray::new(fields.into(), children, nulls))
            }
            Self::Runs => Arc::new(texts(None).iter().collect::<RunArray<Int16Type>>()),
            Self::Entries => {
                let codes = Int16Array::from_iter_values(0..numbers.len() as i16);
                Arc::new(DictionaryArray::new(codes, Arc::new(texts(None))))
            }
            Self::Pairs => {
                let pairs =
                    numbers.iter().map(|n| n.map(|n| [Some(n as i32 / 2), (n % 2 == 0).then_some(0)]));
                Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pairs, 2))
            }
            Self::Spans => Arc::new(map::<IntervalMonthDayNanoArray, _>(numbers, |n, _| {
                IntervalMonthDayNano::new(0, 1, n)
            })),
            Self::Maps => {
                let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
                for number in numbers {
                    for entry in 0..number.map_or(0, |n| n % 3) {
                        maps.keys().append_value(text(entry, None));
                        maps.values().append_option(number.map(|n| n as i32));
                    }
                    maps.append(number.is_some()).unwrap();
                }
                Arc::new(maps.finish())
            }
            Self::Unions { is_dense } => {
                let fields =
                    [(3, Field::new("n", Int64, true).into()), (7, Field::new("t", Utf8, true).into())];
                let kinds = numbers.iter().map(|n| if n.unwrap_or(0) % 2 == 0 { 3 } else { 7 }).collect();
                let offsets = is_dense.then(|| (0..numbers.len() as i32).collect());
                let children: Vec<ArrayRef> = vec![whole(|n, _| n), Arc::new(texts(None))];
                Arc::new(UnionArray::try_new(fields.into_iter().collect(), kinds, offsets, children).unwrap())
            }
            Self::Nothing => Arc::new(NullArray::new(numbers.len())),
        }
    }
}
