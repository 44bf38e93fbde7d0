//! Gathers dictionary columns, whose sources may each have a dictionary of their own.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::gather::{Gather, Sharing, gather};
use super::layout::pack_integers;
use super::row_format::RowFormat;
use super::spans::{Span, Spans, for_each_row, rank};
use crate::Result;
use crate::memory::BufferPool;

/// A dictionary array from its parts.
///
/// # Safety
/// The parts must have the types that `data_type` names, and each code that is not NULL must be below `values.len()`.
pub(crate) unsafe fn dictionary_array(
    data_type: &DataType,
    codes: &dyn Array,
    values: &dyn Array,
) -> ArrayRef {
    let data = codes.to_data().into_builder().data_type(data_type.clone()).child_data(vec![values.to_data()]);
    // SAFETY: a dictionary has the layout of its codes, and the caller vouches for them.
    make_array(unsafe { data.build_unchecked() })
}

impl Gather<'_> {
    pub fn dictionary(&self, code_type: &DataType, value_type: &DataType) -> Result<ArrayData> {
        let dictionaries = self.children();
        let shared = shared_dictionary(&dictionaries);
        if let Some(values) = shared.clone().filter(|_| self.sharing == Sharing::Values) {
            let codes: Vec<_> = self.sources.iter().map(|source| source.as_any_dictionary().keys()).collect();
            let codes = gather(code_type, &codes, self.spans, self.sharing, self.pool)?;
            return Ok(self.finish(codes.buffers().to_vec(), vec![values]));
        }

        // Entries are numbered across the dictionaries, end to end.
        let mut firsts = Vec::with_capacity(dictionaries.len());
        let mut entry_count = 0;
        for dictionary in &dictionaries {
            firsts.push(entry_count);
            entry_count += dictionary.len();
        }
        let mut entries = Vec::with_capacity(self.rows);
        for_each_row(self.sources, self.spans, |pick| {
            entries.extend(pick.map(|(source, row)| {
                self.layouts[source].extent(row).start + if shared.is_some() { 0 } else { firsts[source] }
            }));
        });
        let (used, mut places) = rank(entries, entry_count);
        let used = used.into_iter().map(|entry| {
            let source = firsts.partition_point(|&first| first <= entry) - 1;
            Span::row(source, entry - firsts[source])
        });
        let mut values = self.child(value_type, &used.collect::<Spans>())?;
        if shared.is_none() {
            values = without_duplicates(values, &mut places)?;
        }

        let mut places = places.into_iter();
        let mut codes = Vec::with_capacity(self.rows);
        for_each_row(self.sources, self.spans, |pick| {
            codes.push(pick.and_then(|_| places.next()).unwrap_or(0))
        });
        Ok(self.finish(vec![pack_integers(code_type, &codes)?], vec![values]))
    }
}

/// The dictionary, if all are the same memory.
fn shared_dictionary(dictionaries: &[&dyn Array]) -> Option<ArrayData> {
    let (first, others) = dictionaries.split_first()?;
    let data = first.to_data();
    others
        .iter()
        .all(|other| std::ptr::addr_eq(*first, *other) || other.to_data().ptr_eq(&data))
        .then_some(data)
}

/// Keeps the first of equal values, and points `places` at those.
fn without_duplicates(values: ArrayData, places: &mut [usize]) -> Result<ArrayData> {
    if values.len() < 2 {
        return Ok(values);
    }
    let array = make_array(values.clone());
    let encoded = RowFormat::of(&array);
    let mut seen = HashMap::with_capacity(array.len());
    let mut kept = Spans::default();
    let moved_to = encoded.iter().enumerate().map(|(row, value)| {
        *seen.entry(value).or_insert_with(|| {
            kept.push(Span::row(0, row));
            kept.rows() - 1
        })
    });
    let moved_to: Vec<usize> = moved_to.collect();
    if kept.rows() == array.len() {
        return Ok(values);
    }
    places.iter_mut().for_each(|place| *place = moved_to[*place]);
    gather(array.data_type(), &[&array], &kept, Sharing::Values, BufferPool::none())
}
