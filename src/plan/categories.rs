//! An ordered dictionary's order is data. Copying rows prunes and merges dictionaries, so the output is
//! coded again with the one that the input came with.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use parking_lot::Mutex;

use crate::Result;
use crate::array::{self, RowFormat};

/// The first dictionary of an input column, with the values that later ones add at its end.
#[derive(Debug, Default)]
pub(super) struct Categories(Mutex<Option<ArrayRef>>);

impl Categories {
    pub fn note(&self, array: &ArrayRef) -> Result<()> {
        let Some(values) = array.as_any_dictionary_opt().map(|dictionary| dictionary.values()) else {
            return Ok(());
        };
        let mut known = self.0.lock();
        let extends =
            |known: &ArrayRef| values.len() > known.len() && *values.slice(0, known.len()) == **known;
        if known.as_ref().map_or(!values.is_empty(), extends) {
            *known = Some(array::compact(values)?);
        }
        Ok(())
    }

    /// `array` with that dictionary. If it has other values, the input had no one order to keep.
    pub fn restore(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let first = self.0.lock().clone();
        let both = first.as_ref().zip(array.as_any_dictionary_opt());
        let differs = |first: &ArrayRef, now: &ArrayRef| first.data_type() == now.data_type() && first != now;
        let Some((first, dictionary)) = both.filter(|(first, now)| differs(first, now.values())) else {
            return Ok(array.clone());
        };
        let (known, present) = (RowFormat::of(first), RowFormat::of(dictionary.values()));
        let places: HashMap<_, usize> = known.iter().zip(0..).collect();
        let Some(places) =
            present.iter().map(|value| places.get(&value).copied()).collect::<Option<Vec<_>>>()
        else {
            return Ok(array.clone());
        };
        let codes = match places.is_empty() {
            true => vec![0; array.len()],
            false => dictionary.normalized_keys().into_iter().map(|code| places[code]).collect(),
        };
        let data = arrow_data::ArrayData::builder(array.data_type().clone())
            .len(array.len())
            .nulls(array.nulls().cloned())
            .add_buffer(array::pack_integers(dictionary.keys().data_type(), &codes)?)
            .add_child_data(first.to_data());
        Ok(make_array(data.build()?))
    }
}
