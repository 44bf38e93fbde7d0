//! `IN` with a list.

use std::collections::HashSet;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::choice::common_type;
use super::compare::{Coerced, Coercion, Compare, Comparison, check_comparable, is_parsed_as};
use super::logic::{self, Connective, booleans, valid_rows};
use super::node::Node;
use crate::Result;
use crate::array::RowFormat;
use crate::types::{self, Class, Nearest};

/// Up to here one vector comparison for each item beats a hash set.
const MAX_COMPARED: usize = 16;

pub(super) fn is_in(node: &Node, items: &[Node], compare: Compare) -> Result<Node> {
    let is_like_first = |item: &Node| item.class() == Class::Null || item.class().meets(items[0].class());
    let suits_a_set = items.len() > MAX_COMPARED
        && items.iter().all(|item| item.value().is_some() && (!node.is_untyped() || is_like_first(item)))
        && !matches!(node.class(), Class::Null | Class::Duration);
    if suits_a_set {
        return by_set(node, items);
    }
    let equalities = items.iter().map(|item| compare(node, Comparison::Equal, item));
    Ok(logic::join(Connective::Or, equalities.collect::<Result<_>>()?))
}

fn by_set(node: &Node, items: &[Node]) -> Result<Node> {
    let is_parsed = items.iter().any(|item| node.is_untyped() && is_parsed_as(node, item));
    let to = if is_parsed { common_type(items)? } else { types::compared_as(&node.data_type) };
    let like = Node::null(&to, &node.position);
    let coerce = |node: &Node| {
        Coerced::new(node, &to, if is_parsed_as(node, &like) { Coercion::Parse } else { Coercion::Canonical })
    };
    let encode = |values: &ArrayRef| -> Result<RowFormat> {
        Ok(RowFormat::of(&types::canonical(values, values.data_type())?.values))
    };
    let (mut set, mut has_null) = (HashSet::<Box<[u8]>>::new(), false);
    for item in items {
        check_comparable(node, item)?;
        let Nearest { values, residuals } = coerce(item)?.constant.expect("the items are constants");
        has_null |= values.is_null(0);
        if values.is_valid(0) && residuals.is_none() {
            set.insert(encode(&values)?.row(0).into());
        }
    }
    let coerced = coerce(node)?;
    let found = Node::computed(&[node], DataType::Boolean, move |rows| {
        let Nearest { values, residuals } = coerced.evaluate(rows)?;
        let keys = encode(&values)?;
        let found = BooleanBuffer::collect_bool(rows.len, |row| {
            residuals.as_ref().is_none_or(|residuals| residuals[row].is_eq()) && set.contains(keys.row(row))
        });
        let nulls = if has_null {
            Some(NullBuffer::new(&valid_rows(&values) & &found))
        } else {
            values.nulls().cloned()
        };
        Ok(booleans(found, nulls))
    });
    Ok(if is_parsed { found.fallible() } else { found })
}
