//! Parquet and Arrow, checked with the libraries' own readers.

use std::fs::File;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder, MapBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Int8Type;
use arrow_array::*;
use arrow_cast::cast;
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use arrow_select::concat::concat_batches;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;

use crate::folder::Folder;

const KEEP_ALL: &str = "r.csv --on id --how anti";

fn folder() -> Folder {
    Folder::new(&[("r.csv", "id\n-1\n")])
}

fn write_parquet(folder: &Folder, batch: &RecordBatch, group_rows: usize) {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let file = File::create(folder.path("l.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn read_parquet(folder: &Folder, name: &str) -> (RecordBatch, Arc<ParquetMetaData>) {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path(name)).unwrap()).unwrap();
    let (schema, metadata) = (builder.schema().clone(), builder.metadata().clone());
    let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
    (concat_batches(&schema, &batches).unwrap(), metadata)
}

fn write_stream(folder: &Folder, batches: &[RecordBatch]) {
    let file = File::create(folder.path("l.arrows")).unwrap();
    let mut writer = StreamWriter::try_new(file, &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
}

/// Columns of every type that the fast encoder takes, and some others, from constant to all distinct.
fn random_columns(rows: usize) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(rows as u64);
    let mut columns =
        vec![("id".to_owned(), Arc::new(Int64Array::from_iter_values(0..rows as i64)) as ArrayRef)];
    for (distinct, run, null_share) in
        [(1, 1, 0.0), (3, 50, 0.3), (300, 1, 0.01), (9000, 2, 0.0), (1 << 30, 1, 0.1), (2, 1, 1.0)]
    {
        let runs: Vec<Option<i64>> = (0..=rows / run)
            .map(|_| (random.f64() >= null_share).then(|| random.i64(0..distinct) - distinct / 2))
            .collect();
        let numbers = Int64Array::from_iter((0..rows).map(|row| runs[row / run]));
        let texts =
            StringArray::from_iter(numbers.iter().map(|n| n.map(|n| format!("{n}é").repeat(n as usize % 5))));
        let small = cast(&numbers, &DataType::Int32).unwrap();
        let arrays = [
            cast(&small, &DataType::Date32),
            cast(&numbers, &DataType::Decimal128(18, 3)),
            cast(&numbers, &DataType::Decimal128(9, 0)),
            cast(&numbers, &DataType::Decimal128(30, 2)),
            cast(&numbers, &DataType::Timestamp(TimeUnit::Millisecond, None)),
            cast(&numbers, &DataType::Float32),
            cast(&texts, &DataType::Utf8View),
            cast(&texts, &DataType::LargeUtf8),
        ];
        for array in arrays.map(Result::unwrap).into_iter().chain([small, Arc::new(numbers), Arc::new(texts)])
        {
            columns.push((format!("{distinct} {}", array.data_type()), array));
        }
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn parquet_values_and_bounds_are_the_librarys() {
    for (rows, flags) in
        [(0, ""), (1, ""), (37, "--compression none"), (2_000, "--compression zstd"), (30_000, "")]
    {
        let (folder, batch) = (folder(), random_columns(rows));
        write_parquet(&folder, &batch, usize::MAX);
        folder.ok(&format!("keyweld join l.parquet {KEEP_ALL} -o o.parquet {flags}"));
        let ((found, ours), (_, theirs)) =
            (read_parquet(&folder, "o.parquet"), read_parquet(&folder, "l.parquet"));
        assert!(found == batch, "{rows} rows");
        for (ours, theirs) in ours.row_groups().iter().zip(theirs.row_groups()) {
            assert_eq!(ours.num_rows(), theirs.num_rows());
            for (ours, theirs) in ours.columns().iter().zip(theirs.columns()) {
                let facts = |column: &parquet::file::metadata::ColumnChunkMetaData| {
                    let facts = column.statistics().unwrap();
                    (
                        facts.min_bytes_opt().map(<[u8]>::to_vec),
                        facts.max_bytes_opt().map(<[u8]>::to_vec),
                        facts.null_count_opt(),
                    )
                };
                assert_eq!(facts(ours), facts(theirs), "{}", ours.column_path());
                assert_eq!(ours.compression() == Compression::SNAPPY, flags.is_empty());
            }
        }
    }
}

#[test]
fn row_groups_keep_their_order_in_little_memory() {
    let (folder, batch) = (folder(), random_columns(150_000).project(&[0, 19, 44, 54, 55]).unwrap());
    write_parquet(&folder, &batch, 40_000);
    for flags in ["", "--memory-limit 16MiB"] {
        folder.ok(&format!("keyweld join l.parquet {KEEP_ALL} -o o.parquet {flags}"));
        let (found, metadata) = read_parquet(&folder, "o.parquet");
        assert!(found == batch && metadata.num_row_groups() > 1, "{flags}");
    }
}

#[test]
fn an_arrow_file_takes_a_new_dictionary_in_each_batch() {
    let word = |id: i32| format!("word {}", id / 1000);
    let batch = |ids: std::ops::Range<i32>| {
        let words: Vec<String> = ids.clone().map(word).collect();
        let coded: DictionaryArray<Int8Type> = words.iter().map(String::as_str).collect();
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int32Array::from_iter_values(ids)) as ArrayRef),
            ("v", Arc::new(coded)),
        ])
    };
    let folder = folder();
    write_stream(&folder, &[batch(0..20_000).unwrap(), batch(20_000..50_000).unwrap()]);
    folder.ok(&format!("keyweld join l.arrows {KEEP_ALL} -o o.arrow"));
    let mut words = Vec::new();
    for batch in FileReader::try_new(File::open(folder.path("o.arrow")).unwrap(), None).unwrap() {
        let coded = batch.unwrap().column(1).clone();
        assert!(matches!(coded.data_type(), DataType::Dictionary(..)));
        words.extend(
            (0..coded.len()).map(|row| arrow_cast::display::array_value_to_string(&coded, row).unwrap()),
        );
    }
    assert!(words == (0..50_000).map(word).collect::<Vec<_>>());
}

