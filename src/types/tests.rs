use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int8Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::{Buffer, i256};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType::*;
use arrow_schema::TimeUnit::*;

use super::*;

fn field(data_type: &DataType) -> Field {
    Field::new("k", data_type.clone(), true)
}

fn untyped() -> Field {
    field(&Utf8).with_metadata(HashMap::from([(UNTYPED.into(), "true".into())]))
}

/// Each row as text, with `!` for a value out of range and `-` for NULL.
fn shown(conformed: Conformed) -> Vec<String> {
    let show = |row| match conformed.out_of_range.as_ref().is_some_and(|out_of_range| out_of_range.value(row))
    {
        true => "!".into(),
        false if conformed.values.is_null(row) => "-".into(),
        false => array_value_to_string(&conformed.values, row).unwrap(),
    };
    (0..conformed.values.len()).map(show).collect()
}

fn probed(array: impl Array + 'static, build: &DataType) -> Vec<String> {
    let array: ArrayRef = Arc::new(array);
    let probe = field(array.data_type());
    check_comparable(&probe, &field(build)).unwrap();
    let to = key_type(&field(build), Some(&probe)).unwrap();
    let conformed = conform(&array, &probe, Side::Left, &to).unwrap();
    conformed.values.to_data().validate_full().unwrap();
    shown(conformed)
}

fn read(texts: &[&str], to: &DataType) -> Result<Vec<String>> {
    let array: ArrayRef = Arc::new(StringArray::from(texts.to_vec()));
    conform(&array, &untyped(), Side::Left, to).map(shown)
}

/// Every pair of types in a group, against plain 256-bit arithmetic on (type, unit, bits, signed).
#[test]
fn scaled_types_convert_exactly_or_not_at_all() {
    let ten = |power: u32| i256::from_i128(10i128.pow(power));
    let integers = [
        (Int8, 8),
        (Int16, 16),
        (Int32, 32),
        (Int64, 64),
        (UInt8, 8),
        (UInt16, 16),
        (UInt32, 32),
        (UInt64, 64),
    ];
    let mut numbers: Vec<_> = integers.into_iter().map(|(of, bits)| (of, ten(20), bits)).collect();
    numbers.extend([
        (Decimal32(9, 2), ten(18), 32),
        (Decimal64(18, 0), ten(20), 64),
        (Decimal64(18, -2), ten(22), 64),
        (Decimal64(18, 18), ten(2), 64),
        (Decimal128(38, 0), ten(20), 128),
        (Decimal128(38, 20), ten(0), 128),
        (Decimal256(76, 3), ten(17), 256),
    ]);
    let dates = vec![(Date32, i256::from_i128(86_400_000), 32), (Date64, ten(0), 64)];
    let times = vec![
        (Time32(Second), ten(9), 32),
        (Time32(Millisecond), ten(6), 32),
        (Time64(Nanosecond), ten(0), 64),
    ];
    let range = |of: &DataType, bits: u32| match of.is_unsigned_integer() {
        true => (i256::ZERO, i256::from_i128((1 << bits) - 1)),
        false => (
            i256::from_i128(i128::MIN >> (128 - bits.min(128))),
            i256::from_i128(i128::MAX >> (128 - bits.min(128))),
        ),
    };
    let mut random = fastrand::Rng::with_seed(1);
    for group in [numbers, dates, times] {
        for ((from, from_unit, from_bits), (to, to_unit, to_bits)) in
            group.iter().flat_map(|a| group.iter().map(move |b| (a, b)))
        {
            let (min, max) = range(from, *from_bits);
            let mut values = vec![min, max, i256::ZERO];
            values.extend((0..200).map(|_| {
                let round =
                    [ten(random.u32(0..21)), i256::from_i128(86_400_000), i256::ONE][random.usize(0..3)];
                (i256::from_i128(random.i128(..) >> random.u32(0..128)) * round).clamp(min, max)
            }));
            let bytes: Vec<u8> =
                values.iter().flat_map(|v| v.to_le_bytes()[..*from_bits as usize / 8].to_vec()).collect();
            let like = Int8Array::from(vec![0; values.len()]);
            let array = kernels::array_of(from, Buffer::from_slice_ref(bytes), &like).unwrap();
            let got = canonical(&array, to).unwrap();
            let stored = scaled::load::<i256>(&got.values, &Scaled::of(to).unwrap());
            let (min, max) = if *to_bits == 256 { (i256::MIN, i256::MAX) } else { range(to, *to_bits) };
            for (row, &value) in values.iter().enumerate() {
                let (quotient, rest) = (value * *from_unit / *to_unit, value * *from_unit % *to_unit);
                let expected = (rest == i256::ZERO && (min..=max).contains(&quotient)).then_some(quotient);
                let fits = got.out_of_range.as_ref().is_none_or(|out_of_range| !out_of_range.value(row));
                assert_eq!(fits.then_some(stored[row]), expected, "{value} from {from} to {to}");
            }
        }
    }
}

