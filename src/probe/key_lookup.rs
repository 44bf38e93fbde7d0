//! Finds a batch's keys in the table, a vector at a time. A dictionary is probed once for each entry.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;

use super::ProbeTable;
use crate::array::raw::{Fixed, expand_bits};
use crate::hashtable::{HashTable, Lookup, with_value_bytes};
use crate::key::{KeyScratch, Keys};
use crate::simd::{VECTOR_SIZE, count, vectorized, with_const};
use crate::{Result, types};

pub(super) struct KeyLookup {
    /// The rows' keys, or else the dictionary's entries.
    keys: Keys,
    coded: Option<Coded>,
}

struct Coded {
    codes: Fixed,
    nulls: Option<NullBuffer>,
    /// What the lookup of each entry gave: its value, and whether it was found. Empty until the first vector.
    values: Vec<u8>,
    present: Vec<u8>,
}

impl KeyLookup {
    pub fn new(probe_table: &ProbeTable, batch: &RecordBatch) -> Result<Self> {
        let (types, side) = (&probe_table.table.types, probe_table.probe);
        let columns = &probe_table.spec.keys[side];
        // Untyped text is left out, since an entry that no row uses need not parse.
        if let (&[column], [false]) = (&columns[..], &types.nulls_equal[..])
            && let Some(dictionary) = batch.column(column).as_any_dictionary_opt()
            && (1..=batch.num_rows() / 2).contains(&dictionary.values().len())
            && let (field, Some(codes)) = (batch.schema_ref().field(column), Fixed::of(dictionary.keys()))
            && !types::is_untyped(field)
        {
            let entries = dictionary.values();
            let conformed = types::conform(entries, field, side, &types.types[0])?;
            let coded = Coded {
                codes,
                nulls: dictionary.keys().nulls().cloned(),
                values: Vec::new(),
                present: Vec::new(),
            };
            return Ok(Self { keys: Keys::new(&[conformed], &[false], entries.len())?, coded: Some(coded) });
        }
        Ok(Self { keys: types.read(batch, columns, side)?, coded: None })
    }

    pub fn find(
        &mut self,
        table: &HashTable,
        rows: Range<usize>,
        scratch: &mut KeyScratch,
        lookup: &mut Lookup,
    ) {
        let Some(Coded { codes, nulls, values, present }) = &mut self.coded else {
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
