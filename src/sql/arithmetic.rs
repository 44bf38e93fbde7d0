//! Checked `+`, `-`, `*`, `/` and `%`.

use std::sync::Arc;

use arrow_arith::numeric;
use arrow_array::{Array, ArrayRef, Datum, Int64Array, new_empty_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, DataType};

use super::cast::{ANY_DECIMAL, cast, is_infinite, parsed_type, widened};
use super::compare::{Comparison, compare};
use super::node::{Node, Operand, Typing};
use super::{calendar, choice, literal, untyped};
use crate::Result;
use crate::types::{Class, Scaled, bits_where, values_of};

/// Arrow gives a quotient four more decimals than its dividend. This makes it at least 18.
const MIN_DIVIDEND_SCALE: i32 = 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    fn run(self, a: &dyn Datum, b: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        [numeric::add, numeric::sub, numeric::mul, numeric::div, numeric::rem][self as usize](a, b)
    }
}

pub(super) fn apply(a: &Node, op: Arithmetic, b: &Node) -> Result<Node> {
    untyped::check_not_both(a, op.symbol(), b)?;
    let refuse = || {
        let (x, y) = (a.description(), b.description());
        a.position.invalid(format!("{} does not apply to {x} and {y}; CAST one of them", op.symbol()))
    };
    let read = |node: &Node, other: &Node| match other.class() {
        class if node.is_untyped() && class.is_number() => cast(node, &parsed_type(&other.data_type)),
        Class::Date | Class::Timestamp { .. } if node.is_untyped() && op == Arithmetic::Subtract => {
            cast(node, &other.data_type)
        }
        _ => Ok(node.clone()),
    };
    let (a, b) = (&read(a, b)?, &read(b, a)?);
    match (a.class(), b.class()) {
        (Class::Null, _) | (_, Class::Null) => Some(Node::null(&DataType::Null, &a.position)),
        (x, y) if !x.is_number() || !y.is_number() => calendar::apply(a, op, b)?,
        (Class::Float, _) | (_, Class::Float) => {
            checked(&cast(a, &DataType::Float64)?, op, &cast(b, &DataType::Float64)?)
        }
        (Class::Integer, Class::Integer) => integers(a, op, b),
        _ => decimals(a, op, b),
    }
    .ok_or_else(refuse)
}

/// In 64 bits, so that narrow columns do not overflow early.
fn integers(a: &Node, op: Arithmetic, b: &Node) -> Option<Node> {
    let is_natural = |node: &Node| match &node.typing {
        Typing::Number(written) => !written.starts_with('-'),
        _ => node.data_type.is_unsigned_integer(),
    };
    let to = match a.data_type == DataType::UInt64 || b.data_type == DataType::UInt64 {
        true if is_natural(a) && is_natural(b) => DataType::UInt64,
        true if op != Arithmetic::Divide => return decimals(a, op, b),
        _ => DataType::Int64,
    };
    checked(&widened(a, &to), op, &widened(b, &to))
}

/// In 128 bits if every result fits there, else in 256.
fn decimals(a: &Node, op: Arithmetic, b: &Node) -> Option<Node> {
    let shape = |node: &Node| {
        let Scaled { digits, scale, .. } = Scaled::of(&node.data_type)?;
        let digits = if let Typing::Number(written) = &node.typing {
            digits.min(written.len() as i32)
        } else {
            digits
        };
        Some((digits - scale, scale.max(0)))
    };
    let ((a_whole, a_scale), (b_whole, b_scale)) = (shape(a)?, shape(b)?);
    let (a_scale, b_scale) = match op {
        Arithmetic::Multiply => (a_scale, b_scale),
        Arithmetic::Divide => (a_scale.max(MIN_DIVIDEND_SCALE), b_scale),
        _ => (a_scale.max(b_scale), a_scale.max(b_scale)),
    };
    let (a_digits, b_digits) = (a_whole + a_scale, b_whole + b_scale);
    let needed = match op {
        Arithmetic::Multiply => a_digits + b_digits,
        Arithmetic::Divide => (a_digits + 4 + b_scale).max(b_digits),
        _ => a_digits.max(b_digits) + 1,
    };
    let decimal = if needed <= 38 { DataType::Decimal128 } else { DataType::Decimal256 };
    let operand =
        |node, digits: i32, scale: i32| widened(node, &decimal(digits.clamp(1, 76) as u8, scale as i8));
    checked(&operand(a, a_digits, a_scale), op, &operand(b, b_digits, b_scale))
}