#[test]
fn integers_and_floats_match_by_exact_value() {
    let big = 1i64 << 53;
    let integers = Int64Array::from(vec![Some(big), Some(big + 1), Some(i64::MAX), None]);
    assert_eq!(probed(integers, &Float64), ["9007199254740992.0", "!", "!", "-"]);
    let floats = Float64Array::from(vec![-0.0, 1.5, f64::NAN, 2f64.powi(63), -2f64.powi(63), 300.0]);
    assert_eq!(probed(floats.clone(), &Int64), ["0", "!", "!", "!", "-9223372036854775808", "300"]);
    assert_eq!(probed(floats.clone(), &UInt64), ["0", "!", "!", "9223372036854775808", "!", "300"]);
    assert_eq!(probed(floats, &Int8), ["0", "!", "!", "!", "!", "!"]);
    assert_eq!(probed(Float64Array::from(vec![0.1, 0.5, 1e300]), &Float32), ["!", "0.5", "!"]);
}

#[test]
fn floats_have_one_zero_and_one_nan_but_leave_as_they_came() {
    let odd = [-0.0, f64::from_bits(0xfff8_0000_0000_0001)];
    let list: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>([Some(odd.map(Some))]));
    let keys = canonical(&list, &compared_as(list.data_type())).unwrap().values;
    assert_eq!(*values_of::<u64>(keys.as_list::<i64>().values()), [0, f64::NAN.to_bits()]);
    let narrow: ArrayRef = Arc::new(Float32Array::from(vec![-0.0]));
    assert_eq!(*values_of::<u64>(&widen(&narrow, &Float64).unwrap()), [1 << 63]);
}

#[test]
fn encodings_are_taken_off() {
    let long = "a value too long to be inlined";
    let values = Arc::new(StringArray::from(vec![Some("x"), None, Some(long), Some("unused")]));
    let codes = Int8Array::from(vec![Some(2), None, Some(1), Some(0), Some(2)]);
    let dictionary = DictionaryArray::<Int8Type>::new(codes, values.clone());
    assert_eq!(probed(dictionary.clone(), &Utf8), [long, "-", "-", "x", long]);
    assert_eq!(probed(dictionary.slice(0, 3), &LargeUtf8), [long, "-", "-"]);
    let runs = RunArray::<Int32Type>::try_new(&Int32Array::from(vec![2, 3, 5, 9]), values.as_ref()).unwrap();
    assert_eq!(probed(runs.slice(2, 4), &Utf8View), ["-", long, long, "unused"]);
}

#[test]
fn list_forms_match_each_other() {
    let rows =
        [Some(vec![Some(9), Some(9)]), Some(vec![Some(1), None]), None, Some(vec![Some(2), Some(300)])];
    let list = ListArray::from_iter_primitive::<Int64Type, _, _>(rows.clone());
    let fixed = FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(rows, 2);
    let build = DataType::new_fixed_size_list(Int8, 2, false);
    assert_eq!(probed(list.slice(1, 3), &build), ["[1, ]", "-", "!"]);
    assert_eq!(probed(fixed.slice(1, 3), &build), ["[1, ]", "-", "!"]);
    let item = Arc::new(field(&Int64));
    let views =
        ListViewArray::new(item, vec![4, 0, 1].into(), vec![2, 2, 2].into(), list.values().clone(), None);
    assert_eq!(probed(views, &build), ["!", "[9, 9]", "[9, 1]"]);
    let nulls = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![None]), Some(vec![Some(1)])]);
    assert_eq!(probed(nulls, &DataType::new_list(Null, true)), ["[]", "!"]);
}

