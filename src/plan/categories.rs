//! An ordered dictionary's order is data. Copying rows prunes and merges dictionaries, so the output is
//! coded again with the one that the input came with.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array, make_array};
use arrow_row::{RowConverter, SortField};
use parking_lot::Mutex;

use crate::{Result, array};

/// The first dictionary of an input column, with the values that later ones add at its end.
#[derive(Debug, Default)]
pub(super) struct Categories(Mutex<Option<ArrayRef>>);

impl Categories {
    pub fn note(&self, array: &ArrayRef) {
        let Some(values) = array.as_any_dictionary_opt().map(|dictionary| dictionary.values()) else {
            return;
        };
        let mut known = self.0.lock();
        let extends =
            |known: &ArrayRef| values.len() > known.len() && *values.slice(0, known.len()) == **known;
        if known.as_ref().map_or(!values.is_empty(), extends) {
            *known = Some(array::compact(values));
        }
    }

    /// `array` with that dictionary. If it has other values, the input had no one order to keep.
    pub fn restore(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let first = self.0.lock().clone();
        let both = first.as_ref().zip(array.as_any_dictionary_opt());
        let differs = |first: &ArrayRef, now: &ArrayRef| first.data_type() == now.data_type() && first != now;
        let Some((first, dictionary)) = both.filter(|(first, now)| differs(first, now.values())) else {
            return Ok(array.clone());
        };
        let converter = RowConverter::new(vec![SortField::new(first.data_type().clone())])?;
        let encode = |values: &ArrayRef| converter.convert_columns(std::slice::from_ref(values));
        let (known, present) = (encode(first)?, encode(dictionary.values())?);
        let places: HashMap<_, u64> = known.iter().zip(0..).collect();
        let Some(places) =
            present.iter().map(|value| places.get(&value).copied()).collect::<Option<Vec<_>>>()
        else {
            return Ok(array.clone());
        };
        // One spare entry, for the codes of NULLs in an empty dictionary.
        let places = UInt64Array::from_iter_values(places.into_iter().chain([0]));
        let places = arrow_cast::cast(&places, dictionary.keys().data_type())?;
        let codes = arrow_select::take::take(&places, dictionary.keys(), None)?.to_data().into_builder();
        Ok(make_array(codes.data_type(array.data_type().clone()).child_data(vec![first.to_data()]).build()?))
    }
}
