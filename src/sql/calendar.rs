//! Arithmetic on dates, timestamps and durations. Arrow's kernels cut a result to the unit of their
//! first operand, so that is first made fine enough.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use arrow_array::{Array, DurationSecondArray, Int64Array};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{DataType, IntervalUnit, TimeUnit};

use super::arithmetic::{Arithmetic, checked, negate};
use super::cast::{cast, widened};
use super::node::Node;
use crate::Result;
use crate::types::{self, Class};

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// `None` if the operator does not apply.
pub(super) fn apply(a: &Node, op: Arithmetic, b: &Node) -> Result<Option<Node>> {
    use Arithmetic::{Add, Multiply, Subtract};
    use Class::{Date, Duration, Integer, Interval, Timestamp};
    let (a, b) = (&as_duration_beside(a, b), &as_duration_beside(b, a));
    let days = |date: &Node| reinterpreted(&widened(date, &DataType::Date32), &DataType::Int32);
    Ok(match (a.class(), op, b.class()) {
        (Integer | Duration | Interval(_), Add, Date | Timestamp { .. }) => return apply(b, op, a),
        (Integer, Multiply, Duration | Interval(_)) => return apply(b, op, a),
        (Date, Subtract, Date) => super::arithmetic::apply(&days(a), op, &days(b)).ok(),
        (Date, Add | Subtract, Integer) => checked(&days(a), op, &widened(b, &DataType::Int32))
            .map(|days| reinterpreted(&days, &DataType::Date32)),
        (Date, Add, Interval(_)) if finest_unit(b).is_none() => checked(a, op, b),
        // Arrow negates the months without a check.
        (Date, Subtract, Interval(_)) if finest_unit(b).is_none() => checked(a, Add, &negate(b)?),
        (Date, Add | Subtract, Interval(_) | Duration) => {
            return apply(&cast(a, &DataType::Timestamp(TimeUnit::Millisecond, None))?, op, b);
        }
        (Timestamp { .. }, Add | Subtract, Interval(_) | Duration) => shifted(a, op, b),
        (Timestamp { .. }, Subtract, Timestamp { .. }) | (Duration, Add | Subtract, Duration) => {
            types::common_supertype(&a.data_type, &b.data_type)
                .and_then(|to| checked(&widened(a, &to), op, &widened(b, &to)))
        }
        (Duration, Multiply, Integer) => {
            checked(&reinterpreted(a, &DataType::Int64), op, &widened(b, &DataType::Int64))
                .map(|product| reinterpreted(&product, &a.data_type))
        }
        (Interval(_), Multiply, Integer) => checked(a, op, &widened(b, &DataType::Int64)),
        (Interval(_), Add | Subtract, Interval(_)) => checked(a, op, b),
        _ => None,
    })
}

fn shifted(timestamp: &Node, op: Arithmetic, by: &Node) -> Option<Node> {
    let DataType::Timestamp(own, zone) = &timestamp.data_type else { return None };
    // A plain sum is many times faster than the calendar, but in a zone a day may not have 24 hours.
    let is_plain = literal(by).is_some_and(|interval| zone.is_none() || interval.days == 0);
    let by = if is_plain { as_duration(by).unwrap_or_else(|| by.clone()) } else { by.clone() };
    let unit = finest_unit(&by).map_or(*own, |unit| unit.max(*own));
    let by = if by.class() == Class::Duration { widened(&by, &DataType::Duration(unit)) } else { by };
    checked(&widened(timestamp, &DataType::Timestamp(unit, zone.clone())), op, &by)
}

/// The same bits in another type.
fn reinterpreted(node: &Node, to: &DataType) -> Node {
    let target = to.clone();
    node.try_map(to.clone(), move |array, _| types::reinterpret(array, target.clone()))
}

fn literal(node: &Node) -> Option<IntervalMonthDayNano> {
    let value = node.value()?.as_primitive_opt::<IntervalMonthDayNanoType>()?;
    value.is_valid(0).then(|| value.value(0))
}

/// The coarsest unit of which `nanos` is a whole number, and that number.
fn in_coarsest_unit(nanos: i128) -> (TimeUnit, i128) {
    let units = [
        (TimeUnit::Second, 1_000_000_000),
        (TimeUnit::Millisecond, 1_000_000),
        (TimeUnit::Microsecond, 1_000),
    ];
    let (unit, size) =
        units.into_iter().find(|(_, size)| nanos % size == 0).unwrap_or((TimeUnit::Nanosecond, 1));
    (unit, nanos / size)
}

/// The unit that the part of an interval or duration below a day needs. `None` if there is no such part.
fn finest_unit(length: &Node) -> Option<TimeUnit> {
    match (&length.data_type, literal(length)) {
        (_, Some(interval)) => {
            (interval.nanoseconds != 0).then(|| in_coarsest_unit(interval.nanoseconds.into()).0)
        }
        (DataType::Duration(unit), _) => Some(*unit),
        (DataType::Interval(IntervalUnit::DayTime), _) => Some(TimeUnit::Millisecond),
        (DataType::Interval(IntervalUnit::MonthDayNano), _) => Some(TimeUnit::Nanosecond),
        _ => None,
    }
}

/// An interval literal without months as a duration.
fn as_duration(node: &Node) -> Option<Node> {
    let interval = literal(node).filter(|interval| interval.months == 0)?;
    let (unit, count) =
        in_coarsest_unit(i128::from(interval.days) * NANOS_PER_DAY + i128::from(interval.nanoseconds));
    let count = Node::constant(Arc::new(Int64Array::from(vec![i64::try_from(count).ok()?])), &node.position);
    Some(reinterpreted(&count, &DataType::Duration(unit)))
}

/// `node`, but as a duration if it is an interval literal and `other` is a duration.
pub(super) fn as_duration_beside(node: &Node, other: &Node) -> Node {
    (other.class() == Class::Duration).then(|| as_duration(node)).flatten().unwrap_or_else(|| node.clone())
}

pub(super) fn zero_duration(beside: &Node) -> Node {
    Node::constant(Arc::new(DurationSecondArray::from(vec![0])), &beside.position)
}
