//! Exact comparisons across types.
//!
//! One side is brought into the other's type. Where that type does not hold a value, the nearest one
//! stands in for it, and a tie is broken by the direction in which it was rounded.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, IntervalUnit};

use super::cast::{cast, widened};
use super::logic::{self, Connective, booleans, filled};
use super::node::{Node, Operand, Rows, Typing};
use super::order::{CompareFn, Relation, kernel_for};
use super::{calendar, untyped};
use crate::types::{self, Class, Conformed, Nearest, Scaled, bits_where};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// `None` for those that need no order.
    fn ordering_symbol(self) -> Option<&'static str> {
        match self {
            Self::Equal | Self::NotEqual => None,
            Self::Less => Some("<"),
            Self::LessOrEqual => Some("<="),
            Self::Greater => Some(">"),
            Self::GreaterOrEqual => Some(">="),
        }
    }

    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }

    fn rows(self, kernel: CompareFn, a: &Operand, b: &Operand) -> Result<BooleanBuffer> {
        match self {
            Self::Equal => kernel(a, Relation::Equal, b),
            Self::NotEqual => Ok(!&kernel(a, Relation::Equal, b)?),
            Self::Less => kernel(a, Relation::Less, b),
            Self::GreaterOrEqual => Ok(!&kernel(a, Relation::Less, b)?),
            Self::Greater | Self::LessOrEqual => self.mirrored().rows(kernel, b, a),
        }
    }
}

/// [`compare`] or [`compare_as_keys`].
pub(super) type Compare = fn(&Node, Comparison, &Node) -> Result<Node>;

/// A node's values in a type that may not hold them all.
pub(super) struct Coerced {
    node: Node,
    to: DataType,
    coercion: Coercion,
    /// A constant's, worked out once.
    pub constant: Option<Nearest>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coercion {
    Unchanged,
    /// Text or a literal is parsed.
    Parse,
    Nearest,
    /// As for a key: enough for equality only.
    Canonical,
}

impl Coerced {
    pub fn new(node: &Node, to: &DataType, coercion: Coercion) -> Result<Self> {
        let mut coerced = Self { node: node.clone(), to: to.clone(), coercion, constant: None };
        let value = match (&node.typing, coercion) {
            (Typing::Number(written), Coercion::Parse) => {
                Some(Arc::new(StringArray::from(vec![&**written])) as ArrayRef)
            }
            _ => node.value().cloned(),
        };
        let constant = value.map(|value| coerced.coerce(value)).transpose();
        coerced.constant = constant.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(coerced)
    }

