use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::{Float64Type, Int8Type, Int64Type};
use arrow_array::*;
use arrow_schema::Field;
use fastrand::Rng;

use super::*;
use crate::{Error, ErrorKind, Side, UNTYPED};

/// Named columns. Those whose name starts with `csv` are untyped.
struct Sample(Vec<(&'static str, ArrayRef)>);

macro_rules! table {
    ($($name:ident: $array:expr),* $(,)?) => { Sample(vec![$((stringify!($name), Arc::new($array) as ArrayRef)),*]) };
}

impl Sample {
    fn bind(&self, sql: &str) -> Result<Predicate> {
        Predicate::bind("condition", sql, &mut |parts| {
            let slot = self.0.iter().position(|(name, _)| Some(name) == parts.last());
            let slot = slot.ok_or_else(|| Error::invalid("no such column"))?;
            let (name, array) = &self.0[slot];
            let metadata = HashMap::from([(UNTYPED.into(), name.starts_with("csv").to_string())]);
            let field = Field::new(*name, array.data_type().clone(), true).with_metadata(metadata);
            Ok(Resolved { slot, field: Arc::new(field), side: Side::Left })
        })
    }

    fn test(&self, sql: &str) -> Result<Vec<bool>> {
        let slots: Vec<ArrayRef> = self.0.iter().map(|column| column.1.clone()).collect();
        let predicate = self.bind(sql)?;
        assert!(predicate.test(&Vec::from_iter(slots.iter().map(|slot| slot.slice(0, 0))), 0)?.is_empty());
        Ok(predicate.test(&slots, slots[0].len())?.iter().collect())
    }

    /// Each case is an expression and its value in each row: `T`, `F` or `-`.
    #[track_caller]
    fn check(&self, cases: &[(&str, &str)]) {
        for (sql, expected) in cases {
            let run = |sql: &str| self.test(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
            let rows = run(sql).into_iter().zip(run(&format!("NOT ({sql})")));
            let got: String = rows
                .map(|(yes, no)| {
                    if yes {
                        'T'
                    } else if no {
                        'F'
                    } else {
                        '-'
                    }
                })
                .collect();
            assert_eq!(got, *expected, "{sql}");
        }
    }

    #[track_caller]
    fn fails(&self, kind: ErrorKind, cases: &[(&str, &str)]) {
        for (sql, expected) in cases {
            let error = self.test(sql).expect_err(sql);
            assert!(
                error.to_string().contains(expected) && error.kind() == kind,
                "{:?}: {error}",
                error.kind()
            );
        }
    }
}

/// A row-at-a-time interpreter. Booleans are 0 and 1, and `Err` is an overflow or a division by zero.
type Oracle = Box<dyn Fn(&[Option<i64>]) -> Result<Option<i64>, ()>>;

fn random_number(random: &mut Rng, depth: u32) -> (String, Oracle) {
    let choice = random.u32(0..if depth == 0 { 3 } else { 8 });
    if choice < 2 {
        let column = random.usize(0..3);
        return (["a", "b", "c"][column].into(), Box::new(move |row| Ok(row[column])));
    }
    if choice == 2 {
        let value = random.i64(-2..3);
        return (format!("({value})"), Box::new(move |_| Ok(Some(value))));
    }
    let ((x, first), (y, second)) = (random_number(random, depth - 1), random_number(random, depth - 1));
    match choice {
        3 => (
            format!("COALESCE({x}, {y})"),
            Box::new(move |row| first(row)?.map_or_else(|| second(row), |v| Ok(Some(v)))),
        ),
        4 => {
            let (when, test) = random_test(random, depth - 1);
            let sql = format!("CASE WHEN ({when}) OR FALSE IS NULL THEN {x} ELSE {y} END");
            (sql, Box::new(move |row| if test(row)? == Some(1) { first(row) } else { second(row) }))
        }
        _ => {
            let op = random.usize(0..4);
            let apply = [i64::checked_add, i64::checked_sub, i64::checked_mul, i64::checked_div][op];
            let sql = format!("({x} {} {y})", ["+", "-", "*", "/"][op]);
            (
                sql,
                Box::new(move |row| {
                    first(row)?.zip(second(row)?).map(|(x, y)| apply(x, y).ok_or(())).transpose()
                }),
            )
        }
    }
}

fn random_test(random: &mut Rng, depth: u32) -> (String, Oracle) {
    if depth == 0 || random.bool() {
        let ((x, first), (y, second)) = (random_number(random, depth), random_number(random, depth));
        let op = random.usize(0..7);
        let holds = [i64::eq, i64::ne, i64::lt, i64::le, i64::gt, i64::ge, i64::ne][op];
        let sql = format!("{x} {} {y}", ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"][op]);
        return (
            sql,
            Box::new(move |row| {
                Ok(match (first(row)?, second(row)?) {
                    (x, y) if op == 6 => Some((x != y).into()),
                    (x, y) => x.zip(y).map(|(x, y)| holds(&x, &y).into()),
                })
            }),
        );
    }
    let ((x, first), (y, second)) = (random_test(random, depth - 1), random_test(random, depth - 1));
    let decides = random.i64(0..2);
    let sql = format!("(NOT ({x} {} {y}))", ["AND", "OR"][decides as usize]);
    (
        sql,
        Box::new(move |row| {
            Ok(match first(row)? {
                Some(x) if x == decides => Some(1 - x),
                x => second(row)?.filter(|&y| y == decides || x.is_some()).map(|y| 1 - y),
            })
        }),
    )
}

#[test]
fn random_expressions_agree_with_an_interpreter() {
    let mut random = Rng::with_seed(7);
    let mut failures = 0;
    for _ in 0..2000 {
        let mut value =
            || random.choice([None, Some(-1), Some(0), Some(1), Some(2), Some(3), Some(i64::MAX)]).unwrap();
        let rows: Vec<_> = (0..70).map(|_| [value(), value(), value().map(|small| small % 100)]).collect();
        let (sql, oracle) = random_test(&mut random, 3);
        let table = |rows: &[[Option<i64>; 3]]| {
            let column = |index: usize| rows.iter().map(move |row| row[index]);
            let c = Int8Array::from_iter(column(2).map(|value| value.map(|value| value as i8)));
            table!(a: Int64Array::from_iter(column(0)), b: Int64Array::from_iter(column(1)), c: c)
        };
        let (good, bad): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| oracle(row).is_ok());
        let shown =
            good.iter().map(|row| oracle(row).unwrap().map_or('-', |value| ['F', 'T'][value as usize]));
        table(&good).check(&[(&sql, &shown.collect::<String>())]);
        if let Some(row) = bad.first() {
            failures += 1;
            table(&[*row]).fails(ErrorKind::Data, &[(&sql, "condition, at position")]);
        }
    }
    assert!(failures > 100);
}

#[test]
fn numbers_compare_by_exact_value() {
    let big = (1i64 << 53) + 1;
    let table = table!(
        i: Int64Array::from(vec![-1, big, i64::MAX, 0]),
        u: UInt64Array::from(vec![u64::MAX, big as u64, 1 << 63, 0]),
        f: Float64Array::from(vec![-f64::NAN, big as f64, i64::MAX as f64, -0.0]),
        s: Float32Array::from(vec![f32::NAN, 0.1, f32::INFINITY, 0.0]),
        d: Decimal128Array::from(vec![-100, 255, 1, 0]).with_precision_and_scale(5, 2).unwrap(),
    );
    table.check(&[
        ("i < u", "TFTF"),
        ("u <= i", "FTFT"),
        ("i = f", "FFFT"),
        ("f < i", "FTFF"),
        ("u >= f", "FTTT"),
        ("f = s", "TFFT"),
        ("f < s", "FFTF"),
        ("s = 0.1", "FTFF"),
        ("i = d", "TFFT"),
        ("d > 2.549 AND d < 2.551", "FTFF"),
        ("i > -0.5", "FTTT"),
        ("u < 1e30 AND -1 < u", "TTTT"),
        ("i >= 9223372036854775807.5", "FFFF"),
        ("i > -9223372036854775808", "TTTT"),
        ("u + i > 0", "TTTF"),
        ("s > i * 0.5", "TFTF"),
        ("d / 3 = 0.85", "FTFF"),
        ("d * d + 1 = 7.5025", "FTFF"),
        ("ABS(d) = 1 OR -d = -2.55", "TTFF"),
        ("CAST(d AS INTEGER) = 3", "FTFF"),
        ("7 / 2 = 3 AND 7 % 4 = 3 AND 7.0 / 2 = 3.5 AND CAST(2.7e0 AS INT) = 3", "TTTT"),
    ]);
    table.fails(ErrorKind::Invalid, &[("f = d", "f (Float64) cannot be compared with d (Decimal128(5, 2))")]);
    table.fails(
        ErrorKind::Data,
        &[
            ("i + 1 > 0", "overflow"),
            ("1 < 2 AND 1 / f > 0", "position 11 (`1 / f > 0`): division by zero"),
            ("f * 1e300 > 0", "overflow"),
            ("1 % d = 0", "division by zero"),
            ("CAST(i AS INT) = 0", "CAST to Int32 failed"),
            ("CAST(f AS BIGINT) = 0", "CAST to Int64 failed"),
        ],
    );
}

#[test]
fn untyped_text_is_read_as_what_it_meets() {
    let table = table!(
        csv: StringViewArray::from(vec![Some("9.5"), Some("007"), Some("10"), None]),
        csv2: StringArray::from(vec!["9.5", "7", "A9", "2024-01-31 10:00"]),
        i: Int32Array::from(vec![9, 7, 11, 0]),
        f: Float64Array::from(vec![9.5, 7.0, 0.0, 0.0]),
    );
    table.check(&[
        ("csv > 9", "TFT-"),
        ("i >= csv", "FTT-"),
        ("csv = f", "TTF-"),
        ("csv = CAST(csv2 AS TEXT)", "TFF-"),
        ("csv = '7'", "FFF-"),
        ("csv * 2 = 19", "TFF-"),
        ("csv + 0 = f", "TTF-"),
        ("COALESCE(csv, 0) < 8", "FTFT"),
        ("csv IN (7, 9.5)", "TTF-"),
        ("csv2 NOT LIKE 'A%' AND i > 0 AND csv2 < 9", "FTFF"),
        ("i = 0 AND csv2 > DATE '2024-01-31'", "FFFT"),
        ("CASE WHEN i = 9 THEN CAST(csv AS DECIMAL) = CAST(csv2 AS DECIMAL(2, 1)) END", "T---"),
    ]);
    assert_eq!(table.test("csv2 > 1").unwrap_err().bad_value().unwrap().value, "A9");
    table.fails(
        ErrorKind::Data,
        &[("CAST(csv AS INT) = 1", "\"9.5\" is not a value that Int32 holds exactly")],
    );
    table.fails(
        ErrorKind::Invalid,
        &[
            ("left.csv < right.csv2", "CAST(left.csv AS DECIMAL) < CAST(right.csv2 AS DECIMAL)"),
            ("csv + csv2 = 1", "CAST(csv AS DECIMAL) + CAST(csv2 AS DECIMAL)"),
        ],
    );
}

#[test]
fn untyped_values_that_are_equal_numbers_never_count_as_different() {
    let table = table!(
        csv: StringArray::from(vec![Some("a"), Some("10.5"), Some("105"), None, Some("10.50")]),
        csv2: StringViewArray::from(vec!["b", "10.5", "1.05", "1", "1.05e1"]),
        i: Int32Array::from(vec![0, 0, 0, 0, 1]),
    );
    for sql in [
        "csv <> csv2",
        "csv != csv2",
        "NOT (csv = csv2)",
        "NOT (i = 1 AND csv = csv2)",
        "csv IS DISTINCT FROM csv2",
        "NOT csv IS NOT DISTINCT FROM csv2",
        "csv NOT IN ('x', csv2)",
        "(csv = csv2) IS NOT TRUE",
        "(csv = csv2) = FALSE",
        "NULLIF(csv, csv2) IS NOT NULL",
        "CASE WHEN csv = csv2 THEN FALSE ELSE TRUE END",
        "CASE csv WHEN csv2 THEN 0 ELSE 1 END = 1",
        "COALESCE(csv, '') <> COALESCE(csv2, '')",
    ] {
        table.fails(ErrorKind::Data, &[(sql, "\"10.50\" and \"1.05e1\" differ as text"), (sql, "--types")]);
    }
    assert_eq!(table.test("csv <> csv2").unwrap_err().bad_value().unwrap().value, "10.50");
    table.check(&[("i = 0 AND csv <> csv2", "TFT-F"), ("CAST(csv AS TEXT) <> csv2", "TFT-T")]);
    for sql in ["csv = csv2", "i > 1 OR (csv IN (csv2) AND csv IS NOT DISTINCT FROM csv2)"] {
        assert_eq!(table.test(sql).unwrap(), [false, true, false, false, false], "{sql}");
    }
    for (x, y, are_equal) in
        [("007", " 7", true), ("-0", "0.0", true), ("-1", "1", false), ("1e400", "1e401", false)]
    {
        let pair = table!(csv: StringArray::from(vec![x]), csv2: StringArray::from(vec![y]));
        assert_eq!(pair.test("csv <> csv2").is_err(), are_equal, "{x} {y}");
    }
}

#[test]
fn untyped_text_is_not_ordered_against_quoted_numbers_or_other_dates() {
    let table =
        table!(csv: StringArray::from(vec!["2024-06-15", "n/a"]), text: StringArray::from(vec!["9", "1"]));
    let numbers = ["10", "-1.5", "1e3", "1,5", "$1,000.00", "20240601"].map(|text| (text, "AS DECIMAL"));
    let dates =
        ["01.06.2024", "6/1/24 10:00", "2024/06/01", "2024-6-1", "06/2024", "1 Jun 2024", "June 1, 2024"];
    for (text, cast) in
        numbers.into_iter().chain(dates.map(|text| (text, "AS DATE"))).chain([("9:30", "AS TIME")])
    {
        for sql in
            ["csv >= ?", "? < csv", "csv BETWEEN '' AND ?", "csv < CASE text WHEN '1' THEN 'a' ELSE ? END"]
        {
            let sql = sql.replace('?', &format!("'{text}'"));
            table.fails(ErrorKind::Invalid, &[(&sql, cast), (&sql, "--types")]);
        }
    }
    table.check(&[
        ("csv >= '2024-06-01' AND csv < '2024-07' AND csv > '2024-06-01T10:00'", "TF"),
        ("csv > 'A10' AND csv > '09:30' AND csv > '555-1234' AND csv > 'May'", "FT"),
        ("text > '10' AND CAST(csv AS TEXT) > '10'", "TF"),
    ]);
    for value in ["15.06.2024", "45352", "20240615", " 2024-06-15", "2024-06-01T09:00"] {
        let mixed = table!(csv: StringArray::from(vec!["2024-06-15T09:00", "2023", value]));
        assert_eq!(mixed.test("csv >= '2024-06-01 10:00'").unwrap_err().bad_value().unwrap().value, value);
        mixed.check(&[(&format!("csv <> '{value}' AND '2024-06-01 10:00' < csv"), "TFF")]);
    }
}

#[test]
fn only_column_names_are_renamed() {
    let sql = "CASE é WHEN t.\"a\"\"b\" THEN abs(date) END::date -- c\n IN (hour, INTERVAL '1' hour, DATE 'x') OR `d` LIKE e";
    let rename = |parts: &[&str]| Ok::<_, Error>((parts != ["e"]).then(|| format!("<{}>", parts.join("|"))));
    assert_eq!(
        rename_columns("filter", sql, rename).unwrap(),
        "CASE <é> WHEN <t|a\"b> THEN abs(<date>) END::date -- c\n IN (<hour>, INTERVAL '1' hour, DATE 'x') OR <d> LIKE e"
    );
}

#[test]
fn dates_and_times() {
    let table = table!(
        date: Date32Array::from(vec![0, 30]),
        s: TimestampSecondArray::from(vec![3600, 253_402_300_799]),
        ns: TimestampNanosecondArray::from(vec![3_600_000_000_001, 0]),
        zoned: TimestampMillisecondArray::from(vec![0, 1]).with_timezone("Asia/Tokyo"),
        time: Time32SecondArray::from(vec![0, 60]),
    );
    table.check(&[
        ("s < ns", "TF"),
        ("date = '1970-01-31'", "FT"),
        ("date + 30 = DATE '1970-01-31' AND date - DATE '1969-12-31' = 1", "TF"),
        ("date + INTERVAL '1' MONTH = DATE '1970-02-28'", "FT"),
        ("date + INTERVAL 1 HOUR = s", "TF"),
        ("s + INTERVAL '0.5' SECOND = TIMESTAMP '1970-01-01 01:00:00.5'", "TF"),
        ("date = '1970-01-01' AND ABS(s - ns) BETWEEN INTERVAL '1 nanosecond' AND INTERVAL '1' DAY", "TF"),
        ("ns = TIMESTAMP '1970-01-01 01:00:00.000000001'", "TF"),
        ("zoned = TIMESTAMP WITH TIME ZONE '1970-01-01 01:00+01'", "TF"),
        ("zoned + INTERVAL '1' DAY > '1970-01-02T00:00Z'", "FT"),
        ("CAST(s AS DATE) = date AND date::TIMESTAMP < s", "TF"),
        ("time < TIME '00:00:00.5'", "TF"),
    ]);
    table.fails(
        ErrorKind::Invalid,
        &[
            ("zoned = s", "cannot be compared"),
            ("date = DATE '2024-02-30'", "\"2024-02-30\" is not a date"),
            ("date = 'soon'", "\"soon\" is not a date"),
            ("s + INTERVAL '1' > s", "expected an interval"),
        ],
    );
    table.fails(ErrorKind::Data, &[("s - ns > INTERVAL '1' DAY", "overflow")]);
}

#[test]
fn encodings_lists_and_nulls() {
    let table = table!(
        dictionary: DictionaryArray::<Int8Type>::from_iter([Some("x"), None, Some("y")]),
        text: LargeStringArray::from(vec![Some("x"), None, Some("z")]),
        nothing: NullArray::new(3),
        integers: ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(0), None]), None, Some(vec![Some(1)])]),
        floats: ListArray::from_iter_primitive::<Float64Type, _, _>([Some(vec![Some(-0.0), None]), None, Some(vec![Some(1.5)])]),
    );
    table.check(&[
        ("dictionary < text", "F-T"),
        ("dictionary IS NOT DISTINCT FROM text AND text IS NULL", "FTF"),
        ("COALESCE(nothing, dictionary, text, 'none') = 'none'", "FTF"),
        ("CASE dictionary WHEN 'x' THEN 1 WHEN 'y' THEN 2.5 END > 2", "F-T"),
        ("NULLIF(text, 'x') IS NULL", "TTF"),
        ("nothing = 1 OR nothing + 1 > 0 OR nothing", "---"),
        ("nothing IS NULL AND nothing IS NOT TRUE", "TTT"),
        ("floats = integers", "T-F"),
        ("text NOT IN ('x', NULL)", "F--"),
    ]);
}

