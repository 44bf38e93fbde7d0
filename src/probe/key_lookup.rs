//! Finds a batch's keys in the table, a vector at a time. A dictionary is probed once for each entry.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;

use crate::array::{Fixed, expand_bits};
use crate::hashtable::{HashTable, Lookup, with_value_bytes};
use crate::key::{KeyScratch, KeyTypes, Keys};
use crate::simd::{VECTOR_SIZE, count, vectorized, with_const};
use crate::{Result, Side, types};

pub(super) struct KeyLookup {
    /// The rows' keys, or else the dictionary's entries.
    keys: Keys,
    dictionary_keys: Option<DictionaryKeys>,
}

struct DictionaryKeys {
    codes: Fixed,
    nulls: Option<NullBuffer>,
    /// What the lookup of each entry gave: its value, and whether it was found. Empty until the first vector.
    values: Vec<u8>,
    present: Vec<u8>,
}

impl KeyLookup {
    /// The keys are the `columns` of `batch`, which comes from `side`.
    pub fn new(types: &KeyTypes, batch: &RecordBatch, columns: &[usize], side: Side) -> Result<Self> {
        // Untyped text is left out, since an entry that no row uses need not parse.
        if let (&[column], [false]) = (columns, &types.nulls_equal[..])
            && let Some(dictionary) = batch.column(column).as_any_dictionary_opt()
            && (1..=batch.num_rows() / 2).contains(&dictionary.values().len())
            && let (field, Some(codes)) = (batch.schema_ref().field(column), Fixed::of(dictionary.keys()))
            && !types::is_untyped(field)
        {
            let entries = dictionary.values();
            let conformed = types::conform(entries, field, side, &types.types[0])?;
            let dictionary_keys = DictionaryKeys {
                codes,
                nulls: dictionary.keys().nulls().cloned(),
                values: Vec::new(),
                present: Vec::new(),
            };
            return Ok(Self {
                keys: Keys::new(&[conformed], &[false], entries.len()),
                dictionary_keys: Some(dictionary_keys),
            });
        }
        Ok(Self { keys: types.read(batch, columns, side)?, dictionary_keys: None })
    }

    pub fn find(
        &mut self,
        table: &HashTable,
        rows: Range<usize>,
        scratch: &mut KeyScratch,
        lookup: &mut Lookup,
    ) {
        let Some(DictionaryKeys { codes, nulls, values, present }) = &mut self.dictionary_keys else {
            return table.look_up(&self.keys, rows, scratch, lookup);
        };
        while present.len() < self.keys.rows {
            let vector = present.len()..self.keys.rows.min(present.len() + VECTOR_SIZE);
            table.look_up(&self.keys, vector.clone(), scratch, lookup);
            values.extend_from_slice(&lookup.values.bytes()[..vector.len() * table.value_bytes()]);
            present.extend_from_slice(&lookup.found[..vector.len()]);
        }
        let found = &mut lookup.found[..rows.len()];
        match nulls {
            Some(nulls) => expand_bits(nulls.inner(), rows.start, found),
            None => found.fill(1),
        }
        let (mut entries, last) = ([0; VECTOR_SIZE], present.len() as u32 - 1);
        let entries = &mut entries[..rows.len()];
        vectorized!(table.level, _ => with_const!(WIDTH = codes.width; 1 | 2 | 4 | 8 => {
            for (entry, code) in entries.iter_mut().zip(&codes.bytes.as_chunks::<WIDTH>().0[rows]) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(code);
                // The code of a NULL may be anything.
                *entry = last.min(u64::from_le_bytes(wide) as u32);
            }
        }));
        with_value_bytes!(VALUE = table.value_bytes() => {
            spread::<VALUE>(entries, (values, present), (lookup.values.of_width_mut(), found));
        });
        lookup.found_count = count(found);
    }
}

/// Gives each row what was found for its entry.
fn spread<const VALUE: usize>(
    entries: &[u32],
    (values, present): (&[u8], &[u8]),
    out: (&mut [[u8; VALUE]; VECTOR_SIZE + 1], &mut [u8]),
) {
    let values = &values[..VALUE * present.len()];
    for ((value, found), &entry) in out.0.iter_mut().zip(out.1).zip(entries) {
        *found &= present[entry as usize];
        value.copy_from_slice(&values[VALUE * entry as usize..][..VALUE]);
    }
}