    fn coerce(&self, values: ArrayRef) -> Result<Nearest> {
        match self.coercion {
            Coercion::Unchanged => Ok(Nearest { values, residuals: None }),
            Coercion::Parse => {
                types::parse(&values, &self.to).map_err(|unparsed| self.node.unparsed(unparsed))
            }
            Coercion::Nearest => types::nearest(&values, &self.to),
            Coercion::Canonical => types::canonical(&values, &self.to).map(Conformed::into_nearest),
        }
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<Nearest> {
        match &self.constant {
            Some(constant) => Ok(constant.clone()),
            None if self.coercion == Coercion::Parse => self.coerce(rows.guard(self.node.array(rows)?)?),
            None => self.coerce(self.node.array(rows)?),
        }
    }
}

/// Whether `node` is text or a literal that is read as the kind of value that `other` is.
pub(super) fn is_parsed_as(node: &Node, other: &Node) -> bool {
    match node.typing {
        Typing::Typed => false,
        Typing::Untyped(_) => types::can_parse(&other.data_type),
        Typing::Number(_) => other.class().is_number(),
        Typing::Quoted(_) => types::can_parse(&other.data_type) && !other.class().is_number(),
    }
}

pub(super) fn check_comparable(a: &Node, b: &Node) -> Result<()> {
    if is_parsed_as(a, b) || is_parsed_as(b, a) || types::comparable(&a.data_type, &b.data_type) {
        return Ok(());
    }
    Err(a.position.invalid(format!(
        "{} cannot be compared with {}; CAST one of them",
        a.description(),
        b.description()
    )))
}

pub(super) fn compare(a: &Node, comparison: Comparison, b: &Node) -> Result<Node> {
    let compared = compare_as_keys(a, comparison, b)?;
    Ok(match comparison {
        Comparison::Equal | Comparison::NotEqual => untyped::with_number_check(compared, a, b),
        _ => untyped::with_date_check(untyped::with_date_check(compared, a, b), b, a),
    })
}

/// As `compare`, but untyped values that differ as text just differ, as keys do.
pub(super) fn compare_as_keys(a: &Node, comparison: Comparison, b: &Node) -> Result<Node> {
    let (a, b) = (&adapted_literal(a, b)?, &adapted_literal(b, a)?);
    check_comparable(a, b)?;
    if a.class() == Class::Null || b.class() == Class::Null {
        return Ok(Node::null(&DataType::Boolean, &a.position));
    }
    if let Some(symbol) = comparison.ordering_symbol() {
        untyped::check_not_both(a, symbol, b)?;
        untyped::check_order(a, b)?;
        untyped::check_order(b, a)?;
        let has_no_order = |node: &&Node| match node.class() {
            Class::Interval(unit) => unit != IntervalUnit::YearMonth,
            class => class.is_nested(),
        };
        if let Some(node) = [a, b].into_iter().find(has_no_order) {
            return Err(a
                .position
                .invalid(format!("{} has no order, so {symbol} does not apply", node.description())));
        }
    }
    let mut compared = match adapts_to(b, a) && !is_parsed_as(a, b) {
        true => in_type_of_second(b, comparison.mirrored(), a),
        false => in_type_of_second(a, comparison, b),
    }?;
    compared.position = a.position.clone();
    Ok(compared)
}

/// A decimal literal as a float, or an interval literal as a duration, if `other` is one.
fn adapted_literal(node: &Node, other: &Node) -> Result<Node> {
    match (node.class(), other.class()) {
        (Class::Decimal, Class::Float)
            if !node.is_declared_decimal && !is_parsed_as(node, other) && !is_parsed_as(other, node) =>
        {
            cast(node, &DataType::Float64)
        }
        _ => Ok(calendar::as_duration_beside(node, other)),
    }
}

/// Whether `node` is the one to convert: it is parsed, or its type is the coarser or narrower.
fn adapts_to(node: &Node, other: &Node) -> bool {
    match (Scaled::of(&node.data_type), Scaled::of(&other.data_type)) {
        _ if is_parsed_as(node, other) => true,
        (Some(own), Some(its)) => {
            its.is_finer_than(&own) || !own.is_finer_than(&its) && own.width < its.width
        }
        (own, _) => own.is_some() && other.class() == Class::Float,
    }
}

fn in_type_of_second(a: &Node, comparison: Comparison, b: &Node) -> Result<Node> {
    let (a, coercion, b) = match b.class() {
        Class::Float if b.data_type == DataType::Float16 && is_parsed_as(a, b) => {
            return in_type_of_second(a, comparison, &widened(b, &DataType::Float32));
        }
        _ if is_parsed_as(a, b) => (a.clone(), Coercion::Parse, b.clone()),
        Class::List | Class::Struct => {
            let to = types::compared_as(&b.data_type);
            let canonical = b.try_map(to, |array, b| {
                Ok(types::canonical(array, &types::compared_as(&b.data_type))?.values)
            });
            (a.clone(), Coercion::Canonical, canonical)
        }
        _ if a.data_type == b.data_type && a.data_type != DataType::Float16 => {
            (a.clone(), Coercion::Unchanged, b.clone())
        }
        Class::Float => (a.clone(), Coercion::Nearest, widened(b, &DataType::Float64)),
        class @ (Class::Text | Class::Binary) => {
            let to = match class {
                Class::Binary => &DataType::BinaryView,
                _ if a.value().is_some() => &b.data_type,
                _ if b.value().is_some() => &a.data_type,
                _ => &DataType::Utf8View,
            };
            (widened(a, to), Coercion::Unchanged, widened(b, to))
        }
        _ => (a.clone(), Coercion::Nearest, b.clone()),
    };
    let (coerced, second) = (Coerced::new(&a, &b.data_type, coercion)?, b.clone());
    let kernel = kernel_for(&b.data_type);
    let node = Node::computed(&[&a, &b], DataType::Boolean, move |rows| {
        let Nearest { values, residuals } = coerced.evaluate(rows)?;
        let a = Operand { array: values, is_scalar: coerced.constant.is_some() };
        let b = if a.is_scalar {
            Operand { array: second.array(rows)?, is_scalar: false }
        } else {
            second.operand(rows)?
        };
        let mut found = comparison.rows(kernel, &a, &b)?;
        if let Some(residuals) = residuals {
            let spread = |test: &dyn Fn(Ordering) -> bool| match a.is_scalar {
                true => filled(test(residuals[0]), rows.len),
                false => bits_where(&residuals, test),
            };
            // Where a rounded value ties with `b`, the direction of the rounding decides.
            let differs = spread(&|rest| comparison.holds(rest) != comparison.holds(Ordering::Equal));
            found ^= &(&kernel(&a, Relation::Equal, &b)? & &differs);
        }
        Ok(booleans(found, either_null(&a, &b, rows.len)))
    });
    Ok(if coercion == Coercion::Parse && a.value().is_none() { node.fallible() } else { node })
}

pub(super) fn either_null(a: &Operand, b: &Operand, rows: usize) -> Option<NullBuffer> {
    let nulls = |operand: &Operand| match operand.is_scalar {
        true => operand.array.is_null(0).then(|| NullBuffer::new_null(rows)),
        false => operand.array.nulls().cloned(),
    };
    NullBuffer::union(nulls(a).as_ref(), nulls(b).as_ref())
}

/// `IS NOT DISTINCT FROM`.
pub(super) fn not_distinct(a: &Node, b: &Node, compare: Compare) -> Result<Node> {
    let equal = logic::is(true, &compare(a, Comparison::Equal, b)?);
    let both_null = logic::join(Connective::And, vec![logic::is_null(a), logic::is_null(b)]);
    Ok(logic::join(Connective::Or, vec![equal, both_null]))
}
