//! Three-valued `AND`, `OR`, `NOT` and `IS`.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::cast::cast;
use super::node::{Node, Rows};
use crate::Result;
use crate::types::Class;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Connective {
    And,
    Or,
    /// `AND`, but false in place of NULL.
    AllTrue,
}

pub(super) fn booleans(values: BooleanBuffer, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(BooleanArray::new(values, nulls))
}

pub(super) fn filled(value: bool, rows: usize) -> BooleanBuffer {
    if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

pub(super) fn rows_that_are(wanted: bool, array: &ArrayRef) -> BooleanBuffer {
    let array = array.as_boolean();
    let values = if wanted { array.values().clone() } else { !array.values() };
    match array.nulls() {
        Some(nulls) => &values & nulls.inner(),
        None => values,
    }
}

pub(super) fn valid_rows(array: &ArrayRef) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| filled(true, array.len()), NullBuffer::into_inner)
}

/// `node` where a Boolean is needed.
pub(super) fn boolean(node: Node) -> Result<Node> {
    match node.class() {
        Class::Boolean => Ok(node),
        class if class == Class::Null || node.is_untyped() => cast(&node, &DataType::Boolean),
        _ => {
            Err(node.position.invalid(format!("expected true or false, but this is {}", node.description())))
        }
    }
}

fn map(node: &Node, change: impl Fn(&ArrayRef) -> ArrayRef + Send + Sync + 'static) -> Node {
    let input = node.clone();
    Node::computed(&[node], DataType::Boolean, move |rows| Ok(change(&input.array(rows)?)))
}

pub(super) fn not(node: &Node) -> Node {
    map(node, |array| booleans(!array.as_boolean().values(), array.nulls().cloned()))
}

pub(super) fn not_if(negated: bool, node: Node) -> Node {
    if negated { not(&node) } else { node }
}

pub(super) fn is(wanted: bool, node: &Node) -> Node {
    map(node, move |array| booleans(rows_that_are(wanted, array), None))
}

pub(super) fn is_null(node: &Node) -> Node {
    map(node, |array| booleans(!&valid_rows(array), None))
}

/// Joins one or more terms. Each is a guard for those after it.
pub(super) fn join(connective: Connective, terms: Vec<Node>) -> Node {
    let inputs = terms.clone();
    Node::computed(&Vec::from_iter(&terms), DataType::Boolean, move |rows| {
        evaluate(connective, &inputs, rows)
    })
}

fn evaluate(connective: Connective, terms: &[Node], rows: &Rows) -> Result<ArrayRef> {
    let mut decided: Option<BooleanBuffer> = None;
    let mut nulls = None;
    for term in terms {
        let value = match &decided {
            Some(decided) if decided.count_set_bits() == rows.len => break,
            Some(decided) if term.can_fail => term.array(&rows.without(decided))?,
            _ => term.array(rows)?,
        };
        let decides = match connective {
            Connective::AllTrue => !&rows_that_are(true, &value),
            _ => {
                nulls = NullBuffer::union(nulls.as_ref(), value.nulls());
                rows_that_are(connective == Connective::Or, &value)
            }
        };
        match &mut decided {
            Some(decided) => *decided |= &decides,
            None => decided = Some(decides),
        }
    }
    let decided = decided.expect("there is a term");
    let nulls = nulls.map(|nulls| NullBuffer::new(nulls.inner() | &decided));
    Ok(booleans(if connective == Connective::Or { decided } else { !&decided }, nulls))
}