#[test]
fn long_lists_agree_with_short_ones() {
    let table = table!(
        i: Int16Array::from(vec![Some(-3), Some(4), Some(0), None]),
        f: Float64Array::from(vec![Some(-3.0), Some(4.0), Some(-0.0), None]),
        csv: StringArray::from(vec![Some("-3.0"), Some("3.5"), Some("00"), None]),
    );
    let list = Vec::from_iter((0..10_000).map(|item| (item * -3).to_string())).join(", ");
    for column in ["i", "f", "csv"] {
        table.check(&[
            (&format!("{column} IN ({list}, 4.5)"), "TFT-"),
            (&format!("{column} IN ({list}, NULL)"), "T-T-"),
        ]);
    }
    table.check(&[(&format!("csv IN ('{}', '00')", list.replace(", ", "', '")), "FFT-")]);
}

#[test]
fn like_agrees_with_backtracking() {
    fn matches(text: &[char], pattern: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['%', rest @ ..] => (0..=text.len()).any(|skip| matches(&text[skip..], rest)),
            ['_', rest @ ..] => !text.is_empty() && matches(&text[1..], rest),
            ['!', letter, rest @ ..] | [letter, rest @ ..] => {
                text.first() == Some(letter) && matches(&text[1..], rest)
            }
        }
    }
    let mut random = Rng::with_seed(3);
    let mut words = |letters: &str| -> Vec<Vec<char>> {
        let letters = Vec::from_iter(letters.chars());
        (0..20_000)
            .map(|_| (0..random.usize(0..6)).map(|_| letters[random.usize(..letters.len())]).collect())
            .collect()
    };
    let (texts, patterns) = (words("aaé%\\"), words("aé%%_!\\"));
    let column = |words: &[Vec<char>]| StringArray::from_iter_values(words.iter().map(String::from_iter));
    let expected = Vec::from_iter(texts.iter().zip(&patterns).map(|(text, pattern)| matches(text, pattern)));
    let table = table!(t: column(&texts), p: column(&patterns));
    assert_eq!(table.test("t LIKE p ESCAPE '!' AND 'É\\' ILIKE 'é\\'").unwrap(), expected);
}