#[test]
fn the_null_type_and_fixed_binary_go_with_their_kin() {
    assert_eq!(probed(NullArray::new(2), &Date32), ["-", "-"]);
    assert_eq!(probed(Int32Array::from(vec![Some(1), None]), &Null), ["!", "-"]);
    assert_eq!(probed(BinaryArray::from(vec![&b"ab"[..], b"a"]), &FixedSizeBinary(2)), ["6162", "!"]);
    let fixed = FixedSizeBinaryArray::try_from_iter([b"ab"].into_iter()).unwrap();
    assert_eq!(probed(fixed.clone(), &BinaryView), ["6162"]);
    assert_eq!(probed(fixed, &FixedSizeBinary(3)), ["!"]);
}

#[test]
fn other_pairs_are_refused() {
    let (naive, zoned) = (Timestamp(Second, None), Timestamp(Second, Some("UTC".into())));
    for (a, b) in
        [(Utf8, Int64), (Float64, Decimal128(5, 2)), (naive.clone(), zoned), (Date32, naive), (Utf8, Binary)]
    {
        let message = check_comparable(&field(&a), &field(&b)).unwrap_err().to_string();
        assert!(message.contains(&a.to_string()) && message.contains(&b.to_string()), "{message}");
    }
}

#[test]
fn common_types_are_the_narrowest() {
    for (a, b, expected) in [
        (Int8, UInt8, Some(Int16)),
        (UInt32, UInt8, Some(UInt32)),
        (Int64, UInt64, Some(Decimal128(20, 0))),
        (Int32, Float32, Some(Float64)),
        (Int64, Float64, None),
        (Decimal128(5, 2), Decimal128(8, 3), Some(Decimal128(8, 3))),
        (Decimal128(38, 0), Decimal128(38, 10), Some(Decimal256(48, 10))),
        (Decimal256(76, 0), Decimal128(2, 1), None),
        (Date32, Date64, Some(Date64)),
        (Duration(Second), Duration(Millisecond), Some(Duration(Millisecond))),
        (Dictionary(Box::new(Int8), Box::new(Utf8)), LargeUtf8, Some(LargeUtf8)),
        (Null, Int8, Some(Int8)),
    ] {
        assert_eq!(common_type(&field(&a), &field(&b)), expected);
        assert_eq!(common_type(&field(&b), &field(&a)), expected);
    }
    let far: ArrayRef = Arc::new(TimestampSecondArray::from(vec![253_402_300_799]));
    assert!(widen(&far, &Timestamp(Nanosecond, None)).unwrap_err().to_string().contains("9999-12-31"));
}

