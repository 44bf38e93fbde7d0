//! Gives the flat rows of the last join their final columns. Nothing is copied.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::columns::{Columns, TableColumn};
use crate::Result;

/// The struct column of one table, by its places in the flat rows.
struct Object {
    fields: Fields,
    columns: Vec<usize>,
    witness: Option<usize>,
}

pub(super) struct Nest {
    pub schema: SchemaRef,
    objects: Vec<Object>,
}

impl Nest {
    pub fn new(columns: &Columns, tables: &[usize], flat: &Schema) -> Self {
        let places: HashMap<&String, usize> =
            flat.fields().iter().map(|field| field.name()).zip(0..).collect();
        let place = |column: &TableColumn| places[columns.flat(*column).name()];
        let (mut objects, mut top) = (Vec::new(), Vec::new());
        for member in tables.iter().map(|&table| &columns.members[table]) {
            let places = member.selected.iter().map(place).collect::<Vec<_>>();
            let own_name = |(&place, column): (&usize, &TableColumn)| {
                let field = flat.field(place).clone().with_name(member.fields[column.index].name());
                let nullable = field.is_nullable() || may_hide_nulls(field.data_type());
                field.with_nullable(nullable)
            };
            let fields: Fields = places.iter().zip(&member.selected).map(own_name).collect();
            top.push(Field::new_struct(&member.alias, fields.clone(), true));
            objects.push(Object { fields, columns: places, witness: member.witness.as_ref().map(place) });
        }
        Self { schema: Arc::new(Schema::new(top)), objects }
    }

    pub fn apply(&self, flat: &RecordBatch) -> Result<RecordBatch> {
        let rows = flat.num_rows();
        let objects = self.objects.iter().map(|object| {
            let columns = object.columns.iter().map(|&place| flat.column(place).clone()).collect();
            let nulls = object.witness.and_then(|place| flat.column(place).logical_nulls());
            Ok(Arc::new(StructArray::try_new_with_length(object.fields.clone(), columns, nulls, rows)?)
                as ArrayRef)
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), objects.collect::<Result<_>>()?, &options)?)
    }
}

/// These can hold NULLs without a validity mask. A batch allows that in a column that is not nullable; a struct does not.
fn may_hide_nulls(data_type: &DataType) -> bool {
    matches!(
        data_type,
        DataType::Null | DataType::Union(..) | DataType::Dictionary(..) | DataType::RunEndEncoded(..)
    )
}