#[test]
fn bad_expressions_are_refused_with_position_and_cause() {
    table!(a: Int64Array::from(vec![1])).fails(
        ErrorKind::Invalid,
        &[
            ("a > 1 AND nope = 2", "condition, at position 11 (`nope = 2`): no such column"),
            ("a >\n 'x", "line 2, position 2"),
            ("a >", "position 4 (the end): expected an expression"),
            ("", "expected an expression"),
            ("a > 1; b", "position 6 (`; b`): expected an operator or the end"),
            ("a + 1", "expected true or false"),
            ("a = '1'", "a (Int64) cannot be compared with Utf8"),
            ("a LIKE 'x'", "LIKE needs text"),
            ("colesce(a, 1) = 1", "did you mean \"COALESCE\""),
            ("CAST(a AS INTEGR) = 1", "did you mean \"INTEGER\""),
            ("CAST(a AS DECIMAL(99, 1)) = 1", "precision"),
            ("a IN (SELECT 1)", "expected"),
        ],
    );
}

#[test]
fn a_decimal_becomes_the_nearest_float() {
    let texts = Vec::from_iter((1..500).map(|step| format!("{}.{:03}", step * 7919, step)));
    let texts: ArrayRef = Arc::new(StringArray::from(texts));
    for scale in [3, 18, 30] {
        let decimals = arrow_cast::cast(&texts, &arrow_schema::DataType::Decimal128(38, scale)).unwrap();
        let table = Sample(vec![("exact", decimals), ("text", texts.clone())]);
        for to in ["DOUBLE", "REAL"] {
            table.check(&[(&format!("CAST(exact AS {to}) = CAST(text AS {to})"), &"T".repeat(texts.len()))]);
        }
    }
}

