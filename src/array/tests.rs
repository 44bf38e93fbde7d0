use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::Field;
use fastrand::Rng;

use super::samples::{self, rows};
use super::*;

/// Arrays of one type each, among them an empty one.
fn columns() -> Vec<Vec<ArrayRef>> {
    let mut rng = Rng::with_seed(1);
    let generated = samples::types().into_iter();
    let generated = generated.map(|of| [9, 0, 20].map(|rows| samples::array(&of, rows, &mut rng)).to_vec());
    generated.chain(samples::integration_columns()).collect()
}

#[track_caller]
fn check(result: &ArrayRef, data_type: &DataType, expected: &[String]) {
    assert_eq!(result.data_type(), data_type);
    result.to_data().validate_full().unwrap_or_else(|error| panic!("{data_type}: {error}"));
    assert_eq!(rows(result), expected, "{data_type}");
}

fn buffers(data: &ArrayData) -> Vec<arrow_buffer::Buffer> {
    let own = data.buffers().iter().chain(data.nulls().map(NullBuffer::buffer)).cloned();
    own.chain(data.child_data().iter().flat_map(buffers)).filter(|buffer| !buffer.is_empty()).collect()
}

#[test]
fn take_gives_the_rows_and_pads() {
    let mut rng = Rng::with_seed(2);
    for array in columns().iter().flatten().map(make_paddable) {
        let all = rows(&array);
        for (count, pads) in [(0, false), (30, array.is_empty()), (30, true)] {
            let valid: Vec<bool> = (0..count).map(|_| !pads || (!all.is_empty() && rng.bool())).collect();
            let picks: Vec<u32> = valid
                .iter()
                .map(|&valid| if valid { rng.u32(..all.len() as u32) } else { u32::MAX })
                .collect();
            let expected =
                picks.iter().map(|&row| all.get(row as usize).map_or("NULL", |text| text).to_string());
            let expected: Vec<String> = expected.collect();
            let indices = UInt32Array::new(picks.into(), Some(valid.into()));
            check(&take(&array, &indices).unwrap(), array.data_type(), &expected);
        }
        check(&nulls(array.data_type(), 3).unwrap(), array.data_type(), &vec!["NULL".into(); 3]);
    }
}

#[test]
fn interleave_and_concat_give_the_rows() {
    let mut rng = Rng::with_seed(3);
    for arrays in columns() {
        let data_type = arrays[0].data_type();
        let all: Vec<_> = arrays.iter().map(|array| rows(array)).collect();
        check(&concat(&arrays, BufferPool::none()).unwrap(), data_type, &all.concat());
        let places: Vec<_> =
            (0..all.len()).flat_map(|at| (0..all[at].len()).map(move |row| (at, row))).collect();
        for count in [0, 2, 50] {
            let picks: Vec<_> = (0..count).filter_map(|_| rng.choice(&places).copied()).collect();
            let expected: Vec<_> = picks.iter().map(|&(at, row)| all[at][row].clone()).collect();
            check(&interleave(&arrays, &picks).unwrap(), data_type, &expected);
        }
    }
}

#[test]
fn compact_shares_nothing_and_has_the_size_that_was_said() {
    for array in columns().iter().flatten() {
        let copy = compact(array).unwrap();
        check(&copy, array.data_type(), &rows(array));
        let (old, new) = (buffers(&array.to_data()), buffers(&copy.to_data()));
        assert!(new.iter().all(|new| old.iter().all(|old| old.data_ptr() != new.data_ptr())));
        let bytes: usize = new.iter().map(|buffer| buffer.len()).sum();
        let slack = 8 * (new.len() + 1);
        assert!(bytes.abs_diff(byte_size(&copy)) <= slack, "{}", array.data_type());
        assert!(bytes <= byte_size(array) + slack, "{}", array.data_type());

        let mut row_sizes = vec![0; array.len()];
        add_row_sizes(array, &mut row_sizes);
        for (row, added) in row_sizes.into_iter().enumerate() {
            let alone = byte_size(&array.slice(row, 1)) as u64;
            assert!(alone <= added + added / 8 + slack as u64, "{}", array.data_type());
        }
    }
}

