//! Numbers, text, and typed literals such as `DATE '2024-01-31'`.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, IntervalMonthDayNanoArray, StringArray};
use arrow_schema::{DataType, TimeUnit};
use sqlparser::ast::{self, Interval, Value};

use super::cast::{cast, target};
use super::node::{Node, Rows, Typing};
use super::position::Position;
use crate::{Error, Result, types};

fn text(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

pub(super) fn plain(value: &Value, position: &Position) -> Result<Node> {
    match value {
        Value::Null => Ok(Node::null(&DataType::Null, position)),
        Value::Boolean(value) => Ok(Node::constant(Arc::new(BooleanArray::from(vec![*value])), position)),
        Value::Number(written, _) => number(written, position),
        Value::SingleQuotedString(written) => {
            Ok(Node::constant(text(written), position).with_typing(Typing::Quoted(vec![written.clone()])))
        }
        _ => Err(position.invalid("this kind of literal is not supported")),
    }
}

/// An integer, a decimal or, with an exponent, a float.
pub(super) fn number(written: &str, position: &Position) -> Result<Node> {
    let digits = written.bytes().filter(u8::is_ascii_digit).count();
    let scale = written.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let data_type = match digits {
        _ if written.contains(['e', 'E']) => DataType::Float64,
        _ if written.parse::<i64>().is_ok() => DataType::Int64,
        _ if written.parse::<u64>().is_ok() => DataType::UInt64,
        ..=38 => DataType::Decimal128(digits as u8, scale as i8),
        39..=76 => DataType::Decimal256(digits as u8, scale as i8),
        _ => return Err(position.invalid("a number may have at most 76 digits")),
    };
    Ok(cast_literal(&Node::constant(text(written), position), &data_type)?
        .with_typing(Typing::Number(written.into())))
}

/// A cast of a literal, whose failure is a fault of the expression.
fn cast_literal(literal: &Node, to: &DataType) -> Result<Node> {
    let value = cast(literal, to)?.array(&Rows::all(&[], 1));
    Ok(Node::constant(value.map_err(|error| Error::invalid(error.to_string()))?, &literal.position))
}

pub(super) fn typed(literal: &Node, data_type: &ast::DataType) -> Result<Node> {
    let to = target(data_type, literal)?;
    let read = cast_literal(literal, &to);
    let DataType::Timestamp(unit, zone) = to else { return read };
    // A timestamp keeps the digits and the zone that it is written with.
    let utc = Some("+00:00".into());
    let others = [(TimeUnit::Nanosecond, zone), (unit, utc.clone()), (TimeUnit::Nanosecond, utc)];
    read.or_else(|error| {
        others
            .into_iter()
            .find_map(|(unit, zone)| cast_literal(literal, &DataType::Timestamp(unit, zone)).ok())
            .ok_or(error)
    })
}

/// `INTERVAL '2' HOUR` or `INTERVAL '1 month 2 days'`, where `amount` is the literal.
pub(super) fn interval(amount: &Node, interval: &Interval) -> Result<Node> {
    let written = match (&amount.typing, amount.value()) {
        (Typing::Number(written), _) => Some(written.as_str()),
        (Typing::Quoted(_), Some(value)) => types::texts(value).next().flatten(),
        _ => None,
    };
    let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let words = written.map(|written| format!("{written} {unit}")).filter(|_| interval.last_field.is_none());
    let value = words.and_then(|words| types::read_interval(words.trim())).ok_or_else(|| {
        amount.position.invalid("expected an interval such as INTERVAL '2' HOUR or INTERVAL '1 month 2 days'")
    })?;
    Ok(Node::constant(Arc::new(IntervalMonthDayNanoArray::from(vec![value])), &amount.position))
}