#[test]
fn nested_values_are_json_in_text() {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.append_value([Some("a\""), None]);
    lists.append_null();
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    maps.append(true).unwrap();
    maps.keys().append_value("k");
    maps.values().append_value(1);
    maps.append(true).unwrap();
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![0.1, f64::NAN]));
    let days: ArrayRef = Arc::new(Date32Array::from(vec![Some(1), None]));
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef),
        ("l", Arc::new(lists.finish())),
        ("m", Arc::new(maps.finish())),
        ("s", Arc::new(StructArray::try_from(vec![("f", floats), ("d", days)]).unwrap())),
    ]);
    let folder = folder();
    write_stream(&folder, &[batch.unwrap()]);
    folder.ok(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"));
    let json = r#"{"id":1,"l":["a\"",null],"m":{},"s":{"f":0.1,"d":"1970-01-02"}}
{"id":2,"l":null,"m":{"k":1},"s":{"f":"NaN","d":null}}
"#;
    assert_eq!(folder.ok(&format!("keyweld join o.parquet {KEEP_ALL} --output-format jsonl")), json);
    let csv = "id,l\n1,\"[\"\"a\\\"\"\"\",null]\"\n2,\n";
    assert_eq!(folder.ok(&format!("keyweld join o.parquet {KEEP_ALL} --select id,l")), csv);
}

/// Writes `l.arrows` with two rows, whose column `v` has `values` cast to each of `types` in turn.
fn write_column(folder: &Folder, values: ArrayRef, types: &[&str]) {
    let values = types.iter().fold(values, |values, to| cast(&values, &to.parse().unwrap()).unwrap());
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1, 2]));
    write_stream(folder, &[RecordBatch::try_from_iter([("id", ids), ("v", values)]).unwrap()]);
}