#[test]
fn a_slice_counts_only_its_own_rows() {
    let text = StringArray::from_iter_values((0..1000).map(|row| format!("{row:0100}")));
    let dictionary = DictionaryArray::new(Int16Array::from(vec![7, 3, 7]), Arc::new(text.clone()));
    assert_eq!(byte_size(&text.slice(5, 2)), 2 * 104);
    assert_eq!(byte_size(&StringViewArray::from(&text).slice(5, 2)), 2 * 116);
    assert_eq!(byte_size(&dictionary), 3 * 2 + 2 * 104);
    let mut row_sizes = [1; 3];
    add_row_sizes(&dictionary, &mut row_sizes);
    assert_eq!(row_sizes, [107; 3]);
    assert_eq!(
        rows(compact(&dictionary).unwrap().as_any_dictionary().values()),
        [text.value(3), text.value(7)]
    );
}

#[test]
fn dictionaries_merge_until_their_codes_run_out() {
    let words = |from: usize| -> ArrayRef {
        let words: Vec<String> = (from..from + 100).map(|word| word.to_string()).collect();
        Arc::new(words.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
    };
    assert_eq!(
        concat(&[words(0), words(28)], BufferPool::none()).unwrap().as_any_dictionary().values().len(),
        128
    );
    assert!(concat(&[words(0), words(29)], BufferPool::none()).is_err());
}

#[test]
fn overflow_is_refused() {
    let zeros = |rows| UInt32Array::from(vec![0; rows]);
    let runs: RunArray<Int16Type> = ["a"].into_iter().collect();
    assert_eq!(take(&runs, &zeros(32_767)).unwrap().len(), 32_767);
    assert!(take(&runs, &zeros(32_768)).is_err());
    assert!(nulls(runs.data_type(), 32_768).is_err());

    let text: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(1 << 20)]));
    let item = Arc::new(Field::new("item", DataType::Null, true));
    let list =
        ListArray::new(item, OffsetBuffer::from_lengths([1 << 20]), Arc::new(NullArray::new(1 << 20)), None);
    for array in [text, Arc::new(list)] {
        assert!(take(&array, &zeros(2048)).is_err());
        assert!(interleave(std::slice::from_ref(&array), &[(0, 0); 2048]).is_err());
        assert!(concat(&vec![array; 2048], BufferPool::none()).is_err());
    }
}

#[test]
fn padding_makes_run_end_values_nullable_at_any_depth() {
    let of = |nullable| {
        let ends = Field::new("run_ends", DataType::Int16, false);
        let runs =
            DataType::RunEndEncoded(ends.into(), Field::new("values", DataType::Null, nullable).into());
        DataType::Struct(vec![Field::new("runs", runs, true)].into())
    };
    assert_eq!(make_paddable(&new_empty_array(&of(false))).data_type(), &of(true));
}

#[test]
fn rows_have_the_same_bytes_just_where_they_are_equal() {
    for arrays in columns() {
        let formats: Vec<_> = arrays.iter().map(|array| RowFormat::of(array)).collect();
        let texts = arrays.iter().flat_map(|array| rows(array));
        let mut seen = std::collections::HashMap::new();
        for (bytes, text) in formats.iter().flat_map(RowFormat::iter).zip(texts) {
            assert_eq!(*seen.entry(bytes).or_insert_with(|| text.clone()), text, "{}", arrays[0].data_type());
        }
        for (array, format) in arrays.iter().zip(&formats) {
            assert!(
                RowFormat::of(&compact(array).unwrap()).iter().eq(format.iter()),
                "{}",
                array.data_type()
            );
        }
    }
}

#[test]
fn gathers_share_the_text_of_views_and_list_only_a_few_unused_buffers() {
    let mut builder = builder::StringViewBuilder::new().with_fixed_block_size(40);
    (0..1000).for_each(|row| builder.append_value(format!("{row:040}")));
    let views: ArrayRef = Arc::new(builder.finish());
    let address = |array: &ArrayRef, row| array.as_string_view().value(row).as_ptr();
    let taken = take(&views, &UInt32Array::from(vec![900, 7])).unwrap();
    let mixed = interleave(&[views.slice(900, 5), views.slice(0, 9)], &[(0, 0), (1, 7)]).unwrap();
    for gathered in [taken, mixed].map(trim_view_buffers) {
        check(&gathered, views.data_type(), &[900, 7].map(|row| rows(&views)[row].clone()));
        assert_eq!([0, 1].map(|row| address(&gathered, row)), [900, 7].map(|row| address(&views, row)));
        assert_eq!(views_of(&gathered).unwrap().1.len(), 2);
    }
}