/// Arrow's kernel on two operands as they are. `None` if it does not take their types.
pub(super) fn checked(a: &Node, op: Arithmetic, b: &Node) -> Option<Node> {
    let sample = op.run(&new_empty_array(&a.data_type), &new_empty_array(&b.data_type)).ok()?;
    let (first, second) = (a.clone(), b.clone());
    let node = Node::computed(&[a, b], sample.data_type().clone(), move |rows| {
        let guarded = |node: &Node| -> Result<Operand> {
            Ok(Operand { array: rows.guard(node.array(rows)?)?, is_scalar: false })
        };
        // A row is skipped if either operand is NULL, so one guard is enough.
        let (a, b) = match first.value() {
            Some(_) => (first.operand(rows)?, guarded(&second)?),
            None => (guarded(&first)?, second.operand(rows)?),
        };
        let result = op.run(&a, &b).and_then(|result| check_floats(&a, op, &b, result));
        result.map_err(|error| first.position.kernel(error))
    });
    Some(node.fallible())
}

/// Arrow lets floats overflow and divide by zero.
fn check_floats(a: &Operand, op: Arithmetic, b: &Operand, result: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if *result.data_type() != DataType::Float64 {
        return Ok(result);
    }
    let suspects: BooleanBuffer = bits_where(&values_of::<f64>(&result), |value| !value.is_finite());
    let divisors = values_of::<f64>(&b.array);
    for row in suspects.set_indices().filter(|&row| result.is_valid(row)) {
        if matches!(op, Arithmetic::Divide | Arithmetic::Remainder) && divisors[b.index(row)] == 0.0 {
            return Err(ArrowError::DivideByZero);
        }
        if is_infinite(&result, row)
            && !is_infinite(&a.array, a.index(row))
            && !is_infinite(&b.array, b.index(row))
        {
            return Err(ArrowError::ArithmeticOverflow("the result is too large for a float".into()));
        }
    }
    Ok(result)
}

/// `node` where a value with a sign is needed.
pub(super) fn number(node: &Node) -> Result<Node> {
    match node.class() {
        _ if node.is_untyped() => cast(node, &ANY_DECIMAL),
        Class::Null | Class::Duration | Class::Interval(_) => Ok(node.clone()),
        class if class.is_number() => Ok(node.clone()),
        _ => Err(node.position.invalid(format!("expected a number, but this is {}", node.description()))),
    }
}

fn zero(beside: &Node) -> Node {
    Node::constant(Arc::new(Int64Array::from(vec![0])), &beside.position)
}

pub(super) fn negate(node: &Node) -> Result<Node> {
    let node = number(node)?;
    match (&node.typing, node.class()) {
        (Typing::Number(written), _) => literal::number(
            &written.strip_prefix('-').map_or_else(|| format!("-{written}"), String::from),
            &node.position,
        ),
        (_, Class::Integer | Class::Null) => apply(&zero(&node), Arithmetic::Subtract, &node),
        _ => Ok(node.try_map(node.data_type.clone(), |array, node| {
            numeric::neg(array).map_err(|error| node.position.kernel(error))
        })),
    }
}

pub(super) fn absolute(node: &Node) -> Result<Node> {
    let node = number(node)?;
    let negated = negate(&node)?;
    let bound = if node.class() == Class::Duration { calendar::zero_duration(&node) } else { zero(&node) };
    choice::case(vec![compare(&node, Comparison::Less, &bound)?], &[negated, node])
}
