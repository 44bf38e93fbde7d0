//! Refuses comparisons of untyped text whose result as text is unlikely to be what was meant.

use super::node::{Node, Rows, Typing};
use crate::types::{self, texts};
use crate::{BadValue, Error, Result};

const GIVE_A_TYPE: &str = "or give the column a type (--types on the command line)";
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Refuses `operator`, which is `<`, arithmetic or the like, between two untyped columns.
pub(super) fn check_not_both(a: &Node, operator: &str, b: &Node) -> Result<()> {
    if !(a.is_untyped() && b.is_untyped()) {
        return Ok(());
    }
    Err(a.position.invalid(format!(
        "both sides of {operator} are untyped text, in which 9 comes after 10; {}",
        cast_advice(a, operator, b)
    )))
}

/// Refuses an order between untyped text and a quoted number, or a quoted date or time that is not ISO 8601.
pub(super) fn check_order(column: &Node, literal: &Node) -> Result<()> {
    let (true, Typing::Quoted(literals)) = (column.is_untyped(), &literal.typing) else { return Ok(()) };
    let name = name_of(column);
    for text in literals.iter().map(|text| text.trim()) {
        let (kind, sql_type, form) = match text {
            _ if is_other_date(text) => ("date", "DATE", "DATE '2024-01-31'"),
            _ if is_number(text) => ("number", "DECIMAL", "a number without quotes"),
            _ if is_unpadded_time(text) => ("time", "TIME", "TIME '09:30'"),
            _ => continue,
        };
        return Err(column.position.invalid(format!(
            "{name} is untyped text and {text:?} looks like a {kind}, but text is not ordered as {kind}s are; \
             compare CAST({name} AS {sql_type}) with {form}, {GIVE_A_TYPE}; CAST({name} AS TEXT) is ordered as text"
        )));
    }
    Ok(())
}

/// `compared`, an order between `column` and `literal`. If the literal is an ISO date and the column is untyped,
/// it fails on a value that is a date in another form, or a number such as a spreadsheet's count of days.
pub(super) fn with_date_check(compared: Node, column: &Node, literal: &Node) -> Node {
    let (true, Typing::Quoted(literals)) = (column.is_untyped(), &literal.typing) else { return compared };
    let Some(date) = literals.iter().find(|text| is_iso_date(text)).cloned() else { return compared };
    let input = column.clone();
    with_check(compared, &[column], move |rows| {
        let values = rows.guard(input.array(rows)?)?;
        let Some(value) = texts(&values).flatten().find(|value| is_in_other_form(value, &date)) else {
            return Ok(());
        };
        let name = name_of(&input);
        let cause = format!(
            "{value:?} is not written as {date:?} is, so their order as text means nothing; write \
             CAST({name} AS TIMESTAMP) or CAST({name} AS TEXT), {GIVE_A_TYPE}"
        );
        Err(bad_value(&input, value, &cause))
    })
}

/// `compared`, which is `a = b` or `a <> b`. If both are untyped, it fails where they differ as `10.50` and `10.5` do.
pub(super) fn with_number_check(compared: Node, a: &Node, b: &Node) -> Node {
    if !(a.is_untyped() && b.is_untyped()) {
        return compared;
    }
    let (first, second) = (a.clone(), b.clone());
    with_check(compared, &[a, b], move |rows| {
        let (xs, ys) = (rows.guard(first.array(rows)?)?, second.array(rows)?);
        let mut pairs = texts(&xs).zip(texts(&ys)).filter_map(|(x, y)| x.zip(y));
        let Some((x, y)) = pairs.find(|(x, y)| x != y && types::are_equal_numbers(x, y)) else {
            return Ok(());
        };
        let advice = cast_advice(&first, "<>", &second);
        let cause = format!("{x:?} and {y:?} differ as text, but are equal numbers; {advice}");
        Err(match first.typing {
            Typing::Untyped(Some(_)) => bad_value(&first, x, &cause),
            _ => bad_value(&second, y, &cause),
        })
    })
}