#[test]
fn a_decimal_keeps_digits_beyond_those_of_its_type() {
    let huge = Decimal128Array::from(vec![i128::MAX]).with_precision_and_scale(38, 0).unwrap();
    table!(huge: huge).check(&[
        (&format!("CAST(huge AS TEXT) = '{}'", i128::MAX), "T"),
        ("CAST(huge AS DOUBLE) > 1e38", "T"),
    ]);
}

#[test]
fn nothing_wraps_inside_arrow() {
    let table = table!(csv: StringArray::from(vec!["12.5"]), day: Date32Array::from(vec![0]));
    table.check(&[("CAST(CAST(csv AS DECIMAL(76, 1)) AS DECIMAL(76, 70)) = 12.5", "T")]);
    table.fails(
        ErrorKind::Data,
        &[
            ("CAST(CAST(csv AS DECIMAL(76, 1)) AS DECIMAL(76, 76)) > 0", "CAST"),
            ("CAST(CAST(csv AS DECIMAL(3, 1)) AS DECIMAL(3, 2)) > 0", "out of range"),
            ("day - INTERVAL '-2147483648' MONTH > day", "overflow"),
        ],
    );
    table.fails(ErrorKind::Invalid, &[("CAST(csv AS DECIMAL(5, -76)) > 0", "below -50")]);
}