#[test]
fn parquet_stores_the_types_that_it_lacks_as_their_nearest() {
    let folder = folder();
    let numbers = || Arc::new(Int64Array::from(vec![Some(0), None])) as ArrayRef;
    let lists = cast(&numbers(), &"List(Dictionary(Int8, Int64))".parse().unwrap()).unwrap();
    let coded_lists = DictionaryArray::new(Int8Array::from(vec![Some(0), None]), lists);
    let cases: [(ArrayRef, &[&str], &str); 7] = [
        (numbers(), &["List(Int64)", "ListView(Int64)"], "List(Int64, field: 'element')"),
        (numbers(), &["Timestamp(s)", "List(Timestamp(s))"], "List(Timestamp(ms), field: 'element')"),
        (numbers(), &["Timestamp(s)", "Dictionary(Int8, Timestamp(s))"], "Timestamp(ms)"),
        (numbers(), &["Binary", "Dictionary(Int8, FixedSizeBinary(8))"], "FixedSizeBinary(8)"),
        (numbers(), &["Decimal32(1, 0)"], "Decimal64(1, 0)"),
        (numbers(), &["Decimal128(5, -2)"], "Decimal128(7, 0)"),
        (Arc::new(coded_lists), &[], "List(Dictionary(Int8, Int64), field: 'element')"),
    ];
    for (values, types, stored) in cases {
        write_column(&folder, values, types);
        folder.ok(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"));
        let found = read_parquet(&folder, "o.parquet").0;
        assert_eq!(found.column(1).data_type().to_string(), stored);
        let [before, after] =
            ["l.arrows", "o.parquet"].map(|file| folder.ok(&format!("keyweld join {file} {KEEP_ALL}")));
        assert_eq!(before, after);
    }
    write_column(&folder, Arc::new(StructArray::new_empty_fields(2, None)), &[]);
    folder.fails(
        &format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"),
        &["without fields in column \"v\""],
    );
    write_column(&folder, Arc::new(IntervalYearMonthArray::from(vec![0, -1])), &[]);
    folder.fails(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"), &["negative intervals"]);
    let long = Decimal128Array::from(vec![0, 1 << 40]).with_precision_and_scale(5, 0).unwrap();
    write_column(&folder, Arc::new(long), &[]);
    folder.fails(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"), &["too large"]);
    write_column(&folder, Arc::new(Date64Array::from(vec![0, 1])), &["List(Date64)"]);
    folder.fails(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"), &["time of day"]);
}

#[test]
fn parquet_keeps_a_dictionarys_order_or_claims_none() {
    let sizes: ArrayRef = Arc::new(StringArray::from(vec!["S", "M", "L", "XL"]));
    let coded =
        |values| Arc::new(DictionaryArray::new(Int8Array::from(vec![Some(2), None, Some(0)]), values)) as _;
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from(vec![1, 2, 3])),
        coded(sizes.clone()),
        coded(Arc::new(Int32Array::from(vec![9, 8, 7]))),
    ];
    let field = |(name, values): (&str, &ArrayRef)| {
        Field::new(name, values.data_type().clone(), true).with_dict_is_ordered(true)
    };
    let fields: Vec<_> = ["id", "size", "rank"].into_iter().zip(&columns).map(field).collect();
    let (folder, batch) = (folder(), RecordBatch::try_new(Schema::new(fields).into(), columns).unwrap());
    write_stream(&folder, std::slice::from_ref(&batch));
    folder.ok(&format!("keyweld join l.arrows {KEEP_ALL} -o o.parquet"));
    let (found, metadata) = read_parquet(&folder, "o.parquet");
    assert_eq!(found, batch);
    assert_eq!(found.column(1).as_any_dictionary().values(), &sizes);
    assert_eq!([1, 2].map(|at| found.schema_ref().field(at).dict_is_ordered()), [Some(true), Some(false)]);
    let bounds = metadata.row_group(0).column(1).statistics().unwrap();
    assert_eq!((bounds.min_bytes_opt(), bounds.max_bytes_opt()), (Some(&b"L"[..]), Some(&b"S"[..])));
}

#[test]
fn text_is_exact_for_old_zone_offsets_and_unusual_decimals() {
    let folder = folder();
    let lines = format!("keyweld join l.arrows {KEEP_ALL} --select v --output-format jsonl");
    // In 1874, Paris was 9 minutes and 21 seconds ahead.
    let instants = TimestampSecondArray::from(vec![-3_000_000_000, 0]).with_timezone("Europe/Paris");
    write_column(&folder, Arc::new(instants), &[]);
    assert_eq!(
        folder.ok(&lines),
        "{\"v\":\"1874-12-07T18:40:00Z\"}\n{\"v\":\"1970-01-01T01:00:00+01:00\"}\n"
    );
    write_column(&folder, Arc::new(Int64Array::from(vec![0, -700])), &["Decimal128(5, -2)"]);
    assert_eq!(folder.ok(&lines), "{\"v\":0}\n{\"v\":-700}\n");
    let huge = Decimal128Array::from(vec![i128::MAX, i128::MIN]).with_precision_and_scale(38, 0).unwrap();
    write_column(&folder, Arc::new(huge), &[]);
    assert_eq!(folder.ok(&lines), format!("{{\"v\":{}}}\n{{\"v\":{}}}\n", i128::MAX, i128::MIN));
}

#[test]
fn arrow_output_holds_no_text_of_rows_that_were_left_out() {
    let folder = Folder::new(&[("r.csv", "id\n1\n")]);
    let texts: ArrayRef = Arc::new(StringViewArray::from(vec!["a long secret text", "a long public text"]));
    let nested: ArrayRef = Arc::new(StructArray::try_from(vec![("text", texts.clone())]).unwrap());
    for values in [texts, nested] {
        write_column(&folder, values, &[]);
        for output in ["o.arrow", "o.arrows"] {
            folder.ok(&format!("keyweld join l.arrows {KEEP_ALL} -o {output}"));
            assert_eq!(folder.ok(&format!("grep -aoE '(secret|public) text' {output}")), "public text\n");
        }
    }
}

#[test]
fn csv_columns_are_plain_text_in_parquet() {
    let folder = Folder::pair("id,v\n1,a\n", "id\n1\n");
    folder.join("--on id -o o.parquet");
    let schema = read_parquet(&folder, "o.parquet").0.schema();
    assert!(
        schema
            .fields()
            .iter()
            .all(|field| field.metadata().is_empty() && *field.data_type() == DataType::Utf8)
    );
}

#[test]
fn a_damaged_parquet_file_is_an_error_that_names_it() {
    let folder = folder();
    write_parquet(&folder, &random_columns(500), 200);
    let mut bytes = std::fs::read(folder.path("l.parquet")).unwrap();
    bytes[4..4000].fill(0xff);
    folder.write("l.parquet", bytes);
    folder.fails(&format!("keyweld join l.parquet {KEEP_ALL}"), &["cannot read l.parquet"]);
}

#[test]
fn rows_are_read_although_the_footer_counts_none() {
    let folder = folder();
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..43));
    write_parquet(&folder, &RecordBatch::try_from_iter([("id", ids)]).unwrap(), 40);
    let mut bytes = std::fs::read(folder.path("l.parquet")).unwrap();
    // In Thrift: the file's row count, doubled, and the start of its list of row groups.
    let count = bytes.windows(3).position(|field| field == [0x16, 2 * 43, 0x19]).unwrap();
    bytes[count + 1] = 0;
    folder.write("l.parquet", bytes);
    assert_eq!(read_parquet(&folder, "l.parquet").1.file_metadata().num_rows(), 0);
    assert_eq!(folder.ok(&format!("keyweld join l.parquet {KEEP_ALL} --select ''")), "rows\n43\n");
}

