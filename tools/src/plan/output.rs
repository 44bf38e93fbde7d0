//! The columns that are written, picked from those that the join returns.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::zip::zip;

use crate::names;
use crate::read::batch_of;

pub struct OutputColumns {
    pub schema: SchemaRef,
    /// For each column, the join's columns of which it takes the first that is not NULL.
    picks: Vec<Vec<usize>>,
}

impl OutputColumns {
    pub fn all(schema: SchemaRef) -> Self {
        Self { picks: (0..schema.fields().len()).map(|at| vec![at]).collect(), schema }
    }

    /// `joined` has the shown columns first among those that are not `hidden`. `replaced` names, for each
    /// shown column, the hidden ones that take its place.
    pub(super) fn new(joined: &Schema, hidden: &[&str], replaced: &[Vec<String>]) -> Result<Self> {
        let shown =
            joined.fields().iter().enumerate().filter(|(_, field)| !hidden.contains(&field.name().as_str()));
        let (mut fields, mut picks) = (Vec::<Field>::new(), Vec::new());
        for ((at, field), replacements) in shown.zip(replaced) {
            let mut pick =
                replacements.iter().map(|name| joined.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            if pick.is_empty() {
                pick.push(at);
            }
            fields.push(joined.field(pick[0]).clone().with_name(field.name()));
            picks.push(pick);
        }
        Ok(Self { schema: Arc::new(Schema::new(names::unique_fields(&fields.into()))), picks })
    }

    pub fn of(&self, joined: &RecordBatch) -> Result<RecordBatch> {
        let first_present = |pick: &Vec<usize>| {
            pick[1..].iter().try_fold(joined.column(pick[0]).clone(), |first, &next| -> Result<ArrayRef> {
                let Some(nulls) = first.logical_nulls() else { return Ok(first) };
                let next = arrow_cast::cast(joined.column(next), first.data_type())?;
                Ok(zip(&BooleanArray::new(nulls.into_inner(), None), &first, &next)?)
            })
        };
        batch_of(
            self.schema.clone(),
            self.picks.iter().map(first_present).collect::<Result<_>>()?,
            joined.num_rows(),
        )
    }
}