/// `node`, after `check` has passed. `inputs` are what the check evaluates.
fn with_check(
    node: Node,
    inputs: &[&Node],
    check: impl Fn(&Rows) -> Result<()> + Send + Sync + 'static,
) -> Node {
    let checked = node.clone();
    let evaluate = move |rows: &Rows| check(rows).and_then(|()| checked.array(rows));
    Node::computed(&[&[&node], inputs].concat(), node.data_type.clone(), evaluate).fallible()
}

fn name_of(node: &Node) -> &str {
    node.name.as_deref().unwrap_or("...")
}

fn cast_advice(a: &Node, operator: &str, b: &Node) -> String {
    let (x, y) = (name_of(a), name_of(b));
    format!(
        "say what they are, as in CAST({x} AS DECIMAL) {operator} CAST({y} AS DECIMAL), or with DATE, TIMESTAMP \
         or TEXT, {GIVE_A_TYPE}"
    )
}

fn bad_value(node: &Node, value: &str, cause: &str) -> Error {
    let error = node.position.data(cause);
    let Typing::Untyped(Some((side, column))) = &node.typing else { return error };
    Error::about(BadValue { side: *side, column: column.clone(), value: value.into() }, error.to_string())
}

/// As programs write one, or as people do: `1,5`, `1 000`, `$5`, `5%`.
fn is_number(text: &str) -> bool {
    let digits = text.trim_matches(['+', '-', '$', '€', '£', '¥', '%', ' ']);
    digits.contains(|letter: char| letter.is_ascii_digit())
        && (digits.parse::<f64>().is_ok() || digits.bytes().all(|byte| b"0123456789.,' ".contains(&byte)))
}

/// Whether `text` starts as `pattern` does, in which `0` is any digit.
fn starts_like(text: &str, pattern: &str) -> bool {
    let masked = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    masked.take(pattern.len()).eq(pattern.bytes())
}

fn is_iso_date(text: &str) -> bool {
    starts_like(text, "0000-00-00") || (text.len() == 7 && starts_like(text, "0000-00"))
}

/// Whether `value` may be a date, but is not ordered as one against the text `iso_date`.
fn is_in_other_form(value: &str, iso_date: &str) -> bool {
    const DAY_BYTES: usize = "2024-01-31".len();
    if is_iso_date(value) {
        // On the same day, a `T` before one time and a space before the other would decide.
        let [a, b] = [value, iso_date].map(|text| text.as_bytes().get(..=DAY_BYTES)?.split_last());
        return a.zip(b).is_some_and(|(a, b)| a.1 == b.1 && a.0 != b.0);
    }
    let is_year = value.len() == 4 && starts_like(value, "0000");
    let has_leading_space = is_iso_date(value.trim_start());
    has_leading_space || is_other_date(value.trim()) || (is_number(value) && !is_year)
}

fn is_unpadded_time(text: &str) -> bool {
    starts_like(text, "0:00")
}

/// Such as `01.06.2024`, `6/1/24 10:00`, `2024-6-1`, `06/2024` or `1 Jun 2024`.
fn is_other_date(text: &str) -> bool {
    if is_iso_date(text) {
        return false;
    }
    let date = text.split([' ', 'T']).next().unwrap_or(text);
    let is_numeric = date.bytes().all(|byte| b"0123456789./-".contains(&byte))
        && match Vec::from_iter(date.split(['.', '/', '-']).map(str::len))[..] {
            [1 | 2, 1 | 2, 2 | 4] | [4, 1 | 2, 1 | 2] => true,
            [1 | 2, 4] | [4, 1 | 2] => !date.contains('.'),
            _ => false,
        };
    let is_month = |word: &str| {
        let starts =
            |month: &&str| month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        word.len() >= 3 && MONTHS.iter().any(starts)
    };
    is_numeric
        || (text.contains(|letter: char| letter.is_ascii_digit())
            && text.split(|letter: char| !letter.is_alphabetic()).any(is_month))
}