#[test]
fn size_and_nesting_have_limits() {
    let checks = || {
        let table = table!(a: Int64Array::from(vec![1]));
        let nested =
            |open: &str, close: &str, depth| format!("{}a = 1{}", open.repeat(depth), close.repeat(depth));
        table.check(&[
            (&format!("{}a = 1", "a = 0 OR ".repeat(2000)), "T"),
            (&format!("{}a = 191", "a + ".repeat(190)), "T"),
            (&nested("(", ")", 95), "T"),
            (&nested("CASE WHEN a = 1 THEN ", " END", 95), "T"),
        ]);
        table.fails(
            ErrorKind::Invalid,
            &[
                (&nested("1+", "", 100_000), "at most 5000 operators"),
                (&nested("1+", "", 4_990), "at most 200 operators"),
                (&nested("(", ")", 100_000), "nested at most 100"),
                (&nested("NOT ", "", 1000), "nested at most 100"),
                (&nested("COALESCE(", ")", 1000), "nested at most 100"),
                (&nested("CAST(", "", 60), "expected"),
                (&nested("CASE ", "", 60), "expected"),
                (&nested("a.", "(", 1000), "nested at most 100"),
                (&nested("a.", "", 60).replace("= 1", "(,"), "expected"),
                (&nested("a.a(", "", 40), "expected"),
                (&nested("a.(", "", 40), "expected"),
                (&nested("INTERVAL ", "", 100_000), "expected"),
                (&nested("ARRAY<", "", 4000), "at most 200 operators"),
                (
                    &nested("(", " BETWEEN TRUE AND TRUE)", 40).replace("a = 1", "(a = 1)"),
                    "operations for each row",
                ),
            ],
        );
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(checks).unwrap().join().unwrap();
}

#[test]
fn the_examples_in_the_manual_are_true() {
    let blocks = include_str!("../../docs/expressions.md").split("```sql\n").skip(1);
    let examples = Vec::from_iter(blocks.flat_map(|block| block.lines().take_while(|line| *line != "```")));
    assert!(examples.len() > 10);
    let refusal = table!(n: Int64Array::from(vec![0])).test("left.n > 0 AND right.n = 'x'").unwrap_err();
    assert!(
        include_str!("../../docs/expressions.md").contains(&format!("```text\n{refusal}\n```")),
        "{refusal}"
    );
    let table = table!(qty: Int32Array::from(vec![0]), csv: StringArray::from(vec!["9.5"]));
    table.check(&Vec::from_iter(examples.into_iter().map(|example| (example, "T"))));
}
