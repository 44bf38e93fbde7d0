//! Finds the dictionary columns whose values, over all batches, are too many for their 8-bit or 16-bit codes.
//!
//! Readers build one dictionary in the type that the file's Arrow schema names, and fail if it overflows.

use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, FieldRef};

use crate::nested::{leaf_arrays, leaves, map_leaves, with_type};
use crate::write::merged::MergedDictionary;

/// The state of each leaf of one column.
pub struct CodeWidths(Vec<CodeWidth>);

enum CodeWidth {
    /// Not a dictionary, or one with wide codes.
    Sufficient,
    Narrow {
        values: Box<MergedDictionary>,
        capacity: usize,
    },
    Outgrown,
}

impl CodeWidths {
    pub fn new(field: &FieldRef) -> Result<Self> {
        let width = |leaf: &FieldRef| match leaf.data_type() {
            DataType::Dictionary(codes, values) if codes.primitive_width() <= Some(2) => {
                let bytes = codes.primitive_width().unwrap_or(1);
                // Some readers need the number of values to be a code too.
                let capacity = (1 << (8 * bytes - usize::from(codes.is_signed_integer()))) - 1;
                Ok(CodeWidth::Narrow { values: Box::new(MergedDictionary::new(values)?), capacity })
            }
            _ => Ok(CodeWidth::Sufficient),
        };
        leaves(field).into_iter().map(width).collect::<Result<_>>().map(Self)
    }

    pub fn add(&mut self, array: &ArrayRef) -> Result<()> {
        if !self.0.iter().any(|width| matches!(width, CodeWidth::Narrow { .. })) {
            return Ok(());
        }
        for (width, leaf) in self.0.iter_mut().zip(leaf_arrays(array)) {
            if let CodeWidth::Narrow { values, capacity } = width {
                values.codes_of(leaf.as_any_dictionary().values())?;
                if values.len() > *capacity {
                    *width = CodeWidth::Outgrown;
                }
            }
        }
        Ok(())
    }

    /// `field` with 32-bit codes where its own were too narrow.
    pub fn widen(&self, field: &FieldRef) -> FieldRef {
        let mut widths = self.0.iter();
        map_leaves(field, &mut |leaf| match (widths.next(), leaf.data_type()) {
            (Some(CodeWidth::Outgrown), DataType::Dictionary(_, values)) => {
                with_type(leaf, DataType::Dictionary(Box::new(DataType::Int32), values.clone()))
            }
            _ => leaf.clone(),
        })
    }
}
