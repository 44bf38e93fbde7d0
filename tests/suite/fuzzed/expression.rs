//! Any expression over the extremes of every type.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, make_array, new_null_array};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Schema};
use keyweld::{ErrorKind, JoinKind, Options, UNTYPED};

use super::{Choices, unless};
use crate::support::{drain, table};

const ROWS: usize = 6;

fn texts(values: [&str; ROWS - 1]) -> ArrayRef {
    Arc::new(values.map(Some).into_iter().chain([None]).collect::<StringArray>())
}

/// The least and the greatest number that the storage of `data_type` holds, and some small ones.
fn extremes(data_type: &DataType) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let value = |low: u8, middle: u8, high: u8| {
        let mut bytes = vec![middle; width];
        (bytes[width - 1], bytes[0]) = (high, if width == 1 { low ^ middle ^ high } else { low });
        bytes
    };
    let values =
        [value(0, 0, 0), value(3, 0, 0), value(255, 255, 255), value(255, 255, 127), value(0, 0, 128)];
    let bytes = arrow_buffer::Buffer::from_slice_ref([values.concat(), value(0, 0, 128)].concat());
    let data = arrow_data::ArrayData::builder(data_type.clone()).len(ROWS).add_buffer(bytes);
    make_array(data.nulls(texts([""; ROWS - 1]).nulls().cloned()).build().unwrap())
}

/// Each type has a column that is called `c` and its place. The untyped ones are added for each input.
static COLUMNS: LazyLock<Vec<ArrayRef>> = LazyLock::new(|| {
    let parse = |types: &'static str| types.split(';').map(|name| name.trim().parse::<DataType>().unwrap());
    let primitives = r#"Int8; Int32; Int64; UInt8; UInt64; Float16; Float32; Float64; Decimal32(9, 2); Decimal64(18, 0);
        Decimal128(38, 38); Decimal128(10, -5); Decimal256(76, 10); Date32; Date64; Time32(s); Time64(ns); Timestamp(s);
        Timestamp(ns); Timestamp(ms, "Europe/Oslo"); Timestamp(us, "nowhere"); Duration(s); Duration(ns);
        Interval(YearMonth); Interval(DayTime); Interval(MonthDayNano)"#;
    let small: ArrayRef =
        Arc::new(Int64Array::from(vec![Some(0), Some(1), Some(-2), Some(7), Some(100), None]));
    let of_numbers = "Int64; Float64; Decimal128(20, 2); Boolean; Date32; Timestamp(us); Duration(ms); \
        Dictionary(Int8, Int64); List(Int64); FixedSizeList(1 x Float64)";
    let words = texts(["", "1", "é%_", "2024-01-31", "more than twelve bytes"]);
    let of_words = "Utf8; LargeUtf8; Utf8View; Binary; Dictionary(UInt8, Utf8); List(Utf8)";
    let runs =
        words.as_string::<i32>().iter().collect::<arrow_array::RunArray<arrow_array::types::Int16Type>>();
    let record = arrow_array::StructArray::from(crate::support::batch([("n", small.clone())]));
    (parse(primitives).map(|of| extremes(&of)))
        .chain(parse(of_numbers).map(|of| cast(&small, &of).unwrap()))
        .chain(parse(of_words).map(|of| cast(&words, &of).unwrap()))
        .chain(parse("Null; FixedSizeBinary(2)").map(|of| new_null_array(&of, ROWS)))
        .chain([Arc::new(runs) as ArrayRef, Arc::new(record)])
        .collect()
});

fn rows_with(cell: &str) -> RecordBatch {
    let field = |name: String, column: &ArrayRef| Field::new(name, column.data_type().clone(), true);
    let typed =
        COLUMNS.iter().enumerate().map(|(at, column)| (field(format!("c{at}"), column), column.clone()));
    let untyped = [("csv", texts([cell; ROWS - 1])), ("digits", texts(["0", "1", "-2.5", "1e30", " 007"]))];
    let untyped = untyped.map(|(name, column)| {
        (field(name.into(), &column).with_metadata([(UNTYPED.into(), "true".into())].into()), column)
    });
    let (fields, columns): (Vec<_>, _) = typed.chain(untyped).unzip();
    RecordBatch::try_new(Schema::new(fields).into(), columns).unwrap()
}

/// In these, `$` is a value, `?` a test and `@` a type.
const TESTS: &str = "$ = $; $ < $; $ IS NULL; $ >= $; $ IS DISTINCT FROM $; $ BETWEEN $ AND $; $ IN ($, $); $ LIKE $; \
    $ NOT ILIKE $ ESCAPE '%'; (?) AND (?); (?) OR (?); NOT (?); $ IS NOT TRUE; $ IN (1,2,3,4,5,6,7,8,9,0,1,2,3,4,5,6,$); \
    $ IN (NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,$,$)";
