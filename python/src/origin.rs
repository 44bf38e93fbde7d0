//! Finds the input column behind each column of a result, so that Python can give it its dtype back.
//!
//! The join is planned a second time, on empty inputs whose fields are numbered in their metadata. So the
//! rules for names, keys and padding stay in the engine, and the real result carries no extra metadata.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use keyweld::{Input, Joined, Options, Result};
use pyo3::prelude::*;

const NUMBER: &str = "keyweld.origin";

/// Plans one call's join on the given inputs, with the given options.
pub type Planner = Box<dyn Fn(Vec<Input>, &Options) -> Result<Joined> + Send + Sync>;

/// A column of a result. Input columns are numbered across all inputs, in order.
#[derive(IntoPyObject)]
pub struct ColumnOrigins(
    /// The number of its input column, if it has one.
    Option<usize>,
    /// Whether it can hold a NULL.
    bool,
    /// The same number for each field, if it is a struct that the join made.
    Vec<Option<usize>>,
);

/// All that is needed to plan a join again.
pub struct Call {
    pub planner: Planner,
    pub options: Options,
    pub schemas: Vec<SchemaRef>,
}

impl Call {
    /// `may_be_null` has a flag for each input column.
    pub fn origins(&self, may_be_null: &[bool]) -> Result<Vec<ColumnOrigins>> {
        let mut numbers = 0_usize..;
        let inputs = self.schemas.iter().map(|schema| {
            let fields = schema.fields().iter().zip(&mut numbers).map(|(field, number)| {
                let mut metadata = HashMap::clone(field.metadata());
                metadata.insert(NUMBER.into(), number.to_string());
                let nullable = field.is_nullable() && may_be_null.get(number) != Some(&false);
                Field::new(field.name(), field.data_type().clone(), nullable).with_metadata(metadata)
            });
            empty_input(Arc::new(Schema::new(fields.collect::<Fields>())))
        });
        let schema = (self.planner)(inputs.collect(), &without_files(&self.options))?.schema();
        Ok(schema.fields().iter().map(|field| origin(field)).collect())
    }
}

fn origin(field: &Field) -> ColumnOrigins {
    let number = |field: &Field| field.metadata().get(NUMBER)?.parse().ok();
    let fields = match field.data_type() {
        DataType::Struct(fields) if number(field).is_none() => fields.iter().map(|f| number(f)).collect(),
        _ => Vec::new(),
    };
    ColumnOrigins(number(field), field.is_nullable(), fields)
}

/// For planning again, when the files that `options` names may be gone. They have no effect on columns.
pub fn without_files(options: &Options) -> Options {
    let mut options = options.clone();
    (options.settings, options.spill_dir) = (None, None);
    options
}

pub fn empty_input(schema: SchemaRef) -> Input {
    Input::from_batches(schema, Vec::new())
}
