//! Merges the dictionaries that one column has in successive batches.

use std::collections::HashMap;

use anyhow::Result;
use arrow_array::{Array, ArrayRef, UInt64Array, new_empty_array};
use arrow_data::ArrayData;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::concat::concat;
use arrow_select::take::take;

use super::views::compact_views;

/// Every value that one dictionary column has had so far, in the order of first appearance.
pub struct MergedDictionary {
    parts: Vec<ArrayRef>,
    converter: RowConverter,
    codes: HashMap<Box<[u8]>, u64>,
    /// The last batch's values and their codes: most batches share them.
    last: Option<(ArrayData, UInt64Array)>,
}

impl MergedDictionary {
    pub fn new(value_type: &DataType) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(value_type.clone())])?;
        Ok(Self { parts: vec![new_empty_array(value_type)], converter, codes: HashMap::new(), last: None })
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    /// The code of each of `values`, which are added if they are new.
    pub fn codes_of(&mut self, values: &ArrayRef) -> Result<UInt64Array> {
        if let Some((_, codes)) = self.last.as_ref().filter(|(last, _)| last.ptr_eq(&values.to_data())) {
            return Ok(codes.clone());
        }
        let (rows, mut added) = (self.converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let codes = UInt64Array::from_iter_values(rows.iter().enumerate().map(|(at, row)| {
            let next_code = self.codes.len() as u64;
            *self.codes.entry(row.data().into()).or_insert_with(|| {
                added.push(at as u64);
                next_code
            })
        }));
        if !added.is_empty() {
            self.parts.push(compact_views(&take(values, &UInt64Array::from(added), None)?)?);
        }
        self.last = Some((values.to_data(), codes.clone()));
        Ok(codes)
    }

    pub fn into_values(self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}
