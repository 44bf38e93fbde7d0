//! Ordered dictionaries of text. Readers take their order from the dictionary page, which the library would fill
//! in the order of the rows.

use std::collections::HashMap;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray};
use arrow_schema::{DataType, Field};

use super::dictionary::Dictionary;
use super::values::{ChunkValues, as_views};

pub fn is_ordered_text(field: &Field) -> bool {
    field.dict_is_ordered() == Some(true)
        && matches!(field.data_type(), DataType::Dictionary(_, values) if values.is_string())
}

pub fn dictionaries(arrays: &[ArrayRef]) -> Result<Vec<BinaryViewArray>> {
    as_views(&arrays.iter().map(|array| array.as_any_dictionary().values().clone()).collect::<Vec<_>>())
}

/// The values of `arrays`, coded with all entries of their `dictionaries` in order.
pub fn values<'a>(arrays: &[ArrayRef], dictionaries: &'a [BinaryViewArray]) -> Result<ChunkValues<&'a [u8]>> {
    let (mut known, mut entries, mut codes) = (HashMap::new(), Vec::new(), Vec::new());
    for (array, dictionary) in
        arrays.iter().zip(dictionaries).filter(|(_, dictionary)| !dictionary.is_empty())
    {
        let mut code_of = |entry| {
            let code = *known.entry(entry).or_insert_with(|| {
                entries.push(entry);
                entries.len() - 1
            });
            u16::try_from(code).context("an ordered dictionary has more than 65,536 values; write Arrow")
        };
        let places: Vec<Option<u16>> =
            dictionary.iter().map(|entry| entry.map(&mut code_of).transpose()).collect::<Result<_>>()?;
        let keys = array.as_any_dictionary().normalized_keys();
        codes.extend((0..array.len()).filter(|&row| array.is_valid(row)).filter_map(|row| places[keys[row]]));
    }
    Ok(if entries.is_empty() {
        ChunkValues::Plain(entries)
    } else {
        ChunkValues::Ordered(Dictionary { entries, codes })
    })
}
