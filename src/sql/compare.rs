//! Exact comparisons across types.
//!
//! One side is brought into the other's type. Where that type does not hold a value, the nearest one
//! stands in for it, and a tie with the stand-in is broken by which side of it the true value is on.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, IntervalUnit};

use super::calendar;
use super::cast::{cast, widened};
use super::logic::{self, Junction, booleans, filled};
use super::node::{Node, Operand, Origin, Rows, check_not_both_untyped};
use super::order::{Kernel, Relation, kernel_for};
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
    /// The symbol of one that needs an order.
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

    fn rows(self, kernel: Kernel, a: &Operand, b: &Operand) -> Result<BooleanBuffer> {
        match self {
            Self::Equal => kernel(a, Relation::Equal, b),
            Self::NotEqual => Ok(!&kernel(a, Relation::Equal, b)?),
            Self::Less => kernel(a, Relation::Less, b),
            Self::GreaterOrEqual => Ok(!&kernel(a, Relation::Less, b)?),
            Self::Greater | Self::LessOrEqual => self.mirrored().rows(kernel, b, a),
        }
    }
}

/// A node's values in a type that may not hold them all.
pub(super) struct Fitted {
    node: Node,
    to: DataType,
    way: Way,
    /// A constant's, worked out once.
    pub constant: Option<Nearest>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Unchanged,
    /// Text or a literal is parsed.
    Read,
    Nearest,
    /// As for a key: enough for equality only.
    Canonical,
}

impl Fitted {
    pub fn new(node: &Node, to: &DataType, way: Way) -> Result<Self> {
        let mut fitted = Self { node: node.clone(), to: to.clone(), way, constant: None };
        let value = match (&node.origin, way) {
            (Origin::Number(written), Way::Read) => {
                Some(Arc::new(StringArray::from(vec![&**written])) as ArrayRef)
            }
            _ => node.value().cloned(),
        };
        let constant = value.map(|value| fitted.fit(value)).transpose();
        fitted.constant = constant.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(fitted)
    }

