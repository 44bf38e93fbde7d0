//! The children of nested types, and the limit on their depth.

use arrow_schema::{DataType, Schema};

use crate::{Error, Result};

/// Code recurses over types, so their depth is bounded. Nested columns spill as Arrow IPC, whose reader
/// has a limit just above this one.
pub(crate) const MAX_NESTING_LEVELS: usize = 60;

/// The types of the children, or of a dictionary's values.
pub(crate) fn child_types(data_type: &DataType) -> Vec<&DataType> {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => {
            vec![item.data_type()]
        }
        Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field.data_type()).collect(),
        RunEndEncoded(ends, values) => vec![ends.data_type(), values.data_type()],
        Dictionary(_, values) => vec![values],
        _ => Vec::new(),
    }
}

/// Refuses a schema that the code which recurses over types must not see.
pub(crate) fn check_nesting(schema: &Schema) -> Result<()> {
    fn fits(data_type: &DataType, levels: usize) -> bool {
        levels > 0 && child_types(data_type).into_iter().all(|child| fits(child, levels - 1))
    }
    match schema.fields().iter().find(|field| !fits(field.data_type(), MAX_NESTING_LEVELS)) {
        None => Ok(()),
        Some(field) => Err(Error::invalid(format!(
            "column {:?}: types nest more than {MAX_NESTING_LEVELS} levels deep",
            field.name()
        ))),
    }
}
