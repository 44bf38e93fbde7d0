//! Sibling tables, one after another, as one input. Each row has the join key, its own table's columns, and
//! NULL in those of the others.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::columns::{Columns, TableColumn};
use crate::types::{self, Class};
use crate::{Error, Input, Result, Side, UNTYPED, array};

/// Padding of any type, even with 16-bit run ends, fits a batch of this many rows.
const MAX_ROWS: usize = i16::MAX as usize;

/// One table of the union.
pub(super) struct Branch {
    pub input: Input,
    pub key: Vec<TableColumn>,
    /// In ascending order.
    pub kept: Vec<TableColumn>,
}

/// A key column of the union, which holds that of every branch.
pub(super) struct SharedKey {
    pub field: FieldRef,
    /// Whether a value that it cannot hold is sure to match no parent.
    drops_misfits: bool,
}

impl SharedKey {
    pub fn new(name: String, parent: &Field, siblings: &[&Field]) -> Result<Self> {
        let is_typed =
            |field: &&&Field| !types::is_untyped(field) && Class::of(field.data_type()) != Class::Null;
        let typed =
            Vec::from_iter(siblings.iter().filter(is_typed).map(|field| types::decoded(field.data_type())));
        let parent_decides = is_typed(&&parent) || Class::of(parent.data_type()) == Class::Null;
        let data_type = match typed.split_first() {
            _ if parent_decides => types::compared_as(parent.data_type()),
            None => DataType::Utf8View,
            Some((&first, others)) => {
                let common = others
                    .iter()
                    .try_fold(first.clone(), |common, other| types::common_supertype(&common, other));
                types::compared_as(&common.ok_or_else(|| {
                    let parent = parent.name();
                    Error::invalid(format!("no one type holds the keys in {name}; give {parent} a type"))
                })?)
            }
        };
        let is_text = Class::of(&data_type) == Class::Text;
        let field = Field::new(name, if is_text { DataType::Utf8View } else { data_type }, true);
        let untyped = (is_text && !parent_decides).then(|| (UNTYPED.into(), "true".into()));
        Ok(Self {
            field: Arc::new(field.with_metadata(untyped.into_iter().collect())),
            drops_misfits: parent_decides,
        })
    }

    fn convert(&self, array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        let to = self.field.data_type();
        let types::Conformed { values, out_of_range } = types::conform(array, field, Side::Right, to)?;
        let values = types::widen(&values, to)?;
        match out_of_range {
            None => Ok(values),
            Some(out_of_range) if self.drops_misfits => {
                Ok(arrow_select::nullif::nullif(&values, &BooleanArray::new(out_of_range, None))?)
            }
            Some(_) => Err(Error::data(format!(
                "{} has a value that the type of its siblings' keys ({to}) does not hold; give the parent's key a type",
                field.name()
            ))),
        }
    }
}

pub(super) fn union(columns: &Columns, keys: Vec<SharedKey>, branches: Vec<Branch>) -> Input {
    let all: Vec<TableColumn> = branches.iter().flat_map(|branch| branch.kept.clone()).collect();
    let padded = all.iter().map(|&column| {
        let field = columns.flat(column).as_ref().clone();
        let data_type = array::paddable(field.data_type());
        Arc::new(field.with_nullable(true).with_data_type(data_type))
    });
    let schema =
        Arc::new(Schema::new(Vec::from_iter(keys.iter().map(|key| key.field.clone()).chain(padded))));
    let keys = Arc::new(keys);
    let widened = branches.into_iter().map(|Branch { input, key, kept }| {
        let key = Vec::from_iter(key.iter().map(|&column| (column.index, columns.flat(column).clone())));
        let sources = Vec::from_iter(
            all.iter().map(|column| kept.binary_search(column).is_ok().then_some(column.index)),
        );
        let (keys, schema) = (keys.clone(), schema.clone());
        let mut padding = Padding::default();
        input.in_slices(MAX_ROWS).map(schema.clone(), move |batch| {
            let mut arrays = Vec::with_capacity(schema.fields().len());
            for (shared, (index, field)) in keys.iter().zip(&key) {
                arrays.push(shared.convert(batch.column(*index), field)?);
            }
            for (source, field) in sources.iter().zip(&schema.fields()[keys.len()..]) {
                arrays.push(match source {
                    Some(index) => array::make_paddable(batch.column(*index)),
                    None => padding.rows(field.data_type(), batch.num_rows())?,
                });
            }
            Ok(RecordBatch::try_new(schema.clone(), arrays)?)
        })
    });
    Input::concat(widened.collect())
}

/// Columns of NULLs, made once for each type.
#[derive(Default)]
struct Padding(Vec<ArrayRef>);

impl Padding {
    fn rows(&mut self, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
        if let Some(made) = self.0.iter().find(|made| made.data_type() == data_type && made.len() >= rows) {
            return Ok(made.slice(0, rows));
        }
        let made = array::nulls(data_type, rows)?;
        self.0.retain(|old| old.data_type() != data_type);
        self.0.push(made.clone());
        Ok(made)
    }
}