const OPERATIONS: &str = "($ + $); ($ - $); ($ * $); ($ / $); ($ % $); (- $); ABS($); CAST($ AS @); CAST($ AS @); \
    COALESCE($, $); NULLIF($, $); CASE WHEN ? THEN $ ELSE $ END; CASE $ WHEN $ THEN $ END; (?)";
const LITERALS: &str = "0; -1; 2; 0.5; 1e308; NULL; TRUE; csv; digits; 9223372036854775807; 18446744073709551615; ''; 'a%'; \
    0.00000000000000000000000000000000000000001; 100000000000000000000000000000000000000000000000000; '2024-01-31'; \
    DATE '9999-12-31'; TIME '23:59'; TIMESTAMP '2262-04-11 23:47:16.854775807'; TIMESTAMP '0001-01-01 00:00Z'; \
    INTERVAL '1' DAY; INTERVAL '-2147483648' MONTH; INTERVAL '1 month 1 nanosecond'; INTERVAL '2000000' HOUR";
const TYPES: &str = "BOOLEAN; TINYINT; BIGINT; UBIGINT; REAL; DOUBLE; DECIMAL; DECIMAL(3, 1); DECIMAL(76, 76); \
    DECIMAL(38, -20); TEXT; DATE; TIME; TIMESTAMP(0); TIMESTAMP(9); TIMESTAMPTZ";

/// One of `forms`, with its blanks filled in.
fn compose(forms: &str, choices: &mut Choices, depth: usize) -> String {
    let form = choices.pick(&Vec::from_iter(forms.split("; ")));
    let fill = |letter| match letter {
        '?' => compose(TESTS, choices, depth + 1),
        '@' => compose(TYPES, choices, depth),
        '$' => match choices.byte() {
            192.. if depth < 8 => compose(OPERATIONS, choices, depth + 1),
            144.. => compose(LITERALS, choices, depth),
            column => format!("c{}", usize::from(column) % COLUMNS.len()),
        },
        other => other.into(),
    };
    form.chars().map(fill).collect()
}

/// The rows that pass `filter`: `None` if it is refused, and `Some(None)` if it fails on one.
fn passing(rows: &RecordBatch, filter: &str, morsel_rows: Option<usize>) -> Option<Option<Vec<u64>>> {
    let mut options = Options {
        how: JoinKind::Cross,
        filter: Some(filter.into()),
        select: Some(vec!["left_row".into()]),
        row_numbers: true,
        ordered: true,
        threads: Some(1),
        batch_rows: morsel_rows,
        ..Options::default()
    };
    options.stress.morsel_rows = morsel_rows;
    let mut joined = unless(ErrorKind::Invalid, keyweld::join(rows.clone(), table("one 1"), &options))?;
    let numbers = |batch: &RecordBatch| batch.column(0).as_primitive::<UInt64Type>().values().to_vec();
    Some(
        unless(ErrorKind::Data, drain(&mut joined)).map(|batches| batches.iter().flat_map(numbers).collect()),
    )
}

/// The bytes are an expression, or a zero and the choices that compose one. After a 255 comes the text of `csv`.
pub fn expression(bytes: &[u8]) -> bool {
    let mut parts = bytes.splitn(2, |&byte| byte == 255);
    let sql = match parts.next().unwrap_or_default() {
        [0, choices @ ..] => compose(TESTS, &mut Choices(choices.iter()), 0),
        text => String::from_utf8_lossy(text).into(),
    };
    let rows = rows_with(&String::from_utf8_lossy(parts.next().unwrap_or(b"9.5")));
    let _shown = ShowOnPanic(&sql);
    let Some(together) = passing(&rows, &sql, None) else { return false };
    assert_eq!(passing(&rows, &sql, Some(1)), Some(together.clone()), "one row at a time differs");
    let others = [format!("NOT ({sql}\n)"), format!("(NOT ({sql}\n)) IS NULL")];
    let others = others.map(|filter| passing(&rows, &filter, None).flatten());
    if let (Some(trues), [Some(falses), Some(nulls)]) = (together, others) {
        let mut all = [trues, falses, nulls].concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..ROWS as u64), "a row is not just one of true, false and NULL");
    }
    true
}

struct ShowOnPanic<'a>(&'a str);

impl Drop for ShowOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the expression: {}", self.0);
        }
    }
}