#[test]
fn a_parquet_schema_of_thousands_of_levels_is_refused() {
    let folder = folder();
    let file = File::create(folder.path("l.parquet")).unwrap();
    let write = || {
        let text = format!(
            "message m {{ {} required int32 id; {} }}",
            "required group g {".repeat(10_000),
            "}".repeat(10_000)
        );
        let schema = parquet::schema::parser::parse_message_type(&text).unwrap();
        parquet::file::writer::SerializedFileWriter::new(file, schema.into(), Arc::default())
            .unwrap()
            .close()
            .unwrap();
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(write).unwrap().join().unwrap();
    folder.fails(&format!("keyweld join l.parquet {KEEP_ALL}"), &["l.parquet", "128 levels"]);
}

#[test]
fn a_parquet_enum_is_text() {
    let folder = Folder::new(&[("r.csv", "id\nred\n")]);
    let message = "message m { required binary id (ENUM); repeated binary tags (ENUM); }";
    let schema = parquet::schema::parser::parse_message_type(message).unwrap();
    let file = File::create(folder.path("l.parquet")).unwrap();
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(file, schema.into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        let values = column.typed::<parquet::data_type::ByteArrayType>();
        values.write_batch(&["red".into(), "blue".into()], Some(&[1, 1]), Some(&[0, 0])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    let found = folder.ok("keyweld join l.parquet r.csv --on id --output-format jsonl");
    assert_eq!(found, "{\"id\":\"red\",\"tags\":[\"red\"]}\n");
}