#[test]
fn untyped_text_loses_nothing() {
    assert_eq!(
        read(&["007", "9.5", "9.0", "1e2", "-0", "1e99", "0e999"], &Int32).unwrap(),
        ["7", "!", "9", "100", "0", "!", "0"]
    );
    assert_eq!(read(&["2.559", "2.550", "-.5"], &Decimal128(5, 2)).unwrap(), ["!", "2.55", "-0.50"]);
    let floats = ["0.1", "0.10000000000000001", "9007199254740993", "1e999", "1e-999", "-0", "nan"];
    assert_eq!(read(&floats, &Float64).unwrap(), ["0.1", "0.1", "!", "!", "!", "0.0", "NaN"]);
    let days = ["2024-01-31", "2024-01-31 00:00", "2024-01-31T00:00:01"];
    assert_eq!(read(&days, &Date32).unwrap(), ["2024-01-31", "2024-01-31", "!"]);
    let instants = ["2024-01-31 12:00:00+01:30", "2024-01-31T12:00:00.0000000001Z"];
    assert_eq!(
        read(&instants, &Timestamp(Nanosecond, Some("UTC".into()))).unwrap(),
        ["2024-01-31T10:30:00Z", "!"]
    );
    assert_eq!(read(&["PT1.5S", "-PT2S", "2 minutes"], &Duration(Second)).unwrap(), ["!", "-PT2S", "PT120S"]);
    assert_eq!(
        read(&["1.5 minutes", "0.001 seconds"], &Duration(Millisecond)).unwrap(),
        ["PT90S", "PT0.001S"]
    );
    for to in [Duration(Second), Interval(arrow_schema::IntervalUnit::MonthDayNano)] {
        for inexact in ["0.5", "1 day 0.5", "1.0000000001 seconds", "1.5 nanoseconds", "0.01 years"] {
            assert!(read(&[inexact], &to).is_err(), "{inexact} as {to}");
        }
    }
    for (text, to) in [
        ("A9", Int64),
        ("", Float64),
        ("2024-02-30", Date32),
        ("2024-01-31 12:00Z", Timestamp(Second, None)),
        ("2024-01-31 12:00", Timestamp(Second, Some("UTC".into()))),
        ("maybe", Boolean),
    ] {
        assert_eq!(read(&[text], &to).unwrap_err().bad_value().unwrap().value, text);
    }
}

#[test]
fn a_dictionary_of_empty_values_keeps_its_rows() {
    let empty = FixedSizeBinaryArray::try_new_with_len(0, Buffer::default(), None, 1).unwrap();
    let coded = DictionaryArray::new(Int8Array::from(vec![0, 0]), Arc::new(empty));
    assert_eq!(probed(coded, &FixedSizeBinary(0)), ["", ""]);
}

#[test]
fn binary_and_uuids_are_read_as_hexadecimal() {
    assert_eq!(read(&["00fF", "", " 61 "], &Binary).unwrap(), ["00ff", "", "61"]);
    let (dashed, bare) = ("00112233-4455-6677-8899-AABBCCDDEEFF", "00112233445566778899aabbccddeeff");
    assert_eq!(read(&[dashed, bare, "0011"], &FixedSizeBinary(16)).unwrap(), [bare, bare, "!"]);
    for bad in ["abc", "0g", "+1", "00-11", "éé"] {
        assert_eq!(read(&[bad], &Binary).unwrap_err().bad_value().unwrap().value, bad);
    }
    let text: ArrayRef = Arc::new(StringArray::from(vec!["01", "0100", "010000"]));
    let order = parse(&text, &FixedSizeBinary(2)).ok().unwrap().residuals.unwrap();
    assert_eq!(order, [Ordering::Less, Ordering::Equal, Ordering::Greater]);
}

#[test]
fn every_time_is_written_as_text_that_reads_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut counts = vec![i64::MIN, i64::MIN + 1, -1, 0, i64::MAX];
    counts.extend((0..2000).map(|_| random.i64(..) >> random.u32(0..64)));
    let days = Date32Array::from_iter_values(counts.iter().map(|count| (count >> 32) as i32));
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(days), Arc::new(Time32SecondArray::from(vec![0, 86_399, 86_400]))];
    for unit in [Second, Millisecond, Microsecond, Nanosecond] {
        for to in [Duration(unit), Timestamp(unit, None), Timestamp(unit, Some("-09:30".into()))] {
            let like = Int64Array::from(counts.clone());
            columns.push(kernels::array_of(&to, like.values().inner().clone(), &like).unwrap());
        }
    }
    for values in columns {
        let text: ArrayRef = Arc::new(format_text(&values, &field(values.data_type())).unwrap());
        assert!(*parse_text(&text, "k", values.data_type()).unwrap() == *values, "{}", values.data_type());
    }
    // DuckDB's last date and last timestamp.
    assert_eq!(display_value(&Date32Array::from(vec![i32::MAX - 1]), 0).unwrap(), "+5881580-07-10");
    let last = TimestampMicrosecondArray::from(vec![i64::MAX - 1]);
    assert_eq!(display_value(&last, 0).unwrap(), "+294247-01-10T04:00:54.775806");
    assert!(read(&["24:00:01"], &Time32(Second)).is_err());
}