    fn fit(&self, values: ArrayRef) -> Result<Nearest> {
        match self.way {
            Way::Unchanged => Ok(Nearest { values, rests: None }),
            Way::Read => types::parse(&values, &self.to).map_err(|unparsed| self.node.unparsed(unparsed)),
            Way::Nearest => types::nearest(&values, &self.to),
            Way::Canonical => types::canonical(&values, &self.to).map(Conformed::into_nearest),
        }
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<Nearest> {
        match &self.constant {
            Some(constant) => Ok(constant.clone()),
            None if self.way == Way::Read => self.fit(rows.guard(self.node.array(rows)?)?),
            None => self.fit(self.node.array(rows)?),
        }
    }
}

/// Whether `node` is text or a literal that is read as the kind of value that `other` is.
pub(super) fn is_read_as(node: &Node, other: &Node) -> bool {
    match node.origin {
        Origin::Typed => false,
        Origin::Untyped(_) => types::can_parse(&other.data_type),
        Origin::Number(_) => other.class().is_number(),
        Origin::Quoted => types::can_parse(&other.data_type) && !other.class().is_number(),
    }
}

pub(super) fn check_comparable(a: &Node, b: &Node) -> Result<()> {
    if is_read_as(a, b) || is_read_as(b, a) || types::comparable(&a.data_type, &b.data_type) {
        return Ok(());
    }
    Err(a.place.invalid(format!(
        "{} cannot be compared with {}; CAST one of them",
        a.described(),
        b.described()
    )))
}

pub(super) fn compare(a: &Node, comparison: Comparison, b: &Node) -> Result<Node> {
    let (a, b) = (&beside(a, b)?, &beside(b, a)?);
    check_comparable(a, b)?;
    if a.class() == Class::Null || b.class() == Class::Null {
        return Ok(Node::null(&DataType::Boolean, &a.place));
    }
    if let Some(symbol) = comparison.ordering_symbol() {
        check_not_both_untyped(a, symbol, b)?;
        let has_no_order = |node: &&Node| match node.class() {
            Class::Interval(unit) => unit != IntervalUnit::YearMonth,
            class => class.is_nested(),
        };
        if let Some(node) = [a, b].into_iter().find(has_no_order) {
            return Err(a
                .place
                .invalid(format!("{} has no order, so {symbol} does not apply", node.described())));
        }
    }
    let mut compared = match gives_way(b, a) && !is_read_as(a, b) {
        true => in_type_of_second(b, comparison.mirrored(), a),
        false => in_type_of_second(a, comparison, b),
    }?;
    compared.place = a.place.clone();
    Ok(compared)
}

/// `node` in the class of `other`, if only the way in which it was written sets them apart.
fn beside(node: &Node, other: &Node) -> Result<Node> {
    match (node.class(), other.class()) {
        (Class::Decimal, Class::Float)
            if !node.is_declared_decimal && !is_read_as(node, other) && !is_read_as(other, node) =>
        {
            cast(node, &DataType::Float64)
        }
        _ => Ok(calendar::as_length_beside(node, other)),
    }
}

/// Whether `node` must, or had better, take the type of `other`.
fn gives_way(node: &Node, other: &Node) -> bool {
    match (Scaled::of(&node.data_type), Scaled::of(&other.data_type)) {
        _ if is_read_as(node, other) => true,
        (Some(own), Some(its)) => {
            its.is_finer_than(&own) || !own.is_finer_than(&its) && own.width < its.width
        }
        (own, _) => own.is_some() && other.class() == Class::Float,
    }
}

fn in_type_of_second(a: &Node, comparison: Comparison, b: &Node) -> Result<Node> {
    let (a, way, b) = match b.class() {
        Class::Float if b.data_type == DataType::Float16 && is_read_as(a, b) => {
            return in_type_of_second(a, comparison, &widened(b, &DataType::Float32));
        }
        _ if is_read_as(a, b) => (a.clone(), Way::Read, b.clone()),
        Class::List | Class::Struct => {
            let to = types::compared_as(&b.data_type);
            let canonical = b.try_map(to, |array, b| {
                Ok(types::canonical(array, &types::compared_as(&b.data_type))?.values)
            });
            (a.clone(), Way::Canonical, canonical)
        }
        _ if a.data_type == b.data_type && a.data_type != DataType::Float16 => {
            (a.clone(), Way::Unchanged, b.clone())
        }
        Class::Float => (a.clone(), Way::Nearest, widened(b, &DataType::Float64)),
        class @ (Class::Text | Class::Binary) => {
            let to = match class {
                Class::Binary => &DataType::BinaryView,
                _ if a.value().is_some() => &b.data_type,
                _ if b.value().is_some() => &a.data_type,
                _ => &DataType::Utf8View,
            };
            (widened(a, to), Way::Unchanged, widened(b, to))
        }
        _ => (a.clone(), Way::Nearest, b.clone()),
    };
    let (fitted, second) = (Fitted::new(&a, &b.data_type, way)?, b.clone());
    let kernel = kernel_for(&b.data_type);
    let node = Node::computed(&[&a, &b], DataType::Boolean, move |rows| {
        let Nearest { values, rests } = fitted.evaluate(rows)?;
        let a = Operand { array: values, is_scalar: fitted.constant.is_some() };
        let b = if a.is_scalar {
            Operand { array: second.array(rows)?, is_scalar: false }
        } else {
            second.operand(rows)?
        };
        let mut found = comparison.rows(kernel, &a, &b)?;
        if let Some(rests) = rests {
            let spread = |test: &dyn Fn(Ordering) -> bool| match a.is_scalar {
                true => filled(test(rests[0]), rows.len),
                false => bits_where(&rests, test),
            };
            // A tie counted as equal. Those for which the rest says otherwise are flipped.
            let differs = spread(&|rest| comparison.holds(rest) != comparison.holds(Ordering::Equal));
            found ^= &(&kernel(&a, Relation::Equal, &b)? & &differs);
        }
        Ok(booleans(found, either_null(&a, &b, rows.len)))
    });
    Ok(if way == Way::Read && a.value().is_none() { node.fallible() } else { node })
}

pub(super) fn either_null(a: &Operand, b: &Operand, rows: usize) -> Option<NullBuffer> {
    let nulls = |operand: &Operand| match operand.is_scalar {
        true => operand.array.is_null(0).then(|| NullBuffer::new_null(rows)),
        false => operand.array.nulls().cloned(),
    };
    NullBuffer::union(nulls(a).as_ref(), nulls(b).as_ref())
}

/// `IS NOT DISTINCT FROM`.
pub(super) fn not_distinct(a: &Node, b: &Node) -> Result<Node> {
    let equal = logic::is(true, &compare(a, Comparison::Equal, b)?);
    let both_null = logic::join(Junction::And, vec![logic::is_null(a), logic::is_null(b)]);
    Ok(logic::join(Junction::Or, vec![equal, both_null]))
}
